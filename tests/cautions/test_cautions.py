"""One suite that every caution passes."""

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given
from reference import occupancy_of, random_mdp, random_policy, seeds

import dualcat as dc
from dualcat.cautions.divergences import Divergence
from dualcat.cautions.pieces import Function
from dualcat.cautions.terms import Constants

KINDS = ["barrier", "variance", "kl", "two kl", "quadratic", "kinked", "walled", "sum"]
KINDS += ["chi squared", "variation", "state kl", "pairs", "states", "policy", "own", "huber"]
KINDS += ["own squares"]


def instance(kind, seed):
    """A model, a caution, and the caution's formula written out in NumPy."""
    mdp = random_mdp(seed, outcome_rewards=True)
    rng = np.random.default_rng(seed)
    danger, cost = rng.random(mdp.n_states), rng.normal(size=mdp.shape) * mdp.allowed
    a, b = (rng.dirichlet(np.ones(cost.size)).reshape(mdp.shape) for _ in range(2))
    table = mdp.to_frame()

    def x(d):
        return d.sum(axis=1) @ danger

    def variance(d):
        chances = d[table.state, table.action] * table.probability
        return chances @ table.reward**2 - (chances @ table.reward) ** 2

    def kl(d, expert):
        return np.sum(d[d > 0] * np.log(d[d > 0] / expert[d > 0]))

    def entropy(d):
        return kl(d, np.ones(d.shape))

    barrier = dc.Barrier(danger, 1.01)
    return mdp, *{
        "barrier": (3 * barrier, lambda d: -3 * np.log(1.01 - x(d))),
        "variance": (dc.Variance() * 2, lambda d: 2 * variance(d)),
        "kl": (dc.KL(a) / 2, lambda d: kl(d, a) / 2),
        "two kl": (dc.KL(a) + 2 * dc.KL(b), lambda d: kl(d, a) + 2 * kl(d, b)),
        "chi squared": (dc.ChiSquared(a) / 9, lambda d: np.sum((d - a) ** 2 / a) / 9),
        "variation": (dc.TotalVariation(a), lambda d: np.abs(d - a).sum() / 2),
        "state kl": (dc.KL(a.sum(axis=1)), lambda d: kl(d.sum(axis=1), a.sum(axis=1))),
        "pairs": (2 * dc.NegativeEntropy(), lambda d: 2 * entropy(d)),
        "states": (dc.NegativeEntropy("states"), lambda d: entropy(d.sum(axis=1))),
        "policy": (dc.NegativeEntropy("policy"), lambda d: entropy(d) - entropy(d.sum(axis=1))),
        "own": (
            dc.Caution.of(lambda d: cp.sum_squares(d - a) - cp.sum(cp.entr(cp.sum(d, axis=1)))),
            lambda d: np.sum((d - a) ** 2) + entropy(d.sum(axis=1)),
        ),
        "own squares": (
            dc.Caution.of(
                lambda d: cp.sum_squares(d - a) + cp.square(cp.sum(cp.multiply(cost, d)))
            ),
            lambda d: np.sum((d - a) ** 2) + np.sum(d * cost) ** 2,
        ),
        "huber": (
            dc.Caution.of(lambda d: cp.sum(cp.huber(d - a, 2))),
            lambda d: np.sum((d - a) ** 2),
        ),
        "quadratic": (
            dc.Caution([danger, cost], lambda x: cp.sum_squares(x - 0.2)),
            lambda d: (x(d) - 0.2) ** 2 + (np.sum(d * cost) - 0.2) ** 2,
        ),
        "kinked": (
            dc.Caution([cost], lambda x: 5 * cp.pos(x[0] - 0.123)),
            lambda d: 5 * max(np.sum(d * cost) - 0.123, 0),
        ),
        "walled": (
            dc.Caution([danger], lambda x: cp.inv_pos(1.01 - x[0])),
            lambda d: 1 / (1.01 - x(d)),
        ),
        "sum": (
            sum([barrier, np.float64(0.5) * dc.Variance(), dc.KL(a)]),
            lambda d: -np.log(1.01 - x(d)) + variance(d) / 2 + kl(d, a),
        ),
    }[kind]


