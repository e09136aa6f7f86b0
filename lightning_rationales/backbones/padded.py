"""Running a Hugging Face encoder on many short texts, in groups of one padded length."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from tokenizers import Encoding
from torch import Tensor

from lightning_rationales.host import upload

# A text's padding depends on the text alone, so its vector does not depend on its batch.
LENGTH_STEP = 4
# A CPU is fastest on groups that stay in its cache, and a GPU on few large ones.
_GROUP_PIECES_ON_A_CPU = 1024
_GROUP_PIECES_ELSEWHERE = 32768
_LENGTH_STEP_ELSEWHERE = 16


def padded_groups(
    encodings: Sequence[Encoding], padding: int, longest: int, device: torch.device
) -> tuple[list[Tensor], np.ndarray]:
    """Each group's pieces, presence and segments `[3, texts, length]`, and each text's place among them all."""
    step = LENGTH_STEP if device.type == "cpu" else _LENGTH_STEP_ELSEWHERE
    limit = _GROUP_PIECES_ON_A_CPU if device.type == "cpu" else _GROUP_PIECES_ELSEWHERE
    sizes = np.array([len(encoding) for encoding in encodings])
    lengths = (sizes + -sizes % step).clip(step, longest + -longest % LENGTH_STEP)
    groups = []
    for length in np.unique(lengths).tolist():
        texts = np.flatnonzero(lengths == length)
        table = np.zeros((3, len(texts), length), np.int64)
        table[0] = padding
        for row, text in enumerate(texts.tolist()):
            table[0, row, : sizes[text]] = encodings[text].ids
            table[2, row, : sizes[text]] = encodings[text].type_ids
        table[1] = np.arange(length) < sizes[texts, None]
        groups += upload(table, device).split(max(limit // length, 1), dim=1)
    return groups, np.argsort(np.argsort(lengths, kind="stable"))


def embedded(table: torch.nn.Module, groups: Sequence[Tensor]) -> Iterator[Tensor]:
    """The word vectors of each group of pieces `[texts, length]`."""
    if not torch.is_grad_enabled():
        return map(table, groups)  # lazily, or a long document would fill the memory
    # In one lookup, because the backward pass of each fills a gradient as big as the vocabulary.
    flat = table(torch.cat([group.flatten() for group in groups]))
    parts = flat.split([group.numel() for group in groups])
    return (part.unflatten(0, group.shape) for part, group in zip(parts, groups, strict=True))
