"""`TrainedModel`: the one object that explains, scores, saves and goes to the Hub."""

import copy
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from lightning_rationales.backbones.ngrams import NGrams
from lightning_rationales.data.documents import Document, as_table, documents_in
from lightning_rationales.data.split_record import remember
from lightning_rationales.data.tables.formats import Quote
from lightning_rationales.data.tables.table import Layout
from lightning_rationales.data.vocabulary import Vocabulary
from lightning_rationales.errors import InputError, require
from lightning_rationales.files import is_litter, is_unedited
from lightning_rationales.inference import hub
from lightning_rationales.inference.evaluating import score_table
from lightning_rationales.inference.explaining import Explaining
from lightning_rationales.inference.explanations import Explanation
from lightning_rationales.inference.outputs import Explanations
from lightning_rationales.network.network import Network
from lightning_rationales.stages import tracked
from lightning_rationales.storage.description import Description, describe
from lightning_rationales.storage.export import CARD, DESCRIPTION, TOKENIZER, WEIGHTS, read_export, write_export

Texts = Any  # a text; an iterable of them; or a table: a DataFrame, a data set, a dict of columns or a Path
Queries = str | Iterable[str | None] | None


class TrainedModel:
    """What `fit` and `load` return."""

    def __init__(
        self,
        model: Network,
        vocabulary: Vocabulary,
        description: Description | None = None,
        split_record: Mapping[str, Any] | None = None,
    ) -> None:
        self._model, self._vocabulary, self._task = model, vocabulary, model.task
        self._description = description or describe(model)
        self._layout = Layout.of(self._description.get("table") or {})
        self._split_record = split_record

    @property
    def labels(self) -> tuple[str, ...]:
        """The classes, or nothing for regression."""
        return self._task.labels

    @property
    def scores(self) -> dict[str, float]:
        """Those of the run that made it, as in `metrics.json`. Empty if it was stored without them."""
        return dict(self._description.get("scores", {}))

    @property
    def findings(self) -> list[dict[str, str]] | None:
        """That run's, each a `kind` and a `message` that quotes no document. None if it was never checked."""
        return copy.deepcopy(self._description.get("findings"))

    def explain(
        self,
        texts: Texts,
        queries: Queries = None,
        sparsity: float | None = None,
        *,
        min_confidence: float | None = None,
        text_column: list[str] | str | None = None,
        query_column: str | None = None,
        batch_size: int | None = None,
        progress: bool = False,
    ) -> Explanations:
        """An explanation for each text, in order. See `stream` for the arguments."""
        explained = self.stream(
            texts,
            queries,
            sparsity,
            min_confidence=min_confidence,
            text_column=text_column,
            query_column=query_column,
            batch_size=batch_size,
            progress=progress,
        )
        return Explanations(explained)

    def stream(
        self,
        texts: Texts,
        queries: Queries = None,
        sparsity: float | None = None,
        *,
        min_confidence: float | None = None,
        text_column: list[str] | str | None = None,
        query_column: str | None = None,
        batch_size: int | None = None,
        progress: bool = False,
    ) -> Iterator[Explanation]:
        """Like `explain`, but lazily, in memory that does not grow with the number of texts.

        Args:
            texts: One text, many, or a table: a DataFrame, a `datasets.Dataset`, a dict of columns or a `Path`.
            queries: One query for all the texts, or one for each, for a model trained with queries.
            sparsity: The share of the units to select, in place of the one used in training.
            min_confidence: Abstain below this confidence: the label is then None, and the note says why.
            text_column: A table's text. None means the column that the model was trained on, or else `text`.
            query_column: The same for its queries. An empty name ignores them.
            batch_size: The most texts in one pass. None means 32, or 256 for a model of n-grams alone.
            progress: Show a progress bar.
        """
        documents = documents_in(texts, queries, self._layout, Layout(text_column, query_column=query_column))
        return self._explained(documents, sparsity, min_confidence, batch_size, progress)

    def _explained(
        self,
        documents: Iterable[Document],
        sparsity: float | None,
        min_confidence: float | None,
        batch_size: int | None,
        progress: bool,
    ) -> Iterator[Explanation]:
        explaining = Explaining(self._model, self._vocabulary, sparsity, min_confidence, batch_size)
        return explaining.explanations(tracked(documents, "Explaining", "texts", has_bar=progress))

    def evaluate(
        self,
        table: Any,
        sparsity: float | None = None,
        *,
        columns: Sequence[str] | None = None,
        encoding: str | None = None,
        sheet: str | None = None,
        decimal: str | None = None,
        quote: Quote | None = None,
        seen_rows: bool = False,
        only_new_rows: bool = False,
        batch_size: int | None = None,
        progress: bool = False,
        **layout: Any,
    ) -> dict[str, float]:
        """The scores on the labelled rows, named as in `metrics.json`, and `rows`: how many there were.

        Args:
            table: A path, a DataFrame, a `datasets.Dataset` or a dict of columns. A `split` column is ignored.
            sparsity: The share of the units to select, in place of the one used in training.
            columns: This and the next four are as `TableDataModule`'s.
            seen_rows: Score every row, also any that the model was trained or validated on, which inflate the scores.
            only_new_rows: Tell a model with no record of its rows, as one from the Hub, that it has seen none of these.
            layout: `text_column`, `label_column`, `query_column`, `rationale_column`, `label_separator`,
                `rationale_unit` or `skip_bad_rationales`, where it is neither as in training nor the usual.
        """
        reading = {"encoding": encoding, "sheet": sheet, "header": columns, "quote": quote}
        source = as_table(Path(table) if isinstance(table, str) else table, name_classes=bool(self.labels), **reading)
        if source is None:
            raise InputError(f"evaluate takes a table with labels, or its path, not a {type(table).__name__}.")
        require(
            self._split_record or only_new_rows or seen_rows or "classifier" in self._description,  # which saw no label
            "This model has no record of the rows that it was trained on, and any of them would inflate the scores. "
            "Evaluate its run's folder; or, if it has seen none of these, pass --only_new_rows (only_new_rows=True).",
        )
        explaining = Explaining(self._model, self._vocabulary, sparsity, batch_size=batch_size)
        fitted = self._layout.fitted_to(source, Layout(**layout))
        return score_table(explaining, source, fitted, decimal, None if seen_rows else self._split_record, progress)

    def save(self, folder: str | Path, *, examples: Texts = ()) -> None:
        """Write the model for `load`, with its card, into a folder that is new, empty, or holds an earlier model alone.

        Args:
            folder: Where to write it.
            examples: Texts to show on the card, with their rationales. It quotes no others.
        """
        self._save(Path(folder).expanduser(), Path(folder).resolve().name, examples)
        if self._split_record:
            remember(self._split_record, Path(folder).expanduser() / WEIGHTS)

    def push_to_hub(
        self,
        name: str,
        *,
        private: bool = True,
        examples: Texts = (),
        token: str | None = None,
        allow_vocabulary: bool = False,
    ) -> str:
        """Upload what `save` writes to the Hugging Face Hub, for `load("user/name")`. Returns its address.

        Args:
            name: The repository, as "user/name". It is made if it is not there. A card that was edited is kept.
            private: Whether a new repository is private. One that is there stays as it is.
            examples: Texts to show on the card, with their rationales.
            token: None means that of `hf auth login`.
            allow_vocabulary: Upload a model from which words of the training texts can be read back, or that
                holds a list of phrases to ignore.
        """
        require(
            allow_vocabulary or not any(isinstance(part, NGrams) for part in self._model.modules()),
            "This model has an n-gram vocabulary, from which names and numbers in the training texts can be read back. "
            "If those texts may be shared, pass allow_vocabulary=True. "
            "Or train with --model.backbone Unitwise, which has no vocabulary.",
        )
        require(
            allow_vocabulary or not self._task.reading.ignore,
            "This model holds the phrases that it ignores, as plain text, and they may be names. "
            "If they may be shared, pass allow_vocabulary=True.",
        )
        with tempfile.TemporaryDirectory() as scratch:
            self._save(folder := Path(scratch) / "model", name, examples)
            return hub.upload(folder, name, private, token)

    def _save(self, folder: Path, name: str, examples: Texts) -> None:
        require_replaceable(folder)
        text = hub.model_card(name, self._description, self.explain(examples))
        write_export(self._model, self._vocabulary.tokenizer, self._description, folder.resolve(), text)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the saved files, and so none of the texts that the model's caches have seen."""
        require("classifier" not in self._description, "An explainer of a classifier is not pickled. Use its `save`.")
        with tempfile.TemporaryDirectory() as scratch:
            write_export(self._model, self._vocabulary.tokenizer, self._description, folder := Path(scratch) / "model")
            return _from_files, ({path.name: path.read_bytes() for path in folder.iterdir()},)


