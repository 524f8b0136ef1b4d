import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import dualcat as dc
from dualcat.domains.rooms import LAYOUT, FourRoom

SMALL = "1x.2\n.#..\nS3xG"


def test_every_outcome_follows_the_rules():
    rooms, rows = FourRoom(SMALL, trap_chance=0.25), SMALL.split()
    cells = [(r, c) for r in range(3) for c in range(4) if rows[r][c] != "#"]
    objects = [cell for cell in cells if rows[cell[0]][cell[1]].isdigit()]
    table = rooms.task([1, 2, 3, 10, -7]).to_frame().groupby(["state", "action"])
    moves = {"up": (-1, 0), "right": (0, 1), "down": (1, 0), "left": (0, -1)}
    end = 8 * len(cells)
    for (state, action), found in table:
        held, here = state // len(cells), cells[state % len(cells)]
        there = tuple(np.add(here, moves[action]))
        there = there if there in cells else here
        kind, after = rows[there[0]][there[1]], held * len(cells) + cells.index(there)
        if state == end or kind == "G":
            expected = [[end, 1, 10 * (state != end)]]
        elif kind == "x":
            expected = [[after, 0.75, 0], [end, 0.25, -7]]
        elif there in objects and not held & (bit := 1 << objects.index(there)):
            expected = [[after + bit * len(cells), 1, int(kind)]]
        else:
            expected = [[after, 1, 0]]
        assert found[["next_state", "probability", "reward"]].to_numpy().tolist() == expected
    assert rooms.mdp.start[cells.index((2, 0))] == 1
    assert set(rooms.danger.ravel()) == {0, 0.25}


def test_a_corridors_value_has_a_closed_form():
    value = dc.solve(FourRoom("S1xG", 0.9).task([0.5, 0, 0, 1, -2])).expected_return
    assert value == pytest.approx(0.5 + 0.9 * (0.05 * -2 + 0.95 * 0.9))


def test_the_layout_has_the_literatures_objects():
    cells = np.array([list(row) for row in LAYOUT.split()])
    assert np.argwhere(cells == "1").tolist() == [[0, 0], [2, 6], [6, 10], [12, 12]]
    assert np.argwhere(cells == "2").tolist() == [[0, 5], [5, 0], [7, 7], [10, 6]]
    assert np.argwhere(cells == "3").tolist() == [[5, 5], [6, 2], [7, 12], [12, 7]]
    for wall in cells[6], cells[:, 6]:
        assert np.flatnonzero(wall != "#").tolist() == [2, 3, 9, 10]


def test_the_environment_reports_features_and_truncates():
    env = gymnasium.make("dualcat/FourRoom-v0", text="S2.G", weights=[0, 0.5, 0, 1, -2])
    check_env(env.unwrapped, skip_render_check=True)
    env.reset(seed=0)
    steps = [env.step(action) for action in (1, 3, 1, 1, 1)]
    assert [step[1] for step in steps] == [0.5, 0, 0, 0, 1]
    assert [step[2] for step in steps] == [False] * 4 + [True]
    assert sum(step[4]["features"] for step in steps).tolist() == [0, 1, 0, 1, 0]
    env.reset()
    assert [env.step(0)[3] for _ in range(200)] == [False] * 199 + [True]


def test_bad_input():
    with pytest.raises(dc.ModelError, match="draw fewer"):
        FourRoom("S" + "1" * 70)
    with pytest.raises(dc.ModelError, match="trap_chance"):
        FourRoom(SMALL, trap_chance=2)
    with pytest.raises(dc.ModelError, match="five finite numbers"):
        FourRoom(SMALL).task([1, 2, 3])


@pytest.mark.parametrize("text", [SMALL, "xSx\n1x2"])
def test_the_layered_optimum_is_the_solvers(text):
    rooms = FourRoom(text)
    for weights in rooms.draw_tasks(6):
        expected = dc.solve(rooms.task(weights)).expected_return
        assert rooms.optimal_return(weights) == pytest.approx(expected, abs=1e-8)
