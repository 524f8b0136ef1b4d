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
from dualcat.domains.grid import Grid
from dualcat.domains.layout import Layout
from dualcat.errors import ModelError, located
from dualcat.io.problems import schema
from dualcat.io.problems.document import as_list, check_keys
from dualcat.io.problems.labels import Labelled
from dualcat.io.problems.limits import check_sizes
from dualcat.io.problems.schema import at_most_one, given, parse
from dualcat.model.dynamics import Dynamics
from dualcat.model.endings import absorbing_states, check_danger, check_visitable
from dualcat.model.mdp import MDP, paid_on_outcomes
from dualcat.model.signal import Signal, as_features
from dualcat.model.tables import as_weights, on_pairs
from dualcat.transfer.library import Library

REWARD_KEYS = ("grid", "cells", "column", "rewards", "on_entry", "per_step")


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
        where: Returns the states that have a model checker's label, or meet a condition.
    """

    mdp: MDP
    grid: Grid | None = None
    columns: Callable[[str], Signal] | None = None
    library: Library | None = None
    logged: Array | None = None
    features: Signal | None = None
    layout: Layout | None = None
    where: Callable[[str], Array] | None = None

    @cached_property
    def labelled(self) -> Labelled:
        """The reader of this model's labels."""
        return Labelled(self.mdp)

    def task(self, keys: schema.TaskKeys) -> tuple[MDP, Grid | None]:
        """Return the task that a table's reward keys describe, and its drawing."""
        task, grid = self.mdp, self.grid
        at_most_one(given(keys, "cells", "column", "rewards"))
        if given(keys, "grid", "cells"):
            if grid is None:
                raise ModelError("grid and cells need a [model] that is a grid")
            grid = grid.redrawn(keys.grid, keys.cells)
            task = task.with_rewards(grid.mdp.reward_signal)
        if keys.column is not None:
            task = task.with_rewards(self._weighted_columns(keys.column))
        if keys.rewards is not None:
            task = task.with_rewards(_rewards(keys.rewards, task.n_states))
        if given(keys, "on_entry", "per_step"):
            paid = paid_on_outcomes(task) + self._added(keys)
            is_allowed = task.allowed.ravel()[task.dynamics.pairs]
            task = task.with_rewards(Signal(np.where(is_allowed, paid, -np.inf), "outcome"))
        return task, grid

    def weights(self, value: Any, grid: Grid | None, role: str) -> Array:
        """Return a set of states `(S,)` or of pairs `(S, A)`, as a mask or as weights.

        Its `role` is "danger", which may be out of reach, or "goal", which may not.
        """
        if grid and isinstance(value, str):
            return grid.mask(value)
        if self.where and isinstance(value, str) and not value.isdecimal():
            value = np.flatnonzero(self.where(value)).tolist()
        keys = parse(value, schema.SetKeys) if isinstance(value, dict) else schema.SetKeys(value)
        parts = [self.labelled.states(keys.states)]
        (check_danger if role == "danger" else check_visitable)(self.mdp, parts[0])
        if not isinstance(value, dict):
            return parts[0]
        if keys.pairs is not None:
            parts.append(self.labelled.pairs(keys.pairs))
        if keys.weights is not None:
            parts.append(as_weights(keys.weights, "weights"))
        if keys.column is not None:
            column = self._weighted_columns(keys.column)
            as_weights(column.table, "the column")
            parts.append(column.on_pairs(self.mdp.dynamics).reshape(self.mdp.shape).clip(0, 1))
        tables = [on_pairs(self.mdp, part, "weights") for part in parts]
        union = np.max(tables, axis=0)
        return union.max(axis=1) if all(part.ndim == 1 for part in parts) else union

    def danger(self, own: Any, grid: Grid | None, of_task: Array | None, kind: str) -> Array:
        """Return the danger of a caution or a constraint: its `own`, or else its task's."""
        if (found := of_task if own is None else self.weights(own, grid, "danger")) is None:
            raise ModelError(f"a {kind} needs danger, here or in [model]")
        return found

    def stacked_columns(self, names: list[Any]) -> Signal:
        """Return these columns of the transition table side by side, with a row per outcome."""
        if self.columns is None:
            raise ModelError("columns need a [model] whose file is a transition table")
        if not names or not all(isinstance(name, str) for name in names):
            raise ModelError(f"expected the names of columns, not {names!r}")
        tables = [self.columns(name).on_outcomes(self.mdp.dynamics) for name in names]
        return Signal(np.stack(tables, axis=1), "outcome")

    def _added(self, keys: schema.TaskKeys) -> Array:
        """Return what `on_entry` and `per_step` add to each outcome, until the episode is over."""
        dynamics = self.mdp.dynamics
        with located("on_entry"):
            paid = self.labelled.entry_rewards(keys.on_entry or {})[dynamics.successors]
        is_over = absorbing_states(self.mdp)
        if self.grid:
            is_over |= self.grid.mask(self.grid.ends)
        per_step = as_number(keys.per_step or 0, "per_step")
        return np.where(is_over[dynamics.origins], 0.0, paid + per_step)

    def _weighted_columns(self, value: Any) -> Signal:
        if not isinstance(value, Mapping):
            return self.stacked_columns([value]) @ np.ones(1)
        weights = [as_number(weight, f"the weight of {name!r}") for name, weight in value.items()]
        return self.stacked_columns(list(value)) @ np.array(weights)


