import math
from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest
import reference
from hypothesis import given
from reference import random_mdp, seeds

import dualcat as dc
from dualcat.theory import CLAIMS, Instance, check_all
from dualcat.theory.claims import policies

SHIPPED = {claim.name: claim for claim in CLAIMS}


def two_rooms(rewards=(0.0, 1.0), discount=0.9, scale=1.0):
    """Action a moves to state a, and pays rewards[a]; the start is state 0."""
    moves = np.tile(np.eye(2), (2, 1, 1))
    paid = scale * np.tile(rewards, (2, 1))
    return dc.MDP(moves, paid, discount, [1, 0], states=["hall", "den"], actions=["out", "in"])


def own_library(*tasks):
    return dc.Library.from_tasks(tasks)


def near_sources(task, seed, distances=(0.1, 1.0, 3.0)):
    noise = np.random.default_rng(seed).normal(size=(len(distances), *task.shape))
    return [task.with_rewards(task.rewards + d * n) for d, n in zip(distances, noise, strict=True)]


@pytest.mark.parametrize("seed", range(12))
def test_every_side_equals_a_dense_brute_force(seed):
    rng, c, discount = np.random.default_rng(seed), 8.0, 0.8
    base = random_mdp(seed, 3, 3, discount).with_start(np.full(3, 1 / 3))
    task = base.with_rewards(rng.normal(size=base.shape))
    sources, ok, h = near_sources(task, seed), task.allowed, 1 - discount
    features = rng.normal(size=(3, 3, 9))
    every = list(reference.deterministic_policies(task))

    def caution(policy):
        d = reference.occupancy_of(task, policy)
        return c * ((d * task.rewards**2).sum() - (d * task.rewards).sum() ** 2)

    def objective(policy):
        return task.start @ reference.values_of(task, policy) - caution(policy)

    def optimum(mdp):
        return max(every, key=lambda policy: reference.values_of(mdp, policy).sum())

    def q(policy, mdp=task):
        return reference.q_of(mdp, policy)[ok]

    own, best, oracle = list(map(optimum, sources)), optimum(task), max(every, key=objective)
    paid = np.array(list(map(caution, own)))
    q_max = np.max([reference.q_of(task, p) - caution(p) for p in own], axis=0)
    cat = np.eye(3)[np.where(ok, q_max, -np.inf).argmax(axis=1)]
    backed_up = (task.rewards + discount * reference.dense(task) @ (cat * q_max).sum(axis=1))[ok]
    changes = np.array([(task.rewards - source.rewards)[ok] for source in sources])
    norms, spans = np.abs(changes).max(axis=1), np.ptp(changes, axis=1) / h
    cl, ck = c * np.ptp(task.rewards[ok]) ** 2 / 2, c * np.ptp(task.rewards[ok]) ** 2 / 4
    shortfall = q(oracle) - caution(oracle) - q(cat) + caution(cat)
    handicaps, regret = paid - paid.min(), objective(oracle) - objective(cat)
    mean = (reference.occupancy_of(task, oracle) * task.rewards).sum()
    d, v = reference.occupancy_of, reference.values_of
    pairs = list(zip(own, sources, strict=True))
    eq8 = 2 * norms.min() / h + 4 * cl + ck
    expected = {
        "theorem1": (np.abs(shortfall).max(), eq8),
        "theorem1_one_sided": (shortfall.max(), eq8),
        "lemma1": ([np.abs(q(best) - q(p, m)).max() for p, m in pairs], norms / h),
        "lemma2": ([np.abs(q(p) - q(p, m)).max() for p, m in pairs], norms / h),
        "lemma3": (max(np.abs(d(task, oracle) - d(task, p)).sum() for p in own), 2),
        "lemma4": (np.abs(caution(oracle) - paid).max(), 2 * cl),
        "lemma5": (np.abs(q(oracle) - q(best)).max(), 2 * discount * cl),
        "lemma6": (
            [np.abs(q(oracle) - caution(oracle) - q(p) + caution(p)).max() for p in own],
            2 * norms / h + 4 * cl,
        ),
        "lemma7": ([(q(p) - backed_up).max() for p in own], paid),
        "lemma8": ([(q(p) - q(cat)).max() for p in own], paid),
        "bound_a": ([(q(p) - q(cat)).max() for p in own], discount * handicaps),
        "bound_a_values": ([(v(task, p) - v(task, cat)).max() for p in own], handicaps),
        "bound_b": (regret, (spans + handicaps).min() + caution(cat) - caution(oracle)),
        "bound_b_spread": (regret, spans.min() + 2 * ck),
        "bound_c": ((q(oracle) - q(cat)).max(), discount * (spans + handicaps).min()),
        "bound_c_spread": (shortfall.max(), discount * spans.min() + (1 + discount) * ck),
        "bound_d": (
            (q(cat) - q(oracle)).max(),
            discount * c * np.ptp((task.rewards[ok] - mean) ** 2),
        ),
        "theorem1_tight": (np.abs(shortfall).max(), discount * spans.min() + 3.6 * cl),
    }
    library = dc.Library.from_tasks(sources, features)
    checks = check_all(library, task, c * dc.Variance())
    for name, (gaps, bounds) in expected.items():
        check = checks[name]
        j = library.names.index(check.source) if np.ndim(gaps) else ()
        assert check.verdict == "holds", name
        assert check.gap == pytest.approx(np.array(gaps)[j], abs=1e-7), name
        assert check.bound == pytest.approx(np.array(bounds)[j], abs=1e-7), name
        if np.ndim(gaps):
            ratios = np.divide(gaps, bounds, out=np.zeros(3), where=bounds > 1e-9)
            assert check.ratio == pytest.approx(max(ratios.max(), 0), abs=1e-6), name
    assert checks["corollary1"].bound >= eq8 - 1e-9


