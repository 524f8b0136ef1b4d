"""What the two shipped comparisons take, and where `compare` spends its time on a large grid."""

import os
import subprocess
import sys
import tempfile
import time

import numpy as np

import dualcat as dc

SIDE = 300


def seconds(call):
    started = time.perf_counter()
    return call(), time.perf_counter() - started


def command(name, cache):
    arguments = [sys.executable, "-m", "dualcat", "compare", name]
    environment = os.environ | {"NUMBA_CACHE_DIR": cache}
    return seconds(
        lambda: subprocess.run(arguments, env=environment, check=True, capture_output=True)
    )[1]


def drawing(side, seed):
    """A tenth of the cells are gray; there are starts and goals all over the grid."""
    cells = np.where(np.random.default_rng(seed).random((side, side)) < 0.1, "x", ".")
    cells[::10, ::10], cells[5::10, 5::10] = "S", "G"
    return "\n".join(map("".join, cells))


def compare_on_grid(side):
    grid = dc.domains.Grid(drawing(side, 0))
    library = dc.Library.from_tasks([grid.redrawn(drawing(side, k)).mdp for k in (1, 2, 3)])
    caution = 7 * dc.Barrier(grid.danger, 0.5)
    report, total = seconds(lambda: dc.compare(library, grid.mdp, caution, goal=grid.goal))
    return report.table["seconds"], total, seconds(lambda: report.checks)[1]


def main():
    for name in ("gridworld", "frozenlake"):
        with tempfile.TemporaryDirectory() as cache:
            first, later = command(name, cache), command(name, cache)
        print(f"dualcat compare {name}: {first:.1f} s with kernels to compile, then {later:.1f} s")
    compare_on_grid(60)
    methods, total, checks = compare_on_grid(SIDE)
    print(
        f"{SIDE} x {SIDE} grid: oracle {methods['oracle']:.2f} s, "
        f"transfers {methods.sum() - methods['oracle']:.2f} s, "
        f"measuring {len(methods)} rows {total - methods.sum():.2f} s, checks {checks:.2f} s"
    )
    text = drawing(1000, 0)
    print(f"Building a 1000 x 1000 grid: {seconds(lambda: dc.domains.Grid(text))[1]:.1f} s")


if __name__ == "__main__":
    main()
