"""From a command line to a checked config, and from that to the data, the model and the trainer."""

import copy
import json
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import jsonargparse
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.cli import LightningArgumentParser, LightningCLI
from pytorch_lightning.loggers import Logger
from pytorch_lightning.plugins import CheckpointIO
from pytorch_lightning.utilities.exceptions import MisconfigurationException

from lightning_rationales import parts
from lightning_rationales.data.modules.base import RationaleDataModule
from lightning_rationales.errors import InputError, require
from lightning_rationales.experiments import configs
from lightning_rationales.experiments.callbacks import WholeCheckpoints
from lightning_rationales.experiments.configs import Config
from lightning_rationales.experiments.tracking import WandbSettings
from lightning_rationales.metrics.scoring import monitorable_scores
from lightning_rationales.models.rationalizer import Rationalizer
from lightning_rationales.models.settings import check_gold, check_settings, check_sparsity
from lightning_rationales.objectives import LossTerm, SparsityObjective
from lightning_rationales.records import Task
from lightning_rationales.samplers import MaskSampler

_NO_DATA = "No kind of data is named. Give a recipe, such as --config movies_sib or --config table."
_DESCRIPTION = (
    "Configs stack in order, and flags go on top. A config is a file, or a name from `lr-cli configs`. "
    "The data's settings are --data.source, --data.unit, --data.window and more: list them with, for "
    "example, --data.help TableDataModule."
)


def _add_trainer_arguments(parser: LightningArgumentParser) -> None:
    # Python caches `Optional[Union[int, float]]` in the order that it first met. With float first, a limit of
    # 1 batch would become 1.0, which is all of them. So these get a type of their own.
    limits = [f"limit_{stage}_batches" for stage in ("train", "val", "test", "predict")]
    parser.add_class_arguments(
        Trainer, "trainer", skip=set(limits), fail_untyped=False, instantiate=False, sub_configs=True
    )
    for limit in limits:
        meaning = "A number of batches (1) or a share of them (1.0). None: all."
        parser.add_argument(f"--trainer.{limit}", type=int | float | None, help=meaning)


class _Parser(LightningCLI):
    """LightningCLI's arguments and seeding. Building waits until the config has been checked."""

    def __init__(self, command: str, arguments: Sequence[str]) -> None:
        super().__init__(
            args=list(arguments),
            run=False,
            seed_everything_default=1,
            save_config_callback=None,
            auto_configure_optimizers=False,
            load_from_checkpoint_support=False,
            parser_kwargs={"prog": f"lr-cli {command}", "description": _DESCRIPTION, "exit_on_error": False},
        )

    def add_core_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        add = parser.add_argument
        add("--run_dir", type=str | None, help="The run's folder. None means runs/<config name>/<time>.")
        add("--ckpt_path", type=str | None, help="A checkpoint to evaluate, or to resume from.")
        add("--monitor", type=str | None, help="The validation score that picks the best epoch. None: the task's.")
        add("--patience", type=int, default=3, help="Stop after so many validations without a better score.")
        parser.add_subclass_arguments(RationaleDataModule, "data", skip={"encoder"})
        parser.add_class_arguments(Rationalizer, "model", skip={"task", "saved_encoder"})
        parser.add_class_arguments(WandbSettings, "wandb")
        _add_trainer_arguments(parser)

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        try:
            self.config = parser.parse_args(args)
        except jsonargparse.ArgumentError as error:
            raise InputError(shortened(str(error))) from None

    def instantiate_classes(self) -> None:
        pass


def shortened(message: str) -> str:
    """jsonargparse's complaint, less its account of every type that it tried."""
    noise = r"Does not validate|Subtypes:|Errors:|Given value|Expected a <class 'NoneType'>|Problem with given"
    lines = (line.strip(" -") for line in message.splitlines())
    return " ".join(dict.fromkeys(line[:300] for line in lines if line and not re.search(noise, line)))


