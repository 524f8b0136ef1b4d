"""What every writer shares: whole files, and strict JSON."""

import errno
import json
import math
import os
import shutil
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np


@contextmanager
def whole_file(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a draft's path, with the same suffix, which replaces `path` if the block succeeds.

    As with a plain `open`, a link is followed, a file keeps its permissions, a read-only one is
    refused, and an `OSError` names `path`.
    """
    given, target = Path(path), Path(os.path.realpath(path))
    draft = target.parent.joinpath(f".{uuid.uuid4().hex}{given.suffix}")
    try:
        if given.exists() and not given.is_file():
            # A pipe or a device must be written to, not replaced.
            yield given
            return
        if os.path.lexists(target):
            _inherit(draft, target)
        elif not target.parent.exists():
            target.parent.mkdir(parents=True, exist_ok=True)
        draft.touch()
        yield draft
        draft.replace(target)
    except OSError as error:
        cause = error.strerror or str(error)
        raise OSError(error.errno or errno.EIO, cause, os.fspath(path)) from None
    finally:
        with suppress(OSError):
            draft.unlink()


def _inherit(draft: Path, target: Path) -> None:
    """Create an empty draft with the permissions of the file that it will replace."""
    # Renaming ignores a file's own protection, so see first that it may be opened for writing.
    os.close(os.open(target, os.O_WRONLY))
    draft.touch(mode=0o600)
    # Only root may give a file away, and Windows and some drives have no owners or modes at all.
    with suppress(OSError, AttributeError):
        os.chown(draft, -1, target.stat().st_gid)
        os.chown(draft, target.stat().st_uid, -1)
    with suppress(OSError):
        shutil.copystat(target, draft)


def write_text(path: str | os.PathLike[str], text: str) -> Path:
    """Write a whole file in UTF-8, and return its path."""
    with whole_file(path) as draft:
        draft.write_text(text, encoding="utf-8")
    return Path(path)


def strict_json(document: object) -> str:
    """Return JSON in which a number that is not finite is null."""
    return json.dumps(_plain(document), allow_nan=False)


def _plain(value: object) -> object:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
