"""Every public feature at a usual size and at ten times it, on a family that nothing was tuned to.

    python benchmarks/features.py [--seed K] [--states N] [--only PATTERN]

Each runs in a process of its own, capped at 8 GB. The last columns are the time at the usual size
in plain solves, and how much it grows for ten times the states.
"""

import argparse
import io
import re
import resource
import subprocess
import sys
import tempfile
from functools import cache, partial
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
from racing import run
from threadpoolctl import threadpool_limits

import dualcat as dc

matplotlib.use("Agg")
MEMORY_CAP, DISCOUNT, CHARGES = 8 * 2**30, 0.93, 20
COMMAND = "dualcat "


def courier(n_states, seed):
    """An electric van on a ring road, which it leaves at a depot; a low battery is the danger.

    A state is a place and a charge. It can drive at three speeds, turn back, or wait and charge.
    Traffic slows it at random, and each place has its own toll.
    """
    rng, places = np.random.default_rng(seed), n_states // CHARGES
    place, charge, action, delay = np.indices((places, CHARGES, 5, 3)).reshape(4, -1)
    speed, drain = np.array([1, 3, 7, -2, 0])[action], np.array([0, 1, 3, 1, -4])[action]
    moved = (place + (speed - np.sign(speed) * delay) * (charge >= drain)) % places
    successors = moved * CHARGES + (charge - drain - (delay == 2)).clip(0, CHARGES - 1)
    traffic = rng.dirichlet([6, 3, 1], places)[place, delay]
    states = np.arange(places * CHARGES)
    goal, danger = states // CHARGES % 97 == 4, states % CHARGES < 3
    origin = place * CHARGES + charge
    paid = np.where(goal[successors], 5.0, -0.1 * rng.integers(1, 4, places)[moved])
    start = (states % CHARGES == 10) & ~goal
    mdp = dc.MDP.from_outcomes(
        origin * 5 + action,
        np.where(goal[origin], origin, successors),
        traffic,
        paid * ~goal[origin],
        shape=(len(states), 5),
        discount=DISCOUNT,
        start=start / start.sum(),
    )
    return mdp, danger & ~goal, goal


def logged(mdp, n_rows, rng):
    """Episodes of 50 random actions, drawn side by side."""
    own, n, columns = mdp.dynamics, n_rows // 50, []
    states, totals = rng.choice(mdp.n_states, n, p=mdp.start), own.probabilities.cumsum()
    for step in range(50):
        actions = rng.integers(mdp.n_actions, size=n)
        outcomes = totals.searchsorted(
            states * mdp.n_actions + actions + rng.uniform(0.001, 0.999, n)
        )
        paid, entered = mdp.outcome_rewards[outcomes], own.successors[outcomes]
        columns.append([np.arange(n), states, actions, paid, entered, np.full(n, step == 49)])
        states = entered
    names = "episode", "state", "action", "reward", "next_state", "truncated"
    parts = (np.stack(column, axis=1).ravel() for column in zip(*columns, strict=True))
    return pd.DataFrame(dict(zip(names, parts, strict=True))).assign(terminated=False)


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


def on_a_grid(n_states, seed, folder):
    """The features that need a drawing."""
    texts = [drawing(round(n_states**0.5), [seed, k]) for k in range(4)]
    (path := folder / "p.toml").write_text(
        f'[model]\ndiscount = {DISCOUNT}\ngrid = """\n{texts[0]}"""\n'
        '[caution]\nkind = "barrier"\nweight = 5\ndelta = 0.3\n'
        + "".join(
            f'[[{"source" if k else "test"}]]\ngrid = """\n{text}"""\n'
            for k, text in enumerate(texts)
        )
    )
    report = dc.compare(**dc.report.load_problem(path).arguments())
    return {
        "Grid from text": partial(dc.domains.Grid, texts[0]),
        "plot_policies, on a grid": lambda: drawn(
            dc.report.plot_policies(report, ["oracle", "cat"])
        ),
        "dualcat compare, on a grid": partial(command, "compare", path),
    }


