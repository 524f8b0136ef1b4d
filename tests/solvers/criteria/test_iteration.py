import numpy as np
from reference import q_of, values_of

import dualcat as dc
from dualcat.evaluation.chain.sweeper import Sweeper
from dualcat.solvers.criteria.discounted import policy_iteration as plain


def test_policy_iteration_converges_however_wrong_its_rough_evaluations_are(monkeypatch):
    improve, rng = Sweeper.improve, np.random.default_rng(0)

    def roughly(self, right, x, factor):
        improve(self, right, x, factor)
        x += 1000 * factor * rng.normal(size=len(x))

    monkeypatch.setattr(Sweeper, "improve", roughly)
    monkeypatch.setattr(plain, "MAX_ITERATIONS", 200)
    mdp = dc.domains.garnet(200, 2, 1, discount=0.99)
    policy = dc.solve(mdp).policy
    np.testing.assert_allclose(q_of(mdp, policy).max(axis=1), values_of(mdp, policy), atol=1e-9)
