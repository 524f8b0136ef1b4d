import gymnasium
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from reference import occupancy_of, optimal_values, seeds

import dualcat as dc

COLUMNS = ["state", "action", "reward", "next_state", "terminated"]


def log_of(*rows, discount=0.5, start=None, autoreset=None, **columns):
    frame = pd.DataFrame(rows, columns=COLUMNS).assign(**columns)
    return dc.from_log(frame, discount, start=start, autoreset=autoreset)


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
        ("b", "flee", -4, "unknown", False),
    )
    assert (log.dead_ends, log.forbidden, log.dropped) == (("unknown",), (("b", "pay"),), 0)
    assert log.untried == (("b", "pay"), ("unknown", "pay"), ("unknown", "flee"))
    np.testing.assert_allclose(dc.solve(log.mdp).values, [-2, -8, -8])


def test_one_cut_off_may_land_in_the_start_if_no_end_was_overwritten():
    out, home, end = ("a", "x", 1, "b", False), ("b", "x", 1, "a", False), ("b", "y", 1, "z", True)
    log = log_of(out, end, out, home, out, end, truncated=[0, 0, 0, 1, 0, 0])
    assert log.counts[:2].tolist() == [[3, 0], [1, 2]]
    with pytest.raises(dc.ModelError, match="final_obs"):
        log_of(out, home, out, end, truncated=[0, 1, 0, 0])


def test_a_dead_end_earns_nothing_where_every_reward_is_positive():
    log = log_of(("a", "x", 1, "a", False), ("a", "x", 9, "unknown", False))
    np.testing.assert_allclose(dc.solve(log.mdp).values, [5 / 0.75, 0])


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
def test_every_reward_counts_and_no_guess_at_a_dead_end_is_worse(seed):
    rng = np.random.default_rng(seed)
    steps = rng.integers([12, 2, 5, 12, 8], size=(14, 5)).tolist()
    rows = [(s, a, r - 2, t, ends == 0) for s, a, r, t, ends in steps]
    log = log_of(*rows, start="uniform", autoreset=False)
    tried = log.to_frame().query("count > 0")
    expected = pd.DataFrame(rows, columns=COLUMNS).groupby(COLUMNS[:2])["reward"]
    assert tried["count"].tolist() == expected.size().tolist()
    np.testing.assert_allclose(tried["reward"], expected.mean(), atol=1e-12)
    np.testing.assert_allclose(log.occupancy, occupancy_of(log.mdp, log.policy), atol=1e-10)
    assert set(log.dead_ends) == {row[3] for row in rows if not row[4]} - {row[0] for row in rows}
    guesses = [(end, *rows[rng.integers(14)][1:]) for end in log.dead_ends]
    guessed = log_of(*rows, *guesses, start="uniform", autoreset=False).mdp
    values = dict(zip(guessed.states, optimal_values(guessed), strict=True))
    for state, value in zip(log.mdp.states, optimal_values(log.mdp), strict=True):
        assert value <= values.get(state, 0) + 1e-6


def played(seed, loop, name="FrozenLake-v1", limit=12, steps=600, **options):
    """A worker's random steps; `loop` says what is logged around a reset."""
    env, rng = gymnasium.make(name, limit, **options), np.random.default_rng(seed)
    rows, episode, (state, _) = [], 0, env.reset(seed=seed)
    for action in rng.integers(env.action_space.n, size=steps).tolist():
        entered, paid, ended, cut, _ = env.step(action)
        following = env.reset()[0] if ended or cut else entered
        logged = following if loop == "same step" else entered
        rows.append((state, action, paid, logged, ended, cut, episode))
        episode += ended or cut
        if loop == "next step" and (ended or cut):
            rows.append((entered, action, 0, following, False, False, episode))
        state = following
    return pd.DataFrame(rows, columns=[*COLUMNS, "truncated", "episode"]).assign(env_id=seed)


def assert_same_model(frame, clean, **options):
    """Compare with plain counts over the `clean` log, which has every column and no resets."""
    log = dc.from_log(frame, 0.9, **options)
    tried = log.to_frame().query("count > 0").set_index(COLUMNS[:2])
    assert tried["count"].to_dict() == clean.groupby(COLUMNS[:2]).size().to_dict()
    starts = clean.groupby(["env_id", "episode"])["state"].first().value_counts(normalize=True)
    np.testing.assert_allclose(log.mdp.start, starts.reindex(log.mdp.states, fill_value=0))
    assert log.dropped == len(frame) - len(clean)


TWO_STARTS = {"desc": ["SFFF", "FHFF", "FFFS", "FFFG"]}


