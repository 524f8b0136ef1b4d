"""The best mixture of a few policies, each known only by its gain and its statistics."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from dualcat.arrays import TINY, Array, frozen
from dualcat.kernels.bellman import row_maxima
from dualcat.kernels.mixture import mix
from dualcat.solvers.columns.limits import Limits
from dualcat.solvers.columns.pool import Column, Mixture, tabulate
from dualcat.solvers.problem import Problem

if TYPE_CHECKING:
    from dualcat.solvers.columns.curves import Curves

STRICT = 1e-14
"""How far inside its limits, relative to their sizes, a mixture must lie to count as feasible."""
LIGHTEST = 1e-3
"""A barrier is mixed as if it weighed at least this share of the accuracy, to keep clear of it."""
RETREATS: tuple[float, ...] = (0.0, 1e-11, 1e-10, 1e-9, 1e-8, 1e-7, 1e-5, 1e-3, 1.0)
"""How far to move toward the safest mixture, in turn, if rounding puts the best one outside."""


def curves_of(problem: Problem) -> Curves | None:
    """Return a problem's cone program if it needs one; only then is CVXPY imported."""
    if not problem.has_cones:
        return None
    from dualcat.solvers.columns.curves import Curves

    return Curves(problem)


class Master:
    """Mixes columns under a convex problem's statistics.

    Attributes:
        limits: Its barriers and budgets, for which a kernel of ours suffices.
        curves: The whole as a cone program, if it has other summaries; else None.
    """

    def __init__(self, problem: Problem, curves: Curves | None = None) -> None:
        self.problem, self.limits = problem, Limits.of(problem)
        self.curves, self._retreats = curves or curves_of(problem), RETREATS

    def value(self, gain: float, x: Array) -> float:
        """Return the objective at one point, or -inf outside the limits."""
        if self.problem.budgets:
            over = self.limits.excess(x[:, None])[:, 0] > self.limits.margins
            if np.count_nonzero(over & (self.limits.margins > 0)):
                return -math.inf
        if self.curves and not self.curves.is_within(x):
            return -math.inf
        return gain - float(self.problem.caution.of_statistics(x))

    def value_of(self, mixture: Mixture) -> float:
        """Return `value` at a mixture's shares."""
        gains, statistics = tabulate(mixture.columns)
        return self.value(float(gains @ mixture.shares), statistics @ mixture.shares)

    def least_violation(self, columns: list[Column], summed: bool = False) -> Mixture:
        """Minimise the limits' largest violation or, if `summed`, their total.

        Each is relative to its row's size. The mixture is feasible if its value exceeds `STRICT`.
        """
        statistics = tabulate(columns)[1]
        found = self._least_linear_violation(columns, statistics, summed)
        if not self.curves or found.value <= STRICT or self._is_inside(statistics @ found.shares):
            return found
        found = self.curves.least_violation(columns, self.limits, statistics)
        is_inside = self._is_inside(statistics @ found.shares)
        return replace(
            found, value=max(found.value, 2 * STRICT) if is_inside else min(found.value, 0)
        )

    def best(
        self, columns: list[Column], unit: float, accuracy: float, gains: Array | None = None
    ) -> Mixture:
        """Return the best mixture, within `accuracy`, of columns that have a feasible one.

        `unit` is the size of the objective, and `gains` take the place of the columns' own.
        """
        own, statistics = tabulate(columns)
        gains = own if gains is None else gains
        if not self.curves:
            return self._mix(columns, gains, statistics, unit, LIGHTEST * accuracy)
        found, safest = self.curves.best(columns, self.limits, gains, statistics, unit), None
        for retreat in self._retreats:
            if retreat and safest is None:
                safest = self.least_violation(columns).shares
            shares = found.shares + retreat * (safest - found.shares) if retreat else found.shares
            if (value := self.value(float(gains @ shares), statistics @ shares)) > -math.inf:
                break
        return replace(found, shares=shares, value=value)

    def retreat(self, columns: list[Column]) -> None:
        """Keep further inside every limit, if the columns leave room for that."""
        kept, self._retreats = self.limits, self._retreats[2:] or RETREATS[-1:]
        rows = [
            replace(row, margin=row.margin * (8 if row.margin < 0 else 0.03)) for row in kept.rows
        ]
        self.limits = Limits(rows, kept.slopes.shape[1])
        if self.least_violation(columns).value <= STRICT:
            self.limits = kept

    def _is_inside(self, x: Array) -> bool:
        return self.value(0.0, x) > -math.inf and (
            not self.curves or self.curves.is_within(x, 1e-9)
        )

    def _least_linear_violation(
        self, columns: list[Column], statistics: Array, summed: bool
    ) -> Mixture:
        limits, n, m = self.limits, len(columns), len(self.limits.rows)
        if m == 0:
            return Mixture(columns, np.full(n, 1 / n), limits, np.empty(0), math.inf)
        sizes = np.maximum(np.abs(limits.slopes) @ self.problem.sizes, TINY)
        excess = limits.excess(statistics) / sizes[:, None]
        if m == 1:
            shares = 1.0 * (np.arange(n) == excess.argmin())
            return Mixture(columns, shares, limits, 1 / sizes, -float(excess.min()))
        slacks = -np.eye(m) if summed else -np.ones((m, 1))
        gains = np.append(np.zeros(n), -np.ones(slacks.shape[1]))
        matrix = np.ascontiguousarray(np.hstack([excess, slacks]))
        z, dual = mix(gains, matrix, np.zeros(m), n, n + m * summed)
        over = excess @ z[:n]
        violation = np.maximum(over, 0).sum() if summed else over.max()
        return Mixture(columns, z[:n], limits, dual[-m:] / sizes, -float(violation))

    def _mix(
        self, columns: list[Column], gains: Array, statistics: Array, unit: float, lightest: float
    ) -> Mixture:
        limits, n = self.limits, len(gains)
        matrix, scaled = limits.excess(statistics), (gains - gains[gains.argmax()]) / unit
        sizes = np.maximum(row_maxima(frozen(np.abs(matrix))), TINY)
        weights = np.maximum(limits.weights, lightest * (limits.weights > 0)) / unit
        z, dual = mix(scaled, np.divide(matrix, sizes[:, None], order="C"), weights, n, n)
        costs, y = dual[:n], dual[n:]
        # An interior point leaves tiny weights on the columns that are priced out.
        shares = z[:n] * (z[:n] > costs * (1e-3 / (1 + math.fsum(y)) ** 2))
        shares /= math.fsum(shares)
        value = self.value(float(gains @ shares), statistics @ shares)
        return Mixture(columns, shares, limits, y * unit / sizes, value)
