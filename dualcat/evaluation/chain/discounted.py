"""The linear systems of the Markov chain that a policy induces."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from dualcat.arrays import EPSILON, Array, frozen, largest
from dualcat.evaluation.accuracy import digits, refine, size_of
from dualcat.evaluation.chain.sweeper import Sweeper
from dualcat.kernels.chain.banded import factorise, solve_banded
from dualcat.kernels.chain.matrix import Matrix, blend
from dualcat.kernels.chain.sweeps import add_residual, step
from dualcat.model.mdp import MDP
from dualcat.model.tables import one_hot
from dualcat.progress import tick

EXACT = 1e-12
FINEST = 1e-13
"""Below this tolerance, an iterative solver's own rounding has to be refined away."""
FAST_MIXING = 0.75
"""Plain steps are worth repeating while each shrinks the residual's span by this factor."""
MAX_ROUNDS = 12


class Chain:
    """Solves x = b + γ·P·x, and its transpose, for the transition matrix P of one policy.

    A small or narrow-banded chain is factorised. Any other takes plain steps while it mixes fast,
    and then goes to the `Sweeper`.

    Args:
        mdp: The model; its discount must be below 1.
        policy: `(S,)` actions or `(S, A)` probabilities, already validated.
    """

    def __init__(self, mdp: MDP, policy: Array) -> None:
        self.mdp, bandwidth = mdp, mdp.dynamics.bandwidth
        self.matrix = blend(mdp.dynamics.rows, frozen(one_hot(policy, mdp.n_actions)), mdp.discount)
        self.band = None if bandwidth is None else factorise(self.matrix, bandwidth, mdp.leak)

    def values(self, rewards: Array, guess: Array | None = None, tolerance: float = EXACT) -> Array:
        """Return the discounted sums of rewards `(S,)` or `(S, K)`.

        The error is at most `tolerance` times their `size_of`, or is down to rounding.
        """
        if rewards.ndim == 2:
            return frozen(np.stack([self.values(b, None, tolerance) for b in rewards.T], axis=1))
        mdp, right = self.mdp, np.array(rewards, dtype=float)
        if self.band is not None:
            return frozen(solve_banded(self.band, right, False))

        def size(x: Array) -> float:
            return size_of(x, right, mdp.start, 1 / mdp.leak)

        def residual(x: Array) -> tuple[Array, Array]:
            ahead, terms = np.empty((2, len(x)))
            step(self.matrix, right, x, ahead)
            step(self.matrix, np.abs(right), np.abs(x), terms)
            return ahead - x, digits(mdp) * terms

        def is_negligible(x: Array, left: Array) -> bool:
            return largest(left) <= tolerance * mdp.leak * size(x)

        x = self._iterate_values(right, guess, tolerance)
        is_even = size(x) == largest(x)
        return frozen(x if is_even else refine(x, residual, self._iterate_values, is_negligible))

    def visits(self, start: Array, guess: Array | None = None, tolerance: float = EXACT) -> Array:
        """Return the discounted visits to each state from `start`, to a relative ℓ₁ tolerance.

        A tolerance below rounding is met by all but each entry's own rounding.
        """
        right = np.array(start, dtype=float)
        if self.band is not None:
            return frozen(solve_banded(self.band, right, True))
        x = self._iterate_visits(right, guess, tolerance)
        if tolerance >= FINEST:
            return frozen(x)

        def residual(x: Array) -> tuple[Array, Array]:
            left = right.copy()
            add_residual(self.matrix, x, left)
            return left, self._inflow_digits * np.abs(x)

        def is_negligible(_: Array, left: Array) -> bool:
            return bool(np.abs(left).sum() <= tolerance * np.abs(right).sum())

        return frozen(refine(x, residual, self._iterate_visits, is_negligible))

    def _iterate_values(
        self, right: Array, guess: Array | None = None, tolerance: float = EXACT
    ) -> Array:
        if not (size := largest(right)):
            return right
        share, spare = max(tolerance * self.mdp.leak, 2 * EPSILON), np.empty_like(right)
        x = right.copy() if guess is None else np.array(guess, dtype=float)
        x, _ = mix(self.matrix, self.mdp.discount, right, x, share * max(size / 2, largest(x)))

        def residual() -> float:
            low, high = step(self.matrix, right, x, spare)
            return max(-low, high) / (largest(x) or size)

        return self._correct(right, x, residual, share, transposed=False)

    def _iterate_visits(
        self, right: Array, guess: Array | None = None, tolerance: float = EXACT
    ) -> Array:
        if not (total := np.abs(right).sum() / self.mdp.leak):
            return right
        x = np.zeros(len(right)) if guess is None else np.array(guess, dtype=float)

        def residual() -> float:
            out = right.copy()
            add_residual(self.matrix, x, out)
            return np.abs(out, out=out).sum() / total

        share = max(tolerance * self.mdp.leak, EPSILON)
        return self._correct(right, x, residual, share, transposed=True)

    def _correct(
        self, right: Array, x: Array, residual: Callable[[], float], share: float, transposed: bool
    ) -> Array:
        """Correct `x` until its relative residual is `share`, or rounding stops it from falling."""
        previous = np.inf
        for rounds in range(MAX_ROUNDS + 1):
            size = residual()
            if size <= share or previous / 2 < size < 1e3 * EPSILON:
                break
            tick("evaluation", size / self.mdp.leak)
            factor = max(0.2 * share / size, 1e-10) if rounds < MAX_ROUNDS else 0.0
            self._sweeper.improve(right, x, factor, transposed)
            previous = size
        return x

    @cached_property
    def _inflow_digits(self) -> Array:
        """The usual relative rounding error of adding up the flow into each state."""
        return (3 + np.sqrt(np.bincount(self.matrix[2], minlength=self.mdp.n_states))) * EPSILON

    @cached_property
    def _sweeper(self) -> Sweeper:
        sweeper = Sweeper(self.matrix)
        sweeper.update(np.ones(self.mdp.n_states, dtype=bool))
        return sweeper


def mix(matrix: Matrix, discount: float, right: Array, x: Array, span: float) -> tuple[Array, bool]:
    """Take plain steps from `x`, which is overwritten, until the residual's span is `span`.

    Stops early, and returns False beside the values, if the chain turns out to mix slowly.
    """
    spans, spare = [np.inf, np.inf, np.inf], np.empty_like(x)
    while True:
        low, high = step(matrix, right, x, spare)
        x, spare = spare, x
        # The step measured the residual before it, and has probably cut that as the last one did.
        is_done = (high - low) * min((high - low) / spans[-1] or 1.0, 1.0) <= span
        if is_done or not high - low < FAST_MIXING**3 * spans[-3]:
            break
        spans.append(high - low)
    if is_done or len(spans) > 8:
        # What is left is nearly constant, and would otherwise shrink only by γ a step.
        x += discount / (1 - discount) * (low + high) / 2
    return x, is_done
