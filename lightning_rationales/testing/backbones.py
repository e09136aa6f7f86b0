"""The rules of a backbone."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from lightning_rationales.backbones.base import Backbone
from lightning_rationales.backbones.joined import joined
from lightning_rationales.data.batching import collate
from lightning_rationales.data.encoding import encode
from lightning_rationales.data.text import segment
from lightning_rationales.records import Batch, Example
from lightning_rationales.samplers.reinforce import Reinforce
from lightning_rationales.testing.bench import Bench, bench, expect, rule, same
from lightning_rationales.training.rationalizer import Rationalizer
from lightning_rationales.training.step import phase_losses

_OTHER_SENTENCE = "The music was terrible, and the story was boring from start to finish."


def check_backbone(backbone: Backbone | Sequence[Backbone], encoder: str | None = None) -> None:
    """Check training, shapes, that all of the selection is read and nothing else, gradients, padding and an export.

    Args:
        backbone: One backbone, or a list to join.
        encoder: The model's encoder. None means the backbone's own if it names one, or else a tiny random BERT.
    """
    is_list = isinstance(backbone, list | tuple)
    expect(is_list or isinstance(backbone, Backbone), "Pass an instance of a Backbone subclass, or a list of them.")
    part = joined(backbone)
    own_encoder = getattr(part, "encoder", None)
    with bench(encoder or (own_encoder if isinstance(own_encoder, str) else None)) as on:
        with rule(part, "setup"):
            model = on.model(backbone=part, sampler=None if part.has_mask_gradient else Reinforce())
        with rule(part, "training"):
            on.train(model, epochs=1)
        rules = {
            "shapes": _shapes,
            "an unselected unit has no effect": _isolation,
            "what is shown was read": _all_is_read,
            "gradients": _gradients,
            "padding": _padding,
            "export": Bench.expect_same_after_export,
            "mixed precision": _mixed_precision,
        }
        for name, check in rules.items():
            with rule(part, name):
                check(on, model.eval())


def _every_other_unit(batch: Batch) -> Tensor:
    return batch.valid * (torch.arange(batch.valid.shape[1]) % 2).float()


def _read(model: Rationalizer, batch: Batch, mask: Tensor) -> Tensor:
    needed = batch.valid if mask.requires_grad else mask > 0
    return model.predictor.encoder.read(batch, mask, needed)


def _shapes(on: Bench, model: Rationalizer) -> None:
    batch, backbone = on.batch(), model.predictor.encoder
    found = {"units": backbone.units(batch), "read": _read(model, batch, _every_other_unit(batch))}
    expected = {"units": [*batch.valid.shape, backbone.unit_size], "read": [len(batch), backbone.reading_size]}
    for name, values in found.items():
        expect(
            list(values.shape) == expected[name], f"{name} has the shape {list(values.shape)}, not {expected[name]}."
        )
    expect(found["units"].isfinite().all() and found["read"].isfinite().all(), "its vectors are not finite.")
    nothing = torch.zeros_like(batch.valid, dtype=torch.float32)
    expect(_read(model, batch, nothing).isfinite().all(), "its reading of an empty selection is not finite.")


def _isolation(on: Bench, model: Rationalizer) -> None:
    """Rewrite the closed sentences, and then the open ones, with other words and at another length."""
    batch = on.batch()
    is_open = _every_other_unit(batch) > 0
    closed_rewritten, open_rewritten = _rewritten(on, batch, ~is_open), _rewritten(on, batch, is_open)
    masks = {"hard": is_open.float(), "soft": 0.6 * is_open, "straight-through": is_open.float().requires_grad_()}
    for kind, mask in masks.items():
        reading = _read(model, batch, mask)
        expect(
            same(reading, _read(model, closed_rewritten, mask)), f"under a {kind} mask, its text changes the reading."
        )
        expect(not same(reading, _read(model, open_rewritten, mask)), "the selected units have no effect either.")


def _rewritten(on: Bench, batch: Batch, chosen: Tensor) -> Batch:
    def rewrite(example: Example, is_chosen: list[bool]) -> Example:
        sentences = [example.text[slice(*example.characters(span))] for span in example.sentences]
        changed = [_OTHER_SENTENCE if rewrites else old for old, rewrites in zip(sentences, is_chosen, strict=False)]
        return Example(example.id, *segment(" ".join(changed)), example.query, example.label)

    return _batch_of(on, list(map(rewrite, batch.examples, chosen.tolist())))


def _batch_of(on: Bench, examples: Sequence[Example]) -> Batch:
    rows = [encode(example, on.data.vocabulary, on.data.reading) for example in examples]
    return collate(rows, on.data.task.labels, range(len(rows)))


def _all_is_read(on: Bench, model: Rationalizer) -> None:
    """Select far more than an encoder reads at once, in many units and in one, and rewrite the last words shown."""
    backbone = model.predictor.encoder
    for sizes in ([12] * 80, [12, 900]):
        words = ["the", "film", "was"] * (sum(sizes) // 3)
        batch = _batch_of_units(on, words, sizes)
        everything = batch.valid.float()
        shown = everything * backbone.readable(batch, everything, everything)
        expect(shown.any(), "`readable` leaves nothing of a long selection.")
        end = sum(sizes[: int(shown[0].nonzero().max()) + 1])
        words[end - 3 : end] = ["great", "and", "terrible"]
        expect(
            not torch.equal(_read(model, batch, shown), _read(model, _batch_of_units(on, words, sizes), shown)),
            "the end of a long selection has no effect, yet it would be shown as the reason. Read all of it, "
            "or define `readable` to say which units there is room for.",
        )


def _batch_of_units(on: Bench, words: list[str], sizes: list[int]) -> Batch:
    """One example, whose units have so many words."""
    text, spans, _ = segment(" ".join(words))
    ends = np.cumsum(sizes)
    example = Example(0, text, spans, np.stack([ends - sizes, ends], axis=1), on.batch().examples[0].query)
    row = encode(example, on.data.vocabulary, replace(on.data.reading, max_length=4 * len(words)))
    return collate([row], on.data.task.labels, [0])


def _gradients(on: Bench, model: Rationalizer) -> None:
    if not model.predictor.encoder.has_mask_gradient:
        return
    batch = on.batch()
    for mask in (0.6 * batch.valid, _every_other_unit(batch)):
        reading = _read(model, batch, mask.requires_grad_())
        expect(reading.requires_grad, "no gradient reaches the mask.")
        (gradient,) = torch.autograd.grad((reading * torch.randn(reading.shape)).sum(), mask, materialize_grads=True)
        expect(gradient.isfinite().all() and gradient.any(), "the mask's gradient is zero, or is not finite.")


def _padding(on: Bench, model: Rationalizer) -> None:
    batch, backbone = on.batch(), model.predictor.encoder
    features, readings = backbone.units(batch), _read(model, batch, _every_other_unit(batch))
    for row, example in enumerate(batch.examples):
        alone = _batch_of(on, [example])
        expect(
            same(backbone.units(alone)[0], features[row, batch.valid[row]])
            and same(_read(model, alone, _every_other_unit(alone))[0], readings[row]),
            "an example has other vectors alone than in a padded batch.",
        )


def _mixed_precision(on: Bench, model: Rationalizer) -> None:
    with torch.autocast("cpu", torch.bfloat16):
        losses, _ = phase_losses(model.train(), on.batch(), model.method.phases(model)[0])
    expect(all(loss.isfinite().all() for loss in losses.values()), "a loss is not finite in bfloat16.")
