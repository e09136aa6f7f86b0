"""A text file a row: a folder for each class, brat's standoff files, or both."""

import email
import email.policy
import html
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lightning_rationales.data.corpus import SPLIT_NAMES
from lightning_rationales.data.tables.columns import Record
from lightning_rationales.data.tables.passages import TAG
from lightning_rationales.errors import InputError, require
from lightning_rationales.files import is_litter, open_bytes, read_lines, read_text

_NOT_CLASSES = ("__MACOSX", "unsup")  # the second holds the unlabelled reviews of the IMDb data set
_BRAT_SPAN = re.compile(r"T\d+\t(\S+) (\d+ \d+(?:;\d+ \d+)*)(?:\t(.*))?")


@dataclass(frozen=True)
class TextFile:
    path: Path
    name: str  # its path inside the source
    label: str | None
    split: str | None

    @property
    def standoff(self) -> Path:
        return self.path.with_suffix(".ann")


def find_text_files(source: Path, notes: list[str]) -> list[TextFile]:
    """The texts of `source/[split/][class/]`."""
    parts: dict[Path, str | None] = {
        folder: SPLIT_NAMES[folder.name.lower()] for folder in _folders(source) if folder.name.lower() in SPLIT_NAMES
    }
    if "train" not in parts.values():
        parts = {source: None}
    found = []
    for part, split in parts.items():
        classes: dict[Path, str | None] = {folder: folder.name for folder in _folders(part)}
        for folder, label in (classes or {part: None}).items():
            paths = [path for path in sorted(folder.rglob("*")) if _is_text(path, folder, bool(classes))]
            found += [TextFile(path, path.relative_to(source).as_posix(), label, split) for path in paths]
    read = {path for file in found for path in (file.path, file.standoff)}
    others = [path for path in sorted(source.rglob("*")) if _is_visible_file(path, source) and path not in read]
    if found and others:
        notes.append(f"Files that are not texts of a class are not read ({len(others):,}), such as {others[0]}.")
    return found


def _folders(parent: Path) -> list[Path]:
    folders = (path for path in sorted(parent.iterdir()) if path.is_dir())
    return [path for path in folders if not path.name.startswith(".") and path.name not in _NOT_CLASSES]


def _is_visible_file(path: Path, root: Path) -> bool:
    return (
        path.is_file()
        and not is_litter(path)
        and not any(part.startswith(".") for part in path.relative_to(root).parts)
    )


def _is_text(path: Path, root: Path, in_a_class: bool) -> bool:
    suffix = path.suffix.lower()
    other_kind = suffix in ("", ".text", ".md", ".eml", ".html") or suffix[1:].isdigit()
    return _is_visible_file(path, root) and (suffix == ".txt" or (in_a_class and other_kind))


def text_file_records(files: list[TextFile], encoding: str | None) -> Iterator[Record]:
    """Without a folder to give the class, the types of a text's brat spans do."""
    for file in files:
        columns: dict[str, Any] = {"id": file.name} | read_document(file.path, encoding)
        if file.standoff.is_file():
            columns["rationale"] = spans = list(_brat_spans(file.standoff, encoding))
            columns["label"] = sorted({span["type"] for span in spans})
        if file.label is not None:
            columns["label"] = file.label
        yield Record(str(file.path), columns, file.split)


def read_document(path: Path, encoding: str | None, name: str | None = None) -> dict[str, str]:
    """A file's `text`. That of an e-mail is its decoded body, and it also has a `subject`."""
    if path.suffix.lower() != ".eml":
        text = read_text(path, encoding)
        require("\0" not in text, f"{name or path} is not a text file.")
        return {"text": text}
    with open_bytes(path) as stream:
        mail = email.message_from_bytes(stream.read(), policy=email.policy.default)
        body: Any = mail.get_body(("plain", "html"))
        require(body is not None, f"{path}: the e-mail has no text.")
        text = body.get_payload(decode=True).decode(body.get_content_charset(encoding or "utf-8"), "replace")
    if body.get_content_subtype() == "html":
        text = re.sub(r"(?is)<(style|script|head)\b.*?</\1>|<!.*?>", "", text)
        text = html.unescape(re.sub(TAG, "", re.sub(r"(?i)<br\b[^<>]*>|</(p|div|li|tr|h\d)>", "\n\n", text)))
    return {"text": text, "subject": str(mail["subject"] or "")}


def _brat_spans(path: Path, encoding: str | None) -> Iterator[dict[str, Any]]:
    """The `T` lines. A span in fragments gives one span for each, and its text joins them by spaces."""
    for number, line in enumerate(read_lines(path, encoding), start=1):
        if not re.match(r"T\d", line):
            continue
        match = _BRAT_SPAN.fullmatch(line.rstrip("\r\n"))
        if match is None:
            raise InputError(f"{path}, line {number}: expected an id, a tab, a type and offsets, as brat writes.")
        kind, fragments, quoted = match.groups("")
        for fragment in fragments.split(";"):
            start, end = map(int, fragment.split())
            text = quoted[: end - start] if ";" in fragments else quoted
            yield {"type": kind, "start": start, "end": end, "text": text}
            quoted = quoted[end - start + 1 :]
