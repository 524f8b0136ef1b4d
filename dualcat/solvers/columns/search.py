"""Column generation: mix the policies found so far, and let the multipliers price the next."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from dualcat.arrays import Array, largest
from dualcat.progress import tick
from dualcat.solvers.accuracy import SMALL_MODEL, rounding
from dualcat.solvers.certificate import Proposal
from dualcat.solvers.columns.feasibility import MAX_COLUMNS, make_feasible
from dualcat.solvers.columns.master import Master, Mixture
from dualcat.solvers.columns.pool import Column, column_of, tabulate
from dualcat.solvers.columns.repair import Blend, settle
from dualcat.solvers.criteria.discounted.policy_iteration import Greedy, optimise
from dualcat.solvers.interior.newton import Soft, soften
from dualcat.solvers.problem import Problem

MAX_ATTEMPTS = 20


def respond(problem: Problem, prices: Array, accuracy: float, guess: Array | None) -> Greedy | Soft:
    """Return the best policy when the statistics have these prices and no limits."""
    rewards = problem.priced(prices)
    if problem.divergence:
        return soften(problem.mdp, rewards, problem.divergence, accuracy, guess)
    return optimise(problem.mdp, rewards, absolute=accuracy, guess=guess)


class Search:
    """Yields ever better proposals for a convex problem that has statistics.

    Attributes:
        response: The best policy at the latest prices.
        size: Stands in for the final policy's values, to which the tolerance is relative.
    """

    def __init__(
        self, problem: Problem, tolerance: float, prices: Array | None, guess: Array | None
    ) -> None:
        self.problem, self.tolerance, self.master = problem, tolerance, Master(problem)
        self.is_small = problem.mdp.n_states <= SMALL_MODEL
        prices = self.master.limits.least_prices() if prices is None else prices
        self.response = respond(
            problem, prices, 0.0 if self.is_small else 1e-2 * self.problem.unit, guess
        )
        self.columns = [column_of(problem, self.response.policy, 1e-9, None)]
        values_size = min(largest(self.response.values), self.problem.unit / problem.mdp.leak)
        self.least_size = 1e-2 * (self.problem.unit if problem.divergence else values_size)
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
            mixture = self.master.best(*tabulate(self.columns), self.size, accuracy)
            prices, offset = mixture.limits.minorant(mixture.multipliers)
            accuracy *= not self.is_small
            self.response = respond(problem, prices, accuracy, self.response.values)
            column, twins = self._responding_column(prices, gap)
            bound = self.response.bound + offset
            alone = self.master.value(column.gain, column.statistics)
            upper, lower = min(upper, bound), max(mixture.value, alone)
            previous, gap = gap, min(upper - lower, self.size)
            tick("mixture", gap)

            noise = 4 * rounding(problem.mdp, largest(self.response.values))
            is_near = max(bound - lower, self.response.error) <= target + noise
            blend, is_stuck = None, False
            if is_near and alone >= bound - target - noise:
                blend = Blend([column], np.ones(1))
            elif is_near or gap >= previous:
                is_stuck = self._adds_nothing(column, prices, noise)
                if is_near or is_stuck:
                    blend = self._settle(mixture, prices, column, bound - noise, insist=is_stuck)
            if blend:
                yield self._proposal(mixture, blend)
            if blend or is_stuck:
                attempts, aim, gap = attempts + 1, max(aim / 3, 1e-14), min(gap, target)
            if attempts == MAX_ATTEMPTS:
                break
            last = mixture, Blend(self.columns, mixture.shares)
            self.columns = [old for old in self._in_use(mixture) if old not in twins] + [column]
            if attempts and not problem.divergence:
                self._rebase(prices)
            self._resize(lower)
        # The certificate will say how near this came.
        yield self._proposal(*last)

    def _resize(self, objective: float) -> None:
        size = abs(objective) + self.problem.caution.weight if math.isfinite(objective) else 0.0
        self.size = max(size, self.least_size) or self.problem.unit

    def _responding_column(self, prices: Array, gap: float) -> tuple[Column, list[Column]]:
        """Return the response as a column, and the old columns that have its policy."""
        policy = self.response.policy
        twins = [
            old
            for old in self.columns
            if old.policy.shape == policy.shape and not np.count_nonzero(old.policy != policy)
        ]
        if twins and self.problem.mdp.dynamics.bandwidth is not None:
            return twins[0], twins
        return self._evaluate(prices, gap, policy, self.columns[-1]), twins

    def _evaluate(self, prices: Array, gap: float, policy: Array, near: Column) -> Column:
        """Evaluate a policy closely enough that its priced gain is good to the tolerance."""
        if self.is_small:
            return column_of(self.problem, policy, 1e-13, near)
        leverage = self.problem.unit / self.problem.mdp.leak + np.abs(prices) @ self.problem.sizes
        tolerance = min(1e-7, 0.1 * self.tolerance * self.size / (leverage + self.size))
        if self.problem.budgets or gap <= 0:
            # The optimum is then at a kink of the dual, which only the last digits locate.
            tolerance = min(tolerance, max(1e-13, 1e-6 * gap / self.size))
        return column_of(self.problem, policy, tolerance, near)

    def _adds_nothing(self, column: Column, prices: Array, noise: float) -> bool:
        def priced(column: Column) -> float:
            return column.gain - float(prices @ column.statistics)

        return priced(column) <= max(map(priced, self.columns)) + noise / 4

    def _settle(
        self, mixture: Mixture, prices: Array, column: Column, bound: float, insist: bool
    ) -> Blend | None:
        blend = Blend(self.columns, mixture.shares)
        if not self.is_small:
            blend = blend.largest(2 * len(prices) + 3)
        evaluate = partial(self._evaluate, prices, 0.0)
        limits = bound, 0.5 * self.tolerance * self.size, self.size
        return settle(self.master, blend, self.response, column, evaluate, *limits, insist)

    def _proposal(self, mixture: Mixture, blend: Blend) -> Proposal:
        policy, visits = blend.policy(self.response.policy, self.problem.mdp.shape)
        return Proposal(policy, self.response.values, mixture.limits, mixture.multipliers, visits)

    def _in_use(self, mixture: Mixture) -> list[Column]:
        """Return the columns less old ones that nothing needs, to bound time and memory."""
        spare = len(self.columns) - 10 - 6 * len(self.problem.statistics)
        if spare <= 5:
            return self.columns
        inside = self.master.least_violation(tabulate(self.columns)[1])
        used = (mixture.shares > 0) | ((inside.shares > 1e-9) & (inside.value < math.inf))
        return [column for k, column in enumerate(self.columns) if k >= spare or used[k]]

    def _rebase(self, prices: Array) -> None:
        """Take each gain from its regrets, so that the columns' errors cancel where they agree."""
        mdp = self.problem.mdp
        best = float(mdp.start @ self.response.values)
        for k, old in enumerate(self.columns):
            lost = old.visits @ self.response.regret(old.policy) / mdp.leak
            self.columns[k] = replace(old, gain=best + float(prices @ old.statistics - lost))
