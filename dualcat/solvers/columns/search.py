"""The oracle by column generation, in which each round's pricing is a full solve."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from dualcat.arrays import Array, largest
from dualcat.evaluation.accuracy import OUTLYING, rounding
from dualcat.evaluation.chain.discounted import FINEST
from dualcat.model.tables import policy_of
from dualcat.solvers.certificate import Proposal
from dualcat.solvers.columns.feasibility import make_feasible
from dualcat.solvers.columns.generation import ColumnGeneration
from dualcat.solvers.columns.pool import Column, Mixture
from dualcat.solvers.columns.repair import repair
from dualcat.solvers.criteria.criterion import SMALL_MODEL
from dualcat.solvers.criteria.discounted.policy_iteration import Greedy, optimise
from dualcat.solvers.interior.newton import Soft, soften
from dualcat.solvers.problem import FEW_STATISTICS, Problem

if TYPE_CHECKING:
    from dualcat.solvers.columns.curves import Curves

MAX_ATTEMPTS = 20
MAX_REPAIRS = 40
SMOOTHING = 0.8
"""The weight of the best prices so far, when the master's are smoothed (Wentges' method)."""
ROUGH = 1e-2
"""The accuracy of the first response, and the least size of an objective, as shares of a reward."""
REFINED = 10.0
"""The rounding in a refined response is that of values this many times the start's."""


