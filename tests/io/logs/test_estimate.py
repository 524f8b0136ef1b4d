import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import dualcat as dc
from dualcat.evaluation.memory.controller import as_controller
from dualcat.evaluation.memory.memory import Memory
from dualcat.io.logs.excursions import Excursion

DRAWN = runpy.run_path(str(Path(__file__).parents[3] / "benchmarks" / "log_populations.py"))
POPULATIONS, play, uniform = DRAWN["POPULATIONS"], DRAWN["play"], DRAWN["uniform"]
COLUMNS = ["state", "action", "reward", "next_state", "terminated"]


@pytest.mark.parametrize(
    "name",
    [
        "random graph, 50 episodes",
        "actions never tried, 50 episodes",
        "deterministic, 5 episodes",
        "FrozenLake, 20 episodes",
        "rare jackpot, 20 episodes",
        "rare trap, 30 episodes",
        "corridor, 40 episodes",
        "300 starts, 1,000 episodes",
        "retries from 300 starts, 3,000 episodes",
        "luck by episode, 30 episodes",
    ],
)
def test_the_interval_covers_the_truth(name):
    cases = [POPULATIONS[name](np.random.default_rng(seed)) for seed in range(20)]
    found = [(case.log().estimate(case.policy), case.truth()) for case in cases]
    assert sum(each.low <= truth <= each.high for each, truth in found) >= 18


@pytest.mark.parametrize(
    "name",
    [
        "random graph, 1,000 episodes",
        "FrozenLake, 2,000 episodes, a controller",
        "FrozenLake, 2,000 episodes, 20 steps",
        "one episode of 5,000 steps, `start` given",
    ],
)
def test_with_many_rows_it_is_not_much_wider_than_the_errors(name):
    cases = [POPULATIONS[name](np.random.default_rng(seed)) for seed in range(10)]
    found = [case.log().estimate(case.policy) for case in cases]
    value, low, high = np.array([(each.value, each.low, each.high) for each in found]).T
    truth = np.array([case.truth() for case in cases])
    assert ((low <= truth) & (truth <= high)).sum() >= 9
    assert np.median(high - low) < 3 * 4 * np.sqrt(np.mean((value - truth) ** 2))


@pytest.mark.parametrize("wins", [0, 3, 30, 60])
@pytest.mark.parametrize("confidence", [0.8, 0.99])
def test_a_coin_gets_about_the_exact_interval(wins, confidence):
    rows = pd.DataFrame([("s", 0, int(k < wins), "end", True) for k in range(60)], columns=COLUMNS)
    found = dc.from_log(rows, 0, start={"s": 1}, reward_range=(0, 1)).estimate([0, 0], confidence)
    exact = tuple(stats.binomtest(wins, 60).proportion_ci(confidence))
    # Only the reweighting is random, and it moves nothing if every toss is alike.
    beyond = np.array([exact[0] - found.low, found.high - exact[1]])
    assert (beyond > (-0.02 if wins % 60 else -0.002)).all()
    assert (beyond < (0.06 if wins % 60 else 0.002)).all()


def test_leaving_the_data_widens_the_interval_by_the_rewards_range():
    walk = [("a", "go", 1, "b", False), ("b", "go", 2, "end", True), ("a", "quit", 0, "end", True)]
    rows = pd.DataFrame(walk * 3000, columns=COLUMNS)
    log = dc.from_log(rows, 0.5, reward_range=(-3, 5))
    found = log.estimate(lambda state: [0.75, 0.25] if state == "b" else "go")
    # A quarter of episodes leave at the second step, which holds half of the discounted time.
    assert found.uncovered == pytest.approx(1 / 8)
    assert (found.low, found.high) == pytest.approx((1.75 - 3 / 4, 1.75 + 5 / 4), abs=0.02)
    covered = log.estimate(lambda state: "go")
    assert (covered.value, covered.uncovered) == (2, 0)
    assert covered.ratios[:2].tolist() == [[2, 0], [2, 0]]
    assert covered.to_frame()["count"].tolist() == [3000, 3000, 0]


def test_a_single_episode_does_not_show_where_others_start():
    rows = pd.DataFrame([(0, 0, 0, 1, False)] + [(1, 0, 1, 1, False)] * 999, columns=COLUMNS)
    unsure, sure = (
        dc.from_log(rows, 0.5, start=start).estimate([0, 0]) for start in (None, {1: 1})
    )
    assert (unsure.low, unsure.high) == pytest.approx((0, 2), abs=0.05)
    assert (sure.low, sure.high) == pytest.approx((2, 2), abs=0.02)


