"""Tables as people read them: in a terminal, and in LaTeX."""

import math
import textwrap
from collections.abc import Callable, Collection, Iterable

import numpy as np
import pandas as pd

from dualcat.latex import latex_cell, latex_text

WIDTH = 96
IN_REWARD_UNITS = ("objective", "expected_return", "caution", "gap")
CVAR_COLUMNS = ("cvar", "cvar_gap")
CVAR_ORACLE = "cvar_oracle"
CHANCES = ("failure", "goal")
AT_MOST = " <= "
"""Marks the column of a constraint, between its name and its limit."""
HEADINGS = {
    "expected_return": "return",
    "time_in_danger": "in danger",
    "seconds": "time",
    "cvar": "CVaR",
    "cvar_gap": "CVaR gap",
}


def formatted(table: pd.DataFrame) -> pd.DataFrame:
    """Return a comparison's columns as rounded text, without those that are empty."""
    rewards = table.filter([*IN_REWARD_UNITS, *CVAR_COLUMNS])
    cells = rewards.map(reward_speller(table))
    for name, spell in (
        ("time_in_danger", share),
        ("failure", percentage),
        ("goal", percentage),
        ("seconds", duration),
    ):
        if table[name].notna().any():
            cells[name] = ["" if math.isnan(value) else spell(value) for value in table[name]]
    for name in (name for name in table.columns if AT_MOST in str(name)):
        cells[name] = ["" if math.isnan(value) else f"{value:z.4g}" for value in table[name]]
    if table["breach"].any():
        is_flag = table["breach"].dtype == bool
        counts = table["breach"].map(lambda count: "BREACH" if is_flag else str(count))
        cells["" if is_flag else "breaches"] = counts.where(table["breach"] > 0, "")
    return cells.rename(columns=HEADINGS)


def reward_speller(table: pd.DataFrame) -> Callable[[float], str]:
    """Return how to write a comparison's figures that are in units of return.

    All get one precision, so that a reader can subtract them. The first row with a size sets it,
    since a huge penalty that some other row pays must not blur the oracle's figures.
    """
    figures = table.filter(IN_REWARD_UNITS).abs()
    sizes = figures.where(np.isfinite(figures)).max(axis=1)
    size = next(iter(sizes[sizes > 0]), 1.0)
    decimals = max(0, 3 + (size >= 10) - math.floor(math.log10(size)))

    def spell(value: float) -> str:
        if size >= 1e-3 and abs(value) < 1e7:
            return f"{value:z.{decimals}f}"
        return f"{value:.3e}" if round(value, decimals) else "0"

    return spell


def share(part: float) -> str:
    """Return a share of time to three decimals or, below that, to one digit."""
    return f"{part:.0e}" if 1e-12 < part < 5e-4 else f"{part:.3f}"


def percentage(chance: float) -> str:
    """Return a chance to a tenth of a percent; only a certainty prints as 0% or 100%."""
    if 1e-9 < chance < 5e-4:
        return "<0.1%"
    return ">99.9%" if 1e-9 < 1 - chance <= 5e-4 else f"{chance:.1%}"


def duration(seconds: float) -> str:
    """Return a time to about two digits."""
    if seconds >= 1:
        return f"{seconds:.1f} s"
    return f"{1e3 * seconds:.{int(seconds < 0.01)}f} ms"


def paragraphs(sentences: Iterable[str]) -> str:
    """Return each of `sentences` on lines of its own, wrapped for a terminal."""
    return "\n".join(textwrap.fill(text, WIDTH, subsequent_indent="  ") for text in sentences)


def text_table(cells: pd.DataFrame, breaks: Collection[int] = ()) -> str:
    """Return a table of text in aligned columns, with a rule above each row in `breaks`."""
    rows = _rows(cells)
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    lines = [
        "  ".join([name.ljust(first), *map(str.rjust, rest, widths)]).rstrip()
        for name, *rest in rows
    ]
    return "\n".join(_ruled(lines, breaks, "-" * len(lines[0])))


def latex_table(cells: pd.DataFrame, breaks: Collection[int] = (), title: str = "") -> str:
    """Return a booktabs `tabular`, with a rule above each row in `breaks`; all text is escaped.

    Examples:
        >>> import pandas as pd
        >>> "50\\\\%" in dc.report.latex_table(pd.DataFrame({"failure": ["50%"]}, index=["mine"]))
        True
    """
    lines = [
        " & ".join([latex_text(name), *map(latex_cell, rest)]) + r" \\"
        for name, *rest in _rows(cells)
    ]
    columns = cells.shape[1]
    name = latex_text(one_line(title))
    heading = rf"\multicolumn{{{columns + 1}}}{{@{{}}l}}{{{name}}} \\"
    return "\n".join(
        [
            rf"\begin{{tabular}}{{@{{}}l{'r' * columns}@{{}}}}",
            *[heading] * bool(title),
            r"\toprule",
            *_ruled(lines, breaks, r"\midrule"),
            r"\bottomrule",
            "\\end{tabular}\n",
        ]
    )


def one_line(text: object) -> str:
    """Return text with a space for each line break or other control character."""
    return "".join(character if character.isprintable() else " " for character in str(text))


def _rows(cells: pd.DataFrame) -> list[list[str]]:
    header = (cells.index.name or "", *cells.columns)
    return [list(map(one_line, row)) for row in (header, *cells.itertuples(name=None))]


def _ruled(lines: list[str], breaks: Collection[int], rule: str) -> list[str]:
    ruled = lines[:1]
    for number, line in enumerate(lines[1:]):
        ruled += [rule, line] if number == 0 or number in breaks else [line]
    return ruled
