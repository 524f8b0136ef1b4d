"""Problem files: a model, source tasks, test tasks and a caution, written in TOML."""

from __future__ import annotations

import copy
import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from dualcat.arguments import as_choice, as_number
from dualcat.arrays import Array, Immutable
from dualcat.cautions.budget import Constraint
from dualcat.cautions.caution import Caution
from dualcat.display import Displayable, label_index
from dualcat.domains.grid import Grid
from dualcat.domains.layout import Layout
from dualcat.errors import ModelError
from dualcat.io.problems.cautions import read_caution
from dualcat.io.problems.constraints import read_constraints
from dualcat.io.problems.document import (
    TomlTable,
    find_problem,
    located,
    named_tables,
    named_tests,
    read_document,
)
from dualcat.io.problems.limits import check_rasf, check_sizes, check_tasks
from dualcat.io.problems.model import REWARD_KEYS, FileModel, read_model
from dualcat.io.problems.schema import (
    CompareKeys,
    ProblemKeys,
    SourceKeys,
    TaskKeys,
    TestKeys,
    at_most_one,
    given,
    parse,
)
from dualcat.model.mdp import MDP
from dualcat.programs.occupancy import solve
from dualcat.transfer.library import Library
from dualcat.transfer.ties import neutral_optimum, risk_aware_optimum

if TYPE_CHECKING:
    import pandas as pd

POLICY_KEYS = ("policy", "caution", "beta")


@dataclass(frozen=True, eq=False)
class Task(Immutable):
    """A task as a problem file describes it.

    Attributes:
        name: What reports call it.
        mdp: The model with this task's rewards.
        caution: Its caution.
        danger: What counts as failure, `(S,)` or `(S, A)`.
        goal: What counts as success.
        constraints: What its policy must keep to.
    """

    name: str
    mdp: MDP
    caution: Caution | None = None
    danger: Array | None = None
    goal: Array | None = None
    constraints: tuple[Constraint, ...] = ()


@dataclass(frozen=True, eq=False, repr=False)
class TransferProblem(Displayable):
    """A problem file, read, and with its sources solved.

    Attributes:
        name: The file's name without its suffix.
        title: The file's own description.
        library: The sources' policies.
        sources: The source tasks; none if the library is a saved one.
        tests: The test tasks.
        options: `[compare]` and any constraints, as keywords for `compare`.
        reading: `[check]`, as keywords for the checks of the bounds.
        layout: How to draw the model, if it is a grid.
    """

    name: str
    title: str
    library: Library
    sources: tuple[Task, ...]
    tests: tuple[Task, ...]
    options: TomlTable
    reading: TomlTable
    layout: Layout | None

    def summary(self) -> dict[str, object]:
        """Return the problem's name and sizes."""
        sizes = {"sources": len(self.library), "tests": len(self.tests)}
        return {"name": self.name, "states": self.tests[0].mdp.n_states, **sizes}

    def to_frame(self, rows: int | None = None) -> pd.DataFrame:
        """Return each test task's caution."""
        import pandas as pd

        tests = self.tests[:rows]
        index = label_index([test.name for test in tests], "test")
        return pd.DataFrame({"caution": [repr(test.caution) for test in tests]}, index)


def load_problem(problem: str | os.PathLike[str]) -> TransferProblem:
    """Read a problem file, or the shipped problem with this name, and solve its sources."""
    path = find_problem(problem)
    return read_problem(read_document(path), path)


def read_problem(document: TomlTable, path: Path) -> TransferProblem:
    """Return the problem in the tables of the file at `path`."""
    with located(path.name):
        keys = parse(document, ProblemKeys)
        check_sizes(document)
        with located("[compare]"):
            parse(keys.compare, CompareKeys)
        # Keys first: a misspelling must not wait for the sources' solves.
        sources = _tasks(
            named_tables(keys.source, "source", SourceKeys.__struct_fields__), "source", SourceKeys
        )
        tests = _tasks(named_tests(keys.test, TestKeys.__struct_fields__), "test", TestKeys)
        with located("[model]"):
            model = read_model(keys.model, path.parent)
        reading, pairs = keys.check, model.mdp.allowed.size
        n_sources = len(sources) if model.library is None else len(model.library)
        check_tasks(n_sources + len(tests), pairs)
        if "beta" in reading:
            check_rasf(reading.get("horizon"), n_sources, pairs)
        reader = _Reader(model, keys.model)
        library = reader.library(sources)
        tasks = tuple(
            reader.task(name, test, "test", keys.caution, keys.constraint)
            for name, test in tests.items()
        )
        return TransferProblem(
            path.stem,
            keys.title,
            library,
            tuple(reader.sources),
            tasks,
            keys.compare,
            reading,
            model.layout or Layout.of(model.mdp),
        )


