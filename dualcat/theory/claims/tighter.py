"""Our tighter bounds, which docs/findings/theorem.md proves.

With e_j = span(r − r_j)/h and b_j = c(ρ_j − min ρ), E is the least e_j + b_j. (C) and (D) are
stated for Q, not Q̃: the cautions cancel, so no bound is negative and gap/bound has meaning.
"""

import numpy as np

from dualcat.arrays import Array
from dualcat.theory.claims.claim import theorem
from dualcat.theory.claims.instance import Instance
from dualcat.theory.claims.paper import WITHOUT_ORACLE, per_source


def _excess_cautions(x: Instance) -> Array:
    return x.source_cautions - x.source_cautions.min()


def _least_loss(x: Instance) -> float:
    return float((x.spans + _excess_cautions(x)).min())


CLAIMS = (
    theorem(
        "bound_a",
        gap=lambda x: x.source_q - x.cat.q,
        bound=lambda x: per_source(x.task.discount * _excess_cautions(x)),
        statement="Q_j − Q^CAT ≤ γb_j",
        slack=WITHOUT_ORACLE,
    ),
    theorem(
        "bound_a_values",
        gap=lambda x: np.stack([each.values - x.cat.values for each in x.sources])[..., None],
        bound=lambda x: per_source(_excess_cautions(x)),
        statement="V_j − V^CAT ≤ b_j",
        slack=WITHOUT_ORACLE,
    ),
    theorem(
        "bound_b",
        gap=lambda x: x.oracle.objective - x.cat.objective,
        bound=lambda x: _least_loss(x) + x.cat.caution - x.oracle.caution,
        statement="J° − J^CAT ≤ E + c(ρ_CAT − ρ°)",
    ),
    theorem(
        "bound_b_spread",
        gap=lambda x: x.oracle.objective - x.cat.objective,
        bound=lambda x: x.spans.min() + 2 * x.constants.spread,
        statement="J° − J^CAT ≤ min e_j + 2cΔ",
    ),
    theorem(
        "bound_c",
        gap=lambda x: x.oracle.q - x.cat.q,
        bound=lambda x: x.task.discount * _least_loss(x),
        statement="Q° − Q^CAT ≤ γE",
    ),
    theorem(
        "bound_c_spread",
        gap=lambda x: x.shortfall,
        bound=lambda x: (
            x.task.discount * x.spans.min() + (1 + x.task.discount) * x.constants.spread
        ),
        statement="Q̃° − Q̃^CAT ≤ γ·min e_j + (1 + γ)cΔ",
    ),
    theorem(
        "bound_d",
        gap=lambda x: x.cat.q - x.oracle.q,
        bound=lambda x: x.task.discount * x.gradient_span,
        statement="Q^CAT − Q° ≤ γc·span ∇ρ(d°)",
    ),
    theorem(
        "theorem1_tight",
        gap=lambda x: np.abs(x.shortfall),
        bound=lambda x: (
            x.task.discount * x.spans.min() + 2 * (1 + x.task.discount) * x.constants.lipschitz
        ),
        statement="|Q̃° − Q̃^CAT| ≤ γ·min e_j + 2(1 + γ)Lc",
    ),
)
