"""A policy's CVaR, with bounds that are refined until they meet a tolerance.

Particles carry the reward so far forward from the start. A merge keeps the mean and the variance
of what it merges, so the true return is a particle's mean plus noise whose variance is known.
Leaving the noise out can only raise the CVaR (Jensen's inequality), and no noise of that variance
lowers it by more than Scarf's bound. The two close in with the square of the bins' width.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from dualcat.arguments import as_number
from dualcat.arrays import EPSILON, TINY, Array, frozen, largest
from dualcat.errors import ModelError
from dualcat.evaluation.chain.discounted import EXACT
from dualcat.evaluation.evaluate import chain_of
from dualcat.evaluation.memory.run import Run
from dualcat.evaluation.utility import fading_betas, mixed_utility, risky_steps
from dualcat.evaluation.variance import covariances
from dualcat.kernels.particles import Bins, advance, retire
from dualcat.kernels.risk import back_up_step_utility
from dualcat.kernels.targets import Step
from dualcat.model.mdp import MDP, paid_on_outcomes
from dualcat.model.tables import one_hot, under
from dualcat.progress import tick

TOLERANCE = 1e-2
"""The default for the proven error in a CVaR; the true error is usually a hundred times less."""
FINE, CHEAP, CHEAP_BINS = 1e-5, 300_000, 2000
"""Refining goes on to the first of these while a pass takes at most so many moves and bins."""
NOISE = 16
"""Bounds that are this many roundings apart have met."""
MAX_PARTICLES = 50_000_000
"""The most at one step; two steps' take 2.4 GB."""
FIRST_BINS = 12.0
"""The bins within one scale of the centre, in the first pass."""
OCTAVES = 24
"""How many times the distance from the mean doubles before all ended particles share one bin."""
MAX_GROWTH = 16.0
"""The most by which one pass multiplies the bins, since atoms may come apart well before that."""


class Bounded(NamedTuple):
    """An estimate, and proven bounds on the truth."""

    value: float
    low: float
    high: float


class Particles(NamedTuple):
    """A return as a mixture of parts, each with its chance, mean and variance, by rising mean."""

    masses: Array
    means: Array
    variances: Array

    @property
    def mean(self) -> float:
        """The return's mean."""
        return float(self.masses @ self.means)

    @property
    def variance(self) -> float:
        """The return's variance."""
        return float(self.masses @ (self.variances + (self.means - self.mean) ** 2))

    def cvar(self, level: float) -> Bounded:
        """Return the CVaR if each part were normal, and its bounds whatever their shapes."""
        from scipy import optimize, special

        last = min(int(self.masses.cumsum().searchsorted(level)), len(self.masses) - 1)
        # Measured from the quantile, the returns lose no digits to an offset that they share.
        quantile, deviations = float(self.means[last]), np.sqrt(self.variances) + TINY
        offsets = self.means - quantile
        high = quantile + float(self.masses[:last] @ offsets[:last]) / level
        if level > 1 - EXACT or not self.variances.any():
            return Bounded(high, high, high)

        def best(noise: Callable[[Array], tuple[Array, Array]]) -> float:
            """Return the largest z − E(z − X)⁺/α, given what noise adds and the slope."""

            def at(z: float) -> float:
                shortfalls = (z - offsets).clip(0) + noise(z - offsets)[0]
                return z - float(self.masses @ shortfalls) / level

            def slope(z: float) -> float:
                return level - float(self.masses @ noise(z - offsets)[1])

            reach = 2 * (largest(offsets) + deviations.max() / math.sqrt(min(level, 1 - level)))
            z = optimize.brentq(slope, -reach, reach, xtol=EPSILON**2 * reach, disp=False)
            return quantile + max(at(z), at(0.0))

        def worst(ahead: Array) -> tuple[Array, Array]:
            radius = np.hypot(ahead, deviations)
            added = deviations * (deviations / (radius + np.abs(ahead))) / 2
            return added, np.where(ahead > 0, 1 - added / radius, added / radius)

        def normal(ahead: Array) -> tuple[Array, Array]:
            x = ahead.clip(-40 * deviations, 40 * deviations) / deviations
            added = np.exp(-x * x / 2) / math.sqrt(2 * math.pi) - abs(x) * special.ndtr(-abs(x))
            return deviations * added, special.ndtr(x)

        low = min(best(worst), high)
        return Bounded(min(max(best(normal), low), high), low, high)


