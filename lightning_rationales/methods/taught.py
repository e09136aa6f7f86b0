"""What the methods with a frozen full-text teacher share."""

import copy

import numpy as np
import torch
from torch import Tensor, nn

from lightning_rationales import parts
from lightning_rationales.host import fetch
from lightning_rationales.methods import Method, Phase, Players, Splits, evaluating, require_one_rationale
from lightning_rationales.ranks import gather_objects
from lightning_rationales.records import Step


class Taught(Method):
    """A teacher first learns from the full text, and is frozen at its best epoch. A subclass writes `taught_phases`.

    Args:
        teacher_epochs: The length of that stage.
    """

    best_loss: Tensor

    def __init__(self, teacher_epochs: int = 2) -> None:
        super().__init__()
        self.teacher_epochs = self.preliminary_epochs = parts.at_least(self, "teacher_epochs", teacher_epochs, 1)

    def setup(self, model: Players) -> None:
        require_one_rationale(self, model)
        self.teacher = model.new_predictor()
        self.best_teacher = copy.deepcopy(self.teacher).requires_grad_(False)
        self.register_buffer("best_loss", torch.tensor(torch.inf))
        self._forget()
        self.register_load_state_dict_post_hook(Taught._forget)

    def _forget(self, *_: object) -> None:
        self._has_best: bool | None = None  # read from `best_loss` once, and not at every step

    def on_init_from(self, model: nn.Module, may_start_afresh: bool) -> None:
        self.best_loss.fill_(torch.inf)  # it was of other data
        self._forget()

    def phases(self, model: Players) -> list[Phase]:
        if self.epoch < self.teacher_epochs:
            return [Phase([self.teacher], mask="full", reader=self.teacher)]
        return self.taught_phases(model)

    def taught_phases(self, model: Players) -> list[Phase]:
        raise NotImplementedError

    def before_validation(self, model: Players, splits: Splits) -> None:
        if self.epoch >= self.teacher_epochs:
            return
        loss = 0.0
        for batch in splits("val", "Checking the teacher"):
            everything = batch.valid.float()
            output = model.target(self.teacher(batch, everything, everything))
            loss += model.target.loss(output, batch.targets).sum().item()
        loss = sum(gather_objects(loss))
        if loss < self.best_loss:
            self.best_loss.fill_(loss)
            self._forget()
            self.best_teacher.load_state_dict(self.teacher.state_dict())

    def teachers_output(self, step: Step, mask: Tensor) -> Tensor:
        """Without dropout. With no validation, the teacher is that of its last epoch."""
        if self._has_best is None:
            self._has_best = bool(np.isfinite(fetch(self.best_loss)))
        teacher: nn.Module = self.best_teacher if self._has_best else self.teacher
        with evaluating(teacher):
            return step.predict(mask, teacher)
