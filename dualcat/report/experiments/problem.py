"""A problem file's comparisons, as text, JSON and files."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pandas as pd

from dualcat.errors import located
from dualcat.io.problems.transfer import TransferProblem, load_problem
from dualcat.progress import progress_bar
from dualcat.report import routes
from dualcat.report.compare import compare
from dualcat.report.comparison import Comparison
from dualcat.report.publishing import Report
from dualcat.report.tables import formatted, latex_table, one_line, paragraphs, text_table
from dualcat.theory.claims.reading import Reading

if TYPE_CHECKING:
    from matplotlib.figure import Figure

DRAWN = ("oracle", "nominal", "gpi", "cat", "rasf", "guarded")


@dataclass(frozen=True, eq=False, repr=False)
class ProblemReport(Report):
    """The comparisons of a problem's test tasks. `print` it for the report.

    Attributes:
        problem: The problem.
        comparisons: By the test's name.

    Examples:
        >>> report = dc.report.compare_problem("gridworld", methods=["cat"])
        >>> list(report.comparisons)
        ['central block']
    """

    problem: TransferProblem
    comparisons: Mapping[str, Comparison]

    @property
    def means(self) -> pd.DataFrame:
        """The mean of each row that all tests have; `breach` and `fell_back` are counts."""
        rows = self.to_frame().groupby("method", sort=False)
        means = rows.mean().assign(**rows[["breach", "fell_back"]].sum())
        return means[rows.size() == len(self.comparisons)]

    @property
    def bounds(self) -> pd.DataFrame:
        """A row for each test and claim."""
        return self._stacked("bounds")

    def to_frame(self, rows: int | None = None) -> pd.DataFrame:
        """Return a row for each test and method."""
        return self._stacked("table").iloc[:rows]

    def summary(self) -> dict[str, object]:
        """Return the problem's name and sizes."""
        return self.problem.summary()

    def text(self) -> str:
        """Return the report that `dualcat compare` prints."""
        problem, mdp = self.problem, self.problem.tests[0].mdp
        sizes = f"{mdp.n_states:,} states, {mdp.n_actions:,} actions, discount {mdp.discount:g}"
        blocks = [paragraphs([": ".join(filter(None, (problem.name, problem.title))), sizes])]
        legends = [max((c.legend() for c in self.comparisons.values()), key=len)]
        for name, found in self.comparisons.items():
            blocks += [_heading(f"{name}, under {found.caution or 'no caution'}")]
            blocks += [found.table_text()]
            drawn = [method for method in DRAWN if method in found.evaluations]
            if problem.layout and (drawing := routes.routes_text(found, problem.layout, drawn)):
                blocks.append(drawing)
                legends[1:] = [routes.LEGEND]
            blocks.append(paragraphs(found.findings()))
        if (count := len(self.comparisons)) > 1:
            verdicts = Counter(c.checks["theorem1"].verdict for c in self.comparisons.values())
            blocks += [
                _heading(f"Mean of the {count} tests"),
                text_table(formatted(self.means), self._breaks),
                f"Theorem 1: {', '.join(f'{v} in {n}' for v, n in verdicts.items())}.",
            ]
        return "\n\n".join([*blocks, paragraphs(legends)])

    def document(self) -> dict[str, Any]:
        """Return what `dualcat compare --json` prints."""
        tasks = [{"name": name, **found.document()} for name, found in self.comparisons.items()]
        return {"problem": self.problem.name, "title": self.problem.title, "tasks": tasks}

    def _tabulars(self) -> list[str]:
        if len(self.comparisons) == 1:
            return [found.latex() for found in self.comparisons.values()]
        tables = [found.latex(name) for name, found in self.comparisons.items()]
        return [*tables, latex_table(formatted(self.means), self._breaks, "Mean of the tests")]

    @property
    def _breaks(self) -> tuple[int, int]:
        return 1, 1 + len(self.problem.library)

    def _stacked(self, table: str) -> pd.DataFrame:
        frames = {name: getattr(found, table) for name, found in self.comparisons.items()}
        return pd.concat(frames, names=["test"])

    def _tables(self) -> dict[str, pd.DataFrame]:
        return {**super()._tables(), "bounds": self.bounds}

    def _figures(self) -> Iterator[tuple[str, Figure]]:
        from matplotlib.figure import Figure

        from dualcat.report.plots.comparison import (
            bounds_size,
            plot_bounds,
            plot_methods,
            plot_policies,
        )

        means = self.means
        columns = list(means.filter(("gap", "cvar", "failure", "goal")).dropna(axis=1, how="all"))
        width = 0.5 + 0.09 * max(map(len, means.index)) + 3 * len(columns)
        figure = Figure((width, 1 + 0.28 * len(means)), layout="constrained")
        for place, column in enumerate(columns, 1):
            plot_methods(means, column, ax=figure.add_subplot(1, len(columns), place)).label_outer()
        yield "methods", figure
        for number, found in enumerate(self.comparisons.values(), 1):
            # A test's name may be no name for a file.
            suffix = f"-{number}" * (len(self.comparisons) > 1)
            figure = Figure(layout="constrained")
            methods = [name for name in found.evaluations if name not in found.sources]
            plot_policies(found, methods, layout=self.problem.layout, figure=figure)
            yield f"policies{suffix}", figure
            figure = Figure(bounds_size(found), layout="constrained")
            plot_bounds(found, ax=figure.add_subplot())
            yield f"bounds{suffix}", figure


def compare_problem(
    problem: TransferProblem | str | os.PathLike[str], **options: Any
) -> ProblemReport:
    """Run `compare` on each test of a problem, a problem file or a shipped problem's name.

    `options` are those of `compare`, such as `transfers` and `claims`, and override the file's.

    Examples:
        >>> report = dc.report.compare_problem("gridworld", methods=["cat"])
        >>> round(report.comparisons["central block"].table.loc["cat", "gap"].item(), 2)
        0.01
    """
    if not isinstance(problem, TransferProblem):
        problem = load_problem(problem)
    with located("[check]"):
        Reading.of(**problem.reading)
    comparisons = {}
    for place, test in enumerate(progress_bar(problem.tests, "tests")):
        with located(f"test {test.name!r}"):
            comparisons[test.name] = compare(**problem.arguments(place) | options)
    return ProblemReport(problem, comparisons)


def _heading(text: str) -> str:
    return f"== {one_line(text)} =="
