"""Episodes as arrays: one dict for all the steps, as in D4RL, or one for each, as in Minari."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from dualcat.errors import ModelError
from dualcat.io.logs.episodes import groups_of
from dualcat.io.tables.header import DONE, EPISODE, TERMINATED, TRUNCATED, WORKER, key_of
from dualcat.io.tables.sheet import Sheet
from dualcat.model.labels import TERMINAL, label_of

COLUMNS = {
    **dict.fromkeys(["state", "states", "observation", "observations", "obs"], "state"),
    **dict.fromkeys(["action", "actions"], "action"),
    **dict.fromkeys(["reward", "rewards"], "reward"),
    **dict.fromkeys(
        ["nextstate", "nextstates", "nextobservation", "nextobservations", "nextobs"], "next_state"
    ),
}
"""The column for the `key_of` each usual name of an array."""
FIELDS = ("observations", "actions", "rewards", "terminations", "truncations", "infos")
"""What an episode that is no dict holds."""


def sheet_of_arrays(source: Any) -> Sheet:
    """Return the rows of a dict of arrays, or of a list of episodes."""
    if isinstance(source, Mapping):
        columns, name = _columns(source, "the arrays"), "the arrays"
    elif isinstance(source, Iterable) and not isinstance(source, bytes):
        columns, name = (
            _joined([_episode(each, k) for k, each in enumerate(source)]),
            "the episodes",
        )
    else:
        raise ModelError(
            "a log must be a path, a DataFrame, a dict of arrays or a list of episodes, not "
            f"{type(source).__name__}"
        )
    frame = pd.DataFrame(columns).infer_objects()
    return Sheet.of_frame(frame if "next_state" in frame else _chained(frame, name), name, None)


def _columns(arrays: Mapping[Any, Any], name: str) -> dict[str, Any]:
    """Return one column for each array that has an entry a step, under the name that logs use."""
    columns: dict[str, Any] = {}
    for key, values in arrays.items():
        if (column := COLUMNS.get(key_of(key), str(key))) in columns:
            raise ModelError(f"{name}: two arrays stand for {column!r}; leave out one, as {key!r}")
        if column in ("state", "action", "next_state"):
            columns[column] = _labels(values)
        elif not column.startswith("metadata") and (entries := _entries(values)) is not None:
            columns[column] = entries
    for needed in ("state", "action", "reward"):
        if not np.ndim(columns.get(needed, 0)):
            plural = "observations" if needed == "state" else f"{needed}s"
            raise ModelError(f"{name}: {plural!r} must be an array with one entry for each step")
    count = len(columns["action"])
    if "next_state" not in columns and len(columns["state"]) == count + 1:
        columns["state"], columns["next_state"] = columns["state"][:-1], columns["state"][1:]
    for column, values in list(columns.items()):
        if not np.ndim(values):
            columns[column] = np.full(count, values)
        elif len(values) != count:
            raise ModelError(
                f"{name}: there are {count:,} actions, but {len(values):,} entries for {column!r}"
            )
    infos = arrays.get("infos")
    for key, values in infos.items() if isinstance(infos, Mapping) else ():
        # Minari's infos begin with that of the reset.
        if np.shape(entries := _entries(values)) in ((count,), (count + 1,)):
            is_free = key_of(key) not in {*COLUMNS, *map(key_of, columns)}
            columns[str(key) if is_free else f"infos/{key}"] = entries[len(entries) - count :]
    return columns


def _entries(values: Any) -> Any:
    """Return a single value, or an array of single values; None for anything else."""
    if isinstance(values, Mapping):
        return None
    array = np.asarray(values, dtype=None if hasattr(values, "dtype") else object)
    if array.ndim > 1 and array.shape[1:] != (1,):
        return None
    return array.ravel() if array.ndim else array.item()


def _labels(values: Any) -> Any:
    """Return stacked observations or actions as labels, in which a vector is a tuple."""
    if isinstance(values, Mapping):
        values = tuple(np.asarray(_labels(values[key])) for key in sorted(values))
    # The values of a Tuple or Dict space are stacked part by part.
    if isinstance(values, tuple) and all(isinstance(part, np.ndarray) for part in values):
        values = list(zip(*map(_labels, values), strict=True))
    if hasattr(values, "dtype") and (values := np.asarray(values)).dtype.kind != "O":
        if values.ndim < 2 or values.shape[1:] == (1,):
            return values.ravel()
        values = values.tolist()
    if isinstance(values, str) or not isinstance(values, Iterable):
        return values
    return pd.Series(list(map(label_of, values))).to_numpy()


def _episode(episode: Any, number: int) -> dict[str, Any]:
    if not isinstance(episode, Mapping):
        episode = {field: getattr(episode, field) for field in FIELDS if hasattr(episode, field)}
    columns = _columns(episode, f"episode {number}")
    return columns | {"episode": np.full(len(columns["action"]), number)}


def _joined(episodes: list[dict[str, Any]]) -> dict[str, Any]:
    """Return the episodes' columns end to end. One that an episode lacks has empty cells there."""
    if not episodes:
        raise ModelError("the list of episodes is empty")
    names = {name: None for episode in episodes for name in episode}
    return {
        name: np.concatenate(
            [each.get(name, [None] * len(each["action"])) for each in episodes], dtype=object
        )
        for name in names
    }


def _chained(frame: pd.DataFrame, name: str) -> pd.DataFrame:
    """Take each step's successor from the next row. A cut-off step has none, and is left out."""
    sheet = Sheet.of_frame(frame, name, None)
    endings, cuts, numbers = (sheet.find(kind) for kind in (TERMINATED, TRUNCATED, EPISODE))
    if not endings or not (cuts or numbers):
        raise ModelError(
            f"{name}: without 'next_observations', both 'terminals' and 'timeouts' are needed to "
            "say where episodes stop; if no episode was cut off, pass timeouts of zeros"
        )
    owners = groups_of(sheet, sheet.find(WORKER) + numbers, np.zeros(len(frame), dtype=int))
    order = owners.argsort(kind="stable")
    frame, ended = frame.iloc[order], sheet.flags(endings[0])[order]
    is_last = np.diff(owners[order], append=-1) != 0
    for column in cuts + sheet.find(DONE):
        is_last |= sheet.flags(column)[order]
    following = np.roll(frame["state"].to_numpy(), -1)
    if ended.any():
        following = np.where(ended, TERMINAL, following.astype(object))
    is_lost = is_last & ~ended
    frame = frame.drop(columns=cuts).assign(next_state=following)
    return frame.assign(truncated=np.roll(is_lost, -1) & ~is_last & ~ended)[~is_lost]