def test_the_corollary_uses_the_longest_feature_and_the_nearest_weights():
    task = two_rooms()
    features = np.tile([[3.0, 4.0], [1.0, 0.0]], (2, 1, 1))
    library = dc.Library.from_tasks(
        [task.with_rewards(features @ w) for w in ([1.0, 2.0], [9.0, 9.0])], features
    )
    check = check_all(library, [1.3, 2.4], None)["corollary1"]
    assert check.bound == pytest.approx(2 * 5 * 0.5 / 0.1)


def test_global_constants_come_from_the_most_dangerous_policy():
    task = two_rooms()
    check = dc.check_theorem1(own_library(task), task, 3 * dc.Barrier([0, 1], 1.0))
    # From the hall, at most γ of the time is spent in the den.
    assert (check.constants, check.verdict) == ("global", "holds")
    assert pytest.approx((1 / (2 * 0.1), -math.log(0.1))) == (check.L, check.K)
    assert check.bound == pytest.approx(3 * (4 * 5 - math.log(0.1)))
    assert check.state in task.states
    assert check.action in task.actions


def test_local_constants_cover_only_the_policies_compared_and_the_sources_kept():
    task, reckless = two_rooms((1.0, 0.0)), two_rooms((1.0, 1.1))
    timid = two_rooms((5.0, 0.0))
    check = dc.check_theorem1(own_library(reckless, timid), task, dc.Barrier([0, 1], 0.5))
    assert (check.constants, check.verdict) == ("local", "holds")
    assert pytest.approx((1.0, math.log(2))) == (check.L, check.K)
    assert check.bound == pytest.approx(2 * 4 / 0.1 + 4 + math.log(2))


def test_a_policy_on_the_barrier_itself_gets_no_finite_constants():
    for seed in range(10):
        task = dc.domains.garnet(5, 2, seed=seed)
        check = dc.check_theorem1(own_library(task), task, dc.Barrier(np.ones(5), 1.0))
        assert check.verdict == "not applicable"


@pytest.mark.parametrize(
    ("library", "caution", "reason"),
    [
        (own_library, dc.Barrier([0, 1], 0.5), "every source breaches the barrier"),
        (own_library, dc.KL(np.full((2, 2), 0.25)), "KL has no finite Lipschitz constant"),
        (lambda task: dc.Library(task, [[1, 1]]), None, "own rewards are unknown"),
        (lambda task: dc.Library(task, [[0, 0]], tasks=[task]), None, "not optimal in its own"),
    ],
)
def test_not_applicable_comes_with_its_reason(library, caution, reason):
    task = two_rooms()
    check = dc.check_theorem1(library(task), task, caution)
    assert check.verdict == "not applicable"
    assert reason in check.reason