@dataclass
class Setup:
    """A resolved config. It alone repeats a run; the other fields say where and from what."""

    config: Config
    name: str
    run_dir: Path | None
    ckpt_path: Path | None
    _cli: _Parser

    def data(self) -> RationaleDataModule:
        described = self.config.get("data")
        if not described:
            raise InputError(_NO_DATA)
        arguments = described.get("init_args", {}) | {"encoder": self.config["model"]["encoder"]}
        return parts.build(described | {"init_args": arguments}, RationaleDataModule)

    def model_arguments(self, task: Task, stage: str) -> dict[str, Any]:
        """`Rationalizer`'s arguments, checked as far as they can be without an encoder."""
        model = self.config["model"]
        require(model["sampler"], "model.sampler cannot be null. For a plain classifier, use FullText.")
        arguments = model | {
            "task": task,
            "sampler": parts.build(model["sampler"], MaskSampler),
            "objective": model["objective"] and parts.build(model["objective"], SparsityObjective),
            "terms": [parts.build(term, LossTerm) for term in model["terms"] or ()],
        }
        check_settings(model, task)
        check_gold(arguments["sampler"], arguments["terms"], task, stage)
        return arguments

    def with_settings(self, **settings: Any) -> "Setup":
        return replace(self, config=self.config | settings)

    def monitor(self, task: Task, instead: str | None = None) -> str:
        monitor = instead or self.config["monitor"] or task.monitor
        choices = [f"val/{name}" for name in monitorable_scores(task.is_regression, "val" in task.gold_splits)]
        require(monitor in choices, f"Cannot monitor {monitor} on this data. Choose from {', '.join(choices)}.")
        return monitor

    def build_trainer(
        self, callbacks: Sequence[Callback] = (), loggers: Sequence[Logger] = (), root: Path | None = None
    ) -> Trainer:
        """The configured trainer, with these callbacks and loggers before the user's own."""
        parser = LightningArgumentParser(exit_on_error=False)
        _add_trainer_arguments(parser)
        arguments = vars(parser.instantiate(jsonargparse.Namespace(trainer=self._cli.config.trainer)).trainer)
        require(
            arguments["enable_checkpointing"] is not False,
            "A run tests and exports its best checkpoint, so trainer.enable_checkpointing cannot be false.",
        )
        plugins = _as_list(arguments["plugins"])
        if not any(isinstance(plugin, CheckpointIO) for plugin in plugins):
            plugins.append(WholeCheckpoints())
        ours = {
            "callbacks": [*callbacks, *_as_list(arguments["callbacks"])],
            "logger": [*loggers, *_as_list(arguments["logger"])] or False,
            "plugins": plugins,
            "default_root_dir": root,
        }
        try:
            return Trainer(**arguments | ours)
        except (MisconfigurationException, ValueError, ImportError) as error:
            raise InputError(f"The trainer's settings do not work here: {error}") from None


def _as_list(value: Any) -> list[Any]:
    if value is None or isinstance(value, bool):
        return []
    return list(value) if isinstance(value, list) else [value]


def split_arguments(arguments: Sequence[str]) -> tuple[list[str], list[str]]:
    """The values of `--config`, and everything else with each `--flag=value` as two items."""
    is_joined = re.compile(r"--(?!print_config)[\w.+-]+=").match
    items = [half for item in arguments for half in (item.split("=", 1) if is_joined(item) else [item])]
    names, flags, rest = [], [], iter(items)
    for item in rest:
        if item in ("--config", "-c"):
            names.append(next(rest, ""))
            require(names[-1], "--config needs a file or a name.")
        else:
            flags.append(item)
    return names, flags


def parse(command: str, arguments: Sequence[str]) -> Setup:
    names, flags = split_arguments(arguments)
    paths = [configs.find(name) for name in names]
    name = "run" if not paths else paths[0].stem
    if name == "config":  # a run's own: keep its recipe's name
        name = paths[0].resolve().parents[1].name or name
    return resolve(command, configs.stack(map(configs.read, paths)), flags, name)


def resolve(command: str, stacked: Config, flags: Sequence[str], name: str) -> Setup:
    """Lay flags over a stacked config, check every key and type, and fill in the defaults."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))  # for my_module.MySampler
    stacked = copy.deepcopy(stacked)
    flags = _apply_class_flags(stacked, flags)
    require(isinstance(stacked["model"], dict), "model must be a mapping of settings.")
    for key, part in (("data", stacked.get("data")), *((k, stacked["model"][k]) for k in ("sampler", "objective"))):
        require(not part or "class_path" in part, f"The {key} has settings but no class. Is a recipe missing?")
    if not stacked.get("data") and any(re.match(r"--data\.(?!help)", flag) for flag in flags):
        raise InputError(_NO_DATA)
    cli = _Parser(command, ["--config", json.dumps(stacked, default=str), *flags])
    config = json.loads(cli.parser.dump(cli.config, format="json", skip_unset=False))
    check_sparsity(config["model"]["sparsity"])
    require(config["patience"] >= 1, f"patience must be 1 or more, got {config['patience']}.")
    for section, key in ((config["model"], "encoder"), ((config.get("data") or {}).get("init_args", {}), "source")):
        if section.get(key) and (path := Path(section[key]).expanduser()).exists():
            section[key] = str(path.resolve())  # so that the config works from any folder
    run_dir, ckpt_path = (path and Path(path).expanduser() for path in (config.pop("run_dir"), config.pop("ckpt_path")))
    return Setup(config, name, run_dir, ckpt_path, cli)


def _apply_class_flags(config: Config, flags: Sequence[str]) -> list[str]:
    """Apply the flags that choose a class or address a term, and return the others."""
    others, rest = [], iter(flags)
    for flag in rest:
        key = flag.removeprefix("--")
        is_ours = key.removesuffix(".class_path") in (*configs.PART_KEYS, "model.terms", "model.terms+")
        if flag.startswith("--") and (is_ours or re.fullmatch(r"model\.terms\.([A-Z]\w*|\d+)\..+", key)):
            value = next(rest, None)
            require(value is not None, f"{flag} needs a value.")
            configs.assign(config, key, configs.parse_yaml(str(value), flag))
        else:
            others.append(flag)
    return others
