"""Sums of one convex function over pairs, states or statistics: what the interior point takes."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from scipy import sparse
from scipy.special import logsumexp, rel_entr

from dualcat.arrays import TINY, Array

if TYPE_CHECKING:
    import cvxpy as cp


class Function(ABC):
    """A convex function f(x, b) of one number x, about a reference b. It acts entry by entry.

    Attributes:
        slopes: The least and the largest slope that it has.
    """

    slopes = (-math.inf, math.inf)

    @abstractmethod
    def value(self, x: Array, b: Array) -> Array:
        """Return f."""

    @abstractmethod
    def slope(self, x: Array, b: Array) -> Array:
        """Return its derivative in x."""

    @abstractmethod
    def curvature(self, x: Array, b: Array) -> Array:
        """Return its second derivative."""

    @abstractmethod
    def conjugate(self, y: Array, b: Array) -> Array:
        """Return the largest x·y − f, for y within `slopes`."""

    @abstractmethod
    def atoms(self, x: cp.Expression, b: Array) -> cp.Expression:
        """Return f in CVXPY atoms."""

    def conjugate_atoms(self, y: cp.Expression, b: Array) -> cp.Expression | None:
        """Return the largest x·y − f over x ≥ 0 in CVXPY atoms, if that has a closed form."""
        return None

    def best_shift(self, y: Array, b: Array) -> float:
        """Return a ν for which the maximisers at the slopes y − ν add up to about 1."""
        return 0.0


class RelativeEntropy(Function):
    """x·log(x/b)."""

    def value(self, x: Array, b: Array) -> Array:
        return rel_entr(x, b)

    def slope(self, x: Array, b: Array) -> Array:
        return np.log(np.maximum(x, TINY)) - np.log(b) + 1

    def curvature(self, x: Array, b: Array) -> Array:
        return 1 / x

    def conjugate(self, y: Array, b: Array) -> Array:
        return b * np.exp(np.minimum(y - 1, 700.0))

    def atoms(self, x: cp.Expression, b: Array) -> cp.Expression:
        import cvxpy as cp

        return cp.rel_entr(x, b)

    def conjugate_atoms(self, y: cp.Expression, b: Array) -> cp.Expression:
        import cvxpy as cp

        return cp.exp(y - 1 + np.log(b))

    def best_shift(self, y: Array, b: Array) -> float:
        logits = y - 1 + np.log(b)
        return float((top := logits.max()) + np.log(np.exp(logits - top).sum()))


class Square(Function):
    """(x − b)²."""

    def value(self, x: Array, b: Array) -> Array:
        return (x - b) ** 2

    def slope(self, x: Array, b: Array) -> Array:
        return 2 * (x - b)

    def curvature(self, x: Array, b: Array) -> Array:
        return np.full(x.shape, 2.0)

    def conjugate(self, y: Array, b: Array) -> Array:
        return y * (b + y / 4)

    def atoms(self, x: cp.Expression, b: Array) -> cp.Expression:
        import cvxpy as cp

        return cp.square(x - b)


class Kink(Function):
    """Linear on each side of b, and 0 there. An infinite slope is a wall."""

    def __init__(self, left: float, right: float) -> None:
        self.slopes = (left, right)

    def value(self, x: Array, b: Array) -> Array:
        """Return f, in which a wall counts for nothing; `excess` tells how far it is passed."""
        left, right = (slope if math.isfinite(slope) else 0.0 for slope in self.slopes)
        return np.where(x > b, right, left) * (x - b)

    def excess(self, x: Array, b: Array) -> Array:
        """Return how far x lies beyond a wall."""
        left, right = np.isinf(self.slopes)
        return np.maximum(left * (b - x), right * (x - b))

    def slope(self, x: Array, b: Array) -> Array:
        return np.where(x > b, self.slopes[1], self.slopes[0])

    def curvature(self, x: Array, b: Array) -> Array:
        return np.zeros(x.shape)

    def conjugate(self, y: Array, b: Array) -> Array:
        return y * b

    def atoms(self, x: cp.Expression, b: Array) -> cp.Expression:
        import cvxpy as cp

        left, right = self.slopes
        return (right - left) / 2 * cp.abs(x - b) + (right + left) / 2 * (x - b)

    def conjugate_atoms(self, y: cp.Expression, b: Array) -> cp.Expression:
        import cvxpy as cp

        return cp.multiply(b, cp.maximum(y, self.slopes[0]))


@dataclass(frozen=True, eq=False)
class Piece:
    """Σ weight·f(x, reference), over the entries x of a linear map of the occupancy.

    Attributes:
        on: Whether x is the occupancy of some pairs, of some states, or some statistics.
        places: Those pairs' or states' indices, each at most once, or the tables `(k, S·A)`.
    """

    function: Function
    on: Literal["pairs", "states", "statistics"]
    places: Array
    weight: Array
    reference: Array

    def read(self, occupancy: Array) -> Array:
        """Return x for occupancies `(..., S, A)`."""
        if self.on == "states":
            return (occupancy @ np.ones(occupancy.shape[-1]))[..., self.places]
        flat = occupancy.reshape(*occupancy.shape[:-2], -1)
        return flat[..., self.places] if self.on == "pairs" else flat @ self.places.T

    def spread(self, prices: Array, shape: tuple[int, ...]) -> Array:
        """Return the `(S, A)` costs of the pairs, when x has these prices."""
        if self.on == "statistics":
            return (prices @ self.places).reshape(shape)
        table = np.zeros(shape)
        if self.on == "states":
            table[self.places] = prices[:, None]
        else:
            table.ravel()[self.places] = prices
        return table

    def matrix(self, shape: tuple[int, ...]) -> Any:
        """Return the map from the flat occupancy to x."""
        if self.on == "statistics":
            return self.places
        width = shape[1] if self.on == "states" else 1
        columns = (width * self.places[:, None] + np.arange(width)).ravel()
        entries = np.ones(len(columns)), columns, np.arange(0, len(columns) + 1, width)
        return sparse.csr_array(entries, (len(self.places), math.prod(shape)))

    def value(self, occupancy: Array) -> Array:
        """Return the sum for occupancies `(..., S, A)`."""
        return self.function.value(self.read(occupancy), self.reference) @ self.weight

    def prices(self, occupancy: Array) -> Array:
        """Return the sum's derivative in each x."""
        return self.weight * self.function.slope(self.read(occupancy), self.reference)

    def steepest(self) -> float:
        """Return a bound on the sum's derivative in any pair, at any occupancy."""
        if isinstance(self.function, RelativeEntropy):
            return math.inf
        is_dense, ends = self.on == "statistics", (0 * self.weight, 1 + 0 * self.weight)
        ends = (self.places.min(axis=1), self.places.max(axis=1)) if is_dense else ends
        slopes = np.abs([self.function.slope(end, self.reference) for end in ends]).max(axis=0)
        steepness = self.weight * slopes
        return float((steepness @ np.abs(self.places) if is_dense else steepness).max(initial=0))

    def expression(self, occupancy: cp.Expression, shape: tuple[int, ...]) -> cp.Expression:
        """Return the sum in CVXPY atoms, for a flat occupancy."""
        x = self.matrix(shape) @ occupancy
        if isinstance(self.function, Square):
            import cvxpy as cp

            # Weights inside the square keep a solver's numbers near 1.
            return cp.sum_squares(cp.multiply(np.sqrt(self.weight), x - self.reference))
        return self.weight @ self.function.atoms(x, self.reference)

    def conjugate_expression(self, prices: cp.Expression) -> tuple[Any, list[cp.Constraint]]:
        """Return the conjugate over x ≥ 0 in CVXPY atoms, and the constraints on its prices."""
        import cvxpy as cp

        if isinstance(self.function, Square):
            root = np.sqrt(self.weight)
            best = cp.pos(root * self.reference + cp.multiply(0.5 / root, prices))
            return cp.sum_squares(best) - self.weight @ self.reference**2, []
        slopes, most = cp.multiply(1 / self.weight, prices), self.function.slopes[1]
        total = self.weight @ self.function.conjugate_atoms(slopes, self.reference)
        return total, [slopes <= most] if math.isfinite(most) else []

    def feasible(self, prices: Array) -> Array:
        """Return the nearest prices that are slopes of the sum."""
        return self.weight * np.clip(prices / self.weight, *self.function.slopes)

    def conjugate(self, prices: Array) -> float:
        """Return b such that the sum is at least prices·x − b, for `feasible` prices."""
        return float(self.weight @ self.function.conjugate(prices / self.weight, self.reference))

    def highest(self, table: Array) -> Array:
        """Return the largest entry of an `(S, A)` table among each x's pairs."""
        return table.max(axis=1)[self.places] if self.on == "states" else table.ravel()[self.places]

    def times(self, factor: float) -> Piece:
        """Return the sum times a factor."""
        return replace(self, weight=factor * self.weight)

    def within(self, pairs: Array) -> tuple[Piece, float]:
        """Return the sum over the x that these pairs can make positive, and the rest at 0."""
        if self.on == "statistics" or (kept := self.highest(pairs)).all():
            return self, 0.0
        zeros, reference = np.zeros(np.count_nonzero(~kept)), self.reference[~kept]
        rest = float(self.weight[~kept] @ self.function.value(zeros, reference))
        fields = {name: getattr(self, name)[kept] for name in ("places", "weight", "reference")}
        return replace(self, **fields), rest


def piece_of(function: Function, weight: Array, reference: Array) -> Piece:
    """Return the piece over the states `(S,)` or the pairs `(S, A)` that have a weight."""
    places = np.flatnonzero(weight)
    on: Any = "states" if weight.ndim == 1 else "pairs"
    return Piece(function, on, places, weight.ravel()[places], reference.ravel()[places])


def soft_maximum(table: Array, temperature: float) -> Array:
    """Return τ·log Σ exp(entry/τ) for each row."""
    return temperature * logsumexp(table / temperature, axis=1)