def test_the_tighter_bounds_cover_kl():
    task = two_rooms()
    checks = check_all(own_library(task), task, dc.KL(np.full((2, 2), 0.25)))
    assert checks["theorem1"].bound == math.inf
    assert {checks[f"bound_{x}"].verdict for x in ("b_spread", "c_spread", "d")} == {"holds"}


@pytest.mark.parametrize("name", ["lemma7", "lemma8"])
def test_lemmas_7_and_8_fail_where_the_caution_is_negative(name):
    task = two_rooms((1.0, 0.0))
    instance = Instance(own_library(task), task, dc.Barrier([0, 1], 2.0))
    assert "ρ ≥ 0" in SHIPPED[name].check(instance).reason
    as_printed = replace(SHIPPED[name], assumes={}).check(instance)
    assert as_printed.verdict == "violated"
    assert as_printed.bound == pytest.approx(-math.log(2))


@given(seeds)
def test_no_claim_is_violated_at_any_scale_or_with_forbidden_actions(seed):
    rng, base = np.random.default_rng(seed), random_mdp(seed)
    scale = rng.choice([1e-9, 1.0, 1e9])
    penalties = np.where(
        base.restrict(base.rewards) < base.restrict(base.rewards).max(1)[:, None], -1e9, 0
    )
    extra = penalties * (rng.random(base.shape) < 0.3) * (rng.random() < 0.3)
    task, *sources = (
        mdp.with_rewards(scale * (mdp.rewards + extra))
        for mdp in (base, *near_sources(base, seed, (rng.choice([0, 0.01]), 1.0)))
    )
    barrier = dc.Barrier(rng.random(base.shape) < 0.3, rng.choice([0.6, 1.5]))
    checks = check_all(own_library(*sources), task, scale * rng.choice([0, 0.1, 10]) * barrier)
    assert checks.summary()["violated"] == 0, checks.to_frame()


@pytest.mark.parametrize("scale", [1e-9, 1.0, 1e9])
def test_a_small_violation_is_seen_at_any_scale(scale):
    task, source = two_rooms((1.0, 1.0), scale=scale), two_rooms((0.0, 0.5), scale=scale)
    lemma2 = SHIPPED["lemma2"]
    shaved = replace(lemma2, bound=lambda x: (1 - 1e-6) * 0.55 * lemma2.bound(x))
    instance = Instance(own_library(source), task)
    # The source earns 0.5 less at every step, and 1 less if its first step is the other one.
    assert lemma2.check(instance).gap == pytest.approx(5.5 * scale)
    assert shaved.check(instance).verdict == "violated"


def test_a_caution_of_your_own_gets_constants_from_its_function():
    task = two_rooms()
    checks = check_all(own_library(task), task, 20 * dc.Caution([[0, 1]], cp.sum_squares))
    check = checks["theorem1"]
    assert (check.verdict, check.constants) == ("holds", "global")
    assert pytest.approx((0.9, 0.81)) == (check.L, check.K)
    assert checks.summary()["violated"] == 0


def test_all_claims_share_two_solves(monkeypatch):
    task, calls = two_rooms(), []
    caution = dc.Barrier([0, 1], 1.0)
    monkeypatch.setattr(policies, "solve", lambda *a: calls.append(a) or dc.solve(*a))
    assert len(check_all(own_library(task), task, caution)) == len(CLAIMS)
    assert len(calls) == 2
    check_all(own_library(task), task, caution, oracle=dc.solve(task, caution))
    assert len(calls) == 3


def test_a_loose_oracle_is_solved_again_and_a_loose_solve_is_an_error(monkeypatch):
    task, caution = two_rooms(), dc.Barrier([0, 1], 1.0)
    loose = replace(dc.solve(task, caution), gap=5.0)
    assert dc.check_theorem1(own_library(task), task, caution, oracle=loose).slack < 1e-6
    monkeypatch.setattr(policies, "solve", lambda *_: loose)
    with pytest.raises(dc.SolverError, match="certified only to 5"):
        dc.check_theorem1(own_library(task), task, caution)


