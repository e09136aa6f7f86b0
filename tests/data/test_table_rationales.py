"""Each notation of a rationale cell."""

import json
from pathlib import Path

import pytest

import lightning_rationales as lr
from tests.corpora import table_rows, write_lines

TEXT = 'We sat. It\'s slow, loud; and "dull" & long. We left.'
HAPPY = "🙂🙂 We sat.\nIt was long."


def read(*pairs, **settings):
    """The marked words of each (text, cell), and the warnings."""
    rows = [{"text": text, "label": "NEG", "rationale": cell} for text, cell in pairs] + table_rows(12)
    corpus = lr.TableDataModule(write_lines(Path("t.jsonl"), rows), **settings).read()
    examples = [example for _, example in corpus.examples][: len(pairs)]
    return [[" ".join(e.word_texts(*span)) for span in e.gold or ()] for e in examples], corpus.warnings


@pytest.mark.parametrize(
    "cell",
    [
        [[3.0, 6.0], [38, 42]],
        [[3, 6, "CUE"], [38, 42, "CUE"]],
        [{"start_offset": 3, "end_offset": 6}, {"start_offset": 38, "end_offset": 42}],
        json.dumps([{"start": 3, "end": 6, "score": None}, {"start": 38, "end": 42, "seen": True}]),
        "[3, 4, 5, 38, 39, 40, 41]",
        "[ 3  4  5 38 39 40 41]",
        "['sat' 'long']",
        "sat, long",
        {"text": ["sat", "long"], "answer_start": [3, 38]},
        {"start": [3, 38], "end": [6, 42]},
        " ".join(f"<span>{word}</span>" for word in ["We", "sat", *TEXT[6:38].split(), "long", ". We left."])
        .replace("<span>sat", "<span class='on'>sat")
        .replace("<span>long", "<span class='on'>long"),
        '"sat" and "long"',
        TEXT.replace("sat", "*sat*").replace("long", "**long**"),
        TEXT.replace("&", "&amp;").replace("sat", "<mark>sat</mark>").replace("long", '<mark class="a">long</mark>'),
        "<p>" + TEXT.replace("sat", "<b>sat</b>").replace("long", "<span><u>long</u></span>") + "</p>",
    ],
)
def test_notations_of_the_same_two_words(cell):
    assert read((TEXT, cell)) == ([["sat", "long"]], [])


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("it ’s slow , loud", ["It's slow , loud"]),
        ('"dull" & long | slow, loud; and', ['" dull " & long', "slow , loud ; and"]),
        ('We *sat.* *It\'s* slow, loud; and "dull" & long. We left.', ["sat . It's"]),
        ([38, 42], ["long"]),
        ("[3, 6]", ["sat"]),
        ('“and "dull" & long”, “sat”', ['and " dull " & long', "sat"]),
        ("N/A", []),
    ],
)
def test_typed_cells(cell, expected):
    assert read((TEXT, cell)) == ([expected], [])


@pytest.mark.parametrize(
    "cell",
    [
        [0, 0, 1, 1],
        [[1, 0, 1, 1], [0, 0, 1, 0], [0, 1, 1, 1]],
        ["O", "O", "B-CUE", "I-CUE"],
        "[0 0 1 1]",
        "0 0 1 1",
        "0.0,0.0,1.0,1.0",
        "O O B I",
    ],
)
@pytest.mark.parametrize("text", [["it", "was", "well-made", "too"], "it was well-made too"])
def test_masks_mark_what_most_annotators_did(text, cell):
    assert read((text, cell))[0] == [["well - made too"]]


@pytest.mark.parametrize(("text", "start"), [(HAPPY, 18), (HAPPY, 20), (HAPPY.replace("\n", "\r\n"), 20)])
def test_a_spans_own_text_shows_how_it_was_counted(text, start):
    assert read((text, [{"start": start, "end": start + 4, "text": "long"}])) == ([["long"]], [])


def test_a_copy_without_marks_marks_nothing():
    assert read(("We sat.", "We sat."), ("It got 5*.", "It got *5**."))[0] == [[], ["5 *"]]
    assert read(("We sat.", "We sat."))[0] == [["We sat ."]]


@pytest.mark.parametrize(
    ("pairs", "expected", "warning"),
    [
        ([("Too long, too long, too long.", "too long")], [["too long"] * 2], "more than once"),
        ([("I saw no end.", "No"), ("In November.", "No")], [[], []], "read as nothing marked"),
        ([("I saw no end.", "No")], [["no"]], "read as a passage"),
        ([(TEXT, [{"start": 0, "end": 4, "text": "long"}])], [["long"]], "do not give its own text"),
        ([(HAPPY, [[20, 24]])], [["long"]], "UTF-16"),
    ],
)
def test_doubts_are_warned_of_by_line(pairs, expected, warning):
    marked, (said,) = read(*pairs)
    assert marked == expected
    assert warning in said
    assert said.endswith("t.jsonl, line 1.")


