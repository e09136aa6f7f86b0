"""The halves of the model, and what it predicts. Each says how its weights go over to a model with other classes."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor, nn

from lightning_rationales.base_part import Part

Weights = dict[str, Tensor]  # by name, as in a `state_dict`


@dataclass
class ClassChange:
    """The classes of an earlier model, and of the one that goes on from it."""

    earlier: Sequence[str]
    present: Sequence[str]

    def rows(self, rows: Tensor, fresh: Tensor | float = 0.0) -> Tensor:
        """From a row for each earlier class, one for each present class. Those of new classes hold `fresh`."""
        if len(rows) != len(self.earlier):  # a regression, or another kind of model
            return rows
        changed = rows.new_zeros(len(self.present), *rows.shape[1:]) + fresh
        for row, label in zip(rows, self.earlier, strict=True):
            if label in self.present:
                changed[self.present.index(label)] = row
        return changed


class Player(Part):
    """An explainer, a predictor or a target, or a layer of one."""

    def carried_over(self, weights: Weights, classes: ClassChange) -> Weights:
        """What to start from, given the weights that an earlier model had in this place. Inner players come after."""
        return weights


class ClassHead(nn.Linear, Player):
    """A linear layer with an output for each class."""

    def carried_over(self, weights: Weights, classes: ClassChange) -> Weights:
        """A new class starts with no weights, and the bias of the least likely old one."""
        weight, bias = weights["weight"], weights["bias"]
        return {"weight": classes.rows(weight), "bias": classes.rows(bias, fresh=bias.min())}
