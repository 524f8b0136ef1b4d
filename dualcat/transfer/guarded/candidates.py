"""The best mixture of the occupancies of a few named policies, under any caution."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from dualcat.arrays import Array, frozen
from dualcat.evaluation.chain.discounted import EXACT
from dualcat.evaluation.evaluate import visitable_states
from dualcat.kernels.transfer.in_place import spread
from dualcat.model.tables import one_hot, under
from dualcat.solvers.columns.feasibility import make_feasible
from dualcat.solvers.columns.generation import ColumnGeneration
from dualcat.solvers.columns.pool import Column, Mixture, tabulate
from dualcat.solvers.criteria.criterion import SMALL_MODEL
from dualcat.solvers.problem import Problem
from dualcat.transfer.guarded.separable import mix_separably

ACCURACY = 1e-10
"""Relative changes in the objective below this are not worth another step."""
MAX_LINEARISATIONS = 8
"""How often a mixture is improved under a new tangent of a concave term."""
BRIEF = 400
"""Following the mass step by step pays only if the discount ends it within so many steps."""
ROUGH_OCCUPANCY = 1e-8
"""The ℓ₁ error allowed in a candidate's occupancy on a large model; the result is checked after."""
RESCUE = "rescue"


class Candidates(ColumnGeneration):
    """Collects candidates, evaluates each distinct one once, and mixes them.

    Attributes:
        names: Of the candidates, in the order in which they came.
        objectives: Each candidate's J.
        owners: For each column, the first candidate that had its policy.
        evaluations: The policy evaluations spent.
        tolerance: The ℓ₁ error allowed in a candidate's occupancy.
    """

    def __init__(self, problem: Problem, size: float) -> None:
        super().__init__(problem, size)
        mdp = problem.mdp
        self.owners: list[int] = []
        self.names: list[str] = []
        self.objectives: list[float] = []
        self.evaluations = 0
        self.tolerance = EXACT if mdp.n_states <= SMALL_MODEL else ROUGH_OCCUPANCY
        self._may_be_local = (
            mdp.n_states > max(SMALL_MODEL, 10 * int(np.count_nonzero(mdp.start)))
            and mdp.discount**BRIEF < self.tolerance
            and mdp.dynamics.bandwidth is None
        )
        self._known: dict[bytes, float] = {}
        self._incumbent: Mixture | None = None

    def add(self, name: str, policy: Array, occupancy: Array | None = None) -> None:
        """Add `(S,)` actions or `(S, A)` probabilities, whose `occupancy` may be known."""
        if (key := policy.tobytes()) not in self._known:
            column = self._column(policy, occupancy)
            self.pool.columns += [column] if column else []
            self._known[key] = self._owned(column) if column else -math.inf
        self.names.append(name)
        self.objectives.append(self._known[key])

    def rescue(self) -> int:
        """Add policies of least danger until a mixture is feasible; return how many it took."""
        if math.isfinite(max(self.objectives)):
            return 0
        known = len(self.pool.columns)
        make_feasible(self.master, self.pool)
        for column in self.pool.columns[known:]:
            self.objectives.append(self._owned(column))
            self.names.append(RESCUE)
        return len(self.pool.columns) - known

    def mix(self) -> Mixture:
        """Return the best mixture found, which is no worse than any column or the last one."""
        columns, own = list(self.pool.columns), [self.objectives[k] for k in self.owners]
        shares, objective = np.eye(len(own))[np.argmax(own)], max(own)
        if (last := self._incumbent) and last.value > objective:
            shares, objective = np.pad(last.shares, (0, len(own) - len(last.shares))), last.value
        # A concave term lies below its tangent, so mixing under the tangent can only raise J.
        for _ in range(MAX_LINEARISATIONS if self.problem.caution.envelope else 1):
            proposed, previous = self._mixed_near(columns, shares), objective
            if (reached := self.objective(proposed)) > objective or objective == -math.inf:
                shares, objective = proposed.shares, reached
            if reached <= previous + ACCURACY * abs(reached):
                break
        self._incumbent = replace(proposed, shares=shares, value=objective)
        return self._incumbent

    def occupancy(self, mixture: Mixture) -> Array:
        """Return a mixture's occupancy, `(S, A)`."""
        # A linear solve leaves rounding errors in states that a policy cannot reach.
        total = mixture.occupancy(self.problem.mdp.n_actions)
        return total * self.problem.open_pairs if self.problem.separable else total

    def objective(self, mixture: Mixture) -> float:
        """Return J of a mixture."""
        mdp, caution = self.problem.mdp, self.problem.caution
        if caution.scored:
            occupancy = self.occupancy(mixture)
            return float(np.vdot(occupancy, mdp.rewards)) / mdp.leak - caution.value(occupancy)
        gains, statistics = tabulate(mixture.columns)
        return float(gains @ mixture.shares - caution.of_statistics(statistics @ mixture.shares))

    def _alone(self, columns: list[Column], shares: Array) -> Mixture:
        return Mixture(columns, shares, self.master.limits, np.empty(0), -math.inf)

    def _mixed_near(self, columns: list[Column], centre: Array) -> Mixture:
        """Mix under the tangent of any concave term at the mixture `centre`."""
        problem, gains, charges = self.problem, tabulate(columns)[0], np.zeros(len(columns))
        if envelope := problem.caution.envelope:
            costs = envelope.gradient(self.occupancy(self._alone(columns, centre)))
            charges = np.array([column.visits @ under(column.policy, costs) for column in columns])
        mixture = self._mixed_linearly(columns, gains - charges)
        if not problem.separable:
            return mixture
        shares, margins = mix_separably(self.master, mixture, charges)
        # Only the prices are wanted: the summaries', with the other terms linearised there.
        return replace(self._mixed_linearly(columns, margins), shares=shares)

    def _mixed_linearly(self, columns: list[Column], gains: Array) -> Mixture:
        if not len(self.problem.statistics):
            return self._alone(columns, np.eye(len(gains))[gains.argmax()])
        unit = abs(gains.max()) + self.problem.caution.unit
        return self.master.best(columns, unit, 100 * ACCURACY * unit, gains)

    def _column(self, policy: Array, occupancy: Array | None) -> Column | None:
        """Evaluate a policy, unless it leaves the support of a separable term."""
        mdp = self.problem.mdp
        if self.problem.separable:
            taken = one_hot(policy, mdp.n_actions) > 0
            if (taken & ~self.problem.open_pairs)[visitable_states(mdp, taken)].any():
                return None
        needed = self.pool.fine_enough(policy, self.tolerance)
        if occupancy is not None and (needed >= EXACT or mdp.dynamics.bandwidth is not None):
            return self.pool.column(policy, occupancy @ np.ones(mdp.n_actions))
        self.evaluations += 1
        if policy.ndim == 1 and self._may_be_local:
            # Near one start, the occupancy is quicker to find by following the mass.
            start = mdp.discount, mdp.start, needed, 2 * BRIEF
            visits, self._may_be_local = spread(mdp.dynamics.rows, frozen(policy), *start)
            if self._may_be_local:
                return self.pool.column(policy, visits)
        return self.pool.evaluate(policy, self.tolerance, self._nearest(policy))

    def _nearest(self, policy: Array) -> Column | None:
        """Return the column that spends least time where it differs from `policy`."""
        alike = [c for c in self.pool.columns if c.policy.ndim == 1 == policy.ndim]
        if not alike or self.problem.mdp.dynamics.bandwidth is not None:
            return None
        return min(alike, key=lambda column: column.visits @ (column.policy != policy))

    def _owned(self, column: Column) -> float:
        """Give a new column to the next candidate, and return its objective."""
        self.owners.append(len(self.names))
        return self.objective(self._alone([column], np.ones(1)))
