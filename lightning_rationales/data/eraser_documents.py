"""The documents of an ERASER folder, and which of them an example is about."""

import unicodedata
from collections import defaultdict
from functools import cached_property
from pathlib import Path

from lightning_rationales.errors import InputError, require
from lightning_rationales.files import detect_encoding, read_json_lines, read_lines

Sentences = list[list[str]]


class Documents:
    """`docs/` or `docs.jsonl`."""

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
