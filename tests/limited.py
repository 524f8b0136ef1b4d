"""Programs under limits as dense linear programs, written out by hand for HiGHS."""

import numpy as np
from reference import dense
from scipy.optimize import linprog


def optimum(gains, equalities, start, rows, limits, is_open):
    """The largest gains·x: −inf if no x is feasible, and inf if there is no largest."""
    bounds = [(0, None if each else 0) for each in is_open]
    given = {"A_eq": equalities, "b_eq": start, "A_ub": np.array(rows), "b_ub": limits}
    found = linprog(-gains, **given, bounds=bounds, options={"presolve": False})
    return -found.fun if found.status == 0 else {2: -np.inf, 3: np.inf}[found.status]


def flow_optimum(step, allowed, start, kind, discount, rewards, budgets, clock=0, chance=None):
    """The optimum of `clock` explicit steps and then a stationary flow, which ends as `kind` says.

    `budgets` are (costs, limit), and `chance` is (mask of states, step or None, limit).
    """
    n_states, n_actions = allowed.shape
    size, blocks = allowed.size, clock + 2
    leaving, arriving = np.kron(np.eye(n_states), np.ones(n_actions)), step.reshape(size, -1).T
    equalities = np.zeros((blocks, n_states, blocks, size))
    for t in range(clock + 1):
        equalities[t, :, t] = leaving
        if t:
            equalities[t, :, t - 1] = -arriving
    # The last two blocks are the flow that moves on, and the one that stays for ever.
    if kind != "horizon":
        equalities[clock, :, clock] -= discount * arriving
    is_open = np.tile(allowed.ravel(), (blocks, 1))
    if kind in ("total", "average"):
        equalities[clock, :, -1], equalities[-1, :, -1] = leaving, leaving - arriving
        for table in [rewards, *(costs for costs, _ in budgets)] * (kind == "total"):
            is_open[-1] &= table.ravel() == 0
    else:
        is_open[-1] = False
    weights = np.append(discount ** np.arange(clock + 1.0), 0.0)
    weights[clock] *= kind != "horizon"
    weights = np.eye(blocks)[-1] if kind == "average" else weights
    share = 1 - discount if kind == "discounted" else 1.0
    rows = [share * np.kron(weights, costs.ravel()) for costs, _ in budgets]
    limits = [limit for _, limit in budgets]
    if chance:
        row, (failed, end, limit) = np.zeros((blocks, size)), chance
        row[end - 1 if end else -1] = failed @ (arriving if end else leaving)
        rows, limits = [*rows, row.ravel()], [*limits, limit]
    gains, starts = np.kron(weights, rewards.ravel()), np.pad(start, (0, (blocks - 1) * n_states))
    return optimum(
        gains, equalities.reshape(len(starts), -1), starts, rows, limits, is_open.ravel()
    )


def limited_optimum(mdp, kind, budgets, horizon=0, chance=None):
    """`flow_optimum` of a model, doubled by a flag for the danger if there is a chance."""
    step, allowed, start, rewards = dense(mdp), mdp.allowed, mdp.start, mdp.rewards
    discount, clock = mdp.discount if kind in ("discounted", "horizon") else 1.0, horizon
    if chance:
        danger, end, limit = chance
        hit = danger if danger.ndim == 1 else danger[:, :, None]
        step = np.concatenate([np.dstack([step * ~hit, step * hit]), np.dstack([0 * step, step])])
        begun = danger * (danger.ndim == 1) if danger.ndim == 1 else np.zeros(len(start), bool)
        start = np.concatenate([start * (begun == 0), start * begun])
        allowed, rewards = np.vstack([allowed] * 2), np.vstack([rewards] * 2)
        budgets = [(np.vstack([costs] * 2), most) for costs, most in budgets]
        end = min(end or horizon, horizon) if horizon else end
        chance, clock = (np.repeat([0.0, 1.0], mdp.n_states), end, limit), horizon or end or 0
    return flow_optimum(step, allowed, start, kind, discount, rewards, budgets, clock, chance)
