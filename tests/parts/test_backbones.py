import shutil
from pathlib import Path

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

import lightning_rationales as lr
from lightning_rationales.testing import check_backbone
from tests.support import plain_trainer

BACKBONES = {
    "Transformer": lr.Transformer,
    "GRU": lambda: lr.GRU(8),
    "joined": lambda: [lr.GRU(8), lr.Transformer()],
    "frozen": lr.Unitwise,
    "tuned": lambda: lr.Unitwise(frozen=False),
    "words": lambda: lr.NGrams(size=500),
    "sparse and dense": lambda: [lr.NGrams("char", size=500), lr.Unitwise()],
    "WordStates": lr.WordStates,
    "CrossEncoder": lambda: lr.CrossEncoder(shortlist=2),
}
TINY = {"vocab_size": 200, "hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}


@pytest.fixture
def data(encoder, reviews):
    return lr.MoviesDataModule(reviews, encoder=encoder, batch_size=8)


@pytest.mark.parametrize("name", BACKBONES)
def test_every_backbone_passes_its_checks(name):
    check_backbone(BACKBONES[name]())


class Bag(lr.Backbone):
    def setup(self, task, settings):
        self.unit_size = self.reading_size = 4
        self.vectors = torch.nn.Embedding(512, 4)

    def units(self, batch):
        return batch.unit_means(self.vectors(batch.pieces))

    def read(self, batch, mask, needed):
        return (self.units(batch) * mask[..., None]).sum(1)


class Peeking(Bag):
    def read(self, batch, mask, needed):
        return super().read(batch, mask + 0.01 * batch.valid, needed)


class CountingPieces(Bag):
    def read(self, batch, mask, needed):
        return super().read(batch, mask, needed) / batch.unit_sizes.sum(1, keepdim=True)


class CountingPadding(Bag):
    def units(self, batch):
        return super().units(batch) + batch.valid.shape[1]


class Truncating(Bag):
    def units(self, batch):
        return batch.unit_means(self.vectors(batch.pieces) * (batch.pieces.ge(0).cumsum(1) <= 512)[..., None])


class Unsaved(Bag):
    def setup(self, task, settings):
        super().setup(task, settings)
        self.scale = torch.rand(())

    def units(self, batch):
        return self.scale * super().units(batch)


@pytest.mark.parametrize(
    ("backbone", "rule"),
    [
        (Peeking, "no effect"),
        (CountingPieces, "no effect"),
        (CountingPadding, "padding"),
        (Unsaved, "export"),
        (Truncating, "was read"),
    ],
)
def test_a_broken_backbone_is_told_its_rule(backbone, rule):
    with pytest.raises(AssertionError, match=f"breaks the rule '[a-z ]*{rule}"):
        check_backbone(backbone())


def test_the_gru_starts_from_the_encoders_vectors_and_is_torchs_gru_on_the_selected_pieces(data):
    gru = lr.Rationalizer(data.task, data.encoder, backbone=lr.GRU(8)).eval().predictor.encoder
    assert torch.equal(
        gru.vectors.weight, transformers.AutoModel.from_pretrained(data.encoder).get_input_embeddings().weight
    )
    stock = torch.nn.GRU(16, 8, bidirectional=True)
    for suffix, cell in (("_l0", gru.rightward), ("_l0_reverse", gru.leftward)):
        stock.load_state_dict({name + suffix: weights for name, weights in cell.state_dict().items()}, strict=False)
    batch = next(iter(data.test_dataloader()))
    mask = batch.gold.float()
    expected = [
        stock(gru.norm(gru.vectors(row[g > 0])))[0].amax(0)
        for row, g in zip(batch.pieces, batch.gates(mask), strict=True)
    ]
    torch.testing.assert_close(gru.read(batch, mask, batch.valid), torch.stack(expected))


def test_a_closed_gate_of_the_gru_has_the_gradient_of_opening_it(encoder, reviews):
    """Exactly so for a word of one piece, in a GRU with no memory. The slope of the maximum alone would be zero."""
    data = lr.MoviesDataModule(reviews, encoder=encoder, unit="word", max_length=16, batch_size=1)
    gru = lr.Rationalizer(data.task, encoder, backbone=lr.GRU(8)).eval().predictor.encoder
    for cell in (gru.rightward, gru.leftward):
        cell.weight_hh.data.zero_()
        cell.bias_ih.data[8:16] = -50  # the update gate keeps nothing
    batch = next(iter(data.train_dataloader()))
    mask = (torch.arange(batch.valid.shape[1]) % 4 == 0).float()[None].requires_grad_()
    reading = gru.read(batch, mask, batch.valid).sum()
    (slopes,) = torch.autograd.grad(reading, mask)
    closed = ((mask == 0) & (batch.unit_sizes == 1)).nonzero()[:, 1]
    opened = [mask.detach().index_fill(1, unit, 1.0) for unit in closed]
    gains = torch.stack([gru.read(batch, one_more, batch.valid).sum() - reading for one_more in opened])
    assert gains.max() > 0.1
    torch.testing.assert_close(slopes[0, closed], gains, atol=1e-4, rtol=0)


def test_the_grus_attention_is_the_share_of_its_maxima(data):
    gru = lr.Rationalizer(data.task, data.encoder, backbone=lr.GRU(8)).eval().predictor.encoder
    batch = next(iter(data.test_dataloader()))
    below_top = (gru(batch.pieces, batch.unit != -2) - gru.read(batch, batch.valid.float(), batch.valid)[:, None]).abs()
    shares = (below_top < 1e-6).float().mean(-1)
    expected = torch.stack([(shares * (batch.unit == n)).sum(1) for n in range(batch.valid.shape[1])], dim=1)
    torch.testing.assert_close(gru.attention(batch), expected)


def test_the_gru_learns(data):
    rates = dict.fromkeys(("explainer_lr", "predictor_lr", "head_lr"), 0.02)
    model = lr.Rationalizer(data.task, data.encoder, terms=[lr.Supervision()], backbone=lr.GRU(8), budget=1, **rates)
    trainer = plain_trainer(max_epochs=6, limit_val_batches=0)
    trainer.fit(model, data)
    (scores,) = trainer.test(model, data, verbose=False)
    assert (scores["test/accuracy"], scores["test/token_f1"]) == (1, 1)


def test_a_repeated_batch_has_each_examples_units(encoder, reviews):
    data = lr.MoviesDataModule(reviews, encoder=encoder, window="whole", chunk_length=20)
    backbone, batch = lr.Rationalizer(data.task, encoder).eval().explainer.encoder, next(iter(data.test_dataloader()))
    torch.testing.assert_close(backbone.units(batch.repeat(3)), backbone.units(batch).repeat_interleave(3, dim=0))


@pytest.mark.parametrize("other", ["GRU", "distilbert"])
def test_two_backbones_reload_without_their_encoders(other, encoder_of, tiny, cli):
    shutil.copytree(encoder_of("bert"), "first")
    shutil.copytree(encoder_of("distilbert"), "second")
    chosen = ["GRU"] if other == "GRU" else ["Transformer", "--model.predictor_backbone.encoder", "second"]
    cli(
        "fit",
        *tiny,
        "--model.encoder=first",
        "--model.predictor_backbone",
        *chosen,
        "--trainer.max_steps=1",
        "--run_dir=run",
    )
    expected = lr.load("run").explain("we sat . the film was superb .")
    shutil.rmtree("first")
    shutil.rmtree("second")
    assert lr.load("run").explain("we sat . the film was superb .") == expected
    model = lr.Rationalizer.load_from_checkpoint("run/checkpoints/best.ckpt")
    assert model.explainer.encoder.model.config.model_type == "bert"
    reader = model.predictor.encoder
    assert isinstance(reader, lr.GRU) if other == "GRU" else reader.model.config.model_type == other


def encoder_like(encoder, config):
    shutil.copytree(encoder, "other")
    transformers.AutoModel.from_config(config).save_pretrained("other")
    return "other"


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("gpt2", {}),
        ("llama", {"num_key_value_heads": 1}),
        ("eurobert", {"num_key_value_heads": 2, "num_attention_heads": 4}),
        ("mpnet", {}),
        ("deberta-v2", {}),
    ],
)
def test_an_encoder_whose_gating_is_not_proved_serves_only_other_backbones(family, settings, data):
    if family not in transformers.CONFIG_MAPPING:
        pytest.skip(f"this release of transformers has no {family}")
    marks = {"pad_token_id": 1, "bos_token_id": 0, "eos_token_id": 2}
    name = encoder_like(data.encoder, transformers.AutoConfig.for_model(family, **TINY | marks | settings))
    with pytest.raises(lr.InputError, match="cannot be gated"):
        lr.Rationalizer(data.task, name)
    assert lr.Rationalizer(data.task, name, backbone=lr.GRU(4)).predictor.encoder.vectors.weight.shape == (200, 16)


@pytest.mark.parametrize("family", ["electra", "albert", "xlm-roberta"])
def test_other_families_prove_their_gating(family, data):
    config = transformers.AutoConfig.for_model(family, **TINY, max_position_embeddings=514)
    model = lr.Rationalizer(data.task, encoder_like(data.encoder, config))
    assert all(module.training for module in model.modules())


@pytest.mark.parametrize("backbone", ["Transformer", "GRU"])
@pytest.mark.parametrize("fault", ["missing", "misshapen"])
def test_an_encoder_that_lacks_weights_is_refused(fault, backbone, encoder, tiny, refusal):
    path = Path(shutil.copytree(encoder, "partial"), "model.safetensors")
    weights, name = load_file(path), "encoder.layer.1.output.dense.weight"
    save_file(
        {key: w for key, w in weights.items() if key != name} | ({name: torch.ones(3)} if fault == "misshapen" else {}),
        path,
    )
    assert name in refusal("fit", *tiny, "--model.encoder", "partial", "--model.backbone", backbone)