def read_model(table: Any, directory: Path) -> FileModel:
    """Return what `[model]` describes; its paths are relative to `directory`."""
    keys = schema.parse_model(table)
    model = _open(keys, directory)
    if model.library is not None and (fixed := given(keys, "features", "start")):
        raise ModelError(f"the file is a library, whose {fixed[0]} cannot be replaced")
    if keys.layout is not None:
        with located("layout"):
            drawn = parse(keys.layout, schema.LayoutKeys)
            layout = Layout.in_rows(drawn.rows, drawn.columns, drawn.moves, model.mdp)
        model = replace(model, layout=layout)
    if keys.start is not None:
        with located("start"):
            model = replace(model, mdp=model.mdp.with_start(_start(keys.start, model)))
    if keys.features is not None:
        with located("features"):
            model = replace(model, features=_features(keys.features, model))
    return model


def read_changed_model(table: Any, changes: Any, directory: Path) -> FileModel:
    """Return what `[model]` describes once some keys are replaced; options go one by one."""
    keys, merged = parse(changes, schema.ChangeKeys), {**table, **changes}
    if set(given(keys, "file", "log")) - set(table):
        # A log may stand beside a file of the true model, and the two take different options.
        dropped = {"file", "log", "options"} - set(changes)
        merged = {key: value for key, value in merged.items() if key not in dropped}
    elif isinstance(keys.options, dict):
        merged["options"] = {**table.get("options", {}), **keys.options}
    check_sizes({"model": merged})
    return read_model(merged, directory)


def _open(keys: schema.ModelKeys, directory: Path) -> FileModel:
    match keys:
        case schema.GridKeys():
            grid = Grid(keys.grid, _discount(keys), keys.slip, rewards=keys.cells, ends=keys.ends)
            return FileModel(grid.mdp, grid, features=grid.features)
        case schema.ArrayKeys():
            dynamics = Dynamics.from_matrix(keys.transitions)
            rewards = _rewards(keys.rewards, dynamics.n_states)
            labels = {"states": _labels(keys.states), "actions": _labels(keys.actions)}
            return FileModel(
                MDP(dynamics, rewards, _discount(keys), allowed=keys.allowed, **labels)
            )
        case schema.GymnasiumKeys():
            from dualcat.io.gymnasium import from_gymnasium

            if clashes := sorted({"env", "discount", "start"} & set(keys.options)):
                raise ModelError(f"{clashes[0]} does not belong in options")
            return FileModel(from_gymnasium(keys.gymnasium, _discount(keys), **keys.options))
    assert isinstance(keys, schema.FileKeys | schema.LogKeys)
    return _open_file(keys, directory)


def _open_file(keys: schema.FileKeys | schema.LogKeys, directory: Path) -> FileModel:
    from dualcat.io.files import from_log, load, load_model, load_table
    from dualcat.io.formats import format_of

    path = directory / (keys.log if isinstance(keys, schema.LogKeys) else keys.file)
    if not path.is_file():
        raise ModelError(f"there is no file {str(path)!r}; paths are relative to the problem file")
    if isinstance(keys, schema.LogKeys):
        with located("options"):
            parse(keys.options, schema.LogOptions)
        # The file's own start replaces this one, so the log need not show where episodes begin.
        start = None if keys.start is None else "uniform"
        log = from_log(path, _discount(keys), start=start, **keys.options)
        return FileModel(log.mdp, logged=log.policy)
    if (kind := format_of(path)).is_table:
        with located("options"):
            parse(keys.options, schema.TableOptions)
        table = load_table(path, _discount(keys), **keys.options)
        return FileModel(table.mdp, columns=table.column)
    with located("options"):
        check_keys(keys.options, kind.options)
    if kind.has_names:
        named = load_model(path, _discount(keys), **keys.options)
        mdp = named._chosen(keys.options.get("reward"))
        return FileModel(mdp, columns=lambda x: named.paying(x).reward_signal, where=named.where)
    saved = load(path, keys.discount if kind.has_discount else _discount(keys), **keys.options)
    return FileModel(saved.model, library=saved) if isinstance(saved, Library) else FileModel(saved)


def _discount(keys: schema.ModelKeys) -> float:
    if keys.discount is None:
        raise ModelError("the key 'discount' is missing")
    return keys.discount


def _labels(labels: list[Any] | None) -> Any:
    return labels and [tuple(label) if isinstance(label, list) else label for label in labels]


def _rewards(value: Any, n_states: int) -> Array:
    table = as_floats(value, "rewards")
    return np.full(n_states, table) if table.ndim == 0 else table


def _start(value: Any, model: FileModel) -> Any:
    if isinstance(value, Mapping):
        if isinstance(value.get("weights"), list):
            return check_keys(value, ["weights"])["weights"]
        return model.labelled.numbers(value, "probability")
    mask = model.labelled.states(value)
    return mask / max(mask.sum(), 1)


def _features(value: Any, model: FileModel) -> Signal:
    if all(isinstance(name, str) for name in as_list(value)):
        return model.stacked_columns(as_list(value))
    return as_features(value, model.mdp.dynamics)
