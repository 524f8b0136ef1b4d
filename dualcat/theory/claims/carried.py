"""The claims about sources with other dynamics, which docs/reference/carried-rewards.md proves.

Every other claim covers such sources too, with the carried reward r′_j in place of r_j. These say
why, and how far r′_j lies from r_j. ε_j is the largest ℓ₁ distance between rows of P_j and P.
"""

import numpy as np

from dualcat.arrays import Array, largest
from dualcat.evaluation.accuracy import rounding
from dualcat.evaluation.evaluate import Evaluation, evaluate_bound, value_error
from dualcat.programs.occupancy import solve
from dualcat.solvers.solution import Solution
from dualcat.theory.claims.claim import theorem
from dualcat.theory.claims.instance import Instance
from dualcat.theory.claims.paper import NEUTRAL_SOURCES, per_source

OPTIMAL_SOURCES = {**NEUTRAL_SOURCES, "they are optimal": lambda x: np.isfinite(x.spans)}


def _at_home(x: Instance) -> list[Evaluation]:
    """Evaluate each source under its own dynamics and reward."""
    tasks = x.library.tasks or ()
    return [evaluate_bound(tasks[j], x.library.policies[j]) for j in x.kept]


def _optima(x: Instance) -> list[Solution]:
    """Solve each carried task afresh."""
    return [solve(task) for task in x.source_tasks]


def _changes(x: Instance) -> Array:
    """Return r − r_j over the allowed pairs, for the sources' own rewards, `(n, pairs)`."""
    changes = [x.task.rewards - home.mdp.rewards for home in x.shared(_at_home)]
    return np.array(changes)[:, x.task.allowed]


def _drifts(x: Instance) -> Array:
    """Return γ·ε_j·span V_j, `(n,)`, which bounds the span of r′_j − r_j."""
    drifts = []
    for home in x.shared(_at_home):
        distances = abs(home.mdp.transitions - x.task.transitions).sum(axis=1)
        drifts.append(distances[x.task.allowed.ravel()].max() * np.ptp(home.values))
    return x.task.discount * np.array(drifts)


def _home_error(x: Instance) -> float:
    """Return what the error in V_j may add to a side, which sums it over the horizon."""
    errors = [value_error(v) + rounding(v.mdp, largest(v.values)) for v in x.shared(_at_home)]
    return 8 * max(errors) / x.leak


def _theorem1_bound(x: Instance) -> float:
    distances = 2 * np.abs(_changes(x)).max(axis=1) + x.shared(_drifts)
    return distances.min() / x.leak + 4 * x.constants.lipschitz + x.constants.bound


CLAIMS = (
    theorem(
        "carried_optimal",
        gap=lambda x: np.abs(
            [
                best.q - home.q
                for best, home in zip(x.shared(_optima), x.shared(_at_home), strict=True)
            ]
        ),
        bound=lambda x: 0.0,
        assumes=OPTIMAL_SOURCES,
        statement="Q* under (P, r′_j) is Q* under (P_j, r_j), for r′_j = r_j + γ(P_j − P)V_j",
        slack=lambda x: (
            x.source_slack + _home_error(x) + max(best.residual for best in x.shared(_optima))
        ),
    ),
    theorem(
        "carried_loss",
        gap=lambda x: np.stack([x.neutral.values - each.values for each in x.sources])[..., None],
        bound=lambda x: per_source(x.spans),
        assumes=NEUTRAL_SOURCES,
        statement="V* − V^j ≤ e_j = span(r − r′_j)/h, for source j under P",
        slack=lambda x: x.source_slack + x.neutral.residual,
    ),
    theorem(
        "carried_distance",
        gap=lambda x: per_source(x.spans),
        bound=lambda x: per_source(np.ptp(_changes(x), axis=1) + x.shared(_drifts)) / x.leak,
        assumes=OPTIMAL_SOURCES,
        statement="e_j ≤ (span(r − r_j) + γε_j·span V_j)/h, the simulation lemma's bound",
        slack=lambda x: x.source_slack + _home_error(x),
    ),
    theorem(
        "theorem1_dynamics",
        gap=lambda x: np.abs(x.shortfall),
        bound=_theorem1_bound,
        assumes=OPTIMAL_SOURCES,
        statement="|Q̃° − Q̃^CAT| ≤ min (2‖r − r_j‖ + γε_j·span V_j)/h + (4L + K)c",
        slack=lambda x: x.slack + _home_error(x),
    ),
)
