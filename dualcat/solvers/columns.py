"""Column generation: mix the policies found so far, and let the multipliers price the next."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from dualcat.arrays import Array, largest
from dualcat.model.tables import one_hot
from dualcat.progress import tick
from dualcat.solvers.accuracy import SMALL_MODEL, rounding
from dualcat.solvers.certificate import Proposal
from dualcat.solvers.feasibility import MAX_COLUMNS, make_feasible
from dualcat.solvers.master import STRICT, Master, Mixture
from dualcat.solvers.plain import Greedy, optimise
from dualcat.solvers.pool import Column, column_of, policy_of, tabulate
from dualcat.solvers.problem import Problem
from dualcat.solvers.soft import Soft, soften

MAX_ATTEMPTS = 12


@dataclass(frozen=True, eq=False)
class _Bound:
    """An upper bound on the optimum: the best response to one mixture's multipliers."""

    mixture: Mixture
    response: Greedy | Soft
    column: Column
    value: float


def respond(problem: Problem, prices: Array, accuracy: float, guess: Array | None) -> Greedy | Soft:
    """Return the best policy when the statistics have these prices and no limits."""
    rewards = problem.priced(prices)
    if problem.divergence:
        return soften(problem.mdp, rewards, problem.divergence, accuracy, guess)
    return optimise(problem.mdp, rewards, absolute=accuracy, guess=guess)


class Search:
    """Yields ever better proposals for a convex problem that has statistics."""

    def __init__(
        self, problem: Problem, tolerance: float, prices: Array, guess: Array | None
    ) -> None:
        self.problem, self.tolerance, self.master = problem, tolerance, Master(problem)
        self.is_small = problem.mdp.n_states <= SMALL_MODEL
        self.reward_size = largest(problem.mdp.restrict(problem.mdp.rewards).max(axis=1))
        rough = 0.0 if self.is_small else 1e-3 * self.reward_size
        self.latest = respond(problem, prices, rough, guess)
        self.columns = [column_of(problem, self.latest.policy, 1e-10, None)]
        # The tolerance is relative to the final policy's values; this stands in for them.
        self.size = abs(self.columns[0].gain) + problem.caution.weight
        self.least_size = 1e-2 * largest(self.latest.values) * (problem.divergence is None)
        self.size = max(self.size, self.least_size) or self.reward_size or 1.0
        make_feasible(self.master, self.columns)

    def __iter__(self) -> Iterator[Proposal]:
        problem = self.problem
        is_smooth = bool(self.master.curve or problem.divergence)
        aim = self.tolerance * ((1e-2 if is_smooth else 1e-5) if self.is_small else 0.4)
        best, gap, attempts = None, self.size, 0
        for _ in range(MAX_COLUMNS):
            target = aim * self.size
            mixture = self._mix(self.columns, max(target / 4, gap / 100))
            bound = self._bound(mixture, max(target / 4, gap / 100))
            best = bound if best is None or bound.value <= best.value else best
            lower = max(mixture.value, self._value(bound.column))
            gap = min(best.value - lower, self.size)
            tick("mixture", gap)
            self._drop_idle(mixture)
            self.columns.append(bound.column)
            if math.isfinite(lower):
                self.size = max(abs(lower) + problem.caution.weight, self.least_size) or self.size
            noise = 4 * rounding(problem.mdp, largest(bound.response.values))
            if gap <= target + noise:
                attempts += 1
                if proposal := self._propose(best, target, noise):
                    yield proposal
                if attempts == MAX_ATTEMPTS + 20 * len(problem.statistics):
                    return
                aim, best = max(aim / 2, 1e-14), None

    def _mix(self, columns: list[Column], accuracy: float) -> Mixture:
        return self.master.best(*tabulate(columns), self.size, accuracy)

    def _value(self, column: Column) -> float:
        return self.master.value(column.gain, column.statistics)

    def _column(self, policy: Array, prices: Array, near: Column) -> Column:
        """Evaluate a policy closely enough that its priced gain is good to the tolerance."""
        leverage = self.reward_size / self.problem.mdp.leak + np.abs(prices) @ self.problem.sizes
        tolerance = min(1e-8, 0.02 * self.tolerance * self.size / (leverage + self.size))
        return column_of(self.problem, policy, 1e-12 if self.is_small else tolerance, near)

    def _bound(self, mixture: Mixture, accuracy: float) -> _Bound:
        prices, offset = mixture.limits.minorant(mixture.multipliers)
        accuracy = 0.0 if self.is_small else accuracy
        self.latest = respond(self.problem, prices, accuracy, self.latest.values)
        column = self._column(self.latest.policy, prices, self.columns[-1])
        return _Bound(mixture, self.latest, column, self.latest.bound + offset)

    def _drop_idle(self, mixture: Mixture) -> None:
        """Forget old columns that the mixture does not use, to bound time and memory."""
        spare = len(self.columns) - 10 - 10 * len(self.problem.statistics)
        if spare > 0:
            used = (mixture.shares > 0) | (
                self.master.least_violation(tabulate(self.columns)[1]).shares > 1e-9
            )
            self.columns = [c for k, c in enumerate(self.columns) if k >= spare or used[k]]

    def _propose(self, best: _Bound, target: float, noise: float) -> Proposal | None:
        """Mix policies that are optimal at the best multipliers in every state, visited or not."""
        mdp, allowed = self.problem.mdp, 0.5 * self.tolerance * self.size + noise
        if best.response.error > target / 4 + noise:
            self.latest = best.response
            best = self._bound(best.mixture, target / 4)
        limits, multipliers = best.mixture.limits, best.mixture.multipliers
        columns, shares = [best.column], np.ones(1)
        if self._value(best.column) < best.value - target - noise:
            prices, _ = limits.minorant(multipliers)
            used = self._mix(self.columns, target / 4).shares > 0
            for column in [c for c, use in zip(self.columns, used, strict=True) if use]:
                strays = best.response.regret(column.policy) > allowed * mdp.leak / 2
                if strays.any():
                    column = self._column(
                        _patched(column.policy, best.column.policy, strays), prices, column
                    )
                    self.columns.append(column)
                columns.append(column)
            if self.master.least_violation(tabulate(columns)[1]).value <= STRICT:
                return None
            mixture = self._mix(columns, target / 4)
            if mixture.value < best.value - allowed:
                return None
            shares = mixture.shares
        occupancy = sum(
            share * column.visits[:, None] * one_hot(column.policy, mdp.n_actions)
            for share, column in zip(shares, columns, strict=True)
            if share > 0
        )
        policy = policy_of(np.asarray(occupancy), best.column.policy)
        return Proposal(
            policy, best.response.values, limits, multipliers, np.sum(occupancy, axis=1)
        )


def _patched(policy: Array, other: Array, states: Array) -> Array:
    """Return `policy`, but `other` in these states."""
    if other.ndim == 1:
        return np.where(states, other, policy)
    return np.where(states[:, None], other, one_hot(policy, other.shape[1]))
