"""The average reward: find each end component's best gain, and then the best one to settle in."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dualcat.arrays import Array, extremes, frozen, largest
from dualcat.evaluation.chain.long_run import LongRun
from dualcat.evaluation.memory.controller import probabilities
from dualcat.evaluation.memory.run import Run
from dualcat.kernels.stopping.quotient import REST
from dualcat.model.mdp import MDP
from dualcat.model.tables import under
from dualcat.solvers.criteria.undiscounted.components import Blocks, Components, graph
from dualcat.solvers.criteria.undiscounted.criterion import Undiscounted
from dualcat.solvers.criteria.undiscounted.gains import best_gains, sharpened, with_more_digits
from dualcat.solvers.criteria.undiscounted.stopping import best_route
from dualcat.solvers.solution import Solution


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class AverageSolution(Solution):
    """The answer for the average reward. Its `values` and its `duals` are the gain."""

    _potential: Array
    _headline = ("objective", "gap", "residual", "solver")

    @property
    def gain(self) -> Array:
        """The long-run reward per step from each state, `(S,)`."""
        return self.values

    @cached_property
    def q(self) -> Array:
        """The gain after each pair, `(S, A)`; `-inf` on forbidden actions."""
        if self._q is not None:
            return self._q
        return frozen(self.mdp.restrict((self.mdp.transitions @ self.gain).reshape(self.mdp.shape)))

    @cached_property
    def bias(self) -> Array:
        """The policy's expected total of the reward less the gain, from each state, `(S,)`."""
        run, paid = self._run, under(self._then, self._run.model.rewards)
        bias = run.back(self._long_run.bias(paid), self.mdp.rewards, 1.0)[0]
        return frozen(run.controller.memory.from_start(bias) - run.clock * self.gain)

    @cached_property
    def occupancy(self) -> Array:
        """The long-run share of time in each pair from the start, `(S, A)`; it sums to 1."""
        if self._occupancy is not None:
            return self._occupancy
        return frozen(self._long_run.shares(self.mdp.start)[:, None] * self.policy)

    @cached_property
    def transit(self) -> Array:
        """A flow `(S, A)` along the policy that carries the start into `occupancy`."""
        visits, mass = self._run.forward(np.ones(self._run.clock))
        return self._run.folded(visits + self._long_run.transit(mass)[:, None] * self._then)

    @cached_property
    def _run(self) -> Run:
        return Run(self.mdp, self._as_controller())

    @cached_property
    def _then(self) -> Array:
        return probabilities(self._run.controller.at(self._run.clock), self.mdp.n_actions)

    @cached_property
    def _long_run(self) -> LongRun:
        return LongRun(graph(self._run.model.dynamics, self._then))

    def _own_duals(self) -> Array:
        return self.gain

    def _columns(self) -> dict[str, Array]:
        return {"gain": self.gain, "bias": self.bias}


class AverageReward(Undiscounted):
    """The long-run reward per step, reduced to a stopping problem whose payoffs are gains."""

    counts_steps = False

    def __init__(self, mdp: MDP) -> None:
        super().__init__(mdp)
        self._blocks = Blocks(mdp.dynamics, mdp.allowed)
        self.components = Components(mdp.dynamics, mdp.allowed, self._blocks)

    def respond(self, relative: float, guess: Array | None, costs: Array | None) -> AverageSolution:
        mdp, components = self.mdp, self.components
        rewards = mdp.rewards if costs is None else mdp.rewards - costs
        within = best_gains(mdp.dynamics, rewards, components, relative / 2)
        if not relative:
            within = sharpened(mdp.dynamics, rewards, components, within)
            within = with_more_digits(mdp.dynamics, rewards, components, within)
        gain, actions, widths = within.middle, within.actions, within.upper - within.lower
        terms = 0.0
        if not np.array_equal(components.pairs, mdp.allowed):
            unpaid = np.zeros(mdp.shape)
            # An offset that all gains share would use up the digits in which they differ.
            offset = np.clip(0, *extremes(gain[components.states]))
            rests = np.where(components.states, gain - offset, -np.inf)
            route = best_route(
                mdp.dynamics, mdp.allowed, unpaid, rests, components, self._blocks, relative / 2
            )
            actions = np.where(route.actions == REST, actions, route.actions)
            # A component's doubt matters only if it is rested in, or might be worth resting in.
            counts = (route.actions == REST) | (within.upper - offset > route.values)
            gain, widths = route.values + offset, route.widths + widths[counts].max()
            terms = largest(under(within.actions, rewards) * (counts & components.states))
        proof = self.proof(actions, gain, widths, max(terms, largest(under(actions, rewards))))
        return AverageSolution(
            mdp, frozen(actions), frozen(gain), _potential=within.potential, **proof
        )

    def policy_of(self, found: Sequence[Array], fallback: Array, least: float = 0.0) -> Array:
        """Follow the stationary flow where it goes, and elsewhere the flow that leads to it."""
        return super().policy_of(found, super().policy_of(found[1:], fallback, least), least)
