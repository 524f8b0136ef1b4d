"""The total reward: the limit of the discounted values as the discount tends to 1."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from dualcat.arrays import Array, frozen, largest
from dualcat.errors import SolverError
from dualcat.evaluation.accuracy import digits
from dualcat.evaluation.chain.long_run import Absorption
from dualcat.evaluation.chain.total import BALANCED, without_dust
from dualcat.evaluation.evaluate import action_values
from dualcat.kernels.components import first_flags
from dualcat.kernels.stopping.quotient import REST
from dualcat.model.graph import reachable_states
from dualcat.model.mdp import MDP
from dualcat.model.tables import one_hot, uniform_over
from dualcat.solvers.criteria.undiscounted.average import AverageReward, AverageSolution
from dualcat.solvers.criteria.undiscounted.components import (
    Blocks,
    Components,
    graph,
    may_lead_to,
    moves,
    sure_pairs,
)
from dualcat.solvers.criteria.undiscounted.criterion import Undiscounted
from dualcat.solvers.criteria.undiscounted.gains import best_gains
from dualcat.solvers.criteria.undiscounted.havens import UnboundedError, find_havens
from dualcat.solvers.criteria.undiscounted.stopping import best_route
from dualcat.solvers.solution import Solution


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class TotalSolution(Solution):
    """The answer for the total reward. Its `policy` is `(S, A)`.

    Attributes:
        values: The expected total from each state, `(S,)`; `-inf` where every policy may lose for
            ever, and there the policy loses most slowly. The `duals` are these too. It is `inf`
            where a policy can earn for ever, which the start then cannot reach.
    """

    _moving: Array
    _headline = ("objective", "gap", "residual", "solver")

    @cached_property
    def q(self) -> Array:
        """The expected total from each pair, `(S, A)`; `-inf` on forbidden actions."""
        if self._q is not None:
            return self._q
        return action_values(self.mdp.with_discount(1), self.mdp.rewards, self.values)

    @cached_property
    def occupancy(self) -> Array:
        """The expected visits to each pair before the policy comes to rest, `(S, A)`.

        States whose total is `-inf` are left out.
        """
        if self._occupancy is not None:
            return self._occupancy
        policy = self.policy * self._moving[:, None]
        visits = Absorption(graph(self.mdp.dynamics, policy), self._moving).visits(self.mdp.start)
        return frozen(visits.clip(0)[:, None] * policy)

    def _own_duals(self) -> Array:
        return self.values

    def _columns(self) -> dict[str, Array]:
        return {"value": self.values}


class Cycles(NamedTuple):
    """What a model's cycles pay.

    Attributes:
        level: The end components that earn nothing.
        potential: Their h.
        shaped: r + P·h − h, which is exactly 0 on their pairs.
        earning: The mask of the states on cycles that earn, which the start cannot reach.
    """

    level: Components
    potential: Array
    shaped: Array
    earning: Array


class TotalReward(Undiscounted):
    """A model's total reward, reduced to a stopping problem.

    A finite total ends in a haven: an end component in which every pair pays h(s) − E h(s′), for
    a potential h that is 0 unless rewards of both signs cancel. Staying there pays h(s) less the
    long-run mean of h, which a policy makes as small as it can.

    Args:
        mdp: The model.
        terminal: What ending in each state adds, `(S,)`; constant over each end component.
        free: The `(S, A)` mask of the pairs on which a policy may rest, which it then must do for
            certain. By default it may rest on any.

    Attributes:
        usable: The pairs after which the total can be finite.
        payoffs: What staying in its haven pays from each state.

    Raises:
        ModelError: The start can reach a cycle that earns reward. With `free`, only a cycle of
            those pairs is found at once, and any other when it is solved.
    """

    def __init__(self, mdp: MDP, terminal: Array, free: Array | None = None) -> None:
        super().__init__(mdp)
        self.terminal, self.free, dynamics = terminal, free, mdp.dynamics
        restful = mdp.allowed if free is None else mdp.allowed & free
        self._blocks = Blocks(dynamics, mdp.allowed)
        self._cycles = cycles = self._cycles_of(without_dust(mdp), restful, mdp.allowed)
        self.havens, self._rich = cycles.level, cycles.earning
        if free is None and cycles.earning.any():
            # Where nothing can be lost for ever, the least chance of earning for ever is enough.
            ends = Components(dynamics, self.havens.pairs | (mdp.allowed & self._rich[:, None]))
            self._rich = may_lead_to(dynamics, sure_pairs(dynamics, mdp.allowed, ends), self._rich)
            self._rich |= self._long_run.gain > 2 * self._long_run.residual
        self._worth: Array | float = 0.0
        self._staying, self._doubt = np.maximum(first_flags(frozen(self.havens.pairs)), 0), 0.0
        if cycles.potential.any():
            stay = best_gains(
                dynamics, np.broadcast_to(-cycles.potential[:, None], mdp.shape), self.havens
            )
            self._staying, self._worth = stay.actions, stay.middle
            self._doubt = largest(stay.upper - stay.lower)
        self.usable = mdp.allowed
        # If nothing is paid and any cycle will do, every policy comes to rest.
        if free is not None or mdp.rewards.any():
            self.usable = sure_pairs(dynamics, _within(mdp.allowed, ~self._rich), self.havens)
        self.payoffs = cycles.potential + self._worth + terminal

    @property
    def resting(self) -> Array:
        """The `(S, A)` policy that stays in each haven, and elsewhere takes any usable pair."""
        usable = self.usable | (self.mdp.allowed & ~self.usable.any(axis=1, keepdims=True))
        staying = one_hot(self._staying, self.mdp.n_actions)
        return np.where(self.havens.states[:, None], staying, uniform_over(usable))

    def on(self, mdp: MDP) -> TotalReward:
        free = None if self.free is None else np.resize(self.free, mdp.shape)
        return TotalReward(mdp, np.resize(self.terminal, mdp.n_states), free)

    def following(self, policy: Array, chain: MDP) -> TotalReward:
        if self.free is None:
            return self.on(chain)
        return TotalReward(
            chain, self.terminal, np.asarray(((policy == 0) | self.free).all(axis=1))[:, None]
        )

    def unpaid(self) -> TotalReward:
        mdp = self.mdp.with_rewards(np.zeros(self.mdp.shape))
        return TotalReward(mdp, 0 * self.terminal, self.havens.pairs)

    def respond(self, relative: float, guess: Array | None, costs: Array | None) -> TotalSolution:
        """Return the optimum; `costs` are charged only until the policy rests."""
        mdp, cycles, rich, usable = self.mdp, self._cycles, self._rich, self.usable
        is_free = costs is None or not costs[self.havens.pairs].any()
        if costs is not None and not is_free:
            costs = costs * (moves(mdp.dynamics) | ~self.havens.pairs)
        if self.free is None:
            rewards = cycles.shaped if costs is None else cycles.shaped - costs
            if costs is not None and (rewards[usable & ~moves(mdp.dynamics)] > 0).any():
                raise SolverError("at these prices, staying put earns without bound")
        else:
            rewards = without_dust(mdp) - (0.0 if costs is None else costs)
            cycles = self._cycles_of(rewards, usable, usable)
            rewards = cycles.shaped
            if cycles.earning.any():
                rich = rich | may_lead_to(mdp.dynamics, usable, cycles.earning)
                usable = usable & ~rich[:, None]
        rests = self._worth + self.terminal + (self._cycles.potential - cycles.potential)
        is_finite, shift = (first_flags(frozen(usable)) >= 0) & ~rich, largest(cycles.potential)
        rests = np.where(self.havens.states | ~is_finite, rests, -np.inf)
        level = cycles.level
        if costs is not None and self.free is None:
            level = Components(mdp.dynamics, usable & (rewards == 0), self._blocks)
        rounding = shift and digits(mdp) * shift
        route = best_route(
            mdp.dynamics, usable, rewards, rests, level, self._blocks, relative, rounding
        )
        actions = np.where(route.actions == REST, self._staying, route.actions)
        if not is_finite.all():
            endless = self._long_run.actions if self.free is None else mdp.allowed.argmax(axis=1)
            actions = np.where(is_finite, actions, endless).astype(np.int32)
        values = route.values + cycles.potential
        doubt = self._doubt + 4 * BALANCED * shift
        widths = np.where(is_finite, route.widths + doubt, 0.0)
        proof = self.proof(actions, values * is_finite, widths, shift, route.cancels or shift > 0)
        values[~is_finite], values[rich] = -np.inf, np.inf
        moving = (route.actions != REST) & is_finite
        return TotalSolution(mdp, frozen(actions), frozen(values), _moving=moving, **proof)

    @cached_property
    def _long_run(self) -> AverageSolution:
        # Beside a cycle that earns, the sign of the gain decides between the two infinities.
        return AverageReward(self.mdp).respond(0.0 if self._rich.any() else 1e-6, None, None)

    def _cycles_of(self, rewards: Array, permitted: Array, taken: Array) -> Cycles:
        """Sort out the cycles of `permitted` pairs; refuse one that earns and `taken` reaches."""
        mdp, earning = self.mdp, np.zeros(self.mdp.n_states, dtype=bool)
        havens = partial(find_havens, mdp, self._blocks, rewards)
        while True:
            try:
                level, potential, shaped = havens(_within(permitted, ~earning))
            except UnboundedError as error:
                if not earning.any():
                    havens(
                        permitted & reachable_states(mdp.dynamics, taken, mdp.start > 0)[:, None]
                    )
                earning |= error.states
            else:
                return Cycles(level, potential, shaped, earning)


def _within(pairs: Array, states: Array) -> Array:
    return pairs if states.all() else pairs & states[:, None]
