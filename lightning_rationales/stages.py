"""Showing how far a long stage has come: a bar on a terminal, and a line now and then in a log."""

import logging
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

from tqdm.auto import tqdm

log = logging.getLogger(__name__)

SECONDS_BETWEEN_LINES = 180
_SECONDS_TO_FIRST_LINE = 5  # a shorter stage needs none
_Item = TypeVar("_Item")


def tracked(
    items: Iterable[_Item], title: str, unit: str, total: int | None = None, has_bar: bool | None = None
) -> Iterator[_Item]:
    """The items. `has_bar=None` draws a bar only on a terminal."""
    bar = tqdm(items, title, total, unit=f" {unit}", leave=False, disable=None if has_bar is None else not has_bar)
    has_lines, due = bar.disable, time.monotonic() + _SECONDS_TO_FIRST_LINE
    for done, item in enumerate(bar):
        if has_lines and time.monotonic() >= due:
            due = time.monotonic() + SECONDS_BETWEEN_LINES
            log.info("%s: %s %s done.", title, f"{done:,} of {total:,}" if total else f"{done:,}", unit)
        yield item
