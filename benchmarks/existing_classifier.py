"""`fit_explainer` beside SHAP, LIME and occlusion, on a table of reviews whose words people have marked.

python benchmarks/existing_classifier.py YELP_HAT.csv [--texts 12] [--longest 50] [--lime_samples 500]

It needs `shap` and `lime` on PYTHONPATH. Each method ranks a text's words by how far they back the classifier's answer.
The rivals are slow, so they get a seeded sample of the short test reviews, and `--keep FILE` stores what they found.
"""

import argparse
import json
import math
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import transformers
from sklearn.metrics import average_precision_score

import lightning_rationales as lr

NAME = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
SHARE, LONGEST_FOR_TRAINING = 0.2, 60
Ranker = Callable[[str], np.ndarray]  # a score for each word


class Counted(transformers.TextClassificationPipeline):
    """The classifier, with a count of the texts that it has read."""

    calls = 0

    def preprocess(self, inputs: object, **settings: object) -> object:
        self.calls += 1
        return super().preprocess(inputs, **settings)

    def probabilities(self, texts: list[str]) -> np.ndarray:
        order = np.argsort(list(map(len, texts)))
        rows = self([texts[index] for index in order], top_k=None, batch_size=16)
        by_label = [sorted(row, key=lambda answer: self.model.config.label2id[answer["label"]]) for row in rows]
        return np.array([[answer["score"] for answer in row] for row in by_label])[np.argsort(order)]


def words_of(text: str) -> np.ndarray:
    return lr.segment(text)[1]


def only(text: str, kept: np.ndarray) -> str:
    """The runs of kept words, joined by spaces."""
    words, edges = words_of(text), np.flatnonzero(np.diff(kept, prepend=False, append=False)).reshape(-1, 2)
    return " ".join(text[words[first, 0] : words[last - 1, 1]] for first, last in edges)


def rivals(classifier: Counted, lime_samples: int) -> dict[str, Ranker]:
    import shap
    from lime.lime_text import LimeTextExplainer

    partition = shap.Explainer(classifier)
    partition(["Warming up, as numba compiles."], silent=True)

    def answer(text: str) -> int:
        return int(classifier.probabilities([text]).argmax())

    def by_shap(text: str) -> np.ndarray:
        values = partition([text], silent=True).values[0][:, answer(text)]
        starts, ends = np.array(classifier.tokenizer(text, return_offsets_mapping=True)["offset_mapping"]).T
        return np.array([values[(starts < end) & (ends > start)].sum() for start, end in words_of(text)])

    def by_lime(text: str) -> np.ndarray:
        words, label = [text[start:end] for start, end in words_of(text)], answer(text)
        lime = LimeTextExplainer(split_expression=str.split, bow=False, mask_string="", random_state=0)
        settings = {"labels": [label], "num_features": len(words), "num_samples": lime_samples}
        weights = dict(lime.explain_instance(" ".join(words), classifier.probabilities, **settings).as_map()[label])
        return np.array([weights[number] for number in range(len(words))])

    def by_occlusion(text: str) -> np.ndarray:
        without = [only(text, ~dropped) for dropped in np.eye(len(words_of(text)), dtype=bool)]
        return -np.log(classifier.probabilities(without)[:, answer(text)])

    return {"SHAP": by_shap, f"LIME, {lime_samples} samples": by_lime, "Occlusion": by_occlusion}


def measure(rank: Ranker, classifier: Counted, text: str, marked: str) -> dict[str, float]:
    started, calls = time.process_time(), classifier.calls
    scores = rank(text)
    cost = {"CPU seconds": time.process_time() - started, "Calls": classifier.calls - calls}
    words = words_of(text)
    gold = np.any([(words[:, 0] < end) & (words[:, 1] > start) for start, end in json.loads(marked)], axis=0)
    top = np.isin(np.arange(len(words)), np.argsort(-scores, kind="stable")[: math.ceil(SHARE * len(words))])
    whole, alone, without = classifier.probabilities([text, only(text, top), only(text, ~top)]).argmax(-1)
    changes = {"Holds": float(alone == whole), "Changes": float(without != whole)}
    return cost | {"AUPRC": average_precision_score(gold, scores)} | changes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("--texts", type=int, default=12)
    parser.add_argument("--longest", type=int, default=50, help="words in a test review")
    parser.add_argument("--lime_samples", type=int, default=500, help="LIME's own default is 5000")
    parser.add_argument("--keep", type=Path)
    options = parser.parse_args()
    table = pd.read_csv(options.table)
    words = table["text"].str.split().str.len()
    training = table[(table["split"] == "train") & (words <= LONGEST_FOR_TRAINING)]
    test = table[(table["split"] == "test") & (words <= options.longest) & (table["rationale"].str.len() > 2)]
    classifier = transformers.pipeline("text-classification", NAME, pipeline_class=Counted, top_k=None, device="cpu")

    started = time.process_time()
    explainer = lr.fit_explainer(classifier, training["text"], unit="word")
    print(
        f"Training on {len(training)} texts: {classifier.calls} calls, {time.process_time() - started:.0f} CPU seconds"
    )
    shown = []

    def ours(text: str) -> np.ndarray:
        (result,) = explainer.explain(text)
        shown.append((np.mean([unit.selected for unit in result.units]), result.holds))
        return np.array([unit.score for unit in result.units])

    rng = np.random.default_rng(0)
    quick: dict[str, Ranker] = {"fit_explainer": ours, "Random": lambda text: rng.random(len(words_of(text)))}
    found = {
        name: pd.DataFrame(
            [measure(rank, classifier, row.text, row.rationale) for row in test.itertuples()], test.index
        )
        for name, rank in quick.items()
    }
    print(
        f"\nAll {len(test)} reviews. By default it shows {{:.2f}} of the words, and holds for {{:.2f}}.".format(
            *np.mean(shown, 0)
        )
    )
    print(pd.DataFrame({name: rows.mean() for name, rows in found.items()}).T.round(3), flush=True)

    sample = test.sample(frac=1, random_state=0).head(options.texts)
    kept = json.loads(options.keep.read_text()) if options.keep and options.keep.exists() else {}
    for name, rank in rivals(classifier, options.lime_samples).items():
        for row in sample.itertuples():
            if (key := f"{name} {row.Index}") not in kept:
                kept[key] = measure(rank, classifier, row.text, row.rationale)
                if options.keep:
                    options.keep.write_text(json.dumps(kept))
        found[name] = pd.DataFrame([kept[f"{name} {index}"] for index in sample.index], sample.index)
    means = pd.DataFrame({name: rows.loc[sample.index].mean() for name, rows in found.items()}).T
    gaps = {name: (rows - found["fit_explainer"]).loc[sample.index, "AUPRC"].sem() for name, rows in found.items()}
    print(f"\nThe sample of {len(sample)}:\n{means.assign(**{'Error of the gap in AUPRC': gaps}).round(3).to_string()}")


if __name__ == "__main__":
    main()
