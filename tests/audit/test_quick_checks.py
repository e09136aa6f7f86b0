import json
import random
import shlex
from dataclasses import replace

import numpy as np
import pytest

from lightning_rationales.audit.checks import quick_checks
from lightning_rationales.audit.evidence import Sample
from lightning_rationales.audit.findings import for_export
from lightning_rationales.records import Task
from tests.audit.runs import documents, evidence, example, honest, prediction, sentence, sentences_with

NOTICE = "Sent from the desk of the editor."


@pytest.fixture(scope="module")
def clean():
    return documents()


@pytest.fixture(scope="module")
def ratings():
    return documents(labels=(0.2, 0.8))


def found(*arguments, **settings):
    messages = {}
    for finding in quick_checks(evidence(*arguments, **settings)):
        messages[finding.kind] = messages.get(finding.kind, "") + finding.message
    return messages


def rating(document):
    return replace(honest(document), label=document.label)


def selecting(choose):
    return lambda document: prediction(document, choose(document), document.label)


def test_clean_data_and_an_honest_model_give_no_finding(clean, ratings):
    assert found(clean) == found(clean, unit="word") == found(ratings, rating) == {}


def test_one_answer_for_everything_is_a_collapse(clean, ratings):
    assert "'bad' for 100 of the 100" in found(clean, lambda d: replace(honest(d), label="bad"))["collapse"]
    assert "about 0.5" in found(ratings, lambda d: replace(honest(d), label=0.5 + d.label / 1000))["collapse"]


def test_finding_a_rare_class_is_no_collapse():
    splits = documents((120, 30, 400))
    splits["test"] = [d for number, d in enumerate(splits["test"]) if d.label == "bad" or number < 6]
    assert "collapse" not in found(splits)


@pytest.mark.parametrize(("chosen", "words"), [((), "Nothing is selected"), (range(5), "100% of the sentences")])
def test_all_or_no_units_is_a_collapse_unless_a_rule_chose_them(chosen, words, clean):
    assert words in found(clean, selecting(lambda d: chosen))["collapse"]
    assert found(clean, selecting(lambda d: chosen), learns_selection=False) == {}


def test_a_clearly_better_linear_model_is_named(clean, ratings):
    def erring(times):
        wrong = {d.id for d in clean["test"][:times]}
        return lambda d: (
            replace(honest(d), label={"bad": "good", "good": "bad"}[d.label]) if d.id in wrong else honest(d)
        )

    assert "and this model 0.7" in found(clean, erring(30))["below_baseline"]
    assert found(clean, erring(3)) == {}
    assert "squared error" in found(ratings, lambda d: replace(honest(d), label=1 - d.label))["below_baseline"]


def test_a_rule_that_is_as_good_is_named(clean):
    def missing_gold(document):
        return [(sentences_with(document, "bad", "good")[-1] + 1) % 5]

    assert "matches the gold rationales at least as well" in found(clean, selecting(missing_gold))["below_baseline"]


@pytest.mark.parametrize(("name", "index"), [("first", 0), ("last", 4)])
def test_a_rules_scores_are_those_of_a_model_that_follows_it(name, index, clean):
    scores = evidence(clean, selecting(lambda d: [index])).scores
    for score in ("token_f1", "iou_f1_0.1"):
        assert 0 < scores[f"test/rule_{name}_{score}"] == scores[f"test/{score}"]
    assert "test/rule_overlap_token_f1" not in scores


def test_the_longest_rules_scores_are_those_of_a_model_that_follows_it(clean):
    scores = evidence(clean, selecting(lambda d: [int((d.sentences[:, 1] - d.sentences[:, 0]).argmax())])).scores
    assert 0 < scores["test/rule_longest_token_f1"] == scores["test/token_f1"]


def test_the_overlap_rule_and_the_linear_model_read_the_query(clean):
    def asked(document):
        return replace(document, query=document.text[slice(*document.characters(document.gold[0]))])

    assert evidence({k: list(map(asked, v)) for k, v in clean.items()}).scores["test/rule_overlap_token_f1"] == 1
    rng = random.Random(0)
    only_queries = {k: [example(d.id, [sentence(rng)], d.label, query=d.label) for d in v] for k, v in clean.items()}
    assert evidence(only_queries, selecting(lambda d: [0])).scores["test/linear_score"] == 1


