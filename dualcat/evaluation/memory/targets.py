"""A memory of the return that is still wanted, followed without the product's transitions."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dualcat.arrays import EPSILON, Array, frozen, largest
from dualcat.errors import ModelError
from dualcat.evaluation.chain.discounted import EXACT
from dualcat.evaluation.memory.memory import Branches, Memory
from dualcat.kernels.targets import Step, back_up_moments, nearest_targets, push
from dualcat.model.dynamics import Dynamics
from dualcat.model.mdp import MDP, paid_on_outcomes
from dualcat.progress import tick

NO_LOSS = frozen(np.empty(0))


@dataclass(frozen=True, eq=False, kw_only=True)
class Targets(Memory):
    """A target z for the rest of the return, which a reward r turns into (z − r)/γ.

    It is kept as the nearest of the M evenly spaced targets of the state that is entered.

    Attributes:
        target: The target at the start.
        grids: Each state's first target and their spacing, `(S, 2)`.
        points: M.
        discount: The γ for which the policy was planned.
        n_actions: A.
    """

    target: float
    grids: Array
    points: int
    discount: float
    n_actions: int

    @property
    def size(self) -> int:
        return self.points

    def first(self, states: Array) -> Branches:
        return [(1.0, self._nearest(1.0, np.full(len(states), self.target), states))]

    def after(self, memory: int | Array, pairs: Array, rewards: Array, successors: Array) -> Branches:
        if not np.isfinite(rewards).all():
            raise ModelError(
                "this policy remembers the reward so far, so after the first step call it as "
                "act(state, reward), with the finite reward of the move to that state"
            )
        origins, spacings = self.grids[pairs // self.n_actions].T
        return [(1.0, self._nearest(self.discount, origins + memory * spacings - rewards, successors))]

    def describe(self) -> list[str]:
        return [f"a target for the return, from {self.target:.6g}, on {self.points:,} points"]

    def _nearest(self, discount: float, wanted: Array, states: Array) -> Array:
        columns = frozen(wanted), frozen(states.astype(np.int32))
        return nearest_targets(self.grids, self.points, discount, *columns)


class Pursuit:
    """A deterministic policy with `Targets` in a model, over the N = M·S nodes `m·S + s`.

    Args:
        mdp: The model, whose rewards and discount may differ from those that were planned for.
        memory: The targets.
        steps: The actions of the first T steps, `(T, N)`.
        then: Those of all later steps, or None.
    """

    def __init__(self, mdp: MDP, memory: Targets, steps: Array, then: Array | None) -> None:
        self.mdp, self.memory, self.steps, self.then = mdp, memory, steps, then
        self.paid, states = paid_on_outcomes(mdp), np.arange(mdp.n_states)
        self.firsts = memory.first(states)[0][1] * mdp.n_states + states
        self.start = np.zeros(memory.size * mdp.n_states)
        self.start[self.firsts] = mdp.start

    def step(self, actions: Array) -> Step:
        """Return what the kernels need to take these actions `(N,)`."""
        memory, table = self.memory, frozen(actions.astype(np.int32, copy=False))
        plan = memory.discount, memory.grids, memory.size, self.mdp.n_actions
        return Step(self.mdp.dynamics.rows, self.paid, self.mdp.discount, *plan, table)

    def forward(self, tables: Array, weights: Array, mass: Array, lost: Array) -> tuple[Array, Array]:
        """Return the weighted visits `(N, A)` of some steps, and the mass `(N,)` after them."""
        mass, nodes = np.array(mass), np.arange(len(mass))
        visits = np.zeros((len(mass), self.mdp.n_actions))
        for actions, weight in zip(tables, weights, strict=True):
            later, here = np.zeros((2, len(mass)))
            losses = frozen(lost[nodes, actions]) if len(lost) else NO_LOSS
            push(self.step(actions), 1.0, losses, mass, later, here)
            visits[nodes, actions] += weight * here
            mass = later
        return visits, mass

    def occupancy(self) -> Array:
        """Return the share of time in each pair `(S, A)`, with steps weighted as their rewards."""
        mdp, mass, shares = self.mdp, self.start.copy(), np.zeros(self.mdp.allowed.size)
        firsts = np.arange(len(mass)) % mdp.n_states * mdp.n_actions
        for actions in self.steps:
            later, visits = np.zeros((2, len(mass)))
            push(self.step(actions), mdp.discount, NO_LOSS, mass, later, visits)
            shares, mass = shares + np.bincount(firsts + actions, visits, len(shares)), later
        if self.then is not None:
            visits = self._visits(self.then, mass, mdp.discount, EXACT * mdp.leak)
            shares += np.bincount(firsts + self.then, visits, len(shares))
        return frozen(shares.reshape(mdp.shape) / shares.sum())

    @cached_property
    def lasting_moments(self) -> Array:
        """The mean and the variance of the return under `then`, `(N, 2)`.

        They are 0 at the nodes that no episode reaches, whatever its first state and action.
        """
        moments, mdp = np.zeros((len(self.start), 2)), self.mdp
        if self.then is None:
            return moments
        step, share = self.step(self.then), max(EXACT * mdp.leak, 4 * EPSILON)
        seeds = np.full(len(self.start), float(len(self.steps) > 0))
        seeds[self.firsts] = seeds[self._seconds()] = 1.0
        nodes = np.flatnonzero(self._visits(self.then, seeds, 1.0, np.inf)).astype(np.uint32)
        orders = itertools.cycle([frozen(nodes), frozen(nodes[::-1])])
        # After this many sweeps, the discount has shrunk any error below rounding.
        for order in itertools.islice(orders, math.ceil(-math.log(EPSILON) / mdp.leak)):
            moved = back_up_moments(step, order, moments, moments)
            size, variance = (largest(column) for column in moments[self.firsts].T)
            if moved[0] <= share * size and moved[1] <= share * variance + (share * size) ** 2:
                break
            tick("evaluation", moved[0] / mdp.leak)
        return moments

    def moments(self) -> tuple[Array, Array]:
        """Return the moments `(S, 2)` of an episode from each state, and its means `(S, A)`."""
        later = now = self.lasting_moments
        nodes, mdp = frozen(np.arange(len(now), dtype=np.uint32)), self.mdp
        for actions in self.steps[::-1]:
            later, now = now, np.zeros(now.shape)
            back_up_moments(self.step(actions), nodes, later, now)
        ahead = mdp.dynamics.mean(later[self._seconds(), 0])
        return frozen(now[self.firsts]), frozen(mdp.restrict(mdp.rewards + mdp.discount * ahead))

    def chain(self) -> MDP:
        """Return a model over the nodes in which only the pairs that `then` takes have outcomes."""
        mdp, own, count = self.mdp, self.mdp.dynamics, len(self.start)
        taken = np.zeros((count, mdp.n_actions), dtype=bool)
        if self.then is not None:
            taken[np.arange(count), self.then] = True
        counts = taken.ravel() * np.tile(own.counts, self.memory.size)
        memories, pairs = np.divmod(np.flatnonzero(taken), mdp.allowed.size)
        each = own.counts[pairs]
        outcomes = np.repeat(own.offsets[pairs] - each.cumsum() + each, each) + np.arange(each.sum())
        nodes = self._after(np.repeat(memories, each), outcomes)
        offsets = np.append(0, counts.cumsum())
        return mdp._sibling(
            dynamics=Dynamics.build(taken.shape, offsets, nodes, own.probabilities[outcomes]),
            rewards=frozen(np.tile(mdp.rewards, (self.memory.size, 1))),
            outcome_rewards=None,
            allowed=frozen(taken),
            start=frozen(self.start),
            states=tuple(mdp.states) * self.memory.size,
            diverted=None,
        )

    def _seconds(self) -> Array:
        """Return the node to which each outcome leads in an episode's first step."""
        memories = (self.firsts // self.mdp.n_states)[self.mdp.dynamics.origins]
        return self._after(memories, slice(None))

    def _after(self, memories: Array, outcomes: Array | slice) -> Array:
        own = self.mdp.dynamics
        move = own.pairs[outcomes], self.paid[outcomes], own.successors[outcomes]
        return self.memory.after(memories, *move)[0][1] * self.mdp.n_states + move[2]

    def _visits(self, actions: Array, mass: Array, factor: float, left: float) -> Array:
        """Push `mass` on until at most `left` remains, and it reaches no new node."""
        step, visits, reached = self.step(actions), np.zeros(len(mass)), -1
        while reached < (reached := np.count_nonzero(visits)) or mass.sum() > left:
            push(step, factor, NO_LOSS, mass, mass, visits)
            tick("occupancy", mass.sum())
        return visits