def run_of(model_folder: Path) -> Path | None:
    """The folder of the run that the model is still in, if it is in one."""
    folder = model_folder.resolve()
    return folder.parent if folder.name == "model" and (folder.parent / "environment.json").is_file() else None


def require_replaceable(folder: Path) -> None:
    """Refuse to save where anything but an earlier saved model would be lost."""
    require(folder.is_dir() or not folder.exists(), f"Cannot save the model as {folder}: it is a file.")
    require(not run_of(folder), f"{folder} is a run's own model. Save to a new folder.")
    ours = {DESCRIPTION, WEIGHTS, TOKENIZER} if (folder / DESCRIPTION).exists() else set()
    if is_unedited(folder / CARD):
        ours.add(CARD)
    others = sorted(path.name for path in folder.glob("*") if path.name not in ours and not is_litter(path))
    require(not others, f"{folder} holds other files, such as {''.join(others[:1])}. Save to a new folder.")


def _from_files(files: Mapping[str, bytes]) -> TrainedModel:
    with tempfile.TemporaryDirectory() as scratch:
        for name in (DESCRIPTION, WEIGHTS, TOKENIZER):
            Path(scratch, name).write_bytes(files[name])
        model, tokenizer, description = read_export(Path(scratch), trust_code=True)  # a pickle runs code anyway
    return TrainedModel(model, Vocabulary(tokenizer), description)
