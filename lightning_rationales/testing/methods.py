"""The rules of a method."""

import copy
from typing import Any

import torch

from lightning_rationales.methods.base import Method
from lightning_rationales.network.attributes import announce_progress
from lightning_rationales.testing.bench import Bench, bench, expect, rule
from lightning_rationales.training.rationalizer import Rationalizer
from lightning_rationales.training.step import learning_weights, phase_losses


def check_method(method: Method, **arguments: Any) -> None:
    """Check each phase's losses, that every player learns, exact resuming, an export and mixed precision.

    Args:
        method: The method.
        arguments: Any other arguments of `Rationalizer` that it needs, such as a backbone.
    """
    expect(isinstance(method, Method), "Pass an instance of a Method subclass.")
    epochs = method.preliminary_epochs + 2
    settings: dict[str, Any] = {"accumulate_grad_batches": 2, "gradient_clip_val": 1.0}
    with bench(arguments.pop("encoder", None)) as on:

        def new_model() -> Rationalizer:
            return on.model(method=copy.deepcopy(method), **copy.deepcopy(arguments))

        with rule(method, "setup"):
            model = new_model()
        with rule(method, "every player learns"):
            untrained = copy.deepcopy(dict(model.named_parameters()))
            on.train(model, epochs, **settings)
            _expect_all_to_have_learned(model, untrained)
        with rule(method, "phases"):
            for epoch in range(epochs):
                _check_phases(on, copy.deepcopy(model), epoch)
        with rule(method, "exact resuming"):
            on.train(new_model(), epochs - 1, **settings).save_checkpoint(on.folder / "last.ckpt")
            resumed = new_model()
            on.train(resumed, epochs, on.folder / "last.ckpt", **settings)
            expect(
                all(map(torch.equal, resumed.parameters(), model.parameters())),
                "a resumed run ends with other weights. Keep state in buffers, or in attributes of plain data.",
            )
        with rule(method, "export"):
            on.expect_same_after_export(model)
        with rule(method, "mixed precision"):
            on.train(new_model(), epochs - 1, precision="bf16-mixed", limit_train_batches=2, **settings)


def _expect_all_to_have_learned(model: Rationalizer, untrained: dict[str, torch.nn.Parameter]) -> None:
    players = {"explainer": model.explainer or torch.nn.Module(), "predictor": model.predictor}
    players |= dict(model.method.named_children())
    changed = {weights for name, weights in model.named_parameters() if not torch.equal(weights, untrained[name])}
    for name, player in players.items():
        trainable = {weights for weights in player.parameters() if weights.requires_grad}
        expect(not trainable or trainable & changed, f"the {name} never changes. Make it a learner of some phase.")


def _check_phases(on: Bench, model: Rationalizer, epoch: int) -> None:
    announce_progress(model.train(), step=0, epoch=epoch)
    batch = on.batch()
    for number, phase in enumerate(model.method.phases(model), start=1):
        losses, _ = phase_losses(model, batch, phase)
        total = torch.stack([loss.mean() for loss in losses.values()]).sum()
        gradients = torch.autograd.grad(total, learning_weights(model, phase), allow_unused=True)
        expect(any(gradient is not None for gradient in gradients), f"the losses of phase {number} reach no learner.")