@pytest.mark.parametrize("absent", [[], ["episode"], ["env_id"], ["episode", "env_id"]])
@pytest.mark.parametrize("loop", ["plain", "next step"])
@pytest.mark.parametrize("options", [{}, TWO_STARTS, {"name": "CliffWalking-v1"}])
def test_workers_that_take_turns_with_or_without_reset_rows(options, loop, absent):
    workers = [played(seed, loop, **options)[:500] for seed in range(3)]
    frame = pd.concat(workers).sort_index(kind="stable").drop(columns=absent)
    stops = [(each.terminated | each.truncated).shift(fill_value=False) for each in workers]
    steps = [each[~(after & (loop != "plain"))] for each, after in zip(workers, stops, strict=True)]
    assert_same_model(frame, pd.concat(steps))


@pytest.mark.parametrize("counted_before", [False, True])
def test_reset_rows_are_not_trusted_without_the_cut_offs(counted_before):
    frame = played(0, "next step", limit=1000)
    if counted_before:
        frame["episode"] = frame["episode"].shift(fill_value=0)
    assert_same_model(frame, played(0, "plain", limit=1000))
    for absent in (["truncated"], ["truncated", "episode"]):
        with pytest.raises(dc.ModelError, match=r"automatic reset.*'truncated'"):
            dc.from_log(frame.drop(columns=absent), 0.9)
        assert_same_model(
            frame.drop(columns=absent), played(0, "plain", limit=1000), autoreset=True
        )


def test_reset_rows_are_noticed_in_a_shuffled_log():
    with pytest.raises(dc.ModelError, match="automatic reset"):
        dc.from_log(played(0, "next step").sample(frac=1, random_state=0), 0.9, start={0: 1})


def test_reset_rows_that_could_be_steps_need_the_users_word():
    frame, clean = (played(0, loop, "Taxi-v4") for loop in ("next step", "plain"))
    with pytest.raises(dc.ModelError, match=r"row 12: .*autoreset=True"):
        dc.from_log(frame, 0.9)
    assert_same_model(frame, clean, autoreset=True)


@pytest.mark.parametrize("absent", ["episode", "truncated"])
@pytest.mark.parametrize("options", [{}, TWO_STARTS, {"name": "Taxi-v4"}])
def test_a_first_state_on_a_truncated_row_is_refused(options, absent):
    with pytest.raises(dc.ModelError, match="final_obs"):
        dc.from_log(played(0, "same step", **options).drop(columns=absent), 0.9)


def test_a_first_state_on_a_terminated_row_does_no_harm():
    assert_same_model(played(0, "same step", limit=1000), played(0, "plain", limit=1000))


