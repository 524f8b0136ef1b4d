"""Logs on another model's labels, their further columns, their parts, and logs as arrays."""

import pickle
from types import SimpleNamespace

import gymnasium
import numpy as np
import pandas as pd
import pytest

import dualcat as dc

COLUMNS = ["state", "action", "reward", "next_state", "terminated"]
MOVES = np.zeros((4, 2, 4))
MOVES[[0, 1, 1, 2, 2, 3, 3], [0, 0, 1, 0, 1, 0, 1], [0, 0, 1, 1, 2, 3, 1]] = 1
RIVER = dc.MDP(
    MOVES,
    np.zeros(4),
    0.9,
    allowed=MOVES.any(axis=2),
    states=["sea", "rapids", "bank", "island"],
    actions=["swim", "rest"],
)
ROWS = pd.DataFrame(
    [
        ("bank", "rest", 1, "bank", False, 0),
        ("bank", "swim", -2, "rapids", False, 2),
        ("rapids", "swim", 20, "sea", True, 3),
        ("bank", "swim", -2, "rapids", False, 4),
        ("rapids", "swim", 20, "sea", True, 3),
    ],
    columns=[*COLUMNS, "fuel"],
)


def test_like_lends_its_labels_and_forbidden_actions_but_not_its_start():
    log = dc.from_log(ROWS, 0.5, like=RIVER)
    assert log.mdp.labels == RIVER.labels
    assert log.mdp.allowed.tolist() == [[1, 0], [1, 0], [1, 1], [1, 1]]
    assert log.mdp.start.tolist() == [0, 0, 1, 0]
    assert log.counts.tolist() == [[0, 0], [2, 0], [2, 1], [0, 0]]
    assert log.untried == (("rapids", "rest"), ("island", "swim"), ("island", "rest"))
    assert log.forbidden == (("sea", "rest"), ("rapids", "rest"))
    assert (log.dead_ends, log.reward_range, log.episodes) == ((), (-2, 20), 2)
    assert log.estimate([0, 1, 0, 0]).value == pytest.approx(-4)
    np.testing.assert_allclose(dc.solve(log.mdp).values, [0, 20, 8, -4])


def test_a_random_policy_does_not_draw_again_after_an_untried_pair():
    policy = [[1, 0], [0.5, 0.5], [1, 0], [1, 0]]
    found = dc.from_log(ROWS, 0.5, like=RIVER).estimate(policy)
    # The bank pays -2. Then the rapids pay 20 once, or -2 for ever.
    assert found.value == pytest.approx(-2 + 0.5 * (20 - 4) / 2)
    assert found.uncovered == pytest.approx(0.25)
    assert found.to_frame()["occupancy"].tolist() == pytest.approx([0.125, 0.125, 0.25, 0.5])
    assert found.ratios[1].tolist() == pytest.approx([0.125 / 0.2, 0])


def test_the_model_takes_only_a_policy_that_keeps_to_the_data():
    log, policy = dc.from_log(ROWS, 0.5, like=RIVER), [[1, 0], [0.5, 0.5], [1, 0], [1, 0]]
    with pytest.raises(dc.ModelError, match=r"'rapids', action 'rest'.*log\.estimate"):
        dc.evaluate(log.mdp, policy)
    for given in (policy, [0, 1, 0, 0]):
        assert dc.evaluate(log.mdp, log.restricted(given)).objective == pytest.approx(-2 + 20 / 2)


def test_no_policy_hides_from_danger_in_a_dead_end(tmp_path):
    rows = [("bank", "swim", 1, "rapids", True), ("bank", "walk", 0, "fog", False)]
    dc.save(tmp_path / "log.npz", dc.from_log(pd.DataFrame(rows, columns=COLUMNS), 0.5).mdp)
    model = dc.load(tmp_path / "log.npz")
    rapids = model.mask(["rapids"])
    for limit in (dc.Budget(rapids, 0.4), dc.Chance(rapids, 0.4, 2), dc.Barrier(rapids, 0.4) <= 9):
        with pytest.raises(dc.InfeasibleError):
            dc.solve(model, constraints=[limit])
    with pytest.raises(dc.InfeasibleError):
        dc.finite_horizon_program(model, 2, constraints=[dc.Budget(rapids, 0.4)]).solve()
    report = dc.compare(None, model, None, rapids, policies={"walk": lambda _: "walk"})
    assert report.table.loc["walk", ["time_in_danger", "failure"]].tolist() == pytest.approx(
        [0.5, 1]
    )


