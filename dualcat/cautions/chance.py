"""A hard limit on the chance of failing."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from dualcat.arguments import as_count, as_share
from dualcat.arrays import Array, frozen
from dualcat.cautions.budget import LIMIT_TOLERANCE, PROHIBITIVE, BoundBudget, Constraint
from dualcat.errors import ModelError
from dualcat.model.endings import check_danger
from dualcat.model.mdp import MDP
from dualcat.model.tables import as_cost, as_weights

LEAST_LIMIT = 1e-6
"""A smaller limit, such as 0, is met as closely as this one is."""


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Chance(Constraint):
    """The constraint that an episode enters `danger` with a chance of at most `limit`.

    It is the chance that `reach_probability` gives, which is not discounted, and it is met within
    a millionth of the limit. The best policy usually has memory, and is then a `Controller`.

    Args:
        danger: A mask. States `(S,)` count from the start on, and pairs `(S, A)` when taken.
        limit: The largest share of episodes that may fail.
        horizon: The steps within which a failure counts; None means ever.
        name: What errors and tables call this limit.

    Examples:
        >>> moves = [[[1, 0], [0, 1]]] * 2  # action k leads to state k
        >>> mdp = dc.MDP(moves, rewards=[0, 1], discount=0.9, start=[1, 0])
        >>> solution = dc.solve(mdp, constraints=[dc.Chance([0, 1], limit=0.25, horizon=3)])
        >>> round(dc.reach_probability(mdp, solution, [0, 1], horizon=3), 3)
        0.25
    """

    danger: Array
    limit: float
    horizon: int | None
    name: str | None

    def __init__(
        self, danger: Any, limit: float, horizon: int | None = None, name: str | None = None
    ) -> None:
        weights = as_weights(danger, "danger")
        if ((weights > 0) & (weights < 1)).any():
            raise ModelError(
                "a Chance needs a mask, since the best policy must know whether it has failed; "
                "model a partial danger as a move to a state of its own, and name that state"
            )
        self.__dict__.update(
            danger=weights,
            limit=as_share(limit, "a chance's limit"),
            horizon=None if horizon is None else as_count(horizon, "horizon"),
            name=name,
        )

    @property
    def formula(self) -> str:
        """The constraint in LaTeX."""
        return _formula(self.limit, self.horizon)

    def bind(self, mdp: MDP, name: str) -> BoundChance:
        """Return this limit on a model, under the name that messages will use."""
        danger = frozen(as_cost(mdp, self.danger, "danger") > 0)
        if danger.ndim == 1:
            check_danger(mdp, danger)
        scale, unpriced = min(1.0, PROHIBITIVE * (self.limit + LEAST_LIMIT)), np.zeros(mdp.shape)
        return BoundChance(
            name, frozen(unpriced), self.limit, 0.0, scale, scale, danger, self.horizon
        )

    def __repr__(self) -> str:
        given = {"horizon": self.horizon, "name": self.name}
        rest = "".join(f", {key}={value!r}" for key, value in given.items() if value)
        return f"Chance(limit={self.limit:g}{rest})"


@dataclass(frozen=True, eq=False)
class BoundChance(BoundBudget):
    """A limit on a chance, on a model.

    To the master it is one more budget. But no table of costs adds up to a chance, so its `costs`
    are 0, and the criterion measures and prices it.
    """

    danger: Array
    horizon: int | None

    @property
    def formula(self) -> str:
        """The constraint in LaTeX."""
        return _formula(self.limit, self.horizon)

    def allows(self, chance: float) -> bool:
        """Return whether this chance keeps to the limit, within the tolerance."""
        return chance - self.limit <= LIMIT_TOLERANCE * max(self.limit, LEAST_LIMIT)


def _formula(limit: float, horizon: int | None) -> str:
    when = f"within {horizon} steps" if horizon else "ever"
    return rf"\Pr(\text{{danger {when}}}) \le {limit:g}"
