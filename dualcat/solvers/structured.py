"""The structured solver's entry: choose a method by a convex problem's terms, and certify."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from dualcat.arrays import Array
from dualcat.errors import SolverError
from dualcat.solvers.certificate import Minorant, Proposal, certify
from dualcat.solvers.columns.master import curves_of
from dualcat.solvers.columns.responses import Responses
from dualcat.solvers.columns.search import Search
from dualcat.solvers.criteria.criterion import aim
from dualcat.solvers.criteria.memory.criterion import WithMemory
from dualcat.solvers.interior.newton import soften
from dualcat.solvers.interior.primal_dual import InteriorPoint
from dualcat.solvers.problem import Problem
from dualcat.solvers.solution import Solution, unmet

FEW_PAIRS = 400
"""Up to this many pairs, one cone program over them all is quicker than column generation."""

PATIENCE = 3
"""How many answers with a small gap are tried for one that is optimal in every state."""


def solve_convex(problem: Problem, tolerance: float, guess: Array | None = None) -> Solution:
    """Return a certified optimum, starting from a `guess` at the values."""
    if problem.is_plain:
        return problem.criterion.best(tolerance, guess)
    try:
        return certified(problem, tolerance, guess)[0]
    except SolverError:
        # Columns can take an entropic term into their pricing, where the interior point failed.
        by_columns = replace(problem, prefers_columns=True)
        if problem.soft or not by_columns.soft:
            raise
    return certified(by_columns, tolerance, guess)[0]


def certified(problem: Problem, tolerance: float, guess: Array | None) -> tuple[Solution, Proposal]:
    """Return the first proposal that the certificate accepts, after its solution."""
    if problem.is_plain:
        best, free = problem.criterion.best(tolerance, guess), np.zeros(problem.criterion.shape)
        return best, Proposal(best._choices, best.values, Minorant(free, 0.0, best.prices, 0.0))
    close, may_be_close = [], problem.method == "interior" or problem.has_cones
    for proposal in proposals(problem, tolerance, guess):
        try:
            solution = certify(problem, proposal, tolerance)
        except SolverError:
            # A stationary policy may cross between two regions too seldom to be evaluated.
            if proposal.is_optional:
                continue
            raise
        if solution.meets(tolerance):
            return solution, proposal
        if may_be_close and solution.meets(tolerance, in_every_state=False):
            # Such terms govern rarely visited states in ways that no prices resolve.
            close.append((solution, proposal))
            if len(close) >= PATIENCE and (not problem.is_summarised or len(close) > 2 * PATIENCE):
                break
    if close:
        return min(close, key=lambda found: found[0].residual)
    raise unmet(solution, tolerance)


def proposals(problem: Problem, tolerance: float, guess: Array | None) -> Iterator[Proposal]:
    """Yield ever better answers."""
    if isinstance(problem.criterion, WithMemory):
        yield from Responses(problem, tolerance).proposals()
        return
    # The methods share one cone program, since compiling it is most of a small solve.
    curves = curves_of(problem)
    is_small = problem.criterion.mixes and problem.usable.size <= FEW_PAIRS
    if curves and is_small and problem.is_summarised and not problem.soft:
        from dualcat.solvers.columns.whole import at_once

        yield from at_once(curves, tolerance)
    if problem.method == "interior":
        try:
            yield from InteriorPoint(problem, tolerance, curves).proposals()
        except SolverError:
            if not problem.is_summarised:
                raise
        # Column generation needs more steps, but it keeps its digits at any discount.
        if not problem.is_summarised:
            return
    if len(problem.statistics):
        yield from Search(problem, tolerance, guess, curves).proposals()
        return
    nothing = np.empty(0)
    minorant = Minorant(problem.costs(nothing), 0.0, nothing, 0.0)
    assert problem.soft
    # The second pass is for the rare model that the first leaves just short.
    for relative in (aim(problem.mdp, tolerance), 0.0):
        accuracy = relative * problem.soft.weight
        soft = soften(problem.mdp, problem.priced(nothing), problem.soft, accuracy, guess)
        yield Proposal(soft.policy, guess := soft.values, minorant)
