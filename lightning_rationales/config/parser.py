"""The flags and config keys of a run, as jsonargparse reads them from the classes' signatures."""

import re

from pytorch_lightning import Trainer
from pytorch_lightning.cli import LightningArgumentParser

from lightning_rationales.data.modules.base import RationaleDataModule
from lightning_rationales.runs.tracking import WandbSettings
from lightning_rationales.training.rationalizer import Rationalizer

_DESCRIPTION = (
    "Configs stack in order, and flags go on top. A config is a file, or a name from `lr-cli configs`. "
    "The data's settings are --data.source, --data.unit, --data.window and more: list them with, for "
    "example, --data.help TableDataModule."
)
_NOISE = re.compile("Does not validate|Subtypes:|Errors:|Given value|Expected a <class 'NoneType'>|Problem with given")


def run_parser(command: str) -> LightningArgumentParser:
    parser = LightningArgumentParser(prog=f"lr-cli {command}", description=_DESCRIPTION, exit_on_error=False)
    add = parser.add_argument
    add("-c", "--config", action="config", help="A config: a file, or the name of a shipped one.")
    add("--seed_everything", type=bool | int, default=1, help="The run's seed. True draws one, and False sets none.")
    add("--run_dir", type=str | None, help="The run's folder. None means runs/<config name>/<time>.")
    add("--ckpt_path", type=str | None, help="A checkpoint to evaluate, or to resume from.")
    add("--init_from", type=str | None, help="A run or model to go on from: its weights and split, a fresh optimiser.")
    add("--monitor", type=str | None, help="The validation score that picks the best epoch. None: the task's.")
    add("--patience", type=int, default=3, help="Stop after so many validations without a better score.")
    parser.add_subclass_arguments(RationaleDataModule, "data", skip={"encoder"})
    parser.add_class_arguments(Rationalizer, "model", skip={"task", "saved_encoder"}, instantiate=False)
    parser.add_class_arguments(WandbSettings, "wandb")

    # Python caches `Optional[Union[int, float]]` in the order that it first met. With float first, a limit of
    # 1 batch would become 1.0, which is all of them. So these get a type of their own.
    limits = [f"limit_{stage}_batches" for stage in ("train", "val", "test", "predict")]
    parser.add_class_arguments(
        Trainer, "trainer", skip=set(limits), fail_untyped=False, instantiate=False, sub_configs=True
    )
    for limit in limits:
        add(f"--trainer.{limit}", type=int | float | None, help="A number of batches (1) or a share (1.0). None: all.")
    return parser


def shortened(message: str) -> str:
    """jsonargparse's complaint, less its account of every type that it tried."""
    lines = [line.strip(" -")[:300] for line in message.splitlines()]
    informative = [line for line in lines if line and not _NOISE.search(line)]
    return " ".join(dict.fromkeys(informative))
