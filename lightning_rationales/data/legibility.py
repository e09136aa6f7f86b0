"""Whether an encoder's tokenizer knows the script of a text."""

from collections import Counter
from collections.abc import Iterable

import regex
from tokenizers import Tokenizer

from lightning_rationales.lexical import encodable

MOST_ILLEGIBLE = 0.2  # of the letters. Text in a language that the encoder knows has almost none
_FEW_FOREIGN_SIGNS = 0.05  # with no more than these, a text is not worth tokenizing
_LETTER = regex.compile(r"\p{L}")
_LATIN = regex.compile(r"\p{Latin}")
_SYLLABLE = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}]")  # one of them is a fair piece
# Of an alphabet's letters. English encoders have under a tenth in such pieces, and multilingual ones over half.
_LEAST_IN_LONGER_PIECES = 0.25
_MOST_LOST_SYLLABLES = 0.15  # an English encoder knows Japanese kana, and loses the kanji that carry the meaning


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
