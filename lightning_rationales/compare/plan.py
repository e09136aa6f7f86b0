"""From a comparison's config to the list of its runs."""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path
from typing import Any, Literal

import jsonargparse

from lightning_rationales import parts
from lightning_rationales.compare.rows import Job, Row, Settings, describe
from lightning_rationales.config import files, stacking
from lightning_rationales.config.files import Config
from lightning_rationales.config.flags import Flags
from lightning_rationales.errors import InputError, require
from lightning_rationales.methods.base import Method
from lightning_rationales.metrics.scoring import SCORE_NAMES
from lightning_rationales.runs.folder import RunFolder
from lightning_rationales.runs.parser import shortened
from lightning_rationales.runs.run import monitor_for
from lightning_rationales.runs.setup import Setup, resolve

RULES = ("random", "first", "last", "overlap")
_OF_THE_METHOD = ("model.sampler", "model.objective", "model.terms", "model.method")  # what a rule has no use for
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


def _points(grid: Grid) -> Iterator[Settings]:
    for key, values in grid.items():
        require(values, f"The grid has no values for {key}.")
    return (dict(zip(grid, values, strict=True)) for values in product(*grid.values()))


def _folder_name(variant: str, settings: Settings) -> str:
    """Readable, and different for different settings."""
    readable = re.sub(r"[^\w.=+-]+", "_", f"{variant} {describe(settings)}".strip())[:80].lstrip(".")
    if readable == variant:
        return variant
    return f"{readable}-{hashlib.sha256(json.dumps([variant, settings], default=str).encode()).hexdigest()[:6]}"


def plan(
    comparison: Comparison,
    path: Path,
    overlays: Sequence[str],
    flags: Sequence[str],
    folder: Path,
    elsewhere: bool = False,
) -> list[Row]:
    """Every row with its runs, each checked as far as it can be without training or, if `elsewhere`, its devices."""

    def find(names: Sequence[str], near: Path | None = path.parent) -> list[Path]:
        return [files.find(name, near, but_not=path) for name in names]

    base = [*stacking.read_in_order([*find(comparison.base), *find(overlays, None)]), comparison.settings]
    variants = [(name, variant, comparison.grid, "fit") for name, variant in comparison.variants.items()]
    rule_flags = list(flags)
    if comparison.rules != "none":
        grid = {key: values for key, values in comparison.grid.items() if not key.startswith(_OF_THE_METHOD)}
        command = "fit" if comparison.rules == "trained" else "test"
        rules = (rule for rule in RULES if rule not in comparison.variants)
        settings: Settings = {"model.terms": None}
        if _trains_an_explainer(stacking.stack(base), flags):
            settings["model.method"] = None
            rule_flags = _without_method(flags)
        variants += [(rule, Variant([f"methods/{rule}"], settings), grid, command) for rule in rules]
    names = [name for name, *_ in variants]
    require(comparison.baseline in (None, *names), f"The baseline {comparison.baseline!r} is not one of {names}.")

    rows: list[Row] = []
    for name, variant, grid, command in variants:
        is_asked_for = name in comparison.variants or name == comparison.baseline
        if name == "overlap" and not is_asked_for and not rows[0].jobs[0].setup.data().task.queries_vary:
            continue
        seeds = variant.seeds or comparison.seeds
        require(seeds and len(set(seeds)) == len(seeds), f"The variant {name} needs seeds, all different.")
        for point in _points(grid | variant.grid):
            row = Row(name, point, is_trained=command == "fit", tuning_seeds=comparison.tuning_seeds)
            for tuned in _points(variant.tune):
                try:
                    own = stacking.read_in_order(find(variant.configs))
                    stacked = stacking.stack([*base, *own, variant.settings, point, tuned])
                    setup = resolve(command, stacked, flags if name in comparison.variants else rule_flags, name)
                    checked = _on_any_machine(setup) if elsewhere else setup
                    row.monitor = _check(checked, command, comparison.tune_on if variant.tune else None)
                    row.criterion = comparison.tune_on or row.monitor
                except InputError as error:
                    raise InputError(f"{row.name}: {error}") from None
                place = folder / "runs" / _folder_name(name, point | tuned)
                title = Row(name, point | tuned).name
                jobs = [
                    Job(command, _seeded(setup, s, title, folder), RunFolder(place / f"seed-{s}"), s) for s in seeds
                ]
                row.candidates.append((tuned, jobs))
            rows.append(row)
    require(len({row.name for row in rows}) == len(rows), "Two rows have the same name: does a grid repeat a value?")
    for job in (job for row in rows for job in row.jobs if job.folder.config.exists()):
        require(
            job.folder.was_made_by(job.setup.config, ignoring=("wandb",)),
            f"{job.folder.path} holds a run with other settings, which is never overwritten. Choose another --run_dir.",
        )
        require(
            job.folder.data_hash in (None, job.setup.data().data_hash),
            f"{job.folder.path} holds a run on data that has changed since. Choose another --run_dir.",
        )
    return rows


def _trains_an_explainer(base: Config, flags: Sequence[str]) -> bool:
    """Whether the method that every run starts from has no meaning for a rule."""
    method = stacking.stack(Flags.of(flags).layers(), base)["model"].get("method")
    return bool(method) and parts.class_of(method["class_path"], Method).needs_explainer


def _without_method(flags: Sequence[str]) -> list[str]:
    kept = [(key, value) for key, value in Flags.of(flags).settings if not key.startswith("model.method")]
    return [f"--{key}={'null' if value is None else value}" for key, value in kept]


def _on_any_machine(setup: Setup) -> Setup:
    require(setup.trainer.get("num_nodes", 1) == 1, "On a cluster each run has one node: trainer.num_nodes must be 1.")
    devices = {"accelerator": "cpu", "devices": 1, "strategy": "auto", "precision": None}
    return replace(setup, trainer=setup.trainer | devices)


def _check(setup: Setup, command: str, tune_on: str | None) -> str:
    setup.check(command)
    data = setup.data()
    data.split("test")
    monitor_for(data.task, tune_on)
    return monitor_for(data.task, setup.options.monitor)


def _seeded(setup: Setup, seed: int, title: str, folder: Path) -> Setup:
    wandb: Mapping[str, Any] = setup.config["wandb"]
    if wandb["project"]:
        wandb = {**wandb, "group": wandb["group"] or folder.resolve().name, "name": f"{title}, seed {seed}"}
    return replace(setup, config=setup.config | {"seed_everything": seed, "wandb": wandb})
