"""Divergences, entropies and `Caution.of` in transfer, comparisons and the bounds."""

import itertools

import cvxpy as cp
import numpy as np
import pytest
from scipy.special import xlogy

import dualcat as dc
from dualcat.cautions.own.convex import ConicTerm

S, A, DISCOUNT, WEIGHT = 5, 2, 0.8, 1.5
NAMED = [f"{name} of {of}" for name in ("kl", "chi", "tv", "entropy") for of in ("pairs", "states")]
NAMED += ["entropy of policy"]
KINDS = [*NAMED, "separable", "log det", "auxiliary", "nuclear", "unstructured"]


def caution_of(kind, seed=0):
    """Return the caution, and the same ρ by hand in NumPy and in CVXPY."""
    rng = np.random.default_rng(seed)
    b, f = rng.dirichlet(np.full(S * A, 3.0)).reshape(S, A), rng.normal(size=(S * A, 2))

    def information(d):
        return 0.1 * np.eye(2) + sum(d[divmod(k, A)] * np.outer(x, x) for k, x in enumerate(f))

    def tail(d):
        level = cp.Variable()
        return level + cp.sum(cp.pos(cp.sum(d, axis=1) - level)) / 2

    own = {
        "separable": (
            lambda d: cp.sum(cp.abs(d - b)) + 3 * cp.sum_squares(d),
            lambda d: abs(d - b).sum() + 3 * (d**2).sum(),
        ),
        "log det": (
            lambda d: -cp.log_det(information(d)),
            lambda d: -np.linalg.slogdet(information(d))[1],
        ),
        "auxiliary": (tail, lambda d: np.sort(d.sum(axis=1))[-2:].mean()),
        "nuclear": (lambda d: cp.normNuc(d - b), lambda d: np.linalg.norm(d - b, "nuc")),
        # So many copies hide the fact that this small model has only a few statistics.
        "unstructured": (
            lambda d: cp.norm(cp.vstack([d - b] * 36), "fro") / 6,
            lambda d: np.linalg.norm(d - b),
        ),
    }
    if kind in own:
        return dc.Caution.of(own[kind][0]), own[kind][1], own[kind][0]
    name, of = kind.split(" of ")
    if of == "policy":
        return (
            dc.NegativeEntropy(of),
            lambda d: xlogy(d, d).sum() - xlogy(d.sum(axis=1), d.sum(axis=1)).sum(),
            lambda d: cp.sum(cp.rel_entr(d, d @ np.ones((A, A)))),
        )
    read = (lambda d: d @ np.ones(A)) if of == "states" else (lambda d: d)
    r = read(b)
    caution, rho, atoms = {
        "kl": (dc.KL(r), lambda x: xlogy(x, x / r), lambda x: cp.rel_entr(x, r)),
        "chi": (dc.ChiSquared(r), lambda x: (x - r) ** 2 / r, lambda x: (x - r) ** 2 / r),
        "tv": (dc.TotalVariation(r), lambda x: abs(x - r) / 2, lambda x: cp.abs(x - r) / 2),
        "entropy": (dc.NegativeEntropy(of), lambda x: xlogy(x, x), lambda x: -cp.entr(x)),
    }[name]
    return caution, lambda d: rho(read(d)).sum(), lambda d: cp.sum(atoms(read(d)))


