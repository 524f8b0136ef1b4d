"""The evaluation of a policy."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from dualcat.arrays import TINY, Array, frozen, largest
from dualcat.cautions.bound import BoundCaution
from dualcat.cautions.caution import Caution, bind
from dualcat.cautions.terms import OccupancyError
from dualcat.display import Displayable, label_index, likeliest
from dualcat.evaluation.accuracy import size_of
from dualcat.evaluation.chain.discounted import EXACT, FINEST, Chain
from dualcat.kernels.bellman import back_up
from dualcat.model.graph import reachable_states
from dualcat.model.mdp import MDP, check_discounted
from dualcat.model.tables import as_policy, choosing, under

if TYPE_CHECKING:
    import pandas as pd

ROUGHEST = 1e-8
"""The largest ℓ₁ error in an occupancy that a caution is read from."""
MAX_SHARPENINGS = 6


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation(Displayable):
    """What a policy earns, and what it pays in caution.

    Attributes:
        mdp: The model.
        values: The plain expected return from each state, `(S,)`.
        caution: c·ρ(d), its weight included; infinite outside the caution's domain.
    """

    mdp: MDP
    _choices: Array
    """Action indices or, as floats with one more axis, probabilities."""
    values: Array
    caution: float = 0.0
    _q: Array | None = field(default=None, kw_only=True)
    _occupancy: Array | None = field(default=None, kw_only=True)
    _headline: ClassVar[tuple[str, ...]] = ("objective", "expected_return", "caution")

    @cached_property
    def policy(self) -> Array:
        """`(S, A)` probabilities, defined in every state."""
        is_random = self._choices.dtype.kind == "f"
        return self._choices if is_random else frozen(self._probabilities(self._choices))

    @property
    def actions(self) -> Array:
        """The index of the likeliest action: `policy` without its last axis, and much smaller."""
        choices = self._choices
        return frozen(choices.argmax(axis=-1) if choices.dtype.kind == "f" else choices)

    @cached_property
    def q(self) -> Array:
        """The plain expected return from each pair, `(S, A)`; `-inf` on forbidden actions."""
        return (
            action_values(self.mdp, self.mdp.rewards, self.values) if self._q is None else self._q
        )

    @cached_property
    def occupancy(self) -> Array:
        """The discounted share of time in each pair, `(S, A)`; it sums to 1."""
        return occupancy_of(self.mdp, self.policy) if self._occupancy is None else self._occupancy

    @cached_property
    def expected_return(self) -> float:
        """The expected return from the start distribution."""
        return float(self.mdp.start @ self.values)

    @property
    def objective(self) -> float:
        """J: the expected return less the caution."""
        return self.expected_return - self.caution

    def summary(self) -> dict[str, object]:
        """Return the headline figures."""
        return {name: getattr(self, name) for name in self._headline}

    def to_frame(self, rows: int | None = None) -> pd.DataFrame:
        """Return each state's figures, its likeliest action and that action's probability."""
        import pandas as pd

        columns = {name: column[:rows] for name, column in self._columns().items()}
        chosen = likeliest(self._probabilities(self._choices[:rows]), self.mdp.actions)
        return pd.DataFrame(columns | chosen, label_index(self.mdp.states[:rows], "state"))

    def _columns(self) -> dict[str, Array]:
        return {"value": self.values, "occupancy": self.occupancy.sum(axis=1)}

    def _probabilities(self, choices: Array) -> Array:
        return choices if choices.dtype.kind == "f" else choosing(choices, self.mdp.n_actions)


def evaluate(mdp: MDP, policy: Any, caution: Caution | None = None) -> Evaluation:
    """Return a policy's values, occupancy and objective, exact to about twelve digits.

    Args:
        mdp: The model.
        policy: `(S, A)` probabilities or `(S,)` action indices.
        caution: What to subtract from the return.
    """
    return evaluate_bound(mdp, as_policy(mdp, policy), bind(caution, mdp))


def evaluate_bound(
    mdp: MDP,
    policy: Array,
    caution: BoundCaution | None = None,
    *,
    tolerance: float = EXACT,
    guess: Array | None = None,
    visits: Array | None = None,
    closely: float | None = None,
) -> Evaluation:
    """Evaluate a validated `(S, A)` policy.

    Args:
        mdp: The model.
        policy: `(S, A)` probabilities.
        caution: What to subtract from the return.
        tolerance: The relative error allowed in the values, and about that in the caution.
        guess: At the values.
        visits: A guess at the occupancy of each state.
        closely: An ℓ₁ error to work out the occupancy to, even without a caution.
    """
    chain, paid = chain_of(mdp, policy), under(policy, mdp.rewards)
    values = chain.values(paid, guess, tolerance)
    if not caution and closely is None:
        return Evaluation(mdp, frozen(policy), values)
    closely = min(max(tolerance / 20, FINEST), closely or ROUGHEST)
    for _ in range(MAX_SHARPENINGS):
        occupancy = occupancy_of(mdp, policy, chain, guess=visits, tolerance=closely)
        cost = caution.value(occupancy) if caution else 0.0
        if not caution or chain.band is not None:
            break
        # Near a barrier, or beside a huge reward, a small error in the occupancy goes a long way.
        size = size_of(values, paid, mdp.start, 1 / mdp.leak) + caution.unit
        allowed = max(tolerance, 100 * EXACT) * (size + (abs(cost) if cost < math.inf else 0))
        if (doubt := caution.doubt(occupancy, OccupancyError(closely))) <= allowed or not allowed:
            break
        closely *= allowed / doubt / 4 if doubt < math.inf else 1e-4
        visits = occupancy.sum(axis=1)
    return Evaluation(mdp, frozen(policy), values, cost, _occupancy=occupancy)


def value_error(evaluation: Evaluation) -> float:
    """Bound the error in an evaluation's values by their Bellman residual."""
    return largest(under(evaluation.policy, evaluation.q) - evaluation.values) / evaluation.mdp.leak


def chain_of(mdp: MDP, policy: Array) -> Chain:
    """Return the chain of `(S,)` actions or `(S, A)` probabilities, at the model's discount."""
    check_discounted(mdp)
    return Chain(mdp, policy)


def action_values(mdp: MDP, rewards: Array, values: Array) -> Array:
    """Return r + γ·P·V, `(S, A)`, with `-inf` on forbidden actions."""
    q, _ = back_up(mdp.dynamics.rows, frozen(mdp.restrict(rewards)), mdp.discount, frozen(values))
    return frozen(q)


def occupancy_of(
    mdp: MDP,
    policy: Array,
    chain: Chain | None = None,
    *,
    guess: Array | None = None,
    tolerance: float = EXACT,
) -> Array:
    """Return the occupancy of a validated `(S, A)` policy; `guess` is at its `(S,)` marginal.

    It is positive exactly where the policy can go, since KL tells a zero from any other number.
    """
    visits = (chain or chain_of(mdp, policy)).visits(mdp.leak * mdp.start, guess, tolerance)
    taken = policy > 0
    possible = taken & visitable_states(mdp, taken)[:, None]
    return frozen(np.maximum(visits[:, None] * policy, TINY) * possible)


def visitable_states(mdp: MDP, taken: Array) -> Array:
    """Return the states that have positive occupancy under a policy that takes these pairs."""
    return reachable_states(mdp.dynamics, taken & (mdp.discount > 0), mdp.start > 0)
