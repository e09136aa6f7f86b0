"""The Convex method, its solver, and the recipes that use it."""

import random
import shutil
from pathlib import Path

import pytest
import torch
import transformers
from pytorch_lightning.plugins import MixedPrecision

import lightning_rationales as lr
from lightning_rationales.testing import check_method
from tests.corpora import sentence, write_csv
from tests.support import read_json

QUIET = ["--trainer.enable_progress_bar=false", "--trainer.accelerator=cpu", "--model.faithfulness=false"]
NO_DOWNLOAD = ["--model.encoder=null", "--model.backbone=NGrams", "--model.backbone.size=500"]
MARKS = {"awful": 1.5, "plain": 3.0, "superb": 4.5}


def test_convex_passes_its_checks():
    check_method(lr.Convex(), backbone=[lr.NGrams(size=300), lr.Unitwise()], position_bias=True, priors={"length": 1})


def table(path, row_of, rows=120):
    """Filler, and what `row_of` plants in it. The planted sentence, or the first of several, is the rationale."""
    rng, written = random.Random(0), []
    for _ in range(rows):
        planted, columns = row_of(rng)
        sentences = [*planted, *(sentence(rng).capitalize() for _ in range(5 - len(planted)))]
        rng.shuffle(sentences)
        written.append({"text": "\n\n".join(sentences), "rationale": planted[0]} | columns)
    return write_csv(path, written)


def verdict(rng, number=False, form="It was {} ."):
    word = rng.choice(list(MARKS))
    return [form.format(word)], {"label": MARKS[word] + rng.random() / 10 if number else word}


def asked(rng):
    aspects, words = rng.sample(["music", "acting", "story"], 2), rng.choices(list(MARKS), k=2)
    planted = [f"Its {aspect} seemed {word} ." for aspect, word in zip(aspects, words, strict=True)]
    return planted, {"label": words[0], "query": f"How good is its {aspects[0]}?"}


def chinese(rng):
    word = rng.choice(["很好吃", "太难吃"])
    return [f"这家店的菜{word}。"], {"label": word}


@pytest.fixture
def fit(cli):
    def scores(source, *flags, recipe="table_quick"):
        shutil.rmtree("run", ignore_errors=True)
        cli("fit", "-c", recipe, "--data.source", source, "--run_dir=run", *QUIET, *flags)
        return read_json("run/metrics.json")

    return scores


@pytest.mark.parametrize("row_of", [asked, chinese])
def test_ngrams_alone_find_the_planted_sentence_with_no_download(row_of, fit, tmp_path, monkeypatch):
    monkeypatch.setattr(transformers.AutoTokenizer, "from_pretrained", None)
    scores = fit(table(tmp_path / "rows.csv", row_of), *NO_DOWNLOAD)
    assert (scores["test/accuracy"], scores["test/token_f1"]) == (1, 1)


def test_regression(fit, tmp_path):
    source = table(tmp_path / "rows.csv", lambda rng: verdict(rng, number=True))
    scores = fit(source, *NO_DOWNLOAD, "--data.task_type=regression")
    assert scores["test/mse"] < 0.1 * scores["test/constant_score"]


def test_the_whole_recipe_on_a_tiny_table_reloads_without_its_encoder_or_cache(fit, encoder, tmp_path, monkeypatch):
    shutil.copytree(encoder, "own")
    assert fit(table(tmp_path / "rows.csv", verdict, rows=24), "--model.encoder=own")["test/accuracy"] == 1
    shutil.rmtree("own")
    monkeypatch.setenv("LIGHTNING_RATIONALES_CACHE", "unused")
    (answer,) = lr.load("run/model").explain("We went by train.\n\nIt was superb .")
    assert (answer.label, [span.text for span in answer.spans]) == ("superb", ["It was superb ."])
    assert not Path("unused").exists()


def test_the_sampler_and_the_objective_shape_the_explainer(tmp_path):
    data = lr.TableDataModule(table(tmp_path / "rows.csv", verdict, rows=60), encoder=None, batch_size=8)
    batch = next(iter(data.test_dataloader()))

    def kept(sampler, objective):
        model = lr.Rationalizer(
            data.task, None, sampler, objective, method=lr.Convex(), backbone=lr.NGrams(size=200), head_lr=0.1
        )
        lr.fit(model, data, max_epochs=1, accelerator="cpu", enable_progress_bar=False)
        scores = model.score_units(batch)
        return scores.mean(scores.logits.sigmoid()).mean().item()

    free = kept(lr.GumbelBernoulli(), None)
    assert kept(lr.GumbelBernoulli(), lr.L0(100)) < free - 0.02
    assert kept(lr.Reinforce(), None) != pytest.approx(free, abs=1e-3)


