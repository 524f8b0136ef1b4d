"""The user's own convex functions, written in CVXPY atoms."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from dualcat.arrays import Array, frozen
from dualcat.cautions.own.cones import ConeForm
from dualcat.cautions.own.expressions import (
    copies_of,
    is_atoms,
    substituted,
    value_at,
    variables_in,
)
from dualcat.cautions.own.structure import AffineMaps, Unstructured, as_pieces, as_statistics
from dualcat.cautions.pieces import RelativeEntropy
from dualcat.cautions.separable import PieceTerm
from dualcat.cautions.terms import UNBOUNDED, Constants, OccupancyError, Separable, Summary, Term
from dualcat.errors import ModelError, SolverError
from dualcat.model.mdp import MDP

MAX_CORNER_STATISTICS = 10
"""Beyond this many statistics, a box has too many corners to bound the function by."""

CHEAP_POINTS = 20_000
"""The most points at which to evaluate it unasked, since it may take them one at a time."""

IMPLICIT_COST = 20
"""A value that takes a cone program to find costs about as much as this many others."""

Atoms = Callable[[cp.Expression], cp.Expression]


class ConvexFunction:
    """A function of one variable, and the least over any others that it brings."""

    def __init__(self, function: Atoms, shape: tuple[int, ...], takes: str) -> None:
        self.function = function
        self.point = cp.Variable(shape, name="x" if len(shape) < 2 else "d")
        self.expression = self._called(takes)
        if not self.expression.is_convex() and len(shape) == 2:
            # Some functions are convex only because an occupancy is not negative.
            self.point = cp.Variable(shape, name="d", nonneg=True)
            self.expression = self._called(takes)
        if not self.expression.is_convex():
            raise ModelError(f"a caution's function must be convex, but {self.expression} is not")
        self.others = [v for v in variables_in(self.expression) if v is not self.point]
        if any(v.attributes["boolean"] or v.attributes["integer"] for v in self.others):
            raise ModelError("a caution's function must be convex, but it has integer variables")
        domain = self.expression.domain if is_atoms(self.expression) else []
        self.walls = [wall.expr for wall in domain if isinstance(wall, cp.constraints.Inequality)]
        self.matrices = [wall.expr for wall in domain if isinstance(wall, cp.constraints.PSD)]
        self._is_finite_everywhere = is_atoms(self.expression) and not any(
            v is self.point for wall in domain for v in wall.variables()
        )
        # CVXPY's own partial minimisation is an expression without atoms to evaluate.
        self.is_implicit = bool(self.others) or not is_atoms(self.expression)

    def is_cheap(self, n_points: int) -> bool:
        """Return whether it may be evaluated at this many points without being asked for."""
        return n_points * (IMPLICIT_COST if self.is_implicit else 1) <= CHEAP_POINTS

    def atoms(self, x: cp.Expression) -> cp.Expression:
        """Return the function of another expression, with its own variables made anew."""
        if not is_atoms(self.expression):
            return cp.sum(self.function(x))
        return cp.sum(substituted(self.expression, copies_of(self.others) | {id(self.point): x}))

    def value(self, x: Array) -> float:
        """Return the value at one point, or infinity outside the domain."""
        if self.is_implicit:
            least = self._form.at(x.ravel())[0]
            if least == math.inf and self._is_finite_everywhere:
                raise SolverError(
                    "a caution's function could not be minimised over its own variables; choose "
                    "their units so that they are near 1, as in square(z / 1000) for a large z"
                )
            return least
        with np.errstate(all="ignore"):
            # Atoms such as inv_pos give a finite, wrong value outside their domain.
            if any(np.any(value_at(wall, x) > 0) for wall in self.walls):
                return math.inf
            for matrix in (value_at(matrix, x) for matrix in self.matrices):
                eigenvalues = np.linalg.eigvalsh(matrix + matrix.T)
                if eigenvalues[0] < -1e-12 * eigenvalues[-1]:
                    return math.inf
            value = np.asarray(value_at(self.expression, x)).item()
        return math.inf if math.isnan(value) else value

    def values(self, x: Array) -> Array:
        """Return the value at each column of `x`."""
        if x.shape[1] <= 64:
            return np.array([self.value(point) for point in x.T])
        if (batch := self._elementwise(x)) is not None:
            return batch
        distinct, places = np.unique(x, axis=1, return_inverse=True)
        return np.array([self.value(point) for point in distinct.T])[places.ravel()]

    def slope(self, x: Array) -> Array:
        """Return a subgradient, or NaN where there is none."""
        if not self.is_implicit and x.ndim == 1:
            jacobian = self.jacobian(self.expression, x)
            if jacobian is not None:
                return jacobian[0]
        return self._form.at(x.ravel())[1].reshape(x.shape)

    def jacobian(self, expression: cp.Expression, x: Array) -> Array | None:
        """Return a subgradient of each entry of `expression`, `(n, k)`, if CVXPY has one."""
        point = cp.Variable(len(x))
        point.save_value(x)
        try:
            with np.errstate(all="ignore"):
                gradients = substituted(expression, {id(self.point): point}).grad
        except (NotImplementedError, TypeError, ValueError, np.linalg.LinAlgError):
            return None
        if (gradient := gradients.get(point, np.zeros((len(x), expression.size)))) is None:
            return None
        dense = gradient.toarray() if sparse.issparse(gradient) else np.asarray(gradient)
        return dense.reshape(len(x), -1).T if np.isfinite(dense).all() else None

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_compiled"}

    @property
    def _form(self) -> ConeForm:
        if self.expression.parameters():
            vars(self).pop("_compiled", None)
        return self._compiled

    @cached_property
    def _compiled(self) -> ConeForm:
        x, cost = cp.Variable(self.point.shape, nonneg=self.point.is_nonneg()), cp.Variable()
        return ConeForm(x, [cost >= self.atoms(x)], cost)

    def _called(self, takes: str) -> cp.Expression:
        try:
            expression = self.function(self.point)
        except Exception as error:
            raise ModelError(
                f"a caution's function must take {takes} and use CVXPY atoms, but it raised: "
                f"{' '.join(str(error).split())}"
            ) from error
        if not isinstance(expression, cp.Expression) or expression.size != 1:
            raise ModelError("a caution's function must return a scalar CVXPY expression")
        return expression

    def _elementwise(self, x: Array) -> Array | None:
        """Evaluate all columns at once, if the function turns out to treat them separately."""
        batch = cp.Variable(x.shape)
        batch.save_value(x)
        try:
            expression = self.function(batch)
            if expression.size != x.shape[1] or self.is_implicit or self.matrices:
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


def term_of(function: Atoms, mdp: MDP, weight: float) -> Term:
    """Return a function of the whole occupancy as a term, with whatever structure it has."""
    whole = ConvexFunction(function, mdp.shape, f"the occupancy, a CVXPY {mdp.shape} matrix,")
    found: Term = ConicTerm(weight, mdp, whole)
    # Structure holds a parameter's value of the moment, and the user may change it.
    if not is_atoms(whole.expression) or whole.expression.parameters():
        return found
    affine = AffineMaps(whole.point)
    with suppress(Unstructured, ModelError):
        tables, inner = as_statistics(whole.expression, affine)
        statistics = frozen(tables.reshape(-1, *mdp.shape) * mdp.allowed)
        found = ConvexTerm(weight, statistics, ConvexFunction(inner, (len(tables),), ""))
        # A table for every state is no summary, if a sum over the states will do.
        if 2 * len(tables) <= mdp.n_states:
            return found
    with suppress(Unstructured):
        return _piece_term(whole, affine, mdp, weight)
    return found


def _piece_term(whole: ConvexFunction, affine: AffineMaps, mdp: MDP, weight: float) -> PieceTerm:
    pieces, costs, constant = as_pieces(whole.expression, affine)
    if not pieces:
        raise Unstructured
    support = np.array(mdp.allowed)
    for piece in pieces:
        if isinstance(piece.function, RelativeEntropy):
            support &= piece.spread(1.0 * (piece.reference == 0), mdp.shape) == 0
    kept, rests = zip(*(piece.times(weight).within(support) for piece in pieces), strict=True)
    # The factors inside the function count as much as the one outside it.
    heaviest = max(float(piece.weight.max(initial=0)) for piece in kept) or weight
    paid = frozen(weight * costs.reshape(mdp.shape)) if costs.any() else None
    return PieceTerm(
        heaviest, mdp, frozen(support), list(kept), weight * constant + sum(rests), paid
    )


@dataclass(frozen=True, eq=False)
class ConicTerm(Separable):
    """The user's function of the whole occupancy, in which no structure was found."""

    weight: float
    mdp: MDP
    function: ConvexFunction

    @property
    def support(self) -> Array:  # type: ignore[override]
        return self.mdp.allowed

    @cached_property
    def unit(self) -> float:
        """The weight, or less if the function itself is smaller."""
        size = abs(self.value(self.reference)) / self.weight
        return self.weight * (min(100 * size, 1.0) if size > 0 else 1.0)

    def doubt(self, occupancy: Array, error: OccupancyError) -> float:
        size = self.unit + abs(self.value(occupancy))
        return super().doubt(occupancy, error) * size / self.weight if size < math.inf else 0.0

    def values(self, occupancies: Array) -> Array:
        each = [self.function.value(d) for d in occupancies.reshape(-1, *self.mdp.shape)]
        return self.weight * np.reshape(each, occupancies.shape[:-2])

    def gradient(self, occupancy: Array) -> Array:
        return self.weight * self.function.slope(occupancy)

    def expression(self, occupancy: cp.Expression) -> cp.Expression:
        return self.weight * self.function.atoms(cp.reshape(occupancy, self.mdp.shape, order="C"))

    def suits(self, n_policies: int) -> bool:
        return self.function.is_cheap(n_policies * self.support.size) and super().suits(n_policies)


