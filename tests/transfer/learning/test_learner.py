import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from reference import optimal_values

import dualcat as dc
from dualcat.domains.environment import TabularEnv
from dualcat.transfer.learning import estimates
from dualcat.transfer.learning import learner as learning
from dualcat.transfer.learning.learner import Learner

TASKS = np.array([[1.0, -0.5], [-1.0, 0.7], [0.3, 1.0], [0.8, -1.0]])


def small_world(seed=0, discount=0.6):
    mdp = dc.domains.garnet(4, 2, 3, discount=discount, seed=seed)
    paid = np.random.default_rng(seed).normal(size=(mdp.dynamics.n_outcomes, 2))
    return mdp, dc.Signal(paid, "outcome")


def certain_world():
    """Six states with certain moves, so that a run depends only on the learner's own draws."""
    mdp = dc.domains.garnet(6, 3, 1, discount=0.8, seed=2).with_start(np.eye(6)[0])
    return mdp, dc.Signal(np.random.default_rng(0).normal(size=(18, 2)), "pair")


def environments(mdp, features, limit):
    for weights in TASKS:
        env = TabularEnv(mdp.with_rewards(features @ weights), features)
        yield gymnasium.wrappers.TimeLimit(env, limit)


@pytest.mark.parametrize("beta", [0, -0.5])
def test_psi_sigma_and_the_weights_converge(beta):
    mdp, features = small_world()
    learner = Learner(beta, exploration=1, learning_rate=1, covariance_rate=1, decay=0.8)
    errors = []
    for steps in (200, 500_000):
        run = learner.on_model(mdp, features, TASKS[:1], steps, episode_steps=3)
        learned, exact = run.library, dc.Library(mdp, run.library.policies, features)
        names = ("successor_features", "covariances")
        errors.append([np.abs(getattr(learned, n) - getattr(exact, n)).max() for n in names])
    assert max(errors[1]) < 0.04
    assert (np.array(errors[1]) < np.array(errors[0]) / 5).all()
    assert run.weights == pytest.approx(TASKS[:1], abs=1e-7)
    assert (dc.rasf(exact, TASKS[0], beta).policy == learned.policies[0]).all()


def test_q_learning_finds_the_last_tasks_optimal_values():
    mdp, features = small_world()
    learner = Learner(transfer=False, exploration=1, learning_rate=1, decay=0.8)
    run = learner.on_model(mdp, features, TASKS[:2], 100_000)
    expected = optimal_values(mdp.with_rewards(features @ TASKS[1]))
    assert run.library.action_values([1])[0].max(axis=1) == pytest.approx(expected, abs=0.04)


