"""Fetching an encoder's files by name or from a folder, with a clear refusal."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from lightning_rationales.errors import InputError, require

DEFAULT_ENCODER = "google-bert/bert-base-uncased"
skips_random_weights = ContextVar("skips_random_weights", default=False)


@contextmanager
def weights_to_follow() -> Iterator[None]:
    """Around the building of a stored model. Drawing BERT-base's random weights would take seconds."""
    token = skips_random_weights.set(True)
    try:
        yield
    finally:
        skips_random_weights.reset(token)


@contextmanager
def fetching(name: str, role: str = "encoder") -> Iterator[None]:
    """Around a `from_pretrained` call: no report of the unused heads, and a short error."""
    from transformers.utils import logging

    verbosity, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    except (OSError, ValueError) as error:
        reason = str(error).strip().splitlines()[0]
        raise InputError(
            f"Cannot load the {role} {name!r}. It must be a model's folder, or the name of a model on "
            f"the Hugging Face Hub that is cached or can be reached.\n{reason}"
        ) from None
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()


def load_tokenizer(name: str) -> Any:
    """The encoder's `tokenizers.Tokenizer`, which neither pads nor truncates."""
    from transformers import AutoTokenizer

    with fetching(name):
        tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    backend: Any = getattr(tokenizer, "backend_tokenizer", None)
    require(
        backend is not None and len(tokenizer) > len(tokenizer.all_special_ids),
        f"The encoder {name} has no tokenizer that the `tokenizers` library can run.",
    )
    backend.no_padding()
    backend.no_truncation()
    return backend


def have_one_vocabulary(name: str, other: str) -> bool:
    """Whether two encoders give every piece the same number."""
    from transformers import AutoTokenizer

    def vocabulary(encoder: str) -> dict[str, int]:
        with fetching(encoder):
            return AutoTokenizer.from_pretrained(encoder, trust_remote_code=False).get_vocab()

    return name == other or vocabulary(name) == vocabulary(other)
