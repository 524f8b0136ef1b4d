from functools import partial

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

import dualcat as dc
from dualcat.model.tables import as_policy

STAY_OR_SWAP = [np.eye(2), np.eye(2)[::-1]]
NAMED = dc.MDP(STAY_OR_SWAP, [[0, 1], [2, 0]], 0.5, [1, 0], states="AB", actions=["x", "y"])


@pytest.fixture(scope="module")
def cliff():
    mdp = dc.from_gymnasium(gym.make("CliffWalking-v1"), 0.9)
    assert mdp.states[-1] == "terminal"
    return mdp, dc.solve(mdp)


@pytest.mark.parametrize(
    "form",
    [
        lambda found, actions: found,
        lambda found, actions: actions,
        lambda found, actions: actions.tolist(),
        lambda found, actions: found.policy[:-1],
        lambda found, actions: pd.Series(actions),
        lambda found, actions: pd.Series(actions).rename_axis("state")[::-1],
        lambda found, actions: pd.DataFrame(found.policy[:-1]).stack()[::-1],
        lambda found, actions: lambda state: actions[state],
        lambda found, actions: lambda state: np.array(actions[state]),
        lambda found, actions: lambda state: found.policy[state],
    ],
)
def test_every_form_walks_along_the_cliff_in_thirteen_steps(cliff, form):
    mdp, found = cliff
    policy = form(found, found.policy[:-1].argmax(axis=1))
    assert dc.evaluate(mdp, policy).expected_return == pytest.approx(-(1 - 0.9**13) / 0.1)
    chances = [dc.reach_probability(mdp, policy, mdp.mask(["terminal"]), n) for n in (12, 13)]
    assert chances == [0, 1]


def test_only_the_terminal_state_may_be_left_out(cliff):
    with pytest.raises(dc.ModelError, match="has shape"):
        as_policy(cliff[0], np.zeros(47))
    with pytest.raises(dc.ModelError, match="has shape"):
        as_policy(NAMED, [0])
    with pytest.raises(dc.ModelError, match="no entry for state 0"):
        as_policy(cliff[0], pd.Series(0, cliff[0].states[1:]))


@pytest.mark.parametrize(
    "answers",
    [("y", "x"), (1, 0), ([0, 1], (1, 0)), (pd.Series({"y": 1, "x": 0}), "x")],
)
def test_a_function_is_given_labels(answers):
    policy = as_policy(NAMED, dict(zip("AB", answers, strict=True)).get)
    assert policy.tolist() == [[0, 1], [1, 0]]


def test_actions_that_are_numbers_are_read_as_labels():
    mdp = dc.MDP(STAY_OR_SWAP, [0, 1], 0.5, actions=[1, 0])
    assert as_policy(mdp, lambda state: 1).tolist() == [[1, 0], [1, 0]]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda state: [0, 1][state], "state 'A': the policy raised TypeError.*takes indices"),
        (lambda state: None, "returned None"),
        (lambda state: 2, "returned 2"),
        (lambda state: (np.array(0), None, 1), "neither"),
        (lambda state: [0.5, 0.6], "sum to 1.1"),
        (partial(lambda draws, state: next(draws), iter([0, 1, 0, 0])), "state 'B'.*not a draw"),
    ],
)
def test_a_bad_function_is_refused_with_its_state(function, message):
    with pytest.raises(dc.ModelError, match=message):
        as_policy(NAMED, function)
