"""The adversary of a robust MDP, who picks the worst model in an uncertainty set."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from dualcat.arrays import Array, Immutable, frozen
from dualcat.kernels.nature import mixed, weigh
from dualcat.model.dynamics import Dynamics
from dualcat.model.mdp import MDP
from dualcat.model.signal import Signal


class Uncertainty(Immutable, ABC):
    """A set of distributions for each pair, from which nature picks independently of the others."""

    formula: str
    """What limits the flow x(s, a, k) through each option k, in LaTeX."""

    @abstractmethod
    def bind(self, mdp: MDP) -> Nature:
        """Return nature's options in a model, or raise `ModelError` if the set does not fit it."""


@dataclass(frozen=True, eq=False)
class Nature(Immutable):
    """For each pair, nature mixes a few options. Each option is a fixed lottery over outcomes.

    Attributes:
        mdp: Gives the discount, the start, the labels and the allowed actions.
        offsets: The options of pair `s·A + a` are `offsets[pair]:offsets[pair + 1]`.
        options: Their outcomes, as offsets, successors and chances. No option is empty.
        outcome_rewards: What each of those outcomes pays, or None if `mdp.rewards` do.
        base: The least weight of each option; in a ball, its weight at the centre.
        room: How much may be added to that weight; in a ball, taken from it.
        movable: The mass that nature places in each pair; in a ball, the most that it may move.
    """

    mdp: MDP
    offsets: Array
    options: tuple[Array, Array, Array]
    outcome_rewards: Array | None
    base: Array
    room: Array
    movable: Array
    is_ball: bool = False

    @cached_property
    def pairs(self) -> Array:
        """The pair of each option."""
        return frozen(
            np.repeat(np.arange(len(self.movable), dtype=np.int32), np.diff(self.offsets))
        )

    @cached_property
    def paid(self) -> Array:
        """The expected reward of each option."""
        if self.outcome_rewards is None:
            return frozen(self.mdp.rewards.ravel()[self.pairs])
        firsts, _, shares = self.options
        return frozen(np.add.reduceat(shares * self.outcome_rewards, firsts[:-1]))

    def matrix(self) -> sparse.csr_array:
        """Return `options` as a matrix, which shares their memory."""
        return sparse.csr_array(self.options[::-1], (len(self.base), self.mdp.n_states))

    def weights(self, values: Array) -> Array:
        """Return the options' weights that minimise each pair's r + γ·V."""
        worths = self.matrix() @ (self.mdp.discount * values)
        if self.outcome_rewards is not None:
            worths += self.paid
        limits = frozen(self.base), frozen(self.room), frozen(self.movable)
        return frozen(weigh(_unsigned(self.offsets), worths, *limits, self.is_ball, self._widest))

    def model(self, weights: Array, in_full: bool = False) -> MDP:
        """Return the MDP of some weights. Unless `in_full`, a pair pays only its mean reward."""
        mdp, (firsts, successors, shares) = self.mdp, self.options
        options = _unsigned(firsts), _unsigned(successors), frozen(shares)
        rows, means = mixed(_unsigned(self.offsets), options, self.paid, weights)
        model = mdp._sibling(dynamics=Dynamics.build(mdp.shape, *rows))
        if self.outcome_rewards is None:
            return model
        paid = Signal(means, "pair")
        if in_full:
            is_possible = np.repeat(weights, np.diff(firsts)) * shares > 0
            paid = Signal(self.outcome_rewards[is_possible], "outcome")
        model._pay(paid, mdp.allowed)
        return model

    @cached_property
    def _widest(self) -> int:
        return int(np.diff(self.offsets).max())


def _unsigned(indices: Array) -> Array:
    return frozen(indices.astype(np.int32, copy=False).view(np.uint32))
