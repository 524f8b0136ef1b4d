"""What every report that `dualcat compare` prints shares, and how figures are saved."""

from __future__ import annotations

import os
from abc import abstractmethod
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from dualcat.display import Displayable
from dualcat.io.tables.cells import write_csv
from dualcat.writing import strict_json, whole_file, write_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Report(Displayable):
    """A problem file's results as text, JSON, LaTeX and files. `print` it for the text."""

    @abstractmethod
    def text(self) -> str:
        """Return the report that `dualcat compare` prints."""

    @abstractmethod
    def document(self) -> dict[str, Any]:
        """Return what `dualcat compare --json` prints."""

    def latex(self) -> str:
        """Return a booktabs `tabular` for each test task, and for any mean of them."""
        return "\n\\bigskip\n".join(self._tabulars())

    @abstractmethod
    def _tabulars(self) -> list[str]:
        """Return the LaTeX of each table."""

    @abstractmethod
    def _figures(self) -> Iterator[tuple[str, Figure]]:
        """Yield each figure with the name of its file, less the suffix."""

    def _tables(self) -> dict[str, pd.DataFrame]:
        return {"comparison": self.to_frame()}

    def write(self, directory: str | os.PathLike[str]) -> list[Path]:
        """Write the tables and figures into `directory`, and return their paths."""
        paths = []
        for name, table in self._tables().items():
            paths.append(Path(directory, f"{name}.csv"))
            write_csv(paths[-1], table.reset_index())
        for suffix, text in (
            ("tex", self.latex()),
            ("json", strict_json(self.document()) + "\n"),
            ("txt", self.text() + "\n"),
        ):
            paths.append(write_text(Path(directory, f"comparison.{suffix}"), text))
        return paths + save_figures(directory, self._figures())

    def __str__(self) -> str:
        return self.text()


def save_figures(
    directory: str | os.PathLike[str], figures: Iterable[tuple[str, Figure]], dpi: int = 150
) -> list[Path]:
    """Write named figures into `directory` as PNG files, and return their paths."""
    paths = []
    for name, figure in figures:
        paths.append(Path(directory, f"{name}.png"))
        with whole_file(paths[-1]) as draft:
            figure.savefig(draft, dpi=dpi)
    return paths
