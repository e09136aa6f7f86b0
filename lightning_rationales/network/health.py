"""Noticing, and saying in words, that training has gone wrong."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from lightning_rationales.errors import TrainingError
from lightning_rationales.host import fetch, may_read
from lightning_rationales.metrics.counts import Counts, mean, one_observation, total
from lightning_rationales.metrics.task import confusion
from lightning_rationales.ranks import gather_objects
from lightning_rationales.records import UnitScores

_MOST_UNREAD = 1000
_REMEDIES = "See docs/methods.md, under Collapse."


class FiniteWatch:
    """Stops at the first NaN or infinity. In a training step on a GPU it only notes them, until `check`."""

    def __init__(self) -> None:
        self._unread: list[tuple[Tensor, list[str], str]] = []

    def require(self, values: dict[str, Tensor], model: Any) -> None:
        """List causes before their effects."""
        is_finite = torch.stack([tensor.isfinite().all() for tensor in values.values()])
        has_trainer = getattr(model, "_trainer", None) is not None
        moment = f"at epoch {model.current_epoch}, step {model.global_step}" if has_trainer else "the model"
        self._unread.append((is_finite, list(values), moment))
        if may_read(is_finite) or len(self._unread) >= _MOST_UNREAD:
            self.check()

    def check(self) -> None:
        unread, self._unread = self._unread, []
        if not unread:
            return
        is_finite = fetch(torch.cat([flags for flags, _, _ in unread]))
        if not is_finite.all():
            name, moment = [(name, moment) for _, names, moment in unread for name in names][is_finite.argmin()]
            raise TrainingError(
                f"Stopped {moment}: NaN or infinity in {name}. The usual causes are a learning rate that "
                "is too high, and 16-bit precision. Checkpoints of earlier epochs are left as they were."
            )


class CollapseWatch:
    """Gathers an epoch's evidence that the explainer or the predictor has stopped reading."""

    def __init__(self) -> None:
        self.counts: Counts = {}
        self._shares: list[Tensor] = []  # left on the device until the report

    def see_training(self, kept: Tensor, target: Tensor) -> None:
        self._shares.append(torch.stack([kept, target]))

    def see_validation(self, scores: UnitScores, output: Tensor) -> None:
        spread = scores.mean((scores.logits - scores.mean(scores.logits)[:, None]).abs())
        seen = [one_observation("spread", value) for value in spread[scores.valid.sum(-1) > 1].tolist()]
        if output.ndim == 1:
            seen += [
                one_observation("output", value) | one_observation("output²", value**2) for value in output.tolist()
            ]
        self.counts = total([self.counts, *seen])

    def report(self, validation: Counts, has_explainer: bool) -> list[str]:
        """The warnings for this epoch. Every process must call it."""
        shares = torch.stack(self._shares).tolist() if self._shares else []
        of_training = (one_observation("kept", kept) | one_observation("target", target) for kept, target in shares)
        seen = total(gather_objects(total([self.counts, *of_training])))
        self.counts, self._shares = {}, []
        found = [*_predictor_faults(seen, validation), *(_explainer_faults(seen, validation) if has_explainer else ())]
        return [f"{fault} {_REMEDIES}" for fault in found]


def _predictor_faults(seen: Counts, validation: Counts) -> Iterator[str]:
    matrix = confusion(validation)
    answers = {answer for _, answer in matrix}
    if len(answers) == 1 < len({true for true, _ in matrix}):
        yield f"The predictor has collapsed: it answers {answers.pop()!r} for every validation example."
    first, second = mean(seen, "output"), mean(seen, "output²")
    if first is not None and second is not None and seen["count", "output"] > 1 and second - first**2 < 1e-6:
        yield "The predictor has collapsed: it gives nearly the same value for every validation example."


def _explainer_faults(seen: Counts, validation: Counts) -> Iterator[str]:
    kept, target, spread = mean(seen, "kept"), mean(seen, "target"), mean(seen, "spread")
    if kept is not None and target is not None:
        if kept < target / 10:
            yield f"The explainer has collapsed: it keeps almost nothing in training ({kept:.1%} of the units)."
        if 1 - kept < (1 - target) / 10:
            yield f"The explainer has collapsed: it keeps almost everything in training ({kept:.1%} of the units)."
    if spread is not None and spread < 1e-3:
        yield "The explainer has collapsed: it gives every unit of a document the same score."
    if not validation.get("selected") and ("count", "same labels") not in validation:  # no label needs no rationale
        yield "The explainer has collapsed: it selects nothing in any validation example."
