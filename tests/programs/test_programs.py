"""The programs as CVXPY problems that users read, solve themselves and extend."""

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from reference import occupancy_of, optimal_values, q_of, random_mdp, random_policy, seeds

import dualcat as dc

MDP = dc.domains.garnet(6, 3, seed=1)


def four_programs(mdp, policy):
    pair = dc.q_program(mdp, policy), dc.dual_q_program(mdp, policy)
    return *pair, dc.value_program(mdp), dc.occupancy_program(mdp)


@given(seeds)
def test_strong_duality_holds_when_cvxpy_alone_solves_the_problems(seed):
    mdp = random_mdp(seed).with_start(None)
    policy, allowed = random_policy(mdp, seed), mdp.allowed
    q, dual_q, v, occupancy = (p.problem for p in four_programs(mdp, policy))
    for problem in (q, dual_q, v, occupancy):
        problem.solve(solver="HIGHS")
    d, best = occupancy_of(mdp, policy), optimal_values(mdp)
    assert [q.value, dual_q.value] == pytest.approx(
        [np.sum(d * mdp.rewards) / mdp.leak] * 2, abs=1e-6
    )
    assert [v.value, occupancy.value] == pytest.approx([best.mean()] * 2, abs=1e-6)
    np.testing.assert_allclose(q.constraints[0].dual_value, d[allowed], atol=1e-6)
    np.testing.assert_allclose(
        dual_q.constraints[0].dual_value, q_of(mdp, policy)[allowed], atol=1e-6
    )
    np.testing.assert_allclose(occupancy.constraints[0].dual_value, best, atol=1e-6)


@pytest.mark.parametrize("solver", ["structured", "clarabel", "HIGHS"])
@pytest.mark.parametrize("look_first", [False, True])
@pytest.mark.parametrize("which", range(7))
def test_a_solve_fills_in_what_cvxpy_itself_would_find(solver, look_first, which):
    def make():
        cost = np.random.default_rng(0).random(MDP.shape)
        budget = dc.Budget(cost, 0.4)
        return (
            *four_programs(MDP, np.full(MDP.shape, 1 / 3)),
            dc.occupancy_program(MDP, None, [budget]),
            dc.occupancy_program(MDP, dc.Barrier(cost, 0.5)),
            dc.occupancy_program(MDP, dc.KL(np.full(MDP.shape, 1 / 18))),
        )[which]

    program, twin = make(), make()
    if solver == "HIGHS" and which > 4:
        with pytest.raises(dc.SolverError, match="HIGHS"):
            program.solve(solver)
        return
    if look_first:
        assert program.problem.value is None
    solution = program.solve(solver)
    twin.problem.solve(solver="CLARABEL")
    assert program.problem.status == "optimal"
    assert [program.problem.value, solution.objective] == pytest.approx([twin.problem.value] * 2)
    np.testing.assert_allclose(program.variable.value, twin.variable.value, atol=1e-4)
    for own, theirs in zip(program.problem.constraints, twin.problem.constraints, strict=True):
        np.testing.assert_allclose(own.dual_value, theirs.dual_value, atol=2e-3)


def test_a_structured_solve_builds_no_cvxpy_problem():
    program = dc.occupancy_program(MDP, dc.Variance())
    solution = program.solve()
    assert not {"problem", "variable"} & set(vars(program))
    assert program.problem.is_dpp()
    assert program.problem.solve(solver="HIGHS") == pytest.approx(solution.objective)


CONSTRAINTS = {
    "linear": lambda d, d0: [cp.sum(d[:, 0]) <= d0[:, 0].sum()],
    "equality": lambda d, d0: [d[0, 1] == d0[0, 1]],
    "many rows": lambda d, d0: [d <= 1.5 * d0 + 0.01],
    "two": lambda d, d0: [d[:, 0] >= d0[:, 0] / 2, d[1, 1] <= d0[1, 1]],
    "ball": lambda d, d0: [cp.sum_squares(d - d0) <= 0.02],
    "kinked": lambda d, d0: [cp.norm1(cp.vec(d - d0, order="C")) <= 0.3],
}


