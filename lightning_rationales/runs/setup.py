"""From configs and flags to the objects of a run. `RationaleCLI`, comparisons and the estimators all come this way."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Self

from jsonargparse import Namespace
from pytorch_lightning import seed_everything
from pytorch_lightning.cli import LightningArgumentParser

from lightning_rationales.config import files, stacking
from lightning_rationales.config.files import Config
from lightning_rationales.config.flags import Flags
from lightning_rationales.data.modules.base import RationaleDataModule
from lightning_rationales.errors import InputError, require
from lightning_rationales.network import requirements
from lightning_rationales.network.assembly import Backbones
from lightning_rationales.network.settings import Settings
from lightning_rationales.runs import parser as parsing
from lightning_rationales.runs.folder import RunFolder
from lightning_rationales.runs.run import Run, RunOptions
from lightning_rationales.storage.migrations import ROLES
from lightning_rationales.training.rationalizer import Rationalizer

_TRUST = "--trust_code"  # a switch and no setting, so that no stored config can give it


@dataclass
class CommandLine:
    """The configs and flags of a command, stacked."""

    name: str  # for the run's folder
    stacked: Config
    requests: list[str]
    run: RunFolder | None = None  # the one whose config.yaml was given

    @classmethod
    def of(cls, arguments: Sequence[str], defaults: Sequence[Config] = ()) -> Self:
        flags = Flags.of(arguments)
        given = [(path, files.read(path)) for path in map(files.find, flags.configs)]
        runs = [RunFolder(path.parent) for path, _ in given if path == RunFolder(path.parent).config]
        if not any(stacking.is_recipe(config) for _, config in given):
            given = _config_to_go_on_with(flags.get("init_from"), _TRUST in flags.requests) + given
        stacked = stacking.stack([*defaults, *stacking.in_order(given), *flags.layers()])
        requests = [word for word in flags.requests if word != _TRUST]
        return cls(_run_name(given), stacked, requests, runs[-1] if runs else None)


def _config_to_go_on_with(init_from: str | None, trust_code: bool) -> list[tuple[Path, Config]]:
    """That of the run which `--init_from` names, less where it logged to: the new data may be private."""
    if init_from is None or not (path := RunFolder(Path(init_from).expanduser()).config).is_file():
        return []
    config = files.read(path)
    config.pop("wandb", None)
    config.pop("only_new_rows", None)  # it spoke of that run's data
    (config.get("data") or {}).get("init_args", {}).pop("corrections", None)  # they go with that run's source
    config.get("trainer", {}).pop("logger", None)
    if not trust_code:
        stacking.require_trusted(config, path)
    return [(path, config)]


def _run_name(given: Sequence[tuple[Path, Config]]) -> str:
    recipes = [path for path, config in given if stacking.is_recipe(config)]
    first = next(iter(recipes or [path for path, _ in given]), Path("run"))
    if first.stem == "config":  # a run's own: keep its recipe's name
        return first.resolve().parents[1].name or first.stem
    return first.stem


@dataclass
class Setup:
    """A parsed config. The model waits until its data has been read, and everything has been checked."""

    name: str
    run_dir: Path | None
    options: RunOptions
    model_class: type[Rationalizer]
    model_arguments: dict[str, Any]  # all but the task and the parts
    parts: dict[str, Any]  # the model's sampler, objective and so on, by argument
    trainer: dict[str, Any]  # the Trainer's arguments
    config: Config  # all of it as plain data, for the record only
    built: Namespace  # all of it as objects
    _data: RationaleDataModule | None

    @classmethod
    def of(cls, parser: LightningArgumentParser, parsed: Namespace, name: str) -> Self:
        """Build the parts, which may draw random numbers: seed first."""
        config = parsing.recorded(parser, parsed)
        parsed = parsed.clone()
        if parsed.get("data"):
            parsed["data.init_args.encoder"] = parsed.model.encoder
        with parsing.refusing():
            built = parser.instantiate(parsed)
        arguments = dict(vars(built.model))
        arguments.pop("class_path", None)
        arguments |= {key: built[key].as_dict() for key in stacking.OPTIMISATION_KEYS if built.get(key)}
        parts = {role: arguments.pop(role, None) for role in ROLES}
        checkpoint, only_new_rows = _path(built.ckpt_path), bool(built.only_new_rows)
        options = RunOptions(built.monitor, built.patience, built.wandb, checkpoint, built.init_from, only_new_rows)
        model_class, trainer = parsing.model_class_in(config), dict(vars(built.trainer))
        run_dir, data = _path(built.run_dir), built.get("data")
        return cls(name, run_dir, options, model_class, arguments, parts, trainer, config, built, data)

    @property
    def settings(self) -> Settings:
        names = {setting.name for setting in fields(Settings)}
        return Settings(**{name: value for name, value in self.model_arguments.items() if name in names})

    def data(self) -> RationaleDataModule:
        if self._data is None:
            raise InputError(parsing.NO_DATA)
        return self._data

    def model(self) -> Rationalizer:
        parts = {role: part for role, part in self.parts.items() if part is not None}
        return self.model_class(self.data().task, **parts, **self.model_arguments)

    def check(self, command: str, folder: RunFolder | None = None) -> Run:
        """The run, once whatever can be known to fail before an encoder's weights are loaded has been refused."""
        data, sampler, settings = self.data(), self.parts["sampler"], self.settings
        require(
            command == "fit" or self.options.ckpt_path or not sampler.needs_explainer,
            f"`{command}` scores a trained model. Give its run's config, as in --config RUN/config.yaml, "
            "and --ckpt_path best.",
        )
        run = Run(command, data, folder, self.config, self.options, self.trainer)
        run.check()
        if command == "fit" and sampler.needs_explainer and self.options.starts_afresh:
            data.require_choice_of_units()
        requirements.check_gold(sampler, self.parts["terms"] or (), data.task, command)
        requirements.check_size(sampler, settings, data.most_units, sampling=command != "predict")
        if self.parts["method"] is not None:
            requirements.check_explainer(self.parts["method"], sampler)
        backbones = Backbones.of(self.parts["backbone"], self.parts["predictor_backbone"], sampler.needs_explainer)
        backbones.check(data.task, settings)
        return run


def parse(command: str, arguments: Sequence[str]) -> Setup:
    """For a command that takes `fit`'s arguments, and runs no Trainer."""
    line = CommandLine.of(arguments)
    return resolve(command, line.stacked, line.requests, line.name)


def resolve(command: str, stacked: Config, arguments: Sequence[str], name: str) -> Setup:
    """Lay flags over a stacked config, check every key and type, seed, and build the parts."""
    flags = Flags.of(arguments)
    stacked = stacking.stack(flags.layers(), stacked)
    parser = LightningArgumentParser(prog=f"lr-cli {command}", description=parsing.DESCRIPTION, exit_on_error=False)
    parser.add_argument("-c", "--config", action="config", help="A config: a file, or the name of a shipped one.")
    parser.add_argument("--seed_everything", type=bool | int, default=1, help="The run's seed.")
    parsing.add_run_arguments(parser, parsing.model_class_in(stacked))
    parsed = parsing.checked(parser, stacked)
    if flags.requests:
        parsed = parsing.answered(parser, flags.requests, parsed)
    if parsed.seed_everything is not False:
        seed_everything(parsed.seed_everything, workers=True, verbose=False)
    return Setup.of(parser, parsed, name)


def _path(given: str | None) -> Path | None:
    return Path(given).expanduser() if given else None