@pytest.mark.parametrize("other", ["7", "1.10"])
def test_labels_that_look_like_numbers_are_matched_unless_two_are_the_same_number(other, tmp_path):
    like = dc.MDP(np.full((2, 2, 2), 0.5), [0, 0], 0.5, states=[other, "1.1"], actions=["1", "0"])
    (path := tmp_path / "log.csv").write_text(",".join(COLUMNS) + "\n1.1,0,5,1.1,False\n")
    if other == "7":
        assert dc.from_log(path, 0.5, like=like).counts.tolist() == [[0, 0], [0, 1]]
    else:
        with pytest.raises(dc.ModelError, match="no such state"):
            dc.from_log(pd.read_csv(path), 0.5, like=like)


def test_the_reward_range_sets_what_an_unknown_state_pays():
    log = dc.from_log(ROWS, 0.5, like=RIVER, reward_range=(-5, 30))
    assert log.mdp.rewards.tolist() == [[0, 0], [20, 0], [-2, 1], [-5, -5]]
    assert log.mdp.with_rewards(log.features() @ [1]).rewards.tolist() == log.mdp.rewards.tolist()
    assert dc.from_log(ROWS[:1], 0.5, reward_range=(1, 2)).reward_range == (1, 2)
    assert dc.from_log(ROWS[2:3], 0.5, reward_range=(1, 20)).reward_range == (0, 20)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"state": "bnak"}, {}, "line 5: state is 'bnak', but like has no such state"),
        ({"next_state": "lake"}, {}, "line 5: next_state is 'lake'"),
        ({"action": "dive"}, {}, "line 5: action is 'dive', but like has no such action"),
        ({"state": "sea", "action": "rest"}, {"start": "uniform"}, "line 5: .* like forbids it"),
        ({"terminated": True}, {}, "line 5: the episode ends in 'rapids'"),
        ({"reward": 21}, {"reward_range": (-2, 20)}, "line 5: the reward 21.0 lies outside"),
        ({}, {"reward_range": (20, -2)}, "reward_range must be"),
        ({}, {"reward_range": (-2, np.inf)}, "reward_range must be"),
        ({}, {"like": "river"}, "like must be an MDP"),
    ],
)
def test_what_does_not_fit_is_refused_with_its_line(change, options, message, tmp_path):
    rows = ROWS.copy()
    for column, cell in change.items():
        rows.loc[3, column] = cell
    rows.to_csv(tmp_path / "log.csv", index=False)
    with pytest.raises(dc.ModelError, match=message):
        dc.from_log(tmp_path / "log.csv", 0.5, **{"like": RIVER} | options)


def test_further_columns_are_costs_features_and_rewards():
    log = dc.from_log(ROWS, 0.5, like=RIVER)
    assert log.cost("fuel").tolist() == [[0, 0], [3, 0], [3, 0], [4, 4]]
    task = log.mdp.with_rewards(log.features("reward", "fuel") @ [1, -1])
    assert task.rewards.tolist() == [[0, 0], [17, 0], [-5, 1], [-2, -2]]
    thirsty = log.with_rewards("fuel")
    assert (thirsty.mdp.reward_variances[2, 0], thirsty.reward_range) == (1, (0, 4))
    with pytest.raises(dc.ModelError, match="is it 'fuel'"):
        log.cost("feul")


def test_columns_skip_the_rows_of_resets_and_follow_interleaved_workers():
    walk = [(0, 0, 1, 1, False), (1, 0, 1, 2, True), (2, 0, 0, 0, False)] * 3
    worker = pd.DataFrame(walk, columns=COLUMNS).assign(truncated=False, fuel=[1, 2, 99] * 3)
    rows = pd.concat([worker.assign(worker=0), worker.assign(worker=1)]).sort_index(kind="stable")
    log = dc.from_log(rows, 0.5, autoreset=True)
    assert (log.cost("fuel").ravel().tolist(), log.episodes) == ([1, 2, 0], 6)


