import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer

from lightning_rationales.lexical import query_overlap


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
