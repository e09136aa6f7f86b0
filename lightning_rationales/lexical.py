"""The terms of a text, and how far each unit shares them with the query."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np
import regex

from lightning_rationales.records import Example

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
# A run of letters, or one sign of a script that is written without spaces.
_WORD = regex.compile(rf"[\w--[{_UNSPACED}]]{{2,}}|[{_UNSPACED}]", regex.V1)


def unit_texts(example: Example, spans: np.ndarray) -> list[str]:
    """The text of each unit, from their word spans `[units, 2]`."""
    starts, ends = example.words[spans[:, 0], 0], example.words[spans[:, 1] - 1, 1]
    return [example.text[start:end] for start, end in zip(starts.tolist(), ends.tolist(), strict=True)]


def query_overlap(query: str, units: Sequence[str]) -> np.ndarray:
    """Each unit's TF-IDF cosine with the query `[units]`, with these units as the whole collection."""
    counts = [Counter(_WORD.findall(unit.lower())) for unit in units]
    frequencies = Counter(word for unit in counts for word in unit)
    idf = {word: 1 + math.log((1 + len(units)) / (1 + frequency)) for word, frequency in frequencies.items()}

    def normalised(words: Counter[str]) -> dict[str, float]:
        weights = {word: count * idf[word] for word, count in words.items() if word in idf}
        length = math.hypot(*weights.values())
        return {word: weight / length for word, weight in weights.items()}

    asked = normalised(Counter(_WORD.findall(query.lower())))
    cosines = [sum(weight * unit.get(word, 0) for word, weight in asked.items()) for unit in map(normalised, counts)]
    return np.array(cosines, dtype=np.float32)
