"""From a stacked config to the objects of a run. `RationaleCLI`, comparisons and the estimators all come this way.

jsonargparse reads the settings from the classes' signatures, checks the config against them, and builds the parts.
"""

import json
import os
import re
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields
from itertools import pairwise
from pathlib import Path
from typing import Any

from jsonargparse import ArgumentError, Namespace
from pytorch_lightning import Trainer, seed_everything
from pytorch_lightning.cli import LightningArgumentParser

from lightning_rationales import parts
from lightning_rationales.config.command_line import CommandLine
from lightning_rationales.config.files import Config
from lightning_rationales.config.stacking import BACKBONE_KEYS, OPTIMISATION_KEYS, full_name
from lightning_rationales.data.modules.base import RationaleDataModule
from lightning_rationales.errors import InputError, require
from lightning_rationales.network import requirements
from lightning_rationales.network.assembly import Backbones
from lightning_rationales.network.settings import Settings
from lightning_rationales.runs.folder import RunFolder
from lightning_rationales.runs.run import Run, RunOptions, as_path
from lightning_rationales.runs.tracking import WandbSettings
from lightning_rationales.runs.trainers import is_first_process
from lightning_rationales.storage.migrations import ROLES
from lightning_rationales.training.rationalizer import Rationalizer
from lightning_rationales.training.refusals import OTHER_LIGHTNING

_NO_DATA = "No kind of data is named. Give a recipe, such as --config movies_sib or --config table."
DESCRIPTION = (
    "Configs stack in order, and flags go on top. A config is a file, or a name from `lr-cli configs`. "
    "The data's settings are --data.source, --data.unit, --data.window and more: list them with, for "
    "example, --data.help TableDataModule."
)
_NOISE = re.compile(  # jsonargparse's account of every type that it tried
    "Does not validate|Subtypes:|Errors:|Given value|Expected a <class 'NoneType'>|Problem with given"
    "|subclass of ReduceLROnPlateau"
)
_LISTS_OF_PARTS = (*BACKBONE_KEYS, "model.terms")


def parse(command: str, arguments: Sequence[str]) -> "Setup":
    """For a command that takes `fit`'s arguments, and runs no Trainer."""
    line = CommandLine.of(arguments)
    return resolve(command, line.stacked, line.requests)


def resolve(command: str, stacked: Config, requests: Sequence[str] = ()) -> "Setup":
    """What `RationaleCLI` does in its hooks: check every key and type, seed, and build the parts."""
    parser = LightningArgumentParser(prog=f"lr-cli {command}", description=DESCRIPTION, exit_on_error=False)
    parser.add_argument("-c", "--config", action="config", help="A config: a file, or the name of a shipped one.")
    parser.add_argument("--seed_everything", type=bool | int, default=1, help="The run's seed.")
    add_run_arguments(parser, model_class_in(stacked))
    parsed = answered(parser, requests, checked(parser, stacked))
    if parsed.seed_everything is not False:
        seed_everything(parsed.seed_everything, workers=True, verbose=False)
    return Setup(parser, parsed)


def model_class_in(stacked: Config) -> type[Rationalizer]:
    class_path = stacked["model"].get("class_path") or "Rationalizer"
    return parts.class_of(full_name(class_path, "model"), Rationalizer)


