"""Every public feature on a small grid, a large one, and one ten times as large.

    python benchmarks/features.py [--seed K] [--states N]

Each runs in a process of its own, capped at 8 GB. The last columns are the time on the large grid
in plain solves, and how much it grows for ten times the states.
"""

import argparse
import io
import resource
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import matplotlib
import numpy as np
from racing import run

import dualcat as dc

matplotlib.use("Agg")
MEMORY_CAP = 8 * 2**30


def drawing(side, seed):
    """Scattered danger, with starts and goals every seventeen cells."""
    cells = np.where(np.random.default_rng(seed).random((side, side)) < 0.15, "x", ".")
    cells[1::17, 2::17], cells[8::17, 8::17] = "S", "G"
    return "\n".join(map("".join, cells))


def command(*arguments):
    call = [sys.executable, "-m", "dualcat", *map(str, arguments)]
    return subprocess.run(call, check=True, capture_output=True)


def drawn(axes):
    np.ravel(axes)[0].figure.savefig(io.BytesIO())
    return True


def features(n_states, seed, folder):
    side = round(n_states**0.5)
    texts = [drawing(side, [seed, k]) for k in range(4)]
    grid = dc.domains.Grid(texts[0], 0.93)
    mdp, barrier = grid.mdp, 5 * dc.Barrier(grid.danger, 0.3)
    tasks = [grid.redrawn(text).mdp for text in texts[1:]]
    library, best = dc.Library.from_tasks(tasks), dc.solve(mdp)
    uniform = np.full(mdp.shape, 0.25)
    expert, spent = dc.evaluate(mdp, uniform).occupancy, best.occupancy.sum(axis=1) @ grid.danger
    report = dc.compare(library, mdp, barrier, goal=grid.goal)
    costly = mdp.with_rewards(mdp.rewards.clip(max=0) - 0.1 * (mdp.rewards != 0))
    archive, table, problem = (folder / name for name in ("m.npz", "m.csv", "p.toml"))
    dc.save(archive, mdp)
    dc.save(table, mdp)
    problem.write_text(
        f'[model]\ndiscount = 0.93\ngrid = """\n{texts[0]}"""\n'
        '[caution]\nkind = "barrier"\nweight = 5\ndelta = 0.3\n'
        + "".join(
            f'[[{"source" if k else "test"}]]\ngrid = """\n{text}"""\n'
            for k, text in enumerate(texts)
        )
    )
    return {
        "solve": partial(dc.solve, mdp),
        "MDP from a sparse matrix": partial(dc.MDP, mdp.transitions, mdp.rewards, 0.93),
        "Grid from text": partial(dc.domains.Grid, texts[0]),
        "evaluate": partial(dc.evaluate, mdp, uniform, barrier),
        "solve, barrier": partial(dc.solve, mdp, barrier),
        "solve, budget": partial(dc.solve, mdp, None, [dc.Budget(grid.danger, 0.9 * spent)]),
        "solve, variance": partial(dc.solve, mdp, dc.Variance()),
        "solve, KL": partial(dc.solve, mdp, dc.KL(expert)),
        "program.problem": lambda: dc.occupancy_program(mdp, barrier).problem,
        "finite horizon, 50 steps": lambda: dc.finite_horizon_program(mdp, 50).solve(),
        "total reward": lambda: dc.total_reward_program(costly).solve(),
        "average reward": lambda: dc.average_reward_program(mdp).solve(),
        "entropic, 50 steps": lambda: dc.entropic_program(mdp, -1.0, 50).solve(),
        "frontier, to 1%": partial(
            dc.frontier, mdp, [t.rewards for t in tasks[:2]], tolerance=1e-2
        ),
        "return_variance": partial(dc.return_variance, mdp, best.policy),
        "return_distribution": partial(dc.return_distribution, mdp, best.policy),
        "Library.from_tasks, 3": partial(dc.Library.from_tasks, tasks),
        "gpi": partial(dc.gpi, library, mdp),
        "cat": partial(dc.cat, library, mdp, barrier),
        "guarded_transfer": partial(dc.guarded_transfer, library, mdp, barrier),
        "rasf": partial(dc.rasf, library, mdp, -1.0),
        "check_theorem1": partial(dc.check_theorem1, library, mdp, barrier),
        "compare": partial(dc.compare, library, mdp, barrier, goal=grid.goal),
        "solution.to_frame": best.to_frame,
        "mdp.to_frame": mdp.to_frame,
        "notebook display, 3 results": lambda: [x._repr_html_() for x in (mdp, best, library)],
        "plot_policies": lambda: drawn(dc.report.plot_policies(report, ["oracle", "cat"])),
        "save .npz": lambda: [dc.save(folder / "out.npz", mdp)],
        "load .npz": partial(dc.load, archive),
        "save .csv": lambda: [dc.save(folder / "out.csv", mdp)],
        "load .csv": partial(dc.load, table, discount=0.93),
        "dualcat solve": partial(command, "solve", archive),
        "dualcat compare": partial(command, "compare", problem),
        "dualcat --help": partial(command, "--help"),
    }


def text(result):
    if result.outcome != "accurate":
        return result.outcome
    return f"{result.seconds:.2f} s" if result.seconds > 0.1 else f"{1e3 * result.seconds:.2g} ms"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--states", type=int, default=50_000, help="the large grid's size")
    options = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP))
    sizes, results = (100, options.states, 10 * options.states), {}
    with tempfile.TemporaryDirectory() as folder:
        for n_states in (100, 3_000):
            for call in features(n_states, options.seed, Path(folder)).values():
                call()
        for n_states in sizes:
            for name, call in features(n_states, options.seed, Path(folder)).items():
                found = run(name, lambda call=call: call, lambda answer: True, 120)
                results.setdefault(name, []).append(found)
    print("| Feature |", *(f"{n:,} states |" for n in sizes), "Memory | In solves | Growth |")
    print("|---" * 7 + "|")
    for name, (small, large, huge) in results.items():
        is_here = not name.startswith("dualcat ")  # A command's memory is another process's.
        cells = text(small), text(large), text(huge), f"{huge.megabytes:.0f} MB" * is_here
        relative = large.seconds / results["solve"][1].seconds, huge.seconds / large.seconds
        print(f"| {name} | {' | '.join(cells)} | {relative[0]:.1f} | {relative[1]:.0f}× |")


if __name__ == "__main__":
    main()
