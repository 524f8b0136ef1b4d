"""The structured solver against brute force and against programs written by hand in CVXPY."""

import contextlib
import io
import sys

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from reference import (
    dense,
    deterministic_policies,
    large_mdp,
    occupancy_of,
    optimal_values,
    q_of,
    random_mdp,
    random_policy,
    seeds,
    values_of,
)
from scipy import sparse
from scipy.optimize import minimize_scalar
from scipy.special import rel_entr

import dualcat as dc
from dualcat import progress
from dualcat.kernels import threads
from dualcat.solvers.columns import generation as columns
from dualcat.solvers.criteria.discounted import policy_iteration as plain
from dualcat.solvers.interior import newton as soft

discounts = st.sampled_from([0.0, 0.5, 0.9, 0.99, 0.99999])


def by_hand(mdp, caution=lambda d: 0, constraints=lambda d: []):
    """The oracle's optimum by CVXPY, from nothing of dualcat's but the model's arrays.

    Also returns whether the solver reached it, and did not stall below it.
    """
    d, leak = cp.Variable(mdp.shape, nonneg=True), 1 - mdp.discount
    arriving = mdp.transitions.T @ cp.vec(d, order="C")
    flow = cp.sum(d, axis=1) == leak * mdp.start + mdp.discount * arriving
    gain = cp.sum(cp.multiply(mdp.rewards, d)) - leak * caution(d)
    problem = cp.Problem(
        cp.Maximize(gain), [flow, cp.multiply(d, ~mdp.allowed) == 0, *constraints(d)]
    )
    # Shorter steps get Clarabel through the exponential cones on which it stalls.
    for step in 0.99, 0.8, 0.5:
        with contextlib.suppress(cp.SolverError):
            problem.solve("CLARABEL", max_step_fraction=step, warm_start=False)
        if problem.status == "optimal":
            break
    assert problem.status in ("optimal", "optimal_inaccurate")
    return problem.value / leak, problem.status == "optimal"


def spent(cost, d):
    return cp.sum(cp.multiply(cost, d))


@given(seeds, discounts)
def test_optimal_values_equal_brute_force_in_every_state(seed, discount):
    mdp = random_mdp(seed, discount=discount)
    best, expected = dc.solve(mdp), optimal_values(mdp)
    within = 1e-9 * np.abs(expected).max() + 1e-10
    np.testing.assert_allclose(best.values, expected, atol=within)
    np.testing.assert_allclose(values_of(mdp, best.policy), expected, atol=within)


@given(seeds)
def test_no_action_improves_on_the_policy_of_a_larger_model(seed):
    mdp = large_mdp(seed)
    best = dc.solve(mdp)
    exact = values_of(mdp, best.policy)
    size = np.abs(exact).max() + 1
    np.testing.assert_allclose(best.values, exact, atol=best.residual + 1e-10 * size)
    assert (q_of(mdp, best.policy).max(axis=1) - exact).max() < 1e-9 * size


@pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
@pytest.mark.parametrize("kind", ["barrier", "two barriers", "kl", "budgets", "own", "all"])
@example(seed=298, discount=0.99, is_large=False)
@example(seed=20_000_000, discount=0.9, is_large=True)
@given(seed=seeds, discount=st.sampled_from([0.0, 0.9, 0.99]), is_large=st.booleans())
def test_the_oracle_equals_the_program_written_by_hand(kind, seed, discount, is_large):
    rng = np.random.default_rng(seed)
    is_large &= rng.random() < 0.3
    mdp = (large_mdp if is_large else random_mdp)(seed, discount=discount).with_start(None)
    d0, c = occupancy_of(mdp, random_policy(mdp, seed)), 10 ** rng.uniform(-1, 1)
    a, b, e = rng.random((3, *mdp.shape))
    limit = {id(cost): np.sum(cost * d0) + 0.01 for cost in (a, b, e)}
    terms = {
        "barrier": (dc.Barrier(a, limit[id(a)]), lambda d: -cp.log(limit[id(a)] - spent(a, d))),
        "other": (dc.Barrier(b, limit[id(b)]), lambda d: -cp.log(limit[id(b)] - spent(b, d))),
        "kl": (dc.KL(d0), lambda d: cp.sum(cp.rel_entr(d[mdp.allowed], d0[mdp.allowed]))),
        "own": (
            dc.Caution([a, e], cp.log_sum_exp),
            lambda d: cp.log_sum_exp(cp.hstack([spent(a, d), spent(e, d)])),
        ),
    }
    names = {"two barriers": ["barrier", "other"], "budgets": [], "all": list(terms)}.get(
        kind, [kind]
    )
    costs = {"budgets": [a, b, e], "all": [e]}.get(kind, [])
    caution = sum(c * terms[name][0] for name in names) or None
    found = dc.solve(mdp, caution, [dc.Budget(cost, limit[id(cost)]) for cost in costs])
    expected, _ = by_hand(
        mdp,
        lambda d: c * sum(terms[name][1](d) for name in names),
        lambda d: [spent(cost, d) <= limit[id(cost)] for cost in costs],
    )
    d = cp.Constant(occupancy_of(mdp, found.policy).clip(0))
    earned = spent(mdp.rewards, d) / mdp.leak - c * sum(terms[name][1](d) for name in names)
    assert found.objective == pytest.approx(earned.value, abs=1e-7)
    # A policy that is checked here to be feasible, and earns more, shows that CVXPY fell short.
    assert all(spent(cost, d).value <= limit[id(cost)] + 1e-7 for cost in costs)
    assert found.objective >= expected - max(1e-4 * abs(expected), 2e-5)


