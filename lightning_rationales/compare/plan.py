"""From a comparison's config to the list of its runs."""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations, product
from pathlib import Path
from typing import Any

from lightning_rationales import parts
from lightning_rationales.compare.comparison import RULES, Comparison, Grid, Variant
from lightning_rationales.compare.rows import AMOUNTS, Job, Row, Settings, describe
from lightning_rationales.config import files, stacking
from lightning_rationales.config.files import Config
from lightning_rationales.config.flags import Flags
from lightning_rationales.errors import InputError, require
from lightning_rationales.methods.base import Method
from lightning_rationales.records import Task
from lightning_rationales.runs.folder import RunFolder
from lightning_rationales.runs.origins import origins_of
from lightning_rationales.runs.run import monitor_for
from lightning_rationales.runs.setup import Setup, resolve

_NO_USE_TO_A_RULE = ("model.sampler", "model.objective", "model.terms", "model.method", "model.length")
_SET_FOR_EACH_RUN = {
    "seed_everything": "Give `seeds`",
    "run_dir": "Give --run_dir",
    "ckpt_path": "The same command resumes its runs",
    "wandb.name": "Give wandb.group",
}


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
    arguments: Sequence[str],
    folder: Path,
    elsewhere: bool = False,
) -> list[Row]:
    """Every row with its runs, each checked as far as it can be without training or, if `elsewhere`, its devices."""

    def read(names: Sequence[str]) -> list[Config]:
        return stacking.read_in_order([files.find(name, path.parent, but_not=path) for name in names])

    paths = [files.find(name, path.parent, but_not=path) for name in comparison.base]
    paths += [files.find(name, None, but_not=path) for name in overlays]
    base = [*stacking.read_in_order(paths), comparison.settings]
    flags = Flags.of(arguments)
    _require_none_set_for_each_run([comparison.settings, dict(flags.settings)])

    def row_of(name: str, variant: Variant, point: Settings, command: str, flags: Flags) -> Row:
        seeds = variant.seeds or comparison.seeds
        require(seeds and len(set(seeds)) == len(seeds), "It needs seeds, all different.")
        row = Row(name, point, is_trained=command == "fit", tuning_seeds=comparison.tuning_seeds)
        own = [*read(variant.configs), variant.settings, point]
        for tuned in _points(variant.tune):
            _require_none_set_for_each_run([variant.settings, point, tuned])
            _require_true_label([*point.items(), *tuned.items()], [*own, tuned], flags)
            stacked = stacking.stack([*base, *own, tuned, *flags.layers()])
            setup = resolve(command, stacked, flags.requests, name)
            origins = origins_of(setup.config)
            checked = _on_any_machine(setup) if elsewhere else setup
            row.monitor = _check(checked, command, comparison.tune_on if variant.tune else None)
            row.criterion = comparison.tune_on or row.monitor
            place, labelled = folder / "runs" / _folder_name(name, point | tuned), Row(name, point | tuned)
            jobs = [
                Job(command, _seeded(setup, seed, labelled, folder), RunFolder(place / f"seed-{seed}"), seed, origins)
                for seed in seeds
            ]
            row.candidates.append((tuned, jobs))
        return row

    variants = [(name, variant, "fit", flags) for name, variant in comparison.variants.items()]
    variants += _rules(comparison, base, flags)
    names = [name for name, *_ in variants]
    require(comparison.baseline in (None, *names), f"The baseline {comparison.baseline!r} is not one of {names}.")
    rows: list[Row] = []
    for name, variant, command, its_flags in variants:
        is_asked_for = name in comparison.variants or name == comparison.baseline
        if not is_asked_for and _says_nothing(name, rows[0].jobs[0].setup.data().task):
            continue
        for point in _points(comparison.grid | variant.grid if name in comparison.variants else variant.grid):
            try:
                rows.append(row_of(name, variant, point, command, its_flags))
            except InputError as error:
                raise InputError(f"{Row(name, point).name}: {error}") from None
    require(len({row.name for row in rows}) == len(rows), "Two rows have the same name: does a grid repeat a value?")
    return rows


