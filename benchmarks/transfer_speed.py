"""The time that each method takes to answer a new task, on models of 5·10⁴ states or more.

Run it as `python benchmarks/transfer_speed.py`; it needs the `reacher` extra.
Times are CPU milliseconds, the least of 3 runs.
"""

import time

import numpy as np
import pandas as pd

import dualcat as dc

REPEATS = 3


def grid(size=224, regions=8):
    """Return a grid whose features are the kind of cell entered: a region's, or the goal."""
    generator = np.random.default_rng(0)
    kinds = generator.integers(regions, size=(size // 8, size // 8)).repeat(8, 0).repeat(8, 1)
    letters = "abcdefgh"[:regions]
    cells = np.array(list(letters))[kinds]
    cells[size // 2, -1] = "G"
    text = "\n".join(map("".join, cells))
    world = dc.domains.Grid(text, 0.95, 0.1, rewards=dict.fromkeys(letters, 0.0))
    table = np.stack([world.mask(kind) for kind in letters + "G"], axis=1) * 1.0
    return family(world.mdp, world.mdp.on_entry(table), table[:, 0], generator)


def random_graph(size=50_000, count=8):
    generator = np.random.default_rng(0)
    table = generator.random((size, count))
    table[:, 0] = table[:, 0] < 0.2
    mdp = dc.domains.garnet(size, 4, discount=0.95)
    return family(mdp, mdp.on_entry(table), table[:, 0], generator)


def reacher():
    """Return the arm's target (0, 0.22), with a rectangle across the way that no feature spans."""
    arm = dc.domains.Reacher()
    weights = arm.library.fit(arm.task((0, 0.22))).weights
    return arm.library, weights, arm.caution((0.14, 0.22, 0.07, 0.13))


def family(mdp, features, danger, generator):
    """Draw four sources and a test task, which pay ever more for the first feature, the danger."""
    drawn = generator.random((5, features.table.shape[1]))
    drawn[:, 0] = -1.0, -0.5, 0.0, 0.5, 1.2
    *sources, weights = drawn
    library = dc.Library.from_tasks([mdp.with_rewards(features @ w) for w in sources], features)
    return library, weights, 5 * dc.Barrier(danger, 0.3)


def timed(call):
    """Return a call's result and its time; a first run is left out, since it loads kernels."""
    result, times = call(), []
    for _ in range(REPEATS):
        started = time.process_time()
        call()
        times.append(1000 * (time.process_time() - started))
    return result, min(times)


def race(library, weights, caution):
    """Each method gets the weights, except the oracle, whose task is built for it beforehand."""
    task = library.task(weights)
    methods = {
        "oracle": lambda: dc.solve(task, caution),
        "gpi": lambda: dc.gpi(library, weights),
        "cat": lambda: dc.cat(library, weights, caution),
        "cat_action": lambda: dc.cat(library, weights, caution, "action"),
        "guarded": lambda: dc.guarded_transfer(library, weights, caution),
    }
    rows = {}
    for name, call in methods.items():
        result, milliseconds = timed(call)
        objective = dc.evaluate(task, result.policy, caution).objective
        rows[name] = milliseconds, objective, getattr(result, "evaluations", np.nan)
    table = pd.DataFrame(rows.values(), list(rows), ["ms", "gap", "evaluations"])
    table["gap"] = table["gap"]["oracle"] - table["gap"]
    table.insert(1, "speed-up", table["ms"]["oracle"] / table["ms"])
    return table


if __name__ == "__main__":
    for make in (grid, random_graph, reacher):
        library, weights, caution = make()
        table = race(library, weights, caution)
        print(f"\n{make.__name__}: {library}\n{table.to_string(float_format='{:.4g}'.format)}")