def test_the_overlap_rule_and_a_recipe_of_cross_encoders(fit, encoder, tmp_path):
    source = table(tmp_path / "rows.csv", asked, rows=60)
    assert fit(source, *NO_DOWNLOAD, "-c", "overlap")["test/token_f1"] == 1
    shutil.copytree(encoder, "pairs")
    transformers.AutoModelForSequenceClassification.from_pretrained("pairs", num_labels=1).save_pretrained("pairs")
    models = ["--model.backbone.model=pairs", "--model.predictor_backbone.model=pairs"]
    assert fit(source, "--data=TableDataModule", *models, recipe="fever_quick")["test/token_f1"] == 1
    shutil.rmtree("pairs")
    (answer,) = lr.load("run").explain("We sat.\n\nIts story seemed plain .", "its story?")
    assert [span.text for span in answer.spans] == ["Its story seemed plain ."]


@pytest.mark.parametrize("backs_answer", [False, True])
def test_a_units_score_does_not_know_the_answer_unless_told_to(backs_answer, tmp_path):
    data = lr.TableDataModule(table(tmp_path / "rows.csv", verdict, rows=60), encoder=None, batch_size=8)
    method, backbone = lr.Convex(backs_answer=backs_answer), lr.NGrams(size=200)
    model = lr.Rationalizer(data.task, None, method=method, backbone=backbone, shared_encoder=True)
    trained = lr.fit(model, data, max_epochs=2, accelerator="cpu", enable_progress_bar=False)
    assert model.trainer.global_step == (12 if backs_answer else 1)
    texts = [["We sat in town .", "It was awful .", *[f"It was {word} ."] * 3] for word in ("awful", "superb")]
    agreeing, opposed = (
        [unit.score for unit in item.units] for item in trained.explain(["\n\n".join(text) for text in texts])
    )
    assert (opposed[:2] == pytest.approx(agreeing[:2])) != backs_answer
    assert backs_answer or opposed[1] > opposed[0]


def test_a_query_that_recurs_learns_its_own_evidence(fit, tmp_path):
    def claimed(rng):  # no word of the claim is in its evidence
        claims = rng.sample([("Is it secret?", "Tell nobody ."), ("Does it last?", "Keep forever .")], 2)
        return [evidence for _, evidence in claims], {"label": rng.choice(["yes", "no"]), "query": claims[0][0]}

    source = table(tmp_path / "rows.csv", claimed, rows=80)
    flags = [*NO_DOWNLOAD, "--model.backbone.by_query=true", "--model.budget=1", "--model.terms=Supervision"]
    assert fit(source, *flags)["test/token_f1"] == 1


def test_a_table_past_the_limits_is_refused(refusal, tmp_path, monkeypatch):
    command = [
        "fit",
        "-c",
        "table_quick",
        "--data.source",
        table(tmp_path / "rows.csv", verdict, rows=30),
        *NO_DOWNLOAD,
    ]
    monkeypatch.setattr(lr.Convex, "most_labels", 2)
    assert "at most 2 labels, and there are 3" in refusal(*command)
    monkeypatch.setattr(lr.Convex, "most_rows", 20)
    assert "at most 20 training rows" in refusal(*command)


def test_a_rule_trains_under_a_loss_scaler(tmp_path):
    data = lr.TableDataModule(table(tmp_path / "rows.csv", verdict, rows=30), encoder=None)
    model = lr.Rationalizer(data.task, None, lr.FullText(), method=lr.Convex(), backbone=lr.NGrams(size=200))
    plugin = MixedPrecision("16-mixed", "cpu", torch.amp.GradScaler("cpu"))
    trained = lr.fit(model, data, max_epochs=1, accelerator="cpu", plugins=[plugin], enable_progress_bar=False)
    assert trained.explain("It was superb .")[0].label == "superb"


def test_gold_is_solved_for_with_several_labels(fit, tmp_path):
    def with_an_aside(rng):  # what is marked is not what tells the labels
        words = rng.sample(list(MARKS), rng.randint(1, 2))
        return ["Mark this aside .", *(f"It was {word} ." for word in words)], {"label": "|".join(words)}

    flags = [*NO_DOWNLOAD, "--data.task_type=multilabel", "--model.budget=1", "--model.terms=Supervision"]
    source = table(tmp_path / "rows.csv", with_an_aside, rows=60)
    assert (
        fit(source, *flags)["val/token_recall"]
        > fit(source, *flags, "--model.method.gold_penalty=null")["val/token_recall"] + 0.5
    )


def test_a_backbone_that_learns_is_refused(tiny, refusal):
    assert "--model.method Joint" in refusal("fit", *tiny, "--model.method=Convex")
