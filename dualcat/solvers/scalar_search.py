"""The variance oracle, by branch and bound over the mean.

The variance is min over m of E(r − m)², so the optimum is max over m of G(m), the convex oracle for
the reward r − c·h·E(r − m)². G(m) + c·m² is convex, so chords bound it from above.
"""

import heapq
import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dualcat.arrays import Array, largest
from dualcat.cautions.terms import BoundCaution
from dualcat.cautions.variance import VarianceTerm
from dualcat.evaluation.evaluate import evaluate_bound
from dualcat.model.mdp import MDP
from dualcat.progress import tick
from dualcat.solvers.accuracy import aim, reward_unit, rounding
from dualcat.solvers.certificate import Certificate, value_error
from dualcat.solvers.problem import Problem
from dualcat.solvers.structured import unmet

MAX_SPLITS = 500

ConvexSolver = Callable[[Problem, float, Array | None], Certificate]


def split_variance(caution: BoundCaution) -> tuple[float, BoundCaution]:
    """Return the variance's weight, and the convex rest of the caution."""
    rest = tuple(term for term in caution.terms if not isinstance(term, VarianceTerm))
    weight = sum(term.weight for term in caution.terms if isinstance(term, VarianceTerm))
    return (weight, replace(caution, terms=rest)) if weight else (0.0, caution)


def solve_any(problem: Problem, tolerance: float, solve_convex: ConvexSolver) -> Certificate:
    """Solve a problem that may hold a variance, given a solver for those that do not."""
    weight, rest = split_variance(problem.caution)
    if not weight:
        return solve_convex(problem, tolerance, None)
    # The inner problems' values can be far larger than the answer's, to which the tolerance refers.
    for share in (0.2, 1e-3, 1e-6):
        search = _Search(problem, weight, rest, share * tolerance, solve_convex)
        certificate = search.run(aim(problem.mdp, tolerance))
        if certificate.meets(tolerance):
            return certificate
    raise unmet(certificate, tolerance)


class _Trial(NamedTuple):
    """The inner solve at one m, a lower bound on its policy's objective, and that policy's mean."""

    lower: float
    tried: float
    mean: float
    inner: Certificate


class _Search:
    def __init__(
        self,
        problem: Problem,
        weight: float,
        rest: BoundCaution,
        tolerance: float,
        solve_convex: ConvexSolver,
    ) -> None:
        self.problem, self.weight, self.rest = problem, weight, rest
        self.tolerance, self.solve_convex = tolerance, solve_convex
        self.uppers: dict[float, float] = {}
        self.best: _Trial | None = None
        self.is_proved = True

    def run(self, relative: float) -> Certificate:
        mdp = self.problem.mdp
        means = mdp.rewards[mdp.allowed]
        low, high = float(means.min()), float(means.max())
        self._try(high)
        low = min(max(low, self._least_mean(low)), high)
        self._try(low)
        intervals = [self._interval(low, high)]
        for _ in range(MAX_SPLITS):
            assert self.best
            lower, inner = self.best.lower, self.best.inner
            negated, low, peak, high = intervals[0]
            slack = relative * (abs(lower) + self.problem.caution.weight) + 2 * inner.gap
            if -negated <= lower + slack or not low < peak < high:
                break
            tick("variance", -negated - lower)
            self._try(peak)
            heapq.heapreplace(intervals, self._interval(low, peak))
            heapq.heappush(intervals, self._interval(peak, high))
        inner = self._settle()
        evaluation = evaluate_bound(
            mdp,
            inner.evaluation.policy,
            self.problem.caution,
            tolerance=relative / 5,
            occupancy=inner.evaluation.occupancy,
        )
        size = largest(evaluation.values) + self.problem.caution.weight
        noise = rounding(mdp, size)
        gap = max(-intervals[0][0] - evaluation.objective, 0.0) + value_error(evaluation) + noise
        floor = 4 * (inner.floor + noise)
        return replace(
            inner, evaluation=evaluation, gap=gap, floor=floor, size=size, is_proved=self.is_proved
        )

    def _least_mean(self, low: float) -> float:
        """Return a mean below which a policy earns too little, whatever it saves in caution."""
        assert self.best
        mdp, saving = self.problem.mdp, 0.0
        if self.rest:
            # It costs a solve, which pays only where huge penalties stretch the range.
            if low > -1e3 * reward_unit(mdp, self.rest.weight):
                return low
            unpaid = replace(
                self.problem, mdp=mdp.with_rewards(np.zeros(mdp.shape)), caution=self.rest
            )
            most = self.solve_convex(unpaid, self.tolerance, None)
            saving = most.evaluation.objective + most.gap
            self.is_proved &= most.is_proved
        return mdp.leak * (self.best.lower - saving)

    def _settle(self) -> Certificate:
        """Move m to the best policy's own mean, so that its multipliers price the true gradient."""
        for _ in range(MAX_SPLITS):
            assert self.best
            _, tried, mean, inner = self.best
            if (
                abs(mean - tried)
                <= self.tolerance * 1e-3 * (abs(mean) + math.sqrt(self.problem.mdp.leak))
                or mean in self.uppers
            ):
                break
            self._try(mean, preferred=True)
        return inner

    def _try(self, mean: float, preferred: bool = False) -> None:
        mdp = self.problem.mdp
        if mean in self.uppers:
            return
        guess = self.best.inner.duals if self.best else None
        inner_problem = replace(self.problem, mdp=about(mdp, self.weight, mean), caution=self.rest)
        inner = self.solve_convex(inner_problem, self.tolerance, guess)
        self.is_proved &= inner.is_proved
        self.uppers[mean] = inner.evaluation.objective + inner.gap
        own = float(inner.evaluation.occupancy.ravel() @ mdp.rewards.ravel())
        # E(r − m)² exceeds the variance by the squared distance of m from the policy's mean.
        lower = inner.evaluation.objective
        lower += self.weight * (own - mean) ** 2 - inner.gap
        if self.best is None or lower > self.best.lower - 2 * inner.gap * preferred:
            self.best = _Trial(lower, mean, own, inner)

    def _interval(self, low: float, high: float) -> tuple[float, float, float, float]:
        """Return minus the bound on G over an interval, its ends, and between them its peak."""
        left, right = self.uppers[low], self.uppers[high]
        bulge = self.weight * (high - low) ** 2
        rise = bulge - abs(right - left)
        if rise <= 0:
            return -max(left, right), low, low, high
        inward = (high - low) * rise / (2 * bulge)
        peak = high - inward if right >= left else low + inward
        return -(max(left, right) + rise**2 / (4 * bulge)), low, peak, high


def about(mdp: MDP, weight: float, mean: float) -> MDP:
    """Return the task whose reward pays for the squared distance of each step's from `mean`."""
    squares = mdp.reward_variances + (mdp.rewards - mean) ** 2
    return mdp.with_rewards(mdp.rewards - weight * mdp.leak * squares)
