"""An encoder's tokenizer, applied to one word at a time."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from lightning_rationales.data.text import encodable
from lightning_rationales.errors import require
from lightning_rationales.pretrained import fetching

MUCH_UNKNOWN = 0.2  # of the pieces. Text in a language that the encoder knows has almost none
_REMEMBERED_WORDS = 200_000
Pieces = list[int]


class Vocabulary:
    """Splits words into pieces. A word's pieces never depend on its neighbours, selected or not."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        tokenizer.no_truncation()
        tokenizer.no_padding()
        tokenizer.encode_special_tokens = True  # a "[SEP]" in a document is text
        self.tokenizer = tokenizer
        self._known: dict[str, Pieces] = {}
        self._layouts = {False: tokenizer.encode("a"), True: tokenizer.encode("a", "a")}
        candidates = (tokenizer.token_to_id(name) for name in ("[UNK]", "<unk>"))
        self._unknown = next((piece for piece in candidates if piece is not None), self._layouts[False].ids[-1])

    @classmethod
    def of_encoder(cls, name: str) -> "Vocabulary":
        from transformers import AutoTokenizer

        with fetching(name):
            tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        backend: Any = getattr(tokenizer, "backend_tokenizer", None)
        require(
            backend is not None and len(tokenizer) > len(tokenizer.all_special_ids),
            f"The encoder {name} has no tokenizer that the `tokenizers` library can run.",
        )
        return cls(backend)

    def pieces(self, words: Sequence[str]) -> list[Pieces]:
        """Each word's pieces: at least one, so that every word can be selected and scored."""
        if len(self._known) > _REMEMBERED_WORDS:
            self._known.clear()
        for word in set(words).difference(self._known):
            self._known[word] = self.tokenizer.encode(encodable(word), add_special_tokens=False).ids or [self._unknown]
        return [self._known[word] for word in words]

    def count_unknown(self, pieces: np.ndarray) -> int:
        return int((pieces == self._unknown).sum())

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
