"""The entropic utility U_β[X] = log E[exp(βX)] / β of a policy's return; β < 0 is risk-averse."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from dualcat.arrays import Array, frozen
from dualcat.errors import ModelError
from dualcat.evaluation.evaluate import chain_of
from dualcat.kernels.risk import back_up_utility, row_utilities
from dualcat.model.mdp import MDP, paid_on_outcomes
from dualcat.model.tables import as_policy, policy_steps, under
from dualcat.progress import tick

TRUNCATION = 1e-9
"""The error that cutting off an endless return may cause, as a share of the return's range."""


def mixed_utility(chances: Array, amounts: Array, beta: float) -> Array:
    """Return U_β along each row of two tables: of a policy's choice of action, for instance."""
    return frozen(row_utilities(frozen(chances), frozen(amounts), beta))


class UtilityBackup:
    """The map from next utilities V, `(S,)`, to U_β[r + γ·V(s′)], `(S, A)`, in one model."""

    def __init__(self, mdp: MDP) -> None:
        self.mdp, self.paid = mdp, paid_on_outcomes(mdp)

    def __call__(self, values: Array, beta: float, taken: Array | None = None) -> Array:
        """Back up the allowed pairs, or only those in the mask `taken`; the rest are `-inf`."""
        mdp, dynamics = self.mdp, self.mdp.dynamics
        mask = mdp.allowed if taken is None else frozen(taken)
        return back_up_utility(
            dynamics.rows, dynamics.widest, self.paid, mask, mdp.discount, beta, frozen(values)
        )


def as_schedule(mdp: MDP, policy: Any, horizon: int) -> Array:
    """Return `(S,)`, `(S, A)` or `(horizon, S, A)` as the last; a stationary one is not copied."""
    if (table := policy_steps(policy)) is None:
        return np.broadcast_to(as_policy(mdp, policy), (horizon, *mdp.shape))
    if len(table) != horizon:
        raise ModelError(f"the policy covers {len(table)} steps, but the horizon is {horizon}")
    return frozen(np.stack([as_policy(mdp, step) for step in table]))


def fading_betas(mdp: MDP, beta: float, horizon: int) -> Iterator[tuple[int, float]]:
    """Yield each step t from the last to the first, with the βγᵗ that applies from there on."""
    for step in reversed(range(horizon)):
        yield step, beta * mdp.discount**step


def action_utilities(mdp: MDP, policy: Array, beta: float) -> Array:
    """Return U_β of the endless discounted return from each pair, for a validated policy."""
    back_up, taken = UtilityBackup(mdp), policy > 0
    # From step T on, the mean replaces the utility. By Hoeffding's lemma that errs by at most
    # |β|·γᵀ·span²/8, and the discount shrinks it by γᵀ again.
    slack = min(abs(beta) * float(np.ptp(back_up.paid)) / mdp.leak / (8 * TRUNCATION), 1e300)
    shrinks = slack > 1 and mdp.discount > 0
    horizon = math.ceil(math.log(slack) / -math.log(mdp.discount) / 2) if shrinks else 0
    values = chain_of(mdp, policy).values(under(policy, mdp.rewards))
    for step, later_beta in fading_betas(mdp, beta * mdp.discount, horizon):
        values = mixed_utility(policy, back_up(values, later_beta, taken), later_beta)
        tick("utilities", mdp.discount ** (2 * (horizon - step)))
    return frozen(back_up(values, beta))
