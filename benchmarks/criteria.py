"""Time total reward, the best chance and average reward, beside the same LPs in CVXPY."""

import argparse
import time
import warnings

import numpy as np
from scipy import sparse

import dualcat as dc
from dualcat.domains.grid import Grid

CONIC_STATES = 10_000
CONIC_SECONDS = 20


def on_grid(n_states):
    """A slippery grid with a tenth of its cells gray."""
    side, rng = round(n_states**0.5), np.random.default_rng(0)
    cells = np.where(rng.random((side, side)) < 0.1, "x", ".")
    cells[0, 0], cells[-1, -1] = "S", "G"
    text = "\n".join(map("".join, cells))
    grid, endless = Grid(text, rewards={".": -1, "x": -5}), Grid(text, ends="").mdp
    rugged = endless.with_rewards(rng.random(endless.shape))
    return grid.mdp, {"reach": grid.mask("G"), "avoid": grid.mask("x")}, rugged


def on_random_graph(n_states):
    """Four actions of three successors each; the total is a cost, paid until state 0."""
    graph, states = dc.domains.garnet(n_states, 4, 3), np.arange(n_states)
    ending = sparse.csr_array((np.ones(4), (range(4), [0] * 4)), (4, n_states))
    costs = -graph.rewards * (states > 0)[:, None]
    ended = dc.MDP(sparse.vstack([ending, graph.transitions[4:]]), costs, 1)
    return ended, {"reach": states == 0, "avoid": states % 10 == 1}, graph


def programs(ended, sets, endless):
    return {
        "total": lambda: dc.total_reward_program(ended),
        "chance": lambda: dc.chance_program(ended, **sets),
        "average": lambda: dc.average_reward_program(endless),
    }


def conic_seconds(program):
    """Return Clarabel's time on the LP alone, without a certificate."""
    problem, started = program.problem, time.process_time()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        problem.solve("CLARABEL", time_limit=CONIC_SECONDS)
    return f"{'> ' * (problem.status == 'user_limit')}{time.process_time() - started:.1f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", type=int, default=[10_000, 100_000])
    parser.add_argument("--conic", action="store_true", help="time Clarabel too")
    arguments = parser.parse_args()
    # A smaller model would leave the kernels for large blocks to be compiled on the clock.
    for build in programs(*on_grid(10_000)).values():
        build().solve()
    print("| Model | States | Criterion | Seconds | Gap |" + " Clarabel, s |" * arguments.conic)
    print("|---" * (5 + arguments.conic) + "|")
    for model, make in (("Grid", on_grid), ("Random graph", on_random_graph)):
        for size in arguments.sizes:
            for name, build in programs(*make(size)).items():
                started = time.process_time()
                gap = build().solve().gap
                cells = [model, f"{size:,}", name, f"{time.process_time() - started:.2f}"]
                cells.append(f"{gap:.0e}")
                if arguments.conic:
                    cells.append(conic_seconds(build()) if size <= CONIC_STATES else "")
                print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
