"""The processor time of looking inside a solution, beside that of the solve."""

import os

os.environ.update(dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1"))

import copy
import sys
import time

import numpy as np
from families import FAMILIES

import dualcat as dc


def measure(family: str, n_states: int) -> dict[str, float]:
    """Return milliseconds for each call, each on a fresh solution."""
    mdp = FAMILIES[family](n_states, 0.99, np.random.default_rng(0))
    program, direction = dc.occupancy_program(mdp), np.random.default_rng(1).random(mdp.shape)
    calls = {
        "solve": lambda _: program.solve(),
        "evaluate": lambda found: dc.evaluate(mdp, found.actions).occupancy,
        "displays": lambda found: (program._repr_latex_(), repr(found), found._repr_html_()),
        "by state": lambda found: found.to_frame(),
        "by pair": lambda found: found.to_frame(by="pair"),
        "gradient": lambda found: found.gradient,
        "stable_range": lambda found: found.stable_range(direction),
    }
    solution, times = program.solve(), {}
    for name, call in calls.items():
        fresh, started = copy.copy(solution), time.process_time()
        call(fresh)
        times[name] = 1e3 * (time.process_time() - started)
    return times


for family in sys.argv[2:] or ("grid", "walls", "rugged", "garnet", "queue"):
    # The small model only imports the libraries and compiles the kernels.
    measure(family, 3_000)
    times = measure(family, int(float(sys.argv[1])) if sys.argv[1:] else 100_000)
    print(family, *(f"{name} {ms:.1f}" for name, ms in times.items()), sep=" | ")
