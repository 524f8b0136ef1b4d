import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import dualcat as dc
from dualcat.domains import TabularEnv
from dualcat.evaluation.memory.controller import as_controller

CLIFF = "CliffWalking-v1"
# One state. The first action pays 1, and the second 0.
BANDIT = dc.MDP(np.ones((1, 2, 1)), [[1, 0]], 0.5, states=["only"], actions=["paid", "free"])


@pytest.mark.parametrize(
    "form",
    [
        lambda found: found,
        lambda found: found.policy,
        lambda found: found.policy[:-1].argmax(axis=1),
        lambda found: pd.Series(found.policy[:-1].argmax(axis=1)).rename_axis("state")[::-1],
        lambda found: lambda seen: found.policy[seen],
        lambda found: lambda seen: found.policy[seen].argmax(),
        lambda found: np.array([found.policy] * 13),
        lambda found: dc.gpi(dc.Library.from_tasks([found.mdp]), found.mdp),
    ],
)
def test_every_form_walks_along_the_cliff_in_thirteen_steps(form):
    run = dc.simulate(CLIFF, form(dc.solve(dc.from_gymnasium(CLIFF, 0.9))), 2, 0.9)
    assert [run.low, run.mean, run.high] == pytest.approx([-(1 - 0.9**13) / 0.1] * 3)
    assert (run.lengths.tolist(), run.truncated) == ([13, 13], 0)


def test_a_cut_costs_what_the_model_over_that_horizon_says():
    mdp = dc.from_gymnasium("FrozenLake-v1", 0.99)
    found = dc.solve(mdp)
    run = dc.simulate("FrozenLake-v1", found, 1500, 0.99, max_steps=30)
    exact = dc.return_distribution(mdp, found, horizon=30).mean
    assert stats.ttest_1samp(run.returns, exact).pvalue > 0.001
    assert run.high < found.expected_return
    ended = dc.reach_probability(mdp, found, mdp.mask([5, 7, 11, 12, 15]), 30)
    assert stats.binomtest(run.truncated, 1500, 1 - ended).pvalue > 0.01
    assert (run.low, run.high) == pytest.approx(
        stats.ttest_1samp(run.returns, 0).confidence_interval()
    )


@pytest.mark.parametrize("policy", [[[0.3, 0.7]], lambda seen: [0.3, 0.7]])
def test_random_actions_are_seeded_and_have_their_chances(policy):
    def run(episodes, seed):
        return dc.simulate(TabularEnv(BANDIT), policy, episodes, 1, seed, max_steps=20)

    first = run(100, 0)
    assert stats.binomtest(int(first.returns.sum()), 2000, 0.3).pvalue > 0.01
    assert first.truncated == 100
    assert run(10, 0).returns.tolist() == first.returns[:10].tolist()
    assert run(10, 1).returns.tolist() not in (first.returns[k : k + 10].tolist() for k in (0, 1))


def test_the_time_limit_is_lifted_for_the_run_alone():
    env = gym.wrappers.RecordEpisodeStatistics(gym.wrappers.TimeLimit(TabularEnv(BANDIT), 2))
    assert dc.simulate(env, [0], 2, 0.5).mean == pytest.approx(2, abs=1e-8)
    assert dc.simulate(env, [0], 2, 0.5, max_steps=3).mean == 1.75
    env.reset()
    assert [env.step(0)[3] for _ in range(2)] == [False, True]


def test_any_other_cut_is_refused_unless_it_was_asked_for():
    class Hasty(gym.Wrapper):
        def step(self, action):
            seen, reward, terminated, _, info = self.env.step(action)
            return seen, reward, terminated, True, info

    with pytest.raises(dc.ModelError, match=r"cut off after 1 steps.*max_steps=1 "):
        dc.simulate(Hasty(TabularEnv(BANDIT)), [0], 2, 0.5)
    assert dc.simulate(Hasty(TabularEnv(BANDIT)), [0], 2, 0.5, max_steps=1).mean == 1


def test_an_endless_episode_stops_where_the_discount_leaves_nothing():
    run = dc.simulate(TabularEnv(BANDIT), dc.solve(BANDIT), 1, 0.5)
    assert run.mean == pytest.approx(2, abs=1e-8)
    assert run.to_frame()["truncated"].item()
    assert np.isnan(run.low)


def test_a_time_dependent_policy_follows_its_clock_to_its_horizon():
    run = dc.simulate(TabularEnv(BANDIT), [[[0, 1]], [[1, 0]], [[1, 0]]], 2, 0.5)
    assert run.returns.tolist() == [0.75, 0.75]


def test_a_controller_keeps_its_first_draw_for_the_whole_episode():
    always = [as_controller(BANDIT, [action]) for action in (0, 1)]
    mixed = dc.Controller.drawn_from(always, np.array([0.25, 0.75]))
    run = dc.simulate(TabularEnv(BANDIT), mixed, 400, 1, max_steps=5)
    assert set(run.returns) == {0, 5}
    assert stats.binomtest(int((run.returns == 5).sum()), 400, 0.25).pvalue > 0.001


@pytest.mark.parametrize("name", [CLIFF, "FrozenLake-v1"])
def test_a_bare_controller_runs_as_its_table_with_or_without_a_terminal_state(name):
    found = dc.solve(dc.from_gymnasium(name, 0.9))
    runs = (dc.simulate(name, each, 20, 0.9) for each in (found, as_controller(found.mdp, found)))
    np.testing.assert_array_equal(*(run.returns for run in runs))


def test_a_function_may_act_in_any_spaces():
    run = dc.simulate("Pendulum-v1", lambda seen: -seen[2:], 2, 1, max_steps=200)
    assert (run.lengths.tolist(), run.truncated) == ([200, 200], 2)


@pytest.mark.parametrize(
    ("env", "policy", "message"),
    [
        (CLIFF, lambda seen: 4, "returned 4, which is neither"),
        (CLIFF, lambda seen: [0.5] * 4, "neither"),
        (CLIFF, [0] * 47, "has shape"),
        (CLIFF, dc.solve(BANDIT), "has the action 'paid'"),
        (CLIFF, dc.solve(dc.from_gymnasium("FrozenLake-v1", 0.9)), "36 is no state"),
        ("Blackjack-v1", [0] * 704, "pass its model as mdp="),
        (BANDIT, [0], "TabularEnv"),
    ],
)
def test_a_policy_that_does_not_fit_is_refused(env, policy, message):
    with pytest.raises(dc.ModelError, match=message):
        dc.simulate(env, policy, 1, 0.9)


def test_the_solution_of_a_larger_map_is_refused():
    found = dc.solve(dc.from_gymnasium("FrozenLake8x8-v1", 0.9))
    with pytest.raises(dc.ModelError, match="has the state 16"):
        dc.simulate("FrozenLake-v1", found, 1, 0.9)
