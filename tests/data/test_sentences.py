import pytest
import sentencex

from lightning_rationales.data import sentences
from lightning_rationales.data.text import segment


def split(text, language="en"):
    _, words, spans = segment(text, language, "test")
    return [text[words[start, 0] : words[end - 1, 1]] for start, end in spans]


@pytest.mark.parametrize(
    "marked",
    [
        'It is 24" wide. |It hums. |The 19" one did not.',
        'It says "new. |It is not. |It says "dry. |No.',
        'It says "Lift here. Do not twist." and that works. |Good.',
        '"We tried. |It failed. |"We will go on. |It may work." |She left.',
        "It broke :( |Nobody came. |The spare is fine :-) |I kept it ;) and use it.",
        "Ann: is it on\n|Bob Lee: no\n|[10:02] Ann: try again",
        "Pros\n|✓ light\n|✓ cheap\n|Cons\n|-loud",
        "A mail program wraps this\nline: it is one sentence, down to\n-5 degrees.",
    ],
)
def test_sentences_as_people_type_them(marked):
    assert split(marked.replace("|", "")) == [part.strip() for part in marked.split("|")]


@pytest.mark.parametrize("language", ["de", "DE", "de-DE", "de_AT"])
def test_a_language_code_may_have_a_region_and_any_case(language):
    assert split("Es kam am 3. Mai an. Gut.", language) == ["Es kam am 3. Mai an.", "Gut."]


def test_long_text_without_spaces_is_split_in_windows_as_it_would_be_whole(monkeypatch):
    text = "".join(f"这部电影{'很' * (n % 7)}好看。他说“不错。再看！”我同意。" for n in range(600))
    whole = {sentence["start_index"] for sentence in sentencex.get_sentence_boundaries("zh", text)}
    lengths, boundaries = [], sentences._boundaries
    monkeypatch.setattr(
        sentences, "_boundaries", lambda part, code: lengths.append(len(part)) or boundaries(part, code)
    )
    assert {0, *sentences.sentence_starts(text, "zh")} == whole
    assert max(lengths) < len(text) / 3
