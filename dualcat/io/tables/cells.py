"""Labels as the cells of a CSV file, which no spreadsheet runs as a formula.

A cell is a word, unless it is a number or a tuple exactly as Python prints it. A word that could be
taken for something else is written as a Python string, in quotes.
"""

from __future__ import annotations

import ast
import os
import re
import unicodedata
import warnings
from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

import numpy as np

from dualcat.errors import ModelError
from dualcat.writing import whole_file

if TYPE_CHECKING:
    import pandas as pd

FORMULA_STARTS = ("=", "+", "-", "@", "＝", "＋", "－", "＠")
NUMERIC = re.compile(r"[+-]?[.,]?\d[\d.,'\s]*(?:[eE][+-]?\d+)?")


def inert(value: Any) -> Any:
    """Return a value that a spreadsheet would run as a formula in quotes, and others unchanged."""
    if isinstance(value, str) and (
        value.lstrip().startswith(FORMULA_STARTS) or not value.isprintable()
    ):
        return repr(str(value))
    return value


def write_csv(path: str | os.PathLike[str], frame: pd.DataFrame) -> None:
    """Write a table's columns, but not its index, whole and with every text `inert`."""
    safe = frame.rename(columns=inert)
    for position, dtype in enumerate(safe.dtypes):
        if dtype.kind == "O":
            safe.isetitem(position, safe.iloc[:, position].astype(object).map(inert))
    with whole_file(path) as draft:
        safe.to_csv(draft, index=False)


def plain_label(label: Any) -> Hashable:
    """Return an equal label made of Python's own types, which is all that a file can hold."""
    if isinstance(label, tuple):
        return tuple(map(plain_label, label))
    if isinstance(label, np.bool_ | np.number):
        label = label.item()
    for kind in (bool, int, float, str):
        if isinstance(label, kind) and kind(label) == label:
            return kind(label)
    if label is not None:
        raise ModelError(
            f"a file cannot hold the label {label!r}; use numbers, words or tuples of them"
        )
    return None


def to_cell(label: Hashable) -> str:
    """Return the cell from which `from_cell` reads `label`."""
    if type(label) is int:
        return str(label)
    plain = plain_label(label)
    cell = plain if isinstance(plain, str) and _stands_bare(plain) else repr(plain)
    if from_cell(cell) != plain:
        raise ModelError(f"CSV cannot hold the label {label!r}; save to an .npz archive")
    return cell


def from_cell(cell: str) -> Hashable:
    """Return the label in a cell, without the spaces around it."""
    text = cell.strip()
    label: Hashable
    try:
        if NUMERIC.fullmatch(text):
            label = int(text) if text.lstrip("-").isdigit() else float(text)
        elif text.startswith(("(", "'", '"')):
            with warnings.catch_warnings(action="ignore"):
                label = plain_label(ast.literal_eval(text))
        else:
            # Systems encode accents in two ways, which look alike.
            return unicodedata.normalize("NFC", text)
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        return text
    return label if repr(label) == text and not _stands_bare(label) else text


def visible(word: str) -> str:
    """Return a word without what no reader sees: stray spaces, and how accents are encoded."""
    spaced = " ".join(unicodedata.normalize("NFC", word).split())
    return spaced if spaced.isprintable() else "".join(filter(str.isprintable, spaced))


def _stands_bare(label: object) -> bool:
    return (
        isinstance(label, str)
        and label == visible(label) == inert(label) != ""
        and not label.startswith(("(", "'", '"'))
        and not NUMERIC.fullmatch(label)
    )
