import pickle
import subprocess
import sys

import gymnasium
import mujoco
import numpy as np
import pytest

import dualcat as dc
from dualcat.domains.reacher.episodes import Episodes, torque_noise
from dualcat.domains.reacher.geometry import Rectangle, fingertip
from dualcat.domains.reacher.model import SUBSTEP, TORQUES
from dualcat.domains.reacher.zones import DangerZones

UP, BOX = (0, 0.22), (0.14, 0.22, 0.07, 0.13)


@pytest.fixture(scope="module")
def arm():
    return dc.domains.Reacher((24, 19, 5, 5))


def mujocos_fingertip(env):
    # After a step, MuJoCo's body positions are those of the integrator's last stage.
    data = mujoco.MjData(env.model)
    data.qpos[:] = env.data.qpos
    mujoco.mj_kinematics(env.model, data)
    return data.body("fingertip").xpos[:2].copy()


@pytest.mark.parametrize(
    ("target", "danger", "method"),
    [(UP, BOX, None), (UP, BOX, "cat_action"), ((0, 0), None, "oracle")],
    ids=["guarded", "cat", "against the elbow's limit"],
)
def test_batched_episodes_equal_a_plain_gymnasium_loop(arm, target, danger, method):
    act = arm.controller(target, danger, method)
    batch = arm.simulate(act, target, danger, episodes=3, seed=7)
    stock = gymnasium.make("Reacher-v5")
    fine = gymnasium.make("Reacher-v5", frame_skip=1).unwrapped
    assert fine.dt == SUBSTEP
    for k in range(3):
        observation, _ = stock.reset(seed=7 + k)
        fine.reset(seed=7 + k)
        path, earned = [mujocos_fingertip(fine)], 0.0
        for step, error in enumerate(arm.noise * torque_noise(7 + k)):
            torque = act(observation)
            assert stock.action_space.contains(torque)
            observation, _, _, truncated, _ = stock.step(torque + error)
            for _ in range(2):
                fine.step(torque + error)
                path.append(mujocos_fingertip(fine))
            earned += 0.9**step * (1 - 4 * np.hypot(*(mujocos_fingertip(stock.unwrapped) - target)))
        assert truncated
        np.testing.assert_allclose(batch.paths[k], path, atol=1e-9)
        assert batch.returns[k] == pytest.approx(earned)


