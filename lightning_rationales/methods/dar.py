"""Discriminatively aligned rationalization (Liu et al. 2024)."""

from lightning_rationales.methods import Losses, Phase, Players
from lightning_rationales.methods.taught import Taught
from lightning_rationales.records import Step


class DAR(Taught):
    """A frozen teacher T, which has only read full texts, must also get the label from the selection.

    The loss is `loss(P(m)) + loss(T(m)) + Ω`.

    Args:
        teacher_epochs: How long the teacher learns first. Its best epoch on validation is kept.
    """

    def taught_phases(self, model: Players) -> list[Phase]:
        return [Phase([model.explainer, model.predictor], self.losses)]

    def losses(self, step: Step) -> Losses:
        of_teacher = self.teachers_output(step, step.selection.mask)
        return {"task": step.task_loss(step.output), "alignment": step.task_loss(of_teacher)}
