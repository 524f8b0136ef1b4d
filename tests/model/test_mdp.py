import dataclasses
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from reference import dense, random_mdp, seeds
from scipy import sparse

import dualcat as dc

P = np.array([[[0.5, 0.5, 0], [0, 0, 1]], [[0, 1, 0], [0.2, 0, 0.8]], [[1, 0, 0], [0, 0, 1]]])
R = np.arange(6.0).reshape(3, 2)
LABELS = {"states": ["A", "B", "C"], "actions": ["left", "right"]}


def changed(array, index, value):
    copy = np.array(array, dtype=float)
    copy[index] = value
    return copy


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, sparse.coo_matrix])
def test_every_form_of_transitions_and_rewards_gives_the_same_model(form):
    paid = np.arange(18.0).reshape(3, 2, 3)
    mdp = dc.MDP(form(P.reshape(6, 3)), form(paid.reshape(6, 3)), 0.9)
    np.testing.assert_array_equal(dense(mdp), P)
    np.testing.assert_allclose(mdp.rewards, (P * paid).sum(axis=2))
    second = (P * paid**2).sum(axis=2)
    np.testing.assert_allclose(mdp.reward_variances, second - mdp.rewards**2, atol=1e-12)


def test_state_rewards_are_paid_on_leaving_unless_put_on_entry():
    mdp = dc.MDP(P, [1, 2, 4], 0.9)
    assert mdp.rewards.tolist() == [[1, 1], [2, 2], [4, 4]]
    np.testing.assert_allclose(mdp.with_rewards(mdp.on_entry([1, 2, 4])).rewards, P @ [1, 2, 4])


def test_a_repeated_successor_keeps_both_rewards():
    mdp = dc.MDP.from_outcomes([0, 0], [0, 0], [0.5, 0.5], [1, 3], shape=(1, 1), discount=0.5)
    assert (mdp.rewards.item(), mdp.reward_variances.item()) == (2, 1)
    assert mdp.transitions.toarray().tolist() == [[1]]


@pytest.mark.parametrize(
    ("states", "expected"), [(["a", "b"], ("a", "b", "terminal")), (["a", "terminal"], None)]
)
def test_ending_on_a_live_state_goes_to_a_terminal_one(states, expected):
    mdp = dc.MDP.from_outcomes(
        [0, 1], [0, 1], [1, 1], [1, 0], shape=(2, 1), discount=0.9, terminated=[1, 0], states=states
    )
    assert mdp.states == (expected or tuple(states))
    assert dc.solve(mdp).values[0] == pytest.approx(1)


@pytest.mark.parametrize("rewards", [changed(R, (1, 0), -np.inf), changed(P, (1, 0), -np.inf)])
def test_minus_infinity_forbids_an_action_whose_row_may_be_empty(rewards):
    solution = dc.solve(dc.MDP(changed(P, (1, 0), 0), rewards, 0.9))
    assert solution.q[1, 0] == -np.inf
    assert solution.policy[1].tolist() == [0, 1]


def test_single_precision_rows_do_not_distort_a_long_horizon():
    thirds = np.full((3, 1, 3), 1 / 3, dtype=np.float32)
    assert dc.solve(dc.MDP(thirds, np.ones(3), 0.99999)).values == pytest.approx(1e5, rel=1e-9)


