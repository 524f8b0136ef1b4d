"""How each of the user's constraints stands at an answer."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from dualcat.arrays import Array
from dualcat.cautions.budget import LIMIT_TOLERANCE
from dualcat.cautions.chance import BoundChance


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
        needs_memory: Whether its price is paid by whole episodes, and not by pairs.
    """

    name: str
    rows: list[object]
    value: Array
    sense: str
    limit: Array
    price: Array
    allowance: Array | float
    costs: Array | None = None
    needs_memory: bool = False

    @classmethod
    def of(cls, bound: Any, name: str, value: float, price: float, costs: Array | None) -> Standing:
        """Return the standing of a budget, or of a limit on a caution or on a chance."""
        offset = getattr(bound, "offset", 0.0)
        spent, limit, prices = np.array([[value], [bound.limit + offset], [price]])
        allowance, has_memory = LIMIT_TOLERANCE * bound.scale, isinstance(bound, BoundChance)
        return cls(name, [""], spent, "<=", limit, prices, allowance, costs, has_memory)

    @property
    def slack(self) -> Array:
        """The room that is left, in the constraint's own units; 0 within the allowance."""
        room = self.value - self.limit if self.sense == ">=" else self.limit - self.value
        return np.where(np.abs(room) <= self.allowance, 0.0, room)

    @property
    def binds(self) -> Array:
        """Whether each row has no room left."""
        return (self.slack <= 0) | (self.sense == "==")
