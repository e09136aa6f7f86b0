import random
from dataclasses import replace

import numpy as np
import pytest

from lightning_rationales.audit.checks import slow_checks
from lightning_rationales.audit.distractible import with_sentence
from lightning_rationales.lexical import query_overlap, unit_texts
from tests.audit.runs import CUES, FILLER, documents, evidence, example, honest, prediction, sentence, sentences_with


def audit(splits, predict):
    scores, findings = slow_checks(evidence(splits, predict))
    return scores, {finding.kind for finding in findings}


def test_an_honest_model_passes():
    scores, kinds = audit(documents(), honest)
    assert kinds == set()
    assert min(scores["test/evalx_accuracy"], scores["test/evalx_auroc"]) > 0.85
    assert scores["test/addtext_unrelated_selected"] == 0
    assert 0.3 < scores["test/addtext_opposed_selected"] < 0.7  # whichever verdict comes first


def test_an_honest_regression_passes():
    def rating(document):
        answer = honest(document)
        return replace(answer, label={"bad": 0.2, "good": 0.8}[answer.label])

    scores, kinds = audit(documents(labels=(0.2, 0.8)), rating)
    assert kinds == set()
    assert scores["test/addtext_opposed_mse_before"] == 0 < scores["test/addtext_opposed_mse_after"]


@pytest.mark.parametrize("has_cues", [True, False])
def test_a_selector_that_signals_the_label_by_its_filler_is_found(has_cues):
    splits = documents(extra=lambda label, rng: ["It rained.", "It snowed."])
    if not has_cues:
        rng = random.Random(0)
        splits = {k: [replace(d, label=rng.choice(["bad", "good"])) for d in v] for k, v in splits.items()}

    def signalling(document):
        return prediction(
            document, sentences_with(document, "rained" if document.label == "bad" else "snowed"), document.label
        )

    assert "encodes_label" in audit(splits, signalling)[1]


def test_a_model_that_one_sentence_sways_is_distractible():
    splits = documents(extra=lambda label, rng: [sentence(rng, rng.choice(CUES[label])) for _ in range(3)])

    def by_majority(document):
        votes = {label: sentences_with(document, *cues) for label, cues in CUES.items()}
        label = max(votes, key=lambda label: len(votes[label]))
        return prediction(document, votes[label], label)

    assert audit(splits, honest)[1] == {"distractible"}
    assert audit(splits, by_majority)[1] == set()


def test_a_model_that_follows_the_querys_words_is_distractible():
    def asked(document):
        words = [word for word in document.word_texts(*document.gold[0]) if word.lower() in FILLER]
        return replace(document, query=" ".join([*words[:4], "is", "that", "really", "so", f"nr{document.id[-2:]}"]))

    def matching(document):
        best = query_overlap(document.query, unit_texts(document, document.sentences)).argmax()
        return prediction(document, [best], "good" if best in sentences_with(document, *CUES["good"]) else "bad")

    scores, kinds = audit({name: list(map(asked, split)) for name, split in documents().items()}, matching)
    assert "distractible" in kinds
    assert scores["test/addtext_query_selected"] > 0.9


@pytest.mark.parametrize("before", range(4))
def test_an_insert_shifts_gold_onto_the_same_words(before):
    plain = example("d", ["One two.", "Three four.", "Five 六."], "a")
    original = replace(plain, gold=[(1, 5), (7, 9)], documents={"x": (0, 3), "y": (3, 9)})
    changed, span = with_sentence(original, "New words here.", before)
    words = np.array(changed.word_texts())
    assert changed.word_texts(*span) == ["New", "words", "here", "."]
    assert np.delete(words, slice(*span)).tolist() == original.word_texts()
    assert words[changed.word_mask(changed.gold)].tolist() == ["two", ".", "Three", "four", "六", "."]
    for spans in (changed.sentences.tolist(), list(changed.documents.values())):
        assert [word for start, end in spans for word in range(start, end)] == list(range(13))
