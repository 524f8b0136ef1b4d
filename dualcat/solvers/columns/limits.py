"""Barriers, budgets and tangents of the user's cautions, all as rows over the statistics."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from dualcat.arrays import Array
from dualcat.cautions.terms import OccupancyError
from dualcat.evaluation.accuracy import visit_rounding
from dualcat.evaluation.chain.discounted import EXACT
from dualcat.solvers.certificate import Minorant
from dualcat.solvers.problem import Problem

BUDGET_MARGIN = 1e-10
"""Gives an interior to a budget that only just holds, as a share of its limit or its scale."""


@dataclass(frozen=True, eq=False)
class Row:
    """slope·x ≤ limit. A tangent says instead that the user's cautions are ≥ slope·x − limit.

    Attributes:
        kind: A `"wall"` bounds the domain of a user's caution.
        weight: A barrier's c.
        margin: How far the mixing program lets the row be exceeded; a barrier's keeps rounding
            from carrying the mixture onto it.
        offset: What to add to the limit when it is shown to the user.
        prices: Those of the limits on cautions that a tangent takes in.
    """

    kind: Literal["barrier", "budget", "wall", "tangent"]
    name: str
    slope: Array
    limit: float
    weight: float = 0.0
    margin: float = 0.0
    offset: float = 0.0
    prices: tuple[float, ...] = ()


class Limits:
    """Rows side by side: the barriers first, then the budgets, then whatever was added."""

    def __init__(self, rows: list[Row], n_statistics: int) -> None:
        self.rows = rows
        self.slopes = np.array([row.slope for row in rows]).reshape(len(rows), n_statistics)
        self.limits = np.array([row.limit for row in rows])
        self.weights = np.array([row.weight for row in rows])
        self.margins = np.array([row.margin for row in rows])
        self.relaxed = (self.limits + self.margins)[:, None]

    @classmethod
    def of(cls, problem: Problem) -> Limits:
        """Return the problem's barriers and budgets."""
        count, barriers, rows = len(problem.statistics), problem.caution.barriers, []
        axes = np.eye(count)
        for k, (term, span) in enumerate(barriers):
            name = f"{term.name} {k}" if len(barriers) > 1 else term.name
            margin = -wall_margin(problem, term.limit, 1.0)
            rows.append(Row("barrier", name, axes[span.start], term.limit, term.weight, margin))
        for place, budget in enumerate(problem.budgets, count - len(problem.budgets)):
            limit, scale = abs(budget.limit), budget.scale
            margin = BUDGET_MARGIN * max(min(limit or scale, scale), 1e-3 * scale)
            margin += visit_rounding(problem.mdp) * limit / 4
            rows.append(
                Row("budget", budget.name, axes[place], budget.limit, 0.0, margin, budget.offset)
            )
        return cls(rows, count)

    def extended(self, rows: list[Row]) -> Limits:
        """Return these rows and more."""
        return Limits(self.rows + rows, self.slopes.shape[1])

    def selected(self, kept: Array) -> Limits:
        """Return the rows in a mask."""
        rows = [row for row, keep in zip(self.rows, kept, strict=True) if keep]
        return Limits(rows, self.slopes.shape[1])

    def excess(self, x: Array) -> Array:
        """Return how far each row `(m, n)` is exceeded at each column of statistics `(K, n)`."""
        return self.slopes @ x - self.relaxed

    def minorant(self, multipliers: Array) -> tuple[Array, float]:
        """Return λ and b such that the caution is ≥ λ·x − b wherever x is within the limits.

        It holds for any positive multipliers, however they were found; a tangent's must be 1.
        """
        offset = float(multipliers @ self.limits)
        for row, share in zip(self.rows, multipliers.tolist(), strict=True):
            if row.weight > 0:
                offset += row.weight * (math.log(row.weight / share) - 1)
        return multipliers @ self.slopes, offset

    def least_prices(self) -> Array:
        """Return the statistics' prices if nothing were spent: each barrier's c/δ."""
        return (self.weights / np.where(self.weights > 0, self.limits, 1.0)) @ self.slopes

    def on_pairs(self, problem: Problem, multipliers: Array) -> Minorant:
        """Return `minorant` as costs of the pairs, for the certificate."""
        prices, offset = self.minorant(multipliers)
        own = [m for m, row in zip(multipliers, self.rows, strict=True) if row.kind == "budget"]
        own += [price for row in self.rows for price in row.prices]
        leverage = float(np.abs(prices) @ problem.sizes) + abs(offset)
        return Minorant(problem.costs(prices), offset, own, leverage)


def wall_margin(problem: Problem, limit: float, size: float) -> float:
    """Return how far a statistic of this size must stay from a limit that it may not touch."""
    # A user's own evaluation must find the policy inside too, and may be an iterative one.
    relative = visit_rounding(problem.mdp) + EXACT * (problem.mdp.dynamics.bandwidth is None)
    return 2 * OccupancyError(0.0, relative).of(abs(limit), size)
