import itertools
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib import pyplot
from reference import deterministic_policies, optimal_values, random_mdp, seeds, values_of
from scipy.optimize import linprog

import dualcat as dc
from dualcat import grow_library
from dualcat.report import plot_frontier


def instance(seed, n_rewards):
    rng = np.random.default_rng(seed)
    mdp = random_mdp(seed, n_states=int(rng.integers(2, 5)))
    rewards = rng.normal(size=(n_rewards, *mdp.shape))
    return mdp, rewards.round() if seed % 2 else rewards


def returns_of(mdp, policy, rewards):
    return [mdp.start @ values_of(mdp, policy, reward) for reward in rewards]


def lead(point, rivals):
    """The most by which `point` beats all `rivals` at any weights on the simplex."""
    k = len(point)
    table = np.column_stack([np.reshape(rivals, (-1, k)) - point, np.ones(len(rivals))])
    bounds = [(0, None)] * k + [(None, 1)]
    return -linprog([0] * k + [-1], table, np.zeros(len(table)), [[1] * k + [0]], [1], bounds).fun


def hull_vertices(mdp, rewards):
    points = [returns_of(mdp, policy, rewards) for policy in deterministic_policies(mdp)]
    points = np.array(points)[np.unique(np.round(points, 9), axis=0, return_index=True)[1]]
    points = [p for p in points if not ((points >= p).all(1) & (points > p).any(1)).any()]
    return np.array([p for k, p in enumerate(points) if lead(p, np.delete(points, k, 0)) > 1e-8])


def assert_same_points(found, expected):
    assert len(found) == len(expected)
    assert np.abs(found[:, None] - expected).max(axis=2).min(axis=0).max() < 1e-7


def bandit(*arms):
    mdp = dc.MDP(np.ones((1, len(arms), 1)), [0.0], 0.0)
    return mdp, np.transpose(arms)[:, None].astype(float)


@pytest.mark.parametrize("n_rewards", [2, 3, 4])
@settings(max_examples=20)
@given(seeds)
def test_vertices_are_the_hull_of_all_deterministic_policies(n_rewards, seed):
    mdp, rewards = instance(seed, n_rewards)
    found = dc.frontier(mdp, rewards)
    assert_same_points(found.points, hull_vertices(mdp, rewards))
    for place, policy in enumerate(found.policies):
        assert returns_of(mdp, policy, rewards) == pytest.approx(found.points[place], abs=1e-8)
        assert found.best(found.weights[place]) == place
        scores = found.regions[place] @ found.points.T
        assert scores[:, place] == pytest.approx(scores.max(axis=1), abs=1e-8)


@given(seeds)
def test_the_regions_of_two_rewards_tile_the_weights(seed):
    found = dc.frontier(*instance(seed, 2))
    ends = np.array([np.sort(region[:, 1]) for region in found.regions])
    assert np.append(ends[:, 0], 1) == pytest.approx(np.append(0, ends[:, 1]))


@settings(max_examples=10)
@given(seeds)
def test_each_reward_may_have_its_own_scale(seed):
    mdp, rewards = instance(seed, 3)
    scales = np.array([1e-9, 1, 1e9])
    found = dc.frontier(mdp, rewards * scales[:, None, None])
    assert_same_points(found.points / scales, hull_vertices(mdp, rewards))


@pytest.mark.parametrize(
    ("arms", "vertices"),
    [
        ([(1, 1), (2, 0), (0, 2), (2, -1), (-1, 2), (2, 0)], [(2, 0), (0, 2)]),
        ([(3, -5), (2, 2), (3, 0), (0, 3), (2.5, 1)], [(3, 0), (2, 2), (0, 3)]),
        ([(3, -1e11), (2, 2), (3, 0), (0, 3)], [(3, 0), (2, 2), (0, 3)]),
        ([(1, 0), (0, 1), (1, 1)], [(1, 1)]),
        ([(0, 0), (0, 0)], [(0, 0)]),
        ([(1, 1, 1), (3, 0, 0), (0, 3, 0), (0, 0, 3), (2, 1, 0)], 3 * np.eye(3)),
        ([(1, 0, 0), (1, 0, 1), (0, 1, 1), (0, 1, -1)], [(1, 0, 1), (0, 1, 1)]),
    ],
)
def test_ties_and_dominated_faces_are_left_out(arms, vertices):
    assert dc.frontier(*bandit(*arms)).points == pytest.approx(np.array(vertices))


def test_a_face_may_have_more_vertices_than_there_are_rewards():
    found = dc.frontier(*bandit(*itertools.permutations([0, 1, 2]), (1, 1, 1)))
    assert len(found) == 6
    assert max(map(len, found.faces)) == 6


def test_a_loose_tolerance_keeps_fewer_vertices_within_its_gap():
    mdp = dc.domains.garnet(40, 3)
    rewards = np.random.default_rng(1).random((2, *mdp.shape))
    exact, rough = dc.frontier(mdp, rewards), dc.frontier(mdp, rewards, tolerance=1e-2)
    lost = (exact.weights @ exact.points.T).max(1) - (exact.weights @ rough.points.T).max(1)
    assert len(rough) < len(exact) / 2
    assert 0 < lost.max() <= rough.gap.max() <= 1e-2 * 10


