"""A sparse Cholesky factorisation by dense fronts, over a nested dissection.

SciPy has no sparse Cholesky, and its LU takes several times as long on a large grid.
"""

from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import blas, lapack

from dualcat.arrays import Array
from dualcat.kernels.normal import add_block
from dualcat.progress import tick


class Fronts:
    """The structure of the factors of all matrices with one pattern.

    Args:
        upper: The pattern's upper triangle, already in the order of elimination.
        begins: Where each block of columns begins.

    Attributes:
        entries: How many numbers the factors hold.
    """

    def __init__(self, upper: sparse.csr_array, begins: Array) -> None:
        bounds = np.append(np.flatnonzero(begins), len(begins)).tolist()
        self.spans, owner = list(pairwise(bounds)), np.cumsum(begins) - 1
        self.children: list[list[int]] = [[] for _ in self.spans]
        self.borders: list[Array] = []
        self.own: list[tuple[slice, Array, Array]] = []
        self.places: dict[int, Array] = {}
        rows = np.repeat(np.arange(len(begins)), np.diff(upper.indptr))
        for block, (low, high) in enumerate(self.spans):
            span = slice(upper.indptr[low], upper.indptr[high])
            inherited = [self.borders[child] for child in self.children[block]]
            front = np.unique(
                np.concatenate([np.arange(low, high), upper.indices[span], *inherited])
            )
            self.borders.append(front[high - low :])
            self.own.append((span, front.searchsorted(upper.indices[span]), rows[span] - low))
            for child, border in zip(self.children[block], inherited, strict=True):
                self.places[child] = front.searchsorted(border)
            if len(front) > high - low:
                self.children[owner[front[high - low]]].append(block)
        sizes = zip(self.spans, self.borders, strict=True)
        self.entries = sum((high - low) * (high - low + len(b)) for (low, high), b in sizes)

    def factorise(self, entries: Array) -> list[tuple[Array, Array]] | None:
        """Return each block's factor and the rows below it; None if a pivot is not positive."""
        factors = []
        updates: dict[int, Any] = {}
        for block, (low, high) in enumerate(self.spans):
            n, m, (span, rows, columns) = high - low, len(self.borders[block]), self.own[block]
            front = np.zeros((n + m, n), order="F")
            front[rows, columns] = entries[span]
            pivots, below = np.asfortranarray(front[:n]), np.asfortranarray(front[n:])
            rest = np.zeros((m, m), order="F")
            for child in self.children[block]:
                add_block((pivots.T, below.T, rest.T), self.places[child], updates.pop(child).T)
            pivots, failed = lapack.dpotrf(pivots, lower=True, clean=False, overwrite_a=True)
            if failed:
                return None
            if m:
                below = blas.dtrsm(1.0, pivots, below, side=1, lower=1, trans_a=1, overwrite_b=1)
                updates[block] = blas.dsyrk(-1.0, below, 1.0, rest, lower=1, overwrite_c=1)
            factors.append((pivots, below))
            tick("factorising", 1 - high / self.spans[-1][1])
        return factors

    def solve(self, factors: list[tuple[Array, Array]], right: Array) -> Array:
        """Return the solution for one right side."""
        x, blocks = right.copy(), list(zip(self.spans, self.borders, factors, strict=True))
        for (low, high), border, (pivots, below) in blocks:
            x[low:high] = part = blas.dtrsv(pivots, x[low:high], lower=1)
            x[border] -= below @ part
        for (low, high), border, (pivots, below) in reversed(blocks):
            x[low:high] = blas.dtrsv(pivots, x[low:high] - x[border] @ below, lower=1, trans=1)
        return x
