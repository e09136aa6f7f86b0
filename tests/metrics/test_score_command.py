import gzip
import json
import math
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.corpora import read_lines, write_lines
from tests.support import flattened, read_json


@pytest.fixture
def results(finished_run):
    return read_lines(finished_run / "test_results.jsonl")


def arguments(data, lines):
    return ["score", "--data_dir", data, "--split", "test", "--results", write_lines(Path("results.jsonl"), lines)]


def test_a_runs_metrics_equal_the_scorers(finished_run, reviews, results, cli):
    scored = json.loads(cli(*arguments(reviews, results), "--iou_thresholds", 0.1, 0.5).out)
    task, tokens = scored["classification_scores"], scored["token_prf"]
    expected = {
        "task_f1": task["prf"]["weighted avg"]["f1-score"],
        "task_f1_macro": task["prf"]["macro avg"]["f1-score"],
        **{name: task[name] for name in ("accuracy", "comprehensiveness", "sufficiency")},
        "iou_f1_0.1": scored["iou_scores"][0]["macro"]["f1"],
        "iou_f1": scored["iou_scores"][1]["macro"]["f1"],
        "token_f1": tokens["instance_micro"]["f1"],
        "token_precision": tokens["instance_micro"]["p"],
        "token_recall": tokens["instance_micro"]["r"],
        "token_f1_macro": tokens["instance_macro"]["f1"],
        "auprc": scored["token_soft_metrics"]["auprc"],
    }
    metrics = read_json(finished_run / "metrics.json")
    assert {name: metrics[f"test/{name}"] for name in expected} == pytest.approx(expected, abs=1e-12)
    assert len(task["comprehensiveness_aopc_points"]) == 5


def test_archives_gzipped_results_and_run_configs_score_the_same(finished_run, reviews, results, cli):
    expected = cli(*arguments(reviews, results)).out
    Path("results.jsonl.gz").write_bytes(gzip.compress(Path("results.jsonl").read_bytes()))
    for data in (shutil.make_archive("data", "gztar", reviews), finished_run / "config.yaml"):
        assert cli("score", "--data_dir", data, "--split", "test", "--results", "results.jsonl.gz").out == expected


@pytest.mark.parametrize("emptied", [1, 11])
def test_lines_without_spans_are_still_scored(emptied, reviews, results, cli):
    for line, gold in zip(results, read_lines(reviews / "test.jsonl"), strict=True):
        line["rationales"][0]["hard_rationale_predictions"] = gold["evidences"][0]
    for line in results[:emptied]:
        line["rationales"][0]["hard_rationale_predictions"] = []
    scored = json.loads(cli(*arguments(reviews, results)).out)
    assert scored["token_prf"]["instance_micro"]["r"] == pytest.approx(1 - emptied / 11)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda lines: lines.pop(), "no line for 1 examples"),
        (lambda lines: lines[1].update(annotation_id="other"), "line 2: the annotation_id 'other' is not in"),
        (lambda lines: lines[1].pop("rationales"), "line 2: the field 'rationales' is missing"),
        (lambda lines: lines[1]["rationales"][0]["soft_rationale_predictions"].pop(), "line 2: soft_rationale"),
        (lambda lines: lines[1]["rationales"][0]["hard_rationale_predictions"][0].update(end_token=999), "past the"),
    ],
)
def test_bad_results_are_refused(spoil, cause, reviews, results, refusal):
    spoil(results)
    assert cause in refusal(*arguments(reviews, results))


def test_rationales_alone_need_a_line_for_every_example(reviews, results, cli, refusal):
    lines = [{key: line[key] for key in ("annotation_id", "rationales")} for line in results]
    assert "token_prf" in cli(*arguments(reviews, lines)).out
    assert "no line for 7 examples of the test split, such as ['test_4'," in refusal(*arguments(reviews, lines[:4]))


def test_rationales_in_another_examples_document_are_refused(finished_run, reviews, results, refusal):
    results[1]["rationales"], results[2]["rationales"] = results[2]["rationales"], results[1]["rationales"]
    for data in (reviews, finished_run / "config.yaml"):
        said = refusal(*arguments(data, results))
        assert "2 lines name another example's document" in said
        assert "line 3: 'test_2'" in said


@pytest.mark.parametrize("target", ["results.jsonl", "data/../data/test.jsonl"])
def test_the_score_file_never_replaces_an_input(target, reviews, results, cli, refusal):
    command = arguments(shutil.copytree(reviews, "data"), results)
    before = Path(target).read_bytes()
    assert "would replace" in refusal(*command, "--score_file", target)
    assert Path(target).read_bytes() == before
    Path("scores.json").write_text("{}")
    assert json.loads(cli(*command, "--score_file", "scores.json").out) == read_json("scores.json")


def test_importing_help_and_scoring_do_not_load_torch(reviews, results):
    script = f"""
import contextlib, sys
from lightning_rationales.cli.main import main
with contextlib.suppress(SystemExit):
    main(["--help"])
assert main({list(map(str, arguments(reviews, results)))}) == 0
sys.exit("torch" in sys.modules)"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


@pytest.mark.parametrize("change", ["letter case", "logits"])
def test_other_spellings_of_labels_and_scores_score_the_same(change, reviews, results, cli):
    expected = flattened(json.loads(cli(*arguments(reviews, results)).out))

    def as_logits(record):
        is_scores = record.keys() == {"NEG", "POS"}
        return {label: math.log(score) + 0.3 for label, score in record.items()} if is_scores else record

    text = json.dumps(results)
    changed = json.loads(text, object_hook=as_logits) if change == "logits" else json.loads(text.replace("NEG", "neg"))
    assert flattened(json.loads(cli(*arguments(reviews, changed)).out)) == pytest.approx(expected, abs=1e-6)


def test_an_answer_that_the_data_never_has_is_named(reviews, results, cli):
    changed = json.loads(json.dumps(results).replace("NEG", "LABEL_0").replace("POS", "LABEL_1"))
    assert "LABEL_" in cli(*arguments(reviews, changed)).err
