"""Convex programs and their duals, against the same programs written out in CVXPY."""

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given, settings
from reference import occupancy_of, random_policy, seeds

import dualcat as dc


def instance(kind, seed):
    """A model, a caution, and its formula in atoms."""
    mdp = dc.domains.garnet(24 if kind == "no structure" else 8, 3, 3, discount=0.9, seed=seed)
    rng = np.random.default_rng(seed)
    a = (occupancy_of(mdp, random_policy(mdp, seed)).clip(0) + 0.1 / mdp.rewards.size) / 1.1
    tables, vectors = rng.random((20, a.size)), rng.normal(size=(3, a.size))
    design, visits = (vectors[:, None] * vectors).reshape(9, -1), a.sum(axis=1)

    def missed(d, k):
        return tables[:k] @ cp.vec(d - a, order="C")

    def kl(d):
        return cp.sum(cp.rel_entr(d, a))

    def state_entropy(d):
        return cp.sum(cp.entr(cp.sum(d, axis=1)))

    def log_det(d):
        return -cp.log_det(cp.reshape(design @ cp.vec(d, order="C"), (3, 3), order="C"))

    def shortfall(d):
        level = cp.Variable()
        return level + cp.sum(cp.pos(missed(d, 4) - level)) / 2

    named = {
        "kl": (dc.KL(a), kl),
        "chi squared": (dc.ChiSquared(a), lambda d: cp.sum(cp.square(d - a) / a)),
        "variation": (dc.TotalVariation(a), lambda d: cp.sum(cp.abs(d - a)) / 2),
        "state variation": (
            dc.TotalVariation(visits),
            lambda d: cp.norm1(cp.sum(d, axis=1) - visits) / 2,
        ),
        "states": (dc.NegativeEntropy("states"), lambda d: -state_entropy(d)),
        "policy": (
            dc.NegativeEntropy("policy"),
            lambda d: cp.sum(cp.rel_entr(d, d @ np.ones((3, 3)))),
        ),
        "mixed": (dc.KL(a) + dc.Caution.of(log_det), lambda d: kl(d) + log_det(d)),
    }
    own = {
        "max-min": lambda d: 9 * cp.max(missed(d, 3)),
        "l1": lambda d: cp.norm1(missed(d, 10)),
        "l2": lambda d: 9 * cp.norm2(missed(d, 20)),
        "log det": log_det,
        "own variable": shortfall,
        "sums": lambda d: cp.sum(cp.pos(d - a)) - state_entropy(d) + cp.square(missed(d, 1)[0]),
        "no structure": lambda d: cp.norm2(cp.vec(d - a, order="C")) + kl(d),
    }
    caution, formula = named[kind] if kind in named else (dc.Caution.of(own[kind]), own[kind])
    return mdp, caution, formula


KINDS = ["kl", "chi squared", "variation", "state variation", "states", "policy", "mixed"]
KINDS += ["max-min", "l1", "l2", "log det", "own variable", "sums", "no structure"]


def by_hand(mdp, formula, weight=0.0, limit=None, paid=1.0):
    """The optimum, and the limit's multiplier."""
    d, leak = cp.Variable(mdp.shape, nonneg=True), 1 - mdp.discount
    arrivals = mdp.discount * mdp.transitions.T @ cp.vec(d, order="C")
    constraints = [cp.sum(d, axis=1) == leak * mdp.start + arrivals]
    constraints += [] if limit is None else [formula(d) <= limit]
    objective = paid * cp.sum(cp.multiply(mdp.rewards, d)) / leak
    objective -= weight * formula(d) if weight else 0
    best = cp.Problem(cp.Maximize(objective), constraints).solve("CLARABEL")
    return best, constraints[-1].dual_value


def paid_by(mdp, policy, formula):
    d = cp.Constant(occupancy_of(mdp, policy).clip(0))
    paid = formula(d)
    return cp.Problem(cp.Minimize(paid)).solve("CLARABEL") if paid.variables() else paid.value


