"""An encoder that may hold little for its backward pass gives the update of the whole batch."""

import os
import subprocess
import sys

import pytest
import torch
import transformers

import lightning_rationales as lr
from lightning_rationales.backbones.activations import Activations
from tests.support import plain_trainer

ONE_ROW = 1e-9  # GB: every row is a group, and is computed again
CASES = {
    "Sparse IB": dict,
    "closed gates": lambda: {"sampler": lr.GumbelBernoulli(straight_through=True), "pooling": "mean"},
    "phases": lambda: {"method": lr.MCD()},
    "Unitwise": lambda: {"backbone": lr.Unitwise(frozen=False), "shared_encoder": True},
}


@pytest.mark.parametrize("case", CASES)
def test_each_update_is_that_of_the_whole_batch_also_for_a_short_last_one(case, encoder, reviews):
    size = len(lr.MoviesDataModule(reviews, encoder=encoder).split("train"))
    data = lr.MoviesDataModule(reviews, encoder=encoder, batch_size=16 if size % 16 else size - 3)
    assert len({len(batch) for batch in data.train_dataloader()}) == 2

    def gradients(limit):
        torch.manual_seed(0)
        settings = {"objective": lr.KLPrior(), "dropout": 0.0, "attention_dropout": 0.0, "activation_gb": limit}
        model, seen = lr.Rationalizer(data.task, encoder, **settings, **CASES[case]()), []

        def note(*_):
            seen.append([weights.grad.clone() for weights in model.parameters() if weights.grad is not None])

        model.on_before_optimizer_step = note
        plain_trainer(limit_val_batches=0).fit(model, data)
        return seen

    whole = gradients(None)
    assert len(whole) >= 2
    torch.testing.assert_close(gradients(ONE_ROW), whole, atol=1e-5, rtol=1e-3)


def bert(**sizes):
    config = transformers.BertConfig(
        vocab_size=8, hidden_size=64, num_attention_heads=2, intermediate_size=256, **sizes
    )
    return transformers.BertModel(config, add_pooling_layer=False)


def run(encoder, limit, words):
    return Activations(limit).run(encoder, lambda rows: encoder(inputs_embeds=words[rows])[0], words[..., 0])


@pytest.mark.parametrize("attention_dropout", [0.0, 0.1])
def test_what_is_held_stays_within_the_limit(attention_dropout):
    encoder, words = bert(num_hidden_layers=4, attention_probs_dropout_prob=attention_dropout), torch.randn(16, 128, 64)

    def held(limit):
        sizes = {}

        def note(tensor):
            sizes[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
            output = run(encoder, limit, words)
        assert output.requires_grad
        return sum(sizes.values()) - words.nbytes - sum(weights.nbytes for weights in encoder.parameters())

    assert held(0.01) < 1.1e7 < held(1.0) / 3


@pytest.mark.parametrize("is_training", [False, True])
def test_a_group_is_computed_again_with_the_dropout_and_the_layers_that_it_had(is_training):
    encoder, words = bert(num_hidden_layers=1), torch.randn(1, 5, 64, requires_grad=True)
    layer = encoder.encoder.layer[0].intermediate

    def gradient(limit):
        torch.manual_seed(0)
        encoder.train(is_training)
        layer.forward = lambda states: 2 * type(layer).forward(layer, states)  # as compiling sets it
        output = run(encoder, limit, words)
        del layer.forward
        encoder.train(not is_training)
        (found,) = torch.autograd.grad(output[..., 0].sum(), words)
        assert encoder.training != is_training
        assert "forward" not in vars(layer)
        return found

    assert torch.equal(gradient(ONE_ROW), gradient(1.0))


@pytest.mark.real
@pytest.mark.slow
@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this torch has no oneDNN")
def test_the_cpu_forgets_the_kernels_of_old_shapes():
    """GELU's kernels are in the same caches as those of bfloat16, which not every CPU has."""
    script = (
        "import torch, lightning_rationales.backbones.pretrained\n"
        "for size in [*range(2, 200), 2]: torch.nn.functional.gelu(torch.ones(size))"
    )
    unset = {name: value for name, value in os.environ.items() if not name.endswith("_CACHE_CAPACITY")}
    ran = subprocess.run(
        [sys.executable, "-c", script], env=unset | {"ONEDNN_VERBOSE": "profile_create"}, capture_output=True, text=True
    )
    assert ran.stdout.count("create:cache_miss") == 199
