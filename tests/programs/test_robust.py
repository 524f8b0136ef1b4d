"""The robust optimum, against an LP for each pair."""

import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from reference import dense, large_mdp, optimal_values, random_mdp, random_policy, seeds, values_of
from scipy import sparse
from scipy.optimize import linprog

import dualcat as dc
from dualcat.solvers.robust import certify

KINDS = ("ball", "intervals", "scenarios")


def listed_mdp(seed, like=None):
    """A model with forbidden actions, long rows, and successors that repeat with other rewards."""
    rng = np.random.default_rng(seed)
    like = like or random_mdp(seed, int(rng.integers(2, 5)))
    pairs = np.flatnonzero(like.allowed)
    pairs = np.repeat(pairs, rng.choice([1, 2, 3, 5, 20], len(pairs)))
    chances = rng.exponential(size=len(pairs)) ** 2
    mdp = dc.MDP.from_outcomes(
        pairs,
        rng.integers(like.n_states, size=len(pairs)),
        chances / np.bincount(pairs, chances)[pairs],
        rng.normal(size=len(pairs)).round(rng.choice([0, 9])),
        shape=like.shape,
        discount=like.discount,
        start=like.start,
    )
    return mdp.with_rewards(mdp.rewards) if rng.random() < 0.3 else mdp


def outcomes(mdp):
    """Map each allowed pair to the successors, chances and rewards of its outcomes."""
    columns = ["next_state", "probability", "reward"]
    groups = mdp.to_frame().groupby(["state", "action"])
    return {pair: [rows[name].to_numpy() for name in columns] for pair, rows in groups}


def drawn(kind, seed):
    """Return a model, a set, and the function that gives a pair's least r + γV within it."""
    mdp, rng = listed_mdp(seed), np.random.default_rng(seed + 1)
    rows, discount = outcomes(mdp), mdp.discount
    if kind == "scenarios":
        models = [listed_mdp(seed + k, mdp) for k in range(rng.integers(2), rng.choice([3, 14]))]
        tables = [(each.rewards, dense(each)) for each in models]

        def least(pair, values):
            return min(paid[pair] + discount * moves[pair] @ values for paid, moves in tables)

        return mdp, dc.Scenarios(models), least
    if kind == "ball":
        radius = rng.choice([0, 0.05, 0.4, 1.3, 3], mdp.shape)

        def least(pair, values):
            entered, centre, paid = rows[pair]
            eye, ones = np.eye(len(centre)), np.ones(len(centre))
            limits = np.block([[eye, -eye], [-eye, -eye], [0 * ones, ones]])
            costs = np.append(paid + discount * values[entered], 0 * ones)
            bounds = [*centre, *-centre, radius[pair]]
            return linprog(costs, limits, bounds, [[*ones, *0 * ones]], [1]).fun

        return mdp, dc.L1Ball(radius), least
    centre = dense(mdp if rng.random() < 0.5 else listed_mdp(seed + 1, mdp))
    low, high = centre + rng.choice([0, 0.1, 1], (2, *centre.shape)) * [[[[-1]]], [[[1]]]]
    others = rng.normal(size=centre.shape)
    given = None if mdp.outcome_rewards is None and rng.random() < 0.5 else others

    def least(pair, values):
        (entered, chances, paid), size = rows[pair], mdp.n_states
        masses = np.bincount(entered, chances, size)
        means = others[pair].copy()
        if given is None:
            means[:] = paid[0]
        np.divide(np.bincount(entered, chances * paid, size), masses, out=means, where=masses > 0)
        bounds = np.transpose([low[pair].clip(0), high[pair]])
        return linprog(means + discount * values, None, None, [np.ones(size)], [1], bounds).fun

    tables = [sparse.csr_array(x.reshape(-1, mdp.n_states)) for x in (low, high)]
    return mdp, dc.Intervals(*(tables if seed % 2 else (low, high)), given), least