def a_binding_limit(mdp, formula):
    least = -by_hand(mdp, formula, 1.0, paid=0.0)[0]
    return least, (least + paid_by(mdp, dc.solve(mdp).policy, formula)) / 2 + 1e-3


@pytest.mark.parametrize("kind", KINDS)
class TestEveryProgram:
    @settings(max_examples=4)
    @given(seed=seeds)
    def test_the_optimum_is_cvxpys_and_its_policy_earns_it(self, kind, seed):
        mdp, caution, formula = instance(kind, seed)
        found, best = dc.solve(mdp, 3 * caution), by_hand(mdp, formula, 3.0)[0]
        assert found.objective == pytest.approx(best, abs=found.gap + 2e-6)
        assert found.gap < 1e-4
        assert found.caution == pytest.approx(3 * paid_by(mdp, found.policy, formula), abs=1e-6)
        assert (found.solver == "structured") == (kind != "no structure")

    @settings(max_examples=3)
    @given(seed=seeds)
    def test_a_limit_is_met_at_cvxpys_optimum(self, kind, seed):
        mdp, caution, formula = instance(kind, seed)
        limit = a_binding_limit(mdp, formula)[1]
        best, price = by_hand(mdp, formula, limit=limit)
        for constraint in caution <= limit, lambda d: formula(d) <= limit:
            found = dc.solve(mdp, constraints=[constraint])
            assert found.objective == pytest.approx(best, abs=found.gap + 1e-5)
            assert found.gap < 1e-4
            assert paid_by(mdp, found.policy, formula) <= limit + 1e-5
            assert found.prices[0] == pytest.approx(price, rel=0.03, abs=0.01)

    @settings(max_examples=2)
    @given(seed=seeds)
    def test_the_dual_alone_has_the_same_optimum(self, kind, seed):
        mdp, caution, formula = instance(kind, seed)
        limit = a_binding_limit(mdp, formula)[1]
        for program, (best, _) in [
            (dc.value_program(mdp, 3 * caution), by_hand(mdp, formula, 3.0)),
            (dc.value_program(mdp, None, [caution <= limit]), by_hand(mdp, formula, limit=limit)),
        ]:
            assert isinstance(program.problem.objective, cp.Minimize)
            assert program.problem.solve("CLARABEL") == pytest.approx(best, abs=2e-4)
            assert program.solve().objective == pytest.approx(best, abs=1e-4)
            assert program.problem.value == pytest.approx(best, abs=1e-3)
            assert program.dual().dual().problem.is_dcp()

    @pytest.mark.parametrize("solver", ["auto", "CLARABEL"])
    def test_a_limit_below_the_least_names_the_least(self, kind, solver):
        mdp, caution, formula = instance(kind, 0)
        least = a_binding_limit(mdp, formula)[0]
        with pytest.raises(dc.InfeasibleError, match="the least that any achieves is") as raised:
            dc.solve(mdp, constraints=[caution <= least - 0.1], solver=solver)
        assert float(str(raised.value).split()[-1]) == pytest.approx(least, abs=1e-4)


def test_the_dual_prices_a_barrier_and_a_budget():
    mdp, _, kl = instance("kl", 0)
    danger, caution = np.eye(8)[0], instance("kl", 0)[1]

    def formula(d):
        return kl(d) - cp.log(0.5 - cp.sum(d[0]))

    program = dc.value_program(mdp, caution + dc.Barrier(danger, 0.5), [dc.Budget(danger, 1.0)])
    assert program.problem.solve("CLARABEL") == pytest.approx(by_hand(mdp, formula, 1.0)[0], 1e-6)


@pytest.mark.parametrize("side", [12, 36])
@pytest.mark.parametrize("is_random", [False, True])
def test_each_factorisation_gives_cvxpys_optimum(side, is_random):
    rng = np.random.default_rng(side)
    cells = np.where(rng.random((side, side)) < 0.15, "x", ".")
    cells[0, 0], cells[-1, -1] = "S", "G"
    mdp = dc.domains.Grid("\n".join(map("".join, cells)), 0.9).mdp.with_start(None)
    mdp = dc.domains.garnet(min(side**2, 400), 2, 2, discount=0.9, seed=0) if is_random else mdp
    cap = 1.5 * dc.evaluate(mdp, random_policy(mdp, 0)).occupancy.sum(axis=1)
    found = dc.solve(mdp, constraints=[lambda d: cp.sum(d, axis=1) <= cap])
    best = by_hand(mdp, lambda d: cp.sum(d, axis=1), limit=cap)[0]
    assert (found.solver, found.objective) == ("structured", pytest.approx(best, 1e-5))


