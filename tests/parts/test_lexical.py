import numpy as np
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer

import lightning_rationales as lr
from lightning_rationales.data.batching import collate
from lightning_rationales.data.encoding import encode
from lightning_rationales.data.vocabulary import Vocabulary
from lightning_rationales.lexical import query_overlap
from lightning_rationales.players.explainer import Priors
from lightning_rationales.records import Reading


def test_overlap_is_the_cosine_that_scikit_learn_gives():
    units = ["The cat sat on the mat.", "A dog chased the cat, the CAT!", "?", "Dogs bark at night"]
    query = "Did the unknown dog see a cat?"
    vectorizer = TfidfVectorizer().fit(units)
    expected = (vectorizer.transform(units) @ vectorizer.transform([query]).T).toarray()[:, 0]
    np.testing.assert_allclose(query_overlap(query, units), expected, atol=1e-6)


def test_overlap_needs_no_spaces_and_no_query():
    units = ["今天天气很好。", "这家餐厅的菜很咸。"]
    assert query_overlap("餐厅怎么样", units).argmax() == 1
    assert query_overlap("", units).tolist() == [0, 0]


def test_words_can_be_cut_to_their_stems():
    units = ["He was elected.", "Nothing here."]
    assert query_overlap("the election", units).tolist() == [0, 0]
    assert query_overlap("the election", units, letters=5) == pytest.approx([3**-0.5, 0])


def test_each_prior_has_its_value():
    example = lr.Example(0, *lr.segment("Cats purr. Dogs bark at night. Fish swim."), query="dogs")
    batch = collate([encode(example, Vocabulary.of_encoder(None), Reading())], ["label"], [0])
    expected = {
        "overlap": [0, 0.5, 0],
        "neighbours": [0.5, 0, 0.5],
        "opening": [1, 2**-0.5, 3**-0.5],
        "length": np.log([3, 5, 3]),
    }
    for name, values in expected.items():
        assert Priors({name: 2})(batch)[0].tolist() == pytest.approx(2 * np.array(values))


def test_the_longest_rule_takes_the_units_with_the_most_words_and_the_earlier_of_a_tie():
    example = lr.Example(0, *lr.segment("Antidisestablishmentarians protest. Dogs bark at it. Fish swim. We go on up."))
    batch = collate([encode(example, Vocabulary.of_encoder(None), Reading())], ["a", "b"], [0])
    for budget, expected in ((1, [0, 1, 0, 0]), (3, [1, 1, 0, 1])):
        model = lr.Rationalizer(
            lr.Task(("a", "b")), None, lr.LongestUnits(), backbone=lr.NGrams(size=10), budget=budget
        )
        assert model.sampler.decode(model.score_units(batch)).mask[0].tolist() == expected
