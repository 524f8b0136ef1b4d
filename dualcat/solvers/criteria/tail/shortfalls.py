"""Lower bounds on the least shortfall E(z − X)⁺ below a target z, and their greedy controllers.

The least shortfall obeys U(s, z) = γ·minₐ E U(s′, (z − r)/γ) (Bäuerle and Ott). It is 0 below a
state's best worst case, and z less the best mean above the best case of that mean's policy. Between
the two, a grid holds a function that lies below U at every z.
"""

from __future__ import annotations

import math

import numpy as np

from dualcat.arrays import EPSILON, TINY, Array, frozen, largest
from dualcat.evaluation.accuracy import digits
from dualcat.evaluation.chain.discounted import EXACT
from dualcat.evaluation.evaluate import action_values
from dualcat.evaluation.memory.controller import Controller
from dualcat.evaluation.memory.targets import Targets
from dualcat.kernels.shortfalls import Moves, back_up_shortfalls, back_up_window
from dualcat.model.mdp import MDP, paid_on_outcomes
from dualcat.progress import tick
from dualcat.solvers.criteria.discounted.policy_iteration import optimise
from dualcat.solvers.solution import Scale

SHARE = 0.1
"""The share of the tolerance that stopping the sweeps may cost."""
NOISE = 1e-10
"""The share of the returns' size below which a gap counts as rounding."""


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


def _within(windows: Array, means: Array, reach: float) -> Array:
    return windows.clip(means[..., None] - reach, means[..., None] + reach)


def _covering(windows: Array) -> Array:
    """Return each state's least window `(S, 2)` that holds those of all steps, `(T, S, 2)`."""
    return np.column_stack([windows[..., 0].min(axis=0), windows[..., 1].max(axis=0)])


class Plan:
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
        self.starts, own = np.flatnonzero(mdp.start), mdp.dynamics
        order = np.lexsort((self.paid, own.successors, own.origins))
        columns = own.pairs % mdp.n_actions, own.successors, self.paid, own.probabilities
        offsets = frozen(own.offsets[:: mdp.n_actions].astype(np.int64))
        self.moves = Moves(mdp.discount, offsets, *(frozen(each[order]) for each in columns))

    def solve(self, points: int, reach: float, allowed: float) -> tuple[Controller, float, float]:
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

    def exact_points(self, points: int) -> float:
        """Return how many targets hold every undiscounted sum of whole rewards, if that is more."""
        needed = math.ceil(largest(np.diff(self.windows))) + 5
        is_whole = self.mdp.discount == 1 and not (self.paid % 1).any()
        return needed if is_whole and needed > points else math.inf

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
        self, means: Array, later: tuple[Array, Array], grids: Array, points: int
    ) -> tuple[Array, Array]:
        """Return the table `(S, M)` before the `later` grids and table, and its greedy actions."""
        shape, states = (len(grids), points), np.arange(len(grids))
        table, actions = np.zeros(shape), np.empty(shape, np.int32)
        back_up_shortfalls(self.moves, states, means, *later, grids, table, actions)
        return table, actions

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


class EndlessPlan(Plan):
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

    def solve(self, points: int, reach: float, allowed: float) -> tuple[Controller, float, float]:
        mdp, windows = self.mdp, _within(self.windows, self.values, reach)
        grids = self.grids(windows, self.values, points)
        table, actions = self.back_up(self.means, self.later, grids, points)
        self.later, self.latest = (grids, table), grids[None]
        # A state is backed up again only once the bounds after one of its actions have moved.
        pending = np.full(mdp.shape, np.inf)
        negligible = mdp.leak * self.level * SHARE * allowed
        # Discounting alone would settle it in half of these sweeps, but a sag slows that down.
        shrink = min(max(negligible / (largest(self.windows) + TINY), EPSILON), 1 / math.e)
        for sweep in range(math.ceil(-2 * math.log(shrink) * self.steps)):
            states = np.flatnonzero(pending.max(axis=1) > negligible)
            if not len(states):
                break
            order = states if sweep % 2 else states[::-1].copy()
            changes = back_up_shortfalls(
                self.moves, order, self.means, grids, table, grids, table, actions
            )
            pending[states] = 0.0
            pending += (mdp.transitions @ changes).reshape(mdp.shape)
            tick("shortfalls", largest(changes))
        target, upper = self.best_target(grids, table)
        then = actions.T.astype(np.min_scalar_type(mdp.n_actions)).ravel()
        return (
            Controller.stationary(mdp.shape, self.memory(grids, points, target), then),
            target,
            upper,
        )


class TimedPlan(Plan):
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

    def solve(self, points: int, reach: float, allowed: float) -> tuple[Controller, float, float]:
        mdp, horizon, later = self.mdp, len(self.values) - 1, self.sure(self.values[-1])
        each = _within(self.each, self.values, reach)
        kept = self.grids(_covering(each[:-1]), self.values[0], points)
        targets, states = kept[:, 0] + np.outer(np.arange(points), kept[:, 1]), np.arange(len(kept))
        steps = np.empty((horizon, targets.size), np.min_scalar_type(mdp.n_actions))
        self.latest = np.zeros(self.each.shape)
        for step in reversed(range(horizon)):
            self.latest[step] = grids = self.grids(each[step], self.values[step], points)
            table, actions = self.back_up(self._means(step), later, grids, points)
            later = grids, table
            places = (targets - grids[:, 0]) / np.where(grids[:, 1] > 0, grids[:, 1], np.inf)
            steps[step] = actions[states, places.clip(0, points - 1).round().astype(int)].ravel()
            tick("shortfalls", step)
        target, upper = self.best_target(*later)
        memory = self.memory(kept, points, target)
        return Controller(mdp.shape, memory, frozen(steps), None), target, upper

    def _means(self, step: int) -> Array:
        return action_values(self.mdp, self.mdp.rewards, self.values[step + 1])