@pytest.mark.parametrize("weight", [0.0, 1e-3])
def test_a_solution_that_only_pays_the_same_caution_is_not_taken_for_the_oracle(weight):
    task, barrier = two_rooms(), dc.Barrier([0, 1], 1.0)
    # Both stay in the hall, where the barrier costs nothing at any weight.
    for other in (dc.solve(task, 1000 * barrier), dc.q_program(task, [0, 0]).solve()):
        check = dc.check_theorem1(own_library(task), task, weight * barrier, oracle=other)
        assert (check.verdict, check.gap) == ("holds", pytest.approx(0, abs=1e-9))


def test_bound_d_applies_to_an_oracle_whose_gradient_is_less_accurate_than_its_objective():
    task, caution = two_rooms(), 0.01 * dc.Barrier([0, 1], 0.01)
    exact = dc.solve(task, caution)
    # A unit of time in danger earns 1/(γh); this moves the gradient half a percent from that.
    nudged = exact.occupancy + 5e-6 * np.array([[1, 0], [-1, 0]])
    near = replace(exact, _occupancy=nudged, caution=caution.bind(task).value(nudged))
    check = check_all(own_library(task), task, caution, oracle=near)
    instance = check["bound_d"].instance
    assert instance.oracle is near
    assert instance.gradient_span == pytest.approx(1 / 0.09)


def test_no_constants_cover_a_cat_that_leaves_the_support_of_kl():
    task, source = two_rooms(), two_rooms((1.0, 0.0))
    checks = check_all(own_library(source), task, dc.KL([[0.5, 0.0], [0.5, 0.0]]))
    assert checks.summary()["violated"] == 0
    assert "CAT breaches the KL reference's support" in checks["bound_b_spread"].reason
    assert checks["bound_c"].verdict == "holds"


def test_rounding_in_a_sources_own_task_is_no_violation():
    for seed in range(10):
        task = dc.domains.garnet(5, 2, seed=seed, discount=0.9999)
        # The source earns exactly 1e9 less at every step, so Lemma 2 is an equality.
        own = task.with_rewards(task.rewards - [1e9, 0])
        library = dc.Library(task, [np.zeros(5, int)], tasks=[own])
        assert check_all(library, task, None, claims="lemma2")["lemma2"].verdict == "holds"


def test_a_plain_excess_never_holds_by_hiding_in_the_slack():
    task = two_rooms()
    # Beside rewards of 1e9, a source that loses 10 passes as optimal.
    library = dc.Library(task, [[0, 0]], tasks=[task.with_rewards(task.rewards + 1e9)])
    false = dc.Claim("false", lambda x: 0.5, lambda x: 0.0)
    check = false.check(Instance(library, task))
    assert check.verdict == "not applicable"
    assert "by less than the numerical error" in check.reason


@pytest.mark.parametrize(("least", "verdict"), [(8.5, "holds"), (9.5, "not applicable")])
def test_an_assumption_about_every_pair_must_be_true_of_all(least, verdict):
    task, assumes = two_rooms(), {"Q is large": lambda x: x.cat.q > least}
    claim = dc.Claim("sure", lambda x: 0, lambda x: 1, assumes=assumes)
    assert claim.check(Instance(own_library(task), task)).verdict == verdict


def test_your_own_claim_names_its_worst_place():
    task = two_rooms()
    claim = dc.Claim("capped", lambda x: x.cat.q, lambda x: np.array([[20.0], [9.5]]))
    check = claim.check(Instance(own_library(task), task))
    assert (check.verdict, check.state, check.action, check.source) == (
        "violated",
        "den",
        "in",
        None,
    )
    assert (check.gap, check.bound, check.proved) == (pytest.approx(10), 9.5, False)
    assert check.to_frame().loc["capped", "state"] == "den"
    assert "capped" in check._repr_html_()


