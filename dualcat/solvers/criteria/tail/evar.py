"""The best EVaR, which is the largest f(τ) = U*(−1/τ) + τ·log α over τ > 0.

U*(β) is the best entropic utility. f need not be concave, so τ is found by branch and bound. Each
entropic solve also holds nature's worst choice still, which gives a convex function that touches f
there and lies above it everywhere. Its chords to the ends of the interval are the bounds.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dualcat.arrays import EPSILON, Array, frozen, largest
from dualcat.errors import ModelError
from dualcat.evaluation.accuracy import digits
from dualcat.evaluation.memory.controller import Controller
from dualcat.evaluation.memory.memory import Memory
from dualcat.evaluation.memory.run import Run
from dualcat.evaluation.utility import fading_betas
from dualcat.kernels.risk import bound_utility
from dualcat.model.mdp import MDP, paid_on_outcomes
from dualcat.progress import tick
from dualcat.solvers.criteria.discounted.policy_iteration import optimise
from dualcat.solvers.criteria.entropic import MAX_VALUES, induct
from dualcat.solvers.criteria.horizon import Horizon
from dualcat.solvers.criteria.tail.solution import TailSolution
from dualcat.solvers.scalar_search import Interval, branch_and_bound
from dualcat.solvers.solution import Scale

SHARE = 0.01
"""The share of the tolerance that ending the clock may cost, as may stopping short of τ = 0."""
NOISE = 1e-12
"""The share of the largest return below which a gap counts as rounding."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class EVaRSolution(TailSolution):
    """The best EVaR. Without a horizon, its controller is risk-neutral once its clock has run out.

    Attributes:
        beta: The β ≤ 0 of the entropic utility for which the policy is optimal. It is 0 at a level
            of 1, and huge where the EVaR is the worst case.
        solves: The entropic solves that it took, with the one that evaluates the policy afresh.
    """

    beta: float
    solves: int
    _utilities: Array
    _headline = ("objective", "level", "beta", "expected_return", "gap", "solver")


class _Trial(NamedTuple):
    """A lower bound on f at −1/β, and the actions `(T, S)` that attain it."""

    lower: float
    beta: float
    actions: Array


def best_evar(mdp: MDP, level: float, horizon: int | None, tolerance: float) -> EVaRSolution:
    """Return a controller whose EVaR is near the best; its gap may miss the tolerance."""
    search = _Search(mdp, level, horizon, tolerance)
    upper, (_, beta, actions) = search.run(), search.best
    controller = Controller(mdp.shape, Memory(), frozen(actions), search.then)
    utilities, lower = search.terminal[None], search.mean - search.error
    if len(actions):
        found = induct(mdp, beta, len(actions), frozen(actions), False, search.terminal)
        utilities, lower = np.vstack([found.values, utilities]), found.objective - found.error
    lower -= search.cut_off(beta, len(actions)) + (math.log(level) / beta if beta else 0.0)
    own = {"level": level, "horizon": horizon, "beta": beta, "solves": search.solves + 1}
    return EVaRSolution.of(
        Run(mdp, controller), lower, upper, search.scale(), _utilities=frozen(utilities), **own
    )


