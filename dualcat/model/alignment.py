"""Putting a Series or a DataFrame in a model's order, by its labels.

Each label must name a state, action or pair of the model, and each of those must appear once.
Only pandas' default index, which nobody chose, is read by position.
"""

from __future__ import annotations

import numbers
import sys
from collections import Counter
from collections.abc import Hashable
from typing import Any

import numpy as np

from dualcat.arguments import as_floats
from dualcat.arrays import Array
from dualcat.errors import ModelError
from dualcat.model.labels import Axes, Labels, name_pair


class Labelled(np.ndarray):
    """The read-only numbers of a Series or DataFrame, with its `axes`, until a model is known.

    An array that is computed from it has no labels, so align it first.
    """

    axes: tuple[Any, ...] = ()

    def __reduce__(self) -> tuple[Any, ...]:
        return with_axes, (np.asarray(self), self.axes)

    def __deepcopy__(self, memo: Any) -> Any:
        return with_axes(np.array(self), self.axes)


def with_axes(table: Array, axes: tuple[Any, ...]) -> Array:
    """Return `table` with these pandas indexes attached, if there are any."""
    if not axes:
        return table
    labelled = table.view(Labelled)
    labelled.axes = tuple(axis.copy() for axis in axes)
    labelled.setflags(write=False)
    return labelled


def axes_of(values: Any, name: str) -> tuple[Any, ...]:
    """Return the pandas index of each axis of `values`, or () if it is a plain array."""
    if isinstance(values, Labelled) and not values.axes:
        raise ModelError(
            f"{name} was computed from a caution's or budget's table, and lost its labels; "
            "compute it from the Series or DataFrame itself"
        )
    # Nothing can be a Series before pandas is imported, and importing it is slow.
    pandas = sys.modules.get("pandas")
    if isinstance(values, (Labelled, pandas.Series, pandas.DataFrame) if pandas else Labelled):
        return tuple(values.axes)
    if isinstance(values, list | tuple) and values and not np.isscalar(values[0]):
        inner = (axis for part in values for axis in axes_of(part, name))
        if not all(map(is_default, inner)):
            raise ModelError(
                f"{name} is a list of Series or DataFrames, whose labels would be lost; join "
                "them into one DataFrame, or pass each one's .to_numpy() in the model's order"
            )
    return ()


def is_default(index: Any) -> bool:
    """Return whether `index` is the unnamed 0, 1, 2, ... that pandas gives when told nothing."""
    is_range = isinstance(index, sys.modules["pandas"].RangeIndex)
    return is_range and (index.start, index.step, index.name) == (0, 1, None)


def aligned(values: Any, labels: Axes, name: str, needed: Any = True) -> Array:
    """Return a table per state or per pair as floats, in the model's order.

    Args:
        values: A Series by state, which gives `(S,)`; a Series by (state, action) or a DataFrame
            of states by actions, which give `(S, A)`; or an array, which stays as it is.
        labels: The model's states and actions.
        name: What errors call the table.
        needed: The `(S, A)` mask of pairs that a Series by pair must have. The rest may be left
            out, and are then 0.
    """
    axes, (states, actions) = axes_of(values, name), labels
    if len(axes) == 2:
        return along(values, name, state=states, action=actions)
    table = aligned_rows(values, labels, name, needed)
    return table.reshape(len(states), -1) if axes and has_pairs(axes[0], states) else table


def aligned_rows(values: Any, labels: Axes, name: str, needed: Any = True) -> Array:
    """Return a table with a row for each state, or for each pair `s·A + a`, in that order."""
    axes, (states, actions) = axes_of(values, name), labels
    if not (axes and has_pairs(axes[0], states)):
        return along(values, name, state=states)
    of_states, of_actions = split_pairs(axes[0], name)
    pairs = places(of_states, states, "state", name) * len(actions)
    pairs += places(of_actions, actions, "action", name)
    counts = np.bincount(pairs, minlength=len(states) * len(actions))
    if counts.max() > 1:
        raise ModelError(f"{name} repeats {name_pair(*labels, int(counts.argmax()))}")
    if (missing := (counts == 0) & np.ravel(needed)).any():
        raise ModelError(
            f"{name} has no entry for {name_pair(*labels, int(missing.argmax()))}; "
            "give every allowed pair one, if only 0"
        )
    table = as_floats(values, name)
    rows = np.zeros((len(counts), *table.shape[1:]))
    rows[pairs] = table
    return rows


def aligned_transitions(values: Any, labels: Axes, name: str, needed: Any = True) -> Array:
    """Return a DataFrame of pairs by the states entered as `(S·A, S)`, in the model's order."""
    columns = order(axes_of(values, name)[1], labels[0], "state", name)
    return aligned_rows(values, labels, name, needed)[:, columns]


