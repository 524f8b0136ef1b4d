"""Where an evaluated policy stands against a limit."""

from typing import NamedTuple

import numpy as np

from dualcat.cautions.budget import BoundBudget
from dualcat.cautions.chance import BoundChance
from dualcat.cautions.limit import BoundLimit
from dualcat.cautions.terms import OccupancyError
from dualcat.evaluation.accuracy import visit_rounding
from dualcat.evaluation.evaluate import Evaluation
from dualcat.evaluation.memory.run import Run
from dualcat.evaluation.reach import chance_of_reaching


class Usage(NamedTuple):
    """What a policy reaches, the limit on that, and whether it keeps to it within the tolerance."""

    value: float
    limit: float
    is_met: bool


def usage(bound: BoundBudget | BoundLimit, found: Evaluation) -> Usage:
    """Return a policy's usage of a limit on a discounted model."""
    mdp, occupancy = found.mdp, found.occupancy
    if isinstance(bound, BoundChance):
        run = Run(mdp, found._as_controller())
        chance = chance_of_reaching(run, 1.0 * bound.danger, bound.horizon)
        return Usage(chance, bound.limit, bound.allows(chance))
    is_met = bound.is_met(occupancy, OccupancyError(0.0, visit_rounding(mdp)))
    if isinstance(bound, BoundLimit):
        return Usage(bound.caution.value(occupancy), bound.limit, is_met)
    spent = float(np.vdot(occupancy, bound.costs))
    return Usage(spent + bound.offset, bound.limit + bound.offset, is_met)
