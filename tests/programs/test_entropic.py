import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from paths import layered_mdp, paths, schedules, utility
from reference import random_mdp, random_policy, seeds
from undiscounted import SOLVERS

import dualcat as dc
from dualcat.evaluation.utility import action_utilities

betas = st.sampled_from([-7.0, -0.8, -0.003, 0.0, 0.3, 4.0])
discounts = st.sampled_from([0.0, 0.6, 1.0])


def coin(stake, discount=1.0):
    """One state: action 0 wins or loses the stake, and action 1 loses a tenth of it."""
    outcomes = [0, 0, 1], [0, 0, 0], [0.5, 0.5, 1], [stake, -stake, -stake / 10]
    return dc.MDP.from_outcomes(*outcomes, shape=(1, 2), discount=discount)


@given(seeds, betas, discounts)
def test_a_policy_has_the_utility_of_its_paths(seed, beta, discount):
    mdp = random_mdp(seed, 3, 2, discount, outcome_rewards=True)
    schedule = np.stack([random_policy(mdp, seed + step) for step in range(3)])
    solution = dc.entropic_program(mdp, beta, 3, schedule).solve()
    lotteries = [paths(mdp, schedule, state) for state in range(3)]
    assert solution.values[0] == pytest.approx([utility(*each, beta) for each in lotteries])
    chances = np.concatenate([p * each[0] for p, each in zip(mdp.start, lotteries, strict=True)])
    returns = np.concatenate([each[1] for each in lotteries])
    assert solution.objective == pytest.approx(utility(chances, returns, beta))
    for state, action in np.argwhere(mdp.allowed):
        expected = utility(*paths(mdp, schedule[1:], state, action), beta * discount)
        assert solution.q[1, state, action] == pytest.approx(expected)


@settings(max_examples=15)
@given(seeds, betas, discounts)
def test_the_optimum_is_the_best_of_all_markov_policies(seed, beta, discount):
    mdp = random_mdp(seed, 2, 2, discount, outcome_rewards=True)
    solution = dc.entropic_program(mdp, beta, 3).solve()
    for state in range(2):
        best = max(utility(*paths(mdp, each, state), beta) for each in schedules(mdp, 3))
        assert solution.values[0, state] == pytest.approx(best)
        assert utility(*paths(mdp, solution.policy, state), beta) == pytest.approx(best)
    assert 0 <= solution.gap <= solution.residual < 1e-11


@pytest.mark.parametrize("beta", [-50.0, 50.0])
def test_large_returns_do_not_overflow(beta):
    gamble = dc.entropic_program(coin(10.0), beta, 500, [0]).solve()
    assert gamble.objective == pytest.approx(500 * (np.sign(beta) * 10 + np.log(0.5) / beta))
    best = dc.entropic_program(coin(10.0), beta, 500).solve()
    assert best.objective == pytest.approx(max(-500, gamble.objective))


@pytest.mark.parametrize("beta", [-1e-3, -1e-8, -1e-14, 1e-14, 1e-300])
def test_the_utility_keeps_its_digits_near_zero(beta):
    # log cosh(β)/β, by its series.
    expected = beta / 2 - beta**3 / 12 + beta**5 / 45
    found = dc.entropic_program(coin(1.0), beta, 1, [0]).solve().objective
    assert found == pytest.approx(expected, rel=1e-12, abs=1e-100)


def test_late_steps_of_a_long_horizon_are_risk_neutral():
    solution = dc.entropic_program(coin(1.0, 0.5), -50, 2000).solve()
    assert solution.policy[0, 0, 1] == 1
    assert (solution.policy[10:, 0, 0] == 1).all()
    assert solution.values[60:] == pytest.approx(0, abs=1e-15)


@pytest.mark.parametrize("beta", [-0.4, 0.0, 0.3])
@pytest.mark.parametrize("fixed", [False, True])
def test_cvxpy_solves_the_posed_lp_to_what_induction_shows(beta, fixed):
    mdp = random_mdp(5, 4, 3, 0.8, outcome_rewards=True)
    program = dc.entropic_program(mdp, beta, 4, random_policy(mdp, 0) if fixed else None)
    solution = program.solve()
    shown, duals = program.variable.value.copy(), program.problem.constraints[0].dual_value.copy()
    program.problem.solve(solver="HIGHS")
    assert program.variable.value == pytest.approx(shown)
    assert program.problem.constraints[0].dual_value == pytest.approx(duals, abs=1e-7)
    for solver in SOLVERS:
        assert program.solve(solver).values == pytest.approx(solution.values)


def test_a_conic_solver_handles_late_steps_and_admits_defeat_on_large_returns():
    mdp = random_mdp(3, 4, 3, 0.5, outcome_rewards=True)
    program = dc.entropic_program(mdp, -1, 80)
    assert program.solve("CLARABEL").values == pytest.approx(program.solve().values)
    with pytest.raises(dc.SolverError, match="ill-conditioned"):
        dc.entropic_program(mdp.with_discount(1), -50, 80).solve("CLARABEL")
    program = dc.entropic_program(coin(100.0), -50, 3)
    program.variable  # noqa: B018
    assert program.solve().objective == -30
    with pytest.raises(dc.ModelError, match="overflows"):
        program.problem  # noqa: B018


def test_an_added_constraint_voids_the_proof_only_where_it_binds():
    program = dc.entropic_program(coin(1.0), -1, 2)
    loose = program.subject_to(program.variable <= 9).solve()
    assert loose.objective == pytest.approx(-0.2)
    assert loose.gap < 1e-12
    assert program.subject_to(program.variable <= 1).solve().gap is None
    assert program.variable.value == pytest.approx(1)


@given(seeds, betas)
def test_endless_utilities_match_the_paths_of_an_absorbed_model(seed, beta):
    mdp = layered_mdp(seed)
    policy = random_policy(mdp, seed)
    expected = [utility(*paths(mdp, [policy] * 3, 0, action), beta) for action in range(2)]
    assert action_utilities(mdp, policy, beta)[0] == pytest.approx(expected)


def test_endless_utility_of_a_repeated_coin():
    scales = 2.0 * 0.9 ** np.arange(500)
    found = action_utilities(coin(1.0, 0.9), np.array([[1.0, 0]]), -2.0)[0, 0]
    assert found == pytest.approx(np.log(np.cosh(scales)).sum() / -2, abs=2e-8)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((np.nan, 3), "beta must be a finite number"),
        ((-np.inf, 3), "beta must be a finite number"),
        ((-1, 0), "horizon must be a whole number of at least 1"),
        ((-1, 2.5), "horizon must be a whole number"),
        ((-1, 10**12), "shorten the horizon"),
        ((-1, 3, np.full((2, 1, 2), 0.5)), "covers 2 steps"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(dc.ModelError, match=message):
        dc.entropic_program(coin(1.0), *arguments)


def test_a_solution_shows_its_first_step():
    solution = dc.entropic_program(coin(1.0), -1, 2).solve()
    assert solution.to_frame().iloc[0].tolist() == pytest.approx([-0.2, 1])
    assert "objective" in solution._repr_html_()
