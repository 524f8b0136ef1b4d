"""Reacher's grid, and its transitions as measured in the simulator."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from dualcat.arrays import Array, frozen
from dualcat.domains.axis import Axis, combinations
from dualcat.domains.discretise import Discretiser
from dualcat.domains.reacher.geometry import START_ANGLE, fingertip, midpoints
from dualcat.domains.reacher.simulator import Simulator
from dualcat.errors import ModelError
from dualcat.model.dynamics import check_size
from dualcat.model.mdp import MDP

TORQUES = frozen(combinations([-1.0, 0.0, 1.0], [-1.0, 0.0, 1.0]))
ELBOW_LIMIT = 3.0
KICK = 4.0
"""The speed, in rad/s, that full torque adds in one control step."""
TOP_SPEED = 12.0
SUBSTEP = 0.01
"""The seconds in one step of the physics; a control step has two."""
CELL_SAMPLES, START_SAMPLES = 4, 16


def arm_grid(shape: Any) -> Discretiser:
    """Return the grid; a short speed axis covers less, to keep its nodes `KICK` apart."""
    if np.shape(shape) != (4,):
        raise ModelError(
            "shape must give the nodes for the shoulder angle, the elbow angle and their two "
            f"speeds, such as (40, 31, 7, 7), not {shape!r}"
        )
    angles = Axis(0, 2 * np.pi, shape[0], periodic=True), Axis(-ELBOW_LIMIT, ELBOW_LIMIT, shape[1])
    speeds = [Axis(-TOP_SPEED, TOP_SPEED, size) for size in shape[2:]]
    if any(axis.size % 2 == 0 for axis in speeds):
        raise ModelError(f"shape {shape!r} has no node for an arm at rest: make its last two odd")
    tops = [min(TOP_SPEED, KICK * (axis.size // 2)) for axis in speeds]
    grid = Discretiser([*angles, *(Axis(-v, v, n) for v, n in zip(tops, shape[2:], strict=True))])
    check_size((grid.n_states, len(TORQUES)), grid.n_states * len(TORQUES) * 5)
    return grid


def arm_mdp(grid: Discretiser, simulator: Simulator, noise: float, discount: float) -> MDP:
    """Return the arm's dynamics, start and allowed torques, with no reward."""
    angles = START_ANGLE * midpoints(START_SAMPLES)
    return MDP(
        _transitions(grid, simulator, noise),
        np.zeros(grid.n_states),
        discount,
        grid.distribution(combinations(angles, angles, [0.0], [0.0])),
        allowed=_stays_on_grid(grid),
        actions=TORQUES.astype(int),
    )


def cell_means(grid: Discretiser, function: Callable[[Array], Array], swept: bool = False) -> Array:
    """Return each state's mean of a function of the fingertip over its cell of angles, `(S,)`.

    If `swept`, each point takes the larger of its value and that one physics substep earlier.
    """
    shoulder, elbow, *speeds = grid.axes
    within = midpoints(CELL_SAMPLES) / 2
    offsets = combinations(within * shoulder.spacing, within * elbow.spacing)
    angles = combinations(shoulder.nodes, elbow.nodes)[:, None] + offsets
    angles[..., 1] = angles[..., 1].clip(elbow.low, elbow.high)
    here, moves = function(fingertip(angles)), SUBSTEP * combinations(*(v.nodes for v in speeds))
    if not swept:
        return frozen(np.repeat(here.mean(axis=1), len(moves)))
    means = [np.maximum(here, function(fingertip(angles - move))).mean(axis=1) for move in moves]
    return frozen(np.stack(means, axis=1).ravel())


def _transitions(grid: Discretiser, simulator: Simulator, noise: float) -> sparse.csr_array:
    # The physics is the same at every shoulder angle, so one is simulated and the rest are turned.
    turns, stride = grid.shape[0], grid.n_states // grid.shape[0]
    # These four points have the mean and the covariance of the noise.
    errors = noise * combinations([-1.0, 1.0], [-1.0, 1.0])
    torques = (TORQUES[:, None] + errors).reshape(-1, 2)
    states = np.repeat(grid.nodes[:stride], len(torques), axis=0)
    reached = simulator.step(states, np.tile(torques, (stride, 1)))[:, -1]
    first = grid.spread(reached.reshape(-1, len(errors), 4), clip=True)
    check_size((grid.n_states, len(TORQUES)), turns * first.nnz)
    shifts = np.arange(turns, dtype=np.int32)[:, None]
    matrix = sparse.csr_array(
        (
            np.tile(first.data, turns),
            ((first.indices.astype(np.int32) + shifts * stride) % grid.n_states).ravel(),
            np.append(0, first.indptr[1:] + shifts * first.nnz).astype(np.int32),
        ),
        shape=(grid.n_states * len(TORQUES), grid.n_states),
    )
    matrix.sort_indices()
    return matrix


def _stays_on_grid(grid: Discretiser) -> Array:
    """Forbid speeding up beyond the grid, where a planner would exploit the clipped speed."""
    allowed = np.ones((grid.n_states, len(TORQUES)), dtype=bool)
    for joint, axis in enumerate(grid.axes[2:]):
        speed_along_torque = grid.nodes[:, 2 + joint, None] * TORQUES[:, joint]
        allowed &= speed_along_torque <= axis.high - 0.75 * KICK
    return allowed
