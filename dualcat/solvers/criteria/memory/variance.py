"""The search over a concave term's parameter, under a criterion whose policies have memory."""

from dataclasses import replace

from dualcat.arrays import Array
from dualcat.solvers.criteria.criterion import aim
from dualcat.solvers.problem import Problem
from dualcat.solvers.scalar_search import INNER_SHARES, ConvexSolver, _Search, _Trial, solve_any
from dualcat.solvers.solution import Scale, Solution, unmet


class _OverShares(_Search):
    def _least_parameter(self, low: float, best: _Trial) -> float:
        # Only under a plain discount does a policy's objective bound its mean reward.
        return low


def solve_with_memory(
    problem: Problem, tolerance: float, solve: ConvexSolver, last: ConvexSolver | None = None
) -> Solution:
    """Do as `solve_any` does, reading each policy's shares and keeping its memory."""
    if (term := problem.caution.envelope) is None:
        return solve_any(problem, tolerance, solve, last)
    criterion, whole = problem.criterion, {}

    def on_shares(convex: Problem, closely: float, guess: Array | None) -> Solution:
        found = solve(convex, closely, None)
        whole[seen := replace(found, _occupancy=criterion.shares(found))] = found
        return seen

    for share in INNER_SHARES:
        search = _OverShares(problem, term, share * tolerance, on_shares)
        best = search.run(aim(problem.mdp, tolerance))
        inner = last(search.at(best.parameter), tolerance, None) if last else whole[best.inner]
        found = criterion.evaluate(inner._as_controller(), problem.caution, tolerance)
        shares = criterion.shares(found)
        doubt = found.error + problem.caution.doubt(shares, criterion.error_in(shares))
        size = found._gap_scale.size + search.rest.unit + term.value(shares)
        kept = ("residual", "prices", "solver", "raw", "_shown", "_residual_scale")
        solution = replace(
            found,
            **{name: getattr(inner, name) for name in kept},
            gap=max(search.upper - found.objective, 0.0) + doubt,
            _duals=inner.duals,
            _gap_scale=Scale(size, 4 * (inner._gap_scale.floor + found._gap_scale.floor)),
        )
        if last or solution.meets(tolerance):
            return solution
    raise unmet(solution, tolerance)
