"""The bounds under changed dynamics, and what a robust policy gains on a floor that slips.

python benchmarks/wrong_models.py [sweep] [search] [slip]
"""

import sys

import numpy as np

import dualcat as dc

NAMES = ["theorem1", "theorem1_tight", *(claim.name for claim in dc.theory.CARRIED_CLAIMS)]
parts = sys.argv[1:] or ["sweep", "search", "slip"]


def uncarried_bound(x):
    """Theorem 1's bound with the sources' own rewards, as if the dynamics had not changed."""
    distance = min(np.abs(x.task.rewards - x.library.tasks[j].rewards).max() for j in x.kept)
    return 2 * distance / x.leak + 4 * x.constants.lipschitz + x.constants.bound


UNCARRIED = dc.Claim("uncarried", lambda x: np.abs(x.shortfall), uncarried_bound)

if "sweep" in parts:
    claims = [*dc.theory.CLAIMS, *dc.theory.CARRIED_CLAIMS, UNCARRIED]
    swept = dc.theory.sweep(1500, claims=claims, carried=True)
    print(swept.to_frame().loc[[*NAMES, "uncarried"]].round(3).to_string())
    print(f"refuted: {swept.refuted}, unsolved: {swept.unsolved}", flush=True)
for claim in [*NAMES, UNCARRIED] * ("search" in parts):
    find = dc.theory.search(claim, carried=True, evaluations=1000)
    print(find, flush=True)
if "slip" in parts:
    drawing = ". . . . . . .\n" * 3 + "S . . . . . G\n. x x x x x ."
    floors = {
        slip: dc.domains.gridworld(drawing, 0.95, slip, rewards={".": -0.1, "x": -3})
        for slip in (0.02, 0.1, 0.3, 0.5)
    }
    print("radius, guarantee, and the return at each slip:", *floors)
    for radius in (0, 0.1, 0.2, 0.4):
        found = dc.robust_program(floors[0.02], dc.L1Ball(radius)).solve()
        returns = [dc.evaluate(floor, found).objective for floor in floors.values()]
        print(radius, *np.round([found.objective, *returns], 2))
    print("oracle", *(round(dc.solve(floor).objective, 2) for floor in floors.values()))
