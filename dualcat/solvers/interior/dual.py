"""The occupancy that multipliers V imply under KL: d = d̄·exp((r + γPV − V)/τ − 1).

τ = c·h is the temperature. V is optimal when this d satisfies the flow constraint.
"""

import numpy as np

from dualcat.arrays import Array, frozen, largest
from dualcat.cautions.terms import Separable
from dualcat.evaluation.accuracy import digits
from dualcat.evaluation.evaluate import from_start
from dualcat.kernels.bellman import back_up, inflow, row_maxima
from dualcat.model.mdp import MDP
from dualcat.model.tables import one_hot
from dualcat.solvers.criteria.discounted.policy_iteration import advantages

SEEPAGE = 1e-12
"""The start mass that is spread over all states when balancing the flow.

True occupancies can underflow; this gives such states a policy, at no visible cost in the gap.
"""
MAX_EXPONENT = 100.0
"""Far from the optimum, an implied occupancy is capped here so that it stays finite."""


class SoftDual:
    """The occupancy at given multipliers, and what it proves.

    Attributes:
        core: The states in which the term's support lies.
        source: The mass that enters each state from outside at each step.
        log_policy: The logarithm of its policy; -inf outside the support.
        log_visits: The logarithm of its marginal in each core state.
    """

    def __init__(self, mdp: MDP, rewards: Array, term: Separable, values: Array) -> None:
        self.mdp, self.rewards, self.term = mdp, rewards, term
        # The policy's entropy has no reference: a log-reference of 1 cancels the 1 below.
        reference = np.e if term.is_conditional else term.reference
        self.log_reference = log_of(reference * term.support)
        self.core = row_maxima(frozen(self.log_reference)) > -np.inf
        self.source = mdp.leak * (mdp.start + SEEPAGE / mdp.n_states * self.core)
        self.move_to(values)

    def move_to(self, values: Array) -> None:
        """Take other multipliers."""
        mdp, self.values = self.mdp, frozen(values)
        q, _ = back_up(mdp.dynamics.rows, self.rewards, mdp.discount, self.values)
        self.advantages = q - values[:, None]
        logits = self.advantages / (self.term.weight * mdp.leak) + (self.log_reference - 1)
        self.log_policy, self.log_visits = normalise(logits)

    @property
    def proven(self) -> float:
        """A bound on every policy's objective, whatever V is."""
        return conjugate_bound(self.mdp, self.rewards, self.term, self.values)

    @property
    def error(self) -> float:
        """The soft Bellman residual over h, with each state's occupancy taken from its inflow."""
        mdp, core = self.mdp, self.core
        if self.term.is_conditional:
            return self.term.weight * largest(self.log_visits)
        occupancy = np.exp(self.log_policy + np.minimum(self.log_visits, MAX_EXPONENT)[:, None])
        arriving = mdp.discount * inflow(mdp.dynamics.rows, frozen(occupancy)) + self.source
        return self.term.weight * largest(self.log_visits[core] - np.log(arriving[core]))

    def regret(self, policy: Array) -> Array:
        """Return what one step of `policy` loses in each state: τ times its divergence."""
        table = one_hot(policy, self.mdp.n_actions)
        counted = (table > 0) & self.core[:, None]
        ratios = np.log(np.where(counted, table, 1.0)) - np.where(counted, self.log_policy, 0.0)
        return self.term.weight * self.mdp.leak * np.einsum("sa,sa->s", table, ratios)


def conjugate_bound(mdp: MDP, rewards: Array, term: Separable, values: Array) -> float:
    """Return μ·V + ρ*(A) for A = (r + γ·P·V − V)/h, which no policy's objective exceeds."""
    upper = term.conjugate(np.add(*advantages(mdp, rewards, values)) / mdp.leak)
    noise = digits(mdp) * (float(mdp.start @ np.abs(values)) + abs(upper) + term.weight)
    return from_start(mdp, values) + upper + noise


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
