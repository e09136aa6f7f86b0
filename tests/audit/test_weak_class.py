from dataclasses import replace

from lightning_rationales.audit.checks import quick_checks
from tests.audit.runs import documents, evidence, honest


def said(splits, predict=honest, kind="weak_class"):
    return [finding.message for finding in quick_checks(evidence(splits, predict)) if finding.kind == kind]


def test_weak_classes_are_named_with_what_is_weak():
    splits = documents((20, 10, 100))
    missed = [document.id for document in splits["test"] if document.label == "good"][:40]
    assert said(splits, lambda d: replace(honest(d), label="bad" if d.id in missed else d.label)) == [
        "On the test rows, the model finds only 20% of the rows of 'good'; "
        "the answer 'bad' is right only 56% of the time."
    ]
    assert said(splits) == []


def test_a_class_with_few_test_rows_or_none_is_unmeasured():
    splits = documents((20, 10, 100))
    common = [document for document in splits["test"] if document.label == "bad"]
    for rare in ([], splits["test"][1:2]):
        (message,) = said(splits | {"test": common + rare}, kind="small_test")
        assert message.endswith(f"unmeasured: 'good' has {len(rare)}.")
