"""What a tolerance is relative to, and what rounding can hide."""

from collections.abc import Callable
from typing import Any

import numpy as np

from dualcat.arrays import EPSILON, Array, extremes, frozen, largest
from dualcat.cautions.terms import OccupancyError
from dualcat.errors import SolverError
from dualcat.kernels.bellman import inflow
from dualcat.model.mdp import MDP
from dualcat.progress import tick

OUTLYING = 100.0
"""A number this many times larger than those that matter must not set their scale."""
LEAST_SHARE = 1e-9
"""The share of an offset that still counts, since its rounding reaches every value."""
FAINT = 1e-6
"""A start that is worth less than this share of the smallest reward counts as worth that."""
MAX_REFINEMENTS = 60
"""Each gains several digits, and doubles span about 600."""


def digits(mdp: MDP) -> float:
    """Return the relative rounding error of one Bellman backup."""
    return (4 + mdp.dynamics.widest) * EPSILON


def rounding(mdp: MDP, size: Any) -> Any:
    """Return what rounding can hide in a bound taken from a Bellman residual of this size."""
    return digits(mdp) * size / mdp.leak


def visit_rounding(mdp: MDP) -> float:
    """Return the relative error that rounding alone may leave in each entry of an occupancy."""
    steps, bandwidth = 4 / mdp.leak, mdp.dynamics.bandwidth
    # The banded elimination never subtracts, so its error does not grow with the discount.
    return digits(mdp) * (
        steps if bandwidth is None else min(steps, mdp.n_states * (bandwidth + 2))
    )


def occupancy_error(mdp: MDP, occupancy: Array) -> OccupancyError:
    """Bound the error in an occupancy by the flow that does not balance."""
    visits = occupancy @ np.ones(mdp.n_actions)
    arriving = mdp.leak * mdp.start + mdp.discount * inflow(mdp.dynamics.rows, frozen(occupancy))
    missing = np.abs(visits - arriving) - 3 * digits(mdp) * visits
    return OccupancyError(float(missing @ (missing > 0)) / mdp.leak, visit_rounding(mdp))


def size_of(values: Array, paid: Array, start: Array, steps: float) -> float:
    """Return the size to which a tolerance on `values` is relative.

    That is their largest magnitude, unless it comes from an offset that all rewards share, or from
    a prize or crash that the start hardly feels. Neither should cost the answer any digits.

    Args:
        values: A policy's, `(S,)`.
        paid: What that policy earns in each state, `(S,)`.
        start: The start distribution.
        steps: How many steps a reward can be earned for.
    """
    top, (low, high) = largest(values), extremes(paid)
    if OUTLYING * (high - low) < max(low, -high):
        return min(top, (high - low) * steps + LEAST_SHARE * top)
    felt = abs(float(start @ values))
    if top <= OUTLYING * felt:
        return top
    felt = float(start @ np.abs(values))
    if top <= OUTLYING * felt:
        return top
    # Outliers may have hidden an offset that all the other rewards share.
    usual = paid[np.abs(values) <= OUTLYING * felt]
    spread = float(np.ptp(usual)) * steps + LEAST_SHARE * felt
    is_offset = usual.any() and 0 < OUTLYING * spread < felt
    return spread if is_offset else felt + FAINT * least_paid(paid, top)


def least_paid(paid: Array, top: float) -> float:
    """Return the least magnitude of a reward that is not 0, or `top` if that is less."""
    return float(np.abs(paid).min(where=paid != 0, initial=top))


def refine(
    x: Array,
    residual: Callable[[Array], tuple[Array, Array]],
    solve: Callable[[Array], Array],
    is_negligible: Callable[[Array, Array], bool],
) -> Array:
    """Correct the solution of a linear system until small entries have digits of their own.

    An iterative solver spreads the rounding error of the largest entries over all of them. So each
    round leaves out the part of the residual that is only its own row's rounding.

    Args:
        x: A first solution.
        residual: Gives the residual at a solution, and each row's rounding error.
        solve: Solves the system for a right side, to several digits.
        is_negligible: Takes a solution and what is left of its residual.
    """
    for _ in range(MAX_REFINEMENTS):
        left, noise = residual(x)
        left[np.abs(left) <= noise] = 0.0
        if not left.any() or is_negligible(x, left):
            return x
        tick("evaluation", largest(left))
        x = x + solve(left)
    raise SolverError(
        "a policy's evaluation did not converge, as happens when it takes over 10¹² steps to "
        "settle; use a discount further from 1, or a horizon"
    )