def _says_nothing(rule: str, task: Task) -> bool:
    return (rule == "overlap" and not task.queries_vary) or (rule == "longest" and task.reading.unit == "word")


def _rules(comparison: Comparison, base: Sequence[Config], flags: Flags) -> list[tuple[str, Variant, str, Flags]]:
    """Each with its command and its flags. No grid or flag can make a rule's row another method's."""
    if comparison.rules == "none":
        return []
    settings: Settings = {"model.objective": None, "model.terms": None}
    method = stacking.stack([*base, *flags.layers()])["model"].get("method")
    if method and parts.class_of(method["class_path"], Method).needs_explainer:
        settings["model.method"] = None
    if stacking.stack([*base, *flags.layers()])["model"].get("length"):  # a run scores the rules at its own lengths
        settings["model.length"] = None
    fixed = ("model.sampler", *settings)
    kept = replace(flags, settings=[(key, value) for key, value in flags.settings if not key.startswith(fixed)])
    grid = {key: values for key, values in comparison.grid.items() if not key.startswith(_NO_USE_TO_A_RULE)}
    command = "fit" if comparison.rules == "trained" else "test"
    return [
        (rule, Variant(settings=settings | {"model.sampler": sampler}, grid=grid), command, kept)
        for rule, sampler in RULES.items()
        if rule not in comparison.variants
    ]


def _leaves(settings: Mapping[str, Any], above: Sequence[str] = ()) -> Iterator[tuple[str, Any]]:
    """Each setting under its shortest dotted key, however it is written."""
    for key, value in settings.items():
        steps = [*above, *(step for step in str(key).split(".") if step not in ("init_args", "class_path"))]
        if isinstance(value, Mapping):
            yield from _leaves(value, steps)
        else:
            yield ".".join(steps), value


def _require_none_set_for_each_run(layers: Sequence[Settings]) -> None:
    for key, _ in (leaf for layer in layers for leaf in _leaves(layer)):
        require(key not in _SET_FOR_EACH_RUN, f"A comparison sets each run's {key}. {_SET_FOR_EACH_RUN.get(key)}.")


def _require_true_label(label: Sequence[tuple[str, Any]], own: Sequence[Config], flags: Flags) -> None:
    """Nothing may undo what a row stands for: neither a later setting of its label, nor a flag."""
    for (key, value), (later, _) in combinations(label, 2):
        is_undone = any(_undoes(later, *leaf) for leaf in _leaves({key: value}))
        require(not is_undone, f"Its {later} would undo its {key}. Vary only one of them.")
    for (flag, _), layer in product(flags.settings, own):
        for key, value in _leaves(layer):
            require(
                not _undoes(flag, key, value),
                f"The flag --{flag} would undo this row's {key}. To set it for the other rows only, "
                "put it under the comparison's `settings`.",
            )


def _undoes(later: str, key: str, value: Any) -> bool:
    ((later, _),) = _leaves({later: None})
    key = key.removesuffix("+")
    amounts = {amount for amount in AMOUNTS for name in (later, key) if f"{name}.".startswith(f"{amount}.")}
    reaches_into_it = isinstance(value, list) and later.startswith(f"{key}.")
    return f"{key}.".startswith(f"{later}.") or reaches_into_it or len(amounts) > 1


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


def _seeded(setup: Setup, seed: int, row: Row, folder: Path) -> Setup:
    wandb: Mapping[str, Any] = setup.config["wandb"]
    if wandb["project"]:
        point = {key.replace(".", "/"): value for key, value in row.point.items()}  # W&B reads a dot as nesting
        keys = wandb["keys"] | {"row": row.name, "variant": row.variant, "grid": point}
        group = wandb["group"] or folder.resolve().name
        wandb = {**wandb, "group": group, "name": f"{row.name}, seed {seed}", "keys": keys}
    return replace(setup, config=setup.config | {"seed_everything": seed, "wandb": wandb})
