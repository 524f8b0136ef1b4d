"""Divergences from a reference occupancy. A new one is one more subclass of `Divergence`."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from scipy.special import rel_entr

from dualcat.arrays import TINY, Array, frozen
from dualcat.cautions.caution import Caution
from dualcat.cautions.terms import Constants, DiscountedSums, OccupancyError, Separable, Term
from dualcat.errors import ModelError
from dualcat.model.mdp import MDP
from dualcat.model.tables import as_table, on_model, policy_matrix
from dualcat.model.validation import SUM_TOLERANCE

if TYPE_CHECKING:
    import cvxpy as cp

MAX_DENSE = 2**24
"""The largest S²·A at which every start is scored: 2,048 states with four actions."""
CHEAP_DENSE = 2**20
"""The largest at which that is done without being asked for."""
STEEPNESS = 10.0
"""About how far a divergence moves with an ℓ₁ change in the occupancy."""


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Divergence(Caution, ABC):
    """ρ(d) = Σ f(d, expert), for a convex f that is infinite where only the expert is 0.

    Args:
        expert: An occupancy `(S, A)`, which sums to 1. A zero in it forbids that pair.
    """

    expert: Array
    _is_entropic = False

    def __init__(self, expert: Any) -> None:
        table = as_table(expert, "expert")
        if table.min(initial=0) < 0:
            raise ModelError("expert must be an occupancy, without negative entries")
        if abs(table.sum() - 1) > SUM_TOLERANCE:
            raise ModelError(
                f"expert sums to {table.sum():.9g}, not 1; for a policy, pass "
                "evaluate(mdp, policy).occupancy"
            )
        self.__dict__.update(expert=table)

    @abstractmethod
    def _entries(self, d: Array, expert: Array) -> Array:
        """Return f, entry by entry."""

    @abstractmethod
    def _slopes(self, d: Array, expert: Array) -> Array:
        """Return f's derivative in d, where both are positive."""

    @abstractmethod
    def _atoms(self, d: cp.Expression, expert: Array) -> cp.Expression:
        """Return f in CVXPY atoms, where the expert is positive."""

    @abstractmethod
    def _conjugate(self, prices: Array, expert: Array) -> float:
        """Return a number that Σ d·prices − f exceeds for no d ≥ 0 that sums to 1."""

    @abstractmethod
    def _constants(self, least: float) -> Constants:
        """Return L, K and Δ, given the expert's least positive entry."""

    def _term(self, mdp: MDP, weight: float) -> Term:
        if (expert := on_model(mdp, self.expert, "expert")).shape != mdp.shape:
            raise ModelError(f"expert has shape {expert.shape}, not (S, A) = {mdp.shape}")
        return DivergenceTerm(weight, mdp, expert, frozen((expert > 0) & mdp.allowed), self)

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


class KL(Divergence):
    """ρ(d) = Σ d·log(d / expert) (eq 6).

    Args:
        expert: An occupancy `(S, A)`, which sums to 1. A zero in it forbids that pair.
    """

    _is_entropic = True

    def _entries(self, d: Array, expert: Array) -> Array:
        return rel_entr(d, expert)

    def _slopes(self, d: Array, expert: Array) -> Array:
        return np.log(d) - np.log(expert) + 1

    def _atoms(self, d: cp.Expression, expert: Array) -> cp.Expression:
        import cvxpy as cp

        return cp.rel_entr(d, expert)

    def _conjugate(self, prices: Array, expert: Array) -> float:
        logits = prices + np.log(expert)
        top = float(logits.max())
        return top + math.log(np.exp(logits - top).sum())

    def _constants(self, least: float) -> Constants:
        return Constants(math.inf, -math.log(least), -math.log(least))


