"""The user's convex cautions, seen from below through their tangents."""

from __future__ import annotations

import itertools
import math

import numpy as np

from dualcat.arrays import Array
from dualcat.errors import SolverError
from dualcat.solvers.columns.limits import Row, wall_margin
from dualcat.solvers.problem import Problem

OUTSIDE = 1e-9
"""A point no further than this beyond a wall is on it but for rounding."""


class Curve:
    """The sum of a convex problem's terms other than barriers, as a function of all statistics."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.terms = problem, problem.caution.curves

    def __bool__(self) -> bool:
        return bool(self.terms)

    def value(self, x: Array) -> float:
        """Return the sum, which is infinite outside the domain."""
        return sum(float(term.at(x[span])) for term, span in self.terms)

    def walls(self, x: Array) -> list[Row]:
        """Return rows that cut off `x`, if it is not inside the domain."""
        rows = []
        low, high = self.problem.ranges
        for term, span in self.terms:
            for own, limit in term.walls(x[span]):
                slope = np.zeros(len(x))
                slope[span] = own
                # A wall that no statistic can pass, such as x ≥ 0, needs no interior.
                if (
                    np.maximum(slope * low, slope * high).sum() > limit
                    or slope @ x > limit + OUTSIDE
                ):
                    margin = wall_margin(
                        self.problem, limit, float(np.abs(slope) @ self.problem.sizes)
                    )
                    rows.append(Row("wall", term.domain, slope, limit, margin=-len(own) * margin))
        return rows

    def tangent(self, x: Array) -> Row:
        """Return the tangent at a point of the domain or, at its very edge, at one just inside."""
        if row := self._at(x):
            return row
        steps = np.diag(self.problem.sizes)
        ways = [np.mean(self.problem.ranges, axis=0) - x, self.problem.sizes, *steps, *-steps]
        for length, way in itertools.product((1e-12, 1e-9, 1e-6), ways):
            if row := self._at(x + length * way):
                return row
        raise SolverError(f"the caution has no gradient near the statistics {x}")

    def _at(self, x: Array) -> Row | None:
        value, slope = self.value(x), np.zeros(len(x))
        if not math.isfinite(value):
            return None
        for term, span in self.terms:
            slope[span] = term.slope(x[span])
        if not np.isfinite(slope).all():
            return None
        return Row("tangent", "tangent", slope, float(slope @ x) - value)
