import numpy as np
import pytest
from reference import q_of, values_of
from scipy import sparse

import dualcat as dc
from dualcat.evaluation.chain import sweeper
from dualcat.evaluation.chain.discounted import Chain
from dualcat.evaluation.chain.sweeper import Sweeper
from dualcat.kernels.chain.sweeps import FAILED, FINISHED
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
    solver, answers = Chain(mdp, np.zeros(200, dtype=int))._sweeper, iter([FAILED, FINISHED])
    monkeypatch.setattr(sweeper, "correct", lambda *_: next(answers))
    solver.improve(right, x, 0.1, transposed)
    system = np.eye(200) - 0.7 * mdp.transitions.toarray()
    np.testing.assert_allclose((system.T if transposed else system) @ x, right, atol=1e-9)
    assert solver.factors is None


def test_a_ring_on_which_sweeps_are_slow_is_factorised():
    n, rng = 10_000, np.random.default_rng(0)
    states, chances = np.arange(n).repeat(3), rng.dirichlet([0.3] * 3, n).ravel()
    ring = sparse.csr_array((chances, (states, (states + np.tile([1, 2, 3], n)) % n)))
    right, x = rng.normal(size=n), np.zeros(n)
    solver = Chain(dc.MDP(ring, right, 0.9999), np.zeros(n, dtype=int))._sweeper
    solver.improve(right, x, 1e-10)
    assert solver.factors is not None
    np.testing.assert_allclose(x - 0.9999 * (ring @ x), right, atol=1e-9)


def test_ties_on_a_grid_do_not_cycle_at_a_discount_near_one(monkeypatch):
    monkeypatch.setattr(plain, "MAX_ITERATIONS", 300)
    rng, pairs = np.random.default_rng(0), np.arange(3_600).repeat(2)
    (row, column), way = np.divmod(pairs // 4, 30), pairs % 4
    way[1::2] = np.where(rng.random(3_600) < 0.5, rng.integers(0, 4, 3_600), way[1::2])
    down, right = np.array([[1, 0, -1, 0], [0, 1, 0, -1]])[:, way]
    successors = (row + down).clip(0, 29) * 30 + (column + right).clip(0, 29)
    outcomes = pairs, successors, np.tile([0.9, 0.1], 3_600), rng.integers(0, 2, 3_600)[pairs]
    mdp = dc.MDP.from_outcomes(*outcomes, shape=(900, 4), discount=1 - 1e-7)
    # Some cycle pays 1 at every step, and is reached within a few steps.
    assert dc.solve(mdp).objective == pytest.approx(1e7, rel=1e-6)


def test_the_gap_holds_over_a_start_on_many_states():
    found = dc.solve(dc.MDP(sparse.eye_array(30_000).tocsr(), np.ones(30_000), 0.5))
    assert abs(found.objective - 2) <= found.gap


def test_a_total_whose_rewards_cancel_over_many_steps_is_zero():
    moves = [[[0, 1, 0]], [[0.9999, 0, 0.0001]], [[0, 0, 1]]]
    found = dc.total_reward_program(dc.MDP(moves, [-1, 0.9999, 0], 1, [0, 1, 0])).solve()
    assert abs(found.objective) <= found.gap < 1e-8
