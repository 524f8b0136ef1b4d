"""Finding an environment's table and start beneath its wrappers, if those leave them true."""

from collections.abc import Mapping
from typing import Any

from dualcat.errors import ModelError

TABLES = Mapping | list | tuple
PASS_THROUGH = (
    "Wrapper",
    "Autoreset",
    "HumanRendering",
    "OrderEnforcing",
    "PassiveEnvChecker",
    "RecordEpisodeStatistics",
    "RecordVideo",
    "RenderCollection",
    "TimeLimit",
)
"""Gymnasium's wrappers that hand on every observation, action and reward of an episode."""

HOOKS = {"step": ("observation", "action", "reward"), "reset": ("observation",)}
"""The methods that Gymnasium's base wrappers call from `step` and from `reset`."""


def layers_of(env: Any) -> list[Any]:
    """Return the wrappers from the outermost inwards, and last the environment itself."""
    core = getattr(env, "unwrapped", env)
    return [env] if core is env else [env, *layers_of(getattr(env, "env", core))]


def table_of(layers: list[Any]) -> Any:
    """Return the outermost table, unless something between it and the user could change it."""
    core = layers[-1]
    tables = [getattr(layer, "P", None) for layer in layers]
    # A wrapper that only hands on the table beneath it has not described its own changes.
    owners = [n for n, P in enumerate(tables) if isinstance(P, TABLES) and P not in tables[n + 1 :]]
    if not owners:
        raise ModelError(
            f"{type(core).__name__} has no transition table P; use dualcat.from_simulator, or "
            "log its transitions and use dualcat.from_log"
        )
    for method in ("step", "reset"):
        if change := _change(layers[: owners[0] + 1], method):
            raise ModelError(
                f"{change}, so the table P may not describe the environment; if it does, pass the "
                "table itself with start=, and else use dualcat.from_simulator or dualcat.from_log"
            )
    if getattr(core, "fickle_passenger", False):
        raise ModelError("Taxi's table leaves out fickle_passenger; make it without that option")
    return tables[owners[0]]


def start_of(layers: list[Any]) -> Any:
    """Return the outermost start distribution, or None if there is none."""
    for depth, layer in enumerate(layers):
        if (start := getattr(layer, "initial_state_distrib", None)) is not None:
            if change := _change(layers[: depth + 1], "reset"):
                raise ModelError(f"{change}, so initial_state_distrib may be untrue; pass start=")
            return start
    return None


def _change(layers: list[Any], method: str) -> str | None:
    """Say what stands between the user and the last layer's own `method`, if anything does."""
    *wrappers, owner = layers
    for wrapper in wrappers:
        if method in getattr(wrapper, "__dict__", ()):
            return f"{method} was replaced on this {type(wrapper).__name__}"
        if not all(map(_passes_through, _defining(wrapper, method))):
            return f"the wrapper {type(wrapper).__name__} changes {method}"
    is_wrapper = getattr(owner, "unwrapped", owner) is not owner
    hooks = [hook for hook in HOOKS[method] if is_wrapper and _defining(owner, hook)]
    for name in (method, *hooks):
        if name in getattr(owner, "__dict__", ()):
            return f"{name} was replaced on this {type(owner).__name__}"
        # A wrapper with a table of its own is expected to override Gymnasium's base classes.
        classes = [c for c in _defining(owner, name) if not (is_wrapper and _is_gymnasiums(c))]
        if len(classes) > 1:
            return f"{classes[0].__name__} overrides the {name} of {classes[-1].__name__}"
        if is_wrapper and classes and (author := _earlier_author(owner, classes[0])):
            return f"{classes[0].__name__} changes {name} but keeps the table of {author.__name__}"
    return None


def _defining(layer: Any, method: str) -> list[type]:
    """Return the layer's classes that define `method`, without the abstract `Env`."""
    classes = (each for each in type(layer).__mro__ if method in vars(each))
    return [each for each in classes if (each.__name__, _is_gymnasiums(each)) != ("Env", True)]


def _earlier_author(wrapper: Any, kind: type) -> type | None:
    """Return the base class that made the table, if `kind` came later and can have made none."""
    classes = type(wrapper).__mro__
    authors = (each for each in classes if {"__init__", "P"} & vars(each).keys())
    author = next(authors)
    is_earlier = classes.index(author) > classes.index(kind) and not _is_gymnasiums(author)
    return author if is_earlier else None


def _passes_through(wrapper: type) -> bool:
    return _is_gymnasiums(wrapper) and wrapper.__name__ in PASS_THROUGH


def _is_gymnasiums(kind: type) -> bool:
    return kind.__module__.partition(".")[0] in ("gymnasium", "gym")
