"""From a mixture that is optimal from the start to one policy that is optimal in every state.

Each column was the best response to the prices of its day. Where it seldom goes, it can be far from
optimal at the final ones.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dualcat.arrays import Array, largest
from dualcat.model.tables import one_hot
from dualcat.solvers.accuracy import rounding
from dualcat.solvers.columns.master import STRICT, Master
from dualcat.solvers.columns.pool import Column, policy_of, tabulate
from dualcat.solvers.criteria.discounted.policy_iteration import Greedy
from dualcat.solvers.interior.newton import Soft


class Blend(NamedTuple):
    """Columns and their shares."""

    columns: list[Column]
    shares: Array

    def used(self) -> list[tuple[Column, float]]:
        """Return each column that has a share, with it."""
        return [
            pair for pair in zip(self.columns, self.shares.tolist(), strict=True) if pair[1] > 0
        ]

    def largest(self, count: int) -> Blend:
        """Return the blend of the `count` columns with the largest shares."""
        kept = np.argsort(-self.shares)[:count]
        return Blend([self.columns[k] for k in kept], self.shares[kept] / self.shares[kept].sum())

    def policy(self, fallback: Array, shape: tuple[int, int]) -> tuple[Array, Array]:
        """Return the mixed occupancy's policy, with `fallback` where unvisited, and its visits."""
        if len(self.columns) == 1 and self.columns[0].policy is fallback:
            return fallback, self.columns[0].visits
        occupancy = np.zeros(shape)
        for column, share in self.used():
            occupancy += (share * column.visits)[:, None] * one_hot(column.policy, shape[1])
        return policy_of(occupancy, fallback), occupancy @ np.ones(shape[1])


def settle(
    master: Master,
    blend: Blend,
    response: Greedy | Soft,
    responding: Column,
    evaluate: Callable[[Array, Column], Column],
    bound: float,
    allowed: float,
    size: float,
    insist: bool,
) -> Blend | None:
    """Give each column the response's action wherever its own is not optimal, and mix anew.

    Returns None if that falls more than `allowed` short of `bound` or, unless told to `insist`, if
    it looks likely to. `responding` is the response's column, and `size` that of the objective.
    """
    mdp, used = master.problem.mdp, blend.used()
    threshold = (allowed / 2 + rounding(mdp, largest(response.values))) * mdp.leak
    strays = [response.regret(column.policy) > threshold for column, _ in used]
    lost = kept = 0.0
    for (column, share), states in zip(used, strays, strict=True):
        differs = column.policy != response.policy if response.policy.ndim == 1 else ~states
        lost += share * (column.visits @ states)
        kept += share * (column.visits @ (differs & ~states))
    if lost == 0:
        gains, statistics = tabulate(blend.columns)
        if master.value(float(gains @ blend.shares), statistics @ blend.shares) >= bound - allowed:
            return blend
    # Mending more mass than the mixture goes on dividing would leave nothing to mix.
    if lost > kept + 1e-7 and not insist:
        return None
    columns = [responding] + [
        evaluate(_patched(column.policy, response.policy, states), column)
        if states.any()
        else column
        for (column, _), states in zip(used, strays, strict=True)
    ]
    gains, statistics = tabulate(columns)
    if master.least_violation(statistics).value <= STRICT:
        return None
    settled = master.best(gains, statistics, size, allowed / 100)
    return Blend(columns, settled.shares) if settled.value >= bound - allowed else None


def _patched(policy: Array, other: Array, states: Array) -> Array:
    """Return `policy`, but `other` in these states."""
    if other.ndim == 1:
        return np.where(states, other, policy)
    return np.where(states[:, None], other, one_hot(policy, other.shape[1]))
