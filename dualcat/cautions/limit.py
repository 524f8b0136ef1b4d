"""A hard limit on a convex caution."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from dualcat.arguments import as_number
from dualcat.arrays import Array, largest
from dualcat.cautions.bound import BoundCaution
from dualcat.cautions.budget import LIMIT_TOLERANCE, PROHIBITIVE, Constraint
from dualcat.cautions.pieces import Kink, Piece
from dualcat.cautions.terms import OccupancyError
from dualcat.errors import ModelError
from dualcat.model.mdp import MDP

if TYPE_CHECKING:
    import cvxpy as cp

    from dualcat.cautions.caution import Caution

MARGIN = 1e-9
"""Gives an interior to a limit that only just holds, as a share of its scale."""
LEAST_SCALE = 1e-2
"""A limit near 0 is met to the tolerance of this share of its caution's size."""


@dataclass(frozen=True, eq=False, repr=False)
class Limit(Constraint):
    """The constraint `caution <= limit`, met within 1e-6 of the limit."""

    caution: Caution
    limit: float

    def __post_init__(self) -> None:
        as_number(self.limit, "a caution's limit")
        if self.caution.reads_rewards:
            raise ModelError(
                "Variance is not convex, so it cannot be limited; weigh it as a caution instead"
            )

    def bind(self, mdp: MDP, name: str) -> BoundLimit:
        """Return this limit on a model, under the name that messages will use."""
        return BoundLimit(name, self.caution.bind(mdp), float(self.limit))

    def __repr__(self) -> str:
        return f"{self.caution!r} <= {self.limit:g}"

    def __bool__(self) -> bool:
        raise ModelError("a limit is no truth value; for two bounds, write two constraints")


@dataclass(frozen=True, eq=False)
class BoundLimit:
    """A caution of at most `limit` on a model, or else a wall for each entry of one piece."""

    name: str
    caution: BoundCaution
    limit: float = 0.0
    wall: Piece | None = None

    @property
    def formula(self) -> str:
        """The constraint in LaTeX."""
        return " + ".join(term.formula for term in self.caution.terms) + rf" \le {self.limit:g}"

    @property
    def is_summary(self) -> bool:
        """Whether it reads only a few statistics."""
        return not (self.wall or self.caution.scored)

    @cached_property
    def scale(self) -> float:
        """What the tolerance on it is a share of."""
        if self.wall:
            return min(1.0, largest(self.wall.reference) / LEAST_SCALE + LEAST_SCALE**2)
        size = self.caution.unit
        return abs(self.limit) + LEAST_SCALE * min(size, PROHIBITIVE * abs(self.limit) or size)

    def constraint(self, occupancy: cp.Expression, pairs: Array) -> cp.Constraint:
        """Return it in CVXPY atoms, for a flat occupancy that is 0 outside the mask `pairs`."""
        terms = self.caution.summaries + [term.within(pairs) for term in self.caution.separable]
        return sum(term.expression(occupancy) for term in terms) <= self.limit

    def is_met(self, occupancy: Array, error: OccupancyError) -> bool:
        """Return whether an occupancy keeps to it, within the tolerance."""
        if self.wall and isinstance(self.wall.function, Kink):
            excess = self.wall.function.excess(self.wall.read(occupancy), self.wall.reference)
            return bool(np.max(excess, initial=0.0) <= LIMIT_TOLERANCE * self.scale)
        return self.caution.value(occupancy) - self.limit <= LIMIT_TOLERANCE * self.scale
