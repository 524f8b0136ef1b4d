"""One source policy, with what is worked out once and then serves every task."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from dualcat.arrays import Array, Immutable, frozen, largest
from dualcat.evaluation.accuracy import rounding
from dualcat.evaluation.chain.discounted import Chain
from dualcat.evaluation.evaluate import action_values, chain_of, occupancy_of
from dualcat.kernels.transfer.greedy import back_up_each
from dualcat.model.mdp import MDP
from dualcat.model.tables import under
from dualcat.programs.successor import state_successors
from dualcat.transfer.basis import Basis
from dualcat.transfer.family import is_same_family
from dualcat.transfer.ties import neutral_optimum


@dataclass(frozen=True, eq=False)
class Source(Immutable):
    """A validated `(S, A)` policy on a model. Libraries that extend one another share these.

    Attributes:
        task: The task that the policy was made for, if that is known. Its dynamics may be other
            than those of `mdp`.
        proved: The residual of the solve that gave the policy, if there was one.
    """

    mdp: MDP
    basis: Basis | None
    policy: Array
    task: MDP | None = None
    proved: float | None = None

    @classmethod
    def solved(cls, mdp: MDP, basis: Basis | None, task: MDP) -> Source:
        """Return the source that is optimal for a task."""
        policy, residual = neutral_optimum(task)
        # The bounds need the residual for the carried reward, which has rounding of its own.
        return cls(mdp, basis, policy, task, residual if is_same_family(mdp, task) else None)

    def prepare(self) -> None:
        """Work out the successor features and the occupancy now, so that no task pays for them."""
        if self.basis and self.basis.is_narrow:
            self.successors, self.occupancy  # noqa: B018 (both are cached)

    @cached_property
    def compact(self) -> Array:
        """The policy as `(S,)` actions if it is deterministic, and else as it is."""
        is_mixed = np.count_nonzero(self.policy) > len(self.policy)
        return self.policy if is_mixed else frozen(self.policy.argmax(axis=1).astype(np.int32))

    @cached_property
    def chain(self) -> Chain:
        """The policy's linear system, which evaluates the tasks that successor features cannot."""
        return chain_of(self.mdp, self.policy)

    @cached_property
    def occupancy(self) -> Array:
        """The occupancy from the start, `(S, A)`."""
        return occupancy_of(self.mdp, self.policy, self.chain)

    @cached_property
    def successors(self) -> Array:
        """The successor features of each state, `(S, K)`."""
        assert self.basis
        return state_successors(self.chain, self.policy, self.basis.on_pairs)

    @cached_property
    def own_values(self) -> Array:
        """V_j, the policy's values in its own task and under that task's dynamics, `(S,)`."""
        assert self.task
        return frozen(
            chain_of(self.task, self.policy).values(under(self.policy, self.task.rewards))
        )

    @cached_property
    def carried(self) -> MDP | None:
        """The task on `mdp` in which the policy has the same action values as in its own.

        Its reward is r_j + γ(P_j − P)V_j, so a policy that was optimal is optimal there too.
        """
        if self.task is None or is_same_family(self.mdp, self.task):
            return self.task
        change = (self.task.transitions - self.mdp.transitions) @ self.own_values
        paid = self.task.rewards + self.mdp.discount * change.reshape(self.mdp.shape)
        return self.mdp.with_rewards(paid)

    @cached_property
    def residual(self) -> float:
        """A bound on what the policy loses in its own task, from its worst state."""
        if self.proved is not None:
            return self.proved
        if (task := self.carried) is None:
            return np.inf
        values = self.values(task.rewards)
        best = action_values(task, task.rewards, values).max(axis=1)
        return largest(best - values) / self.mdp.leak + rounding(self.mdp, largest(values))

    @property
    def own_return(self) -> float:
        """The expected return in its own task, or NaN if that is unknown."""
        if self.task is None:
            return np.nan
        if self.carried is not self.task:
            return float(self.task.start @ self.own_values)
        return float(np.vdot(self.occupancy, self.task.rewards)) / self.mdp.leak

    def values(self, rewards: Array) -> Array:
        """Evaluate the policy on the model, for `(S, A)` rewards."""
        return self.chain.values(under(self.policy, rewards))

    def __getstate__(self) -> dict[str, Any]:
        # A sparse factorisation cannot be pickled.
        return {name: value for name, value in self.__dict__.items() if name != "chain"}


def backed_up(mdp: MDP, table: Array, sums: Array) -> Array:
    """Return table + γ·P·sums for each source's `(S,)` sums, as `(n, S, A)`."""
    q = np.empty((len(sums), table.size))
    back_up_each(mdp.dynamics.rows, frozen(table.ravel()), mdp.discount, frozen(sums), q)
    return frozen(q.reshape(-1, *mdp.shape))
