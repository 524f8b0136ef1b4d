import numpy as np
import pytest
from reference import q_of, values_of

import dualcat as dc
from dualcat.evaluation.chain import sweeper
from dualcat.evaluation.chain.discounted import Chain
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


@pytest.mark.parametrize("transposed", [False, True])
def test_plain_steps_come_before_a_factorisation_when_bicgstab_fails(transposed, monkeypatch):
    mdp, right, x = dc.domains.garnet(200, 1, 3, discount=0.7), np.arange(200.0), np.zeros(200)
    solver, answers = Chain(mdp, np.zeros(200, dtype=int))._sweeper, iter([False, True])
    monkeypatch.setattr(sweeper, "correct", lambda *_: next(answers))
    solver.improve(right, x, 0.1, transposed)
    system = np.eye(200) - 0.7 * mdp.transitions.toarray()
    np.testing.assert_allclose((system.T if transposed else system) @ x, right, atol=1e-9)
    assert solver.factors is None
