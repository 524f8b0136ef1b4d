"""Divergences from a reference, and entropies. A new divergence is one more `Divergence`."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from dualcat.arguments import as_choice
from dualcat.arrays import Array, frozen
from dualcat.cautions.caution import Caution
from dualcat.cautions.pieces import Function, Kink, RelativeEntropy, Square, piece_of
from dualcat.cautions.separable import PieceTerm, PolicyEntropyTerm
from dualcat.cautions.terms import Constants, Term
from dualcat.errors import ModelError
from dualcat.model.mdp import MDP
from dualcat.model.tables import as_table, on_model
from dualcat.model.validation import SUM_TOLERANCE


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Divergence(Caution, ABC):
    """ρ(d) = Σ w·f(x, reference), where x is the occupancy of each pair, or of each state."""

    reference: Array
    _addend: ClassVar[Function]
    _symbol: ClassVar[str]
    """One addend in LaTeX, with X for x and B for the reference."""

    def __init__(self, reference: Any) -> None:
        table = as_table(reference, "the reference")
        if table.min(initial=0) < 0:
            raise ModelError("the reference must be an occupancy, without negative entries")
        if abs(table.sum() - 1) > SUM_TOLERANCE:
            raise ModelError(
                f"the reference sums to {table.sum():.9g}, not 1; for a policy, pass "
                "evaluate(mdp, policy).occupancy"
            )
        self.__dict__.update(reference=table)

    @abstractmethod
    def _constants(self, least: float) -> Constants:
        """Return L, K and Δ, given the reference's least positive entry."""

    def _weights(self, reference: Array) -> Array:
        """Return w. Where it is 0, x must be."""
        return 1.0 * (reference > 0)

    def _term(self, mdp: MDP, weight: float) -> Term:
        reference = on_model(mdp, self.reference, "the reference")
        weights = weight * self._weights(reference)
        support = frozen((weights > 0).reshape(mdp.n_states, -1) & mdp.allowed)
        piece, rest = piece_of(self._addend, weights, reference).within(support)
        return PieceTerm(
            weight,
            mdp,
            support,
            [piece],
            rest,
            name=type(self).__name__,
            symbol=_sum_of(self._symbol, reference.ndim),
            unweighted=self._constants(float(reference.min(where=reference > 0, initial=1.0))),
        )

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


class KL(Divergence):
    """ρ(d) = Σ d·log(d / expert) (eq 6).

    Args:
        expert: An occupancy `(S, A)` or, over the states alone, `(S,)`; it sums to 1. A zero in it
            forbids that pair or state.

    Examples:
        >>> mdp = dc.domains.garnet(5, 2)
        >>> expert = dc.evaluate(mdp, np.full((5, 2), 0.5)).occupancy
        >>> dc.solve(mdp, 10 * dc.KL(expert)).policy[0].round(2)
        array([0.62, 0.38])
    """

    _addend, _symbol = RelativeEntropy(), r"X \log \frac{X}{B}"

    def __init__(self, expert: Any) -> None:
        super().__init__(expert)

    @property
    def expert(self) -> Array:
        """The reference."""
        return self.reference

    def _constants(self, least: float) -> Constants:
        return Constants(math.inf, -math.log(least), -math.log(least))


class ChiSquared(Divergence):
    """ρ(d) = Σ (d − reference)² / reference.

    Args:
        reference: An occupancy `(S, A)` or, over the states alone, `(S,)`; it sums to 1. A zero in
            it forbids that pair or state.

    Examples:
        >>> mdp = dc.domains.garnet(5, 2)
        >>> reference = dc.evaluate(mdp, np.full((5, 2), 0.5)).occupancy
        >>> dc.solve(mdp, 10 * dc.ChiSquared(reference)).policy[0].round(2)
        array([0.57, 0.43])
    """

    _addend, _symbol = Square(), r"\frac{(X - B)^2}{B}"

    def _weights(self, reference: Array) -> Array:
        # An evaluation's least positive occupancy has no finite reciprocal to spare.
        return (reference > 0) / np.maximum(reference, 1e-250)

    def _constants(self, least: float) -> Constants:
        return Constants(1 / least, 1 / least - 1, 1 / least - 1)


class TotalVariation(Divergence):
    """ρ(d) = ½·Σ |d − reference|.

    Args:
        reference: An occupancy `(S, A)` or, over the states alone, `(S,)`; it sums to 1.

    Examples:
        >>> moves = [[[1, 0], [0, 1]]] * 2  # action k leads to state k
        >>> mdp = dc.MDP(moves, rewards=[0, 1], discount=0.9, start=[1, 0])
        >>> round(dc.evaluate(mdp, [0, 0], dc.TotalVariation([0.5, 0.5])).caution, 3)
        0.5
    """

    _addend, _symbol = Kink(-0.5, 0.5), r"\tfrac12 \lvert X - B \rvert"

    def _weights(self, reference: Array) -> Array:
        return np.ones(reference.shape)

    def _constants(self, least: float) -> Constants:
        return Constants(0.5, 1.0, 1.0)


@dataclass(frozen=True, eq=False, init=False, repr=False)
class NegativeEntropy(Caution):
    """Minus an entropy, so that paying it spreads the policy out.

    Args:
        of: `"pairs"` for Σ d·log d; `"states"` for Σ ρ·log ρ, with ρ each state's occupancy; or
            `"policy"` for Σ d·log(d/ρ). The last is soft RL at the temperature c·(1 − γ).

    Examples:
        >>> bandit = dc.MDP([[[1], [1]]], rewards=[[0, 1]], discount=0)
        >>> dc.solve(bandit, dc.NegativeEntropy("policy")).policy.round(3)  # a softmax
        array([[0.269, 0.731]])
    """

    kind: str

    def __init__(self, of: str = "pairs") -> None:
        as_choice(of, ("pairs", "states", "policy"), "entropy")
        self.__dict__.update(kind=of)

    def __repr__(self) -> str:
        return f"NegativeEntropy({self.kind!r})"

    def _term(self, mdp: MDP, weight: float) -> Term:
        if self.kind == "policy":
            return PolicyEntropyTerm(weight, mdp)
        counted = mdp.allowed if self.kind == "pairs" else np.ones(mdp.n_states)
        most = math.log(np.count_nonzero(counted))
        return PieceTerm(
            weight,
            mdp,
            mdp.allowed,
            [piece_of(RelativeEntropy(), weight * counted, np.ones(counted.shape))],
            name="NegativeEntropy",
            symbol=_sum_of(r"X \log X", counted.ndim),
            unweighted=Constants(math.inf, most, most),
        )


def _sum_of(addend: str, ndim: int) -> str:
    index = "s,a" if ndim == 2 else "s"
    filled = addend.replace("X", f"d({index})").replace("B", rf"\bar d({index})")
    return rf"\sum_{{{index}}} {filled}"
