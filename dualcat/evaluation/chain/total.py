"""What a chain adds up to without a discount."""

from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from dualcat.arrays import EPSILON, Array, frozen
from dualcat.evaluation.chain.long_run import Absorption, LongRun, recurrent_classes
from dualcat.model.mdp import MDP
from dualcat.model.tables import one_hot, policy_matrix, under

BALANCED = 1e-12
"""A cycle whose mean is below this share of its rewards earns nothing, as 0.1 + 0.2 − 0.3."""


class TotalChain:
    """The limit of a policy's discounted sums as the discount tends to 1.

    Attributes:
        recurrent: The mask of the states in which the chain comes to rest.
    """

    def __init__(self, mdp: MDP, policy: Array) -> None:
        self.mdp, self.policy = mdp, one_hot(policy, mdp.n_actions)
        self.step = policy_matrix(self.policy) @ mdp.transitions
        self.recurrent = recurrent_classes(self.step)[1]

    @cached_property
    def _passage(self) -> Absorption:
        return Absorption(self.step, ~self.recurrent)

    def values(self, ends: Array | float = 0.0) -> Array:
        """Return each state's expected total, plus where it `ends`.

        It is infinite where the policy earns or loses on average for ever.
        """
        paid = under(self.policy, without_dust(self.mdp))
        if not paid[self.recurrent].any():
            return frozen(self._passage.values(paid, ends))
        run = LongRun(self.step)
        gains, sizes = (run.class_totals(run.stationary * x) for x in (paid, np.abs(paid)))
        is_endless = np.abs(gains) > BALANCED * sizes
        may_be_endless = may_reach(self.step, is_endless)
        gain, size = (self._passage.values(0.0, x * is_endless) for x in (gains, sizes))
        earns, loses = (may_reach(self.step, is_endless & (k * gains > 0)) for k in (1, -1))
        # Only where both can happen does the sign need more than the graph.
        sign = np.where(earns & loses, gain * (np.abs(gain) > BALANCED * size), 1.0 * earns - loses)
        finite = run.bias(paid if (may_be_endless & (sign == 0)).any() else paid * ~may_be_endless)
        finite = finite + self._passage.values(0.0, ends)
        return frozen(np.where(sign == 0, finite, np.copysign(np.inf, sign)))

    def visits(self) -> Array:
        """Return the expected visits to each pair before the chain comes to rest, `(S, A)`."""
        visits = self._passage.visits(self.mdp.start).clip(0) * ~self.recurrent
        return frozen(visits[:, None] * self.policy)


def may_reach(step: sparse.csr_array, targets: Array) -> Array:
    """Return the mask of the states from which a chain can enter the mask `targets`."""
    if not targets.any():
        return np.array(targets)
    origins = np.flatnonzero(targets)
    return np.isfinite(csgraph.dijkstra(step.T, indices=origins, unweighted=True, min_only=True))


def chance_of_hit(mdp: MDP, policy: Array, hits: Array) -> Array:
    """Return each state's chance of ever being hit, given each pair's chance `(S, A)` per visit."""
    policy = one_hot(policy, mdp.n_actions)
    hitting, missing = under(policy, hits), policy_matrix(policy * (1 - hits)) @ mdp.transitions
    # A hit leads to one more state, in which the chain ends.
    step = sparse.csr_array(sparse.hstack([missing, sparse.csr_array(hitting[:, None])]))
    step.resize((len(hitting) + 1,) * 2)
    moving = np.append(may_reach(missing, hitting > 0), False)
    ends = np.append(np.zeros(len(hitting)), 1.0)
    return (Absorption(step, moving).values(0.0, ends) * moving)[:-1].clip(0, 1)


def without_dust(mdp: MDP) -> Array:
    """Return the mean rewards, with 0 for a fair bet whose outcomes cancel but for rounding."""
    if mdp.outcome_rewards is None:
        return mdp.rewards
    dust = (2 + mdp.dynamics.widest) * EPSILON * mdp.dynamics.mean(np.abs(mdp.outcome_rewards))
    return np.where(np.abs(mdp.rewards) <= dust, 0.0, mdp.rewards)
