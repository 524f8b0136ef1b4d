"""Choices whose effects doubles cannot tell apart, since a policy takes so long to settle.

An action that matters only once in 10³⁰ steps changes the thirtieth digit of a backup. So policy
iteration is run in decimals, with more digits until its bounds meet.
"""

from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from typing import Any

import numpy as np

from dualcat.arrays import EPSILON, TINY, Array
from dualcat.errors import SolverError
from dualcat.evaluation.chain.elimination import (
    MAX_DECIMAL_WORK,
    Elimination,
    EndlessError,
    as_decimals,
    with_digits,
)
from dualcat.kernels.bellman import Rows
from dualcat.progress import tick

LOOSEST = 2.5e-7
"""A part is stiff if even the closest solve in doubles leaves it a larger relative error."""
DIGITS = (60, 240, 600, 1500, 3840)
SPARE = 15
"""The last digits, which rounding may have reached."""
CLOSE: Any = Decimal("1e-18")


class Effort:
    """The operations on decimals that one solve may still spend."""

    def __init__(self) -> None:
        self.left = 3.0 * MAX_DECIMAL_WORK

    def spend(self, operations: float) -> None:
        """Count some operations, and refuse to go past the limit."""
        tick("a stiff part", self.left / MAX_DECIMAL_WORK)
        self.left -= operations
        if self.left < 0:
            raise _tied()


class StiffPart:
    """Some nodes of a model with their choices. Every other node counts as one, the last.

    Args:
        first: The offsets of each of the model's nodes' choices.
        rows: The choices' outcomes.
        nodes: The part's nodes, in rising order.
        kept: The mask of the model's choices that may be taken.

    Attributes:
        choices: The model's numbers for the part's choices.
        targets: The model's numbers for their successors.
    """

    def __init__(self, first: Array, rows: Rows, nodes: Array, kept: Array | None = None) -> None:
        self.n, (offsets, successors, probabilities) = len(nodes), rows
        self.choices, owners, _ = _runs(first, nodes)
        if kept is not None:
            self.choices, owners = self.choices[kept[self.choices]], owners[kept[self.choices]]
        self.owners, self.first = owners, np.searchsorted(owners, np.arange(self.n + 1))
        outcomes, rows_of, self.offsets = _runs(offsets, self.choices)
        self.targets, self.chances = successors[outcomes], probabilities[outcomes]
        places = np.searchsorted(nodes, self.targets).clip(max=self.n - 1)
        self.successors = np.where(nodes[places] == self.targets, places, self.n)
        self.origins, self.is_exit = owners[rows_of], self.successors == self.n

    def total(self, per_outcome: Array) -> Array:
        """Add up a number per outcome within each choice."""
        return np.add.reduceat(per_outcome, self.offsets[:-1])

    def elimination(self, policy: Array, chances: Array, leak: Decimal | int = 0) -> Elimination:
        """Return the factors of a policy's chain, which also ends at the rate `leak`."""
        outcomes, owners, offsets = _runs(self.offsets, policy)
        is_exit = self.is_exit[outcomes]
        exits = np.add.reduceat(chances[outcomes] * is_exit, offsets[:-1]) + leak
        starts = np.searchsorted(owners[~is_exit], np.arange(self.n + 1)).astype(np.uint32)
        inner = outcomes[~is_exit]
        return Elimination(
            (starts, self.successors[inner].astype(np.uint32), chances[inner]), exits
        )

    def advantages(self, paid: Array, chances: Array, values: Array) -> Array:
        """Return r + Σ p·(V′ − V) for each choice, with V′ = 0 outside the part."""
        values = np.append(values, 0 * values[:1])
        return paid + self.total(chances * (values[self.successors] - values[self.origins]))

    def optimum(
        self, paid: Array, policy: Array, digits: int, effort: Effort, leak: Decimal | int = 0
    ) -> tuple[Array, Array, Decimal]:
        """Return the best policy, its values, and a bound on what any one step could still gain."""
        chances, cost = as_decimals(self.chances), 1 + (digits / 400) ** 2
        pace = self.total(chances) + leak
        while True:
            effort.spend(cost * (len(chances) + 1_000))
            elimination = self.elimination(policy, chances, leak)
            effort.spend(cost * elimination.work)
            values = elimination(paid[policy])
            margin = np.abs(values).max() * Decimal(10) ** (SPARE - digits)
            gains = (self.advantages(paid, chances, values) - leak * values[self.owners]) / pace
            best = np.maximum.reduceat(gains, self.first[:-1])
            if not len(better := np.flatnonzero((gains == best[self.owners]) & (gains > margin))):
                return policy, values, 2 * margin
            policy = policy.copy()
            policy[self.owners[better]] = better


