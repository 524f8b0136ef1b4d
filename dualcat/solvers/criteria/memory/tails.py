"""What follows a policy's clock, under each criterion.

A chance within H steps is settled at step H, and from there on the criterion's own stationary
optimum takes over. That part is the tail. It lives in the model whose states include the flags.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np

from dualcat.arrays import Array, frozen, largest
from dualcat.evaluation.chain.long_run import LongRun
from dualcat.evaluation.chain.resolvent import ALWAYS_FACTORED
from dualcat.evaluation.chain.total import TotalChain
from dualcat.evaluation.evaluate import chain_of, from_start, occupancy_of
from dualcat.model.mdp import MDP
from dualcat.model.tables import one_hot, under
from dualcat.solvers.criteria.criterion import Criterion
from dualcat.solvers.criteria.undiscounted.components import graph
from dualcat.solvers.criteria.undiscounted.gains import DAMPING
from dualcat.solvers.criteria.undiscounted.total import TotalReward

CUT = 1e-2
"""The share of the tolerance that cutting off a discounted clock may cost."""
REMEMBERED = 8
"""How many recent results are kept, since most rounds meet the same tail again."""

STEPS_TRIED, SETTLED = 300, 1e-15
"""A chain mixes quickly if, within so many steps, one moves no more than so much mass."""

Result = TypeVar("Result")


class Later(NamedTuple):
    """The best tail at some prices. From step t on, it is worth γᵗ·`values` + `ending`.

    Attributes:
        actions: `(N,)`, or None if nothing follows.
        error: A bound on the error in its worth, in any state.
        size: That of the values.
        clock: The earliest step at which it may take over.
    """

    actions: Array | None
    values: Array
    ending: Array
    error: float
    size: float
    clock: int = 0


class Tail(ABC):
    """The stationary part of a policy under the criterion `base`, in the product `model`."""

    def __init__(self, base: Criterion, model: MDP) -> None:
        self.base, self.model = base, model
        self.copies = model.n_states // base.mdp.n_states
        self._recent: dict[tuple[str, bytes], Any] = {}

    @abstractmethod
    def respond(self, costs: Array, fines: Array, relative: float, tolerance: float) -> Later:
        """Return the best tail, given `costs` `(S, A)` and `fines` `(N,)` for the final flags."""

    @abstractmethod
    def measure(self, model: MDP, table: Array, has_visits: bool) -> tuple[float, Array]:
        """Return a table's gain from the model's start and, if they are wanted, its visits."""

    def flows(self, model: MDP, table: Array) -> Iterator[list[Array]]:
        """Yield lists of flows from which to read a policy; earlier flows prevail."""
        yield [self.measure(model, table, True)[1]]

    def remembered(self, kind: str, key: Array, find: Callable[[], Result]) -> Result:
        """Return `find()`, unless it is known from a recent round with the same `key`."""
        name = kind, key.tobytes()
        found = self._recent.pop(name) if name in self._recent else find()
        self._recent = dict([*self._recent.items(), (name, found)][-REMEMBERED:])
        return found

    @cached_property
    def _whole(self) -> Criterion:
        return self.base.on(self.model)

    def _spread(self, table: Array) -> Array:
        return np.concatenate([table] * self.copies)

    def _on_entry(self, fines: Array) -> Array:
        """Return the fines that each pair's move incurs, `(N, A)`."""
        dynamics = self.model.dynamics
        return dynamics.mean(fines[dynamics.successors] - fines[dynamics.origins])