@dataclass(frozen=True, eq=False)
class ConvexTerm(Summary):
    """The user's function of a few statistics, on a model."""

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
        paid = self.at(np.linspace(low, high, 4).T)
        spread = float(np.ptp(paid[np.isfinite(paid)])) if np.isfinite(paid).any() else 0.0
        return min(self.weight, spread or self.weight)

    def at(self, x: Array) -> Array:
        if x.ndim == 1:
            return np.asarray(self.weight * self.function.value(x))
        return self.weight * self.function.values(x.reshape(len(x), -1)).reshape(x.shape[1:])

    def slope(self, x: Array) -> Array:
        return self.weight * self.function.slope(x)

    def atoms(self, x: cp.Expression) -> cp.Expression:
        return self.weight * self.function.atoms(x)

    def walls(self, x: Array) -> list[tuple[Array, float]]:
        found = []
        for wall in () if self.function.is_implicit else self.function.walls:
            heights = np.ravel(value_at(wall, x), order="F")
            if (heights >= 0).any() and (jacobian := self.function.jacobian(wall, x)) is not None:
                rows = zip(jacobian[heights >= 0], heights[heights >= 0], strict=True)
                found += [(slope, float(slope @ x - height)) for slope, height in rows]
        return found

    def suits(self, n_policies: int) -> bool:
        return self.function.is_cheap(n_policies * self.statistics[0].size)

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
