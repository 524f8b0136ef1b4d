"""The variance of the reward per step (eq 5 of the CAT paper)."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np

from dualcat.arrays import Array
from dualcat.cautions.caution import Caution
from dualcat.cautions.terms import Constants, DiscountedSums, Envelope, Term
from dualcat.model.mdp import MDP, paid_on_outcomes
from dualcat.model.tables import under

if TYPE_CHECKING:
    import cvxpy as cp


class Variance(Caution):
    """ρ(d) = ⟨d, r₂⟩ − ⟨d, r⟩²: the variance of one step's reward under the occupancy.

    It is concave in d, so its oracle is not one convex program but a certified search over the
    mean.

    Examples:
        >>> moves = [[[1, 0], [0, 1]]] * 2  # action k leads to state k
        >>> mdp = dc.MDP(moves, rewards=[0, 1], discount=0.9, start=[1, 0])
        >>> round(dc.evaluate(mdp, [1, 1], dc.Variance()).caution, 3)  # 0.9 · 0.1
        0.09
    """

    _reads_rewards = True

    def __init__(self) -> None:
        """It has no parameters: the rewards are the task's own."""

    def _term(self, mdp: MDP, weight: float) -> Term:
        return VarianceTerm(weight, mdp)

    def __repr__(self) -> str:
        return "Variance()"


@dataclass(frozen=True, eq=False)
class VarianceTerm(Envelope):
    """The variance as the least E(r − m)² over m: a sum of squares, in which nothing cancels."""

    weight: float
    mdp: MDP

    name, symbol, solves = "Variance", r"\operatorname{Var}_d[r]", 2

    def costs(self, parameter: float) -> Array:
        mdp = self.mdp
        return self.weight * (mdp.reward_variances + (mdp.rewards - parameter) ** 2) * mdp.allowed

    def best(self, occupancy: Array) -> float:
        return float(np.vdot(occupancy, self.mdp.rewards) / occupancy.sum())

    def costs_at(self, parameter: cp.Parameter) -> cp.Expression:
        import cvxpy as cp

        # As a parameter of its own, m² leaves the program linear.
        square = cp.CallbackParam(lambda: parameter.value**2, name="m²")
        slopes = -2 * self.weight * self.mdp.rewards.ravel()
        return self.costs(0.0).ravel() + parameter * slopes + self.weight * square

    def from_each_start(self, policy: Array, sums: DiscountedSums, of_pairs: bool) -> Array:
        # The occupancy from a start mixes its first step with the occupancies from the next states.
        # By the law of total variance, its variance is therefore the spread of those parts around
        # the start's mean (`first_step`), plus the next states' own variances (`ahead`).
        mdp, dynamics = self.mdp, self.mdp.dynamics
        means = mdp.leak * sums(under(policy, mdp.rewards))

        def first_step(centres: Array) -> Array:
            moved = means[dynamics.successors] - centres.ravel()[dynamics.pairs]
            own = mdp.reward_variances + (mdp.rewards - centres) ** 2
            return mdp.leak * own + mdp.discount * dynamics.mean(moved**2)

        def ahead(values: Array) -> Array:
            return mdp.discount * dynamics.mean(values[dynamics.successors])

        of_states = sums(under(policy, first_step(np.broadcast_to(means[:, None], mdp.shape))))
        if not of_pairs:
            return self.weight * of_states.clip(0)[:, None]
        centres = mdp.leak * mdp.rewards + ahead(means)
        return self.weight * (first_step(centres) + ahead(of_states.clip(0)))

    def constants(self, low: Array, high: Array) -> Constants:
        dynamics, paid = self.mdp.dynamics, paid_on_outcomes(self.mdp)
        square = self.weight * float(np.ptp(paid[self.mdp.allowed.ravel()[dynamics.pairs]])) ** 2
        return Constants(square / 2, square / 4, square / 4)

    def merged(self, other: Term) -> Self | None:
        is_alike = isinstance(other, VarianceTerm)
        return replace(self, weight=self.weight + other.weight) if is_alike else None