class DiscountedTail(Tail):
    """A chance of ever failing outlasts the discount, so late in an episode only safety counts.

    The tail is credited with both the best return and the least fines, which bounds the optimum
    from above. It follows a safest policy, and takes over once that loses next to nothing.
    """

    def respond(self, costs: Array, fines: Array, relative: float, tolerance: float) -> Later:
        mdp, key = self.base.mdp, np.append(costs, relative)
        best = self.remembered("best", key, lambda: self.base.respond(relative, None, costs))
        actions, values = self._spread(best.actions), self._spread(best.values)
        size = best._gap_scale.size
        if not (top := largest(fines)):
            return Later(actions, values, fines, best.residual, size)
        shares, usable = fines / top, np.isfinite(costs) & mdp.allowed
        charges = np.where(self._spread(usable), self._on_entry(shares), np.inf)
        safest = self.remembered("safest", shares, lambda: self._safety.respond(0.0, None, charges))
        paid = (mdp.rewards - mdp.leak * costs)[usable]
        at_stake, clock = float(np.ptp(paid)) / mdp.leak, 1
        if mdp.discount > 0 and at_stake > 0:
            lost = CUT * tolerance * min((size or at_stake) / at_stake, 1.0)
            clock = math.ceil(math.log(lost) / math.log(mdp.discount))
        # Where every fine has been incurred, safety has nothing left to save.
        actions = np.where(shares < 1, safest.actions, actions)
        error = best.residual + top * safest.residual
        return Later(actions, values, top * safest.values - fines, error, size, clock)

    def measure(self, model: MDP, table: Array, has_visits: bool) -> tuple[float, Array]:
        if has_visits:
            visits = occupancy_of(model, one_hot(table, model.n_actions))
            return float(np.vdot(visits, model.rewards)) / model.leak, visits
        paid = under(table, model.rewards)
        values = self.remembered("values", table, lambda: chain_of(model, table).values(paid))
        return float(model.start @ values), np.zeros(model.shape)

    @cached_property
    def _safety(self) -> TotalReward:
        unpaid = self.model.with_rewards(np.zeros(self.model.shape))
        return TotalReward(unpaid, np.zeros(unpaid.n_states))


class HorizonTail(Tail):
    """After the last step, only the terminal value is left."""

    def respond(self, costs: Array, fines: Array, relative: float, tolerance: float) -> Later:
        values = self._spread(self.base.terminal)
        return Later(None, values, fines, 0.0, largest(values), self.base.horizon or 0)

    def measure(self, model: MDP, table: Array, has_visits: bool) -> tuple[float, Array]:
        terminal = np.resize(self.base.terminal, model.n_states)
        return float(model.start @ terminal), np.zeros(model.shape)


class TotalTail(Tail):
    """A fine is a cost of the move that first enters the danger."""

    def respond(self, costs: Array, fines: Array, relative: float, tolerance: float) -> Later:
        best = self._whole.respond(relative, None, self._spread(costs) + self._on_entry(fines))
        # A loop that earns for ever is out of the start's reach, or this would have raised.
        values = np.where(best.values == np.inf, -np.inf, best.values)
        return Later(best.actions, values, -fines, best.residual, best._gap_scale.size)

    def measure(self, model: MDP, table: Array, has_visits: bool) -> tuple[float, Array]:
        chain, terminal = TotalChain(model, table), np.resize(self.base.terminal, model.n_states)
        visits = chain.visits()
        if terminal.any() or under(table, model.rewards)[chain.recurrent].any():
            return from_start(model, chain.values(terminal)), visits
        return float(np.vdot(visits, model.rewards)), visits


class AverageTail(Tail):
    """A flag stays up, so the chance of raising it is its share of the long run."""

    def respond(self, costs: Array, fines: Array, relative: float, tolerance: float) -> Later:
        best = self._whole.respond(relative, None, self._spread(costs) + fines[:, None])
        return Later(best.actions, best.values, 0 * fines, best.residual, best._gap_scale.size)

    def measure(self, model: MDP, table: Array, has_visits: bool) -> tuple[float, Array]:
        policy = one_hot(table, model.n_actions)
        visits = long_run_shares(model, policy)[:, None] * policy
        return float(np.vdot(visits, model.rewards)), frozen(visits)

    def flows(self, model: MDP, table: Array) -> Iterator[list[Array]]:
        policy = one_hot(table, model.n_actions)
        yield [shares := self.measure(model, table, True)[1]]
        # The way there matters only if it decides between classes.
        yield [
            shares,
            LongRun(graph(model.dynamics, policy)).transit(model.start)[:, None] * policy,
        ]


def long_run_shares(model: MDP, policy: Array) -> Array:
    """Return a policy's long-run share of time in each state, to propose with and not to prove.

    A large chain that mixes quickly is simply run, which takes a fraction of an exact solve.
    """
    step, mass = graph(model.dynamics, policy), model.start
    arriving = step.T
    for _ in range(STEPS_TRIED * (model.n_states > ALWAYS_FACTORED)):
        # Holding some mass back stops a periodic chain from circling.
        change = DAMPING * (arriving @ mass - mass)
        mass = mass + change
        if np.abs(change).sum() <= SETTLED:
            return mass
    return LongRun(step).shares(model.start)
