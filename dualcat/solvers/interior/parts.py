"""What the interior point keeps for each term and limit, and how each answers a Newton step."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

import numpy as np

from dualcat.arrays import Array
from dualcat.cautions.pieces import Kink, Piece


@dataclass(eq=False)
class ComplementaryPair:
    """Positive amounts and their multipliers, whose products are steered to a target.

    Attributes:
        held: What each product keeps at the end: a barrier's weight, or else 0.
    """

    amount: Array
    price: Array
    held: float = 0.0
    amount_step: Array | float = 0.0
    price_step: Array | float = 0.0

    def wanted(self, target: float) -> Array:
        """Return the amount's step if its price stayed, less the last step's second-order error."""
        return (self.held + target - self.amount_step * self.price_step) / self.price - self.amount

    def longest(self) -> float:
        """Return the step length at which something would reach 0."""
        fastest = -np.minimum(self.amount_step / self.amount, self.price_step / self.price).min()
        return 1 / fastest if fastest > 0 else math.inf

    def excess(self, length: float = 0.0) -> float:
        """Return how far the products are from their ends, after a step of this length."""
        amount, price = self.amount, self.price
        if length:
            amount, price = amount + length * self.amount_step, price + length * self.price_step
        return float(np.abs(amount * price - self.held).sum())

    def advance(self, length: float) -> None:
        """Take a step."""
        self.amount = self.amount + length * self.amount_step
        self.price = self.price + length * self.price_step
        self.amount_step = self.price_step = 0.0


class Part:
    """A piece at the current point, times its group's multiplier λ.

    Its prices y answer a step by Δy = stiffness·Δx + pull + slope·Δλ. A kink is split into the
    amounts by which x lies on each side of it.

    Attributes:
        give: How much less `value` rises for each unit of Δλ, at a fixed x.
    """

    def __init__(self, piece: Piece, occupancy: Array, multiplier: float, product: float) -> None:
        self.piece = piece
        self.sides: list[tuple[float, Array, ComplementaryPair]] = []
        if isinstance(piece.function, Kink):
            x, (left, right) = piece.read(occupancy), piece.function.slopes
            room = np.abs(x - piece.reference) + np.abs(x).mean()
            if math.isfinite(right - left):
                self.prices = multiplier * piece.weight * (left + right) / 2
            else:
                self.prices = product / room * (1 if math.isfinite(left) else -1)
            for sign, slope in (-1.0, left), (1.0, right):
                if math.isfinite(slope):
                    price = sign * (multiplier * piece.weight * slope - self.prices)
                    amount = np.maximum(sign * (x - piece.reference), 0) + np.minimum(
                        product / price, room
                    )
                    self.sides.append(
                        (sign, piece.weight * slope, ComplementaryPair(amount, price))
                    )

    @property
    def value(self) -> float:
        """The piece's, at λ = 1."""
        if self.sides:
            return sum(sign * float(slope @ pair.amount) for sign, slope, pair in self.sides)
        return float(self.piece.function.value(self.x, self.piece.reference) @ self.piece.weight)

    def linearise(self, occupancy: Array, multiplier: float) -> None:
        """Work out everything that does not depend on the target."""
        piece, self.x = self.piece, self.piece.read(occupancy)
        if not self.sides:
            self.slope = piece.weight * piece.function.slope(self.x, piece.reference)
            self.pull, self.give = np.zeros(len(self.x)), 0.0
            self.prices = multiplier * self.slope
            curvature = piece.function.curvature(self.x, piece.reference)
            self.stiffness = multiplier * piece.weight * curvature
            return
        ratios = [pair.amount / pair.price for _, _, pair in self.sides]
        self.stiffness = 1 / np.sum(ratios, axis=0)
        self.slope = self.stiffness * sum(
            r * m for r, (_, m, _) in zip(ratios, self.sides, strict=True)
        )
        width = self.sides[0][1] - self.sides[-1][1]
        self.give = float((self.stiffness * ratios[0] * ratios[-1]) @ width**2)

    def aim(self, target: float) -> float:
        """Set `pull` for a target; return the step in `value` if x and y stayed."""
        self._wanted = [pair.wanted(target) for _, _, pair in self.sides]
        if not self.sides:
            return 0.0
        missing, rise = self.x - self.piece.reference, 0.0
        for (sign, slope, pair), wanted in zip(self.sides, self._wanted, strict=True):
            missing = missing - sign * (pair.amount + wanted)
            rise += sign * float(slope @ wanted)
        self.pull = self.stiffness * missing
        return rise

    def follow(self, price_step: Array, multiplier_step: float) -> None:
        """Work out each side's step."""
        self.price_step = price_step
        for (sign, slope, pair), wanted in zip(self.sides, self._wanted, strict=True):
            pair.price_step = sign * (slope * multiplier_step - price_step)
            pair.amount_step = wanted - pair.amount / pair.price * pair.price_step


@dataclass(eq=False)
class Group:
    """Parts and linear costs that share a multiplier: 1 in the objective, and else a limit's.

    Attributes:
        limit: What their sum must keep within.
        slack: That limit's room and its multiplier; None in the objective.
    """

    costs: Array
    limit: float = 0.0
    slack: ComplementaryPair | None = None
    parts: list[Part] = field(default_factory=list)

    @property
    def multiplier(self) -> float:
        """λ."""
        return 1.0 if self.slack is None else self.slack.price.item()
