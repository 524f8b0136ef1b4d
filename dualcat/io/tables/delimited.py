"""A CSV file as a `Sheet`, however a spreadsheet saved it or a person typed it."""

import codecs
import csv
import io
import re
import warnings
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dualcat.arrays import Array
from dualcat.errors import ModelError
from dualcat.io.tables.compression import Opener, unpacked
from dualcat.io.tables.header import EPISODE, IDS, find_header, key_of
from dualcat.io.tables.numerals import evident_mark
from dualcat.io.tables.sheet import Sheet, TypedSheet, blank_rows, is_empty

ENCODING = "utf-8-sig"
SAMPLE_CHARACTERS = 100_000
LARGE_BYTES = 2_000_000
"""In a larger file, ids are read as integers where that changes none, since text is far slower."""

MOST_PADDED = 100
"""How many cells like 007 are traced to their columns, before all ids are read as text."""

BLOCK_BYTES = 2**17
INTEGER = re.compile(r"0|-?[1-9][0-9]*")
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


def read_csv(path: Path, encoding: str, mark: str | None, opener: Opener | None = None) -> Sheet:
    """Return the rows of a CSV file, which `opener` decompresses."""
    content = unpacked(path, opener) if opener else path.read_bytes()
    try:
        # Each copy of a large file is costly, so UTF-8 goes to pandas as it is.
        if encoding != ENCODING:
            content = content.decode(encoding).encode()
        content = content.removeprefix(codecs.BOM_UTF8)
        if not content or content.isspace():
            raise ModelError(f"{path} is empty")
        # Empty lines at the end would turn every column of integers into floats.
        if content.endswith((b"\n\n", b"\n\r\n")):
            content = content.rstrip(b"\r\n")
        return _sheet(content, str(path), mark)
    except UnicodeError:
        raise ModelError(
            f"{path} is not {encoding.removesuffix('-sig')} text; save it as CSV UTF-8, or name "
            "its encoding with encoding= (--encoding)"
        ) from None


def _sheet(content: bytes, source: str, mark: str | None) -> Sheet:
    """Learn the layout of UTF-8 text from its first lines, and let pandas parse the rest."""
    lines = io.TextIOWrapper(io.BytesIO(content), "utf-8", newline="").readlines(SAMPLE_CHARACTERS)
    names, separator, skipped = find_header(lines)
    sample = list(csv.reader(lines[skipped:], delimiter=separator, skipinitialspace=True))

    def cells(*places: int) -> Iterator[str]:
        return (row[p] if p < len(row) else "" for row in sample for p in places)

    keys = dict(enumerate(map(key_of, names)))
    mark = mark or evident_mark(cells(*(p for p in keys if keys[p] in ("probability", "reward"))))
    ids = {p for p, key in keys.items() if key in map(key_of, IDS) or EPISODE.fullmatch(key)}
    integers = {
        p for p in ids if len(content) > LARGE_BYTES and all(map(INTEGER.fullmatch, cells(p)))
    }
    offset = len("".join(lines[:skipped]).encode())
    if integers:
        point = "," if mark == "," != separator else "."
        integers -= _padded_columns(content, offset, separator, point, integers)
    # Where commas do not separate the cells, 1.234 may mean 1234, so numbers stay as text until
    # the decimal mark is known.
    texts = set(keys) if mark is None and separator != "," else ids
    # pandas can drop a row's surplus cells in silence, so a spare column catches them.
    width = max(map(len, [names, *sample])) + 1
    parse = partial(
        _parse,
        content,
        offset,
        source,
        skipped,
        sep=separator,
        decimal=mark or ".",
        names=range(width),
    )
    # pandas reads words faster if it finds their type itself.
    words = {p for p in ids if len(content) > LARGE_BYTES and all(map(str.isidentifier, cells(p)))}
    frame = parse(dtype=dict.fromkeys(texts - integers - words, str))
    # Empty rows turn integers into floats, and a second pass without them is quicker than text.
    floats = [p for p in sorted(integers) if frame[p].dtype.kind == "f"]
    if floats and (blank := blank_rows(frame)).any() and not _has_lone_return(content):
        again = parse(skiprows=np.flatnonzero(blank), usecols=floats, names=range(floats[-1] + 1))
        columns = {p: again[p].array if p in floats else frame[p].array[~blank] for p in frame}
        frame = pd.DataFrame(columns, index=np.flatnonzero(~blank), copy=False)
    # The first lines can mislead: a later id such as 1.50 must stay as it was typed, so its
    # column is read again as text.
    mixed = [p for p in integers if frame[p].dtype.kind != "i"]
    mixed += [p for p in words if pd.api.types.infer_dtype(frame[p]) != "string"]
    if mixed:
        frame[mixed] = parse(dtype=dict.fromkeys(mixed, str)).loc[frame.index, mixed]
    frame.index += skipped + 1
    sheet = CsvSheet(frame, names, source, mark)
    for place in range(max((p + 1 for p, name in enumerate(names) if name), default=0), width):
        if not (empty := is_empty(sheet.frame[place])).all():
            raise sheet.error(empty.argmin(), SURPLUS)
    return sheet


