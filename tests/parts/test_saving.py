"""A part of one's own is saved whole, or refused before training."""

import pytest

import lightning_rationales as lr
from lightning_rationales import parts


class Passing(lr.SparseMAP):
    def __init__(self, rate: float = 0.9, **kwargs):
        super().__init__(**kwargs)
        self.rate = rate


class Fixing(Passing):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, temperature=0.25, **kwargs)


def test_arguments_that_are_passed_on_are_described():
    given = {"rate": 0.5, "transition": 2.0, "exact_budget": False}
    assert parts.describe(Passing(**given))["init_args"] == given | {"temperature": 0.5}
    assert parts.describe(Fixing(0.5, transition=2.0, exact_budget=False))["init_args"] == given


class Notes(lr.RationaleDataModule):
    def __init__(self, last: str = "Bad.", label: str = "no", split: str = "val", **kwargs):
        super().__init__(**kwargs)
        self.last, self.label, self.part = last, label, split

    def read(self):
        rows = [("train", "It was bad.", "no"), ("train", "It was good.", "yes"), (self.part, self.last, self.label)]
        examples = [(split, lr.Example(n, *lr.segment(text), label=y)) for n, (split, text, y) in enumerate(rows)]
        return lr.Corpus(examples, labels=["no", "yes"])


def test_the_default_fingerprint_follows_what_is_read():
    changes = [{}, {"last": "Sad."}, {"label": "yes"}, {"split": "test"}]
    assert len({Notes(encoder=None, **change).fingerprint() for change in changes}) == len(changes)
    assert Notes(encoder=None).fingerprint() == Notes(encoder=None).fingerprint()
    assert [next(Notes(text, encoder=None).examples("val")).text for text in ("Bad.", "Sad.")] == ["Bad.", "Sad."]


def test_a_data_modules_arguments_are_described_or_the_lost_one_is_named():
    class Kept(Notes):
        def __init__(self, last: str = "Bad.", **kwargs):
            super().__init__(last, label="no", split="val", **kwargs)

    arguments = parts.arguments_of(Kept(unit="word", encoder=None), skip={"encoder"})
    assert arguments["unit"] == "word"
    assert not {"encoder", "label", "split"} & set(arguments)
    with pytest.raises(lr.InputError, match="`split` as `self.split`"):
        parts.arguments_of(Notes(encoder=None))
