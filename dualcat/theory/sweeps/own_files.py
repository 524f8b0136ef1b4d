"""Bringing a folder of generated files up to date, without touching the user's files in it."""

import hashlib
import warnings
from collections.abc import Mapping
from pathlib import Path

from dualcat.writing import write_text


def replace_own_files(folder: Path, texts: Mapping[str, str]) -> None:
    """Write these texts by name, and remove the other files that an earlier call wrote.

    A list of checksums beside the folder tells which files are still exactly as they were written.
    """
    ledger = folder.with_name(f".{folder.name}.sha256")
    written = set(ledger.read_text("utf-8", "replace").split()) if ledger.exists() else set()
    wanted = {_checksum(name, text) for name, text in texts.items()}
    # Both sets are listed until the end, so that an interruption disowns no file.
    write_text(ledger, "\n".join(sorted(own := written | wanted)))

    def is_own(path: Path) -> bool:
        return path.is_file() and _checksum(path.name, path.read_text("utf-8", "replace")) in own

    for path in folder.glob("*.toml"):
        if path.name not in texts and is_own(path):
            path.unlink()
    for name, text in texts.items():
        if (path := folder / name).exists() and not is_own(path):
            warnings.warn(
                f"{path} is kept as you left it; move it to get the sweep's", stacklevel=3
            )
        else:
            write_text(path, text)
    write_text(ledger, "\n".join(sorted(wanted)))


def _checksum(name: str, text: str) -> str:
    return hashlib.sha256(f"{name}\n{text}".encode()).hexdigest()