def _tasks(tables: Mapping[str, TomlTable], kind: str, schema: type[TaskKeys]) -> dict[str, Any]:
    tasks = {}
    for name, table in tables.items():
        with located(f"{kind} {name!r}"):
            tasks[name] = parse(table, schema)
    return tasks


class _Reader:
    """Reads tasks, and keeps the sources so that a test's expert can be one of them."""

    def __init__(self, model: FileModel, defaults: TomlTable) -> None:
        self.model, self.defaults = model, defaults
        self.sources: list[Task] = []
        self.policies: dict[str, Array] = {}

    def task(
        self,
        name: str,
        keys: TaskKeys,
        kind: str,
        shared_caution: Any = None,
        shared_constraints: Any = None,
    ) -> Task:
        with located(f"{kind} {name!r}"):
            mdp, grid = self.model.task(keys)
            danger, goal = (self._set(key, keys, grid) for key in ("danger", "goal"))
            cautions = shared_caution if keys.caution is None else keys.caution
            expert = partial(self._expert, keys.grid)
            caution = read_caution(
                [] if cautions is None else cautions, self.model, grid, danger, expert
            )
            own = getattr(keys, "constraint", None)
            tables = (shared_constraints if own is None else own) or []
            constraints = read_constraints(tables, self.model, grid, danger, expert)
        # Each task has a model of its own, by which its constraints are found.
        return Task(
            name,
            copy.copy(mdp) if mdp is self.model.mdp else mdp,
            caution,
            danger,
            goal,
            constraints,
        )

    def library(self, tables: Mapping[str, SourceKeys]) -> Library:
        model, saved = self.model, self.model.library
        if saved is not None:
            if tables:
                raise ModelError("the model's file is a library already, so leave out [[source]]")
            self.policies.update(zip(saved.names, saved.policies, strict=True))
            return saved
        if not tables:
            raise ModelError("there is no [[source]] to transfer from")
        self.sources = [self.task(name, table, "source") for name, table in tables.items()]
        tasks = [source.mdp for source in self.sources]
        if not any(given(keys, *POLICY_KEYS) for keys in tables.values()):
            library = Library.from_tasks(tasks, model.features, names=list(tables))
            self.policies.update(zip(tables, library.policies, strict=True))
            return library
        for source in self.sources:
            with located(f"source {source.name!r}"):
                self.policies[source.name] = self._policy(source, tables[source.name])
        is_known = all(keys.policy is None or given(keys, *REWARD_KEYS) for keys in tables.values())
        return Library(
            model.mdp,
            np.stack(list(self.policies.values())),
            model.features,
            tasks=tasks if is_known else None,
            names=list(tables),
        )

    def _set(self, role: str, keys: TaskKeys, grid: Grid | None) -> Array | None:
        for value in (getattr(keys, role, None), self.defaults.get(role)):
            if value is not None:
                with located(role):
                    return self.model.weights(value, grid, role)
        return getattr(grid, role, None)

    def _policy(self, source: Task, keys: SourceKeys) -> Array:
        at_most_one(given(keys, *POLICY_KEYS))
        if keys.policy is not None:
            with located("policy"):
                return self.model.labelled.policy(keys.policy, source.mdp)
        if keys.beta is not None:
            return risk_aware_optimum(source.mdp, as_number(keys.beta, "beta"))
        if source.caution:
            return solve(source.mdp, source.caution).policy
        return neutral_optimum(source.mdp)[0]

    def _expert(self, drawing: Any, expert: Any) -> Array:
        if isinstance(expert, str):
            return self.policies[as_choice(expert, self.policies, "source")]
        keys = parse({"grid": drawing, **expert}, SourceKeys)
        return self._policy(self.task("expert", keys, "task"), keys)
