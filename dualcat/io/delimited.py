"""A CSV file as a `Sheet`, however a spreadsheet saved it or a person typed it."""

import csv
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pandas as pd

from dualcat.arrays import Array, frozen
from dualcat.errors import ModelError
from dualcat.io.cells import from_cell
from dualcat.io.header import EPISODE, IDS, find_header, key_of, position_of
from dualcat.io.numerals import MARKS, evident_mark
from dualcat.io.sheet import Sheet, is_empty
from dualcat.kernels.digits import read_digits

ENCODING = "utf-8-sig"
SAMPLE_CHARACTERS = 100_000
ID_BYTES = (8, 16)
"""Shorter ids are read as plain bytes, which spares a Python string for every cell."""

SURPLUS = "the row has more cells than the header; put a cell that holds the separator in quotes"


class CsvSheet(Sheet):
    """The rows below a CSV file's header. Its ids are read as text, so that 007 is not 7."""

    def __init__(self, path: Path, encoding: str, mark: str | None) -> None:
        if path.exists() and not path.is_file():
            # A pipe would yield other lines each time that it is opened.
            raise ModelError(f"{path} is not a regular file; save the table to one")
        self._path, self._encoding = path, encoding
        with self._opened() as text:
            lines = text.readlines(SAMPLE_CHARACTERS)
            if not any(map(str.strip, lines)):
                raise ModelError(f"{path} is empty")
            self._header = find_header(lines)
            sample = list(self._records(lines[self._header.lines :]))
        names = self._header.names
        ids = [position_of(name, names, str(path)) for name in IDS]
        ids += [place for place, name in enumerate(names) if EPISODE.fullmatch(key_of(name))]
        numeric = [p for p, name in enumerate(names) if key_of(name) in ("probability", "reward")]
        self.mark = mark or evident_mark(r[p] for r in sample for p in numeric if p < len(r))
        # pandas can drop a row's surplus cells in silence, so a spare column catches them.
        self._width = max(map(len, [names, *sample])) + 1
        longest = max((len(r[p]) for r in sample for p in ids if p < len(r)), default=0)
        frame = self._with_whole_ids(ids, longest)
        super().__init__(frame, names, str(path), self.mark)
        for place in range(max(p for p, name in enumerate(names) if name) + 1, self._width):
            if not (empty := is_empty(self.frame[place])).all():
                raise self.error(empty.argmin(), SURPLUS)

    def place(self, row: int | np.integer) -> str:
        """Name the line on which a row begins; a quoted cell may span several."""
        with self._opened(self._header.lines) as text:
            records = self._records(text)
            for _ in islice(records, self.frame.index[row]):
                pass
            return f"line {self._header.lines + records.line_num + 1}"

    @contextmanager
    def _opened(self, skipped: int = 0) -> Iterator[TextIO]:
        try:
            with self._path.open(encoding=self._encoding) as text:
                for _ in range(skipped):
                    text.readline()
                yield text
        except UnicodeError:
            raise ModelError(
                f"{self._path} is not {self._encoding.removesuffix('-sig')} text; save it as "
                "CSV UTF-8, or name its encoding with encoding= (--encoding)"
            ) from None
        except (csv.Error, LookupError) as error:
            raise ModelError(f"{self._path} cannot be read as CSV: {error}") from None

    def _records(self, lines: Any) -> Any:
        return csv.reader(lines, delimiter=self._header.separator, skipinitialspace=True)

    def _parsed(self, dtypes: dict[int, Any]) -> pd.DataFrame:
        with self._opened(self._header.lines) as text, warnings.catch_warnings():
            warnings.simplefilter("ignore", pd.errors.DtypeWarning)
            try:
                return pd.read_csv(
                    text,
                    sep=self._header.separator,
                    decimal=self.mark or ".",
                    names=range(self._width),
                    index_col=False,
                    dtype={self._width - 1: "S1", **dtypes},
                    keep_default_na=False,
                    na_values=[""],
                    skipinitialspace=True,
                    skip_blank_lines=False,
                )
            except pd.errors.ParserError:
                raise self._broken_row() from None

    def _broken_row(self) -> ModelError:
        """Find the row at which pandas gave up: one too long, or else one that never ends."""
        fault, begins, read = "a quotation mark is never closed", 0, 0
        with self._opened(self._header.lines) as text:
            records = self._records(text)
            try:
                for record in records:
                    begins, read = read, records.line_num
                    if len(record) > self._width:
                        fault = SURPLUS
                        break
            except csv.Error:
                begins = read
        return ModelError(f"{self._path}, line {self._header.lines + begins + 1}: {fault}")

    def _with_whole_ids(self, ids: list[int], longest: int) -> pd.DataFrame:
        """Parse the file with the narrowest type that cuts no id short."""
        for size in ID_BYTES:
            if longest < size:
                frame = self._parsed(dict.fromkeys(ids, f"S{size}"))
                if not any(_bytes_of(frame[place])[:, -1].any() for place in ids):
                    return frame
        return self._parsed(dict.fromkeys(ids, object))

    def _whole_numbers(self, column: pd.Series) -> Array | None:
        if column.dtype.kind != "S":
            return None
        numbers = np.empty(len(column), dtype=np.int64)
        return numbers if read_digits(_bytes_of(column), numbers) else None

    def _is_certain(self, column: pd.Series) -> bool:
        # Where commas do not separate the cells, 1.234 may be a thousand and more.
        return bool(self.mark) or self._header.separator == "," or column.dtype.kind != "f"

    def _as_typed(self, column: pd.Series) -> pd.Series:
        if isinstance(column.dtype, pd.StringDtype):
            return column
        return self._parsed({column.name: object})[column.name].iloc[self.frame.index]

    def _factorize(self, column: pd.Series) -> tuple[Array, Array]:
        if column.dtype.kind != "S":
            return super()._factorize(column)
        if (whole := self._whole_numbers(column)) is not None:
            return pd.factorize(whole)
        head, *tails = _bytes_of(column).view(np.uint64).T
        codes, heads = pd.factorize(head)
        for tail in tails:
            codes, heads = pd.factorize(codes + len(heads) * pd.factorize(tail)[0])
        rows = np.empty(len(heads), dtype=np.intp)
        rows[codes] = np.arange(len(codes))
        cells = column.to_numpy()[rows]
        return codes, np.array([cell.decode() for cell in cells.tolist()], dtype=object)

    def _labels(self, spellings: Array) -> Array:
        if spellings.dtype.kind != "O":
            return spellings
        return np.fromiter((from_cell(str(cell)) for cell in spellings), object, len(spellings))


def read_sheet(source: Any, encoding: str, decimal: str | None) -> Sheet:
    """Return the rows of a CSV file or a DataFrame."""
    if decimal not in (None, *MARKS):
        raise ModelError(f"decimal must be '.' or ',', not {decimal!r}")
    if isinstance(source, str | os.PathLike):
        return CsvSheet(Path(source), encoding, decimal)
    if not isinstance(source, pd.DataFrame):
        raise ModelError(f"a table must be a path or a DataFrame, not {type(source).__name__}")
    levels = [name for name in source.index.names if name is not None and name not in source]
    frame = source.reset_index(levels) if levels else source
    return Sheet(frame, list(map(str, frame.columns)), "the DataFrame", decimal)


def _bytes_of(column: pd.Series) -> Array:
    return frozen(column.to_numpy()).view(np.uint8).reshape(-1, column.dtype.itemsize)
