"""Cautions bound to a model: the only form that programs, solvers and transfer see."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from dualcat.arrays import Array, frozen

if TYPE_CHECKING:
    import cvxpy as cp

    from dualcat.cautions.divergences import Divergence


class Constants(NamedTuple):
    """What the theory needs of a caution, its weight c included; each may be infinite.

    Attributes:
        lipschitz: c·L, with L the Lipschitz constant in ℓ₁.
        bound: c·K, with K ≥ |ρ|.
        spread: c·Δ, with Δ ≥ sup ρ − inf ρ.
    """

    lipschitz: float
    bound: float
    spread: float


class Term(ABC):
    """A weighted function of k statistics x = ⟨d, m⟩ of the occupancy.

    Attributes:
        weight: c.
        statistics: The tables m, `(k, S, A)`.
    """

    weight: float
    statistics: Array

    @abstractmethod
    def value(self, x: Array) -> Array:
        """Return c·ρ for statistics `(k, ...)`; it is infinite outside the domain."""

    @abstractmethod
    def slope(self, x: Array) -> Array:
        """Return a gradient of `value` at statistics `(k,)`."""

    @abstractmethod
    def expression(self, x: cp.Expression) -> cp.Expression:
        """Return `value` in CVXPY atoms."""

    @abstractmethod
    def constants(self, low: Array, high: Array) -> Constants:
        """Return constants that are valid wherever the statistics lie between `low` and `high`."""


@dataclass(frozen=True, eq=False)
class BoundCaution:
    """c·ρ(d) on one model: terms of a few statistics, and at most one KL divergence."""

    shape: tuple[int, int]
    terms: tuple[Term, ...] = ()
    divergence: Divergence | None = None

    def __bool__(self) -> bool:
        return bool(self.terms) or self.divergence is not None

    @cached_property
    def weight(self) -> float:
        """The sum of the weights c."""
        own = self.divergence.weight if self.divergence else 0.0
        return own + sum(term.weight for term in self.terms)

    @cached_property
    def statistics(self) -> Array:
        """The tables of all terms in order, `(K, S, A)`."""
        if len(self.terms) == 1:
            return self.terms[0].statistics
        tables = [term.statistics for term in self.terms]
        return frozen(np.concatenate(tables) if tables else np.empty((0, *self.shape)))

    def spans(self) -> Iterator[tuple[Term, slice]]:
        """Yield each term with the place of its statistics among all K."""
        first = 0
        for term in self.terms:
            yield term, slice(first, first := first + len(term.statistics))

    def measure(self, occupancy: Array) -> Array:
        """Return the statistics ⟨d, m⟩ of an occupancy, `(K,)`."""
        return self.statistics.reshape(-1, occupancy.size) @ occupancy.ravel()

    def of_statistics(self, x: Array) -> Array:
        """Return the terms' value, without the divergence, for statistics `(K, ...)`."""
        total = np.zeros(x.shape[1:])
        for term, span in self.spans():
            total += term.value(x[span])
        return total

    def value(self, occupancy: Array) -> float:
        """Return c·ρ(d); it is infinite outside the domain."""
        own = self.divergence.value(occupancy) if self.divergence else 0.0
        return own + float(self.of_statistics(self.measure(occupancy)))

    def gradient(self, occupancy: Array) -> Array:
        """Return c·∇ρ(d), `(S, A)`, at an occupancy inside the domain."""
        x = self.measure(occupancy)
        total = self.divergence.gradient(occupancy) if self.divergence else np.zeros(self.shape)
        for term, span in self.spans():
            total += np.tensordot(term.slope(x[span]), term.statistics, 1)
        return total

    def expression(self, occupancy: cp.Expression) -> cp.Expression:
        """Return c·ρ(d) in CVXPY atoms, for a flat occupancy `(S·A,)`."""
        total = self.divergence.expression(occupancy) if self.divergence else 0.0
        for term in self.terms:
            total += term.expression(term.statistics.reshape(-1, occupancy.size) @ occupancy)
        return total

    def constants(self, low: Array, high: Array) -> Constants:
        """Return constants that are valid wherever the statistics lie between `low` and `high`."""
        parts = [term.constants(low[span], high[span]) for term, span in self.spans()]
        if self.divergence:
            parts.append(self.divergence.constants())
        return Constants(*(math.fsum(part[field] for part in parts) for field in range(3)))
