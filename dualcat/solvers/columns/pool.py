"""The policies that column generation has found, and their mixtures."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dualcat.arrays import Array, frozen, largest
from dualcat.evaluation.accuracy import OUTLYING
from dualcat.evaluation.chain.discounted import FINEST
from dualcat.evaluation.evaluate import chain_of
from dualcat.model.tables import one_hot, under
from dualcat.solvers.columns.limits import Limits
from dualcat.solvers.criteria.discounted.policy_iteration import optimise
from dualcat.solvers.problem import Problem


@dataclass(frozen=True, eq=False)
class Column:
    """A policy, as `(S,)` actions or `(S, A)` probabilities, with what the master needs of it.

    Attributes:
        visits: Its occupancy of each state.
        gain: Its return less any separable terms, which mixing can only lower.
    """

    policy: Any
    visits: Array
    gain: float
    statistics: Array

    def occupancy(self, n_actions: int) -> Array:
        """Return its occupancy of each pair."""
        return self.visits[:, None] * one_hot(self.policy, n_actions)


@dataclass(frozen=True, eq=False)
class Mixture:
    """Shares of some columns, and the multipliers of `limits` that price them.

    Attributes:
        value: The objective reached or, in a search for feasibility, minus the violation.
    """

    columns: list[Column]
    shares: Array
    limits: Limits
    multipliers: Array
    value: float

    def used(self) -> list[tuple[Column, float]]:
        """Return each column that has a share, with it."""
        return [
            pair for pair in zip(self.columns, self.shares.tolist(), strict=True) if pair[1] > 0
        ]

    def only(self, kept: Array) -> Mixture:
        """Return the mixture of the columns at these places alone, in the same proportions."""
        shares = self.shares[kept] / self.shares[kept].sum()
        return replace(self, columns=[self.columns[place] for place in kept], shares=shares)

    def occupancy(self, n_actions: int) -> Array:
        """Return the mixed occupancy, `(S, A)`."""
        return sum(share * column.occupancy(n_actions) for column, share in self.used())  # type: ignore[return-value]


class Pool:
    """Evaluates policies into columns, and keeps them.

    Attributes:
        size: That of the objective. A policy that meets far larger numbers is evaluated further.
    """

    def __init__(self, problem: Problem, size: float) -> None:
        self.problem, self.size = problem, size
        self.columns: list[Column] = []
        self._guess: Array | None = None

    def evaluate(self, policy: Array, tolerance: float, near: Column | None = None) -> Column:
        """Evaluate a policy to an ℓ₁ error of `tolerance` in its visits, starting from `near`."""
        mdp = self.problem.mdp
        if mdp.dynamics.bandwidth is None:
            tolerance = self.fine_enough(policy, tolerance)
        guess = near.visits if near else None
        visits = chain_of(mdp, policy).visits(mdp.leak * mdp.start, guess, tolerance)
        return self.column(policy, np.maximum(visits, 0.0))

    def cheapest(self, prices: Array, accuracy: float) -> tuple[Column, float]:
        """Return the column whose statistics cost least, to about `accuracy`, and its error."""
        mdp = self.problem.mdp
        rewards = frozen(mdp.restrict(-mdp.leak * self.problem.costs(prices)))
        greedy = optimise(mdp, rewards, absolute=accuracy, guess=self._guess)
        self._guess = greedy.values
        return self.evaluate(greedy.policy, FINEST / 100, self.columns[-1]), greedy.error

    def fine_enough(self, policy: Array, tolerance: float) -> float:
        """Return the tolerance, tightened by as much as the policy's rewards or costs stand out."""
        problem, mdp = self.problem, self.problem.mdp
        steepest = largest(under(policy, mdp.rewards)) / mdp.leak
        if envelope := problem.caution.envelope:
            steepest += largest(under(policy, envelope.costs(0.0)))
        costs = zip(problem.statistics, problem.sizes, strict=True)
        ratios = [largest(under(policy, table)) / size for table, size in costs]
        return tolerance * OUTLYING / max(steepest / self.size, *ratios, OUTLYING)

    def column(self, policy: Array, visits: Array) -> Column:
        """Return the column of a policy whose occupancy of each state is known."""
        problem, mdp = self.problem, self.problem.mdp
        if policy.ndim == 1 and not problem.separable:
            pairs = np.arange(0, mdp.rewards.size, mdp.n_actions) + policy
            tables = problem.statistics.reshape(-1, mdp.rewards.size)
            gain = float(mdp.rewards.ravel()[pairs] @ visits) / mdp.leak
            return Column(policy, frozen(visits), gain, tables[:, pairs] @ visits)
        # A linear solve leaves rounding errors in the states that a policy cannot reach.
        occupancy = visits[:, None] * one_hot(policy, mdp.n_actions) * problem.open_pairs
        gain = float(np.vdot(mdp.rewards, occupancy)) / mdp.leak
        gain -= sum(term.value(occupancy) for term in problem.separable)
        return Column(policy, frozen(visits), gain, problem.measure(occupancy))


def tabulate(columns: list[Column]) -> tuple[Array, Array]:
    """Return the gains `(n,)` and statistics `(K, n)` of the columns."""
    gains = np.array([column.gain for column in columns])
    return gains, np.array([column.statistics for column in columns]).T
