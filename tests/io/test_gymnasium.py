import gymnasium
import numpy as np
import pandas as pd
import pytest
from gymnasium import wrappers
from gymnasium.envs.toy_text import FrozenLakeEnv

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
        ({}, {}, "no states"),
        ({0: 1.0}, {}, r"P\[0\] must be a dict or a list"),
        ({0: {0: 1.0}}, {}, r"P\[0\]\[0\] must be a dict or a list"),
        ({0: {0: (1.0, 0, 0, False)}}, {}, "state 0, action 0"),
    ],
)
def test_what_the_table_cannot_say_is_refused(env, options, message):
    with pytest.raises(dc.ModelError, match=message):
        dc.from_gymnasium(env, discount=0.9, **options)


def lake(**options):
    """Two steps on firm ice, the second of which pays 1."""
    return gymnasium.make("FrozenLake-v1", desc=["SFG"], is_slippery=False, **options)


class Toll:
    def step(self, action):
        seen, paid, *rest = super().step(action)
        return seen, paid - 1, *rest


class HeadStart:
    def reset(self, **options):
        super().reset(**options)
        self.unwrapped.s = 1
        return 1, {}


def mixed(change, base):
    return type(change.__name__, (change, base), {})


def patched(layer, **attributes):
    vars(layer).update(attributes)
    return layer


def tolled_table(env):
    return {
        state: {
            action: [(p, t, r - 1, ends) for p, t, r, ends in row] for action, row in rows.items()
        }
        for state, rows in env.unwrapped.P.items()
    }


CHANGED = {
    "Toll changes step": lambda: mixed(Toll, gymnasium.Wrapper)(lake()),
    "wrapper Toll changes": lambda: wrappers.TimeLimit(
        mixed(Toll, wrappers.TimeLimit)(lake(), 9), 9
    ),
    "the wrapper Toll": lambda: patched(
        mixed(Toll, gymnasium.Wrapper)(lake()), P=lake().unwrapped.P
    ),
    "HeadStart changes reset": lambda: mixed(HeadStart, gymnasium.Wrapper)(lake()),
    "Toll overrides the step of FrozenLakeEnv": mixed(Toll, FrozenLakeEnv),
    "HeadStart overrides the reset": mixed(HeadStart, FrozenLakeEnv),
    "step was replaced on this TimeLimit": lambda: patched(lake(), step=print),
    "reset was replaced on this Frozen": lambda: gymnasium.Wrapper(
        patched(FrozenLakeEnv(), reset=print)
    ),
    "TransformReward": lambda: wrappers.TransformReward(lake(), abs),
    "NormalizeReward": lambda: wrappers.NormalizeReward(lake()),
    "StickyAction": lambda: wrappers.StickyAction(lake(), 0.5),
    "TransformObservation": lambda: wrappers.TransformObservation(lake(), bool, None),
    "FrameStackObservation": lambda: wrappers.FrameStackObservation(lake(), 2),
}


@pytest.mark.parametrize("cause", CHANGED)
def test_whatever_could_make_the_table_untrue_is_named(cause):
    with pytest.raises(dc.ModelError, match=cause):
        dc.from_gymnasium(CHANGED[cause](), 0.9)


def test_wrappers_and_subclasses_that_change_nothing_are_accepted():
    class Named(FrozenLakeEnv):
        def render(self):
            return "a lake"

    recorded = wrappers.RecordEpisodeStatistics(lake(render_mode="ansi_list"))
    for env in (gymnasium.Wrapper(wrappers.Autoreset(recorded)), Named(None, ["SFG"], None, False)):
        assert dc.solve(dc.from_gymnasium(env, 0.9)).objective == pytest.approx(0.9)


def test_a_wrappers_own_table_is_taken():
    env = patched(mixed(Toll, gymnasium.Wrapper)(lake()), P=tolled_table(lake()))
    mdp = dc.from_gymnasium(wrappers.TimeLimit(env, 9), 0.9)
    assert dc.solve(mdp).objective == pytest.approx(-1)
    with pytest.raises(dc.ModelError, match="TransformReward"):
        dc.from_gymnasium(wrappers.TransformReward(env, abs), 0.9)


def test_a_wrapper_with_its_own_table_and_reset_must_give_the_start():
    env = patched(mixed(HeadStart, gymnasium.Wrapper)(lake()), P=tolled_table(lake()))
    with pytest.raises(dc.ModelError, match="pass start="):
        dc.from_gymnasium(env, 0.9)
    env.initial_state_distrib = [0, 1, 0]
    assert dc.from_gymnasium(env, 0.9).start[1] == 1


@pytest.mark.parametrize(
    "start", [[0, 1], {"a": 1}, pd.Series({"a": 1, "b": 0}), pd.Series({"a": 1})]
)
def test_a_bare_table_with_a_start_in_any_form(start):
    table = {"b": [[(1.0, "b", 1.0, True)]], "a": [[(1.0, "b", 2.0, False)]]}
    assert dc.solve(dc.from_gymnasium(table, 0.5, start=start)).objective == pytest.approx(2.5)


@pytest.mark.parametrize("hook", ["reward", "observation", "action"])
def test_a_hook_may_not_change_beneath_a_wrappers_own_table(hook):
    def __init__(self, env):
        gymnasium.Wrapper.__init__(self, env)
        self.P = {0: {0: [(1.0, 0, 2.0, False)]}}

    base = getattr(gymnasium, f"{hook.title()}Wrapper")
    change = {hook: lambda self, value: value}
    owner = type("Owner", (base,), {"__init__": __init__, **change})
    bare = type("Bare", (base,), {"__init__": __init__})
    assert dc.from_gymnasium(owner(TableEnv({})), 0.5).rewards.tolist() == [[2]]
    patched = owner(TableEnv({}))
    setattr(patched, hook, abs)
    for env in (patched, *(type("Heir", (kind,), change)(TableEnv({})) for kind in (owner, bare))):
        with pytest.raises(dc.ModelError, match=f"{hook} .*may not describe"):
            dc.from_gymnasium(env, 0.5)
