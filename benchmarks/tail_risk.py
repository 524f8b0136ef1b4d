"""CVaR and EVaR: the figures in docs/findings/tail-risk.md and docs/benchmarks/tail-risk.md.

Name the tables to print: costs, families, population. Or give a folder that holds machine.csv and
gamblers_ruin.csv, the tables of Hau, Petrik and Ghavamzadeh (2023), for their optima.
"""

import sys
from functools import partial
from pathlib import Path

import numpy as np
from families import FAMILIES
from features import courier
from racing import run

import dualcat as dc
from dualcat.report.experiments.layouts import study_layouts

LEVEL = 0.1
PUBLISHED = {"machine.csv": (0.8, 1, 100), "gamblers_ruin.csv": (0.95, 8, 200)}
"""Each table's discount, start and horizon."""


def published(folder):
    for name, (discount, start, horizon) in PUBLISHED.items():
        mdp = dc.load(Path(folder, name), discount=discount)
        mdp = mdp.with_start(1.0 * mdp.mask([start]))
        evar = dc.evar_program(mdp, LEVEL, horizon).solve()
        print(f"{name}: EVaR {evar.objective:.5f} + {evar.gap:.1g}, in {evar.solves} solves")
        for steps in (horizon, None):
            cvar = dc.cvar_program(mdp, LEVEL, steps).solve(tolerance=1e-4)
            print(f"  CVaR over {steps or 'all'} steps: {cvar.objective:.4f} to {cvar.upper:.4f}")


def calls(n_states):
    mdp = dc.domains.garnet(n_states, 4, 3).with_discount(0.9)
    spread = partial(dc.return_distribution, mdp, dc.solve(mdp).policy)
    return {
        "evar_program": lambda: dc.evar_program(mdp, LEVEL).solve(),
        "cvar_program": lambda: dc.cvar_program(mdp, LEVEL).solve(),
        "cvar": lambda: spread().cvar_bounds(LEVEL),
        "probabilities": lambda: spread().probabilities.sum(),
    }


def shown(name, found):
    """Print what a process found, since only its verdict comes back."""
    if isinstance(found, dc.Solution):
        size = f"{getattr(found, 'solves', 0)} solves, {found.policy.memory.size} targets"
        print(f"    {name}: gap {found.gap:.1e}, {size}", flush=True)
    return True


def costs():
    # The first calls only load the kernels.
    for call in calls(250).values():
        call()
    for n_states in (250, 1000):
        for name, call in calls(n_states).items():
            took = run(name, lambda call=call: call, partial(shown, name), 120, on_cpu=True)
            print(f"{n_states} states, {name}: {took.seconds:.3f} s, {took.megabytes:.0f} MB")


def families():
    models = {"courier": courier(2000, 1)[0]}
    for name in ("queue", "grid", "walls", "rugged"):
        models[name] = FAMILIES[name](2000, 0.9, np.random.default_rng(1))
    for name, mdp in models.items():
        for program in (dc.evar_program, dc.cvar_program):
            # A first, loose solve only loads the kernels.
            program(mdp, LEVEL).solve(tolerance=0.5)
            solve = program(mdp, LEVEL).solve
            took = run(name, lambda solve=solve: solve, partial(shown, name), 120, on_cpu=True)
            print(f"{name}, {program.__name__}: {took.seconds:.3f} s, {took.megabytes:.0f} MB")


def population():
    methods = ["gpi", "cat", "rasf", "guarded"]
    study = study_layouts("gridworld", 20, methods=methods, beta=-1.0, cvar=LEVEL)
    print(study.text(["cvar", "cvar_gap", "expected_return", "failure"]))
    print(study.paired("cat", "cvar").round(3))


if __name__ == "__main__":
    for word in sys.argv[1:] or ["costs", "families", "population"]:
        tables = {"costs": costs, "families": families, "population": population}
        tables.get(word, partial(published, word))()
