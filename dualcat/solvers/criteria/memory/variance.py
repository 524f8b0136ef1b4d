"""The search over a concave term's parameter, under a criterion whose policies have memory."""

from dataclasses import replace

from dualcat.arrays import Array
from dualcat.cautions.terms import Envelope
from dualcat.solvers.problem import Problem
from dualcat.solvers.scalar_search import ConvexSolver, Trial, VarianceSearch
from dualcat.solvers.solution import Scale, Solution


class SearchWithMemory(VarianceSearch):
    """A search that reads each policy's shares of time, and keeps its memory."""

    def __init__(self, problem: Problem, term: Envelope, tolerance: float, solve: ConvexSolver):
        self._originals: dict[Solution, Solution] = {}

        def on_shares(convex: Problem, closely: float, guess: Array | None) -> Solution:
            found = solve(convex, closely, None)
            seen = replace(found, _occupancy=problem.criterion.shares(found))
            self._originals[seen] = found
            return seen

        super().__init__(problem, term, tolerance, on_shares)

    def solution(self, parameter: float, inner: Solution, tolerance: float) -> Solution:
        """Return the evaluation of an inner solve's controller, with the search's bound."""
        criterion, caution = self.problem.criterion, self.problem.caution
        inner = self._originals.get(inner, inner)
        found = criterion.evaluate(inner._as_controller(), caution, tolerance)
        shares = criterion.shares(found)
        doubt = found.error + caution.doubt(shares, criterion.error_in(shares))
        size = found._gap_scale.size + self.rest.unit + self.term.value(shares)
        kept = ("residual", "prices", "solver", "raw", "_shown", "_residual_scale")
        return replace(
            found,
            **{name: getattr(inner, name) for name in kept},
            gap=max(self.upper - found.objective, 0.0) + doubt,
            _duals=inner.duals,
            _gap_scale=Scale(size, 4 * (inner._gap_scale.floor + found._gap_scale.floor)),
        )

    def _least_parameter(self, low: float, best: Trial) -> float:
        # Only under a plain discount does a policy's objective bound its mean reward.
        return low
