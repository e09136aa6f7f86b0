"""Which spellings of a label are one class."""

from collections import Counter
from collections.abc import Callable, Hashable
from functools import lru_cache

from lightning_rationales.data.text import tidy

PLAIN_FORMS = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)} | {ord("−"): ord("-")}  # full-width, and minus


@lru_cache(maxsize=1024)
def class_key(text: str) -> str:
    """What the spellings of one class have in common."""
    return tidy(text).translate(PLAIN_FORMS).casefold().removesuffix(".")


def class_names(counts: Counter[str], notes: list[str], key: Callable[[str], Hashable] = class_key) -> dict[str, str]:
    """The class of each spelling: its number if `key` gives one, and otherwise its commonest spelling."""
    spellings: dict[Hashable, list[str]] = {}
    for text in sorted(counts, key=lambda text: (-counts[text], text)):
        spellings.setdefault(key(text), []).append(text)
    names: dict[str, str] = {}
    for shared, texts in spellings.items():
        name = f"{shared:.15g}" if isinstance(shared, float) else texts[0]
        names |= dict.fromkeys(texts, name)
        if len(texts) > 1:
            notes.append(f"The labels {texts} are read as one class, {name!r}.")
    return names
