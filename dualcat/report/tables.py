"""Tables as people read them: in a terminal, and in LaTeX."""

from __future__ import annotations

import math
import re
import textwrap
from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    import pandas as pd

WIDTH = 96
IN_REWARD_UNITS = ("objective", "expected_return", "caution", "gap")
HEADINGS = {"expected_return": "return", "time_in_danger": "in danger", "seconds": "time"}
LATEX = {
    **{character: "\\" + character for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    # At the start of a row, these would be read as arguments of the line break before it.
    "[": "{[}",
    "*": "{*}",
}


def formatted(table: pd.DataFrame) -> pd.DataFrame:
    """Return a comparison's columns as rounded text, without those that are empty."""
    rewards = table[list(IN_REWARD_UNITS)]
    size = float(rewards.abs().where(np.isfinite(rewards)).max(axis=None))
    # One precision for all four, so that a reader can subtract one column from another.
    is_plain = 1e-3 <= size < 1e7 or size == 0
    decimals = max(0, 3 + (size >= 10) - math.floor(math.log10(size or 1)))
    style = f"z.{decimals}f" if is_plain else "z.3e"
    cells = rewards.map(lambda value: format(value, style))
    for name, spell in (
        ("time_in_danger", "{:.3f}".format),
        ("failure", percentage),
        ("goal", percentage),
        ("seconds", duration),
    ):
        if table[name].notna().any():
            cells[name] = ["" if math.isnan(value) else spell(value) for value in table[name]]
    if table["breach"].any():
        is_flag = table["breach"].dtype == bool
        counts = table["breach"].map(lambda count: "BREACH" if is_flag else str(count))
        cells["" if is_flag else "breaches"] = counts.where(table["breach"] > 0, "")
    return cells.rename(columns=HEADINGS)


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


def latex_table(cells: pd.DataFrame, breaks: Collection[int] = ()) -> str:
    """Return a booktabs `tabular`, with a rule above each row in `breaks`; all text is escaped."""
    lines = [
        " & ".join([latex_text(name), *map(_latex_cell, rest)]) + r" \\"
        for name, *rest in _rows(cells)
    ]
    opening = rf"\begin{{tabular}}{{l{'r' * cells.shape[1]}}}"
    body = _ruled(lines, breaks, r"\midrule")
    return "\n".join([opening, r"\toprule", *body, r"\bottomrule", r"\end{tabular}", ""])


def latex_text(text: str) -> str:
    """Return text that LaTeX prints as typed."""
    return one_line(text).translate(str.maketrans(LATEX))


def one_line(text: object) -> str:
    """Return text with a space for each line break or other control character."""
    return "".join(character if character.isprintable() else " " for character in str(text))


def _latex_cell(cell: str) -> str:
    if re.fullmatch(r"-?(inf|[\d.]+)", cell):
        return "$" + cell.replace("inf", r"\infty") + "$"
    if found := re.fullmatch(r"(-?[\d.]+)e([+-]\d+)", cell):
        return rf"${found[1]} \times 10^{{{int(found[2])}}}$"
    return latex_text(cell)


def _rows(cells: pd.DataFrame) -> list[list[str]]:
    header = (cells.index.name or "", *cells.columns)
    return [list(map(one_line, row)) for row in (header, *cells.itertuples(name=None))]


def _ruled(lines: list[str], breaks: Collection[int], rule: str) -> list[str]:
    ruled = lines[:1]
    for number, line in enumerate(lines[1:]):
        ruled += [rule, line] if number == 0 or number in breaks else [line]
    return ruled