@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        ("[0, 1]", "sentences, words or characters"),
        ("1-2", "sentences, words or characters"),
        ([[1, 2]], "cuts a word.*rationale_unit"),
        ("2", "rationale_unit"),
        ([3, 4], "sentences, words or characters"),
        ([3, 6, 38, 42], "neither a .* pair nor runs"),
        ([0, 1, 1], "mask of 3 values, and the text has 11 tokens"),
        ('"dull" and boring', "not in the text"),
        ([[3.5, 6]], "neither a passage nor"),
    ],
)
def test_what_could_mean_two_things_is_refused(cell, cause):
    with pytest.raises(lr.InputError, match=f"line 1: the rationale .*{cause}"):
        read((TEXT, cell))


def test_one_large_number_shows_that_a_column_counts_characters():
    assert read((TEXT, [1, 6]), (TEXT, [38, 42]))[0] == [["We sat"], ["long"]]


@pytest.mark.parametrize(
    ("text", "cell", "expected"),
    [
        ("Salt &amp; pepper &#39;n&#39; oil.", "salt & pepper", ["Salt & amp ; pepper"]),
        ("Salt & pepper; oil.", "Salt &amp; pepper", ["Salt & pepper"]),
        ("The piñata was façade-thin.", "pinata was facade", ["piñata was façade"]),
        ("It is slow, loud, and dull. Loud!", "slow loud and dull.", ["slow , loud , and dull ."]),
        ("It is slow and loud. Loud!", "slow, and loud", ["slow and loud"]),
        ("<p>It was <b>too</b> long.</p>", "was too long", ["was < b > too < / b > long"]),
        ("We sat, and left.", "0 1 1 0 0 0", ["sat ,"]),
        ("We sat.", {"text": [], "answer_start": []}, []),
    ],
)
def test_passages_that_differ_from_their_text(text, cell, expected):
    assert read((text, cell)) == ([expected], [])


def test_a_hypertext_span_is_the_one_at_its_place_among_the_visible_characters():
    span = {
        "start": "/p[2]/text()[1]",
        "end": "/p[2]/text()[1]",
        "text": "long",
        "globalOffsets": {"start": 5, "end": 9},
    }
    assert read(("<p>Long.</p><p>LONG.</p>", [span])) == ([["LONG"]], [])


def test_words_that_are_all_in_styled_spans_are_refused():
    with pytest.raises(lr.InputError, match=r"line 1: .*every word"):
        read(("We sat", '<span class="off">We</span> <span class="on">sat</span>'))


LINES = ["We sat.", "It was long. Too long.", "We left."]


@pytest.mark.parametrize(
    ("unit", "text", "cell", "expected"),
    [
        ("sentence", LINES, [1], ["It was long . Too long ."]),
        ("sentence", " ".join(LINES), [0, 2], ["We sat .", "Too long ."]),
        ("sentence", " ".join(LINES), 3, ["We left ."]),
        ("sentence", " ".join(LINES), "0, 2-3", ["We sat .", "Too long . We left ."]),
        ("sentence", " ".join(LINES), "0 1 0 0", ["It was long ."]),
        ("sentence", ["We", "sat", ".", "We", "left", "."], [1], ["We left ."]),
        ("word", LINES, "1 4", ["sat .", "long ."]),
        ("word", ["We", "sat", ".", "We", "left", "."], [[3, 5]], ["We left"]),
        ("character", "A b or a c.", [2, 7, 9], ["b", "a", "c"]),
        ("character", "We sat.", [0, 2], ["We"]),
    ],
)
def test_numbers_count_the_rationale_unit(unit, text, cell, expected):
    assert read((text, cell), rationale_unit=unit) == ([expected], [])


def test_runs_of_indices_show_that_two_numbers_are_indices_too():
    assert read((TEXT, [38, 39, 40, 41]), ("A b or a c.", [2, 9]))[0] == [["long"], ["b", "c"]]


def test_the_column_shows_how_line_breaks_were_counted():
    by_chance = ("Hi\r\n\r\nA\r\n\r\nIt was not fun at all.", [[18, 21]])
    assert read(by_chance, ("Hi\r\n\r\nso slow", [[4, 11]]))[0][0] == ["fun"]
    assert read(by_chance, ("Hi\r\n\r\nso slow", [[9, 13]]))[0][0] == ["not"]


def test_bad_cells_are_all_listed_and_a_setting_goes_on_without_them():
    pairs = [(TEXT, "boring"), (TEXT + " Yes.", "long"), ("We sat.", [[0, 99]])]
    with pytest.raises(lr.InputError, match=r"(?s)not in the text.*line 1, line 3\..*--data.skip_bad_rationales true"):
        read(*pairs)
    marked, (warning,) = read(*pairs, skip_bad_rationales=True)
    assert marked == [[], ["long"], []]
    assert warning.endswith("(2): t.jsonl, line 1, line 3.")
