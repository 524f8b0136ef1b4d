"""Branch and bound over one number, and with it the oracle for a concave term such as the variance.

The variance is the least E(r − m)² over m, so the optimum is the largest G(m), the convex oracle
for the reward r − c·h·E(r − m)². G(m) + c·m² is convex, so chords bound it from above.
"""

import heapq
import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import NamedTuple

from dualcat.arrays import EPSILON, Array
from dualcat.cautions.terms import Envelope
from dualcat.evaluation.accuracy import OUTLYING
from dualcat.progress import tick
from dualcat.solvers.criteria.criterion import aim
from dualcat.solvers.problem import Problem
from dualcat.solvers.solution import Scale, Solution, unmet

MAX_SPLITS = 500
INNER_SHARES = (0.2, 1e-3, 1e-6)
"""The inner problems' tolerances to try, since their values can far exceed the answer's."""

ConvexSolver = Callable[[Problem, float, Array | None], Solution]


def peak_between(
    low: float, left: float, high: float, right: float, weight: float
) -> tuple[float, float]:
    """Bound G between `low` and `high`, given bounds at both; also return where the bound peaks."""
    bulge = weight * (high - low) ** 2
    rise = bulge - abs(right - left) + 4 * EPSILON * (bulge + abs(left) + abs(right))
    if not rise > 0 or not bulge:
        return max(left, right), low
    inward = (high - low) * min(rise / (2 * bulge), 0.5)
    top = max(left, right) + min(rise**2 / (4 * bulge), bulge / 4)
    return top, high - inward if right >= left else low + inward


class Interval(NamedTuple):
    """A part of the range, with a bound `top` on the function there, and the point to try next."""

    top: float
    low: float
    peak: float
    high: float


def branch_and_bound(
    whole: Interval,
    split: Callable[[Interval], Iterable[Interval]],
    enough: Callable[[], float],
    stage: str,
) -> float:
    """Return a bound on a function's maximum, by splitting the interval with the highest bound.

    Args:
        whole: The range to search.
        split: Tries an interval's peak, and returns the intervals on each side of it.
        enough: Gives the bound at which to stop: the best value so far, plus what is tolerated.
        stage: What a progress bar calls the search.
    """
    heap = [(-whole.top, whole)]
    for _ in range(MAX_SPLITS):
        top, low, peak, high = highest = heap[0][1]
        if (excess := top - enough()) <= 0 or not low < peak < high:
            break
        tick(stage, excess)
        heapq.heappop(heap)
        for part in split(highest):
            heapq.heappush(heap, (-part.top, part))
    return heap[0][1].top


class Trial(NamedTuple):
    """The inner solve at one m, a lower bound on its policy's objective, and its own m."""

    lower: float
    parameter: float
    own: float
    inner: Solution


