"""A gridworld problem again, on random layouts: what a hand-picked one cannot show."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dualcat.arguments import as_count
from dualcat.arrays import Array
from dualcat.domains.grid import GRAY, WHITE
from dualcat.errors import ModelError
from dualcat.io.problems.document import (
    TomlTable,
    as_list,
    find_problem,
    named_tests,
    read_document,
)
from dualcat.io.problems.model import read_model
from dualcat.io.problems.schema import TestKeys
from dualcat.io.problems.transfer import TransferProblem, read_problem
from dualcat.report.comparison import method_names
from dualcat.report.studies.results import Study
from dualcat.report.studies.running import study

MAX_SIDE = 5
MAX_DRAWS = 10_000
MARGIN = 0.1
"""The difference in the chance of failure that counts as a win or a loss."""


def random_layouts(
    problem: str | os.PathLike[str], count: int, seed: int = 0, *, redraw_sources: bool = True
) -> Iterator[TransferProblem]:
    """Yield copies of a gridworld problem in which the gray cells are one random block.

    Each rectangle of up to 5 × 5 white cells is equally likely. Tests that share a drawing in the
    file share their block.

    Args:
        problem: A problem file, or a shipped problem's name.
        count: How many copies.
        seed: It fixes the blocks.
        redraw_sources: Whether the sources get random blocks too, or keep their own.

    Examples:
        >>> problems = dc.report.random_layouts("gridworld", count=2)
        >>> [int(problem.tests[0].danger.sum()) for problem in problems]
        [1, 9]
    """
    path = find_problem(problem)
    for document in _documents(path, count, seed, redraw_sources):
        yield read_problem(document, path)


def _documents(path: Path, count: int, seed: int, redraw_sources: bool) -> Iterator[TomlTable]:
    original = read_document(path)
    read_problem(original, path)
    grid = read_model(original["model"], path.parent).grid
    if grid is None:
        raise ModelError(f"{path.name}: random layouts need a [model] that is a grid")
    blank = np.where(grid.cells == GRAY, WHITE, grid.cells)
    generator = np.random.default_rng(as_count(seed, "seed", 0))
    for _ in range(as_count(count, "count")):
        document = dict(original)
        for kind in ("test", "source") if redraw_sources else ("test",):
            tables = as_list(original.get(kind, {}))
            drawings = dict.fromkeys(table.get("grid") for table in tables)
            blocks = {drawing: _with_block(blank, generator) for drawing in drawings}
            document[kind] = [table | {"grid": blocks[table.get("grid")]} for table in tables]
        yield document


def study_layouts(
    problem: str | os.PathLike[str],
    count: int,
    seed: int = 0,
    *,
    redraw_sources: bool = True,
    **options: Any,
) -> Study:
    """Return the `study` of `random_layouts`, whose seeds number each layout's tests in turn.

    `options` are those of `study`, such as `jobs` and `transfers`, and override the file's.

    Examples:
        >>> study = dc.report.study_layouts("gridworld", count=2, methods=["gpi", "cat"])
        >>> list(study.summary("gap").index)
        ['oracle', 'gpi', 'cat']
    """
    path = find_problem(problem)
    documents = list(_documents(path, count, seed, redraw_sources))
    n_tests, latest = len(_test_names(path)), dict[int, TransferProblem]()

    def draw(number: int) -> dict[str, Any]:
        layout, test = divmod(number, n_tests)
        if layout not in latest:
            # The tests of a layout share its sources, which are then solved once.
            latest.clear()
            latest[layout] = read_problem(documents[layout], path)
        arguments = latest[layout].arguments(test)
        return {name: value for name, value in arguments.items() if name not in options}

    return study(draw, count * n_tests, **options)


def compare_layouts(
    problem: str | os.PathLike[str], count: int, seed: int = 0, **options: Any
) -> pd.DataFrame:
    """Return the results of `study_layouts`, with a row for each layout, test and method.

    Examples:
        >>> rows = dc.report.compare_layouts("gridworld", count=2, methods=["cat"])
        >>> list(rows.index.names)
        ['layout', 'test', 'method']
    """
    rows = study_layouts(problem, count, seed, **options).results
    names = _test_names(find_problem(problem))
    keys = [(k // len(names), names[k % len(names)], method) for k, method in rows.index]
    return rows.set_axis(pd.MultiIndex.from_tuples(keys, names=["layout", "test", "method"]))


def summarise_layouts(rows: pd.DataFrame) -> pd.DataFrame:
    """Return each method's means over `compare_layouts`, with its wins and losses.

    Any tables of `compare` serve, stacked by `pandas.concat`; the user's own methods are kept.

    `gap` is the mean, which one breach makes infinite, and `gap_error` its standard error.
    `safer` and `riskier` count the tasks on which the method fails ten points less or more often
    than GPI, and are NaN without its rows; `stalls` counts those on which it mostly misses the
    goal.

    Examples:
        >>> rows = dc.report.compare_layouts("gridworld", count=2, methods=["gpi", "cat"])
        >>> list(dc.report.summarise_layouts(rows).index)
        ['oracle', 'gpi', 'cat']
    """
    # As floats, the flags survive the gaps that a method leaves in the tasks that it lacks.
    table = rows[["gap", "failure", "goal", "breach"]].astype(float).unstack("method")
    breaches, failures = table["breach"] == 1, table["failure"]
    excess = failures.sub(failures["gpi"], axis=0) if "gpi" in failures else failures[[]]
    summary = pd.DataFrame(
        {
            "gap": table["gap"].mask(breaches, np.inf).mean(),
            "gap_error": table["gap"].mask(breaches).sem().mask(breaches.any()),
            "failure": failures.mean(),
            "goal": table["goal"].mean(),
            "safer": (excess <= -MARGIN).sum(),
            "riskier": (excess >= MARGIN).sum(),
            "stalls": (table["goal"] < 0.5).sum(),
            "breaches": breaches.sum(),
        }
    )
    return summary.loc[method_names(rows)]


def _test_names(path: Path) -> list[str]:
    """Return the names of a problem's tests, without solving its sources."""
    return list(named_tests(read_document(path).get("test", {}), TestKeys.__struct_fields__))


def _with_block(blank: Array, generator: np.random.Generator) -> str:
    for _ in range(MAX_DRAWS):
        corner = generator.integers(blank.shape)
        end = corner + generator.integers(1, MAX_SIDE + 1, size=2)
        block: Any = tuple(map(slice, corner, end))
        if (end <= blank.shape).all() and (blank[block] == WHITE).all():
            cells = blank.copy()
            cells[block] = GRAY
            return "\n".join(map("".join, cells))
    raise ModelError("the grid has too few white cells for a random block")
