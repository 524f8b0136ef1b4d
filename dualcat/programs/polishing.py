"""From a CVXPY solver's answer to a certified policy, where that may need memory."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from dualcat.arrays import TINY, Array, largest
from dualcat.cautions.chance import BoundChance
from dualcat.errors import SolverError
from dualcat.model.graph import viable_pairs
from dualcat.model.tables import uniform_over
from dualcat.programs.chances import FlaggedFlow
from dualcat.solvers.certificate import Minorant, Proposal, as_prices
from dualcat.solvers.conic.answer import ConicAnswer
from dualcat.solvers.conic.polish import _judged
from dualcat.solvers.criteria.criterion import DUST
from dualcat.solvers.criteria.memory.criterion import WithMemory
from dualcat.solvers.criteria.undiscounted.total import TotalReward, UnboundedError
from dualcat.solvers.problem import Problem
from dualcat.solvers.solution import Solution
from dualcat.solvers.structured import certified


def polish_with_memory(
    problem: Problem,
    flow: FlaggedFlow | None,
    answer: ConicAnswer,
    tolerance: float,
    is_wanted: bool,
) -> tuple[Solution, Solution, Array]:
    """Return the certified optimum, the answer to give, and the added part's multipliers.

    If there is an added part, it holds every term but the chances, and the solver's own prices
    give the bound.
    """
    if answer.added is None:
        (best, proposal), y = certified(problem, tolerance, None), answer.y
        if is_wanted:
            return best, best, y
        minorant = proposal.minorant
    else:
        minorant, y = _at_the_solvers_prices(problem, answer)
    judged, failure = [], None
    try:
        for policy in _policies(problem, flow, answer, minorant, tolerance):
            proposal = Proposal(policy, np.empty(0), minorant)
            try:
                judged.append(_judged(problem, proposal, answer, tolerance))
            except SolverError as error:
                # The solver's dust may join two regions so faintly that no evaluation is sound.
                failure = error
    except UnboundedError as error:
        raise SolverError(
            "at the solver's prices a cycle earns; state limits as Budgets"
        ) from error
    if not judged:
        raise SolverError(
            f"the solver's optimum is {answer.raw.objective:.6g}, but the policy of its variable "
            f"cannot be evaluated; {problem.criterion.advice_under_limits}"
        ) from failure
    own = replace(min(judged, key=lambda found: found.error), prices=as_prices(minorant.prices))
    if answer.added is None:
        return best, own, y
    if not own.meets(tolerance, in_every_state=False):
        raise SolverError(
            f"the solver's optimum is {answer.raw.objective:.6g}, but the policy of its variable "
            f"earns {own.objective:.6g}, with a gap of {own.error:.2g} (infinite if it misses a "
            f"constraint); loosen the tolerance or {problem.criterion.advice_under_limits}"
        )
    return own, own, y


def _at_the_solvers_prices(problem: Problem, answer: ConicAnswer) -> tuple[Minorant, Array]:
    assert answer.added
    flat, offset, y = answer.added.form.minorant(answer.y, answer.z)
    costs = flat.reshape(problem.criterion.shape)
    chances = [budget for budget in problem.budgets if isinstance(budget, BoundChance)]
    fines = [max(float(dual), 0.0) for dual in answer.duals[len(answer.duals) - len(chances) :]]
    offset += sum(fine * chance.limit for fine, chance in zip(fines, chances, strict=True))
    sources = iter(answer.added.limit_prices(answer.found[0], answer.z, y)), iter(fines)
    prices = [next(sources[own in chances]) for own in (*problem.budgets, *problem.limits)]
    leverage = abs(offset) + largest(costs * (answer.found[0] > 1e-9)) + sum(fines)
    if problem.criterion.is_discounted:
        costs = np.where(problem.usable, costs, np.inf)
    return Minorant(costs, offset, prices, leverage), y


def _policies(
    problem: Problem,
    flow: FlaggedFlow | None,
    answer: ConicAnswer,
    minorant: Minorant,
    tolerance: float,
) -> Iterator[Any]:
    """Yield the policy of the solver's variables, without their dust and with it."""
    assert isinstance(problem.criterion, WithMemory)
    base, mdp = problem.criterion.base, problem.mdp
    viable = viable_pairs(mdp.dynamics, problem.open_pairs)
    for wider in (problem.open_pairs, mdp.allowed):
        viable = viable | (wider & ~viable.any(axis=1, keepdims=True))
    fallback = base.resting if isinstance(base, TotalReward) else uniform_over(viable)
    found = [answer.found[0] * problem.open_pairs, *answer.found[1:]]
    for least in (DUST, 0.0):
        if flow and flow.is_endless and base.is_discounted:
            # That late only safety counts, and the solver's dust would in the end undo it.
            pairs = zip(minorant.prices, problem.budgets, strict=False)
            fines = [price + TINY**0.5 for price, own in pairs if isinstance(own, BoundChance)]
            safest = problem.criterion.fined(np.array(fines)).response(minorant.costs, tolerance)
            yield replace(flow.controller(found, fallback, least), then=safest.controller.then)
        elif flow:
            yield flow.controller(found, fallback, least)
        else:
            yield base.policy_of(found, np.broadcast_to(fallback, base.shape), least)