class _Search:
    """The search over τ, which starts from the risk-neutral optimum.

    Attributes:
        terminal: The values `(S,)` after the clock, within `error` of those of the actions `then`.
        mean: The best expected return, within `error`.
        span: The range of all possible returns.
        lines: For each interval, the values at its two ends of each chord that lies above f there.
    """

    def __init__(self, mdp: MDP, level: float, horizon: int | None, tolerance: float) -> None:
        self.mdp, self.horizon, self.tolerance = mdp, horizon, tolerance
        self.price, self.paid, self.solves = -math.log(level), paid_on_outcomes(mdp), 0
        self.terminal, self.then = frozen(np.zeros(mdp.n_states)), None
        if horizon:
            timed = (criterion := Horizon(mdp, horizon, self.terminal)).respond(0.0, None, None)
            self.steps, self.mean, self.error = criterion.duration, timed.objective, timed.error
            self.best = _Trial(-math.inf, 0.0, timed.actions)
        else:
            best = optimise(mdp, mdp.restrict(mdp.rewards))
            self.terminal, self.then, self.error = best.values, best.policy, best.error
            self.steps, self.mean = 1 / mdp.leak, float(mdp.start @ best.values)
            self.best = _Trial(-math.inf, 0.0, np.empty((0, mdp.n_states), np.int32))
        possible = self.paid[mdp.allowed.ravel()[mdp.dynamics.pairs]]
        self.span, self.top = np.ptp(possible) * self.steps, largest(possible) * self.steps
        self.lines: dict[tuple[float, float], list[tuple[float, float]]] = {}

    def scale(self) -> Scale:
        """Return the size of the mean and the EVaR, or the range of the returns if that is less."""
        lower = self.best.lower if self.best.beta else self.mean
        size = min(max(abs(self.mean), abs(lower)), self.span)
        return Scale(size, NOISE * self.top + 16 * (self._rounding(self.top) + self.error))

    def run(self) -> float:
        """Find the `best` trial, and return an upper bound on the optimum."""
        ceiling = self.mean + self.error + self._rounding(self.top)
        if not self.price or self.span <= self.scale().floor / 2:
            return ceiling
        # No utility exceeds the mean, so beyond this τ, f is below the least possible return.
        high = self.span / self.price
        self.lines[0.0, high] = [(ceiling, ceiling - self.span)]
        first = min(self.span / math.sqrt(8 * self.price * self.steps), high / 2)
        whole = Interval(ceiling, 0.0, first, high)

        def enough() -> float:
            return self.best.lower + self.scale().allowance(self.tolerance) / 2

        return branch_and_bound(whole, self._split, enough, "EVaR")

    def cut_off(self, beta: float, clock: int) -> float:
        """Bound what taking the mean for the utility after the clock adds, by Hoeffding's lemma."""
        left = self.mdp.discount**clock * self.span
        return 0.0 if self.horizon else min(left, -beta * left * left / 8) + self.error

    @property
    def _slack(self) -> float:
        return SHARE * self.scale().allowance(self.tolerance)

    def _rounding(self, size: float) -> float:
        return 4 * digits(self.mdp) * self.steps * size

    def _clock(self, beta: float) -> int:
        """Return the steps after which the risk-neutral policy is as good as any."""
        mdp, slack = self.mdp, self._slack
        left = max(slack, math.sqrt(8 * slack / -beta))
        if self.horizon or left >= self.span or not mdp.discount:
            return self.horizon or 1
        clock = math.ceil(math.log(left / self.span) / math.log(mdp.discount))
        if clock * mdp.n_states > MAX_VALUES:
            raise ModelError(
                f"at this discount the policy needs a clock of {clock:,} steps, which with "
                f"{mdp.n_states:,} states exceeds the limit of {MAX_VALUES:,} values; give a "
                "horizon, or lower the discount"
            )
        return clock

    def _split(self, part: Interval) -> list[Interval]:
        _, low, peak, high = part
        left, middle, right = self._solve(peak, low, high)
        lower, upper, share = [(left, middle)], [(middle, right)], (peak - low) / (high - low)
        for first, last in self.lines.pop((low, high)):
            between = first + share * (last - first)
            lower.append((first, between))
            upper.append((between, last))
        return [self._interval(low, peak, lower), self._interval(peak, high, upper)]

    def _interval(self, low: float, high: float, lines: list[tuple[float, float]]) -> Interval:
        """Return the interval with the highest point under all of its lines."""
        self.lines[low, high] = lines
        firsts, rises = np.array([(first, last - first) for first, last in lines]).T
        with np.errstate(divide="ignore", invalid="ignore"):
            crossings = (firsts[:, None] - firsts) / (rises - rises[:, None])
        shares = np.append(crossings[(crossings > 0) & (crossings < 1)], [0.0, 1.0])
        tops = (firsts + shares[:, None] * rises).min(axis=1)
        share = float(shares[tops.argmax()])
        if low == share == 0:
            # The worst case may be the answer, and this τ is as good as 0.
            return Interval(float(tops.max()), low, min(self._slack / self.price, high / 8), high)
        return Interval(
            float(tops.max()), low, low + min(max(share, 0.1), 0.9) * (high - low), high
        )

    def _solve(self, tau: float, low: float, high: float) -> Array:
        """Solve at τ; return bounds on f at `low`, τ and `high`, whose chords bound it too."""
        mdp, own, beta, ratios = self.mdp, self.mdp.dynamics, -1 / tau, (low / tau, high / tau)
        actions = np.empty((self._clock(beta), mdp.n_states), np.int32)
        bounds = frozen(np.column_stack([self.terminal] * 3))
        model = own.rows, own.widest, self.paid, mdp.allowed, mdp.discount
        for step, faded in fading_betas(mdp, beta, len(actions)):
            bounds = frozen(bound_utility(*model, faded, ratios, bounds, actions[step]))
            tick("utilities", self.mean - self.best.lower)
        # The draw of the first state is one more step, which pays nothing.
        starts = np.flatnonzero(mdp.start)
        rows = np.array([0, len(starts)], np.uint32), starts.astype(np.uint32), mdp.start[starts]
        draw = tuple(map(frozen, rows)), len(starts), frozen(np.zeros(len(starts)))
        only = frozen(np.ones((1, 1), bool))
        found = bound_utility(*draw, only, 1.0, beta, ratios, bounds, np.empty(1, np.int32))[0]  # type: ignore[arg-type]
        taus, noise = np.array([tau, low, high]), self._rounding(largest(bounds[:, 0]) + self.top)
        found -= self.price * taus
        self.solves += 1
        lower = float(found[0]) - self.cut_off(beta, len(actions))
        if lower > self.best.lower:
            self.best = _Trial(lower, beta, actions)
        return (found + self.error + (noise + len(starts) * EPSILON * self.top) * (1 + taus / tau))[
            [1, 0, 2]
        ]
