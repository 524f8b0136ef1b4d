"""The solver for chains that mix slowly."""

import math
from typing import Any

import numpy as np
from scipy import sparse

from dualcat.arrays import Array
from dualcat.kernels.chain.matrix import Matrix, arrange, downstream_first, find_pivots, make_room
from dualcat.kernels.chain.sweeps import FINISHED, UNFINISHED, add_residual, correct, step

REORDER_SHARE = 0.05
"""Once this share of the rows has changed, a new order is worth its cost."""
ATTEMPTS, PLAIN_STEPS = 3, 200
"""How often BiCGSTAB is tried, and how many more plain steps go before each new try."""


class Sweeper:
    """Runs BiCGSTAB over sweeps that follow the chain's flow, and factorises if that stalls.

    It works on its own reordered copy of `matrix`, which `update` brings up to date.
    """

    def __init__(self, matrix: Matrix) -> None:
        self.matrix, self.n_states = matrix, len(matrix[0])
        self.patched = self.n_states
        # This many steps cost a few times as much as the factors of a grid.
        self.steps = 4 * math.isqrt(self.n_states) + 100
        self.arranged: Matrix | None = None
        self.factors: Any = None

    def update(self, stale: Array) -> None:
        """Take in the rows of the states in the mask `stale`, and clear it."""
        n, (*_, columns, weights, likeliest) = self.n_states, self.matrix
        if self.arranged is None:
            starts, ends, ahead = np.empty((3, n), np.uint32)
            self.arranged = starts, ends, np.empty_like(columns), np.empty_like(weights), ahead
            self.pivots, self.work = (np.empty(n), np.empty(n)), np.empty((6, n))
        if not (count := int(np.count_nonzero(stale))):
            return
        self.patched += count
        if self.patched > REORDER_SHARE * n:
            self.order, self.place = downstream_first(self.matrix)
            make_room(self.matrix, self.order, self.arranged[0])
            stale[:], self.patched = True, 0
        else:
            # A pivot depends on the row of the likeliest successor too.
            stale |= stale.take(likeliest.view(np.int32))
        arrange(self.matrix, self.place, stale, self.arranged)
        find_pivots(self.arranged, self.order, stale, self.pivots)
        stale[:], self.factors = False, None

    def improve(self, right: Array, x: Array, factor: float, transposed: bool = False) -> None:
        """Cut the residual of x = right + γ·P·x by about `factor`, in place; 0 factorises."""
        if self.factors is None and factor > 0 and self._iterate(right, x, factor, transposed):
            return
        if self.factors is None:
            from scipy.sparse.linalg import splu

            self.factors = splu(sparse.csc_array(sparse.eye_array(self.n_states) - self._step()))
        x[:] = self.factors.solve(right, "T" if transposed else "N")

    def _iterate(self, right: Array, x: Array, factor: float, transposed: bool) -> bool:
        """Run BiCGSTAB; return False if it stalls, or if a factorisation would be quicker."""
        assert self.arranged
        system = self.arranged, self.pivots, self.order, transposed, right, x, factor
        # Enough steps to converge, yet few enough to come up for Ctrl-C every few seconds.
        most = min(max(300_000_000 // len(self.matrix[2]), 50), self.n_states // 2)
        for attempt in range(ATTEMPTS):
            # A strong drift can make BiCGSTAB diverge. Plain steps carry the error out with it.
            self._take_steps(right, x, attempt * min(most, PLAIN_STEPS), transposed)
            outcome = correct(*system, min(self.steps, most), self.work)
            if outcome == FINISHED:
                return True
            if fills_in := not is_narrow(self._step()):
                self.steps = most
            if outcome == UNFINISHED:
                return fills_in
        return False

    def _take_steps(self, right: Array, x: Array, count: int, transposed: bool) -> None:
        for _ in range(count):
            if transposed:
                left = right.copy()
                add_residual(self.matrix, x, left)
                x += left
            else:
                step(self.matrix, right, x.copy(), x)

    def _step(self) -> sparse.csr_array:
        """Return γ·P as SciPy holds it."""
        starts, ends, columns, weights, _ = self.matrix
        offsets = np.append(0, np.cumsum(ends - starts, dtype=np.intp))
        entries = np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], ends - starts)
        return sparse.csr_array((weights[entries], columns[entries], offsets), (self.n_states,) * 2)


def is_narrow(step: sparse.csr_array) -> bool:
    """Return whether the factors will be no fuller than a few times a grid's."""
    from scipy.sparse import csgraph

    n = step.shape[0]
    if step.nnz <= n:
        return True
    degrees = np.bincount(step.indices, minlength=n)
    # A hub, such as a state that every failure resets to, adds one column and no other fill.
    kept = np.flatnonzero(degrees <= 10 * math.sqrt(n))
    core = step[kept][:, kept].tocsr()
    places = np.argsort(csgraph.reverse_cuthill_mckee(core)) if len(kept) else kept
    widths = np.abs(places[core.tocoo().row] - places[core.indices])
    return widths.sum() <= 4 * math.sqrt(n) * len(widths)
