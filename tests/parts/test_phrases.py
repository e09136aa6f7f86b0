"""`phrases_quick`, on texts of filler in which known words decide the label."""

import random
from pathlib import Path

import pytest
import torch

import lightning_rationales as lr
from lightning_rationales.data.batching import collate
from lightning_rationales.data.encoding import encode
from lightning_rationales.data.text import segment
from lightning_rationales.data.vocabulary import Vocabulary
from lightning_rationales.methods.convex.phrases import _in_phrases, _loss_of_texts
from lightning_rationales.network.settings import Settings
from lightning_rationales.players.targets import target_for
from lightning_rationales.records import Reading
from tests.corpora import write_lines
from tests.support import read_json

FILLER = ["the", "film", "was", "shown", "in", "on", "we", "went", "by", "and", "sat"]
CUES = ["awful", "superb", "train"]
MIXED = "we sat and the film was awful and we went in on the superb film by the film"
EXACT_WORDS = ["--model.encoder=null", "--model.backbone=NGrams"]  # a tiny random encoder tells words apart poorly


def table(label_of, counts=(1,), marked=None):
    """Each text has some of the cues. With `marked`, that word is in every text, and is its gold."""
    rng, rows = random.Random(0), []
    for number in range(150):
        words, cues = rng.choices(FILLER, k=rng.randint(9, 14)), rng.sample(CUES, rng.choice(counts))
        for word in [*cues, *filter(None, [marked])]:
            words.insert(rng.randint(0, len(words)), word)
        text = " ".join(words)
        row = {"text": text, "label": label_of(cues), "split": ("train", "train", "train", "val", "test")[number % 5]}
        rows.append(row | ({"rationale": [[text.index(marked), text.index(marked) + len(marked)]]} if marked else {}))
    return write_lines(Path("table.jsonl"), rows)


@pytest.fixture
def fit(cli, encoder):
    def call(source, *flags):
        arguments = ["-c", "phrases_quick", "--data.source", source, "--model.encoder", encoder, "--run_dir", "run"]
        cli("fit", *arguments, *flags)
        return lr.load("run"), read_json("run/metrics.json")

    return call


def words_of(result):
    return {word for span in result.spans for word in span.text.split()}


def test_the_words_that_decide_are_selected_whatever_the_answer(fit):
    model, scores = fit(table(lambda cues: cues[0]), *EXACT_WORDS)
    assert scores["test/accuracy"] == 1
    units = sorted(model.explain(MIXED)[0].units, key=lambda unit: -unit.score)
    assert {unit.text for unit in units[:2] if unit.selected} == {"awful", "superb"}


def test_with_supervision_the_marked_words_are_selected(fit):
    flags = ["--model.terms=Supervision", "--model.method.gold_penalty=0.1"]  # the random encoder's states are faint
    _, scores = fit(table(lambda cues: cues[0], marked="friday"), *flags)
    assert scores["test/token_f1"] > 0.95


def test_each_of_several_labels_has_its_own_words(fit):
    model, scores = fit(table(sorted, counts=(1, 2)), *EXACT_WORDS, "--model.length.share=0.04")
    assert scores["test/task_f1_micro"] > 0.95
    result = model.explain(MIXED)[0]
    for label, other in (("awful", "superb"), ("superb", "awful")):
        shown = " ".join(span.text for span in result.spans if span.label == label)
        assert label in shown
        assert other not in shown


def test_a_number_rests_on_the_words_that_move_it(fit):
    values = {"awful": 1.5, "superb": 4.5, "train": 3.0}
    model, scores = fit(table(lambda cues: values[cues[0]]), *EXACT_WORDS, "--model.length.share=0.06")
    assert scores["test/mse"] < 0.2
    for cue in ("awful", "superb"):
        assert cue in words_of(model.explain(f"we sat and the film was {cue} and we went in")[0])


def test_a_texts_logit_is_the_soft_maximum_over_its_own_words():
    target = target_for(lr.Task(("a", "b", "c")), Settings())
    evidence, sizes, labels = 40 * torch.randn(9, 3), [4, 1, 4], [2, 0, 1]
    targets = [[word == 0, label] for size, label in zip(sizes, labels, strict=True) for word in range(size)]
    logits = torch.stack([words.logsumexp(0) for words in evidence.split(sizes)])
    expected = torch.nn.functional.cross_entropy(logits, torch.tensor(labels), reduction="none")
    torch.testing.assert_close(
        _loss_of_texts(target)(evidence, torch.tensor(targets).double()), expected, atol=1e-4, rtol=0
    )


def test_a_word_lifts_the_next_in_its_sentence_and_punctuation_never_leads():
    example = lr.Example(0, *segment("It was not good. We left! Sad"))
    batch = collate([encode(example, Vocabulary.of_encoder(None), Reading("word"))], ["label"], [0])
    logits = torch.tensor([[0.0, 0, 10, 0, 20, 0, 10, 10, 0]])
    torch.testing.assert_close(_in_phrases(logits, batch), torch.tensor([[0.0, 0, 7, 3, 0, 0, 7, 7, 0]]))


@pytest.mark.parametrize("flag", ["--model.objective=KLPrior", "--model.terms=Continuity"])
def test_what_only_steps_could_learn_from_is_refused(flag, encoder, refusal):
    arguments = ["-c", "phrases_quick", "--data.source", table(lambda cues: cues[0]), "--model.encoder", encoder]
    assert "no training steps" in refusal("fit", *arguments, flag)
