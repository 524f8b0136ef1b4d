"""The container of an archive: a versioned JSON header, and the arrays that it names."""

import json
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from dualcat.arrays import Array
from dualcat.errors import ModelError
from dualcat.writing import whole_file

FORMAT, VERSION = "dualcat", 1
BYTES_ALWAYS_UNPACKED = 2**28
MAX_EXPANSION = 50

Unpacker = Callable[[str, type], Array]
"""Returns an array by name, if it converts to the given type without loss."""


class Packer:
    """The arrays of an archive that is being written."""

    def __init__(self) -> None:
        self._arrays: dict[str, Array] = {}
        self._names: dict[str, str] = {}

    def add(self, name: str, array: Array) -> str:
        """Return the name that `array` is stored under, which views of one memory share."""
        stored = self._names.setdefault(str(array.__array_interface__), name)
        self._arrays[stored] = array
        return stored

    def write(self, path: Path, content: dict[str, Any]) -> None:
        """Write the arrays, under a header that holds `content`."""
        header = json.dumps({"format": FORMAT, "version": VERSION, **content}).encode()
        members: dict[str, Any] = {"header": np.frombuffer(header, np.uint8), **self._arrays}
        with whole_file(path) as draft, draft.open("wb") as file:
            np.savez(file, **members)


@contextmanager
def unpacked(path: Path) -> Iterator[tuple[dict[str, Any], Unpacker]]:
    """Yield an archive's header and arrays. Whatever they fail to be is reported as damage."""
    with path.open("rb") as file:
        try:
            _check_members(zipfile.ZipFile(file), path.stat().st_size)
            file.seek(0)
            with np.load(file, allow_pickle=False) as members:

                def arrays(name: str, dtype: type) -> Array:
                    return members[name].astype(dtype, casting="safe", copy=False)

                header = json.loads(arrays("header", np.uint8).tobytes())
                _check_version(header)
                yield header, arrays
        except ModelError as error:
            raise ModelError(f"{path}: {error}") from None
        except (zipfile.BadZipFile, zlib.error, EOFError, OSError) as error:
            raise ModelError(f"{path} is truncated, damaged or not an archive: {error}") from None
        except MemoryError as error:
            raise ModelError(f"{path} is damaged, or too large for the memory: {error}") from None
        except (
            AttributeError,
            LookupError,
            TypeError,
            ValueError,
            OverflowError,
            RuntimeError,
        ) as error:
            raise ModelError(f"{path} is damaged: {type(error).__name__}: {error}") from None


def _check_members(members: zipfile.ZipFile, size: int) -> None:
    if "header.npy" not in members.namelist():
        raise ModelError(
            "dualcat.save did not write this; for arrays of your own, use numpy.load and "
            "dualcat.MDP"
        )
    total = sum(entry.file_size for entry in members.infolist())
    if total > max(BYTES_ALWAYS_UNPACKED, MAX_EXPANSION * size):
        raise ModelError(
            f"it would unpack to {total:,} bytes, and the limit is {MAX_EXPANSION} times its size; "
            "store it without compression"
        )


def _check_version(header: dict[str, Any]) -> None:
    if header["format"] != FORMAT:
        raise ModelError(f"its format is {header['format']!r}, not {FORMAT!r}")
    if header["version"] > VERSION:
        raise ModelError(
            f"its format, version {header['version']}, is newer than this dualcat reads "
            f"({VERSION}); upgrade dualcat"
        )