def backed_up(mdp, least, values):
    q = np.full(mdp.shape, -np.inf)
    for pair in zip(*np.nonzero(mdp.allowed), strict=True):
        q[pair] = least(pair, values)
    return q


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=10)
@given(seed=seeds)
def test_the_optimum_is_the_fixed_point_of_an_lp_for_each_pair(kind, seed):
    mdp, uncertainty, least = drawn(kind, seed)
    found = dc.robust_program(mdp, uncertainty).solve(tolerance=1e-10)
    q, worst = backed_up(mdp, least, found.values), found.worst_case
    np.testing.assert_allclose(found.q, q, atol=1e-6)
    np.testing.assert_allclose(q.max(axis=1), found.values, atol=1e-6)
    # Nature's model and the policy are a saddle point.
    np.testing.assert_allclose(optimal_values(worst), found.values, atol=1e-6)
    np.testing.assert_allclose(values_of(worst, found.policy), found.values, atol=1e-6)
    assert worst.dynamics.probabilities.min() > 0
    assert np.array_equal(worst.allowed, mdp.allowed)
    # Nature's model lies in the set, so at no other values is it below the set's least.
    other = np.random.default_rng(seed).normal(size=mdp.n_states)
    inside = worst.rewards + mdp.discount * dense(worst) @ other
    assert (inside >= backed_up(mdp, least, other) - 1e-6).all()


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=4)
@given(seed=seeds)
def test_a_given_policy_has_its_own_worst_case_and_cvxpy_agrees(kind, seed):
    mdp, uncertainty, least = drawn(kind, seed)
    policy = random_policy(mdp, seed)
    program = dc.robust_program(mdp, uncertainty, policy)
    found = program.solve()
    q = np.where(mdp.allowed, backed_up(mdp, least, found.values), 0)
    np.testing.assert_allclose((policy * q).sum(axis=1), found.values, atol=1e-5)
    assert program.problem.value == pytest.approx(found.objective, abs=1e-4)
    assert max(np.max(each.violation()) for each in program.problem.constraints) < 1e-9
    assert program.problem.solve("HIGHS") == pytest.approx(found.objective, abs=1e-4)


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=10)
@given(seed=seeds)
def test_the_certificate_holds_for_wrong_values(kind, seed):
    mdp, uncertainty, _ = drawn(kind, seed)
    best, rng = dc.robust_program(mdp, uncertainty).solve(), np.random.default_rng(seed)
    wrong = best.values + rng.normal(size=mdp.n_states) * rng.choice([0.01, 1, 1e4], mdp.n_states)
    found = certify(uncertainty.bind(mdp), wrong, None)
    earned = dc.robust_program(mdp, uncertainty, found.policy).solve().objective
    assert np.ptp([found.objective, earned, best.objective]) <= found.gap + 1e-6
    assert not found.meets(1e-6)


def test_the_problem_is_natures_lp_at_the_optimal_policy(tmp_path):
    grid = dc.domains.gridworld("S..G\n.xx.", slip=0.2)
    program = dc.robust_program(grid, dc.L1Ball(0.3))
    optimum, flow = program.problem.solve("HIGHS"), program.problem.constraints[0]
    prices, found = flow.dual_value.copy(), program.solve("CLARABEL")
    assert [found.objective, found.raw.objective] == pytest.approx([optimum] * 2)
    np.testing.assert_allclose([flow.dual_value, found.duals], [prices] * 2, atol=1e-6)
    assert "Nature" in program.latex()
    assert "flow" in program.write(tmp_path / "nature.lp").read_text()
    assert found.to_frame(by="pair")["slack"].min() == 0
    assert pickle.loads(pickle.dumps(program)).solve().objective == found.objective


@pytest.mark.parametrize("seed", range(4))
def test_a_large_model_agrees_with_value_iteration_over_its_scenarios(seed):
    models = [large_mdp(seed + 10 * k, discount=0.95) for k in range(2)]
    values = np.zeros(models[0].n_states)
    for _ in range(500):
        tables = [m.rewards + 0.95 * (m.transitions @ values).reshape(m.shape) for m in models]
        values = np.min(tables, axis=0).max(axis=1)
    found = dc.robust_program(models[0], dc.Scenarios(models)).solve()
    assert np.abs(found.values - values).max() <= found.residual + 1e-9 < 1e-4


def test_scenarios_are_mixed_pair_by_pair():
    rng = np.random.default_rng(0)
    tables = [(rng.dirichlet([1, 1], (2, 2)), rng.normal(size=(2, 2, 2))) for _ in range(2)]
    first, second = (dc.MDP(*each, 0.9) for each in tables)
    pairs = list(np.ndindex(2, 2))
    mixes = [np.reshape(mask, (2, 2)) for mask in itertools.product([0, 1], repeat=len(pairs))]
    models = [
        dc.MDP(
            np.where(mask[..., None], dense(first), dense(second)),
            np.where(mask, first.rewards, second.rewards),
            0.9,
        )
        for mask in mixes
    ]
    found = dc.robust_program(first, dc.Scenarios([first, second])).solve()
    np.testing.assert_allclose(found.values, np.min(list(map(optimal_values, models)), axis=0))


