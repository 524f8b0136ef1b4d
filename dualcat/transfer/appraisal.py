"""The sources as seen from one task and one caution: every table that CAT is made of."""

from __future__ import annotations

from functools import cached_property, partial
from typing import Any, Literal, get_args

import numpy as np

from dualcat.arguments import as_choice
from dualcat.arrays import Array, frozen
from dualcat.cautions.caution import Caution, bind
from dualcat.cautions.terms import Summary
from dualcat.evaluation.evaluate import chain_of
from dualcat.kernels.transfer.greedy import choose, pool, pool_backups
from dualcat.model.mdp import MDP
from dualcat.transfer.library import Library, check_library
from dualcat.transfer.source import backed_up

Scope = Literal["policy", "state", "action"]
SCOPES: tuple[Scope, ...] = get_args(Scope)
CACHED = 30_000
"""About this many numbers, with what is computed from them, fit in the processor's cache."""


class Appraisal:
    """Works out each table when it is first asked for, and counts what that costs.

    A table of a scope broadcasts against `(n, S, A)`: it ends in `(n, 1, 1)` for `"policy"`,
    `(n, S, 1)` for `"state"` and `(n, S, A)` for `"action"`.

    Attributes:
        rewards: The task's expected rewards, `(S, A)`.
        values: The sources' values in the task, `(n, S)`.
        caution: The caution, bound to the model `carrier`.
        evaluations: The policy evaluations spent so far, apart from those that a library keeps.
    """

    def __init__(self, library: Library, task: Any, caution: Caution | None = None) -> None:
        self.library, self.rewards = check_library(library), library.rewards(task)
        self._task = task if isinstance(task, MDP) else None
        # Only a caution such as the variance reads the rewards, which cost more to spell out.
        if getattr(caution, "reads_rewards", False):
            self._task = library.task(task)
        self.carrier = self._task or library.model
        self.caution = bind(caution, self.carrier)
        weights = None if isinstance(task, MDP) else task
        self.values, self.evaluations = library.sums(self.rewards, weights)
        self._safest: dict[bytes, tuple[Array, Array]] = {}

    @cached_property
    def task(self) -> MDP:
        """The task; from weights, it holds only expected rewards unless the caution needs more."""
        return self._task or self.library.model.with_rewards(self.rewards)

    @cached_property
    def q(self) -> Array:
        """The sources' action values, `(n, S, A)`; `-inf` on forbidden actions."""
        return backed_up(self.carrier, self.library.model.restrict(self.rewards), self.values)

    @cached_property
    def sums(self) -> Array:
        """The sources' values `(K, n, S)`, with each of the caution's K tables as the reward."""
        sums = [self.sums_of(table) for table in self.caution.statistics]
        return np.array(sums).reshape(-1, *self.values.shape)

    def statistics(self, scope: Scope) -> Array:
        """Return the K statistics ⟨d, m⟩ of each source's occupancy, along a first axis."""
        if check_scope(scope) == "policy":
            return self._start_statistics
        if scope == "action":
            return self._pair_statistics
        return self.carrier.leak * self.sums[..., None]

    def penalties(self, scope: Scope) -> Array:
        """Return c·ρ of each source's occupancy; it is infinite where the source is dropped."""
        check_scope(scope)
        library, total = self.library, np.zeros((len(self.library), 1, 1))
        for term in self.caution.scored:
            if scope == "policy":
                total[:, 0, 0] += [term.value(occupancy) for occupancy in library.occupancies]
                continue
            sums = [partial(_values, library.model, policy) for policy in library.policies]
            pairs = zip(library.policies, sums, strict=True)
            total = total + [term.from_each_start(*pair, scope == "action") for pair in pairs]
            self.evaluations += term.solves * len(library)
        if self.caution.summaries:
            x = self.statistics(scope)
            if x.size <= CACHED:
                return total + self.caution.of_statistics(x)
            # A block of states at a time keeps the intermediate tables in the processor's cache.
            total, step = np.broadcast_to(total, x.shape[1:]), max(CACHED // x[:, :, 0].size, 1)
            penalties = np.empty(total.shape)
            for block in (np.s_[:, k : k + step] for k in range(0, total.shape[1], step)):
                np.add(total[block], self.caution.of_statistics(x[:, *block]), penalties[block])
            return penalties
        return total

    def pool(self, penalties: Array) -> tuple[Array, Array]:
        """Return the best Q − penalty of any source, `(S, A)`, and the source that has it."""
        if penalties.size == len(penalties) and "q" not in vars(self):
            return self._pool_backups(self.rewards, self.values, penalties.ravel())
        return pool(self.q, frozen(penalties))

    def safest(self, scope: Scope) -> tuple[Array, Array]:
        """Return the actions that are greedy for `safety`, and the sources that decided."""
        dangers = self._dangers(scope)
        if (key := dangers.tobytes()) not in self._safest:
            pooled = self._pool_backups(*self._safety(dangers), np.zeros(len(self.library)))
            self._safest[key] = choose(*pooled)
        return self._safest[key]

    def safety(self, scope: Scope) -> Array:
        """Return the sources' action values for the reward −danger: what CAT falls back on.

        Of several cautions, those count that drop some source in this scope; if none does, every
        barrier counts.
        """
        rewards, values = self._safety(self._dangers(scope))
        return backed_up(self.carrier, self.library.model.restrict(rewards), values)

    def _safety(self, dangers: Array) -> tuple[Array, Array]:
        """Return the reward −danger, `(S, A)`, and the sources' values for it."""
        prices, supports = -dangers, [term.support for term in self.caution.separable]
        rewards = np.tensordot(prices, self.caution.statistics, 1)
        values = np.tensordot(prices, self.sums, 1)
        if supports and (outside := self.library.allowed & ~np.all(supports, axis=0)).any():
            return rewards - outside, values - self.sums_of(1.0 * outside)
        return rewards, values

    def _dangers(self, scope: Scope) -> Array:
        """Return how much each statistic counts as danger, `(K,)`."""
        x = self.statistics(scope)
        breached, barriers = np.zeros(len(x)), np.zeros(len(x))
        for term, span in self.caution.spans:
            breached[span], barriers[span] = _way_out(term, x[span]), term.danger
        return breached if breached.any() else barriers

    def _pool_backups(self, rewards: Array, values: Array, penalties: Array) -> tuple[Array, Array]:
        mdp = self.library.model
        paid, values = frozen(mdp.restrict(rewards).ravel()), frozen(values)
        best, owners = pool_backups(
            mdp.dynamics.rows, paid, mdp.discount, values, frozen(penalties)
        )
        return best.reshape(mdp.shape), owners.reshape(mdp.shape)

    @cached_property
    def _start_statistics(self) -> Array:
        x = [self.caution.measure(occupancy) for occupancy in self.library.occupancies]
        return frozen(np.array(x).T[..., None, None])

    @cached_property
    def _pair_statistics(self) -> Array:
        leak, tables = self.carrier.leak, zip(self.caution.statistics, self.sums, strict=True)
        x = [backed_up(self.carrier, leak * table, leak * own) for table, own in tables]
        return x[0][None] if len(x) == 1 else np.reshape(x, (-1, *self.q.shape))

    def sums_of(self, table: Array) -> Array:
        """Return the sources' values `(n, S)` with a table as the reward."""
        sums, cost = self.library.sums(table)
        self.evaluations += cost
        # Rounding where a statistic is 0 could take it outside a domain such as x ≥ 0.
        return sums.clip(table.min() / self.carrier.leak, table.max() / self.carrier.leak)


def no_penalties(library: Library) -> Array:
    """Return the penalties that make CAT into GPI."""
    return frozen(np.zeros((len(library), 1, 1)))


def check_scope(scope: Scope) -> Scope:
    """Return `scope`, if it is one."""
    return as_choice(scope, SCOPES, "scope")


def _values(mdp: MDP, policy: Array, rewards: Array) -> Array:
    return chain_of(mdp, policy).values(rewards)


def _way_out(term: Summary, x: Array) -> Array:
    """Return the direction in which statistics `(k, ...)` leave a term's domain, or zeros."""
    points = x.reshape(len(x), -1)
    if not (outside := np.isinf(term.at(points))).any():
        return np.zeros(len(x))
    if term.danger.any():
        return term.danger
    return sum((slope for slope, _ in term.walls(points[:, outside.argmax()])), np.zeros(len(x)))
