"""The best CVaR, which is the largest z − E(z − X)⁺/α over policies and targets z.

The least shortfall obeys U(s, z) = γ·minₐ E U(s′, (z − r)/γ) (Bäuerle and Ott). It is 0 below a
state's best worst case, and z less the best mean above the best case of that mean's policy. Between
the two, a grid holds a function that lies below U at every z, which bounds the optimum from above.
Its greedy controller is measured afresh, which bounds it from below. The grid is refined until the
two meet.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from dualcat.arrays import EPSILON, Array, frozen, largest
from dualcat.errors import ModelError
from dualcat.evaluation.accuracy import digits
from dualcat.evaluation.chain.discounted import EXACT
from dualcat.evaluation.evaluate import action_values
from dualcat.evaluation.memory.controller import Controller
from dualcat.evaluation.memory.run import Run
from dualcat.evaluation.memory.targets import Targets
from dualcat.evaluation.tail import Bounded, Tail
from dualcat.kernels.targets import back_up_shortfalls, back_up_window
from dualcat.model.mdp import MDP, paid_on_outcomes
from dualcat.progress import tick
from dualcat.solvers.criteria.discounted.policy_iteration import optimise
from dualcat.solvers.criteria.tail.solution import TailSolution
from dualcat.solvers.solution import Scale

FIRST_POINTS = 128
MAX_NODES = 20_000_000
"""The most states times targets; planning and measuring take about 3 GB."""
MAX_ACTIONS = 1_000_000_000
"""The most steps times states times targets, each of which has an action of one or two bytes."""
SHARE = 0.1
"""The share of the tolerance that stopping the sweeps may cost, and that a roomy grid does."""
MAX_STRETCH = 20
"""While it is cheap, the tolerance is relative to so many times the CVaR, or to the best mean."""
CHEAP_NODES = 150_000
"""The most states times targets that count as cheap, which take a second or two."""
NOISE = 1e-10
"""The share of the returns' size below which a gap counts as rounding."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CVaRSolution(TailSolution):
    """The best CVaR.

    Attributes:
        target: The best z found. It is near the policy's value at risk, its `level` quantile.
    """

    target: float
    # Each step's grids and then the end's or, without a horizon, the one set for all steps.
    _grids: Array
    _headline = ("objective", "level", "target", "expected_return", "gap", "solver")


def check_grid(mdp: MDP, horizon: int | None, points: int = FIRST_POINTS) -> None:
    """Refuse a grid of targets that is past the memory limit."""
    nodes, advice = mdp.n_states * points, "loosen the tolerance, or " * (points > FIRST_POINTS)
    if nodes > MAX_NODES:
        raise ModelError(
            f"{mdp.n_states:,} states with {points:,} targets each exceed the limit of "
            f"{MAX_NODES:,}; {advice}use evar_program, which needs no grid"
        )
    if horizon and horizon * nodes > MAX_ACTIONS:
        raise ModelError(
            f"{horizon:,} steps of {mdp.n_states:,} states with {points:,} targets each exceed the "
            f"limit of {MAX_ACTIONS:,}; {advice}shorten the horizon or leave it out"
        )


class _Attempt(NamedTuple):
    """A grid's controller, its measured CVaR, and a bound on the best."""

    run: Run
    found: Bounded
    upper: float
    target: float
    grids: Array


def best_cvar(mdp: MDP, level: float, horizon: int | None, tolerance: float) -> CVaRSolution:
    """Return a controller whose CVaR is within the tolerance of the best."""
    plan = _Timed(mdp, level, horizon) if horizon else _Endless(mdp, level, tolerance)
    scale, points, before = plan.scale(), FIRST_POINTS, None
    allowed = scale.allowance(tolerance)
    while True:
        _, found, upper, *_ = latest = _attempt(plan, points, math.inf, allowed)
        if upper - found.low <= allowed:
            break
        # The excess falls with the square of the spacing, but only in proportion beside an atom.
        excess = max(_excess(upper, found), SHARE * allowed) / allowed
        order = math.log(before[1] / excess) / math.log(points / before[0]) if before else 2.0
        needed = points * max((1.5 * excess) ** (1 / min(max(order, 1.0), 2.0)), 1.5)
        most = plan.exact_points(points)
        check_grid(mdp, horizon, math.ceil(min(needed, most)))
        # Measuring is far quicker on a grid that leaves it most of the tolerance.
        roomy = min(points * math.sqrt(excess / SHARE), _most_points(mdp, horizon))
        before, points = (points, excess), math.ceil(min(max(needed, roomy), most, 8 * points))
    run, found, upper, target, grids = _sharpened(plan, latest, points, tolerance)
    own = {"level": level, "horizon": horizon, "target": target, "_grids": grids}
    return CVaRSolution.of(run, found.low, upper, scale, **own)


