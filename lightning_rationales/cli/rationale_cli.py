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
from rich.console import Console

from lightning_rationales.cli.messages import as_a_command
from lightning_rationales.config import stacking
from lightning_rationales.config.command_line import CommandLine
from lightning_rationales.config.files import Config
from lightning_rationales.data.modules.base import RationaleDataModule
from lightning_rationales.data.results import read_answered
from lightning_rationales.errors import require
from lightning_rationales.parts import class_path_of
from lightning_rationales.reports import terminal
from lightning_rationales.reports.passages import SHORT_ENOUGH, Case, featured, label_text
from lightning_rationales.runs import trainers
from lightning_rationales.runs.folder import DEFAULT_ROOT, RunFolder, read_json
from lightning_rationales.runs.post_hoc import fit_by_recipe
from lightning_rationales.runs.resuming import choose_folder, find_checkpoint
from lightning_rationales.runs.review import stored_findings, titled
from lightning_rationales.runs.setup import DESCRIPTION, Setup, add_run_arguments, answered, checked, model_class_in
from lightning_rationales.runs.wording import scores_in_words
from lightning_rationales.training.rationalizer import Rationalizer

_LONGEST_GAP = 160


class RationaleCLI(LightningCLI):
    """A `LightningCLI` whose configs stack as `lr-cli`'s do, and whose subcommands fill a run folder.

    It takes `LightningCLI`'s arguments, and has its hooks. After a subcommand, `trained` is what `lr.load` would give,
    in the first process, and `run_dir` is the run's folder. With `run=False` it only builds `datamodule`, `model` and
    a plain `trainer`.
    """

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
                self.trained, self.run_dir = fit_by_recipe(self._line)
                _print_explainer(self.trained.scores, self.run_dir)
                return
            super().__init__(
                model_class_in(self._line.stacked),  # the parser is made from its signature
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
        return super()._prepare_subcommand_parser(klass, subcommand, **kwargs | {"description": DESCRIPTION})

    def add_core_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        add_run_arguments(parser, self._model_class, self.trainer_class)

    def parse_arguments(self, parser: LightningArgumentParser, args: ArgsType) -> None:
        command, requests = self._command, self._line.requests
        if command is None and hasattr(self, "_subcommand_parsers"):
            answered(parser, requests[:1] or ["--help"], Namespace())  # no subcommand is named, so this exits
        parsed = checked(self._parser(command), self._line.stacked)
        self.config = Namespace({"subcommand": command, command: parsed}) if command else parsed
        if requests:
            self.config = answered(parser, [command, *requests] if command else requests, self.config)

    def _parse_ckpt_path(self) -> None:
        """Lightning would lay a checkpoint's settings over the flags. Here the flags win."""

    # Building

    def instantiate_classes(self) -> None:
        """The data first, then every check that needs no model, and only then the model, whose weights take long."""
        command, name = self.subcommand, self._line.name
        setup = Setup(self._parser(command), self.config.get(str(command), self.config))
        self.config_init = Namespace({command: setup.built}) if command else setup.built
        self.datamodule = setup.data()
        if command is None:
            self.model = setup.model()
            self.trainer = self.instantiate_trainer(**trainers.on_this_machine(setup.trainer))
            return
        checkpoint, run_dir = find_checkpoint(command, setup.options.ckpt_path, self._line.run, setup.run_dir)
        setup.options.ckpt_path = checkpoint
        root = Path(setup.trainer["default_root_dir"] or DEFAULT_ROOT).expanduser()
        self._run = setup.check(command, choose_folder(command, run_dir, checkpoint, root / name, setup.config))
        self.model = setup.model()
        with ExitStack() as on_failure:
            if self._run.folder is None and not trainers.is_first_process():
                self._run.folder = RunFolder(root)  # only the first one writes
            elif self._run.folder is None and not self._run.is_trial:
                self._run.folder = RunFolder.new(name, root)
                on_failure.callback(self._run.folder.remove_if_empty)
            self.trainer = self._run.build_trainer(self.model, self.instantiate_trainer)
            on_failure.pop_all()

    # Running

    def _execute(self, model: Rationalizer, datamodule: RationaleDataModule) -> None:
        self.trained = self._run.execute(model, self.trainer)
        self.run_dir = None if self._run.folder is None else self._run.folder.path
        if self._run.folder is not None and self.trainer.is_global_zero:
            _print_summary(self._run.folder, datamodule)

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


def _print_summary(folder: RunFolder, data: RationaleDataModule) -> None:
    console = Console()
    split = next((split for split in ("test", "val") if folder.results(split).is_file()), None)
    pairs = read_answered(folder.results(split), data.examples(split)) if split else []
    if pairs:
        print(f"\nOn the {len(pairs):,} {'test' if split == 'test' else 'validation'} rows:")
        scores = {key.removeprefix(f"{split}/"): value for key, value in read_json(folder.metrics).items()}
        print(*(f"- {line}" for line in scores_in_words(scores, data.task)), sep="\n", end="\n\n")
    cases = [Case.of(*pair) for pair in pairs if len(pair[0].text) <= SHORT_ENOUGH]  # the report has the others
    shown = [cases[row] for row in featured(data.task, cases)]
    if marks := [kind for kind in ("selected", "against", "gold") if any(getattr(c.passage, kind) for c in shown)]:
        terminal.print_legend(console, marks)
    for case in shown:
        answer = "" if case.answer is None else f"predicted {label_text(case.answer, case.confidence)}, "
        title = f"{case.id}: {answer}labelled {label_text(case.label)}"
        terminal.print_passage(console, title, case.query, case.passage, _LONGEST_GAP, case.objection)
    if (findings := stored_findings(folder)) is not None:
        terminal.print_findings(console, titled(findings))
    print(f"\nReport: {folder.report}")
    if folder.model.is_dir():
        print(f'Try it: lr-cli explain {folder.path} --text "..."')


def _print_explainer(scores: dict[str, float], folder: Path) -> None:
    print(
        f"On texts that were held out, {scores['val/selected']:.0%} of the words are shown, and the classifier gives "
        f"the same answer on them alone for {scores['val/holds']:.0%} of the texts.\n"
        f'This explains it after the fact. Try: lr-cli explain {folder} --text "..."'
    )


def run(command: str, arguments: Sequence[str]) -> None:
    RationaleCLI(args=[command, *arguments], parser_kwargs={"prog": "lr-cli"})
