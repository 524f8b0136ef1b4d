"""A policy in an empirical model that it may leave, under any weights of the outcomes."""

from functools import cached_property

import numpy as np
from scipy import sparse

from dualcat.arrays import Array, frozen
from dualcat.evaluation.chain.discounted import EXACT, Chain
from dualcat.evaluation.memory.controller import Controller, probabilities
from dualcat.evaluation.memory.memory import Memory
from dualcat.evaluation.memory.run import Run
from dualcat.model.dynamics import Dynamics
from dualcat.model.mdp import MDP, paid_on_outcomes

TOLERANCE = 1e-8
"""The relative error in a reweighted model's visits, which is far below any log's own."""


class Excursion:
    """A controller that leaves the data at its first unknown pair, and never comes back.

    It runs in the product of the model and its memory, with one more state for outside the data.

    Args:
        mdp: The empirical model.
        controller: The policy.
        is_unknown: The `(S, A)` mask of the pairs that lead outside.
    """

    def __init__(self, mdp: MDP, controller: Controller, is_unknown: Array) -> None:
        self.mdp, self.is_unknown, self._paid = mdp, is_unknown, paid_on_outcomes(mdp)
        product, size = controller.memory.product(mdp), controller.memory.size
        own, joint, outside = mdp.dynamics, product.dynamics, product.n_states
        shape = outside + 1, mdp.n_actions
        # Under each memory, an outcome is repeated once for each memory that may follow it.
        copies = joint.counts.reshape(size, -1).sum(axis=1) // own.n_outcomes
        sources = np.concatenate([np.arange(own.n_outcomes).repeat(k) for k in copies])
        entered = np.where(is_unknown.ravel()[own.pairs[sources]], outside, joint.successors)
        # Outcomes that differ only in their rewards, of which there may be millions, are one move.
        moves, places = np.unique(joint.pairs * np.int64(shape[0]) + entered, return_inverse=True)
        branching = joint.probabilities / own.probabilities[sources]
        self._merging = sparse.csr_array((branching, (places, sources)))
        pairs = np.append(moves // shape[0], outside * shape[1] + np.arange(shape[1]))
        self._owners = pairs[: len(moves)] % is_unknown.size
        self._offsets = pairs.searchsorted(np.arange(shape[0] * shape[1] + 1))
        self._successors = np.append(moves % shape[0], np.full(shape[1], outside))

        self._first_memories = product.start.reshape(size, -1) / np.where(mdp.start, mdp.start, 1)
        then = None if controller.then is None else probabilities(controller.then, shape[1])
        self._then = None if then is None else _with_outside(then[None])[0]
        self._controller = Controller(shape, Memory(), _with_outside(controller.steps), self._then)
        self._discounts = mdp.discount ** np.arange(len(controller.steps))
        self._guess: Array | None = None

    @cached_property
    def duration(self) -> float:
        """The discounted number of steps that the policy takes."""
        return float(self._discounts.sum()) if self._then is None else 1 / self.mdp.leak

    @cached_property
    def empirical(self) -> Run:
        """The controller in the empirical model itself."""
        chances = self.mdp.dynamics.probabilities
        return self._run(chances, self.mdp.dynamics.total(chances), self.mdp.start)

    def visits(self, run: Run) -> tuple[Array, float]:
        """Return the discounted visits `(S, A)` to known pairs, and the discounted time outside."""
        inside, beyond = self._visits(run, TOLERANCE)
        return inside * ~self.is_unknown, beyond + float(inside[self.is_unknown].sum())

    def occupancy(self) -> Array:
        """Return the shares of time `(S, A)`. The time outside goes to the pairs that led there."""
        inside, beyond = self._visits(self.empirical, EXACT)
        exits = inside * self.is_unknown
        return frozen((inside + beyond * exits / (exits.sum() or 1)) / self.duration)

    def _visits(self, run: Run, tolerance: float) -> tuple[Array, float]:
        """Return the visits up to and with the first unknown pair, and the time after it."""
        visits, mass = run.forward(self._discounts)
        if self._then is not None:
            later = self.mdp.discount**run.clock * mass
            self._guess = Chain(run.model, self._then).visits(later, self._guess, tolerance)
            visits += self._guess.clip(0)[:, None] * self._then
        # With the right total, a constant in every reward does not magnify the solver's error.
        visits *= self.duration / visits.sum()
        return visits[:-1].reshape(-1, *self.mdp.shape).sum(axis=0), float(visits[-1].sum())

    def earnings(self, weights: Array, start: Array) -> tuple[float, float]:
        """Return the discounted reward within the data, and the discounted time outside.

        It takes a weight for each of the model's outcomes, and a distribution of first states.
        """
        totals, rewards = self.mdp.dynamics.total(weights), self.mdp.rewards
        visits, outside = self.visits(self._run(weights, totals, start))
        if self.mdp.outcome_rewards is not None:
            earned = self.mdp.dynamics.total(weights * self._paid)
            rewards = earned / np.where(self.mdp.allowed, totals, 1)
        return float(np.vdot(visits, rewards)), outside

    def values(self, outside: float) -> Array:
        """Return the values `(K, S)` at every step and memory, if a step outside pays this."""
        run = self.empirical
        rewards = np.resize(np.where(self.is_unknown, outside, self.mdp.rewards), run.model.shape)
        rewards[-1], last = outside, np.zeros(len(rewards))
        if self._then is not None:
            last = Chain(run.model, self._then).values((self._then * rewards).sum(axis=1))
        values = run.back(last, rewards, self.mdp.discount, kept=run.clock + 1)
        return values[:, :-1].reshape(-1, self.mdp.n_states)

    def _run(self, weights: Array, totals: Array, start: Array) -> Run:
        """Return the controller in the model with these weights, given each pair's total."""
        shape, totals = self._controller.shape, totals.ravel()
        chances = np.append(self._merging @ weights / totals[self._owners], np.ones(shape[1]))
        model = self.mdp._sibling(
            dynamics=Dynamics.build(shape, self._offsets, self._successors, chances),
            start=frozen(np.append(self._first_memories * start, 0.0)),
        )
        return Run(model, self._controller, model)


def _with_outside(tables: Array) -> Array:
    """Give a stack of a policy's tables one more state, where it does not matter what it does."""
    return frozen(np.concatenate([tables, tables[:, :1]], axis=1))
