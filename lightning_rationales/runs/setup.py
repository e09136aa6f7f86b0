"""From a command line to the typed objects of a run."""

import copy
import json
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import jsonargparse
from pytorch_lightning import seed_everything

from lightning_rationales.config import stacking
from lightning_rationales.config.parser import run_parser, shortened
from lightning_rationales.config.stacking import Config
from lightning_rationales.data.modules.base import RationaleDataModule
from lightning_rationales.errors import InputError, require
from lightning_rationales.network import requirements
from lightning_rationales.network.assembly import Backbones
from lightning_rationales.network.settings import Settings
from lightning_rationales.runs.folder import RunFolder
from lightning_rationales.runs.run import Run, RunOptions
from lightning_rationales.storage.description import ROLES
from lightning_rationales.training.rationalizer import Rationalizer

_NO_DATA = "No kind of data is named. Give a recipe, such as --config movies_sib or --config table."
_FLAG_WITH_VALUE = re.compile(r"--(?!print_config)[\w.+-]+=")


@dataclass
class Setup:
    """A parsed config. The model waits until its data has been read, and everything has been checked."""

    name: str
    run_dir: Path | None
    options: RunOptions
    settings: Settings
    parts: dict[str, Any]  # the model's sampler, objective and so on, by argument
    trainer: dict[str, Any]  # the Trainer's arguments
    config: Config  # all of it as plain data, for the record only
    _data: RationaleDataModule | None

    def data(self) -> RationaleDataModule:
        if self._data is None:
            raise InputError(_NO_DATA)
        return self._data

    def model(self) -> Rationalizer:
        return Rationalizer(self.data().task, **self.parts, **self.settings)

    def check(self, command: str, folder: RunFolder | None = None) -> None:
        """Refuse whatever can be known to fail before an encoder's weights are loaded."""
        data, sampler = self.data(), self.parts["sampler"]
        Run(command, data, folder, self.config, self.options, self.trainer).check()
        requirements.check_gold(sampler, self.parts["terms"] or (), data.task, command)
        requirements.check_size(sampler, self.settings, data.most_units, sampling=command != "predict")
        if self.parts["method"] is not None:
            requirements.check_explainer(self.parts["method"], sampler)
        backbones = Backbones.of(self.parts["backbone"], self.parts["predictor_backbone"], sampler.needs_explainer)
        backbones.check(data.task, self.settings)


def parse(command: str, arguments: Sequence[str]) -> Setup:
    names, flags = split_arguments(arguments)
    paths = [stacking.find(name) for name in names]
    if not any(stacking.is_recipe(stacking.read(path)) for path in paths):
        paths = _config_to_go_on_with(flags) + paths
    return resolve(command, stacking.stack(stacking.read_in_order(paths)), flags, _run_name(paths))


def _config_to_go_on_with(flags: Sequence[str]) -> list[Path]:
    """That of the run that `--init_from` names, if it names one."""
    named = [Path(value).expanduser() for flag, value in pairwise(flags) if flag == "--init_from"]
    return [RunFolder(run).config for run in named[-1:] if RunFolder(run).config.is_file()]


def split_arguments(arguments: Sequence[str]) -> tuple[list[str], list[str]]:
    """The values of `--config`, and everything else with each `--flag=value` as two items."""
    items: list[str] = []
    for argument in arguments:
        items += argument.split("=", 1) if _FLAG_WITH_VALUE.match(argument) else [argument]
    names, flags = [], []
    rest = iter(items)
    for item in rest:
        if item in ("--config", "-c"):
            names.append(next(rest, ""))
            require(names[-1], "--config needs a file or a name.")
        else:
            flags.append(item)
    return names, flags


def _run_name(paths: Sequence[Path]) -> str:
    recipes = [path for path in paths if stacking.is_recipe(stacking.read(path))]
    first = next(iter(recipes or paths), Path("run"))
    if first.stem == "config":  # a run's own: keep its recipe's name
        return first.resolve().parents[1].name or first.stem
    return first.stem


