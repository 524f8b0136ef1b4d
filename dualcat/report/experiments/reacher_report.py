"""The study that a problem file with a `[reacher]` table describes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pandas as pd

from dualcat.arguments import as_choice
from dualcat.domains.reacher.arm import Reacher
from dualcat.domains.reacher.geometry import as_rectangle, as_target
from dualcat.io.problems.document import TomlTable, as_list, check_keys, located, named_tests, typed
from dualcat.report.experiments.reacher import ReacherComparison, compare_reacher, source_table
from dualcat.report.publishing import Report
from dualcat.report.tables import latex_table, one_line, paragraphs, text_table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

TABLE_KEYS = {
    "reacher": ("shape", "noise", "discount", "sources"),
    "caution": ("kind", "weight", "delta"),
    "compare": ("methods", "rounds", "beta", "episodes", "seed"),
}
COLUMNS = {
    "failure": "{failure:.1%} ({model_failure:.1%})",
    "95% interval": "{failure_low:.1%} to {failure_high:.1%}",
    "distance": "{distance:.3f} ({model_distance:.3f})",
    "return": "{return:z.2f} ({model_return:z.2f})",
    "objective": "{objective:z.3f}",
    "gap": "{gap:z.3f}",
}
LEGEND = (
    "Failure, final distance (m) and return are the simulator's; the model's are in brackets.",
    "The objective and its gap to the oracle's are the model's; -inf is a breach of the barrier.",
)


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
        tasks = [
            {"name": name, **task.summary(), "methods": task.figures, "theorem1": task.theorem1}
            for name, task in self.tasks.items()
        ]
        return {"title": self.title, "sources": self.sources.to_dict("index"), "tasks": tasks}

    def text(self) -> str:
        """Return the report that `dualcat compare` prints."""
        blocks = [paragraphs([self.title]), text_table(_cells(self.sources))]
        for name, task in self.tasks.items():
            heading = "{name}: target {target}, danger {danger}, {episodes} episodes"
            verdict = "Theorem 1 on the model: {verdict}; {reason}.".format(**task.theorem1)
            blocks += [
                paragraphs([heading.format(name=one_line(name), **task.summary())]),
                text_table(_cells(task.to_frame())) + "\n" + paragraphs([verdict]),
            ]
        return "\n\n".join([*filter(None, blocks), paragraphs(LEGEND)])

    def _tabulars(self) -> list[str]:
        return [
            latex_table(_cells(task.to_frame()), title=name) for name, task in self.tasks.items()
        ]

    def _figures(self) -> Iterator[tuple[str, Figure]]:
        from dualcat.report.plots.reacher import comparison_figure

        for number, (name, task) in enumerate(self.tasks.items(), 1):
            yield f"test-{number}", comparison_figure(task.episodes, name)


def run_study(document: TomlTable) -> ReacherReport:
    """Check the tables of a problem file, then build the arm and run every test task."""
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
    options = tables["caution"] | tables["compare"]
    if "methods" in options:
        options["methods"] = as_list(options["methods"])
    tasks = {name: compare_reacher(arm, *test, **options) for name, test in tests.items()}
    sampling = {key: options[key] for key in ("episodes", "seed") if key in options}
    return ReacherReport(title, source_table(arm, **sampling), tasks)


def _read_tests(tables: Any) -> dict[str, tuple[Any, Any]]:
    keys, tests = ("target", "danger"), {}
    for number, (name, table) in enumerate(named_tests(tables, ("name", *keys), keys).items(), 1):
        with located(f"[[test]] {number}"):
            tests[name] = as_target(table["target"]), as_rectangle(table["danger"], table["target"])
    return tests


def _cells(frame: pd.DataFrame) -> pd.DataFrame:
    shown = COLUMNS if "failure" in frame else ("distance", "return")
    rows = frame.to_dict("records")
    return frame[[]].assign(**{key: [COLUMNS[key].format(**row) for row in rows] for key in shown})
