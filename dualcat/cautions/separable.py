"""The terms that read every pair: sums of pieces, and the entropy of the policy."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from dualcat.arrays import Array, frozen, largest
from dualcat.cautions.pieces import Function, Piece, RelativeEntropy, Square, piece_of, soft_maximum
from dualcat.cautions.terms import UNBOUNDED, Constants, Separable, Term, weighted
from dualcat.model.mdp import MDP

if TYPE_CHECKING:
    import cvxpy as cp


@dataclass(frozen=True, eq=False)
class PieceTerm(Separable):
    """The sum of some pieces, ⟨d, costs⟩ and a constant, all with the weight included.

    Attributes:
        unweighted: The theory's constants at a weight of 1.
        symbol: ρ(d) in LaTeX.
    """

    weight: float
    mdp: MDP
    support: Array
    pieces: list[Piece] = field()
    constant: float = 0.0
    costs: Array | None = None
    name: str = "the caution"
    symbol: str = r"\rho(d)"
    unweighted: Constants = UNBOUNDED

    @property
    def domain(self) -> str:  # type: ignore[override]
        return f"the {self.name} reference's support"

    @cached_property
    def is_entropic(self) -> bool:  # type: ignore[override]
        first, *others = self.pieces
        is_one = isinstance(first.function, RelativeEntropy) and not others and self.costs is None
        is_whole = first.on == "pairs" and len(first.places) == np.count_nonzero(self.support)
        return is_one and is_whole and not np.count_nonzero(first.weight != self.weight)

    @cached_property
    def reference(self) -> Array:
        first = self.pieces[0]
        if first.on != "pairs" or not first.reference.min(initial=1) > 0:
            return super().reference
        return first.spread(first.reference, self.mdp.shape)

    def values(self, occupancies: Array) -> Array:
        total = np.asarray(sum(piece.value(occupancies) for piece in self.pieces) + self.constant)
        return total if self.costs is None else total + np.tensordot(occupancies, self.costs)

    def gradient(self, occupancy: Array) -> Array:
        slopes = sum(
            piece.spread(piece.prices(occupancy), occupancy.shape) for piece in self.pieces
        )
        return np.where(self.support, slopes + (0 if self.costs is None else self.costs), np.inf)

    def expression(self, occupancy: cp.Expression) -> cp.Expression:
        total = sum(piece.expression(occupancy, self.mdp.shape) for piece in self.pieces)
        return total + self.constant + (0 if self.costs is None else self.costs.ravel() @ occupancy)

    def conjugate(self, advantages: Array) -> float:
        first, *others = self.pieces
        gains = np.where(
            self.support, advantages - (0 if self.costs is None else self.costs), -np.inf
        )
        if others or first.on == "statistics":
            return math.inf
        # The piece takes what it can of each advantage, and the largest remainder is added.
        prices = first.highest(gains)
        shift = 0.0
        if self.is_entropic:
            shift = self.weight * first.function.best_shift(prices / self.weight, first.reference)
        prices = first.feasible(np.maximum(prices - shift, -1e300))
        remainder = shift if self.is_entropic else (gains - first.spread(prices, gains.shape)).max()
        return first.conjugate(prices) + float(remainder) - self.constant

    @cached_property
    def unit(self) -> float:
        """The weight, or less if a user's sum is smaller than its steepest entry suggests."""
        if self.unweighted != UNBOUNDED or self.is_entropic:
            return self.weight
        size = abs(float(self.values(self.support / np.count_nonzero(self.support))))
        return min(self.weight, 100 * size or self.weight)

    @property
    def has_closed_conjugate(self) -> bool:
        (piece, *others), unknown = self.pieces, Function.conjugate_atoms
        is_known = (
            isinstance(piece.function, Square) or type(piece.function).conjugate_atoms != unknown
        )
        return is_known and not others and piece.on != "statistics" and piece.reference.min() >= 0

    def conjugate_atoms(
        self, advantages: cp.Expression, pairs: Array, unit: float, is_explicit: bool
    ) -> tuple[Any, list[cp.Constraint]]:
        import cvxpy as cp

        piece, links = self.pieces[0].times(1 / unit), []
        prices = advantages if self.costs is None else advantages - self.costs.ravel()[pairs] / unit
        if is_explicit or piece.on == "states" or not np.array_equal(piece.places, pairs):
            own = cp.Variable(len(piece.places), name="y")
            prices, links = own, [prices <= piece.matrix(self.mdp.shape).T.tocsr()[pairs] @ own]
        total, constraints = piece.conjugate_expression(prices)
        return total - self.constant / unit, links + constraints

    def within(self, pairs: Array) -> Self:
        if np.count_nonzero(support := self.support & pairs) == np.count_nonzero(self.support):
            return self
        pieces, rests = zip(*(piece.within(support) for piece in self.pieces), strict=True)
        constant = self.constant + sum(rests)
        return replace(self, support=frozen(support), pieces=list(pieces), constant=constant)

    def constants(self, low: Array, high: Array) -> Constants:
        """Return constants that are valid on the support."""
        if self.unweighted != UNBOUNDED:
            return weighted(self.unweighted, self.weight)
        lipschitz = sum(piece.steepest() for piece in self.pieces)
        lipschitz += 0.0 if self.costs is None else largest(self.costs)
        # No two occupancies are more than 2 apart.
        inside = float(self.values(self.support / np.count_nonzero(self.support)))
        return Constants(lipschitz, abs(inside) + 2 * lipschitz, 2 * lipschitz)

    def merged(self, other: Term) -> Self | None:
        """Two relative entropies add up to one, from the geometric mean of their references."""
        if not (isinstance(other, PieceTerm) and self.is_entropic and other.is_entropic):
            return None
        share = self.weight / (weight := self.weight + other.weight)
        support = frozen(self.support & other.support)
        reference = self.reference**share * other.reference ** (1 - share)
        both = zip(self.unweighted, other.unweighted, strict=True)
        return replace(
            self,
            weight=weight,
            support=support,
            pieces=[piece_of(RelativeEntropy(), weight * support, reference)],
            constant=self.constant + other.constant,
            unweighted=Constants(*(share * a + (1 - share) * b for a, b in both)),
        )


