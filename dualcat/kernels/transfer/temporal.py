"""Temporal-difference learning of ψ, Σ and the reward weights, acting by GPI.

A new source starts as a copy of the one before it. To keep that cheap, consecutive sources share a
state's block of estimates until one of them changes it. A state's blocks form a list from the
newest source to the oldest, which ends in block 0: all zeros, for sources that never saw the state.
"""

from typing import NamedTuple

import numpy as np

from dualcat.arrays import Array
from dualcat.kernels.compile import kernel

BLOCKS_PER_STEP = 3
"""The most blocks that one step adds: one for the learner, two to split off its adviser."""
FITTED = 1e-9
"""The relative error in a predicted reward below which the weights are left alone."""

BLOCK = np.dtype([("first", "i4"), ("older", "i4"), ("scored", "i8"), ("best", "f8")])
"""A block's first source, the next block, and its best score with the revision it was taken at."""
STATUS = np.dtype([("source", "i8"), ("blocks", "i8"), ("revision", "i8")])
"""The source being learned, the blocks in use, and a count of the changes to its weights."""


class Memory(NamedTuple):
    """All that a learner knows. B counts blocks; Σ has no entries if it is not learned."""

    means: Array  # (B, A, K)
    covariances: Array  # (B, A, K, K)
    visits: Array  # (B, A)
    blocks: Array  # (B,) of BLOCK
    newest: Array  # (S,)
    allowed: Array  # (S, A)
    weights: Array  # (n, K)
    status: Array  # (1,) of STATUS
    errors: Array  # (K,), scratch


class Rates(NamedTuple):
    """The constants of a run."""

    discount: float
    beta: float
    exploration: float
    mean: float
    covariance: float
    weight: float
    decay: float


@kernel
def _greedy(
    memory: Memory, beta: float, block: int, source: int, state: int, draw: float
) -> tuple[int, float]:
    """Return a block's best action and score under a source's weights; `draw` breaks ties."""
    means, covariances, weights = memory.means, memory.covariances, memory.weights
    choice, best, ties = 0, -np.inf, 0
    for action in range(means.shape[1]):
        if memory.allowed[state, action]:
            score = 0.0
            for i in range(means.shape[2]):
                spread = 0.0
                if beta != 0:
                    for j in range(means.shape[2]):
                        spread += covariances[block, action, i, j] * weights[source, j]
                score += weights[source, i] * (means[block, action, i] + beta / 2 * spread)
            if score > best:
                choice, best, ties = action, score, 1
            elif score == best:
                # Reservoir sampling, which reuses what is left of the one draw.
                ties += 1
                draw *= ties
                choice = action if draw >= ties - 1 else choice
                draw -= int(draw)
    return choice, best


@kernel
def _best_block(memory: Memory, beta: float, state: int) -> int:
    """Return the state's block with the best score in the current task; the newest wins a tie."""
    status, block = memory.status[0], memory.newest[state]
    choice, best = block, -np.inf
    while True:
        entry = memory.blocks[block]
        if entry.scored != status.revision:
            entry.best = _greedy(memory, beta, block, status.source, state, 0.0)[1]
            entry.scored = status.revision
        if entry.best > best:
            choice, best = block, entry.best
        if entry.first == 0:
            return choice
        block = entry.older


@kernel
def _find(memory: Memory, source: int, state: int) -> tuple[int, int]:
    """Return the block that a source reads in a state, and the next newer one or -1."""
    block, newer = memory.newest[state], -1
    while memory.blocks[block].first > source:
        block, newer = memory.blocks[block].older, block
    return block, newer


@kernel
def _copy(memory: Memory, block: int, newer: int, first: int, state: int) -> int:
    """Put a copy of `block` just before it in the state's list, for the sources from `first` on."""
    copy = memory.status[0].blocks
    memory.status[0].blocks += 1
    for action in range(memory.means.shape[1]):
        for i in range(memory.means.shape[2]):
            memory.means[copy, action, i] = memory.means[block, action, i]
            for j in range(memory.covariances.shape[3]):
                memory.covariances[copy, action, i, j] = memory.covariances[block, action, i, j]
    entry = memory.blocks[copy]
    entry.first, entry.older, entry.scored = first, block, -1
    if newer < 0:
        memory.newest[state] = copy
    else:
        memory.blocks[newer].older = copy
    return copy


