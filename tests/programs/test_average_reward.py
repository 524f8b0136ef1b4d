import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import seeds
from scipy import sparse
from undiscounted import (
    LEAK,
    SCALES,
    SOLVERS,
    as_gain,
    assert_optimality_conditions,
    best_nearly_undiscounted,
    cyclic_mdp,
    drawn_mdp,
    nearly_undiscounted,
)

import dualcat as dc
from dualcat.solvers.criteria.undiscounted import gains
from dualcat.solvers.criteria.undiscounted.average import AverageReward


def check_against_brute_force(seed, scale, solver):
    unscaled = cyclic_mdp(seed)
    best = as_gain(best_nearly_undiscounted(unscaled))
    solution = dc.average_reward_program(cyclic_mdp(seed, scale)).solve(solver)
    assert solution.gain / scale == pytest.approx(best, abs=solution.residual / scale + 1e-14)
    assert as_gain(nearly_undiscounted(unscaled, solution.policy)) == pytest.approx(best)
    assert solution.gap <= 1e-9 * scale


@settings(max_examples=100)
@given(seeds, st.sampled_from(SCALES))
def test_gain_and_policy_equal_brute_force(seed, scale):
    check_against_brute_force(seed, scale, "auto")


@given(seeds, st.sampled_from(SCALES), st.sampled_from(SOLVERS))
def test_conic_solvers_agree(seed, scale, solver):
    check_against_brute_force(seed, scale, solver)


@given(seeds)
def test_the_problem_holds_an_optimal_flow_and_its_multipliers(seed):
    program = dc.average_reward_program(cyclic_mdp(seed))
    solution = program.solve()
    assert_optimality_conditions(program.problem)
    assert program.problem.solve("HIGHS") == pytest.approx(solution.objective)


@given(seeds)
def test_bias_is_the_second_term_of_the_discounted_values(seed):
    mdp = cyclic_mdp(seed)
    solution = dc.average_reward_program(mdp).solve()
    values = nearly_undiscounted(mdp, solution.policy)
    bias = [v - (v * LEAK).limit_denominator(10**6) / LEAK for v in values]
    assert solution.bias == pytest.approx(np.array(bias, dtype=float), abs=1e-8)


def test_each_state_gains_what_the_best_class_in_its_reach_does():
    mdp = drawn_mdp(
        fork=[("poor", 100), ("day", -100)],
        poor=[("poor", 1)],
        day=[("night", 5)],
        night=[("day", 0)],
    )
    solution = dc.average_reward_program(mdp).solve()
    assert solution.to_frame()["gain"].tolist() == pytest.approx([2.5, 1, 2.5, 2.5, 0])
    assert solution.occupancy.sum(axis=1) == pytest.approx([0, 0.2, 0.3, 0.3, 0.2])


def test_a_long_period_is_averaged():
    n = 3000
    ring = sparse.eye_array(n, k=1) + sparse.eye_array(n, k=1 - n)
    solution = dc.average_reward_program(dc.MDP(ring, np.arange(n), 1, np.eye(1, n)[0])).solve()
    assert solution.gain == pytest.approx(np.full(n, (n - 1) / 2))
    assert solution.occupancy == pytest.approx(np.full((n, 1), 1 / n))


def test_classes_joined_by_a_rare_step_share_one_gain():
    def solved(rate):
        mdp = dc.MDP([[[1 - rate, rate]], [[3 * rate, 1 - 3 * rate]]], [0, 1], 1)
        return dc.average_reward_program(mdp).solve()

    assert solved(1e-8).gain == pytest.approx([0.25, 0.25])
    assert solved(1e-200).gain == pytest.approx([0.25, 0.25], rel=1e-14)


def test_a_grid_with_many_wells_equals_the_plain_lp():
    grid = dc.domains.gridworld("\n".join(["." * 26] * 26))
    mdp = grid.with_rewards(np.random.default_rng(0).random(grid.shape))
    program = dc.average_reward_program(mdp)
    solution = program.solve()
    assert solution.objective == pytest.approx(program.problem.solve("CLARABEL"))
    assert (solution.occupancy * mdp.rewards).sum() == pytest.approx(solution.objective)


def test_wells_that_tie_are_not_told_apart_by_their_rounding(monkeypatch):
    # On a ring with tolls of 0.1 to 0.3, stay or drive on.
    rng, (place, action, slip) = np.random.default_rng(1), np.indices((1000, 2, 2)).reshape(3, -1)
    entered, tolls = (place + action * (1 + slip)) % 1000, 0.1 * rng.integers(1, 4, 1000)
    columns = 2 * place + action, entered, rng.dirichlet([3, 1], 1000)[place, slip], -tolls[entered]
    ring, rounds = dc.MDP.from_outcomes(*columns, shape=(1000, 2), discount=1), []
    monkeypatch.setattr(gains, "tick", lambda *_: rounds.append(1))
    found = AverageReward(ring).respond(0.0, None, None)
    assert found.gain == pytest.approx(np.full(1000, -0.1), rel=1e-13)
    assert len(rounds) < 20


def test_a_random_graph_meets_its_bellman_equation():
    mdp = dc.domains.garnet(1500, 3)
    solution = dc.average_reward_program(mdp).solve()
    q = mdp.rewards + (mdp.transitions @ solution.bias).reshape(mdp.shape)
    assert q.max(axis=1) == pytest.approx(solution.gain + solution.bias, abs=1e-8)


def test_a_limit_on_the_share_of_time_is_priced():
    mdp = dc.MDP([[[1, 0], [0, 1]], [[1, 0], [0, 1]]], [0, 3], 1)
    program = dc.average_reward_program(mdp)
    solution = program.subject_to(program.variable[1].sum() <= 0.25).solve()
    assert solution.objective == pytest.approx(0.75)
    assert solution.prices == pytest.approx([3])
    assert solution.gap < 1e-6


def test_an_optimum_that_needs_memory_is_refused():
    mdp = drawn_mdp(work=[("work", 1), ("out", 0)]).with_start([1, 0])
    program = dc.average_reward_program(mdp)
    with pytest.raises(dc.SolverError, match="without memory"):
        program.subject_to(program.variable[0, 0] <= 0.5).solve()
