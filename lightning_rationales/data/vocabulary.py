"""An encoder's tokenizer, applied so that no piece spans two units, and whether it knows a text's script.

SentencePiece tokenizers need more care: they take every string for the start of a word, and find `</s>` in text.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from itertools import accumulate, chain, pairwise

import numpy as np
import regex
from tokenizers import Regex, Tokenizer, pre_tokenizers
from tokenizers.models import WordLevel

from lightning_rationales.lexical import encodable, spaced_words
from lightning_rationales.pretrained import load_tokenizer
from lightning_rationales.records import Example

_REMEMBERED_WORDS = 50_000
# It is saved with the tokenizer. Models exported without it learnt from each word's own pieces, and keep them.
_MARK = "(?#special tokens are text)"
Pieces = list[int]
MOST_ILLEGIBLE = 0.2  # of the letters. Text in a language that the encoder knows has almost none
_FEW_FOREIGN_SIGNS = 0.05  # with no more than these, a text is not worth tokenizing
_LETTER = regex.compile(r"\p{L}")
_LATIN = regex.compile(r"\p{Latin}")
_SYLLABLE = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}]")  # one of them is a fair piece
# Of an alphabet's letters. English encoders have under a tenth in such pieces, and multilingual ones over half.
_LEAST_IN_LONGER_PIECES = 0.25
_MOST_LOST_SYLLABLES = 0.15  # an English encoder knows Japanese kana, and loses the kanji that carry the meaning


class Vocabulary:
    """Splits words into pieces. A unit's pieces never depend on the words of other units, selected or not."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        tokenizer.no_truncation()
        tokenizer.no_padding()
        tokenizer.encode_special_tokens = True  # a "[SEP]" in a document is text
        self.tokenizer = tokenizer
        self._has_encoder = tokenizer.get_vocab_size() > 1
        self._known: dict[str, Pieces] = {}
        self.joins_words = _MARK in _state(tokenizer)  # whether a piece may span words that touch
        self._continuing = _without_word_start(tokenizer) if self.joins_words else tokenizer
        self._known_runs: dict[tuple[str, ...], list[Pieces]] = {}
        self._layouts = {False: tokenizer.encode("a"), True: tokenizer.encode("a", "a")}
        candidates = (tokenizer.token_to_id(name) for name in ("[UNK]", "<unk>"))
        self._unknown = next((piece for piece in candidates if piece is not None), self._layouts[False].ids[-1])

    @classmethod
    def of_encoder(cls, name: str | None) -> "Vocabulary":
        """With no encoder, every word is one piece, and the same one."""
        if name is None:
            return cls(Tokenizer(WordLevel({"[UNK]": 0}, unk_token="[UNK]")))
        tokenizer = load_tokenizer(str(name))
        if '"Metaspace"' in _state(tokenizer) and _MARK not in _state(tokenizer):  # SentencePiece, not yet adapted
            tokenizer.pre_tokenizer = pre_tokenizers.Sequence([tokenizer.pre_tokenizer, _special_cutter(tokenizer)])
        return cls(tokenizer)

    def split(
        self, example: Example, first: int, last: int, unit_starts: Collection[int], most: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The pieces of these words, `most` of each, and where each word's begin and the last one's end."""
        if not self._has_encoder:
            return np.zeros(last - first, np.int32), np.arange(last - first + 1)
        spaced = spaced_words(example, first, last)
        of_words = self._joined_pieces(spaced, unit_starts) if self.joins_words else self.pieces(spaced)
        of_words = [pieces[:most] for pieces in of_words]
        return np.fromiter(chain.from_iterable(of_words), np.int32), np.cumsum([0, *map(len, of_words)])

    def pieces(self, words: Sequence[str]) -> list[Pieces]:
        """Each word's pieces: at least one, so that every word can be selected and scored."""
        if len(self._known) > _REMEMBERED_WORDS:
            self._known.clear()
        for word in set(words).difference(self._known):
            self._known[word] = self.tokenizer.encode(encodable(word), add_special_tokens=False).ids or [self._unknown]
        return [self._known[word] for word in words]

    def illegible_share(self, texts: Iterable[str]) -> float:
        return illegible_share(self.tokenizer, texts) if self._has_encoder else 0.0

    def _joined_pieces(self, words: Sequence[str], unit_starts: Collection[int]) -> list[Pieces]:
        """The tokenizer's own pieces within each unit. A word has a space before it unless it touches the last."""
        if len(self._known_runs) > _REMEMBERED_WORDS:
            self._known_runs.clear()
        starts = [index for index, word in enumerate(words) if word.startswith(" ") or index in unit_starts]
        runs = (tuple(words[start:end]) for start, end in pairwise([*starts, len(words)]))
        return [pieces for run in runs for pieces in self._run_pieces(run)]

    def _run_pieces(self, run: tuple[str, ...]) -> list[Pieces]:
        if run not in self._known_runs:
            tokenizer = self.tokenizer if run[0].startswith(" ") else self._continuing
            *others, last = _dealt(tokenizer, [encodable(word.removeprefix(" ")) for word in run])
            self._known_runs[run] = [*others, last or [self._unknown]]
        return self._known_runs[run]

    def query_pieces(self, query: str) -> Pieces:
        return self.tokenizer.encode(encodable(" ".join(query.split())), add_special_tokens=False).ids

    def frame(self, query: Pieces) -> tuple[Pieces, Pieces, int]:
        """The pieces before a document and after it, and where segment 1 starts (-1 if it never does)."""
        layout = self._layouts[bool(query)]
        ids, texts = layout.ids, layout.sequence_ids

        def extent(text: int) -> tuple[int, int]:
            return texts.index(text), len(texts) - texts[::-1].index(text)

        start, end = extent(1 if query else 0)
        before = ids[:start]
        if query:
            first, last = extent(0)
            before = ids[:first] + query + ids[last:start]
        return before, ids[end:], len(before) if layout.type_ids[start] else -1


def _state(tokenizer: Tokenizer) -> str:
    return "" if tokenizer.pre_tokenizer is None else tokenizer.pre_tokenizer.__getstate__().decode()


def _special_cutter(tokenizer: Tokenizer) -> pre_tokenizers.Split:
    """It cuts a typed special token after its first character."""
    specials = sorted(token.content for token in tokenizer.get_added_tokens_decoder().values() if token.special)
    starts = "|".join(f"{re.escape(token[:1])}(?={re.escape(token[1:])})" for token in specials)
    return pre_tokenizers.Split(Regex(_MARK + (starts or "(?!)")), "isolated")


def _without_word_start(tokenizer: Tokenizer) -> Tokenizer:
    """The same tokenizer, for text that touches the word before it."""
    continuing = Tokenizer(tokenizer.model)
    continuing.normalizer = tokenizer.normalizer
    continuing.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.WhitespaceSplit(), _special_cutter(tokenizer)])
    return continuing


