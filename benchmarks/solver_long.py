"""The solver on long rows of normal scores, with an exact budget of 15%: CPU time and memory, on Linux.

    python benchmarks/solver_long.py [--against CHECKOUT]

The other checkout's figures follow a slash. It is spared the longest rows of SparseMAP, which could take it very long.
"""

from solver_process import checkouts, measure_in
from timing import print_header, print_row

REGIMES = [(1, 0.5), (0.3, 2), (2, 2), (10, 10), (20, 0.02)]  # score deviation, transition
WORK = [("SparseMAP", "sparsemap", length) for length in (2048, 4096, 16384)]
WORK += [("Decoding", "budget_map", 100_000)]
LONGEST_FOR_THE_OTHER = 4096


def main() -> None:
    rivals = checkouts(__doc__)
    title = "Milliseconds a row, by (deviation, transition). SparseMAP is forward plus backward"
    print_header(title, "Work", "Length", *map(str, REGIMES), "Added peak memory, MB")
    for name, operator, length in WORK:
        is_spared = operator == "sparsemap" and length > LONGEST_FOR_THE_OTHER
        figures = []
        for rival in rivals[:1] if is_spared else rivals:
            seconds, megabytes = measure_in(rival, "long_rows", operator, length, REGIMES)
            figures.append([*(f"{1000 * each:,.1f}" for each in seconds), f"{megabytes:.0f}"])
        print_row(name, f"{length:,}", *map(" / ".join, zip(*figures, strict=True)))


if __name__ == "__main__":
    main()
