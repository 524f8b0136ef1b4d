import itertools

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from reference import dense, deterministic_policies, random_mdp, seeds
from undiscounted import SCALES, SOLVERS, assert_optimality_conditions

import dualcat as dc
from dualcat import chance_program
from dualcat.solvers.criteria import horizon as induction

discounts = st.sampled_from([0.0, 0.7, 1.0])


def worth(mdp, schedule, terminal):
    """Carry every start forward through the steps, which shares nothing with induction."""
    mass, total = np.eye(mdp.n_states), 0.0
    for policy in schedule:
        total = total + mass @ (policy * mdp.rewards).sum(axis=1)
        mass = mdp.discount * mass @ np.einsum("sa,sat->st", policy, dense(mdp))
    return total + mass @ terminal


@given(seeds, discounts, st.sampled_from(SCALES), st.sampled_from(["auto", "auto", *SOLVERS]))
def test_values_and_policy_equal_brute_force(seed, discount, scale, solver):
    mdp, terminal = random_mdp(seed, 3, 2, discount), np.random.default_rng(seed).normal(size=3)
    scaled = mdp.with_rewards(scale * mdp.rewards)
    solution = dc.finite_horizon_program(scaled, 3, scale * terminal).solve(solver)
    for step in range(3):
        schedules = itertools.product(deterministic_policies(mdp), repeat=3 - step)
        best = np.max([worth(mdp, schedule, terminal) for schedule in schedules], axis=0)
        assert np.abs(solution.values[step] - scale * best).max() <= solution.gap <= 1e-12 * scale
        assert worth(mdp, solution.policy[step:], terminal) == pytest.approx(best)
    assert not solution.policy[:, ~mdp.allowed].any()


@given(seeds, discounts)
def test_the_problem_holds_an_optimal_flow_and_its_multipliers(seed, discount):
    mdp = random_mdp(seed, discount=discount)
    program = dc.finite_horizon_program(mdp, 4, np.arange(mdp.n_states))
    solution = program.solve()
    assert_optimality_conditions(program.problem)
    assert program.problem.solve("HIGHS") == pytest.approx(solution.objective)


@pytest.mark.filterwarnings("error")
def test_cvxpy_solves_the_problem_without_a_warning():
    program = dc.finite_horizon_program(dc.MDP([[[1]]], [2], 1), 3)
    assert program.problem.solve() == pytest.approx(6)
    assert program.subject_to(program.variable <= 1).problem.solve() == pytest.approx(6)


@pytest.mark.parametrize(
    ("size", "steps", "chance"), [("4x4", 100, 0.744190), ("8x8", 200, 0.913220)]
)
def test_frozen_lake_within_its_time_limit(size, steps, chance):
    lake = dc.from_gymnasium("FrozenLake-v1", discount=1, map_name=size)
    solution, goal = dc.finite_horizon_program(lake, steps).solve(), lake.mask([lake.n_states - 1])
    assert solution.objective == pytest.approx(chance, abs=5e-7)
    assert dc.reach_probability(lake, solution.policy, goal, steps) == pytest.approx(
        chance, abs=5e-7
    )
    direct = chance_program(lake, reach=goal, horizon=steps).solve()
    assert direct.objective == pytest.approx(chance, abs=5e-7)


def test_a_run_in_several_strides_gives_the_same_values(monkeypatch):
    program = dc.finite_horizon_program(dc.domains.garnet(20, 3), 11)
    whole = program.solve()
    monkeypatch.setattr(induction, "OUTCOMES_PER_TICK", 2 * program.mdp.dynamics.n_outcomes)
    assert np.array_equal(program.solve().values, whole.values)


def test_more_actions_than_a_byte_can_number():
    mdp = dc.MDP(np.ones((1, 300, 1)), [np.arange(300)], 1)
    assert dc.finite_horizon_program(mdp, 2).solve().actions.tolist() == [[299], [299]]


def test_the_table_has_a_row_for_each_step_and_state():
    mdp = dc.MDP([[[1, 0], [0, 1]], [[0, 1], [0, 1]]], [[1, 0], [3, 3]], 1, actions=["sit", "go"])
    solution = dc.finite_horizon_program(mdp, 2).solve()
    assert solution.to_frame().loc[(0, 0)].tolist() == [3, "go", 1]
    assert solution.to_frame(3).loc[(1, 0)].tolist() == [1, "sit", 1]


@pytest.mark.parametrize("discount", [0.9, 1.0])
def test_a_limit_on_the_chance_of_falling_is_met_and_priced(discount):
    lake = dc.from_gymnasium("FrozenLake-v1", discount=discount)
    program, holes = dc.finite_horizon_program(lake, 21), lake.mask([5, 7, 11, 12])

    def within(chance):
        return program.subject_to(cp.sum(program.variable[-1][holes]) <= chance)

    solution = within(0.02).solve()
    optimum, more = within(0.02).problem.solve("HIGHS"), within(0.020001).problem.solve("HIGHS")
    assert dc.reach_probability(lake, solution.policy, holes, 20) == pytest.approx(0.02, abs=1e-6)
    assert solution.objective == pytest.approx(optimum, abs=1e-6)
    assert solution.prices[0] == pytest.approx((more - optimum) / 1e-6, rel=1e-2)
    assert solution.gap < 1e-6
    with pytest.raises(dc.InfeasibleError):
        within(-0.1).solve()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((0,), "whole number"),
        ((2.5,), "whole number"),
        ((10**12,), "limit"),
        ((2, [1]), "terminal"),
    ],
)
def test_bad_input_is_refused(arguments, message):
    with pytest.raises(dc.ModelError, match=message):
        dc.finite_horizon_program(dc.domains.garnet(3, 2), *arguments)


def test_overflow_is_refused():
    with pytest.raises(dc.ModelError, match=r"the reward is beyond ±1e\+120"):
        dc.finite_horizon_program(dc.MDP([[[1]]], [1e308], 1), 3).solve()