@pytest.mark.parametrize("kind", KINDS)
class TestEveryCaution:
    @given(seed=seeds)
    def test_value_and_expression_equal_the_formula(self, kind, seed):
        mdp, caution, formula = instance(kind, seed)
        policy = random_policy(mdp, seed)
        d = occupancy_of(mdp, policy).clip(0)
        expected = pytest.approx(formula(d), abs=1e-9)
        assert dc.evaluate(mdp, policy, caution).caution == expected
        program = dc.occupancy_program(mdp, caution)
        program.variable.save_value(d)
        program.mean.value = np.sum(d * mdp.rewards)
        assert program.mean.value / mdp.leak - program.problem.objective.value == expected

    @given(seed=seeds)
    def test_gradient_and_constants_match_differences(self, kind, seed):
        mdp, caution, formula = instance(kind, seed)
        weights = np.random.default_rng(seed).uniform(0.1, 1, (2, *mdp.shape)) * mdp.allowed
        d, other = (w / w.sum() for w in weights)
        bound, way = caution.bind(mdp), other - d
        slope = (formula(d + 1e-6 * way) - formula(d - 1e-6 * way)) / 2e-6
        assert bound.gradient(d)[mdp.allowed] @ way[mdp.allowed] == pytest.approx(slope, abs=1e-6)
        tables = bound.statistics[:, mdp.allowed]
        lipschitz, size, spread = bound.constants(tables.min(axis=1), tables.max(axis=1))
        for pair in np.flatnonzero(mdp.allowed):
            corner = np.eye(d.size)[pair].reshape(d.shape)
            change = abs(formula(corner) - formula(d)) - 1e-9
            assert change <= min(spread, lipschitz * np.abs(corner - d).sum())
            assert abs(formula(corner)) <= size + 1e-9

    @given(seed=seeds)
    def test_no_sampled_policy_beats_the_oracle(self, kind, seed):
        mdp, caution, formula = instance(kind, seed)

        def objective(policy):
            d = occupancy_of(mdp, policy).clip(0)
            return np.sum(d * mdp.rewards) / mdp.leak - formula(d)

        oracle = dc.solve(mdp, caution)
        assert oracle.objective == pytest.approx(objective(oracle.policy), abs=1e-8)
        for k, share in enumerate([1, 1, 1, 0.1, 0.1, 0.01, 0.01, 0.001]):
            rival = (1 - share) * oracle.policy + share * random_policy(mdp, seed + k)
            assert objective(rival) <= oracle.objective + oracle.gap + 1e-10


def test_a_weight_of_zero_removes_the_domain_too():
    mdp = random_mdp(1)
    impossible = dc.Barrier(np.ones(mdp.n_states), 0.5)
    assert dc.solve(mdp, 0 * impossible).objective == dc.solve(mdp).objective
    assert dc.evaluate(mdp, random_policy(mdp, 0), impossible).objective == -np.inf


def test_the_variance_ignores_a_large_offset():
    mdp = random_mdp(2, discount=0.9)
    policy, shifted = random_policy(mdp, 0), mdp.with_rewards(mdp.rewards + 1e8)
    expected = dc.evaluate(mdp, policy, dc.Variance()).caution
    assert dc.evaluate(shifted, policy, dc.Variance()).caution == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize(
    ("function", "formula"),
    [
        (
            lambda x: cp.inv_pos(0.5 - x[0]),
            lambda x: np.where(x[0] < 0.5, 1 / (0.5 - x[0]), np.inf),
        ),
        (lambda x: cp.norm1(x), lambda x: np.abs(x).sum(axis=0)),
        (lambda x: x[0] + cp.max(x), lambda x: x[0] + x.max(axis=0)),
    ],
)
def test_a_users_function_takes_many_points_at_once(function, formula):
    mdp = random_mdp(0)
    bound = dc.Caution([mdp.rewards, -mdp.rewards], function).bind(mdp)
    points = np.random.default_rng(0).random((2, 10, 10))
    np.testing.assert_allclose(bound.of_statistics(points), formula(points))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: dc.Barrier([0, 2, 1]), "not a list of indices"),
        (lambda: dc.Barrier([0, 1]), "shape"),
        (lambda: dc.Barrier([0, np.nan, 1]), "finite"),
        (lambda: dc.Barrier([0, 0, 1], 0), "positive"),
        (lambda: -1 * dc.Variance(), "negative"),
        (lambda: dc.KL(np.full((3, 2), 0.5)), "sums to 3"),
        (lambda: dc.KL(np.full((2, 3), 1 / 6)), "shape"),
        (lambda: dc.Caution([[0, 0, 1]], lambda x: cp.sqrt(x[0])), "convex"),
        (lambda: dc.Caution([[0, 0, 1]], lambda x: np.log(x[0])), "CVXPY atoms"),
        (lambda: dc.Caution([[0, 0, 1]] * 2, cp.square), "scalar"),
        (lambda: dc.Caution.of(lambda d: cp.sum(cp.entr(d))), "convex"),
        (lambda: dc.Caution.of(cp.square), "scalar"),
        (lambda: dc.ChiSquared([0.5, 0.5]), "shape"),
        (lambda: dc.NegativeEntropy("actions"), "policy"),
        (lambda: dc.Variance() <= 1, "not convex"),
        (lambda: dc.NegativeEntropy() <= 1, "constraints="),
        (lambda: dc.Budget([0, 0, 1], 0.5), "constraints="),
    ],
)
def test_a_bad_caution_names_its_cause(make, message):
    with pytest.raises(dc.ModelError, match=message):
        dc.solve(random_mdp(0, 3, 2), make())


