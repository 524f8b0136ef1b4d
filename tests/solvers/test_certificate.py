"""Whatever a method proposes, the certificate must not flatter it."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from reference import optimal_values, random_mdp, random_policy, seeds, values_of

import dualcat as dc
from dualcat.solvers.certificate import certify
from dualcat.solvers.columns.limits import Limits
from dualcat.solvers.structured import certified


def solved(seed, kind):
    mdp = random_mdp(seed, discount=0.9)
    d0 = dc.evaluate(mdp, random_policy(mdp, seed)).occupancy
    cost = np.random.default_rng(seed).random(mdp.shape)
    caution = {"barrier": dc.Barrier(cost, 1.0), "kl": dc.KL(d0)}.get(kind)
    budgets = [dc.Budget(cost, np.sum(cost * d0))] * (kind == "budget")
    problem = dc.occupancy_program(mdp, caution, budgets)._data
    return problem, caution, *certified(problem, 1e-6, None)


@pytest.mark.parametrize("kind", ["plain", "barrier", "kl", "budget"])
@given(
    seed=seeds, share=st.sampled_from([1e-3, 0.1, 1]), noise=st.sampled_from([0, 1e-3, 10, 1e12])
)
def test_the_gap_of_a_spoiled_proposal_is_still_a_bound(kind, seed, share, noise):
    problem, caution, best, good = solved(seed, kind)
    mdp, rng, limits = problem.mdp, np.random.default_rng(seed), Limits.of(problem)
    policy = (1 - share) * best.policy + share * random_policy(mdp, seed + 1)
    multipliers = (1 + noise) * rng.exponential(size=len(limits.rows))
    spoiled = replace(
        good,
        policy=policy,
        values=good.values + noise * rng.normal(size=mdp.n_states),
        minorant=limits.on_pairs(problem, multipliers) if noise else good.minorant,
    )
    loss = best.objective - dc.evaluate(mdp, policy, caution).objective
    found = certify(problem, spoiled, 1e-6)
    assert found.gap >= loss - 1e-9
    assert loss < 1e-4 or not found.meets(1e-6)


def test_the_residual_sees_a_wrong_action_that_the_gap_cannot():
    stay = np.tile(np.eye(2)[:, None], (1, 2, 1))
    mdp = dc.MDP(stay, [[1, 0], [1, 0]], 0.9, start=[1, 0])
    problem = dc.occupancy_program(mdp, dc.Barrier([0, 1], 2))._data
    found = certify(problem, replace(certified(problem, 1e-6, None)[1], policy=np.eye(2)), 1e-6)
    assert found.gap < 1e-9
    assert found.residual == pytest.approx(max(optimal_values(mdp) - values_of(mdp, np.eye(2))))
    assert not found.meets(1e-6)
