"""Added constraints in every kind of cone get a proven gap."""

import cvxpy as cp
import numpy as np
import pytest
from reference import occupancy_of, random_mdp, random_policy

import dualcat as dc
from dualcat.solvers.conic.added import Added


def design(d, d0, rng):
    points = rng.normal(size=(d0.size, 3))
    least = np.linalg.slogdet(points.T @ (d0.reshape(-1, 1) * points) + 0.1 * np.eye(3))[1]
    information = points.T @ cp.diag(cp.vec(d, order="C")) @ points
    return [cp.log_det(information + 0.1 * np.eye(3)) >= least - 0.05]


def own_variable(d, d0, _):
    distance = cp.Variable(d0.shape, nonneg=True)
    return [d - d0 <= distance, d0 - d <= distance, cp.sum(distance) <= 0.2]


KINDS = {
    "second order": lambda d, d0, _: [cp.norm(d - d0, "fro") <= 0.1],
    "many second order": lambda d, d0, _: [cp.norm(d - d0, 2, axis=1) <= 0.05],
    "exponential": lambda d, d0, _: [cp.sum(cp.rel_entr(d, d0 + 1e-3)) <= 0.1],
    "entropy": lambda d, d0, _: [cp.sum(cp.entr(d)) >= cp.sum(cp.entr(d0)).value - 0.1],
    "power": lambda d, d0, _: [
        cp.PowCone3D(cp.sum(d[:, 0]) + 0.1, cp.sum(d[:, 1]) + 0.1, 0.1, 0.3)
    ],
    "semidefinite": design,
    "own variable": own_variable,
}


def instance(kind, seed):
    mdp = random_mdp(seed, discount=0.9).with_start(None)
    program, d0 = dc.occupancy_program(mdp), occupancy_of(mdp, random_policy(mdp, seed))
    return program.subject_to(KINDS[kind](program.variable, d0, np.random.default_rng(seed)))


@pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("kind", KINDS)
def test_the_gap_holds_another_solvers_optimum(kind, seed):
    program = instance(kind, seed)
    found = program.solve()
    program.variable.save_value(occupancy_of(program.mdp, found.policy).clip(0))
    assert all(np.max(constraint.violation()) < 2e-6 for constraint in program.added)
    assert found.gap < 1e-5 * (1 + np.abs(found.values).max())
    assert found.objective == pytest.approx(program.problem.solve("SCS", eps=1e-9), abs=1e-4)


@pytest.mark.parametrize("kind", KINDS)
def test_any_multipliers_give_a_true_inequality(kind):
    program, rng = instance(kind, 0), np.random.default_rng(0)
    feasible, form = program.solve().occupancy.ravel(), Added(program.variable, program.added).form
    for _ in range(20):
        costs, offset, _ = form.minorant(rng.normal(size=len(form.b)), np.ones(len(form.c_z)))
        assert costs @ feasible - offset <= 1e-5


def test_a_conflict_is_confirmed_before_it_is_reported():
    program = dc.occupancy_program(dc.domains.garnet(6, 3))
    with pytest.raises(dc.InfeasibleError):
        program.subject_to(cp.sum_squares(program.variable) <= 0.01).solve()
