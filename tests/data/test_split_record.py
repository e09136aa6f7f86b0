"""A split that is kept while its data changes."""

import json
import random
from pathlib import Path

import pandas as pd
import pytest

import lightning_rationales as lr
from lightning_rationales.data.modules import base
from tests.corpora import table_rows, write_reviews

ROWS = table_rows(160)


@pytest.fixture
def table(encoder):
    def table(rows, earlier=None, **settings):
        data = lr.TableDataModule(pd.DataFrame(rows), encoder=encoder, **settings)
        if earlier:
            data.keep_split(json.loads(json.dumps(earlier.split_record())))
        return data

    return table


def splits(data):
    return {(example.text, example.query): split for split in data.summary.splits for example in data.examples(split)}


def texts_in(data, split):
    return [example.text for example in data.examples(split)]


def test_a_fresh_split_is_that_of_the_first_release(table):
    data = table(ROWS[:40])
    assert {split: [int(e.id) for e in data.examples(split)] for split in ("val", "test")} == {
        "val": [6, 7, 19, 37],
        "test": [3, 17, 31, 35],
    }


@pytest.mark.parametrize("seed", range(3))
def test_old_rows_stay_whatever_is_added_removed_reordered_or_relabelled(seed, table):
    rng, first = random.Random(seed), table(ROWS[:100])
    rows = [row | {"label": rng.choice(["NEG", "POS"])} for row in rng.sample(ROWS[:100], 90)] + ROWS[100:]
    rng.shuffle(rows)
    second = table(rows, first, seed=seed)
    before, after = splits(first), splits(second)
    assert all(after[key] == before[key] for key in before.keys() & after.keys())
    assert {after[key] for key in after.keys() - before.keys()} == {"train", "val", "test"}
    assert "90 rows are where they were, 60 are new, and 10 are gone" in second.summary.notes[-1]
    assert after != splits(table(rows, seed=seed))


def test_the_record_holds_no_text_and_remembers_rows_that_are_gone(table):
    first = table(ROWS[:60])
    assert "Seat" not in json.dumps(first.split_record())
    third = table(ROWS[:60], table(ROWS[40:], first), seed=1)
    assert splits(third) == splits(first)


def test_a_trained_text_or_group_is_never_held_out(table):
    rows = [row | {"group": f"g{n}"} for n, row in enumerate(ROWS[:40])]
    first = table(rows)
    trained, tested = (next(row for row in rows if row["text"] in texts_in(first, s)) for s in ("train", "test"))
    tested["group"] = trained["group"]
    rows.remove(trained)
    relatives = [trained | {"text": trained["text"].upper(), "group": ""}, trained | {"text": "A new one."}]
    second = table([row | {"split": "test"} for row in rows + relatives], first)
    assert {row["text"] for row in [*relatives, tested]} | set(texts_in(first, "train")[1:]) <= {
        *texts_in(second, "train")
    }
    assert "Moved to train" in second.summary.warnings[0]
    assert "overrules the source's" in second.summary.warnings[1]


def test_new_rows_follow_the_split_column_and_overlaps_that_were_there_stay(table):
    names = ("train", "train", "train", "val", "test")
    rows = [row | {"split": names[n % 5], "query": "why"} for n, row in enumerate(ROWS[:40])]
    rows.append(rows[0] | {"split": "test", "query": "when"})
    first = table(rows)
    second = table([*rows, ROWS[40] | {"split": "test"}, ROWS[41]], first)
    assert splits(second) == splits(first) | {(ROWS[40]["text"], ""): "test", (ROWS[41]["text"], ""): "train"}
    assert second.summary.warnings == []


def test_unchanged_data_is_not_encoded_again(table, monkeypatch):
    first = table(ROWS[:40])
    expected = splits(first)
    monkeypatch.setattr(base, "write_cache", None)
    assert splits(table(ROWS[:40], first)) == expected


def test_any_data_module_keeps_its_split(encoder):
    folder = write_reviews(Path("reviews"), (8, 4, 4), before=(2, 4))
    first = lr.MoviesDataModule(folder, encoder=encoder)
    record, expected = first.split_record(), splits(first)
    with (folder / "test.jsonl").open("a") as stream:
        stream.write((folder / "train.jsonl").read_text().splitlines()[0])
    second = lr.MoviesDataModule(folder, encoder=encoder)
    assert len(second.split("test")) == 5
    second.keep_split(record)
    assert (len(second.split("test")), splits(second)) == (4, expected)


@pytest.mark.parametrize(("record", "cause"), [({"format_version": 1}, "damaged"), ({"format_version": 9}, "Upgrade")])
def test_a_record_that_cannot_be_read_is_refused(record, cause, table):
    with pytest.raises(lr.InputError, match=cause):
        table(ROWS[:40]).keep_split(record)
