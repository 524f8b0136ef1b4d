"""From a mixture that is optimal from the start to one policy that is optimal in every state.

Each column was the best response to earlier prices. In the states where it seldom goes, it can be
far from optimal at the final ones.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from dualcat.arrays import Array
from dualcat.evaluation.accuracy import rounding
from dualcat.model.tables import one_hot
from dualcat.solvers.columns.master import STRICT, Master
from dualcat.solvers.columns.pool import Column, Mixture
from dualcat.solvers.criteria.discounted.policy_iteration import Greedy
from dualcat.solvers.interior.newton import Soft

TRACE = 1e-7
"""A share or a mass this small may come from a budget's margin alone."""


def repair(
    master: Master,
    mixture: Mixture,
    response: Greedy | Soft,
    newest: Column,
    evaluate: Callable[[Array, Column], Column],
    bound: float,
    allowed: float,
    size: float,
    insist: bool,
) -> Mixture | None:
    """Give each column the response's action wherever its own is not optimal, and mix anew.

    Returns None if that falls more than `allowed` short of `bound` or, unless told to `insist`, if
    it looks likely to. `newest` is the response's column, and `size` that of the objective.
    """

    def is_close(candidate: Mixture) -> bool:
        return master.value_of(candidate) >= bound - allowed

    def without_traces(candidate: Mixture) -> Mixture:
        # A budget's margin admits a tiny share of a policy that overspends. If that policy
        # earns much, the objective would visibly exceed the true optimum.
        if not ((candidate.shares > 0) & (candidate.shares < TRACE)).any():
            return candidate
        rest = candidate.only(np.flatnonzero(candidate.shares >= TRACE))
        return rest if is_close(rest) else candidate

    mdp, mixture = master.problem.mdp, without_traces(mixture)
    used = mixture.used()
    threshold = (allowed / 2 + rounding(mdp, np.abs(response.values) + response.size)) * mdp.leak
    strays = [response.regret(column.policy) > threshold for column, _ in used]
    wrong = tied = 0.0
    for (column, share), states in zip(used, strays, strict=True):
        differs = column.policy != response.policy if response.policy.ndim == 1 else ~states
        wrong += share * (column.visits @ states)
        tied += share * (column.visits @ (differs & ~states))
    if wrong == 0 and is_close(mixture):
        return mixture
    # The columns can go on being mixed only where their actions tie. If they differ mostly where
    # they are wrong, the repair would make them all alike.
    if wrong > tied + TRACE and not insist:
        return None
    columns = [newest] + [
        evaluate(_patched(column.policy, response.policy, states), column)
        if states.any()
        else column
        for (column, _), states in zip(used, strays, strict=True)
    ]
    if master.least_violation(columns).value <= STRICT:
        return None
    remixed = master.best(columns, size, allowed / 100)
    if remixed.value < bound - allowed:
        return None
    return without_traces(replace(mixture, columns=columns, shares=remixed.shares))


def _patched(policy: Array, other: Array, states: Array) -> Array:
    """Return `policy`, but `other` in these states."""
    if other.ndim == 1:
        return np.where(states, other, policy)
    return np.where(states[:, None], other, one_hot(policy, other.shape[1]))