class RootDistance(Function):
    slopes = (-np.inf, 1 - 1e-12)

    def value(self, x, b):
        return (np.sqrt(x) - np.sqrt(b)) ** 2

    def slope(self, x, b):
        return 1 - np.sqrt(b / x)

    def curvature(self, x, b):
        return np.sqrt(b / x) / (2 * x)

    def conjugate(self, y, b):
        return b * y / (1 - y)

    def atoms(self, x, b):
        return x - 2 * cp.multiply(np.sqrt(b), cp.sqrt(x)) + b


class Hellinger(Divergence):
    """All that a new divergence needs."""

    _addend, _symbol = RootDistance(), r"(\sqrt X - \sqrt B)^2"

    def _constants(self, least):
        return Constants(np.inf, 2, 2)


def test_a_new_divergence_works_wherever_a_caution_does():
    mdp = dc.domains.garnet(6, 3, seed=0)
    expert = occupancy_of(mdp, random_policy(mdp, 0))
    d = cp.Variable(mdp.shape, nonneg=True)
    flow = cp.sum(d, axis=1) == 0.1 * mdp.start + 0.9 * mdp.transitions.T @ cp.vec(d, order="C")
    paid = 3 * (2 - 2 * cp.sum(cp.multiply(np.sqrt(expert), cp.sqrt(d))))
    best = cp.Problem(cp.Maximize(10 * cp.sum(cp.multiply(mdp.rewards, d)) - paid), [flow]).solve()
    report = dc.compare(dc.Library(mdp, [random_policy(mdp, 1)]), mdp, 3 * Hellinger(expert))
    assert report.table.objective["oracle"] == pytest.approx(best, abs=1e-5)
    assert report.table.objective["cat_action"] <= report.table.objective["guarded"] <= best + 1e-6


def test_a_variable_of_your_own_counts_however_large_it_must_be():
    mdp = dc.MDP(np.ones((1, 2, 1)), [[1, 0]], 0.5)

    def waived(d):
        return d[0, 0] + 10 * cp.abs(d[0, 0] + 1 - 1e-12 * cp.Variable(nonneg=True))

    assert dc.solve(mdp, dc.Caution.of(waived)).objective == pytest.approx(2 - 1)
    z = cp.Variable(nonneg=True)
    limits = [lambda d: [d[0, 0] <= 0.25 + 1e-12 * z, z <= 5e11]]
    assert dc.solve(mdp, constraints=limits).objective == pytest.approx(1.5)
    assert z.value == pytest.approx(5e11, rel=1e-5)


@pytest.mark.parametrize("faint", [1e-6, 1e-12])
def test_a_large_variable_of_your_own_counts_inside_other_atoms(faint):
    mdp, z = dc.MDP(np.ones((1, 2, 1)), [[1, 0]], 0.5), cp.Variable(2)

    def insured(d):
        cover = cp.Variable()
        return 10 * cp.abs(d[0, 0] - faint * cover) + faint * cp.abs(cover)

    assert dc.evaluate(mdp, [0], dc.Caution.of(insured)).caution == pytest.approx(1)
    assert dc.solve(mdp, dc.Caution.of(insured)).objective == pytest.approx(2 - 1)
    for tie, share in ((cp.norm(z) <= 0.5 / faint, 0.75), (z[0] <= z[1], 1)):
        limits = [lambda d, tie=tie: [d[0, 0] <= 0.25 + faint * z[0], tie]]
        assert dc.solve(mdp, constraints=limits).objective == pytest.approx(2 * share, rel=1e-5)


def test_a_failure_to_minimise_over_your_variables_is_not_a_breach():
    def insured(d):
        cover = cp.Variable()
        return 10 * cp.abs(d[0, 0] - 1e-12 * cover) + 1e-24 * cp.square(cover)

    with pytest.raises(dc.SolverError, match="choose their units"):
        dc.evaluate(dc.MDP(np.ones((1, 2, 1)), [[1, 0]], 0.5), [0], dc.Caution.of(insured))
