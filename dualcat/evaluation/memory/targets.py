"""A memory of the return that is still wanted, followed without the product's transitions."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dualcat.arrays import EPSILON, Array, frozen, largest
from dualcat.errors import ModelError
from dualcat.evaluation.accuracy import digits
from dualcat.evaluation.chain.discounted import EXACT
from dualcat.evaluation.memory.memory import Branches, Memory
from dualcat.kernels.targets import Step, back_up_moments, nearest_targets, push, reached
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

    def after(
        self, memory: int | Array, pairs: Array, rewards: Array, successors: Array
    ) -> Branches:
        if not np.isfinite(rewards).all():
            raise ModelError(
                "this policy remembers the reward so far, so after the first step call it as "
                "act(state, reward), with the finite reward of the move to that state"
            )
        origins, spacings = self.grids[pairs // self.n_actions].T
        return [
            (1.0, self._nearest(self.discount, origins + memory * spacings - rewards, successors))
        ]

    def describe(self) -> list[str]:
        return [f"a target for the return, from {self.target:.6g}, on {self.points:,} points"]

    def _nearest(self, discount: float, wanted: Array, states: Array) -> Array:
        columns = frozen(wanted), frozen(states.astype(np.int32))
        return nearest_targets(self.grids, self.points, discount, *columns)


class Pursuit:
    """A deterministic policy with `Targets` in a model.

    Its N = M·S nodes are numbered `s·M + m`, so that a sweep reads memory in order. A controller's
    tables, and what `forward` and `chain` take and return, keep the order `m·S + s`.

    Args:
        mdp: The model, whose rewards and discount may differ from those that were planned for.
        memory: The targets.
        steps: The actions of the first T steps, `(T, N)`.
        then: Those of all later steps, or None.
    """

    def __init__(self, mdp: MDP, memory: Targets, steps: Array, then: Array | None) -> None:
        self.mdp, self.memory, self.steps, self.then = mdp, memory, steps, then
        self.paid, states = paid_on_outcomes(mdp), np.arange(mdp.n_states)
        self.firsts = states * memory.size + memory.first(states)[0][1]
        self.start = np.zeros(memory.size * mdp.n_states)
        self.start[self.firsts] = mdp.start

    def step(self, table: Array) -> Step:
        """Return what the kernels need to take the actions of a controller's table."""
        memory, actions = self.memory, frozen(self._by_state(table).astype(np.int32))
        plan = memory.discount, memory.grids, memory.size, self.mdp.n_actions
        return Step(self.mdp.dynamics.rows, self.paid, self.mdp.discount, *plan, actions)

    def forward(
        self, tables: Array, weights: Array, mass: Array | None, lost: Array
    ) -> tuple[Array, Array]:
        """Return what `Run.forward` does, for the steps that have these tables."""
        mass = np.array(self.start if mass is None else self._by_state(mass))
        visits, rows = np.zeros((len(mass), self.mdp.n_actions)), np.arange(len(mass))
        for table, weight in zip(tables, weights, strict=True):
            later, here = np.zeros((2, len(mass)))
            losses = frozen(self._by_state(lost[rows, table])) if len(lost) else NO_LOSS
            push(self.step(table), 1.0, losses, mass, later, here, 0.0)
            visits[rows, table] += weight * self._by_memory(here)
            mass = later
        return visits, self._by_memory(mass)

    def occupancy(self) -> Array:
        """Return the share of time in each pair `(S, A)`, with steps weighted as their rewards."""
        mdp, mass, shares = self.mdp, self.start.copy(), np.zeros(self.mdp.allowed.size)
        firsts = np.arange(mdp.n_states).repeat(self.memory.size) * mdp.n_actions
        for step in map(self.step, self.steps):
            later, visits = np.zeros((2, len(mass)))
            push(step, mdp.discount, NO_LOSS, mass, later, visits, 0.0)
            shares, mass = shares + np.bincount(firsts + step.actions, visits, len(shares)), later
        if self.then is not None:
            step, visits, seen = self.step(self.then), np.zeros(len(mass)), -1
            # KL tells a zero from any other number, so every node that can be reached must be.
            while (left := mass.sum()) > EXACT or seen < (seen := int(np.count_nonzero(visits))):
                # Most nodes hold next to nothing, and together they hold back at most a quarter.
                push(step, mdp.discount, NO_LOSS, mass, mass, visits, left / (4 * len(mass)))
                tick("occupancy", left)
            shares += np.bincount(firsts + step.actions, visits, len(shares))
        return frozen(shares.reshape(mdp.shape) / shares.sum())

    @cached_property
    def lasting_moments(self) -> Array:
        """The mean and the variance of each node's return under `then`, `(N, 2)`.

        They are 0 at the nodes that no episode reaches, whatever its first state and action.
        """
        moments = np.zeros((len(self.start), 2))
        if self.then is None:
            return moments
        step, leak = self.step(self.then), self.mdp.leak
        is_reached = np.full(len(moments), len(self.steps) > 0)
        is_reached[self.firsts] = is_reached[self._seconds] = True
        reached(step, is_reached)
        nodes = np.flatnonzero(is_reached).astype(np.uint32)
        orders = nodes, nodes[::-1].copy()
        # Each round shrinks the error by a factor e at least, so these leave only rounding.
        for rounds in range(math.ceil(-math.log(EPSILON))):
            for sweep in range(math.ceil(1 / leak)):
                back_up_moments(step, orders[sweep % 2], moments, moments)
                tick("evaluation", math.exp(-rounds))
            if self._is_settled(step, nodes, moments):
                break
        return moments

    def moments(self) -> tuple[Array, Array]:
        """Return the moments `(S, 2)` of an episode from each state, and its means `(S, A)`."""
        later = now = self.lasting_moments
        nodes = np.arange(len(now), dtype=np.uint32)
        for step in map(self.step, self.steps[::-1]):
            later, now = now, np.empty(now.shape)
            back_up_moments(step, nodes, later, now)
        mdp, ahead = self.mdp, self.mdp.dynamics.mean(later[self._seconds, 0])
        return frozen(now[self.firsts]), frozen(mdp.restrict(mdp.rewards + mdp.discount * ahead))

    def chain(self) -> MDP:
        """Return the product in which only the pairs that `then` takes have outcomes."""
        mdp, own, count = self.mdp, self.mdp.dynamics, len(self.start)
        taken = np.zeros((count, mdp.n_actions), dtype=bool)
        if self.then is not None:
            taken[np.arange(count), self.then] = True
        counts = taken.ravel() * np.tile(own.counts, self.memory.size)
        memories, pairs = np.divmod(np.flatnonzero(taken), mdp.allowed.size)
        each = own.counts[pairs]
        outcomes = np.repeat(own.offsets[pairs] - each.cumsum() + each, each) + np.arange(
            each.sum()
        )
        rows = (
            self._after(np.repeat(memories, each), outcomes) * mdp.n_states
            + own.successors[outcomes]
        )
        offsets = np.append(0, counts.cumsum())
        return mdp._sibling(
            dynamics=Dynamics.build(taken.shape, offsets, rows, own.probabilities[outcomes]),
            rewards=frozen(np.tile(mdp.rewards, (self.memory.size, 1))),
            outcome_rewards=None,
            allowed=frozen(taken),
            start=frozen(self._by_memory(self.start)),
            states=tuple(mdp.states) * self.memory.size,
            diverted=None,
        )

    @cached_property
    def _seconds(self) -> Array:
        """The node after each outcome, if it is an episode's first."""
        own, size = self.mdp.dynamics, self.memory.size
        memories = self._after(self.firsts[own.origins] % size, slice(None))
        return own.successors.astype(np.intp) * size + memories

    def _is_settled(self, step: Step, nodes: Array, moments: Array) -> bool:
        """Return whether the Bellman residual proves the moments, at these nodes."""
        back_up_moments(step, nodes, moments, again := np.zeros(moments.shape))
        share = max(EXACT * self.mdp.leak, 4 * digits(self.mdp))
        size, variance = largest(moments[:, 0]), largest(moments[:, 1])
        allowed = share * size, share * (variance + EXACT * size**2)
        return bool((np.abs(again - moments) <= allowed).all())

    def _after(self, memories: Array, outcomes: Array | slice) -> Array:
        own = self.mdp.dynamics
        move = own.pairs[outcomes], self.paid[outcomes], own.successors[outcomes]
        return self.memory.after(memories, *move)[0][1]

    def _by_state(self, table: Array) -> Array:
        return table.reshape(self.memory.size, -1).T.ravel()

    def _by_memory(self, table: Array) -> Array:
        return table.reshape(-1, self.memory.size).T.ravel()
