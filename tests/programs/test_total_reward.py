import cvxpy as cp
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from reference import dense, seeds
from scipy import sparse
from scipy.sparse import linalg
from undiscounted import (
    SCALES,
    SOLVERS,
    as_total,
    assert_optimality_conditions,
    best_nearly_undiscounted,
    cyclic_mdp,
    drawn_mdp,
    nearly_undiscounted,
)

import dualcat as dc
from dualcat import chance_program
from dualcat.domains.grid import Grid
from dualcat.solvers.criteria.undiscounted.total import TotalReward


def check_against_brute_force(seed, scale, solver):
    unscaled, mdp = cyclic_mdp(seed), cyclic_mdp(seed, scale)
    best = as_total(best_nearly_undiscounted(unscaled))
    if (best == np.inf).any():
        with pytest.raises(dc.ModelError, match="unbounded"):
            dc.total_reward_program(mdp)
        return None
    program = dc.total_reward_program(mdp)
    solution = program.solve(solver)
    assert solution.values / scale == pytest.approx(best, abs=solution.residual / scale + 1e-14)
    assert as_total(nearly_undiscounted(unscaled, solution.policy)) == pytest.approx(best)
    assert solution.gap <= 1e-9 * scale
    return program, solution


@settings(max_examples=150)
@example(1069, 1.0)
@given(seeds, st.sampled_from(SCALES))
def test_values_and_policy_equal_brute_force(seed, scale):
    check_against_brute_force(seed, scale, "auto")


@given(seeds, st.sampled_from(SCALES), st.sampled_from(SOLVERS))
def test_conic_solvers_agree(seed, scale, solver):
    check_against_brute_force(seed, scale, solver)


@given(seeds)
def test_the_problem_holds_an_optimal_flow_and_its_multipliers(seed):
    if solved := check_against_brute_force(seed, 1.0, "auto"):
        program, solution = solved
        assert program.problem.value == pytest.approx(solution.objective)
        assert program.problem.solve("HIGHS") == pytest.approx(solution.objective)
        if (finite := np.isfinite(solution.values)).any():
            # An infinite objective has no Lagrangian to check.
            program = dc.total_reward_program(program.mdp.with_start(finite / finite.sum()))
            program.solve()
            assert_optimality_conditions(program.problem)


def test_the_four_by_three_world_of_russell_and_norvig():
    grid = Grid("...G\n.#.x\n....", 1.0, 0.0, ends="Gx").mdp
    moved, paid = dense(grid), np.where(grid.mask(["terminal"]), 0, -0.04)
    paid[grid.mask([(0, 3)])], paid[grid.mask([(1, 3)])] = 1, -1
    sideways = np.roll(moved, 1, axis=1) + np.roll(moved, -1, axis=1)
    solution = dc.total_reward_program(dc.MDP(0.8 * moved + 0.1 * sideways, paid, 1)).solve()
    printed = [0.812, 0.868, 0.918, 1, 0.762, 0.660, -1, 0.705, 0.655, 0.611, 0.388, 0]
    assert solution.values == pytest.approx(printed, abs=5e-4)


@pytest.mark.parametrize("solver", ["auto", *SOLVERS])
def test_frozen_lake_is_crossed_14_times_in_17(solver):
    lake = dc.from_gymnasium("FrozenLake-v1", discount=0.9)
    solution = dc.total_reward_program(lake).solve(solver)
    assert solution.objective == pytest.approx(14 / 17, abs=1e-12)
    goal = lake.mask([15])
    assert dc.reach_probability(lake, solution.policy, goal, 3000) == pytest.approx(14 / 17)


def test_on_firm_ice_the_policy_walks_to_the_goal_though_every_safe_action_ties():
    lake = dc.from_gymnasium("FrozenLake-v1", discount=1, map_name="8x8", is_slippery=False)
    policy = dc.total_reward_program(lake).solve().policy
    assert dc.reach_probability(lake, policy, lake.mask([63]), 64) == 1


@pytest.mark.parametrize("back", [1, -0.999999, 1e-300])
def test_an_earning_cycle_is_named(back):
    mdp = drawn_mdp(porch=[("hall", 9)], hall=[("den", 1), ("out", 0)], den=[("hall", back)])
    with pytest.raises(dc.ModelError, match=r"total reward is unbounded.*state '(hall|den)'"):
        dc.total_reward_program(mdp)


def test_a_model_that_never_ends_is_unbounded():
    with pytest.raises(dc.ModelError, match="unbounded"):
        dc.total_reward_program(dc.domains.garnet(3, 2))


