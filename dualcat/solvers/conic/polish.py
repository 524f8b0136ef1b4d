"""From a CVXPY solver's answer over visits to a certified policy."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain

import numpy as np

from dualcat.arrays import Array, largest
from dualcat.errors import SolverError
from dualcat.solvers.certificate import Minorant, Proposal, as_prices, certify
from dualcat.solvers.conic.added import Added
from dualcat.solvers.conic.answer import ConicAnswer
from dualcat.solvers.criteria.criterion import DUST
from dualcat.solvers.criteria.undiscounted.total import UnboundedError
from dualcat.solvers.problem import Problem
from dualcat.solvers.solution import Scale, Solution, unmet
from dualcat.solvers.structured import certified

RESOLUTION = 1e-8
"""A solver's prices resolve only this share of a reward's worth, even where the optimum is 0."""


def polish(
    problem: Problem, answer: ConicAnswer, tolerance: float, is_wanted: bool = True
) -> tuple[Solution, Solution, Array]:
    """Return the certified optimum, the answer to give, and the added part's multipliers.

    The answer to give is that optimum or, if polishing is not wanted, the solver's own policy.
    """
    added, y, count = answer.added, answer.y, len(problem.budgets)
    rows = added.budgets(problem.mdp.allowed) if added and problem.criterion.mixes else None
    if added is None or rows is not None:
        problem = replace(problem, budgets=(*problem.budgets, *(rows or ())))
        best, proposal = certified(problem, tolerance, None)
        prices = [*best.prices[:count], *best.prices[len(problem.budgets) :]]
        y = added.multipliers_of(best.prices[count : len(problem.budgets)]) if added else y
    else:
        best, proposal, y = _at_the_solvers_prices(problem, added, answer, tolerance)
        prices = [*best.prices, *added.limit_prices(answer.found[0], answer.z, y)]
    given = best
    if not is_wanted:
        # Without a discount, a policy that took a solver's dust would in the end be ruled by it.
        least = 0.0 if problem.criterion.mixes else DUST
        policy = problem.criterion.policy_of(answer.found, best._choices, least)
        given = _judged(problem, replace(proposal, policy=policy, visits=None), answer, tolerance)
    return best, replace(given, prices=as_prices(prices)), y


def _at_the_solvers_prices(
    problem: Problem, added: Added, answer: ConicAnswer, tolerance: float
) -> tuple[Solution, Proposal, Array]:
    """Bound the optimum by pricing the added part, and find a policy that comes close to it."""
    priced, proposal, y = _priced(problem, added, answer, tolerance)
    criterion, allowed, judged = problem.criterion, priced._residual_scale.allowance(tolerance), []
    # Under an entropic term every action is in use, so no price rules one out.
    prices = proposal.minorant.costs, proposal.values, 1e200 if problem.soft else allowed
    cleaned = criterion.without_dust(answer.found, priced.policy, *prices)
    for policy in _distinct(chain([priced.policy], cleaned)):
        judged.append(_judged(problem, replace(proposal, policy=policy), answer, tolerance))
        if judged[-1].meets(tolerance):
            return judged[-1], proposal, y
    # Such constraints govern rarely visited states in ways that no solver's prices resolve.
    if close := [found for found in judged if found.meets(tolerance, in_every_state=False)]:
        return min(close, key=lambda found: found.residual), proposal, y
    best = min(judged, key=lambda found: found.error)
    if best.gap == math.inf or not problem.criterion.mixes:
        raise SolverError(
            f"the solver's optimum is {answer.raw.objective:.6g}, but the policy of its variable "
            f"earns {judged[-1].objective:.6g} or misses an added constraint; rescale the "
            f"constraint or {problem.criterion.advice_under_limits}"
        )
    raise unmet(best, tolerance)


def _priced(
    problem: Problem, added: Added, answer: ConicAnswer, tolerance: float
) -> tuple[Solution, Proposal, Array]:
    """Return the optimum of the rest of the problem, with the added part at its prices."""
    criterion, failure = problem.criterion, None
    # Rounding in the prices can tip a cycle that should earn nothing into earning.
    for share in (1.0, 1.0 - tolerance / 16, 0.0)[: 1 if criterion.mixes else None]:
        flat, offset, y = added.form.minorant(share * answer.y, answer.z)
        costs = flat.reshape(criterion.shape)
        leverage = abs(offset) + largest(costs * (answer.found[0] > 1e-9))
        minorant = Minorant(costs, offset, np.empty(0), leverage)
        if criterion.mixes:
            rest = problem.caution.without(problem.caution.separable if problem.conic_terms else ())
            inner = problem.charged(np.where(problem.usable, costs, np.inf), rest)
            inner = replace(inner, limits=()) if problem.conic_limits else inner
            priced, proposal = certified(inner, tolerance / 8, None)
            unusable = minorant._replace(costs=np.where(problem.usable, costs, np.inf))
            return (
                priced,
                replace(proposal, minorant=proposal.minorant.plus(unusable), visits=None),
                y,
            )
        try:
            priced = criterion.best(tolerance / 8, None, costs)
        except (SolverError, UnboundedError) as error:
            failure = error
            continue
        return priced, Proposal(priced.policy, priced.values, minorant), y
    assert failure
    raise failure


def _judged(
    problem: Problem, proposal: Proposal, answer: ConicAnswer, tolerance: float
) -> Solution:
    found = certify(problem, proposal, tolerance)
    size, floor = found._gap_scale
    floor += RESOLUTION * answer.unit * problem.least_reward / problem.unit
    found = replace(found, _gap_scale=Scale(size, floor))
    with suppress(SolverError):
        if answer.is_met(found.occupancy, max(largest(found.occupancy), 1.0)):
            return found
    return replace(found, gap=math.inf)


def _distinct(policies: Iterator[Array]) -> Iterator[Array]:
    last = np.empty(0)
    for policy in policies:
        if not np.array_equal(policy, last):
            yield (last := policy)
