"""Reading a data set in the ERASER format (DeYoung et al. 2020)."""

import math
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

from lightning_rationales.data.corpus import SPLIT_NAMES, SPLITS, Corpus, class_key, class_names
from lightning_rationales.data.sources import as_folder
from lightning_rationales.data.text import join_words
from lightning_rationales.errors import InputError, require
from lightning_rationales.files import detect_encoding, digest, read_json_lines, read_lines
from lightning_rationales.records import Annotation, Example, Label, Span

Sentences = list[list[str]]
_Spans = dict[str, list[Span]]  # by document


def _split_files(folder: Path) -> dict[str, list[Path]]:
    """Each split's file under its own name, or else those under its other names, such as dev.jsonl."""
    found = {}
    for split in SPLITS:
        paths = [folder / f"{name}.jsonl" for name, meant in SPLIT_NAMES.items() if meant == split]
        if present := [path for path in paths if path.is_file()]:
            found[split] = present[:1] if present[0].stem == split else present
    return found


def holds_eraser(folder: Path) -> bool:
    return bool(_split_files(folder))


class EraserFolder:
    """`train.jsonl`, `val.jsonl` and `test.jsonl`, with `docs/` or `docs.jsonl`."""

    def __init__(self, source: Path) -> None:
        self.folder = as_folder(source, holds_eraser, "ERASER data (train.jsonl, val.jsonl, test.jsonl)")
        self._files = _split_files(self.folder)
        self._documents = Documents(self.folder, source)
        self.size = self._documents.size

    def fingerprint(self) -> str:
        return digest(chain(*self._files.values(), self._documents.files))

    def corpus(self, labels: Sequence[str] | None, regression: bool) -> Corpus:
        """Every split. Without `labels`, those of the first split are the only ones allowed."""
        notes: list[str] = []
        others = {self.folder / f"{name}.jsonl" for name in SPLIT_NAMES}.difference(*self._files.values())
        warnings = [f"{path.name} is not read: its split has a file." for path in sorted(others) if path.exists()]
        if regression:
            labels = ()
        elif labels is None:
            first = next(iter(self._files))
            counts = Counter(str(annotation.label) for _, _, annotation in self._lines(first, False))
            labels = sorted(set(class_names(counts, notes).values()))
            require(len(labels) > 1, f"{self._files[first][0]} needs two labels or more, found {labels}.")
        examples = ((split, example) for split in self._files for example in self._examples(split, labels, warnings))
        return Corpus(examples, labels, notes=notes, warnings=warnings)

    def annotations(self, split: str, regression: bool) -> Iterator[tuple[Annotation, set[str]]]:
        """Each with the documents that its row, or else its id, and its evidence name."""
        for place, line, annotation in self._lines(split, regression):
            docids = _listed(line, place) or self._documents.named_by(str(annotation.id))
            yield annotation, {*docids, *(annotation.spans or ())}

    def _examples(self, split: str, labels: Sequence[str], warnings: list[str]) -> Iterator[Example]:
        classes = {class_key(label): label for label in labels}
        unlisted_sizes: dict[int, str] = {}
        strays = []
        for place, line, annotation in self._lines(split, regression=not labels):
            label = classes.get(class_key(str(annotation.label))) if labels else annotation.label
            require(label is not None, f"{place}: unknown label {annotation.label!r}; expected one of {list(labels)}.")
            marked = annotation.spans or {}
            docids = _listed(line, place) or self._unlisted(annotation, place, unlisted_sizes)
            if marked.keys() - docids:
                strays.append(place)
            sentences: Sentences = []
            documents, gold, first = {}, [], 0
            for docid in docids:
                sentences += self._documents.sentences(docid, place)
                documents[docid] = (first, first + self.size(docid, place)[0])
                gold += [(first + start, first + end) for start, end in marked.get(docid, ())]
                first = documents[docid][1]
            require(first, f"{place}: the document {docids[0]!r} is empty.")
            query = line.get("query") or ""
            require(isinstance(query, str), f"{place}: the query must be a string.")
            yield Example(annotation.id, *join_words(sentences, place), query, label, gold, documents)
        if strays:
            warnings.append(f"Evidence outside a row's docids is left out ({len(strays):,} rows), as in {strays[0]}.")

    def _unlisted(self, annotation: Annotation, place: str, sizes: dict[int, str]) -> list[str]:
        """The documents of a row without docids. `sizes` keeps the first place with each number of them."""
        marked = sorted(annotation.spans or ())
        named = self._documents.named_by(str(annotation.id))
        if named and set(marked) <= set(named):
            return named
        # Only the evidence names them. Unless it names as many in every row, gold would choose what is read.
        sizes.setdefault(max(len(marked), 1), place)
        if len(sizes) > 1:
            (one, there), (other, here) = sizes.items()
            raise InputError(
                f"{here} has no docids, and its evidence names {other} documents; that of {there} names {one}. "
                "List every row's documents as docids, so that gold does not decide what is read."
            )
        return marked or [str(annotation.id)]

    def _lines(self, split: str, regression: bool) -> Iterator[tuple[str, dict[str, Any], Annotation]]:
        seen = set()
        paths = self._files.get(split) or [self.folder / f"{split}.jsonl"]
        for place, line in chain.from_iterable(map(read_json_lines, paths)):
            identifier = line.get("annotation_id")
            if not isinstance(identifier, str | int):
                raise InputError(f"{place}: annotation_id is missing, or is neither a string nor an integer.")
            require(identifier not in seen, f"{place}: the annotation_id {identifier!r} was used before.")
            seen.add(identifier)
            label = _label(line.get("classification"), regression, place)
            yield place, line, Annotation(identifier, label, *self._evidence(line.get("evidences") or [], place))

    def _evidence(self, groups: Any, place: str) -> tuple[_Spans, _Spans]:
        words: _Spans = {}
        sentences: _Spans = {}
        try:
            found = [(str(e["docid"]), e["start_token"], e["end_token"], e) for group in groups for e in group]
        except (KeyError, TypeError):
            raise InputError(
                f"{place}: evidences must be a list of lists of objects with docid, start_token and end_token."
            ) from None
        for docid, start, end, evidence in found:
            spans = words.setdefault(docid, [])
            if (start, end) != (-1, -1):  # evidence whose words are not known
                spans.append(checked_span(start, end, self.size(docid, place)[0], f"{place}, in {docid!r}"))
            first, last = evidence.get("start_sentence"), evidence.get("end_sentence")
            if isinstance(first, int) and isinstance(last, int) and first >= 0:
                sentences.setdefault(docid, []).append((first, last))
        return words, sentences