@pytest.mark.parametrize("kind", ["barrier", "kl", "variance", "budgets"])
def test_a_large_model_agrees_with_a_small_one_that_it_copies(kind):
    """Disjoint copies of one model have its optimum, but take the solver's inexact paths."""
    small, copies = large_mdp(8, discount=0.95), 16
    rng = np.random.default_rng(0)
    costs, expert = rng.random((3, *small.shape)), occupancy_of(small, random_policy(small, 0))

    def solve(n):
        transitions = sparse.block_diag([small.transitions] * n)
        mdp = dc.MDP(transitions, np.tile(small.rewards, (n, 1)), 0.95, np.tile(small.start, n) / n)
        tiled = np.tile(costs, (1, n, 1))
        caution = {
            "barrier": dc.Barrier(tiled[0], 0.4),
            "kl": dc.KL(np.tile(expert, (n, 1)) / n),
            "variance": 10 * dc.Variance(),
        }.get(kind)
        return dc.solve(mdp, caution, [] if caution else [dc.Budget(cost, 0.45) for cost in tiled])

    exact, large = solve(1), solve(copies)
    assert abs(large.objective - exact.objective) <= large.gap + exact.gap + 1e-5 * (
        kind == "budgets"
    )


@pytest.mark.parametrize("solver", ["structured", "HIGHS"])
@given(seed=seeds, weight=st.sampled_from([0.1, 3, 100]))
def test_the_variance_oracle_equals_brute_force(solver, seed, weight):
    mdp = random_mdp(seed, n_states=4, outcome_rewards=True)
    squares = mdp.reward_variances + mdp.rewards**2
    # The objective is convex in the occupancy, so a deterministic policy is optimal.
    occupancies = [occupancy_of(mdp, policy) for policy in deterministic_policies(mdp)]
    means = np.array([np.sum(d * mdp.rewards) for d in occupancies])
    variances = np.array([np.sum(d * squares) for d in occupancies]) - means**2
    found = dc.solve(mdp, weight * dc.Variance(), solver=solver)
    assert found.objective == pytest.approx(max(means / mdp.leak - weight * variances), abs=1e-8)


@given(seeds, discounts)
def test_the_barrier_oracle_is_optimal_for_the_priced_reward_in_every_state(seed, discount):
    mdp = random_mdp(seed, discount=discount)
    danger = np.random.default_rng(seed).random(mdp.shape) * mdp.allowed
    oracle = dc.solve(mdp, 2 * dc.Barrier(danger, 1.0))
    priced = mdp.rewards - 2 * mdp.leak * danger / (1 - np.sum(oracle.occupancy * danger))
    within = 1e-6 * (np.abs(oracle.values).max() + 2)
    np.testing.assert_allclose(
        values_of(mdp, oracle.policy, priced), optimal_values(mdp, priced), atol=within
    )


@pytest.mark.parametrize(
    ("discount", "room"), [(0, 1e-9), (0.9, 1e-2), (0.9, 1e-9), (0.99999, 1e-2), (0.99999, 1e-6)]
)
def test_a_barely_feasible_barrier_has_its_closed_form(discount, room):
    # One state: the risky action pays 1 and is all danger, and the other is 0.3 of it.
    mdp = dc.MDP(np.ones((1, 2, 1)), [[0, 1]], discount)
    found = dc.solve(mdp, dc.Barrier([[0.3, 1]], 0.3 + room))
    slack = min(0.7 * mdp.leak, room)
    assert found.objective == pytest.approx(
        (room - slack) / 0.7 / mdp.leak + np.log(slack), rel=1e-6
    )


@pytest.mark.parametrize("solver", ["structured", "CLARABEL"])
@given(seed=seeds, shortfall=st.sampled_from([1, 0.999, 0.5]))
def test_an_impossible_barrier_reports_the_least_time_in_danger(solver, seed, shortfall):
    mdp = random_mdp(seed)
    danger = np.random.default_rng(seed).uniform(0.1, 1, mdp.shape)
    least = -mdp.leak * mdp.start @ optimal_values(mdp, -danger)
    with pytest.raises(dc.InfeasibleError, match=f"least time in danger .* {least:.6g},"):
        dc.solve(mdp, dc.Barrier(danger, least * shortfall * (1 - 1e-9)), solver=solver)


