"""Column generation: mix the policies found so far, and let the multipliers price the next."""

import math
from collections.abc import Iterator

import numpy as np

from dualcat.arrays import Array, largest
from dualcat.model.tables import one_hot
from dualcat.progress import tick
from dualcat.solvers.accuracy import SMALL_MODEL, reward_unit, rounding
from dualcat.solvers.certificate import Proposal
from dualcat.solvers.feasibility import MAX_COLUMNS, make_feasible
from dualcat.solvers.master import STRICT, Master, Mixture
from dualcat.solvers.plain import Greedy, optimise
from dualcat.solvers.pool import Column, column_of, policy_of, tabulate
from dualcat.solvers.problem import Problem
from dualcat.solvers.soft import Soft, soften

MAX_ATTEMPTS = 12


def respond(problem: Problem, prices: Array, accuracy: float, guess: Array | None) -> Greedy | Soft:
    """Return the best policy when the statistics have these prices and no limits."""
    rewards = problem.priced(prices)
    if problem.divergence:
        return soften(problem.mdp, rewards, problem.divergence, accuracy, guess)
    return optimise(problem.mdp, rewards, absolute=accuracy, guess=guess)


class Search:
    """Yields ever better proposals for a convex problem that has statistics."""

    def __init__(
        self, problem: Problem, tolerance: float, prices: Array | None, guess: Array | None
    ) -> None:
        self.problem, self.tolerance, self.master = problem, tolerance, Master(problem)
        self.is_small = problem.mdp.n_states <= SMALL_MODEL
        self.unit = reward_unit(problem.mdp)
        if prices is None:
            # A barrier's price is at least this, which it reaches with no time in danger.
            limits = self.master.limits
            prices = (
                limits.weights / np.where(limits.weights > 0, limits.limits, 1)
            ) @ limits.slopes
        self.latest = respond(problem, prices, 0.0 if self.is_small else 1e-2 * self.unit, guess)
        self.columns = [column_of(problem, self.latest.policy, 1e-9, None)]
        # The tolerance is relative to the final policy's values; `size` stands in for them.
        values_size = min(largest(self.latest.values), self.unit / problem.mdp.leak)
        self.least_size = 1e-2 * (self.unit if problem.divergence else values_size)
        self._resize(self.columns[0].gain)
        make_feasible(self.master, self.columns)

    def __iter__(self) -> Iterator[Proposal]:
        problem = self.problem
        is_smooth = bool(self.master.curve or problem.divergence)
        aim = self.tolerance * ((1e-2 if is_smooth else 1e-5) if self.is_small else 0.4)
        upper, gap, attempts = math.inf, self.size, 0
        for _ in range(MAX_COLUMNS):
            target = aim * self.size
            accuracy = max(target / 4, gap / 100)
            mixture = self._mix(self.columns, accuracy)
            prices, offset = mixture.limits.minorant(mixture.multipliers)
            self.latest = respond(
                problem, prices, accuracy * (not self.is_small), self.latest.values
            )
            twins = [old for old in self.columns if _is_same(old.policy, self.latest.policy)]
            if twins and problem.mdp.dynamics.bandwidth is not None:
                column = twins[0]
            else:
                column = self._column(self.latest.policy, prices, self.columns[-1], gap)
            bound, alone = self.latest.bound + offset, self._value(column)
            upper, lower = min(upper, bound), max(mixture.value, alone)
            gap = min(upper - lower, self.size)
            tick("mixture", gap)
            noise = 4 * rounding(problem.mdp, largest(self.latest.values))
            if bound - lower <= target + noise and self.latest.error <= target + noise:
                gains, statistics = tabulate([*self.columns, column])
                priced = gains - prices @ statistics
                is_stuck = priced[-1] <= priced[:-1].max() + noise / 4
                chosen = ([column], np.ones(1)) if alone >= bound - target - noise else None
                chosen = chosen or self._settle(mixture, column, bound - noise, is_stuck)
                if chosen:
                    yield self._proposal(mixture, column, *chosen)
                if chosen or is_stuck:
                    attempts, aim = attempts + 1, max(aim / 3, 1e-14)
                    if attempts == MAX_ATTEMPTS:
                        return
            self._drop_idle(mixture)
            self.columns = [old for old in self.columns if old not in twins] + [column]
            self._resize(lower)

    def _resize(self, objective: float) -> None:
        size = abs(objective) + self.problem.caution.weight if math.isfinite(objective) else 0.0
        self.size = max(size, self.least_size) or self.unit

    def _mix(self, columns: list[Column], accuracy: float) -> Mixture:
        return self.master.best(*tabulate(columns), self.size, accuracy)

    def _value(self, column: Column) -> float:
        return self.master.value(column.gain, column.statistics)

    def _column(self, policy: Array, prices: Array, near: Column, gap: float) -> Column:
        """Evaluate a policy closely enough that its priced gain is good to the tolerance."""
        if self.is_small:
            return column_of(self.problem, policy, 1e-13, near)
        leverage = self.unit / self.problem.mdp.leak + np.abs(prices) @ self.problem.sizes
        tolerance = min(1e-7, 0.1 * self.tolerance * self.size / (leverage + self.size))
        if self.problem.budgets:
            # A budget binds at a kink of the dual, which only the columns' last digits locate.
            tolerance = min(tolerance, max(1e-13, 1e-6 * gap / self.size))
        return column_of(self.problem, policy, tolerance, near)

    def _drop_idle(self, mixture: Mixture) -> None:
        """Forget old columns that the mixture does not use, to bound time and memory."""
        spare = len(self.columns) - 10 - 6 * len(self.problem.statistics)
        if spare > 5:
            inside = self.master.least_violation(tabulate(self.columns)[1])
            used = (mixture.shares > 0) | ((inside.shares > 1e-9) & (inside.value < math.inf))
            self.columns = [c for k, c in enumerate(self.columns) if k >= spare or used[k]]

    def _settle(
        self, mixture: Mixture, response: Column, bound: float, insist: bool
    ) -> tuple[list[Column], Array] | None:
        """Mend the mixture's policies to be optimal at its prices in every state, and mix anew."""
        mdp, allowed = self.problem.mdp, 0.5 * self.tolerance * self.size
        prices, _ = mixture.limits.minorant(mixture.multipliers)
        threshold = (allowed / 2 + rounding(mdp, largest(self.latest.values))) * mdp.leak
        ranked = np.argsort(-mixture.shares)[: None if self.is_small else 2 * len(prices) + 3]
        used = [(self.columns[k], mixture.shares[k]) for k in ranked if mixture.shares[k] > 0]
        strays = [self.latest.regret(column.policy) > threshold for column, _ in used]
        lost = kept = 0.0
        for (column, share), states in zip(used, strays, strict=True):
            differs = column.policy != response.policy if response.policy.ndim == 1 else ~states
            lost += share * (column.visits @ states)
            kept += share * (column.visits @ (differs & ~states))
        if (
            lost == 0
            and len(used) == np.count_nonzero(mixture.shares)
            and mixture.value >= bound - allowed
        ):
            return [column for column, _ in used], np.array([share for _, share in used])
        if lost > kept + 1e-7 and not insist:
            return None
        columns = [response]
        for (column, _), states in zip(used, strays, strict=True):
            if states.any():
                policy = _patched(column.policy, response.policy, states)
                column = self._column(policy, prices, column, 0.0)
            columns.append(column)
        if self.master.least_violation(tabulate(columns)[1]).value <= STRICT:
            return None
        settled = self._mix(columns, allowed / 100)
        return (columns, settled.shares) if settled.value >= bound - allowed else None

    def _proposal(
        self, mixture: Mixture, response: Column, columns: list[Column], shares: Array
    ) -> Proposal:
        policy, visits = columns[0].policy, columns[0].visits
        if columns != [response]:
            occupancy = np.zeros(self.problem.mdp.shape)
            for share, column in zip(shares, columns, strict=True):
                occupancy += (share * column.visits)[:, None] * one_hot(
                    column.policy, occupancy.shape[1]
                )
            policy, visits = policy_of(occupancy, response.policy), occupancy.sum(axis=1)
        return Proposal(policy, self.latest.values, mixture.limits, mixture.multipliers, visits)


def _is_same(policy: Array, other: Array) -> bool:
    return policy.shape == other.shape and not np.count_nonzero(policy != other)


def _patched(policy: Array, other: Array, states: Array) -> Array:
    """Return `policy`, but `other` in these states."""
    if other.ndim == 1:
        return np.where(states, other, policy)
    return np.where(states[:, None], other, one_hot(policy, other.shape[1]))
