"""Rationales for a classifier that is already in use: `fit_explainer`, and the recipe `existing_classifier`."""

import hashlib
import logging
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import torch
import yaml
from jsonargparse import Namespace
from pytorch_lightning.cli import LightningArgumentParser

from lightning_rationales import __version__
from lightning_rationales.backbones import Backbone
from lightning_rationales.backbones.word_states import WordStates
from lightning_rationales.config import stacking
from lightning_rationales.config.command_line import CommandLine
from lightning_rationales.data.batching import collate, evaluation_batches
from lightning_rationales.data.documents import documents_in
from lightning_rationales.data.encoding import Encoded
from lightning_rationales.data.tables.formats import Quote
from lightning_rationales.data.tables.table import Layout, Table
from lightning_rationales.data.vocabulary import MOST_ILLEGIBLE, Vocabulary
from lightning_rationales.errors import require
from lightning_rationales.files import write_json
from lightning_rationales.inference import TrainedModel
from lightning_rationales.inference.explaining import Explaining
from lightning_rationales.lengths import Length, Shortest
from lightning_rationales.methods.post_hoc import PostHoc
from lightning_rationales.network.post_hoc import PostHocNetwork
from lightning_rationales.players.classifier import Classifier
from lightning_rationales.records import Batch, Reading, Task, Unit
from lightning_rationales.runs.folder import RunFolder
from lightning_rationales.runs.setup import answered, make_absolute, refusing
from lightning_rationales.stages import tracked
from lightning_rationales.storage.description import describe
from lightning_rationales.storage.export import write_export

log = logging.getLogger(__name__)

_FEWEST_TEXTS = 20
_VALIDATION_SHARE, _MOST_VALIDATION_TEXTS = 0.15, 300
_TEXTS_A_BATCH = 16
_NOT_THE_MODELS = {"classifier", "texts", "unit", "text_column", "language", "run_dir", "seed"}


def fit_explainer(
    classifier: Any,
    texts: Any,
    unit: Unit = "sentence",
    length: Length | None = None,
    classes: Sequence[Any] | None = None,
    *,
    run_dir: str | Path | None = None,
    sparsity: float | None = None,
    budget: int | None = None,
    max_words: int | None = None,
    revision: str | None = None,
    max_characters: int | None = None,
    parts: int = 6,
    batch_size: int = 32,
    encoder: str | None = "sentence-transformers/all-MiniLM-L6-v2",
    backbone: Backbone | None = None,
    text_column: list[str] | str | None = None,
    language: str = "en",
    seed: int = 0,
) -> TrainedModel:
    """Learn to pick out the parts of a text that an existing classifier's answer rests on.

    Args:
        classifier: A Hugging Face name, folder, model or pipeline; an object with `predict_proba`, such as a
            scikit-learn pipeline or SetFit; or a function from a list of texts to probabilities.
        texts: A few hundred of the kind that is to be explained, as `explain` takes them. They need no labels.
        unit: What is selected: `sentence` or `word`.
        length: How much is shown. None means `Shortest`, unless there is a `sparsity` or a `budget`.
        classes: The names of the probabilities, in order. None means the classifier's own.
        run_dir: Where to keep the classifier's answers, so that a run that fails can go on, and then the model.
        sparsity: Show this share of the units.
        budget: Show this number of units.
        max_words: Never show more words than these.
        revision: A branch, a tag or a commit of a classifier on the Hugging Face Hub.
        max_characters: How much of a text the classifier reads, if it cuts texts and is not from Hugging Face.
        parts: How many random parts of each text the classifier is asked about.
        batch_size: The most texts in one call of the classifier.
        encoder: The frozen encoder whose states the explainer scores.
        backbone: How that encoder gives each unit's features. None means `WordStates`.
        text_column: A table's text.
        language: The texts' language code, for sentence splitting.
        seed: Chooses the parts, and the texts that are held out.
    """
    require(unit in ("sentence", "word"), f"unit must be sentence or word, got {unit!r}.")
    amounts = {"length": length, "sparsity": sparsity, "budget": budget}
    amounts = {name: value for name, value in amounts.items() if value is not None} or {"length": Shortest()}
    require(len(amounts) == 1, f"{' and '.join(amounts)} each say how much is shown: give one.")
    documents = list(documents_in(texts, None, Layout(), Layout(text_column)))
    require(len(documents) >= _FEWEST_TEXTS, f"It takes {_FEWEST_TEXTS} texts or more, and a few hundred are better.")
    folder = None if run_dir is None else RunFolder(Path(run_dir).expanduser())
    if folder:
        folder.require_free({})
    method = PostHoc(parts, seed)
    asked = Classifier(classifier, classes, revision, max_characters, batch_size)
    task = Task(asked.classes, reading=Reading(unit, "whole", language=language))
    settings: dict[str, Any] = amounts | {"max_words": max_words, "case_against": False}
    with torch.random.fork_rng(devices=[]):
        model = PostHocNetwork(task, encoder, method=method, backbone=backbone or WordStates(), **settings).eval()
    model.classifier = asked
    explaining = Explaining(model, Vocabulary.of_encoder(encoder))
    rows = list({row.seed: row for row in map(explaining.encoded, documents) if row is not None}.values())
    _check_texts(rows, explaining.vocabulary)
    with folder.held() if folder else nullcontext(), torch.no_grad():
        if folder:  # unlike the files of other runs, the answers outlast a refusal: they were paid for
            data_hash = hashlib.sha256(str([row.seed for row in rows]).encode()).hexdigest()
            write_json(folder.environment, {"lightning_rationales": __version__, "data_sha256": data_hash})
        with asked.remembering(folder.path / "answers" if folder else None):
            scores = _fit(model, method, explaining, rows)
        layout = Layout(list(documents[0].origin.text_columns) or None)
        description = describe(model) | {"classifier": asked.describe(), "scores": scores, "table": vars(layout)}
        if folder:
            write_export(model, explaining.vocabulary.tokenizer, description, folder.model)
            write_json(folder.metrics, scores)
    return TrainedModel(model, explaining.vocabulary, description)


