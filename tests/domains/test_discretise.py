import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.interpolate import RegularGridInterpolator

import dualcat as dc
from dualcat.domains import Axis, Discretiser

LINE = Discretiser([Axis(0, 4, 5)])
sizes = st.lists(st.integers(2, 5), min_size=1, max_size=4)
seeds = st.integers(0, 2**32 - 1)


def box(shape):
    return Discretiser([Axis(-1 - k, 2 + k, size) for k, size in enumerate(shape)])


@given(sizes, seeds)
def test_spreading_keeps_the_mean_and_stays_in_the_cell(shape, seed):
    grid = box(shape)
    points = np.random.default_rng(seed).uniform(-1, 2, (20, 1, len(shape)))
    spread = grid.spread(points)
    assert spread.data.min() > 0
    assert np.diff(spread.indptr).max() <= len(shape) + 1
    np.testing.assert_allclose(spread.sum(axis=1), 1)
    np.testing.assert_allclose(spread @ grid.nodes, points[:, 0], atol=1e-12)
    rows, nodes = spread.nonzero()
    assert (abs(grid.nodes[nodes] - points[rows, 0]) <= [a.spacing for a in grid.axes]).all()


@given(sizes, seeds)
def test_interpolation_equals_scipys(shape, seed):
    grid, generator = box(shape), np.random.default_rng(seed)
    table, points = generator.random((grid.n_states, 3)), generator.uniform(-1, 2, (9, len(shape)))
    nodes = [axis.nodes for axis in grid.axes]
    expected = RegularGridInterpolator(nodes, table.reshape(*shape, 3))(points)
    np.testing.assert_allclose(grid.interpolate(table, points), expected)
    np.testing.assert_allclose(grid.interpolate(table[:, 0], points[0]), expected[0, 0])
    nearest = np.linalg.norm(points[:, None] - grid.nodes, axis=-1).argmin(axis=1)
    np.testing.assert_array_equal(grid.nearest(points), nearest)


@pytest.mark.parametrize(
    ("periodic", "point", "expected"),
    [
        (True, 3.75, [0.75, 0, 0, 0.25]),
        (True, -0.25, [0.75, 0, 0, 0.25]),
        (True, 9.5, [0, 0.5, 0.5, 0]),
        (True, -1e-20, [1, 0, 0, 0]),
        (False, 9.5, [0, 0, 0, 1]),
        (False, -3, [1, 0, 0, 0]),
    ],
)
def test_an_axis_wraps_or_clips(periodic, point, expected):
    grid = Discretiser([Axis(0, 4, 4, periodic)])
    np.testing.assert_allclose(grid.spread([[[point]]], clip=True).toarray()[0], expected)
    np.testing.assert_allclose(grid.interpolate(np.eye(4), [point]), expected)


def test_half_steps_to_a_goal_have_the_geometric_value():
    def step(states, move):
        return states + move, -1.0, states[:, 0] == 4

    mdp = LINE.mdp(step, [-0.5, 0.5], 0.9, start=[0.5], clip=True)
    solution = dc.solve(mdp)
    expected = [-1.0]
    for _ in range(4):
        expected.insert(0, (-1 + 0.45 * expected[0]) / 0.55)
    np.testing.assert_allclose(solution.values, [*expected, 0], atol=1e-5)
    assert solution.expected_return == pytest.approx(np.mean(expected[:2]), abs=1e-5)
    assert mdp.actions[LINE.controller(solution.q)([1.3])] == 0.5


def test_random_outcomes_keep_their_own_rewards():
    def step(states, _):
        return states[:, None] + [[-1], [1]], np.tile([0.0, 2.0], (5, 1))

    mdp = LINE.mdp(step, ["toss"], 0.5, clip=True)
    np.testing.assert_allclose(mdp.transitions.toarray()[2], [0, 0.5, 0, 0.5, 0])
    np.testing.assert_allclose(mdp.rewards, 1)
    np.testing.assert_allclose(mdp.reward_variances, 1)


def test_a_step_off_the_grid_is_refused_since_a_planner_would_lean_on_the_wall():
    def step(states, move):
        # Each move to the right pays, but the real system is lost beyond 4.
        return states + move, move

    with pytest.raises(dc.ModelError, match=r"1 takes the state \[4.0\] to 5 on axis 0.*clip=True"):
        LINE.mdp(step, [0, 1], 0.5)
    assert dc.solve(LINE.mdp(step, [0, 1], 0.5, clip=True)).values[4] == pytest.approx(2)


@pytest.mark.parametrize(
    ("grid", "step", "value"),
    [
        (LINE, lambda x, a: (x + a, np.where(x[:, 0] + a > 4, -np.inf, a)), 0),
        (LINE, lambda x, a: (x + a, a, x[:, 0] + a > 4), 1),
        (LINE, lambda x, a: ((x + a).clip(0, 4 + 1e-6), a), 2),
        (Discretiser([Axis(0, 5, 5, periodic=True)]), lambda x, a: (x + 2 * a, a), 2),
    ],
)
def test_a_step_may_pass_the_end_if_it_is_forbidden_final_rounded_or_wraps(grid, step, value):
    assert dc.solve(grid.mdp(step, [0, 1], 0.5)).values[4] == pytest.approx(value, abs=1e-5)


def test_a_controller_obeys_what_the_nearest_node_forbids():
    def step(states, move):
        return states, np.where((states[:, 0] == 4) & (move == 1), -np.inf, move)

    act = LINE.controller(dc.solve(LINE.mdp(step, [0, 1], 0.5)).q)
    assert act([[0.0], [3.4], [3.6], [4.0]]).tolist() == [1, 1, 0, 0]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Axis(1, 0, 3), "low < high"),
        (lambda: Axis(0, np.inf, 3), "finite"),
        (lambda: Axis(0, 1, 1), "at least 2"),
        (lambda: Discretiser([(0, 1, 3)]), "list of Axis"),
        (lambda: Discretiser([Axis(0, 1, 1000)] * 4), "too many"),
        (lambda: LINE.mdp(lambda s, a: s, [0], 0.9), "must be a tuple"),
        (lambda: LINE.mdp(lambda s, a: (s, 0), [], 0.9), "number of actions"),
        (lambda: LINE.mdp(lambda s, a: (s, 0), 3, 0.9), "must be a list"),
        (lambda: LINE.mdp(lambda s, a: (s[:2], 0), [0], 0.9), r"not \(S, D\)"),
        (lambda: LINE.mdp(lambda s, a: (s * np.nan, 0), ["up"], 0.9), "'up' must be finite"),
        (lambda: LINE.mdp(lambda s, a: (s, [0, 1]), [0], 0.9), "rewards has shape"),
        (lambda: LINE.interpolate(np.zeros(9), [1]), "5 states"),
        (lambda: LINE.controller(np.zeros(5)), r"\(S, A\) table"),
        (lambda: LINE.controller(np.zeros((5, 2)))([1, 2]), "1 coordinates"),
        (lambda: LINE.spread([[1.0]]), r"\(N, M, D\)"),
        (lambda: LINE.spread([[[0.0]], [[99.0]]]), r"point at \[1, 0\] is 99 on axis 0"),
        (lambda: LINE.mdp(lambda x, _: (x, 0), [0], 0.9, start=[-99]), "start is -99 on axis 0"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(dc.ModelError, match=message):
        call()