def test_episodes_may_run_on_from_each_other():
    frame = played(0, "plain", "CliffWalking-v1", limit=1000)
    frame = frame.assign(episode=frame.index // 200, truncated=frame.index % 200 == 199)
    assert_same_model(frame, frame)


@pytest.mark.parametrize("options", [{}, TWO_STARTS, {"name": "Taxi-v4"}])
def test_a_time_limit_needs_no_column(options):
    clean = played(0, "plain", **options)
    log = dc.from_log(clean[COLUMNS], 0.9)
    starts = clean.groupby("episode")["state"].first().value_counts(normalize=True)
    # A cut-off in the very state where the next episode begins cannot be seen.
    np.testing.assert_allclose(
        log.mdp.start, starts.reindex(log.mdp.states, fill_value=0), atol=0.03
    )


@pytest.mark.parametrize("order", ["at random", "in blocks", "shuffled", "reversed"])
def test_rows_out_of_order_need_a_column_or_a_start(order):
    clean = pd.concat([played(seed, "plain", "CliffWalking-v1", limit=1000) for seed in range(2)])
    noise = np.random.default_rng(0).random(len(clean))
    times = {
        "at random": np.sort(noise.reshape(2, -1)).ravel(),
        "in blocks": clean.index // 50,
        "shuffled": noise,
        "reversed": -np.arange(len(clean)),
    }
    frame = clean.iloc[np.argsort(times[order], kind="stable")]
    with pytest.raises(dc.ModelError, match="interleaved or shuffled"):
        dc.from_log(frame.drop(columns="env_id"), 0.9)
    assert_same_model(frame[COLUMNS], clean, start={36: 1})
    if order in ("at random", "in blocks"):
        assert_same_model(frame, clean)


def test_a_measurement_with_a_workers_name_is_not_taken_for_one():
    clean = played(0, "plain")
    assert_same_model(clean.assign(run=clean["action"] % 2), clean)


def test_steps_after_the_end_begin_no_episode():
    episode = [("a", "x", 1, "goal", True), ("goal", "x", 0, "goal", True)]
    assert log_of(*episode * 2).mdp.start.tolist() == [1, 0]


@pytest.mark.parametrize(
    "names",
    [("terminals", "timeouts"), ("is_terminal", "TimeLimit.truncated"), ("dones", "truncations")],
)
def test_other_names_for_the_end_and_the_cut_off(names):
    frame = pd.DataFrame([("a", "x", -1, "b", False, True), ("a", "x", -1, "c", True, False)])
    frame[4] |= frame[5] & (names[0] == "dones")
    assert dc.from_log(frame.set_axis([*COLUMNS[:4], *names], axis=1), 0.5).dead_ends == ("b",)


@pytest.mark.parametrize(
    ("name", "other"),
    [
        ("rapids", "Rapids"),
        ("rapids", "rapids "),
        ("mid river", "midriver"),
        ("bank", "bank."),
        ("bank", "ｂａｎｋ"),
        (1, "1"),
        (1, "1.0"),
    ],
)
def test_two_spellings_of_a_state_or_an_action_are_refused(name, other):
    for rows in (
        [("a", "x", 0, other, False), (name, "x", 9, "end", True)],
        [(other, "x", 0, "end", True), (name, "x", 9, "end", True)],
        [("a", other, 0, "end", True), ("a", name, 9, "end", True)],
    ):
        with pytest.raises(dc.ModelError, match="may or may not be"):
            log_of(*rows)


def test_a_float_is_the_whole_number_that_it_equals():
    log = log_of((0, 0, 0, 1.0, False), (1, 0, 8, 2.0, True))
    assert (log.mdp.states, dc.solve(log.mdp).objective) == ((0, 1, 2), pytest.approx(4))


def test_a_mistyped_state_is_no_dead_end_and_no_start():
    walk = [("bank", "x", 0, "rapids", False), ("rapids", "x", 9, "sea", True)]
    entering = [("bank", "x", 0, "rapdis", False), walk[1]]
    for rows in (entering, [*walk, walk[0], ("rapdis", "x", 9, "sea", True)]):
        with pytest.raises(dc.ModelError, match="'rapdis' may be a misspelt 'rapids'"):
            log_of(*rows)
    assert log_of(*entering, truncated=[True, False]).dead_ends == ("rapdis",)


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


def disordered(frame, how):
    if how == "episodes":
        order = np.random.default_rng(0).permutation(frame["episode"].max() + 1)
        frame = frame.iloc[np.argsort(order[frame["episode"]], kind="stable")]
    else:
        frame = frame.sample(frac=1 if how == "rows" else 0.7, random_state=0)
    return frame.drop(columns=["episode", "env_id"])


@pytest.mark.parametrize("how", ["rows", "a sample", "episodes"])
@pytest.mark.parametrize("autoreset", [None, True])
@pytest.mark.parametrize("loop", ["next step", "same step"])
def test_resets_are_noticed_in_any_order(loop, autoreset, how):
    frame = disordered(played(0, loop, "CliffWalking-v1", steps=1200), how)
    cause = "seem shuffled" if loop == "next step" else "final_obs"
    with pytest.raises(dc.ModelError, match=cause):
        dc.from_log(frame, 0.9, start="uniform", autoreset=autoreset)


@pytest.mark.parametrize("loop", ["next step", "same step"])
@pytest.mark.parametrize("options", [{"desc": ["SFFF", "FFFF"] * 2}, {"name": "Taxi-v4"}])
def test_shuffled_resets_are_noticed_without_rewards_or_with_many_starts(options, loop):
    with pytest.raises(dc.ModelError, match="reset"):
        dc.from_log(disordered(played(0, loop, **options), "rows"), 0.9, start="uniform")


@pytest.mark.parametrize("how", ["rows", "a sample", "episodes"])
@pytest.mark.parametrize("name", ["FrozenLake-v1", "CliffWalking-v1", "Taxi-v4"])
def test_a_shuffled_log_without_resets_keeps_every_row(name, how):
    frame = disordered(played(1, "plain", name), how)
    assert dc.from_log(frame, 0.9, start="uniform").counts.sum() == len(frame)


def test_shuffled_resets_that_all_leave_an_end_are_left_out():
    frame, clean = (played(0, loop, limit=1000) for loop in ("next step", "plain"))
    assert_same_model(disordered(frame, "rows"), clean, start={0: 1}, autoreset=True)


def test_an_unknown_name_for_a_cut_off_is_refused():
    with pytest.raises(dc.ModelError, match=r"'hit_time_limit'.*name it 'truncated'"):
        log_of(("a", "x", 1, "a", False), hit_time_limit=True)


@pytest.mark.parametrize("how", ["rows", "episodes"])
@pytest.mark.parametrize("loop", ["plain", "next step", "same step"])
def test_numbered_episodes_and_steps_undo_a_shuffle(loop, how, tmp_path):
    frame = played(3, loop, steps=150, **TWO_STARTS)
    frame["t"] = frame.groupby("episode").cumcount()
    frame = frame.loc[disordered(frame, how).index]
    frame.drop(columns=["t"] * (how == "episodes")).to_csv(path := tmp_path / "log.csv")
    if loop == "same step":
        with pytest.raises(dc.ModelError, match="final_obs"):
            dc.from_log(path, 0.9)
    else:
        clean = played(3, "plain", steps=150, **TWO_STARTS)
        assert_same_model(frame, clean)
        assert dc.from_log(path, 0.9).counts.sum() == len(clean)
