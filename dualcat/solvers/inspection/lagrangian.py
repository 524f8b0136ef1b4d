"""Each criterion's Lagrangian at an answer, from which its slack and its derivatives are read."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np

from dualcat.arrays import Array, largest
from dualcat.errors import ModelError
from dualcat.evaluation.evaluate import action_values, chain_of
from dualcat.evaluation.memory.controller import Controller
from dualcat.model.tables import under
from dualcat.solvers.criteria.entropic import EntropicSolution
from dualcat.solvers.criteria.horizon import HorizonSolution
from dualcat.solvers.criteria.undiscounted.average import AverageReward, AverageSolution
from dualcat.solvers.criteria.undiscounted.total import TotalSolution
from dualcat.solvers.solution import Solution

NOISE = 1e-10
"""An advantage within this share of the values that it is a difference of counts as 0."""
ROUGHEST = 2e-6
"""However rough an answer is, a slack above this share of its values is shown as it is."""


class Lagrangian(ABC):
    """The objective, less each caution and constraint at its price, as a function of the visits.

    Attributes:
        visits: The unit of the program's variable.
        worth: What a unit of reward on a unit of the variable adds to the objective.
    """

    visits: str
    worth: Array | float = 1.0

    def __init__(self, solution: Any) -> None:
        self.solution, self.mdp = solution, solution.mdp
        self.sign = -1.0 if solution._is_least else 1.0

    @property
    def costs(self) -> Array | float:
        """What the cautions and constraints charge for a unit of each visit.

        In a minimisation a charge raises the objective, so these are negated.
        """
        return 0.0 if self.solution._costs is None else self.sign * self.solution._costs

    @property
    @abstractmethod
    def raw_slack(self) -> Array:
        """What each pair loses against its state's price, in the rewards' units."""

    @cached_property
    def slack(self) -> Array:
        """`raw_slack`, but 0 within the answer's own error and infinite on forbidden pairs."""
        with np.errstate(invalid="ignore"):
            slack = np.where(self.mdp.allowed, self.sign * self.raw_slack, np.inf)
        # A slack is the difference of two values, each of which may be off by the residual.
        size, floor = self.solution._residual_scale
        error = min(2 * self.solution.residual, ROUGHEST * size) + floor
        return np.where(np.abs(slack) <= error, 0.0, slack)

    @property
    def by_reward(self) -> Array:
        """∂J/∂r, shaped like the rewards."""
        return self.solution.occupancy * self.worth

    @property
    def shares(self) -> Array:
        """What a caution reads, `(S, A)`."""
        return self.solution.occupancy

    @property
    def by_start(self) -> Array:
        """∂J/∂μ, `(S,)`."""
        return self.solution._state_prices

    @property
    def by_discount(self) -> float | None:
        """∂J/∂γ, or None if the multipliers do not show it."""
        return 0.0

    def arrivals(self) -> Iterable[tuple[Array, Array]]:
        """Return flows `(S, A)`, each with its worth `(S,)` in the state that it enters."""
        prices = self.solution._state_prices
        # No flow enters a state whose total is -inf.
        return [(self.solution.occupancy, np.where(np.isfinite(prices), prices, 0.0))]

    def advantages(self, rewards: Array) -> Array:
        """Return the policy's advantages for other rewards, shaped like `slack`."""
        raise ModelError("stable_range needs a discounted or a finite-horizon program")

    def ahead(self, values: Array) -> Array:
        """Return P·V, `(S, A)`."""
        return (self.mdp.transitions @ values).reshape(self.mdp.shape)