def add_run_arguments(parser: LightningArgumentParser, model_class: Any, trainer_class: Any = Trainer) -> None:
    """All but `--config` and `--seed_everything`, which every LightningCLI has."""
    add = parser.add_argument
    add("--run_dir", type=str | None, help="The run's folder. None means runs/<config name>/<time>.")
    add("--ckpt_path", type=str | None, help="A checkpoint to evaluate or to resume from, or a run's `best` or `last`.")
    add("--init_from", type=str | None, help="A run or model to go on from. With --trust_code, it may import modules.")
    add("--only_new_rows", type=bool | None, help="With --init_from: the data is new, and is to be trained on alone.")
    add("--monitor", type=str | None, help="The validation score that picks the best epoch. None: the task's.")
    add("--patience", type=int, default=3, help="Stop after so many validations without a better score.")
    parser.add_subclass_arguments(RationaleDataModule, "data", skip={"encoder"})
    not_settings = {"task", *OPTIMISATION_KEYS}
    parser.add_class_arguments(model_class, "model", skip=not_settings, instantiate=False, fail_untyped=False)
    add("--model.class_path", type=str | None, help="A subclass of Rationalizer, as my_module.MyClass.")
    parser.add_optimizer_args()
    parser.add_lr_scheduler_args()
    parser.add_class_arguments(WandbSettings, "wandb")

    # Python caches `Optional[Union[int, float]]` in the order that it first met. With float first, a limit of
    # 1 batch would become 1.0, which is all of them. So these get a type of their own.
    limits = [f"limit_{stage}_batches" for stage in ("train", "val", "test", "predict")]
    parser.add_class_arguments(trainer_class, "trainer", skip=set(limits), fail_untyped=False, instantiate=False)
    for limit in limits:
        add(f"--trainer.{limit}", type=int | float | None, help="A number of batches (1) or a share (1.0). None: all.")


def checked(parser: LightningArgumentParser, stacked: Config) -> Namespace:
    """Every setting with its type and its default."""
    require(not stacked.get("data") or "class_path" in stacked["data"], _NO_DATA)
    named = {key: stacked.get(key) for key in OPTIMISATION_KEYS} | {role: stacked["model"].get(role) for role in ROLES}
    for role, part in named.items():
        lacks_class = isinstance(part, dict) and "class_path" not in part
        require(not lacks_class, f"The {role} has settings but no class. Is a recipe missing?")
    with refusing():
        parsed = parser.parse_object(stacked)
    if parsed.get("optimizer"):  # the model's own rates and decay hold, unless these were given
        for name in {"lr", "weight_decay"} - set(stacked["optimizer"]["init_args"]):
            parsed.optimizer.init_args.pop(name, None)
    require(parsed.model.sampler, "model.sampler cannot be null. For a plain classifier, use FullText.")
    make_absolute(parsed, "model.encoder", "data.init_args.source", "init_from")
    if parsed.seed_everything is True:
        parsed.seed_everything = _drawn_seed(as_path(parsed.run_dir))
    seed = parsed.seed_everything or 0
    require(0 <= seed < 2**32, f"A seed must be from 0 to 2**32 - 1, got {seed}.")
    return parsed


def make_absolute(parsed: Namespace, *keys: str) -> None:
    """Those of these settings that are paths, so that the config works from any folder."""
    for key in keys:
        if isinstance(parsed.get(key), str) and (path := Path(parsed[key]).expanduser()).exists():
            parsed[key] = str(path.resolve())


def answered(parser: LightningArgumentParser, requests: Sequence[str], parsed: Namespace) -> Namespace:
    """The settings under any switches. `--help` and `--print_config` print and exit, and the rest is refused."""
    _help_with_a_member(requests)
    with refusing():
        return parser.parse_args(list(requests), parsed, defaults=False) if requests else parsed


