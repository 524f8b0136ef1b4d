"""The optimal policy that takes, in each state, the lowest of the actions that tie.

Tied actions earn the same in a source's own task, but not in the next one. Left to the solver,
the choice would follow its rounding, and every transfer would differ between installations.
"""

import numpy as np

from dualcat.arrays import Array, extremes, frozen, largest
from dualcat.evaluation.accuracy import rounding
from dualcat.evaluation.evaluate import action_values, chain_of
from dualcat.evaluation.utility import UtilityBackup
from dualcat.model.mdp import MDP
from dualcat.model.tables import one_hot, under
from dualcat.programs.occupancy import solve
from dualcat.progress import tick, watched
from dualcat.solvers.criteria.discounted.policy_iteration import optimise
from dualcat.solvers.criteria.entropic import optimise_stationary

TIE = 1e-11
"""Two values tie if they differ by this share of the discounted sum of |reward| behind them."""
MAX_LOSS = 1e-7
"""The share of the largest value that breaking ties may cost: a tenth of a solve's tolerance."""


def neutral_optimum(task: MDP) -> tuple[Array, float | None]:
    """Return the `(S, A)` optimal policy, and its residual if the solve has already proved one."""
    solution = solve(task)
    q, actions = solution.q, solution.policy.argmax(axis=1)
    doubt = 2 * solution.residual + MAX_LOSS * task.leak * largest(solution.values)
    if _has_rivals(q, actions, doubt):
        # A tie cannot be told from a near miss until the values are exact to rounding.
        with watched():
            values = optimise(task, task.restrict(task.rewards), guess=solution.values).values
            lowest = _lowest_best(task, action_values(task, task.rewards, values), values)
        if (lowest != actions).any():
            return frozen(one_hot(lowest, task.n_actions)), None
    return solution.policy, solution.residual


def risk_aware_optimum(task: MDP, beta: float) -> Array:
    """Return the `(S, A)` policy that is optimal for V = max_a U_β[r + γ·V(s′)]."""
    actions, back_up = optimise_stationary(task, beta), UtilityBackup(task)
    values, paid, is_stable = np.zeros(task.n_states), largest(back_up.paid), False
    # Policy iteration takes the solver's answer the rest of the way, to rounding.
    while not is_stable:
        taken, error, noise = one_hot(actions, task.n_actions) > 0, np.inf, 0.0
        while error > noise:
            previous, values = values, under(actions, back_up(values, beta, taken))
            low, high = extremes(values - previous)
            error, noise = high - low, 16 * task.leak * rounding(task, largest(values) + paid)
            tick("utilities", error / task.leak)
        # What is left of the error is a constant, which would otherwise shrink only by γ a sweep.
        values = values + task.discount / task.leak * (low + high) / 2
        q = back_up(values, beta)
        gains = q.max(axis=1) - under(actions, q) > 2 * noise
        actions, is_stable = np.where(gains, q.argmax(axis=1), actions), not gains.any()
    return frozen(one_hot(_lowest_best(task, q, values), task.n_actions))


def _has_rivals(q: Array, actions: Array, margin: float) -> bool:
    """Return whether any other action comes within `margin` of its state's chosen one."""
    return bool(np.count_nonzero(q >= under(actions, q)[:, None] - margin) > len(q))


def _lowest_best(task: MDP, q: Array, values: Array) -> Array:
    """Return each state's lowest action that ties with its best, for `q` backed up from `values`.

    Each pair's margin comes from the rewards and the Bellman errors that lie ahead of it, so that
    a huge penalty elsewhere in the model does not make unequal actions tie.
    """
    actions = q.argmax(axis=1)
    best, allowance = under(actions, q), MAX_LOSS * task.leak
    if not _has_rivals(q, actions, widest := allowance * largest(best)):
        return actions
    own = min(TIE, allowance) * np.abs(task.rewards)
    ahead = chain_of(task, actions).values(under(actions, own) + 2 * np.abs(best - values))
    errors = action_values(task, own, ahead).clip(0)
    margins = np.minimum(errors + under(actions, errors)[:, None], widest)
    return (q >= best[:, None] - margins).argmax(axis=1)
