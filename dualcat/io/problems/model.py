"""A problem file's `[model]`, and the tasks and sets that are written in terms of it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from dualcat.arguments import as_floats, as_number
from dualcat.arrays import Array
from dualcat.domains.grid import GOAL, Grid
from dualcat.domains.layout import Layout
from dualcat.errors import ModelError
from dualcat.io.problems.document import TomlTable, as_list, at_most_one, check_keys, located, typed
from dualcat.io.problems.labels import Labelled
from dualcat.model.dynamics import Dynamics
from dualcat.model.endings import absorbing_states, check_danger, check_visitable
from dualcat.model.mdp import MDP, paid_on_outcomes
from dualcat.model.signal import Signal, as_features
from dualcat.model.tables import as_weights, on_pairs
from dualcat.transfer.library import Library

KEYS_BY_KIND = {
    "grid": ("slip", "cells", "ends"),
    "gymnasium": ("options",),
    "file": ("options",),
    "log": ("options",),
    "transitions": ("rewards", "allowed", "states", "actions"),
}
COMMON_KEYS = ("discount", "start", "danger", "goal", "features", "layout")
REWARD_KEYS = ("grid", "cells", "column", "rewards", "on_entry", "per_step")
SET_KEYS = ("states", "pairs", "weights", "column")


@dataclass(frozen=True, eq=False)
class FileModel:
    """A model, with whatever else its kind of file holds.

    Attributes:
        mdp: The model.
        grid: Its drawing, if it has one.
        columns: Returns a transition table's further column by name.
        library: The sources in a saved library.
        logged: The policy that wrote a log.
        features: Those that `[model]` names, or else those that come with the model.
        layout: How to draw a model that is not a grid.
    """

    mdp: MDP
    grid: Grid | None = None
    columns: Callable[[str], Signal] | None = None
    library: Library | None = None
    logged: Array | None = None
    features: Signal | None = None
    layout: Layout | None = None

    @cached_property
    def labelled(self) -> Labelled:
        """The reader of this model's labels."""
        return Labelled(self.mdp)

    def task(self, table: TomlTable) -> tuple[MDP, Grid | None]:
        """Return the task that a table's reward keys describe, and its drawing."""
        task, grid = self.mdp, self.grid
        at_most_one(table, ("cells", "column", "rewards"))
        if "grid" in table or "cells" in table:
            if grid is None:
                raise ModelError("grid and cells need a [model] that is a grid")
            grid = grid.redrawn(table.get("grid"), table.get("cells"))
            task = task.with_rewards(grid.mdp.reward_signal)
        if "column" in table:
            task = task.with_rewards(self._weighted_columns(table["column"]))
        if "rewards" in table:
            task = task.with_rewards(_rewards(table["rewards"], task.n_states))
        if "on_entry" in table or "per_step" in table:
            paid = paid_on_outcomes(task) + self._added(table)
            is_allowed = task.allowed.ravel()[task.dynamics.pairs]
            task = task.with_rewards(Signal(np.where(is_allowed, paid, -np.inf), "outcome"))
        return task, grid

    def weights(self, given: Any, grid: Grid | None, role: str) -> Array:
        """Return a set of states `(S,)` or of pairs `(S, A)`, as a mask or as weights.

        Its `role` is "danger", which may be out of reach, or "goal", which may not.
        """
        if grid and isinstance(given, str):
            return grid.mask(given)
        is_table = isinstance(given, Mapping)
        labels = check_keys(given, SET_KEYS).get("states", []) if is_table else given
        parts = [self.labelled.states(labels)]
        (check_danger if role == "danger" else check_visitable)(self.mdp, parts[0])
        if not is_table:
            return parts[0]
        if "pairs" in given:
            parts.append(self.labelled.pairs(typed(given, "pairs", list)))
        if "weights" in given:
            parts.append(as_weights(given["weights"], "weights"))
        if "column" in given:
            column = self._weighted_columns(given["column"])
            as_weights(column.table, "the column")
            parts.append(column.on_pairs(self.mdp.dynamics).reshape(self.mdp.shape).clip(0, 1))
        tables = [on_pairs(self.mdp, part, "weights") for part in parts]
        union = np.max(tables, axis=0)
        return union.max(axis=1) if all(part.ndim == 1 for part in parts) else union

    def stacked_columns(self, names: list[Any]) -> Signal:
        """Return these columns of the transition table side by side, with a row per outcome."""
        if self.columns is None:
            raise ModelError("columns need a [model] whose file is a transition table")
        if not names or not all(isinstance(name, str) for name in names):
            raise ModelError(f"expected the names of columns, not {names!r}")
        tables = [self.columns(name).on_outcomes(self.mdp.dynamics) for name in names]
        return Signal(np.stack(tables, axis=1), "outcome")

    def _added(self, table: TomlTable) -> Array:
        """Return what `on_entry` and `per_step` add to each outcome, until the episode is over."""
        dynamics, by_label = self.mdp.dynamics, typed(table, "on_entry", dict, {})
        with located("on_entry"):
            paid = self.labelled.entry_rewards(by_label)[dynamics.successors]
        is_over = absorbing_states(self.mdp)
        if self.grid:
            is_over |= self.grid.mask(self.grid.ends)
        per_step = as_number(table.get("per_step", 0), "per_step")
        return np.where(is_over[dynamics.origins], 0.0, paid + per_step)

    def _weighted_columns(self, given: Any) -> Signal:
        if not isinstance(given, Mapping):
            return self.stacked_columns([given]) @ np.ones(1)
        weights = [as_number(weight, f"the weight of {name!r}") for name, weight in given.items()]
        return self.stacked_columns(list(given)) @ np.array(weights)


