"""The choice of an action, and of the source that backs it.

A pool is the best score that any source gives each pair, `(S, A)`, with the source that gives it.
"""

import numpy as np

from dualcat.arrays import Array
from dualcat.kernels.bellman import Rows
from dualcat.kernels.compile import inlined, kernel

OWN_TIE = 1e-11
"""Scores this close, as a share of their size, differ only by rounding."""
SHARED_TIE = 1e-13
"""The same as a share of the largest state's best score, whose rounding reaches every state."""


@inlined
def _better(best: float, owner: int, score: float, source: int) -> tuple[float, int]:
    """Return the larger score and its source, which in a tie is the earlier one."""
    return max(best, score), source if score - OWN_TIE * abs(score) > best else owner


@kernel
def pool(q: Array, penalties: Array) -> tuple[Array, Array]:
    """Pool the scores q − penalties, for q `(n, S, A)` and penalties that broadcast against it."""
    n_sources, n_states, n_actions = q.shape
    per_state, per_action = penalties.shape[1] > 1, penalties.shape[2] > 1
    best, owners = np.empty((n_states, n_actions)), np.empty((n_states, n_actions), np.int32)
    for state in range(n_states):
        for action in range(n_actions):
            top, owner = -np.inf, -1
            for source in range(n_sources):
                penalty = penalties[source, state * per_state, action * per_action]
                top, owner = _better(top, owner, q[source, state, action] - penalty, source)
            best[state, action], owners[state, action] = top, owner
    return best, owners


@kernel
def pool_backups(
    rows: Rows, paid: Array, discount: float, values: Array, penalties: Array
) -> tuple[Array, Array]:
    """Pool the scores r + γ·P·Vⱼ − bⱼ without storing them; r is flat, V `(n, S)` and b `(n,)`."""
    offsets, successors, probabilities = rows
    last = len(values) - 1
    best, owners = np.empty(len(paid)), np.empty(len(paid), np.int32)
    # Four sources share each pass over the model, whose reading is most of the cost.
    for i in range(0, len(values), 4):
        j, k, m = min(i + 1, last), min(i + 2, last), min(i + 3, last)
        first, second, third, fourth = values[i], values[j], values[k], values[m]
        for pair in range(len(paid)):
            a = b = c = d = 0.0
            for outcome in range(offsets[pair], offsets[pair + 1]):
                chance, successor = probabilities[outcome], successors[outcome]
                a += chance * first[successor]
                b += chance * second[successor]
                c += chance * third[successor]
                d += chance * fourth[successor]
            top, owner = (best[pair], owners[pair]) if i else (-np.inf, -1)
            top, owner = _better(top, owner, paid[pair] + discount * a - penalties[i], i)
            top, owner = _better(top, owner, paid[pair] + discount * b - penalties[j], j)
            top, owner = _better(top, owner, paid[pair] + discount * c - penalties[k], k)
            top, owner = _better(top, owner, paid[pair] + discount * d - penalties[m], m)
            best[pair], owners[pair] = top, owner
    return best, owners


@kernel
def back_up_each(rows: Rows, paid: Array, discount: float, values: Array, q: Array) -> None:
    """Write r + γ·P·Vⱼ to q `(n, S·A)`. Sharing a helper with `pool_backups` doubles its time."""
    offsets, successors, probabilities = rows
    last = len(values) - 1
    for i in range(0, len(values), 4):
        j, k, m = min(i + 1, last), min(i + 2, last), min(i + 3, last)
        for pair in range(len(paid)):
            a = b = c = d = 0.0
            for outcome in range(offsets[pair], offsets[pair + 1]):
                chance, successor = probabilities[outcome], successors[outcome]
                a, b = a + chance * values[i, successor], b + chance * values[j, successor]
                c, d = c + chance * values[k, successor], d + chance * values[m, successor]
            q[i, pair], q[j, pair] = paid[pair] + discount * a, paid[pair] + discount * b
            q[k, pair], q[m, pair] = paid[pair] + discount * c, paid[pair] + discount * d


@kernel
def choose(scores: Array, owners: Array) -> tuple[Array, Array]:
    """Return each state's lowest best action in a pool, and its source: -1 if all are -inf."""
    n_states, n_actions = scores.shape
    best, size = np.empty(n_states), 0.0
    for state in range(n_states):
        top = -np.inf
        for action in range(n_actions):
            top = max(top, scores[state, action])
        best[state] = top
        size = max(size, abs(top) if top > -np.inf else 0.0)
    actions, sources = np.empty(n_states, np.int32), np.empty(n_states, np.int32)
    for state in range(n_states):
        enough, chosen = best[state] - OWN_TIE * abs(best[state]) - SHARED_TIE * size, 0
        for action in range(n_actions - 1, -1, -1):
            chosen = action if scores[state, action] >= enough else chosen
        actions[state], sources[state] = chosen, owners[state, chosen]
    return actions, sources
