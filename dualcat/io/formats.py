"""The kinds of file that dualcat reads. A new kind needs a reader, and a line in `FORMATS`."""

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
from dualcat.io.archive.records import read_archive
from dualcat.io.checkers.reading import LANGUAGES, OPTIONS, read_model
from dualcat.io.tables.compression import open_tar, open_zip, open_zstandard
from dualcat.io.tables.delimited import read_csv
from dualcat.io.tables.header import IDS, MAX_TITLE_LINES, known_names
from dualcat.io.tables.numerals import MARKS
from dualcat.io.tables.sheet import Sheet, TypedSheet


class Format(NamedTuple):
    """How to read one kind of file.

    Attributes:
        read: For a table, `read(path, encoding, mark)` returns its `Sheet`. For any other file,
            `read(path, discount, start, **options)` returns its model.
        package: What to install if the reader cannot import it.
        is_table: Whether the file holds rows, of transitions or of a log.
        has_discount: Whether the file holds a discount, so that the user need give none.
        has_names: Whether the model comes as a `NamedModel`, with sets and rewards by name.
        options: The keywords that a model's reader takes.
    """

    read: Callable[..., Any]
    package: str = "pandas"
    is_table: bool = True
    has_discount: bool = False
    has_names: bool = False
    options: tuple[str, ...] = ()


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
    ".npz": Format(read_archive, is_table=False, has_discount=True),
    **{
        suffix: Format(
            partial(read_model, language), is_table=False, has_names=True, options=OPTIONS
        )
        for suffix, language in LANGUAGES.items()
    },
    ".csv": CSV,
    ".tsv": CSV,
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
"""The first suffix that fits counts. Any other file is plain CSV."""


def format_of(source: Any) -> Format:
    """Return the format that a path's suffix names; a DataFrame counts as a table."""
    name = os.fspath(source).lower() if isinstance(source, str | os.PathLike) else ""
    return next((kind for suffix, kind in FORMATS.items() if name.endswith(suffix)), CSV)


def read_sheet(source: Any, encoding: str, decimal: str | None) -> Sheet:
    """Return the rows of a file or a DataFrame."""
    if decimal not in (None, *MARKS):
        raise ModelError(f"decimal must be '.' or ',', not {decimal!r}")
    if isinstance(source, pd.DataFrame):
        return Sheet.of_frame(source, "the DataFrame", decimal)
    if not isinstance(source, str | os.PathLike):
        raise ModelError(f"a table must be a path or a DataFrame, not {type(source).__name__}")
    if not format_of(source).is_table:
        raise ModelError(f"{source} is no table or log; open it with dualcat.load")
    return read_file(source, encoding, decimal)


def read_file(source: Any, *arguments: Any, **options: Any) -> Any:
    """Call the reader of a file's format, and name the file if that fails."""
    path, kind = Path(source).expanduser(), format_of(source)
    try:
        return kind.read(path, *arguments, **options)
    except (ModelError, FileNotFoundError, PermissionError, MemoryError):
        raise
    except ImportError as error:
        raise ModelError(f"to read {path}, run: pip install --upgrade {kind.package}") from error
    except Exception as error:
        # Each library has exceptions of its own for a damaged file.
        raise ModelError(f"{path} cannot be read: {error}") from error
