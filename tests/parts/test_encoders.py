"""Encoders are run as their makers meant them, or are refused before training."""

import shutil
import string
from pathlib import Path

import huggingface_hub
import pytest
import torch
import transformers
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, trainers
from torch.nn.functional import normalize

import lightning_rationales as lr
from lightning_rationales.backbones import unitwise
from lightning_rationales.data.vocabulary import illegible_share
from tests.corpora import table_rows, write_csv
from tests.parts.test_backbones import encoder_like
from tests.parts.test_text_backbones import batch_of, built
from tests.support import plain_trainer

SENTENCES = ["The film was superb", "we sat", "The film was dull and we sat and sat"]


@pytest.fixture(scope="module")
def data(encoder, reviews):
    return lr.MoviesDataModule(reviews, encoder=encoder, window="whole", batch_size=8)


def sentence_model(encoder, mode="mean", dense=False, include_prompt=True, **options):
    """Saved in the folder `made`, by the library itself."""
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer import modules

    chain = [modules.Transformer(encoder, max_seq_length=32), modules.Pooling(16, mode, include_prompt)]
    chain[0].tokenizer.add_special_tokens({"pad_token": "[PAD]", "sep_token": "[SEP]"})
    if dense:
        chain += [modules.Dense(chain[1].get_embedding_dimension(), 6), modules.LayerNorm(6)]
    model = SentenceTransformer(modules=[*chain, modules.Normalize()], device="cpu", **options)
    model.save("made", create_model_card=False)
    return model