@dataclass(frozen=True, eq=False)
class PolicyEntropyTerm(Separable):
    """c·Σ d·log(d/ρ), with ρ each state's occupancy: the pairs' entropy less the states'."""

    weight: float
    mdp: MDP

    name, symbol = "NegativeEntropy", r"\sum_{s,a} d(s,a) \log \pi(a \mid s)"
    is_entropic = is_conditional = True

    @property
    def support(self) -> Array:  # type: ignore[override]
        return self.mdp.allowed

    @cached_property
    def pieces(self) -> list[Piece]:  # type: ignore[override]
        pairs, states = self.weight * self.support, np.full(self.mdp.n_states, -self.weight)
        return [piece_of(RelativeEntropy(), w, np.ones(w.shape)) for w in (pairs, states)]

    def values(self, occupancies: Array) -> Array:
        return sum(piece.value(occupancies) for piece in self.pieces)  # type: ignore[return-value]

    def gradient(self, occupancy: Array) -> Array:
        """Return c·log π, with the uniform policy in the states that are never visited."""
        chances = np.maximum(occupancy, 1e-300) * self.support
        with np.errstate(divide="ignore"):
            logs = np.log(chances / chances.sum(axis=1, keepdims=True))
        return np.where(self.support, self.weight * logs, np.inf)

    def expression(self, occupancy: cp.Expression) -> cp.Expression:
        import cvxpy as cp

        pairs, states = self.pieces
        totals = states.matrix(self.mdp.shape)[pairs.places // self.mdp.n_actions] @ occupancy
        return self.weight * cp.sum(cp.rel_entr(occupancy[pairs.places], totals))

    def conjugate(self, advantages: Array) -> float:
        return float(soft_maximum(self.mdp.restrict(advantages), self.weight).max())

    @property
    def has_closed_conjugate(self) -> bool:
        return True

    def conjugate_atoms(
        self, advantages: cp.Expression, pairs: Array, unit: float, is_explicit: bool
    ) -> tuple[Any, list[cp.Constraint]]:
        import cvxpy as cp

        prices = cp.Variable(len(pairs), name="y") if is_explicit else advantages
        totals = self.pieces[1].matrix(self.mdp.shape)[:, pairs] @ cp.exp(
            prices * unit / self.weight
        )
        return 0.0, [advantages <= prices, totals <= 1] if is_explicit else [totals <= 1]

    def constants(self, low: Array, high: Array) -> Constants:
        most = math.log(self.mdp.n_actions)
        return weighted(Constants(math.inf, most, most), self.weight)

    def merged(self, other: Term) -> Self | None:
        is_alike = isinstance(other, PolicyEntropyTerm)
        return replace(self, weight=self.weight + other.weight) if is_alike else None
