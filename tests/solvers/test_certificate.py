"""Whatever a solver proposes, the certificate must not flatter it."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from reference import optimal_values, random_mdp, random_policy, seeds, values_of

import dualcat as dc
from dualcat.cautions.caution import bind
from dualcat.solvers.certificate import certify
from dualcat.solvers.problem import Problem
from dualcat.solvers.structured import _proposals


def solved(seed, kind):
    mdp = random_mdp(seed, discount=0.9)
    d0 = dc.evaluate(mdp, random_policy(mdp, seed)).occupancy
    cost = np.random.default_rng(seed).random(mdp.shape)
    caution = {"barrier": dc.Barrier(cost, 1.0), "kl": dc.KL(d0)}.get(kind)
    budgets = (dc.Budget(cost, np.sum(cost * d0)),) * (kind == "budget")
    problem = Problem(mdp, bind(caution, mdp), budgets)
    return problem, caution, next(_proposals(problem, 1e-6, None, None))


@pytest.mark.parametrize("kind", ["plain", "barrier", "kl", "budget"])
@given(
    seed=seeds, share=st.sampled_from([1e-3, 0.1, 1]), noise=st.sampled_from([0, 1e-3, 10, 1e12])
)
def test_a_spoiled_solution_fails_and_its_gap_is_still_a_bound(kind, seed, share, noise):
    problem, caution, good = solved(seed, kind)
    mdp, rng, best = problem.mdp, np.random.default_rng(seed), certify(problem, good, 1e-6)
    assert best.meets(1e-6)
    policy = (1 - share) * best.evaluation.policy + share * random_policy(mdp, seed + 1)
    spoiled = replace(
        good,
        policy=policy,
        values=good.values + noise * rng.normal(size=mdp.n_states),
        multipliers=good.multipliers * (1 + noise),
    )
    loss = best.evaluation.objective - dc.evaluate(mdp, policy, caution).objective
    assume(abs(loss) > 1e-4)
    certificate = certify(problem, spoiled, 1e-6)
    assert not certificate.meets(1e-6)
    assert certificate.gap >= loss - 1e-9


def test_the_residual_sees_a_wrong_action_that_the_gap_cannot():
    stay = np.tile(np.eye(2)[:, None], (1, 2, 1))
    mdp = dc.MDP(stay, [[1, 0], [1, 0]], 0.9, start=[1, 0])
    problem = Problem(mdp, bind(dc.Barrier([0, 1], 2), mdp))
    wrong = replace(next(_proposals(problem, 1e-6, None, None)), policy=np.eye(2))
    certificate = certify(problem, wrong, 1e-6)
    assert certificate.gap < 1e-9
    assert certificate.residual == pytest.approx(
        max(optimal_values(mdp) - values_of(mdp, np.eye(2)))
    )
    assert not certificate.meets(1e-6)
