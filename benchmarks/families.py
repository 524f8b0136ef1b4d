"""Seeded families of models, at any size, each with a danger set for the barrier."""

import numpy as np
from scipy import sparse, stats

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


def _moves(shape, steps):
    """Return `(S, ...)` where `(..., D)` steps lead in a box, stopping at its sides."""
    places = np.indices(shape).reshape(len(shape), -1, *[1] * (steps.ndim - 1))
    return np.ravel_multi_index(places + np.moveaxis(steps, -1, 0)[:, None], shape, mode="clip")


def queues(n_states, discount, rng):
    """Three queues side by side: choose which one an arrival joins, and which one gets help."""
    shape, unit = (round(n_states ** (1 / 3)),) * 3, np.eye(3, dtype=int)
    joined, helped = np.divmod(np.arange(9), 3)
    steps = np.concatenate([unit[joined, None], np.tile(-unit, (9, 1, 1))], axis=1)
    rates = np.column_stack([np.full(9, 3.2), rng.uniform(0.7, 1.3, 3) + unit[helped]])
    holding = rng.uniform(1, 2, 3) @ np.indices(shape).reshape(3, -1) / shape[0]
    return _from_table(_moves(shape, steps), rates / rates.sum(1)[:, None], -holding, discount)


def machines(n_states, discount, rng):
    """Four machines that wear out independently, and a crew that can renew one at a time."""
    shape = (round(n_states**0.25),) * 4
    wear, steps = np.indices(shape).reshape(4, -1), np.indices((2,) * 4).reshape(4, -1).T
    rates = rng.uniform(0.1, 0.4, 4)
    kept = 1 - np.eye(5, 4, -1, dtype=int)
    renewed = np.ravel_multi_index(wear[:, :, None] * kept.T[:, None], shape)
    losses = rng.uniform(1, 2, 4) @ (wear / shape[0]) ** 2
    rewards = -losses[renewed] - np.append(0, rng.uniform(2, 4, 4))
    chances = np.where(steps, rates, 1 - rates).prod(axis=1)
    return _from_table(_moves(shape, steps)[renewed], chances, rewards, discount)


def inventory(size, discount, rng):
    """A stock with 50 sizes of order, a fixed cost for ordering, and a demand of 0 to 19."""
    n_states, orders, demands = size // 10, np.arange(50), np.arange(20)
    chances = stats.binom.pmf(demands, 19, rng.uniform(0.4, 0.6))
    stocked = np.minimum(np.arange(n_states)[:, None] + orders, n_states - 1)
    sold = np.minimum(np.arange(n_states)[:, None], demands) @ chances
    rewards = (sold[stocked] - 0.5 * orders - 4 * (orders > 0) - 0.02 * stocked) / 10
    return _from_table((stocked[:, :, None] - demands).clip(0), chances, rewards, discount)


def wide(size, discount, rng):
    """A random graph with 4 actions, each with 200 successors."""
    return dc.domains.garnet(size // 10, 4, 200, discount=discount, seed=rng)


def hub(n_states, discount, rng):
    """The rugged grid with a fifth action, which leads to a state that leads anywhere."""
    land = rugged(n_states, discount, rng)
    n, moves = land.n_states, land.transitions.tocoo()
    pairs = [moves.row // 4 * 5 + moves.row % 4, np.arange(n) * 5 + 4, np.full(n, 5 * n)]
    successors = [moves.col, np.full(n, n), np.arange(n)]
    chances = [moves.data, np.ones(n), rng.dirichlet(np.ones(n))]
    rewards = [land.rewards.flat[moves.row], np.full(n, -1.0), np.zeros(n)]
    columns = map(np.concatenate, (pairs, successors, chances, rewards))
    return dc.MDP.from_outcomes(*columns, shape=(n + 1, 5), discount=discount)


FAMILIES = {
    family.__name__: family
    for family in (grid, walls, shuffled_grid, shuffled_walls, rugged, garnet, queue, reacher)
}
MORE_FAMILIES = {family.__name__: family for family in (queues, machines, hub, inventory, wide)}
"""Those that only the plain solve is timed on. The last two have a tenth as many states."""