@pytest.mark.parametrize(
    ("gap", "bound", "verdict"),
    [
        (0.0, math.inf, "not applicable"),
        (math.inf, math.inf, "not applicable"),
        (math.nan, 1.0, "not applicable"),
        ([0.0, math.nan], [1.0, 1.0], "not applicable"),
        ([9.0, 9.0], [math.inf, math.inf], "not applicable"),
        ([9.0, 0.5], [math.inf, 1.0], "holds"),
        ([-3.0, 0.0], [-2.0, 0.0], "holds"),
        ([-1.0, 0.9], [-2.0, 1.0], "violated"),
        (math.inf, 1.0, "violated"),
        (1e-15, 0.0, "holds"),
    ],
)
def test_verdicts_at_the_edges(gap, bound, verdict):
    task = two_rooms()
    check = dc.Claim("edge", lambda x: gap, lambda x: bound).check(
        Instance(own_library(task), task)
    )
    assert check.verdict == verdict
    assert (check.ratio > 1) == (verdict == "violated")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scope": "pair"}, "unknown scope 'pair'; use policy, state, action"),
        ({"scael": "printed"}, "did you mean 'scale'"),
        ({"L": 1.0}, "both L and K"),
        ({"L": -1.0, "K": 1.0}, "must not be negative"),
        ({"L": math.inf, "K": 1.0}, "finite"),
        ({"oracle": dc.solve(two_rooms())}, "oracle must be"),
        ({"oracle": dc.solve(two_rooms((3.0, 0.0)), dc.Barrier([0, 1], 1.0))}, "oracle must be"),
        ({"claims": "theorem2"}, "neither a Claim nor one of"),
        ({"claims": ["lemma1", replace(SHIPPED["lemma2"], name="lemma1")]}, "two claims"),
        ({"claims": dc.Claim("empty", lambda x: None, lambda x: 1)}, "must return numbers"),
        ({"claims": dc.Claim("odd", lambda x: [1, 2], lambda x: [1, 2, 3])}, "does not broadcast"),
        ({"claims": dc.Claim("odd", lambda x: 0, lambda x: 1, slack=lambda x: -2)}, "negative"),
    ],
)
def test_bad_input_is_refused(options, message):
    task = two_rooms()
    with pytest.raises(dc.ModelError, match=message):
        check_all(own_library(task), task, dc.Barrier([0, 1], 1.0), **options)


@pytest.mark.parametrize("arguments", [("../up", abs, abs), ("mine", 1.0, abs)])
def test_a_malformed_claim_is_refused(arguments):
    with pytest.raises(dc.ModelError):
        dc.Claim(*arguments)


def test_twice_the_spread_is_attained():
    discount, spread = 0.9, math.log(2 / (2 - 0.9))
    # From the start, action a enters room 1 + a for good: dangerous, safe, and dangerous but poor.
    moves = np.repeat(np.eye(4)[:, None], 3, axis=1)
    moves[0] = np.eye(4)[1:]
    poor = 1 - 0.999 * spread * (1 - discount) / discount
    task = dc.MDP(moves, [[0, 0, 0], [1, 0, 0], [1, 0, 0], [poor] * 3], discount, [1, 0, 0, 0])
    clumsy = task.with_rewards([[0, 0, 0], [0, 1, 0], [0, 2, 0], [0, 0, 0]])
    check = check_all(own_library(task, clumsy), task, dc.Barrier([0, 1, 0, 1], 2))[
        "bound_b_spread"
    ]
    assert (check.gap, check.bound) == pytest.approx((1.999 * spread, 2 * spread))


def test_an_error_that_a_side_divides_by_the_leak_is_no_violation():
    task = two_rooms(discount=0.99)
    instance = Instance(own_library(task), task, dc.Barrier([1, 0], 0.5))

    def verdict(multiple, **given):
        claim = dc.Claim("mine", lambda x: multiple * x.slack, lambda x: 0, **given)
        return claim.check(instance).verdict

    assert [verdict(0), verdict(50), verdict(200)] == ["holds", "not applicable", "violated"]
    assert verdict(50, slack=lambda x: x.slack) == "violated"
