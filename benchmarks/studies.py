"""What a study costs beyond its comparisons, and how true `from_simulator`'s models are."""

import argparse
import time
import warnings

import mo_gymnasium
import numpy as np

import dualcat as dc

FRONTS = {"deep-sea-treasure-v0": 1, "fruit-tree-v0": 1, "resource-gathering-v0": 1000}
DISCOUNT = 0.95


def family(side):
    def draw(seed):
        rng = np.random.default_rng(seed)

        def grid():
            cells = np.where(rng.random((side, side)) < 0.1, "x", ".")
            cells[0, 0], cells[-1, -1] = "S", "G"
            return dc.domains.Grid("\n".join(map("".join, cells)))

        test, library = grid(), dc.Library.from_tasks([grid().mdp for _ in range(3)])
        return {"library": library, "task": test.mdp, "caution": 7 * dc.Barrier(test.danger, 0.5)}

    return draw


def timed(call, clock):
    started = clock()
    return call(), clock() - started


def overhead():
    draw, seeds = family(6), 100
    dc.study(draw, 2)
    jobs = lambda: [dc.compare(**draw(k)) for k in range(seeds)], lambda: dc.study(draw, seeds)
    loop, whole = np.min([[timed(job, time.process_time)[1] for job in jobs] for _ in range(3)], 0)
    print(f"{seeds} small tasks: a loop {loop:.2f} s, a study {whole:.2f} s: {whole / loop:.2f}x")


def workers():
    draw, seeds = family(60), 200
    dc.study(draw, 2)
    one, two = (timed(lambda n=n: dc.study(draw, seeds, n), time.perf_counter) for n in (1, 2))
    tables = [study.results.drop(columns="seconds") for study, _ in (one, two)]
    print(f"one worker {one[1]:.1f} s, two {two[1]:.1f} s with start-up: {one[1] / two[1]:.2f}x")
    print(
        "the results are",
        "the same" if tables[0].equals(tables[1]) else tables[0].compare(tables[1]),
    )


def fronts():
    warnings.filterwarnings("ignore", ".*precision lowered")
    for name, samples in FRONTS.items():
        env, started = mo_gymnasium.make(name), time.process_time()
        log = dc.from_simulator(env, DISCOUNT, samples)
        seconds = time.process_time() - started
        front = np.array(env.unwrapped.pareto_front(DISCOUNT))
        directions = np.random.default_rng(0).dirichlet(np.full(front.shape[1], 0.5), 500)
        best = [dc.solve(log.mdp.with_rewards(log.features() @ w)).objective for w in directions]
        error = np.abs(best - (directions @ front.T).max(axis=1)).max()
        sizes = f"{log.mdp.n_states} states, {log.steps:,} steps, {seconds:.2f} s"
        print(f"{name}: {sizes}; the best weighted return errs by at most {error:.1g}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (overhead, workers, fronts)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    only = parser.parse_args().only
    for name in [only] if only else parts:
        parts[name]()
