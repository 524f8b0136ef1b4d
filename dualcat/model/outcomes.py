"""From a list of outcomes, some of which may end the episode, to `Dynamics`."""

from typing import Any, NamedTuple

import numpy as np

from dualcat.arguments import as_floats, check_unmasked
from dualcat.arrays import Array
from dualcat.errors import ModelError
from dualcat.model.alignment import axes_of
from dualcat.model.dynamics import Dynamics, check_size
from dualcat.model.labels import TERMINAL, Labels


class Outcomes(NamedTuple):
    """Four columns of one length."""

    pairs: Array
    successors: Array
    probabilities: Array
    rewards: Array


def as_outcomes(
    pairs: Any, successors: Any, probabilities: Any, rewards: Any, shape: tuple[int, int]
) -> Outcomes:
    """Check the four columns against each other and against `shape`."""
    outcomes = Outcomes(
        _indices(pairs, "pairs", shape[0] * shape[1]),
        _indices(successors, "successors", shape[0]),
        as_floats(probabilities, "probabilities"),
        as_floats(rewards, "rewards"),
    )
    if len(shapes := {column.shape for column in outcomes}) > 1:
        raise ModelError(f"the outcomes' columns must have one length, not shapes {sorted(shapes)}")
    check_size(shape, len(outcomes.pairs))
    return outcomes


def check_same_rows(*columns: Any) -> None:
    """Refuse Series that index their rows differently, since the rows are matched by position."""
    indexes = [index for column in columns for index in axes_of(column, "a column")[:1]]
    if not all(index.equals(indexes[0]) for index in indexes):
        raise ModelError(
            "the outcomes' columns are Series with different indexes; take them from one "
            "DataFrame, or pass each one's .to_numpy() to match them by position"
        )


def end_episodes(
    outcomes: Outcomes, terminated: Array, shape: tuple[int, int], states: Labels
) -> tuple[Outcomes, Array]:
    """Make each terminating outcome lead to an absorbing state that pays nothing.

    Returns the outcomes, and the states that those sent to `"terminal"` were to enter. That state
    is appended if it is needed and `states` lacks it.
    """
    n_states, n_actions = shape
    pairs, successors, probabilities, rewards = outcomes
    origins, possible = pairs // n_actions, probabilities != 0
    live = np.zeros(n_states, dtype=bool)
    live[origins[possible & ((successors != origins) | (rewards != 0))]] = True
    diverted = terminated & possible & live[successors]
    missed = successors[diverted]
    if not len(missed):
        return outcomes, missed
    if TERMINAL in states:
        if live[terminal := states.index(TERMINAL)]:
            raise ModelError(
                f"state {TERMINAL!r} moves or pays, but that label is needed for the end of an "
                "episode; rename it"
            )
        return outcomes._replace(successors=np.where(diverted, terminal, successors)), missed
    return Outcomes(
        np.append(pairs, n_states * n_actions + np.arange(n_actions)),
        np.append(np.where(diverted, n_states, successors), np.full(n_actions, n_states)),
        np.append(probabilities, np.ones(n_actions)),
        np.append(rewards, np.zeros(n_actions)),
    ), missed


def grouped(outcomes: Outcomes, shape: tuple[int, int]) -> tuple[Dynamics, Array]:
    """Return the possible outcomes, sorted stably by pair, and their rewards."""
    if not outcomes.probabilities.all():
        outcomes = Outcomes(*(column[outcomes.probabilities != 0] for column in outcomes))
    pairs, *columns = outcomes
    if (pairs[1:] < pairs[:-1]).any():
        # Sorting each pair with its position attached is far faster than a stable argsort.
        order = np.sort(pairs.astype(np.int64) << 32 | np.arange(len(pairs))) & 0xFFFFFFFF
        successors, probabilities, rewards = (column[order] for column in columns)
    else:
        successors, probabilities, rewards = (
            columns[0].astype(np.int32),
            columns[1].copy(),
            columns[2],
        )
    offsets = np.append(0, np.bincount(pairs, minlength=shape[0] * shape[1]).cumsum())
    return Dynamics.build(shape, offsets, successors, probabilities), rewards


def _indices(values: Any, name: str, count: int) -> Array:
    check_unmasked(values, name)
    indices = np.asarray(values)
    if indices.ndim != 1 or indices.dtype.kind not in "iu" or not indices.size:
        raise ModelError(f"{name} must be a non-empty list of whole numbers")
    if indices.min() < 0 or indices.max() >= count:
        stray = indices[(indices < 0) | (indices >= count)][0]
        raise ModelError(f"{name} holds {stray}, outside 0 to {count - 1}")
    # A narrower type could wrap when the terminal state's number is written into it.
    return indices if indices.dtype == np.int32 else indices.astype(np.int64, copy=False)
