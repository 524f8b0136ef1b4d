"""Timing a contender in a process of its own, which can be stopped when it has clearly lost."""

import ctypes
import multiprocessing
import resource
import signal
import time
import warnings
from contextlib import suppress
from dataclasses import dataclass

import numpy as np


@dataclass
class Run:
    """The best time, and how it ended: "accurate", "inaccurate", "failed" or "stopped"."""

    name: str
    seconds: float
    outcome: str
    megabytes: float = np.nan


def _child(prepare, is_accurate, pipe, cpu_cap):
    warnings.simplefilter("ignore")
    clock = time.process_time if cpu_cap else time.perf_counter
    times, before = [], resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    while len(times) < 200 and sum(times) < 0.4:
        # Preparing afresh each time leaves no contender a cache from its last run.
        call = prepare()
        pipe.send("started")
        # Unhandled, this timer's signal ends the process. It coarsens the clock to milliseconds,
        # so only the first call has it, and that one counts only if it stays the only one.
        signal.setitimer(signal.ITIMER_PROF, cpu_cap if cpu_cap < np.inf and not times else 0)
        started = clock()
        try:
            answer = call()
        except Exception:
            answer = None
        times.append(clock() - started)
        signal.setitimer(signal.ITIMER_PROF, 0)
        # The clock stays coarse until its next tick, and would read 0 for a very quick call.
        while cpu_cap and len(times) == 1 and clock() < started + times[0] + 0.01:
            pass
        outcome = (
            "failed" if answer is None else "accurate" if is_accurate(answer) else "inaccurate"
        )
        grown = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024
        pipe.send((min(times[1:] if cpu_cap and times[1:] else times), outcome, grown))
        del call, answer
    pipe.send(None)


def run(name, prepare, is_accurate, cap, on_cpu=False):
    """Time `prepare()()`, without the preparation, for at most `cap` seconds a call.

    With `on_cpu`, the seconds are the processor's, which other work on the machine hardly changes.
    """
    # Freed memory that the child could reuse would hide what it needs.
    getattr(ctypes.CDLL(None), "malloc_trim", int)(0)
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()
    process = context.Process(
        target=_child, args=(prepare, is_accurate, theirs, cap if on_cpu else 0)
    )
    process.start()
    theirs.close()
    result = Run(name, cap, "stopped")
    with suppress(EOFError):
        while ours.recv() and ours.poll(None if on_cpu else cap):
            result = Run(name, *ours.recv())
    process.kill()
    process.join()
    if process.exitcode not in (0, -signal.SIGKILL, -signal.SIGPROF):
        return Run(name, result.seconds, "failed")
    return result


def race(contenders, is_accurate, cap, on_cpu=False):
    """Run each contender, stopping any that falls well behind an accurate one."""
    runs = []
    for name, prepare in contenders.items():
        runs.append(run(name, prepare, is_accurate, cap, on_cpu))
        if runs[-1].outcome == "accurate":
            cap = min(cap, 1.5 * runs[-1].seconds + 0.05)
    return runs


def winner(runs):
    """The fastest accurate run; failing that, one still running; failing that, the first to end."""
    rank = {"accurate": 0, "stopped": 1, "inaccurate": 2, "failed": 3}
    return min(runs, key=lambda run: (rank[run.outcome], run.seconds))