@pytest.mark.parametrize("name", ["FrozenLake-v1", "CliffWalking-v1"])
def test_a_simulated_log_reads_back_as_the_model(name, tmp_path):
    mdp, path = dc.from_gymnasium(name, 0.9), tmp_path / "log.csv"
    policy = 0.8 * dc.solve(mdp).policy + 0.05
    run = dc.simulate(name, policy, 30, 0.9, max_steps=18, log=path)
    plain = dc.simulate(name, policy, 30, 0.9, max_steps=18)
    assert (plain.log, plain.returns.tolist()) == (None, run.returns.tolist())
    steps = run.log.groupby("episode")
    earned = (run.log["reward"] * 0.9 ** steps.cumcount()).groupby(run.log["episode"]).sum()
    np.testing.assert_allclose(earned, run.returns)
    assert 0 < run.log["truncated"].sum() == run.truncated < 30
    log = dc.from_log(path, 0.9, like=mdp)
    assert (log.mdp.labels, log.episodes) == (mdp.labels, 30)
    seen = log.mdp.transitions.toarray()[log.counts.ravel() > 0] > 0
    assert mdp.transitions.toarray()[log.counts.ravel() > 0][seen].all()


def test_a_models_own_environment_logs_its_labels(tmp_path):
    states = ["=A1", (0, 1), "7", 7.5]
    mdp = dc.MDP(MOVES, [0, 1, 2, 3], 0.9, allowed=RIVER.allowed, states=states, actions="ab")
    env, path = dc.domains.TabularEnv(mdp), tmp_path / "log.csv"
    run = dc.simulate(env, lambda _: [0.5, 0.5], 40, 0.9, log=path)
    for source in (path, run.log):
        log = dc.from_log(source, 0.9, like=mdp)
        assert np.array_equal(log.mdp.rewards, mdp.rewards)
        starts = run.log.groupby("episode")["state"].first().tolist()
        np.testing.assert_allclose(log.mdp.start, [starts.count(s) / 40 for s in states])
    with pytest.raises(dc.ModelError, match=r"\.csv"):
        dc.simulate(env, lambda _: 0, 1, 0.9, log=tmp_path / "log.npz")


@pytest.fixture(scope="module")
def lake_rows():
    env = gymnasium.make("FrozenLake-v1", max_episode_steps=9)
    return dc.simulate(env, np.full((16, 4), 0.25), 60, 0.9, max_steps=9, log=True).log.eval(
        "fuel = action"
    )


def assert_same(log, other):
    assert log.mdp.to_frame().equals(other.mdp.to_frame())
    assert np.array_equal(log.mdp.start, other.mdp.start)
    assert np.array_equal(log.cost("fuel"), other.cost("fuel"))
    assert log.episodes == other.episodes


def as_d4rl(rows):
    names = ["observations", "actions", "rewards", "next_observations", "terminals", "timeouts"]
    columns = zip([*names, "fuel"], [*COLUMNS, "truncated", "fuel"], strict=True)
    return {name: rows[column].to_numpy() for name, column in columns}


@pytest.mark.parametrize("holder", [dict, SimpleNamespace])
def test_episodes_as_minari_holds_them(lake_rows, holder):
    episodes = [
        holder(
            observations=np.append(rows["state"], rows["next_state"].iloc[-1]),
            actions=rows["action"].to_numpy(),
            rewards=rows["reward"].tolist(),
            terminations=rows["terminated"].to_numpy(),
            truncations=rows["truncated"].to_numpy(),
            infos={
                "fuel": np.append(99, rows["fuel"]),
                "nested": {"x": 1},
                "state": rows["action"],
            },
        )
        for _, rows in lake_rows.groupby("episode")
    ]
    assert_same(dc.from_log(iter(episodes), 0.9), dc.from_log(lake_rows, 0.9))


def test_arrays_as_d4rl_holds_them(lake_rows):
    arrays = as_d4rl(lake_rows) | {"infos/qpos": np.zeros((len(lake_rows), 3)), "metadata/b": [0]}
    arrays["rewards"] = arrays["rewards"][:, None]
    assert_same(dc.from_log(arrays, 0.9), dc.from_log(lake_rows, 0.9))
    for name in ("observations", "next_observations"):
        arrays[name] = np.column_stack(np.divmod(arrays[name], 4))
    cells = dc.from_log(arrays, 0.9)
    assert {4 * y + x for y, x in cells.mdp.states} == set(dc.from_log(lake_rows, 0.9).mdp.states)


