"""Sending a model to the Hugging Face Hub, and fetching one."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lightning_rationales.errors import InputError, require
from lightning_rationales.files import is_unedited
from lightning_rationales.storage.export import CARD, DESCRIPTION, TOKENIZER, WEIGHTS

log = logging.getLogger(__name__)

PREFIX = "hf://"
_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")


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
