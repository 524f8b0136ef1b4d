import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from quantecon.markov import DiscreteDP
from reference import optimal_values, seeds
from scipy import sparse

import dualcat as dc


def as_objects(matrices):
    array = np.empty(len(matrices), dtype=object)
    array[:] = [sparse.csr_matrix(matrix) for matrix in matrices]
    return array


FORMS = [np.array, np.ndarray.tolist, as_objects, lambda p: tuple(map(sparse.coo_array, p))]


@pytest.mark.parametrize("form", FORMS)
def test_the_forest_has_its_textbook_values(form):
    wait = [[0.1, 0.9, 0], [0.1, 0, 0.9], [0.1, 0, 0.9]]
    mdp = dc.from_mdptoolbox(form(np.array([wait, [[1, 0, 0]] * 3])), [[0, 0], [0, 1], [4, 2]], 0.9)
    np.testing.assert_allclose(dc.solve(mdp).values, [26.244, 29.484, 33.484])


@pytest.mark.parametrize("form", FORMS)
def test_the_action_comes_first_even_where_all_axes_are_alike(form):
    rng = np.random.default_rng(0)
    transitions, rewards = rng.dirichlet(np.ones(3), (3, 3)), rng.normal(size=(3, 3, 3))
    mdp = dc.from_mdptoolbox(form(transitions), form(rewards), 0.9, actions="xyz")
    np.testing.assert_allclose(mdp.rewards, np.einsum("ast,ast->sa", transitions, rewards))
    assert mdp.transitions[1 * 3 + 2, 0] == transitions[2, 1, 0]
    assert mdp.actions == ("x", "y", "z")
    by_state = dc.from_mdptoolbox(form(transitions), [1, 2, 3], 0.9)
    assert by_state.rewards[:, 0].tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("transitions", "message"),
    [(np.full((3, 2, 3), 1 / 3), r"dualcat.MDP takes \(S, A, S\)"), (np.eye(3), r"\(A, S, S\)")],
)
def test_other_layouts_are_refused(transitions, message):
    with pytest.raises(dc.ModelError, match=message):
        dc.from_mdptoolbox(transitions, np.zeros(3), 0.9)


def test_quantecon_gives_putermans_values():
    rewards, rows = [[5, 10], [-1, -np.inf]], [[(0.5, 0.5), (0, 1)], [(0, 1), (-7, np.nan)]]
    mdp = dc.from_quantecon(DiscreteDP(rewards, rows, 0.95))
    assert mdp.allowed.tolist() == [[True, True], [True, False]]
    np.testing.assert_allclose(dc.solve(mdp).values, [-60 / 7, -20])


@given(seeds)
def test_quantecons_pair_form(seed):
    rng = np.random.default_rng(seed)
    transitions, rewards = rng.dirichlet(np.ones(3), (3, 3)), rng.normal(size=(3, 3))
    allowed = (rng.random((3, 3)) < 0.5) | np.eye(3, dtype=bool)
    rows = sparse.csr_matrix(transitions[allowed]) if seed % 2 else transitions[allowed]
    mdp = dc.from_quantecon(DiscreteDP(rewards[allowed], rows, 0.9, *np.nonzero(allowed)))
    expected = optimal_values(dc.MDP(transitions, rewards, 0.9, allowed=allowed))
    np.testing.assert_allclose(optimal_values(mdp), expected)


def test_only_a_discrete_dp_is_taken():
    with pytest.raises(dc.ModelError, match="DiscreteDP"):
        dc.from_quantecon(np.eye(2))


def test_quantecons_actions_are_values_and_not_places():
    problem = DiscreteDP([0, -8, 2], [[1, 0], [0, 1], [0, 1]], 0.9, [0, 0, 1], [3, 10**9, 3])
    solution = dc.solve(mdp := dc.from_quantecon(problem))
    assert mdp.actions == (3, 10**9)
    assert [mdp.actions[a] for a in solution.policy.argmax(axis=1)] == [10**9, 3]
    np.testing.assert_allclose(solution.values, [10, 20])


@pytest.mark.parametrize("names", [["stay", "go"], ["stay", "unused", "go"]])
def test_quantecons_actions_are_named_in_order_or_by_value(names):
    problem = DiscreteDP([0, -8, 2], [[1, 0], [0, 1], [0, 1]], 0.9, [0, 0, 1], [0, 2, 0])
    assert dc.from_quantecon(problem, actions=names).actions == ("stay", "go")


def test_a_frame_for_each_action_goes_by_its_labels():
    moves = pd.DataFrame({"b": {"b": 1, "a": 0.25}, "a": {"b": 0, "a": 0.75}})
    paid = pd.Series({"b": 2, "a": 1})
    mdp = dc.from_mdptoolbox([moves], paid, 0.9, states=["a", "b"])
    assert mdp.transitions.toarray().tolist() == [[0.75, 0.25], [0, 1]]
    assert mdp.rewards.tolist() == [[1], [2]]


def test_sparse_indices_that_count_from_one_are_refused():
    matrix = sparse.csr_matrix((np.ones(2), [1, 2], [0, 1, 2]), shape=(2, 2))
    with pytest.raises(dc.ModelError, match="count from 0"):
        dc.from_mdptoolbox([matrix], [0, 0], 0.9)
    with pytest.raises(dc.ModelError, match="count from 0"):
        dc.from_quantecon(DiscreteDP([0, 0], matrix, 0.9, [0, 1], [0, 0]))
