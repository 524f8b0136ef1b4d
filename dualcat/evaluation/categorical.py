"""The distribution of a policy's return from every state, by categorical dynamic programming."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from dualcat.arrays import EPSILON, Array, frozen, largest
from dualcat.evaluation.accuracy import size_of
from dualcat.evaluation.evaluate import chain_of
from dualcat.evaluation.memory.memory import Memory
from dualcat.evaluation.memory.run import Run
from dualcat.kernels.risk import back_up_masses, back_up_range
from dualcat.model.mdp import MDP, paid_on_outcomes
from dualcat.model.tables import one_hot, under
from dualcat.progress import tick

SETTLED = 1e-6
"""How near to its limit each tail's mass must come, as a share of that mass however small it is."""
LOOSE = 1e-3
"""How far a state's atoms may overshoot its possible returns, as a share of their range."""


class Categorical(NamedTuple):
    """Each state's first and last atom, its masses, and a bound on the variance that they add."""

    ranges: Array
    masses: Array
    excess: float


def categorical(run: Run, atoms: int, support: Array | None, horizon: int | None) -> Categorical:
    """Return the distributions on each state's own atoms, or else on those of one `support`."""
    mdp, model, controller = run.mdp, run.model, run.controller
    fixed = None if support is None else frozen(np.tile(support, (model.n_states, 1)))
    if horizon is None:
        then = frozen(one_hot(controller.at(run.clock), mdp.n_actions))
        later = _endless(model, then, atoms, fixed)
    else:
        ranges = frozen(np.zeros((model.n_states, 2)))
        later = ranges, _point_masses(ranges[:, 0], ranges, atoms), 0.0
    tables = map(controller.at, reversed(range(horizon or run.clock)))
    ranges, masses, excess = _stepped_back(model, tables, *later, fixed)
    if model is not mdp:
        ranges, masses = _from_the_start(controller.memory, ranges, masses)
        excess += _spacing(ranges, atoms) ** 2 / 4
    # Mixing the start states' distributions is one more projection.
    if mdp.n_states > 1:
        excess += (np.ptp(ranges) / (atoms - 1)) ** 2 / 4
    return Categorical(ranges, frozen(masses), excess)


def projected(points: Array, masses: Array, atoms: Array) -> Array:
    """Return the masses of evenly spaced atoms, each point being split between two of them."""
    below, share = _split(points, atoms[0], atoms[-1], len(atoms))
    lower = np.bincount(below, masses * (1 - share), len(atoms))
    return frozen(lower + np.bincount(below + 1, masses * share, len(atoms)))


def _stepped_back(
    mdp: MDP,
    tables: Iterable[Array],
    ranges: Array,
    masses: Array,
    excess: float,
    fixed: Array | None,
) -> tuple[Array, Array, float]:
    """Return the distributions before some steps, given last step first, from those after them."""
    paid, atoms = paid_on_outcomes(mdp), masses.shape[1]
    for table in tables:
        step = (mdp.dynamics.rows, paid, frozen(one_hot(table, mdp.n_actions)), mdp.discount)
        earlier = frozen(back_up_range(*step, ranges)) if fixed is None else fixed
        later, masses = masses, np.empty(masses.shape)
        back_up_masses(*step, ranges, later, earlier, masses, np.ones(len(masses)), -1.0, False)
        ranges = earlier
        excess = _spacing(ranges, atoms) ** 2 / 4 + mdp.discount**2 * excess
    return ranges, masses, excess


def _from_the_start(memory: Memory, ranges: Array, masses: Array) -> tuple[Array, Array]:
    """Mix each state's distributions over the memories with which an episode can start there."""
    n_states, atoms = len(ranges) // memory.size, masses.shape[1]
    states, mixed = np.arange(n_states), np.zeros(n_states * atoms)
    branches = [(chance, first * n_states + states) for chance, first in memory.first(states)]
    ends = np.hstack([ranges[rows] for _, rows in branches])
    low, high = ends.min(axis=1, keepdims=True), ends.max(axis=1, keepdims=True)
    for chance, rows in branches:
        points = np.linspace(ranges[rows, 0], ranges[rows, 1], atoms, axis=1)
        below, share = _split(points, low, high, atoms)
        below, mass = below + atoms * states[:, None], np.reshape(chance, (-1, 1)) * masses[rows]
        np.add.at(mixed, below, mass * (1 - share))
        np.add.at(mixed, below + 1, mass * share)
    return frozen(np.hstack([low, high])), frozen(mixed.reshape(n_states, atoms))


def _endless(
    mdp: MDP, policy: Array, atoms: int, fixed: Array | None
) -> tuple[Array, Array, float]:
    values = chain_of(mdp, policy).values(under(policy, mdp.rewards))
    step = (mdp.dynamics.rows, paid_on_outcomes(mdp), policy, mdp.discount)
    ranges = _possible_returns(mdp, step, values) if fixed is None else fixed
    # Starting at the true means leaves only the spread to converge.
    masses, moves = _point_masses(values, ranges, atoms), np.full(mdp.n_states, np.inf)
    settled = SETTLED * mdp.leak + atoms * EPSILON
    # After this many steps, the discount has shrunk any error below rounding.
    for sweep in range(math.ceil(-math.log(EPSILON) / mdp.leak)):
        # Sweeping in place, and both ways in turn, carries a change far in one sweep.
        back_up_masses(*step, ranges, masses, ranges, masses, moves, settled, sweep % 2 == 1)
        if (moved := moves.max()) <= settled:
            break
        tick("distribution", moved / mdp.leak)
    return ranges, masses, _spacing(ranges, atoms) ** 2 / 4 / (1 - mdp.discount**2)


def _possible_returns(mdp: MDP, step: tuple[Any, Array, Array, float], values: Array) -> Array:
    """Return `(S, 2)` bounds that no backup leaves: they start wide, and each backup keeps that."""
    _, paid, policy, _ = step
    ranges = frozen(np.tile([paid.min() / mdp.leak, paid.max() / mdp.leak], (mdp.n_states, 1)))
    size = size_of(values, under(policy, mdp.rewards), mdp.start, 1 / mdp.leak)
    size = size or np.abs(paid).min(where=paid != 0, initial=largest(paid))
    while True:
        wider, ranges = ranges, frozen(back_up_range(*step, ranges))
        (low, high), (rise, fall) = ranges.T, np.abs(wider - ranges).T
        noise = 8 * EPSILON * (np.maximum(-low, high) + size)
        if (rise + fall <= LOOSE * mdp.leak * (high - low) + noise).all():
            # The range of a sure return would go on shrinking for ever.
            is_sure = high - low <= 2 * noise / mdp.leak
            return frozen(np.where(is_sure[:, None], values[:, None], ranges))
        tick("support", largest(rise + fall) / mdp.leak)


def _spacing(ranges: Array, atoms: int) -> float:
    return largest(ranges[:, 1] - ranges[:, 0]) / (atoms - 1)


def _split(points: Array, low: Any, high: Any, atoms: int) -> tuple[Array, Array]:
    """Return the atom below each point, and the share that goes to the next."""
    places = ((points - low) / np.where(high > low, high - low, np.inf)).clip(0, 1) * (atoms - 1)
    below = np.minimum(places.astype(np.intp), atoms - 2)
    return below, places - below


def _point_masses(points: Array, ranges: Array, atoms: int) -> Array:
    below, share = _split(points, ranges[:, 0], ranges[:, 1], atoms)
    masses, states = np.zeros((len(points), atoms)), np.arange(len(points))
    masses[states, below], masses[states, below + 1] = 1 - share, share
    return masses