def _attempt(plan: _Plan, points: int, reach: float, allowed: float) -> _Attempt:
    controller, target, upper = plan.solve(points, reach, SHARE * allowed)
    run = Run(plan.mdp, controller)
    found = Tail(run, plan.horizon).refined(plan.level, partial(_room, upper, allowed))
    tick("CVaR", upper - found.low)
    return _Attempt(run, found, upper, target, frozen(plan.latest))


def _sharpened(plan: _Plan, best: _Attempt, points: int, tolerance: float) -> _Attempt:
    """Refine an answer whose gap is large beside the CVaR itself, for as long as that is cheap.

    A rare, huge loss or prize stretches both the tolerance and the windows. The grids are therefore
    kept near the means, and widen as they grow, since that cuts off ever less.
    """
    cheap = min(CHEAP_NODES // plan.mdp.n_states, _most_points(plan.mdp, plan.horizon))
    count = points
    while count <= max(cheap, points):
        size = max(MAX_STRETCH * abs(best.found.high), abs(plan.best_mean))
        aim = plan.scale()._replace(size=size).allowance(tolerance)
        if best.upper - best.found.low <= aim or plan.level == 1:
            break
        # The best target lies at most this depth above the CVaR.
        depth = (plan.best_mean - best.found.low) / (1 - plan.level)
        reach = depth * count ** (1 / 3)
        if count > points or 4 * reach < largest(np.diff(plan.windows)):
            try:
                latest = _attempt(plan, count, reach, aim)
            except ModelError:  # Measuring is past its memory limit, but the tolerance is met.
                break
            upper = min(best.upper, latest.upper)
            best = (latest if latest.found.low > best.found.low else best)._replace(upper=upper)
        count *= 4
    return best


def best_target(start: Array, level: float, grids: Array, table: Array) -> tuple[float, float]:
    """Return the z at which z − U(z)⁺/α peaks, and that peak, for shortfalls `table` `(S, M)`."""
    (origins, spacings), own = grids[start > 0].T[..., None], table[start > 0]
    # U is linear between the start states' targets, so it is the sum of its changes of slope.
    slopes = np.diff(own) / np.where(spacings > 0, spacings, np.inf)
    turns = start[start > 0, None] * np.diff(slopes, prepend=0.0, append=1.0)
    targets = (origins + spacings * np.arange(own.shape[1])).ravel()
    order = targets.argsort()
    targets, slopes = targets[order], turns.ravel()[order].cumsum()
    shortfalls = np.append(0.0, (slopes[:-1] * np.diff(targets)).cumsum())
    if level == 1:
        return float(targets[-1]), float(targets[-1] - shortfalls[-1])
    # A lower bound may dip, which a small level would magnify. U itself never falls, so it is at
    # least the highest bound so far, which turns where the bound climbs out of a dip.
    floors = np.maximum.accumulate(shortfalls)
    below = np.flatnonzero((shortfalls < floors) & (np.diff(floors, append=np.inf) > 0))
    crossings = targets[below] + (floors - shortfalls)[below] / slopes[below]
    targets, shortfalls = np.append(targets, crossings), np.append(floors, floors[below])
    best = (values := targets - shortfalls / level).argmax()
    return float(targets[best]), float(values[best])


def _excess(upper: float, found: Bounded) -> float:
    """Return a cautious estimate of the gap that would remain if the measurement were exact."""
    return upper - (found.value + found.high) / 2


def _room(upper: float, allowed: float, found: Bounded) -> float:
    """Return how far apart a measurement's bounds may be, to prove the gap or to give up on it."""
    return allowed - (upper - found.high) if _excess(upper, found) < 0.6 * allowed else math.inf


def _most_points(mdp: MDP, horizon: int | None) -> int:
    return min(MAX_NODES, MAX_ACTIONS // (horizon or 1)) // mdp.n_states


def _within(windows: Array, means: Array, reach: float) -> Array:
    return windows.clip(means[..., None] - reach, means[..., None] + reach)


def _covering(windows: Array) -> Array:
    """Return each state's least window `(S, 2)` that holds those of all steps, `(T, S, 2)`."""
    return np.column_stack([windows[..., 0].min(axis=0), windows[..., 1].max(axis=0)])


class _Plan:
    """Lower bounds on the least shortfall, and their greedy controllers.

    Attributes:
        windows: For each state, the targets between which the best action may change, `(S, 2)`.
        best_mean: An upper bound on the best expected return from the start.
        steps: How many steps a rounding error counts for.
        latest: The grids of the latest solve, `(K, S, 2)`.
    """

    windows: Array
    best_mean: float
    steps: float
    latest: Array

    def __init__(self, mdp: MDP, level: float, horizon: int | None) -> None:
        self.mdp, self.level, self.horizon, self.paid = mdp, level, horizon, paid_on_outcomes(mdp)
        self.starts = np.flatnonzero(mdp.start)

    def solve(self, points: int, reach: float, slack: float) -> tuple[Controller, float, float]:
        """Return a controller, its first target, and an upper bound on the best CVaR.

        No target lies further than `reach` from its state's best mean. The bound holds all the
        same, since the shortfall is at least 0, and at least z less that mean, at every z.
        """
        raise NotImplementedError

    def scale(self) -> Scale:
        """Return the range of the start's returns, or their size if that is less."""
        ends = self.windows[self.starts]
        floor = NOISE * largest(ends) + 20 * EXACT * largest(self.windows) + 16 * self.rounding
        return Scale(min(largest(ends), float(np.ptp(ends))), floor)

    @property
    def rounding(self) -> float:
        """What rounding may hide in the upper bound."""
        return 4 * digits(self.mdp) * self.steps * largest(self.windows[self.starts])

    def exact_points(self, points: int) -> int:
        """Return how many targets hold every undiscounted sum of whole rewards, if that is more."""
        needed = math.ceil(largest(np.diff(self.windows))) + 5
        is_whole = self.mdp.discount == 1 and not (self.paid % 1).any()
        return needed if is_whole and needed > points else MAX_NODES * MAX_ACTIONS

    def grids(self, windows: Array, means: Array, points: int) -> Array:
        """Return `(S, 2)` first targets and spacings that cover the windows, and a cell more."""
        low, high = np.minimum(windows[:, 0], means), np.maximum(windows[:, 1], means)
        is_sure = high - low <= 4 * points * EPSILON * np.maximum(-low, high) + 1e-290
        spacings = np.where(is_sure, 1.0, (high - low) / (points - 4))
        if self.mdp.discount == 1:
            # On multiples of a power of two, whole rewards lead from target to target exactly.
            spacings = 2 ** np.ceil(np.log2(spacings))
            low = spacings * np.floor(low / spacings)
        return frozen(
            np.column_stack([np.where(is_sure, high, low - spacings), spacings * ~is_sure])
        )

    def back_up(
        self, means: Array, later: tuple[Array, Array], grids: Array, table: Array
    ) -> Array:
        """Fill `table` `(S, M)` from the `later` grids and table, and return the greedy actions."""
        mdp, actions = self.mdp, np.empty(table.shape, np.int32)
        model = mdp.dynamics.rows, self.paid, means, mdp.discount
        back_up_shortfalls(*model, *later, grids, table, actions)
        return actions

    def best_target(self, grids: Array, table: Array) -> tuple[float, float]:
        """Return the best first target for a lower bound on the shortfall, and the CVaR's bound."""
        target, peak = best_target(self.mdp.start, self.level, grids, table)
        return target, min(peak, self.best_mean) + self.rounding

    def memory(self, grids: Array, points: int, target: float) -> Targets:
        """Return the memory of a controller that starts with this target."""
        own = {"discount": self.mdp.discount, "n_actions": self.mdp.n_actions}
        return Targets(target=target, grids=grids, points=points, **own)  # type: ignore[arg-type]

    def sure(self, values: Array) -> tuple[Array, Array]:
        """Return the grids and the table of (z − V)⁺, the shortfall of sure returns V `(S,)`."""
        return frozen(np.column_stack([values, 0 * values])), np.zeros((len(values), 2))

    def window_before(self, means: Array, later: Array) -> Array:
        """Return the windows one step earlier."""
        mdp = self.mdp
        return frozen(back_up_window(mdp.dynamics.rows, self.paid, means, mdp.discount, later))


class _Endless(_Plan):
    """Value iteration from below. Every sweep leaves a bound, so it may stop at any."""

    def __init__(self, mdp: MDP, level: float, tolerance: float) -> None:
        super().__init__(mdp, level, None)
        neutral = optimise(mdp, mdp.restrict(mdp.rewards))
        self.means = frozen(action_values(mdp, mdp.rewards, neutral.values + neutral.error))
        self.values, self.steps = self.means.max(axis=1), 1 / mdp.leak
        self.best_mean, self.later = float(mdp.start @ self.values), self.sure(self.values)
        self.windows = frozen(np.column_stack([self.values] * 2))
        for _ in range(math.ceil(-math.log(EPSILON) / mdp.leak)):
            narrower, self.windows = self.windows, self.window_before(self.means, self.windows)
            tick("targets", growth := largest(self.windows - narrower) / mdp.leak)
            if growth <= SHARE**2 * level * tolerance * self.scale().size:
                break

    def solve(self, points: int, reach: float, slack: float) -> tuple[Controller, float, float]:
        mdp, windows = self.mdp, _within(self.windows, self.values, reach)
        grids = self.grids(windows, self.values, points)
        table = np.empty((mdp.n_states, points))
        actions = self.back_up(self.means, self.later, grids, table)
        self.later, self.latest = (grids, table), grids[None]
        # The sweeps stop once the start's shortfalls no longer move, judged over several of them.
        stride = math.ceil(self.steps / 4)
        for _ in range(math.ceil(-4 * math.log(EPSILON))):
            earlier = table.copy()
            for _ in range(stride):
                actions = self.back_up(self.means, self.later, grids, table)
                tick("shortfalls", slack / SHARE)
            earlier -= table
            if largest(earlier) <= self.level * slack:
                break
        target, upper = self.best_target(grids, table)
        then = actions.T.astype(np.min_scalar_type(mdp.n_actions)).ravel()
        return (
            Controller.stationary(mdp.shape, self.memory(grids, points, target), then),
            target,
            upper,
        )


class _Timed(_Plan):
    """Backward induction. Each step has grids of its own, and the controller's cover them all."""

    def __init__(self, mdp: MDP, level: float, horizon: int) -> None:
        super().__init__(mdp, level, horizon)
        self.values = np.zeros((horizon + 1, mdp.n_states))
        self.each = np.zeros((horizon + 1, mdp.n_states, 2))
        for step in reversed(range(horizon)):
            self.values[step] = (means := self._means(step)).max(axis=1)
            self.each[step] = self.window_before(means, frozen(self.each[step + 1]))
            tick("targets", step)
        self.windows = _covering(self.each[:-1])
        self.best_mean = float(mdp.start @ self.values[0])
        self.steps = float((mdp.discount ** np.arange(horizon)).sum())

    def solve(self, points: int, reach: float, slack: float) -> tuple[Controller, float, float]:
        mdp, horizon, later = self.mdp, len(self.values) - 1, self.sure(self.values[-1])
        each = _within(self.each, self.values, reach)
        kept = self.grids(_covering(each[:-1]), self.values[0], points)
        targets, states = kept[:, 0] + np.outer(np.arange(points), kept[:, 1]), np.arange(len(kept))
        steps = np.empty((horizon, targets.size), np.min_scalar_type(mdp.n_actions))
        self.latest = np.zeros(self.each.shape)
        for step in reversed(range(horizon)):
            self.latest[step] = grids = self.grids(each[step], self.values[step], points)
            table = np.empty((mdp.n_states, points))
            actions, later = self.back_up(self._means(step), later, grids, table), (grids, table)
            places = (targets - grids[:, 0]) / np.where(grids[:, 1] > 0, grids[:, 1], np.inf)
            steps[step] = actions[states, places.clip(0, points - 1).round().astype(int)].ravel()
            tick("shortfalls", step)
        target, upper = self.best_target(*later)
        memory = self.memory(kept, points, target)
        return Controller(mdp.shape, memory, frozen(steps), None), target, upper

    def _means(self, step: int) -> Array:
        return action_values(self.mdp, self.mdp.rewards, self.values[step + 1])
