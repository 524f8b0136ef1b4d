"""The arrays in a UMB archive, which is a tar file that is read in memory."""

import gzip
import io
import lzma
import tarfile
import zlib
from functools import partial
from pathlib import Path
from posixpath import normpath

import numpy as np

from dualcat.arrays import Array
from dualcat.errors import ModelError
from dualcat.io.checkers.index import Type
from dualcat.io.tables.compression import Opener, unpacked

OPENERS: dict[bytes, Opener] = {b"\x1f\x8b": gzip.open, b"\xfd7": lzma.open}
"""The format gives compressed and plain archives one suffix, so their first bytes decide."""


class Members:
    """The files of an archive. As the format prescribes, an array that is absent is all zero."""

    def __init__(self, path: Path) -> None:
        with path.open("rb") as file:
            opener = OPENERS.get(file.read(2), partial(open, mode="rb"))
        try:
            content = unpacked(path, opener)
            with tarfile.open(fileobj=io.BytesIO(content), mode="r:") as packed:
                entries, end = packed.getmembers(), packed.offset
            # A file that is cut between two members would otherwise just seem to have fewer.
            if content[end : end + tarfile.BLOCKSIZE] != bytes(tarfile.BLOCKSIZE):
                raise EOFError("its end is missing")
        except (tarfile.TarError, EOFError, zlib.error, lzma.LZMAError, gzip.BadGzipFile) as error:
            raise ModelError(f"it is truncated, damaged or not a UMB archive: {error}") from None
        if odd := [e.name for e in entries if e.issparse() or not (e.isfile() or e.isdir())]:
            raise ModelError(f"its member {odd[0]} is not a plain file; export the model again")
        view = memoryview(content)
        self._files = {
            normpath(entry.name).lstrip("/"): view[entry.offset_data :][: entry.size]
            for entry in entries
        }

    def __contains__(self, name: str) -> bool:
        return name in self._files

    def __getitem__(self, name: str) -> memoryview:
        self.require(name)
        return self._files[name]

    def require(self, name: str) -> None:
        """Refuse an archive that lacks a file."""
        if name not in self:
            raise ModelError(f"it has no {name}, so it is damaged or not a UMB archive")

    def array(self, name: str, dtype: str, count: int) -> Array:
        """Return a view of `count` values."""
        if name not in self:
            return np.zeros(count, dtype)
        if (size := len(self[name])) != (wanted := count * np.dtype(dtype).itemsize):
            raise ModelError(f"its {name} has {size:,} bytes, but the index implies {wanted:,}")
        return np.frombuffer(self[name], dtype)

    def indices(self, name: str, dtype: str, count: int, bound: int) -> Array:
        """Return `count` unsigned numbers that are less than `bound`."""
        found = self.array(name, dtype, count)
        if count and found.max() >= bound:
            raise ModelError(f"its {name} holds {found.max()}, but may only count to {bound - 1}")
        return found.astype(np.int32)

    def flags(self, name: str, count: int) -> Array:
        """Return `count` booleans, which are stored as the bits of 64-bit words."""
        packed = self.array(name, "u1", 8 * -(-count // 64))
        return np.unpackbits(packed, count=count, bitorder="little").view(bool)

    def offsets(self, name: str, count: int, total: int) -> Array:
        """Return the boundaries of `count` ranges that cover `total` items; by default one each."""
        if name not in self and count == total:
            return np.arange(count + 1, dtype=np.int32)
        self.require(name)
        offsets = self.indices(name, "<u8", count + 1, total + 1)
        if offsets[0] != 0 or offsets[-1] != total or (offsets[1:] < offsets[:-1]).any():
            raise ModelError(f"its {name} does not rise from 0 to {total:,}")
        return offsets

    def numbers(self, name: str, kind: Type, count: int) -> Array:
        """Return `count` doubles; a fraction becomes the nearest one."""
        if kind.type.endswith("interval"):
            raise ModelError(
                f"its {name} holds intervals, but a model needs single numbers; export it with "
                "fixed values"
            )
        if kind.type == "double" or name not in self:
            return self.array(name, "<f8", count).copy()
        if kind.type != "rational" or kind.bits % 128:
            raise ModelError(f"its {name} has the type {kind.type} of {kind.bits} bits")
        # Python's integers divide exactly at any width, and few of a model's fractions differ.
        distinct, where = np.unique(
            self.array(name, f"V{kind.bits // 8}", count), return_inverse=True
        )
        return np.array([_quotient(fraction, name) for fraction in distinct.tolist()])[where]

    def strings(self, folder: str, count: int) -> list[str]:
        """Return the `count` strings in a folder."""
        text = self[f"{folder}/strings.bin"]
        ends = self.offsets(f"{folder}/string-mapping.bin", count, len(text))
        return [str(text[ends[k] : ends[k + 1]], "utf-8") for k in range(count)]


def _quotient(fraction: bytes, name: str) -> float:
    half = len(fraction) // 2
    numerator = int.from_bytes(fraction[:half], "little", signed=True)
    denominator = int.from_bytes(fraction[half:], "little")
    if denominator == 0:
        raise ModelError(f"its {name} holds a fraction whose denominator is 0")
    # To round a tiny probability to 0 would remove a transition.
    if numerator and abs(numerator.bit_length() - denominator.bit_length()) > 1021:
        raise ModelError(f"its {name} holds a fraction beyond the range of double precision")
    return numerator / denominator