def test_a_model_is_immutable_and_owns_its_data():
    matrix, rewards = sparse.csr_array(P.reshape(6, 3)), R.copy()
    mdp = dc.MDP(matrix, rewards, 0.9)
    matrix.data[:], rewards[:] = 0, 0
    np.testing.assert_array_equal(dense(mdp), P)
    np.testing.assert_array_equal(mdp.rewards, R)
    with pytest.raises(dataclasses.FrozenInstanceError):
        mdp.discount = 0.5
    with pytest.raises(ValueError, match="read-only"):
        mdp.rewards[0, 0] = 1
    assert mdp.with_rewards(-R).dynamics is mdp.dynamics


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"transitions": changed(P, (1, 0, 1), 0.9)}, "state 'B', action 'left': .* 0.9, not 1"),
        ({"transitions": changed(P, (2, 1), [-0.5, 0.5, 1])}, "'C', action 'right': .*negative"),
        ({"transitions": changed(P, (0, 1, 2), np.nan)}, "'A', action 'right': .*NaN"),
        ({"transitions": changed(P, (0, 1), 0)}, "'A', action 'right': .*allowed="),
        ({"transitions": P.transpose(1, 0, 2)}, r"looks like \(A, S, S\)"),
        ({"transitions": [[[1], [1, 0]]]}, "rectangular"),
        ({"transitions": [sparse.eye_array(3)] * 2}, "from_mdptoolbox"),
        ({"rewards": changed(R, (2, 0), np.nan)}, "'C', action 'left': the reward is NaN"),
        ({"rewards": changed(P, (1, 1, 2), np.inf)}, r"'B', action 'right': the reward is \+inf"),
        ({"rewards": changed(R, 1, -np.inf)}, "state 'B' has no allowed action"),
        ({"rewards": R.T}, "action comes first"),
        ({"discount": 1.1}, r"in \[0, 1\]"),
        ({"discount": np.nan}, "finite"),
        ({"start": [0.5, 0.2, 0.2]}, "sum to 0.9"),
        ({"start": [1.5, -0.5, 0]}, "state 'B'"),
        ({"start": 0}, "distribution over"),
        ({"allowed": [0, 1]}, "boolean array"),
        ({"states": "AAB"}, "repeats the label 'A'"),
        ({"actions": ["one"]}, "1 labels"),
    ],
)
def test_bad_input_names_its_cause(changes, message):
    with pytest.raises(dc.ModelError, match=message):
        dc.MDP(**{"transitions": P, "rewards": R, "discount": 0.9, **LABELS, **changes})


def test_too_large_a_model_is_refused_before_allocating():
    with pytest.raises(dc.ModelError, match="limit"):
        dc.MDP(sparse.coo_array((10**12, 10**6)), [0], 0.9)


def test_masks_go_by_label():
    mdp = dc.MDP(P, R, 0.9, **LABELS)
    assert mdp.mask(["C", "A"]).tolist() == [True, False, True]
    with pytest.raises(dc.ModelError, match="no state is labelled 'D'"):
        mdp.mask(["D"])
    numbered = dc.MDP(P, R, 0.9)
    assert numbered.mask(np.int64(2)).tolist() == [False, False, True]
    with pytest.raises(dc.ModelError, match="a mask already"):
        numbered.mask(numbered.mask([2]))


def test_an_array_is_not_a_model():
    for call in (dc.solve, lambda mdp: dc.evaluate(mdp, [0, 0, 0])):
        with pytest.raises(dc.ModelError, match="needs an MDP"):
            call(P)


def test_labels_stay_text_in_a_notebook():
    mdp = dc.MDP(P, R, 0.9, states=["<b>", "B", "C"])
    for shown in (mdp, dc.solve(mdp)):
        assert "&lt;b&gt;" in shown._repr_html_()


@given(seeds)
def test_the_table_holds_the_whole_model(seed):
    mdp = random_mdp(seed, outcome_rewards=True)
    table = mdp.to_frame()
    pairs = table.state * mdp.n_actions + table.action
    columns = table.next_state, table.probability, table.reward
    again = dc.MDP.from_outcomes(pairs, *columns, shape=mdp.shape, discount=mdp.discount)
    np.testing.assert_array_equal(again.allowed, mdp.allowed)
    np.testing.assert_allclose(again.rewards, mdp.rewards)
    np.testing.assert_allclose(dense(again), dense(mdp) * mdp.allowed[:, :, None])


def test_a_solve_loads_no_heavy_library():
    script = (
        "import sys, dualcat as dc;"
        "dc.solve(dc.domains.garnet(5, 2), dc.Barrier([1, 0, 0, 0, 0], 0.9));"
        "print(*{'cvxpy', 'pandas', 'matplotlib', 'gymnasium', 'mujoco', 'dask'} & {*sys.modules})"
    )
    assert not subprocess.check_output([sys.executable, "-c", script], text=True).strip()


def test_every_public_name_loads():
    for package in (dc, dc.domains, dc.io, dc.report, dc.theory):
        assert all(getattr(package, name) is not None for name in package.__all__)


def test_a_sibling_keeps_nothing_that_was_derived_from_the_old_discount():
    mdp = dc.MDP(P, np.ones(3), 0.9)
    assert dc.solve(mdp, solver="HIGHS").objective == pytest.approx(10)
    assert dc.solve(mdp.with_discount(0.5), solver="HIGHS").objective == pytest.approx(2)
