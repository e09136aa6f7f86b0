"""A split that is kept while its data changes."""

import json
import random
import re
from pathlib import Path

import pandas as pd
import pytest

import lightning_rationales as lr
from lightning_rationales.data.modules import base
from lightning_rationales.data.near_copies import families, sketch
from lightning_rationales.data.split_record import Content, _as_typed
from tests.corpora import table_rows, write_csv, write_reviews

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


def distinct_rows(count):
    rng = random.Random(0)
    texts = (" ".join(f"w{rng.randrange(500)}" for _ in range(rng.randint(8, 200))) for _ in range(count))
    return [{"text": f'It\'s "{n}" - {text} & so on...', "label": "ab"[n % 2]} for n, text in enumerate(texts)]


def homes(data):
    """For each of the `distinct_rows`, the splits of its copies."""
    found = {}
    for (text, _), split in splits(data).items():
        found.setdefault(re.search(r"\d+", text)[0], set()).add(split)
    return found


EDITS = [
    lambda text, n: f"{text} Kind regards, Ann Lee, Customer Care. Sent from my phone.",
    lambda text, n: f"Fwd: {text} Ticket t{n}",
    lambda text, n: " ".join(word for at, word in enumerate(text.split()) if at % 15 != 14),
]


def test_near_copies_share_a_split_in_any_order(table):
    rows = distinct_rows(60)
    copies = [row | {"text": edit(row["text"], n)} for edit in EDITS for n, row in enumerate(rows)]
    data = table(rows + copies)
    assert sorted(map(len, homes(data).values())) == [1] * 60
    assert 0.05 < len(data.split("test")) / 240 < 0.15
    assert splits(table(copies[::-1] + rows)) == splits(data)
    assert max(map(len, homes(table(rows + copies, allow_overlap=True)).values())) > 1
    first = table(rows)
    assert homes(table(rows + copies, first)) == homes(first)
    assert homes(table(copies, table(rows[:30], first))) == homes(first)  # the originals are only in the record


def test_copies_are_found_among_texts_of_stock_sentences():
    texts = [example.text for example in lr.DemoDataModule(encoder=None, train_size=300).examples("train")]
    family = families([sketch(text) for text in (*texts, *(f"<p>{text}</p> Sent from my phone" for text in texts))])
    assert (family[:300] == family[300:]).mean() > 0.97
    assert len(set(family[:300])) > 290


def test_given_splits_with_many_near_copies_are_refused(table):
    rows = [row | {"split": "train" if n < 40 else "test", "query": "Why?"} for n, row in enumerate(distinct_rows(80))]
    copies = [row | {"text": EDITS[0](row["text"], 0), "split": "test"} for row in rows[:10]]
    with pytest.raises(lr.InputError, match=r"10 of the 50 rows in test are near copies.*allow_overlap"):
        table(rows + copies).prepare_data()
    assert len(table(rows + copies, allow_overlap=True).split("test")) == 50
    assert len(table(rows + copies[:1]).split("test")) == 41
    assert len(table(rows + [row | {"query": "When?"} for row in copies]).split("test")) == 50


def test_near_copies_do_not_chain_a_few_groups_into_one(table):
    rows = [row | {"group": n % 4, "label": "ab"[n % 3 > 0]} for n, row in enumerate(distinct_rows(40))]
    rows += [row | {"text": row["text"] + " Thanks.", "group": row["group"] + 1} for row in rows[:3]]
    assert set(splits(table(rows)).values()) == {"train", "val", "test"}


def test_rows_from_one_template_are_still_split(table):
    template = distinct_rows(1)[0]["text"]
    rows = [{"text": f"{template} Seat {n}.", "label": "ab"[n % 2]} for n in range(40)] + distinct_rows(80)[1:]
    assert {split for (text, _), split in splits(table(rows)).items() if "Seat" in text} == {"train", "val", "test"}


@pytest.mark.parametrize(
    "retyped",
    [
        {"'": "’", ' "': " “", '" ': "” "},
        {" - ": "—", "...": "…", "&": "&amp;"},
        {"'": " ' ", "It": "ＩＴ", "...": "", " w": "\u00a0w"},
    ],
)
def test_a_retyped_row_is_the_same_row(retyped, table):
    rows = distinct_rows(40)
    first = table(rows)
    for old, new in retyped.items():
        rows = [row | {"text": row["text"].replace(old, new)} for row in rows]
    assert homes(table(rows, first, seed=3)) == homes(first)


def test_signs_and_faces_are_not_typography():
    texts = ["It is 1.5", "It is 15", "It is -15", "It is 15 :)", "It is 15 :("]
    assert len({Content.of(text) for text in texts}) == len(texts)


def test_a_record_of_format_1_knows_its_rows_also_with_curly_quotes(table):
    rows = distinct_rows(40)
    before = {name: rows[start::3] for start, name in enumerate(("train", "val", "test"))}
    hashes = {name: [" ".join(Content.of(r["text"], form=_as_typed)) for r in own] for name, own in before.items()}
    for quote in "'’":
        data = table([row | {"text": row["text"].replace("'", quote)} for row in rows])
        data.keep_split({"format_version": 1, "splits": hashes})
        assert homes(data) == {str(n): {("train", "val", "test")[n % 3]} for n in range(40)}


def labels(data):
    return sorted((e.text, e.label, split) for split in data.summary.splits for e in data.examples(split))


@pytest.mark.parametrize("name", ["train_corrections.csv", "train-fixed.csv", None])
def test_a_correction_replaces_its_row_and_keeps_its_split(name):
    rows = [row | {"id": n} for n, row in enumerate(distinct_rows(41))]
    Path("data").mkdir()
    for split, own in (("train", rows[:30]), ("val", rows[30:35]), ("test", rows[35:40])):
        write_csv(Path(f"data/{split}.csv"), own)
    expected = [(text, "c" if '"3' in text else label, split) for text, label, split in labels(tabled("data"))]
    fixes = [row | {"label": "c", "id": 7} for row in rows if '"3' in row["text"] or row["id"] == 40]
    if name:
        write_csv(Path("data", name), fixes)
    data = tabled("data", corrections=None if name else pd.DataFrame(fixes))
    assert labels(data) == sorted([*expected, (rows[40]["text"], "c", "train")])
    assert not any("two labels" in warning for warning in data.summary.warnings)


def tabled(source, **settings):
    return lr.TableDataModule(source, encoder=None, **settings)


def test_a_labelled_table_that_would_not_be_read_is_refused():
    Path("data").mkdir()
    write_csv(Path("data/train.csv"), ROWS[:40])
    write_csv(Path("data/unlabelled.csv"), [{"text": "Not yet."}])
    Path("data/dataset_info.json").write_text('{"version": 1}')
    assert len(labels(tabled("data"))) == 40
    Path("data/export.json").write_text(json.dumps(ROWS[40:50]))
    with pytest.raises(lr.InputError, match=r"export\.json is not named.*train_export\.json"):
        labels(tabled("data"))


def test_whole_documents_are_read_unless_a_window_is_chosen(encoder):
    folder = write_reviews(Path("reviews"), (8, 4, 4), before=(20, 30), after=(0, 0))

    def gold_read(**settings):
        data = lr.EraserDataModule(folder, encoder=encoder, max_length=32, **settings)
        return data.summary.splits["train"].counts["gold_words_read"]

    assert (gold_read(), gold_read(window="head"), gold_read(max_sentences=3)) == (40, 0, 0)
