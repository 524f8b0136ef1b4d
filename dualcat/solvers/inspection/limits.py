"""How each of the user's constraints stands at an answer."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from dualcat.arrays import Array
from dualcat.cautions.budget import LIMIT_TOLERANCE, Budget
from dualcat.cautions.limit import Limit
from dualcat.evaluation.reach import reach_probability

if TYPE_CHECKING:
    from dualcat.solvers.solution import Solution


class Standing(NamedTuple):
    """One constraint at an answer. Each array has an entry for each of its rows.

    Attributes:
        name: The constraint's.
        rows: Their labels.
        value: Its left side.
        sense: `"<="`, `">="` or `"=="`.
        limit: Its right side.
        price: Its multipliers.
        allowance: The slack that the answer's own error could account for.
        costs: The table whose sum over the visits it limits, if it is a budget.
    """

    name: str
    rows: list[object]
    value: Array
    sense: str
    limit: Array
    price: Array
    allowance: Array | float
    costs: Array | None = None

    @classmethod
    def of(cls, constraint: Any, name: str, answer: Solution, price: float) -> Standing:
        """Return the standing of a budget, or of a limit on a caution or on a chance."""
        bound, costs = constraint.bind(answer.mdp, name), None
        shares = getattr(answer, "shares", answer.occupancy)
        if isinstance(constraint, Budget):
            value, costs = np.vdot(shares, bound.costs) + bound.offset, bound.costs
        elif isinstance(constraint, Limit):
            value = bound.caution.value(shares)
        else:
            value = reach_probability(answer.mdp, answer, bound.danger, bound.horizon)
        value, limit, prices = np.array([[value], [constraint.limit], [price]], dtype=float)
        return cls(name, [""], value, "<=", limit, prices, LIMIT_TOLERANCE * bound.scale, costs)

    @property
    def slack(self) -> Array:
        """The room that is left, in the constraint's own units; 0 within the allowance."""
        room = self.value - self.limit if self.sense == ">=" else self.limit - self.value
        return np.where(np.abs(room) <= self.allowance, 0.0, room)

    @property
    def binds(self) -> Array:
        """Whether each row has no room left."""
        return (self.slack <= 0) | (self.sense == "==")
