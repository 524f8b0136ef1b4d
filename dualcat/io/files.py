"""Loading and saving, in the format that a path's suffix names."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import pandas as pd

from dualcat.errors import ModelError
from dualcat.io.archive.container import is_archive
from dualcat.io.archive.records import read_archive, write_archive
from dualcat.io.formats import ENCODING, read_sheet
from dualcat.io.tables.assembly import start_over
from dualcat.io.tables.transitions import Table, read_table, table_of
from dualcat.io.writing import whole_file
from dualcat.model.mdp import MDP

if TYPE_CHECKING:
    from dualcat.transfer.library import Library

PathOrFrame: TypeAlias = str | os.PathLike[str] | pd.DataFrame


def load(
    source: PathOrFrame, discount: float | None = None, *, start: Any = None, **options: Any
) -> Any:
    """Return the `MDP` in a transition table, or the `MDP` or `Library` in an `.npz` archive.

    Args:
        source: The path of an archive or a table, or a DataFrame.
        discount: γ. A table needs it; for an archived model it replaces the saved one.
        start: A distribution `(S,)`, or probabilities by label, in place of the file's.
        **options: For a table, those of `load_table`.
    """
    if not is_archive(source):
        return load_table(source, discount, start=start, **options).mdp
    if options:
        raise ModelError(f"{source} is an archive, but {', '.join(options)} is for tables")
    saved = read_archive(Path(source))
    if discount is None and start is None:
        return saved
    if not isinstance(saved, MDP):
        raise ModelError(f"{source} holds a library, whose discount and start cannot be replaced")
    saved = saved if discount is None else saved.with_discount(discount)
    return saved if start is None else saved.with_start(start_over(saved.states, start))


def load_table(
    source: PathOrFrame,
    discount: float | None,
    *,
    start: Any = None,
    renormalise: bool = False,
    encoding: str = ENCODING,
    decimal: str | None = None,
) -> Table:
    """Return a transition table's model, with its further columns.

    Args:
        source: A CSV file (compressed or not), a workbook, a Parquet file or a DataFrame, with the
            columns `state`, `action`, `next_state`, `probability` and `reward`, or CRAAM's.
        discount: γ.
        start: A distribution `(S,)`, or probabilities by label. By default it is the column
            `start_probability`, and uniform where there is none.
        renormalise: Divide each pair's probabilities by their sum.
        encoding: The file's encoding.
        decimal: The decimal mark, for a table that leaves it in doubt.
    """
    if is_archive(source):
        raise ModelError(f"{source} is an archive, which has no columns; open it with dualcat.load")
    if discount is None:
        raise ModelError("a table holds no discount; pass one, such as discount=0.95")
    return read_table(read_sheet(source, encoding, decimal), discount, start, renormalise)


def save(path: str | os.PathLike[str], saved: MDP | Library) -> None:
    """Write a model or a library to an `.npz` archive, or a model to a `.csv` table.

    The file appears whole or not at all. An archive holds everything. A table holds all of a model
    but its discount, which `load` then asks for, and the outcomes of its forbidden actions.
    """
    if not isinstance(path, str | os.PathLike):
        raise ModelError(f"save takes the path first, not {type(path).__name__}")
    if is_archive(path):
        write_archive(Path(path), saved)
    elif Path(path).suffix.lower() != ".csv":
        raise ModelError(f"{path} must end in .npz, for an archive, or .csv, for a table")
    elif not isinstance(saved, MDP):
        raise ModelError(f"CSV holds only an MDP, not a {type(saved).__name__}; save to .npz")
    else:
        table = table_of(saved)
        with whole_file(path) as draft:
            table.to_csv(draft, index=False)
