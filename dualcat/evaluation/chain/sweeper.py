"""The solver for chains that mix slowly."""

from typing import Any

import numpy as np
from scipy import sparse

from dualcat.arrays import Array
from dualcat.kernels.chain.matrix import Matrix, arrange, downstream_first, find_pivots, make_room
from dualcat.kernels.chain.sweeps import add_residual, correct, step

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
        assert self.arranged
        if self.factors is None and factor > 0:
            # Enough steps to converge, yet few enough to come up for Ctrl-C every few seconds.
            steps = min(max(300_000_000 // len(self.matrix[2]), 50), self.n_states // 2)
            system = self.arranged, self.pivots, self.order, transposed
            for attempt in range(ATTEMPTS):
                # A strong drift can make BiCGSTAB diverge. Plain steps carry the error out with it.
                self._take_steps(right, x, attempt * min(steps, PLAIN_STEPS), transposed)
                if correct(*system, right, x, factor, steps, self.work):
                    return
        if self.factors is None:
            self.factors = self._factorise()
        x[:] = self.factors.solve(right, "T" if transposed else "N")

    def _take_steps(self, right: Array, x: Array, count: int, transposed: bool) -> None:
        for _ in range(count):
            if transposed:
                left = right.copy()
                add_residual(self.matrix, x, left)
                x += left
            else:
                step(self.matrix, right, x.copy(), x)

    def _factorise(self) -> Any:
        from scipy.sparse.linalg import splu

        starts, ends, columns, weights, _ = self.matrix
        offsets = np.append(0, np.cumsum(ends - starts, dtype=np.intp))
        entries = np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], ends - starts)
        step = sparse.csr_array((weights[entries], columns[entries], offsets), (self.n_states,) * 2)
        return splu(sparse.csc_array(sparse.eye_array(self.n_states) - step))
