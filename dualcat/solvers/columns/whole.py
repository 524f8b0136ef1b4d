"""On a small model, the pairs themselves are the columns, and one cone program mixes them."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from dualcat.errors import SolverError
from dualcat.solvers.certificate import Proposal
from dualcat.solvers.columns.curves import Curves
from dualcat.solvers.columns.limits import Limits
from dualcat.solvers.criteria.discounted.policy_iteration import optimise


def at_once(curves: Curves, tolerance: float) -> Iterator[Proposal]:
    """Yield Clarabel's optimum of a discounted problem that has only statistics, if it has one."""
    problem = curves.problem
    mdp, pairs, unit = problem.mdp, problem.usable, problem.unit / problem.mdp.leak
    flow = mdp.leak * mdp.flow_matrix.toarray()[:, pairs.ravel()], mdp.leak * mdp.start
    gains, occupancy = mdp.rewards[pairs] / mdp.leak, np.zeros(mdp.shape)
    with suppress(SolverError):
        occupancy[pairs], limits, multipliers = curves.optimum(
            Limits.of(problem), gains, problem.statistics[:, pairs], unit, flow
        )
        minorant = limits.on_pairs(problem, multipliers)
        best = optimise(mdp, mdp.rewards - mdp.leak * minorant.costs, relative=tolerance / 100)
        prices = minorant.costs, best.values, tolerance * (best.size + problem.caution.unit)
        for policy in problem.criterion.without_dust([occupancy], best.policy, *prices):
            yield Proposal(policy, best.values, minorant)
