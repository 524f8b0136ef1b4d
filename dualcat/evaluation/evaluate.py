"""The evaluation of a policy."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from dualcat.arrays import TINY, Array, frozen
from dualcat.cautions.caution import Caution, bind
from dualcat.cautions.terms import BoundCaution
from dualcat.display import Displayable, label_index, likeliest
from dualcat.evaluation.chain.discounted import EXACT, Chain
from dualcat.kernels.bellman import back_up
from dualcat.model.graph import reachable_states
from dualcat.model.mdp import MDP, check_discounted
from dualcat.model.tables import as_policy, under

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation(Displayable):
    """What a policy earns, and what it pays in caution.

    Attributes:
        mdp: The model.
        policy: `(S, A)` probabilities, defined in every state.
        values: The plain expected return from each state, `(S,)`.
        q: The same from each pair, `(S, A)`; `-inf` on forbidden actions.
        caution: c·ρ(d), its weight included; infinite outside the caution's domain.
    """

    mdp: MDP
    policy: Array
    values: Array
    q: Array
    caution: float
    _occupancy: Array | None = field(default=None, kw_only=True)

    @cached_property
    def occupancy(self) -> Array:
        """The discounted share of time in each pair, `(S, A)`; it sums to 1."""
        return occupancy_of(self.mdp, self.policy) if self._occupancy is None else self._occupancy

    @cached_property
    def expected_return(self) -> float:
        """The expected discounted return from the start distribution."""
        return float(self.mdp.start @ self.values)

    @property
    def objective(self) -> float:
        """J: the expected return less the caution."""
        return self.expected_return - self.caution

    def summary(self) -> dict[str, object]:
        """Return the objective and its two parts."""
        names = ("objective", "expected_return", "caution")
        return {name: getattr(self, name) for name in names}

    def to_frame(self, rows: int | None = None) -> pd.DataFrame:
        """Return each state's value, occupancy, likeliest action and that action's probability."""
        import pandas as pd

        return pd.DataFrame(
            {
                "value": self.values[:rows],
                "occupancy": self.occupancy[:rows].sum(axis=1),
                **likeliest(self.policy[:rows], self.mdp.actions),
            },
            index=label_index(self.mdp.states[:rows], "state"),
        )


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
    occupancy: Array | None = None,
    chain: Chain | None = None,
) -> Evaluation:
    """Evaluate a validated `(S, A)` policy, reusing whatever is already known of it."""
    chain = chain or chain_of(mdp, policy)
    values = chain.values(under(policy, mdp.rewards), guess, tolerance)
    if caution and occupancy is None:
        occupancy = occupancy_of(mdp, policy, chain, tolerance=tolerance)
    paid = caution.value(occupancy) if caution and occupancy is not None else 0.0
    q = action_values(mdp, mdp.rewards, values)
    return Evaluation(mdp, frozen(policy), values, q, paid, _occupancy=occupancy)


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