def _check_texts(rows: Sequence[Encoded], vocabulary: Vocabulary) -> None:
    require(
        len(rows) >= _FEWEST_TEXTS, f"Only {len(rows)} texts are neither empty nor copies. It takes {_FEWEST_TEXTS}."
    )
    require(
        sum(len(row.units) == 1 for row in rows) <= len(rows) / 2,
        "Most texts are one sentence, where the rationale would be the whole text. "
        "Select words: unit='word', or --data.unit word.",
    )
    require(
        vocabulary.illegible_share(row.read.text for row in rows) <= MOST_ILLEGIBLE,
        "The encoder cannot read much of these texts. Give one that knows their language, "
        "such as sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2.",
    )


def _fit(model: PostHocNetwork, method: PostHoc, explaining: Explaining, rows: list[Encoded]) -> dict[str, float]:
    """Returns the scores on the texts that were held out."""
    order = np.random.default_rng(method.seed).permutation(len(rows))
    held_out = min(round(_VALIDATION_SHARE * len(rows)), _MOST_VALIDATION_TEXTS)
    validation, training = ([rows[index] for index in part] for part in np.split(order, [held_out]))

    def batches(split: Sequence[Encoded], title: str | None = None) -> Iterator[Batch]:
        groups = evaluation_batches(np.array([len(row) for row in split]), _TEXTS_A_BATCH)
        for group in tracked(groups, title, "batches", len(groups)) if title else groups:
            yield collate([split[index] for index in group], model.task.labels, group)

    parts = [
        text
        for batch in batches(rows)
        for mask in method.masks(batch, model.task)
        for text in model.texts_under(batch, mask)
    ]
    to_learn = len(model.classifier.unanswered(parts))
    log.log(
        logging.INFO if log.isEnabledFor(logging.INFO) else logging.WARNING,  # calls may cost money, so it is shown
        "The classifier will be asked about at most %s texts: %s to learn from, and the rest to check the result.",
        f"{to_learn + sum(_most_tries(model.length, row) for row in validation):,}",
        f"{to_learn:,}",
    )
    probabilities = model.classifier.probabilities(parts, progress=True)
    require(
        np.ptp(probabilities, axis=0).any(), "The classifier gives every text the same scores: nothing explains that."
    )
    method.solve(model, batches(training, "Encoding"), batches(validation), model.predict_from)
    model.fit_length(batches(validation))
    predictions = explaining.predictions(validation)
    selected = [
        row.example.word_mask(one.spans_in(row.example)) for row, one in zip(validation, predictions, strict=True)
    ]
    return {
        "val/holds": float(np.mean([bool(prediction.holds) for prediction in predictions])),
        "val/selected": float(np.mean([mask.mean() for mask in selected])),
    }


def _most_tries(length: Length | None, row: Encoded) -> int:
    """The selections of a text that a length asks about. One that searches is taken to try every size."""
    if isinstance(length, Shortest):
        return len(length.shares)
    return len(row.units) if length is not None and length.asks_predictor else 1


def fit_by_recipe(line: CommandLine) -> tuple[TrainedModel, Path]:
    """The explainer and its run's folder. With no labels and no epochs, it needs no Trainer."""
    parser, parsed = parse(line)
    require(parsed.model.classifier, "Name the classifier, on the Hugging Face Hub or as a folder: --model.classifier.")
    require(parsed.data.source, "Name a table of texts as --data.source. They need no labels.")
    make_absolute(parsed, "model.classifier", "model.encoder", "data.source")
    with refusing():
        arguments = vars(parser.instantiate(parsed).model)
    data = parsed.data
    table = Table(Path(data.source), data.encoding, data.sheet, data.columns, quote=data.quote)
    folder = RunFolder(Path(parsed.run_dir).expanduser()) if parsed.run_dir else RunFolder.new(line.name)
    arguments |= {"unit": data.unit, "language": data.language, "text_column": data.text_column}
    if folder.is_new:
        log.info("If this run fails, go on with it by adding --run_dir %s", folder.path)
    try:
        trained = fit_explainer(texts=table, run_dir=folder.path, seed=parsed.seed_everything, **arguments)
    finally:
        if folder.is_new:
            folder.remove_if_empty()
    config = yaml.safe_load(parser.dump(parsed))
    config.pop("run_dir", None)
    folder.write_config(config | {"data": {"class_path": "TableDataModule", "init_args": config["data"]}})
    return trained, folder.path


def parse(line: CommandLine) -> tuple[LightningArgumentParser, Namespace]:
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
    usual = stacking.stack([])  # the sampler and the Trainer that every other run starts from
    model = {key: value for key, value in line.stacked["model"].items() if (key, value) not in usual["model"].items()}
    given = {key: value for key, value in line.stacked.items() if (key, value) not in usual.items()}
    given |= {"model": model, "data": line.stacked.get("data", {}).get("init_args", {})}
    with refusing():
        return parser, answered(parser, line.requests, parser.parse_object(given))