def test_a_kl_reference_that_every_policy_must_leave_is_infeasible():
    mdp = dc.MDP([[[0, 1]], [[0, 1]]], [0, 0], 0.5, start=[1, 0], states="ab")
    with pytest.raises(dc.InfeasibleError, match="state 'a'"):
        dc.solve(mdp, dc.KL([[1], [0]]))


@given(seeds, discounts, st.sampled_from([1e-3, 1, 1e3]))
def test_the_kl_oracle_is_no_worse_than_any_blend_with_the_plain_optimum(seed, discount, weight):
    mdp = random_mdp(seed, n_states=8, discount=discount)
    expert = dc.evaluate(mdp, random_policy(mdp, seed)).occupancy
    oracle, greedy = dc.solve(mdp, weight * dc.KL(expert)), dc.solve(mdp).occupancy
    on = expert > 0

    def loss(share):
        d = ((1 - share) * oracle.occupancy + share * greedy)[on]
        return weight * rel_entr(d, expert[on]).sum() - d @ mdp.rewards[on] / mdp.leak

    assert -minimize_scalar(loss, bounds=(0, 1)).fun <= oracle.objective + oracle.gap + 1e-9


def test_kl_on_a_random_graph_matches_its_optimality_condition():
    mdp = dc.domains.garnet(1200, 2, 3)
    expert = np.full(mdp.shape, 1 / 2400)
    oracle = dc.solve(mdp, dc.KL(expert))
    advantage = (mdp.rewards + 0.9 * dense(mdp) @ oracle.duals - oracle.duals[:, None]) / 0.1
    np.testing.assert_allclose(
        occupancy_of(mdp, oracle.policy), expert * np.exp(advantage - 1), rtol=1e-6
    )


@pytest.mark.parametrize(
    ("module", "cap", "caution"),
    [
        (plain, "MAX_ITERATIONS", None),
        (soft, "MAX_STEPS", dc.KL(np.full((50, 3), 1 / 150))),
        (columns, "MAX_COLUMNS", dc.Barrier(np.arange(50) < 25, 0.6)),
    ],
)
def test_reaching_a_cap_raises(monkeypatch, module, cap, caution):
    monkeypatch.setattr(module, cap, 1)
    with pytest.raises(dc.SolverError, match="cap"):
        dc.solve(dc.domains.garnet(50, 3), caution)


@pytest.mark.parametrize("solver", ["structured", "CLARABEL"])
def test_running_out_of_time_raises(solver):
    with pytest.raises(dc.SolverError, match="time limit"):
        dc.solve(dc.domains.garnet(50, 3), solver=solver, time_limit=1e-12)


@pytest.mark.parametrize("is_terminal", [True, False])
def test_progress_goes_to_a_terminal_only(monkeypatch, is_terminal):
    stream = type("Stream", (io.StringIO,), {"isatty": lambda self: is_terminal})()
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    monkeypatch.setattr(progress, "QUIET_SECONDS", -1)
    dc.solve(dc.domains.garnet(50, 3))
    assert ("values: gap" in stream.getvalue()) == is_terminal


def test_the_answer_does_not_depend_on_the_number_of_threads(monkeypatch):
    mdp = dc.domains.garnet(3000, 4, 5)
    alone = dc.solve(mdp)
    monkeypatch.setattr(threads, "OUTCOMES_PER_THREAD", 1)
    monkeypatch.setattr(threads.numba.config, "NUMBA_NUM_THREADS", 3)
    np.testing.assert_array_equal(dc.solve(mdp).q, alone.q)


@pytest.mark.parametrize("seed", range(4))
def test_a_budget_of_zero_on_a_large_model_equals_forbidding_the_actions(seed):
    mdp = dc.domains.garnet(3000, 3, 2, discount=0.95, seed=seed).with_start(np.arange(3000) == 0)
    danger = (np.random.default_rng(seed).random(mdp.shape) < 0.3) & [False, True, True]
    expected = dc.solve(mdp.with_rewards(np.where(danger, -np.inf, mdp.rewards))).objective
    assert dc.solve(mdp, None, [dc.Budget(danger, 0)]).objective == pytest.approx(
        expected, rel=1e-5
    )


def test_an_avoided_penalty_loosens_nothing_when_all_other_rewards_are_zero():
    mdp, rng = dc.domains.garnet(3000, 3, discount=0.99), np.random.default_rng(0)
    caution = dc.Barrier(rng.random(mdp.shape), 0.5) + dc.KL(np.full(mdp.shape, 1 / 9000))
    barred = np.tile([False, True, False], (3000, 1))
    exact, found = (
        dc.solve(mdp.with_rewards(np.where(barred, p, 0)), caution) for p in (-np.inf, -1e9)
    )
    assert found.objective == pytest.approx(exact.objective, abs=1e-5)


def test_an_avoided_huge_cost_does_not_loosen_a_budget():
    mdp = dc.MDP(np.ones((1, 3, 1)), [[0, 1, 0]], 0.9)
    found = dc.solve(mdp, None, [dc.Budget([[0.2, 0.6, 1e9]], 0.3)])
    assert found.objective == pytest.approx(2.5, rel=1e-5)
