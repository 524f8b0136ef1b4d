"""The user's convex cautions, seen from below through their tangents."""

from __future__ import annotations

import itertools
import math
from typing import TYPE_CHECKING, cast

import numpy as np

from dualcat.arrays import Array
from dualcat.cautions.barrier import BarrierTerm
from dualcat.errors import SolverError
from dualcat.solvers.columns.limits import Row
from dualcat.solvers.problem import Problem

if TYPE_CHECKING:
    from dualcat.cautions.convex import ConvexTerm

NAME = "the caution's domain"


class Curve:
    """The sum of a convex problem's terms other than barriers, as a function of all statistics."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.terms = [
            (cast("ConvexTerm", term), span)
            for term, span in problem.caution.spans()
            if not isinstance(term, BarrierTerm)
        ]

    def __bool__(self) -> bool:
        return bool(self.terms)

    def value(self, x: Array) -> float:
        """Return the sum, which is infinite outside the domain."""
        return sum(float(term.value(x[span])) for term, span in self.terms)

    def walls(self, x: Array) -> list[Row]:
        """Return rows that cut off `x`, if it is not inside the domain."""
        rows = []
        low, high = self.problem.ranges
        for term, span in self.terms:
            for wall in term.function.walls:
                term.function.point.save_value(x[span])
                heights = np.ravel(wall.value, order="F")
                if not (heights >= 0).any():
                    continue
                jacobian = term.function.jacobian(wall, x[span])
                for entry in np.flatnonzero(heights >= 0) if jacobian is not None else ():
                    slope = np.zeros(len(x))
                    slope[span] = cast(Array, jacobian)[entry]
                    limit = float(slope @ x - heights[entry])
                    # A wall that no statistic can pass, such as x ≥ 0, needs no interior.
                    if np.maximum(slope * low, slope * high).sum() > limit or heights[entry] > 1e-9:
                        rows.append(Row("wall", NAME, slope, limit))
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
