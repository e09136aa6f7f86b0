import logging
import os
import pickle
import random
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.exceptions import NotFittedError
from sklearn.metrics import get_scorer
from sklearn.model_selection import GridSearchCV, cross_val_score

import lightning_rationales as lr
from tests.corpora import table_rows

QUICK = {"model.encoder": None, "model.backbone": "NGrams", "model.backbone.size": 200}
TEXTS = [row["text"] for row in table_rows(48)]
IS_GOOD = np.array(["superb" in text for text in TEXTS])


def classifier(**settings):
    return lr.RationaleClassifier(settings=QUICK | settings, random_state=0)


@pytest.fixture(scope="module")
def fitted():
    return classifier().fit(X=TEXTS, y=np.where(IS_GOOD, 10, 9))  # as strings, they sort the other way


def test_classes_keep_their_type_and_order(fitted):
    assert is_classifier(fitted)
    assert fitted.classes_.tolist() == [9, 10]
    assert fitted.predict(TEXTS).tolist() == np.where(IS_GOOD, 10, 9).tolist()
    expected = [[item.scores["9"], item.scores["10"]] for item in fitted.explain(TEXTS)]
    assert fitted.predict_proba(np.array(TEXTS)[:, None]).tolist() == expected
    assert fitted.predict_proba([""]).tolist() == [[0.25, 0.75]]
    assert fitted.predict([]).shape == (0,)


def test_ngrams_are_read_in_larger_passes_to_the_same_effect(fitted):
    passes = []
    with fitted.model_._model.register_forward_pre_hook(lambda _, given: passes.append(len(given[0]))):
        together, apart = fitted.explain(TEXTS), fitted.explain(TEXTS, batch_size=32)
    assert passes == [48, 32, 16]
    for one, other in zip(together, apart, strict=True):
        assert [span.text for span in one.spans] == [span.text for span in other.spans]
        assert one.scores == pytest.approx(other.scores)


def test_it_clones_and_pickles(fitted):
    assert np.array_equal(pickle.loads(pickle.dumps(fitted)).predict_proba(TEXTS), fitted.predict_proba(TEXTS))
    twin = clone(fitted)
    assert twin.get_params() == {"recipe": "table_quick", "sparsity": None, "settings": QUICK, "random_state": 0}
    with pytest.raises(NotFittedError):
        twin.predict(TEXTS)
    assert np.array_equal(twin.fit(TEXTS, np.where(IS_GOOD, 10, 9)).predict_proba(TEXTS), fitted.predict_proba(TEXTS))


def test_a_search_is_quiet_and_leaves_nothing_behind(capfd, caplog, recwarn, monkeypatch, tmp_path):
    monkeypatch.setenv("LIGHTNING_RATIONALES_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    states = random.getstate(), torch.get_rng_state().tolist(), np.random.get_state()[1].tolist()
    frame = pd.DataFrame({"review": TEXTS, "stars": 5}, index=range(100, 148))
    search = GridSearchCV(classifier(**{"data.text_column": "review"}), {"sparsity": [0.6]}, cv=2, scoring="roc_auc")
    assert search.fit(frame, IS_GOOD).best_score_ == 1
    assert len(search.best_estimator_.explain(frame)[0].spans) == 2
    assert (capfd.readouterr(), caplog.text, list(recwarn)) == (("", ""), "", [])
    assert [path for path in Path().iterdir() if not path.name.startswith("torchinductor")] == []
    assert (random.getstate(), torch.get_rng_state().tolist(), np.random.get_state()[1].tolist()) == states
    assert "PL_GLOBAL_SEED" not in os.environ


def test_a_regressor_beats_the_mean():
    regressor = lr.RationaleRegressor(settings=QUICK, random_state=0)
    assert is_regressor(regressor)
    assert cross_val_score(regressor, pd.Series(TEXTS), np.where(IS_GOOD, 5, 1), cv=2).min() > 0.8


def test_several_labels_come_back_as_they_were_given():
    texts = [text + " It was long." * (number % 3 == 0) for number, text in enumerate(TEXTS)]
    matrix = pd.DataFrame({"long": ["long" in text for text in texts], "never": False, "good": IS_GOOD})
    from_matrix = classifier().fit(texts, matrix)
    assert from_matrix.predict(texts).tolist() == matrix.astype(int).to_numpy().tolist()
    assert from_matrix.model_.labels == ("good", "long")
    lists = [tuple(sorted(matrix.columns[row])) for row in matrix.to_numpy()]
    assert classifier().fit(texts, lists).predict(texts) == lists


def test_rationales_are_learnt_from():
    seats = [[[text.index("Seat"), len(text)]] for text in TEXTS]
    taught = classifier().fit(TEXTS, IS_GOOD, [*seats[:-1], None])
    assert taught.model_.scores["val/token_f1"] == 1


@pytest.mark.parametrize(
    ("estimator", "labels", "cause"),
    [
        (classifier(), IS_GOOD[1:], "48 texts, but 47 labels"),
        (classifier(), ["a", "b", None] * 16, "Label 3 is missing"),
        (classifier(), ["a", "b", "A"] * 16, "differ in more than case"),
        (classifier(**{"model.sparsty": 1}), IS_GOOD, "sparsty"),
        (lr.RationaleClassifier("movies_quick"), IS_GOOD, "one for tables"),
        (lr.RationaleRegressor(), ["1", "two"] * 24, "Label 2 is not a finite number"),
    ],
)
def test_mistakes_are_named(estimator, labels, cause):
    with pytest.raises(lr.InputError, match=cause):
        estimator.fit(TEXTS, labels)


def test_predicting_leaves_the_generators_and_loggers_to_other_threads(fitted):
    drawn, levels, log = [], [], logging.getLogger("lightning_rationales")

    def texts_while_another_thread_works():
        drawn.append((random.random(), np.random.rand(), torch.rand(1).item()))
        levels.append(log.level)
        yield from TEXTS[:2]

    for _ in range(3):
        fitted.predict(texts_while_another_thread_works())
    assert [len(set(draws)) for draws in zip(*drawn, strict=True)] == [3, 3, 3]
    assert levels == [log.level] * 3


def test_a_refused_refit_leaves_the_earlier_model_whole(fitted):
    before = fitted.predict_proba([*TEXTS, ""])
    with pytest.raises(lr.InputError, match="47 labels"):
        fitted.fit(TEXTS, ["a", "b"] * 23 + ["c"])
    assert fitted.classes_.tolist() == [9, 10]
    assert np.array_equal(fitted.predict_proba([*TEXTS, ""]), before)


def test_two_labels_are_not_scored_as_two_classes():
    matrix = np.stack([IS_GOOD, ~IS_GOOD], axis=1).astype(int)
    assert get_scorer("average_precision")(classifier().fit(TEXTS, matrix), TEXTS, matrix) == 1


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="needs Linux")
def test_codes_stay_apart_and_no_file_is_deleted_while_it_is_mapped(monkeypatch):
    """Windows would refuse to delete it."""
    remove, mapped = shutil.rmtree, []

    def removing(folder, **settings):
        mapped.append(f"{folder}/" in Path("/proc/self/maps").read_text())
        remove(folder, **settings)

    monkeypatch.setattr(shutil, "rmtree", removing)
    codes = np.where(IS_GOOD, "3.1", "3.10")
    assert pickle.loads(pickle.dumps(classifier().fit(TEXTS, codes))).predict(TEXTS).tolist() == codes.tolist()
    assert set(mapped) == {False}
