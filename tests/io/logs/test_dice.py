"""The guide's forms of the DICE methods, against their own equations written out in NumPy."""

import cvxpy as cp
import numpy as np
import pytest

import dualcat as dc

DISCOUNT, LEAK = 0.8, 0.2


@pytest.fixture(scope="module")
def log():
    mdp = dc.domains.garnet(5, 2, 4, discount=DISCOUNT)
    run = dc.simulate(
        dc.domains.TabularEnv(mdp), lambda _: [0.3, 0.7], 20, 1, max_steps=20, log=True
    )
    return dc.from_log(run.log.eval("fuel = action"), DISCOUNT, like=mdp)


def test_the_ratios_are_the_residuals_of_dualdices_minimiser(log):
    policy, logged = np.full((5, 2), 0.5), log.occupancy.ravel()
    step = (log.mdp.transitions.toarray()[:, :, None] * policy).reshape(10, 10)
    residual, first = np.eye(10) - DISCOUNT * step, (log.mdp.start[:, None] * policy).ravel()
    nu = np.linalg.solve(residual.T * logged @ residual, LEAK * first)
    found = log.estimate(policy)
    np.testing.assert_allclose(found.ratios.ravel(), residual @ nu)
    assert np.sum(log.occupancy * found.ratios * log.mdp.rewards) / LEAK == pytest.approx(
        found.value
    )


@pytest.mark.parametrize("limit", [1, 0.1])
def test_optidice_and_coptidice_are_the_oracle_under_chi_squared(log, limit):
    alpha, logged, ratios = 0.1, log.occupancy.ravel(), cp.Variable(10, nonneg=True)
    d, moves = cp.multiply(logged, ratios), log.mdp.transitions.toarray()
    flow = (np.eye(5).repeat(2, axis=0) - DISCOUNT * moves).T @ d == LEAK * log.mdp.start
    objective = log.mdp.rewards.ravel() @ d - alpha / 2 * logged @ cp.square(ratios - 1)
    best = cp.Problem(cp.Maximize(objective), [flow, cp.sum(d[1::2]) <= limit]).solve("CLARABEL")
    caution = alpha / (2 * LEAK) * dc.ChiSquared(log.occupancy)
    primal = dc.occupancy_program(log.mdp, caution, [dc.Budget(log.cost("fuel"), limit)])
    # By default the dual is read off the primal's solution, which would not test its equations.
    for found in (primal.solve(), primal.dual().solve(solver="CLARABEL")):
        assert found.objective == pytest.approx(best / LEAK, rel=1e-5)


def test_a_budget_that_only_untried_actions_could_meet_is_infeasible():
    mdp = dc.MDP(np.ones((1, 3, 1)), [[0, 1, 2]], DISCOUNT)
    caution, budget = dc.ChiSquared([[0, 0.5, 0.5]]), dc.Budget([[0, 1, 2]], 0.9)
    with pytest.raises(dc.InfeasibleError, match=r"from 0\.9 to 1"):
        dc.solve(mdp, caution, [budget])
