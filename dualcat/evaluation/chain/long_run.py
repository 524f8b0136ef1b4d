"""Where an undiscounted chain ends up, and what it passes on the way."""

from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from dualcat.arrays import EPSILON, TINY, Array, largest
from dualcat.errors import SolverError
from dualcat.evaluation.accuracy import refine
from dualcat.evaluation.chain.elimination import Elimination
from dualcat.evaluation.chain.resolvent import LEAK, Resolvent

WORST_ERROR = 1e-6
"""The largest relative error that rounding may have caused in what is returned."""
NEGLIGIBLE = 1e-12


class Absorption:
    """A chain that is followed until it leaves the `moving` states, as it surely does.

    It is kept as its chain of jumps, so a state that is left once in 10¹² steps costs no digits.

    Args:
        step: The transition matrix P.
        moving: A mask of its states.
    """

    def __init__(self, step: sparse.csr_array, moving: Array) -> None:
        away = sparse.csr_array(sparse.diags_array(1.0 * moving) @ without_loops(step))
        self.moving, self.leaving = moving, np.where(moving, away.sum(axis=1), 1.0)
        self.jumps = sparse.csr_array(sparse.diags_array(1 / self.leaving) @ away)

    def values(self, paid: Array | float, ends: Array | float = 0.0) -> Array:
        """Return each state's expected total of what is `paid` per step, plus where it `ends`."""
        right = np.where(self.moving, paid / self.leaving, ends)
        return self._solve(right, NEGLIGIBLE * largest(right[~self.moving]), transposed=False)

    def visits(self, start: Array) -> Array:
        """Return the expected steps in each moving state, and the chance of ending in the rest."""
        # Even a trickle into a state that is seldom left makes many visits.
        negligible = NEGLIGIBLE * self.leaving.min() * largest(start) / len(start)
        return self._solve(start, negligible, transposed=True) / self.leaving

    @cached_property
    def _most_jumps(self) -> float:
        """A bound on the expected jumps, or infinity if so many that rounding would add up.

        If u − J·u ≥ c > 0, they are at most u/c.
        """
        jumps = Resolvent(self.jumps, LEAK)(np.ones(len(self.moving)), 1e-4)
        descent = float((jumps - self.jumps @ jumps).min())
        is_quick = descent * WORST_ERROR > 16 * EPSILON * largest(jumps)
        return largest(jumps) / descent if is_quick else np.inf

    @cached_property
    def _elimination(self) -> Elimination:
        jumps = self.jumps
        rows = jumps.indptr.astype(np.uint32), jumps.indices.astype(np.uint32), jumps.data
        return Elimination(rows, 1.0 * ~self.moving)

    def _eliminated(self, right: Array, transposed: bool) -> Array:
        x, sizes = (self._elimination(b, transposed) for b in (right, np.abs(right)))
        if not self._elimination.error * largest(sizes) <= WORST_ERROR * largest(x) < np.inf:
            raise SolverError(
                "the policy takes so long to settle (over 10⁸ moves) that its sums overflow, or "
                "cancel but for rounding; use a discount or a horizon"
            )
        return x

    def _solve(self, right: Array, negligible: float, transposed: bool) -> Array:
        if self._most_jumps == np.inf:
            return self._eliminated(right, transposed)
        jumps = self.jumps.T.tocsr() if transposed else self.jumps
        solve, allowed = Resolvent(self.jumps, LEAK, transposed), negligible / self._most_jumps
        digits = (4 + np.diff(jumps.indptr)) * EPSILON

        def residual(x: Array) -> tuple[Array, Array]:
            return right + jumps @ x - x, digits * (np.abs(right) + jumps @ np.abs(x))

        def is_negligible(x: Array, left: Array) -> bool:
            return largest(left) <= max(allowed, NEGLIGIBLE**3 * largest(x))

        return refine(solve(right), residual, solve, is_negligible)