class World:
    """A task and two sources, with their quantities by dense linear algebra."""

    def __init__(self, seed):
        rng = np.random.default_rng(seed)
        self.p, self.r = rng.dirichlet(np.full(S, 0.3), (S, A)), rng.random((S, A))
        self.task = dc.MDP(self.p, self.r, DISCOUNT, start=rng.dirichlet(np.ones(S)))
        self.rewards = rng.random((2, S, A))
        self.library = dc.Library.from_tasks([self.task.with_rewards(r) for r in self.rewards])

    def occupancies(self, policy):
        """Return the occupancy from each pair, `(S, A, S, A)`."""
        step = (self.p[..., None] * policy).reshape(S * A, -1)
        inverse = np.linalg.inv(np.eye(S * A) - DISCOUNT * step)
        return (1 - DISCOUNT) * inverse.reshape(S, A, S, A).clip(0)

    def occupancy(self, policy):
        return np.tensordot(self.task.start[:, None] * policy, self.occupancies(policy))

    def q(self, policy):
        return np.tensordot(self.occupancies(policy), self.r) / (1 - DISCOUNT)

    def objective(self, policy, rho):
        d = self.occupancy(policy)
        return np.vdot(d, self.r) / (1 - DISCOUNT) - WEIGHT * rho(d)

    def optimum(self, atoms):
        d, leak = cp.Variable((S, A), nonneg=True), 1 - DISCOUNT
        arriving = cp.vec(d, order="C") @ self.p.reshape(-1, S)
        flow = cp.sum(d, axis=1) == leak * self.task.start + DISCOUNT * arriving
        earned = cp.sum(cp.multiply(d, self.r)) / leak
        return cp.Problem(cp.Maximize(earned - WEIGHT * atoms(d)), [flow]).solve("CLARABEL")


@pytest.fixture(scope="module")
def world():
    return World(1)


@pytest.mark.parametrize("scope", ["policy", "state", "action"])
@pytest.mark.parametrize("kind", KINDS)
def test_cat_is_greedy_for_the_penalised_values(world, kind, scope):
    caution, rho, _ = caution_of(kind)
    penalties = []
    for policy in world.library.policies:
        starts = world.occupancies(policy)
        if scope == "state":
            starts = np.einsum("sa,saxy->sxy", policy, starts)[:, None]
        elif scope == "policy":
            starts = world.occupancy(policy)[None, None]
        penalties.append([[WEIGHT * rho(d) for d in row] for row in starts])
    found = dc.transfer.appraise(world.library, world.task, WEIGHT * caution).penalties(scope)
    np.testing.assert_allclose(found, penalties, atol=1e-6)
    scores = np.array([world.q(policy) for policy in world.library.policies]) - penalties
    chosen = dc.cat(world.library, world.task, WEIGHT * caution, scope).actions
    assert chosen.tolist() == scores.max(axis=0).argmax(axis=1).tolist()


@pytest.mark.parametrize("kind", KINDS)
def test_guarded_transfer_brackets_the_optimum_and_nears_it(world, kind):
    caution, rho, atoms = caution_of(kind)
    best = world.optimum(atoms)
    cat = world.objective(dc.cat(world.library, world.task, WEIGHT * caution).policy, rho)
    for rounds in (0, 8):
        guarded = dc.guarded_transfer(world.library, world.task, WEIGHT * caution, rounds)
        assert guarded.objective == pytest.approx(world.objective(guarded.policy, rho), abs=1e-6)
        assert cat - 1e-6 <= guarded.objective <= best + 1e-6
        assert best - 1e-6 <= guarded.objective + guarded.gap < np.inf
    assert best - guarded.objective <= 0.1 * (best - cat) + 1e-6


@pytest.mark.parametrize("kind", KINDS)
def test_a_comparison_has_the_true_objectives_and_no_false_bound(world, kind):
    caution, rho, atoms = caution_of(kind)
    report = dc.compare(world.library, world.task, WEIGHT * caution)
    assert report.table.objective["oracle"] == pytest.approx(world.optimum(atoms), abs=1e-5)
    for name, evaluation in report.evaluations.items():
        expected = world.objective(evaluation.policy, rho)
        assert report.table.objective[name] == pytest.approx(expected, abs=1e-6)
    assert "violated" not in {check.verdict for check in report.checks.values() if check.proved}


