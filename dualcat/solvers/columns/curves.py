"""Mixing under the user's own functions of the statistics: a small cone program for Clarabel."""

from __future__ import annotations

import math
from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np

from dualcat.arrays import Array
from dualcat.cautions.bound import BoundCaution
from dualcat.cautions.budget import LIMIT_TOLERANCE
from dualcat.cautions.limit import MARGIN
from dualcat.cautions.own.cones import ConeForm
from dualcat.errors import SolverError
from dualcat.solvers.columns.limits import Limits, Row
from dualcat.solvers.columns.pool import Column, Mixture
from dualcat.solvers.problem import Problem


class Curves:
    """A problem's summaries and its limits on summaries, compiled once over the statistics."""

    def __init__(self, problem: Problem) -> None:
        self.problem, first = problem, len(problem.caution.statistics)
        self.weight = problem.caution.without(problem.caution.scored).unit or 1.0
        self.limits = [
            (limit, slice(first, first := first + len(limit.caution.statistics)))
            for limit in problem.limits
        ]

    def is_within(self, x: Array, share: float = 0.1 * LIMIT_TOLERANCE) -> bool:
        """Return whether statistics meet every limit, to a share of its scale."""
        return all(
            limit.caution.of_statistics(x[span]) <= limit.limit + share * limit.scale
            for limit, span in self.limits
        )

    def best(
        self, columns: list[Column], limits: Limits, gains: Array, statistics: Array, unit: float
    ) -> Mixture:
        """Return the best mixture, with a tangent below the caution; its value is unset."""
        simplex = np.ones((1, len(columns))), np.ones(1)
        found = self.optimum(limits, gains, statistics, unit, simplex)
        return Mixture(columns, *found, math.nan)

    def optimum(
        self,
        limits: Limits,
        gains: Array,
        statistics: Array,
        unit: float,
        totals: tuple[Array, Array],
    ) -> tuple[Array, Limits, Array]:
        """Return the best shares for which the table in `totals` gives its vector.

        The rows and multipliers that follow prove it; the last row is the caution's tangent.
        """
        form, n, limits = self._whole[0], len(gains), limits.selected(limits.weights == 0)
        excess, sizes = self._rows(limits, statistics)
        scaled = np.append((gains - gains.max()) / unit, -self.weight / unit * form.c_z)
        found = form.solve(scaled, statistics, *_simplex(excess, totals))
        _, signs, rows, y = np.split(found.z, np.cumsum([len(totals[1]), n, len(excess)]))
        shares = _shares(found, signs)
        slope, offset, prices = self._tangent(y * unit, statistics @ found.x[:n], found.x[n:])
        tangent = Row("tangent", "tangent", slope, offset, prices=tuple(prices))
        return shares, limits.extended([tangent]), np.append(rows.clip(0) * unit / sizes, 1.0)

    def least_violation(self, columns: list[Column], limits: Limits, statistics: Array) -> Mixture:
        """Return the mixture deepest within the domain and limits, and a cut that they imply."""
        form, n = self._domain, len(columns)
        excess, sizes = self._rows(limits, statistics)
        # One more variable, t ≥ −1, loosens every row and cone.
        rows, bounds, _ = _simplex(excess, (np.ones((1, n)), np.ones(1)))
        loosening = np.append(np.zeros(1 + n), -np.ones(len(excess) + 1))
        rows = np.column_stack([np.vstack([rows, np.zeros(n)]), loosening])
        slack = np.outer(form.centre, np.arange(n + 1) == n)
        gains = -1.0 * (np.arange(n + 1 + len(form.c_z)) == n)
        x = np.column_stack([statistics, np.zeros(len(statistics))])
        found = form.solve(gains, x, rows, np.append(bounds, 1.0), 1, slack)
        own, _, y = np.split(found.z[1 + n :], [len(excess), len(excess) + 1])
        slope, offset, _ = form.minorant(y, found.x[n + 1 :])
        name = " and ".join(limit.name for limit, _ in self.limits) or "the caution's domain"
        cut, multipliers = Row("wall", name, slope, offset), np.append(own.clip(0) / sizes, 1.0)
        return Mixture(
            columns,
            _shares(found, found.z[1 : 1 + n]),
            limits.extended([cut]),
            multipliers,
            -found.x[n],
        )

    def nearest(
        self, centre: Array, moves: Array, prices: Array, unit: float
    ) -> tuple[Array, list[Any]]:
        """Minimise ½·|u|² + (caution − prices·x)/unit within the limits; x = centre + moves·u.

        Return u; and x, the caution there, its tangent's slope and offset, and the limits' prices.
        """
        form, k = self._whole[0], len(centre)
        gains = np.r_[prices @ moves, 0.0, -self.weight * form.c_z] / unit
        table, last = np.column_stack([moves, centre]), np.eye(1, k + 1, k)
        found = form.solve(gains, table, last, np.ones(1), 1, n_squared=k)
        if not (np.isfinite(found.x).all() and np.isfinite(found.z).all()):
            raise SolverError(f"pricing the statistics failed ({found.status})")
        u, _, z = np.split(found.x, [k, k + 1])
        x, paid = centre + moves @ u, self.weight * form.c_z @ z
        return u, [x, paid, *self._tangent(found.z[1:] * unit, x, z)]

    def _tangent(self, y: Array, x: Array, z: Array) -> tuple[Array, float, Array]:
        """Return the slope and offset that the form's multipliers prove, and each limit's price."""
        form, constraints = self._whole
        slope, offset, y = form.minorant(y / self.weight, z)
        if constraints:
            form.unpack(x, z, y)
        both = zip(constraints, self.limits, strict=True)
        prices = np.array([np.asarray(c.dual_value).item() / limit.scale for c, (limit, _) in both])
        return self.weight * slope, self.weight * offset, self.weight * prices

    def _rows(self, limits: Limits, statistics: Array) -> tuple[Array, Array]:
        sizes = np.abs(limits.slopes) @ self.problem.sizes
        return limits.excess(statistics) / sizes[:, None], sizes

    def _posed(self) -> tuple[cp.Variable, Any, list[cp.Constraint]]:
        x = cp.Variable(len(self.problem.statistics))
        bounds = [
            (_atoms(limit.caution, x[span]) - limit.limit) / limit.scale <= MARGIN
            for limit, span in self.limits
        ]
        return x, _atoms(self.problem.caution, x), bounds

    @cached_property
    def _whole(self) -> tuple[ConeForm, list[cp.Constraint]]:
        (x, paid, bounds), cost = self._posed(), cp.Variable()
        return ConeForm(x, [*bounds, cost >= paid / self.weight], cost), bounds

    @cached_property
    def _domain(self) -> ConeForm:
        x, paid, bounds = self._posed()
        return ConeForm(x, [*bounds, *paid.domain])


def _atoms(caution: BoundCaution, x: cp.Expression) -> cp.Expression:
    parts = [term.atoms(x[span]) for term, span in caution.spans]
    return sum(parts[1:], parts[0]) if parts else cp.Constant(0.0)


def _simplex(excess: Array, totals: tuple[Array, Array]) -> tuple[Array, Array, int]:
    """Return the rows that keep the shares to their totals, positive, and within linear limits."""
    (table, sums), n = totals, excess.shape[1]
    rows = np.vstack([table, -np.eye(n), excess])
    return rows, np.append(sums, np.zeros(n + len(excess))), len(sums)


def _shares(found: Any, reduced_costs: Array) -> Array:
    n = len(reduced_costs)
    if not (np.isfinite(found.x).all() and np.isfinite(found.z).all() and found.x[:n].max() > 0):
        raise SolverError(f"mixing the policies failed ({found.status}); try solver='CLARABEL'")
    # An interior point leaves tiny weights on the columns that are priced out.
    shares = found.x[:n] * (found.x[:n] > np.minimum(1e-3 * reduced_costs, 1e-7))
    shares = shares if shares.any() else found.x[:n].clip(0)
    return shares / shares.sum()
