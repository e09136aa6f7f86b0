"""Ways to turn the explainer's scores into a mask."""

from lightning_rationales.samplers.base import MaskSampler
from lightning_rationales.samplers.gaussian_sparsemap import GaussianSparseMAP
from lightning_rationales.samplers.gold import GoldRationale, Pipeline
from lightning_rationales.samplers.gumbel_bernoulli import GumbelBernoulli
from lightning_rationales.samplers.hard_kuma import HardKuma
from lightning_rationales.samplers.reinforce import Reinforce
from lightning_rationales.samplers.rules import FirstUnits, FullText, LastUnits, LongestUnits, OverlapUnits, RandomUnits
from lightning_rationales.samplers.sparsemap import GumbelSparseMAP, SparseMAP
from lightning_rationales.samplers.straight_through_map import StraightThroughMAP
from lightning_rationales.samplers.structured_softmax import StructuredSoftmax

__all__ = [
    "FirstUnits",
    "FullText",
    "GaussianSparseMAP",
    "GoldRationale",
    "GumbelBernoulli",
    "GumbelSparseMAP",
    "HardKuma",
    "LastUnits",
    "LongestUnits",
    "MaskSampler",
    "OverlapUnits",
    "Pipeline",
    "RandomUnits",
    "Reinforce",
    "SparseMAP",
    "StraightThroughMAP",
    "StructuredSoftmax",
]
