"""A stopping problem with each end component that pays nothing collapsed into one node."""

import math

import numpy as np

from dualcat.arrays import Array
from dualcat.kernels.bellman import Rows
from dualcat.kernels.compile import kernel, signed

NONE = 2**32 - 1
REST = -1
"""The action of a state that stops, and takes its payoff."""
SELDOM = 2.0**-20
"""A choice that leaves its node less often is scaled up to this, so that nothing underflows."""


@kernel
def number_nodes(order: Array, offsets: Array, labels: Array) -> tuple[Array, Array, Array, Array]:
    """Number the nodes in the `order` of their states.

    Args:
        order: The states, block by block.
        offsets: Where each block starts among them.
        labels: Each state's end component, named after one of its states; negative outside them.

    Returns:
        Each state's node, each node's first state, each state's next in its node, and the offsets
        of the blocks among the nodes.
    """
    n, count, starts = len(order), 0, np.zeros(len(offsets), np.uint32)
    nodes, heads, following = np.empty(n, np.uint32), np.empty(n, np.uint32), np.empty(n, np.uint32)
    for block in range(len(offsets) - 1):
        for k in range(offsets[block], offsets[block + 1]):
            if labels[order[k]] < 0 or labels[order[k]] == order[k]:
                nodes[order[k]], heads[count], following[order[k]] = count, order[k], NONE
                count += 1
        starts[block + 1] = count
    for state in range(n):
        head = labels[state]
        if head >= 0 and head != state:
            nodes[state], following[state], following[head] = nodes[head], following[head], state
    return nodes, heads[:count], following, starts


@kernel
def collapse(
    rows: Rows,
    usable: Array,
    rewards: Array,
    rests: Array,
    nodes: Array,
    heads: Array,
    following: Array,
) -> tuple[Array, Rows, Array, Array, Array]:
    """Return each node's choices: their offsets, outcomes, rewards and pairs, and the end values.

    Outcomes that stay in their node are left out, so a choice's chances need not sum to 1: it is
    repeated until it leaves. Resting is a choice too, whose pair is `NONE`. It leads to an end, a
    further node without choices that is worth the best of the node's `rests`.

    Args:
        rows: The model's outcomes.
        usable: The `(S, A)` mask of the pairs that may be taken.
        rewards: What they pay.
        rests: What resting pays in each state, or `-inf` where it is not allowed.
        nodes: As from `number_nodes`, like `heads` and `following`.
    """
    offsets, successors, probabilities = rows
    n, n_actions = len(heads), rewards.shape[1]
    room = min(rewards.size, len(successors)) + n
    first, starts = np.zeros(n + 1, np.uint32), np.empty(room + 1, np.uint32)
    targets, chances = np.empty(len(successors) + n, np.uint32), np.empty(len(successors) + n)
    paid, pairs, ends = np.empty(room), np.empty(room, np.uint32), np.empty(n)
    count = end = n_ends = starts[0] = 0
    for node in range(n):
        state, rest = signed(heads[node]), -np.inf
        while state != NONE:
            rest = max(rest, rests[state])
            state = signed(following[state])
        if rest > -np.inf:
            targets[end], chances[end], ends[n_ends] = n + n_ends, 1.0, rest
            paid[count], pairs[count], starts[count + 1] = 0.0, NONE, end + 1
            count, end, n_ends = count + 1, end + 1, n_ends + 1
        state = signed(heads[node])
        while state != NONE:
            for action in range(n_actions):
                if not usable[state, action]:
                    continue
                pair, leaving = np.uint32(state * n_actions + action), 0.0
                reward = rewards[state, action]
                for outcome in range(offsets[pair], offsets[pair + 1]):
                    target = nodes[successors[outcome]]
                    if target != node:
                        targets[end], chances[end] = target, probabilities[outcome]
                        leaving += probabilities[outcome]
                        end += 1
                if not leaving:
                    end = signed(starts[count])
                    continue
                if leaving < SELDOM:
                    # A power of 2 scales without rounding.
                    scale = 2.0 ** math.floor(math.log2(SELDOM) - math.log2(max(leaving, 1e-310)))
                    reward *= scale
                    for k in range(starts[count], end):
                        chances[k] *= scale
                paid[count], pairs[count], starts[count + 1] = reward, pair, end
                count += 1
            state = signed(following[state])
        first[node + 1] = count
    outcomes = starts[: count + 1], targets[:end], chances[:end]
    return first, outcomes, paid[:count], pairs[:count], ends[:n_ends]


@kernel
def expand(
    answer: tuple[Array, Array, Array], pairs: Array, nodes: Array, rests: Array, n_actions: int
) -> tuple[Array, Array, Array, Array]:
    """Return each state's value, radius and action, given each node's value, radius and choice.

    In a node of several states, the others must walk to the one whose pair or rest was chosen.
    The last array is their mask, and their actions are left to the caller.
    """
    (node_values, node_radii, chosen), n = answer, len(nodes)
    values, radii = np.empty(n), np.empty(n)
    actions, is_walking = np.empty(n, np.int32), np.empty(n, np.bool_)
    for state in range(n):
        node = nodes[state]
        values[state], radii[state] = node_values[node], node_radii[node]
        action = signed(pairs[chosen[node]]) - state * n_actions
        if pairs[chosen[node]] == NONE:
            actions[state], is_walking[state] = REST, rests[state] != values[state]
        else:
            actions[state], is_walking[state] = action, not 0 <= action < n_actions
    return values, radii, actions, is_walking
