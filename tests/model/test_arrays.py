"""Masks, narrow integers and sparse indices are honoured or refused."""

import copy
import pickle

import numpy as np
import pytest
from scipy import sparse

import dualcat as dc

SWAP = dc.MDP([[[0, 1]], [[1, 0]]], [1, 0], 0.9)
HIDDEN = np.ma.array([1, 0], mask=[0, 1])


@pytest.mark.parametrize(
    "call",
    [
        SWAP.with_rewards,
        SWAP.with_start,
        SWAP.on_entry,
        dc.Barrier,
        lambda values: dc.evaluate(SWAP, 0 * values),
        lambda values: dc.MDP([[values], [values]], [0, 0], 0.9),
        lambda values: dc.MDP.from_outcomes(
            [0, 1], values, [1, 1], [0, 0], shape=(2, 1), discount=0
        ),
    ],
)
def test_masked_entries_are_refused(call):
    call(np.ma.array(HIDDEN.data))
    with pytest.raises(dc.ModelError, match="masked entries"):
        call(HIDDEN)


@pytest.mark.parametrize(("kind", "n"), [(np.uint8, 256), (np.int8, 128), (np.uint64, 5)])
def test_narrow_indices_do_not_wrap(kind, n):
    states = np.arange(n)
    columns = states.astype(kind), np.roll(states, -1).astype(kind), np.ones(n), np.ones(n)
    mdp = dc.MDP.from_outcomes(*columns, shape=(n, 1), discount=0.99, terminated=states == n - 1)
    assert dc.solve(mdp).values[0] == pytest.approx((1 - 0.99**n) / 0.01)


def test_repeated_narrow_entries_add_up():
    paid = sparse.coo_array((np.int8([100, 100]), ([0, 0], [1, 1])), (2, 2))
    assert SWAP.with_rewards(paid).rewards.tolist() == [[200], [0]]
    assert dc.Library.from_tasks([SWAP], paid).features.table[0, 1] == 200


def spoiled(form, index):
    matrix = sparse.csr_array(np.eye(2)).asformat(form)
    if form == "lil":
        matrix.rows[1] = [index]
    else:
        (matrix.col if form == "coo" else matrix.indices)[-1] = index
    return matrix


TAKERS = [
    lambda matrix: dc.MDP(matrix, [0, 0], 0.9),
    SWAP.with_rewards,
    SWAP.on_entry,
    lambda matrix: dc.Library.from_tasks([SWAP], matrix),
    lambda matrix: dc.successor_program(SWAP, [0, 0], matrix),
]


@pytest.mark.parametrize("take", TAKERS)
@pytest.mark.parametrize("index", [-1, 2, 10**9])
@pytest.mark.parametrize("form", ["csr", "csc", "bsr", "coo", "lil"])
def test_a_sparse_index_out_of_range_is_refused(form, index, take):
    with pytest.raises(dc.ModelError, match="not a valid sparse array"):
        take(spoiled(form, index))


@pytest.mark.parametrize("offsets", [[0, 10**6, 2], [0, 10**6, 0]])
def test_sparse_offsets_out_of_order_are_refused(offsets):
    with pytest.raises(dc.ModelError, match="not a valid sparse array"):
        dc.MDP(sparse.csr_array(([1.0, 1], [0, 1], offsets), (2, 2)), [0, 0], 0.9)


@pytest.mark.parametrize("form", ["csr", "csc", "bsr", "coo", "lil", "dok", "dia"])
def test_every_sparse_format_is_read(form):
    moves = sparse.csr_matrix([[0, 1], [1, 0]]).asformat(form)
    assert dc.solve(dc.MDP(moves, 3 * moves, 0.5)).values == pytest.approx([6, 6])


def test_the_flow_matrix_stores_no_zeros():
    mdp = dc.domains.garnet(2, 30, seed=0)
    for model in (mdp, dc.domains.garnet(40, 30, seed=0), mdp.with_discount(0)):
        leaving = np.eye(model.n_states).repeat(30, axis=1)
        expected = (leaving - model.discount * model.transitions.toarray().T) / model.leak
        np.testing.assert_allclose(model.flow_matrix.toarray(), expected)
        assert model.flow_matrix.nnz == np.count_nonzero(expected)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_of_a_model_is_read_only(duplicate):
    dc.solve(SWAP)
    mdp = duplicate(SWAP)
    arrays = mdp.rewards, mdp.start, mdp.allowed, mdp.transitions.data, *mdp.dynamics.rows
    assert not any(array.flags.writeable for array in arrays)
    assert dc.solve(mdp).objective == pytest.approx(5)