@kernel
def _own(memory: Memory, source: int, state: int) -> int:
    """Return a block of the state that this source alone reads."""
    block, newer = _find(memory, source, state)
    last = memory.status[0].source if newer < 0 else memory.blocks[newer].first - 1
    if source < last:
        newer = _copy(memory, block, newer, source + 1, state)
    if block == 0 or memory.blocks[block].first < source:
        return _copy(memory, block, newer, source, state)
    return block


@kernel
def _move(
    memory: Memory,
    rates: Rates,
    source: int,
    pair: tuple[int, int],
    features: Array,
    next_pair: tuple[int, int],
    discount: float,
) -> None:
    """Move a source's ψ toward φ + γψ′, and its Σ toward ξξᵀ + γ²Σ′, with ξ the error in ψ."""
    means, covariances, errors = memory.means, memory.covariances, memory.errors
    (state, action), (successor, next_action) = pair, next_pair
    later = _find(memory, source, successor)[0]
    block = _own(memory, source, state)
    memory.blocks[block].scored = -1
    memory.visits[block, action] += 1
    shrink = memory.visits[block, action] ** -rates.decay if rates.decay else 1.0
    for i in range(len(errors)):
        errors[i] = features[i] + discount * means[later, next_action, i] - means[block, action, i]
        means[block, action, i] += shrink * rates.mean * errors[i]
    for i in range(covariances.shape[3]):
        for j in range(covariances.shape[3]):
            target = errors[i] * errors[j] + discount**2 * covariances[later, next_action, i, j]
            change = target - covariances[block, action, i, j]
            covariances[block, action, i, j] += shrink * rates.covariance * change


@kernel
def _fit(memory: Memory, rate: float, features: Array, reward: float) -> None:
    """Take a normalised least-mean-squares step, which is stable for features of any size."""
    source, error, norm = memory.status[0].source, reward, 0.0
    for i in range(len(features)):
        error -= features[i] * memory.weights[source, i]
        norm += features[i] ** 2
    if rate > 0 and norm > 0 and abs(error) > FITTED * abs(reward):
        for i in range(len(features)):
            memory.weights[source, i] += rate * error * features[i] / norm
        memory.status[0].revision += 1


@kernel
def act(memory: Memory, rates: Rates, state: int, explore: float, pick: float) -> tuple[int, int]:
    """Return the ε-greedy GPI action, and the source that advises it, given two uniform draws."""
    source, block = memory.status[0].source, _best_block(memory, rates.beta, state)
    adviser = source if block == memory.newest[state] else memory.blocks[block].first
    # Every action ties in block 0.
    block = 0 if explore < rates.exploration else block
    return _greedy(memory, rates.beta, block, source, state, pick)[0], adviser


@kernel
def update(
    memory: Memory,
    rates: Rates,
    adviser: int,
    pair: tuple[int, int],
    features: Array,
    reward: float,
    successor: int,
    terminated: bool,
) -> None:
    """Learn from one step. The current source follows GPI next, and the adviser its own task."""
    source, discount = memory.status[0].source, 0.0 if terminated else rates.discount
    _fit(memory, rates.weight, features, reward)
    block = _best_block(memory, rates.beta, successor)
    action = _greedy(memory, rates.beta, block, source, successor, 0.0)[0]
    _move(memory, rates, source, pair, features, (successor, action), discount)
    if adviser != source:
        block = _find(memory, adviser, successor)[0]
        action = _greedy(memory, rates.beta, block, adviser, successor, 0.0)[0]
        _move(memory, rates, adviser, pair, features, (successor, action), discount)


@kernel
def read_sources(memory: Memory, beta: float, states: Array) -> tuple[Array, Array]:
    """Return each source's block in these states, and its greedy action in its own task."""
    shape = memory.status[0].source + 1, len(states)
    blocks, actions = np.empty(shape, np.int32), np.empty(shape, np.int32)
    for place, state in enumerate(states):
        block = memory.newest[state]
        for source in range(shape[0] - 1, -1, -1):
            if memory.blocks[block].first > source:
                block = memory.blocks[block].older
            blocks[source, place] = block
            actions[source, place] = _greedy(memory, beta, block, source, state, 0.0)[0]
    return blocks, actions
