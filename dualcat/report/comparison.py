"""The result of a comparison."""

import html
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from dualcat.arrays import Array
from dualcat.cautions.caution import Caution
from dualcat.display import Displayable
from dualcat.evaluation.evaluate import Evaluation
from dualcat.model.mdp import MDP
from dualcat.report.tables import CHANCES, formatted, latex_table, paragraphs, text_table
from dualcat.solvers.criteria.tail.cvar import CVaRSolution
from dualcat.solvers.solution import Solution
from dualcat.theory.claims.check import Checks
from dualcat.theory.claims.claim import HOLDS, NOT_APPLICABLE, VIOLATED, Check
from dualcat.transfer.methods import METHODS


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Displayable):
    """Sources and transfer methods beside the oracle, in one task. `print` it for the report.

    Attributes:
        table: A row for the oracle, each source and each method. `gap` is the oracle's objective
            less the row's; `time_in_danger` is ⟨d, danger⟩; `failure` and `goal` are chances within
            the horizon; `seconds` and `evaluations` are what the task cost the method; `breach`
            marks an infinite caution or a broken constraint, and a column for each constraint
            holds what the row reaches. What does not apply is NaN.
        oracle: The certified optimum.
        evaluations: By row, the policy with its values and occupancy.
        breaches: By row, why its caution is infinite, or which constraints it breaks.
        sources: The names of the sources' rows.
        planned_on: The model that the methods planned on, if the rows were measured on another.
        cvar_level: The share of worst returns that the column `cvar` averages, if there is one.
        cvar_oracle: The certified best CVaR, if it has a row. `cvar_gap` is the best CVaR in the
            table less the row's.
        baseline: The baseline's weight, given or tuned, if it has a row.

    Examples:
        >>> problem = dc.report.load_problem("gridworld")
        >>> report = dc.compare(**problem.arguments())
        >>> round(report.table.loc["cat", "failure"].item(), 2)
        0.08
    """

    table: pd.DataFrame
    oracle: Solution
    evaluations: Mapping[str, Evaluation]
    breaches: Mapping[str, str]
    sources: tuple[str, ...]
    caution: Caution | None
    danger: Array | None
    goal: Array | None
    horizon: int
    _check: Callable[[], Checks]
    planned_on: MDP | None = None
    cvar_level: float | None = None
    cvar_oracle: CVaRSolution | None = None
    baseline: float | None = None
    _chances: tuple[str, ...] = ()

    @cached_property
    def checks(self) -> Checks:
        """Each bound's check, by name; they are worked out on first use."""
        return self._check()

    @property
    def bounds(self) -> pd.DataFrame:
        """A row for each claim checked: its verdict, its two sides and the reason."""
        return self.checks.to_frame()

    def summary(self) -> dict[str, object]:
        """Return the oracle's objective, the number of breaches and Theorem 1's verdict."""
        return {
            "oracle": self.oracle.objective,
            "breaches": len(self.breaches),
            "theorem1": self.checks["theorem1"].verdict,
        }

    def to_frame(self, rows: int | None = None) -> pd.DataFrame:
        """Return a copy of `table`."""
        return self.table.iloc[:rows].copy()

    def text(self) -> str:
        """Return the table and the findings as plain text."""
        return f"{self.table_text()}\n\n{paragraphs([*self.findings(), self.legend()])}"

    def table_text(self) -> str:
        """Return the table as plain text, with the sources set apart."""
        return text_table(formatted(self.table), breaks=(1, 1 + len(self.sources)))

    def latex(self, title: str = "") -> str:
        """Return the table as a LaTeX `tabular`, which needs the package booktabs."""
        return latex_table(formatted(self.table), (1, 1 + len(self.sources)), title)

    def document(self) -> dict[str, Any]:
        """Return the figures as plain dictionaries, as `dualcat compare --json` prints them."""
        theorem, oracle = self.checks["theorem1"], self.oracle
        tail = {"level": self.cvar_level, "upper": self.cvar_oracle and self.cvar_oracle.upper}
        fields = ("gap", "bound", "verdict", "reason", "L", "K", "constants")
        return {
            "caution": repr(self.caution) if self.caution else None,
            "horizon": self.horizon,
            "planned_on_another_model": self.planned_on is not None,
            "baseline": self.baseline,
            "sources": list(self.sources),
            "methods": self.table.to_dict("index"),
            "certificate": {"gap": oracle.gap, "residual": oracle.residual},
            **({"cvar": tail} if self.cvar_level else {}),
            "theorem1": {field: getattr(theorem, field) for field in fields},
            "bounds": self.bounds.to_dict("index"),
        }

    def findings(self) -> list[str]:
        """Return a sentence for each breach and fallback, and for what the bounds say."""
        found = [f"BREACH by {name}: {why}." for name, why in self.breaches.items()]
        if best := self.cvar_oracle:
            found.append(
                f"The best CVaR of any policy lies between {best.objective:z.6g} and "
                f"{best.upper:z.6g}. Its oracle ignores the caution and the constraints."
            )
        if self.baseline is not None:
            found.append(f"The baseline's weight is {self.baseline:.3g}.")
        if self.planned_on:
            found.append(
                "Every row is measured on the true model, which the oracle knows. The methods "
                "planned on a wrong one, whose optimum is the row nominal."
            )
        if fallen := list(self.table.index[self.table["fell_back"]]):
            found.append(f"Took the least danger where no source was safe: {', '.join(fallen)}.")
        others = [check for name, check in self.checks.items() if name != "theorem1"]
        found.append(_theorem1(self.checks["theorem1"]))
        found += [f"{c.name} is VIOLATED: {c.reason}." for c in others if c.verdict == VIOLATED]
        verdicts = [check.verdict for check in others]
        counts = [f"{verdicts.count(v)} {v}" for v in (VIOLATED, NOT_APPLICABLE) if v in verdicts]
        return [*found, f"Other bounds: {', '.join([f'{verdicts.count(HOLDS)} hold', *counts])}."]

    def legend(self) -> str:
        """Return what the columns mean."""
        sets = [name for name in CHANCES if self.table[name].notna().any()]
        parts = ["Objective: return less caution.", "Gap: to the oracle's objective."]
        if self.cvar_level:
            parts.append(f"CVaR: mean of the worst {100 * self.cvar_level:g}% of returns.")
        if self.danger is not None:
            parts.append("In danger: discounted share of time.")
        if sets:
            parts.append(f"{', '.join(sets).capitalize()}: chance within {self.horizon} steps.")
        return " ".join([*parts, "Time: to answer this task, given the library."])

    def __getstate__(self) -> dict[str, Any]:
        # The checks hold every table behind the bounds, and can be worked out again.
        return {name: value for name, value in self.__dict__.items() if name != "checks"}

    def __str__(self) -> str:
        return self.text()

    def _repr_html_(self) -> str:
        notes = "".join(f"<p>{html.escape(line)}</p>" for line in self.findings())
        table = formatted(self.table).to_html(index_names=False)
        return f'<div class="tex2jax_ignore mathjax_ignore">{table}{notes}</div>'


def method_names(rows: pd.DataFrame) -> list[str]:
    """Return the methods in stacked tables of `compare`: ours in order, and then the user's own.

    The sources are left out, unless the table has lost its note of them, as in a CSV file.
    """
    names = list(rows.index.unique("method"))
    own = [name for name in names if name not in (*METHODS, *rows.attrs.get("sources", ()))]
    return [name for name in METHODS if name in names] + own


def _theorem1(check: Check) -> str:
    if check.verdict == NOT_APPLICABLE or check.instance is None:
        return f"Theorem 1 is not applicable: {check.reason}."
    options = check.instance.reading.options
    reading = ", ".join(f"{name} = {value}" for name, value in options.items())
    verdict = "holds" if check.verdict == HOLDS else "is VIOLATED"
    sides = f"worst gap {check.gap:.4g}, bound {check.bound:.4g} (ratio {check.ratio:.2g})"
    constants = f"{check.constants} L = {check.L:.3g} and K = {check.K:.3g}"
    if check.instance.library.is_carried:
        constants = f"carried rewards and {constants}"
    return f"Theorem 1 {verdict}{f' for {reading}' if reading else ''}: {sides}, with {constants}."
