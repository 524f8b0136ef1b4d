"""Discounted models with the structure that the solver looks for, against SciPy's arithmetic."""

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.linalg import spsolve

import dualcat as dc
from dualcat.kernels.sharing import kinds_of_rows
from dualcat.kernels.topological import sweep_components
from dualcat.solvers.criteria.discounted import policy_iteration


def from_table(successors, chances, rewards, discount, start=None):
    n_states, n_actions, width = successors.shape
    pairs = np.repeat(np.arange(n_states * n_actions), width)
    entries = np.broadcast_to(chances, successors.shape).ravel(), (pairs, successors.ravel())
    transitions = sparse.csr_array(entries, shape=(n_states * n_actions, n_states))
    return dc.MDP(transitions, rewards, discount, start)


def optimal_values(mdp, policy):
    """Return the values that exact policy iteration reaches from a policy."""
    states, actions = np.arange(mdp.n_states), policy.argmax(axis=1)
    while True:
        step = mdp.transitions[states * mdp.n_actions + actions]
        system = sparse.csc_array(sparse.eye_array(mdp.n_states) - mdp.discount * step)
        values = spsolve(system, mdp.rewards[states, actions])
        q = mdp.restrict(mdp.rewards + mdp.discount * (mdp.transitions @ values).reshape(mdp.shape))
        is_better = q.max(axis=1) > q[states, actions] + 1e-13 * np.abs(values).max()
        if not is_better.any():
            return values
        actions = np.where(is_better, q.argmax(axis=1), actions)


def check(mdp, tolerance=1e-9):
    found = dc.solve(mdp, tolerance=tolerance)
    exact = optimal_values(mdp, found.policy)
    size = np.abs(exact).max()
    assert (
        np.abs(found.values - exact).max() <= min(found.residual, tolerance * size) + 1e-12 * size
    )
    return found, exact


def rooms(room, discount, seed=0):
    """Rooms of `room` states, shuffled, from which some steps lead on and none lead back."""
    rng, n = np.random.default_rng(seed), 2_400
    doors = np.arange(n)[:, None, None] // room + (rng.random((n, 3, 2)) < 0.02)
    successors = np.minimum(doors * room + rng.integers(room, size=(n, 3, 2)), n - 1)
    rewards = np.where(rng.random((n, 3)) < [0, 0.5, 0.5], -np.inf, rng.normal(size=(n, 3)))
    names = rng.permutation(n)
    order = np.argsort(names)
    return from_table(names[successors][order], np.array([0.7, 0.3]), rewards[order], discount)


@pytest.mark.parametrize("room", [1, 3, 60])
@pytest.mark.parametrize("discount", [0.0, 0.7, 0.9999])
def test_a_model_of_many_components_is_solved(room, discount):
    mdp = rooms(room, discount)
    assert mdp.dynamics.components
    check(mdp)


@pytest.mark.parametrize(("room", "discount"), [(1, 0.9999), (3, 0.7), (60, 0.7)])
def test_sweeps_alone_solve_components_that_are_lone_states_or_converge_quickly(room, discount):
    mdp = rooms(room, discount)
    rewards, components = mdp.restrict(mdp.rewards), mdp.dynamics.components
    rewards.setflags(write=False)
    found = sweep_components(mdp.dynamics.rows, rewards, discount, components, -1e5, 0.0)
    np.testing.assert_allclose(found, check(mdp)[1], rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("distance", [10, 100, 200])
def test_a_start_far_from_the_only_prize_has_digits_of_its_own(distance):
    n, names = 2_600, np.random.default_rng(0).permutation(2_600)
    successors = np.empty((n, 2, 2), dtype=int)
    successors[names] = names[(np.arange(n)[:, None, None] - [[0, 0], [1, 0]]).clip(0)]
    prize, start = (1.0 * (np.arange(n) == names[k]) for k in (0, distance))
    found = dc.solve(from_table(successors, 0.5, prize, 0.95, start))
    exact = (0.475 / 0.525) ** distance / 0.05
    assert abs(found.objective - exact) <= found.gap <= 1e-6 * (exact + 1e-6)


@pytest.mark.parametrize("end", [0, -1])
def test_a_prize_at_either_end_of_a_corridor_is_found_in_a_few_rounds(end, monkeypatch):
    monkeypatch.setattr(policy_iteration, "MAX_ITERATIONS", 10)
    successors = (np.arange(500)[:, None, None] + [[0], [-1], [1]]).clip(0, 499)
    found = dc.solve(from_table(successors, 1.0, np.eye(500)[end], 0.99))
    assert found.values[-1 - end] == pytest.approx(0.99**499 / 0.01)


def stock(discount):
    levels, orders, demands = np.arange(200), np.arange(60), np.arange(12)
    chances = np.random.default_rng(0).dirichlet(np.ones(12))
    stocked = levels[:, None] + orders
    sold = np.minimum(stocked[:, :, None], demands) @ chances
    rewards = np.where(stocked < 200, sold - 0.4 * orders - 3 * (orders > 0), -np.inf)
    return from_table((stocked[:, :, None] - demands).clip(0, 199), chances, rewards, discount)


@pytest.mark.parametrize("discount", [0.5, 0.999])
def test_a_model_whose_pairs_share_rows_is_solved(discount):
    mdp = stock(discount)
    assert len(mdp.dynamics.kinds[1]) < mdp.rewards.size / 10
    found, exact = check(mdp)
    q = mdp.rewards + discount * (mdp.transitions @ exact).reshape(mdp.shape)
    np.testing.assert_allclose(found.q[mdp.allowed], q[mdp.allowed], rtol=1e-7, atol=1e-7)


@pytest.mark.parametrize("field", ["successors", "probabilities"])
@pytest.mark.parametrize("place", range(7))
def test_rows_that_differ_in_one_number_are_never_of_one_kind(field, place):
    table = {"successors": np.tile(np.arange(7), 4), "probabilities": np.full(28, 1 / 7)}
    table[field][14 + place] += 1 if field == "successors" else 2**-55
    rows = (
        np.arange(0, 29, 7, np.uint32),
        table["successors"].astype(np.uint32),
        table["probabilities"],
    )
    for array in rows:
        array.setflags(write=False)
    kinds, _ = kinds_of_rows(rows, 4)
    assert kinds[0] == kinds[1] != kinds[2] != kinds[3]


def test_a_hub_does_not_cost_the_values_their_digits():
    rng, n = np.random.default_rng(0), 20_000
    successors = (np.arange(n)[:, None, None] + rng.integers(-9, 9, (n, 2, 2))) % n
    successors[:, 1, 1] = 0
    ring = from_table(successors, np.array([0.9, 0.1]), np.zeros(n), 0.999).transitions
    transitions = sparse.vstack([sparse.csr_array(rng.dirichlet(np.ones(n), 2)), ring[2:]])
    mdp = dc.MDP(transitions, rng.normal(size=(n, 2)), 0.999)
    values = dc.solve(mdp, tolerance=1e-12).values
    q = mdp.rewards + mdp.discount * (mdp.transitions @ values).reshape(mdp.shape)
    assert np.abs(q.max(axis=1) - values).max() < 2e-13 * np.abs(values).max()
