"""Each notation of a rationale cell."""

import json
from pathlib import Path

import pytest

import lightning_rationales as lr
from tests.corpora import table_rows, write_lines

TEXT = 'We sat. It\'s slow, loud; and "dull" & long. We left.'
HAPPY = "🙂🙂 We sat.\nIt was long."


def read(*pairs):
    """The marked words of each (text, cell), and the warnings."""
    rows = [{"text": text, "label": "NEG", "rationale": cell} for text, cell in pairs] + table_rows(12)
    corpus = lr.TableDataModule(write_lines(Path("t.jsonl"), rows)).read()
    examples = [example for _, example in corpus.examples][: len(pairs)]
    return [[" ".join(e.word_texts(*span)) for span in e.gold] for e in examples], corpus.warnings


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
    "cell", [[0, 0, 1, 1], [[1, 0, 1, 1], [0, 0, 1, 0], [0, 1, 1, 1]], ["O", "O", "B-CUE", "I-CUE"], "[0 0 1 1]"]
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
        ([(TEXT, [[1, 2]])], [["We"]], "cut a word"),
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
