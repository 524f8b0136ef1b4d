"""A CSV file as a `Sheet`, however a spreadsheet saved it or a person typed it."""

import csv
import io
import re
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dualcat.errors import ModelError
from dualcat.io.tables.compression import Opener, unpacked
from dualcat.io.tables.header import EPISODE, IDS, find_header, key_of
from dualcat.io.tables.numerals import evident_mark
from dualcat.io.tables.sheet import Sheet, TypedSheet, is_empty

SAMPLE_CHARACTERS = 100_000
LARGE_BYTES = 2_000_000
"""In a larger file, ids are read as integers where that changes none, since text is far slower."""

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
        # Empty lines at the end would turn every column of integers into floats.
        text = content.decode(encoding).rstrip("\r\n")
    except UnicodeError:
        raise ModelError(
            f"{path} is not {encoding.removesuffix('-sig')} text; save it as CSV UTF-8, or name "
            "its encoding with encoding= (--encoding)"
        ) from None
    if not text or text.isspace():
        raise ModelError(f"{path} is empty")
    del content
    return _sheet(text.replace("\r\n", "\n").replace("\r", "\n"), str(path), mark)


def _sheet(text: str, source: str, mark: str | None) -> Sheet:
    """Learn the file's layout from its first lines, and let pandas parse the rest."""
    lines = io.StringIO(text[: text.find("\n", SAMPLE_CHARACTERS) + 1 or None]).readlines()
    names, separator, skipped = find_header(lines)
    sample = list(csv.reader(lines[skipped:], delimiter=separator, skipinitialspace=True))

    def cells(*places: int) -> Iterator[str]:
        return (row[p] if p < len(row) else "" for row in sample for p in places)

    keys = dict(enumerate(map(key_of, names)))
    mark = mark or evident_mark(cells(*(p for p in keys if keys[p] in ("probability", "reward"))))
    ids = {p for p, key in keys.items() if key in map(key_of, IDS) or EPISODE.fullmatch(key)}
    integers = {p for p in ids if len(text) > LARGE_BYTES and all(map(INTEGER.fullmatch, cells(p)))}
    body = text[sum(map(len, lines[:skipped])) :].encode()
    if integers and _has_padded_integer(body, "," if mark == "," != separator else "."):
        integers = set()
    # Where commas do not separate the cells, 1.234 may be a thousand and more.
    texts = set(keys) if mark is None and separator != "," else ids
    # pandas can drop a row's surplus cells in silence, so a spare column catches them.
    width = max(map(len, [names, *sample])) + 1
    parse = partial(
        _parse, body, source, skipped, sep=separator, decimal=mark or ".", names=range(width)
    )
    frame = parse(dtype=dict.fromkeys(texts - integers, object))
    # An id further down, such as 1.50 or a word, must stay as it was typed.
    if mixed := sorted(p for p in integers if frame[p].dtype.kind != "i"):
        frame[mixed] = parse(dtype=dict.fromkeys(mixed, object))[mixed]
    frame.index += skipped + 1
    sheet = CsvSheet(frame, names, source, mark)
    for place in range(max((p + 1 for p, name in enumerate(names) if name), default=0), width):
        if not (empty := is_empty(sheet.frame[place])).all():
            raise sheet.error(empty.argmin(), SURPLUS)
    return sheet


def _has_padded_integer(body: bytes, mark: str) -> bool:
    """Say whether any cell may be like 007, +7 or -0, which an integer would not give back."""
    # Each pattern begins with a plain character, which makes the search several times faster.
    zero = rf"0(?<![\w:/{mark}]0)(?<!\w[-+]0)(?:\d|(?<=-0)(?![{mark}]))"
    return any(re.search(pattern.encode(), body) for pattern in (zero, r"\+(?<!\w\+)\d"))


def _parse(body: bytes, source: str, skipped: int, **options: Any) -> pd.DataFrame:
    """Return a row for each line, and name the line of any fault."""
    try:
        with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
            return pd.read_csv(
                io.BytesIO(body),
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
