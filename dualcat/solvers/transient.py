"""The linear systems of an undiscounted chain."""

import math
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph, linalg

from dualcat.arrays import EPSILON, Array, largest
from dualcat.progress import tick

ALWAYS_FACTORED = 600
KRYLOV_STEPS = 2_000
MAX_RELAXATIONS = 40


class Resolvent:
    """Solves (1 + leak)·x = b + P·x to about twelve digits; callers refine on their own residual.

    The factors of a grid stay sparse while those of a random graph do not, and Krylov's method is
    slow on a grid and quick on a random graph. The bandwidth tells them apart.

    Args:
        step: P, whose rows sum to at most 1.
        leak: A small rate of escape, which keeps the system regular whatever the chain.
    """

    def __init__(self, step: sparse.csr_array, leak: float) -> None:
        self.system = sparse.csr_array((1 + leak) * sparse.eye_array(step.shape[0]) - step)
        self._is_factored = step.shape[0] <= ALWAYS_FACTORED or _is_narrow(self.system)

    @cached_property
    def _factors(self) -> linalg.SuperLU:
        # The diagonal dominates, so no pivoting is needed, and the order can be chosen for fill.
        return linalg.splu(self.system.tocsc(), diag_pivot_thresh=0.0, panel_size=4, relax=1)

    def __call__(self, right: Array) -> Array:
        """Return x for one `right` side b."""
        size = largest(right)
        if size == 0:
            return np.zeros(len(right))
        if not self._is_factored:
            # A start with no zeros keeps the method from breaking down on a sparse right side.
            start = 1e-3 * np.sin(np.arange(1, len(right) + 1))
            with np.errstate(all="ignore"):
                x, _ = linalg.bicgstab(
                    self.system, right / size, start, rtol=1e-12, maxiter=KRYLOV_STEPS
                )
                if largest(self.system @ x - right / size) <= 1e-3:
                    return size * x
            self._is_factored = True
        return self._factors.solve(right)


def _is_narrow(system: sparse.csr_array) -> bool:
    """Return whether the factors will be no fuller than a few times a grid's."""
    n = system.shape[0]
    if system.nnz <= 2 * n:
        return True
    degrees = np.bincount(system.indices, minlength=n)
    # A hub, such as a state that every failure resets to, adds one column and no other fill.
    kept = np.flatnonzero(degrees <= 10 * math.sqrt(n))
    core = system[kept][:, kept].tocsr()
    places = np.argsort(csgraph.reverse_cuthill_mckee(core)) if len(kept) else kept
    widths = np.abs(places[core.tocoo().row] - places[core.indices])
    return widths.sum() <= 4 * math.sqrt(n) * len(widths)


class LongRun:
    """Limits of a chain, periodic or not and with any number of recurrent classes.

    Args:
        step: The transition matrix to carry values, or its transpose to carry mass.
    """

    def __init__(self, step: sparse.csr_array) -> None:
        self.step = sparse.csr_array(step)
        self._leak = 1e-4
        self._solve = Resolvent(self.step, self._leak)

    def limit(self, start: Array) -> Array:
        """Return P*·`start`, where P* is the mean of all powers of P.

        It takes implicit steps of the chain, each as long as 1/leak plain ones.
        """
        x, last, noise = start, math.inf, EPSILON * largest(start)
        for _ in range(MAX_RELAXATIONS):
            error = largest(residual := self.step @ x - x)
            is_slow, noise = error > last / 4, max(noise, EPSILON * largest(x))
            if error <= (1e3 if is_slow else 4) * noise:
                break
            tick("the long run", error)
            # A step magnifies rounding by 1/leak, so the leak falls only as far as it must.
            if is_slow and self._leak > 1e-12:
                self._leak /= 100
                self._solve = Resolvent(self.step, self._leak)
            x, last = x + self._solve(residual), error
        return x

    def deviation(self, source: Array) -> Array:
        """Return Σₜ (Pᵗ − P*)·`source`, summed as a discount tends to 1."""
        source = source - self.limit(source)
        x, last = np.zeros(len(source)), math.inf
        for _ in range(MAX_RELAXATIONS):
            error = largest(residual := source + self.step @ x - x)
            if error >= 0.7 * last:
                break
            x, last = x + self._solve(residual), error
        return x - self.limit(x)