PROMPTED = {"prompts": {"query": "the film : "}, "default_prompt_name": "query"}
LAYOUTS = {
    "plain": {},
    "cls": {"mode": "cls"},
    "weighted": {"mode": "weightedmean"},
    "two poolings and a dense layer": {"mode": ("max", "lasttoken"), "dense": True},
    "a prompt": PROMPTED,
    "a prompt left out of the mean": PROMPTED | {"include_prompt": False},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_unitwise_gives_the_vectors_of_sentence_transformers_also_once_exported(layout, data):
    expected = sentence_model(data.encoder, **LAYOUTS[layout]).encode(SENTENCES, convert_to_tensor=True)
    assert unitwise.is_plain("made") == (layout == "plain")
    model = lr.Rationalizer(data.task, "made", backbone=lr.Unitwise(), shared_encoder=True).eval()
    lr.TrainedModel(model, data.vocabulary).save("exported")
    shutil.rmtree("made")
    for backbone in (model.predictor.encoder, lr.load("exported")._model.predictor.encoder):
        torch.testing.assert_close(backbone.units(batch_of(data, SENTENCES))[0], expected)
        assert backbone.longest == 32


def test_the_later_modules_are_tuned_with_the_encoder(data):
    sentence_model(data.encoder, dense=True)
    backbone = built(lr.Unitwise(frozen=False), data.task, "made")
    backbone.units(batch_of(data, SENTENCES))[..., 0].sum().backward()
    assert backbone.later_modules[1].linear.weight.grad.any()


def test_a_stored_model_keeps_the_pooling_that_its_heads_were_trained_on(data, tiny, cli):
    sentence_model(data.encoder)
    flags = [*tiny, "--model.encoder=made", "--model.backbone=Unitwise", "--trainer.max_steps=1"]
    cli("fit", *flags, "--run_dir=run")
    sentence_model(data.encoder, "max", dense=True)  # which an earlier release would have taken for the same
    cli("test", *flags, "--ckpt_path=run/checkpoints/best.ckpt", "--run_dir=again")
    assert lr.load("run")._model.predictor.encoder.stored["pooling"] == "mean"
    (results,) = Path("again").glob("*test*.jsonl")
    assert results.read_text() == Path("run", results.name).read_text()
    model = lr.Rationalizer(data.task, "made", backbone=lr.Unitwise())
    with pytest.raises(lr.InputError, match="other features of the encoder"):
        plain_trainer().test(model, data, ckpt_path="run/checkpoints/best.ckpt")


@pytest.mark.parametrize("pooling", ["cls", "max", "lasttoken"])
def test_the_poolings_that_format_2_stored_are_kept(pooling, data):
    plain, stored = built(lr.Unitwise(), data.task, data.encoder), lr.Unitwise()
    stored.stored = plain.stored | {"pooling": pooling}
    backbone = built(stored, data.task, data.encoder)
    backbone.load_state_dict(plain.state_dict())
    pieces = transformers.AutoTokenizer.from_pretrained(data.encoder)(SENTENCES[0], return_tensors="pt")
    states = plain.network(**pieces).last_hidden_state[0]
    expected = {"cls": states[0], "max": states.amax(0), "lasttoken": states[-1]}[pooling]
    torch.testing.assert_close(backbone.units(batch_of(data, SENTENCES))[0, 0], normalize(expected, dim=0))


def test_offline_an_encoder_whose_pooling_is_not_cached_is_refused(monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", "hub")
    repository = Path("hub/models--maker--encoder")
    for name in ("refs/main", "snapshots/abc/config.json"):
        (repository / name).parent.mkdir(parents=True)
        (repository / name).write_text("abc")
    with pytest.raises(lr.InputError, match="Cannot tell how the encoder maker/encoder makes its vectors"):
        unitwise.is_plain("maker/encoder")
    (repository / ".no_exist/abc").mkdir(parents=True)  # as the Hub's client notes a file that is not there
    (repository / ".no_exist/abc/modules.json").touch()
    assert unitwise.is_plain("maker/encoder")


@pytest.mark.parametrize("backbone", [lr.Unitwise, lambda: lr.Unitwise(frozen=False), lr.Transformer])
@pytest.mark.parametrize("family", ["t5", "xlnet"])
def test_an_encoder_that_cannot_be_used_is_refused(family, backbone, data):
    sizes = {"t5": {"d_kv": 8, "d_ff": 16, "num_layers": 1, "num_heads": 2}, "xlnet": {"n_layer": 1, "n_head": 2}}
    name = encoder_like(
        data.encoder, transformers.AutoConfig.for_model(family, vocab_size=200, d_model=16, **sizes[family])
    )
    with pytest.raises(lr.InputError, match=r"cannot use the encoder|cannot be gated"):
        lr.Rationalizer(data.task, name, backbone=backbone())


@pytest.mark.parametrize(
    ("names", "irrelevant"),
    [(["LABEL_0", "LABEL_1"], 0), (["relevant", "not_relevant"], 1), (["contradiction", "entailment", "neutral"], 2)],
)
def test_a_reranker_with_several_labels_scores_the_log_odds_of_relevance(names, irrelevant, data):
    shutil.copytree(data.encoder, "pairs")
    stock = transformers.AutoModelForSequenceClassification.from_pretrained(
        data.encoder, id2label=dict(enumerate(names))
    )
    stock.save_pretrained("pairs")
    batch = batch_of(data, SENTENCES)
    pairs = transformers.AutoTokenizer.from_pretrained("pairs")
    given = (
        pairs(batch.examples[0].query, text, return_tensors="pt", return_token_type_ids=True) for text in SENTENCES
    )
    chances = torch.cat([1 - stock(**pair).logits.softmax(-1)[:, irrelevant] for pair in given])
    model = lr.Rationalizer(data.task, None, backbone=lr.CrossEncoder("pairs")).eval()
    logits = model.score_units(batch).logits[0] - model.explainer.head.bias
    torch.testing.assert_close(logits, chances.logit(), atol=1e-4, rtol=0)


RUSSIAN, CHINESE = "Фильм был очень хороший, и актёры играли прекрасно.", "这部电影的故事很好看，演员也非常出色。"


def tokenizer_for(kind):
    if kind == "bytes":
        tokenizer = Tokenizer(models.BPE({sign: n for n, sign in enumerate(pre_tokenizers.ByteLevel.alphabet())}, []))
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel()
        return tokenizer
    tokenizer = Tokenizer(models.WordPiece(unk_token="[UNK]"))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizers.BertNormalizer(), pre_tokenizers.BertPreTokenizer()
    texts = {"letters": [RUSSIAN, string.ascii_letters], "words": [RUSSIAN, CHINESE, string.ascii_letters]}[kind]
    size = 1 if kind == "letters" else 1000
    tokenizer.train_from_iterator(
        texts, trainers.WordPieceTrainer(vocab_size=size, special_tokens=["[UNK]"], show_progress=False)
    )
    return tokenizer


@pytest.mark.parametrize("text", [RUSSIAN, CHINESE])
@pytest.mark.parametrize(("kind", "share"), [("letters", 1), ("bytes", 1), ("words", 0)])
def test_a_script_is_illegible_if_it_is_unknown_or_only_spelled_out(kind, share, text):
    assert illegible_share(tokenizer_for(kind), [text]) == share


@pytest.mark.parametrize(
    ("backbone", "advice"), [("Unitwise", "multilingual-MiniLM"), ("GRU", "bert-base-multilingual")]
)
def test_an_encoder_that_cannot_read_the_text_is_refused_unless_it_is_not_used(backbone, advice, encoder, cli, refusal):
    rows = [row | {"text": f"{row['text']} {RUSSIAN} {RUSSIAN}"} for row in table_rows()]
    flags = ["fit", "-c", "table", "--data.source", write_csv(Path("t.csv"), rows), "--model.encoder", encoder]
    assert advice in refusal(*flags, "--model.backbone", backbone)
    if backbone == "GRU":
        cli(*flags, "--model.backbone", "NGrams", "--trainer.fast_dev_run", "true")


@pytest.mark.real
@pytest.mark.parametrize("name", ["sentence-transformers/all-MiniLM-L6-v2", "intfloat/e5-small-v2"])
def test_the_direct_path_agrees_with_sentence_transformers(name, data):
    from sentence_transformers import SentenceTransformer

    assert unitwise.is_plain(name)
    stock, backbone = SentenceTransformer(name, device="cpu"), built(lr.Unitwise(prompt="query: "), data.task, name)
    expected = stock.encode(SENTENCES, prompt="query: ", convert_to_tensor=True)
    assert (backbone.units(batch_of(data, SENTENCES))[0] * expected).sum(-1).min() > 0.999
    assert backbone.longest == min(stock.max_seq_length, 508)
    assert illegible_share(backbone.tokenizer, [RUSSIAN]) > 0.9
