"""The structured solver's entry: choose a method for a convex problem, and certify its answer."""

from collections.abc import Iterator

import numpy as np

from dualcat.arrays import Array
from dualcat.errors import SolverError
from dualcat.solvers.accuracy import aim
from dualcat.solvers.certificate import Certificate, Proposal, certify
from dualcat.solvers.columns.limits import Limits
from dualcat.solvers.columns.search import Search, respond
from dualcat.solvers.criteria.discounted.policy_iteration import optimise
from dualcat.solvers.problem import Problem


def solve_convex(
    problem: Problem, tolerance: float, guess: Array | None = None, prices: Array | None = None
) -> Certificate:
    """Return a certified optimum, starting from a `guess` at the values and from `prices`."""
    for proposal in _proposals(problem, tolerance, guess, prices):
        certificate = certify(problem, proposal, tolerance)
        if certificate.meets(tolerance):
            return certificate
    raise unmet(certificate, tolerance)


def unmet(certificate: Certificate, tolerance: float) -> SolverError:
    """Return the error for an answer that misses the tolerance."""
    return SolverError(
        f"no certified answer within the cap on iterations: the gap is {certificate.gap:.2g} and "
        f"the residual {certificate.residual:.2g}, where "
        f"{tolerance * certificate.size + certificate.floor:.2g} is allowed; loosen the tolerance "
        "or try another solver"
    )


def _proposals(
    problem: Problem, tolerance: float, guess: Array | None, prices: Array | None
) -> Iterator[Proposal]:
    nothing = np.empty(0)
    if len(problem.statistics):
        yield from Search(problem, tolerance, prices, guess)
        return
    # The second pass is for the rare model that the first leaves just short.
    for relative in (aim(problem.mdp, tolerance), 0.0):
        if problem.divergence:
            response = respond(problem, nothing, relative * problem.caution.weight, guess)
        else:
            response = optimise(
                problem.mdp, problem.priced(nothing), relative=relative, guess=guess
            )
        yield Proposal(response.policy, response.values, Limits([], 0), nothing)
        guess = response.values
