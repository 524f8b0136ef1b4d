import numpy as np
import pytest
from hypothesis import given
from reference import dense, seeds

import dualcat as dc
from dualcat.domains import Grid, gridworld

STEPS = [(-1, 0), (0, 1), (1, 0), (0, -1)]
PAYS = {".": 0.3, "S": 0.3, "x": -0.8, "G": 10.0}


@given(seeds)
def test_the_model_equals_a_cell_by_cell_construction(seed):
    rng = np.random.default_rng(seed)
    cells = rng.choice(list("..x#GS"), rng.integers(1, 6, 2))
    cells[0, 0] = "S"
    slip = rng.choice([0, 0.1, 1])
    mdp = gridworld("\n".join(map("".join, cells)), slip=slip)
    states = list(mdp.states)
    assert len(states) == (cells != "#").sum() + (cells == "G").any()
    transitions, rewards = np.zeros((*mdp.shape, mdp.n_states)), np.zeros(mdp.shape)
    for s, cell in enumerate(states):
        if cell == "terminal" or cells[cell] == "G":
            transitions[s, :, -1] = 1
            continue
        for a, taken in np.ndindex(4, 4):
            to = (cell[0] + STEPS[taken][0], cell[1] + STEPS[taken][1])
            to = to if to in states else cell
            chance = 1 - slip if taken == a else slip / 3
            transitions[s, a, states.index(to)] += chance
            rewards[s, a] += chance * PAYS[cells[to]]
    np.testing.assert_allclose(dense(mdp), transitions, atol=1e-15)
    np.testing.assert_allclose(mdp.rewards, rewards, atol=1e-14)
    starts = np.array([cell != "terminal" and cells[cell] == "S" for cell in states])
    np.testing.assert_allclose(mdp.start, starts / starts.sum())


def test_the_goal_pays_once():
    assert dc.solve(gridworld("S . G", slip=0)).expected_return == pytest.approx(0.3 + 0.9 * 10)


def test_a_goal_that_does_not_end_pays_for_ever():
    mdp = gridworld("SG", slip=0, ends="")
    assert mdp.n_states == 2
    assert dc.solve(mdp).expected_return == pytest.approx(100)


def test_a_new_kind_of_cell_can_end_the_episode():
    grid = Grid("SHG", slip=0, rewards={"H": -1, ".": -1}, ends="GH")
    assert dc.solve(grid.mdp).expected_return == pytest.approx(-1)
    assert grid.mask("H").tolist() == [False, True, False, False]


def test_without_a_start_every_live_cell_is_one():
    assert gridworld(".xG").start.tolist() == [0.5, 0.5, 0, 0]


def test_a_redrawn_grid_shares_dynamics_and_features_span_it():
    grid = Grid("S.x\n#.G")
    other = grid.redrawn("Sx.\n#xG", {"G": 2})
    assert other.mdp.dynamics is grid.mdp.dynamics
    assert other.text == "Sx.\n#xG"
    assert (other.danger == grid.mdp.mask([(0, 1), (1, 1)])).all()
    assert (other.goal == grid.mdp.mask([(1, 2)])).all()
    fresh = gridworld(other.text, rewards={"G": 2})
    spanned = grid.mdp.with_rewards(grid.features @ other.weights)
    np.testing.assert_array_equal(spanned.outcome_rewards, fresh.outcome_rewards)
    np.testing.assert_array_equal(other.mdp.outcome_rewards, fresh.outcome_rewards)


def test_an_image_leaves_walls_blank():
    np.testing.assert_array_equal(Grid("S#\n.G").image([1, 2, 3, 4]), [[1, np.nan], [2, 3]])


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Grid("S..\n.G"), "row 1 has 2 cells, but row 0 has 3"),
        (lambda: Grid("S.\n?G"), r"cell \(1, 0\) is '\?'"),
        (lambda: Grid(" \n"), "empty"),
        (lambda: Grid(["S.G"]), "one string"),
        (lambda: Grid("#G"), "no cell to start"),
        (lambda: Grid("SG", slip=1.5), "slip"),
        (lambda: Grid("SG", ends="Q"), "'Q' must be characters"),
        (lambda: Grid("SG", rewards={"gray": 1}), "one character"),
        (lambda: Grid("SG", rewards={"x": np.nan}), "finite"),
        (lambda: Grid("S.G").redrawn("SG."), r"\(0, 1\): the tasks must share their ends"),
        (lambda: Grid("S.G").redrawn("S#G"), "walls"),
        (lambda: Grid("S.G").redrawn("SG"), "shape"),
    ],
)
def test_bad_input_names_the_cause(build, message):
    with pytest.raises(dc.ModelError, match=message):
        build()
