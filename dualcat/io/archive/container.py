"""The container of an archive: a versioned JSON header, and the arrays that it names."""

import json
import os
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from dualcat.arrays import Array
from dualcat.errors import ModelError
from dualcat.io.writing import whole_file

FORMAT, VERSION = "dualcat", 1
BYTES_ALWAYS_UNPACKED = 2**28
MAX_EXPANSION = 50


def is_archive(source: object) -> bool:
    """Say whether `source` is the path of an archive."""
    return isinstance(source, str | os.PathLike) and Path(source).suffix.lower() == ".npz"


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


class Unpacker:
    """The arrays of an archive that is being read."""

    def __init__(self, members: zipfile.ZipFile) -> None:
        self._members = members

    def array(self, name: str, dtype: type) -> Array:
        """Return an array, which must convert to `dtype` without loss."""
        entry = self._members.getinfo(f"{name}.npy")
        with self._members.open(entry) as member:
            np.lib.format.read_magic(member)
            shape, _, stored = np.lib.format.read_array_header_1_0(member)
            if np.prod(shape, dtype=float) * stored.itemsize > entry.file_size:
                raise ValueError(f"{name} is shorter than its shape {shape}")
            member.seek(0)
            array = np.lib.format.read_array(member, allow_pickle=False)
        return array.astype(dtype, casting="safe", copy=False)


@contextmanager
def unpacked(path: Path) -> Iterator[tuple[dict[str, Any], Unpacker]]:
    """Yield an archive's header and arrays. Whatever they fail to be is reported as damage."""
    with path.open("rb") as file:
        try:
            with zipfile.ZipFile(file) as members:
                _check_members(members, path.stat().st_size)
                arrays = Unpacker(members)
                header = json.loads(arrays.array("header", np.uint8).tobytes())
                _check_version(header)
                yield header, arrays
        except ModelError as error:
            raise ModelError(f"{path}: {error}") from None
        except (zipfile.BadZipFile, zlib.error, EOFError, OSError) as error:
            raise ModelError(f"{path} is truncated, damaged or not an archive: {error}") from None
        except (LookupError, TypeError, ValueError, OverflowError, RuntimeError) as error:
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
