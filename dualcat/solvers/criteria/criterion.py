"""What the engine needs to know of a way of counting rewards."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from dualcat.arrays import Array, largest
from dualcat.cautions.terms import OccupancyError
from dualcat.model.mdp import MDP, check_model
from dualcat.model.tables import policy_of
from dualcat.solvers.solution import Solution, unmet

if TYPE_CHECKING:
    from dualcat.cautions.bound import BoundCaution
    from dualcat.cautions.terms import Separable

SMALL_MODEL = 2_500
"""Up to this many states, an exact answer costs little more than an approximate one."""
SMALL_MODEL_AIM = 1e-6
"""The share of the tolerance that such a model is solved to."""
DUST = 1e-8
"""An interior-point solver leaves less than this on the pairs that it does not use."""


def aim(mdp: MDP, tolerance: float) -> float:
    """Return the relative error to work to, which leaves the certificate room to spare."""
    return tolerance * (SMALL_MODEL_AIM if mdp.n_states <= SMALL_MODEL else 0.5)


@dataclass(frozen=True, eq=False)
class Bound:
    """What is proved of the best response to some costs, and of one policy under them.

    Attributes:
        upper: No policy's objective less the costs exceeds this.
        residual: What the policy loses under the costs, from its worst state.
        duals: The flow constraint's multipliers.
        noise: The part of `residual` that rounding alone may cause.
    """

    upper: float
    residual: float
    duals: Array
    noise: float

    @classmethod
    def of(cls, best: Solution) -> Bound:
        """Return what a certified best response proves of itself."""
        return cls(best.upper, best.residual, best.duals, best._residual_scale.floor)


class Criterion(ABC):
    """A model with a way of counting rewards, under which each policy has visits to pairs.

    Attributes:
        mdp: The model.
        mixes: Whether every mixture of its policies is a stationary policy.
        horizon: The number of steps that count, or None for all.
        counts_steps: Whether any one step's reward counts, as it does not in an average.
        terminal: What ending in each state adds, `(S,)`.
        advice: What to try when no answer can be certified.
        advice_under_limits: The same when a solver's policy falls short of its variable.
    """

    mixes = False
    horizon: int | None = None
    counts_steps = True
    terminal: Array
    advice = advice_under_limits = "try another solver"

    def __init__(self, mdp: MDP) -> None:
        check_model(mdp)
        self.mdp = mdp

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of a policy's visits."""
        return self.mdp.shape

    @property
    def rewards(self) -> Array:
        """`(S, A)`, or one such table for each step."""
        return self.mdp.rewards

    @property
    def discount(self) -> float:
        """What each step weighs beside the one before."""
        return self.mdp.discount

    @property
    def duration(self) -> float:
        """The weight of all steps together: the objective is this times ⟨shares, rewards⟩."""
        return 1 / self.mdp.leak

    @property
    def is_discounted(self) -> bool:
        """Whether it is the discounted return of an endless episode."""
        return self.horizon is None and self.discount < 1

    def shares(self, found: Solution) -> Array:
        """Return what cautions and budgets read of a policy: its share of time in each pair."""
        return found.occupancy

    def chances_of(self, found: Solution) -> list[float]:
        """Return a policy's chance of failing, under each limit that there is on one."""
        return []

    def fined(self, fines: Array) -> Criterion:
        """Return the criterion that pays these fines, one for each limit on a chance."""
        return self

    def on(self, mdp: MDP) -> Criterion:
        """Return the same criterion on another model, whose states are copies of these."""
        return type(self)(mdp)

    def unpaid(self) -> Criterion:
        """Return the criterion that has the same policies, and pays nothing."""
        return self.on(self.mdp.with_rewards(np.zeros(self.mdp.shape)))

    def charged(self, costs: Array) -> Criterion:
        """Return the criterion that pays ⟨shares, costs⟩; an infinite cost forbids its pair."""
        mdp, costs = self.mdp, costs / self.duration
        is_finite = largest(costs) < np.inf
        return self.on(mdp._charged(costs) if is_finite else mdp.with_rewards(mdp.rewards - costs))

    @abstractmethod
    def respond(self, relative: float, guess: Array | None, costs: Array | None) -> Solution:
        """Maximise the objective less ⟨visits, costs⟩, to about a `relative` error."""

    @abstractmethod
    def evaluate(
        self, policy: Any, caution: BoundCaution, tolerance: float, **hints: object
    ) -> Solution:
        """Return a policy's evaluation, whose gap bounds the error in its expected return."""

    def best(
        self, tolerance: float, guess: Array | None = None, costs: Array | None = None
    ) -> Solution:
        """Return the certified best response, starting from a `guess` at its values."""
        for relative in (aim(self.mdp, tolerance), 0.0):
            found = self.respond(relative, guess, costs)
            # The allowance for rounding counts only on the second pass, which solves exactly.
            is_close = not relative or found.error <= tolerance * found._gap_scale.size
            if is_close and found.meets(tolerance):
                return found
            guess = found.values
        raise unmet(found, tolerance, self.advice)

    def bound(
        self, costs: Array, values: Array, policy: Array, soft: Separable | None, tolerance: float
    ) -> Bound:
        """Bound the objective less ⟨visits, costs⟩, and less the term `soft`, from any `values`."""
        return Bound.of(self.best(tolerance, None, costs))

    def error_in(self, visits: Array) -> OccupancyError:
        """Bound the error in a policy's visits; by default they are verified as they are found."""
        return OccupancyError(0.0)

    def policy_of(self, found: Sequence[Array], fallback: Array, least: float = 0.0) -> Array:
        """Return the policy of a solver's variables, and `fallback` where none exceeds `least`."""
        return policy_of(np.where(found[0] > least, found[0], 0.0) * self.mdp.allowed, fallback)

    def without_dust(
        self, found: Sequence[Array], fallback: Array, costs: Array, values: Array, allowed: float
    ) -> Iterator[Array]:
        """Yield that policy less the actions which lose more than is `allowed` under `costs`."""
        yield self.policy_of(found, fallback, DUST)
