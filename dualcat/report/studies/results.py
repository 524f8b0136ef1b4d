"""The result of a study."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from dualcat.arguments import as_choice, listed
from dualcat.display import label_index
from dualcat.errors import ModelError
from dualcat.evaluation.intervals import interval
from dualcat.io.tables.cells import write_csv
from dualcat.latex import BEST
from dualcat.report.comparison import method_names
from dualcat.report.pipeline import EVALUATION_ERROR
from dualcat.report.publishing import save_figures
from dualcat.report.studies.statistics import holm, paired
from dualcat.report.studies.table import study_cells
from dualcat.report.tables import (
    AT_MOST,
    CHANCES,
    CVAR_COLUMNS,
    IN_REWARD_UNITS,
    latex_table,
    paragraphs,
    text_table,
)
from dualcat.writing import write_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Names = Iterable[str] | None
MAIN_COLUMNS = ("gap", "expected_return", "cvar", "cvar_gap", "failure", "goal")
TIE = 1e-6
"""The oracle's own tolerance: figures that are nearer than this share of its figures are equal."""


@dataclass(frozen=True, eq=False, repr=False)
class Study:
    """The comparisons of some methods on a seeded family of tasks. `print` it for the main table.

    Every method below takes `methods`, the rows to show in their order. By default they are all
    but the sources.

    Attributes:
        results: The table of `compare` for every seed, indexed by seed and method.

    Examples:
        >>> def draw(seed):
        ...     task = dc.domains.garnet(5, 2, seed=seed)
        ...     return {"library": None, "task": task, "caution": None}
        >>> study = dc.study(draw, seeds=3, policies={"first": [0] * 5, "second": [1] * 5})
        >>> print(study.paired("first", "gap").loc["oracle", "losses"])
        3
    """

    results: pd.DataFrame

    @property
    def seeds(self) -> list[int]:
        """The seeds, in the order given."""
        return self.results.index.unique("seed").tolist()

    def summary(self, column: str = "gap", methods: Names = None) -> pd.DataFrame:
        """Return each method's `mean`, its 95% interval `low` to `high`, `n` and `breaches`.

        The interval is Student's, over the `n` seeds that have the figure; for a chance or a share
        of time it stops at 0 and 1. A breach, of the caution or of a constraint, counts as an
        infinite gap and objective, and so makes their means so.
        """
        self._check(column)
        records = {}
        for name in self._methods(methods):
            rows = self._rows(name)
            samples = rows[column].dropna().to_numpy(float)
            counts = {"n": len(samples), "breaches": int(rows["breach"].sum())}
            records[name] = interval(samples) | counts
        table = pd.DataFrame(list(records.values()), label_index(list(records), "method"))
        return self._possible(table, column, 0)

    def paired(self, method: str, column: str = "gap", methods: Names = None) -> pd.DataFrame:
        """Compare one method with each other one, seed by seed.

        Returns:
            A row for each other method. `difference` is the mean of `method`'s figure less the
            other's, and `low` to `high` its own 95% interval. `p_value` is that of a two-sided
            paired t-test, or of a sign test if a difference is infinite or all are equal; Holm's
            method corrects it for the number of rows. `wins` and `losses` count the seeds on which
            `method` is better or worse. Whatever the column, the only one to breach loses the seed.
        """
        self._check(column)
        ours, ties = self._rows(*self._methods([method])), TIE * self._sizes(column)
        if not (others := [name for name in self._methods(methods) if name != method]):
            raise ModelError(f"there is no other method to compare {method!r} with")
        records = [paired(ours, self._rows(name), column, ties) for name in others]
        table = pd.DataFrame(records, label_index(others, "method"))
        return self._possible(table, column, -1).assign(p_value=holm(table["p_value"]))

    def text(self, columns: Names = None, methods: Names = None) -> str:
        """Return the main table as plain text, with what it means."""
        cells = self._cells(columns, methods)
        return f"{text_table(cells, _breaks(cells))}\n\n{paragraphs([self._legend()])}"

    def latex(self, columns: Names = None, methods: Names = None, title: str = "") -> str:
        """Return a booktabs `tabular` of means ± half their 95% intervals, with the best in bold.

        Neither the oracle nor a method that breaches more often than another is ever in bold. By
        default the columns are the gap and the return, with any CVaR and any chances.
        """
        cells = self._cells(columns, methods)
        return latex_table(cells, _breaks(cells), title)

    def plot(
        self, columns: Names = None, methods: Names = None, *, figure: Figure | None = None
    ) -> Figure:
        """Draw a panel for each column: every seed's figure, and each mean with its interval."""
        from dualcat.report.plots.study import plot_study

        names = self._methods(methods)
        summaries = {column: self.summary(column, names) for column in self._columns(columns)}
        return plot_study(self._scores, summaries, figure)

    def write(self, directory: str | os.PathLike[str]) -> list[Path]:
        """Write `results.csv`, `study.tex` and `study.png` into `directory`; return their paths."""
        from matplotlib.figure import Figure

        write_csv(table := Path(directory, "results.csv"), self.results.reset_index())
        latex = write_text(Path(directory, "study.tex"), self.latex())
        figure = self.plot(figure=Figure(layout="constrained"))
        return [table, latex, *save_figures(directory, [("study", figure)])]

    def __repr__(self) -> str:
        return self.text()

    def _legend(self) -> str:
        return (
            f"Means over {len(self.seeds):,} seed(s), ± half their 95% intervals, or in brackets "
            f"the ends of one that stops at 0 or 100%. {BEST} marks the best of the methods that "
            "breach least."
        )

    def _cells(self, columns: Names, methods: Names) -> pd.DataFrame:
        names = self._methods(methods)
        summaries = {column: self.summary(column, names) for column in self._columns(columns)}
        return study_cells(summaries, self.summary("gap", names))

    def _columns(self, columns: Names) -> list[str]:
        if columns is None:
            return self.results.filter(MAIN_COLUMNS).dropna(axis=1, how="all").columns.tolist()
        return listed([columns] if isinstance(columns, str) else columns, "columns")

    def _methods(self, methods: Names) -> list[str]:
        if methods is None:
            return method_names(self.results)
        known = self.results.index.unique("method").tolist()
        names = listed([methods] if isinstance(methods, str) else methods, "methods")
        return [as_choice(name, known, "method") for name in dict.fromkeys(names)]

    def _possible(self, table: pd.DataFrame, column: str, least: int) -> pd.DataFrame:
        """Cut a probability's intervals to [least, 1], which loses no value that could be true."""
        if column not in (*CHANCES, "time_in_danger", *self.results.attrs.get("chances", ())):
            return table
        return table.assign(**table[["low", "high"]].clip(least, 1))

    def _rows(self, method: str) -> pd.DataFrame:
        return self._scores.xs(method, level="method")

    def _check(self, column: str) -> None:
        as_choice(column, self.results.columns.drop(["breach", "fell_back"]).tolist(), "column")

    def _sizes(self, column: str) -> pd.Series:
        """Return, by seed, the size in a column's units against which its errors are measured."""
        if AT_MOST in column:
            return self.results[column].abs().replace(np.inf, 0.0).groupby("seed").max()
        oracle = self.results.xs("oracle", level="method")
        sizes = oracle["expected_return"].abs() + oracle["caution"].abs()
        return sizes if column in (*IN_REWARD_UNITS, *CVAR_COLUMNS) else pd.Series(1.0, sizes.index)

    @cached_property
    def _scores(self) -> pd.DataFrame:
        gaps = self.results["gap"]
        noise = EVALUATION_ERROR * self._sizes("gap").reindex(gaps.index, level="seed")
        # Rounding error must not rank methods that are all optimal.
        rows = self.results.assign(gap=gaps.mask(gaps.abs() <= noise, 0.0))
        # Breaking a constraint costs a row's own objective nothing, and may even beat the oracle.
        worst = {"gap": np.inf, "objective": -np.inf}
        return rows.assign(
            **{name: rows[name].mask(rows["breach"], x) for name, x in worst.items()}
        )


def _breaks(cells: pd.DataFrame) -> list[int]:
    return (np.flatnonzero(cells.index == "oracle") + 1).tolist()
