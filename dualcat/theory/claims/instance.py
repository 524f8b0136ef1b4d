"""One transfer problem, with every quantity that a bound is made of."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cached_property
from typing import TypeVar

import numpy as np
from scipy import sparse

from dualcat.arrays import EPSILON, Array, largest
from dualcat.cautions.terms import UNBOUNDED, Constants
from dualcat.errors import SolverError
from dualcat.evaluation.accuracy import occupancy_error, rounding
from dualcat.evaluation.evaluate import value_error
from dualcat.kernels.transfer.greedy import OWN_TIE, SHARED_TIE
from dualcat.theory.claims.constants import box_around, is_covered, reachable_box
from dualcat.theory.claims.oracles import allowance, certified_error, stationary_error
from dualcat.theory.claims.policies import NotApplicable, Policies

NEARLY = 1e-4
"""A policy counts as optimal if it loses at most this share; what it loses goes into the slack."""
STEEP = 0.01
"""The caution counts as smooth at the oracle if its gradient errs by at most this share."""


Shared = TypeVar("Shared")


class Instance(Policies):
    """A library, a task, a caution and a reading: what a claim is checked on.

    Every quantity is computed on first use and then kept, so all claims share a few solves. One
    that does not exist here raises `NotApplicable`, which a claim turns into its verdict.

    Args:
        library: The sources. Most bounds need to know their tasks.
        task: An MDP, or weights on the library's features.
        caution: c·ρ.
        scope: `"policy"`, `"state"` or `"action"`.
        oracle: `solve(task, caution)`, if you have it already.
        **reading: The other fields of `Reading`.

    Examples:
        >>> problem = dc.report.load_problem("gridworld")
        >>> x = problem.apply(dc.theory.Instance)
        >>> round(x.oracle.objective - x.cat.objective, 2)
        0.01
    """

    def shared(self, function: Callable[[Instance], Shared]) -> Shared:
        """Return `function(self)`, which is computed once however many claims ask for it."""
        known = self.__dict__.setdefault("_shared", {})
        if function not in known:
            known[function] = function(self)
        return known[function]

    @cached_property
    def shortfall(self) -> Array:
        """Q̃° − Q̃^CAT, `(S, A)`; 0 where both are `-inf`."""
        oracle, cat = self.penalised(self.oracle), self.penalised(self.cat)
        return np.subtract(oracle, cat, out=np.zeros(cat.shape), where=oracle != cat)

    @cached_property
    def distances(self) -> Array:
        """‖r − r_j‖∞ over the allowed pairs, `(n,)`; r_j is carried, if its dynamics differ."""
        return np.abs(self._reward_ranges).max(axis=1)

    @cached_property
    def optimal_distances(self) -> Array:
        """`distances`, for the bounds that also need each source to be optimal in its own task."""
        self._require_optimal_sources()
        return self.distances

    @cached_property
    def spans(self) -> Array:
        """e_j = span(r − r_j)/h, `(n,)`: the most that an optimal source can lose in the task."""
        self._require_optimal_sources()
        return np.ptp(self._reward_ranges, axis=1) / self.leak

    @cached_property
    def weight_distances(self) -> Array:
        """φ_max·‖w − w_j‖, `(n,)`, plus the largest errors of the two fits of weights."""
        self._require_optimal_sources()
        fit = self.library.fit(self.task)
        assert self.library.features is not None
        table = self.library.features.table
        squares = table.power(2) if sparse.issparse(table) else table**2
        longest = math.sqrt(squares.sum(axis=1).max())
        return np.array(
            [
                longest * np.linalg.norm(fit.weights - own.weights) + fit.residual + own.residual
                for own in map(self.library.fit, self.source_tasks)
            ]
        )

    @property
    def constants(self) -> Constants:
        """c·L, c·K and c·Δ, as `.lipschitz`, `.bound` and `.spread`; each may be infinite."""
        return self._constants[0]

    @property
    def validity(self) -> str:
        """Where the constants are valid: `"global"`, `"local"` or `"given"`."""
        return self._constants[1]

    @cached_property
    def gradient_span(self) -> float:
        """c·span ∇ρ(d°), plus any error in that gradient which the slack leaves out."""
        error = self._stationary_error
        if error < math.inf:
            gradient = self.bound_caution.gradient(self.oracle.occupancy)
            span = float(np.ptp(gradient[self.task.allowed]))
            if error <= self._allowance:
                return span
            # A steep barrier's gradient moves far more than the objective that was certified.
            if error <= STEEP * span:
                return span + error
        raise NotApplicable("the caution has no gradient at the oracle's occupancy")

    @cached_property
    def evaluation_error(self) -> float:
        """What rounding, evaluation and CAT's ties may add to a difference of two values."""
        policies = (self.cat, *self.sources)
        size = max(largest(each.values) for each in policies) + largest(self.source_cautions)
        size += self.c
        ties = (OWN_TIE + SHARED_TIE) * size / self.leak
        # An error in the sources' values misleads CAT at every step.
        solves = value_error(self.cat) + 2 * max(map(value_error, self.sources)) / self.leak
        return ties + solves + 4 * rounding(self.task, size) + 8 * EPSILON * self._largest_reward

    @cached_property
    def source_slack(self) -> float:
        """The allowance for a claim about CAT and the sources, which does not need the oracle."""
        residuals = self.library.residuals[self.kept][self._is_optimal]
        return self.evaluation_error + float(residuals.max(initial=0.0))

    @cached_property
    def slack(self) -> float:
        """The allowance for a claim about the oracle, CAT and the sources: all certified errors."""
        solution, stationary = self._solution, self._stationary_error
        doubt = certified_error(solution)
        if stationary <= self._allowance:
            doubt += max(stationary - solution.residual, 0.0)
        if not doubt <= self.source_slack + 10 * self._allowance:
            raise SolverError(f"the oracle is certified only to {doubt:.2g}, which checks no bound")
        return self.source_slack + doubt + value_error(self.oracle)

    @cached_property
    def resolution(self) -> float:
        """A difference of values too small to matter: a share of a typical return, plus c.

        Unlike the slack, it does not grow with one state's penalty or one source's rewards.
        """
        best = np.abs(self.task.restrict(self.task.rewards).max(axis=1))
        typical = np.quantile(best[best > 0], 0.5, method="lower") if best.any() else 1.0
        return NEARLY * (float(typical) / self.leak + self.c)

    def why_unbounded(self) -> str:
        """Return the reason that a bound is infinite."""
        if self.cat.caution == math.inf:
            return f"CAT breaches {self._limit}, so no finite constants cover it"
        if any(
            term.constants(*np.empty((2, 0))) == UNBOUNDED for term in self.bound_caution.scored
        ):
            return "no constants are known for this function of the occupancy; give L and K"
        if self.constants.spread == math.inf:
            return "the caution is unbounded on the occupancies that the bound compares"
        if self.constants.lipschitz == math.inf:
            name = next((term.name for term in self.bound_caution.separable), "the caution")
            return f"{name} has no finite Lipschitz constant L"
        return "the bound is infinite"

    def __getstate__(self) -> dict[str, object]:
        # What claims have shared is keyed by their functions, which may not pickle.
        return {name: value for name, value in vars(self).items() if name != "_shared"}

    def __repr__(self) -> str:
        options = "".join(f", {name}={value!r}" for name, value in self.reading.options.items())
        return f"Instance({self.task!r}, {len(self.library)} source(s), {self.caution!r}{options})"

    @cached_property
    def _reward_ranges(self) -> Array:
        changes = [
            (self.task.rewards - own.rewards)[self.task.allowed] for own in self.source_tasks
        ]
        return np.array([(change.min(), change.max()) for change in changes])

    @cached_property
    def _largest_reward(self) -> float:
        tasks = self.library.carried_tasks or ()
        return max(largest(each.rewards) for each in (self.task, *tasks))

    @cached_property
    def _is_optimal(self) -> Array:
        if self.library.tasks is None:
            return np.zeros(len(self.kept), dtype=bool)
        best = [largest(own.restrict(own.rewards).max(axis=1)) for own in self.source_tasks]
        return self.library.residuals[self.kept] <= NEARLY * np.array(best) / self.leak

    def _require_optimal_sources(self) -> None:
        if self.source_tasks and not self.reading.source_caution and not self._is_optimal.all():
            j = self.kept[self._is_optimal.argmin()]
            raise NotApplicable(
                f"{self.library.names[j]!r} is not optimal in its own task: it may lose "
                f"{self.library.residuals[j]:.3g}"
            )

    @cached_property
    def _constants(self) -> tuple[Constants, str]:
        caution, lipschitz, bound = self.bound_caution, self.reading.L, self.reading.K
        if lipschitz is not None and bound is not None:
            given = (lipschitz, bound, 2 * min(lipschitz, bound))
            return Constants(*(self.c * constant for constant in given)), "given"
        has_walls = not all(term.support[self.task.allowed].all() for term in caution.separable)
        if not has_walls:
            if not caution.summaries:
                return caution.constants(np.empty(0), np.empty(0)), "global"
            # A source outside the domain rules out global constants, and so spares their solves.
            if np.isfinite(self._penalties).all():
                box = reachable_box(self.task, caution, self.reading.scope)
                if is_covered(caution, *box):
                    return caution.constants(*box), "global"
        try:
            policies = (*self.sources, self.cat, self.oracle)
        except NotApplicable:
            return UNBOUNDED, "local"
        if caution.separable and not self._has_finite_cautions():
            return UNBOUNDED, "local"
        x = np.hstack([self.statistics(each) for each in policies])
        error = max(sum(occupancy_error(self.task, each.occupancy)) for each in policies)
        local = caution.constants(*box_around(self.task, caution, x, error))
        # L must bound the slope in every direction, and toward a reference's zero it is infinite.
        return local._replace(lipschitz=math.inf) if has_walls else local, "local"

    def _has_finite_cautions(self) -> bool:
        """Say whether CAT and the oracle stay on the support of each divergence."""
        allowed = self.task.allowed
        return all(
            np.isfinite(self.penalised(each)[allowed]).all() for each in (self.cat, self.oracle)
        )

    @cached_property
    def _stationary_error(self) -> float:
        scale = self.leak if self.reading.scale == "matched" else 1.0
        return stationary_error(self._solution, self.bound_caution, scale)

    @property
    def _allowance(self) -> float:
        weight = self.c if self.reading.scale == "matched" else self.c / self.leak
        return allowance(self._solution, weight)
