"""Time the search for a frontier, on a slippery grid whose cells pay k random rewards."""

import time

import numpy as np

import dualcat as dc

CASES = [
    (10, 2, 1e-9),
    (10, 3, 1e-9),
    (10, 4, 1e-3),
    (100, 2, 1e-3),
    (100, 2, 1e-5),
    (100, 3, 1e-2),
]


def search(side, n_rewards, tolerance):
    mdp = dc.domains.gridworld("\n".join(["." * side] * side), discount=0.95)
    rewards = np.random.default_rng(0).random((n_rewards, mdp.n_states))
    started = time.process_time()
    found = dc.frontier(mdp, rewards, tolerance=tolerance)
    return found, time.process_time() - started


if __name__ == "__main__":
    for side in (10, 100):
        search(side, 2, 0.1)
    print("| States | Rewards | Tolerance | Vertices | Gap | Seconds |\n|---|---|---|---|---|---|")
    for side, n_rewards, tolerance in CASES:
        found, seconds = search(side, n_rewards, tolerance)
        print(
            f"| {side**2:,} | {n_rewards} | {tolerance:.0e} | {len(found):,} "
            f"| {found.gap.max():.0e} | {seconds:.2f} |",
            flush=True,
        )
