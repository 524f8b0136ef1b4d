"""The finished seeds of a study, in the directory from which it resumes."""

import json
import os
import uuid
import warnings
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dualcat.errors import ModelError
from dualcat.theory.sweeps.fingerprint import describe
from dualcat.writing import write_text

NOTES = ("sources", "chances")
"""The `attrs` of a seed's table: which rows are sources, and which limits are chances."""


class SavedSeeds:
    """A folder for each version of a study's code, so that versions neither mix nor overwrite."""

    def __init__(self, directory: str | os.PathLike[str], code: object) -> None:
        self._digest, self.is_complete = describe(code)
        self._folder = Path(directory, "seeds", (self._digest or uuid.uuid4().hex)[:16])
        if self._digest is None:
            warnings.warn(
                "this study refers to an object that cannot be fingerprinted, so it will not "
                "resume; build such objects inside draw or the method",
                stacklevel=3,
            )
        elif not self._folder.exists() and any(self._folder.parent.glob("*/*.json")):
            warnings.warn(
                f"the study or dualcat has changed since {directory} was written, so every seed is "
                "run again; the earlier seeds stay in its folder 'seeds'",
                stacklevel=3,
            )
        self._folder.mkdir(parents=True, exist_ok=True)

    def finished(
        self, seeds: Iterable[int], run: Callable[[int], Any], inputs: Callable[[int], str | None]
    ) -> dict[int, pd.DataFrame]:
        """Return the saved tables that still stand.

        If the code may have changed unseen, as when it reads a file, a seed stands only if the
        digest of its `inputs` is as it was. And `run` repeats one, to check the methods.
        """
        tables = {}
        for seed in seeds:
            # A missing or damaged seed is simply run again.
            with suppress(FileNotFoundError, ValueError, LookupError, TypeError):
                saved = json.loads(self._path(seed).read_text(encoding="utf-8"))
                table = pd.DataFrame(**saved["table"]).rename_axis("method")
                table.attrs.update({name: tuple(saved[name]) for name in NOTES})
                if self.is_complete or saved["inputs"] == inputs(seed) is not None:
                    tables[seed] = table
        if tables and not self.is_complete:
            seed = next(iter(tables))
            if not _agree(tables[seed], run(seed)):
                raise ModelError(
                    f"seed {seed} no longer gives the numbers in {self._folder}. If a file or a "
                    "package that the study uses has changed, choose another directory; if a "
                    "method is random, seed it"
                )
        return tables

    def save(self, seed: int, table: pd.DataFrame) -> None:
        """Keep one seed's table, with every digit and any infinity."""
        write_text(self._path(seed), json.dumps({"table": table.to_dict("split"), **table.attrs}))

    def _path(self, seed: int) -> Path:
        return self._folder / f"{seed}.json"


def _agree(old: pd.DataFrame, new: pd.DataFrame) -> bool:
    """Compare two runs apart from their times, allowing for another machine's rounding."""
    if not (old.index.equals(new.index) and old.columns.equals(new.columns)):
        return False
    before, after = (table.drop(columns="seconds").to_numpy(float) for table in (old, new))
    size = np.abs(old.loc["oracle", ["expected_return", "caution"]].to_numpy(float)).sum()
    return np.allclose(before, after, rtol=1e-6, atol=1e-6 * min(size, 1), equal_nan=True)
