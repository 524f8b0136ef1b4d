"""The best mixture of a few policies, each known only by its gain and its statistics."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from dualcat.arrays import TINY, Array, frozen
from dualcat.kernels.bellman import row_maxima
from dualcat.kernels.mixture import mix
from dualcat.progress import tick
from dualcat.solvers.columns.limits import Limits
from dualcat.solvers.columns.pool import Column, Mixture, tabulate
from dualcat.solvers.columns.tangents import Curve
from dualcat.solvers.problem import Problem

MAX_TANGENTS = 2_000
STRICT = 1e-14
"""How far inside its limits, relative to their sizes, a mixture must lie to count as feasible."""
LIGHTEST = 1e-3
"""A barrier is mixed as if it weighed at least this share of the accuracy, to keep clear of it."""


class Master:
    """Mixes columns under a convex problem's statistics. It keeps the tangents that it finds."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.limits = Limits.of(problem)
        self.curve = Curve(problem)

    def value(self, gain: float, x: Array) -> float:
        """Return the objective at one point, or -inf outside the limits."""
        if self.problem.budgets:
            over = self.limits.excess(x[:, None])[:, 0] > self.limits.margins
            if np.count_nonzero(over & (self.limits.margins > 0)):
                return -math.inf
        return gain - self._caution(x)

    def least_violation(self, columns: list[Column], summed: bool = False) -> Mixture:
        """Minimise the limits' largest violation or, if `summed`, their total.

        Each is relative to its row's size. The mixture is feasible if its value exceeds `STRICT`.
        """
        n, statistics = len(columns), tabulate(columns)[1]
        for _ in range(MAX_TANGENTS):
            limits = self.limits.selected(~self.limits.is_tangent) if self.curve else self.limits
            m = len(limits.rows)
            sizes = np.maximum(np.abs(limits.slopes) @ self.problem.sizes, TINY)
            excess = limits.excess(statistics) / sizes[:, None]
            if m == 0:
                found = Mixture(columns, np.full(n, 1 / n), limits, np.empty(0), math.inf)
            elif m == 1:
                shares = 1.0 * (np.arange(n) == excess.argmin())
                found = Mixture(columns, shares, limits, 1 / sizes, -float(excess.min()))
            else:
                slacks = -np.eye(m) if summed else -np.ones((m, 1))
                gains = np.append(np.zeros(n), -np.ones(slacks.shape[1]))
                matrix = np.ascontiguousarray(np.hstack([excess, slacks]))
                z, dual = mix(gains, matrix, np.zeros(m), n, n + m * summed)
                over = excess @ z[:n]
                violation = np.maximum(over, 0).sum() if summed else over.max()
                found = Mixture(columns, z[:n], limits, dual[-m:] / sizes, -float(violation))
            walls = self.curve.walls(statistics @ found.shares) if found.value > STRICT else []
            if not walls:
                break
            self.limits = self.limits.extended(walls)
        return found

    def best(
        self, columns: list[Column], unit: float, accuracy: float, gains: Array | None = None
    ) -> Mixture:
        """Return the best mixture, within `accuracy`, of columns that have a feasible one.

        `unit` is the size of the objective, and `gains` take the place of the columns' own.
        """
        own, statistics = tabulate(columns)
        gains = own if gains is None else gains
        mixed = partial(self._mix, columns, gains, statistics, unit, LIGHTEST * accuracy)
        if not self.curve:
            return mixed()
        shares = self.least_violation(columns).shares

        def objective(shares: Array) -> float:
            return float(gains @ shares) - self._caution(statistics @ shares)

        if not self.limits.is_tangent.any():
            self.limits = self.limits.extended([self.curve.tangent(statistics @ shares)])
        value = objective(shares)
        for _ in range(MAX_TANGENTS):
            # The tangents flatter the cautions, so this mixture's value bounds the true optimum.
            found = mixed()
            x, limits = statistics @ found.shares, self.limits
            level = float(limits.excess(x[:, None])[limits.is_tangent].max())
            barriers = limits.weights > 0
            room = -limits.excess(x[:, None])[barriers, 0]
            with np.errstate(all="ignore"):
                hope = gains @ found.shares - level + limits.weights[barriers] @ np.log(room)
            if found.value >= hope - accuracy:
                return found
            if value >= hope - accuracy:
                break
            tick("tangents", hope - value)
            # A tangent just past the best point on the way there is never too steep to use.
            way = found.shares - shares
            best, past = _line_search(lambda t: objective(shares + t * way))  # noqa: B023
            tangent = self.curve.tangent(statistics @ (shares + past * way))
            if (reached := objective(shares + best * way)) > value:
                shares, value = shares + best * way, reached
            kept = self._worth_keeping(found.multipliers)
            self.limits = limits.selected(kept).extended([*self.curve.walls(x), tangent])
        return replace(found, shares=shares, value=value)

    def retreat(self, columns: list[Column]) -> None:
        """Keep further inside every limit, if the columns leave room for that."""
        kept = self.limits
        rows = [
            replace(row, margin=row.margin * (8 if row.margin < 0 else 0.03)) for row in kept.rows
        ]
        self.limits = Limits(rows, kept.slopes.shape[1])
        if self.least_violation(columns).value <= STRICT:
            self.limits = kept

    def _caution(self, x: Array) -> float:
        return float(self.problem.caution.of_statistics(x))

    def _mix(
        self, columns: list[Column], gains: Array, statistics: Array, unit: float, lightest: float
    ) -> Mixture:
        limits, n = self.limits, len(gains)
        matrix, scaled = limits.excess(statistics), (gains - gains[gains.argmax()]) / unit
        if self.curve:
            # One free variable stands for the user's cautions, above all their tangents.
            matrix = np.hstack([matrix, -unit * limits.is_tangent[:, None]])
            scaled = np.append(scaled, -1.0)
        sizes = np.maximum(row_maxima(frozen(np.abs(matrix))), TINY)
        weights = np.maximum(limits.weights, lightest * (limits.weights > 0)) / unit
        z, dual = mix(scaled, np.divide(matrix, sizes[:, None], order="C"), weights, n, n)
        costs, y = dual[:n], dual[len(scaled) :]
        # An interior point leaves dust on the columns that are priced out.
        shares = z[:n] * (z[:n] > costs * (1e-3 / (1 + math.fsum(y)) ** 2))
        shares /= math.fsum(shares)
        value = self.value(float(gains @ shares), statistics @ shares)
        return Mixture(columns, shares, limits, y * unit / sizes, value)

    def _worth_keeping(self, multipliers: Array) -> Array:
        """Mask out old tangents that no longer bind, which would only slow the mixing."""
        recent = np.arange(len(multipliers))[::-1] < 20 + 10 * len(self.problem.statistics)
        return recent | ~self.limits.is_tangent | (multipliers > 1e-9)


def _line_search(function: Callable[[float], float]) -> tuple[float, float]:
    """Return about where in [0, 1] a concave function peaks, and a finite point no nearer to 0."""
    points, values = [0.0, 0.5, 1.0], [function(0.0), function(0.5), function(1.0)]
    for _ in range(60):
        peak = int(np.argmax(values))
        near, far = max(peak - 1, 0), min(peak + 1, len(points) - 1)
        if points[far] - points[near] <= max(0.05 * points[far], 1e-4) and values[far] > -math.inf:
            break
        is_left_wider = points[peak] - points[near] > points[far] - points[peak]
        place = peak if (is_left_wider and values[far] > -math.inf) or far == peak else far
        middle = (points[place - 1] + points[place]) / 2
        points.insert(place, middle)
        values.insert(place, function(middle))
    peak = int(np.argmax(values))
    far = min(peak + 1, len(points) - 1)
    return points[peak], points[far if values[far] > -math.inf else peak]
