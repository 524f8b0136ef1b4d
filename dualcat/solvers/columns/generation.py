"""Column generation: mix the policies found so far, and let the multipliers price the next."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import TYPE_CHECKING

from dualcat.progress import tick
from dualcat.solvers.columns.feasibility import MAX_COLUMNS
from dualcat.solvers.columns.master import Master
from dualcat.solvers.columns.pool import Column, Mixture, Pool
from dualcat.solvers.problem import Problem

if TYPE_CHECKING:
    from dualcat.solvers.columns.curves import Curves

SPARE_COLUMNS = 10
"""How many unused columns are kept, beside six for each statistic."""


class ColumnGeneration(ABC):
    """The loop that the oracle and guarded transfer share. They differ in how they price.

    Attributes:
        upper: The least bound on the optimum so far.
    """

    stage: str

    def __init__(self, problem: Problem, size: float, curves: Curves | None = None) -> None:
        self.problem, self.upper = problem, math.inf
        self.master, self.pool = Master(problem, curves), Pool(problem, size)

    @abstractmethod
    def mix(self) -> Mixture:
        """Return the best mixture of the pool's columns."""

    @abstractmethod
    def price(self, mixture: Mixture) -> float:
        """Look for better policies at the mixture's prices, and return a bound on the optimum."""

    @abstractmethod
    def extend(self, mixture: Mixture) -> None:
        """Add the policies that pricing found to the pool."""

    def worth_keeping(self, mixture: Mixture) -> list[Column]:
        """Return the columns less old ones that nothing needs, to bound time and memory."""
        columns = self.pool.columns
        spare = len(columns) - SPARE_COLUMNS - 6 * len(self.problem.statistics)
        if spare <= SPARE_COLUMNS / 2:
            return columns
        inside = self.master.least_violation(columns)
        used = (mixture.shares > 0) | ((inside.shares > 1e-9) & (inside.value < math.inf))
        return [column for k, column in enumerate(columns) if k >= spare or used[k]]

    def rounds(self) -> Iterator[tuple[Mixture, float]]:
        """Yield each round's mixture and bound, before the pool is extended for the next."""
        for _ in range(MAX_COLUMNS):
            mixture = self.mix()
            bound = self.price(mixture)
            self.upper = min(self.upper, bound)
            tick(self.stage, self.upper - mixture.value)
            yield mixture, bound
            self.extend(mixture)
