"""A table's columns as checked numbers and labels, with errors that say where the fault is."""

from __future__ import annotations

import re
from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from dualcat.arrays import Array
from dualcat.errors import ModelError
from dualcat.io.tables.cells import NUMERIC, from_cell, visible
from dualcat.io.tables.header import (
    CUT_HINT,
    DONE,
    END_HINT,
    TERMINATED,
    TRUNCATED,
    hints_at,
    key_of,
    position_of,
)
from dualcat.io.tables.numbering import Numbering, numbered, numbered_directly
from dualcat.io.tables.numerals import MARKS, TRUTHS, evident_mark, read_number


class Sheet:
    """The rows of a DataFrame that are not empty.

    Attributes:
        frame: The rows, with their columns numbered by position.
        names: The columns' names.
        source: What errors call the table.
        mark: The decimal mark, if it is known.
    """

    def __init__(
        self, frame: pd.DataFrame, names: list[str], source: str, mark: str | None
    ) -> None:
        self.names, self.source, self.mark = names, source, mark
        frame = frame.set_axis(range(frame.shape[1]), axis=1)
        is_blank = blank_rows(frame)
        self.frame = frame[~is_blank] if is_blank.any() else frame
        if self.frame.empty:
            raise ModelError(f"{source} has no rows")
        if not self.endings:
            self._refuse_flag(END_HINT, "terminated", "come to their end")
        if "probability" not in self and not self.find(TRUNCATED) and not self.find(DONE):
            self._refuse_flag(CUT_HINT, "truncated", "are cut off")

    @classmethod
    def of_frame(cls, frame: pd.DataFrame, source: str, mark: str | None) -> Sheet:
        """Return a DataFrame's rows, with the named levels of its index as further columns."""
        levels = [name for name in frame.index.names if name is not None and name not in frame]
        frame = frame.reset_index(levels) if levels else frame
        return cls(frame, list(map(str, frame.columns)), source, mark)

    def __contains__(self, name: str) -> bool:
        return key_of(name) in map(key_of, self.names)

    def __len__(self) -> int:
        return len(self.frame)

    @property
    def endings(self) -> list[str]:
        """The names of the columns that say where episodes end, the plainest first."""
        return self.find(TERMINATED) or self.find(DONE)

    def find(self, pattern: re.Pattern[str]) -> list[str]:
        """Return the names of the columns of one kind, the plainest first."""
        found = [name for name in self.names if pattern.fullmatch(key_of(name))]
        return sorted(found, key=lambda name: key_of(name) not in ("terminated", "truncated"))

    def place(self, row: int | np.integer) -> str:
        """Name a row as its author sees it."""
        return f"row {self.frame.index[row]}"

    def error(self, row: int | np.integer, message: str) -> ModelError:
        """Return an error that names a row."""
        return ModelError(f"{self.source}, {self.place(row)}: {message}")

    def twins_error(
        self, name: str, labels: Any, columns: list[Array], twins: tuple[int, int]
    ) -> ModelError:
        """Return the error for two labels that may be one, with a row of each."""
        row, other = ((np.array(columns) == twin).any(axis=0).argmax() for twin in twins)
        return self.error(
            row,
            f"the {name} {labels[twins[0]]!r} may or may not be {labels[twins[1]]!r} of "
            f"{self.place(other)}; write them alike, or rename one",
        )

    def numbers(self, name: str, *, truths: bool = False) -> Array:
        """Return a column as floats, none of them NaN; with `truths`, true and false count."""
        column = self._column(name)
        if column.dtype.kind in "iuf" + "b" * truths and not column.hasnans:
            return column.to_numpy(dtype=float)
        codes, cells = self._distinct(column, name)
        mark = self.mark or evident_mark(cell for cell in cells if isinstance(cell, str))
        values = np.empty(len(cells))
        for code, cell in enumerate(cells.tolist()):
            text = str(cell)
            if truths and (word := text.strip().lower()) in TRUTHS:
                values[code] = TRUTHS[word]
                continue
            marks = (mark or MARKS) if isinstance(cell, str) else "."
            readings = {read_number(text, each) for each in marks}
            if len(readings) > 1 or None in readings:
                raise self.error(np.argmax(codes == code), _misfit(name, text, mark))
            values[code] = readings.pop()
        return values[codes]

    def flags(self, name: str) -> Array:
        """Return a column of true and false, or of 1 and 0."""
        values = self.numbers(name, truths=True)
        if (strays := (values != 0) & (values != 1)).any():
            row = strays.argmax()
            raise self.error(row, f"{name} is {values[row]:g}, not true or false")
        return values == 1

    def ids(self, *names: str) -> Numbering:
        """Return the labels that some columns share, and each column as indices into them."""
        columns = [self._column(name) for name in names]
        is_whole = all(column.dtype.kind == "i" and not column.hasnans for column in columns)
        if is_whole and (numbering := numbered_directly([c.to_numpy(np.int64) for c in columns])):
            return numbering
        codes, cells = zip(*map(self._distinct, columns, names), strict=True)
        if len({part.dtype for part in cells}) > 1:
            cells = tuple(part.astype(object) for part in cells)
        shared, spellings = pd.factorize(np.concatenate(cells))
        parts = np.split(shared, np.cumsum([len(part) for part in cells[:-1]], dtype=int))
        indices = [part[column] for part, column in zip(parts, codes, strict=True)]
        if all(isinstance(s, str) and s.isascii() and s.isidentifier() for s in spellings):
            # Names such as room_12 can be read in only one way.
            return numbered(spellings, indices)
        labels = self._labels(spellings)
        if labels.dtype.kind == "O" and (twins := self._twins(spellings.tolist(), labels.tolist())):
            raise self.twins_error(names[0], labels, indices, twins)
        return numbered(labels, indices)

    def _refuse_flag(self, hint: re.Pattern[str], proper: str, event: str) -> None:
        """Refuse a column of true and false that may mean `proper`, rather than ignore it."""
        for name in (name for name in self.names if hints_at(hint, name)):
            cells = self._column(name).dropna().astype(str).unique()
            words = {cell.strip().lower().removesuffix(".0") for cell in cells} - {""}
            if words and words <= {*TRUTHS, "0", "1"}:
                raise ModelError(
                    f"{self.source}: the column {name!r} may mark where episodes {event}; if it "
                    f"is true just there, name it {proper!r}, and else add a column {proper!r}"
                )

    def _column(self, name: str) -> pd.Series:
        return self.frame[position_of(name, self.names, self.source)]

    def _labels(self, spellings: Array) -> Array:
        """Return the labels that cells stand for; in a DataFrame, they are labels already."""
        return spellings

    def _distinct(self, column: pd.Series, name: str) -> tuple[Array, Array]:
        """Return a column as indices into its distinct cells, none of which may be empty."""
        try:
            codes, cells = pd.factorize(column)
        except TypeError as error:
            raise ModelError(
                f"{self.source}: {name} must hold numbers, words or tuples ({error})"
            ) from None
        cells = np.asarray(cells if cells.dtype.kind in "iufb" else cells.astype(object))
        empty = np.append(is_empty(cells), codes.min() < 0)
        if empty.any():
            raise self.error(empty[codes].argmax(), f"the cell for {name} is empty")
        return codes, cells

    def _twins(self, spellings: list[Any], labels: list[Any]) -> tuple[int, int] | None:
        """Find two labels that may be one spelt in two ways, such as 7 and 07."""
        seen: dict[Hashable, int] = {}
        words = []
        for code, (spelling, label) in enumerate(zip(spellings, labels, strict=True)):
            is_word = isinstance(label, str)
            if is_word and label != spelling and repr(label) == str(spelling).strip():
                # A word in quotes, such as '7', was set apart from its twin on purpose.
                continue
            first = seen.setdefault(visible(label) if is_word else label, code)
            if labels[first] != label or type(labels[first]) is not type(label):
                return code, first
            if is_word and NUMERIC.fullmatch(label):
                words.append(code)
        for code in words:
            for mark in self.mark or MARKS:
                if (number := read_number(labels[code], mark)) is not None and number in seen:
                    return code, seen[number]
        return None


