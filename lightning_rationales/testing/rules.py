"""What the checks share: naming the rule that broke, and made-up scores."""

import copy
import io
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from lightning_rationales import parts
from lightning_rationales.errors import InputError
from lightning_rationales.masks import budget_for
from lightning_rationales.network.attributes import (
    note_as_built,
    require_rebuildable,
    require_resumable,
    restore_state,
    state_of,
)
from lightning_rationales.records import UnitScores

LENGTHS = (12, 7, 1, 9, 2)
FEATURE_SIZE = 6
_SPARSITY = 0.3
HALF_TYPES = (torch.float16, torch.bfloat16)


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


def seeded(call: Callable[[], Any], seed: int = 0) -> Any:
    torch.manual_seed(seed)
    return call()


def unit_scores(
    seed: int = 0, *, gold: bool = False, padding: float = 0.0, scale: float = 1.0, dtype: torch.dtype = torch.float32
) -> UnitScores:
    generator, lengths = torch.Generator().manual_seed(seed), torch.tensor(LENGTHS)
    valid = torch.arange(max(LENGTHS)) < lengths[:, None]
    logits = (scale * torch.randn(valid.shape, generator=generator)).masked_fill(~valid, padding)
    features = torch.randn(*valid.shape, FEATURE_SIZE, generator=generator).masked_fill(~valid[..., None], padding)
    marked = (torch.rand(valid.shape, generator=generator) < 0.5) & valid
    return UnitScores(
        logits.to(dtype).requires_grad_(),
        valid,
        features.to(dtype).requires_grad_(),
        torch.full(lengths.shape, _SPARSITY),
        budget_for(_SPARSITY, lengths),
        torch.arange(len(lengths)) + 100 * seed,
        *((marked, marked.any(-1)) if gold else ()),
    )


def restored(part: nn.Module, prepare: Callable[[Any], None]) -> Any:
    """The part after the trip that a checkpoint takes it on."""
    twin = type(part)(**parts.arguments_of(part))
    prepare(twin)
    note_as_built(twin)
    restore_state(twin, json.loads(json.dumps(state_of(part))))
    torch.save(part.state_dict(), stored := io.BytesIO())
    twin.load_state_dict(torch.load(io.BytesIO(stored.getvalue()), weights_only=True))
    return twin.train(part.training)


def set_up_copy(part: nn.Module, prepare: Callable[[Any], None]) -> Any:
    """A copy as a model would hold it, once it is known that it can be saved."""
    part = copy.deepcopy(part)
    with rule(part, "saving"):
        require_rebuildable(part)
    with rule(part, "setup"):
        prepare(part)
        note_as_built(part)
    with rule(part, "saving"):
        require_resumable(part)
    return part
