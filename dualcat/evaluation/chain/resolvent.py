"""The linear systems of an undiscounted chain."""

import math
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from dualcat.arrays import Array, frozen, largest
from dualcat.evaluation.chain.sweeper import Sweeper, is_narrow
from dualcat.kernels.chain.matrix import blend
from dualcat.kernels.chain.sweeps import correct

ALWAYS_FACTORED = 600
FINEST = 1e-10
MAX_STEPS = 2_000
LEAK = 1e-14
"""Keeps the system regular, and is too small to show once the solution is refined."""


class Resolvent:
    """Solves (1 + leak)·x = b + P·x to several digits; callers refine on their own residual.

    Sweeps along the flow are quickest, unless the chain wanders. Then a grid is factorised, while a
    random graph, whose factors would fill in, gets many more sweeps first.

    Args:
        step: P, whose rows sum to at most 1.
        leak: A small rate of escape, which keeps the system regular whatever the chain.
        transposed: Whether to solve for Pᵀ.
    """

    def __init__(self, step: sparse.csr_array, leak: float, transposed: bool = False) -> None:
        self._step, self._leak, self._transposed = step, leak, transposed
        n = step.shape[0]
        # That many steps cost about as much as a grid's factors.
        self._steps = 0 if n <= ALWAYS_FACTORED else min(math.isqrt(n) // 2 + 20, MAX_STEPS)

    def __call__(self, right: Array, factor: float = FINEST) -> Array:
        """Return x for one `right` side b, with a residual of about `factor` times b or less."""
        if not (size := largest(right)):
            return np.zeros(len(right))
        while self._steps:
            if (x := self._swept(right / size, max(factor, FINEST))) is not None:
                return size * x
            self._steps = 0 if self._steps == MAX_STEPS or is_narrow(self._step) else MAX_STEPS
        return self._factors.solve(right, "T" if self._transposed else "N")

    def _swept(self, right: Array, factor: float) -> Array | None:
        """Return x for a `right` side of size 1, or None if the sweeps fall short."""
        sweeper, x = self._sweeper, np.zeros(len(right))
        assert sweeper.arranged
        system = sweeper.arranged, sweeper.pivots, sweeper.order, self._transposed
        correct(*system, right / (1 + self._leak), x, factor, self._steps, sweeper.work)
        ahead = x @ self._step if self._transposed else self._step @ x
        accepted = max(30 * factor, 1e-3 if self._steps == MAX_STEPS else 1e-5)
        return x if largest(right + ahead - (1 + self._leak) * x) <= accepted else None

    @cached_property
    def _sweeper(self) -> Sweeper:
        step, everywhere = self._step, np.ones(self._step.shape[0], dtype=bool)
        offsets, successors = step.indptr.astype(np.uint32), step.indices.astype(np.uint32)
        rows = frozen(offsets), frozen(successors), frozen(step.data.copy())
        sweeper = Sweeper(blend(rows, frozen(np.ones((len(everywhere), 1))), 1 / (1 + self._leak)))
        sweeper.update(everywhere)
        return sweeper

    @cached_property
    def _factors(self) -> linalg.SuperLU:
        system = (1 + self._leak) * sparse.eye_array(self._step.shape[0]) - self._step
        # The diagonal dominates, so no pivoting is needed, and the order can be chosen for fill.
        return linalg.splu(system.tocsc(), diag_pivot_thresh=0.0, panel_size=4, relax=1)
