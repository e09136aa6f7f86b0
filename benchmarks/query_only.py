"""The task F1 of a linear model that reads only the query: what a model must beat to show that it reads the text."""

from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.pipeline import Pipeline, make_pipeline
from timing import options, print_header, print_row, skip_without

import lightning_rationales as lr

TASKS = {
    "fever": lr.FeverDataModule,
    "multirc": lr.MultiRCDataModule,
    "boolq": lr.BoolQDataModule,
    "evidence_inference": lr.EvidenceInferenceDataModule,
}
Rows = tuple[list[str], list[str]]  # the queries and their labels


def rows(data: lr.RationaleDataModule, split: str) -> Rows:
    pairs = [(example.query, str(example.label)) for example in data.examples(split)]
    return [query for query, _ in pairs], [label for _, label in pairs]


def trained(training: Rows, strength: float) -> Pipeline:
    terms = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
    return make_pipeline(terms, LogisticRegression(C=strength, class_weight="balanced", max_iter=1000)).fit(*training)


def task_f1(model: Pipeline, held_out: Rows) -> float:
    queries, labels = held_out
    return f1_score(labels, model.predict(queries), average="weighted")


def main() -> None:
    given = options(__doc__, list(TASKS))
    skip_without(given)
    print_header("Only the query", "Task", "Validation", "Test")
    for name in given.tables:
        data = TASKS[name](str(given.data / f"{name}.tar.gz"), encoder=None, window="whole")
        training, validation = rows(data, "train"), rows(data, "val")
        models = [trained(training, strength) for strength in (0.1, 1, 10, 100)]
        scores = [task_f1(model, validation) for model in models]
        best = models[scores.index(max(scores))]
        print_row(name, f"{max(scores):.3f}", f"{task_f1(best, rows(data, 'test')):.3f}")


if __name__ == "__main__":
    main()
