"""The solver's first call in a new process: with an empty numba cache, and then with that cache.

    python benchmarks/compiling.py [--against CHECKOUT]

Times are CPU seconds. They include importing the solver and numba, but not torch.
"""

from tempfile import TemporaryDirectory

from solver_process import checkouts, measure_in
from timing import print_header, print_row

LENGTH = 100
WORK = {"SparseMAP, forward and backward": "sparsemap", "Decoding": "budget_map"}


def main() -> None:
    rivals = checkouts(__doc__)
    columns = ["This checkout", "The other", "Ratio"] if len(rivals) > 1 else ["This checkout"]
    print_header(f"The first call, on rows of {LENGTH} units: CPU seconds", "Work", "Cache", *columns)
    for name, operator in WORK.items():
        with TemporaryDirectory() as cache:  # numba keeps each checkout's files apart
            for state in "empty", "warm":
                times = [measure_in(rival, "step", operator, LENGTH, NUMBA_CACHE_DIR=cache) for rival in rivals]
                ratios = [times[0] / other for other in times[1:]]
                print_row(name, state, *(f"{figure:.2f}" for figure in times + ratios))


if __name__ == "__main__":
    main()
