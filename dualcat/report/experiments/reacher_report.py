"""The study that a problem file with a `[reacher]` table describes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pandas as pd

from dualcat.arguments import as_choice
from dualcat.domains.reacher.arm import Reacher
from dualcat.domains.reacher.geometry import as_rectangle, as_target
from dualcat.errors import located
from dualcat.io.problems.document import TomlTable, as_list, check_keys, named_tests, typed
from dualcat.report.experiments import reacher_notes as notes
from dualcat.report.experiments.reacher import ReacherComparison, compare_reacher, source_table
from dualcat.report.publishing import Report
from dualcat.report.tables import latex_table, one_line, paragraphs, text_table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

TABLE_KEYS = {
    "reacher": ("shape", "noise", "discount", "sources"),
    "caution": ("kind", "weight", "delta"),
    "compare": ("methods", "rounds", "beta", "episodes", "seed", "deltas"),
}
COLUMNS = {
    "failure": "{failure:.1%} ({model_failure:.1%})",
    "95% interval": "{failure_low:.1%} to {failure_high:.1%}",
    "distance": "{distance:.3f} ({model_distance:.3f})",
    "return": "{return:z.2f} ({model_return:z.2f})",
    "objective": "{objective:z.3f}",
    "gap": "{gap:z.3f}",
}
BY_DELTA = "Failures in the simulator at each δ"


@dataclass(frozen=True, eq=False, repr=False)
class ReacherReport(Report):
    """The sources in their own tasks, and every method in each test task."""

    title: str
    sources: pd.DataFrame
    tasks: Mapping[str, ReacherComparison]

    def summary(self) -> dict[str, object]:
        """Return the numbers of sources and test tasks."""
        return {"sources": len(self.sources), "tasks": len(self.tasks)}

    def to_frame(self, rows: int | None = None) -> pd.DataFrame:
        """Return a row for each task and method."""
        frames = {name: task.to_frame() for name, task in self.tasks.items()}
        return pd.concat(frames, names=["task"])[:rows]

    def document(self) -> dict[str, Any]:
        """Return every figure, for JSON."""
        fields = ("theorem1", "settings", "time_in_danger", "disagreements", "claims")
        tasks = [
            {"name": name, **task.summary(), "methods": task.figures}
            | {field: getattr(task, field) for field in fields}
            | {"by_delta": [{"delta": x, "failure": row} for x, row in task.by_delta.items()]}
            for name, task in self.tasks.items()
        ]
        return {"title": self.title, "sources": self.sources.to_dict("index"), "tasks": tasks}

    def text(self) -> str:
        """Return the report that `dualcat compare` prints."""
        first = next(iter(self.tasks.values()))
        blocks = [paragraphs([self.title]), paragraphs(notes.setting(first))]
        blocks += [paragraphs(notes.definitions(first)), text_table(_cells(self.sources))]
        for name, task in self.tasks.items():
            heading = "{name}: target {target}, danger {danger}, {episodes} episodes"
            blocks += [
                paragraphs([heading.format(name=one_line(name), **task.summary())]),
                text_table(_task_cells(task)) + "\n" + paragraphs(notes.findings(task)),
            ]
            if len(task.by_delta) > 1:
                blocks.append(f"{BY_DELTA}:\n{text_table(_delta_cells(task))}")
        return "\n\n".join([*filter(None, blocks), paragraphs(notes.LEGEND)])

    def _tabulars(self) -> list[str]:
        tables = []
        for name, task in self.tasks.items():
            title = "{}: γ = {discount:g}, c = {weight:g}".format(name, **task.settings)
            assumed = f"{title}, δ = {task.settings['delta']:g} (assumed)"
            assumed += "; ! where model and simulator disagree" * bool(task.disagreements)
            tables.append(latex_table(_task_cells(task), title=assumed))
            if len(task.by_delta) > 1:
                tables.append(latex_table(_delta_cells(task), title=f"{title}. {BY_DELTA}"))
        return tables

    def _figures(self) -> Iterator[tuple[str, Figure]]:
        from dualcat.report.plots.reacher import comparison_figure

        for number, (name, task) in enumerate(self.tasks.items(), 1):
            yield f"test-{number}", comparison_figure(task.episodes, name)


def run_study(document: TomlTable, **own: Any) -> ReacherReport:
    """Check the tables of a problem file, then build the arm and run every test task.

    `own` holds the user's `transfers` and `claims`.
    """
    check_keys(document, ["title", *TABLE_KEYS, "test"], ["reacher", "test"])
    title, tables = typed(document, "title", str, ""), {}
    for name, keys in TABLE_KEYS.items():
        with located(f"[{name}]"):
            tables[name] = dict(check_keys(document.get(name, {}), keys))
    with located("[caution]"):
        as_choice(tables["caution"].pop("kind", "barrier"), ["barrier"], "kind for Reacher")
    tests = _read_tests(document["test"])
    with located("[reacher]"):
        arm = Reacher(**tables["reacher"])
    options = tables["caution"] | tables["compare"] | own
    options |= {key: as_list(options[key]) for key in ("methods", "deltas") if key in options}
    tasks = {name: compare_reacher(arm, *test, **options) for name, test in tests.items()}
    sampling = {key: options[key] for key in ("episodes", "seed") if key in options}
    return ReacherReport(title, source_table(arm, **sampling), tasks)


def _read_tests(tables: Any) -> dict[str, tuple[Any, Any]]:
    keys, tests = ("target", "danger"), {}
    for number, (name, table) in enumerate(named_tests(tables, ("name", *keys), keys).items(), 1):
        with located(f"[[test]] {number}"):
            tests[name] = as_target(table["target"]), as_rectangle(table["danger"], table["target"])
    return tests


def _task_cells(task: ReacherComparison) -> pd.DataFrame:
    cells = _cells(task.to_frame())
    cells.loc[task.disagreements, "failure"] = "! " + cells.loc[task.disagreements, "failure"]
    return cells


def _delta_cells(task: ReacherComparison) -> pd.DataFrame:
    columns = {
        f"δ = {delta:g}": [
            f"{100 * row[name]:.4g}%" if row else "infeasible" for name in task.figures
        ]
        for delta, row in task.by_delta.items()
    }
    return pd.DataFrame(columns, task.to_frame().index)


def _cells(frame: pd.DataFrame) -> pd.DataFrame:
    shown = COLUMNS if "failure" in frame else ("distance", "return")
    rows = frame.to_dict("records")
    return frame[[]].assign(**{key: [COLUMNS[key].format(**row) for row in rows] for key in shown})
