"""Sharing a model: its card, whose words are in `card.md`, and its way to and from the Hugging Face Hub."""

import json
import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from lightning_rationales import __version__, parts
from lightning_rationales.errors import InputError, require
from lightning_rationales.files import is_unedited, signed
from lightning_rationales.inference.explanations import Explanation
from lightning_rationales.records import Task
from lightning_rationales.reports.glossary import finding_title, in_words
from lightning_rationales.reports.markup import markdown, markdown_text, score_table
from lightning_rationales.reports.passages import label_text
from lightning_rationales.storage.description import Description, for_prediction, named_parts
from lightning_rationales.storage.export import CARD, DESCRIPTION, TOKENIZER, WEIGHTS

log = logging.getLogger(__name__)

PREFIX = "hf://"
_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")


def model_card(name: str, description: Description, examples: Sequence[Explanation]) -> str:
    loader = PackageLoader("lightning_rationales", "inference")
    templates = Environment(loader=loader, trim_blocks=True, keep_trailing_newline=True, undefined=StrictUndefined)
    templates.filters |= {
        "text": markdown_text,
        "json": partial(json.dumps, ensure_ascii=False),
        "finding_title": finding_title,
        "table": _table,
        "marked": _marked,
    }
    settings = description["settings"]
    encoder = _short(settings["encoder"] or "")
    text = templates.get_template("card.md").render(
        name=name,
        version=__version__,
        task=Task.from_dict(description["task"]),
        amount="as many as it needs"
        if description["length"]
        else settings["budget"] or f"{100 * settings['sparsity']:.3g}%",
        encoder=encoder,
        base_model=encoder if "/" in encoder else None,
        parts=list(dict.fromkeys(path.rpartition(".")[2] for _, path in named_parts(description))),
        own_parts=[path for _, path in named_parts(for_prediction(description)) if not parts.is_built_in(path)],
        classifier=description.get("classifier"),
        scores=description.get("scores"),
        findings=description.get("findings"),
        examples=examples,
        label_text=label_text,
    )
    return signed(text)


def _short(encoder: str) -> str:
    """A name on the Hub, or only the last part of a path, whose rest is nobody else's business."""
    path = Path(encoder)
    return path.name if path.is_absolute() or len(path.parts) > 2 or path.expanduser().exists() else encoder


def _table(scores: Mapping[str, float]) -> str:
    header, rows = score_table(scores)
    return markdown([header[0], "Key", *header[1:]], [[in_words(row[0])[0], *row] for row in rows])


def _marked(item: Explanation) -> str:
    stretches = [(markdown_text(text), "selected" in kinds) for text, kinds in item.passage().stretches()]
    return " ".join(f"<mark>{text}</mark>" if is_selected else text for text, is_selected in stretches if text)


def hub_name(given: str | Path) -> str | None:
    """The repository that `given` names. What begins with a folder that is here is a path, even if mistyped."""
    if not isinstance(given, str):
        return None
    if given.startswith(PREFIX):
        return given.removeprefix(PREFIX)
    return given if _NAME.fullmatch(given) and not Path(given).parent.exists() else None


def download(name: str, revision: str | None, token: str | None) -> Path:
    """Only the model's three files, into the Hub's cache."""
    from huggingface_hub import snapshot_download

    with _refused_as(f"{name}: no such folder here, and no model of that name could be had from the Hugging Face Hub"):
        files = [DESCRIPTION, WEIGHTS, TOKENIZER]
        folder = Path(str(snapshot_download(name, revision=revision, token=token, allow_patterns=files)))
    if not (folder / DESCRIPTION).is_file():
        raise InputError(f"{name} is on the Hugging Face Hub, but is not a lightning-rationales model.")
    return folder


def upload(folder: Path, name: str, private: bool, token: str | None) -> str:
    """The folder's files as one commit, so that nobody loads half of a model. Returns the repository's address."""
    from huggingface_hub import CommitOperationAdd, HfApi

    api, paths = HfApi(token=token), sorted(folder.iterdir())
    with _refused_as(f"Cannot push the model to {name} on the Hugging Face Hub"):
        repository = api.create_repo(name.removeprefix(PREFIX), private=private, exist_ok=True)
        there = set(api.list_repo_files(repository.repo_id))
        require(DESCRIPTION in there or not there & {WEIGHTS, TOKENIZER}, "it holds another kind of model")
        if CARD in there and not is_unedited(Path(api.hf_hub_download(repository.repo_id, CARD))):
            paths.remove(folder / CARD)
            log.warning("The card of %s was edited, so it is kept. `save` writes one with the new scores.", name)
        files = [CommitOperationAdd(path.name, path) for path in paths]
        api.create_commit(repository.repo_id, files, commit_message="Upload the model")
    return str(repository)


@contextmanager
def _refused_as(failure: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the Hub's client has no common base for its errors
        status = getattr(getattr(error, "response", None), "status_code", None)
        reason = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
        hint = " If it needs your account, log in with `hf auth login`." if status in (401, 403, 404) else ""
        raise InputError(f"{failure} ({reason}).{hint}") from None
