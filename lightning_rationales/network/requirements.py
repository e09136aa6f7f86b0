"""What a model refuses: parts and data that cannot work together, and values that are not finite."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from lightning_rationales.errors import TrainingError, require
from lightning_rationales.host import fetch, may_read
from lightning_rationales.masks import Amount
from lightning_rationales.methods import Method
from lightning_rationales.network.attributes import require_rebuildable
from lightning_rationales.records import Task
from lightning_rationales.samplers import MaskSampler

_MOST_UNREAD = 1000
_SPLITS_OF_STAGE = {"fit": ("train", "val"), "validate": ("val",), "test": ("test",), "predict": ("test",)}


def check_gold(sampler: MaskSampler, terms: Iterable[nn.Module], task: Task, stage: str) -> None:
    """Refuse a method that needs rationales on data that has none."""
    for split in _SPLITS_OF_STAGE[stage]:
        readers: list[object] = [term for term in terms if term.needs_gold and split == "train"]
        if sampler.may_read_gold(training=split == "train"):
            readers.append(sampler)
        for reader in readers:
            require(
                split in task.gold_splits,
                f"{type(reader).__name__} needs gold rationales in the {split} split, and this data has none.",
            )


def check_explainer(method: Method, sampler: MaskSampler) -> None:
    require(
        sampler.needs_explainer or not method.needs_explainer,
        f"{type(method).__name__} trains an explainer, and {type(sampler).__name__} has none. Use the Joint method.",
    )


def check_saving(given: Iterable[nn.Module | None]) -> None:
    """A part that cannot be saved should fail now, not after an epoch."""
    with torch.random.fork_rng(devices=[]):
        for part in given:
            if part is not None:
                require_rebuildable(part)


def check_size(sampler: MaskSampler, amount: Amount, units: int, sampling: bool) -> None:
    _, budget = amount.share_and_budget(torch.tensor([units]))
    sampler.check_size(units, int(fetch(budget)[0]), sampling)


def other_encoders(model: Any, of_data: object) -> str:
    return (
        f"The model and the DataModule name different encoders: {model.settings.encoder} and {of_data}. "
        "The model reads the pieces that the DataModule makes, so give both the same `encoder`."
    )


class FiniteWatch:
    """Stops at the first NaN or infinity. In a training step on a GPU it only notes them, until `check`."""

    def __init__(self) -> None:
        self.moment = "the model"  # training sets it to the epoch and the step
        self._unread: list[tuple[Tensor, list[str], str]] = []

    def require(self, values: dict[str, Tensor]) -> None:
        """List causes before their effects."""
        is_finite = torch.stack([tensor.isfinite().all() for tensor in values.values()])
        self._unread.append((is_finite, list(values), self.moment))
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
