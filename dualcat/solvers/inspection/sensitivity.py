"""How an optimum moves with the model. By the envelope theorem, the policy can be held still."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from dualcat.arrays import Array, Immutable, freeze, frozen, largest
from dualcat.errors import ModelError, SolverError
from dualcat.model.mdp import MDP
from dualcat.solvers.inspection.lagrangian import lagrangian_of
from dualcat.solvers.solution import Solution

SOLVED, UNBOUNDED = 0, 3
"""Two statuses of SciPy's `linprog`."""


@dataclass(frozen=True, eq=False)
class Gradient(Immutable):
    """The derivatives of a solution's objective. Where optima tie, they are one subgradient.

    Attributes:
        rewards: In each pair's reward, all of its outcomes moving together, `(S, A)`; with an
            axis of steps if the program was given rewards for each.
        transitions: In each probability, sparse `(S·A, S)` with the entries of the solution's
            `mdp.transitions`. Probabilities sum to 1, so only differences within a row count.
        start: In each state's starting probability, `(S,)`; again only differences count.
    """

    rewards: Array
    transitions: sparse.csr_array
    start: Array
    _discount: float | None

    @property
    def discount(self) -> float:
        """In γ, with each limit and caution held as it was given."""
        if self._discount is None:
            raise ModelError(
                "over a horizon, a solver prices a caution together with any CVXPY constraints, so "
                "the derivative in the discount is unknown; state the constraints as Budgets, or "
                "solve again at a nearby discount"
            )
        return self._discount


def gradient_of(solution: Solution) -> Gradient:
    """Return the Lagrangian's derivatives at the answer."""
    mdp, lagrangian = solution.mdp, lagrangian_of(solution)
    dynamics, pattern, by_reward = mdp.dynamics, mdp.transitions, lagrangian.by_reward
    # Only the pairs in use have a derivative in their transitions.
    is_used = np.logical_or.reduce([flow != 0 for flow, _ in lagrangian.arrivals()]).ravel()
    if is_chance := solution._decided is not None:
        # Once an episode is decided, where the user's model goes next changes nothing.
        is_used &= np.repeat(np.logical_not(solution._decided), mdp.n_actions)
    outcomes = np.flatnonzero(np.repeat(is_used, dynamics.counts))
    pairs = np.repeat(np.flatnonzero(is_used), dynamics.counts[is_used])
    successors = dynamics.successors[outcomes]
    paid = mdp.reward_signal.table[pairs if mdp.outcome_rewards is None else outcomes]
    if by_reward.ndim == 3:
        # Each step has rewards of its own, in place of the model's.
        slopes = (by_reward * solution._rewards).sum(axis=0).ravel()[pairs]  # type: ignore[attr-defined]
    else:
        slopes = by_reward.ravel()[pairs] * paid
    for flow, prices in lagrangian.arrivals():
        slopes += flow.ravel()[pairs] * prices[successors]
    if envelope := solution._envelope:
        # This caution reads the rewards: it charges each outcome c·(r − m)², at the best m.
        charged, mean = envelope.weight * lagrangian.shares, envelope.best(lagrangian.shares)
        slopes -= charged.ravel()[pairs] * (paid - mean) ** 2
        by_reward = by_reward - 2 * charged * (mdp.rewards - mean)
    entries = np.zeros(pattern.nnz)
    if np.array_equal(pattern.indices, dynamics.successors):
        entries[outcomes] = slopes
    else:
        # Outcomes that share a successor share an entry, and move in proportion.
        rows = np.repeat(np.arange(pattern.shape[0]), np.diff(pattern.indptr))
        keys = rows * mdp.n_states + pattern.indices
        places = keys.searchsorted(pairs * mdp.n_states + successors)
        np.add.at(entries, places, slopes * dynamics.probabilities[outcomes] / pattern.data[places])
    transitions = sparse.csr_array(
        (entries, pattern.indices.copy(), pattern.indptr.copy()), pattern.shape
    )
    freeze(transitions)
    start = frozen(lagrangian.by_start)
    if is_chance:
        return Gradient(frozen(np.zeros(mdp.shape)), transitions, start, 0.0)
    return Gradient(frozen(by_reward), transitions, start, lagrangian.by_discount)


def stable_range(solution: Solution, direction: Any) -> tuple[float, float]:
    """Return the t for which no action gains under rewards + t·direction."""
    mdp, lagrangian = solution.mdp, lagrangian_of(solution)
    if solution._decided is not None:
        raise ModelError("rewards play no part in a chance of success, so they have no range")
    if solution._envelope:
        raise ModelError(
            f"{solution._envelope.name} is not convex, so no slack shows where another policy "
            "overtakes this one; solve again at the rewards that you mean"
        )
    binding = [standing for standing in solution._standings if standing.binds.any()]
    if unknown := [standing.name for standing in binding if standing.costs is None]:
        raise ModelError(
            f"stable_range cannot follow the price of {unknown[0]!r}, which binds; state a linear "
            "limit as a Budget"
        )
    rises = lagrangian.advantages(_as_direction(mdp, direction))
    is_open = np.isfinite(lagrangian.slack)
    slack, rises = lagrangian.slack[is_open], rises[is_open]
    if binding:
        tables = [each.costs for each in binding if each.costs is not None]
        charges = np.array([lagrangian.advantages(table)[is_open] for table in tables])
        # The budgets' prices move with t, and here they are per unit of reward.
        prices = np.array([each.price.item() for each in binding]) / np.sum(lagrangian.worth)
        return _with_moving_prices(slack, rises, charges, prices)
    low = float((slack[rises < 0] / rises[rises < 0]).max(initial=-np.inf))
    high = float((slack[rises > 0] / rises[rises > 0]).min(initial=np.inf))
    if low > high or (slack[rises == 0] < 0).any():
        raise ModelError("this policy is optimal for no rewards along that direction")
    return low + 0.0, high + 0.0


def _as_direction(mdp: MDP, direction: Any) -> Array:
    try:
        moved = mdp.with_rewards(direction)
    except ModelError as error:
        raise ModelError(f"direction must be given as rewards are: {error}") from None
    if not np.array_equal(moved.allowed, mdp.allowed):
        raise ModelError("direction must be finite")
    return moved.rewards


def _with_moving_prices(
    slack: Array, rises: Array, charges: Array, prices: Array
) -> tuple[float, float]:
    """Return the extremes of t over all Δ ≥ −prices with t·rises − Δ·charges ≤ slack."""
    from scipy.optimize import linprog

    columns = np.vstack([rises, -charges])
    sizes = np.array([largest(column) or 1.0 for column in columns])
    # The median ignores the slack of prohibitive actions, which would swamp the rest.
    unit = float(np.median(slack[slack > 0])) if slack.any() else largest(prices * sizes[1:]) or 1.0
    bounds = [(None, None), *((-least / unit, None) for least in prices * sizes[1:])]
    ends, rows = [], columns.any(axis=0)
    for sign in (1.0, -1.0):
        goal = sign * np.eye(len(columns))[0]
        matrix, limits = columns.T[rows] / sizes, slack[rows] / unit
        # A state that randomises gives opposite rows, on which either setting can stall.
        for presolve in (False, True):
            found = linprog(goal, matrix, limits, bounds=bounds, options={"presolve": presolve})
            if found.status in (SOLVED, UNBOUNDED):
                break
        else:
            raise SolverError("the prices are too rough for a range; tighten the tolerance")
        end = found.x[0] * unit / sizes[0] if found.status == SOLVED else -sign * np.inf
        ends.append(float(end) + 0.0)
    return ends[0], ends[1]
