import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch
from safetensors.torch import load_file

import lightning_rationales as lr
from tests.corpora import read_lines, table_rows, write_csv
from tests.released.test_formats import restored
from tests.support import read_json

FROZEN = [f"--model.{name}_lr=0" for name in ("explainer", "predictor", "head", "embedding")]
NGRAMS = ["-c", "table_quick", "--model.encoder=null", "--model.backbone=NGrams", "--model.faithfulness=false"]
NGRAMS += ["--model.backbone.size=150", "--trainer.enable_progress_bar=false"]


def rows_about(words, count, first_seat):
    """Rows in which one word gives the label."""
    return [
        {"text": f"We sat in town. It was {word}. Seat {first_seat + n} was ours.", "label": label}
        for n, (word, label) in enumerate(list(words.items()) * count)
    ]


def trained_rows(run):
    return set(read_json(Path(run, "split.json"))["splits"]["train"])


def held_out_rows(run):
    splits = read_json(Path(run, "split.json"))["splits"]
    return {*splits["val"], *splits["test"]}


def test_it_starts_from_the_weights_and_keeps_the_split(table_run, cli):
    rows = [{"review": row["text"], "verdict": row["label"].lower()} for row in table_rows(100)]
    source = write_csv(Path("more.csv"), rows[::-1])
    settings = ["--data.source", source, "--data.seed", 5, "--trainer.max_epochs", 1, *FROZEN]
    cli("fit", "--init_from", table_run, *settings, "--run_dir", "next")
    torch.testing.assert_close(*(load_file(Path(run, "model/model.safetensors")) for run in (table_run, "next")))
    assert lr.load("next").labels == ("NEG", "POS")
    assert trained_rows(table_run) < trained_rows("next")
    assert held_out_rows(table_run) < held_out_rows("next")
    assert torch.load("next/checkpoints/last.ckpt")["epoch"] == 0

    cli("test", "-c", "next/config.yaml", "--ckpt_path", "next/checkpoints/best.ckpt", "--run_dir", "again")
    assert read_json("again/metrics.json")["test/ece"] == read_json("next/metrics.json")["test/ece"]
    cli("score", "--results", "next/test_results.jsonl", "--data_dir", "next/config.yaml", "--split", "test")


def test_old_classes_keep_their_weights_beside_a_new_one(table_run, encoder, caplog):
    frame = pd.DataFrame(rows_about({"superb": "POS", "friday": "ANOTHER"}, 10, 500))
    data = lr.TableDataModule(frame, encoder=encoder)
    rates = dict.fromkeys(("explainer_lr", "predictor_lr", "head_lr"), 0)
    model = lr.Rationalizer(data.task, encoder, pooling="mean", predictor_pooling="mean", **rates)
    earlier = lr.load(table_run)
    trained = lr.fit(model, data, init_from=earlier, only_new_rows=True, max_epochs=1, enable_progress_bar=False)
    assert trained.labels == ("ANOTHER", "NEG", "POS")
    torch.testing.assert_close(trained._model.predictor.head.weight[1:], earlier._model.predictor.head.weight)
    assert trained.explain(frame)[0].spans == earlier.explain(frame)[0].spans
    assert "No training row has the classes ['NEG']" in caplog.text


@pytest.mark.parametrize("filler", [0, 200], ids=["with room", "with a full vocabulary"])
def test_ngrams_learn_new_words_and_classes_from_the_corrections_alone(filler, cli):
    old = rows_about({"superb": "POS", "awful": "NEG", "lovely": "POS", "dull": "NEG"}, 12, 0)
    for number in range(2 * filler):
        old[number % len(old)]["text"] += f" w{number // 2}"
    new = rows_about({"superb": "POS", "awful": "NEG", "cancelled": "OFF"}, 10, 500)
    cli("fit", *NGRAMS, "--data.source", write_csv(Path("old.csv"), old), "--run_dir", "first")
    assert bool(lr.load("first")._model.predictor.encoder.idf.all()) == bool(filler)
    lr.load("first").save("saved")
    onward = ["--init_from", "saved", "--only_new_rows=true", "--run_dir", "next"]
    cli("fit", *NGRAMS, "--data.source", write_csv(Path("new.csv"), new), *onward)
    unseen = rows_about({"lovely": "POS", "dull": "NEG", "cancelled": "OFF"}, 1, 900)
    assert lr.load("next").evaluate(unseen)["accuracy"] == 1


def test_the_correction_loop_trains_on_the_old_rows_and_the_new(cli, refusal, monkeypatch):
    old = rows_about({"superb": "POS", "awful": "NEG", "odd": "POS"}, 12, 0)
    cli("fit", *NGRAMS, "--data.source", write_csv(Path("old.csv"), old), "--run_dir", "first")
    fixes = write_csv(Path("fixes.csv"), [row | {"label": "NEG"} for row in old if "odd" in row["text"]])
    cli("fit", "--init_from", "first", "--data.source", fixes, "--run_dir", "second")
    more = write_csv(Path("more.csv"), rows_about({"cancelled": "OFF"}, 12, 500))
    cli("fit", "--init_from", "second", "--data.corrections", more, "--run_dir", "third")
    assert trained_rows("first") == trained_rows("second") < trained_rows("third")
    unseen = rows_about({"superb": "POS", "awful": "NEG", "odd": "NEG", "cancelled": "OFF"}, 1, 900)
    assert lr.load("third").evaluate(unseen)["accuracy"] == 1
    cli("test", "-c", "third/config.yaml", "--ckpt_path", "best", "--run_dir", "again")
    assert read_lines(Path("again/test_results.jsonl")) == read_lines(Path("third/test_results.jsonl"))

    lr.load("first").save("saved")
    onward = ["fit", *NGRAMS, "--init_from", "saved", "--run_dir", "next", "--data.source"]
    assert "lacks most of the rows" in refusal(*onward, more)
    grown = write_csv(Path("grown.csv"), rows_about({"dull": "NEG"}, 20, 100) + old)
    with monkeypatch.context() as elsewhere:
        elsewhere.setenv("LIGHTNING_RATIONALES_CACHE", "another user")
        assert "has no record" in (message := refusal(*onward, grown))
        assert "--only_new_rows" in message
    cli(*onward, grown)
    assert not trained_rows("first") & held_out_rows("next")


