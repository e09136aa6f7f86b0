"""`fit --config existing_classifier`, which has no labels, no epochs and so no Trainer."""

from pathlib import Path

import yaml
from jsonargparse import Namespace
from pytorch_lightning.cli import LightningArgumentParser

from lightning_rationales.config import files, stacking
from lightning_rationales.data.tables.formats import Quote
from lightning_rationales.data.tables.table import Table
from lightning_rationales.errors import require
from lightning_rationales.files import write_text
from lightning_rationales.inference import TrainedModel
from lightning_rationales.records import Unit
from lightning_rationales.runs import parser as parsing
from lightning_rationales.runs.folder import RunFolder
from lightning_rationales.runs.post_hoc import fit_explainer
from lightning_rationales.runs.setup import CommandLine

_NOT_THE_MODELS = {"classifier", "texts", "unit", "text_column", "language", "run_dir", "seed"}


def _parser() -> LightningArgumentParser:
    parser = LightningArgumentParser(prog="lr-cli fit --config existing_classifier", exit_on_error=False)
    add = parser.add_argument
    add("--config", action="config", help="A config: a file, or the name of a shipped one.")
    add("--run_dir", type=str | None, help="The run's folder. Give that of a run which failed, to go on with it.")
    add("--seed_everything", type=int, default=0, help="The run's seed.")
    add("--model.classifier", type=str | None, help="Its name on the Hugging Face Hub, or its folder.")
    parser.add_function_arguments(fit_explainer, "model", skip=set(_NOT_THE_MODELS))
    add("--data.source", type=str | None, help="A table of texts. They need no labels.")
    add("--data.unit", type=Unit, default="sentence", help="What is selected.")
    add("--data.language", type=str, default="en", help="The texts' language code.")
    add("--data.text_column", type=list[str] | str | None, help="The text. Several columns are joined.")
    add("--data.columns", type=list[str] | None, help="The columns' names, for a table with no header.")
    add("--data.encoding", type=str | None, help="A text file's encoding.")
    add("--data.quote", type=Quote | None, help="What quotes the cells of a CSV file.")
    add("--data.sheet", type=str | None, help="A workbook's sheet.")
    return parser


def parse(line: CommandLine) -> tuple[LightningArgumentParser, Namespace]:
    usual = stacking.stack([])  # the sampler and the Trainer that every other run starts from
    model = {key: value for key, value in line.stacked["model"].items() if (key, value) not in usual["model"].items()}
    given = {key: value for key, value in line.stacked.items() if (key, value) not in usual.items()}
    given |= {"model": model, "data": line.stacked.get("data", {}).get("init_args", {})}
    parser = _parser()
    with parsing.refusing():
        return parser, parsing.answered(parser, line.requests, parser.parse_object(given))


def fit(line: CommandLine) -> tuple[TrainedModel, Path]:
    """The explainer and its run's folder."""
    parser, parsed = parse(line)
    with parsing.refusing():
        built = parser.instantiate(parsed)
    require(parsed.model.classifier, "Name the classifier, on the Hugging Face Hub or as a folder: --model.classifier.")
    require(parsed.data.source, "Name a table of texts as --data.source. They need no labels.")
    for key in ("model.classifier", "model.encoder", "data.source"):
        if parsed[key] and (path := Path(parsed[key]).expanduser()).exists():
            parsed[key] = built[key] = str(path.resolve())  # so that the config works from any folder
    data = built.data
    table = Table(Path(data.source), data.encoding, data.sheet, data.columns, quote=data.quote)
    folder = RunFolder(Path(parsed.run_dir).expanduser()) if parsed.run_dir else RunFolder.new(line.name)
    reading = {"unit": data.unit, "language": data.language, "text_column": data.text_column}
    if folder.is_new:
        print(f"If this run fails, go on with it by adding --run_dir {folder.path}", flush=True)
    try:
        trained = fit_explainer(
            texts=table, run_dir=folder.path, seed=parsed.seed_everything, **reading, **vars(built.model)
        )
    finally:
        if folder.is_new:
            folder.remove_if_empty()
    config = yaml.safe_load(parser.dump(parsed))
    config.pop("run_dir", None)
    config["data"] = {"class_path": "TableDataModule", "init_args": config["data"]}
    write_text(folder.config, yaml.safe_dump({"format_version": files.FORMAT_VERSION} | config, sort_keys=False))
    scores = trained.scores
    print(
        f"On texts that were held out, {scores['val/selected']:.0%} of the words are shown, and the classifier gives "
        f"the same answer on them alone for {scores['val/holds']:.0%} of the texts.\n"
        f'This explains it after the fact. Try: lr-cli explain {folder.path} --text "..."'
    )
    return trained, folder.path
