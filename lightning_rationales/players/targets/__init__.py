"""What is predicted, with which loss and which answer. One kind a file."""

from lightning_rationales.errors import require
from lightning_rationales.players.targets.base import Answer, Target, TargetSettings
from lightning_rationales.players.targets.classification import Classification
from lightning_rationales.players.targets.multilabel import MultiLabel
from lightning_rationales.players.targets.regression import Regression
from lightning_rationales.records import Task

__all__ = ["Answer", "Target", "TargetSettings", "target_for"]


def target_for(task: Task, settings: TargetSettings) -> Target:
    if task.is_regression:
        require(settings.class_weights in ("auto", "equal"), "class_weights cannot be used for regression.")
        require(not settings.label_smoothing, "label_smoothing cannot be used for regression.")
        return Regression(task)
    kind = MultiLabel if task.multilabel else Classification
    return kind(task, settings.class_weights, settings.label_smoothing)
