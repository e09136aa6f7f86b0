"""From a comparison's config to the list of its runs."""

import hashlib
import json
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations, product
from pathlib import Path
from typing import Any, Literal

import jsonargparse
import yaml

from lightning_rationales import parts
from lightning_rationales.compare.rows import AMOUNTS, Job, Row, Settings, describe
from lightning_rationales.config import files, stacking
from lightning_rationales.config.command_line import Flags
from lightning_rationales.config.files import Config
from lightning_rationales.errors import InputError, require
from lightning_rationales.files import read_text
from lightning_rationales.methods import Method
from lightning_rationales.metrics.scoring import SCORE_NAMES
from lightning_rationales.records import Task
from lightning_rationales.runs.folder import RunFolder
from lightning_rationales.runs.run import Run, monitor_for
from lightning_rationales.runs.setup import Setup, refusing, resolve

_RULES = {rule: f"{rule.title()}Units" for rule in ("random", "first", "last", "longest", "overlap")}
Grid = dict[str, list[Any]]
_NO_USE_TO_A_RULE = ("model.sampler", "model.objective", "model.terms", "model.method", "model.length")
_SET_FOR_EACH_RUN = {
    "seed_everything": "Give `seeds`",
    "run_dir": "Give --run_dir",
    "ckpt_path": "The same command resumes its runs",
    "wandb.name": "Give wandb.group",
}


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
        with refusing(f"{place}: "):
            parser.parse_object({key: value for key, value in values.items() if key != "variants"})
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
    taken = {rule: f"the rule {rule}" for rule in _RULES if with_rules and rule not in written}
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


def plan(
    comparison: Comparison,
    path: Path,
    overlays: Sequence[str],
    arguments: Sequence[str],
    folder: Path,
    elsewhere: bool = False,
) -> list[Row]:
    """Every row with its runs, each checked as far as it can be without training or, if `elsewhere`, its devices."""

    def near(names: Sequence[str]) -> list[Path]:
        return [files.find(name, path.parent, but_not=path) for name in names]

    paths = near(comparison.base) + [files.find(name, but_not=path) for name in overlays]
    base = [*stacking.read_in_order(paths), comparison.settings]
    flags = Flags.of(arguments)
    _require_none_set_for_each_run([comparison.settings, dict(flags.settings)])

    def row_of(name: str, variant: Variant, point: Settings, command: str, flags: Flags) -> Row:
        seeds = variant.seeds or comparison.seeds
        require(seeds and len(set(seeds)) == len(seeds), "It needs seeds, all different.")
        row = Row(name, point, is_trained=command == "fit", tuning_seeds=comparison.tuning_seeds)
        own = [*stacking.read_in_order(near(variant.configs)), variant.settings, point]
        tune_on = comparison.tune_on if variant.tune else None
        for tuned in _points(variant.tune):
            _require_none_set_for_each_run([variant.settings, point, tuned])
            _require_true_label([*point.items(), *tuned.items()], [*own, tuned], flags)
            setup = resolve(command, stacking.stack([*base, *own, tuned, *flags.layers()]), flags.requests)
            run = _checked(setup, command, elsewhere)
            row.monitor = run.monitor
            row.criterion = monitor_for(run.data.task, tune_on or run.monitor)
            place, jobs = folder / "runs" / _folder_name(name, point | tuned), []
            for seed in seeds:
                config = _seeded(setup.config, seed, Row(name, point | tuned), folder)
                jobs.append(Job(command, setup, config, RunFolder(place / f"seed-{seed}"), run.origins))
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


def _says_nothing(rule: str, task: Task) -> bool:
    return (rule == "overlap" and not task.queries_vary) or (rule == "longest" and task.reading.unit == "word")


def _rules(comparison: Comparison, base: Sequence[Config], flags: Flags) -> list[tuple[str, Variant, str, Flags]]:
    """Each with its command and its flags. No grid or flag can make a rule's row another method's."""
    if comparison.rules == "none":
        return []
    settings: Settings = {"model.objective": None, "model.terms": None}
    model = stacking.stack([*base, *flags.layers()])["model"]
    if model.get("method") and parts.class_of(model["method"]["class_path"], Method).needs_explainer:
        settings["model.method"] = None
    if model.get("length"):  # a run scores the rules at its own lengths
        settings["model.length"] = None
    fixed = ("model.sampler", *settings)
    kept = replace(flags, settings=[(key, value) for key, value in flags.settings if not key.startswith(fixed)])
    grid = {key: values for key, values in comparison.grid.items() if not key.startswith(_NO_USE_TO_A_RULE)}
    command = "fit" if comparison.rules == "trained" else "test"

    def variant_of(rule: str) -> Variant:
        seed_matters = command == "fit" or rule == "random"
        seeds = comparison.seeds if seed_matters else comparison.seeds[:1]
        return Variant(settings=settings | {"model.sampler": _RULES[rule]}, grid=grid, seeds=seeds)

    return [(rule, variant_of(rule), command, kept) for rule in _RULES if rule not in comparison.variants]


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


def _checked(setup: Setup, command: str, elsewhere: bool) -> Run:
    if elsewhere:
        require(setup.trainer["num_nodes"] == 1, "On a cluster each run has one node: trainer.num_nodes must be 1.")
        setup.trainer |= {"accelerator": "cpu", "devices": 1, "strategy": "auto", "precision": None}  # for this check
    run = setup.check(command)
    run.data.split("test")
    return run


def _seeded(config: Config, seed: int, row: Row, folder: Path) -> Config:
    wandb = config["wandb"]
    if wandb["project"]:
        point = {key.replace(".", "/"): value for key, value in row.point.items()}  # W&B reads a dot as nesting
        keys = wandb["keys"] | {"row": row.name, "variant": row.variant, "grid": point}
        group = wandb["group"] or folder.resolve().name
        wandb = wandb | {"group": group, "name": f"{row.name}, seed {seed}", "keys": keys}
    return config | {"seed_everything": seed, "wandb": wandb}
