"""The best way to come to rest, to which both total and average reward reduce.

Each haven, an end component, offers a payoff for staying in it for ever. On the way there, pairs
pay their rewards, and no cycle earns anything. The cycles that pay nothing are collapsed into
nodes. What remains is solved one block, or strongly connected component, at a time, from the last.
"""

from dataclasses import dataclass

import numpy as np

from dualcat.arrays import Array, frozen, largest
from dualcat.errors import SolverError
from dualcat.kernels.stopping.quotient import collapse, expand, number_nodes
from dualcat.model.dynamics import Dynamics
from dualcat.solvers.criteria.undiscounted.blockwise import Blockwise
from dualcat.solvers.criteria.undiscounted.components import Blocks, Components, heading_for

UNDERFLOW = 1e-290
"""What numbers too small for a double may have cost."""


@dataclass(frozen=True, eq=False)
class Route:
    """A policy that surely comes to rest, and what is proved of it.

    Attributes:
        actions: `(S,)`, with `REST` throughout a haven that it stays in.
        values: Its expected rewards and payoff.
        widths: In each state, the width of an interval that holds `values`, the policy's true
            value and the optimum.
        cancels: Whether terms of both signs go into the values.
    """

    actions: Array
    values: Array
    widths: Array
    cancels: bool


def best_route(
    dynamics: Dynamics,
    usable: Array,
    rewards: Array,
    rests: Array,
    level: Components,
    blocks: Blocks,
    relative: float,
    doubt: float = 0.0,
) -> Route:
    """Solve a stopping problem to a `relative` error, or to rounding.

    Args:
        dynamics: The model's outcomes.
        usable: The mask of the pairs after which a haven can still be reached for certain.
        rewards: What they pay, `(S, A)`.
        rests: `(S,)`: the payoff in the havens and in the states without a pair, and else `-inf`.
        level: The end components of all the pairs that pay nothing.
        blocks: Those of these pairs, or of more.
        relative: The error to aim for.
        doubt: A bound on the error in each reward.
    """
    nodes, heads, following, offsets = number_nodes(blocks.order, blocks.offsets, level.labels)
    usable, rewards, rests = frozen(usable), frozen(rewards), frozen(rests)
    first, rows, paid, pairs, ends = collapse(
        dynamics.rows, usable, rewards, rests, nodes, heads, following
    )
    solver = Blockwise(first, rows, paid, ends, doubt)
    answer = solver.solve(offsets, relative)
    values, widths, actions, is_walking = expand(answer, pairs, nodes, rests, dynamics.n_actions)
    if not largest(values) < np.inf:
        raise SolverError(
            "an expected total is beyond 10³⁰⁸, the largest double, since the policy takes so long "
            "to settle; use a discount or a horizon"
        )
    if is_walking.any():
        actions = np.where(is_walking, heading_for(dynamics, level.pairs, ~is_walking), actions)
    widths *= 2
    widths += UNDERFLOW * solver.is_paid
    return Route(actions, values, widths, solver.cancels)
