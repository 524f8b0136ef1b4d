import gymnasium
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from reference import occupancy_of, seeds

import dualcat as dc

COLUMNS = ["state", "action", "reward", "next_state", "terminated"]


def log_of(*rows, discount=0.5, start=None, **columns):
    return dc.from_log(pd.DataFrame(rows, columns=COLUMNS).assign(**columns), discount, start=start)


def test_frequencies_policy_and_occupancy():
    log = log_of(
        ("a", "x", 1, "a", False),
        ("a", "y", 0, "b", False),
        ("b", "x", 4, "goal", True),
        ("a", "y", 2, "b", False),
        ("b", "x", 4, "goal", True),
    )
    assert log.mdp.states == ("a", "b", "goal")
    assert log.mdp.allowed.tolist() == [[True, True], [True, False], [True, True]]
    assert log.counts.tolist() == [[1, 2], [2, 0], [0, 0]]
    assert log.mdp.start.tolist() == [1, 0, 0]
    assert (log.mdp.rewards[0, 1], log.mdp.reward_variances[0, 1]) == (1, 1)
    np.testing.assert_allclose(log.occupancy, [[0.2, 0.4], [0.2, 0], [0.1, 0.1]])
    assert log.to_frame()["count"].tolist() == [1, 2, 2, 0, 0]


def test_a_cut_off_is_not_an_end():
    log = log_of(
        ("a", "pay", -1, "a", False),
        ("a", "flee", 0, "b", False),
        ("b", "flee", 0, "unknown", False),
    )
    assert (log.mdp.states, log.dead_ends, log.dropped) == (("a",), ("b", "unknown"), 2)
    assert log.forbidden == (("a", "flee"), ("b", "flee"))
    assert dc.solve(log.mdp).objective == pytest.approx(-2)


def test_a_pair_that_leads_elsewhere_too_is_kept():
    log = log_of(("a", "x", 1, "a", False), ("a", "x", 9, "unknown", False))
    assert (log.forbidden, log.dropped, log.mdp.rewards.tolist()) == ((), 1, [[1]])


@pytest.mark.parametrize("other", [("b", "x", 5, "a", False), ("a", "y", 0, "b", False)])
def test_an_end_on_a_state_that_may_go_on_leads_to_the_terminal_state(other):
    log = log_of(("a", "x", 1, "b", True), other)
    assert log.mdp.states[-1] == "terminal"
    assert log.mdp.to_frame().iloc[0].tolist() == ["a", "x", "terminal", 1, 1]


def test_episodes_begin_after_an_end_a_cut_off_or_a_jump():
    rows = [(0, 0, 0, 1, False), (1, 0, 0, 0, False), (0, 0, 0, 1, False), (0, 0, 0, 1, False)]
    assert log_of(*rows).mdp.start.tolist() == [1, 0]
    assert log_of(*rows, truncated=[1, 0, 0, 0]).mdp.start.tolist() == [2 / 3, 1 / 3]
    assert log_of(*rows, episode=["p", "q", "q", "p"]).mdp.start.tolist() == [0.5, 0.5]
    assert log_of(*rows, start={1: 1}).mdp.start.tolist() == [0, 1]


@given(seeds)
def test_pruning_equals_crossing_out_rows_until_none_dangles(seed):
    rng = np.random.default_rng(seed)
    steps = rng.integers([12, 2, 3, 12, 8], size=(14, 5)).tolist()
    rows = kept = [(0, 0, 1, 0, False)] + [(*step[:4], step[4] == 0) for step in steps]
    for _ in rows:
        kept = [row for row in kept if row[4] or row[3] in {other[0] for other in kept}]
    log = log_of(*rows)
    tried = log.to_frame().query("count > 0")
    expected = pd.DataFrame(kept, columns=COLUMNS).groupby(COLUMNS[:2])["reward"]
    assert tried["count"].tolist() == expected.size().tolist()
    np.testing.assert_allclose(tried["reward"], expected.mean())
    assert set(log.forbidden) == {row[:2] for row in rows} - {row[:2] for row in kept}
    np.testing.assert_allclose(log.occupancy, occupancy_of(log.mdp, log.policy), atol=1e-10)


def test_offline_dual_rl_improves_on_the_logging_policy(tmp_path):
    env, rng, rows = gymnasium.make("FrozenLake-v1"), np.random.default_rng(0), []
    state, _ = env.reset(seed=0)
    for action in rng.integers(4, size=20_000).tolist():
        successor, reward, ended, cut, _ = env.step(action)
        rows.append((state, action, reward, successor, ended))
        state = env.reset()[0] if ended or cut else successor
    pd.DataFrame(rows, columns=COLUMNS).to_csv(tmp_path / "log.csv", index=False)
    log, truth = dc.from_log(tmp_path / "log.csv", 0.95), dc.from_gymnasium(env, 0.95)
    assert log.mdp.states == truth.states
    assert np.abs(log.occupancy - occupancy_of(truth, np.full((16, 4), 0.25))).sum() < 0.05
    policies = log.policy, dc.solve(log.mdp, 0.01 * dc.KL(log.occupancy)).policy
    logged, learned = (dc.evaluate(truth, policy).objective for policy in policies)
    assert learned > 10 * logged


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([("a", "x", 0, "b", False)], "no value is known"),
        ([("a", "x", 0, "a", 2)], "row 0: terminated is 2"),
        ([("a", "x", 0, "a", "maybe")], "row 0: terminated is 'maybe'"),
        ([("a", "x", -np.inf, "a", False)], "row 0: the reward is not finite"),
        ([("terminal", "x", 1, "terminal", True)], "rename"),
    ],
)
def test_bad_logs_are_refused(rows, message):
    with pytest.raises(dc.ModelError, match=message):
        log_of(*rows)


def test_done_is_not_taken_for_terminated():
    with pytest.raises(dc.ModelError, match="time limit"):
        dc.from_log(pd.DataFrame([(0, 0, 0, 0, True)], columns=[*COLUMNS[:4], "done"]), 0.5)
