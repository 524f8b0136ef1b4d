"""Time one budget under each criterion, and a limit on a chance, against plain solves."""

import argparse
import math
import time
import tracemalloc
import warnings
from functools import partial

import numpy as np
from criteria import on_grid, on_random_graph

import dualcat as dc

STEPS = 100
CONIC_SECONDS = 60
CONIC_VARIABLES = 100_000


def timed(call, repeats=3):
    """Return a call's result and its least CPU time."""
    seconds = []
    for _ in range(repeats):
        started = time.process_time()
        result = call()
        seconds.append(time.process_time() - started)
    return result, min(seconds)


def budgeted(build, mdp):
    """Return a budget on random costs, halfway between the optimum's spending and the least."""
    costs = np.random.default_rng(1).random(mdp.shape) * (mdp.rewards != 0)
    free = build(mdp, ()).solve()
    least = -build(mdp.with_rewards(-costs), ()).solve().objective
    visits = free.occupancy.sum(axis=0) if free.occupancy.ndim == 3 else free.occupancy
    return dc.Budget(costs, (np.vdot(visits, costs) + least) / 2)


def limited(mdp, danger):
    """Return a limit on a chance, halfway between the optimum's and the least."""
    free = dc.reach_probability(mdp, dc.solve(mdp), danger, STEPS)
    least = dc.chance_program(mdp, reach=danger, horizon=STEPS, minimise=True).solve().objective
    return dc.Chance(danger, (free + least) / 2, STEPS)


def conic_seconds(build, enough):
    """Return the quicker solver's time on the LP alone; each is stopped after `enough` seconds."""
    seconds = []
    for solver in ("CLARABEL", "HIGHS"):
        problem, started = build().problem, time.process_time()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            problem.solve(solver, time_limit=enough)
        seconds.append((problem.status == "user_limit", time.process_time() - started))
    return min(seconds)


def cases(make, size):
    """Yield each case's name, its plain program and its limited one, as functions."""
    ended, _, endless = make(size)
    endless = endless.with_discount(1)
    builders = {
        "horizon": (lambda m, c: dc.finite_horizon_program(m, STEPS, constraints=c), endless),
        "total": (dc.total_reward_program, ended),
        "average": (lambda m, c: dc.average_reward_program(m, None, c), endless),
    }
    for name, (build, mdp) in builders.items():
        limits = [budgeted(build, mdp)]
        yield f"budget, {name}", partial(build, mdp, ()), partial(build, mdp, limits)
    mdp = endless.with_discount(0.95).with_start(np.full(endless.n_states, 1 / endless.n_states))
    chance = limited(mdp, np.random.default_rng(2).random(mdp.n_states) < 0.02)
    plain = partial(dc.finite_horizon_program, mdp, STEPS)
    yield "chance, discounted", plain, partial(dc.occupancy_program, mdp, None, [chance])
    yield "chance, horizon", plain, partial(plain, constraints=[chance])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", type=int, default=[2_500, 10_000])
    parser.add_argument("--conic", action="store_true", help="time Clarabel and HiGHS too")
    parser.add_argument("--only", default="", help="run the cases whose name holds this")
    arguments = parser.parse_args()
    for _, _, build in cases(on_grid, 144):
        build().solve()
    heads = ["Model", "States", "Limit", "Seconds", "Plain solves", "MB"]
    heads += ["Speed-up over CVXPY"] * arguments.conic
    print("|", " | ".join(heads), "|\n" + "|---" * len(heads) + "|")
    for model, make in (("Grid", on_grid), ("Random graph", on_random_graph)):
        for size in arguments.sizes:
            for name, plain, build in cases(make, size):
                if arguments.only not in name:
                    continue
                once = timed(lambda: plain().solve())[1]  # noqa: B023
                seconds = timed(lambda: build().solve(), 2)[1]  # noqa: B023
                tracemalloc.start()
                build().solve()
                peak = tracemalloc.get_traced_memory()[1] / 1e6
                tracemalloc.stop()
                cells = [model, f"{size:,}", name, f"{seconds:.2f}", f"{seconds / once:.0f}"]
                cells.append(f"{peak:.0f}")
                if (
                    arguments.conic
                    and "budget" in name
                    and math.prod(build().shape) <= CONIC_VARIABLES
                ):
                    is_cut, theirs = conic_seconds(build, min(25 * seconds, CONIC_SECONDS))
                    cells.append(f"{'> ' * is_cut}{theirs / seconds:.1f}×")
                print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
