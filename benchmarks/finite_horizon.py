"""Time backward induction against QuantEcon's, and compare the memory that each needs."""

import time
import tracemalloc
import warnings

import numpy as np
from quantecon.markov import DiscreteDP, backward_induction
from scipy import sparse

import dualcat as dc

HORIZON = 100
REPEATS = 5


def grid(side):
    cells = np.where(np.random.default_rng(0).random((side, side)) < 0.1, "x", ".")
    cells[-1, -1] = "G"
    return dc.domains.gridworld("\n".join(map("".join, cells)), discount=0.99)


def as_quantecon(mdp):
    states, actions = np.divmod(np.arange(mdp.rewards.size), mdp.n_actions)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        matrix = sparse.csr_matrix(mdp.transitions, copy=True)
        return DiscreteDP(mdp.rewards.flatten(), matrix, mdp.discount, states, actions)


def measure(solve):
    """Return the values, the least seconds of processor time, and the peak megabytes."""
    values, seconds = solve(), []
    for _ in range(REPEATS):
        started = time.process_time()
        solve()
        seconds.append(time.process_time() - started)
    tracemalloc.start()
    solve()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return values, min(seconds), peak / 1e6


def compare(name, mdp):
    peer = as_quantecon(mdp)
    ours = measure(lambda: dc.finite_horizon_program(mdp, HORIZON).solve().values)
    theirs = measure(lambda: backward_induction(peer, HORIZON)[0][:-1])
    np.testing.assert_allclose(ours[0], theirs[0], atol=1e-10)
    print(
        f"| {name} | {mdp.n_states:,} | {1e3 * ours[1]:.1f} | {1e3 * theirs[1]:.1f} "
        f"| {theirs[1] / ours[1]:.1f}× | {ours[2]:.0f} / {theirs[2]:.0f} |"
    )


if __name__ == "__main__":
    print("| Model | States | dualcat, ms | QuantEcon, ms | Speed-up | MB, ours / theirs |")
    print("|---|---|---|---|---|---|")
    for side in (32, 100, 316):
        compare("Grid", grid(side))
    for size in (1_000, 10_000, 100_000):
        compare("Random graph", dc.domains.garnet(size, 4, 3, discount=0.99))