def test_a_log_without_any_reward_bounds_nothing():
    log = dc.from_log(pd.DataFrame([(0, 0, 0, 1, True)] * 9, columns=COLUMNS), 0.5)
    with pytest.warns(UserWarning, match="reward_range"):
        assert (log.estimate([0, 0]).low, log.estimate([0, 0]).high) == (-np.inf, np.inf)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("is_endless", [False, True])
def test_a_controller_under_other_chances_earns_what_evaluate_says(seed, is_endless):
    rng = np.random.default_rng(seed)
    mdp = dc.domains.garnet(4, 2, seed=rng)
    memory = Memory(np.array([0.3, 0.7]), (rng.random(4) < 0.5,), np.array([0.2, 0.0]))
    steps, then = rng.dirichlet([1, 1], (3, 16)), rng.integers(2, size=16)
    controller = dc.Controller(mdp.shape, memory, steps, then if is_endless else None)
    chances, start = rng.random(mdp.dynamics.n_outcomes), rng.dirichlet(np.ones(4))
    chances /= mdp.dynamics.total(chances).ravel()[mdp.dynamics.pairs]
    columns = mdp.dynamics.pairs, mdp.dynamics.successors, chances
    paid = mdp.rewards.ravel()[mdp.dynamics.pairs]
    other = dc.MDP.from_outcomes(*columns, paid, shape=(4, 2), discount=0.9, start=start)
    excursion = Excursion(mdp, as_controller(mdp, controller), np.zeros((4, 2), bool))
    expected = dc.evaluate(other, controller).expected_return
    assert excursion.earnings(chances, start) == pytest.approx((expected, 0))


def test_a_horizon_bounds_the_time_outside_even_without_a_discount():
    rows = pd.DataFrame([(0, 0, 1, 0, False)] * 5000 + [(1, 1, 0, 0, False)], columns=COLUMNS)
    log = dc.from_log(rows, 1, start={0: 1})
    found = log.estimate(np.eye(2)[[[0, 0], [0, 0], [0, 0], [1, 1], [0, 0]]])
    assert (found.low, found.high, found.uncovered) == pytest.approx((3, 5, 0.4), abs=0.03)
    with pytest.raises(dc.ModelError, match="without a horizon"):
        log.estimate([0, 0])


def test_a_policy_is_flattered_by_its_own_log_and_not_by_the_rest():
    errors = []
    for seed in range(20):
        rng = np.random.default_rng(seed)
        mdp = dc.domains.garnet(5, 8, seed=rng).with_rewards(np.zeros(5))
        rows = play(mdp, uniform(mdp), 80, 20, rng).assign(reward=rng.choice([-1, 1], 1600))
        chosen_on, held_out = dc.from_log(rows, 0.9, like=mdp).split(0.5, seed)
        solution = dc.solve(chosen_on.mdp)
        fair = held_out.estimate(solution)
        errors.append((solution.expected_return, fair.value, fair.low <= 0 <= fair.high))
    own, other, covered = np.mean(errors, axis=0)
    assert own > 2.5
    assert abs(other) < 0.6
    assert covered >= 0.9


def test_a_memory_too_large_to_follow_is_refused_at_once():
    rows = pd.DataFrame([(0, 0, k, 0, False) for k in range(5000)], columns=COLUMNS)
    memory = Memory(np.full(5000, 1 / 5000))
    with pytest.raises(dc.ModelError, match="5,000 memories"):
        dc.from_log(rows, 0.5).estimate(
            dc.Controller.stationary((1, 1), memory, np.ones((5000, 1)))
        )


def test_an_exploration_gives_estimates_too():
    lake = dc.from_gymnasium("FrozenLake-v1", 0.9)
    best = dc.solve(lake)
    found = dc.from_simulator("FrozenLake-v1", 0.9, samples=100).estimate(best)
    assert 0 <= found.low < best.objective < found.high < 1.5


def test_the_seed_fixes_the_interval_and_bad_arguments_are_refused():
    rows = pd.DataFrame([("b", 0, 1, "a", False), ("a", 0, 0, "b", False)] * 90, columns=COLUMNS)
    log = dc.from_log(rows.assign(reward=range(180)), 0.9, start={"a": 1})
    lows = [log.estimate([0, 0], seed=seed).low for seed in (1, 1, 2)]
    assert lows[0] == lows[1] != lows[2]
    for confidence in (0, 95, 1 - 1e-9):
        with pytest.raises(dc.ModelError, match="confidence"):
            log.estimate([0, 0], confidence)
    swapped = dc.MDP(np.ones((2, 1, 2)) / 2, [0, 1], 0.9, states="ab")
    with pytest.raises(dc.ModelError, match="like="):
        log.estimate(dc.solve(swapped))
