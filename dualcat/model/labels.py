"""The names of states and actions."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from dualcat.errors import ModelError

Labels = Sequence[Hashable]
Axes = tuple[Labels, Labels]
"""The labels of the states, and those of the actions."""
TERMINAL = "terminal"


def as_labels(labels: Iterable[Hashable] | None, count: int, name: str) -> Labels:
    """Return `count` distinct labels, which are the indices unless given."""
    if labels is None:
        return range(count)
    if isinstance(labels, np.ndarray):
        labels = labels.tolist() if labels.ndim == 1 else map(tuple, labels.tolist())
    try:
        kept = labels if isinstance(labels, range) else tuple(labels)
        distinct = len(kept) if isinstance(kept, range) else len(set(kept))
    except TypeError as error:
        raise ModelError(f"{name} must list numbers, words or tuples: {error}") from None
    if len(kept) != count:
        raise ModelError(f"{name} has {len(kept)} labels, but the model has {count} {name}")
    if distinct != count:
        raise ModelError(f"{name} repeats the label {Counter(kept).most_common(1)[0][0]!r}")
    return kept


def label_of(observation: Any) -> Hashable:
    """Return an observation as a state's label: a plain number, a word, or a tuple of labels."""
    if isinstance(observation, np.ndarray | np.generic):
        observation = observation.tolist()
    if isinstance(observation, Mapping):
        observation = [observation[key] for key in sorted(observation)]
    if isinstance(observation, list | tuple):
        return tuple(map(label_of, observation))
    return observation


def name_pair(states: Labels, actions: Labels, pair: int) -> str:
    """Name pair `s·A + a` as error messages do."""
    state, action = divmod(int(pair), len(actions))
    return f"state {states[state]!r}, action {actions[action]!r}"