def features(n_states, seed, folder):
    (mdp, danger, goal), rng = courier(n_states, seed), np.random.default_rng(seed)
    barrier, uniform = 5 * dc.Barrier(danger, 0.3), np.full(mdp.shape, 0.2)
    tolls = rng.normal(0, 0.1, (3, mdp.n_states, 1)) * ~goal[:, None]
    tasks = [mdp.with_rewards(mdp.rewards + toll) for toll in tolls]
    library, best = dc.Library.from_tasks(tasks), dc.solve(mdp)
    expert, spent = dc.evaluate(mdp, uniform).occupancy, best.occupancy.sum(axis=1) @ danger
    failing, other = dc.reach_probability(mdp, best, danger), courier(n_states, seed + 1)[0]
    costly = mdp.with_rewards(mdp.rewards.clip(max=-0.1) * ~goal[:, None])
    rows = logged(mdp, 20 * n_states, rng)
    log = dc.from_log(rows, DISCOUNT, like=mdp, autoreset=False)
    report = cache(partial(dc.compare, library, mdp, barrier, goal=goal))
    shown = mdp, best, library, report(), log.estimate(best)
    archive, table = folder / "m.npz", folder / "m.csv"
    dc.save(archive, mdp)
    dc.save(table, mdp)
    return {
        "solve": partial(dc.solve, mdp),
        "MDP from a sparse matrix": partial(dc.MDP, mdp.transitions, mdp.rewards, DISCOUNT),
        "evaluate": partial(dc.evaluate, mdp, uniform, barrier),
        "solve, barrier": partial(dc.solve, mdp, barrier),
        "solve, budget": partial(dc.solve, mdp, None, [dc.Budget(danger, 0.9 * spent)]),
        "solve, chance": partial(dc.solve, mdp, None, [dc.Chance(danger, 0.9 * failing, 100)]),
        "solve, variance": partial(dc.solve, mdp, dc.Variance()),
        "solve, KL": partial(dc.solve, mdp, dc.KL(expert)),
        "solve, χ²": partial(dc.solve, mdp, dc.ChiSquared(expert)),
        "program.problem": lambda: dc.occupancy_program(mdp, barrier).problem,
        "program.write": lambda: dc.occupancy_program(mdp).write(folder / "out.lp"),
        "solution.gradient": lambda: dc.solve(mdp).gradient.transitions,
        "finite horizon, 50 steps": lambda: dc.finite_horizon_program(mdp, 50).solve(),
        "total reward": lambda: dc.total_reward_program(costly).solve(),
        "best chance": lambda: dc.chance_program(mdp, reach=goal, avoid=danger).solve(),
        "average reward": lambda: dc.average_reward_program(mdp).solve(),
        "entropic, 50 steps": lambda: dc.entropic_program(mdp, -1.0, 50).solve(),
        "best EVaR": lambda: dc.evar_program(mdp, 0.1).solve(),
        "best CVaR": lambda: dc.cvar_program(mdp, 0.1).solve(),
        "robust, L1 ball": lambda: dc.robust_program(mdp, dc.L1Ball(0.2)).solve(),
        "frontier, to 1%": partial(
            dc.frontier, mdp, [t.rewards for t in tasks[:2]], tolerance=1e-2
        ),
        "reach_probability": partial(dc.reach_probability, mdp, best, danger),
        "return_variance": partial(dc.return_variance, mdp, best.policy),
        "return_distribution": lambda: dc.return_distribution(mdp, best.policy).probabilities,
        "a policy's CVaR": lambda: dc.return_distribution(mdp, best.policy).cvar(0.1),
        "Library.from_tasks, 3": partial(dc.Library.from_tasks, tasks),
        "the same, carried over": partial(dc.Library.from_tasks, tasks, on=other),
        "gpi": partial(dc.gpi, library, mdp),
        "cat": partial(dc.cat, library, mdp, barrier),
        "guarded_transfer": partial(dc.guarded_transfer, library, mdp, barrier),
        "rasf": partial(dc.rasf, library, mdp, -1.0),
        "check_theorem1": partial(dc.check_theorem1, library, mdp, barrier),
        "compare": partial(dc.compare, library, mdp, barrier, goal=goal),
        "from_log, 20 rows a state": partial(
            dc.from_log, rows, DISCOUNT, like=mdp, autoreset=False
        ),
        "log.estimate": partial(log.estimate, best),
        "solution.to_frame": best.to_frame,
        "mdp.to_frame": mdp.to_frame,
        "notebook display, 5 results": lambda: [x._repr_html_() for x in shown],
        "save .npz": lambda: [dc.save(folder / "out.npz", mdp)],
        "load .npz": partial(dc.load, archive),
        "save .csv": lambda: [dc.save(folder / "out.csv", mdp)],
        "load .csv": partial(dc.load, table, discount=DISCOUNT),
        **on_a_grid(n_states, seed, folder),
        "dualcat solve": partial(command, "solve", archive),
        "dualcat --help": partial(command, "--help"),
    }


def text(result):
    if result.outcome != "accurate":
        return result.outcome
    return f"{result.seconds:.2f} s" if result.seconds > 0.1 else f"{1e3 * result.seconds:.2g} ms"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--states", type=int, default=2_000, help="the usual size")
    parser.add_argument("--only", default="", help="a pattern for the features' names")
    parser.add_argument("--cap", type=float, default=60, help="the seconds that a call may take")
    options = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP))
    sizes, results = (100, options.states, 10 * options.states), {}

    def wanted(n_states):
        calls = features(n_states, options.seed, Path(folder)).items()
        return [(name, c) for name, c in calls if name == "solve" or re.search(options.only, name)]

    with tempfile.TemporaryDirectory() as folder:
        # A first call of each compiles its kernels, for this process and its children.
        for _, call in wanted(100):
            call()
        for name, call in wanted(options.states):
            if name.startswith("solve"):
                call()
        for n_states in sizes:
            for name, call in wanted(n_states):
                found = run(name, lambda call=call: call, lambda answer: True, options.cap)
                results.setdefault(name, []).append(found)
    print("| Feature |", *(f"{n:,} states |" for n in sizes), "Memory | In solves | Growth |")
    print("|---" * 7 + "|")
    for name, (small, usual, large) in results.items():
        is_here = not name.startswith(COMMAND)  # A command's memory is another process's.
        cells = text(small), text(usual), text(large), f"{large.megabytes:.0f} MB" * is_here
        relative = usual.seconds / results["solve"][1].seconds, large.seconds / usual.seconds
        print(f"| {name} | {' | '.join(cells)} | {relative[0]:.1f} | {relative[1]:.0f}× |")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
