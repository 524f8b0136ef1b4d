"""The checks on a library's input; above all, that its tasks differ only in their rewards."""

from collections.abc import Iterable

import numpy as np

from dualcat.arguments import listed
from dualcat.errors import ModelError
from dualcat.model.dynamics import Dynamics
from dualcat.model.labels import as_labels
from dualcat.model.mdp import MDP

SAME = 1e-12
"""Probabilities this close are one number, added up in another order."""


def as_names(names: Iterable[str] | None, count: int, old: tuple[str, ...] = ()) -> tuple[str, ...]:
    """Return the `old` names, and after them distinct ones for `count` more sources."""
    if names is None:
        names = (f"source {place}" for place in range(len(old), len(old) + count))
    new = [names] if isinstance(names, str) else [str(name) for name in listed(names, "names")]
    if len(new) != count:
        raise ModelError(f"there are {count} sources, but {len(new)} names")
    as_labels((*old, *new), len(old) + count, "names")
    return (*old, *new)


def check_same_family(model: MDP, task: MDP, name: str, otherwise: str = "") -> None:
    """Refuse a task whose dynamics, discount, start or allowed actions are not the model's.

    `otherwise` names the way to use other dynamics on purpose.
    """
    if fault := _difference(model, task):
        raise ModelError(
            f"{name} {fault}; tasks may differ only in their rewards, so build them with "
            f"mdp.with_rewards{otherwise and f'. For other dynamics, use {otherwise}'}"
        )


def is_same_family(model: MDP, task: MDP) -> bool:
    """Return whether a task differs from the model only in its rewards."""
    return _difference(model, task) is None


def same_outcomes(first: Dynamics, second: Dynamics) -> bool:
    """Return whether both list the same outcomes in the same order."""
    return first is second or all(map(np.array_equal, first.rows, second.rows))


def _difference(model: MDP, task: MDP) -> str | None:
    if task.shape != model.shape:
        return f"has (S, A) = {task.shape}, but the library has {model.shape}"
    for kind, own, given in zip(("state", "action"), model.labels, task.labels, strict=True):
        # A task without labels goes by position, and so does one with other names altogether.
        if given is not own and given != range(len(given)) and set(given) == set(own):
            for place, (first, second) in enumerate(zip(own, given, strict=True)):
                if first != second:
                    return f"has {second!r} as its {kind} {place}, but the library has {first!r}"
    if task.discount != model.discount:
        return f"has the discount {task.discount}, but the library has {model.discount}"
    if task.start is not model.start and (moved := np.abs(task.start - model.start) > SAME).any():
        state = int(moved.argmax())
        return (
            f"starts in state {model.states[state]!r} with probability {task.start[state]:.12g}, "
            f"but the library with {model.start[state]:.12g}"
        )
    if (changed := task.allowed != model.allowed).any():
        pair = int(changed.argmax())
        verb = "allows" if task.allowed.flat[pair] else "forbids"
        return f"{verb} {model.name_pair(pair)}, but the library does not"
    if same_outcomes(model.dynamics, task.dynamics):
        return None
    change = (task.transitions - model.transitions).tocoo()
    faults = np.flatnonzero((np.abs(change.data) > SAME) & model.allowed.ravel()[change.row])
    if not len(faults):
        return None
    pair, successor = int(change.row[faults[0]]), int(change.col[faults[0]])
    return (
        f"has other dynamics: {model.name_pair(pair)} leads to state {model.states[successor]!r} "
        f"with probability {task.transitions[pair, successor]:.12g}, but in the library with "
        f"{model.transitions[pair, successor]:.12g}"
    )