def test_an_episodes_end_and_each_outcomes_reward_are_kept():
    # Going on pays 0 or 2, and ending pays 5. State 1 itself is never entered.
    mdp = dc.MDP.from_outcomes(
        [0, 0, 0, 1],
        [0, 0, 1, 0],
        [0.2, 0.3, 0.5, 1],
        [0, 2, 5, 1],
        shape=(2, 1),
        discount=0.5,
        start=[1, 0],
        terminated=[0, 0, 1, 0],
    )
    ball = dc.robust_program(mdp, dc.L1Ball(0.2)).solve()
    box = dc.robust_program(mdp, dc.Intervals(0.8 * mdp.transitions, 1.2 * mdp.transitions)).solve()
    for found, chances in ((ball, [0.3, 0.3, 0.4]), (box, [0.24, 0.36, 0.4])):
        rows = found.worst_case.to_frame()
        assert rows["probability"].tolist() == pytest.approx([*chances, 1, 1])
        assert rows["reward"].tolist() == [0, 2, 5, 1, 0]
        assert found.objective == pytest.approx(np.dot(chances, [0, 2, 5]) / 0.7)
        assert found.worst_case.diverted.tolist() == [False, True, False]


@pytest.mark.parametrize("outlier", [-1e15, 1e15])
def test_a_state_that_nature_cannot_or_will_not_enter_costs_no_digits(outlier):
    moves = np.array([[[0.7, 0.3, 0]], [[0.3, 0.7, 0]], [[0, 0, 1]]])
    mdp = dc.MDP(moves, [1, 0, outlier], 0.9, [1, 0, 0])
    # What rounding leaves of 1 − 0.7 − 0.3 must not reach the third state.
    wide = moves + np.array([0, 0, 0.5])
    for low, high in [(moves, wide), *[(0 * moves, wide)] * (outlier > 0)]:
        found = dc.robust_program(mdp, dc.Intervals(low, high)).solve()
        assert abs(found.objective - (5 + 0.5 / 0.64)) <= found.gap < 1e-9


@pytest.mark.parametrize("seed", [43, 118])
def test_values_that_nature_brings_to_zero_are_certified(seed):
    found = dc.robust_program(large_mdp(seed), dc.L1Ball(1)).solve()
    assert found.objective == pytest.approx(dc.solve(found.worst_case).objective, abs=1e-9)
    assert abs(found.objective) < 1e-9


def test_bounds_with_labels_are_matched_by_them():
    mdp = dc.MDP([[[0.5, 0.5]], [[0, 1]]], [1, 0], 0.5, [1, 0], states="ab", actions=["go"])
    rows = pd.MultiIndex.from_tuples([("b", "go"), ("a", "go")])
    high = pd.DataFrame([[1, 0], [0.8, 1]], rows, ["b", "a"])
    found = dc.robust_program(mdp, dc.Intervals(0 * high, high)).solve()
    assert found.objective == pytest.approx(1 / (1 - 0.5 * 0.2))


LINE = dc.domains.gridworld("S.G", slip=0.3)
P = dense(LINE)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: dc.L1Ball(-0.1), "radius must"),
        (lambda: dc.L1Ball([0, np.nan, 0, 0]), "radius must be finite"),
        (lambda: dc.L1Ball(-np.ones((4, 4))), "must not be negative"),
        (lambda: dc.L1Ball([1, 1]), "radius has shape"),
        (lambda: dc.Intervals(1.1 * P, 2 * P), r"state \(0, 0\), action 'up': low sums to 1.1"),
        (lambda: dc.Intervals(0 * P, 0.9 * P), "high sums to 0.9, so the intervals hold no"),
        (lambda: dc.Intervals(0 * P, 0 * P), "high sums to 0, so"),
        (lambda: dc.Intervals(P, 0.5 * P), "'terminal' is at least 1 and at most 0.5"),
        (lambda: dc.Intervals(P, P * np.nan), "high is NaN"),
        (lambda: dc.Intervals(0, 1), "shaped like the transitions"),
        (lambda: dc.Intervals(P, P + 0.1), r"move to state \(0, 2\), which the model lacks"),
        (lambda: dc.Intervals(P, P, LINE.on_entry(np.ones(4))), "sparse table of rewards"),
        (lambda: dc.Scenarios([]), "empty"),
        (lambda: dc.Scenarios(LINE), "in brackets"),
        (lambda: dc.Scenarios([LINE, P]), "scenario 1 must be an MDP"),
        (lambda: dc.Scenarios([LINE.with_discount(0.5)]), "scenario 0 has the discount"),
        (lambda: 0.1, "uncertainty must be L1Ball"),
    ],
)
def test_a_set_that_holds_nothing_or_does_not_fit_is_refused_at_once(build, message):
    with pytest.raises(dc.ModelError, match=message):
        dc.robust_program(LINE, build())


def test_what_has_no_meaning_against_nature_is_refused():
    program = dc.robust_program(LINE, dc.L1Ball(0.1))
    found = program.solve()
    for call, message in (
        (lambda: dc.robust_program(LINE.with_discount(1), dc.L1Ball(0)), "discount below 1"),
        (lambda: program.subject_to(lambda d: d[0] <= 0.1), "takes no constraints"),
        (lambda: found.gradient, "no gradient"),
        (lambda: found.stable_range(np.ones(4)), "stable range"),
    ):
        with pytest.raises(dc.ModelError, match=message):
            call()