def _has_lone_return(content: bytes) -> bool:
    """Say whether a line ends in a carriage return alone, after which pandas skips wrong rows."""
    return b"\r" in content and content.count(b"\r") > content.count(b"\r\n")


def _padded_columns(
    content: bytes, offset: int, separator: str, mark: str, places: set[int]
) -> set[int]:
    """Return the columns that may hold a padded integer, or all `places` if that is unclear."""
    text = np.frombuffer(content, np.uint8)[offset - 1 :]
    found = list(islice(_padded_integers(text, separator, mark), MOST_PADDED))
    # Separators count the cells only where none is quoted or repeated.
    if len(found) == MOST_PADDED or (found and (separator == " " or b'"' in content)):
        return places
    columns = set()
    for end in (offset + place for place in found):
        newline = content.rfind(b"\n", 0, end) + 1
        first = max(newline, content.rfind(b"\r", newline, end))
        columns.add(content.count(separator.encode(), first, end))
    return columns


def _padded_integers(text: Array, separator: str, mark: str) -> Iterator[int]:
    """Yield the place before each cell like 007, +7 or -0, which an integer would not give back."""
    is_edge = np.isin(np.arange(256), list(f'{separator} \t\r\n"'.encode()))
    # Blocks that fit the processor's cache are far quicker than a regular expression.
    for first in range(0, len(text), BLOCK_BYTES):
        block = text[first : first + BLOCK_BYTES + 3]
        if len(block) < BLOCK_BYTES + 3:
            block = np.append(block, np.uint8(ord("\n")))
        before, one, two, three = block[:-3], block[1:-2], block[2:-1], block[3:]
        is_padded = ((one == ord("0")) | (one == ord("+"))) & (two - ord("0") < 10)
        is_padded |= (one == ord("-")) & (two == ord("0")) & (three != ord(mark))
        places = np.flatnonzero(is_padded)
        yield from (first + places[is_edge[before[places]]]).tolist()


def _parse(content: bytes, offset: int, source: str, skipped: int, **options: Any) -> pd.DataFrame:
    """Return a row for each line from byte `offset` on, and name the line of any fault."""
    (body := io.BytesIO(content)).seek(offset)
    try:
        with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
            return pd.read_csv(
                body,
                index_col=False,
                keep_default_na=False,
                na_values=[""],
                skipinitialspace=True,
                skip_blank_lines=False,
                **options,
                **EXACT,
            )
    except pd.errors.ParserError as error:
        if found := re.search(r"fields in line (\d+)", str(error)):
            raise ModelError(f"{source}, line {skipped + int(found[1])}: {SURPLUS}") from None
        if found := re.search(r"inside string starting at row (\d+)", str(error)):
            line = skipped + int(found[1]) + 1
            raise ModelError(f"{source}, line {line}: a quotation mark is never closed") from None
        raise
