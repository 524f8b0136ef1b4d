"""The divergence from an expert's occupancy (eq 6)."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import rel_entr

from dualcat.arrays import TINY, Array, frozen
from dualcat.cautions.caution import Caution
from dualcat.cautions.terms import BoundCaution, Constants
from dualcat.errors import ModelError
from dualcat.model.mdp import MDP
from dualcat.model.tables import as_table
from dualcat.model.validation import SUM_TOLERANCE

if TYPE_CHECKING:
    import cvxpy as cp

NOISE = 1e-12
"""A linear solve leaves negative dust where an occupancy is zero."""


@dataclass(frozen=True, eq=False, init=False, repr=False)
class KL(Caution):
    """ρ(d) = Σ d·log(d / expert).

    Args:
        expert: An occupancy `(S, A)`, which sums to 1. A zero in it forbids that pair.
    """

    expert: Array

    def __init__(self, expert: Any) -> None:
        table = as_table(expert, "expert")
        if table.ndim != 2 or table.min(initial=0) < 0:
            raise ModelError(
                "expert must be an occupancy: an (S, A) array without negative entries"
            )
        if abs(table.sum() - 1) > SUM_TOLERANCE:
            raise ModelError(
                f"expert sums to {table.sum():.9g}, not 1; for a policy, pass "
                "evaluate(mdp, policy).occupancy"
            )
        self.__dict__.update(expert=frozen(np.maximum(table, 0.0)))

    def bind(self, mdp: MDP, weight: float = 1.0) -> BoundCaution:
        """Return this caution, times `weight`, on a model."""
        if self.expert.shape != mdp.shape:
            raise ModelError(f"expert has shape {self.expert.shape}, not (S, A) = {mdp.shape}")
        return BoundCaution(mdp.shape, (), Divergence(weight, frozen(self.expert * mdp.allowed)))

    def __repr__(self) -> str:
        return "KL()"


@dataclass(frozen=True, eq=False)
class Divergence:
    """c·Σ d·log(d / reference) on a model; the reference sums to at most 1."""

    weight: float
    reference: Array

    def __add__(self, other: Divergence) -> Divergence:
        """Two divergences add up to one, from the geometric mean of their references."""
        weight = self.weight + other.weight
        share = self.weight / weight
        return Divergence(weight, frozen(self.reference**share * other.reference ** (1 - share)))

    def value(self, occupancy: Array) -> float:
        """Return the divergence; it is infinite if the occupancy leaves the reference's support."""
        return self.weight * float(rel_entr(occupancy, self.reference).sum())

    def gradient(self, occupancy: Array) -> Array:
        """Return the gradient: +inf off the support, and very negative on its unvisited pairs."""
        with np.errstate(divide="ignore"):
            ratio = np.log(np.maximum(occupancy, TINY)) - np.log(self.reference)
        return self.weight * (ratio + 1)

    def expression(self, occupancy: cp.Expression) -> cp.Expression:
        """Return the divergence on the support; the program forbids the other pairs."""
        import cvxpy as cp

        support = np.flatnonzero(self.reference)
        return self.weight * cp.sum(cp.rel_entr(occupancy[support], self.reference.flat[support]))

    def constants(self) -> Constants:
        """Return constants that are valid on the reference's support."""
        bound = -self.weight * math.log(self.reference[self.reference > 0].min(initial=1.0))
        return Constants(math.inf, bound, bound)
