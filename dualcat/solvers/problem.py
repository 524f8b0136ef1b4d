"""A program over visits as data, which every method and the certificate read."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from dualcat.arrays import Array, extremes, frozen, largest
from dualcat.cautions.bound import BoundCaution
from dualcat.cautions.budget import BoundBudget
from dualcat.cautions.limit import BoundLimit
from dualcat.cautions.terms import Separable, Term
from dualcat.errors import InfeasibleError
from dualcat.evaluation.evaluate import visitable_states
from dualcat.kernels.bellman import row_maxima
from dualcat.model.graph import viable_pairs
from dualcat.model.mdp import MDP
from dualcat.solvers.criteria.criterion import Criterion
from dualcat.solvers.interior.normal_equations import fills_in

FEW_STATISTICS = 4
"""Up to this many, column generation needs so few rounds that it beats a factorisation."""


@dataclass(frozen=True, eq=False)
class Problem:
    """Maximise the criterion's objective less `caution`, within `budgets` and `limits`."""

    criterion: Criterion
    caution: BoundCaution
    budgets: tuple[BoundBudget, ...] = ()
    limits: tuple[BoundLimit, ...] = ()
    # Whether to use column generation wherever it applies, however many statistics there are.
    prefers_columns: bool = False

    @property
    def mdp(self) -> MDP:
        """The model."""
        return self.criterion.mdp

    @property
    def is_plain(self) -> bool:
        """Whether it has no caution and no constraint."""
        return not (self.caution or self.budgets or self.limits)

    @property
    def has_cones(self) -> bool:
        """Whether it has a user's function of statistics, or a limit that is not a budget."""
        return bool(self.caution.curves or self.limits)

    @cached_property
    def statistics(self) -> Array:
        """The caution's tables, the limits', and then the budgets' costs, `(K, S, A)`."""
        if not (self.budgets or self.limits):
            return self.caution.statistics
        tables = [self.caution.statistics, *(limit.caution.statistics for limit in self.limits)]
        return frozen(np.concatenate(tables + [budget.costs[None] for budget in self.budgets]))

    @cached_property
    def ranges(self) -> tuple[Array, Array]:
        """The least and the largest entry of each statistic over the allowed pairs."""
        tables = self.statistics if self._is_all_usable else self.statistics[:, self.mdp.allowed]
        low, high = np.array([extremes(table) for table in tables]).reshape(-1, 2).T
        return low, high

    @cached_property
    def sizes(self) -> Array:
        """A positive size for each statistic: its largest magnitude, or a budget's own scale."""
        sizes = np.maximum(-self.ranges[0], self.ranges[1])
        sizes[len(sizes) - len(self.budgets) :] = [budget.scale for budget in self.budgets]
        return np.where(sizes > 0, sizes, 1.0)

    @cached_property
    def unit(self) -> float:
        """A positive size for one step's reward and caution."""
        return reward_unit(self.mdp, self.caution.unit)

    @cached_property
    def least_reward(self) -> float:
        """The smallest magnitude of a reward that is not 0, and at most `unit`."""
        rewards = np.abs(self.mdp.rewards)
        return float(rewards.min(where=rewards > 0, initial=self.unit))

    @cached_property
    def usable(self) -> Array:
        """The pairs that keep the caution finite; every allowed one in states that have none."""
        mdp, terms = self.mdp, self._supported
        # Only under a discount does every pair that a policy may come to have a share.
        if not terms or not self.criterion.is_discounted:
            return mdp.allowed
        support = np.logical_and.reduce([term.support for term in terms])
        viable = viable_pairs(mdp.dynamics, support) if mdp.discount > 0 else support
        stuck = np.logical_not(viable.any(axis=1))
        if (starts := stuck & (mdp.start > 0)).any():
            names = tuple(term.name for term in terms)
            raise InfeasibleError(
                f"every policy from state {mdp.states[int(starts.argmax())]!r} may take a pair to "
                f"which the {' or '.join(names)} reference gives zero; smooth the reference to "
                "allow that",
                names,
            )
        return frozen(viable | (mdp.allowed & stuck[:, None]))

    @cached_property
    def open_pairs(self) -> Array:
        """The pairs on which the program lets the visits be positive."""
        if not (self._supported or self.limits):
            return self.usable
        if not self.criterion.is_discounted:
            return frozen(
                np.logical_and.reduce([self.usable, *(t.support for t in self._supported)])
            )
        return frozen(self.usable & visitable_states(self.mdp, self.usable)[:, None])

    @cached_property
    def separable(self) -> list[Separable]:
        """The separable terms, each cut down to the open pairs."""
        return [term.within(self.open_pairs) for term in self.caution.separable]

    @cached_property
    def soft(self) -> Separable | None:
        """The entropic term that the best response takes in with the rewards, if it can."""
        terms = self.caution.separable if self.criterion.mixes else []
        is_summarised = self._has_summary_limits and self._has_few_statistics
        return (
            self.separable[0]
            if len(terms) == 1 and terms[0].is_entropic and is_summarised
            else None
        )

    @property
    def is_summarised(self) -> bool:
        """Whether pricing its statistics leaves a plain or a soft MDP."""
        return self._has_summary_limits and bool(self.soft or not self.caution.separable)

    @cached_property
    def method(self) -> Literal["columns", "interior", "conic"]:
        """What can take its terms: column generation, the interior point, or a CVXPY solver."""
        if self.is_summarised and self._has_few_statistics:
            return "columns"
        terms: list[Term] = [*self.caution.separable]
        terms += [t for limit in self.limits if not limit.is_summary for t in limit.caution.terms]
        if self.criterion.mixes and all(term.as_pieces for term in terms):
            return "interior"
        return "columns" if self.is_summarised else "conic"

    @property
    def conic_terms(self) -> list[Separable]:
        """The terms that a CVXPY solver must price, since the structured solver cannot."""
        return self.separable if self.method == "conic" else []

    @property
    def conic_limits(self) -> tuple[BoundLimit, ...]:
        """The same of the limits."""
        return self.limits if self.method == "conic" else ()

    def measure(self, visits: Array) -> Array:
        """Return the statistics of `(S, A)` visits, `(K,)`."""
        return self.statistics.reshape(-1, visits.size) @ visits.ravel()

    def costs(self, prices: Array) -> Array:
        """Return the statistics at their prices, `(S, A)`; infinite on the pairs not `usable`."""
        flat = self.statistics.reshape(len(prices), self.mdp.rewards.size)
        costs = np.dot(prices, flat).reshape(self.mdp.shape)
        return costs if self._is_all_usable else np.where(self.usable, costs, np.inf)

    def priced(self, prices: Array) -> Array:
        """Return r̃: the rewards less each statistic at its price, with -inf on unusable pairs."""
        return frozen(self.mdp.rewards - self.mdp.leak * self.costs(prices))

    def charged(self, costs: Array, caution: BoundCaution) -> Problem:
        """Return the problem that pays ⟨d, costs⟩, under another caution."""
        return replace(self, criterion=self.criterion.charged(costs), caution=caution)

    @cached_property
    def _supported(self) -> list[Separable]:
        return self.caution.separable + [t for own in self.limits for t in own.caution.separable]

    @cached_property
    def _has_summary_limits(self) -> bool:
        return all(limit.is_summary for limit in self.limits)

    @property
    def _has_few_statistics(self) -> bool:
        """Whether column generation, whose rounds grow with their square, beats a factorisation."""
        if self.prefers_columns or len(self.statistics) <= FEW_STATISTICS:
            return True
        # A budget that is slack costs no rounds.
        are_few_rows = not self.has_cones and len(self.statistics) <= 4 * FEW_STATISTICS
        return are_few_rows or fills_in(self.mdp)

    @cached_property
    def _is_all_usable(self) -> bool:
        return bool(np.count_nonzero(self.usable) == self.usable.size)


def reward_unit(mdp: MDP, weight: float = 0.0) -> float:
    """Return a positive size for one step's reward and caution, whatever penalties it can avoid."""
    if size := largest(row_maxima(frozen(mdp.restrict(mdp.rewards)))) + weight * (1 - mdp.discount):
        return size
    return float(np.abs(mdp.rewards[mdp.rewards != 0]).min()) if mdp.rewards.any() else 1.0
