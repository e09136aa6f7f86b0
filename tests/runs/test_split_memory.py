"""A run is never scored on a row that it trained on."""

import random
import shutil
from pathlib import Path

import pytest

import lightning_rationales as lr
from lightning_rationales.cli.main import main
from tests.corpora import read_lines, table_rows, write_csv

ROWS = [row | {"id": f"row {number}"} for number, row in enumerate(table_rows(120))]
OLD, NEW = ROWS[:100], ROWS[100:]


@pytest.fixture(scope="module")
def run(encoder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("split")
    flags = ["--data.source", write_csv(folder / "old.csv", OLD), "--model.encoder", encoder, "--trainer.max_steps", 1]
    assert main(list(map(str, ["fit", "-c", "table", *flags, "--run_dir", folder / "run"]))) == 0
    return folder / "run"


@pytest.fixture(scope="module")
def splits(run, encoder):
    data = lr.TableDataModule(str(run.parent / "old.csv"), encoder=encoder)
    return {name: {example.id for example in data.examples(name)} for name in ("train", "test")}


def scoring(rows, run):
    stored = ["-c", run / "config.yaml", "--ckpt_path", run / "checkpoints/best.ckpt"]
    return ["test", *stored, "--data.source", write_csv(Path("changed.csv"), rows), "--run_dir", "again"]


@pytest.mark.parametrize("stores_its_split", [True, False])
def test_old_rows_stay_where_they_were(stores_its_split, run, splits, cli):
    run = shutil.copytree(run, Path("run"))
    if not stores_its_split:
        (run / "split.json").unlink()
    rows = random.Random(0).sample(OLD[7:] + NEW, 113)
    shown = cli(*scoring(rows, run)).err
    scored = {line["annotation_id"] for line in read_lines(Path("again/test_results.jsonl"))}
    assert not scored & splits["train"]
    assert scored >= splits["test"] & {row["id"] for row in rows}
    assert f"Only the test split is scored: {len(scored)} of 113 rows" in shown
    assert "lr-cli evaluate" in shown


def test_a_run_with_only_a_hash_refuses_a_table_that_has_changed_in_place(run, refusal):
    run = shutil.copytree(run, Path("run"))
    (run / "split.json").unlink()
    (run / "config.yaml").write_text((run / "config.yaml").read_text().replace("old.csv", "gone.csv"))
    assert "did not store its split" in refusal(*scoring(OLD[1:], run))


def test_a_checkpoint_away_from_its_run_is_not_scored_on_a_split_that_is_drawn_afresh(run, refusal):
    copy = shutil.copy(run / "checkpoints/best.ckpt", ".")
    assert "may be ones that it trained on" in refusal(*scoring(OLD[1:], run), "--ckpt_path", copy)
