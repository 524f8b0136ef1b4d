"""The policies that column generation has found."""

from dataclasses import dataclass

import numpy as np

from dualcat.arrays import TINY, Array, frozen
from dualcat.evaluation.evaluate import chain_of
from dualcat.model.tables import one_hot
from dualcat.solvers.problem import Problem


@dataclass(frozen=True, eq=False)
class Column:
    """A policy, as `(S,)` actions or `(S, A)` probabilities, with what the master needs of it.

    Attributes:
        visits: Its occupancy of each state.
        gain: Its return less any divergence.
    """

    policy: Array
    visits: Array
    gain: float
    statistics: Array


def column_of(problem: Problem, policy: Array, tolerance: float, near: Column | None) -> Column:
    """Evaluate a policy to an ℓ₁ error of `tolerance` in its occupancy, starting from `near`."""
    mdp = problem.mdp
    guess = near.visits if near else None
    visits = np.maximum(chain_of(mdp, policy).visits(mdp.leak * mdp.start, guess, tolerance), 0.0)
    if policy.ndim == 1 and not problem.divergence:
        pairs = np.arange(0, mdp.rewards.size, mdp.n_actions) + policy
        tables = problem.statistics.reshape(-1, mdp.rewards.size)
        gain = float(mdp.rewards.ravel()[pairs] @ visits) / mdp.leak
        return Column(policy, frozen(visits), gain, tables[:, pairs] @ visits)
    occupancy = visits[:, None] * one_hot(policy, mdp.n_actions)
    gain = float(mdp.rewards.ravel() @ occupancy.ravel()) / mdp.leak
    if divergence := problem.divergence:
        gain -= divergence.value(occupancy * (divergence.reference > 0))
    statistics = problem.measure(occupancy)
    return Column(policy, frozen(visits), gain, statistics)


def tabulate(columns: list[Column]) -> tuple[Array, Array]:
    """Return the gains `(n,)` and statistics `(K, n)` of the columns."""
    gains = np.array([column.gain for column in columns])
    return gains, np.array([column.statistics for column in columns]).T


def policy_of(occupancy: Array, fallback: Array) -> Array:
    """Return the policy of an occupancy (eq 15), and the `fallback` policy where that is 0/0."""
    visits = occupancy @ np.ones(occupancy.shape[1])
    visited = (visits >= TINY)[:, None]
    policy = np.array(one_hot(fallback, occupancy.shape[1]))
    return frozen(np.divide(occupancy, visits[:, None], out=policy, where=visited))
