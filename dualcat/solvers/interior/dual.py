"""The occupancy that multipliers V imply under a divergence: d = d̄·exp((r + γPV − V)/τ − 1).

τ = c·h is the temperature. V is optimal when this d satisfies the flow constraint.
"""

import math
from functools import cached_property

import numpy as np

from dualcat.arrays import Array, frozen, largest
from dualcat.kernels.bellman import back_up, inflow, row_maxima
from dualcat.model.mdp import MDP
from dualcat.model.tables import one_hot

SEEPAGE = 1e-12
"""The start mass that is spread over all states when balancing the flow.

True occupancies can underflow; this gives such states a policy, at no visible cost in the gap.
"""


class Tilt:
    """The occupancy at given multipliers, and what it proves.

    Attributes:
        core: The states in which the reference has mass.
        log_policy: The logarithm of its policy; -inf outside the reference's support.
        log_visits: The logarithm of its marginal in each core state.
    """

    def __init__(
        self, mdp: MDP, rewards: Array, log_reference: Array, weight: float, values: Array
    ) -> None:
        self.mdp, self.weight, self.values = mdp, weight, frozen(values)
        q, _ = back_up(mdp.dynamics.rows, rewards, mdp.discount, self.values)
        logits = (q - values[:, None]) / (weight * mdp.leak) + (log_reference - 1)
        self.core = row_maxima(frozen(log_reference)) > -np.inf
        self.log_policy, self.log_visits = normalise(logits)

    @cached_property
    def bound(self) -> float:
        """μ·V + c·log Σ d̄·exp(A/c), which no policy's objective exceeds, whatever V is."""
        log_visits = self.log_visits[self.core]
        top = log_visits[log_visits.argmax()]
        spread = top + math.log(np.exp(log_visits - top).sum()) + 1
        return float(self.mdp.start @ self.values + self.weight * spread)

    @cached_property
    def error(self) -> float:
        """The soft Bellman residual over h, with each state's occupancy taken from its inflow."""
        mdp = self.mdp
        occupancy = np.exp(self.log_policy + np.minimum(self.log_visits, 100.0)[:, None])
        arriving = source_of(mdp, self.core) + mdp.discount * inflow(
            mdp.dynamics.rows, frozen(occupancy)
        )
        return self.weight * largest(self.log_visits[self.core] - np.log(arriving[self.core]))

    def regret(self, policy: Array) -> Array:
        """Return what one step of `policy` loses in each state: τ times its divergence."""
        table = one_hot(policy, self.mdp.n_actions)
        counted = (table > 0) & self.core[:, None]
        ratios = np.log(np.where(counted, table, 1.0)) - np.where(counted, self.log_policy, 0.0)
        return self.weight * self.mdp.leak * np.einsum("sa,sa->s", table, ratios)


def source_of(mdp: MDP, core: Array) -> Array:
    """Return the mass that enters each state from outside at each step."""
    return mdp.leak * (mdp.start + SEEPAGE / mdp.n_states * core)


def log_of(reference: Array) -> Array:
    """Return the logarithm of a reference, with -inf off its support."""
    return np.log(reference, out=np.full(reference.shape, -np.inf), where=reference > 0)


def normalise(logits: Array) -> tuple[Array, Array]:
    """Return log-probabilities and each row's log-sum; a row that is all -inf stays so, with 0."""
    top = row_maxima(frozen(logits))
    top[top == -np.inf] = 0.0
    shifted = logits - top[:, None]
    total = np.log(np.maximum(np.exp(shifted) @ np.ones(logits.shape[1]), 1.0))
    return shifted - total[:, None], top + total
