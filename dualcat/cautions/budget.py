"""A hard limit on a cost."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dualcat.arguments import as_number
from dualcat.arrays import Array, Immutable, extremes, frozen, largest
from dualcat.cautions.terms import OccupancyError
from dualcat.model.mdp import MDP
from dualcat.model.tables import as_cost, as_table, on_pairs

LIMIT_TOLERANCE = 1e-6
"""How far a hard limit may be exceeded, as a share of its scale."""
PROHIBITIVE = 1e3
"""A cost this many times those that matter must not loosen the limit on them."""


class Constraint(Immutable):
    """A limit that a program poses itself, unlike one that is written in CVXPY."""


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Budget(Constraint):
    """The constraint ⟨d, cost⟩ ≤ limit, met within 1e-6·max|cost|.

    The occupancy d sums to 1, so the limit is per step: for a limit L on the expected discounted
    total, pass (1 − γ)·L.

    Args:
        cost: `(S,)` or `(S, A)`.
        limit: The most that may be spent.
        name: What errors call this budget.

    Examples:
        >>> moves = [[[1, 0], [0, 1]]] * 2  # action k leads to state k
        >>> mdp = dc.MDP(moves, rewards=[0, 1], discount=0.9, start=[1, 0])
        >>> solution = dc.solve(mdp, constraints=[dc.Budget([0, 1], limit=0.5)])
        >>> print(round(solution.objective, 3), solution.prices.round(3))
        5.0 [10.]
    """

    cost: Array
    limit: float
    name: str | None

    def __init__(self, cost: Any, limit: float, name: str | None = None) -> None:
        self.__dict__.update(
            cost=as_table(cost, "cost"), limit=as_number(limit, "limit"), name=name
        )

    def bind(self, mdp: MDP, name: str) -> BoundBudget:
        """Return this budget on a model, under the name that messages will use."""
        return BoundBudget.of(name, self._costs(mdp), self.limit, mdp.allowed)

    def _costs(self, mdp: MDP) -> Array:
        name = "a budget's cost"
        return on_pairs(mdp, as_cost(mdp, self.cost, name), name)

    def __repr__(self) -> str:
        return f"Budget(limit={self.limit:g}{f', name={self.name!r}' if self.name else ''})"


@dataclass(frozen=True, eq=False)
class BoundBudget:
    """⟨d, costs⟩ ≤ limit on a model.

    Attributes:
        offset: What was taken off every cost and off the limit, which d's sum of 1 allows.
        least: The smallest magnitude of a cost that is not 0.
        scale: The costs' size, apart from prohibitive ones.
        is_row: Whether it stands for a row of a CVXPY constraint, whose numbers it has rearranged.
    """

    name: str
    costs: Array
    limit: float
    offset: float
    least: float
    scale: float
    is_row: bool = field(default=False, kw_only=True)

    @property
    def formula(self) -> str:
        """The constraint in LaTeX."""
        return rf"\langle d, \mathrm{{cost}} \rangle \le {self.limit + self.offset:g}"

    @classmethod
    def of(
        cls, name: str, costs: Array, limit: float, allowed: Array, is_row: bool = False
    ) -> BoundBudget:
        """Return the budget of `(S, A)` costs, of which only the `allowed` ones count."""
        counted = costs.ravel() if allowed.all() else costs[allowed]
        low, high = extremes(counted)
        # A large cost that all pairs share would use up the digits in which they differ.
        offset = low if PROHIBITIVE * abs(limit - low) < abs(low) else 0.0
        if offset:
            costs, counted, limit = (costs - offset) * allowed, counted - offset, limit - offset
        scale = max(offset - low, high - offset) or abs(limit) or 1.0
        least = float(np.abs(counted).min(where=counted != 0, initial=scale))
        scale = min(scale, PROHIBITIVE * (abs(limit) + least))
        return cls(name, frozen(costs), limit, offset, least, scale, is_row=is_row)

    def is_met(self, occupancy: Array, error: OccupancyError) -> bool:
        """Return whether every occupancy within the error keeps to it, but for rounding."""
        magnitudes = np.abs(self.costs) * (occupancy > 0)
        excess = float(np.vdot(occupancy, self.costs)) - self.limit
        spent = float(np.vdot(occupancy, magnitudes))
        allowed = LIMIT_TOLERANCE * min(self.scale, spent + abs(self.limit) + self.least)
        return excess + error.absolute * largest(magnitudes) <= allowed + 4 * error.relative * spent
