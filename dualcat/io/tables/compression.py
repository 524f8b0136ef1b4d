"""The bytes in a compressed file, up to a limit on its expansion."""

import io
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

from dualcat.errors import ModelError

BYTES_ALWAYS_ALLOWED, MOST_EXPANSION = 500_000_000, 100
BLOCK_BYTES = 2**21

Opener = Callable[[Path], AbstractContextManager[Any]]


def unpacked(path: Path, opener: Opener) -> bytes:
    """Return a file's bytes, unless it unpacks to far more than any table would."""
    limit, content = max(BYTES_ALWAYS_ALLOWED, MOST_EXPANSION * path.stat().st_size), io.BytesIO()
    with opener(path) as file:
        while content.write(file.read(BLOCK_BYTES)):
            if content.tell() > limit:
                raise ModelError(f"{path} unpacks to over {limit:,} bytes; unpack it yourself")
    return content.getvalue()


@contextmanager
def open_zip(path: Path) -> Iterator[Any]:
    """Open the one file in a ZIP archive."""
    with zipfile.ZipFile(path) as packed, packed.open(_only(packed.namelist(), path)) as file:
        yield file


@contextmanager
def open_tar(path: Path) -> Iterator[Any]:
    """Open the one file in a tar archive."""
    with tarfile.open(path) as packed:
        yield packed.extractfile(_only([each.name for each in packed if each.isfile()], path))


@contextmanager
def open_zstandard(path: Path) -> Iterator[Any]:
    """Open a .zst file, and check its end, since the library reads a cut one without complaint."""
    import zstandard

    with zstandard.open(path) as file:
        yield file
    (unpacker := zstandard.ZstdDecompressor().decompressobj()).decompress(path.read_bytes())
    if not unpacker.eof:
        raise EOFError("the file is cut short")


def _only(names: list[str], path: Path) -> str:
    # macOS adds a hidden twin of each file.
    files = [name for name in names if name[-1] != "/" and not Path(name).name.startswith(".")]
    if len(files) != 1:
        raise ModelError(f"{path} holds {len(files)} files, not one table; unpack it yourself")
    return files[0]