class _Discounted(Lagrangian):
    """⟨d, r⟩/h − ⟨d, costs⟩ + V·(μ − (Σₐ d − γ·Pᵀd)/h)."""

    visits = "share of discounted time"

    def __init__(self, solution: Solution) -> None:
        super().__init__(solution)
        self.worth = 1 / self.mdp.leak

    @property
    def raw_slack(self) -> Array:
        mdp, prices = self.mdp, self.solution._state_prices
        return prices[:, None] - action_values(mdp, mdp.rewards - mdp.leak * self.costs, prices)

    @property
    def by_discount(self) -> float:
        mdp, prices = self.mdp, self.solution._state_prices
        earned = np.vdot(self.solution.occupancy, mdp.rewards / mdp.leak + self.ahead(prices))
        return float(earned - mdp.start @ prices) / mdp.leak

    def arrivals(self) -> Iterable[tuple[Array, Array]]:
        return [(self.by_reward, self.mdp.discount * self.solution._state_prices)]

    def advantages(self, rewards: Array) -> Array:
        mdp, policy = self.mdp, self.solution._choices
        values = chain_of(mdp, policy).values(under(policy, rewards))
        q = rewards + mdp.discount * self.ahead(values)
        return _centred(q, self.solution.policy, largest(values))


class _Horizon(Lagrangian):
    """Σₜ ⟨xₜ, γᵗ·r − costs⟩, with the `duals` on the flow into each step."""

    visits = "probability"

    def __init__(self, solution: HorizonSolution) -> None:
        super().__init__(solution)
        self.steps = np.arange(len(solution.values))
        self.worth = self.mdp.discount ** self.steps[:, None, None]
        self.terminal = np.zeros(self.mdp.n_states) + solution._terminal

    @property
    def shares(self) -> Array:
        return self.solution.shares

    @cached_property
    def priced(self) -> Array:
        """What a visit at each step adds to the objective, less its costs."""
        costs = self.costs
        if np.ndim(costs) == 2:
            # These are per share of time, in which steps weigh as their rewards do.
            costs = self.worth * costs / np.sum(self.worth)
        paid = self.worth * self.solution._rewards - costs
        return np.where(self.mdp.allowed, paid, -self.sign * np.inf)

    @cached_property
    def prices(self) -> Array:
        """The multipliers of each step's flow, and last the ending's worth, `(horizon + 1, S)`."""
        prices = [self.mdp.discount ** len(self.steps) * self.terminal]
        if self.solution._costs is None:
            return np.vstack([self.solution.duals, prices])
        for paid in self.priced[::-1]:
            prices.append(self.sign * (self.sign * (paid + self.ahead(prices[-1]))).max(axis=1))
        return np.stack(prices[::-1])

    @property
    def raw_slack(self) -> Array:
        if self.solution._costs is None:
            return self.solution.values[..., None] - self.solution.q
        ahead = np.stack([self.ahead(values) for values in self.prices[1:]])
        with np.errstate(divide="ignore"):
            return (self.prices[:-1, :, None] - self.priced - ahead) / self.worth

    @property
    def by_reward(self) -> Array:
        each_step = super().by_reward
        return each_step if self.solution._rewards.ndim == 3 else each_step.sum(axis=0)

    @property
    def by_start(self) -> Array:
        return self.prices[0]

    @property
    def by_discount(self) -> float | None:
        found, x, duration = self.solution, self.solution.occupancy, float(np.sum(self.worth))
        slopes = np.append(0.0, (self.steps + 1) * self.mdp.discount**self.steps)
        earned = np.append(
            (x * found._rewards).sum(axis=(1, 2)), np.vdot(x[-1], self.ahead(self.terminal))
        )
        # A step weighs γᵗ/duration in the shares, and a budget's costs include the duration.
        weighed = np.tensordot(slopes[:-1], x, 1) / duration
        budgets = [each for each in found._standings if each.costs is not None]
        growth, slope = slopes[:-1].sum() / duration, float(slopes @ earned)
        moved, costs = weighed - growth * self.shares, np.asarray(self.costs)
        if not found._shown.added:
            # Every cost is then one of the shares, though a solver gives it step by step.
            costs = costs.sum(axis=0) if costs.ndim == 3 else costs
            slope -= float(np.vdot(moved, np.where(self.shares > 0, costs, 0.0)))
        elif found._has_caution:
            # A solver priced the cautions together with the constraints, which γ does not move.
            return None
        else:
            slope -= sum(each.price.item() * np.vdot(moved, each.costs) for each in budgets)
        return slope - growth * sum((each.price * each.value).item() for each in budgets)

    def arrivals(self) -> Iterable[tuple[Array, Array]]:
        later = np.where(np.isfinite(self.prices[1:]), self.prices[1:], 0.0)
        return zip(self.solution.occupancy, later, strict=True)

    def advantages(self, rewards: Array) -> Array:
        values, policy, found = np.zeros(self.mdp.n_states), self.solution.policy, []
        for step in reversed(self.steps):
            q = rewards + self.mdp.discount * self.ahead(values)
            values = under(policy[step], q)
            found.append(_centred(q, policy[step], largest(values)))
        return np.stack(found[::-1])