@pytest.mark.parametrize("kind", [*NAMED, "separable", "auxiliary", "nuclear"])
def test_the_constants_hold_at_the_corners_and_between(world, kind):
    caution, rho, _ = caution_of(kind)
    lipschitz, bound, spread = dc.theory.Instance(world.library, world.task, caution).constants
    rng = np.random.default_rng(0)
    points = np.vstack([np.eye(S * A), np.full(S * A, 1 / (S * A))])
    points = np.vstack([points, rng.dirichlet(np.full(S * A, 0.3), 30)]).reshape(-1, S, A)
    if kind not in NAMED:
        # The constants of a function of statistics need hold only where a policy can go.
        policies = [np.eye(A)[list(actions)] for actions in itertools.product(range(A), repeat=S)]
        points = np.array([world.occupancy(policy) for policy in policies])
    paid = np.array([rho(d) for d in points])
    assert abs(paid).max() <= bound + 1e-9
    assert np.ptp(paid) <= spread + 1e-9
    slopes = [
        abs(rho(x + 1e-6 * (y - x)) - rho(x)) / (1e-6 * abs(y - x).sum())
        for x, y in itertools.permutations(points, 2)
    ]
    assert max(slopes) <= lipschitz + 1e-6
    if kind in NAMED:
        assert bound <= 1.2 * abs(paid).max()
        assert lipschitz == np.inf if kind[0] in "ke" else lipschitz <= 1.2 * max(slopes)


@pytest.mark.parametrize("kind", NAMED)
def test_theorem_1_applies_where_the_caution_is_lipschitz(world, kind):
    caution, rho, _ = caution_of(kind)
    check = dc.check_theorem1(world.library, world.task, WEIGHT * caution)
    if kind.startswith(("kl", "entropy")):
        assert check.verdict == "not applicable"
        assert "no finite Lipschitz constant" in check.reason
        return
    least = caution.reference.min()
    lipschitz, bound = (0.5, 1.0) if kind.startswith("tv") else (1 / least, 1 / least - 1)
    distance = abs(world.rewards - world.r).max(axis=(1, 2)).min()
    oracle, cat = (
        world.q(found.policy) - WEIGHT * rho(world.occupancy(found.policy))
        for found in (
            dc.solve(world.task, WEIGHT * caution),
            dc.cat(world.library, world.task, WEIGHT * caution),
        )
    )
    assert check.verdict == "holds"
    assert check.gap == pytest.approx(abs(oracle - cat).max(), abs=1e-5)
    assert check.bound == pytest.approx(
        2 * distance / (1 - DISCOUNT) + (4 * lipschitz + bound) * WEIGHT
    )


@pytest.mark.parametrize("reference", [[[1, 0], [0, 0]], [1, 0]])
def test_a_zero_in_the_reference_leaves_chi_squared_no_lipschitz_constant(reference):
    # The prize is two steps away, so CAT keeps to the support, and so must the oracle.
    task = dc.MDP([np.eye(2), np.eye(2)], [[1, 0], [0, 100]], 0.9, start=[1, 0])
    library = dc.Library.from_tasks([task.with_rewards([[1, 0], [0, 0]])])
    checks = dc.theory.check_all(library, task, 0.01 * dc.ChiSquared(reference))
    assert checks["lemma5"].verdict == checks["theorem1"].verdict == "not applicable"
    assert "no finite Lipschitz constant" in checks["lemma5"].reason


def test_constants_that_are_unknown_can_be_given(world):
    problem = world.library, world.task, caution_of("unstructured")[0]
    assert "give L and K" in dc.check_theorem1(*problem).reason
    assert dc.check_theorem1(*problem, L=7, K=5).verdict == "holds"


def test_guarded_transfer_steps_back_from_where_a_slope_is_too_steep_to_find(monkeypatch):
    # Clarabel fails now and then beside the domain's edge; here it always does.
    exact = ConicTerm.gradient
    monkeypatch.setattr(
        ConicTerm, "gradient", lambda term, d: exact(term, d) if d.min() > 1e-7 else d * np.nan
    )
    task = dc.domains.garnet(25, 3, seed=0)
    library = dc.Library.from_tasks([task.with_rewards(-task.rewards)])
    danger = np.arange(25) < 3
    caution = dc.Caution.of(lambda d: -cp.sum(cp.sqrt(d))) + dc.Barrier(danger, 1.05)
    guarded = dc.guarded_transfer(library, task, 0.1 * caution, rounds=2)
    d = dc.evaluate(task, guarded.policy).occupancy
    paid = -np.sqrt(d).sum() - np.log(1.05 - d[danger].sum())
    assert guarded.caution == pytest.approx(0.1 * paid)
    best = dc.solve(task, 0.1 * caution).objective
    assert (
        guarded.history[0] <= guarded.objective <= best <= guarded.objective + guarded.gap < np.inf
    )
