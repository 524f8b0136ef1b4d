"""The best way to come to rest, to which both total and average reward reduce.

Each haven, an end component, offers a payoff for staying in it for ever. On the way there, pairs
pay their rewards, and no cycle earns anything.
"""

import copy
import math
from dataclasses import dataclass

import numpy as np

from dualcat.arrays import EPSILON, Array, frozen, largest
from dualcat.evaluation.chain.resolvent import LEAK, Resolvent
from dualcat.kernels.undiscounted import REST, best_advantages, improve, lift
from dualcat.model.dynamics import Dynamics
from dualcat.progress import tick
from dualcat.solvers.criteria.undiscounted.components import (
    Components,
    any_outcome,
    distances,
    graph,
)

MAX_ITERATIONS = 200
MAX_SWEEPS = 60
MAX_LIFTS = 5_000
MAX_REFINEMENTS = 6


@dataclass(frozen=True, eq=False)
class Route:
    """A policy that surely comes to rest, and what is proved of it.

    Attributes:
        actions: `(S,)`, with `REST` throughout a haven that it stays in.
        values: Its expected rewards and payoff.
        widths: In each state, the width of an interval that holds `values`, the policy's true
            value and the optimum.
    """

    actions: Array
    values: Array
    widths: Array


class Stopping:
    """A stopping problem. It is kept as its chain of jumps, in which no pair stays put.

    Args:
        dynamics: The model's outcomes.
        rewards: `(S, A)`, with `-inf` on each pair that may lead where no haven can be reached.
        havens: Where a policy may rest.
        payoffs: `(S,)`, constant in each haven. A state outside them without a pair rests too.
        level: The pairs of the cycles that pay nothing; by default the havens'.
    """

    def __init__(
        self,
        dynamics: Dynamics,
        rewards: Array,
        havens: Components,
        payoffs: Array,
        level: Array | None = None,
    ) -> None:
        away = dynamics.origins != dynamics.successors
        leaving = dynamics.total(dynamics.probabilities * away)
        self.usable = (leaving > 0) & (rewards > -np.inf)
        kept = away & self.usable.ravel()[dynamics.pairs]
        pairs = dynamics.pairs[kept]
        self.jumps = Dynamics.build(
            dynamics.shape,
            np.append(0, np.bincount(pairs, minlength=leaving.size).cumsum()),
            dynamics.successors[kept],
            dynamics.probabilities[kept] / leaving.ravel()[pairs],
        )
        barred = np.full(dynamics.shape, -np.inf)
        self.rewards = frozen(np.divide(rewards, leaving, out=barred, where=self.usable))
        self.havens, self.payoffs = havens, payoffs
        self.level = havens.pairs if level is None else level
        self.may_rest = havens.states | ~self.usable.any(axis=1)
        self.digits = (6 + 2 * dynamics.widest) * EPSILON
        self.steps = distances(self.jumps, self.usable, self.may_rest)
        active = np.flatnonzero(self.usable.any(axis=1))
        self.orders = frozen(active), frozen(active[::-1])

    def solve(self, relative: float, together: bool = True) -> Route:
        """Run policy iteration to a `relative` error or to rounding.

        Resting means wandering a whole haven, so its states rest `together`, except in a bound.
        """
        actions, values, times = self._iterate(self._nearest(), self.payoffs, relative)
        resting = self.havens.touching(actions == REST)
        if together and (actions[resting] != REST).any():
            actions = np.where(resting, REST, actions)
            values, times = self._evaluate(actions, values)
        return Route(actions, values, self._widths(actions, values, times))

    def _iterate(self, actions: Array, guess: Array, relative: float) -> tuple[Array, Array, Array]:
        """Improve `actions` until no gain is left; return them with their values and jumps."""
        values, times = self._evaluate(actions, guess)
        for _ in range(MAX_ITERATIONS):
            margin = largest(values) * max(8 * EPSILON, relative / (16 * largest(times) + 16))
            raised, better = self._swept(values, actions, margin)
            if np.array_equal(better := self._mended(better, actions), actions):
                break
            before, actions = values, better
            values, times = self._evaluate(actions, raised)
            tick("values", rise := float((values - before).max()))
            if rise <= margin / 2:
                break
        return actions, values, times

    def _nearest(self) -> Array:
        """Return the actions that come closest to a haven, of those that may come closer."""
        jumps, steps = self.jumps, self.steps
        ahead = steps[jumps.successors]
        closer = any_outcome(jumps, ahead < steps[jumps.origins])
        actions = np.where(closer, jumps.mean(ahead), np.inf).argmin(axis=1)
        return np.where(self.may_rest, REST, actions).astype(np.int32)

    def _taken(self, actions: Array) -> Array:
        return actions[:, None] == np.arange(self.jumps.n_actions)

    def _mended(self, actions: Array, sound: Array) -> Array:
        """Return `actions`, with the `sound` policy's wherever they would never come to rest."""
        lost = np.isinf(distances(self.jumps, self._taken(actions), actions == REST))
        return np.where(lost, sound, actions).astype(np.int32)

    def _swept(self, values: Array, actions: Array, margin: float) -> tuple[Array, Array]:
        """Improve the policy by sweeps in both directions, which are cheaper than evaluations."""
        values, actions = values.copy(), actions.copy()
        for sweep in range(MAX_SWEEPS):
            order = self.orders[sweep % 2]
            if not improve(self.jumps.rows, self.rewards, order, margin, values, actions):
                break
        return values, actions

    def _residual(self, actions: Array, rewards: Array | float, values: Array) -> Array:
        """Return r + P·V − V under the policy, and 0 where it rests."""
        own = frozen(np.where(self._taken(actions), rewards, -np.inf))
        residual = best_advantages(self.jumps.rows, own, frozen(values))[0]
        return np.where(actions == REST, 0.0, residual)

    def _evaluate(self, actions: Array, guess: Array) -> tuple[Array, Array]:
        """Return the policy's values, and roughly its expected number of jumps."""
        moving = np.flatnonzero(actions != REST)
        values, times = np.where(actions == REST, self.payoffs, guess), np.zeros(len(actions))
        if len(moving):
            solve = Resolvent(graph(self.jumps, self._taken(actions))[moving][:, moving], LEAK)
            times[moving], last = solve(np.ones(len(moving)), 1e-4), math.inf
            for _ in range(MAX_REFINEMENTS):
                residual = self._residual(actions, self.rewards, values)[moving]
                noise = EPSILON * largest(values) / (largest(residual) or 1.0)
                change = solve(residual, min(noise / 10, 1e-3))
                values[moving] += change
                if not 4 * EPSILON * largest(values) < largest(change) < last / 2:
                    break
                last = largest(change)
            # Refinement only shrinks the guess toward values that are all exactly 0.
            if largest(values) < EPSILON**2 * largest(guess):
                values[moving] = 0.0
        return values, times

    def _widths(self, actions: Array, values: Array, times: Array) -> Array:
        """Enclose the policy's values from below, and the optimum from above."""
        size, moving = largest(values), actions != REST
        # If u − P·u ≥ c > 0, the policy makes at most u/c jumps, each wrong by its residual.
        descent = -self._residual(actions, 0.0, times)[moving].max(initial=-1.0)
        descent -= self.digits * largest(times)
        if not descent > 0:
            return np.full(len(values), np.inf)
        error = largest(self._residual(actions, self.rewards, values)) + 4 * self.digits * size
        missed = best_advantages(self.jumps.rows, self.rewards, frozen(values))[0].max()
        slack = max(error, missed)
        ceiling = self._ceiling(values, times / descent, slack)
        if np.isinf(ceiling).any():
            ceiling = self._ceiling(self._padded(actions, values, 4 * slack), 0.0, slack)
        return ceiling - values + error * times / descent

    def _padded(self, actions: Array, values: Array, bonus: float) -> Array:
        """Return the optimum if each jump outside the havens also paid a `bonus`.

        A ceiling must allow for the slowest of the tied policies, such as the smallest stakes in a
        fair game, and sweeps would need about as many rounds as that policy takes steps.
        """
        padded = copy.copy(self)
        padded.rewards = frozen(self.rewards + bonus * ~self.level)
        return np.maximum(padded._iterate(actions, values, 0.0)[1], values)

    def _ceiling(self, values: Array, times: Array | float, error: float) -> Array:
        """Return W ≥ `values` with W ≥ r + P·W and W ≥ the payoffs, which no policy can beat.

        W is kept to multiples of a quantum. Where a policy could dawdle for ever, W then becomes
        exactly flat, and no multiple of the dawdling time enters the bound.
        """
        quantum = 2.0 ** math.ceil(math.log2(max(error, 1e-290)))
        floor = np.maximum(values, np.where(self.may_rest, self.payoffs, -np.inf))
        levels = np.ceil(floor / quantum + (2 * times if error else 0))
        with np.errstate(over="ignore"):
            rewards = frozen(self.rewards / quantum)
        for sweep in range(MAX_LIFTS):
            if not lift(self.jumps.rows, rewards, self.orders[sweep % 2], self.digits, levels):
                return quantum * levels
            if levels.max() > 2.0**53:
                break
            tick("the proof", quantum * sweep)
        return np.full(len(values), np.inf)
