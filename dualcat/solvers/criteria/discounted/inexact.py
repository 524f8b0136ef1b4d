"""One round of inexact policy iteration, for models too wide to factorise."""

import math
from functools import partial

import numpy as np

from dualcat.arrays import Array, extremes, frozen, largest
from dualcat.evaluation.chain.discounted import mix
from dualcat.evaluation.chain.sweeper import Sweeper
from dualcat.kernels.bellman import row_maxima
from dualcat.kernels.improvement import empty_matrix, improve
from dualcat.kernels.sharing import expectations
from dualcat.kernels.threads import in_parts
from dualcat.model.dynamics import Dynamics

PADDED_WIDTH = 6
"""Rows are padded to one length if they have no more entries than this on average."""
BACKWARD_WIDTH = 24
"""Reading states backward defeats the processor's prefetching, if they have more outcomes."""
ROUGHEST = 0.03
"""Each evaluation cuts the residual at least by this factor."""


class Iteration:
    """Policy iteration that evaluates each policy only as closely as the next step can use."""

    def __init__(
        self,
        dynamics: Dynamics,
        rewards: Array,
        discount: float,
        guess: Array | None,
        mixes_fast: bool = True,
    ) -> None:
        self.dynamics, self.rewards = dynamics, rewards
        self.discount, self.leak = discount, 1 - discount
        n_states, best = dynamics.n_states, row_maxima(rewards)
        least, most = (extreme / self.leak for extreme in extremes(best))
        if guess is None:
            self.values = best + discount * least
        else:
            self.values = np.minimum(np.maximum(guess, least), most)
        self.size = largest(self.values)
        self.actions, self.earned = np.full(n_states, -1, np.int32), best
        self.leads, self.drift = np.zeros(n_states), np.inf
        self.stale, self.changed = np.zeros(n_states, dtype=bool), 0
        self.width = math.ceil(dynamics.usual_width) if dynamics.usual_width <= PADDED_WIDTH else 0
        self.matrix = empty_matrix(dynamics.rows[0], dynamics.n_actions, self.width)
        self.sweeper = Sweeper(self.matrix)
        self.mixes_fast = mixes_fast
        self.backward = False
        self.total, self.least_error, self.setbacks = -np.inf, np.inf, 0

    def improve(self) -> float:
        """Update the policy and the values; return a bound on the error in both."""
        self.examined, self.values = self.values, self.values.copy()
        self.backward = not self.backward and self.dynamics.n_outcomes <= BACKWARD_WIDTH * len(
            self.values
        )
        known = self.matrix[0][:0], self.matrix[0], self.earned
        if self.dynamics.kinds:
            kinds, examples = self.dynamics.kinds
            known = kinds, examples, expectations(self.dynamics.rows, examples, frozen(self.values))
        sweep = partial(
            improve,
            self.dynamics.rows,
            known,
            self.rewards,
            self.discount,
            self.examined if self.mixes_fast else self.values,
            self.values,
            self.backward and not self.mixes_fast,
            self.drift,
            (self.actions, self.earned, self.leads, self.stale),
            self.matrix,
            self.width,
        )
        if self.mixes_fast:
            parts = in_parts(sweep, len(self.values), self.dynamics.n_outcomes)
            lows, highs, counts = zip(*parts, strict=True)
            low, high, self.changed = min(lows), max(highs), sum(counts)
        else:
            # In place, each state depends on the one before, and so takes one thread.
            low, high, self.changed = sweep(0, len(self.values))
        if self.mixes_fast and self.changed < len(self.values):
            self.values += self.discount / self.leak * (low + high) / 2
        else:
            low, high = min(low, 0.0), max(high, 0.0)
        self.size, self.spread = largest(self.values), high - low
        return self.discount * self.spread / self.leak

    def evaluate(self, error: float, allowed: float, exactly: bool) -> None:
        """Move the values toward the policy's own."""
        # Exact evaluation never lowers the values. Rough evaluation can, and may then cycle.
        total = float(self.values.sum())
        self.setbacks += total <= self.total and error > self.least_error / 2
        self.total, self.least_error = total, min(self.least_error, error)
        # The fewer actions have changed, the nearer this policy is to the last one.
        share = self.changed / len(self.values)
        # Plain steps measure the residual as `error` does; sweeps do not, and need more margin.
        needed = (0.7 if self.mixes_fast else 0.2) * allowed / error
        factor = max(min(ROUGHEST, share**0.7), 1e-5, needed)
        factor *= 0.3 ** min(max(self.setbacks - 1, 0), 20)
        exactly |= self.setbacks > 30
        if self.mixes_fast and not exactly:
            span = factor * self.spread
            self.values, self.mixes_fast = mix(
                self.matrix, self.discount, self.earned, self.values, span
            )
        if exactly or not self.mixes_fast:
            self.sweeper.update(self.stale)
            self.sweeper.improve(self.earned, self.values, 0.0 if exactly else factor)
        self.drift = float(np.ptp(self.values - self.examined))
