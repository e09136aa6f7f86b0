"""A run's settings, as jsonargparse reads them from the classes' signatures, and checks them."""

import json
import os
import re
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from typing import Any

from jsonargparse import ArgumentError, Namespace
from pytorch_lightning import Trainer
from pytorch_lightning.cli import LightningArgumentParser

from lightning_rationales import parts
from lightning_rationales.config.files import Config
from lightning_rationales.config.stacking import BACKBONE_KEYS, OPTIMISATION_KEYS, full_name
from lightning_rationales.data.modules.base import RationaleDataModule
from lightning_rationales.errors import InputError, require
from lightning_rationales.runs.folder import RunFolder
from lightning_rationales.runs.tracking import WandbSettings
from lightning_rationales.runs.trainers import is_first_process
from lightning_rationales.storage.migrations import ROLES
from lightning_rationales.training.rationalizer import Rationalizer
from lightning_rationales.training.refusals import OTHER_LIGHTNING

NO_DATA = "No kind of data is named. Give a recipe, such as --config movies_sib or --config table."
DESCRIPTION = (
    "Configs stack in order, and flags go on top. A config is a file, or a name from `lr-cli configs`. "
    "The data's settings are --data.source, --data.unit, --data.window and more: list them with, for "
    "example, --data.help TableDataModule."
)
_NOISE = re.compile(
    "Does not validate|Subtypes:|Errors:|Given value|Expected a <class 'NoneType'>|Problem with given"
    "|subclass of ReduceLROnPlateau"
)
_LISTS_OF_PARTS = (*BACKBONE_KEYS, "model.terms")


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
    _require_classes(stacked)
    with refusing():
        parsed = parser.parse_object(stacked)
    if parsed.get("optimizer"):  # the model's own rates and decay hold, unless these were given
        for name in {"lr", "weight_decay"} - set(stacked["optimizer"]["init_args"]):
            parsed.optimizer.init_args.pop(name, None)
    require(parsed.model.sampler, "model.sampler cannot be null. For a plain classifier, use FullText.")
    for key in ("model.encoder", "data.init_args.source", "init_from"):
        if isinstance(parsed.get(key), str) and (path := Path(parsed[key]).expanduser()).exists():
            parsed[key] = str(path.resolve())  # so that the config works from any folder
    if parsed.seed_everything is True:
        parsed.seed_everything = _drawn_seed(parsed.run_dir)
    seed = parsed.seed_everything or 0
    require(0 <= seed < 2**32, f"A seed must be from 0 to 2**32 - 1, got {seed}.")
    return parsed


def answered(parser: LightningArgumentParser, requests: Sequence[str], parsed: Namespace) -> Namespace:
    """The settings under any switches. `--help` and `--print_config` print and exit, and the rest is refused."""
    _help_with_a_member(requests)
    with refusing():
        return parser.parse_args(list(requests), parsed, defaults=False)


def recorded(parser: LightningArgumentParser, parsed: Namespace) -> Config:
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


def _require_classes(stacked: Config) -> None:
    require(not stacked.get("data") or "class_path" in stacked["data"], NO_DATA)
    named = {key: stacked.get(key) for key in OPTIMISATION_KEYS} | {role: stacked["model"].get(role) for role in ROLES}
    for role, part in named.items():
        lacks_class = isinstance(part, dict) and "class_path" not in part
        require(not lacks_class, f"The {role} has settings but no class. Is a recipe missing?")


def _drawn_seed(run_dir: str | None) -> int:
    """Lightning would take 0. Every process of a run, and every sitting, must have the same one."""
    require(
        "TORCHELASTIC_RUN_ID" not in os.environ and int(os.environ.get("SLURM_NTASKS", 1)) == 1,
        "Under srun or torchrun each process would draw a seed of its own. Give --seed_everything a number.",
    )
    if not is_first_process():
        return int(os.environ["PL_GLOBAL_SEED"])
    earlier = RunFolder(Path(run_dir).expanduser()).seed if run_dir else None
    return secrets.randbits(31) if earlier is None else earlier


@contextmanager
def refusing() -> Iterator[None]:
    """What jsonargparse or a constructor refuses is the user's to mend."""
    try:
        yield
    except (ArgumentError, ValueError, TypeError) as error:
        message = str(error.__cause__ if isinstance(error.__cause__, InputError) else error)
        hint = f" {OTHER_LIGHTNING}" if "lightning.pytorch" in message else ""
        raise InputError(shortened(message) + hint) from None


def shortened(message: str) -> str:
    """jsonargparse's complaint, less its account of every type that it tried."""
    lines = [line.strip(" -")[:300] for line in message.splitlines()]
    informative = [line for line in lines if line and not _NOISE.search(line)]
    return " ".join(dict.fromkeys(informative))