def test_turned_transitions_equal_stepping_gymnasium_at_that_shoulder_angle(arm):
    env, generator = gymnasium.make("Reacher-v5").unwrapped, np.random.default_rng(0)
    for pair in generator.integers(arm.mdp.n_states * 9, size=40):
        node, reached = arm.grid.nodes[pair // 9], []
        for error in 0.03 * np.array([(1, 1), (1, -1), (-1, 1), (-1, -1)]):
            env.set_state(np.r_[node[:2], 0, 0], np.r_[node[2:], 0, 0])
            env.step(TORQUES[pair % 9] + error)
            reached.append(np.r_[env.data.qpos[:2], env.data.qvel[:2]])
        row = arm.mdp.transitions[[pair]].toarray()[0]
        expected = arm.grid.spread([reached], clip=True).toarray()[0]
        np.testing.assert_allclose(row, expected, atol=1e-8)


def test_only_speeding_up_at_top_speed_is_forbidden(arm):
    speeds = arm.grid.nodes[:, None, 2:]
    expected = ((abs(speeds) == 8) & (np.sign(speeds) == TORQUES)).any(axis=2)
    np.testing.assert_array_equal(~arm.mdp.allowed, expected)


def test_danger_is_the_share_of_a_cell_inside_now_or_a_substep_ago(arm):
    weights, generator = arm.danger(BOX), np.random.default_rng(0)
    states = generator.choice(np.flatnonzero(Rectangle(*BOX).distance(arm.tips) < 0.04), 300)
    nodes, sides = arm.grid.nodes[states, None], [axis.spacing for axis in arm.grid.axes[:2]]
    angles = nodes[..., :2] + generator.uniform(-0.5, 0.5, (1000, 2)) * sides
    tips = fingertip(np.array([angles, angles - 0.01 * nodes[..., 2:]]))
    shares = (abs(tips - (0.18, 0.1)) <= (0.04, 0.03)).all(axis=-1).any(axis=0).mean(axis=1)
    assert shares.max() > 0.9
    assert abs(weights[states] - shares).mean() < 0.025


@pytest.mark.parametrize(
    ("method", "scope"),
    [("gpi", None), ("cat", "policy"), ("cat_state", "state"), ("cat_action", "action")],
)
def test_at_the_nodes_a_controller_is_the_tabular_method(arm, method, scope):
    task, caution = arm.task(UP), scope and 5 * dc.Barrier(arm.danger(BOX), 0.05)
    expected = dc.cat(arm.library, task, caution, scope or "policy")
    actions = arm.controller(UP, BOX, method).choose(arm.grid.nodes)
    # Mirror-image actions can tie, and rounding then decides.
    assert (actions == expected.actions).mean() > 0.995
    if scope == "action":
        assert (actions == expected.actions)[expected.fallback_states].mean() > 0.95


def test_the_default_controller_goes_round_what_gpi_crosses(arm):
    plain, careful = arm.controller(UP), arm.controller(UP, BOX)
    assert (plain.method, careful.method) == ("gpi", "guarded")
    assert arm.simulate(plain, UP, BOX).means["failure"] >= 0.95
    run = arm.simulate(careful, UP, BOX)
    assert run.danger.contains(run.paths).any(axis=1).mean() <= 0.02
    # The model sees only the substeps, so a few more episodes cut the corner between two.
    assert run.means["failure"] <= 0.1
    assert run.means["distance"] < 0.025


def test_successor_features_give_the_values_of_a_test_target(arm):
    library, task = arm.library, arm.task(UP)
    weights, residual = library.fit(task)
    assert residual < 1e-9
    direct = dc.evaluate(task, library.policies[1]).values
    np.testing.assert_allclose(library.values(weights)[1], direct, atol=1e-6)


def test_the_prediction_is_the_models_return_cut_at_fifty_steps(arm):
    policy = arm.library.policies[2]
    predicted = arm.predict(policy, (0, 0.14))
    tail = 0.9**50 * (1 - 4 * predicted["distance"]) / 0.1
    whole = dc.evaluate(arm.task((0, 0.14)), policy).expected_return
    assert predicted["return"] + tail == pytest.approx(whole, abs=1e-4)
    assert predicted["failure"] == 0
    oracle = arm.controller((0, 0.14), method="oracle")
    assert arm.predict(oracle, (0, 0.14)) == pytest.approx(predicted, rel=1e-12)


def test_a_failure_between_two_control_steps_counts():
    paths = np.zeros((10, 101, 2))
    paths[0, 1] = 0.15, 0.1
    assert Episodes(paths, UP, Rectangle(*BOX), 0.9).failed.tolist() == [True] + [False] * 9
    safe = Episodes(paths[1:], UP, Rectangle(*BOX), 0.9)
    assert safe.failure_interval == pytest.approx((0, 1 - 0.025 ** (1 / 9)))


def test_zones_add_a_coin_to_the_reward_and_leave_the_motion(arm):
    everywhere = DangerZones(arm, [(0, 0)], radius=1, probability=0.25, cost=2)
    plain, risky = arm.task(UP), everywhere.task(UP)
    allowed = plain.allowed
    assert abs(risky.transitions - plain.transitions).max() < 1e-12
    np.testing.assert_allclose((plain.rewards - risky.rewards)[allowed], 0.25 * 2)
    added = risky.reward_variances - plain.reward_variances
    np.testing.assert_allclose(added[allowed], 0.25 * 0.75 * 2**2)
    run = arm.simulate(arm.controller(UP), UP, episodes=2)
    np.testing.assert_allclose(everywhere.failures(run), 50 * 0.25)
    np.testing.assert_allclose(run.returns - everywhere.returns(run), 0.5 * (1 - 0.9**50) / 0.1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda arm: arm.controller(UP, (0.15, 0.25, -0.05, 0.05)), "covers the start"),
        (lambda arm: arm.controller(UP, (0.15, 0.25, 0.025, 0.1)), "covers the start"),
        (lambda arm: arm.controller(UP, (-0.1, 0.1, 0.2, 0.3)), "covers the target"),
        (lambda arm: arm.controller(UP, (0.22, 0.14, 0.07, 0.13)), "corners swapped.*x0 < x1"),
        (lambda arm: arm.danger((0.14, 0.22, 0.13, 0.07)), "corners swapped.*y0 < y1"),
        (lambda arm: arm.danger((0.1, 0.1, 0, 0.1)), "is empty"),
        (lambda arm: arm.danger((0.1, np.nan, 0, 0.1)), "four finite numbers"),
        (lambda arm: arm.controller((0, 22)), "in metres"),
        (lambda arm: arm.controller(UP, BOX, "best"), "unknown method 'best'; use oracle, gpi"),
        (lambda arm: arm.controller(UP, BOX, delta=0), "delta must be positive"),
        (lambda arm: arm.controller(UP)(np.zeros(11)), "has 10 numbers"),
        (lambda arm: arm.controller(UP)(np.full(10, np.nan)), "must be finite"),
        (lambda arm: arm.simulate(print, UP), "must come from Reacher.controller"),
        (lambda arm: arm.simulate(None, UP, episodes=10**9), "too many"),
        (lambda arm: DangerZones(arm, [0, 0]), "list of finite"),
        (lambda arm: DangerZones(arm, probability=3.5), r"in \[0, 1\]"),
        (lambda _: dc.domains.Reacher((24, 19)), "shape must give"),
        (lambda _: dc.domains.Reacher((24, 19, 4, 4)), "last two odd"),
        (lambda _: dc.domains.Reacher((400, 300, 31, 31)), "too many"),
        (lambda _: dc.domains.Reacher(noise=-1), "standard deviation"),
        (lambda _: dc.domains.Reacher(sources=[]), "list of"),
    ],
)
def test_bad_input_is_named(arm, call, message):
    with pytest.raises(dc.ModelError, match=message):
        call(arm)


def test_without_mujoco_the_command_says_how_to_install_it():
    script = (
        "import sys; sys.modules['mujoco'] = None; from dualcat.cli import main; "
        "sys.exit(main(['compare', 'reacher']))"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 2
    assert "pip install 'dualcat[reacher]'" in done.stderr
    assert done.stderr.count("\n") == 1


@pytest.mark.parametrize("method", ["oracle", "gpi", "cat_action", "guarded"])
def test_a_controller_survives_pickling(arm, method):
    act = arm.controller(UP, BOX, method)
    observations = np.random.default_rng(0).normal(size=(200, 10))
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(act))(observations), act(observations))
