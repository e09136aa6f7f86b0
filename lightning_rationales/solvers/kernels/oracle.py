"""What the active-set method asks at each step: which structure is best under the scores less the marginals?"""

from typing import NamedTuple

import numpy as np

from lightning_rationales.solvers.kernels import knapsack, viterbi
from lightning_rationales.solvers.kernels.compiler import inner_kernel
from lightning_rationales.solvers.kernels.lanes import LANES
from lightning_rationales.solvers.kernels.mixture import Mixture, flips_of
from lightning_rationales.solvers.kernels.pointers import Pointer


class Oracle(NamedTuple):
    """One row's problem, and the space to search it in."""

    scores: Pointer
    bonus: Pointer
    length: int
    budget: int
    exact: bool
    has_rules: bool  # whether the structures are those of `knapsack`, and not of `viterbi`
    rules: Pointer
    width: int  # of a stripe
    table: Pointer
    residual: Pointer  # the scores that `propose` searches under
    striped_scores: Pointer
    striped_bonus: Pointer


@inner_kernel
def prepare(oracle: Oracle) -> None:
    """Start a row, with its own scores as the residual."""
    end = oracle.length
    if not oracle.has_rules:
        end = LANES * oracle.width + oracle.budget
        viterbi.pad(oracle.bonus, oracle.length, end, 0.0, oracle.residual)
        viterbi.stripe(oracle.residual, oracle.budget, oracle.width, oracle.striped_bonus)
    viterbi.pad(oracle.scores, oracle.length, end, -np.inf, oracle.residual)


@inner_kernel
def propose(oracle: Oracle, mixture: Mixture, place: int) -> Pointer:
    """Store the best structure under `residual` as atom number `place`, and return that."""
    flips, budget, width = flips_of(mixture, place), oracle.budget, oracle.width
    for word in range(mixture.words):
        flips[word] = mixture.anchor[word]
    if oracle.has_rules:
        knapsack.best_structure(oracle.residual, oracle.rules, oracle.length, budget, oracle.table, flips)
    else:
        striped = oracle.striped_scores
        viterbi.stripe(oracle.residual, budget, width, striped)
        viterbi.best_structure(striped, oracle.striped_bonus, budget, width, oracle.exact, oracle.table, flips)
    return flips
