"""The learner's loop over a model's own outcomes."""

import numpy as np

from dualcat.arrays import Array
from dualcat.kernels.bellman import Rows
from dualcat.kernels.compile import kernel
from dualcat.kernels.transfer.temporal import Memory, Rates, act, update


@kernel
def run_model(
    memory: Memory,
    rates: Rates,
    model: tuple[Rows, Rows, Array, Array],
    task: Array,
    episode: tuple[int, int, int],
    draws: Array,
    log: tuple[Array, Array, Array],
) -> tuple[int, int]:
    """Take one step for each row of four uniform `draws`, and return the state and age reached.

    `model` holds the dynamics, the outcomes' sparse features, the start's running total and the
    mask of ended states. `episode` is the state (-1 to start anew), the age and the limit on it.
    `log` receives each step's outcome, reward and whether the episode ended. Without weights to
    learn, the reward itself is the only feature.
    """
    (offsets, successors, probabilities), (row_starts, columns, entries), starts, ended = model
    (state, age, limit), (outcomes, rewards, endings) = episode, log
    features = np.zeros(len(memory.errors))
    for step in range(len(draws)):
        if state < 0:
            state, age = np.searchsorted(starts, draws[step, 3] * starts[-1], side="right"), 0
        action, adviser = act(memory, rates, state, draws[step, 0], draws[step, 1])
        pair = state * memory.allowed.shape[1] + action
        outcome, left = np.int64(offsets[pair]), draws[step, 2]
        while outcome + 1 < offsets[pair + 1] and left >= probabilities[outcome]:
            left -= probabilities[outcome]
            outcome += 1
        reward, successor = 0.0, int(successors[outcome])
        features[:] = 0.0
        for entry in range(row_starts[outcome], row_starts[outcome + 1]):
            reward += entries[entry] * task[columns[entry]]
            if rates.weight > 0:
                features[columns[entry]] += entries[entry]
        if rates.weight == 0:
            features[0] = reward
        over = ended[successor]
        update(memory, rates, adviser, (state, action), features, reward, successor, over)
        age += 1
        outcomes[step], rewards[step] = outcome, reward
        endings[step] = over or age == limit
        state = -1 if endings[step] else successor
    return state, age
