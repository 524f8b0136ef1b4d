"""Models in which a policy takes so long to settle that no residual in doubles proves anything."""

from fractions import Fraction
from itertools import pairwise, product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import seeds
from scipy import sparse

import dualcat as dc
from dualcat.solvers.criteria.undiscounted import havens, stiff
from dualcat.solvers.criteria.undiscounted.components import Components


def two_ladders(rungs, leans):
    """From the middle, climb one of two ladders, and fall back from each rung half the time."""
    n, entries = 2 * rungs + 1, []
    for state, (action, lean) in product(range(n), enumerate(leans)):
        if state in (0, n - 1):
            moves = [(state, 1.0)]
        elif state == rungs:
            moves = [(state - 1, lean), (state + 1, 1 - lean)]
        else:
            moves = [(state + (1 if state > rungs else -1), 0.5), (rungs, 0.5)]
        entries += [(state * len(leans) + action, *move) for move in moves]
    pairs, successors, chances = zip(*entries, strict=True)
    step = sparse.csr_array((chances, (pairs, successors)))
    return dc.MDP(step, np.zeros(n), 1, start=np.arange(n) == rungs)


def walk(ups, rewards=0.0, absorbs=True):
    """A walk on a line that steps up with the chances `(S, A)`, and else down."""
    n = len(ups)
    step = np.zeros((*ups.shape, n))
    for state in range(n):
        step[state, :, min(state + 1, n - 1)] += ups[state]
        step[state, :, max(state - 1, 0)] += 1 - ups[state]
    if absorbs:
        step[[0, -1]] = np.eye(n)[[0, -1], None]
    return dc.MDP(step, rewards + np.zeros(ups.shape), 1, start=np.arange(n) == n // 3)


def two_wells(rare):
    """The chances of stepping up in 20 states, which lead down into states 5 and 14."""
    return np.repeat([1 - rare, rare, 1 - rare, 2 * rare], 5)[:, None]


def odds(ups):
    return [Fraction(1 - up) / Fraction(up) for up in ups]


def chances_of_the_top(ups):
    """The gambler's ruin, exactly."""
    rises = np.cumprod([Fraction(1), *odds(ups[1:-1])])
    return np.append(0, rises.cumsum()) / rises.sum()


def shares_of_time(ups):
    """Detailed balance, exactly."""
    ratios = [Fraction(up) / Fraction(1 - above) for up, above in pairwise(ups)]
    weights = np.cumprod([Fraction(1), *ratios])
    return weights / weights.sum()


@pytest.mark.parametrize("rungs", [100, 1200])
def test_two_ladders_are_climbed_as_often_as_they_are_chosen(rungs):
    mdp = two_ladders(rungs, [0.7])
    solution = dc.chance_program(mdp, reach=mdp.mask([0])).solve()
    assert abs(solution.objective - 0.7) <= solution.gap <= 1e-9
    ever = dc.reach_probability(mdp, solution.policy, mdp.mask([0]), None)
    assert ever == pytest.approx(0.7, rel=1e-12)


@pytest.mark.parametrize(("minimise", "best"), [(False, 0.8), (True, 0.6)])
def test_an_action_that_changes_the_thirtieth_digit_of_a_backup_is_found(minimise, best):
    mdp = two_ladders(100, [0.7, 0.8, 0.6, 0.7])
    solution = dc.chance_program(mdp, reach=mdp.mask([0]), minimise=minimise).solve()
    assert abs(solution.objective - best) <= solution.gap <= 1e-9
    assert solution.actions[100] == 1 + minimise


def test_the_time_on_the_ladders_and_its_visits():
    mdp = two_ladders(100, [0.5]).with_rewards(-np.ones(201))
    solution = dc.total_reward_program(mdp, until=mdp.mask([0, 200])).solve()
    # It takes 2⁹⁹ tries, each of which lasts 3 − 2⁻⁹⁸ steps on average.
    assert solution.objective == pytest.approx(2 - 3 * 2.0**99, rel=1e-12)
    assert solution.occupancy[100, 0] == pytest.approx(2.0**99, rel=1e-12)


@pytest.mark.parametrize("rare", [1e-3, 1e-9])
def test_a_chain_with_two_deep_wells(rare):
    ups = two_wells(rare)
    mdp, top = walk(ups), np.arange(20) == 19
    expected = chances_of_the_top(ups[:, 0]).astype(float)
    assert dc.chance_program(mdp, reach=top).solve().values == pytest.approx(expected, 1e-12, 0)

    endless, shares = walk(ups, np.arange(20.0)[:, None], False), shares_of_time(ups[:, 0])
    solution = dc.average_reward_program(endless).solve()
    assert solution.objective == pytest.approx(float(shares @ np.arange(20)), rel=1e-12)
    assert solution.occupancy[:, 0] == pytest.approx(shares.astype(float), 1e-9, 0)


@settings(max_examples=15)
@given(seeds, st.sampled_from([1e-2, 1e-6, 1e-30]), st.booleans())
def test_stiff_walks_with_choices_equal_exact_enumeration(seed, rare, minimise):
    rng = np.random.default_rng(seed)
    ups = np.repeat([0.9, rare, 0.9, rare], 2)[:, None] * rng.uniform(0.5, 1, (8, 2))
    policies = [ups[np.arange(8), choice] for choice in product(range(2), repeat=8)]
    chances = np.array([chances_of_the_top(policy) for policy in policies])
    best = chances.min(axis=0) if minimise else chances.max(axis=0)
    solution = dc.chance_program(walk(ups), reach=np.arange(8) == 7, minimise=minimise).solve()
    assert solution.values == pytest.approx(best.astype(float), 1e-6, 0)
    assert abs(Fraction(solution.objective) - best[2]) <= solution.gap <= 1.1e-6 * best[2]

    rewards = rng.normal(size=8)
    gain = max(float(shares_of_time(policy) @ rewards) for policy in policies)
    solution = dc.average_reward_program(walk(ups, rewards[:, None], False)).solve()
    assert solution.objective == pytest.approx(gain, abs=solution.gap + 1e-15)


def test_ties_past_the_limit_on_work_are_refused_with_the_reason(monkeypatch):
    monkeypatch.setattr(stiff, "MAX_DECIMAL_WORK", 10)
    mdp = two_ladders(100, [0.7, 0.8])
    with pytest.raises(dc.SolverError, match="actions tie within rounding"):
        dc.chance_program(mdp, reach=mdp.mask([0])).solve()


def test_sums_that_cancel_over_an_age_are_refused():
    mdp = two_ladders(100, [0.5]).with_rewards(
        np.sign(np.arange(201) - 100) * (np.arange(201) % 200 > 0)
    )
    with pytest.raises(dc.SolverError, match="cancel but for rounding"):
        dc.evaluate(mdp, np.zeros(201, dtype=int)).values  # noqa: B018


@pytest.mark.parametrize("length", [30, 550])
def test_a_small_chance_has_digits_of_its_own(length):
    ups = np.tile([0.2, 0.25], (length, 1))
    mdp = walk(ups).with_start(np.arange(length) == 1)
    solution = dc.chance_program(mdp, reach=mdp.mask([length - 1])).solve()
    expected = (3.0 ** np.arange(length) - 1) / (3.0 ** (length - 1) - 1)
    assert solution.values == pytest.approx(expected, 1e-9, 0)
    assert solution.gap <= 1e-9 * expected[1]


def test_a_sure_way_is_found_from_the_graph_however_long_it_takes():
    mdp = two_ladders(3000, [0.5, 1.0])
    solution = dc.chance_program(mdp, reach=mdp.mask([0])).solve()
    assert (solution.objective, solution.actions[3000]) == (1, 1)


def test_a_row_of_end_components_is_passed_through():
    n = 2000
    rooms = np.arange(2 * n)
    # Each room is two states. Action 0 swaps them; from the second, action 1 may move on.
    pairs = [2 * rooms, *[2 * rooms[1::2] + 1] * 2, [4 * n, 4 * n + 2]]
    successors = [rooms ^ 1, rooms[1::2] + 1, np.full(n, 2 * n + 1), [2 * n, 2 * n + 1]]
    chances = [np.ones(2 * n), np.full(n, 0.999), np.full(n, 0.001), [1, 1]]
    columns = map(np.concatenate, (pairs, successors, chances))
    shape = 2 * n + 2, 2
    mdp = dc.MDP.from_outcomes(*columns, np.zeros(4 * n + 2), shape=shape, discount=1)
    solution = dc.chance_program(mdp, reach=mdp.mask([2 * n])).solve()
    assert solution.values[0] == pytest.approx(0.999**n, rel=1e-11)
    assert solution.actions[: 2 * n].tolist() == [0, 1] * n


def listed(rows, start=0):
    """A model from each state's list of actions, each a reward and its `{successor: chance}`."""
    n, width = len(rows), max(map(len, rows))
    outcomes = [
        (state * width + action, successor, chance, reward)
        for state, actions in enumerate(rows)
        for action, (reward, moves) in enumerate(actions)
        for successor, chance in moves.items()
    ]
    columns = zip(*outcomes, strict=True)
    return dc.MDP.from_outcomes(*columns, shape=(n, width), discount=1, start=np.arange(n) == start)


def test_a_long_row_of_stiff_parts_does_not_multiply_their_errors():
    rows = [[(0, {0: 1})], [(0, {1: 1})]]
    for state in range(2, 82, 2):
        rows += [[(0, {state + 1: 1, state - 2: 1e-20, 1: risk}) for risk in (2e-22, 1e-22)]]
        rows += [[(0, {state: 1})]]
    solution = dc.chance_program(listed(rows, 80), reach=np.arange(82) == 0).solve()
    assert abs(solution.objective - 1.01**-40) <= solution.gap <= 1e-10


@pytest.mark.parametrize("rare", [2.0**-30, 2.0**-44])
@pytest.mark.parametrize("few", [0, 100])
def test_a_huge_bias_does_not_hide_what_a_cycle_earns_or_loses(monkeypatch, rare, few):
    def two_spells(loss):
        good = [(1, {1: 1 - rare, 2: rare})]
        bad = [(-loss, {2: 1 - rare, 3: rare})]
        return listed([[(0, {0: 1})], good, bad, [(0, {1: 1}), (-1 / rare, {0: 1})]], 1)

    monkeypatch.setattr(havens, "FEW_OUTCOMES", few)
    with pytest.raises(dc.ModelError, match="unbounded"):
        dc.total_reward_program(two_spells(1 - 2**-12))
    # Each lap loses, so it is best to pay for the way out at once.
    solution = dc.total_reward_program(two_spells(1 + 2**-12)).solve()
    assert solution.objective == pytest.approx(-(1 + 2**-12) / rare, rel=1e-9)


@pytest.mark.parametrize("rare", [1e-14, 1e-160])
def test_a_cycle_that_earns_once_in_an_age_is_unbounded(rare):
    mdp = listed([[(0, {0: 1, 1: rare})], [(2, {2: 1})], [(-1, {0: 1})]])
    with pytest.raises(dc.ModelError, match="unbounded"):
        dc.total_reward_program(mdp)


def test_the_least_chance_of_earning_for_ever_is_worth_infinity():
    rows = [[(0, {0: 1})], [(1, {1: 1})], [(0, {2: 1}), (0, {0: 1, 1: 1e-20})]]
    assert dc.total_reward_program(listed(rows)).solve().values.tolist() == [0, np.inf, np.inf]


def test_a_cheap_cycle_beside_a_huge_total():
    """The best lap costs 1 and ends once in 10¹⁶⁰."""
    leaking = [(-2, {3: 1}), *[(0, {0: 1e-160, 2: 1})] * 2]
    rows = [[(0, {0: 1})], leaking, [(-1, {1: 1}), (-2, {0: 1e-160, 2: 1})], [(-1, {2: 1})]]
    solution = dc.total_reward_program(listed(rows, 2)).solve()
    assert solution.objective == pytest.approx(-1e160, rel=1e-9)


def test_a_total_that_no_double_holds_is_refused_with_the_reason():
    mdp = two_ladders(1100, [0.5]).with_rewards(-np.ones(2201))
    with pytest.raises(dc.SolverError, match="the largest double"):
        dc.total_reward_program(mdp, until=mdp.mask([0, 2200])).solve()


def test_chances_within_rounding_of_one_need_no_more_digits(monkeypatch):
    monkeypatch.setattr(stiff, "MAX_DECIMAL_WORK", 0)
    n = 3001
    moves = [[(0, {k + 1: up, k - 1: 1 - up}) for up in (0.5, 0.49, 0.51)] for k in range(1, n - 1)]
    mdp = listed([[(0, {0: 1})], *moves, [(0, {n - 1: 1})]], 1)
    solution = dc.chance_program(mdp, reach=np.arange(n) == n - 1).solve()
    assert solution.values == pytest.approx(1 - (49 / 51) ** np.arange(n), rel=1e-6)


def test_end_components_that_come_to_light_one_after_another():
    """On a fair walk each state can idle with a twin, so every such pair is an end component."""
    n = 40
    steps = [[(0, {k + n: 1}), (0, {k - 1: 0.5, k + 1: 0.5})] for k in range(1, n - 1)]
    twins = [[(0, {k: 1})] for k in range(n)]
    mdp = listed([[(0, {n: 1})], *steps, [(0, {2 * n - 1: 1})], *twins], n - 1)
    found = Components(mdp.dynamics, mdp.allowed)
    assert found.pairs[:, 0].all()
    assert not found.pairs[:, 1].any()
    assert len(set(found.labels)) == n
    assert (found.labels[:n] == found.labels[n:]).all()
    # Only the top and its twin are sure to reach the top.
    costly = mdp.with_rewards(-np.ones(2 * n))
    values = dc.total_reward_program(costly, until=np.arange(2 * n) == n - 1).solve().values
    assert np.flatnonzero(np.isfinite(values)).tolist() == [n - 1, 2 * n - 1]


def test_chances_that_underflow_need_no_more_digits(monkeypatch):
    monkeypatch.setattr(stiff, "MAX_DECIMAL_WORK", 0)
    n, ups = 4001, (0.5, 0.4, 0.6)
    moves = [[(0, {k + 1: up, k - 1: 1 - up}) for up in ups] for k in range(1, n - 1)]
    mdp = listed([[(0, {0: 1})], *moves, [(0, {n - 1: 1})]], 1)
    solution = dc.chance_program(mdp, reach=np.arange(n) == n - 1, minimise=True).solve()
    assert solution.values == pytest.approx((2 / 3) ** np.arange(n)[::-1], 1e-6, 1e-290)


def test_a_slow_cycle_whose_last_digits_decide_the_total_is_refused():
    # Each state lasts 10²⁰ steps. Were the cycle to count as balanced, it would be worth 5·10¹⁹.
    rare, step = 1e-20, np.zeros((3, 2, 3))
    step[0, 0, :2], step[1, 0, :2], step[2, 0, 2], step[:, 1, 2] = (1, rare), (rare, 1), 1, 1
    mdp = dc.MDP(step, [[1, -1e30], [-1 - 1e-14, -1e30], [0, 0]], 1)
    with pytest.raises(dc.SolverError, match="last digits decide"):
        dc.total_reward_program(mdp)