def test_too_many_vertices_are_refused_with_a_tolerance_that_fits():
    mdp = dc.domains.garnet(40, 3)
    rewards = np.random.default_rng(1).random((4, *mdp.shape))
    with pytest.raises(dc.SolverError, match="more than 500 solves") as refusal:
        dc.frontier(mdp, rewards, max_solves=500)
    tolerance = float(re.search(r"tolerance=(\S+)", str(refusal.value))[1])
    rough = dc.frontier(mdp, rewards, tolerance=tolerance, max_solves=500)
    assert len(rough) > 4
    assert rough.gap.max() <= tolerance / (1 - mdp.discount)


def test_both_searches_heed_the_time_limit():
    mdp, rewards = bandit((2, 0), (0, 1))
    with pytest.raises(dc.SolverError, match=r"time limit.*frontier"):
        dc.frontier(mdp, rewards, time_limit=1e-9)
    with pytest.raises(dc.SolverError, match="time limit"):
        grow_library(one_source(mdp, rewards), time_limit=1e-9)


def test_an_action_that_one_reward_forbids_is_never_taken():
    mdp, rewards = bandit((5, -np.inf), (1, 0), (0, 1))
    assert dc.frontier(mdp, rewards).actions.tolist() == [[1], [2]]


@pytest.mark.parametrize(
    ("count", "options", "message"),
    [
        (1, {}, "two or more"),
        (9, {}, "limit"),
        (2, {"names": ["a", "a"]}, "different"),
        (2, {"tolerance": 0}, "tolerance"),
        (2, {"max_solves": 0.5}, "max_solves"),
    ],
)
def test_bad_input_is_refused(count, options, message):
    with pytest.raises(dc.ModelError, match=message):
        dc.frontier(*instance(0, count), **options)


def test_plots_and_table_show_every_vertex():
    flat = dc.frontier(*bandit((2, 0), (0, 1)), names=["$ gain", "safety"])
    ax = plot_frontier(flat)
    assert ax.lines[0].get_xydata().tolist() == [[2, 0], [0, 1]]
    assert ax.get_xlabel().startswith(r"\$ gain")
    assert flat.to_frame()["safety"].tolist() == [0, 1]
    solid = dc.frontier(*bandit(*np.eye(3)))
    drawn = plot_frontier(solid)
    drawn.figure.canvas.draw()
    assert np.transpose(drawn.lines[0].get_data_3d()) == pytest.approx(np.eye(3))
    with pytest.raises(dc.ModelError, match="3D"):
        plot_frontier(solid, ax)
    pyplot.close("all")


def one_source(mdp, rewards):
    return dc.Library.from_tasks([mdp.with_rewards(rewards[0])], np.moveaxis(rewards, 0, -1))


@settings(max_examples=15)
@given(seeds, st.booleans())
def test_growth_finds_the_worst_task(seed, signed):
    mdp, rewards = instance(seed, 3)
    family = np.array(list(itertools.product([-1, 1], repeat=3))) if signed else np.eye(3)
    growth = grow_library(one_source(mdp, rewards), 2, family=family)
    every = np.array([returns_of(mdp, p, rewards) for p in deterministic_policies(mdp)])
    own = np.array([returns_of(mdp, p, rewards) for p in growth.library.policies])
    rng = np.random.default_rng(seed)
    tasks = rng.dirichlet(np.full(len(family), 0.2), 500) @ family
    for added, (worst, shortfall) in enumerate(zip(growth.weights, growth.shortfalls, strict=True)):
        tried = np.vstack([worst, tasks])
        lost = (tried @ every.T).max(axis=1) - (tried @ own[: added + 1].T).max(axis=1)
        assert lost[0] == pytest.approx(shortfall, abs=1e-7)
        assert lost.max() <= shortfall + 1e-7


def test_growth_stops_once_the_library_is_optimal_everywhere():
    mdp = dc.domains.garnet(5, 3)
    rewards = np.random.default_rng(2).normal(size=(2, *mdp.shape))
    growth = grow_library(one_source(mdp, rewards), 100)
    assert len(growth.library) == len(hull_vertices(mdp, rewards)) == len(growth.to_frame())
    task = growth.library.task([0.3, 0.7])
    transferred = values_of(task, dc.gpi(growth.library, task).policy)
    assert mdp.start @ transferred == pytest.approx(mdp.start @ optimal_values(task))


def test_a_family_may_be_one_task():
    growth = grow_library(one_source(*bandit((2, 0), (0, 1))), 0, family=[[1, 5]])
    assert growth.shortfalls.tolist() == [3]
    assert len(growth.library) == 1


def test_growth_needs_features_and_a_family_of_their_length():
    mdp, rewards = instance(0, 2)
    with pytest.raises(dc.ModelError, match="features="):
        grow_library(dc.Library.from_tasks([mdp]))
    with pytest.raises(dc.ModelError, match="length 2"):
        grow_library(one_source(mdp, rewards), family=[1, 0])
