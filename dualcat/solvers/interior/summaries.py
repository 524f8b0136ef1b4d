"""Functions of a few statistics within the interior point, which takes them exactly.

A Newton step makes the statistics x an affine function of their prices y. So the step's x and y,
with y a slope of the function at x, solve one small cone program, whatever its cones.
"""

from dataclasses import replace

import numpy as np

from dualcat.arrays import Array
from dualcat.solvers.columns.curves import Curves


class Summaries:
    """A problem's curves and its limits on summaries.

    Attributes:
        tables: Their statistics, `(k, S, A)`.
        prices: y.
    """

    def __init__(self, curves: Curves, size: float, occupancy: Array) -> None:
        problem, caution = curves.problem, curves.problem.caution
        others = [*caution.scored, *(term for term, _ in caution.barriers)]
        limits = tuple(limit for limit in problem.limits if limit.is_summary)
        if others or problem.budgets or limits != problem.limits:
            # The interior point takes those parts itself.
            problem = replace(problem, caution=caution.without(others), budgets=(), limits=limits)
            curves = Curves(problem)
        self._curves, self._size, self._sizes = curves, size, problem.sizes
        self.tables, self.prices = problem.statistics, np.zeros(len(problem.statistics))
        self._x = np.tensordot(self.tables, occupancy)
        self.respond(0 * self._x, np.diag(self._sizes**2 / size))
        # The steps' answers are averaged as the point is, and convexity keeps the average valid.
        self._answer = self._aimed
        self.prices = self.tangent[0]

    @property
    def tangent(self) -> tuple[Array, float, Array]:
        """The slope and offset of a linear function below them all, and each limit's price."""
        slope, offset, prices = self._answer[2:]
        return slope, float(offset), prices

    def unmet(self, occupancy: Array) -> float:
        """Move to an occupancy; return how far the tangent is from touching there, relatively."""
        self._x = np.tensordot(self.tables, occupancy)
        x, paid, slope, offset, _ = self._answer
        misses = np.abs(self._x - x) @ (np.abs(slope) + self._size / self._sizes)
        return float(misses + abs(paid - slope @ x + offset)) / self._size

    def respond(self, drift: Array, response: Array) -> Array:
        """Return the step Δy, given that it moves the statistics by drift − response·Δy."""
        sizes, size = self._sizes, self._size
        softness, axes = np.linalg.eigh(size * response / np.outer(sizes, sizes))
        roots = np.sqrt(softness.clip(0))
        moves = sizes[:, None] * axes * roots
        moved, self._aimed = self._curves.nearest(self._x + drift, moves, self.prices, size)
        step = axes.T @ (sizes * (self._aimed[2] - self.prices)) / size
        # Along a soft axis a slight error in the price moves x far, so x sets the price there.
        step = np.where(roots > 1, -moved / np.maximum(roots, 1), step)
        self._step = size * (axes @ step) / sizes
        return self._step

    def advance(self, length: float) -> None:
        """Take this share of the last step."""
        self.prices = self.prices + length * self._step
        both = zip(self._answer, self._aimed, strict=True)
        self._answer = [old + length * (new - old) for old, new in both]
