"""A solution's tables by pair and by constraint."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
import pandas as pd

from dualcat.display import label_index
from dualcat.evaluation.memory.controller import Controller
from dualcat.model.tables import policy_of
from dualcat.solvers.inspection.lagrangian import has_memory, kind_of, lagrangian_of
from dualcat.solvers.solution import Solution

CONSTRAINT_UNITS = {
    **dict.fromkeys(("value", "limit", "slack"), "the constraint's own"),
    "price": "objective per unit of the limit",
}
CONSTRAINT_COLUMNS = ["value", "sense", "limit", "slack", "price", "binds"]


def state_units(solution: Solution, columns: Iterable[object]) -> dict[object, str]:
    """Return the units of a table by state."""
    units = {"probability": "probability", "occupancy": kind_of(solution).visits}
    units |= {"gain": "reward per step", "value": "return", "dual": "return", "bias": "return"}
    return {name: units[name] for name in columns if name in units}


def by_pair(solution: Solution, rows: int | None) -> pd.DataFrame:
    """Return a row for each allowed pair, and over a horizon for each step."""
    mdp, visits = solution.mdp, solution.occupancy
    tables = {"policy": solution.policy}
    if isinstance(solution.policy, Controller):
        # Run as a policy, these averages could break the limits that the controller keeps.
        first = np.broadcast_to(solution._probabilities(solution._choices), visits.shape)
        tables = {"frequency": policy_of(visits, first)}
    lagrangian = None if has_memory(solution) else lagrangian_of(solution)
    tables |= {"occupancy": visits, "q": solution.q}
    if lagrangian:
        with np.errstate(invalid="ignore"):
            slack = lagrangian.slack
            tables |= {
                "slack": slack,
                "reduced_cost": slack * lagrangian.worth,
                "binds": slack == 0,
            }
    kept = np.flatnonzero(np.broadcast_to(mdp.allowed, visits.shape))[:rows]
    levels = [label_index(mdp.states, "state"), label_index(mdp.actions, "action")]
    levels = [pd.RangeIndex(len(visits), name="step"), *levels][-visits.ndim :]
    codes, names = np.unravel_index(kept, visits.shape), [level.name for level in levels]
    index = pd.MultiIndex(levels, codes, names=names, verify_integrity=False)
    columns = {name: table.ravel()[kept] for name, table in tables.items()}
    frame = pd.DataFrame(columns, index, copy=False)
    units = {
        "policy": "probability",
        "frequency": "share of the visits to the state",
        "occupancy": kind_of(solution).visits,
        "q": "return",
        "slack": "reward",
        "reduced_cost": "objective per unit of occupancy",
    }
    frame.attrs["units"] = {name: units[name] for name in tables if name in units}
    return frame


def by_constraint(solution: Solution, rows: int | None) -> pd.DataFrame:
    """Return a row for each row of the user's constraints."""
    standings = solution._standings
    columns = {
        name: [
            x for each in standings for x in np.broadcast_to(getattr(each, name), len(each.rows))
        ]
        for name in CONSTRAINT_COLUMNS
    }
    names = label_index([each.name for each in standings for _ in each.rows], "constraint")
    labels = label_index([label for each in standings for label in each.rows], "row")
    index = pd.MultiIndex.from_arrays([names, labels]) if len(names) > len(standings) else names
    frame = pd.DataFrame(columns, index).astype({"sense": str, "binds": bool})[:rows]
    frame.attrs["units"] = CONSTRAINT_UNITS
    return frame