def test_constraints_may_come_in_a_variable_of_their_own():
    mdp, _, _ = instance("kl", 1)
    d = cp.Variable(mdp.shape)
    best = by_hand(mdp, lambda d: cp.sum(d[:, 0]), limit=0.05)[0]
    assert dc.solve(mdp, None, [cp.sum(d[:, 0]) <= 0.05]).objective == pytest.approx(best, 1e-6)
    assert d.value[:, 0].sum() == pytest.approx(0.05, abs=1e-6)


SMALL = dc.domains.garnet(40, 3, 3, discount=0.9, seed=0)


@pytest.mark.parametrize(
    "excess",
    [
        lambda d: (cp.max(d[:, 0]), d[:, 1] + 0.01),
        lambda d: (cp.sum(cp.maximum(d[:, :1] - 0.01, np.zeros((40, 3)))), 0.1),
    ],
)
def test_broadcasting_keeps_its_meaning(excess):
    best = by_hand(SMALL, lambda d: excess(d)[0] - excess(d)[1], limit=0)[0]
    found = dc.solve(SMALL, constraints=[lambda d: excess(d)[0] <= excess(d)[1]])
    assert found.objective == pytest.approx(best, 1e-6)


def test_a_parameter_counts_at_its_latest_value():
    centre = cp.Parameter(value=0.0)

    def formula(d):
        return cp.square(cp.sum(d[:, 0]) - centre)

    program = dc.occupancy_program(SMALL, 50 * dc.Caution.of(formula))
    for centre.value in (0.0, 0.9):
        assert program.solve().objective == pytest.approx(by_hand(SMALL, formula, 50)[0], 1e-6)


@pytest.mark.parametrize("factor", [1e-12, 1e9])
def test_a_factor_may_stand_inside_the_function_or_outside(factor):
    found = dc.solve(SMALL, 50 / factor * dc.Caution.of(lambda d: factor * cp.sum_squares(d)))
    assert found.objective == pytest.approx(by_hand(SMALL, cp.sum_squares, 50)[0], 1e-6)
    assert found.gap < 1e-4


@pytest.mark.parametrize("solver", ["auto", "CLARABEL"])
def test_the_dual_of_a_users_cone_shows_its_answer(solver):
    program = dc.value_program(SMALL, constraints=[lambda d: cp.sum_squares(d) <= 0.02])
    best = pytest.approx(by_hand(SMALL, cp.sum_squares, limit=0.02)[0], 1e-5)
    assert (program.solve(solver).objective, program.problem.value) == (best, best)


@pytest.mark.parametrize(
    ("constraint", "amount"),
    [(lambda d: d[0, 0] >= 1.5, 0.5), (lambda d: 10 * d[0] + 5 == [0, 15], 5)],
)
def test_an_infeasible_row_is_told_in_its_own_units(constraint, amount):
    bandit = dc.MDP(np.ones((1, 2, 1)), [[0, 1]], 0.5)
    with pytest.raises(dc.InfeasibleError, match=f"eases constraint 0 by {amount}$") as raised:
        dc.solve(bandit, constraints=[constraint])
    assert raised.value.loosening == {"constraint 0": pytest.approx(amount)}


def test_very_loose_limits_change_nothing():
    uniform = np.full(SMALL.shape, 1 / 120)
    found = dc.solve(SMALL, None, [dc.KL(uniform) <= 50, dc.Budget(SMALL.rewards, 500)])
    assert found.objective == pytest.approx(by_hand(SMALL, None)[0], 1e-6)
    assert found.solver == "structured"
