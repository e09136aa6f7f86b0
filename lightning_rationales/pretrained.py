"""Fetching an encoder's files by name or from a folder, with a clear refusal."""

from collections.abc import Iterator
from contextlib import contextmanager

from lightning_rationales.errors import InputError

DEFAULT_ENCODER = "google-bert/bert-base-uncased"


@contextmanager
def fetching(name: str) -> Iterator[None]:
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
            f"Cannot load the encoder {name!r}. It must be a model's folder, or the name of a model on "
            f"the Hugging Face Hub that is cached or can be reached.\n{reason}"
        ) from None
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()


def have_one_vocabulary(name: str, other: str) -> bool:
    """Whether two encoders give every piece the same number."""
    from transformers import AutoTokenizer

    def vocabulary(encoder: str) -> dict[str, int]:
        with fetching(encoder):
            return AutoTokenizer.from_pretrained(encoder, trust_remote_code=False).get_vocab()

    return name == other or vocabulary(name) == vocabulary(other)
