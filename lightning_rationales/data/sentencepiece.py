"""SentencePiece tokenizers, which take every string for the start of a word, and find `</s>` in text."""

import re
from collections.abc import Sequence
from itertools import accumulate

import numpy as np
from tokenizers import Regex, Tokenizer, pre_tokenizers

# It is saved with the tokenizer. Models exported without it learnt from each word's own pieces, and keep them.
_MARK = "(?#special tokens are text)"


def _state(tokenizer: Tokenizer) -> str:
    return "" if tokenizer.pre_tokenizer is None else tokenizer.pre_tokenizer.__getstate__().decode()


def adapt(tokenizer: Tokenizer) -> None:
    """If it is a SentencePiece tokenizer, make it cut a typed special token after its first character."""
    if '"Metaspace"' in _state(tokenizer) and not is_adapted(tokenizer):
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence([tokenizer.pre_tokenizer, _special_cutter(tokenizer)])


def is_adapted(tokenizer: Tokenizer) -> bool:
    return _MARK in _state(tokenizer)


def _special_cutter(tokenizer: Tokenizer) -> pre_tokenizers.Split:
    specials = sorted(token.content for token in tokenizer.get_added_tokens_decoder().values() if token.special)
    starts = "|".join(f"{re.escape(token[:1])}(?={re.escape(token[1:])})" for token in specials)
    return pre_tokenizers.Split(Regex(_MARK + (starts or "(?!)")), "isolated")


def without_word_start(tokenizer: Tokenizer) -> Tokenizer:
    """The same tokenizer, for text that touches the word before it."""
    continuing = Tokenizer(tokenizer.model)
    continuing.normalizer = tokenizer.normalizer
    continuing.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.WhitespaceSplit(), _special_cutter(tokenizer)])
    return continuing


def dealt(tokenizer: Tokenizer, words: Sequence[str]) -> list[list[int]]:
    """The pieces of words that touch. Where a piece spans several words, the last of them gets all of theirs."""
    encoding = tokenizer.encode("".join(words), add_special_tokens=False)
    inside = {place for start, end in encoding.offsets for place in range(start + 1, end)}
    word_ends = list(accumulate(map(len, words)))
    owners = [index for index, end in enumerate(word_ends) if end not in inside]
    chosen = np.searchsorted([word_ends[index] for index in owners], [end for _, end in encoding.offsets])
    pieces: list[list[int]] = [[] for _ in words]
    for piece, owner in zip(encoding.ids, chosen, strict=True):
        pieces[owners[owner]].append(piece)
    return pieces
