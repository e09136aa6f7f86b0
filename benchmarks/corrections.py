"""What correcting the least certain Movies reviews buys, against correcting as many random ones.

python benchmarks/corrections.py [MOVIES_FOLDER_OR_ARCHIVE]

The corrections are the true labels and the gold spans. Every review is drawn from the official training split.
"""

import logging
import sys
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import pandas as pd
from pytorch_lightning import seed_everything

import lightning_rationales as lr

SEEDS, CORRECTED = (1, 2, 3), (50, 200)
SIZES = {"train": 200, "val": 50, "pool": 750, "test": 600}
SCORES = ("task_f1", "token_f1")


def reviews(source: str | None) -> pd.DataFrame:
    examples = lr.MoviesDataModule(source, encoder=None, window="whole").examples("train")
    rows = [(e.text, e.label, [e.characters(span) for span in e.gold or () if span[0] < span[1]]) for e in examples]
    return pd.DataFrame(rows, columns=["text", "label", "rationale"])


def fit(rows: pd.DataFrame, earlier: lr.TrainedModel | None = None, alone: bool = False) -> lr.TrainedModel:
    """`movies_quick` on its n-grams alone, which learns from any rationales as `table_quick` does."""
    data = lr.TableDataModule(rows, encoder=None, test_share=0, batch_size=32)
    model = lr.Rationalizer(
        data.task,
        None,
        objective=lr.KLPrior(beta=1.0),
        terms=[lr.Supervision()] if "train" in data.task.gold_splits else [],
        method=lr.Convex(vote_weight=1.0, gold_penalty=0.3, backs_answer=True),
        backbone=lr.NGrams(),
        shared_encoder=True,
        sparsity=0.4,
        position_bias=True,
        head_lr=1e-3,
        faithfulness=False,
    )
    return lr.fit(model, data, init_from=earlier, only_new_rows=alone, max_epochs=1, enable_progress_bar=False)


def trials(everything: pd.DataFrame, seed: int) -> Iterator[tuple[str, dict[str, float]]]:
    seed_everything(seed, verbose=False)
    shuffled = everything.sample(frac=1, random_state=seed)
    shuffled["split"] = np.repeat(list(SIZES), list(SIZES.values()))
    start = shuffled[shuffled["split"].isin(["train", "val"])].assign(rationale=None)
    pool = shuffled[shuffled["split"] == "pool"].assign(split="train")
    test = shuffled[shuffled["split"] == "test"]

    first = fit(start)
    yield "none", first.evaluate(test)
    by_doubt = first.explain(pool).least_certain().to_frame().index
    for count in CORRECTED:
        uncertain = pool.loc[by_doubt[:count]]
        yield f"{count} least certain", fit(pd.concat([start, uncertain]), first).evaluate(test)
        yield f"{count} random", fit(pd.concat([start, pool[:count]]), first).evaluate(test)
        yield f"{count} least certain, alone", fit(uncertain.drop(columns="split"), first, alone=True).evaluate(test)


if __name__ == "__main__":
    logging.getLogger("lightning_rationales").setLevel(logging.ERROR)
    everything = reviews(sys.argv[1] if len(sys.argv) > 1 else None)
    results = defaultdict(list)
    for seed in SEEDS:
        for name, scores in trials(everything, seed):
            results[name].append([scores[score] for score in SCORES])
            print(f"Seed {seed}, {name}:", *(f"{scores[score]:.3f}" for score in SCORES), file=sys.stderr, flush=True)
    print("| Corrected | Task F1 | Token F1 |\n|---|---:|---:|")
    for name, runs in results.items():
        cells = (f"{np.mean(column):.3f} ± {np.std(column, ddof=1):.3f}" for column in np.transpose(runs))
        print("|", " | ".join([name, *cells]), "|")