@pytest.mark.parametrize(
    ("back", "toll", "total"), [(-1, -5, 0.5), (-1, 3, 3), (-1.000001, -5, -5), (-2, 0, 0)]
)
def test_a_cycle_of_both_signs_is_worth_its_mean_partial_sum_if_it_balances(back, toll, total):
    mdp = drawn_mdp(hall=[("den", 1), ("out", toll)], den=[("hall", back)])
    assert dc.total_reward_program(mdp).solve().values[0] == pytest.approx(total)


def test_a_huge_penalty_does_not_hide_a_small_loss():
    mdp = drawn_mdp(a=[("b", 1), ("c", 0), ("out", -5)], b=[("a", -1.0001)], c=[("a", -1e9)])
    assert dc.total_reward_program(mdp).solve().values[0] == pytest.approx(-5)


def test_rewards_that_cancel_but_for_rounding_earn_nothing():
    cycle = drawn_mdp(a=[("b", 0.1), ("out", 2)], b=[("c", 0.2)], c=[("a", -0.3)])
    assert dc.total_reward_program(cycle).solve().values[0] == pytest.approx(2)
    bet = dc.MDP.from_outcomes([0, 0], [0, 0], [0.7, 0.3], [-3.0, 7.0], shape=(1, 1), discount=1)
    assert bet.rewards[0, 0] > 0
    assert dc.total_reward_program(bet).solve().objective == 0


def test_a_trap_is_worth_minus_infinity_and_spoils_nothing_else():
    mdp = drawn_mdp(door=[("trap", 100), ("out", -1)], trap=[("trap", -2), ("trap", -1)])
    solution = dc.total_reward_program(mdp.with_start([1, 0, 0])).solve()
    assert solution.objective == -1
    assert solution.to_frame()["value"].tolist() == [-1, -np.inf, 0]
    assert solution.actions[:2].tolist() == [1, 1]
    assert dc.total_reward_program(mdp).solve().objective == -np.inf


def test_a_rare_exit_is_waited_for():
    mdp = dc.MDP([[[1 - 1e-13, 1e-13]], [[0, 1]]], [-1, 0], 1, [1, 0])
    assert dc.total_reward_program(mdp).solve().objective == pytest.approx(-1e13, rel=1e-9)


def test_a_fair_walk_ends_at_the_top_in_proportion_to_its_start():
    n = 1500
    walk = sparse.diags_array([0.5, 0.5], offsets=[-1, 1], shape=(n, n)).tolil()
    walk[0, 0] = walk[-1, -1] = 0.5
    mdp = dc.MDP(walk.tocsr(), np.zeros(n), 1)
    solution = chance_program(mdp, reach=mdp.mask([n - 1]), avoid=mdp.mask([0])).solve()
    assert np.abs(solution.values - np.linspace(0, 1, n)).max() <= solution.residual <= 1e-6


def test_the_proof_survives_a_room_in_which_a_policy_can_dawdle_for_ages():
    room = ["S" + "." * 29, *["." * 30] * 28]
    grid = Grid("\n".join([*room, "x" * 14 + ".." + "x" * 14, "." * 29 + "G"]), 1.0)
    program = chance_program(grid.mdp, reach=grid.mask("G"), avoid=grid.mask("x"))
    solution = program.solve()
    simulated = dc.reach_probability(program.mdp, solution.policy, grid.mask("G"), 5000)
    longest = chance_program(grid.mdp, reach=grid.mask("G"), avoid=grid.mask("x"), horizon=5000)
    assert simulated == pytest.approx(solution.objective, abs=1e-9)
    assert longest.solve().objective <= solution.objective + solution.gap


def test_a_large_random_graph_meets_its_bellman_equation():
    graph = dc.domains.garnet(1500, 3)
    ends = sparse.csr_array(([1.0] * 3, ([0, 1, 2], [0] * 3)), (3, 1500))
    costs = np.vstack([np.zeros(3), -graph.rewards[1:]])
    mdp = dc.MDP(sparse.vstack([ends, graph.transitions[3:]]), costs, 1)
    solution = dc.total_reward_program(mdp).solve()
    taken = np.flatnonzero(solution.policy)[1:]
    system = sparse.eye_array(1499) - mdp.transitions[taken][:, 1:]
    own = np.append(0, linalg.spsolve(system.tocsc(), costs.flat[taken]))
    best = (costs + (mdp.transitions @ own).reshape(mdp.shape)).max(axis=1)
    assert solution.values == pytest.approx(own)
    assert best == pytest.approx(own)
    assert (solution.occupancy * costs).sum() == pytest.approx(solution.objective)


