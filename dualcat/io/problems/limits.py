"""The limits on a problem file's sizes, where a few characters can ask for endless work."""

import math
from collections.abc import Mapping
from typing import Any

from dualcat.errors import ModelError
from dualcat.io.problems.document import TomlTable, as_list

MAX_CELLS = 4_000_000
MAX_LAKE_CELLS = 1_000_000
"""Gymnasium builds its table from Python objects, which take far more room than our arrays."""
MAX_REACHER_NODES = 1_000_000
MAX_SOURCES, MAX_TESTS, MAX_CAUTIONS = 1_000, 10_000, 100
MAX_HORIZON, MAX_RASF_HORIZON = 10_000_000, 100_000
MAX_TASK_PAIRS, MAX_RASF_VALUES = 200_000_000, 100_000_000
"""Several arrays of these sizes are held at once, which comes to a few gigabytes."""
REACHER_ACTIONS = 9


def check_sizes(document: TomlTable) -> None:
    """Refuse what is too large as written. A value of the wrong type is left to its reader."""
    grid, lake = _at(document, "model", "grid"), _at(document, "model", "options", "desc")
    shape = as_list(_at(document, "reacher", "shape"))
    nodes = math.prod(size for size in shape[:4] if isinstance(size, int))
    sources = as_list(_at(document, "reacher", "sources") or document.get("source", []))
    tests = as_list(document.get("test", {}))
    cautions = max(len(as_list(_at(table, "caution"))) for table in (document, *sources, *tests))
    _at_most(MAX_CELLS, _cells(grid), "cells in the grid")
    _at_most(MAX_LAKE_CELLS, _cells(lake), "cells in desc")
    _at_most(MAX_REACHER_NODES, nodes, "nodes in Reacher's shape")
    _at_most(MAX_SOURCES, len(sources), "sources")
    _at_most(MAX_TESTS, len(tests), "tests")
    _at_most(MAX_CAUTIONS, cautions, "cautions in one task")
    _at_most(MAX_HORIZON, _at(document, "compare", "horizon"), "steps in the horizon of [compare]")
    _at_most(MAX_RASF_HORIZON, _at(document, "check", "horizon"), "steps in the horizon of [check]")
    check_tasks(len(sources) + len(tests), nodes * REACHER_ACTIONS)


def check_tasks(tasks: int, pairs: int) -> None:
    """Refuse more tasks than there is room for, in a model with this many pairs."""
    _at_most(MAX_TASK_PAIRS, tasks * pairs, "state-action pairs in all the sources and tests")


def check_rasf(horizon: Any, sources: int, pairs: int) -> None:
    """Refuse a horizon over which the utilities in RaSF's theorems would not fit."""
    if isinstance(horizon, int):
        what = "utilities for RaSF's theorems (horizon × sources × state-action pairs)"
        _at_most(MAX_RASF_VALUES, horizon * sources * pairs, what)


def _at_most(limit: int, size: Any, what: str) -> None:
    if isinstance(size, int) and size > limit:
        raise ModelError(f"{size:,} {what} are too many: the limit is {limit:,}")


def _at(table: Any, *keys: str) -> Any:
    for key in keys:
        table = table.get(key) if isinstance(table, Mapping) else None
    return table


def _cells(drawing: Any) -> int:
    if isinstance(drawing, list):
        return sum(map(_cells, drawing))
    return sum(map(len, drawing.split())) if isinstance(drawing, str) else 0
