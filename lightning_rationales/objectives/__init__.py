"""Sparsity objectives, and the other terms that can be added to the task loss."""

from lightning_rationales.objectives.agreement import Agreement
from lightning_rationales.objectives.base import LossTerm, SparsityObjective
from lightning_rationales.objectives.continuity import Continuity
from lightning_rationales.objectives.kl_prior import KLPrior
from lightning_rationales.objectives.l0 import L0, ControlledL0
from lightning_rationales.objectives.sparsity_continuity import SparsityContinuity
from lightning_rationales.objectives.supervision import Supervision

__all__ = [
    "L0",
    "Agreement",
    "Continuity",
    "ControlledL0",
    "KLPrior",
    "LossTerm",
    "SparsityContinuity",
    "SparsityObjective",
    "Supervision",
]
