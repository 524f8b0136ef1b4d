"""Progress and the time limit of a long solve.

Solvers call `tick` between compiled steps, which is also where Ctrl-C takes effect.
"""

import math
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from dualcat.arguments import as_positive
from dualcat.errors import SolverError

QUIET_SECONDS = 2.0


@dataclass
class _Watch:
    started: float
    time_limit: float
    bar: Any = None


_current: ContextVar[_Watch | None] = ContextVar("watch", default=None)


def as_time_limit(time_limit: float | None) -> float:
    """Return the seconds allowed, which are infinite for None."""
    return math.inf if time_limit is None else as_positive(time_limit, "time_limit")


@contextmanager
def watched(time_limit: float | None = None) -> Iterator[None]:
    """Show progress once the block has run for a while, and stop it after `time_limit` seconds."""
    watch = _Watch(time.monotonic(), as_time_limit(time_limit))
    token = _current.set(watch)
    try:
        yield
    finally:
        _current.reset(token)
        if watch.bar is not None:
            watch.bar.close()


def seconds_left() -> float:
    """Return the time that remains of the current limit."""
    watch = _current.get()
    return math.inf if watch is None else watch.started + watch.time_limit - time.monotonic()


def tick(stage: str, error: float) -> None:
    """Report that `stage` has come within `error` of its answer."""
    watch = _current.get()
    if watch is None:
        return
    elapsed = time.monotonic() - watch.started
    if elapsed > watch.time_limit:
        raise SolverError(
            f"stopped at the time limit of {watch.time_limit:g} s, with {stage} at a gap of "
            f"{error:.2g}; raise time_limit or loosen the tolerance"
        )
    if elapsed > QUIET_SECONDS:
        text = f"{stage}: gap {error:.1e}"
        if watch.bar is None:
            watch.bar = progress_bar(None, desc=text, bar_format="{desc} [{elapsed}]", delay=0)
        watch.bar.set_description_str(text, refresh=False)
        watch.bar.update()


def progress_bar(
    steps: int | Iterable[Any] | None,
    unit: str = "steps",
    is_wanted: bool = True,
    done: int = 0,
    **style: Any,
) -> Any:
    """Return a bar on standard error, which shows after a moment in a terminal or a notebook.

    `steps` is their number, None if that is unknown, or the steps themselves to iterate over.
    `style` holds further options for tqdm.
    """
    from tqdm import tqdm

    is_seen = is_wanted and (sys.stderr.isatty() or "ipykernel" in sys.modules)
    style = {
        "delay": QUIET_SECONDS / 4,
        "total" if isinstance(steps, int) else "iterable": steps,
    } | style
    if not is_seen:
        # Otherwise the choice is left to tqdm, which reads TQDM_DISABLE.
        style["disable"] = True
    return tqdm(initial=done, unit=f" {unit}", leave=False, **style)
