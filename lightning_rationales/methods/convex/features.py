"""Blocks of features, scaled and made small for the solver."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from scipy import linalg, sparse

from lightning_rationales.methods.convex.linear import Linear, Matrix, spread

MOST_ROWS_FOR_SPAN = 2500
_JITTER = 1e-4


class Features:
    """The blocks at a spread of 1, as the solver is to see them.

    An L2 solution lies in the span of the rows. So where the rows are few and the features many, the solver
    gets the Cholesky factor of the rows' inner products: the same problem, many times smaller.
    """

    def __init__(self, blocks: Sequence[Matrix]) -> None:
        self.spreads = np.array([spread(block) for block in blocks])
        self.means = [0 if sparse.issparse(block) else block.mean(0) for block in blocks]
        self.blocks = [block if sparse.issparse(block) else block - block.mean(0) for block in blocks]
        rows, columns = blocks[0].shape[0], sum(block.shape[1] for block in blocks)
        is_wide = rows <= min(columns, MOST_ROWS_FOR_SPAN)
        self.products = [_inner_products(block) for block in self.blocks] if is_wide else []

    def scaled(self, shares: np.ndarray) -> list[Matrix]:
        scales = (np.sqrt(shares) / self.spreads).tolist()
        if not self.products:
            return [block * scale for block, scale in zip(self.blocks, scales, strict=True)]
        products: Any = sum(block * scale**2 for block, scale in zip(self.products, scales, strict=True))
        return [np.linalg.cholesky(products + _JITTER * np.eye(len(products))).astype(np.float32)]

    def unscaled(self, head: Linear, shares: np.ndarray) -> Linear:
        """The head for the original blocks that gives what `head` gives on the `scaled` ones."""
        scales = (np.sqrt(shares) / self.spreads).tolist()
        if self.products:
            of_rows = linalg.solve_triangular(self.scaled(shares)[0].T, head.weight.numpy())
            weights = [block.T @ of_rows * scale**2 for block, scale in zip(self.blocks, scales, strict=True)]
        else:
            parts = head.weight.split([block.shape[1] for block in self.blocks])
            weights = [part.numpy() * scale for part, scale in zip(parts, scales, strict=True)]
        shifts = [(np.reshape(mean, (-1, 1)) * weight).sum(0) for mean, weight in zip(self.means, weights, strict=True)]
        shift = np.sum(shifts, axis=0)
        return Linear(torch.from_numpy(np.concatenate(weights)), head.bias - torch.from_numpy(shift).float())


def _inner_products(block: Matrix) -> np.ndarray:
    exact = block.astype(np.float64)
    products = exact @ exact.T
    return products.toarray() if sparse.issparse(products) else products
