"""The flags that `explain` and `evaluate` share. Those for tables are also taken as in `fit`, such as --data.sheet."""

import argparse
import gc
import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lightning_rationales.errors import require

if TYPE_CHECKING:
    from lightning_rationales.inference import TrainedModel

# What a model and its run hold.
_STORED = (
    *("rationalizer.json", "model.safetensors", "tokenizer.json", "README.md", "model", "checkpoints", "answers"),
    *("config.yaml", "environment.json", "run.json", "split.json", "metrics.json", "findings.json", "report.html"),
    *("metrics.csv", "val_results.jsonl", "test_results.jsonl", "audit.json", "wandb_id.txt"),
)
# A flag that stands alone or, as `fit` takes it, before `true` or `false`.
SWITCH: dict[str, Any] = {"nargs": "?", "const": True, "type": json.loads, "choices": (True, False), "metavar": "true"}


class _Names(argparse.Action):
    """Several names, as `a b` or, as `fit` takes them, '[a, b]'."""

    def __call__(self, parser: object, options: argparse.Namespace, values: object, flag: str | None = None) -> None:
        assert isinstance(values, list)
        if len(values) == 1 and values[0].startswith("[") and values[0].endswith("]"):
            values = [name.strip().strip("'\"") for name in values[0][1:-1].split(",")]
        setattr(options, self.dest, values)


def add_model(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "model",
        metavar="RUN_OR_MODEL",
        help="a run's folder, a model's, a checkpoint, or user/name on the Hugging Face Hub",
    )
    add("--sparsity", type=float, help="the share of the units to select (default: as in training)")
    add("--batch_size", type=int, help="default: 32, or 256 for a model of n-grams alone")
    add("--device", default="cpu", help="such as cuda (default: cpu)")
    add("--classifier", metavar="NAME", help="for an explainer of an existing classifier: its name or folder")
    add("--trust_code", action="store_true", help="let the model import a part that is not built in")


def load_model(options: argparse.Namespace) -> "TrainedModel":
    folder = Path(options.model).expanduser()
    if folder.is_file():
        require_other_than(options.output, folder)
        folder = folder.resolve().parent
    for name in _STORED:
        require_other_than(options.output, folder / name)
        if folder.name in ("model", "checkpoints"):
            require_other_than(options.output, folder.parent / name)
    if options.trust_code:
        sys.path.append(str(Path.cwd()))
    with _never_collected():
        from lightning_rationales.inference import load

        return load(options.model, options.device, trust_code=options.trust_code, classifier=options.classifier)


@contextmanager
def _never_collected() -> Iterator[None]:
    """Importing torch makes a million objects that live to the end. Searching them for garbage takes a second."""
    if "torch" in sys.modules:
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def require_other_than(output: Path | None, given: Path) -> None:
    """Refuse an output that is the input, or a file in it if that is a folder."""
    if output and output.exists():
        for path in given.rglob("*") if given.is_dir() else [given]:
            require(not (path.exists() and path.samefile(output)), f"--output would overwrite the input {path}.")


def add_table(parser: argparse.ArgumentParser, *roles: str) -> None:
    group = parser.add_argument_group(
        "tables", "A column is looked for under its name in training, then the usual one."
    )

    def add(name: str, **settings: Any) -> None:
        group.add_argument(f"--{name}", **settings)
        settings["help"] = argparse.SUPPRESS
        group.add_argument(f"--data.{name}", dest=name, **settings)

    several = {"nargs": "+", "action": _Names, "metavar": "NAME"}
    add("text_column", **several, help="the text; several are joined")
    for role in roles:
        if role == "label":
            add("label_column", **several, help="the label, or a 0/1 column for each")
            add("label_separator", metavar="MARK", help="what joins several labels in a cell")
            add("decimal", choices=(".", ","), metavar="MARK", help="the labels' decimal mark (default: detected)")
        else:
            add(f"{role}_column", metavar="NAME", help=f"the {role}, if there is one; '' ignores it")
    if "rationale" in roles:
        add("rationale_unit", choices=("sentence", "word", "character"), help="what a rationale's numbers count")
        add("skip_bad_rationales", **SWITCH, help="go on without the rationales that cannot be read")
    add("columns", **several, help="the columns' names, for a table with no header")
    add("encoding", help="default: detected")
    add("quote", choices=("double", "single", "none"), help="what quotes the cells of a CSV file")
    add("sheet", help="a workbook's sheet")
