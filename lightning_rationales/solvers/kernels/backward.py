"""SparseMAP's backward pass, for a gradient that is on the host."""

from lightning_rationales.solvers.kernels import mixture as mix
from lightning_rationales.solvers.kernels.bitsets import add_at, shifted, sum_at
from lightning_rationales.solvers.kernels.compiler import Array, inner_kernel, kernel
from lightning_rationales.solvers.kernels.intrinsics import take_ticket
from lightning_rationales.solvers.kernels.mixture import Mixture
from lightning_rationales.solvers.kernels.pointers import Pointer, row_of


@kernel
def backward_rows(
    tickets: Array,
    upstream: Array,
    atoms: Array,
    sizes: Array,
    of_scores: Array,
    of_bonus: Array,
    factor: Array,
    by_atom: Array,
) -> None:
    """Add the gradients of the rows drawn from `tickets` to `of_scores`, and to `of_bonus` unless it is empty.

    With the atoms fixed, the weights are linear in the atoms' values. So the gradient in the values solves
    the same symmetric system as the weights do, for `upstream · atom` and a total of 0.
    """
    while True:
        row = take_ticket(tickets)
        if row >= len(upstream):
            return
        mixture, size = mix.of_row(atoms, row, factor, by_atom), row_of(sizes, row)[0]
        if size > 1:
            _gradient_in_values(row_of(upstream, row), mixture, size)
            mix.spread(mixture, size, mixture.target, row_of(of_scores, row))
            if len(of_bonus):
                _spread_over_pairs(mixture, size, row_of(of_bonus, row))


@inner_kernel
def _gradient_in_values(upstream: Pointer, mixture: Mixture, size: int) -> None:
    """Leaves it in `mixture.target`. R is built anew, as keeping every row's would take far more memory."""
    for atom in range(size):
        mixture.values[atom] = 0.0
    for word in range(mixture.words):
        varying = mix.varying_units(mixture, size, word)
        for atom in range(size):
            kept = mix.flips_of(mixture, atom)[word] ^ mixture.anchor[word]
            mixture.values[atom] += sum_at(upstream, word, kept & varying)
    for atom in range(size):
        mix.fill_column(mixture, atom)
        mix.append(mixture, atom, mix.pivot(mixture, atom))
    mix.solve_weights(mixture, size, 0.0)


@inner_kernel
def _spread_over_pairs(mixture: Mixture, size: int, of_bonus: Pointer) -> None:
    for atom in range(size):
        flips, before = mix.flips_of(mixture, atom), 0
        for word in range(mixture.words):
            kept = flips[word] ^ mixture.anchor[word]
            add_at(of_bonus, word, kept & shifted(kept, before), mixture.target[atom])
            before = kept
