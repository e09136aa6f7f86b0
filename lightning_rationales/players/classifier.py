"""Someone else's classifier, as a frozen predictor that can only be asked about texts."""

import hashlib
import json
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from lightning_rationales.backbones.memory import key_of, read_vectors, write_vectors
from lightning_rationales.errors import InputError, require
from lightning_rationales.lexical import encodable
from lightning_rationales.pretrained import fetching
from lightning_rationales.records import Span
from lightning_rationales.stages import tracked

_SUM_TOLERANCE = 0.02  # probabilities may have been rounded
_NO_LIMIT = 1_000_000  # a tokenizer that knows of none gives a number far above this


class Classifier:
    """One interface to the kinds of classifier that `fit_explainer` takes, which also documents the arguments."""

    def __init__(
        self,
        given: Any,
        classes: Sequence[Any] | None = None,
        revision: str | None = None,
        max_characters: int | None = None,
        batch_size: int = 32,
    ) -> None:
        require(batch_size >= 1, f"batch_size must be 1 or more, got {batch_size}.")
        require(max_characters is None or max_characters >= 1, "max_characters must be 1 or more.")
        self.max_characters, self.batch_size = max_characters, batch_size
        self.name: str | None = None
        self.revision: str | None = None
        self.checksum: str | None = None  # of its last layer: a model that is trained further keeps its name
        self._known: dict[bytes, np.ndarray] | None = None
        self._file: Path | None = None
        self._tokenizer: Any = None
        self._ask, own = self._adapted(given, revision)
        self.own_classes = None if own is None else list(map(str, own))
        self.classes = tuple(map(str, (self.own_classes or ()) if classes is None else classes))
        require(
            len(set(self.classes)) == len(self.classes) > 1 and not isinstance(classes, str),
            "Name the classifier's classes, two or more, in the order of its probabilities: classes=['no', 'yes'].",
        )

    def _adapted(self, given: Any, revision: str | None) -> tuple[Callable[[list[str]], Any], Iterable[Any] | None]:
        """A function from texts to probabilities, and the classifier's own names for their columns."""
        is_of_transformers = any(kind.__module__.startswith("transformers.") for kind in type(given).__mro__)
        if is_of_transformers or isinstance(given, str | os.PathLike):
            return self._from_hugging_face(given, revision)
        require(revision is None, "revision is for a classifier on the Hugging Face Hub.")
        self._kind = getattr(given, "__qualname__", type(given).__qualname__)
        if hasattr(given, "model_body"):  # SetFit
            self._tokenizer, self._most_pieces = given.model_body.tokenizer, given.model_body.max_seq_length
            columns = getattr(given.model_head, "classes_", range(len(given.labels or ())))
            names = dict(enumerate(given.labels or ()))
            return given.predict_proba, [names.get(column, column) for column in columns]
        if hasattr(given, "predict_proba"):
            return given.predict_proba, getattr(given, "classes_", None)
        require(
            callable(given),
            f"A {type(given).__name__} is not a classifier that gives probabilities. Give a Hugging Face name, folder "
            "or pipeline, an object with predict_proba, or a function from a list of texts to probabilities.",
        )
        return given, None

    def _from_hugging_face(self, given: Any, revision: str | None) -> tuple[Callable[[list[str]], Any], list[str]]:
        pipeline = given if hasattr(given, "task") else _pipeline(given, revision)
        config = pipeline.model.config
        require(
            pipeline.task in ("text-classification", "sentiment-analysis"),
            f"A {pipeline.task} pipeline has no fixed classes. Wrap it in a function from texts to probabilities.",
        )
        self._kind, self._tokenizer = config.name_or_path, pipeline.tokenizer
        if config.name_or_path and not Path(config.name_or_path).exists():
            self.name, self.revision = config.name_or_path, getattr(config, "_commit_hash", None) or revision
        last_layer = [weights.detach().cpu().half().tolist() for weights in list(pipeline.model.parameters())[-2:]]
        self.checksum = hashlib.sha256(str(last_layer).encode()).hexdigest()[:16]
        self._most_pieces = self._tokenizer.model_max_length
        if self._most_pieces > _NO_LIMIT:
            self._most_pieces = getattr(config, "max_position_embeddings", _NO_LIMIT) - 2  # RoBERTa skips two
        labels = [config.id2label[number] for number in range(config.num_labels)]
        return partial(self._run_pipeline, pipeline, labels), labels

    def _run_pipeline(self, pipeline: Any, labels: list[str], texts: list[str]) -> list[list[float]]:
        size = 1 if pipeline.tokenizer.pad_token is None else len(texts)
        rows = pipeline(texts, top_k=None, truncation=True, max_length=self._most_pieces, batch_size=size)
        by_label = [{answer["label"]: answer["score"] for answer in row} for row in rows]
        return [[scores[label] for label in labels] for scores in by_label]

    def describe(self) -> dict[str, Any]:
        """What a saved explainer knows of it. A folder's path is nobody else's business."""
        about = {"name": self.name, "revision": self.revision, "checksum": self.checksum}
        return about | {"own_classes": self.own_classes, "max_characters": self.max_characters}

    def reach(self, text: str) -> Span:
        """The characters that it reads of a text."""
        text = text[: self.max_characters]
        if self._tokenizer is None:
            return 0, len(text)
        cut = {"truncation": True, "max_length": self._most_pieces, "return_offsets_mapping": True}
        encoding = self._tokenizer(encodable(text), **cut)
        if len(encoding["input_ids"]) < self._most_pieces:
            return 0, len(text)
        pieces = [(start, end) for start, end in encoding["offset_mapping"] if start < end]
        return pieces[0][0], pieces[-1][1]

    @contextmanager
    def remembering(self, folder: Path | None = None) -> Iterator[None]:
        """Ask about no text twice in this block; nor, given a folder, about one that an earlier block left there."""
        if self._known is not None:
            yield
            return
        identity = json.dumps([self._kind, self.classes, self.describe()])
        self._known = {}
        self._file = folder and folder / f"{hashlib.sha256(identity.encode()).hexdigest()[:16]}.sqlite"
        try:
            yield
        finally:
            self._known = self._file = None

    def unanswered(self, texts: Iterable[str]) -> list[str]:
        """The distinct texts that it would have to be asked about."""
        assert self._known is not None
        unknown = {key: text for text in texts if (key := key_of((text,))) not in self._known}
        if self._file is not None and self._file.exists():
            self._known |= read_vectors(self._file, unknown)
        return [text for key, text in unknown.items() if key not in self._known]

    def probabilities(self, texts: Sequence[str], progress: bool = False) -> np.ndarray:
        """`[texts, classes]`."""
        with self.remembering():
            assert self._known is not None
            new = sorted(self.unanswered(texts), key=len)  # like lengths share a batch
            batches = [new[first : first + self.batch_size] for first in range(0, len(new), self.batch_size)]
            for batch in tracked(batches, "Asking", "batches", len(batches)) if progress else batches:
                answers = dict(zip((key_of((text,)) for text in batch), self._checked(batch), strict=True))
                if self._file is not None:
                    write_vectors(self._file, {key: row.astype(np.float32) for key, row in answers.items()})
                self._known |= answers
            return np.array([self._known[key_of((text,))] for text in texts], np.float64).reshape(-1, len(self.classes))

    def _checked(self, texts: list[str]) -> np.ndarray:
        kept = "" if self._file is None else " The answers so far are kept: run it again to go on."
        try:
            answer = self._ask(list(map(encodable, texts)))
        except Exception as error:
            raise InputError(f"The classifier raised {type(error).__name__}: {error}.{kept}") from error
        try:
            rows = np.array(answer.tolist() if hasattr(answer, "tolist") else answer, float)
        except (TypeError, ValueError):
            raise InputError(f"The classifier must give rows of probabilities, not {str(answer)[:80]}.{kept}") from None
        require(
            rows.shape == (len(texts), len(self.classes)),
            f"The classifier gave the shape {rows.shape} for {len(texts)} texts. It must give a row for each, with a "
            f"probability for each of {list(self.classes)}.{kept}",
        )
        for row, text in zip(rows, texts, strict=True):
            require(
                row.min() >= 0 and abs(row.sum() - 1) <= _SUM_TOLERANCE,
                f"The classifier gave {row.round(3).tolist()} for {text[:60]!r}. "
                f"It must give probabilities that add up to 1: no NaN, no logits, and one class a text.{kept}",
            )
        return rows


def _pipeline(given: Any, revision: str | None) -> Any:
    """From a model, or its name or folder."""
    import transformers

    is_named = isinstance(given, str | os.PathLike)
    name = os.path.expanduser(given) if is_named else given.name_or_path  # noqa: PTH111 (a name keeps its slash)
    source: dict[str, Any] = {"revision": revision, "trust_remote_code": False}
    with fetching(name, "classifier"):
        if is_named:
            kinds = transformers.AutoConfig.from_pretrained(name, **source).architectures or []
        else:
            kinds, source["device"] = [type(given.eval()).__name__], given.device
        if is_classifier := any(kind.endswith("ForSequenceClassification") for kind in kinds):
            pipeline = transformers.pipeline(
                "text-classification", name if is_named else given, tokenizer=name, **source
            )
    require(is_classifier, f"{name} has not been trained to classify texts: it is a {', '.join(kinds)}.")
    return pipeline