class LongRun:
    """The limits of a chain, periodic or not and with any number of recurrent classes.

    Each class is cut open at one of its states, which turns every limit into an `Absorption`.

    Args:
        step: The transition matrix P.

    Attributes:
        stationary: Each recurrent state's share of the time in its class; 0 in the others.
    """

    def __init__(self, step: sparse.csr_array) -> None:
        away = without_loops(step)
        self.classes, recurrent = recurrent_classes(step)
        # A class's busiest state is the soonest returned to, which keeps the most digits.
        jumps = Absorption(step, recurrent & (np.diff(away.indptr) > 0))
        traffic = Resolvent(jumps.jumps, 1e-8, transposed=True)(1.0 * recurrent, 1e-3)
        self.step, self.recurrent = step, recurrent
        self.cuts = self._highest(traffic)
        self.passage = Absorption(step, ~self.cuts)
        # One lap from a cut and back to it visits each state in proportion to its share.
        lap = self.passage.visits((self.cuts / jumps.leaving) @ away)
        lap = np.where(self.cuts, 1 / jumps.leaving, lap.clip(0) * recurrent)
        self.stationary = lap / np.maximum(self.class_totals(lap), TINY)

    def shares(self, start: Array) -> Array:
        """Return the long-run share of time in each state."""
        return self.stationary * self.class_totals(self.passage.visits(start).clip(0) * self.cuts)

    def transit(self, start: Array) -> Array:
        """Return visits y ≥ 0 that carry the start into its `shares`: y − Pᵀy = start − shares."""
        shares = self.shares(start)
        visits = (self.passage.visits(start) - self.passage.visits(shares)) * ~self.cuts
        # Adding laps of the stationary flow changes no balance, and lifts the visits to 0 or more.
        short = (visits < -NEGLIGIBLE * largest(visits)) & (shares > 0)
        return (visits + (-visits[short] / shares[short]).max(initial=0.0) * shares).clip(0)

    def bias(self, paid: Array) -> Array:
        """Return each state's expected total of what is `paid` less the gain."""
        # About a recurrent state's own reward, an absorbing state's gain is exactly 0.
        paid = paid - paid[self.cuts.argmax()]
        excess = paid - self._limit(paid)
        # The gain's rounding is paid at every step, so cut each class where most time is spent.
        passage = Absorption(self.step, ~self._highest(self.stationary))
        bias = passage.values(excess)
        bias -= self._limit(bias)
        doubt = 16 * EPSILON * largest(passage.values(self._limit(np.abs(paid))))
        if doubt > WORST_ERROR * (largest(bias) + largest(paid)):
            raise SolverError(
                "the policy takes so long to settle that the gain's rounding would spoil the bias; "
                "use a discount or a horizon"
            )
        return bias

    def _limit(self, values: Array) -> Array:
        """Return the long-run mean of `values` from each state."""
        return self.passage.values(0.0, self.class_totals(self.stationary * values))

    def _highest(self, per_state: Array) -> Array:
        """Return the mask of the state with the largest entry in each recurrent class."""
        order, mask = np.lexsort((-per_state, self.classes)), np.zeros(len(per_state), dtype=bool)
        mask[order[np.diff(self.classes[order], prepend=-1) > 0]] = True
        return mask & self.recurrent

    def class_totals(self, per_state: Array) -> Array:
        """Return in each state the sum over its class."""
        return np.bincount(self.classes, per_state)[self.classes]


def recurrent_classes(step: sparse.csr_array) -> tuple[Array, Array]:
    """Return each state's communicating class, and the mask of those that are never left."""
    count, classes = csgraph.connected_components(step, connection="strong")
    origins, successors = (classes[end] for end in step.nonzero())
    is_left = np.zeros(count, dtype=bool)
    is_left[origins[origins != successors]] = True
    return classes, ~is_left[classes]


def without_loops(step: sparse.csr_array) -> sparse.csr_array:
    """Return a transition matrix without the chances of staying put."""
    away = sparse.csr_array(step - sparse.diags_array(step.diagonal()))
    away.eliminate_zeros()
    return away
