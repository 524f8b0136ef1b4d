"""The best mixture of the occupancies of a few candidate policies, under any caution."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from dualcat.arrays import Array, frozen
from dualcat.cautions.terms import BoundCaution
from dualcat.cautions.variance import VarianceTerm
from dualcat.evaluation.chain.discounted import EXACT
from dualcat.evaluation.evaluate import visitable_states
from dualcat.kernels.in_place import spread
from dualcat.model.mdp import MDP
from dualcat.model.tables import one_hot, under
from dualcat.solvers.accuracy import SMALL_MODEL
from dualcat.solvers.columns.feasibility import make_feasible
from dualcat.solvers.columns.master import Master
from dualcat.solvers.columns.pool import Column, column_of, policy_of, tabulate
from dualcat.solvers.problem import Problem
from dualcat.solvers.scalar_search import split_variance
from dualcat.transfer.guarded.separable import least_divergent

ACCURACY = 1e-10
"""Relative changes in the objective below this are not worth another step."""
MAX_CENTRINGS = 8
BRIEF = 400
"""Following the mass step by step pays only if the discount ends it within so many steps."""
RESCUE = "rescue"


@dataclass(frozen=True, eq=False)
class Blend:
    """A mixture, and a linear function that lies below the caution's convex terms.

    Attributes:
        shares: Of the mixer's columns.
        prices: λ, such that those terms are at least λ·x − `offset` for any statistics x.
        moments: The mixture's two moments of the reward, if the caution has a variance.
        slopes: The prices, and the variance's slope, in the order of the caution's statistics.
    """

    shares: Array
    objective: float
    prices: Array
    offset: float
    moments: Array
    slopes: Array


class Mixer:
    """Collects candidates, evaluates each distinct one once, and mixes them.

    Attributes:
        problem: The task with the convex part of the caution.
        variance: The rest of the caution.
        names: Of the candidates, in the order in which they came.
        objectives: Each candidate's J.
        owners: For each column, the first candidate that had its policy.
        evaluations: The policy evaluations spent.
        tolerance: The ℓ₁ error allowed in a candidate's occupancy.
    """

    def __init__(self, task: MDP, caution: BoundCaution) -> None:
        weight, convex = split_variance(caution)
        spreads = [term for term in caution.terms if isinstance(term, VarianceTerm)]
        self.caution, self.problem = caution, Problem(task, convex)
        self.variance = BoundCaution(
            task.shape, tuple(replace(term, weight=weight) for term in spreads[:1])
        )
        self.master = Master(self.problem)
        self.columns: list[Column] = []
        self.moments: list[Array] = []
        self.owners: list[int] = []
        self.names: list[str] = []
        self.objectives: list[float] = []
        self.evaluations = 0
        self.tolerance = EXACT if task.n_states <= SMALL_MODEL else 1e-8
        self._may_be_local = (
            task.n_states > max(SMALL_MODEL, 10 * int(np.count_nonzero(task.start)))
            and task.discount**BRIEF < self.tolerance
            and task.dynamics.bandwidth is None
        )
        self._known: dict[bytes, float] = {}

    def add(self, name: str, policy: Array, occupancy: Array | None = None) -> None:
        """Add `(S,)` actions or `(S, A)` probabilities, whose `occupancy` may be known."""
        if (key := policy.tobytes()) not in self._known:
            column = self._column(policy, occupancy)
            self._known[key] = self._keep(column) if column else -math.inf
        self.names.append(name)
        self.objectives.append(self._known[key])

    def rescue(self) -> int:
        """Add policies of least danger until a mixture is feasible; return how many it took."""
        if math.isfinite(max(self.objectives)):
            return 0
        columns = list(self.columns)
        make_feasible(self.master, columns)
        found = columns[len(self.columns) :]
        for column in found:
            self.objectives.append(self._keep(column))
            self.names.append(RESCUE)
        return len(found)

    def best(self, incumbent: Blend | None = None) -> Blend:
        """Return the best mixture found, which is no worse than any column or the `incumbent`."""
        shares = np.zeros(len(self.columns))
        shares[np.argmax([self.objectives[k] for k in self.owners])] = 1.0
        objective = self.objectives[self.owners[shares.argmax()]]
        if incumbent and incumbent.objective > objective:
            shares = np.append(incumbent.shares, np.zeros(len(shares) - len(incumbent.shares)))
            objective = incumbent.objective
        # The variance lies below its tangent, so mixing under the tangent can only raise J.
        for _ in range(MAX_CENTRINGS if self.variance else 1):
            proposed, prices, offset = self._mix(shares)
            reached, previous = self.objective(proposed), objective
            if reached > objective or objective == -math.inf:
                shares, objective = proposed, reached
            if reached <= previous + ACCURACY * abs(reached):
                break
        moments = shares @ self.moments
        return Blend(shares, objective, prices, offset, moments, self.slopes(prices, *moments[:1]))

    def safest(self) -> Array:
        """Return the shares of the mixture that lies deepest within the limits."""
        return self.master.least_violation(tabulate(self.columns)[1]).shares

    def objective(self, shares: Array) -> float:
        """Return J of a mixture."""
        gains, statistics = tabulate(self.columns)
        gain, mdp = float(gains @ shares), self.problem.mdp
        if divergence := self.problem.divergence:
            occupancy = self.occupancy(shares)
            gain = float(np.vdot(occupancy, mdp.rewards)) / mdp.leak - divergence.value(occupancy)
        return self._value(gain, statistics @ shares, shares @ self.moments)

    def occupancy(self, shares: Array) -> Array:
        """Return a mixture's occupancy, `(S, A)`."""
        total = np.zeros(self.problem.mdp.shape)
        for share, column in zip(shares, self.columns, strict=True):
            if share > 0:
                total += (share * column.visits)[:, None] * one_hot(column.policy, total.shape[1])
        # A linear solve leaves dust in states that a policy cannot reach.
        divergence = self.problem.divergence
        return total * (divergence.reference > 0) if divergence else total

    def policy(self, shares: Array, filler: Array) -> Array:
        """Return a mixture's policy: `filler` where it never goes, and `(S,)` if it can be."""
        main = self.columns[shares.argmax()]
        if np.count_nonzero(shares) == main.policy.ndim == filler.ndim == 1:
            return np.where(main.visits > 0, main.policy, filler)
        return policy_of(self.occupancy(shares), filler)

    def slopes(self, prices: Array, mean: float = 0.0) -> Array:
        """Return the prices, and the variance's slope at a `mean`, in the statistics' order."""
        slopes = np.zeros(len(self.caution.statistics))
        is_convex = np.ones(len(slopes), dtype=bool)
        for term, span in self.caution.spans():
            if isinstance(term, VarianceTerm):
                slopes[span], is_convex[span] = term.slope(np.array([mean, 0.0])), False
        slopes[is_convex] = prices
        return slopes

    def _mix(self, centre: Array) -> tuple[Array, Array, float]:
        """Mix under the variance's tangent at the mixture `centre`; return shares and prices."""
        gains, statistics = tabulate(self.columns)
        spreads = np.zeros(len(gains))
        for term in self.variance.terms:
            spreads += np.array(self.moments) @ term.slope(centre @ self.moments)
        shares, prices, offset = self._mix_linear(gains - spreads, statistics)
        if divergence := self.problem.divergence:
            mdp, support = self.problem.mdp, divergence.reference > 0
            rows = np.array([self.occupancy(own)[support] for own in np.eye(len(gains))])
            gains = rows @ mdp.rewards[support] / mdp.leak - spreads
            shares, margins = least_divergent(self.master, gains, statistics, rows, shares)
            # Only the prices are wanted: those of the terms, with KL linearised at the optimum.
            _, prices, offset = self._mix_linear(margins, statistics)
        return shares, prices, offset

    def _mix_linear(self, gains: Array, statistics: Array) -> tuple[Array, Array, float]:
        if not len(statistics):
            return np.eye(len(gains))[gains.argmax()], np.empty(0), 0.0
        unit = abs(gains.max()) + self.problem.caution.weight
        mixture = self.master.best(gains, statistics, unit, 100 * ACCURACY * unit)
        return mixture.shares, *mixture.limits.minorant(mixture.multipliers)

    def _column(self, policy: Array, occupancy: Array | None) -> Column | None:
        """Evaluate a policy, unless it leaves the support of a KL reference."""
        problem, mdp, divergence = self.problem, self.problem.mdp, self.problem.divergence
        if divergence:
            taken = one_hot(policy, mdp.n_actions) > 0
            if (taken & (divergence.reference == 0))[visitable_states(mdp, taken)].any():
                return None
        if occupancy is not None:
            visits = occupancy @ np.ones(mdp.n_actions)
        else:
            self.evaluations += 1
            if (local := self._local_visits(policy)) is None:
                return column_of(problem, policy, self.tolerance, self._nearest(policy))
            visits = local
        gain = float(visits @ under(policy, mdp.rewards)) / mdp.leak
        if divergence:
            gain -= divergence.value(visits[:, None] * one_hot(policy, mdp.n_actions))
        statistics = [visits @ under(policy, table) for table in problem.statistics]
        return Column(policy, visits, gain, np.array(statistics))

    def _local_visits(self, policy: Array) -> Array | None:
        """Return the occupancy of each state, if it is quick to find by following the mass."""
        mdp = self.problem.mdp
        if policy.ndim > 1 or not self._may_be_local:
            return None
        visits, self._may_be_local = spread(
            mdp.dynamics.rows, frozen(policy), mdp.discount, mdp.start, self.tolerance, 2 * BRIEF
        )
        return visits if self._may_be_local else None

    def _nearest(self, policy: Array) -> Column | None:
        """Return the column that spends least time where it differs from `policy`."""
        alike = [c for c in self.columns if c.policy.ndim == 1 == policy.ndim]
        if not alike or self.problem.mdp.dynamics.bandwidth is not None:
            return None
        return min(alike, key=lambda column: column.visits @ (column.policy != policy))

    def _keep(self, column: Column) -> float:
        moments = [column.visits @ under(column.policy, m) for m in self.variance.statistics]
        self.columns.append(column)
        self.moments.append(np.array(moments))
        self.owners.append(len(self.names))
        return self._value(column.gain, column.statistics, self.moments[-1])

    def _value(self, gain: float, statistics: Array, moments: Array) -> float:
        paid = self.problem.caution.of_statistics(statistics) + self.variance.of_statistics(moments)
        return gain - float(paid)
