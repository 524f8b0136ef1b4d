"""From a CVXPY solver's answer over visits to a certified policy."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np

from dualcat.arrays import Array, largest
from dualcat.errors import SolverError
from dualcat.solvers.certificate import Minorant, Proposal, as_prices, certify
from dualcat.solvers.conic.answer import ConicAnswer
from dualcat.solvers.criteria.criterion import DUST
from dualcat.solvers.criteria.undiscounted.total import UnboundedError
from dualcat.solvers.problem import Problem
from dualcat.solvers.solution import Scale, Solution, unmet
from dualcat.solvers.structured import certified

RESOLUTION = 1e-8
"""A solver's prices resolve only this share of a reward's worth, even where the optimum is 0."""


@dataclass(frozen=True)
class Polisher:
    """Certifies a solver's answer to a problem whose policies need no memory."""

    problem: Problem
    answer: ConicAnswer
    tolerance: float

    def polished(self, is_wanted: bool) -> tuple[Solution, Solution, Array]:
        """Return the certified optimum, the answer to give, and the added part's multipliers.

        The answer to give is that optimum or, if polishing is not wanted, the solver's own policy.
        """
        problem, added, y = self.problem, self.answer.added, self.answer.y
        rows = added.budgets(problem.mdp.allowed) if added and problem.criterion.mixes else None
        if added is None or rows is not None:
            count = len(problem.budgets)
            problem = replace(problem, budgets=(*problem.budgets, *(rows or ())))
            best, proposal = certified(problem, self.tolerance, None)
            prices = [*best.prices[:count], *best.prices[len(problem.budgets) :]]
            y = added.multipliers_of(best.prices[count : len(problem.budgets)]) if added else y
        else:
            best, proposal, prices, y = self._at_the_solvers_prices()
        given = best if is_wanted else replace(self, problem=problem)._unpolished(best, proposal)
        return best, replace(given, prices=as_prices(prices)), y

    def _unpolished(self, best: Solution, proposal: Proposal) -> Solution:
        """Return the policy of the solver's own variable, under the bound that proved `best`."""
        criterion = self.problem.criterion
        # Without a discount, even a solver's tiny probabilities would decide the long run.
        least = 0.0 if criterion.mixes else DUST
        policy = criterion.policy_of(self.answer.found, best._choices, least)
        return self._judged(replace(proposal, policy=policy, visits=None))

    def _at_the_solvers_prices(self) -> tuple[Solution, Proposal, list[Any], Array]:
        """Bound the optimum by pricing the added part, and find a policy that comes close to it.

        The last two results are the prices of our own limits, and the added part's multipliers.
        """
        priced, proposal, y = self._priced()
        best = self._closest(priced, proposal)
        return best, proposal, [*best.prices, *self._limit_prices(y)], y

    def _closest(self, priced: Solution, proposal: Proposal) -> Solution:
        """Return the first policy, of the prices' and the solver's, that meets the tolerance."""
        criterion, tolerance, judged = self.problem.criterion, self.tolerance, []
        # Under an entropic term every action is in use, so no price rules one out.
        allowed = 1e200 if self.problem.soft else priced._residual_scale.allowance(tolerance)
        prices = proposal.minorant.costs, proposal.values, allowed
        cleaned = criterion.without_dust(self.answer.found, priced.policy, *prices)
        for policy in _distinct(chain([priced.policy], cleaned)):
            judged.append(self._judged(replace(proposal, policy=policy)))
            if judged[-1].meets(tolerance):
                return judged[-1]
        # Such constraints govern rarely visited states in ways that no solver's prices resolve.
        if close := [found for found in judged if found.meets(tolerance, in_every_state=False)]:
            return min(close, key=lambda found: found.residual)
        best = min(judged, key=lambda found: found.error)
        if best.gap == math.inf or not criterion.mixes:
            raise self._mismatch(
                f"earns {judged[-1].objective:.6g} or misses an added constraint; rescale the "
                "constraint or"
            )
        raise unmet(best, tolerance)

    def _priced(self) -> tuple[Solution, Proposal, Array]:
        """Return the optimum of the rest of the problem, with the added part at its prices."""
        problem, criterion, tolerance = self.problem, self.problem.criterion, self.tolerance
        if criterion.mixes:
            minorant, y = self._minorant()
            costs = np.where(problem.usable, minorant.costs, np.inf)
            rest = problem.caution.without(problem.caution.separable if problem.conic_terms else ())
            inner = problem.charged(costs, rest)
            inner = replace(inner, limits=()) if problem.conic_limits else inner
            priced, proposal = certified(inner, tolerance / 8, None)
            both = proposal.minorant.plus(minorant._replace(costs=costs))
            return priced, replace(proposal, minorant=both, visits=None), y
        # Rounding in the prices can tip a cycle that should earn nothing into earning.
        for share in (1.0, 1.0 - tolerance / 16, 0.0):
            minorant, y = self._minorant(share)
            try:
                priced = criterion.best(tolerance / 8, None, minorant.costs)
            except (SolverError, UnboundedError) as error:
                failure = error
                continue
            return priced, Proposal(priced.policy, priced.values, minorant), y
        raise failure

    def _minorant(self, share: float = 1.0, fined: float = 0.0) -> tuple[Minorant, Array]:
        """Return the added part's bound at a share of the solver's multipliers, and those used.

        `fined` is what any other prices add to its offset.
        """
        answer = self.answer
        assert answer.added
        flat, offset, y = answer.added.form.minorant(share * answer.y, answer.z)
        costs, offset = flat.reshape(self.problem.criterion.shape), offset + fined
        leverage = abs(offset) + largest(costs * (answer.found[0] > 1e-9))
        return Minorant(costs, offset, np.empty(0), leverage), y

    def _limit_prices(self, y: Array) -> list[Any]:
        """Return the prices of our own limits that the solver got with the added part."""
        assert self.answer.added
        return list(self.answer.added.limit_prices(self.answer.found[0], self.answer.z, y))

    def _judged(self, proposal: Proposal) -> Solution:
        """Return a policy's certificate, whose gap is infinite if it misses an added constraint."""
        problem, answer = self.problem, self.answer
        found = certify(problem, proposal, self.tolerance)
        size, floor = found._gap_scale
        floor += RESOLUTION * answer.unit * problem.least_reward / problem.unit
        found = replace(found, _gap_scale=Scale(size, floor))
        with suppress(SolverError):
            if answer.is_met(found.occupancy, max(largest(found.occupancy), 1.0)):
                return found
        return replace(found, gap=math.inf)

    def _mismatch(self, fault: str) -> SolverError:
        """Return the error for a variable whose policy does not bear out the solver's optimum."""
        return SolverError(
            f"the solver's optimum is {self.answer.raw.objective:.6g}, but the policy of its "
            f"variable {fault} {self.problem.criterion.advice_under_limits}"
        )


def _distinct(policies: Iterator[Array]) -> Iterator[Array]:
    last = np.empty(0)
    for policy in policies:
        if not np.array_equal(policy, last):
            yield (last := policy)