class TypedSheet(Sheet):
    """Rows as a person typed them, in which the text 7 is a number and (0, 1) is a tuple."""

    def _labels(self, spellings: Array) -> Array:
        if spellings.dtype.kind in "iu":
            return spellings
        return np.fromiter((from_cell(str(cell)) for cell in spellings), object, len(spellings))


def blank_rows(frame: pd.DataFrame) -> Array:
    """Return which rows hold nothing but spaces."""
    is_blank = np.ones(len(frame), dtype=bool)
    # Columns of numbers go first, since they rule out most rows at little cost.
    for place in sorted(frame, key=lambda place: frame[place].dtype.kind == "O"):
        is_blank[is_blank] = is_empty(frame[place].array[is_blank])
    return is_blank


def is_empty(column: Any) -> Array:
    """Return which cells hold nothing but spaces."""
    empty = np.asarray(pd.isna(column))
    if column.dtype.kind != "O":
        return empty
    spaces = (isinstance(cell, str) and not cell.strip() for cell in np.asarray(column, object))
    return empty | np.fromiter(spaces, bool, len(column))


def _misfit(name: str, text: str, mark: str | None) -> str:
    point, comma = (read_number(text, each) for each in MARKS)
    cell = f"{name} is {text[:40]!r}"
    if point is None and comma is None:
        return f"{cell}, which is not a number"
    if mark:
        return f"{cell}, but the table's decimal mark is {mark!r}; write all numbers alike"
    return (
        f"{cell}, which may be {point:g} or {comma:g}; give the decimal mark, as decimal='.' or "
        "decimal=',' (--decimal)"
    )