def test_the_best_chance_of_avoiding_counts_staying_away_for_ever():
    lake = dc.from_gymnasium("FrozenLake-v1", discount=1)
    holes = lake.mask([5, 7, 11, 12])
    safest = chance_program(lake, avoid=holes).solve()
    assert safest.objective == 1
    assert dc.reach_probability(lake, safest.policy, holes, 500) == 0
    crossing = chance_program(lake, reach=lake.mask([15]), avoid=holes).solve()
    assert crossing.values[[0, 5, 15]] == pytest.approx([14 / 17, 0, 1])


@pytest.mark.parametrize(
    ("sets", "message"),
    [
        ({}, "give the states"),
        ({"reach": [2]}, "not a list of indices"),
        ({"reach": [1]}, "mask"),
        ({"reach": [0, 1], "avoid": [0, 1]}, "'out' is in both"),
    ],
)
def test_bad_sets_are_refused(sets, message):
    with pytest.raises(dc.ModelError, match=message):
        chance_program(drawn_mdp(hall=[("out", 0)]), **sets)


def test_a_limit_on_the_expected_steps_is_priced():
    lake = dc.from_gymnasium("FrozenLake-v1", discount=1)
    tiring = lake.rewards - 1e-3 * ~lake.mask([5, 7, 11, 12, 15])[:, None]
    program = dc.total_reward_program(lake.with_rewards(tiring))

    def within(steps):
        return program.subject_to(cp.sum(program.variable) <= steps)

    solution = within(30).solve()
    optimum, more = within(30).problem.solve("HIGHS"), within(30.001).problem.solve("HIGHS")
    assert solution.occupancy.sum() == pytest.approx(30)
    assert solution.objective == pytest.approx(optimum)
    assert solution.prices[0] == pytest.approx((more - optimum) / 0.001)
    assert solution.gap < 1e-6


def test_a_fair_game_is_proved_though_every_stake_ties():
    top, shape = 500, (501, 2)
    capital, bold = np.indices(shape).reshape(2, -1)
    stakes = np.minimum(np.minimum(capital, top - capital), np.where(bold, top, 1))
    pairs, successors = (
        np.tile(np.arange(len(stakes)), 2),
        np.r_[capital + stakes, capital - stakes],
    )
    game = dc.MDP(
        sparse.csr_array((np.full(len(pairs), 0.5), (pairs, successors))), np.zeros(shape), 1
    )
    solution = chance_program(game, reach=game.mask([top])).solve()
    assert np.abs(solution.values - np.arange(top + 1) / top).max() <= solution.residual <= 1e-7


def test_a_price_that_makes_waiting_earn_proves_nothing():
    model = TotalReward(drawn_mdp(a=[("a", -1), ("out", 0)]), np.zeros(2))
    with pytest.raises(dc.SolverError, match="without bound"):
        model.respond(0.0, None, np.array([[-1.001, 0], [0, 0]]))


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_constraint_that_forces_waiting_keeps_its_proof(solver):
    program = dc.total_reward_program(drawn_mdp(a=[("a", -1), ("out", 0)]).with_start([1, 0]))
    solution = program.subject_to(program.variable[0, 0] >= 1000).solve(solver)
    assert solution.objective == pytest.approx(-1000)
    assert solution.gap <= 1e-3


def test_visits_on_a_large_grid_are_an_optimal_flow():
    text = "\n".join(["S" + "." * 29, *["." * 30] * 28, "." * 29 + "G"])
    program = dc.total_reward_program(Grid(text, rewards={".": -1}).mdp)
    program.solve()
    assert_optimality_conditions(program.problem)


def test_no_lp_is_posed_in_which_flow_circles_on_a_loop_that_the_limits_shut(tmp_path):
    mdp = drawn_mdp(door=[("loop", 0), ("out", 0)], loop=[("loop", 1), ("out", 0)])
    mdp, entering, circling = mdp.with_start([1, 0, 0]), np.zeros((3, 2)), np.zeros((3, 2))
    entering[0, 0] = circling[1, 0] = 1

    def program(entries):
        return dc.total_reward_program(mdp, [dc.Budget(entering, entries), dc.Budget(circling, 5)])

    assert program(1).problem.solve("HIGHS") == pytest.approx(5)
    for use in (lambda shut: shut.problem, lambda shut: shut.write(tmp_path / "shut.lp")):
        with pytest.raises(dc.SolverError, match="forbid"):
            use(program(0))
