import json
import random

import numpy as np
import pytest

from lightning_rationales import TableDataModule, load
from lightning_rationales.data.text import MAX_SENTENCE_WORDS, find_words, plain_words, segment, untyped
from lightning_rationales.lexical import tokens


def split(text, language="en", parts=None):
    _, words, spans = segment(text, language, "test", parts)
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
        "The buyer shall:\n|(a) pay; and\n|(b) collect.\n|Title then passes. |Risk does too.",
        "To do:\n|1. Shut it down\n|2) Wait. |Count to ten\n|Then it starts.",
        "TERMS\n|4.1 Rent is due monthly;\n|4.2 It may rise. |5. Notice. |6. Costs fall on the Tenant. |7. End.",
        "It is from the '70s. |It runs. |It leaks. |The kids' room is wet.",
        "“It was late. |It was cold.”",
        "He said \" wait ''. |I did. |They said \" go. '' |I went ( once. |Then again. |And 2 ) I left.",
        "No.\n|> We wrote to you last week about the\n> Acme heater. |Did you\n> get it?\n|>> Hello",
        "The letter that we were sent by the office in\r\nLeeds on the first of the month was signed by Ann\r\nLee.",
        "Clear lungs\n \t\n|no fracture",
        "3/4/31, 9:15 PM - Ann: late again\n|2031-04-03 21:16 Bob: sorry\n|Ann Lee (21:17): fine",
        "See Ash v. Elm Co., 12 F. Supp. 3d 1, 4 (D. Mass. 2031). |Id. at 5. |Cal. Civ. Proc. § 4 and No. 2 apply.",
        "Pt. has susp. fracture, seen 3 mos. ago by Dr. Lee. |Takes vit. B12 b.i.d. with food. |It took 20 ms. |Good.",
        "It was dull.<br /><br />|Pros: short<BR>|<b>Avoid it.</b> |We left.&nbsp;|They stayed",
        "<p>The room was cold</p>|<p>the staff were rude</p>",
        "It was late.|\\nThe bill in C:\\new was wrong\\n|\\nNever again",
        "hello\n|my card was charged twice,\nand late\n|thanks",
        "The tenant shall keep the flat and the garden\n\nin good order at all times of the year.\n\n|It is let",
        "Levels rose.12,13 |The rest fell.[3-5] |See www.acme.com. |Ann did, approx. 5 times.",
        "Great phone 😍 |Battery lasts |• light |• cheap",
        "They said no. |Ann left. |We met at 5 p.m. |The U.S. Senate had shut.",
        "it was bad. |i left . |never again!!! |Well... maybe... |No.",
        "It was no help.|I paid $3.50 at shop.example.com for a.txt.[2] |That is known.3 |So be it.",
    ],
)
def test_sentences_as_people_type_them(marked):
    assert split(marked.replace("|", "")) == [part.strip() for part in marked.split("|")]


@pytest.mark.parametrize("language", ["de", "DE", "de-DE", "de_AT"])
def test_a_language_code_may_have_a_region_and_any_case(language):
    assert split("Es kam am 3. Mai an. Gut.", language) == ["Es kam am 3. Mai an.", "Gut."]


@pytest.mark.parametrize(
    ("language", "marked"),
    [
        ("th", "วันนี้อากาศดีมาก ๆ เลย |ฉันซื้อไข่ 3 ฟอง |แล้วกลับบ้าน"),
        ("zh", "这部电影好看。|他说“不错。再看！”|我同意!|票价3.5元。"),
        ("ja", "「はい。」と言った。|そうです。"),
        ("ru", "Это ул. Ленина, т. е. центр. |А. С. Пушкин жил тут."),
        ("el", "Τι κάνεις; |Καλά."),
        ("hi", "यह घर है। |ठीक है।"),
        ("fr", "M. Dupont est là. |Quoi ? |Non."),
    ],
)
def test_other_languages(language, marked):
    assert split(marked.replace("|", ""), language) == [part.strip() for part in marked.split("|")]


@pytest.mark.parametrize("marks", ["()", "[]", "“”", '""', "''", "«»"])
def test_no_pair_of_marks_hides_several_stops(marks):
    assert len(split(f"It said {marks[0]}wait. We did. Nobody came. We left{marks[1]} at noon.")) == 4


def test_a_long_sentence_is_cut_at_its_best_boundaries():
    clause = "the tenant shall, " + "very " * 80 + "soon, pay the rent;"
    assert split(f"{clause} {clause} {clause}") == [clause] * 3


@pytest.mark.parametrize("piece", ["word ", "字", ". ", "( ", '"a ', "A. ", "> ", "1.", " \n", "a,", ":) "])
def test_any_text_is_covered_by_units_within_the_limit(piece):
    _, words, spans = segment(piece * 3000 + "end")
    assert (spans[0, 0], spans[-1, 1]) == (0, len(words))
    assert (spans[1:, 0] == spans[:-1, 1]).all()
    assert 0 < np.diff(spans).min() <= np.diff(spans).max() <= MAX_SENTENCE_WORDS


def test_a_list_gives_its_own_units_unless_it_holds_tokens():
    turns = ["hello there", "", "ok", "It broke. Twice.", "x " * 200 + "y"]
    assert split(" ".join(turns), parts=turns) == [turn for turn in turns if turn]
    tokens = ["I", "left", "New York", ".", "It", "rained", "."]
    assert split(" ".join(tokens), parts=tokens) == ["I left New York .", "It rained ."]


def test_own_units_reach_training_and_explaining(tmp_path, finished_run):
    turns = ["hello there", "it broke. Twice", "thanks"]
    rows = [{"text": [*turns, f"order {n}"], "label": "ab"[n % 2]} for n in range(20)]
    (tmp_path / "chats.jsonl").write_text("\n".join(map(json.dumps, rows)))
    _, example = next(iter(TableDataModule(tmp_path / "chats.jsonl").read().examples))
    assert len(example.sentences) == 4
    model = load(finished_run)
    for texts in ([turns], [{"text": turns}]):
        assert [unit.text for unit in model.explain(texts)[0].units] == turns


def test_ascii_text_is_read_as_any_other_text_is():
    class Other(str):
        def isascii(self):
            return False

    rng = random.Random(0)
    bits = [*map(chr, range(128)), *" .,-'1a" * 15, *[" The", " xD ", ":-) ", "<3 ", "^_^ ", "=) ", "a" * 120] * 4]
    for _ in range(300):
        text = "".join(rng.choices(bits, k=40))
        assert find_words(text).tolist() == find_words(Other(text)).tolist()
        assert tokens(text) == tokens(Other(text))
        assert plain_words(text) == plain_words(f"{text} é")[:-1]
        assert untyped(text) == untyped(f"{text} é")[:-1]
        line = " ".join(text.split())
        assert split(f"Cafe {line}")[1:] == split(f"Café {line}")[1:]