def _listed(line: dict[str, Any], place: str) -> list[str]:
    listed = line.get("docids") or []
    require(isinstance(listed, list), f"{place}: docids must be a list or null.")
    return list(dict.fromkeys(map(str, listed)))


def checked_span(start: Any, end: Any, length: int, place: str) -> Span:
    start, end = (int(edge) if isinstance(edge, float) and edge.is_integer() else edge for edge in (start, end))
    if not (type(start) is int and type(end) is int and 0 <= start <= end):
        raise InputError(f"{place}: the span {start!r}..{end!r} must be two integers, with 0 <= start <= end.")
    if end > length:
        raise InputError(f"{place}: the span {start}..{end} is past the end of the document ({length} words).")
    return start, end


def _label(value: Any, regression: bool, place: str) -> Label:
    require(isinstance(value, str | int | float) and value != "", f"{place}: the classification is missing.")
    if not regression:
        return str(value)
    number = number_or_nan(value)
    require(math.isfinite(number), f"{place}: regression needs a number as the classification, got {value!r}.")
    return number


def number_or_nan(value: str | float) -> float:
    try:
        return float(value)
    except ValueError:
        return math.nan


class Documents:
    """`docs/` or `docs.jsonl`, and which of its documents an example is about."""

    def __init__(self, folder: Path, source: Path) -> None:
        self._docs, self._docs_file = folder / "docs", folder / "docs.jsonl"
        require(self._docs.is_dir() or self._docs_file.is_file(), f"{source} has neither docs/ nor docs.jsonl.")
        require(not (self._docs.is_dir() and self._docs_file.is_file()), f"{source} has both docs/ and docs.jsonl.")
        self._sizes: dict[str, tuple[int, int]] = {}
        self._encodings: dict[Path, str] = {}  # many examples share a document

    @cached_property
    def files(self) -> list[Path]:
        if self._docs.is_dir():
            return sorted(path for path in self._docs.rglob("*") if path.is_file())
        return [self._docs_file]

    def size(self, docid: str, place: str) -> tuple[int, int]:
        """A document's numbers of words and of sentences."""
        if docid not in self._sizes:
            self.sentences(docid, place)
        return self._sizes[docid]

    def sentences(self, docid: str, place: str) -> Sentences:
        # As the official reader counts words: blanks are dropped in docs/, and kept in docs.jsonl.
        if self._docs.is_dir():
            path = self._path(docid, place)
            if path not in self._encodings:
                self._encodings[path] = detect_encoding(path)
            lines = (line.strip() for line in read_lines(path, self._encodings[path]))
            sentences = [[word for word in line.split(" ") if word] for line in lines if line]
        else:
            require(docid in self._texts, f"{place}: {self._docs_file} has no document {docid!r}.")
            sentences = [line.strip().split(" ") for line in self._texts[docid].split("\n")]
        self._sizes[docid] = (sum(map(len, sentences)), len(sentences))
        return sentences

    def named_by(self, identifier: str) -> list[str]:
        """The documents that an annotation's id stands for: `id`, every `id_part`, or MultiRC's `docid:1:2`."""
        if identifier in self._names:
            return [identifier]
        if parts := self._parts.get(identifier):
            return sorted(parts, key=lambda docid: (not docid.endswith("premise"), docid))
        stem = identifier.rsplit(":", 2)[0]
        return [stem] if stem in self._names else []

    @cached_property
    def _names(self) -> set[str]:
        if self._docs.is_dir():
            return {path.relative_to(self._docs).as_posix() for path in self.files}
        return set(self._texts)

    @cached_property
    def _parts(self) -> dict[str, list[str]]:
        parts = defaultdict(list)
        for docid in self._names:
            parts[docid.rpartition("_")[0]].append(docid)
        return parts

    def _path(self, docid: str, place: str) -> Path:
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
    def _texts(self) -> dict[str, str]:
        texts = {}
        for place, line in read_json_lines(self._docs_file):
            require("docid" in line and isinstance(line.get("document"), str), f"{place}: needs docid and document.")
            docid = str(line["docid"])
            require(docid not in texts, f"{place}: the docid {docid!r} was used before.")
            texts[docid] = line["document"]
        return texts