class Search(ColumnGeneration):
    """Proposes ever better answers to a convex problem that has statistics.

    Attributes:
        response: The best policy at the latest prices.
        newest: Its column.
        aim: The gap to reach before the next proposal, as a share of the pool's `size`.
        gap: The gap so far.
        fineness: Shrinks the columns' errors after each proposal that fails.
    """

    stage = "mixture"

    def __init__(
        self, problem: Problem, tolerance: float, guess: Array | None, curves: Curves | None
    ) -> None:
        super().__init__(problem, 1.0, curves)
        mdp, self.tolerance, self.fineness = problem.mdp, tolerance, 1.0
        self.is_small = mdp.n_states <= SMALL_MODEL
        is_smooth = self.master.curves or problem.soft
        self.aim = tolerance * ((1e-2 if is_smooth else 1e-5) if self.is_small else 0.4)
        self.prices, rough = self.master.limits.least_prices(), ROUGH * (not self.is_small)
        self.response = first = self._respond(guess, rough * problem.caution.unit, rough * mdp.leak)
        # An offset or an outlier enlarges the objective, but not what the tolerance refers to.
        is_even = first.size == largest(first.values)
        self.most_size = math.inf if is_even else first.size + problem.caution.unit
        usual = problem.unit if problem.soft else problem.unit / mdp.leak
        self.least_size = ROUGH * min(first.size or problem.unit, usual)
        self.pool.size = first.size + problem.caution.unit or problem.unit
        self.newest = self.pool.evaluate(first.policy, 1e-9)
        self.pool.columns.append(self.newest)
        self._resize(self.newest.gain)
        make_feasible(self.master, self.pool)
        self.gap, self._rounds = self.pool.size, 0
        self._best_prices: tuple[Array, float] = self.prices, 0.0

    def mix(self) -> Mixture:
        self.accuracy = max(self.aim * self.pool.size / 4, self.gap / 100)
        return self.master.best(self.pool.columns, self.pool.size, self.accuracy)

    def price(self, mixture: Mixture) -> float:
        self.prices, offset = mixture.limits.minorant(mixture.multipliers)
        # The master's prices swing widely, so until the end they are averaged with the best so far.
        self.is_smoothed = self._smooths(mixture)
        if self.is_smoothed:
            self.prices = self.prices + SMOOTHING * (self._best_prices[0] - self.prices)
            offset += SMOOTHING * (self._best_prices[1] - offset)
        self.response = self._respond(self.response.values, self.accuracy * (not self.is_small))
        policy = self.response.policy
        key = policy.tobytes()
        self.twins = [old for old in self.pool.columns if old.policy.tobytes() == key]
        if self.twins and self.problem.mdp.dynamics.bandwidth is not None:
            self.newest = self.twins[0]
        else:
            self.newest = self._evaluate(policy, self.pool.columns[-1], self.gap)
        if (bound := self.response.bound + offset) < self.upper:
            self._best_prices = self.prices, offset
        return bound

    def extend(self, mixture: Mixture) -> None:
        kept = [old for old in self.worth_keeping(mixture) if old not in self.twins]
        self.pool.columns = [*kept, self.newest]

    def proposals(self) -> Iterator[Proposal]:
        """Yield a proposal whenever the gap looks small enough."""
        attempts = failed = 0
        for mixture, bound in self.rounds():
            target, response, newest = self.aim * self.pool.size, self.response, self.newest
            alone = self.master.value(newest.gain, newest.statistics)
            lower = max(mixture.value, alone)
            previous, self.gap = self.gap, min(self.upper - lower, self.pool.size)
            if (felt := largest(response.values)) > OUTLYING * abs(bound):
                # Beside an outlier, the other values are refined to digits of their own.
                felt = min(felt, REFINED * (response.size + abs(response.bound)))
            noise = 4 * rounding(self.problem.mdp, felt)
            is_near = max(bound - lower, response.error) <= target + noise and not self.is_smoothed
            answer, is_stuck = None, False
            if is_near and alone >= bound - target - noise:
                answer = replace(mixture, columns=[newest], shares=np.ones(1))
            elif is_near or (self.gap >= previous and not self.is_smoothed):
                is_stuck = self._adds_nothing(noise)
                if is_near or is_stuck:
                    answer = self._repaired(mixture, bound - noise, insist=is_stuck)
                    failed += answer is None
                    # A cone program's prices may never be exact enough for every state.
                    answer = answer or (
                        mixture if self.master.curves and failed > MAX_REPAIRS else None
                    )
            if answer:
                yield self._proposal(answer)
                self._sharpen(mixture)
            if answer or is_stuck:
                attempts, self.gap = attempts + 1, min(self.gap, target)
                self.aim = max(self.aim / 3, 1e-14)
            if attempts == MAX_ATTEMPTS:
                break
            if attempts and not self.problem.soft:
                self._rebase()
            self._resize(lower)
        # The certificate will say how near this came.
        yield self._proposal(mixture)

    def _smooths(self, mixture: Mixture) -> bool:
        is_far = self.upper - mixture.value > 10 * self.aim * self.pool.size
        # Now and then the master's own prices show whether any column can still improve it.
        self._rounds += 1
        is_many = self.master.curves is not None and len(self.prices) > FEW_STATISTICS
        return is_far and is_many and self._rounds % 10 != 1

    def _respond(
        self, guess: Array | None, accuracy: float, relative: float = 0.0
    ) -> Greedy | Soft:
        """Return the best policy when the statistics have their latest prices and no limits."""
        problem, rewards = self.problem, self.problem.priced(self.prices)
        if problem.soft:
            return soften(problem.mdp, rewards, problem.soft, accuracy, guess)
        absolute = accuracy * (problem.mdp.leak if relative else 1.0)
        return optimise(problem.mdp, rewards, relative=relative, absolute=absolute, guess=guess)

    @property
    def _leverage(self) -> float:
        return float(np.abs(self.prices) @ self.problem.sizes)

    def _resize(self, objective: float) -> None:
        size = abs(objective) + self.problem.caution.unit if math.isfinite(objective) else 0.0
        if size > self.most_size:
            size = min(size, self.most_size + self._leverage)
        self.pool.size = max(size, self.least_size)

    def _evaluate(self, policy: Array, near: Column, gap: float = 0.0) -> Column:
        """Evaluate a policy closely enough that its priced gain is good to the tolerance."""
        problem, size, tolerance = self.problem, self.pool.size, FINEST
        if not self.is_small:
            leverage = min(problem.unit / problem.mdp.leak, OUTLYING * size)
            leverage += self._leverage
            tolerance = min(1e-7, 0.1 * self.tolerance * size / (leverage + size))
            if problem.budgets or self.master.curves or gap <= 0:
                # The optimum is then at a kink of the dual, which only the last digits locate.
                tolerance = min(tolerance, max(FINEST, 1e-6 * gap / size))
        return self.pool.evaluate(policy, tolerance * self.fineness, near)

    def _sharpen(self, mixture: Mixture) -> None:
        """Evaluate the mixed columns further, since their errors may be why a proposal failed."""
        if self.fineness > 1e-4:
            self.master.retreat(self.pool.columns)
        self.fineness = max(self.fineness / 100, 1e-8)
        if self.problem.mdp.dynamics.bandwidth is None and self.fineness > 1e-8:
            for place in np.flatnonzero(mixture.shares):
                old = self.pool.columns[place]
                if old not in self.twins:
                    self.pool.columns[place] = self._evaluate(old.policy, old)
            self.newest = self._evaluate(self.newest.policy, self.newest)

    def _adds_nothing(self, noise: float) -> bool:
        def priced(column: Column) -> float:
            return column.gain - float(self.prices @ column.statistics)

        return priced(self.newest) <= max(map(priced, self.pool.columns)) + noise / 4

    def _repaired(self, mixture: Mixture, bound: float, insist: bool) -> Mixture | None:
        if not self.is_small:
            mixture = mixture.only(np.argsort(-mixture.shares)[: 2 * len(self.prices) + 3])
        allowed = 0.5 * self.tolerance * self.pool.size
        limits = bound, allowed, self.pool.size
        return repair(
            self.master, mixture, self.response, self.newest, self._evaluate, *limits, insist
        )

    def _proposal(self, mixture: Mixture) -> Proposal:
        minorant = mixture.limits.on_pairs(self.problem, mixture.multipliers)
        response = self.response
        if len(mixture.columns) == 1 and mixture.columns[0] is self.newest:
            return Proposal(response.policy, response.values, minorant, self.newest.visits)
        occupancy = mixture.occupancy(self.problem.mdp.n_actions)
        policy = policy_of(occupancy, response.policy)
        return Proposal(policy, response.values, minorant, occupancy.sum(axis=1))

    def _rebase(self) -> None:
        """Take each gain from its regrets, so that the columns' errors cancel where they agree."""
        mdp = self.problem.mdp
        best = float(mdp.start @ self.response.values)

        def rebased(old: Column) -> Column:
            lost = old.visits @ self.response.regret(old.policy) / mdp.leak
            return replace(old, gain=best + float(self.prices @ old.statistics - lost))

        self.newest = rebased(self.newest)
        self.pool.columns = [
            old if old in self.twins else rebased(old) for old in self.pool.columns
        ]
