"""A robust solve at 100,000 states, beside a plain solve and Storm's solver for interval MDPs.

    python benchmarks/robust.py [FAMILY ...]

Storm's column needs the extra `storm`. It prints a Markdown table of processor times.
"""

import os
import sys
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path

for variable in ("OMP", "OPENBLAS", "NUMBA"):
    os.environ[f"{variable}_NUM_THREADS"] = "1"

import numpy as np
from families import FAMILIES
from racing import run

import dualcat as dc

STATES, SMALL, DISCOUNTS, ACCURACY, CAP = 100_000, 2_500, (0.9, 0.99), 1e-6, 15.0
RADIUS, WIDTH = 0.2, 0.3


def build(family, n_states, discount):
    return FAMILIES[family](n_states, discount, np.random.default_rng(1))


def intervals(mdp):
    return dc.Intervals((1 - WIDTH) * mdp.transitions, (1 + WIDTH) * mdp.transitions)


def near(exact):
    return lambda values: np.abs(values - exact).max() <= ACCURACY * np.abs(exact).max()


def ours(mdp, uncertainty=None):
    """Time a solve on a model without caches, with the reading of the uncertainty set."""

    def solve(model, tolerance=ACCURACY):
        program = (
            dc.robust_program(model, uncertainty) if uncertainty else dc.occupancy_program(model)
        )
        return program.solve(tolerance=tolerance).values

    def prepare():
        fresh = dc.MDP(mdp.transitions, mdp.rewards, mdp.discount, allowed=mdp.allowed)
        return lambda: solve(fresh)

    exact = solve(mdp, ACCURACY / 100)
    found = run("dualcat", prepare, near(exact), np.inf, on_cpu=True)
    if found.outcome != "accurate":
        raise SystemExit(f"dualcat's answer is {found.outcome}")
    return found.seconds, exact


def write_drn(path, mdp, paid):
    """Write the intervals, with the discount as a fixed chance of ending."""
    (n_states, n_actions), discount, moves = mdp.shape, mdp.discount, mdp.transitions
    low, high = (discount * np.minimum(k * moves.data, 1) for k in (1 - WIDTH, 1 + WIDTH))
    columns = moves.indices.tolist(), low.tolist(), high.tolist()
    entries = [f"{state} : [{a}, {b}]\n" for state, a, b in zip(*columns, strict=True)]
    with path.open("w") as file:
        file.write(f"@type: MDP\n@parameters\n\n@reward_models\nr\n@nr_states\n{n_states + 1}\n")
        file.write(f"@nr_choices\n{paid.size + 1}\n@model\n")
        for pair, reward in enumerate(paid.ravel().tolist()):
            state, action = divmod(pair, n_actions)
            file.write(f"state {state} [0]{' init' * (not pair)}\n" * (not action))
            file.write(f"\taction {action} [{reward}]\n")
            file.writelines(entries[moves.indptr[pair] : moves.indptr[pair + 1]])
            file.write(f"{n_states} : [{1 - discount}, {1 - discount}]\n")
        file.write(f"state {n_states} [0] end\n\taction 0 [0]\n{n_states} : [1, 1]\n")


def storm_solver(mdp, exact):
    """Return Storm's solve, as a function of its method and of how loosely it stops."""
    import stormpy

    stormpy.developer.set_log_level(stormpy.developer.LogLevel.ERR)
    # Storm takes no negative rewards, so costs are minimised, and other rewards are raised.
    sign = -1 if mdp.rewards.max() <= 0 else 1
    offset = (sign * mdp.rewards).min()
    with tempfile.TemporaryDirectory() as folder:
        write_drn(path := Path(folder, "model.drn"), mdp, sign * mdp.rewards - offset)
        model = stormpy.build_model_from_drn[stormpy.Interval](path)
    goal = stormpy.parse_property(f'R{"max" if sign > 0 else "min"}=? [F "end"]')
    mode = stormpy.UncertaintyResolutionMode.ROBUST

    def solve(method, looseness):
        environment = stormpy.Environment()
        settings = environment.solver().min_max()
        settings.method = getattr(stormpy.environments.MinMaxMethod, method)
        settings.relative_termination_criterion = False
        settings.precision = stormpy.Rational(looseness * ACCURACY * mdp.leak * np.abs(exact).max())
        found = stormpy.model_checking(
            model, goal, uncertainty_resolution_mode=mode, environment=environment
        )
        return sign * (np.array(found.get_finite_value_vector())[:-1] + offset / mdp.leak)

    return solve


def storm(family, mdp, exact):
    """Time Storm at its quickest setting that is accurate on a small model of the family."""
    small = build(family, SMALL, mdp.discount)
    known = dc.robust_program(small, intervals(small)).solve(tolerance=ACCURACY / 100).values
    solve, times = storm_solver(small, known), {}
    for method in ("VALUE_ITERATION", "TOPOLOGICAL"):
        looseness = next(x for x in (8, 4, 2, 1, 0.5, 0.1) if near(known)(solve(method, x)))
        started = time.process_time()
        solve(method, looseness)
        times[method, looseness] = time.process_time() - started
    solve, (method, looseness) = storm_solver(mdp, exact), min(times, key=times.get)
    while True:
        found = run("Storm", lambda x=looseness: lambda: solve(method, x), near(exact), CAP, True)
        if found.outcome != "inaccurate" or (looseness := looseness / 2) < 0.1:
            return found


def row(family, discount):
    mdp = build(family, STATES, discount)
    plain, ball = ours(mdp)[0], ours(mdp, dc.L1Ball(RADIUS))[0]
    box, exact = ours(mdp, intervals(mdp))
    cells = [f"`{family}`", discount, f"{plain:.2f}"]
    cells += [f"{seconds:.2f} ({seconds / plain:.1f})" for seconds in (ball, box)]
    if find_spec("stormpy"):
        peer = storm(family, mdp, exact)
        mark = {"accurate": "", "stopped": "> "}.get(peer.outcome, f"{peer.outcome}: ")
        cells += [f"{mark}{peer.seconds:.1f}", f"{mark}{peer.seconds / box:.1f}×"]
    return f"| {' | '.join(map(str, cells))} |"


if __name__ == "__main__":
    print("| Family | γ | Plain, s | L1 ball, s | Intervals, s | Storm, s | Speed-up |")
    print("|---" * 7 + "|")
    for family in sys.argv[1:] or ("grid", "rugged", "garnet", "queue"):
        for discount in DISCOUNTS:
            print(row(family, discount), flush=True)
