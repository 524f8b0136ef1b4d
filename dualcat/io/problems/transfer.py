"""Problem files: a model, source tasks, test tasks and a caution, written in TOML."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from dualcat.arguments import as_choice, as_count, as_number
from dualcat.arrays import Array, Immutable
from dualcat.cautions.budget import Constraint
from dualcat.cautions.caution import Caution
from dualcat.display import Displayable, label_index
from dualcat.domains.grid import Grid
from dualcat.domains.layout import Layout
from dualcat.errors import ModelError, located
from dualcat.io.problems.cautions import read_caution
from dualcat.io.problems.constraints import read_constraints
from dualcat.io.problems.document import (
    TomlTable,
    find_problem,
    named_tables,
    named_tests,
    read_document,
)
from dualcat.io.problems.limits import check_rasf, check_sizes, check_tasks
from dualcat.io.problems.model import REWARD_KEYS, FileModel, read_changed_model, read_model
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
from dualcat.model.likeness import check_alike
from dualcat.model.mdp import MDP
from dualcat.programs.occupancy import solve
from dualcat.transfer.library import Library
from dualcat.transfer.ties import neutral_optimum, risk_aware_optimum

if TYPE_CHECKING:
    import pandas as pd

POLICY_KEYS = ("policy", "caution", "beta")

Result = TypeVar("Result")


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
        evaluate_on: The same task under the dynamics that it is measured on, if those differ.
    """

    name: str
    mdp: MDP
    caution: Caution | None = None
    danger: Array | None = None
    goal: Array | None = None
    constraints: tuple[Constraint, ...] = ()
    evaluate_on: MDP | None = None


@dataclass(frozen=True, eq=False, repr=False)
class TransferProblem(Displayable):
    """A problem file, read, and with its sources solved.

    Attributes:
        name: The file's name without its suffix.
        title: The file's own description.
        library: The sources' policies.
        sources: The source tasks; none if the library is a saved one.
        tests: The test tasks.
        options: `[compare]`, as keywords for `compare`.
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

    def arguments(self, test: int | str = 0) -> dict[str, Any]:
        """Return the arguments of `compare` for one test, given by its place or its name.

        Examples:
            >>> problem = dc.report.load_problem("gridworld")
            >>> report = dc.compare(**problem.arguments(), methods=["cat"])
            >>> print(report.table.loc["cat", "gap"].round(3))
            0.011
        """
        names = [each.name for each in self.tests]
        if isinstance(test, str):
            test = names.index(as_choice(test, names, "test"))
        elif as_count(test, "test", 0) >= len(names):
            raise ModelError(f"test must be a name, or a place from 0 to {len(names) - 1}")
        own = self.tests[test]
        task = {"task": own.mdp, "caution": own.caution, "danger": own.danger, "goal": own.goal}
        # What the file does not set is left out, so that the caller can add it as a keyword.
        given = {
            **task,
            "constraints": own.constraints or None,
            "evaluate_on": own.evaluate_on,
            "reading": dict(self.reading) or None,
            **self.options,
        }
        kept = {name: value for name, value in given.items() if value is not None}
        return {"library": self.library, "caution": None, **kept}

    def apply(self, function: Callable[..., Result], test: int | str = 0, **options: Any) -> Result:
        """Call a function with those of one test's `arguments` that it takes, and with `options`.

        So `cat` gets the library, the task and the caution; `guarded_transfer` also gets the
        constraints and the rounds; and `check_theorem1` gets the file's `[check]`. They are
        matched by name, and the task also goes to a parameter named `mdp`, as in `solve`.

        Examples:
            >>> problem = dc.report.load_problem("gridworld")
            >>> problem.apply(dc.cat, scope="action").policy.shape
            (64, 4)
        """
        signature, known = inspect.signature(function), self.arguments(test)
        takes, known = signature.parameters, known | {"mdp": known["task"]}
        given = {name: value for name, value in known.items() if name in takes}
        if "reading" in takes and takes["reading"].kind is inspect.Parameter.VAR_KEYWORD:
            given |= given.pop("reading", {})
        try:
            signature.bind(**given | options)
        except TypeError as error:
            raise ModelError(
                f"the function cannot be applied ({error}); this problem passes, by name, any of "
                f"{', '.join(known)}, and you can add others as keywords"
            ) from None
        return function(**given | options)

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
    """Read a problem file, or the shipped problem with this name, and solve its sources.

    Examples:
        >>> dc.report.load_problem("gridworld").library.names
        ('north', 'south', 'straight')
    """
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
        reader = _Reader(model, keys.model, path.parent)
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

    def __init__(self, model: FileModel, defaults: TomlTable, directory: Path) -> None:
        self.model, self.defaults, self.directory = model, defaults, directory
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
            mdp, measured = self._changed(keys, "model") or mdp, self._changed(keys, "evaluate_on")
            danger, goal = (self._set(key, keys, grid) for key in ("danger", "goal"))
            cautions = shared_caution if keys.caution is None else keys.caution
            expert = partial(self._expert, keys.grid)
            caution = read_caution(
                [] if cautions is None else cautions, self.model, grid, danger, expert
            )
            own = getattr(keys, "constraint", None)
            tables = (shared_constraints if own is None else own) or []
            constraints = read_constraints(tables, self.model, grid, danger, expert)
        return Task(name, mdp, caution, danger, goal, constraints, measured)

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
        carry = any(keys.model is not None for keys in tables.values())
        if not any(given(keys, *POLICY_KEYS) for keys in tables.values()):
            on = model.mdp if carry else None
            library = Library.from_tasks(tasks, model.features, names=list(tables), on=on)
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
            carry=carry,
        )

    def _changed(self, keys: TaskKeys, key: str) -> MDP | None:
        """Return the task on the model that this key makes of `[model]`, if the key is given."""
        if (changes := getattr(keys, key, None)) is None:
            return None
        with located(key):
            model = read_changed_model(self.defaults, changes, self.directory)
            check_alike(self.model.mdp, model.mdp, "it", "[model]", key == "evaluate_on")
            return model.task(keys)[0]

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
