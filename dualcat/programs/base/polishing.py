"""From a CVXPY solver's answer to a certified policy, where that may need memory."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dualcat.arrays import TINY, Array
from dualcat.cautions.chance import BoundChance
from dualcat.errors import SolverError
from dualcat.model.graph import viable_pairs
from dualcat.model.tables import uniform_over
from dualcat.programs.base.flagged_flow import FlaggedFlow
from dualcat.solvers.certificate import Minorant, Proposal
from dualcat.solvers.conic.polish import Polisher
from dualcat.solvers.criteria.criterion import DUST
from dualcat.solvers.criteria.memory.criterion import WithMemory
from dualcat.solvers.criteria.undiscounted.total import TotalReward, UnboundedError
from dualcat.solvers.solution import Solution


@dataclass(frozen=True)
class MemoryPolisher(Polisher):
    """Reads a controller from the solver's variables.

    If there is an added part, it holds every term but the chances, and the solver's own prices
    give the bound.
    """

    flow: FlaggedFlow | None

    def _unpolished(self, best: Solution, proposal: Proposal) -> Solution:
        # With an added part, the best policy that is known is the solver's already.
        return best if self.answer.added else self._solvers_own(proposal.minorant)[0]

    def _at_the_solvers_prices(self) -> tuple[Solution, Proposal, list[Any], Array]:
        problem, duals = self.problem, self.answer.duals
        chances = [budget for budget in problem.budgets if isinstance(budget, BoundChance)]
        fines = [max(float(dual), 0.0) for dual in duals[len(duals) - len(chances) :]]
        fined = sum(fine * chance.limit for fine, chance in zip(fines, chances, strict=True))
        (costs, offset, _, leverage), y = self._minorant(fined=fined)
        sources = iter(self._limit_prices(y)), iter(fines)
        prices = [next(sources[own in chances]) for own in (*problem.budgets, *problem.limits)]
        if problem.criterion.is_discounted:
            costs = np.where(problem.usable, costs, np.inf)
        own, proposal = self._solvers_own(Minorant(costs, offset, prices, leverage + sum(fines)))
        if not own.meets(self.tolerance, in_every_state=False):
            raise self._mismatch(
                f"earns {own.objective:.6g}, with a gap of {own.error:.2g} (infinite if it misses "
                "a constraint); loosen the tolerance or"
            )
        return own, proposal, prices, y

    def _solvers_own(self, minorant: Minorant) -> tuple[Solution, Proposal]:
        """Return the reading of the solver's variables that comes closest to a bound."""
        judged, failure = [], None
        try:
            for policy in self._policies(minorant):
                proposal = Proposal(policy, np.empty(0), minorant)
                try:
                    judged.append((self._judged(proposal), proposal))
                except SolverError as error:
                    # The solver's noise may link two regions by a flow too small to evaluate.
                    failure = error
        except UnboundedError as error:
            raise SolverError(
                "at the solver's prices a cycle earns; state limits as Budgets"
            ) from error
        if not judged:
            raise self._mismatch("cannot be evaluated;") from failure
        return min(judged, key=lambda found: found[0].error)

    def _policies(self, minorant: Minorant) -> Iterator[Any]:
        """Yield the policy of the solver's variables, without their tiny entries and with them."""
        problem, flow, answer, tolerance = self.problem, self.flow, self.answer, self.tolerance
        assert isinstance(problem.criterion, WithMemory)
        base, mdp = problem.criterion.base, problem.mdp
        viable = viable_pairs(mdp.dynamics, problem.open_pairs)
        for wider in (problem.open_pairs, mdp.allowed):
            viable = viable | (wider & ~viable.any(axis=1, keepdims=True))
        fallback = base.resting if isinstance(base, TotalReward) else uniform_over(viable)
        found = [answer.found[0] * problem.open_pairs, *answer.found[1:]]
        for least in (DUST, 0.0):
            if flow and flow.is_endless and base.is_discounted:
                # After the clock, rewards no longer count but failures do, and the solver's tiny
                # probabilities of unsafe actions would add up. So the safest policy takes over.
                pairs = zip(minorant.prices, problem.budgets, strict=False)
                fines = [price + TINY**0.5 for price, own in pairs if isinstance(own, BoundChance)]
                safest = problem.criterion.fined(np.array(fines)).response(
                    minorant.costs, tolerance
                )
                yield replace(flow.controller(found, fallback, least), then=safest.controller.then)
            elif flow:
                yield flow.controller(found, fallback, least)
            else:
                yield base.policy_of(found, np.broadcast_to(fallback, base.shape), least)
