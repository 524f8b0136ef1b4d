"""A Series or DataFrame, however shuffled, gives what the plain array in the model's order does."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from reference import dense, seeds

import dualcat as dc

P = np.array([[[0.5, 0.5, 0], [0, 0, 1]], [[0, 1, 0], [0.2, 0, 0.8]], [[1, 0, 0], [0, 0, 1]]])
R = np.array([[0.0, 1], [2, 3], [4, 7]])
NAMINGS = [
    (["bank", "rapids", "sea"], ["swim", "rest"]),
    ([2, 0, 1], [1, 0]),
    ([(0, 1), (0, 0), (1, 0)], [-1, 1]),
    ([0, 1, 2], [0, 1]),
]
RIVER = dc.MDP(P, R, 0.9, states=NAMINGS[0][0], actions=NAMINGS[0][1])


class Shuffler:
    """Labels arrays for a model, and shuffles every axis."""

    def __init__(self, naming, seed):
        self.rng, self.labels = np.random.default_rng(seed), {"states": naming[0]}
        self.labels["actions"] = naming[1]
        self.mdp = dc.MDP(P, R, 0.9, **self.labels)
        self.states, self.actions = (pd.Index(labels) for labels in naming)
        self.pairs = pd.MultiIndex.from_tuples([(s, a) for s in naming[0] for a in naming[1]])

    def __call__(self, values, rows, columns=None):
        table = pd.Series(values, rows) if columns is None else pd.DataFrame(values, rows, columns)
        for axis in range(table.ndim):
            table = table.take(self.rng.permutation(table.shape[axis]), axis=axis)
        return table

    def forms(self, table):
        return self(table, self.states, self.actions), self(np.ravel(table), self.pairs)


shufflers = st.builds(Shuffler, st.sampled_from(NAMINGS), seeds)


@given(shufflers)
def test_a_model_is_built_by_label(mix):
    start, allowed = [0.7, 0.2, 0.1], np.array([[1, 1], [0, 1], [1, 1]], dtype=bool)
    moves = mix(P.reshape(6, 3), mix.pairs, mix.states)
    for rewards, mask in zip(mix.forms(R), mix.forms(allowed), strict=True):
        mdp = dc.MDP(moves, rewards, 0.9, mix(start, mix.states), allowed=mask, **mix.labels)
        np.testing.assert_array_equal(dense(mdp), P)
        np.testing.assert_array_equal(mdp.rewards, R * allowed)
        np.testing.assert_array_equal(mdp.allowed, allowed)
        np.testing.assert_allclose(mdp.start, start)


@given(shufflers)
def test_rewards_of_every_form_go_by_label(mix):
    mdp, paid, each = mix.mdp, np.arange(18.0).reshape(3, 2, 3), np.array([1.0, 2, 4])
    for rewards, expected in [
        (mix(each, mix.states), each[:, None] * np.ones(2)),
        (mdp.on_entry(mix(each, mix.states)), P @ each),
        (dc.Signal(mix(R.ravel(), mix.pairs), "pair"), R),
        (mix(paid.reshape(6, 3), mix.pairs, mix.states), (P * paid).sum(axis=2)),
    ]:
        np.testing.assert_allclose(mdp.with_rewards(rewards).rewards, expected)


@given(shufflers)
def test_a_table_of_transitions_lends_its_labels(mix):
    mdp = dc.MDP(mix(P.reshape(6, 3), mix.pairs, mix.states), mix.forms(R)[0], 0.9)
    values = dict(zip(mdp.states, dc.solve(mdp).values, strict=True))
    assert [values[state] for state in mix.mdp.states] == pytest.approx(dc.solve(mix.mdp).values)


@given(shufflers)
def test_policies_go_by_label(mix):
    mixed = np.array([[0.1, 0.9], [1, 0], [0.3, 0.7]])
    for policy in mix.forms(mixed):
        np.testing.assert_array_equal(dc.evaluate(mix.mdp, policy).policy, mixed)
    chosen = mix(mix.actions[[1, 0, 0]], mix.states)
    assert dc.evaluate(mix.mdp, chosen).policy.argmax(axis=1).tolist() == [1, 0, 0]
    best = dc.solve(mix.mdp)
    np.testing.assert_array_equal(dc.evaluate(mix.mdp, best.to_frame().action).policy, best.policy)


@given(shufflers, st.sampled_from([copy.copy, copy.deepcopy, pickle.dumps]))
def test_cautions_and_budgets_keep_labels_until_they_meet_a_model(mix, duplicate):
    def objective(table):
        mine = dc.Caution([table], lambda x: 3 * x[0])
        limits = duplicate((dc.Barrier(table, 0.9), dc.Budget(table, 0.5)))
        barrier, budget = pickle.loads(limits) if isinstance(limits, bytes) else limits
        return dc.solve(mix.mdp, barrier + mine, constraints=[budget]).objective

    for table in mix.forms(R / 7):
        assert objective(table) == pytest.approx(objective(R / 7))
    assert objective(mix([0, 0.2, 1], mix.states)) == pytest.approx(objective([0, 0.2, 1]))


def test_a_state_that_is_a_tuple_may_span_levels():
    mix = Shuffler(NAMINGS[2], 0)
    levels = pd.MultiIndex.from_tuples([(*state, action) for state, action in mix.pairs])
    np.testing.assert_array_equal(mix.mdp.with_rewards(mix(-R.ravel(), levels)).rewards, -R)


def test_only_forbidden_pairs_may_be_left_out():
    rewards = pd.DataFrame(R, *NAMINGS[0]).stack().drop(("rapids", "swim"))
    with pytest.raises(dc.ModelError, match="no entry for state 'rapids', action 'swim'"):
        RIVER.with_rewards(rewards)
    narrow = RIVER.with_rewards(np.where(R == 2, -np.inf, 0))
    assert narrow.with_rewards(rewards).rewards.tolist() == [[0, 1], [0, 3], [4, 7]]


def test_the_default_index_goes_by_position_unless_it_could_be_labels():
    np.testing.assert_array_equal(RIVER.with_rewards(pd.DataFrame(-R)).rewards, -R)
    assert dc.evaluate(RIVER, pd.Series([1, 0, 0])).policy[:, 1].tolist() == [1, 0, 0]
    shuffled, start = dc.MDP(P, R, 0.9, states=[2, 0, 1]), pd.Series([1.0, 0, 0])
    with pytest.raises(dc.ModelError, match="default index"):
        shuffled.with_start(start)
    assert shuffled.with_start(start.rename_axis("state")).start.tolist() == [0, 1, 0]
    with pytest.raises(dc.ModelError, match="labels or their indices"):
        dc.evaluate(dc.MDP(P, R, 0.9, actions=[1, 0]), pd.Series([1, 0, 0]))


FRAME = pd.DataFrame(R, *NAMINGS[0])


@pytest.mark.parametrize(
    ("rewards", "message"),
    [
        (FRAME.drop("sea"), "no entry for state 'sea'"),
        (FRAME.drop(columns="rest"), "no entry for action 'rest'"),
        (FRAME.rename({"sea": "Sea"}), "no state is labelled 'Sea'"),
        (FRAME.assign(fly=0), "no action is labelled 'fly'"),
        (FRAME.iloc[[0, 1, 2, 1]], "repeats state 'rapids'"),
        (FRAME.stack().iloc[[0, 1, 2, 3, 4, 5, 5]], "repeats state 'sea', action 'rest'"),
        (FRAME.rename_axis(index="state", columns="action").T, "transpose it"),
        (FRAME.rename_axis(index="state", columns="action").T.stack(), "reorder_levels"),
        (pd.Series([1, 2, 3]).sort_values(ascending=False), "no state is labelled 2"),
        ([row for _, row in FRAME.iterrows()], "list of Series"),
        (pd.Series([1, 2]), r"shape \(2,\)"),
    ],
)
def test_labels_that_do_not_fit_are_refused_by_name(rewards, message):
    with pytest.raises(dc.ModelError, match=message):
        RIVER.with_rewards(rewards)


def test_labels_need_a_model_that_has_them():
    with pytest.raises(dc.ModelError, match=r"'bank'; the states are numbered.*to_numpy"):
        dc.MDP(P, FRAME, 0.9)
    with pytest.raises(dc.ModelError, match="no action is labelled 'fly'"):
        dc.evaluate(RIVER, pd.Series(["swim", "fly", "rest"], RIVER.states))


def test_a_table_that_lost_its_labels_is_refused():
    with pytest.raises(dc.ModelError, match="lost its labels"):
        dc.Budget(2 * dc.Budget(FRAME, 1).cost, 1)


def test_columns_of_outcomes_must_share_their_rows():
    paid = pd.Series([1, 2])
    with pytest.raises(dc.ModelError, match="different indexes"):
        dc.MDP.from_outcomes(paid - 1, [0, 0], [1, 1], paid[::-1], shape=(1, 2), discount=0.5)
