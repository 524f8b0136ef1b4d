"""Soft policy iteration, for the entropy of the policy."""

import numpy as np

from dualcat.arrays import frozen, largest
from dualcat.errors import SolverError
from dualcat.evaluation.accuracy import rounding
from dualcat.evaluation.evaluate import chain_of
from dualcat.progress import tick
from dualcat.solvers.interior.dual import SoftDual

MAX_ITERATIONS = 1_000


def iterate_softly(dual: SoftDual, accuracy: float) -> SoftDual:
    """Evaluate the softmax policy, with its entropy as a reward, until the values stay."""
    mdp, temperature, least = dual.mdp, dual.term.weight * dual.mdp.leak, np.inf
    for _ in range(MAX_ITERATIONS):
        noise = rounding(mdp, largest(dual.values) + dual.term.weight)
        if (error := dual.error) <= accuracy + noise or least / 2 < error < 1e3 * noise:
            return dual
        tick("soft values", error)
        # The soft Bellman residual is that policy's advantage, so its values are what V lacks.
        policy, least = frozen(np.exp(dual.log_policy)), min(least, error)
        lacking = chain_of(mdp, policy).values(temperature * dual.log_visits, None, 1e-4)
        dual.move_to(dual.values + lacking)
    raise SolverError(f"stopped at the cap of {MAX_ITERATIONS} iterations, at a gap of {error:.2g}")