def read_model(table: Any, directory: Path) -> FileModel:
    """Return what `[model]` describes; its paths are relative to `directory`."""
    every_key = [key for kind, own in KEYS_BY_KIND.items() for key in (kind, *own)]
    kind = at_most_one(check_keys(table, [*every_key, *COMMON_KEYS]), KEYS_BY_KIND)
    if kind is None:
        raise ModelError(f"give one of {', '.join(KEYS_BY_KIND)}")
    for key in table:
        if key not in (kind, *KEYS_BY_KIND[kind], *COMMON_KEYS):
            raise ModelError(f"{key} does not go with {kind}")
    if "discount" not in table and not str(table.get("file")).lower().endswith(".npz"):
        raise ModelError("the key 'discount' is missing")
    model = _open(kind, table, directory)
    if model.library is not None and (fixed := {"start", "features"} & set(table)):
        raise ModelError(f"the file is a library, whose {min(fixed)} cannot be replaced")
    if "layout" in table:
        with located("layout"):
            model = replace(model, layout=_layout(table["layout"], model.mdp))
    if "start" in table:
        with located("start"):
            model = replace(model, mdp=model.mdp.with_start(_start(table["start"], model)))
    if "features" in table:
        with located("features"):
            model = replace(model, features=_features(table["features"], model))
    return model


def _open(kind: str, table: TomlTable, directory: Path) -> FileModel:
    if kind == "grid":
        slip, ends = table.get("slip", 0.1), typed(table, "ends", str, GOAL)
        grid = Grid(table["grid"], table["discount"], slip, rewards=table.get("cells"), ends=ends)
        return FileModel(grid.mdp, grid, features=grid.features)
    if kind == "transitions":
        dynamics = Dynamics.from_matrix(table["transitions"])
        return FileModel(
            MDP(
                dynamics,
                _rewards(table.get("rewards", 0), dynamics.n_states),
                table["discount"],
                allowed=table.get("allowed"),
                states=_labels(table, "states"),
                actions=_labels(table, "actions"),
            )
        )
    name, options = typed(table, kind, str), typed(table, "options", dict, {})
    if kind == "gymnasium":
        from dualcat.io.gymnasium import from_gymnasium

        if clashes := sorted({"env", "discount", "start"} & set(options)):
            raise ModelError(f"{clashes[0]} does not belong in options")
        return FileModel(from_gymnasium(name, table["discount"], **options))
    return _open_file(kind, directory / name, table, options)


def _open_file(kind: str, path: Path, table: TomlTable, options: TomlTable) -> FileModel:
    from dualcat.io.files import is_archive, load, load_table
    from dualcat.io.tables.logs import from_log

    if not path.is_file():
        raise ModelError(f"there is no file {str(path)!r}; paths are relative to the problem file")
    with located("options"):
        check_keys(
            options, ("encoding", "decimal", "autoreset" if kind == "log" else "renormalise")
        )
    discount: Any = table.get("discount")
    if kind == "log":
        # The file's own start replaces this one, so the log need not show where episodes begin.
        log = from_log(path, discount, start="uniform" if "start" in table else None, **options)
        return FileModel(log.mdp, logged=log.policy)
    if not is_archive(path):
        rows = load_table(path, discount, **options)
        return FileModel(rows.mdp, columns=rows.column)
    saved = load(path, discount, **options)
    return FileModel(saved.model, library=saved) if isinstance(saved, Library) else FileModel(saved)


def _layout(table: Any, mdp: MDP) -> Layout:
    keys = ("rows", "columns", "moves")
    check_keys(table, keys, keys)
    return Layout.in_rows(table["rows"], table["columns"], typed(table, "moves", list), mdp)


def _labels(table: TomlTable, key: str) -> list[Any] | None:
    labels = typed(table, key, list)
    return labels and [tuple(label) if isinstance(label, list) else label for label in labels]


def _rewards(given: Any, n_states: int) -> Array:
    table = as_floats(given, "rewards")
    return np.full(n_states, table) if table.ndim == 0 else table


def _start(given: Any, model: FileModel) -> Any:
    if isinstance(given, Mapping):
        if isinstance(given.get("weights"), list):
            return check_keys(given, ["weights"])["weights"]
        return model.labelled.numbers(given, "probability")
    mask = model.labelled.states(given)
    return mask / max(mask.sum(), 1)


def _features(given: Any, model: FileModel) -> Signal:
    if all(isinstance(name, str) for name in as_list(given)):
        return model.stacked_columns(as_list(given))
    return as_features(given, model.mdp.dynamics)
