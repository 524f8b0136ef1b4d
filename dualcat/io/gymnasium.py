"""The model behind a Gymnasium environment that has a transition table."""

import importlib
import inspect
import warnings
from collections.abc import Hashable, Iterable, Mapping
from contextlib import closing
from typing import Any

import gymnasium
import numpy as np

from dualcat.errors import ModelError
from dualcat.io.tables.assembly import start_over
from dualcat.io.wrappers import TABLES, layers_of, start_of, table_of
from dualcat.model.mdp import MDP

OutcomeLists = dict[Hashable, dict[Hashable, Any]]


def from_gymnasium(env: Any, discount: float, *, start: Any = None, **options: Any) -> MDP:
    """Return the model in an environment's table `P`.

    The table is refused if a wrapper, a subclass or a patch could make `step` or `reset` depart
    from it. A terminating transition keeps its successor if that state is absorbing and pays
    nothing, and else goes to an appended `"terminal"` state. A time limit is no part of the model.

    Args:
        env: A registered id, an environment, or a bare table in which `P[state][action]` lists
            `(probability, next_state, reward, terminated)`.
        discount: γ.
        start: A distribution over the table's states, or probabilities by label. By default it is
            the environment's `initial_state_distrib`, and uniform where there is none.
        **options: For `gymnasium.make`, such as `map_name="8x8"`.

    Examples:
        >>> lake = dc.from_gymnasium("FrozenLake-v1", discount=0.99)
        >>> round(dc.solve(lake).objective, 3)
        0.542
    """
    if isinstance(env, str):
        with closing(made(env, options)) as own:
            return from_gymnasium(own, discount, start=start)
    if options:
        raise ModelError(f"{', '.join(options)} can be given only with an id, not an environment")
    if isinstance(env, TABLES):
        listed = env
    else:
        layers = layers_of(env)
        listed = table_of(layers)
        start = start_of(layers) if start is None else start
    table = {
        state: _keyed(row, f"P[{state!r}]") for state, row in _keyed(listed, "the table").items()
    }
    if not table:
        raise ModelError("the table has no states")
    states = _in_order(table)
    actions = _in_order({action: None for row in table.values() for action in row}) or [0]
    pairs, successors, *rest = zip(*_outcomes(table, states, actions), strict=True)
    probabilities, rewards, terminated = rest
    return MDP.from_outcomes(
        pairs,
        successors,
        probabilities,
        rewards,
        shape=(len(states), len(actions)),
        discount=discount,
        start=start_over(states, start),
        terminated=terminated,
        states=None if states == list(range(len(states))) else states,
        actions=None if actions == list(range(len(actions))) else actions,
    )


def made(name: str, options: dict[str, Any]) -> gymnasium.Env:
    """Return the environment with a registered id."""
    if ":" in name:
        # Gymnasium would import what stands before the colon, and an id may come from a file.
        raise ModelError(f"{name!r} names a module; import it yourself, and give the id alone")
    if name.startswith("dualcat/"):
        importlib.import_module("dualcat.domains.environment")
    try:
        # An outdated id warns, and then raises an error that says the same.
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            env = gymnasium.make(name, **options)
    except (gymnasium.error.Error, AssertionError, LookupError, TypeError, ValueError) as error:
        given = f" with {options}" if options else ""
        raise ModelError(f"Gymnasium cannot make {name!r}{given}: {error}") from None
    for key, parameter in inspect.signature(type(env.unwrapped)).parameters.items():
        # Any word, even "false", would switch the option on.
        if isinstance(parameter.default, bool) and isinstance(options.get(key), str):
            raise ModelError(f"{key} must be true or false, not the word {options[key]!r}")
    return env


def _keyed(entries: Any, name: str) -> dict[Hashable, Any]:
    if not isinstance(entries, TABLES):
        raise ModelError(f"{name} must be a dict or a list, not {type(entries).__name__}")
    items = entries.items() if isinstance(entries, Mapping) else enumerate(entries)
    return {key.item() if isinstance(key, np.generic) else key: entry for key, entry in items}


def _in_order(keys: Iterable[Any]) -> list[Any]:
    """Sort whole numbers, which index the start distribution; keep other labels as listed."""
    return sorted(keys) if all(isinstance(key, int) for key in keys) else list(keys)


def _outcomes(
    table: OutcomeLists, states: list[Any], actions: list[Any]
) -> Iterable[tuple[Any, ...]]:
    """Yield each outcome's pair, successor, probability, reward and whether it terminates."""
    index = {state: number for number, state in enumerate(states)}
    for number, state in enumerate(states):
        row = table[state]
        if all(isinstance(listed, TABLES) and not listed for listed in row.values()):
            row = {action: [(1.0, state, 0.0, True)] for action in actions}
        for pair, action in enumerate(actions, number * len(actions)):
            for outcome in _keyed(row.get(action, ()), f"P[{state!r}][{action!r}]").values():
                try:
                    probability, successor, reward, terminated = outcome
                    yield pair, index[successor], probability, reward, terminated
                except (KeyError, TypeError, ValueError):
                    raise ModelError(
                        f"state {state!r}, action {action!r}: {outcome!r} is not (probability, "
                        "a state of the table, reward, terminated)"
                    ) from None