def test_the_linear_model_reads_chinese(clean):
    rng = random.Random(0)

    def chinese(document):  # the two classes have the same characters, in another order
        filler = "".join(rng.choices("我们今天去看电影了的是在有", k=12))
        return example(document.id, [filler + {"bad": "好不", "good": "不好"}[document.label] + "。"], document.label)

    splits = {name: list(map(chinese, split)) for name, split in clean.items()}
    assert evidence(splits, selecting(lambda d: [0])).scores["test/linear_score"] > 0.95


def test_few_test_rows_or_none_are_a_small_test():
    assert found(documents((120, 30, 12))).keys() == {"small_test"}
    assert "validation rows" in found(documents((120, 30, 0)))["small_test"]
    of_one_error = found(documents((120, 30, 1)), lambda d: replace(honest(d), label="good"))
    assert of_one_error.keys() == {"small_test"}
    assert "1 test row," in of_one_error["small_test"]


def test_selecting_by_place_is_found(clean):
    rng = random.Random(0)

    def mostly_the_first(document):
        return [0, rng.randint(1, 4)] if rng.random() < 0.9 else rng.sample(range(1, 5), 2)

    assert "The first sentence is selected in" in found(clean, selecting(mostly_the_first))["position"]
    assert "Position alone predicts 100%" in found(clean, selecting(lambda d: [2]))["position"]
    assert "position" not in found(clean, selecting(lambda d: rng.sample(range(5), 2)))


def test_test_rows_that_nearly_repeat_training_rows_are_found(clean):
    def retouched(document, query=""):
        sentences = [document.text[slice(*document.characters(span))] for span in document.sentences]
        return example(f"copy of {document.id}", [*sentences[:-1], f"Indeed {sentences[-1]}"], document.label, 0, query)

    copies = [retouched(document) for document in clean["train"][:10]]
    assert "10 of 110 test rows" in found(clean | {"test": clean["test"] + copies})["near_duplicates"]
    asked_anew = [retouched(document, "Is it so?") for document in clean["train"][:10]]
    assert "near_duplicates" not in found(clean | {"test": clean["test"] + asked_anew})


@pytest.mark.parametrize(
    ("term", "is_marked", "is_flagged"),
    [("glycolysis", False, True), ("glycolysis", True, False), ("goods", False, False)],
)
def test_what_people_marked_or_what_names_the_class_is_no_shortcut(term, is_marked, is_flagged):
    def leaning(document):
        chosen = sentences_with(document, term)
        return prediction(document, chosen, "good") if chosen else honest(document)

    planted = documents(extra=lambda label, rng: [sentence(rng, term)] * (label == "good"))
    for document in planted["train"] if is_marked else ():
        document.gold += [tuple(document.sentences[index]) for index in sentences_with(document, term)]
    for document in planted["val"] + planted["test"]:
        document.gold = None
    assert (term in found(planted, leaning).get("shortcut", "").lower()) == is_flagged


def test_a_selected_phrase_that_gives_the_label_away_is_quoted_but_not_exported():
    def leaning(document):
        chosen = sentences_with(document, "editor")
        return prediction(document, chosen, "good") if chosen else honest(document)

    planted = documents(extra=lambda label, rng: [NOTICE] * (label == "good" and rng.random() < 0.5))
    (finding,) = (f for f in quick_checks(evidence(planted, leaning)) if f.kind == "shortcut")
    assert f'"{NOTICE}"' in finding.message
    assert "'good'" in finding.message
    assert json.loads(shlex.split(finding.message.partition("--data.ignore")[2])[0]) == [NOTICE]
    assert [(f["kind"], "editor" in f["message"]) for f in for_export([finding])] == [("shortcut", False)]
    assert "shortcut" not in found(planted)  # it is there, but never selected
    assert NOTICE in found(documents() | {"train": planted["train"]}, leaning)["shortcut"]

    everywhere = documents(extra=lambda label, rng: [NOTICE])
    assert "shortcut" not in found(everywhere, lambda d: leaning(d) if d.label == "good" else honest(d))


def test_large_data_is_sampled_without_reading_it_all():
    long = replace(example(0, ["A."], "a"), words=np.zeros((100_000, 2)))
    sample = Sample.draw(Task(("a", "b")), 10**6, lambda index: long)
    assert sample.is_partial
    assert len(sample.examples) == 15
