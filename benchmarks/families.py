"""Seeded families of models, at any size, each with a danger set for the barrier."""

import numpy as np
from scipy import sparse

import dualcat as dc

MOVES = np.array([(-1, 0), (0, 1), (1, 0), (0, -1)])


def _from_table(successors, probabilities, rewards, discount):
    """Build a model from `(S, A, n)` successors and their probabilities."""
    n_states, n_actions, width = successors.shape
    transitions = sparse.csr_array(
        (
            np.broadcast_to(probabilities, successors.shape).ravel().copy(),
            successors.ravel(),
            np.arange(n_states * n_actions + 1) * width,
        ),
        shape=(n_states * n_actions, n_states),
    )
    transitions.sum_duplicates()
    return dc.MDP(transitions, rewards, discount)


def _slippery(n_states, discount, rng, wall_share, is_rugged, is_shuffled):
    side = round((n_states / (1 - wall_share)) ** 0.5)
    is_open = np.pad(rng.random((side, side)) >= wall_share, 1)
    cells = np.argwhere(is_open)
    if is_shuffled:
        cells = rng.permutation(cells)
    own = np.arange(len(cells))
    index = np.full(is_open.shape, -1)
    index[*cells.T] = own
    moved = np.stack([index[*(cells + move).T] for move in MOVES], axis=1)
    moved = np.where(moved < 0, own[:, None], moved)
    if is_rugged:
        rewards = rng.normal(size=len(cells))
    else:
        goal = rng.integers(len(cells))
        rewards = -1.0 - (rng.random(len(cells)) < 0.1)
        moved[goal], rewards[goal] = goal, 0.0
    slips = np.where(np.eye(4, dtype=bool), 0.9, 0.1 / 3)
    return _from_table(np.repeat(moved[:, None], 4, axis=1), slips, rewards, discount)


def grid(n_states, discount, rng):
    """An open slippery grid: each step costs 1 or 2 until one goal is reached."""
    return _slippery(n_states, discount, rng, 0.0, False, False)


def walls(n_states, discount, rng):
    """The same, with a fifth of the cells walled off."""
    return _slippery(n_states, discount, rng, 0.2, False, False)


def shuffled_grid(n_states, discount, rng):
    """The open grid, with its states numbered at random."""
    return _slippery(n_states, discount, rng, 0.0, False, True)


def shuffled_walls(n_states, discount, rng):
    """The walled grid, with its states numbered at random."""
    return _slippery(n_states, discount, rng, 0.2, False, True)


def rugged(n_states, discount, rng):
    """An open grid without a goal, whose cells pay normally distributed rewards."""
    return _slippery(n_states, discount, rng, 0.0, True, False)


def garnet(n_states, discount, rng):
    """A random graph with 8 actions, each with 5 successors."""
    return dc.domains.garnet(n_states, 8, 5, discount=discount, seed=rng)


def queue(n_states, discount, rng):
    """A long queue with random arrivals, a choice of 4 service rates, and a holding cost."""
    length = np.arange(n_states)
    arrival, service = rng.uniform(0.3, 0.4), np.array([0.2, 0.35, 0.5, 0.65])
    up, down = arrival * (1 - service), service * (1 - arrival)
    successors = (length[:, None, None] + np.tile([-1, 0, 1], (4, 1))).clip(0, n_states - 1)
    rewards = -np.sqrt(length[:, None] / n_states) * 100 - service**2 * 2
    return _from_table(successors, np.stack([down, 1 - up - down, up], axis=1), rewards, discount)


def reacher(n_states, discount, rng):
    """MuJoCo's Reacher on a four-dimensional grid, with a random target."""
    scale = (n_states / 60_760) ** 0.25
    speeds = max(5, 2 * round(3.5 * scale - 0.5) + 1)
    angles = (n_states / speeds**2 / (40 * 31)) ** 0.5
    arm = dc.domains.Reacher(shape=(round(40 * angles), round(31 * angles), speeds, speeds))
    turn = rng.uniform(0, 2 * np.pi)
    task = arm.task((0.15 * np.cos(turn), 0.15 * np.sin(turn)))
    return task.with_discount(discount).with_start(None)


FAMILIES = {
    family.__name__: family
    for family in (grid, walls, shuffled_grid, shuffled_walls, rugged, garnet, queue, reacher)
}
