"""What a policy remembers, and the model whose states include it."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from dualcat.arrays import Array, Immutable, frozen
from dualcat.model.dynamics import Dynamics
from dualcat.model.mdp import MDP, paid_on_outcomes

Branches = list[tuple[Array | float, Array]]
"""The memories that may follow, each after its chance."""


@dataclass(frozen=True, eq=False)
class Memory(Immutable):
    """A component of a mixture, drawn at the start, and a flag for each danger entered so far.

    Memories are numbered `component · n_flags + flags`, with bit k of `flags` for danger k. To
    remember something else, such as the reward so far, override `size`, `first` and `after`.

    Attributes:
        shares: The chance of each component.
        dangers: Masks. States `(S,)` count when they are entered, pairs `(S, A)` when taken.
        passing: For each component, the chance at each step that the next takes over for good.
    """

    shares: Array = field(default_factory=lambda: frozen(np.ones(1)))
    dangers: tuple[Array, ...] = ()
    passing: Array | None = None

    @property
    def n_flags(self) -> int:
        """The number of ways in which the flags can be set."""
        return 1 << len(self.dangers)

    @property
    def size(self) -> int:
        """The number of memories, M."""
        return len(self.shares) * self.n_flags

    def first(self, states: Array) -> Branches:
        """Return the memories of episodes that start in these states."""
        flags = np.zeros(len(states), dtype=np.int32)
        for bit, danger in enumerate(self.dangers):
            if danger.ndim == 1:
                flags |= danger[states].astype(np.int32) << bit
        return [(share, k * self.n_flags + flags) for k, share in enumerate(self.shares) if share]

    def after(self, memory: int, pairs: Array, rewards: Array, successors: Array) -> Branches:
        """Return what `memory` becomes when pairs `s·A + a` pay these rewards and lead there."""
        later = np.full(len(pairs), memory, dtype=np.int32)
        for bit, danger in enumerate(self.dangers):
            hit = danger[successors] if danger.ndim == 1 else danger.ravel()[pairs]
            later |= hit.astype(np.int32) << bit
        if self.passing is None or not (chance := self.passing[memory // self.n_flags]):
            return [(1.0, later)]
        return [(1 - chance, later), (chance, later + self.n_flags)]

    def describe(self) -> list[str]:
        """Return what is remembered, in a few words for each part."""
        shares = ", ".join(f"{share:.4g}" for share in self.shares)
        flags = [f"{len(self.dangers)} flag(s)"] * bool(self.dangers)
        return flags + [f"a mixture with chances {shares}"] * (len(self.shares) > 1)

    def flagged(self, bit: int, n_states: int) -> Array:
        """Return the mask of the product's states in which danger `bit` has been entered."""
        return np.repeat((np.arange(self.size) >> bit) & 1 == 1, n_states)

    def from_start(self, table: Array, axis: int = 0) -> Array:
        """Return a table over the product's states for episodes that start in each state."""
        states = np.arange(n_states := table.shape[axis] // self.size)
        branches = self.first(states)
        return frozen(sum(p * table.take(m * n_states + states, axis) for p, m in branches))  # type: ignore[arg-type]

    def product(self, mdp: MDP) -> MDP:
        """Return the model whose state `m·S + s` is the state s with the memory m."""
        if self.size == 1:
            return mdp
        own, n_states, paid = mdp.dynamics, mdp.n_states, paid_on_outcomes(mdp)
        counts, successors, probabilities, rewards = [], [], [], []
        for memory in range(self.size):
            branches = self.after(memory, own.pairs, paid, own.successors)
            counts.append(len(branches) * own.counts)
            successors.append(_woven([m * n_states + own.successors for _, m in branches]))
            probabilities.append(_woven([p * own.probabilities for p, _ in branches]))
            rewards.append(_woven([paid] * len(branches)))
        offsets = np.append(0, np.concatenate(counts).cumsum())
        start, states = np.zeros(self.size * n_states), np.arange(n_states)
        for chance, first in self.first(states):
            start[first * n_states + states] += chance * mdp.start
        outcomes = offsets, np.concatenate(successors), np.concatenate(probabilities)
        by_outcome = mdp.outcome_rewards is not None
        return mdp._sibling(
            dynamics=Dynamics.build((len(start), mdp.n_actions), *outcomes),
            rewards=frozen(np.tile(mdp.rewards, (self.size, 1))),
            outcome_rewards=frozen(np.concatenate(rewards)) if by_outcome else None,
            allowed=frozen(np.tile(mdp.allowed, (self.size, 1))),
            start=frozen(start),
            # Messages name a state as the user knows it.
            states=tuple(mdp.states) * self.size,
            diverted=None,
        )


def _woven(columns: list[Array]) -> Array:
    return columns[0] if len(columns) == 1 else np.column_stack(columns).ravel()
