"""Which of several optimal actions a source takes does not depend on rounding."""

import numpy as np
import pytest
from hypothesis import given, settings
from reference import seeds
from scipy import sparse

import dualcat as dc

LIBRARIES = {
    "neutral": dc.Library.from_tasks,
    "averse": lambda tasks: dc.risk_aware_library(tasks, -0.5),
}


def renumbered(mdp, seed):
    """Return the model with its states in another order, and each old state's new number."""
    order = np.random.default_rng(seed).permutation(mdp.n_states)
    pairs = (order[:, None] * mdp.n_actions + np.arange(mdp.n_actions)).ravel()
    moves = mdp.transitions[pairs][:, order]
    return dc.MDP(moves, mdp.rewards[order], mdp.discount, mdp.start[order]), order.argsort()


def room(side, discount):
    """An open square with its goal in the corner, so that right and down tie on the diagonal."""
    rows = ["." * side] * (side - 1) + ["." * (side - 1) + "G"]
    grid = dc.domains.Grid("\n".join(rows), discount, rewards={".": -0.1})
    return grid.mdp, np.arange(side - 1) * (side + 1)


@pytest.mark.parametrize("kind", LIBRARIES)
@pytest.mark.parametrize(("side", "discount"), [(5, 0.9), (6, 0.999), (12, 0.95), (52, 0.97)])
def test_a_source_takes_the_lowest_of_tied_actions_however_states_are_numbered(
    kind, side, discount
):
    mdp, diagonal = room(side, discount)
    actions = []
    for seed in range(3):
        model, places = renumbered(mdp, seed)
        actions.append(LIBRARIES[kind]([model]).policies[0].argmax(axis=1)[places])
    assert (actions[0][diagonal] == mdp.actions.index("right")).all()
    np.testing.assert_array_equal(actions[1:], [actions[0]] * 2)


@settings(max_examples=4)
@given(seeds)
def test_transfers_do_not_depend_on_how_states_are_numbered(seed):
    mdp, diagonal = room(30, 0.95)
    cells = np.array(mdp.states[:-1])
    edges = [np.append(cells[:, axis] == 29, 0) for axis in (0, 1)]
    danger = np.isin(np.arange(mdp.n_states), diagonal[3:6])

    def choices(seed):
        model, places = renumbered(mdp, seed)
        order = places.argsort()
        library = dc.Library.from_tasks([model.with_rewards(edge[order]) for edge in edges])
        caution = dc.Barrier(danger[order], 0.5)
        found = [dc.cat(library, model, caution, scope) for scope in ("policy", "state", "action")]
        found += [dc.gpi(library, model), dc.rasf(library, model, -0.1)]
        return [each.actions[places] for each in found]

    np.testing.assert_array_equal(choices(seed), choices(0))


@pytest.mark.parametrize("kind", LIBRARIES)
def test_a_lead_in_the_last_digits_does_not_win(kind):
    mdp = dc.MDP(np.ones((1, 2, 1)), [[0.3, 0.3 + 1e-13]], 0.5)
    assert LIBRARIES[kind]([mdp]).policies.tolist() == [[[1, 0]]]


@pytest.mark.parametrize(("discount", "crash"), [(0.9, -1e12), (1 - 1e-6, 0)])
def test_a_small_lead_is_no_tie(discount, crash):
    stay = sparse.csr_array(np.eye(2).repeat(2, axis=0))
    mdp = dc.MDP(stay, [[1, 1 + 1e-5], [crash, crash]], discount, [1, 0])
    assert dc.Library.from_tasks([mdp]).policies[0].argmax(axis=1).tolist() == [1, 0]


def test_a_controller_takes_the_lowest_of_tied_actions():
    grid = dc.domains.Discretiser([dc.domains.Axis(0, 1, 2)])
    assert grid.controller([[0.3, 0.1 + 0.2]] * 2)([0.0]) == 0
