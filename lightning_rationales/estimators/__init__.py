"""scikit-learn's interface to `fit`. Stored pickles find the classes under this module's name."""

import logging
import os
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain, compress
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import pandas
from pytorch_lightning.utilities.seed import isolate_rng
from scipy.sparse import issparse
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.preprocessing import MultiLabelBinarizer
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d

from lightning_rationales.config import files, stacking
from lightning_rationales.data.corpus import class_key
from lightning_rationales.data.documents import documents_in
from lightning_rationales.data.modules.table import TableDataModule
from lightning_rationales.data.tables.columns import cell_text, column_key
from lightning_rationales.data.tables.labels import class_of_each
from lightning_rationales.data.tables.table import Layout
from lightning_rationales.data.text import tidy
from lightning_rationales.errors import InputError, require
from lightning_rationales.inference import Explanations, TrainedModel
from lightning_rationales.objectives.supervision import Supervision
from lightning_rationales.parts import PACKAGE
from lightning_rationales.runs.run import fit
from lightning_rationales.runs.setup import resolve

_SEEDS = 2**31 - 1
_SEED_VARIABLES = ("PL_GLOBAL_SEED", "PL_SEED_WORKERS")


class _RationaleEstimator(BaseEstimator):
    model_: TrainedModel

    def __init__(
        self,
        recipe: str | Sequence[str] = "table_quick",
        sparsity: float | None = None,
        settings: Mapping[str, Any] | None = None,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.recipe = recipe
        self.sparsity = sparsity
        self.settings = settings
        self.random_state = random_state

    def explain(self, texts: Any, queries: Any = None, sparsity: float | None = None, **options: Any) -> Explanations:
        """As `TrainedModel.explain`, whose labels are strings."""
        check_is_fitted(self, "model_")
        return self.model_.explain(_as_texts(texts), queries, sparsity, **options)

    def _fit(self, texts: Any, labels: Sequence[Any], rationales: Iterable[Any] | None, task_type: str) -> None:
        seed = self.random_state
        if not isinstance(seed, int | np.integer):
            seed = check_random_state(seed).randint(_SEEDS)
        amount = {} if self.sparsity is None else {"sparsity": self.sparsity}
        ours = {
            "seed_everything": int(seed),
            "data": {"seed": int(seed), "test_share": 0.0, "task_type": task_type},
            "model": {"faithfulness": False} | amount,
            "trainer": {"enable_progress_bar": False},
        }
        recipes = [self.recipe] if isinstance(self.recipe, str | Path) else list(self.recipe)
        with _unobtrusively():
            self.model_ = _fit_recipe(recipes, [ours, self.settings or {}], _as_texts(texts), labels, rationales)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = tags.input_tags.one_d_array = True
        tags.input_tags.two_d_array = False
        return tags


class RationaleClassifier(ClassifierMixin, _RationaleEstimator):
    """Predicts a text's class from the sentences that it selects. `model_` is the `TrainedModel`.

    The texts are strings, or a DataFrame with a `text` column and perhaps a `query` and a `group`. A tenth of
    the rows is held out, to choose the checkpoint and to calibrate. Nothing is printed, and no run folder is left.

    Args:
        recipe: A config for tables, by name or as a file, or a list that stacks as `--config` does.
        sparsity: The share of the units to select. None leaves it to the recipe.
        settings: Config keys to lay over the recipe, such as `{"model.encoder": None, "data.unit": "word"}`.
        random_state: Seeds the training and the choice of the held-out rows.
    """

    def fit(self, X: Any, y: Any, rationales: Iterable[Any] | None = None) -> Self:
        """Train on the texts.

        Args:
            X: The texts: strings, or a DataFrame.
            y: A class for each text. For several a text: a 0/1 matrix, or a list of labels for each.
            rationales: For each text its [start, end] pairs, its passages, or None. The explainer learns from them.
        """
        form, classes, names, holds = _as_classes(y)
        spellings = [tidy(cell_text(name)) for name in names]
        in_model = class_of_each(Counter(spellings), None, [])
        keys = [class_key(in_model[spelling]) for spelling in spellings]
        require(
            all(keys) and len(set(keys)) == len(names),
            f"The classes must not be blank, and must differ in more than case or spacing: {names}.",
        )
        of_each_text = [list(compress(names, row)) for row in holds]
        if form == "class":
            self._fit(X, [name for (name,) in of_each_text], rationales, "classification")
        else:
            self._fit(X, of_each_text, rationales, "multilabel")
        # Only now, so that a refit that is refused leaves the earlier model whole.
        self._form, self.classes_, self.class_prior_, self._keys = form, classes, holds.mean(0), keys
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """`[texts, classes]`, in the order of `classes_`. An empty text gets each class's share of the labels."""
        results, names = self.explain(X), self._names_in_model()
        rows = [[item.scores.get(name, 0) for name in names] if item.scores else self.class_prior_ for item in results]
        return np.array(rows, dtype=float).reshape(len(rows), len(names))

    def predict(self, X: Any) -> Any:
        """In the form that the labels were given in."""
        check_is_fitted(self, "model_")
        if self._form == "class":
            return self.classes_[self.predict_proba(X).argmax(1)]
        answers: list[Any] = [item.label or () for item in self.explain(X)]
        holds = np.array([np.isin(self._names_in_model(), answer) for answer in answers], dtype=bool)
        if self._form == "matrix":
            return holds.astype(int).reshape(len(answers), len(self.classes_))
        return [tuple(self.classes_[row].tolist()) for row in holds]

    def _names_in_model(self) -> list[str]:
        """For each of `classes_`; blank for one that no training text had."""
        names = {class_key(name): name for name in self.model_.labels}
        return [names.get(key, "") for key in self._keys]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


class RationaleRegressor(RegressorMixin, _RationaleEstimator):
    """Predicts a number, within the range of the training targets. The arguments are `RationaleClassifier`'s."""

    def fit(self, X: Any, y: Any, rationales: Iterable[Any] | None = None) -> Self:
        targets = pandas.to_numeric(_one_for_each(y), errors="coerce").astype(float)
        for row in np.flatnonzero(~np.isfinite(targets)):
            raise InputError(f"Label {row + 1} is not a finite number.")
        self._fit(X, targets.tolist(), rationales, "regression")
        self.mean_ = float(targets.mean())
        return self

    def predict(self, X: Any) -> np.ndarray:
        """An empty text gets the mean of the labels."""
        return np.array([self.mean_ if item.label is None else item.label for item in self.explain(X)], dtype=float)


def _as_texts(given: Any) -> Any:
    """A pipeline hands on a column as a matrix."""
    is_column = isinstance(given, np.ndarray) and given.shape[1:] == (1,)
    return given[:, 0] if is_column else given


def _as_classes(labels: Any) -> tuple[Literal["class", "matrix", "lists"], Any, list[Any], np.ndarray]:
    """The labels' form, their classes, the classes' names, and which text has which, as `[texts, classes]`."""
    if len(getattr(labels, "shape", ())) == 2 and labels.shape[1] > 1:
        matrix = labels.toarray() if issparse(labels) else np.asarray(labels)
        require(np.isin(matrix, (0, 1)).all(), "A matrix of labels must hold only 0 and 1.")
        columns = range(matrix.shape[1])
        outcomes = [np.array([0, 1]) for _ in columns]  # as ClassifierChain has them, so scorers see several labels
        return "matrix", outcomes, list(getattr(labels, "columns", columns)), matrix.astype(bool)
    if getattr(labels, "ndim", 1) == 1 and all(isinstance(row, list | tuple | set | np.ndarray) for row in labels):
        rows = [list(row) for row in labels]
        is_matrix = len(set(map(len, rows))) == 1 and len(rows[0]) > 1 and {*chain(*rows)} <= {0, 1}
        if is_matrix:
            return _as_classes(np.array(rows))
        binarizer = MultiLabelBinarizer().fit(rows)
        return "lists", binarizer.classes_, binarizer.classes_.tolist(), binarizer.transform(rows).astype(bool)
    labels = _one_for_each(labels)
    check_classification_targets(labels)
    classes, positions = np.unique(labels, return_inverse=True)
    return "class", classes, classes.tolist(), positions[:, None] == np.arange(len(classes))


def _one_for_each(labels: Any) -> np.ndarray:
    labels = column_or_1d(labels, warn=True)
    for row in np.flatnonzero(pandas.isna(labels)):
        raise InputError(f"Label {row + 1} is missing. Leave out the texts that have none.")
    return labels


def _fit_recipe(
    recipes: Sequence[str | Path],
    overlays: Sequence[Mapping[str, Any]],
    texts: Any,
    labels: Sequence[Any],
    rationales: Iterable[Any] | None,
) -> TrainedModel:
    """Nothing is left on disk but a frozen encoder's vectors, which the next fold needs too."""
    stacked = stacking.stack([*stacking.read_in_order([files.find(str(name)) for name in recipes]), *overlays])
    is_for_tables = stacked["data"].get("class_path") == f"{PACKAGE}.TableDataModule"
    require(is_for_tables, f"The recipe must be one for tables, such as table_quick, and {list(recipes)} is not.")
    setup = resolve("fit", stacked)
    described: Any = setup.data()
    rows, layout = _rows(texts, Layout.of(vars(described)), described.group_column)
    for name, cells in {"label": labels, "rationale": rationales}.items():
        if cells is not None:
            column = pandas.Series(list(cells), dtype=object)
            require(len(column) == len(rows), f"There are {len(rows):,} texts, but {len(column):,} {name}s.")
            rows[name] = column
    optional = dict.fromkeys(f"{role}_column" for role in ("query", "rationale", "id", "split", "group"))
    data: TableDataModule = replace(described, source=rows, text_column="text", label_column="label", **optional)
    terms = list(setup.parts["terms"] or ())
    with tempfile.TemporaryDirectory() as cache:
        data.encode_into(Path(cache))
        setup.built.data = data
        is_supervised = any(isinstance(term, Supervision) for term in terms)
        if "train" in data.task.gold_splits and setup.parts["sampler"].needs_explainer and not is_supervised:
            setup.parts["terms"] = [*terms, Supervision()]
        setup.check("fit")
        trained = fit(setup.model(), data, setup.run_dir, **vars(setup.options), **setup.trainer)
    description = trained._description | {"table": vars(layout)}
    return TrainedModel(trained._model, trained._vocabulary, description, trained._split_record)


def _rows(texts: Any, layout: Layout, group_column: str | None) -> tuple[pandas.DataFrame, Layout]:
    """The texts with their queries and groups, and the columns that held them."""
    require(not isinstance(texts, str), "Training takes many texts, not one string.")
    chosen = replace(layout, text_column=None if layout.text_column == "text" else layout.text_column)
    documents = list(documents_in(texts, None, Layout(), chosen))
    require(documents, "There are no texts to train on.")
    group = column_key("group" if group_column is None else group_column)
    rows = []
    for text, query, origin in documents:
        cells = {column_key(name): cell for name, cell in origin.columns.items()}
        rows.append({"text": text, "query": query, "group": cells.get(group)})
    return pandas.DataFrame(rows, dtype=object), replace(layout, text_column=list(origin.text_columns) or None)


@contextmanager
def _unobtrusively() -> Iterator[None]:
    """Log nothing unless the package's logger was given a level, and leave the random state as it was."""
    log = logging.getLogger(PACKAGE)
    level = log.level
    variables = {name: os.environ[name] for name in _SEED_VARIABLES if name in os.environ}
    log.setLevel(level or logging.ERROR)
    try:
        with isolate_rng():
            yield
    finally:
        log.setLevel(level)
        for name in _SEED_VARIABLES:
            os.environ.pop(name, None)
        os.environ.update(variables)
