"""`RationaleCLI`, which runs `fit`, `validate`, `test` and `predict`."""

import inspect
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
from jsonargparse import Namespace
from pytorch_lightning import Trainer
from pytorch_lightning.cli import ArgsType, LightningArgumentParser, LightningCLI

from lightning_rationales.cli import post_hoc
from lightning_rationales.cli.messages import as_a_command
from lightning_rationales.cli.summary import print_summary
from lightning_rationales.config import stacking
from lightning_rationales.config.files import Config
from lightning_rationales.data.modules.base import RationaleDataModule
from lightning_rationales.errors import require
from lightning_rationales.parts import class_path_of
from lightning_rationales.runs import parser as parsing
from lightning_rationales.runs import trainers
from lightning_rationales.runs.folder import DEFAULT_ROOT, RunFolder
from lightning_rationales.runs.resuming import choose_folder, find_checkpoint
from lightning_rationales.runs.setup import CommandLine, Setup
from lightning_rationales.training.rationalizer import Rationalizer


class RationaleCLI(LightningCLI):
    """A `LightningCLI` whose configs stack as `lr-cli`'s do, and whose subcommands fill a run folder.

    It takes `LightningCLI`'s arguments, and has its hooks. After a subcommand, `trained` is what `lr.load` would give,
    in the first process, and `run_dir` is the run's folder. With `run=False` it only builds `datamodule`, `model` and
    a plain `trainer`.
    """

    run_dir: Path | None

    def __init__(
        self,
        model_class: type[Rationalizer] = Rationalizer,
        datamodule_class: type[RationaleDataModule] | None = None,
        *,
        args: ArgsType = None,
        run: bool = True,
        **options: Any,
    ) -> None:
        self.run_dir: Path | None = None
        torch.set_flush_denormal(True)  # nearly closed gates give denormal numbers, which are slow on a CPU
        options = {"seed_everything_default": 1, "save_config_callback": None} | options
        options["parser_kwargs"] = {"exit_on_error": False} | (options.get("parser_kwargs") or {})
        defaults = _defaults(model_class, datamodule_class, options.get("trainer_defaults") or {})
        with as_a_command(), trainers.quiet_lightning():
            self._command, self._line = self._read(sys.argv[1:] if args is None else args, run, defaults)
            if "classifier" in self._line.stacked["model"]:
                require(self._command == "fit", "An explainer of a classifier is scored by `lr-cli evaluate`.")
                self.trained, self.run_dir = post_hoc.fit(self._line)
                return
            super().__init__(
                parsing.model_class_in(self._line.stacked),  # the parser is made from its signature
                datamodule_class,
                run=run,
                auto_configure_optimizers=False,  # the model takes the choice, and keeps each player's rate
                load_from_checkpoint_support=False,  # a checkpoint describes its model
                **options,
            )

    def _read(self, args: Any, run: bool, defaults: list[Config]) -> tuple[str | None, CommandLine]:
        if isinstance(args, dict | Namespace):
            settings = args.as_dict() if isinstance(args, Namespace) else dict(args)
            command = next((name for name in self.subcommands() if run and name in settings), None)
            return command, CommandLine("run", stacking.stack([*defaults, settings.get(str(command), settings)]), [])
        command = args[0] if run and args and args[0] in self.subcommands() else None
        return command, CommandLine.of(args[1:] if command else args, defaults)

    # Parsing

    @staticmethod
    def subcommands() -> dict[str, set[str]]:
        """A run gives the Trainer's methods all their arguments."""
        return {name: set(inspect.signature(getattr(Trainer, name)).parameters) for name in LightningCLI.subcommands()}

    def _prepare_subcommand_parser(self, klass: type, subcommand: str, **kwargs: Any) -> LightningArgumentParser:
        if subcommand != self._command:  # filling a parser takes a good part of a second
            return self.init_parser(**kwargs)
        return super()._prepare_subcommand_parser(klass, subcommand, **kwargs | {"description": parsing.DESCRIPTION})

    def add_core_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parsing.add_run_arguments(parser, self._model_class, self.trainer_class)

    def parse_arguments(self, parser: LightningArgumentParser, args: ArgsType) -> None:
        command, requests = self._command, self._line.requests
        if command is None and hasattr(self, "_subcommand_parsers"):
            parsing.answered(parser, requests[:1] or ["--help"], Namespace())  # no subcommand is named, so this exits
        parsed = parsing.checked(self._parser(command), self._line.stacked)
        self.config = Namespace({"subcommand": command, command: parsed}) if command else parsed
        if requests:
            self.config = parsing.answered(parser, [command, *requests] if command else requests, self.config)

    def _parse_ckpt_path(self) -> None:
        """Lightning would lay a checkpoint's settings over the flags. Here the flags win."""

    # Building

    def instantiate_classes(self) -> None:
        """The data first, then every check that needs no model, and only then the model, whose weights take long."""
        command, parser = self.subcommand, self._parser(self.subcommand)
        setup = Setup.of(parser, self.config.get(str(command), self.config), self._line.name)
        self.config_init = Namespace({command: setup.built}) if command else setup.built
        self.datamodule = setup.data()
        if command is None:
            self.model = setup.model()
            self.trainer = self.instantiate_trainer(**trainers.on_this_machine(setup.trainer))
            return
        checkpoint, run_dir = find_checkpoint(command, setup.options.ckpt_path, self._line.run, setup.run_dir)
        setup.options.ckpt_path = checkpoint
        root = Path(setup.trainer["default_root_dir"] or DEFAULT_ROOT).expanduser()
        self._run = setup.check(command, choose_folder(command, run_dir, checkpoint, root / setup.name, setup.config))
        self.model = setup.model()
        with ExitStack() as on_failure:
            if self._run.folder is None and not trainers.is_first_process():
                self._run.folder = RunFolder(root)  # only the first one writes
            elif self._run.folder is None and not self._run.is_trial:
                self._run.folder = RunFolder.new(setup.name, root)
                on_failure.callback(self._run.folder.remove_if_empty)
            self.trainer = self._run.build_trainer(self.model, self.instantiate_trainer)
            on_failure.pop_all()

    # Running

    def _execute(self, model: Rationalizer, datamodule: RationaleDataModule) -> None:
        self.trained = self._run.execute(model, self.trainer)
        self.run_dir = None if self._run.folder is None else self._run.folder.path
        if self._run.folder is not None and self.trainer.is_global_zero:
            print_summary(self._run.folder, datamodule)

    fit = validate = test = predict = _execute


def _defaults(model_class: type, datamodule_class: type | None, trainer_defaults: Config) -> list[Config]:
    """What the constructor's arguments say, as configs that go under the user's."""
    trainer = {key: value for key, value in trainer_defaults.items() if key != "callbacks"}  # Lightning adds those
    defaults: list[Config] = [{"trainer": trainer}]
    if model_class is not Rationalizer:
        defaults.append({"model.class_path": class_path_of(model_class)})
    if datamodule_class is not None:
        defaults.append({"data": class_path_of(datamodule_class)})
    return defaults


def run(command: str, arguments: Sequence[str]) -> int:
    RationaleCLI(args=[command, *arguments], parser_kwargs={"prog": "lr-cli"})
    return 0
