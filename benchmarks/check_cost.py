"""The processor time of checking the bounds on a grid, beside that of its oracle."""

import time
from functools import partial

import numpy as np

import dualcat as dc


def draw(side: int, seed: int) -> dc.domains.Grid:
    cells = np.where(np.random.default_rng(seed).random((side, side)) < 0.25, "x", ".")
    cells[side // 10 :: side // 5, side // 10 :: side // 5] = "G"
    return dc.domains.Grid("\n".join(map("".join, cells)), 0.95, rewards={"x": 0.35})


for side in (10, 30, 300):
    grid = draw(side, 0)
    task, caution = grid.mdp, 5 * dc.Barrier(grid.danger, 0.8)
    sources = [task.with_rewards(draw(side, seed).mdp.reward_signal) for seed in (1, 2, 3)]
    library = dc.Library.from_tasks(sources)
    oracle = dc.solve(task, caution)
    calls = {
        "the oracle": partial(dc.solve, task, caution),
        "check_theorem1": partial(dc.check_theorem1, library, task, caution, oracle=oracle),
        "check_all": partial(dc.theory.check_all, library, task, caution, oracle=oracle),
    }
    for name, call in calls.items():
        started = time.process_time()
        result = call()
        seconds = time.process_time() - started
        # The smallest model only compiles the kernels.
        if side > 10:
            print(f"{task.n_states:>6} states  {name:15}{seconds:7.3f} s  {result}")