def test_without_successors_no_step_crosses_a_cut_off(lake_rows):
    arrays = as_d4rl(lake_rows)
    del arrays["next_observations"]
    rows = lake_rows.astype({"next_state": object}).query("not truncated")
    rows = rows.assign(next_state=rows["next_state"].mask(rows["terminated"], "terminal"))
    assert_same(dc.from_log(arrays, 0.9), dc.from_log(rows, 0.9))
    in_turns = np.argsort(lake_rows.groupby("episode").cumcount().to_numpy(), kind="stable")
    mixed = {name: array[in_turns] for name, array in arrays.items()}
    mixed["env_id"] = lake_rows["episode"].to_numpy()[in_turns]
    assert_same(dc.from_log(mixed, 0.9), dc.from_log(rows, 0.9))
    with pytest.raises(dc.ModelError, match="state in which the episode ended"):
        dc.from_log(arrays, 0.9, like=dc.from_gymnasium("FrozenLake-v1", 0.9))
    del arrays["timeouts"]
    with pytest.raises(dc.ModelError, match="timeouts"):
        dc.from_log(arrays, 0.9)


def test_observations_of_tuple_and_dict_spaces():
    first, second = np.array([1, 2, 3]), np.array([7, 8, 9])
    rest = {"actions": [0, 0], "rewards": [0, 1], "terminations": [0, 1]}
    for seen in ((first, second), {"b": second, "a": first}):
        log = dc.from_log([{"observations": seen, **rest}], 0.9)
        assert log.mdp.states == ((1, 7), (2, 8), (3, 9))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ([], "empty"),
        (3, "not int"),
        ({"states": [0], "observations": [1]}, "two arrays stand for 'state'"),
        ([(0, 0, 1, 0, True)], "episode 0: 'observations' must be an array"),
        ({"observations": [0], "actions": [0], "rewards": [1, 2]}, "1 actions, but 2 entries"),
    ],
)
def test_bad_arrays_are_refused(source, message):
    with pytest.raises(dc.ModelError, match=message):
        dc.from_log(source, 0.9)


@pytest.fixture(scope="module")
def tagged():
    """Episode k starts in state k % 2, and takes its own action k + 1 times."""
    rows = [(k % 2, k, 1, k % 2, False, k, k) for k in range(10) for _ in range(k + 1)]
    return dc.from_log(pd.DataFrame(rows, columns=[*COLUMNS, "episode", "fuel"]), 0.9)


def test_a_split_parts_whole_episodes(tagged):
    first, second = tagged.split(0.7, seed=3)
    assert (first.episodes, second.episodes) == (7, 3)
    assert np.array_equal(first.counts + second.counts, tagged.counts)
    assert not (first.counts * second.counts).any()
    for part in (first, pickle.loads(pickle.dumps(second))):
        assert part.mdp.labels == tagged.mdp.labels
        assert np.array_equal(part.mdp.allowed, part.counts > 0)
        np.testing.assert_allclose(part.mdp.start, (part.counts > 0).sum(axis=1) / part.episodes)
        assert np.array_equal(part.cost("fuel")[part.counts > 0], part.counts[part.counts > 0] - 1)
    assert np.array_equal(tagged.split(0.7, seed=3)[0].counts, first.counts)
    assert not np.array_equal(tagged.split(0.7, seed=4)[0].counts, first.counts)
    assert tagged.split(0.999)[1].episodes == 1


def test_a_resample_draws_whole_episodes(tagged):
    copies = tagged.resample(1).counts.sum(axis=0) / np.arange(1, 11)
    assert (copies.sum(), (copies % 1).any()) == (10, False)
    assert copies.max() > 1


def test_parts_need_episodes(lake_rows):
    shuffled = lake_rows.sample(frac=1, random_state=0)
    assert dc.from_log(shuffled, 0.9, start={0: 1}).split()[0].episodes == 30
    with pytest.raises(dc.ModelError, match="episodes are unknown"):
        dc.from_log(shuffled.drop(columns="episode"), 0.9, start={0: 1}).split()
    with pytest.raises(dc.ModelError, match="two episodes or more"):
        dc.from_log(ROWS[:3], 0.9).resample()
    with pytest.raises(dc.ModelError, match="an exploration has no episodes"):
        dc.from_simulator("FrozenLake-v1", 0.9, samples=1).resample()


def test_a_dead_end_is_no_way_to_stay_safe():
    rows = [("bank", "swim", 1, "rapids", True), ("bank", "walk", 0, "fog", False)]
    model = dc.from_log(pd.DataFrame(rows, columns=COLUMNS), 0.5).mdp
    assert dc.chance_program(model, avoid=model.mask(["rapids"])).solve().objective == 0
