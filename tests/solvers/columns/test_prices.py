"""Budgets' prices and the explanation of infeasibility, against LPs written out by hand."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import dense, occupancy_of, random_mdp, random_policy, seeds
from scipy.optimize import linprog

import dualcat as dc

SOLVERS = ["structured", "CLARABEL", "HIGHS"]
EXACT = {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10}


def least(mdp, objective, costs, limits, slack_prices=None):
    """Minimise over occupancies within the limits, which slacks may raise at their prices."""
    n_pairs, n_limits = mdp.rewards.size, len(limits)
    flow = np.repeat(np.eye(mdp.n_states), mdp.n_actions, axis=1)
    flow -= mdp.discount * dense(mdp).reshape(n_pairs, -1).T
    bounds = [(0, None if allowed else 0) for allowed in mdp.allowed.ravel()]
    bounds += [(0, 0 if slack_prices is None else None)] * n_limits
    return linprog(
        np.append(objective, np.zeros(n_limits) if slack_prices is None else slack_prices),
        np.hstack([np.reshape(costs, (n_limits, n_pairs)), -np.eye(n_limits)]),
        limits,
        np.hstack([flow, np.zeros((mdp.n_states, n_limits))]),
        (1 - mdp.discount) * mdp.start,
        bounds,
        options=EXACT,
    )


def optimum(mdp, costs, limits):
    found = least(mdp, -mdp.rewards / (1 - mdp.discount), costs, limits)
    return -found.fun if found.success else -np.inf


def instance(seed, count):
    """A model, costs, and what some policy spends of each."""
    mdp = random_mdp(seed)
    costs = np.random.default_rng(seed).random((count, *mdp.shape)) * mdp.allowed
    return mdp, costs, np.tensordot(costs, occupancy_of(mdp, random_policy(mdp, seed)))


def budgets(costs, limits):
    return [dc.Budget(c, b, str(k)) for k, (c, b) in enumerate(zip(costs, limits, strict=True))]


@pytest.mark.parametrize("solver", SOLVERS)
@settings(max_examples=20)
@given(seeds, st.integers(1, 3))
def test_prices_lie_between_the_optimums_two_slopes(solver, seed, count):
    mdp, costs, spent = instance(seed, count)
    limits, step = spent + 1e-3, 1e-5
    solution = dc.solve(mdp, constraints=budgets(costs, limits), solver=solver)
    best = optimum(mdp, costs, limits)
    assert solution.objective == pytest.approx(best, rel=1e-6, abs=1e-6)
    for price, change in zip(solution.prices, step * np.eye(count), strict=True):
        # The optimum is concave in a limit, and its slopes differ only across a kink.
        above = (optimum(mdp, costs, limits + change) - best) / step
        below = (best - optimum(mdp, costs, limits - change)) / step
        slack = 1e-4 * (1 + abs(below))
        assert above - slack <= price <= below + slack


@pytest.mark.parametrize("solver", ["structured", "CLARABEL"])
def test_prices_beside_a_barrier_equal_central_differences(solver):
    mdp = dc.domains.garnet(12, 3, seed=1)
    cost, caution = mdp.rewards**2, dc.Barrier(mdp.mask([0, 1, 2]), delta=0.5)

    def solved(limit):
        return dc.solve(mdp, caution, [dc.Budget(cost, limit)], solver, tolerance=1e-9)

    slope = (solved(0.3001).objective - solved(0.2999).objective) / 0.0002
    assert slope > 1
    assert solved(0.3).prices[0] == pytest.approx(slope, rel=1e-3)


@pytest.mark.parametrize("solver", SOLVERS)
@settings(max_examples=20)
@given(seeds, st.integers(1, 4))
def test_the_conflict_is_real_and_the_loosening_is_least(solver, seed, count):
    mdp, costs, spent = instance(seed, count)
    limits = spent - np.random.default_rng(seed).uniform(-0.1, 0.3, count)
    sizes, nothing = costs.max(axis=(1, 2)), np.zeros(mdp.shape)
    needed = least(mdp, nothing, costs, limits, 1 / sizes).fun
    if needed < 1e-9:
        found = dc.solve(mdp, None, list(map(dc.Budget, costs, limits)), solver)
        assert (np.tensordot(costs, found.occupancy) <= limits + 1e-6).all()
        return
    with pytest.raises(dc.InfeasibleError) as caught:
        dc.solve(mdp, constraints=budgets(costs, limits), solver=solver)
    raised = np.array([caught.value.loosening.get(str(k), 0.0) for k in range(count)])
    assert (raised / sizes).sum() == pytest.approx(needed, abs=1e-8)
    loosened = dc.solve(mdp, constraints=budgets(costs, limits + raised))
    assert (np.tensordot(costs, occupancy_of(mdp, loosened.policy)) <= limits + raised + 1e-6).all()
    named = [int(name) for name in caught.value.conflict]
    assert optimum(mdp, costs[named], limits[named]) == -np.inf


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_budget_that_plays_no_part_is_not_blamed(solver):
    mdp = dc.MDP(np.ones((1, 2, 1)), [0.0], 0.5)
    limits = [dc.Budget([[1, 0]], 0.3, "fuel"), dc.Budget([[0, 1]], 0.3, "time")]
    with pytest.raises(dc.InfeasibleError, match="fuel and time together") as caught:
        dc.solve(mdp, constraints=[*limits, dc.Budget([[1, 2]], 5, "wear")], solver=solver)
    assert caught.value.conflict == ("fuel", "time")
    assert sum(caught.value.loosening.values()) == pytest.approx(0.4)
