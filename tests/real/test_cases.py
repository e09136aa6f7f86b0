"""Files in the shapes that annotation tools and public data sets use, each against its right reading."""

import json
from itertools import groupby

import pytest

import lightning_rationales as lr
from lightning_rationales.cli.main import main
from tests.support import SHARED

EXPECTED = {
    f"{listing.parent.name}/{name}": (listing.parent, case)
    for listing in sorted(SHARED.glob("*cases/expected.json"))
    for name, case in json.loads(listing.read_text()).items()
}

pytestmark = [pytest.mark.real, pytest.mark.skipif(not EXPECTED, reason="needs ../shared/cases")]


def squeezed(value):
    return "".join(value.split()) if isinstance(value, str) else list(map(squeezed, value))


def holds(message, words):
    return bool(words) and all(word.lower() in str(message).lower() for word in words)


def passages(example):
    marked = zip(example.word_mask(example.gold), example.word_texts(), strict=True)
    return ["".join(word for _, word in run) for is_gold, run in groupby(marked, lambda pair: pair[0]) if is_gold]


READINGS = {
    "labels": lambda example: example.label,
    "texts": lambda example: example.text,
    "sentences": lambda example: ["".join(example.word_texts(*span)) for span in example.sentences],
    "passages": passages,
}


@pytest.mark.parametrize("name", EXPECTED)
def test_case(name, encoder, capsys):
    folder, case = EXPECTED[name]
    source = str(folder / case["source"])
    if "results" in case:
        assert main(["score", "--data_dir", source, "--split", "test", "--results", str(folder / case["results"])]) == 0
        assert json.loads(capsys.readouterr().out)["classification_scores"]["accuracy"] == case["accuracy"]
        return
    data = getattr(lr, case.get("module", "TableDataModule"))(source, encoder=encoder, **case.get("flags", {}))
    try:
        splits = {split: list(data.examples(split)) for split in data.summary.splits}
    except lr.InputError as error:
        if holds(error, case.get("refused") or case.get("or_refused")):
            return
        raise
    assert "refused" not in case
    examples = [example for split in splits.values() for example in split]
    assert len(examples) == case["rows"]
    if any(holds(warning, case.get("or_warned")) for warning in data.summary.warnings):
        case = {"labels": case.get("labels", {})}
    assert all(len(splits[split]) >= least for split, least in case.get("at_least", {}).items())
    for kind, read in READINGS.items():
        for start, right in case.get(kind, {}).items():
            (example,) = (example for example in examples if squeezed(example.text).startswith(squeezed(start)))
            assert squeezed(read(example)) == squeezed(right), start
