"""A comparison's config."""

import unicodedata
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import jsonargparse
import yaml

from lightning_rationales.compare.rows import Settings
from lightning_rationales.config import files
from lightning_rationales.errors import InputError, require
from lightning_rationales.files import read_text
from lightning_rationales.metrics.scoring import SCORE_NAMES
from lightning_rationales.runs.parser import shortened

RULES = {rule: f"{rule.title()}Units" for rule in ("random", "first", "last", "longest", "overlap")}
Grid = dict[str, list[Any]]


@dataclass
class Variant:
    configs: list[str] = field(default_factory=list)
    settings: Settings = field(default_factory=dict)
    grid: Grid = field(default_factory=dict)
    tune: Grid = field(default_factory=dict)
    seeds: list[int] | None = None


@dataclass
class Comparison:
    """A comparison's config. docs/comparisons.md describes each key."""

    base: list[str] = field(default_factory=list)
    settings: Settings = field(default_factory=dict)
    variants: dict[str, Variant] = field(default_factory=dict)
    grid: Grid = field(default_factory=dict)
    seeds: list[int] = field(default_factory=lambda: [1, 2, 3])
    rules: Literal["trained", "untrained", "none"] = "trained"
    baseline: str | None = None
    tune_on: str | None = None
    tuning_seeds: int | None = None
    scores: list[str] | None = None


def read_comparison(path: Path) -> Comparison:
    raw = files.read(path)
    require(
        isinstance(raw.get("variants"), dict) and raw["variants"],
        f"{path} is not a comparison: it needs `variants`, a mapping from names to overlays or settings.",
    )

    def checked(kind: type, values: Any, place: str) -> Any:
        known = list(kind.__annotations__)
        require(isinstance(values, dict), f"{place}: expected a mapping with some of the keys {known}.")
        for key in values:
            require(key in known, f"{place}: unknown key {key!r}; expected one of {known}.")
        values = {k: [v] if k in ("base", "configs") and isinstance(v, str) else v for k, v in values.items()}
        parser = jsonargparse.ArgumentParser(exit_on_error=False)
        parser.add_class_arguments(kind, skip={"variants"})
        try:
            parser.parse_object({key: value for key, value in values.items() if key != "variants"})
        except jsonargparse.ArgumentError as error:
            raise InputError(f"{place}: {shortened(str(error))}") from None
        return kind(**values)

    _check_names(path, with_rules=raw.get("rules") != "none")
    raw["variants"] = {
        str(name): checked(Variant, {"configs": v} if isinstance(v, str | list) else v or {}, f"{path}, variant {name}")
        for name, v in raw["variants"].items()
    }
    comparison: Comparison = checked(Comparison, raw, str(path))
    require(
        comparison.tune_on is None or comparison.tune_on.startswith("val/"),
        f"{path}: tuning chooses on validation scores only, so tune_on cannot be {comparison.tune_on}.",
    )
    require(comparison.tuning_seeds is None or comparison.tuning_seeds >= 1, f"{path}: tuning_seeds must be 1 or more.")
    for name in comparison.scores or ():
        split, _, score = name.partition("/")
        require(
            split in ("val", "test") and score in SCORE_NAMES,
            f"{path}: no score is called {name}. Each is val/ or test/ and one of {', '.join(SCORE_NAMES)}.",
        )
    return comparison


def _check_names(path: Path, with_rules: bool) -> None:
    """A variant's name is its folder's, and some file systems ignore case. This reads the names as they are written."""
    document: Any = yaml.compose(read_text(path), yaml.SafeLoader)
    sections = {key.value: value for key, value in document.value}
    names = [name for name, _ in sections["variants"].value]
    written = {name.value for name in names}
    taken = {rule: f"the rule {rule}" for rule in RULES if with_rules and rule not in written}
    for name in names:
        place = f"{path}, line {name.start_mark.line + 1}"
        is_text = not name.tag.endswith((":bool", ":null"))
        require(is_text, f"{place}: YAML does not read the variant's name {name.value} as text. Put it in quotes.")
        folded = unicodedata.normalize("NFC", name.value).casefold()
        require(
            folded not in taken,
            f"{place}: the variant {name.value} could share a folder with {taken.get(folded)}. Give it another name.",
        )
        taken[folded] = f"the variant {name.value}"
