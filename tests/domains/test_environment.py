import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from hypothesis import given
from reference import random_mdp, seeds

import dualcat as dc
from dualcat.domains.environment import TabularEnv
from dualcat.domains.layout import Layout


def test_the_registered_gridworld_passes_gymnasiums_checks():
    check_env(gymnasium.make("dualcat/Gridworld-v0").unwrapped)


def test_any_model_passes_gymnasiums_checks():
    check_env(TabularEnv(dc.domains.garnet(6, 3)), skip_render_check=True)


@given(seeds)
def test_the_table_holds_the_model(seed):
    mdp = random_mdp(seed, outcome_rewards=True)
    read = dc.from_gymnasium(TabularEnv(mdp), mdp.discount)
    np.testing.assert_allclose(dc.solve(read).values, dc.solve(mdp).values, rtol=1e-5, atol=1e-9)


def test_an_episode_ends_on_entering_the_goal():
    env = gymnasium.make("dualcat/Gridworld-v0", text="SxG", slip=0, render_mode="ansi")
    env.reset(seed=0)
    assert env.step(1)[:3] == (1, -0.8, False)
    assert env.render() == "S@G"
    *step, info = env.step(1)
    assert step == [2, 10.0, True, False]
    assert info["features"].tolist() == [0, 0, 1, 0]


def test_steps_follow_the_probabilities():
    env = TabularEnv(dc.domains.gridworld("...\n.S.\n...", slip=0.3))
    env.reset(seed=0)
    entered = [(env.reset(), env.step(1)[0])[1] for _ in range(3000)]
    expected = [0, 0.1, 0, 0.1, 0, 0.7, 0, 0.1, 0]
    np.testing.assert_allclose(np.bincount(entered, minlength=9) / 3000, expected, atol=0.03)


def test_a_forbidden_action_is_masked_and_acts_as_an_allowed_one():
    env = TabularEnv(dc.MDP(np.ones((1, 3, 1)), [[-np.inf, -1, -2]], 0.9))
    check_env(env, skip_render_check=True)
    assert env.reset()[1]["action_mask"].tolist() == [0, 1, 1]
    steps = [env.step(action) for action in range(3)]
    assert [(step[1], step[4]["action"]) for step in steps] == [(-1, 1), (-1, 1), (-2, 2)]
    with pytest.raises(dc.ModelError, match="not in Discrete"):
        env.step(3)


def test_only_a_model_labelled_as_a_grid_has_a_layout():
    assert Layout.of(dc.domains.gridworld("S#\n.G")).states.tolist() == [[0, -1], [1, 2]]
    assert Layout.of(dc.domains.garnet(4, 4)) is None