class Setup:
    """A parsed config with its parts built. The model waits until its data has been read, and all has been checked."""

    def __init__(self, parser: LightningArgumentParser, parsed: Namespace) -> None:
        """The parts may draw random numbers: seed first."""
        self.config = _recorded(parser, parsed)
        parsed = parsed.clone()
        if parsed.get("data"):
            parsed["data.init_args.encoder"] = parsed.model.encoder
        with refusing():
            self.built = built = parser.instantiate(parsed)
        self.run_dir = as_path(built.run_dir)
        checkpoint, is_new = as_path(built.ckpt_path), bool(built.only_new_rows)
        self.options = RunOptions(built.monitor, built.patience, built.wandb, checkpoint, built.init_from, is_new)
        self.trainer = dict(vars(built.trainer))  # the Trainer's arguments
        self.parts = {role: built.model.get(role) for role in ROLES}  # the model's sampler, objective and so on
        self._arguments = {key: value for key, value in vars(built.model).items() if key not in (*ROLES, "class_path")}
        self._arguments |= {key: built[key].as_dict() for key in OPTIMISATION_KEYS if built.get(key)}

    @property
    def settings(self) -> Settings:
        names = {setting.name for setting in fields(Settings)}
        return Settings(**{name: value for name, value in self._arguments.items() if name in names})

    def data(self) -> RationaleDataModule:
        require(self.built.get("data") is not None, _NO_DATA)
        return self.built.data

    def check(self, command: str, folder: RunFolder | None = None) -> Run:
        """The run, once whatever can be known to fail before an encoder's weights are loaded has been refused."""
        data, sampler, settings = self.data(), self.parts["sampler"], self.settings
        require(
            command == "fit" or self.options.ckpt_path or not sampler.needs_explainer,
            f"`{command}` scores a trained model. Give its run's config, as in --config RUN/config.yaml, "
            "and --ckpt_path best.",
        )
        run = Run(command, data, folder, self.config, self.options, self.trainer)
        if command == "fit" and sampler.needs_explainer and self.options.starts_afresh:
            data.require_choice_of_units()
        requirements.check_gold(sampler, self.parts["terms"] or (), data.task, command)
        requirements.check_size(sampler, settings, data.most_units, sampling=command != "predict")
        if self.parts["method"] is not None:
            requirements.check_explainer(self.parts["method"], sampler)
        backbones = Backbones.of(self.parts["backbone"], self.parts["predictor_backbone"], sampler.needs_explainer)
        backbones.check(data.task, settings)
        return run

    def model(self) -> Rationalizer:
        given = {role: part for role, part in self.parts.items() if part is not None}
        return model_class_in(self.config)(self.data().task, **given, **self._arguments)


def _recorded(parser: LightningArgumentParser, parsed: Namespace) -> Config:
    """The settings as plain data, less those that say only where this command reads and writes."""
    config = json.loads(parser.dump(parsed, format="json", skip_unset=False))
    del config["run_dir"], config["ckpt_path"]
    for key in ("init_from", "only_new_rows", *OPTIMISATION_KEYS):
        if config.get(key) is None:
            config.pop(key, None)
    if config["model"].get("class_path") is None:
        config["model"].pop("class_path", None)
    return config


def _help_with_a_member(requests: Sequence[str]) -> None:
    """jsonargparse has no such help where the setting may be a list."""
    words = [word for request in requests for word in request.split("=", 1)]
    for flag, name in pairwise([*words, ""]):
        if not flag.endswith(".help") or (key := flag[2:].removesuffix(".help")) not in _LISTS_OF_PARTS:
            continue
        require(name, f"{flag} needs the name of a class.")
        parser = LightningArgumentParser(description=f"The settings of {name}.", usage=f"--{key} {name} [SETTING ...]")
        parser.add_class_arguments(parts.class_of(full_name(name, key), object), key, fail_untyped=False)
        parser.parse_args(["--help"])


def _drawn_seed(run_dir: Path | None) -> int:
    """Lightning would take 0. Every process of a run, and every sitting, must have the same one."""
    require(
        "TORCHELASTIC_RUN_ID" not in os.environ and int(os.environ.get("SLURM_NTASKS", 1)) == 1,
        "Under srun or torchrun each process would draw a seed of its own. Give --seed_everything a number.",
    )
    if not is_first_process():
        return int(os.environ["PL_GLOBAL_SEED"])
    earlier = RunFolder(run_dir).read_config().get("seed_everything") if run_dir else None
    return earlier if type(earlier) is int else secrets.randbits(31)


@contextmanager
def refusing(place: str = "") -> Iterator[None]:
    """What jsonargparse or a constructor refuses is the user's to mend."""
    try:
        yield
    except (ArgumentError, ValueError, TypeError) as error:
        message = str(error.__cause__ if isinstance(error.__cause__, InputError) else error)
        hint = f" {OTHER_LIGHTNING}" if "lightning.pytorch" in message else ""
        lines = [line.strip(" -")[:300] for line in message.splitlines()]
        informative = dict.fromkeys(line for line in lines if line and not _NOISE.search(line))
        raise InputError(place + " ".join(informative) + hint) from None