class VarianceSearch:
    """One search over m, with inner solves to one tolerance. `solve_any` runs it."""

    def __init__(self, problem: Problem, term: Envelope, tolerance: float, solve: ConvexSolver):
        self.problem, self.term, self.tolerance, self.solve = problem, term, tolerance, solve
        self.rest = problem.caution.without([term])
        self.uppers: dict[float, float] = {}
        self.upper = math.inf
        self.best: Trial | None = None

    @classmethod
    def solve_any(
        cls,
        problem: Problem,
        tolerance: float,
        solve: ConvexSolver,
        last: ConvexSolver | None = None,
    ) -> Solution:
        """Solve a problem that need not be convex, given a solver for those that are.

        The answer is the policy of the `last` solver if one is given, whatever its gap.
        """
        if (term := problem.caution.envelope) is None:
            return (last or solve)(problem, tolerance, None)
        for share in INNER_SHARES:
            search = cls(problem, term, share * tolerance, solve)
            best = search.run(aim(problem.mdp, tolerance))
            solution = search.solution(best.parameter, best.inner, tolerance)
            if solution.meets(tolerance):
                if last:
                    inner = last(search.at(best.parameter), tolerance, None)
                    return search.solution(best.parameter, inner, tolerance)
                return solution
        raise unmet(solution, tolerance)

    def at(self, parameter: float) -> Problem:
        """Return the convex problem at one m."""
        return self.problem.charged(self.term.costs(parameter), self.rest)

    def run(self, relative: float) -> Trial:
        """Split the range of m until no part of it can beat the best trial."""
        mdp = self.problem.mdp
        means = mdp.rewards[mdp.allowed]
        best = self._try(high := float(means.max()))
        self._try(low := min(self._least_parameter(float(means.min()), best), high))

        def split(part: Interval) -> list[Interval]:
            self._try(part.peak)
            return [self._interval(part.low, part.peak), self._interval(part.peak, part.high)]

        def enough() -> float:
            best = self._centred(roughly=True)
            return best.lower + relative * best.inner._gap_scale.size + 2 * best.inner.error

        self.upper = branch_and_bound(self._interval(low, high), split, enough, "variance")
        return self._centred(roughly=False)

    def solution(self, parameter: float, inner: Solution, tolerance: float) -> Solution:
        """Return the evaluation of an inner solve's policy, with the search's bound."""
        visits = inner.occupancy.sum(axis=1)
        found = self.problem.criterion.evaluate(
            inner._choices, self.problem.caution, tolerance, visits=visits
        )
        # The inner solve proves that the policy earns this much, without reading the variance.
        shift = self.term.weight * (self.term.best(found.occupancy) - parameter) ** 2
        doubt = max(found.objective - (inner.objective + shift), 0.0) + inner.error
        if inner.error < math.inf:
            error = self.problem.criterion.error_in(found.occupancy)
            doubt = min(doubt, found.error + self.problem.caution.doubt(found.occupancy, error))
        size = found._gap_scale.size + self.rest.unit + self.term.value(found.occupancy)
        floor = 4 * (inner._gap_scale.floor + found._gap_scale.floor)
        return replace(
            inner,
            **{name: getattr(found, name) for name in ("mdp", "values", "caution", "_q")},
            _occupancy=found.occupancy,
            _costs=self.term.costs(parameter) + (0 if inner._costs is None else inner._costs),
            gap=max(self.upper - found.objective, 0.0) + doubt,
            _gap_scale=Scale(size, floor),
        )

    def _least_parameter(self, low: float, best: Trial) -> float:
        """Return a mean below which a policy earns too little, whatever it saves in caution."""
        mdp, saving = self.problem.mdp, 0.0
        if self.rest:
            # It costs a solve, which pays only where huge penalties stretch the range.
            if low > -OUTLYING * self.problem.unit:
                return low
            unpaid = self.problem.charged(mdp.rewards / mdp.leak, self.rest)
            saving = self.solve(unpaid, self.tolerance, None).upper
        return max(low, mdp.leak * (best.lower - saving))

    def _centred(self, roughly: bool) -> Trial:
        """Move m to the best policy's own mean, so that its multipliers price the true gradient.

        `roughly` does so only while the distance swamps the objective, and with it its digits.
        """
        for _ in range(MAX_SPLITS):
            assert self.best
            lower, parameter, own, inner = self.best
            excess = self.term.weight * (own - parameter) ** 2
            scale = abs(lower + inner.error) + self.rest.unit
            enough = OUTLYING * scale if roughly else (1e-3 * self.tolerance) ** 2 * scale
            if excess <= enough or own in self.uppers:
                break
            self._try(own, is_preferred=True)
        assert self.best
        return self.best

    def _try(self, parameter: float, is_preferred: bool = False) -> Trial:
        if parameter not in self.uppers or self.best is None:
            guess = self.best.inner.duals if self.best else None
            inner = self.solve(self.at(parameter), self.tolerance, guess)
            gap, own = inner.error, self.term.best(inner.occupancy)
            self.uppers[parameter] = inner.upper
            # E(r − m)² exceeds the variance by the squared distance of m from the policy's mean.
            lower = inner.objective + self.term.weight * (own - parameter) ** 2 * (1 - 1e-9) - gap
            if self.best is None or lower > self.best.lower - 2 * gap * is_preferred:
                self.best = Trial(lower, parameter, own, inner)
        return self.best

    def _interval(self, low: float, high: float) -> Interval:
        top, peak = peak_between(low, self.uppers[low], high, self.uppers[high], self.term.weight)
        return Interval(top, low, peak, high)