def test_texts_of_one_sentence_are_refused_unless_words_are_selected(cli, refusal):
    rows = [{"text": f"Seat {n} was {word}.", "label": word} for n, word in enumerate(["superb", "awful"] * 15)]
    arguments = ["fit", *NGRAMS, "--data.source", write_csv(Path("short.csv"), rows), "--run_dir", "run"]
    assert "--data.unit word" in refusal(*arguments)
    cli(*arguments, "--data.unit", "word")
    assert read_json("run/metrics.json")["test/selected"] < 0.6


def test_several_labels_go_on_with_one_more():
    def fit(words, first_seat, **options):
        data = lr.TableDataModule(pd.DataFrame(rows_about(words, 12, first_seat)), encoder=None, task_type="multilabel")
        model = lr.Rationalizer(data.task, None, backbone=lr.NGrams(size=100), method=lr.Convex(), shared_encoder=True)
        return lr.fit(model, data, max_epochs=1, enable_progress_bar=False, **options)

    first = fit({"superb": "good", "lovely": "good", "long": "long", "plain": ""}, 0)
    onward = fit(
        {"superb": "good", "long": "long", "cold": "cold", "plain": ""}, 500, init_from=first, only_new_rows=True
    )
    results = onward.explain(pd.DataFrame(rows_about({"lovely": "", "cold": "", "plain": ""}, 1, 900)))
    assert [item.label for item in results] == [("good",), ("cold",), ()]


@pytest.mark.parametrize("name", ["shared_encoder", "regressor"])
def test_it_goes_on_from_a_released_run(name, cli):
    run = restored(f"format_1/{name}")
    source = "numbers.csv" if name == "regressor" else "classes.csv"
    rows = pd.read_csv(Path(__file__).parents[1] / "released/format_1" / source)
    rows.iloc[:4:-1].to_csv("fewer.csv", index=False)
    shown = cli("fit", "--init_from", run, "--data.source", "fewer.csv", *FROZEN, "--run_dir", "next")
    assert "The run's split is kept: 35 rows are where they were" in shown.err
    before, after = (lr.load(folder).explain(rows).to_frame() for folder in (run, "next"))
    pd.testing.assert_frame_equal(before[["label", "spans"]], after[["label", "spans"]])


def test_what_cannot_go_on_is_refused(table_run, encoder_of, refusal):
    def cause(*flags, source=table_run):
        message = refusal("fit", "-c", table_run / "config.yaml", "--init_from", source, *flags, "--run_dir", "next")
        assert not Path("next").exists()
        return message

    assert "predicts with Transformer(), and this model with GRU" in cause("--model.backbone", "GRU")
    assert "differs in size" in cause("--model.encoder", encoder_of("roberta"))
    assert "another encoder" in cause("--model.encoder=null")
    assert "is a file" in cause(source=table_run / "checkpoints/best.ckpt")
    numbers = write_csv(Path("numbers.csv"), [{"review": f"Seat {n}.", "verdict": n / 7} for n in range(30)])
    assert "task_type" in cause("--data.source", numbers, "--data.task_type", "regression")
    run = shutil.copytree(table_run, "copy")
    record = read_json(Path(run, "split.json"))
    record["splits"] = {"train": [row for rows in record["splits"].values() for row in rows]}
    Path(run, "split.json").write_text(json.dumps(record | {"cache_key": ""}))
    assert "no val examples once its rows are where" in cause(source=run)


def test_a_checkpoint_never_trains_at_a_rate_of_zero_in_silence(tiny, cli, refusal):
    cli("fit", *tiny, "--model.lr_schedule", "linear", "--trainer.max_epochs", 1, "--run_dir", "first")
    onward = ["fit", *tiny, "--ckpt_path", "first/checkpoints/last.ckpt", "--run_dir"]
    assert "--init_from" in refusal(*onward, "constant")
    linear = ["--model.lr_schedule", "linear"]
    assert "rate of 0" in refusal(*onward, "fewer steps", *linear, "--data.batch_size", 48)
    shown = cli(*onward, "longer", *linear, "--data.batch_size", 12).err
    assert "has reached a learning rate of 0" in shown
    assert "brings its own learning rates" in refusal(*onward, "other rate", *linear, "--model.head_lr", 0.5)
    assert "learning rate" not in cli(*onward, "same", *linear).err


def test_a_model_that_is_made_again_for_a_new_class_keeps_its_optimiser(table_run, encoder):
    data = lr.TableDataModule(pd.DataFrame(rows_about({"superb": "POS", "friday": "NEW"}, 10, 500)), encoder=encoder)
    model = lr.Rationalizer(data.task, encoder, pooling="mean", optimizer=torch.optim.SGD)
    lr.fit(
        model, data, run_dir="next", init_from=table_run, only_new_rows=True, max_epochs=1, enable_progress_bar=False
    )
    (state,) = torch.load("next/checkpoints/last.ckpt")["optimizer_states"]
    assert "momentum" in state["param_groups"][0]
