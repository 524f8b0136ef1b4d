"""The linear systems of the Markov chain that a policy induces."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from dualcat.arrays import EPSILON, Array, frozen, largest
from dualcat.evaluation.sweeper import Sweeper
from dualcat.kernels.banded import factorise, solve_banded
from dualcat.kernels.chain import Matrix, blend
from dualcat.kernels.sweeps import add_residual, step
from dualcat.model.dynamics import Dynamics
from dualcat.model.tables import one_hot
from dualcat.progress import tick

EXACT = 1e-12
FAST_MIXING = 0.75
"""Plain steps are worth repeating while each shrinks the residual's span by this factor."""
MAX_ROUNDS = 12


class Chain:
    """Solves x = b + γ·P·x, and its transpose, for the transition matrix P of one policy.

    A small or narrow-banded chain is factorised. Any other takes plain steps while it mixes fast,
    and then goes to the `Sweeper`.

    Args:
        dynamics: The model's outcomes.
        policy: `(S,)` actions or `(S, A)` probabilities, already validated.
        discount: γ < 1.
    """

    def __init__(self, dynamics: Dynamics, policy: Array, discount: float) -> None:
        self.n_states, self.discount = dynamics.n_states, discount
        self.matrix = blend(dynamics.rows, frozen(one_hot(policy, dynamics.n_actions)), discount)
        bandwidth = dynamics.bandwidth
        self.band = None if bandwidth is None else factorise(self.matrix, bandwidth)

    def values(self, rewards: Array, guess: Array | None = None, tolerance: float = EXACT) -> Array:
        """Return the discounted sums of rewards `(S,)` or `(S, K)`.

        The error is at most `tolerance` times the largest of them, or is down to rounding.
        """
        if rewards.ndim == 2:
            return frozen(np.stack([self.values(b, None, tolerance) for b in rewards.T], axis=1))
        right = np.array(rewards, dtype=float)
        if self.band is not None:
            return frozen(solve_banded(self.band, right, False))
        if not (size := largest(right)):
            return frozen(right)
        share, spare = max(tolerance * (1 - self.discount), 2 * EPSILON), np.empty_like(right)
        x = right.copy() if guess is None else np.array(guess, dtype=float)
        x, _ = mix(self.matrix, self.discount, right, x, share * max(size / 2, largest(x)))

        def residual() -> float:
            low, high = step(self.matrix, right, x, spare)
            return max(-low, high) / (largest(x) or size)

        return self._refine(right, x, residual, share, transposed=False)

    def visits(self, start: Array, guess: Array | None = None, tolerance: float = EXACT) -> Array:
        """Return the discounted visits to each state from `start`, to a relative ℓ₁ tolerance."""
        right, leak = np.array(start, dtype=float), 1 - self.discount
        if self.band is not None:
            return frozen(solve_banded(self.band, right, True))
        if not (total := np.abs(right).sum() / leak):
            return frozen(right)
        x = np.zeros(self.n_states) if guess is None else np.array(guess, dtype=float)

        def residual() -> float:
            out = right.copy()
            add_residual(self.matrix, x, out)
            return np.abs(out, out=out).sum() / total

        return self._refine(right, x, residual, max(tolerance * leak, EPSILON), transposed=True)

    def _refine(
        self, right: Array, x: Array, residual: Callable[[], float], share: float, transposed: bool
    ) -> Array:
        """Correct `x` until its relative residual is `share`, or rounding stops it from falling."""
        previous = np.inf
        for rounds in range(MAX_ROUNDS + 1):
            size = residual()
            if size <= share or previous / 2 < size < 1e3 * EPSILON:
                break
            tick("evaluation", size / (1 - self.discount))
            factor = max(0.2 * share / size, 1e-10) if rounds < MAX_ROUNDS else 0.0
            self._sweeper.improve(right, x, factor, transposed)
            previous = size
        return frozen(x)

    @cached_property
    def _sweeper(self) -> Sweeper:
        sweeper = Sweeper(self.matrix)
        sweeper.update(np.ones(self.n_states, dtype=bool))
        return sweeper


def mix(matrix: Matrix, discount: float, right: Array, x: Array, span: float) -> tuple[Array, bool]:
    """Take plain steps from `x`, which is overwritten, until the residual's span is `span`.

    Stops early, and returns False beside the values, if the chain turns out to mix slowly.
    """
    spans, spare = [np.inf, np.inf, np.inf], np.empty_like(x)
    while True:
        low, high = step(matrix, right, x, spare)
        x, spare = spare, x
        if high - low <= span or not high - low < FAST_MIXING**3 * spans[-3]:
            break
        spans.append(high - low)
    if high - low <= span or len(spans) > 8:
        # What is left is nearly constant, and would otherwise shrink only by γ a step.
        x += discount / (1 - discount) * (low + high) / 2
    return x, high - low <= span