@pytest.mark.parametrize("learner", [Learner(-0.3), Learner(transfer=False)])
def test_both_loops_learn_the_same(learner):
    mdp, features = certain_world()
    compiled = learner.on_model(mdp, features, TASKS, 150, episode_steps=7, seed=4)
    stepped = learner.on_environments(environments(mdp, features, 7), 150, discount=0.8, seed=4)
    assert stepped.library.successor_features == pytest.approx(compiled.library.successor_features)
    assert stepped.to_frame().to_numpy() == pytest.approx(compiled.to_frame().to_numpy())
    assert (stepped.episodes == 150 // 7).all()


def test_shared_blocks_equal_a_full_copy_for_each_source():
    """The textbook algorithm on dense tables, fed the same draws."""
    (mdp, features), beta, rng = certain_world(), -0.3, np.random.default_rng(5)
    psi, sigma, w = np.zeros((4, 6, 3, 2)), np.zeros((4, 6, 3, 2, 2)), np.zeros((4, 2))

    def scores(i, s, weights):
        return psi[i, s] @ weights + beta / 2 * sigma[i, s] @ weights @ weights

    def adviser(n, s):
        best = np.array([scores(i, s, w[n]).max() for i in range(n + 1)])
        return n if best[n] == best.max() else best.argmax()

    def move(i, s, a, phi, after, b):
        error = phi + 0.8 * psi[i, after, b] - psi[i, s, a]
        psi[i, s, a] += 0.5 * error
        sigma[i, s, a] += 0.1 * (
            np.outer(error, error) + 0.64 * sigma[i, after, b] - sigma[i, s, a]
        )

    advised = 0
    for n, task in enumerate(TASKS):
        psi[n], sigma[n], w[n], s = psi[n - 1], sigma[n - 1], rng.uniform(-1e-6, 1e-6, 2), 0
        for _, pick, *_ in rng.random((25, 4)):
            # With exploration 1, this is how `pick` selects among three tied actions.
            a, c = 2 if (2 * pick % 1) * 3 >= 2 else int(pick >= 0.5), adviser(n, s)
            phi, after = features.table[3 * s + a], mdp.dynamics.successors[3 * s + a]
            w[n] += 0.5 * (phi @ (task - w[n])) * phi / (phi @ phi)
            move(n, s, a, phi, after, scores(adviser(n, after), after, w[n]).argmax())
            if c != n:
                move(c, s, a, phi, after, scores(c, after, w[c]).argmax())
            s, advised = after, advised + (c != n)
    run = Learner(beta, exploration=1).on_model(mdp, features, TASKS, 25, seed=5)
    assert advised > 5
    assert run.library.successor_features == pytest.approx(psi)
    assert run.library.covariances == pytest.approx(sigma)


class Once(gymnasium.Env):
    """Every step pays 1 and stops the episode, in one of two ways."""

    action_space = spaces.Discrete(2, start=5)
    observation_space = spaces.Tuple([spaces.Discrete(2, start=-1), spaces.MultiDiscrete([2, 3])])

    def __init__(self, terminates=False, seen=(0, [0, 2]), **info):
        self.terminates, self.seen = terminates, seen
        self.info = {"features": [2.0], "action_mask": [0, 1], **info}

    def reset(self, *, seed=None, options=None):
        return self.seen, self.info

    def step(self, action):
        assert action == 6
        return self.seen, 1, self.terminates, not self.terminates, self.info


@pytest.mark.parametrize(("terminates", "value"), [(True, 1), (False, 2)])
def test_truncation_is_not_termination(terminates, value):
    run = Learner().on_environments([Once(terminates)], 100, discount=0.5)
    assert run.library.action_values(run.weights[0])[0, 8] == pytest.approx([-np.inf, value])
    assert run.to_frame().iloc[0].tolist() == [1, 100, 100, 200]


def test_an_episodes_return_is_discounted_from_its_own_start():
    mdp = dc.MDP(np.ones((1, 1, 1)), [0.0], 0.5)
    run = Learner().on_model(mdp, [[1.0]], [[2.0]], 10, episode_steps=3)
    assert (run.returns[0], run.rewards[0], run.episodes[0]) == (3.5, 20, 3)
    assert np.isnan(Learner().on_model(mdp, [[1.0]], [[2.0]], 2).returns[0])


def test_a_large_worlds_library_covers_the_visited_states(monkeypatch):
    rooms = dc.domains.FourRoom("1.x2\nS.3G")
    tasks = rooms.draw_tasks(3)
    whole, part = (Learner(-1).on_model(rooms.mdp, rooms.features, tasks, 500) for _ in range(2))
    expected = dc.rasf(whole.library, tasks[0], -1).policy
    monkeypatch.setattr(learning, "WHOLE_LIBRARY", 0)
    policy = part.on_all_states(dc.rasf(part.library, tasks[0], -1).policy)
    assert len(part.states) < rooms.mdp.n_states == len(whole.states) == len(policy)
    assert (policy[part.states] == expected[part.states]).all()
    assert policy.sum(axis=1) == pytest.approx(1)


@pytest.mark.parametrize(
    "settings",
    [
        {"beta": np.nan},
        {"exploration": 2},
        {"learning_rate": 0},
        {"beta": -1, "covariance_rate": 0},
    ],
)
def test_bad_settings(settings):
    with pytest.raises(dc.ModelError, match=next(iter(settings))):
        Learner(**settings)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (lambda: [gymnasium.make("FrozenLake-v1")], "must report each step's features"),
        (lambda: [gymnasium.make("CartPole-v1")], "observations must be Discrete"),
        (lambda: [gymnasium.make("Pendulum-v1")], "action space must be Discrete"),
        (lambda: [Once(), gymnasium.make("FrozenLake-v1")], "share the spaces"),
        (lambda: [Once(), Once(features=[1, 2])], "one length"),
        (lambda: [Once(features=[np.nan])], "finite vector"),
        (lambda: [Once(action_mask=[0, 0])], "action_mask"),
        (lambda: [Once(seen=(1, [0, 0]))], "is outside"),
        (lambda: ["FrozenLake-v1"], "must be a Gymnasium environment"),
        (list, "is empty"),
        (Once, "must be a list"),
    ],
)
def test_bad_environments(given, message):
    with pytest.raises(dc.ModelError, match=message):
        Learner().on_environments(given(), 3, discount=0.9)


def test_bad_runs(monkeypatch):
    mdp, features = small_world()
    with pytest.raises(dc.ModelError, match="steps must be"):
        Learner().on_model(mdp, features, TASKS, 0)
    with pytest.raises(dc.ModelError, match="weight"):
        Learner().on_model(mdp, features, [[1, 2, 3]], 5)
    monkeypatch.setattr(estimates, "MAX_BYTES", 1000)
    with pytest.raises(dc.ModelError, match="covariance_rate=0"):
        Learner().on_model(mdp, features, TASKS, 50)


@pytest.mark.parametrize("scope", ["policy", "state", "action"])
def test_gpi_and_cat_decide_on_a_learned_library_as_on_the_exact_one(scope):
    mdp, _ = certain_world()
    rng = np.random.default_rng(3)
    danger = rng.random(mdp.shape) < 0.4
    features = np.dstack([rng.normal(size=mdp.shape), danger])
    learner = Learner(exploration=1, learning_rate=1)
    learned = learner.on_model(
        mdp.with_start(None), features, TASKS, 3_000, episode_steps=2
    ).library
    exact, task = dc.Library(mdp.with_start(None), learned.policies, features), [0.5, 2.0]
    assert (dc.gpi(learned, task).policy == dc.gpi(exact, task).policy).all()
    expected = dc.cat(exact, task, 9 * dc.Barrier(danger, 0.6), scope).policy
    assert (dc.cat(learned, task, 9 * dc.Barrier([0, 1], 0.6), scope).policy == expected).all()
    assert (expected != dc.gpi(exact, task).policy).any()
