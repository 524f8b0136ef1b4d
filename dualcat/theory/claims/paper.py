"""The CAT paper's theorem, corollary and lemmas, which docs/findings/theorem.md examines."""

from operator import attrgetter

import numpy as np

from dualcat.arrays import Array, largest
from dualcat.evaluation.accuracy import occupancy_error, rounding
from dualcat.evaluation.evaluate import action_values
from dualcat.model.tables import under
from dualcat.theory.claims.claim import theorem
from dualcat.theory.claims.instance import Instance

NEUTRAL_SOURCES = {"the sources are risk-neutral": lambda x: not x.reading.source_caution}
LEMMA7_ASSUMES = {
    "ρ does not change along a path (only scope 'policy' ensures it)": lambda x: (
        x.reading.scope == "policy"
    ),
    # The paper's step 12 replaces −γ·c·ρ by −c·ρ.
    "ρ ≥ 0 for every source": lambda x: x.source_cautions.min() >= -x.evaluation_error,
}
WITHOUT_ORACLE = attrgetter("source_slack")


def per_source(numbers: Array) -> Array:
    """Return a number for each source kept, so that it broadcasts against `(n, S, A)`."""
    return numbers[:, None, None]


def _eq8_bound(x: Instance, distances: Array) -> float:
    return 2 * distances.min() / x.leak + 4 * x.constants.lipschitz + x.constants.bound


def _lemma2_slack(x: Instance) -> float:
    # A source's own values can be far larger than any in the task.
    return x.source_slack + 4 * rounding(x.task, largest(x.source_own_q[:, x.task.allowed]))


def _lemma3_slack(x: Instance) -> float:
    errors = [sum(occupancy_error(x.task, each.occupancy)) for each in (x.oracle, *x.sources)]
    return sum(errors) + 4 * rounding(x.task, 1.0)


def _lemma7_gap(x: Instance) -> Array:
    q_max = (x.source_q - per_source(x.source_cautions)).max(axis=0)
    return x.source_q - action_values(x.task, x.task.rewards, under(x.cat.policy, q_max))


def _lemma6_gap(x: Instance) -> Array:
    return np.abs(x.penalised(x.oracle) - np.stack([x.penalised(each) for each in x.sources]))


THEOREM1 = theorem(
    "theorem1",
    gap=lambda x: np.abs(x.shortfall),
    bound=lambda x: _eq8_bound(x, x.optimal_distances),
    statement="|Q̃° − Q̃^CAT| ≤ min 2‖r − r_j‖/h + (4L + K)c   (eq 8)",
)

CLAIMS = (
    THEOREM1,
    theorem(
        "theorem1_one_sided",
        gap=attrgetter("shortfall"),
        bound=THEOREM1.bound,
        statement="Q̃° − Q̃^CAT ≤ min 2‖r − r_j‖/h + (4L + K)c   (eq 81)",
    ),
    theorem(
        "corollary1",
        gap=attrgetter("shortfall"),
        bound=lambda x: _eq8_bound(x, x.weight_distances),
        assumes={"the library has features": lambda x: x.library.features is not None},
        statement="Q̃° − Q̃^CAT ≤ min 2φ_max‖w − w_j‖/h + (4L + K)c   (eq 82)",
    ),
    theorem(
        "lemma1",
        gap=lambda x: np.abs(x.neutral.q - x.source_own_q),
        bound=lambda x: per_source(x.optimal_distances) / x.leak,
        assumes=NEUTRAL_SOURCES,
        statement="|Q* − Q*_j| ≤ ‖r − r_j‖/h",
        slack=lambda x: x.source_slack + x.neutral.residual,
    ),
    # As printed, Lemma 2 repeats Lemma 1; this is what its proof shows and Lemma 6 uses.
    theorem(
        "lemma2",
        gap=lambda x: np.abs(x.source_own_q - x.source_q),
        bound=lambda x: per_source(x.distances) / x.leak,
        statement="|Q*_j − Q_j| ≤ ‖r − r_j‖/h",
        slack=_lemma2_slack,
    ),
    theorem(
        "lemma3",
        gap=lambda x: per_source(
            np.array([np.abs(x.oracle.occupancy - each.occupancy).sum() for each in x.sources])
        ),
        bound=lambda x: 2.0,
        statement="‖d° − d_j‖₁ ≤ 2",
        slack=_lemma3_slack,
    ),
    theorem(
        "lemma4",
        gap=lambda x: per_source(np.abs(x.oracle.caution - x.source_cautions)),
        bound=lambda x: 2 * x.constants.lipschitz,
        statement="c|ρ° − ρ_j| ≤ 2Lc",
    ),
    theorem(
        "lemma5",
        gap=lambda x: np.abs(x.oracle.q - x.neutral.q),
        bound=lambda x: x.task.discount and 2 * x.task.discount * x.constants.lipschitz,
        statement="|Q° − Q*| ≤ 2γLc",
        slack=lambda x: x.slack + x.neutral.residual,
    ),
    theorem(
        "lemma6",
        gap=_lemma6_gap,
        bound=lambda x: per_source(2 * x.optimal_distances / x.leak + 4 * x.constants.lipschitz),
        assumes=NEUTRAL_SOURCES,
        statement="|Q̃° − Q̃_j| ≤ 2‖r − r_j‖/h + 4Lc",
    ),
    theorem(
        "lemma7",
        gap=_lemma7_gap,
        bound=lambda x: per_source(x.source_cautions),
        assumes=LEMMA7_ASSUMES,
        statement="Q_j − T^CAT Q_max ≤ cρ_j, that is, T^CAT Q_max ≥ Q_max",
        slack=WITHOUT_ORACLE,
    ),
    theorem(
        "lemma8",
        gap=lambda x: x.source_q - x.cat.q,
        bound=lambda x: per_source(x.source_cautions),
        assumes=LEMMA7_ASSUMES,
        statement="Q_j − Q^CAT ≤ cρ_j",
        slack=WITHOUT_ORACLE,
    ),
)
