import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from reference import (
    large_mdp,
    occupancy_of,
    q_of,
    random_mdp,
    random_policy,
    seeds,
    values_of,
)

import dualcat as dc
from dualcat.evaluation.chain import sweeper
from dualcat.kernels.chain.sweeps import FAILED

COIN = dc.MDP([[[0.5, 0.5]], [[0, 1]]], [0, 0], 0.9, start=[1, 0])


@given(seeds, st.sampled_from([random_mdp, large_mdp]), st.booleans())
def test_evaluation_equals_a_dense_solve(seed, make, is_deterministic):
    mdp = make(seed)
    policy = random_policy(mdp, seed)
    if is_deterministic:
        policy = np.eye(mdp.n_actions)[policy.argmax(axis=1)]
    found = dc.evaluate(mdp, policy.argmax(axis=1) if is_deterministic else policy)
    expected, relative = values_of(mdp, policy), 1e-11 + 1e-14 / mdp.leak
    within = relative * np.abs(expected).max()
    np.testing.assert_allclose(found.values, expected, atol=within + 1e-15)
    np.testing.assert_allclose(found.q, mdp.restrict(q_of(mdp, policy)), atol=within + 1e-15)
    assert np.abs(found.occupancy - occupancy_of(mdp, policy)).sum() < relative


def test_a_stalled_iteration_falls_back_to_factorising(monkeypatch):
    monkeypatch.setattr(sweeper, "correct", lambda *arguments: FAILED)
    mdp = dc.domains.garnet(200, 2, 1, discount=0.999)
    best = dc.solve(mdp)
    np.testing.assert_allclose(best.values, values_of(mdp, best.policy), rtol=1e-10)
    np.testing.assert_allclose(best.occupancy, occupancy_of(mdp, best.policy), atol=1e-12)


def test_occupancy_is_positive_exactly_where_the_policy_can_go():
    n = 2000
    ahead = np.minimum(np.arange(n) + 1, n - 1)
    line = dc.MDP.from_outcomes(
        range(n), ahead, np.ones(n), np.zeros(n), shape=(n, 1), discount=0.1
    )
    occupancy = dc.evaluate(line.with_start(np.arange(n) == 5), np.zeros(n, int)).occupancy
    assert np.flatnonzero(occupancy).tolist() == list(range(5, n))


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        ([0, 1], 1 - 0.5**3),
        ([[0], [1]], 1 - 0.5**2),
        ([1, 0], 1),
        # It enters at step 1, 2 or 3, and then has 3, 2 or 1 chances of a half.
        ([0, 0.5], 7 / 16 + 3 / 16 + 1 / 16),
    ],
)
def test_reach_probability_has_its_closed_form(target, expected):
    for policy in ([0, 0], np.ones((3, 2, 1))):
        assert dc.reach_probability(COIN, policy, target, 3) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        ([0, 2], "state 1: .*not an index"),
        ([0.5, 0], "state 0: .*not an index"),
        ([[0.5, 0.4], [1, 0]], "state 0: .*sum to 0.9"),
        ([[1.5, -0.5], [1, 0]], "state 0, action 1"),
        ([0, 1], "state 1, action 1: .*forbidden"),
        ([0, 0, 0], "shape"),
    ],
)
def test_a_bad_policy_names_its_state(policy, message):
    mdp = dc.MDP(np.full((2, 2, 2), 0.5), [[0, 0], [0, -np.inf]], 0.9)
    with pytest.raises(dc.ModelError, match=message):
        dc.evaluate(mdp, policy)
