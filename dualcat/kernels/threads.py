"""Running a kernel on several cores, where its states do not depend on each other."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numba

OUTCOMES_PER_THREAD = 1_000_000
"""Less work than this is not worth starting a thread for."""

Part = TypeVar("Part")


def in_parts(run: Callable[[int, int], Part], n_states: int, n_outcomes: int) -> list[Part]:
    """Call `run(first, last)` on ranges that cover the states, on up to NUMBA_NUM_THREADS threads.

    Numba's own parallel loops take much longer to compile, and do not survive a fork.
    """
    count = min(numba.config.NUMBA_NUM_THREADS, n_outcomes // OUTCOMES_PER_THREAD)
    if count < 2:
        return [run(0, n_states)]
    cuts = [n_states * part // count for part in range(count + 1)]
    with ThreadPoolExecutor(count - 1) as pool:
        others = pool.map(run, cuts[1:-1], cuts[2:])
        return [run(0, cuts[1]), *others]
