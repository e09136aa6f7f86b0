"""Stopping at the first value that is not finite."""

import torch
from torch import Tensor

from lightning_rationales.errors import TrainingError
from lightning_rationales.host import fetch, may_read

_MOST_UNREAD = 1000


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
