"""The data as the model will see it, in words and as a table."""

import logging
from collections.abc import Callable

from lightning_rationales.data.cache import SplitSummary, Summary
from lightning_rationales.data.corpus import SPLITS


def _splits(summary: Summary) -> dict[str, SplitSummary]:
    return {name: summary.splits[name] for name in SPLITS if name in summary.splits}


def data_in_brief(summary: Summary) -> list[tuple[int, str]]:
    """Lines with their logging levels: sizes, and whatever was left out or cut."""
    splits = _splits(summary)
    sizes = ", ".join(f"{split.counts['examples']:,} {name}" for name, split in splits.items())
    lines = [f"Examples: {sizes}.", *summary.notes]

    def summed(name: str) -> int:
        return sum(split.counts[name] for split in splits.values())

    if summed("cut"):
        unread = 1 - summed("words_read") / summed("words")
        lines.append(f"The window cuts {summed('cut'):,} documents, and leaves {unread:.0%} of all words unread.")
    if summed("cut_queries"):
        lines.append(f"{summed('cut_queries'):,} queries are too long, and lose their middle.")
    return [(logging.INFO, line) for line in lines] + [(logging.WARNING, line) for line in summary.warnings]


def data_table(summary: Summary) -> tuple[list[str], list[list[str]]]:
    """A header and rows: a column for each split."""
    splits = _splits(summary)

    def counted(name: str) -> Callable[[SplitSummary], str]:
        return lambda split: f"{split.counts[name]:,}"

    def divided(part: str, whole: str, style: str) -> Callable[[SplitSummary], str]:
        return lambda split: format(split.counts[part] / split.counts[whole], style) if split.counts[whole] else "-"

    def labelled(label: str) -> Callable[[SplitSummary], str]:
        return lambda split: f"{split.labels[label]:,}"

    rows = {"Examples": counted("examples")} | {f"  labelled {label}": labelled(label) for label in summary.labels}
    if not summary.labels:
        rows["Mean target"] = lambda split: f"{split.target_sum / split.counts['examples']:.4g}"
        rows["Range of targets"] = lambda split: " to ".join(f"{edge:.4g}" for edge in split.target_range or ())
    rows |= {
        "With a query": counted("queries"),
        "With a gold rationale": counted("with_gold"),
        "Words, mean": divided("words", "examples", ",.0f"),
        "Words, most": lambda split: f"{split.longest:,}",
        "Sentences, mean": divided("sentences", "examples", ",.1f"),
        "Units read, mean": divided("units", "examples", ",.1f"),
        "Pieces read, mean": divided("pieces", "examples", ",.0f"),
        "Documents cut by the window": counted("cut"),
        "Words inside the window": divided("words_read", "words", ".1%"),
        "Words that are gold": divided("gold_words", "words", ".1%"),
        "Gold inside the window": divided("gold_words_read", "gold_words", ".1%"),
    }
    return ["", *splits], [[name, *map(cell, splits.values())] for name, cell in rows.items()]
