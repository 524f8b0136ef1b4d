"""The forms in which people hold a policy, read as plain numbers in a model's order."""

from collections.abc import Callable, Hashable, Mapping
from numbers import Real
from typing import Any

import numpy as np

from dualcat.arguments import as_floats
from dualcat.arrays import Array
from dualcat.errors import ModelError
from dualcat.model.alignment import aligned_actions, along, axes_of, has_pairs, split_pairs
from dualcat.model.endings import absorbing_states, has_terminal
from dualcat.model.labels import TERMINAL, Labels
from dualcat.model.mdp import MDP


def held_policy(given: Any) -> Any:
    """Return the `.policy` of a result such as a solution, and anything else as it is."""
    # pandas shows labels as attributes, and one of them may be "policy".
    return given if hasattr(given, "axes") else getattr(given, "policy", given)


def policy_table(mdp: MDP, policy: Any) -> Array:
    """Return a table or a function of the state as `(S,)` actions or `(S, A)`, not yet checked.

    Nothing is decided in `"terminal"`, so a function is not asked there, and a table may lack it.
    """
    is_short = has_terminal(mdp) and _lacks_terminal(mdp, policy) and absorbing_states(mdp)[-1]
    states = mdp.states[:-1] if is_short else mdp.states
    if callable(policy):
        table = _tabulated(policy, states, mdp.actions)
    else:
        table = aligned_actions(policy, (states, mdp.actions), mdp.allowed[: len(states)])
    if not is_short or table.shape[1:] not in ((), (mdp.n_actions,)):
        return table
    last = mdp.allowed[-1].argmax()
    return np.concatenate([table, [last if table.ndim == 1 else np.arange(mdp.n_actions) == last]])


def _lacks_terminal(mdp: MDP, policy: Any) -> bool:
    if callable(policy):
        return True
    if not (axes := axes_of(policy, "policy")):
        return as_floats(policy, "policy").shape[:1] == (mdp.n_states - 1,)
    if has_pairs(axes[0], mdp.states):
        return TERMINAL not in split_pairs(axes[0], "policy")[0]
    return len(axes[0]) == mdp.n_states - 1 and TERMINAL not in axes[0].tolist()


def _is_label(answer: Any) -> bool:
    return (
        all(map(_is_label, answer)) if isinstance(answer, tuple) else isinstance(answer, Hashable)
    )


def _tabulated(function: Callable[[Any], Any], states: Labels, actions: Labels) -> Array:
    places: dict[Any, int] = {action: place for place, action in enumerate(actions)}
    if not any(isinstance(action, Real) for action in actions):
        places |= {place: place for place in range(len(actions))}
    table, again = np.zeros((2, len(states), len(actions)))
    # One draw from a random policy would pass for a deterministic one, so we ask twice.
    for answers in (table, again):
        for state, row in zip(states, answers, strict=True):
            _fill(row, function, state, places)
    if (differs := ~np.isclose(table, again, equal_nan=True).all(axis=1)).any():
        raise ModelError(
            f"state {states[int(differs.argmax())]!r}: the policy answered differently when asked "
            "again; a random policy must return its actions' probabilities, not a draw"
        )
    return table


def _fill(
    row: Array, function: Callable[[Any], Any], state: Any, places: Mapping[Any, int]
) -> None:
    """Write the probabilities of the function's answer in one state into `row`."""
    try:
        answer = function(state)
    except Exception as error:
        raise ModelError(
            f"state {state!r}: the policy raised {error!r}. A function is given each label in "
            "mdp.states; if it takes indices, pass [policy(s) for s in range(mdp.n_states)]"
        ) from error
    plain = answer.tolist() if hasattr(answer, "tolist") else answer
    if _is_label(plain) and plain in places:
        row[places[plain]] = 1.0
    elif isinstance(plain, list | tuple) and len(plain) == len(row):
        row[:] = along(answer, "policy", action=list(places)[: len(row)])
    else:
        raise ModelError(
            f"state {state!r}: the policy returned {answer!r}, which is neither one of the "
            f"model's actions nor {len(row)} probabilities"
        )
