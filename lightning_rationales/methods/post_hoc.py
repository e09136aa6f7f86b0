"""Learning to explain a frozen classifier from its answers on random parts of texts.

As in L2X (Chen et al. 2018), the explainer is trained once and then needs no search. It is a regression from a part's
features to the classifier's logits, and so gives each unit a share in them.
"""

from collections.abc import Callable, Iterable

import numpy as np
import torch
from torch import Tensor, nn

from lightning_rationales.backbones import Backbone
from lightning_rationales.errors import require
from lightning_rationales.methods import Method, Players, explainer_of
from lightning_rationales.players.explainer import Explainer, LinearExplainer, word_counts
from lightning_rationales.players.predictor import Predictor
from lightning_rationales.players.targets import Target
from lightning_rationales.records import Batch, Task
from lightning_rationales.solvers.penalties import fit_head
from lightning_rationales.solvers.rows import Rows, Shards, matrix

_SHARES = (0.15, 0.3)  # of a text, in a random part
_WORDS_A_RUN = 3  # single words would hide every negation


class ClassExplainer(Explainer):
    """Scores each unit by how strongly it alone would speak for the class in `batch.targets`."""

    def setup(self, scorer: LinearExplainer, predictor: Predictor, target: Target) -> None:
        self.encoder = predictor.encoder
        self.head = nn.Linear(self.encoder.unit_size, target.size)

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        features = self.encoder.units(batch).float()
        logits = (features * self.head.weight[batch.targets][:, None]).sum(-1) * word_counts(batch).sqrt()
        return logits, features[..., :1]


class PostHoc(Method):
    """Solves a `ClassExplainer` on `parts` random parts of each text, and on the whole."""

    def __init__(self, parts: int = 6, seed: int = 0) -> None:
        super().__init__()
        require(parts >= 1, f"parts must be 1 or more, got {parts}.")
        self.parts = parts
        self.seed = seed

    def new_explainer(self, task: Task, backbone: Backbone) -> Explainer:
        return ClassExplainer()

    def masks(self, batch: Batch, task: Task) -> Tensor:
        """`[parts + 1, batch, units]`. A text's depend on it alone, so a run that goes on asks the same again."""
        masks = np.zeros((self.parts + 1, *batch.valid.shape), np.float32)
        length = _WORDS_A_RUN if task.reading.unit == "word" else 1
        for row, units in enumerate(map(len, batch.unit_spans)):
            rng = np.random.default_rng([self.seed, int(batch.seeds[row])])
            for part in range(self.parts):
                run = (np.arange(units) + rng.integers(length)) // length
                count = max(round((run[-1] + 1) * _SHARES[part % len(_SHARES)]), 1)
                masks[part, row, :units] = np.isin(run, rng.choice(run[-1] + 1, count, replace=False))
            masks[-1, row, :units] = 1
        return torch.from_numpy(masks)

    def solve(
        self,
        model: Players,
        training: Iterable[Batch],
        validation: Iterable[Batch],
        predict: Callable[[Batch, Tensor], Tensor],
    ) -> None:
        explainer = explainer_of(model, ClassExplainer)

        def rows(batch: Batch) -> Rows:
            masks = self.masks(batch, model.task)
            weights = masks * word_counts(batch)
            sums = torch.einsum("pbu,buf->pbf", weights, explainer.encoder.units(batch).float())
            logits = torch.cat([predict(batch, mask) for mask in masks])
            features = sums / weights.sum(-1, keepdim=True).sqrt()
            return Rows([matrix(features.flatten(0, 1))], logits - logits.mean(-1, keepdim=True))

        splits = Shards(), Shards()
        for shards, batches in zip(splits, (training, validation), strict=True):
            for batch in batches:
                shards.add(rows(batch))
        solution = fit_head(*splits, _squared_error, explainer.head.out_features, shares=np.ones(1))
        solution.head.copy_to(explainer.head)


def _squared_error(outputs: Tensor, targets: Tensor) -> Tensor:
    return (outputs - targets).square().mean(-1) / 2