@pytest.mark.parametrize("kind", CONSTRAINTS)
@given(seed=seeds, caution=st.sampled_from(["none", "barrier", "kl"]))
def test_an_added_constraint_gives_cvxpys_optimum_and_a_policy_that_meets_it(kind, seed, caution):
    mdp, solver = random_mdp(seed, discount=0.9), ["auto", "CLARABEL"][seed % 2]
    uniform = mdp.allowed / mdp.allowed.sum(axis=1, keepdims=True)
    d0 = dc.evaluate(mdp, (uniform + random_policy(mdp, seed)) / 2).occupancy
    cautions = {"none": None, "barrier": dc.Barrier(mdp.start, 1.1), "kl": dc.KL(d0)}
    plain = dc.occupancy_program(mdp, cautions[caution])
    program = plain.subject_to(*CONSTRAINTS[kind](plain.variable, d0))
    solution = program.solve(solver)
    assert plain.added == ()
    assert solution.gap is not None
    np.testing.assert_allclose(plain.variable.value, occupancy_of(mdp, solution.policy), atol=1e-9)
    assert all(np.max(constraint.violation()) < 2e-6 for constraint in program.added)
    program.problem.solve(solver="SCS", eps=1e-8)
    assert solution.objective == pytest.approx(program.problem.solution.opt_val, abs=1e-4)


def test_an_added_constraint_has_the_price_of_the_same_budget():
    cost = np.eye(3)[[0] * 6]
    expected = dc.solve(MDP, None, [dc.Budget(-cost, -0.7)]).prices
    program = dc.occupancy_program(MDP)
    found = program.subject_to(cp.sum(program.variable[:, 0]) >= 0.7).solve().prices
    assert expected[0] > 0.1
    np.testing.assert_allclose(found, expected, rtol=1e-6)


def test_a_binding_constraint_on_the_values_leaves_no_gap_to_report():
    program, best = dc.value_program(MDP), optimal_values(MDP)
    assert program.subject_to(program.variable >= 0).solve().gap < 1e-9
    bent = program.subject_to(program.variable[0] >= best[0] + 1)
    assert bent.solve().gap is None
    assert bent.problem.value > best.mean() + 1 / 6
    assert bent.variable.value[0] == pytest.approx(best[0] + 1)


def test_misuse_names_its_cause():
    program = dc.occupancy_program(MDP)
    d = program.variable
    for error, message, call in [
        (dc.InfeasibleError, "cannot all be met", lambda: program.subject_to(d >= 0.5).solve()),
        (
            dc.ModelError,
            "Budget",
            lambda: program.subject_to(d <= cp.Variable()).solve("structured"),
        ),
        (dc.ModelError, "not convex", lambda: program.subject_to(cp.sum_squares(d) >= 1)),
        (dc.ModelError, "this program's variable", lambda: program.subject_to(cp.Variable() >= 1)),
        (dc.ModelError, "no solver 'fast'", lambda: program.solve("fast")),
        (dc.ModelError, "tolerance", lambda: program.solve(tolerance=0)),
        (dc.ModelError, "a Budget or a CVXPY one", lambda: dc.solve(MDP, None, [True])),
    ]:
        with pytest.raises(error, match=message):
            call()


def test_a_tiny_constraint_is_never_silently_dropped():
    program, slack = dc.occupancy_program(MDP), cp.Variable()
    tiny = program.subject_to(1e-9 * cp.sum(program.variable[:, 0]) >= slack, slack >= 0.7e-9)
    assert tiny.solve().occupancy[:, 0].sum() == pytest.approx(0.7, abs=1e-5)
    alone = program.subject_to(1e-9 * cp.sum(program.variable[:, 0]) >= 0.7e-9)
    assert alone.solve().occupancy[:, 0].sum() == pytest.approx(0.7)


def test_an_exploration_floor_holds_even_in_rarely_visited_states():
    program = dc.occupancy_program(dc.from_gymnasium("Taxi-v4", discount=0.99))
    d = program.variable
    found = program.subject_to(d >= 0.02 * cp.sum(d, axis=1, keepdims=True)).solve()
    assert (found.occupancy >= 0.02 * found.occupancy.sum(axis=1, keepdims=True) - 1e-6).all()
