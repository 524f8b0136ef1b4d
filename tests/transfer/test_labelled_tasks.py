"""Features, weights, sources and sets go by label in transfer and in reports."""

import numpy as np
import pandas as pd
import pytest

import dualcat as dc
from dualcat.transfer.cat import greedy_over

STATES, ACTIONS = ["a", "b", "c", "d"], ["x", "y"]
PLAIN = dc.domains.garnet(4, 2, seed=1)
MDP = dc.MDP(PLAIN.transitions, PLAIN.rewards, 0.9, states=STATES, actions=ACTIONS)
FEATURES = pd.DataFrame([[1, 0], [0, 2], [3, 1], [0, 0]], STATES, ["food", "fuel"])
TASKS = pd.DataFrame({"fuel": [-1, 2], "food": [3, 0.5]})


def test_features_and_their_weights():
    library = dc.Library(MDP, [[0, 1, 0, 1]], FEATURES[::-1])
    paid = np.array([3, -2, 8, 0])
    assert library.rewards(TASKS.iloc[0])[:, 0].tolist() == paid.tolist()
    assert library.extended(TASKS).known_tasks[1].rewards[:, 0].tolist() == paid.tolist()
    entering = dc.Library(MDP, [[0, 1, 0, 1]], MDP.on_entry(FEATURES[::-1]))
    np.testing.assert_allclose(entering.rewards(TASKS.iloc[0]).ravel(), MDP.transitions @ paid)
    worst = dc.grow_library(library, 0, family=TASKS).weights[0]
    assert worst.round(6).tolist() in ([3, -1], [0.5, 2])
    with pytest.raises(dc.ModelError, match="no feature is labelled 'fuel'"):
        dc.Library(MDP, [[0, 1, 0, 1]], FEATURES.to_numpy()).rewards(TASKS.iloc[0])


def test_a_learner_and_four_room():
    labelled = dc.Learner().on_model(MDP, FEATURES[::-1], TASKS, 50)
    plain = dc.Learner().on_model(MDP, FEATURES.to_numpy(), [[3, -1], [0.5, 2]], 50)
    np.testing.assert_array_equal(labelled.rewards, plain.rewards)
    weights = pd.Series({"failure": 0, "goal": 7, "type_1": 0, "type_2": 0, "type_3": 0})
    assert dc.domains.FourRoom("SG").optimal_return(weights) == pytest.approx(7)


def test_a_learned_librarys_policies_and_scores():
    policy = pd.Series({"d": 1, "c": 1, "b": 0, "a": 0})
    library = dc.Library.learned(np.ones((1, 4, 2, 1)), policies=[policy], states=STATES)
    assert library.policies[0, :, 1].tolist() == [0, 0, 1, 1]
    scores = pd.DataFrame({1: policy, 0: 0.5})
    assert greedy_over(library, [scores]).actions.tolist() == [0, 0, 1, 1]


def test_the_weights_of_a_frontier():
    mdp = dc.MDP(np.ones((1, 2, 1)), [0], 0.5)
    found = dc.frontier(mdp, [[[1, 0]], [[0, 1]]], names=["food", "fuel"])
    assert found.points[found.best(pd.Series({"fuel": 1, "food": 0}))].tolist() == [0, 2]


def test_a_task_whose_labels_lie_in_another_order_is_refused():
    other = dc.MDP(PLAIN.transitions, PLAIN.rewards, 0.9, states=STATES, actions=ACTIONS[::-1])
    with pytest.raises(dc.ModelError, match="has 'y' as its action 0"):
        dc.gpi(dc.Library.from_tasks([MDP]), other)


def test_a_comparisons_sets_and_policies():
    danger, goal = (pd.Series(row, STATES) for row in ([1, 0.5, 0, 0], [0, 0, 0, 1]))
    mine, library = pd.Series(["y", "y", "x", "x"], STATES), dc.Library.from_tasks([MDP])

    def table(danger, goal, mine):
        found = dc.compare(library, MDP, dc.Barrier(danger, 2), None, goal, 2, policies={"m": mine})
        return found.table.drop(columns="seconds")

    expected = table(danger.to_numpy(), goal.to_numpy(), [1, 1, 0, 0])
    pd.testing.assert_frame_equal(table(danger[::-1], goal[::-1], mine[::-1]), expected)


def test_tables_on_a_grid():
    values = pd.Series({(0, 2): 3, (0, 0): 1, (0, 1): 2})
    assert dc.domains.Grid("S..").image(values).tolist() == [[1, 2, 3]]
    grid = dc.domains.Discretiser([dc.domains.Axis(np.int8(-100), np.int8(100), np.int8(2))])
    assert grid.interpolate(pd.Series({1: 4, "terminal": 9, 0: 0}), [50]) == 3
