"""Reading a data set in the ERASER format (DeYoung et al. 2020)."""

import math
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from lightning_rationales.data.corpus import SPLITS, Corpus
from lightning_rationales.data.sources import as_folder
from lightning_rationales.data.text import join_words
from lightning_rationales.errors import InputError, require
from lightning_rationales.files import digest, read_json_lines, read_lines
from lightning_rationales.records import Annotation, Example, Label, Span

Sentences = list[list[str]]


def holds_eraser(folder: Path) -> bool:
    return any((folder / f"{split}.jsonl").is_file() for split in SPLITS)


class EraserFolder:
    """`train.jsonl`, `val.jsonl` and `test.jsonl`, with `docs/` or `docs.jsonl`."""

    def __init__(self, source: Path) -> None:
        self.folder = as_folder(source, holds_eraser, "ERASER data (train.jsonl, val.jsonl, test.jsonl)")
        self.splits = [split for split in SPLITS if self._path(split).is_file()]
        self._docs, self._docs_file = self.folder / "docs", self.folder / "docs.jsonl"
        require(self._docs.is_dir() or self._docs_file.is_file(), f"{source} has neither docs/ nor docs.jsonl.")
        require(not (self._docs.is_dir() and self._docs_file.is_file()), f"{source} has both docs/ and docs.jsonl.")
        self._sizes: dict[str, tuple[int, int]] = {}

    def _path(self, split: str) -> Path:
        return self.folder / f"{split}.jsonl"

    def fingerprint(self) -> str:
        documents = sorted(path for path in self._docs.rglob("*") if path.is_file()) or [self._docs_file]
        return digest([*map(self._path, self.splits), *(path for path in documents if path.exists())])

    def corpus(self, labels: Sequence[str] | None, regression: bool) -> Corpus:
        """Every split. Without `labels`, those of the first split are the only ones allowed."""
        if regression:
            labels = ()
        elif labels is None:
            labels = sorted({str(annotation.label) for _, _, annotation in self._lines(self.splits[0], False)})
            require(len(labels) > 1, f"{self._path(self.splits[0])} needs two labels or more, found {labels}.")
        examples = ((split, example) for split in self.splits for example in self._examples(split, labels))
        return Corpus(examples, labels)

    def annotations(self, split: str, regression: bool) -> list[Annotation]:
        return [annotation for _, _, annotation in self._lines(split, regression)]

    def size(self, docid: str, place: str) -> tuple[int, int]:
        """A document's numbers of words and of sentences."""
        if docid not in self._sizes:
            self._sentences(docid, place)
        return self._sizes[docid]

    def _examples(self, split: str, labels: Sequence[str]) -> Iterator[Example]:
        for place, line, annotation in self._lines(split, regression=not labels):
            if labels and annotation.label not in labels:
                raise InputError(f"{place}: unknown label {annotation.label!r}; expected one of {list(labels)}.")
            marked = annotation.spans or {}
            listed = line.get("docids") or []
            require(isinstance(listed, list), f"{place}: docids must be a list or null.")
            # With no docids and no evidence, only the annotation's id names the document.
            docids = list(dict.fromkeys([*map(str, listed), *marked])) or [str(annotation.id)]
            sentences: Sentences = []
            documents, gold, first = {}, [], 0
            for docid in docids:
                sentences += self._sentences(docid, place)
                documents[docid] = (first, first + self._sizes[docid][0])
                gold += [(first + start, first + end) for start, end in marked.get(docid, ())]
                first = documents[docid][1]
            require(first, f"{place}: the document {docids[0]!r} is empty.")
            query = line.get("query") or ""
            require(isinstance(query, str), f"{place}: the query must be a string.")
            yield Example(annotation.id, *join_words(sentences, place), query, annotation.label, gold, documents)

    def _lines(self, split: str, regression: bool) -> Iterator[tuple[str, dict[str, Any], Annotation]]:
        seen = set()
        for place, line in read_json_lines(self._path(split)):
            identifier = line.get("annotation_id")
            if not isinstance(identifier, str | int):
                raise InputError(f"{place}: annotation_id is missing, or is neither a string nor an integer.")
            require(identifier not in seen, f"{place}: the annotation_id {identifier!r} was used before.")
            seen.add(identifier)
            annotation = Annotation(identifier, _label(line.get("classification"), regression, place), None)
            yield place, line, replace(annotation, **self._evidence(line.get("evidences") or [], place))

    def _evidence(self, groups: Any, place: str) -> dict[str, Any]:
        words: dict[str, list[Span]] = {}
        sentences: dict[str, list[Span]] = {}
        try:
            found = [(str(e["docid"]), e["start_token"], e["end_token"], e) for group in groups for e in group]
        except (KeyError, TypeError):
            raise InputError(
                f"{place}: evidences must be a list of lists of objects with docid, start_token and end_token."
            ) from None
        for docid, start, end, evidence in found:
            check_span(start, end, self.size(docid, place)[0], f"{place}, in {docid!r}")
            words.setdefault(docid, []).append((start, end))
            first, last = evidence.get("start_sentence"), evidence.get("end_sentence")
            if isinstance(first, int) and isinstance(last, int) and first >= 0:
                sentences.setdefault(docid, []).append((first, last))
        return {"spans": words, "sentence_spans": sentences}

    def _sentences(self, docid: str, place: str) -> Sentences:
        # As the official reader counts words: blanks are dropped in docs/, and kept in docs.jsonl.
        if self._docs.is_dir():
            lines = (line.strip() for line in read_lines(self._document_path(docid, place)))
            sentences = [[word for word in line.split(" ") if word] for line in lines if line]
        else:
            require(docid in self._documents, f"{place}: {self._docs_file} has no document {docid!r}.")
            sentences = [line.strip().split(" ") for line in self._documents[docid].split("\n")]
        self._sizes[docid] = (sum(map(len, sentences)), len(sentences))
        return sentences

    def _document_path(self, docid: str, place: str) -> Path:
        name = Path(docid)
        require(
            not name.anchor and ".." not in name.parts and "\0" not in docid,
            f"{place}: the docid {docid!r} reaches outside {self._docs}.",
        )
        # macOS decomposes the accents in a file's name, and Windows drops its final dot.
        for spelling in (docid, *(unicodedata.normalize(form, docid) for form in ("NFC", "NFD")), docid.rstrip(".")):
            if len(spelling) < 4096 and (self._docs / spelling).is_file():
                return self._docs / spelling
        raise InputError(f"{place}: the document {docid!r} is not in {self._docs}.")

    @cached_property
    def _documents(self) -> dict[str, str]:
        documents = {}
        for place, line in read_json_lines(self._docs_file):
            require("docid" in line and isinstance(line.get("document"), str), f"{place}: needs docid and document.")
            documents[str(line["docid"])] = line["document"]
        return documents


def check_span(start: Any, end: Any, length: int, place: str) -> None:
    if not (type(start) is int and type(end) is int and 0 <= start <= end):
        raise InputError(f"{place}: the span {start!r}..{end!r} must be two integers, with 0 <= start <= end.")
    if end > length:
        raise InputError(f"{place}: the span {start}..{end} is past the end of the document ({length} words).")


def _label(value: Any, regression: bool, place: str) -> Label:
    require(isinstance(value, str | int | float) and value != "", f"{place}: the classification is missing.")
    if not regression:
        return str(value)
    try:
        number = float(value)
    except ValueError:
        number = math.nan
    require(math.isfinite(number), f"{place}: regression needs a number as the classification, got {value!r}.")
    return number
