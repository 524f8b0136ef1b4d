"""The user's own convex function of a few statistics."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import cvxpy as cp
import numpy as np
from scipy import sparse

from dualcat.arrays import Array
from dualcat.cautions.expressions import substituted, value_at
from dualcat.cautions.terms import UNBOUNDED, Constants, Summary
from dualcat.errors import ModelError

MAX_CORNER_STATISTICS = 10
CHEAP_POINTS = 20_000
"""The most points at which to evaluate it unasked, since it may take them one at a time."""


class ConvexFunction:
    """A function written in CVXPY atoms, evaluated and differentiated numerically."""

    def __init__(self, function: Callable[[cp.Expression], cp.Expression], size: int) -> None:
        self.function = function
        self.point = cp.Variable(size, name="x")
        try:
            self.expression = function(self.point)
        except Exception as error:
            raise ModelError(
                f"a caution's function must take one CVXPY vector of its {size} statistics and "
                f"use CVXPY atoms, but it raised: {' '.join(str(error).split())}"
            ) from error
        if not isinstance(self.expression, cp.Expression) or self.expression.size != 1:
            raise ModelError("a caution's function must return a scalar CVXPY expression")
        if not self.expression.is_convex():
            raise ModelError(f"a caution's function must be convex, but {self.expression} is not")
        if {variable.id for variable in self.expression.variables()} - {self.point.id}:
            raise ModelError("a caution's function must not bring variables of its own")
        if not all(isinstance(wall, cp.constraints.Inequality) for wall in self.expression.domain):
            raise ModelError("a caution's function must not use atoms of symmetric matrices")
        self.walls = [constraint.expr for constraint in self.expression.domain]

    def value(self, x: Array) -> float:
        """Return the value at one point, or infinity outside the domain."""
        with np.errstate(all="ignore"):
            # Atoms such as inv_pos give a finite, wrong value outside their domain.
            if any(np.any(value_at(wall, x) > 0) for wall in self.walls):
                return math.inf
            value = np.asarray(value_at(self.expression, x)).item()
        return math.inf if math.isnan(value) else value

    def values(self, x: Array) -> Array:
        """Return the value at each column of `x`."""
        batch = self._elementwise(x) if x.shape[1] > 64 else None
        if batch is not None:
            return batch
        distinct, places = np.unique(x, axis=1, return_inverse=True)
        return np.array([self.value(point) for point in distinct.T])[places.ravel()]

    def jacobian(self, expression: cp.Expression, x: Array) -> Array | None:
        """Return a subgradient of each entry of `expression`, `(n, k)`, or None if it has none."""
        point = cp.Variable(len(x))
        point.save_value(x)
        try:
            with np.errstate(all="ignore"):
                gradients = substituted(expression, {id(self.point): point}).grad
            gradient = gradients.get(point, np.zeros((len(x), expression.size)))
        except (NotImplementedError, TypeError, ValueError) as error:
            raise ModelError(
                f"CVXPY cannot differentiate the caution {self.expression}; write it in other "
                "atoms, such as cp.max(cp.abs(x)) for cp.norm_inf(x)"
            ) from error
        if gradient is None:
            return None
        dense = gradient.toarray() if sparse.issparse(gradient) else np.asarray(gradient)
        return dense.reshape(len(x), -1).T if np.isfinite(dense).all() else None

    def _elementwise(self, x: Array) -> Array | None:
        """Evaluate all columns at once, if the function turns out to treat them separately."""
        batch = cp.Variable(x.shape)
        batch.save_value(x)
        try:
            expression = self.function(batch)
            if expression.size != x.shape[1]:
                return None
            with np.errstate(all="ignore"):
                values = np.array(expression.value, dtype=float).ravel()
                for wall in expression.domain:
                    values[(wall.expr.value > 0).reshape(-1, len(values)).any(axis=0)] = np.inf
        except (ValueError, TypeError, IndexError):
            return None
        values[np.isnan(values)] = np.inf
        sample = np.r_[x.argmin(axis=1), x.argmax(axis=1), : len(values) : len(values) // 16]
        singly = [self.value(x[:, column]) for column in sample]
        return values if np.allclose(values[sample], singly, rtol=1e-12, atol=0) else None


@dataclass(frozen=True, eq=False)
class ConvexTerm(Summary):
    """The user's caution on a model."""

    weight: float
    statistics: Array
    function: ConvexFunction

    @property
    def needs_sign(self) -> bool:  # type: ignore[override]
        return bool(self.function.walls)

    @cached_property
    def unit(self) -> float:
        """The weight, or less if the function itself varies by less than 1."""
        low, high = self.ranges
        paid = self.at(np.linspace(low, high, 5).T)
        spread = float(np.ptp(paid[np.isfinite(paid)])) if np.isfinite(paid).any() else 0.0
        return min(self.weight, spread or self.weight)

    def at(self, x: Array) -> Array:
        if x.ndim == 1:
            return np.asarray(self.weight * self.function.value(x))
        return self.weight * self.function.values(x.reshape(len(x), -1)).reshape(x.shape[1:])

    def slope(self, x: Array) -> Array:
        jacobian = self.function.jacobian(self.function.expression, x)
        return np.full(len(x), np.nan) if jacobian is None else self.weight * jacobian[0]

    def atoms(self, x: cp.Expression) -> cp.Expression:
        own = substituted(self.function.expression, {id(self.function.point): x})
        return self.weight * cp.sum(own)

    def walls(self, x: Array) -> list[tuple[Array, float]]:
        found = []
        for wall in self.function.walls:
            heights = np.ravel(value_at(wall, x), order="F")
            if (heights >= 0).any() and (jacobian := self.function.jacobian(wall, x)) is not None:
                rows = zip(jacobian[heights >= 0], heights[heights >= 0], strict=True)
                found += [(slope, float(slope @ x - height)) for slope, height in rows]
        return found

    def suits(self, n_policies: int) -> bool:
        return n_policies * self.statistics[0].size <= CHEAP_POINTS

    def constants(self, low: Array, high: Array) -> Constants:
        """Bound the function by the box's corners, since it is convex.

        Its slopes are bounded by secants that leave the box, if it is finite a little way out.
        """
        if len(low) > MAX_CORNER_STATISTICS:
            return UNBOUNDED
        corners = np.array(list(itertools.product(*zip(low, high, strict=True)))).T
        centre = (low + high) / 2
        top = float(self.at(corners).max())
        bottom = float(self.at(centre) - np.abs(self.slope(centre)) @ (high - centre))
        if not math.isfinite(top - bottom):
            return UNBOUNDED
        spans = np.ptp(self.statistics.reshape(len(low), -1), axis=1)
        if len(low) == 1:
            slopes = np.abs([self.slope(low), self.slope(high)]).max(axis=0)
        else:
            steps = np.diag(spans / 2)
            beyond = [
                self.at(np.hstack([corners + step[:, None], corners - step[:, None]])).max()
                for step in steps
            ]
            slopes = (np.array(beyond) - bottom) / np.where(spans > 0, spans / 2, 1.0)
        lipschitz = float(slopes @ spans) / 2
        return Constants(
            lipschitz if math.isfinite(lipschitz) else math.inf,
            max(abs(top), abs(bottom)),
            top - bottom,
        )
