"""Time `sparsemap`, forward plus backward, and print Markdown tables.

    python benchmarks/solver.py [grid] [training]

The grid is timed beside lp-sparsemap's `SequenceBudget` if `lpsmap` can be imported. Otherwise the baseline
is this solver called one row at a time. Compare figures within one run only.
"""

import argparse
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from itertools import product

import torch
from timing import print_header, print_row
from torch import Tensor

from lightning_rationales import sparsemap

try:
    import solver_peer
except ImportError:
    solver_peer = None

Solver = Callable[[Tensor], Tensor]

BATCH = 32
SIZES = [(36, 14), (128, 13), (256, 51), (512, 102)]  # length, budget
REGIMES = [(1, 0.5), (10, 10), (20, 0.02)]  # score deviation, transition


def draw(batch: int, length: int, deviation: float) -> tuple[Tensor, Tensor]:
    """Normal scores, and a gradient to send back."""
    generator = torch.Generator().manual_seed(length)
    scores, upstream = torch.randn(2, batch, length, generator=generator)
    return deviation * scores, upstream


def forward_backward(solver: Solver, scores: Tensor, upstream: Tensor) -> Tensor:
    marginals = solver(scores)
    torch.autograd.grad(marginals, scores, upstream)
    return marginals


def measure(solver: Solver, scores: Tensor, upstream: Tensor) -> tuple[float, Tensor]:
    """The median milliseconds of as many calls as start within 0.2 seconds, and the marginals."""
    scores, times = scores.clone().requires_grad_(), []
    while sum(times) < 0.2:
        start = time.perf_counter()
        marginals = forward_backward(solver, scores, upstream)
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times), marginals.detach()


def race(solvers: list[Solver], scores: Tensor, upstream: Tensor) -> tuple[list[float], float]:
    """Each solver's median milliseconds over 4 seconds of turns, and how far the marginals differ."""
    turns, end = [], time.perf_counter() + 4
    while time.perf_counter() < end:
        results = [measure(solver, scores, upstream) for solver in solvers]
        turns.append([milliseconds for milliseconds, _ in results])
    first, *others = (marginals for _, marginals in results)
    difference = (torch.stack(others) - first).abs().max().item()
    return [statistics.median(times) for times in zip(*turns, strict=True)], difference


def row_by_row(scores: Tensor, budget: int, transition: float) -> Tensor:
    return torch.cat([sparsemap(row, budget, transition) for row in scores.split(1)])


def grid() -> None:
    baselines = {"Ours, one row at a time": row_by_row}
    if solver_peer:
        baselines = {"SequenceBudget": solver_peer.sequence_budget, "Its bare factor": solver_peer.bare_factor}
    columns = "Length", "Budget", "Deviation", "Transition", "Ours, ms", *(f"{name}, × ours" for name in baselines)
    print_header(f"Batch {BATCH}, at-most budget", *columns)
    ratios, differences, passed_over = [], [], 0
    for (length, budget), (deviation, transition) in product(SIZES, REGIMES):
        scores, upstream = draw(4 * BATCH, length, deviation)
        rows = list(range(BATCH))
        if solver_peer:
            # The peer cycles on some rows. Timing those would only measure its step limit.
            rows = solver_peer.converging_rows(scores, budget, transition, BATCH)
            passed_over += rows[-1] + 1 - BATCH
        solvers = [partial(each, budget=budget, transition=transition) for each in (sparsemap, *baselines.values())]
        (ours, *theirs), difference = race(solvers, scores[rows], upstream[rows])
        differences.append(difference)
        ratios.append([each / ours for each in theirs])
        print_row(length, budget, deviation, transition, f"{ours:.2f}", *(f"{ratio:.0f}" for ratio in ratios[-1]))
    print()
    for name, column in zip(baselines, zip(*ratios, strict=True), strict=True):
        print(f"{name}: geometric mean {statistics.geometric_mean(column):.0f}, least {min(column):.0f}.")
    print(f"Greatest difference in a marginal: {max(differences):.1e}.")
    if solver_peer:
        print(f"Rows replaced because the peer did not converge: {passed_over}.")
    if not all(difference < 1e-4 for difference in differences):
        sys.exit("The solvers disagree.")


def training() -> None:
    deviations = 0.3, 1, 3, 20
    title = f"Batch {BATCH}, lengths spread over 100..300, exact budget: ms by score deviation"
    print_header(title, "Budget", "Transition", *map(str, deviations))
    lengths = torch.linspace(100, 300, BATCH).long()
    for share in 0.1, 0.15:
        budget = (share * lengths.double() - 1e-9).ceil().long()
        for transition in 1, 3, 10:
            solver = partial(sparsemap, budget=budget, transition=transition, lengths=lengths, exact_budget=True)
            times = [measure(solver, *draw(BATCH, 300, deviation))[0] for deviation in deviations]
            print_row(f"{share:.0%}", transition, *(f"{milliseconds:.1f}" for milliseconds in times))


def warm_up() -> None:
    """Compile or load the kernels, and start the threads."""
    scores, upstream = draw(BATCH, 64, 1)
    forward_backward(partial(sparsemap, budget=8, transition=0.5), scores.requires_grad_(), upstream)


def main() -> None:
    tables = {"grid": grid, "training": training}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tables", nargs="*", help=f"any of {', '.join(tables)}; by default all")
    names = parser.parse_args().tables or list(tables)
    if unknown := set(names) - set(tables):
        parser.error(f"no table named {', '.join(sorted(unknown))}")
    warm_up()
    print(f"Forward plus backward, float32, {torch.get_num_threads()} thread(s).")
    for name in names:
        tables[name]()


if __name__ == "__main__":
    main()
