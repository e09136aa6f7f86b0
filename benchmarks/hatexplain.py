"""HateXplain as GenSPP's paper has it: toxic against normal, on posts of at most 30 words.

python benchmarks/hatexplain.py HATEXPLAIN_FOLDER_OR_ARCHIVE

A normal post has no gold rationale, and GenSPP may select nothing. Our budget is fixed, so each selector is scored
twice: on all that it selects, and on what it selects in the posts that its model calls toxic.
"""

import math
import sys
from contextlib import redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from timing import print_header, print_row

import lightning_rationales as lr
from lightning_rationales.cli.main import main

SEEDS, HELD_OUT = (1, 2, 3), ("val", "test")
MOST_WORDS, SPARSITY = 30, 0.15
RECIPE = ["-c", "hatexplain_gru", "-c", "a2r", f"--model.sparsity={SPARSITY}", "--trainer.max_epochs=2"]
RECIPE += ["--model.frozen_explainer_layers=null", "--model.embedding_lr=3e-4", "--model.lr_schedule=linear"]
Answer = tuple[str, np.ndarray]  # a post's label, and which of its words are selected


def posts(source: str) -> pd.DataFrame:
    data = lr.EraserDataModule(source, encoder=None, unit="word")
    rows = [
        (split, post.word_texts(), "normal" if post.label == "normal" else "toxic", post.word_mask(post.gold))
        for split in ("train", "val", "test")
        for post in data.examples(split)
        if len(post.words) <= MOST_WORDS
    ]
    return pd.DataFrame(rows, columns=["split", "text", "label", "gold"])


def write_task(rows: pd.DataFrame, folder: Path) -> None:
    """In ERASER's format, which keeps the posts' own words. It holds no gold."""
    names = "post" + rows.index.astype(str)
    documents = pd.DataFrame({"docid": names, "document": rows["text"].map(" ".join)})
    documents.to_json(folder / "docs.jsonl", orient="records", lines=True)
    annotations = pd.DataFrame({"annotation_id": names, "classification": rows["label"], "query": ""})
    annotations["docids"] = [[name] for name in names]
    annotations["evidences"] = [[]] * len(rows)
    for split, part in annotations.groupby(rows["split"]):
        part.to_json(folder / f"{split}.jsonl", orient="records", lines=True)


def ours(folder: Path, seed: int) -> dict[str, list[Answer]]:
    run = folder / f"seed-{seed}"
    places = ["--data.source", str(folder), "--run_dir", str(run)]
    with redirect_stdout(sys.stderr):
        assert main(["fit", *RECIPE, *places, "--seed_everything", str(seed)]) == 0
    results = {split: pd.read_json(run / f"{split}_results.jsonl", lines=True) for split in HELD_OUT}
    return {split: [answer(line) for line in lines.itertuples()] for split, lines in results.items()}


def answer(line: Any) -> Answer:
    (rationale,) = line.rationales
    mask = np.zeros(len(rationale["soft_rationale_predictions"]), bool)
    for span in rationale["hard_rationale_predictions"]:
        mask[span["start_token"] : span["end_token"]] = True
    return line.classification, mask


def linear(rows: pd.DataFrame) -> dict[str, list[Answer]]:
    """Logistic regression on the whole post. Its rationale is the words with the most toxic weights."""
    terms = TfidfVectorizer(analyzer=list, sublinear_tf=True)
    train, val = rows.query("split == 'train'"), rows.query("split == 'val'")
    features = terms.fit_transform(train["text"])
    models = [LogisticRegression(C=c, class_weight="balanced").fit(features, train["label"]) for c in (0.3, 1, 3, 10)]
    model = max(models, key=lambda each: each.score(terms.transform(val["text"]), val["label"]))
    weights = dict(zip(terms.get_feature_names_out(), model.coef_[0], strict=True))

    def heaviest(words: list[str]) -> np.ndarray:
        order = np.argsort([-weights.get(word, 0.0) for word in words], kind="stable")
        return order.argsort() < math.ceil(SPARSITY * len(words))

    def answers(texts: pd.Series) -> list[Answer]:
        return list(zip(model.predict(terms.transform(texts)), map(heaviest, texts), strict=True))

    return {split: answers(rows["text"][rows["split"] == split]) for split in HELD_OUT}


def scores(answers: list[Answer], held_out: pd.DataFrame) -> list[float]:
    assert [len(mask) for _, mask in answers] == held_out["text"].map(len).tolist()
    gold = np.concatenate(list(held_out["gold"]))
    always = np.concatenate([mask for _, mask in answers])
    if_toxic = np.concatenate([mask & (label == "toxic") for label, mask in answers])
    task = f1_score(held_out["label"], [label for label, _ in answers], average="macro")
    return [task, f1_score(gold, always), always.mean(), f1_score(gold, if_toxic), if_toxic.mean()]


if __name__ == "__main__":
    if len(sys.argv) != 2:
        raise SystemExit(__doc__)
    everything = posts(sys.argv[1])
    with TemporaryDirectory() as scratch:
        write_task(everything, Path(scratch))
        models = {"Ours": [ours(Path(scratch), seed) for seed in SEEDS], "Linear": [linear(everything)]}
    for split in HELD_OUT:
        held_out = everything[everything["split"] == split]
        columns = "Macro F1", "Token F1", "Selected", "Token F1, if called toxic", "Selected"
        print_header(f"{len(held_out):,} {split} posts", "Model", *columns)
        for name, runs in models.items():
            figures = np.transpose([scores(run[split], held_out) for run in runs])
            spreads = [f" ± {each.std(ddof=1):.3f}" if len(runs) > 1 else "" for each in figures]
            print_row(name, *(f"{each.mean():.3f}{spread}" for each, spread in zip(figures, spreads, strict=True)))
