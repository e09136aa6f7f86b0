"""What the checks share: naming the rule that a part breaks."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from lightning_rationales.errors import InputError


class _BrokenRuleError(AssertionError):
    pass


@contextmanager
def rule(part: nn.Module, name: str) -> Iterator[None]:
    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        torch.manual_seed(0)
        try:
            yield
        except Exception as error:
            is_worded = isinstance(error, _BrokenRuleError | InputError)
            cause = error if is_worded else f"it raised {type(error).__name__}: {error}"
            raise AssertionError(f"{type(part).__name__} breaks the rule '{name}': {cause}") from error


def expect(condition: Any, complaint: str) -> None:
    if not condition:
        raise _BrokenRuleError(complaint)


def same(one: Tensor, other: Tensor) -> bool:
    return one.shape == other.shape and torch.allclose(one.float(), other.float(), atol=1e-5)