def resolve(command: str, stacked: Config, flags: Sequence[str], name: str) -> Setup:
    """Lay flags over a stacked config, check every key and type, seed, and build the parts."""
    stacked, flags = apply_class_flags(stacked, flags)
    _require_classes(stacked, flags)
    parser = run_parser(command)
    try:
        parsed = parser.parse_args(_with_null_for_none(flags), parser.parse_object(stacked), defaults=False)
    except jsonargparse.ArgumentError as error:
        raise InputError(shortened(str(error))) from None
    require(parsed.model.sampler, "model.sampler cannot be null. For a plain classifier, use FullText.")
    for key in ("model.encoder", "data.init_args.source", "init_from"):
        if isinstance(parsed.get(key), str) and (path := Path(parsed[key]).expanduser()).exists():
            parsed[key] = str(path.resolve())  # so that the config works from any folder
    if parsed.seed_everything is not False:
        chosen = None if parsed.seed_everything is True else parsed.seed_everything
        parsed.seed_everything = seed_everything(chosen, workers=True, verbose=False)
    config = json.loads(parser.dump(parsed, format="json", skip_unset=False))
    del config["run_dir"], config["ckpt_path"]
    if config["init_from"] is None:
        del config["init_from"]

    if parsed.get("data"):
        parsed["data.init_args.encoder"] = parsed.model.encoder
    built = _instantiate(parser, parsed)
    model = dict(vars(built.model))
    parts = {role: model.pop(role) for role in ROLES}
    options = RunOptions(built.monitor, built.patience, built.wandb, _path(built.ckpt_path), built.init_from)
    trainer = dict(vars(built.trainer))
    return Setup(name, _path(built.run_dir), options, Settings(**model), parts, trainer, config, built.get("data"))


def apply_class_flags(stacked: Config, flags: Sequence[str]) -> tuple[Config, list[str]]:
    """A copy of the config under the flags that choose a class or address a term, and the other flags."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))  # for my_module.MySampler
    stacked = copy.deepcopy(stacked)
    others = []
    rest = iter(flags)
    for flag in rest:
        if flag.startswith("--") and stacking.addresses_a_part(key := flag.removeprefix("--")):
            value = next(rest, None)
            require(value is not None, f"{flag} needs a value.")
            stacking.assign(stacked, key, None if value == "None" else stacking.parse_yaml(str(value), flag))
        elif flag == "--data.label_separator":  # jsonargparse would read "#" as a YAML comment
            stacking.assign(stacked, "data.label_separator", next(rest, ""))
        else:
            others.append(flag)
    require(isinstance(stacked["model"], dict), "model must be a mapping of settings.")
    return stacked, others


def _require_classes(stacked: Config, flags: Sequence[str]) -> None:
    named = {"data": stacked.get("data")} | {role: stacked["model"].get(role) for role in ROLES}
    for role, part in named.items():
        lacks_class = isinstance(part, dict) and "class_path" not in part
        require(not lacks_class, f"The {role} has settings but no class. Is a recipe missing?")
    sets_data = any(re.match(r"--data\.(?!help)", flag) for flag in flags)
    require(named["data"] or not sets_data, _NO_DATA)


def _with_null_for_none(flags: Sequence[str]) -> list[str]:
    """Python's spelling, for every setting but the data's names, where "None" may be a column or a sheet."""
    takes_a_name = re.compile(r"--data\.\w*(column|sheet|source)")
    return [
        "null" if item == "None" and not takes_a_name.match(before) else item
        for before, item in zip(["", *flags], flags, strict=False)
    ]


def _instantiate(parser: jsonargparse.ArgumentParser, parsed: jsonargparse.Namespace) -> Any:
    try:
        return parser.instantiate(parsed)
    except (ValueError, TypeError) as error:  # a constructor's refusal, which jsonargparse may have wrapped
        cause = error.__cause__ if isinstance(error.__cause__, InputError) else error
        raise InputError(shortened(str(cause))) from None


def _path(given: str | None) -> Path | None:
    return Path(given).expanduser() if given else None
