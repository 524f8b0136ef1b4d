"""The entropic utility U_β[X] = log E[exp(βX)] / β of a policy's return; β < 0 is risk-averse."""

import math
from collections.abc import Callable, Iterator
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


def risky_steps(mdp: MDP, beta: float) -> int:
    """Return the steps T after which the mean may replace the utility of an endless return."""
    # By Hoeffding's lemma that errs by at most |β|·γᵀ·span²/8, which the discount shrinks by γᵀ.
    span = float(np.ptp(paid_on_outcomes(mdp))) / mdp.leak
    slack = min(abs(beta) * span / (8 * TRUNCATION), 1e300)
    shrinks = slack > 1 and mdp.discount > 0
    return math.ceil(math.log(slack) / -math.log(mdp.discount) / 2) if shrinks else int(slack > 1)


def evar_of(utility: Callable[[float], float], level: float, mean: float, variance: float) -> float:
    """Return a return's EVaR, given its utility at any β; U(−1/τ) + τ·log α is concave in τ."""
    from scipy import optimize

    if level == 1 or not variance:
        return mean
    price = -math.log(level)
    # This τ is the best for a normal return, and no τ whose price exceeds its loss can be better.
    usual = math.sqrt(variance / (2 * price))
    most = (mean - utility(-1 / usual)) / price + usual
    found = optimize.minimize_scalar(
        lambda log: price * math.exp(log) - utility(-math.exp(-log)),
        bounds=(math.log(TRUNCATION * most / max(price, 1 / price)), math.log(most)),
        options={"xatol": 1e-5},
    )
    return -float(found.fun)


def action_utilities(mdp: MDP, policy: Array, beta: float) -> Array:
    """Return U_β of the endless discounted return from each pair, for a validated policy."""
    back_up, taken = UtilityBackup(mdp), policy > 0
    horizon = risky_steps(mdp, beta)
    values = chain_of(mdp, policy).values(under(policy, mdp.rewards))
    for step, later_beta in fading_betas(mdp, beta * mdp.discount, horizon):
        values = mixed_utility(policy, back_up(values, later_beta, taken), later_beta)
        tick("utilities", mdp.discount ** (2 * (horizon - step)))
    return frozen(back_up(values, beta))