def stiff_totals(
    part: StiffPart, rewards: Array, ends: Array, doubts: Array, policy: Array, effort: Effort
) -> tuple[Array, Array, Array]:
    """Return a part's best policy until it is left, with its values and their radii.

    Args:
        part: The part, in which no cycle is free.
        rewards: What each of its choices pays.
        ends: What each of its outcomes adds, if it leaves.
        doubts: A bound on the error in each choice's reward and ends together.
        policy: One that surely leaves.
        effort: What may still be spent.
    """
    exits = part.chances * part.is_exit
    paid = rewards + part.total(exits * ends)
    sizes = np.abs(rewards) + part.total(exits * np.abs(ends))

    def evaluated(policy: Array, doubts: Array) -> tuple[Array, Array, int]:
        chain = part.elimination(policy, part.chances)
        values, radii = chain(paid[policy]), chain((doubts + chain.error * sizes)[policy])
        return values, radii * (1 + chain.error), chain.work

    values, radii, work = evaluated(policy, doubts)
    # If every other choice is clearly worse, doubles are enough.
    radius = np.append(radii + 8 * EPSILON * np.abs(values), 0.0)
    unsure = part.total(part.chances * (radius[part.successors] + radius[part.origins]))
    unsure += doubts + (4 + np.diff(part.offsets)) * EPSILON * sizes
    is_worse = part.advantages(paid, part.chances, values) < -2 * unsure
    is_worse[policy] = True
    if is_worse.all():
        return policy, values, radii
    if work > MAX_DECIMAL_WORK:
        raise _tied()

    for digits in _more_digits():
        # With too few digits, the bonus below can outweigh what a cycle costs.
        with with_digits(digits), suppress(EndlessError):
            exact = as_decimals(rewards) + part.total(as_decimals(exits) * as_decimals(ends))
            policy, best, margin = part.optimum(exact, policy, digits, effort)
            # With a bonus for each step, the optimum is an upper bound whatever ties it overlooks.
            bonus = part.total(as_decimals(part.chances)) * np.asarray(4 * margin)
            _, ceiling, wider = part.optimum(exact + bonus, policy, digits, effort)
            if wider <= 2 * margin and (ceiling - best <= abs(best) * CLOSE + Decimal(TINY)).all():
                if doubts.any():
                    padded = exact + bonus + as_decimals(doubts)
                    _, ceiling, _ = part.optimum(padded, policy, digits, effort)
                above = (ceiling - best).astype(float)
                break
    # The ceiling holds the doubts already. Counted twice, they would double from part to part.
    values, radii, _ = evaluated(policy, 0 * doubts)
    return policy, values, (radii + above + TINY) * (1 + 4 * EPSILON)


def stiff_gain(
    part: StiffPart, rewards: Array, policy: Array, effort: Effort, needs_sign: bool = False
) -> tuple[Array, Array, float, float, Array]:
    """Return an end component's best policy, its bias h, bounds on its gain, and r + P·h − h.

    The bias is the values under a discount very near 1, and the bounds are those of `Gains`. If it
    `needs_sign`, they are close beside what is paid in the long run, however seldom that is.
    """
    paid, chances = as_decimals(rewards), as_decimals(part.chances)
    for digits in _more_digits():
        with with_digits(digits):
            leak = Decimal(10) ** (-digits // 2)
            policy, values, margin = part.optimum(paid, policy, digits, effort, leak)
            rises = part.advantages(paid, chances, values)
            lower, upper = rises[policy].min() - margin, rises.max() + margin
            size = (sizes := np.abs(paid[policy])).max()
            if needs_sign:
                size = leak * part.elimination(policy, chances, leak)(sizes).min() or size
            if upper - lower <= CLOSE * (abs(upper) + CLOSE * size):
                break
    low, high = np.nextafter([float(lower), float(upper)], [-np.inf, np.inf])
    with with_digits(digits):
        return policy, (values - values.max()).astype(float), low, high, rises.astype(float)


def _more_digits() -> Iterator[int]:
    yield from DIGITS
    raise _tied()


def _tied() -> SolverError:
    return SolverError(
        "a policy takes so long to settle (over 10⁸ moves) that its actions tie within rounding, "
        "and the model is too large to tell them apart with more digits; use a discount or a "
        "horizon"
    )


def _runs(offsets: Array, picked: Array) -> tuple[Array, Array, Array]:
    """Return the entries of some rows, the place of each one's row among them, and new offsets."""
    begins = offsets[picked].astype(np.int64)
    counts = offsets[picked + 1] - begins
    starts, owners = np.append(0, counts.cumsum()), np.repeat(np.arange(len(picked)), counts)
    return np.arange(starts[-1]) + (begins - starts[:-1])[owners], owners, starts
