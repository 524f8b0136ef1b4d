"""A caution on one model: a sum of terms, sorted by their structure."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from functools import cached_property

import numpy as np

from dualcat.arrays import Array, frozen
from dualcat.cautions.terms import (
    Constants,
    Envelope,
    LinearLimit,
    OccupancyError,
    Scored,
    Separable,
    Summary,
    Term,
)

Span = tuple[Summary, slice]


class BoundCaution:
    """c·ρ(d) on a model of this shape.

    Attributes:
        terms: All of them, with those that add up to one merged.
        summaries: The terms that read a few statistics.
        scored: The others.
        separable: Those of the others that are convex.
        envelope: The one that is not, or None.
        weight: The sum of the weights c.
    """

    def __init__(self, shape: tuple[int, ...], terms: Iterable[Term] = ()) -> None:
        self.shape, self.terms = shape, tuple(_merged(terms))
        self.summaries = [term for term in self.terms if isinstance(term, Summary)]
        self.scored = [term for term in self.terms if isinstance(term, Scored)]
        self.separable = [term for term in self.scored if isinstance(term, Separable)]
        self.envelope = next((term for term in self.scored if isinstance(term, Envelope)), None)
        self.weight = math.fsum(term.weight for term in self.terms)

    def __bool__(self) -> bool:
        return bool(self.terms)

    def without(self, terms: Iterable[Term | None]) -> BoundCaution:
        """Return the rest of the caution."""
        left_out = list(terms)
        return BoundCaution(self.shape, (term for term in self.terms if term not in left_out))

    @cached_property
    def unit(self) -> float:
        """The caution's size in the objective's units."""
        return math.fsum(term.unit for term in self.terms)

    @cached_property
    def statistics(self) -> Array:
        """The tables of all summaries in order, `(K, S, A)`."""
        tables = [term.statistics for term in self.summaries]
        if len(tables) == 1:
            return tables[0]
        return frozen(np.concatenate(tables) if tables else np.empty((0, *self.shape)))

    @cached_property
    def spans(self) -> list[Span]:
        """Each summary with the place of its statistics among all K."""
        first = 0
        return [(t, slice(first, first := first + len(t.statistics))) for t in self.summaries]

    @cached_property
    def barriers(self) -> list[tuple[LinearLimit, slice]]:
        """The spans of the linear limits."""
        return [(term, span) for term, span in self.spans if isinstance(term, LinearLimit)]

    @cached_property
    def curves(self) -> list[Span]:
        """The spans of the other summaries."""
        return [(term, span) for term, span in self.spans if not isinstance(term, LinearLimit)]

    def measure(self, occupancy: Array) -> Array:
        """Return the statistics ⟨d, m⟩ of an occupancy, `(K,)`."""
        return self.statistics.reshape(-1, occupancy.size) @ occupancy.ravel()

    def of_statistics(self, x: Array) -> Array:
        """Return the summaries' value for statistics `(K, ...)`."""
        total = np.zeros(x.shape[1:])
        for term, span in self.spans:
            total += term.at(x[span])
        return total

    def value(self, occupancy: Array) -> float:
        """Return c·ρ(d); it is infinite outside the domain."""
        return sum((term.value(occupancy) for term in self.terms), 0.0)

    def doubt(self, occupancy: Array, error: OccupancyError) -> float:
        """Return how far this error can move `value`."""
        return sum((term.doubt(occupancy, error) for term in self.terms), 0.0)

    def gradient(self, occupancy: Array) -> Array:
        """Return c·∇ρ(d), `(S, A)`, at an occupancy inside the domain."""
        return sum((term.gradient(occupancy) for term in self.terms), np.zeros(self.shape))

    def constants(self, low: Array, high: Array) -> Constants:
        """Return constants that are valid wherever the statistics lie between `low` and `high`."""
        parts = [term.constants(low[span], high[span]) for term, span in self.spans]
        parts += [term.constants(low[:0], high[:0]) for term in self.scored]
        return Constants(*(math.fsum(part[field] for part in parts) for field in range(3)))


def _merged(terms: Iterable[Term]) -> Iterator[Term]:
    kept: list[Term] = []
    for term in terms:
        for place, earlier in enumerate(kept):
            if both := earlier.merged(term):
                kept[place] = both
                break
        else:
            kept.append(term)
    return iter(kept)
