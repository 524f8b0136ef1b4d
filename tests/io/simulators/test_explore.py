import pickle

import gymnasium as gym
import mo_gymnasium
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from reference import dense, seeds

import dualcat as dc
from dualcat.domains import TabularEnv

pytestmark = pytest.mark.filterwarnings("ignore:.*precision lowered")


def best_vector(log, weights):
    """Return the discounted sum of each entry of the reward, under the best policy for weights."""
    found = dc.solve(log.mdp.with_rewards(log.features() @ np.asarray(weights, float)))
    tasks = (log.mdp.with_rewards(log.features() @ unit) for unit in np.eye(len(weights)))
    return np.array([dc.evaluate(task, found).expected_return for task in tasks])


def lock(length):
    """One action moves on, and the other goes back to the start: a random walk never gets far."""
    steps = np.eye(length)
    onward = steps[np.minimum(np.arange(length) + 1, length - 1)]
    transitions = np.stack([onward, steps[[0] * length]], axis=1)
    swapped = np.random.default_rng(0).random((length, 1, 1)) < 0.5
    transitions = np.where(swapped, transitions[:, ::-1], transitions)
    return dc.MDP(transitions, steps[-1], 0.9, steps[0])


@pytest.mark.parametrize(
    ("name", "samples", "error"),
    [
        ("deep-sea-treasure-v0", 1, 1e-5),
        ("fruit-tree-v0", 1, 1e-5),
        ("resource-gathering-v0", 300, 0.06),
    ],
)
def test_the_model_has_the_published_front(name, samples, error):
    env = mo_gymnasium.make(name)
    log, front = dc.from_simulator(env, 0.95, samples), np.array(env.unwrapped.pareto_front(0.95))
    assert not log.undersampled
    assert log.mdp.rewards == pytest.approx(
        log.mdp.with_rewards(log.features() @ np.ones(front.shape[1])).rewards
    )
    for weights in np.random.default_rng(0).dirichlet(np.full(front.shape[1], 0.5), 25):
        assert best_vector(log, weights) @ weights == pytest.approx(
            (front @ weights).max(), abs=error
        )


def test_a_solution_runs_in_the_environment_whose_observations_are_arrays():
    env = mo_gymnasium.make("deep-sea-treasure-v0")
    found = dc.solve(dc.from_simulator(env, 0.95, 1).mdp)
    best = max(map(sum, env.unwrapped.pareto_front(0.95)))
    assert dc.simulate(env, found, 1, 0.95).mean == pytest.approx(best)
    assert dc.simulate(env, found.policy, 1, 0.95, mdp=found.mdp).mean == pytest.approx(best)


def test_taxi_has_the_values_of_its_table_at_the_same_indices():
    log, exact = dc.from_simulator("Taxi-v4", 0.9, 1), dc.from_gymnasium("Taxi-v4", 0.9)
    starts = np.flatnonzero(exact.start)
    assert dc.solve(log.mdp).values[starts] == pytest.approx(dc.solve(exact).values[starts])
    # The passenger is never at the destination, but for the four places where a delivery ends.
    assert (len(log.unseen), log.dead_ends, log.mdp.allowed.all()) == (96, (), True)


def test_a_slippery_lake_is_seeded_and_within_sampling_error():
    log, exact = (
        dc.from_simulator("FrozenLake-v1", 0.9, 50),
        dc.from_gymnasium("FrozenLake-v1", 0.9),
    )
    errors = np.sqrt(dense(exact) * (1 - dense(exact)) / log.counts.clip(1)[..., None])
    assert (np.abs(dense(log.mdp) - dense(exact)) <= 4 * errors + 1e-12).all()
    assert log.counts[log.counts > 0].min() >= 50
    assert (log.counts == dc.from_simulator("FrozenLake-v1", 0.9, 50).counts).all()
    assert (log.counts != dc.from_simulator("FrozenLake-v1", 0.9, 50, seed=1).counts).any()
    assert pickle.loads(pickle.dumps(log)).summary() == log.summary()


@settings(max_examples=10)
@given(seed=seeds)
def test_any_deterministic_model_is_recovered_even_with_traps(seed):
    rng = np.random.default_rng(seed)
    moves = np.eye(12)[np.maximum(rng.integers(12, size=(12, 3)), np.arange(12)[:, None] - 1)]
    mdp = dc.MDP(moves, rng.normal(size=(12, 3)), 0.9, np.eye(12)[0])
    log = dc.from_simulator(TabularEnv(mdp), 0.9, 2)
    assert dc.solve(log.mdp).objective == pytest.approx(dc.solve(mdp).objective)


def test_the_walk_finds_its_way_to_the_end_of_a_lock():
    log = dc.from_simulator(TabularEnv(lock(60)), 0.9, 1, max_steps=20_000)
    assert dc.solve(log.mdp).objective == pytest.approx(0.9**59 / 0.1)


def test_it_stops_at_the_cap_and_says_what_it_missed():
    with pytest.warns(UserWarning, match="max_steps = 200 ran out"):
        log = dc.from_simulator(TabularEnv(lock(60)), 0.9, 5, max_steps=200)
    assert (log.steps, log.is_capped) == (200, True)
    assert 59 in log.unseen
    seen = np.setdiff1d(range(60), log.unseen)
    assert set(log.undersampled) == {(s, a) for s in seen for a in (0, 1) if log.counts[s, a] < 5}


def test_a_state_seen_only_at_the_time_limit_is_a_dead_end_and_no_ending():
    with pytest.warns(UserWarning, match="hard to reach"):
        log = dc.from_simulator(gym.wrappers.TimeLimit(TabularEnv(lock(6)), 3), 0.9, 1)
    assert (log.dead_ends, log.unseen, log.is_capped) == ((3,), (4, 5), False)


def test_a_logs_one_feature_is_its_reward():
    rows = {"state": "BAA", "action": "xxx", "next_state": "CBB", "reward": [-2, 1, 3]}
    log = dc.from_log(
        pd.DataFrame({k: list(v) for k, v in rows.items()}).assign(terminated=0),
        0.5,
        start="uniform",
    )
    doubled = log.mdp.with_rewards(log.features() @ [2]).rewards
    assert dict(zip(log.mdp.states, doubled[:, 0], strict=True)) == {"A": 4, "B": -4, "C": -4}


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ("CartPole-v1", "more than max_states = 500"),
        ("Pendulum-v1", "action space must be Discrete"),
    ],
)
def test_a_continuous_environment_is_refused(env, message):
    with pytest.raises(dc.ModelError, match=message):
        dc.from_simulator(env, 0.9, max_states=500)


class LateStart(gym.Env):
    """Episodes never end, and every 500th begins in the second state."""

    observation_space, action_space = gym.spaces.Discrete(2), gym.spaces.Discrete(1)
    resets = 0

    def reset(self, *, seed=None, options=None):
        self.resets += 1
        return int(self.resets % 500 == 0), {}

    def step(self, action):
        return 0, 0.0, False, False, {}


def test_more_samples_find_a_rarer_start():
    log = dc.from_simulator(LateStart(), 0.9, samples=500, max_steps=400_000)
    assert log.mdp.start[1] == pytest.approx(1 / 500, rel=0.05)
