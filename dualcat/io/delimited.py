"""A CSV file as a `Sheet`, however a spreadsheet saved it or a person typed it."""

import csv
import io
import re
import warnings
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pandas as pd
from pandas.io.common import get_handle

from dualcat.errors import ModelError
from dualcat.io.header import EPISODE, IDS, Header, find_header, key_of
from dualcat.io.numerals import evident_mark
from dualcat.io.sheet import Sheet, TypedSheet, is_empty

SAMPLE_CHARACTERS = 100_000
LARGE_BYTES = 2_000_000
"""In a larger file, pandas finds the type of a column of ids whose first cells are plain."""

BYTES_ALWAYS_ALLOWED, MOST_EXPANSION = 500_000_000, 100
PLAIN_ID = re.compile(r"0|-?[1-9][0-9]{0,14}|(?!true|false|inf)[^\d+.,-].*", re.IGNORECASE)
SURPLUS = "the row has more cells than the header; put a cell that holds the separator in quotes"

# Before version 3.1, pandas misses the nearest double unless asked; since then, asking warns.
EXACT = {"float_precision": "round_trip"} if np.lib.NumpyVersion(pd.__version__) < "3.1.0" else {}


class CsvSheet(TypedSheet):
    """The rows below a CSV file's header, indexed by line as if no cell spanned several."""

    def place(self, row: int | np.integer) -> str:
        """Name the line on which a row begins."""
        above = self.frame[:row].select_dtypes(exclude="number").to_numpy().ravel()
        breaks = sum(cell.count("\n") for cell in above if isinstance(cell, str))
        return f"line {self.frame.index[row] + breaks}"


def read_csv(path: Path, encoding: str, mark: str | None) -> Sheet:
    """Return the rows of a CSV file, which may be compressed."""
    content = _unpacked(path)
    is_large = content.getbuffer().nbytes > LARGE_BYTES
    try:
        with io.TextIOWrapper(content, encoding) as text:
            return _parsed(text, str(path), mark, is_large)
    except UnicodeError:
        raise ModelError(
            f"{path} is not {encoding.removesuffix('-sig')} text; save it as CSV UTF-8, or name "
            "its encoding with encoding= (--encoding)"
        ) from None


def _unpacked(path: Path) -> io.BytesIO:
    """Return a file's bytes, unless it unpacks to far more than any table would."""
    limit = max(BYTES_ALWAYS_ALLOWED, MOST_EXPANSION * path.stat().st_size)
    content = io.BytesIO()
    with get_handle(path, "rb", compression="infer", is_text=False) as file:
        while content.write(file.handle.read(LARGE_BYTES)):
            if content.tell() > limit:
                raise ModelError(f"{path} unpacks to over {limit:,} bytes; unpack it yourself")
    content.seek(0)
    return content


def _parsed(text: TextIO, source: str, mark: str | None, is_large: bool) -> Sheet:
    """Learn the file's layout from its first lines, and let pandas parse the rest."""
    lines = text.readlines(SAMPLE_CHARACTERS)
    if not any(map(str.strip, lines)):
        raise ModelError(f"{source} is empty")
    names, separator, skipped = header = find_header(lines)
    sample = list(csv.reader(lines[skipped:], delimiter=separator, skipinitialspace=True))
    numeric = [p for p, name in enumerate(names) if key_of(name) in ("probability", "reward")]
    mark = mark or evident_mark(row[p] for row in sample for p in numeric if p < len(row))
    # pandas can drop a row's surplus cells in silence, so a spare column catches them.
    width = max(map(len, [names, *sample])) + 1
    text.seek(0)
    for _ in range(skipped):
        text.readline()
    try:
        with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
            frame = pd.read_csv(
                text,
                sep=separator,
                decimal=mark or ".",
                names=range(width),
                index_col=False,
                dtype=_text_columns(header, sample, mark, is_large),
                keep_default_na=False,
                na_values=[""],
                skipinitialspace=True,
                skip_blank_lines=False,
                **EXACT,
            )
    except pd.errors.ParserError as error:
        if found := re.search(r"fields in line (\d+)", str(error)):
            raise ModelError(f"{source}, line {skipped + int(found[1])}: {SURPLUS}") from None
        if found := re.search(r"inside string starting at row (\d+)", str(error)):
            line = skipped + int(found[1]) + 1
            raise ModelError(f"{source}, line {line}: a quotation mark is never closed") from None
        raise
    frame.index += skipped + 1
    sheet = CsvSheet(frame, names, source, mark)
    for place in range(max((p + 1 for p, name in enumerate(names) if name), default=0), width):
        if not (empty := is_empty(sheet.frame[place])).all():
            raise sheet.error(empty.argmin(), SURPLUS)
    return sheet


def _text_columns(
    header: Header, sample: list[list[str]], mark: str | None, is_large: bool
) -> dict[int, Any]:
    """Return the types of the columns that must stay as they were typed."""
    dtypes: dict[int, Any] = {}
    for place, key in enumerate(map(key_of, header.names)):
        if key in map(key_of, IDS) or EPISODE.fullmatch(key):
            # As a number 007 would be 7, but asking for text makes pandas several times slower.
            cells = (row[place] for row in sample if place < len(row) and row[place])
            if not (is_large and all(map(PLAIN_ID.fullmatch, cells))):
                dtypes[place] = str
        elif mark is None and header.separator != ",":
            # Where commas do not separate the cells, 1.234 may be a thousand and more.
            dtypes[place] = str
    return dtypes
