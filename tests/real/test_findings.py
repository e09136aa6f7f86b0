"""The findings and the calibration, on real tables."""

import csv
import gzip
import random
from pathlib import Path

import pytest

from tests.corpora import write_csv
from tests.support import SHARED, needs_shared, read_json

pytestmark = [pytest.mark.real, needs_shared]
NOTICE = "This story was supplied by the regional desk."
# The recipe without its encoder, whose vectors take minutes.
QUICK = ["-c", "table_quick", "--model.encoder=null", "--model.backbone=NGrams", "--model.faithfulness=false"]


def rows_of(name):
    with gzip.open(SHARED / "data" / "tables" / f"{name}.csv.gz", "rt", encoding="utf-8", newline="") as stream:
        return list(csv.DictReader(stream))


def alarms_on(rows, cli):
    cli("fit", *QUICK, "--data.source", write_csv(Path("table.csv"), rows), "--run_dir", "run")
    return [f for f in read_json("run/findings.json") if f["kind"] in ("shortcut", "collapse", "near_duplicates")]


def test_a_clean_table_raises_no_false_alarm_and_is_calibrated(cli):
    assert alarms_on(rows_of("medical"), cli) == []
    assert read_json("run/metrics.json")["test/ece"] <= 0.08


def test_a_sentence_planted_in_one_class_is_quoted_and_nothing_else(cli):
    rng, rows = random.Random(0), rows_of("news")[:750]
    for row in rows:
        if row["label"] == "sport" and rng.random() < 0.5:
            row["text"] += f" {NOTICE}"
    (finding,) = alarms_on(rows, cli)
    assert finding["kind"] == "shortcut"
    assert f'"{NOTICE}"' in finding["message"]
    assert "'sport'" in finding["message"]
