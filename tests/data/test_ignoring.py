"""`ignore`: phrases that no part of the model reads."""

import random
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import transformers

import lightning_rationales as lr
from lightning_rationales.data.ignoring import segment_around, without
from lightning_rationales.records import Example
from tests.corpora import FILLER, read_lines, write_csv
from tests.parts.test_backbones import TINY
from tests.support import read_json

PHRASES = ("Acme", "friday night train", "J. Doe & Co", "Müller's", "第一银行", "No")


def example_of(text, phrases=PHRASES, **fields):
    return Example("a", *segment_around(phrases, text, "en", "test"), **fields)


@pytest.mark.parametrize(
    ("text", "read"),
    [
        ("We rang ACME twice.", "We rang twice."),
        ("Acme's desk (acme) rang Acme.", "desk () rang."),
        ("Acmes and Pacme stay.", "Acmes and Pacme stay."),
        ("The Friday\n  night train left j.doe&co here.", "The left here."),
        ("On friday night we saw MU\u0308LLER’S shop.", "On friday night we saw shop."),
        ("The friday-night train left J. Doe &amp; Co here.", "The left here."),
        ("我去第一银行了。", "我去了。"),
    ],
)
def test_phrases_match_as_whole_words_however_they_are_typed(text, read):
    example = without(PHRASES, example_of(text, query=text))
    assert (example.text, example.query) == (read, read)
    assert example.word_texts() == example_of(read, ()).word_texts()


def test_gold_follows_the_words_that_are_left():
    example = without(PHRASES, example_of("Acme was so Acme slow. It broke.", gold=[(2, 5)]))
    assert example.word_texts(*example.gold[0]) == ["so", "slow"]
    assert example.sentences.tolist() == [[0, 4], [4, 7]]


def template(rng):
    """A text with places for phrases: at the ends of sentences, side by side, and as a whole sentence."""
    words = [*FILLER, "superb", "awful", *["{}"] * 4]
    words.remove("friday")
    sentences = (" ".join(rng.choices(words, k=rng.randint(1, 9))).capitalize() for _ in range(rng.randint(2, 6)))
    return "".join(sentence + rng.choice([". ", ".\n", "! ", "\n"]) for sentence in sentences)


def filled(text, rng):
    return text.format(*(rng.choice([phrase, phrase.upper()]) for phrase in rng.choices(PHRASES, k=99)))


def trained(encoder, backbone, unit, seed, **settings):
    """The templates are always the same, and `seed` chooses their phrases."""
    shapes, names = random.Random(0), random.Random(seed)
    texts = [template(shapes) for _ in range(24)]
    rows = {"text": [filled(text, names) for text in texts], "label": ["a", "b"] * 12}
    rows |= {"query": [filled("Was {} superb", names) for _ in texts], "split": ["train"] * 20 + ["val"] * 4}
    data = lr.TableDataModule(pd.DataFrame(rows), encoder=encoder, unit=unit, ignore=list(PHRASES), test_share=0)
    torch.manual_seed(0)
    settings["sampler"] = None if backbone.has_mask_gradient else lr.Reinforce()
    model = lr.Rationalizer(data.task, encoder, backbone=backbone, position_bias=True, faithfulness=False, **settings)
    return lr.fit(model, data, max_epochs=1, enable_progress_bar=False)


@pytest.mark.parametrize(
    ("kind", "unit"),
    [
        ("Transformer", "sentence"),
        ("GRU", "word"),
        ("NGrams", "word"),
        ("Unitwise", "sentence"),
        ("CrossEncoder", "sentence"),
    ],
)
def test_swapping_one_ignored_phrase_for_another_moves_no_score(kind, unit, encoder):
    def backbone():
        if kind == "CrossEncoder":
            config = transformers.BertConfig(**TINY, num_labels=1)
            transformers.AutoTokenizer.from_pretrained(encoder).save_pretrained("pairs")
            torch.manual_seed(0)
            transformers.BertForSequenceClassification(config).save_pretrained("pairs")
            return lr.CrossEncoder("pairs")
        return getattr(lr, kind)()

    trained(encoder, backbone(), unit, seed=1).save("saved")
    one, other, rng = lr.load("saved"), trained(encoder, backbone(), unit, seed=2), random.Random(3)
    texts = [template(rng) for _ in range(30)]
    ours, theirs = (
        model.explain([filled(text, rng) for text in texts], filled("Was {} awful", rng)) for model in (one, other)
    )
    assert len({item.confidence for item in ours}) > 5
    for item, swapped in zip(ours, theirs, strict=True):
        assert item.scores == swapped.scores
        assert [(u.score, u.selected) for u in item.units] == [(u.score, u.selected) for u in swapped.units]
        assert [span.text for span in item.spans] == [span.text for span in swapped.spans]
        assert all(item.text[span.start : span.end] == span.text for span in item.spans)
        assert "outside" not in (item.note or "")
    assert "rests on nothing" in one.explain("Acme", "Was it")[0].note


def test_a_run_ignores_them_in_its_results_and_ever_after(cli, refusal):
    rng = random.Random(0)
    rows = [
        {"text": f"{name} sent it. It was {rng.choice(FILLER)} {rng.random()}. We sat.", "label": label}
        | {"rationale": "sent it"}
        for name, label in [("Acme Bank", "a"), ("Globex", "b")] * 60
    ]
    quick = ["-c", "table_quick", "--model.encoder=null", "--model.backbone=NGrams", "--model.terms=null"]
    quick += ["--data.source", write_csv(Path("rows.csv"), rows), "--data.test_share=0.4"]
    cli("fit", *quick, "--data.ignore", "[Acme Bank, Globex]", "--run_dir", "run")
    scores = read_json("run/metrics.json")
    assert max(scores["test/accuracy"], scores["test/linear_score"]) < 0.75
    assert lr.load("run").evaluate("rows.csv")["token_f1"] == pytest.approx(scores["test/token_f1"])
    for line in read_lines(Path("run/test_results.jsonl")):
        named, (rationale,) = 2 - (int(line["annotation_id"]) - 1) % 2, line["rationales"]
        assert all(span["start_token"] >= named for span in rationale["hard_rationale_predictions"])
        assert not np.any(rationale["soft_rationale_predictions"][:named])
    cli("audit", "run")

    assert "--data.ignore" in refusal("test", *quick, "--ckpt_path", "run/checkpoints/best.ckpt")
    lr.load("run").save("saved")
    cli("fit", *quick, "--init_from", "saved", "--run_dir", "next")
    assert read_json("next/model/rationalizer.json")["task"]["reading"]["ignore"] == ["Acme Bank", "Globex"]


def test_the_list_is_not_pushed_unless_that_is_allowed(encoder, monkeypatch):
    pushed = []
    monkeypatch.setattr("lightning_rationales.inference.hub.upload", lambda folder, name, *_: pushed.append(name))
    model = trained(encoder, lr.GRU(), "sentence", seed=0)
    with pytest.raises(lr.InputError, match=r"phrases that it ignores.*allow_vocabulary=True"):
        model.push_to_hub("ada/refused")
    model.push_to_hub("ada/allowed", allow_vocabulary=True)
    assert pushed == ["ada/allowed"]


@pytest.mark.parametrize("ignore", ["Acme", [" "], [7]])
def test_what_is_no_list_of_phrases_is_refused(ignore):
    with pytest.raises(lr.InputError, match="list of phrases"):
        lr.TableDataModule("rows.csv", ignore=ignore)
