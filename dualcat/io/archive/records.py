"""Models and libraries as archives, whose layout docs/reference/archives.md describes."""

from __future__ import annotations

from collections.abc import Hashable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from dualcat.arrays import frozen
from dualcat.errors import ModelError
from dualcat.io.archive.container import Packer, Unpacker, unpacked
from dualcat.io.tables.assembly import start_over
from dualcat.io.tables.cells import plain_label
from dualcat.model.dynamics import Dynamics
from dualcat.model.labels import Labels
from dualcat.model.mdp import MDP
from dualcat.model.signal import Signal

if TYPE_CHECKING:
    from dualcat.transfer.library import Library

Record = dict[str, Any]

_DYNAMICS = {"offsets": np.int32, "successors": np.int32, "probabilities": float}
_SPARSE = {"data": float, "indices": np.int64, "indptr": np.int64}


def write_archive(path: Path, saved: MDP | Library) -> None:
    """Write a model or a library."""
    packer = Packer()
    if isinstance(saved, MDP):
        packer.write(path, {"kind": "mdp", "mdp": _model_record(saved, packer, "mdp")})
    else:
        packer.write(path, _library_record(saved, packer))


def read_archive(path: Path, discount: float | None, start: Any) -> MDP | Library:
    """Read a model or a library, checked as if a user had built it, with any new γ or start."""
    with unpacked(path) as (header, arrays):
        if header["kind"] != "mdp":
            if discount is not None or start is not None:
                raise ModelError("it holds a library, whose discount and start cannot be replaced")
            return {"library": _library, "learned": _learned}[header["kind"]](header, arrays)
        mdp = _model(header["mdp"], arrays)
    mdp = mdp if discount is None else mdp.with_discount(discount)
    return mdp if start is None else mdp.with_start(start_over(mdp.states, start))


def _model_record(mdp: MDP, packer: Packer, name: str) -> Record:
    arrays = {key: getattr(mdp.dynamics, key) for key in _DYNAMICS}
    arrays |= {"start": mdp.start, "allowed": mdp.allowed}
    if mdp.dead_ends is not None:
        arrays["dead_ends"] = mdp.dead_ends
    return {
        "discount": mdp.discount,
        "states": _labels_record(mdp.states),
        "actions": _labels_record(mdp.actions),
        "rewards": _signal_record(mdp.reward_signal, packer, f"{name}.rewards"),
        **{key: packer.add(f"{name}.{key}", array) for key, array in arrays.items()},
    }


def _model(record: Record, arrays: Unpacker) -> MDP:
    allowed = arrays(record["allowed"], bool)
    offsets, successors, probabilities = (arrays(record[k], t) for k, t in _DYNAMICS.items())
    n_states, n_actions = allowed.shape
    # The kernels trust these indices.
    if not (
        offsets.shape == (allowed.size + 1,)
        and successors.shape == probabilities.shape == (offsets[-1],)
        and offsets[0] == 0
        and (offsets[:-1] <= offsets[1:]).all()
        and 0 <= successors.min() <= successors.max() < n_states
    ):
        raise ValueError("the outcomes do not fit the states and actions")
    mdp = MDP(
        Dynamics.build((n_states, n_actions), offsets, successors, probabilities),
        _signal(record["rewards"], arrays),
        record["discount"],
        arrays(record["start"], float),
        allowed=allowed,
        states=_labels(record["states"]),
        actions=_labels(record["actions"]),
    )
    if record.get("dead_ends") is None:
        return mdp
    return mdp._sibling(dead_ends=frozen(arrays(record["dead_ends"], bool).reshape(n_states)))


def _library_record(library: Library, packer: Packer) -> Record:
    from dualcat.transfer.learning.library import LearnedLibrary
    from dualcat.transfer.library import Library

    if isinstance(library, LearnedLibrary):
        given = library.arguments
        tables = {key: value for key, value in given.items() if isinstance(value, np.ndarray)}
        return {
            "kind": "learned",
            "names": given["names"],
            "discount": given["discount"],
            "states": _labels_record(given["states"]),
            "arrays": {key: packer.add(key, table) for key, table in tables.items()},
        }
    if not isinstance(library, Library):
        raise ModelError(f"only an MDP or a Library can be saved, not {type(library).__name__}")
    model = _model_record(library.model, packer, "mdp")
    features = library.features
    return {
        "kind": "library",
        "names": library.names,
        "mdp": model,
        "policies": packer.add("policies", library.policies),
        "features": features and _signal_record(features, packer, "features"),
        "tasks": [
            task and _changes(_model_record(task, packer, f"task{place}"), model)
            for place, task in enumerate(library.known_tasks)
        ],
    }


def _changes(task: Record, model: Record) -> Record:
    keys = (key for key in model | task if key == "rewards" or task.get(key) != model.get(key))
    return {key: task.get(key) for key in keys}


def _library(header: Record, arrays: Unpacker) -> Library:
    from dualcat.transfer.library import Library

    model = _model(header["mdp"], arrays)

    def task(changes: Record) -> MDP:
        if set(changes) == {"rewards"}:
            return model.with_rewards(_signal(changes["rewards"], arrays))
        return _model(header["mdp"] | changes, arrays)

    return Library(
        model,
        arrays(header["policies"], float),
        header["features"] and _signal(header["features"], arrays),
        tasks=[changes and task(changes) for changes in header["tasks"]],
        names=header["names"],
        carry=True,
    )


def _learned(header: Record, arrays: Unpacker) -> Library:
    from dualcat.transfer.library import Library

    return Library.learned(
        **{key: arrays(name, float) for key, name in header["arrays"].items()},
        discount=header["discount"],
        states=_labels(header["states"]),
        names=header["names"],
    )


def _signal_record(signal: Signal, packer: Packer, name: str) -> Record:
    if not sparse.issparse(signal.table):
        return {"per": signal.per, "table": packer.add(name, signal.table)}
    table = signal.table.tocsr()
    parts = {key: packer.add(f"{name}.{key}", getattr(table, key)) for key in _SPARSE}
    return {"per": signal.per, "shape": list(map(int, table.shape)), **parts}


def _signal(record: Record, arrays: Unpacker) -> Signal:
    if "table" in record:
        return Signal(arrays(record["table"], float), record["per"])
    parts = tuple(arrays(record[key], dtype) for key, dtype in _SPARSE.items())
    table = sparse.csr_array(parts, shape=tuple(record["shape"]))
    table.check_format(full_check=True)
    return Signal(table, record["per"])


def _labels_record(labels: Labels) -> Record | list[Hashable]:
    if isinstance(labels, range):
        return {"range": [labels.start, labels.stop, labels.step]}
    return list(map(plain_label, labels))


def _labels(record: Record | list[Any]) -> Labels:
    return range(*record["range"]) if isinstance(record, dict) else _as_tuples(record)


def _as_tuples(value: Any) -> Any:
    return tuple(map(_as_tuples, value)) if isinstance(value, list) else value