class _Total(Lagrangian):
    """⟨x, r − costs⟩ + V·(μ − Σₐ x + Pᵀx), and the payoff of coming to rest."""

    visits = "expected visits"

    @property
    def raw_slack(self) -> Array:
        values = self.solution.duals
        return values[:, None] - (self.mdp.rewards - self.costs + self.ahead(values))


class _Average(Lagrangian):
    """⟨x, r − costs⟩, with the gain on the flow from the start and a potential on x's balance."""

    visits = "long-run share of time"

    @cached_property
    def response(self) -> Any:
        """The optimum of the priced reward, which holds both sets of multipliers."""
        costs = self.solution._costs
        return self.solution if costs is None else AverageReward(self.mdp).respond(0.0, None, costs)

    @property
    def raw_slack(self) -> Array:
        gain, potential = self.response.duals, self.response._potential
        return (gain + potential)[:, None] - (self.mdp.rewards - self.costs + self.ahead(potential))

    def arrivals(self) -> Iterable[tuple[Array, Array]]:
        found, best = self.solution, self.response
        return [(found.occupancy, best._potential), (found.transit, best.duals)]


def has_memory(solution: Solution) -> bool:
    """Return whether what an action is worth depends on the episode so far."""
    is_fined = any(each.needs_memory and each.price.any() for each in solution._standings)
    return is_fined or isinstance(solution.policy, Controller)


def lagrangian_of(solution: Solution) -> Lagrangian:
    """Return a solution's Lagrangian, under whichever criterion it was found."""
    if solution.gap is None:
        raise ModelError(
            "an added constraint has moved the variable away from every policy's, so the answer "
            "has no slack or derivatives; limit the occupancy program instead"
        )
    if isinstance(solution, EntropicSolution) or hasattr(solution, "psi"):
        raise ModelError(
            f"a {type(solution).__name__} is no expected sum of one reward, so it has no slack or "
            "derivatives; use its to_frame() by state"
        )
    if has_memory(solution):
        raise ModelError(
            "this policy has memory, so a pair has no one slack or derivative; "
            "to_frame(by='constraint') has each limit's price"
        )
    if solution._envelope and solution._costs is None:
        raise ModelError(
            f"under {solution._envelope.name}, only a discounted program without a Chance has "
            "slack and derivatives"
        )
    return kind_of(solution)(solution)


def kind_of(solution: Solution) -> type[Lagrangian]:
    """Return the form that a solution's criterion gives its Lagrangian."""
    kinds: dict[type, type[Lagrangian]] = {
        HorizonSolution: _Horizon,
        TotalSolution: _Total,
        AverageSolution: _Average,
        Solution: _Discounted,
    }
    return next(kinds[key] for key in kinds if isinstance(solution, key))


def _centred(q: Array, policy: Array, size: float) -> Array:
    advantages = q - under(policy, q)[:, None]
    return np.where(np.abs(advantages) <= NOISE * size, 0.0, advantages)
