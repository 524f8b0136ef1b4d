import gymnasium
import numpy as np
import pytest

import dualcat as dc


class TableEnv(gymnasium.Env):
    def __init__(self, table):
        self.P = table


def value_iteration(env, discount, steps):
    """Values straight from the environment's table, in which termination stops the sum."""
    table = env.unwrapped.P
    values = np.zeros(len(table))
    for _ in range(steps):
        values = np.array(
            [
                max(
                    sum(p * (r + discount * values[t] * (not ends)) for p, t, r, ends in outcomes)
                    for outcomes in table[state].values()
                )
                for state in range(len(table))
            ]
        )
    return values


@pytest.mark.parametrize(("name", "value"), [("Taxi-v4", 6.327), ("CliffWalking-v1", -12.248)])
def test_termination_on_a_live_state_ends_the_return(name, value):
    mdp = dc.from_gymnasium(name, discount=0.99)
    assert mdp.states[-1] == "terminal"
    assert dc.solve(mdp).objective == pytest.approx(value, abs=5e-4)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("FrozenLake-v1", {"map_name": "8x8"}),
        ("CliffWalking-v1", {"is_slippery": True}),
        ("Taxi-v4", {"is_rainy": True}),
    ],
)
def test_values_and_start_are_the_environments(name, options):
    env = gymnasium.make(name, **options)
    expected = value_iteration(env, 0.6, 60)
    solution = dc.solve(dc.from_gymnasium(name, discount=0.6, **options), tolerance=1e-9)
    np.testing.assert_allclose(solution.values[: len(expected)], expected, atol=1e-7)
    assert solution.objective == pytest.approx(env.unwrapped.initial_state_distrib @ expected)


@pytest.mark.parametrize(
    ("size", "steps", "chance"),
    [("4x4", 100, 0.744190), ("4x4", 3000, 14 / 17), ("8x8", 200, 0.913220)],
)
def test_frozen_lake_keeps_its_holes_and_its_chance_of_success(size, steps, chance):
    mdp = dc.from_gymnasium("FrozenLake-v1", discount=1, map_name=size)
    assert mdp.states == range(int(size[0]) ** 2)
    values = np.zeros(mdp.n_states)
    for _ in range(steps):
        values = (mdp.rewards + (mdp.transitions @ values).reshape(mdp.shape)).max(axis=1)
    assert mdp.start @ values == pytest.approx(chance, abs=1e-6)


def test_a_repeated_successor_keeps_both_rewards():
    mdp = dc.from_gymnasium("CliffWalking-v1", discount=0.9, is_slippery=True)
    start, up = 36, 0
    assert mdp.transitions[start * 4 + up, start] == pytest.approx(2 / 3)
    assert mdp.reward_variances[start, up] == pytest.approx(np.var([-1, -1, -100]))


def test_a_table_with_repeats_that_ends_on_a_live_state():
    table = {
        0: {
            0: [(0.25, 0, -1, False), (0.25, 0, -20, False), (0.5, 1, -1, False)],
            1: [(1.0, 0, -3, False)],
        },
        1: {0: [(0.5, 0, 10, True), (0.5, 1, -1, False)], 1: [(1.0, 0, -1, False)]},
    }
    mdp = dc.from_gymnasium(TableEnv(table), discount=0.9)
    assert mdp.transitions.toarray().reshape(3, 2, 3).tolist() == [
        [[0.5, 0.5, 0], [1, 0, 0]],
        [[0, 0.5, 0.5], [1, 0, 0]],
        [[0, 0, 1], [0, 0, 1]],
    ]
    assert mdp.rewards.tolist() == [[-5.75, -3], [4.5, -1], [0, 0]]
    np.testing.assert_allclose(dc.solve(mdp).values, [-455 / 121, 90 / 11, 0], atol=1e-9)


def test_our_own_environment_needs_no_import():
    assert dc.from_gymnasium("dualcat/Gridworld-v0", discount=0.9).n_actions == 4


def test_labels_missing_actions_and_empty_states():
    table = {"b": {"go": [(1.0, "end", 2, True)]}, "a": {"wait": [(1.0, "b", 0, False)]}, "end": {}}
    mdp = dc.from_gymnasium(TableEnv(table), discount=0.5, start=[0, 1, 0])
    assert (mdp.states, mdp.actions) == (("b", "a", "end"), ("go", "wait"))
    assert mdp.allowed.tolist() == [[True, False], [False, True], [True, True]]
    assert dc.solve(mdp).objective == pytest.approx(1)


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        ("Taxi-v4", {"fickle_passenger": True}, "fickle_passenger"),
        ("CartPole-v1", {}, "no transition table"),
        ("FrozenLak-v1", {}, "FrozenLake"),
        ("FrozenLake-v1", {"map_name": "9x9"}, "9x9"),
        ("FrozenLake-v1", {"slippery": True}, "slippery"),
        ("FrozenLake-v1", {"is_slippery": "no"}, "true or false"),
        ("this:FrozenLake-v1", {}, "names a module"),
        (TableEnv([[[(1.0, 0, 0, False)]]]), {"size": 3}, "only with an id"),
        (TableEnv([[[(1.0, 7, 0, False)]]]), {}, "state 0, action 0"),
        (gymnasium.wrappers.TransformReward(gymnasium.make("Taxi-v4"), abs), {}, "TransformReward"),
    ],
)
def test_what_the_table_cannot_say_is_refused(env, options, message):
    with pytest.raises(dc.ModelError, match=message):
        dc.from_gymnasium(env, discount=0.9, **options)
