"""The study that a problem file with a `[reacher]` table describes."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dualcat.display import Displayable
from dualcat.domains.arm import Reacher
from dualcat.domains.arm_geometry import as_rectangle, as_target
from dualcat.errors import ModelError
from dualcat.io.problem_keys import Table, as_list, check_choice, check_keys, located, typed
from dualcat.io.writing import strict_json, whole_file
from dualcat.report.reacher_compare import ReacherComparison, compare_reacher, source_table

if TYPE_CHECKING:
    import pandas as pd

TABLE_KEYS = {
    "reacher": ("shape", "noise", "discount", "sources"),
    "caution": ("kind", "weight", "delta"),
    "compare": ("methods", "rounds", "beta", "episodes", "seed"),
}


@dataclass(frozen=True, eq=False, repr=False)
class ReacherStudy(Displayable):
    """The sources in their own tasks, and every method in each test task."""

    title: str
    sources: pd.DataFrame
    tasks: Mapping[str, ReacherComparison]

    def summary(self) -> dict[str, object]:
        """Return the numbers of sources and test tasks."""
        return {"sources": len(self.sources), "tasks": len(self.tasks)}

    def to_frame(self, rows: int | None = None) -> pd.DataFrame:
        """Return a row for each task and method."""
        import pandas as pd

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
        """Return the tables for a terminal."""
        parts = [self.title, "Sources in their own tasks\n" + _text_table(self.sources)]
        for name, task in self.tasks.items():
            heading = "{name}: target {target}, danger {danger}, {episodes} episodes"
            verdict = "Theorem 1 on the model: {verdict}; {reason}".format(**task.theorem1)
            lines = heading.format(name=name, **task.summary()), _text_table(task.to_frame())
            parts.append("\n".join([*lines, verdict]))
        parts.append(
            "Each figure is the simulator's, with the model's prediction in brackets.\n"
            "The objective and its gap to the oracle's are the model's."
        )
        return "\n\n".join(filter(None, parts))

    def write(self, directory: str | os.PathLike[str]) -> list[Path]:
        """Write the JSON, the table and a figure for each task; return the files' paths."""
        from dualcat.report.reacher_plots import comparison_figure

        folder = Path(directory)
        paths = [folder / "results.json", folder / "results.csv"]
        with whole_file(paths[0]) as draft:
            draft.write_text(strict_json(self.document()), encoding="utf-8")
        with whole_file(paths[1]) as draft:
            self.to_frame().to_csv(draft)
        for number, (name, task) in enumerate(self.tasks.items(), 1):
            paths.append(folder / f"task-{number}.png")
            with whole_file(paths[-1]) as draft:
                comparison_figure(task.episodes, name).savefig(draft, dpi=150)
        return paths


def run_study(document: Table) -> ReacherStudy:
    """Check the tables of a problem file, then build the arm and run every test task."""
    check_keys(document, ["title", *TABLE_KEYS, "test"], ["reacher", "test"])
    title, tables = typed(document, "title", str, ""), {}
    for name, keys in TABLE_KEYS.items():
        with located(f"[{name}]"):
            tables[name] = dict(check_keys(document.get(name, {}), keys))
    with located("[caution]"):
        check_choice(tables["caution"].pop("kind", "barrier"), ["barrier"], "kind for Reacher")
    tests = _read_tests(document["test"])
    with located("[reacher]"):
        arm = Reacher(**tables["reacher"])
    options = tables["caution"] | tables["compare"]
    if "methods" in options:
        options["methods"] = as_list(options["methods"])
    tasks = {name: compare_reacher(arm, *test, **options) for name, test in tests.items()}
    sampling = {key: options[key] for key in ("episodes", "seed") if key in options}
    return ReacherStudy(title, source_table(arm, **sampling), tasks)


def _read_tests(tables: Any) -> dict[str, tuple[Any, Any]]:
    tests = {}
    for number, table in enumerate(as_list(tables), 1):
        with located(f"[[test]] {number}"):
            check_keys(table, ["name", "target", "danger"], ["target", "danger"])
            name = typed(table, "name", str, f"test {number}")
            if name in tests:
                raise ModelError(f"another test is named {name!r}")
            tests[name] = as_target(table["target"]), as_rectangle(table["danger"], table["target"])
    if not tests:
        raise ModelError("the list of tests is empty")
    return tests


def _text_table(frame: pd.DataFrame) -> str:
    import pandas as pd

    layouts = {
        "failure": "{failure:.0%} ({model_failure:4.0%})",
        "95% interval": "{failure_low:.1%} to {failure_high:6.1%}",
        "final distance, m": "{distance:.3f} ({model_distance:.3f})",
        "return": "{return:.2f} ({model_return:.2f})",
        "objective": "{objective:.3f}",
        "gap": "{gap:z.3f}",
    }
    shown = layouts if "failure" in frame else ("final distance, m", "return")
    rows = frame.to_dict("index")
    cells = {key: {name: layouts[key].format(**row) for name, row in rows.items()} for key in shown}
    return pd.DataFrame(cells).to_string(col_space={key: 15 for key in shown if key != "gap"})
