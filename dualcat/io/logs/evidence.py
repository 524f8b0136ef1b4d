"""The outcomes that were seen, counted, and the empirical model that they make."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dualcat.arrays import Array, Immutable, frozen
from dualcat.errors import ModelError
from dualcat.io.tables.assembly import assemble
from dualcat.model.labels import TERMINAL, Axes, Labels
from dualcat.model.mdp import MDP
from dualcat.model.outcomes import Outcomes


class Samples(NamedTuple):
    """Distinct outcomes in the order of their pairs, with rewards `(N, K)` and their counts."""

    pairs: Array
    successors: Array
    rewards: Array
    ended: Array
    sizes: Array


class Setting(NamedTuple):
    """What is known of a model apart from its samples.

    Attributes:
        labels: Those of the states and of the actions.
        discount: γ.
        reward_range: The least and the most that a step can pay.
        allowed: The `(S, A)` mask of the true model, if it is known. Then so are all its states.
        diverted: As `MDP.diverted`.
    """

    labels: Axes
    discount: float
    reward_range: tuple[float, float]
    allowed: Array | None = None
    diverted: Array | None = None


@dataclass(frozen=True, eq=False)
class Evidence(Immutable):
    """Samples of a model.

    Attributes:
        setting: What is known without them.
        samples: The outcomes.
        start: The distribution of first states, `(S,)`.
        n_starts: The number of episodes whose frequencies it is, or 0 if it is known exactly.
    """

    setting: Setting
    samples: Samples
    start: Array
    n_starts: int

    @cached_property
    def counts(self) -> Array:
        """The number of samples of each pair, `(S, A)`."""
        n_states, n_actions = map(len, self.setting.labels)
        counts = np.bincount(self.samples.pairs, self.samples.sizes, n_states * n_actions)
        return frozen(counts.astype(int).reshape(n_states, n_actions))

    @cached_property
    def is_end(self) -> Array:
        """The `(S,)` mask of the states in which an episode was over."""
        ends = self.samples.successors[self.samples.ended]
        return frozen(np.bincount(ends, minlength=len(self.counts)) > 0)

    @cached_property
    def is_unknown(self) -> Array:
        """The `(S, A)` mask of the pairs of which nothing is known."""
        return frozen((self.counts == 0) & ~self.is_end[:, None])

    @cached_property
    def widest(self) -> MDP:
        """The empirical model in which every pair is allowed that the true one may allow."""
        allowed = self.setting.allowed
        return self.model(np.ones(self.counts.shape, dtype=bool) if allowed is None else allowed)

    def model(self, allowed: Array) -> MDP:
        """Return the empirical model. An untried pair stays in its state, at the least reward."""
        pairs, successors, paid, _, sizes = self.samples
        (states, actions), discount, (least, _), _, diverted = self.setting
        untried = np.flatnonzero(allowed & (self.counts == 0))
        idle = np.where(self.is_unknown.ravel()[untried], least, 0.0)
        seen = pairs, successors, sizes / self.counts.ravel()[pairs], paid.sum(axis=1)
        loops = untried, untried // len(actions), np.ones(len(untried)), idle
        outcomes = Outcomes(*map(np.append, seen, loops))
        return assemble(outcomes, states, actions, discount, self.start)._sibling(diverted=diverted)

    def on_outcomes(self, mdp: MDP, sampled: Array, unknown: Array | float) -> Array:
        """Spread a table over the samples onto a `model`'s outcomes, with 0 after an end."""
        pairs = mdp.dynamics.pairs
        table = np.multiply.outer(self.is_unknown.ravel()[pairs], unknown) + 0.0
        table[self.counts.ravel()[pairs] > 0] = sampled
        return frozen(table)


def spanned(rewards: Array) -> tuple[float, float]:
    """Return the range that spans these rewards and 0."""
    return float(rewards.min(initial=0)), float(rewards.max(initial=0))


def ends_apart(
    states: Labels, goes_on: Array, successors: Array, ended: Array, source: str
) -> tuple[Labels, Array]:
    """Send to `"terminal"` the episodes that end in a state from which others go on, or could."""
    if not (diverted := ended & goes_on[successors]).any():
        return states, successors
    if TERMINAL not in states:
        states = (*states, TERMINAL)
    elif goes_on[states.index(TERMINAL)]:
        raise ModelError(f"{source}: episodes go on from {TERMINAL!r}; rename that state")
    return states, np.where(diverted, states.index(TERMINAL), successors)