def _dealt(tokenizer: Tokenizer, words: Sequence[str]) -> list[list[int]]:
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


def illegible_share(tokenizer: Tokenizer, texts: Iterable[str]) -> float:
    """The share of the letters that are unknown to the tokenizer, or are of a script that it can only spell out.

    Most English encoders have a piece for each Cyrillic, Greek or Arabic letter, or for each byte. They meet no
    unknown piece in such text, and know none of its words.
    """
    unknown = {tokenizer.token_to_id(name) for name in ("[UNK]", "<unk>")}
    counts: Counter[str] = Counter()
    for text in map(encodable, texts):
        if len(text) - len(text.encode("ascii", "ignore")) <= _FEW_FOREIGN_SIGNS * len(text):
            counts["letters"] += sum(map(str.isalpha, text))
            continue
        encoding, counted = tokenizer.encode(text, add_special_tokens=False), 0
        for piece, (start, end) in zip(encoding.ids, encoding.offsets, strict=True):
            letters = len(_LETTER.findall(text, max(start, counted), end))  # the bytes of one letter share its place
            counted = max(counted, end)
            counts["letters"] += letters
            if _SYLLABLE.search(text, start, end):
                is_part_of_one = letters == 0
                counts.update(syllables=letters, lost_syllables=letters if piece in unknown else int(is_part_of_one))
            elif piece in unknown:
                counts["unknown"] += letters
            elif not _LATIN.search(text, start, end):
                counts["alone" if len(text[start:end].strip()) == 1 else "in_longer_pieces"] += letters
    illegible = counts["unknown"]
    if counts["in_longer_pieces"] < _LEAST_IN_LONGER_PIECES * (counts["alone"] + counts["in_longer_pieces"]):
        illegible += counts["alone"] + counts["in_longer_pieces"]
    if counts["lost_syllables"] > _MOST_LOST_SYLLABLES * counts["syllables"]:
        illegible += counts["syllables"]
    return illegible / max(counts["letters"], 1)