@dataclass(frozen=True, eq=False)
class DivergenceTerm(Separable):
    """A divergence on a model."""

    weight: float
    mdp: MDP
    reference: Array
    support: Array
    divergence: Divergence

    solves = 1

    def __post_init__(self) -> None:
        name = type(self.divergence).__name__
        domain, is_entropic = f"the {name} reference's support", self.divergence._is_entropic
        self.__dict__.update(name=name, domain=domain, is_entropic=is_entropic)

    def value(self, occupancy: Array) -> float:
        return self.weight * float(self.divergence._entries(occupancy, self.reference).sum())

    def gradient(self, occupancy: Array) -> Array:
        """Return the gradient, which is +inf off the support."""
        slopes, on = np.full(occupancy.shape, np.inf), self.support
        slopes[on] = self.divergence._slopes(np.maximum(occupancy[on], TINY), self.reference[on])
        return self.weight * slopes

    def expression(self, occupancy: cp.Expression) -> cp.Expression:
        """Return the divergence of a d that the program keeps at 0 off the support."""
        import cvxpy as cp

        on = np.flatnonzero(self.support)
        entries = self.divergence._atoms(occupancy[on], self.reference.flat[on])
        return self.weight * (cp.sum(entries) + self._unvisited())

    def conjugate(self, advantages: Array) -> float:
        prices, reference = advantages[self.support] / self.weight, self.reference[self.support]
        return self.weight * (self.divergence._conjugate(prices, reference) - self._unvisited())

    def within(self, pairs: Array) -> Self:
        return replace(self, support=frozen(self.support & pairs))

    def doubt(self, occupancy: Array, error: OccupancyError) -> float:
        return STEEPNESS * self.weight * (error.absolute + error.relative)

    def constants(self, low: Array, high: Array) -> Constants:
        """Return constants that are valid on the support."""
        unweighted = self.divergence._constants(self.reference[self.support].min(initial=1.0))
        return Constants(*(self.weight * constant for constant in unweighted))

    def merged(self, other: Term) -> Self | None:
        """Two KL divergences add up to one, from the geometric mean of their references."""
        if not (isinstance(other, DivergenceTerm) and self.is_entropic and other.is_entropic):
            return None
        share = self.weight / (weight := self.weight + other.weight)
        reference = frozen(self.reference**share * other.reference ** (1 - share))
        return replace(self, weight=weight, reference=reference).within(other.support)

    def breach(self, occupancy: Array) -> str:
        stray = int((occupancy * ~self.support).argmax())
        return f"the expert never takes {self.mdp.name_pair(stray)}"

    def suits(self, n_policies: int) -> bool:
        return self.mdp.n_states * self.support.size <= CHEAP_DENSE

    def from_each_start(self, policy: Array, sums: DiscountedSums, of_pairs: bool) -> Array:
        mdp, on = self.mdp, self.support
        if mdp.n_states * policy.size > MAX_DENSE:
            raise ModelError(
                f"{self.name} in the scopes 'state' and 'action' needs S²·A = "
                f"{mdp.n_states * policy.size:,} numbers, and the limit is {MAX_DENSE:,}; "
                "use scope='policy' or guarded_transfer"
            )
        step = mdp.discount * policy_matrix(policy) @ mdp.transitions
        visits = mdp.leak * np.linalg.inv(np.eye(mdp.n_states) - step.toarray()).clip(0)
        # Whether a start leaves the support is read from the graph, since rounding blurs a zero.
        strays: Array = np.asarray(((policy > 0) & ~on).any(axis=1))
        while (added := (step @ strays > 0) & ~strays).any():
            strays |= added
        if of_pairs:
            visits = mdp.discount * (mdp.transitions @ visits)
            strays = ~on.ravel() | (mdp.discount * (mdp.transitions @ strays) > 0)
        entries, (states, actions) = (
            self.divergence._entries,
            np.nonzero(taken := on & (policy > 0)),
        )
        reference = np.where(on, self.reference, 1.0).ravel()
        total = entries(visits[:, states] * policy[states, actions], self.reference[taken]).sum(1)
        total += self.within(taken)._unvisited()
        if of_pairs:
            # The first step adds h to its own pair alone.
            pairs = np.arange(policy.size)
            later = visits[pairs, pairs // mdp.n_actions] * policy.ravel()
            total += entries(later + mdp.leak, reference) - entries(later, reference)
        return np.where(strays, np.inf, self.weight * total).reshape(mdp.n_states, -1)

    def _unvisited(self) -> float:
        """Return what the pairs outside the support add, with no occupancy on them."""
        reference = self.reference[~self.support & (self.reference > 0)]
        return float(self.divergence._entries(np.zeros(len(reference)), reference).sum())