def as_level(level: Any) -> float:
    """Return the share of worst returns as a float in (0, 1]."""
    if isinstance(level, bool) or not 0 < as_number(level, "level") <= 1:
        raise ModelError(f"level is a share of the returns and must lie in (0, 1], not {level}")
    return float(level)


class ControlledReturn:
    """The return of a controller from the model's start, over `horizon` steps or for ever."""

    def __init__(self, run: Run, horizon: int | None) -> None:
        self.run, self.horizon = run, horizon
        self._latest: tuple[Array, Step] | None = None
        self._moves = self._peak = 0

    @cached_property
    def whole(self) -> Particles:
        """The return as one particle, which has its exact mean and variance."""
        return self.particles(Bins(math.inf, 1.0))

    def within(self, mdp: MDP) -> ControlledReturn:
        """Return the tail in a model that differs only in its start."""
        other = ControlledReturn(Run(mdp, self.run.controller), self.horizon)
        other._lasting = self._lasting
        return other

    def spread_over(self, atoms: int) -> Particles:
        """Return parts that are fine enough for a picture with this many atoms."""
        scale = math.sqrt(self.whole.variance)
        return self.particles(Bins(scale, atoms / 2)) if scale else self.whole

    def utility(self, beta: float) -> float:
        """Return the entropic utility."""
        run, values = self.run, frozen(self._lasting[:, 0])
        steps = self.horizon or max(run.clock, risky_steps(run.mdp, beta))
        for step, faded in fading_betas(run.mdp, beta, steps):
            move = self._step(run.controller.at(step))
            widest = int(np.diff(move.rows[0]).max())
            values = frozen(back_up_step_utility(move, widest, faded, values))
            tick("utilities", step)
        return float(mixed_utility(self._start[None], values[None], beta)[0])

    def cvar(self, level: float, tolerance: float) -> Bounded:
        """Return the CVaR, within `tolerance` times its distance from the mean."""
        mean = self.whole.mean
        return self.refined(level, lambda found: tolerance * (mean - found.high))

    def refined(self, level: float, allowed: Callable[[Bounded], float]) -> Bounded:
        """Return the CVaR once its bounds are as close as is `allowed` beside them."""
        mean, deviation = self.whole.mean, math.sqrt(self.whole.variance)
        noise = EXACT * (abs(mean) + deviation + largest(self._lasting[:, 0]))
        found, scale, usual = self.whole.cvar(level), deviation, 0.0
        while (width := found.high - found.low) > NOISE * noise:
            is_cheap = not usual or (self._moves <= CHEAP and usual <= CHEAP_BINS)
            goal = max(allowed(found), NOISE * noise)
            if usual and width <= goal and not (is_cheap and width > FINE * (mean - found.high)):
                break
            if not is_cheap and self._peak * math.sqrt(width / goal) > MAX_PARTICLES:
                raise _too_fine()
            # Narrower bins also take more steps, so the bounds close a little slower than squared.
            growth = min(max(1.1 * (width / goal) ** (2 / 3), 3.0 if is_cheap else 1.6), MAX_GROWTH)
            if usual:
                # A rare crash or prize inflates the variance far more than the depth of the tail.
                scale = min(scale, (mean - found.low) / (1 - level))
            usual, self._moves = usual * growth or FIRST_BINS, 0
            found = self.particles(Bins(scale, usual)).cvar(level)
            tick("CVaR", found.high - found.low)
        return Bounded(found.value, found.low - noise, found.high + noise)

    def particles(self, bins: Bins) -> Particles:
        """Return the return's parts, from a pass with these bins."""
        run, discount, start = self.run, self.run.mdp.discount, self._start
        starts = np.append(0, np.cumsum(start > 0))
        particles = np.outer(start[start > 0], [1.0, 0.0, 0.0])
        if OCTAVES * 4 * bins.usual > MAX_PARTICLES:
            raise _too_fine()

        branches = int(run.mdp.allowed.sum()) if run.pursuit else len(start)

        def advanced(step: int) -> tuple[Array, Array]:
            move = self._step(run.controller.at(step)), discount**step
            if (later := advance(*move, starts, particles, bins, MAX_PARTICLES)) is None:
                raise _too_fine()
            self._moves += len(particles) * len(move[0].paid) // branches
            self._peak = max(self._peak, len(later[1]))
            tick("returns", discount**step)
            return later

        clock = self.horizon or run.clock
        for step in range(clock):
            if discount**step < EPSILON**2:
                break
            starts, particles = advanced(step)
        means = np.repeat(self._lasting[:, 0], np.diff(starts)) * discount**clock + particles[:, 1]
        layout = float(particles[:, 0] @ means), bins.scale, 2 * bins.usual
        ended, left = np.zeros((2 * int(OCTAVES * 2 * bins.usual) + 1, 3)), len(particles)
        # Ending a particle early may add about as much variance as merging does in all.
        spare = bins.width**2 / 6
        for step in itertools.count(clock):
            limits, weight = (spare / (1 - discount or 1.0), spare / left), discount**step
            if not (
                left := retire(starts, particles, weight, self._lasting, limits, layout, ended)
            ):
                break
            starts, particles = advanced(step)
        masses, means, spreads = ended[ended[:, 0] > 0].T
        return Particles(masses / masses.sum(), means, spreads / masses)

    @property
    def _start(self) -> Array:
        return self.run.pursuit.start if self.run.pursuit else self.run.model.start

    @cached_property
    def _lasting(self) -> Array:
        """The mean and the variance of what follows the clock, from each node, `(N, 2)`."""
        run = self.run
        if self.horizon:
            return frozen(np.zeros((run.controller.memory.size * run.mdp.n_states, 2)))
        if run.pursuit:
            return frozen(run.pursuit.lasting_moments)
        model, policy = run.model, frozen(one_hot(run.controller.at(run.clock), run.mdp.n_actions))
        values = chain_of(model, policy).values(under(policy, model.rewards))
        variances = covariances(model, policy, paid_on_outcomes(model)[None], values[None])[0]
        return frozen(np.column_stack([values, variances.ravel()]))

    def _step(self, table: Array) -> Step:
        if (latest := self._latest) is None or latest[0] is not table:
            pursuit = self.run.pursuit
            latest = self._latest = table, pursuit.step(table) if pursuit else self._blended(table)
        return latest[1]

    def _blended(self, table: Array) -> Step:
        """Return a table's step in the product as that of a model with one action and target."""
        model, own = self.run.model, self.run.model.dynamics
        chances = one_hot(table, model.n_actions).ravel()[own.pairs] * own.probabilities
        kept, count = np.flatnonzero(chances), model.n_states
        offsets = own.origins[kept].searchsorted(np.arange(count + 1)).astype(np.uint32)
        rows = frozen(offsets), frozen(own.rows[1][kept]), frozen(chances[kept])
        paid, grids = frozen(paid_on_outcomes(model)[kept]), frozen(np.zeros((count, 2)))
        return Step(rows, paid, model.discount, 1.0, grids, 1, 1, frozen(np.zeros(count, np.int32)))


def _too_fine() -> ModelError:
    return ModelError(
        f"measuring the CVaR this closely takes over {MAX_PARTICLES:,} bins of returns; loosen the "
        "tolerance or raise the level"
    )
