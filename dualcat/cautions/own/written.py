"""CVXPY constraints on the occupancy, as the budgets and limits that they amount to."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np

from dualcat.arrays import Array
from dualcat.cautions.bound import BoundCaution
from dualcat.cautions.budget import BoundBudget
from dualcat.cautions.limit import BoundLimit
from dualcat.cautions.own.convex import ConicTerm, term_of
from dualcat.cautions.own.expressions import is_comparison, substituted
from dualcat.cautions.own.structure import AffineMaps, Unstructured, as_wall
from dualcat.errors import ModelError
from dualcat.model.mdp import MDP

MAX_BUDGETS = 16
"""A linear constraint of up to this many rows becomes budgets; an equality is two for each."""


class Recast(NamedTuple):
    """One constraint in the structured solver's terms.

    Attributes:
        multipliers: Takes their prices, the budgets' first, and returns the constraint's.
    """

    budgets: list[BoundBudget]
    limits: list[BoundLimit]
    multipliers: Callable[[Sequence[Any]], Any]


def recast(constraint: cp.Constraint, d: cp.Variable, mdp: MDP, name: str) -> Recast | None:
    """Return a constraint as budgets or a limit, or None if only a CVXPY solver can take it."""
    if not is_comparison(constraint, d):
        return None
    values = {id(p): cp.Constant(p.value) for p in constraint.parameters() if p.value is not None}
    left, right = (substituted(side, values) for side in constraint.args)
    is_equality = isinstance(constraint, cp.constraints.Equality)
    try:
        if isinstance(left, cp.max) and constraint.size == 1 and (left.args[0] - right).is_affine():
            rows = _linear(left.args[0] - right, False, d, mdp, name)
            return rows._replace(multipliers=lambda prices: np.sum(rows.multipliers(prices)))
        if (left - right).is_affine():
            return _linear(left - right, is_equality, d, mdp, name)
    except (Unstructured, ModelError):
        return None
    if constraint.size > 1:
        return None
    if left.is_constant():
        left, right = -right, -left
    if not right.is_constant():
        left, right = left - right, cp.Constant(0.0)
    term, limit = term_of(lambda x: substituted(left, {id(d): x}), mdp, 1.0), right.value.item()
    if isinstance(term, ConicTerm) or not np.isfinite(limit):
        return None
    bound = BoundLimit(name, BoundCaution(mdp.shape, [term]), limit)
    return Recast([], [bound], lambda prices: np.reshape(prices[0], constraint.shape))


def _linear(
    excess: cp.Expression, is_equality: bool, d: cp.Variable, mdp: MDP, name: str
) -> Recast:
    ((matrix, offset),), count = AffineMaps(d).of([excess]), excess.size
    signs = (1.0, -1.0)[: 1 + is_equality]
    if count * len(signs) > MAX_BUDGETS:
        wall = as_wall(matrix, -offset, mdp.shape, is_equality)
        limit = BoundLimit(name, BoundCaution(mdp.shape), wall=wall)
        return Recast([], [limit], lambda prices: np.reshape(prices[0], excess.shape))
    rows = list(zip(matrix.toarray().reshape(-1, *mdp.shape) * mdp.allowed, -offset, strict=True))
    budgets = [
        BoundBudget.of(name, s * row, s * b, mdp.allowed, is_row=True)
        for s in signs
        for row, b in rows
    ]

    def multipliers(prices: Sequence[Any]) -> Array:
        return (signs @ np.array(prices, dtype=float).reshape(-1, count)).reshape(excess.shape)

    return Recast(budgets, [], multipliers)
