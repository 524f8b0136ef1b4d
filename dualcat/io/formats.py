"""The kinds of file that hold a table. A new kind needs a reader, and a line in `FORMATS`."""

import bz2
import gzip
import lzma
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from dualcat.errors import ModelError
from dualcat.io.tables.compression import open_tar, open_zip, open_zstandard
from dualcat.io.tables.delimited import read_csv
from dualcat.io.tables.header import IDS, MAX_TITLE_LINES, known_names
from dualcat.io.tables.numerals import MARKS
from dualcat.io.tables.sheet import Sheet, TypedSheet

ENCODING = "utf-8-sig"


class Format(NamedTuple):
    """A reader, which takes the path, encoding and decimal mark, and the package that it needs."""

    read: Callable[[Path, str, str | None], Sheet]
    package: str = "pandas"


def read_workbook(path: Path, encoding: str, mark: str | None) -> Sheet:
    """Return the rows below the header, on the one worksheet that has a table."""
    tables = {}
    for title, cells in pd.read_excel(
        path, None, header=None, dtype=object, na_filter=False
    ).items():
        if not cells.empty:
            top = cells[:MAX_TITLE_LINES].astype(str).to_numpy().tolist()
            header = max(top, key=known_names)
            tables[title] = header, cells.rename(lambda row: row + 1)[top.index(header) + 1 :]
    if not tables:
        raise ModelError(f"{path} is empty")
    titles = sorted(tables, key=lambda title: -known_names(tables[title][0]))
    if len(titles) > 1 and known_names(tables[titles[1]][0]) >= len(IDS):
        raise ModelError(
            f"{path}: the sheets {titles[0]!r} and {titles[1]!r} both hold a table; keep one, or "
            "load pandas.read_excel(path, sheet_name=...)"
        )
    header, rows = tables[titles[0]]
    return TypedSheet(rows, header, f"{path}, sheet {titles[0]!r}", mark)


def read_parquet(path: Path, encoding: str, mark: str | None) -> Sheet:
    """Return the rows of a Parquet file, whose cells keep their types."""
    return Sheet.of_frame(pd.read_parquet(path), str(path), mark)


CSV, PARQUET = Format(read_csv), Format(read_parquet, "pyarrow")
FORMATS = {
    **dict.fromkeys(
        [".tar", ".tar.gz", ".tar.bz2", ".tar.xz"], Format(partial(read_csv, opener=open_tar))
    ),
    ".gz": Format(partial(read_csv, opener=gzip.open)),
    ".bz2": Format(partial(read_csv, opener=bz2.open)),
    ".xz": Format(partial(read_csv, opener=lzma.open)),
    ".zip": Format(partial(read_csv, opener=open_zip)),
    ".zst": Format(partial(read_csv, opener=open_zstandard), "zstandard"),
    ".xlsx": Format(read_workbook, "openpyxl"),
    ".xlsm": Format(read_workbook, "openpyxl"),
    ".xls": Format(read_workbook, "xlrd"),
    ".ods": Format(read_workbook, "odfpy"),
    ".parquet": PARQUET,
    ".parquet.gzip": PARQUET,
    ".pq": PARQUET,
}
"""Any other file is plain CSV."""


def read_sheet(source: Any, encoding: str, decimal: str | None) -> Sheet:
    """Return the rows of a file or a DataFrame."""
    if decimal not in (None, *MARKS):
        raise ModelError(f"decimal must be '.' or ',', not {decimal!r}")
    if isinstance(source, pd.DataFrame):
        return Sheet.of_frame(source, "the DataFrame", decimal)
    if not isinstance(source, str | os.PathLike):
        raise ModelError(f"a table must be a path or a DataFrame, not {type(source).__name__}")
    path = Path(source).expanduser()
    kind = next((FORMATS[end] for end in FORMATS if path.name.lower().endswith(end)), CSV)
    try:
        return kind.read(path, encoding, decimal)
    except (ModelError, FileNotFoundError, PermissionError, MemoryError):
        raise
    except ImportError as error:
        raise ModelError(f"to read {path}, run: pip install --upgrade {kind.package}") from error
    except Exception as error:
        # Each library has exceptions of its own for a damaged file.
        raise ModelError(f"{path} cannot be read: {error}") from error