def along(values: Any, name: str, **labels: Labels) -> Array:
    """Return `values` as floats, with its leading axes in the order of these labels, by kind."""
    table = as_floats(values, name)
    for axis, (index, kind) in enumerate(zip(axes_of(values, name), labels, strict=False)):
        table = table.take(order(index, labels[kind], kind, name), axis)
    return table


def aligned_actions(policy: Any, labels: Axes, needed: Any = True) -> Array:
    """Return a policy as `aligned` does; a Series by state holds labels, and gives `(S,)` indices.

    Where no action is labelled by a number, numbers can only be indices, and are taken so.
    """
    axes, (states, actions) = axes_of(policy, "policy"), labels
    if len(axes) != 1 or has_pairs(axes[0], states):
        return aligned(policy, labels, "policy", needed)
    chosen = policy.tolist()
    used = set(chosen) if all(isinstance(each, Hashable) for each in chosen) else {None}
    if used <= set(actions) or any(map(_is_number, actions)) or not all(map(_is_number, used)):
        indices = places(chosen, actions, "action", "policy")
        if is_default(axes[0]) and used <= set(range(len(actions))) and indices.tolist() != chosen:
            raise ModelError(
                "policy holds numbers that could be the actions' labels or their indices; for "
                "labels, pass .rename_axis('state'), and for indices, .to_numpy()"
            )
        chosen = indices
    return as_floats(chosen, "policy")[order(axes[0], states, "state", "policy")]


def order(index: Any, labels: Labels, kind: str, name: str) -> Array:
    """Return the place in a pandas `index` of each of the model's `labels`."""
    if is_default(index):
        counted = range(len(index))
        if len(labels) == len(index) and set(labels) == set(counted) and [*labels] != [*counted]:
            raise ModelError(
                f"{name} has pandas' default index, but the model's {kind}s are those numbers in "
                f"another order; to go by label, name the axis {kind!r} with .rename_axis, and "
                "to go by position, pass .to_numpy()"
            )
        return np.arange(len(index))
    if index.name in {"state", "action"} - {kind}:
        raise ModelError(f"{name} has its {index.name}s where its {kind}s belong; transpose it")
    given = index.tolist()
    found = places(given, labels, kind, name)
    counts = np.bincount(found, minlength=len(labels))
    if counts.max() > 1:
        raise ModelError(f"{name} repeats {kind} {Counter(given).most_common(1)[0][0]!r}")
    if counts.min() == 0:
        raise ModelError(
            f"{name} has no entry for {kind} {labels[int(counts.argmin())]!r}; give every {kind} "
            "one, for instance with .reindex(labels, fill_value=0)"
        )
    return found.argsort()


def places(given: Labels, labels: Labels, kind: str, name: str) -> Array:
    """Return the place among the model's `labels` of each label given."""
    place_of = {label: place for place, label in enumerate(labels)}
    for label in given:
        if not isinstance(label, Hashable) or label not in place_of:
            known = f"the labels begin {', '.join(map(repr, labels[:3]))}"
            if labels == range(len(labels)):
                known = (
                    f"the {kind}s are numbered 0 to {len(labels) - 1}, so give them labels or "
                    "pass .to_numpy() to go by position"
                )
            raise ModelError(f"{name}: no {kind} is labelled {label!r}; {known}")
    return np.array([place_of[label] for label in given], dtype=np.intp)


def has_pairs(index: Any, states: Labels) -> bool:
    """Return whether `index` lists (state, action) pairs, and not states that are tuples."""
    is_tuples = len(index) > 0 and all(isinstance(key, tuple) and len(key) > 1 for key in index)
    return is_tuples and set(states).isdisjoint(index)


def split_pairs(index: Any, name: str) -> tuple[Labels, Labels]:
    """Return the state and the action of each pair; a state that is a tuple may span levels."""
    if "action" in index.names[:-1] or "state" in index.names[1:][-1:]:
        raise ModelError(
            f"{name} is indexed by {tuple(index.names)}, but the state must come first and the "
            "action last; use .reorder_levels"
        )
    keys = index.tolist()
    return [key[0] if len(key) == 2 else key[:-1] for key in keys], [key[-1] for key in keys]


def own_labels(transitions: Any, states: Any, actions: Any) -> Axes:
    """Return the labels given and, in place of None, those of a DataFrame of transitions."""
    rows, columns = axes_of(transitions, "transitions")
    states = _distinct(columns.tolist()) if states is None else tuple(states)
    if actions is None and has_pairs(rows, states):
        return states, _distinct(split_pairs(rows, "transitions")[1])
    if actions is None:
        return states, range(len(rows) // max(len(states), 1))
    return states, tuple(actions)


def _distinct(labels: Labels) -> Labels:
    """Return each label once, in the order met unless they are the indices themselves."""
    kept = tuple(dict.fromkeys(labels))
    return range(len(kept)) if set(kept) == set(range(len(kept))) else kept


def _is_number(label: Hashable) -> bool:
    return isinstance(label, numbers.Real)
