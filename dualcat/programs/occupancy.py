"""The occupancy LP and, with a caution, the oracle (eq 16)."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np

from dualcat.arrays import Array
from dualcat.cautions.budget import Budget
from dualcat.cautions.caution import Caution, bind
from dualcat.cautions.limit import BoundLimit, Limit
from dualcat.errors import DualcatError, InfeasibleError, ModelError, SolverError
from dualcat.evaluation.evaluate import action_values, occupancy_of
from dualcat.model.mdp import MDP
from dualcat.model.tables import uniform_over
from dualcat.programs.base.flow import SOLVERS_MARGIN, FlowProgram, as_constraints, only_on
from dualcat.programs.base.program import Scaling
from dualcat.progress import seconds_left
from dualcat.solvers.certificate import as_prices
from dualcat.solvers.criteria.discounted.criterion import Discounted
from dualcat.solvers.problem import Problem
from dualcat.solvers.solution import STRUCTURED, Shown, Solution
from dualcat.solvers.structured import solve_convex

if TYPE_CHECKING:
    import cvxpy as cp

    from dualcat.cautions.own.written import Recast
    from dualcat.programs.value import ValueProgram
    from dualcat.solvers.conic.added import Added
    from dualcat.solvers.conic.run import Attempt


class OccupancyProgram(FlowProgram[Solution]):
    """max ⟨d, r⟩/h − c·ρ(d) subject to the flow constraint, d ≥ 0, and the budgets.

    Its constraints are, in order: flow, d ≥ 0, the budgets, d = 0 on any pairs that may not be
    taken, the limits on cautions, and those added. Under `Variance`, `problem` is the convex
    program at one value of the parameter `mean`, and only `solve` is the oracle.
    """

    variable_name = "d"

    def __init__(self, mdp: MDP, caution: Caution | None, constraints: Any) -> None:
        super().__init__(Discounted(mdp), bind(caution, mdp))
        if given := as_constraints(constraints):
            self._adopt_variable(given)
            self._constrain(given, self)

    def dual(self) -> ValueProgram:
        """Return the program in V with the same caution and constraints."""
        from dualcat.programs.value import ValueProgram

        return ValueProgram(self)

    def _check_has_values(self) -> None:
        if self._has_memory:
            raise ModelError(
                "under a Chance the values depend on the step and on having failed, so there is "
                "no program in V alone; use occupancy_program"
            )

    def _formulate(self, variables: list[cp.Variable], scaling: Scaling) -> cp.Problem:
        import cvxpy as cp

        mdp, data, d = self.mdp, self._data, cp.vec(variables[0], order="C")
        if self._has_memory:
            flow = [mdp.flow_matrix @ d == mdp.start, *only_on(variables[0], mdp.allowed)]
            return self._limited(scaling.rewards.ravel() @ d / mdp.leak, flow, variables, scaling)
        # A solver gets the terms without a structured method together with the added constraints.
        left_out = data.conic_terms if scaling.is_private else []
        objective = scaling.rewards.ravel() @ d / mdp.leak
        for cost in (cost(d) for cost in self._costs(left_out)):
            objective -= cost / scaling.unit if scaling.is_private else cost

        constraints = [mdp.flow_matrix @ d == mdp.start, variables[0] >= 0]
        for budget in data.budgets:
            row, limit = budget.costs.ravel(), budget.limit
            if scaling.is_private:
                constraints.append(row / budget.scale @ d <= limit / budget.scale + SOLVERS_MARGIN)
            else:
                constraints.append((row + budget.offset) @ d <= limit + budget.offset)
        if len(closed := np.flatnonzero(~data.open_pairs)):
            constraints.append(d[closed] == 0)
        if not (scaling.is_private and data.conic_limits):
            constraints += [limit(d) for limit in self._limits_on(data.limits)]
        return cp.Problem(cp.Maximize(objective), constraints)

    def _limits_on(self, limits: Iterable[BoundLimit]) -> list[Any]:
        return [partial(limit.constraint, pairs=self._data.open_pairs) for limit in limits]

    def _added(self) -> Added | None:
        from dualcat.solvers.conic.added import Added

        data = self._data
        if self._has_memory or not self._needs_cvxpy:
            return super()._added()
        limits = self._limits_on(data.conic_limits)
        return Added(self.variable, self.added, data.conic_terms, limits, self._added_names)

    def _recast(self) -> tuple[Problem, list[Recast]] | None:
        """Return the problem with the CVXPY constraints in it, if they have structure."""
        data, parts = self._data, []
        for constraint, name in zip(self.added, self._added_names, strict=True):
            from dualcat.cautions.own.written import recast

            if (part := recast(constraint, self.variable, self.mdp, name)) is None:
                return None
            parts.append(part)
            budgets, limits = (*data.budgets, *part.budgets), (*data.limits, *part.limits)
            data = replace(data, budgets=budgets, limits=limits)
        return None if data.method == "conic" else (data, parts)

    def _solve(
        self, tolerance: float, recast: tuple[Problem, list[Recast]] | None = None
    ) -> Solution:
        problem, parts = recast or (self._data, [])
        try:
            found = self._searched(problem, tolerance, solve_convex)
        except DualcatError:
            check_limits(problem)
            raise
        if not (parts or problem.limits):
            return found
        of_budgets, of_limits = iter(found.prices), iter(found.prices[len(problem.budgets) :])
        own = [
            *islice(of_budgets, len(self._data.budgets)),
            *islice(of_limits, len(self._data.limits)),
        ]
        duals = [
            part.multipliers(
                [*islice(of_budgets, len(part.budgets)), *islice(of_limits, len(part.limits))]
            )
            for part in parts
        ]
        return replace(found, prices=self._in_order(as_prices(own), duals), _shown=Shown(duals))

    def _answer(
        self, solver: str, tolerance: float, polish: bool, options: dict[str, Any]
    ) -> Solution:
        """Take the fast path if the terms have the structure for it, and else a CVXPY solver."""
        is_auto, failure = solver.lower() == "auto", None
        if (is_auto or solver.lower() == STRUCTURED) and not options and (recast := self._recast()):
            try:
                return self._solve(tolerance, recast)
            except SolverError as error:
                # With only barriers, budgets and KL, a CVXPY solver does no better.
                data = recast[0]
                is_usual = data.method == "columns" and not data.has_cones
                if not is_auto or seconds_left() <= 0 or (is_usual and not self.added):
                    raise
                failure, solver = error, solver if self.added else "CLARABEL"
        try:
            return super()._answer(solver, tolerance, polish, options)
        except SolverError as error:
            check_limits(self._data)
            if is_auto and not failure and (slack := self._if_slack(tolerance)):
                return slack
            raise failure or error from None
        except InfeasibleError as error:
            check_limits(self._data)
            anywhere = occupancy_of(self.mdp, uniform_over(self._data.usable))
            if not self.constraints and self._data.caution.value(anywhere) < np.inf:
                raise failure or SolverError("the caution is too steep for the solver") from error
            raise

    def _oracle(self, tolerance: float) -> Solution:
        return self._answer("auto", tolerance, True, {})

    def _if_slack(self, tolerance: float) -> Solution | None:
        """Return the optimum without the CVXPY constraints, if it meets them."""
        added = self._added() if self.added and self._data.method != "conic" else None
        added = None if self._has_memory else added
        if added is None or added.variables:
            return None
        found = self._searched(self._data, tolerance, solve_convex)
        z = np.zeros(len(added.form.c_z))
        if not added.is_met(found.occupancy / found.occupancy.sum(), z, 1.0, 0.0):
            return None
        duals, _ = added.report(found.occupancy, z, np.zeros(len(added.form.b)))
        return replace(found, prices=self._in_order(found.prices, duals), _shown=Shown(duals))

    def _new_variables(self) -> list[cp.Variable]:
        import cvxpy as cp

        # CVXPY then rounds a solver's tiny negative entries to 0, where such a caution is finite.
        cautions = [self._data.caution, *(limit.caution for limit in self._data.limits)]
        nonneg = any(term.needs_sign for caution in cautions for term in caution.terms)
        return [cp.Variable(self.shape, name=self.variable_name, nonneg=nonneg)]

    def _adopt_variable(self, constraints: list[Any]) -> None:
        """Take as the variable the one of its shape that CVXPY constraints were written in."""
        written = [given for given in constraints if hasattr(given, "variables")]
        alike = {id(v): v for c in written for v in c.variables() if v.shape == self.shape}
        named = [v for v in alike.values() if v.name() == self.variable_name]
        # Beside a function that asks for the variable, any other is the constraints' own.
        if not named and not any(map(callable, constraints)):
            named = list(alike.values())
        if len(named) == 1:
            from dualcat.cautions.own.expressions import attributes_of

            if set(attributes_of(named[0])) - {"nonneg"}:
                raise ModelError("the occupancy's variable takes no attributes; write constraints")
            self._variables = named

    def _scaling(self, attempt: Attempt, weight: float = 0.0, steps: float = 1.0) -> Scaling:
        return super()._scaling(attempt, self._data.caution.unit, 1 / self.mdp.leak)

    def _shown(self, answer: Solution) -> tuple[list[Array], list[Any]]:
        values, duals = super()._shown(answer)
        if answer._shown.own and not self._has_memory:
            # The solver's budgets had their own scales, and no offsets.
            budgets, duals = self._data.budgets, list(duals)
            for place, budget in enumerate(budgets, 2):
                duals[place] = duals[place] / budget.scale
                duals[0] = duals[0] - duals[place] * budget.offset
        return values, duals

    def _values_to_show(self, answer: Solution) -> tuple[list[Array], list[Any]]:
        if self._has_memory:
            return [answer.occupancy], self._limited_duals(answer, 2 + (not self.mdp.allowed.all()))
        mdp, is_open = self.mdp, self._data.open_pairs
        of_budgets, of_limits = self._prices(answer, Budget), self._prices(answer, Limit)
        costs = np.where(is_open, 0.0 if answer._costs is None else answer._costs, 0.0)
        q = action_values(mdp, mdp.rewards - mdp.leak * costs, answer.duals)
        reduced_costs = np.where(is_open, answer.duals[:, None] - q, 0.0).clip(0) / mdp.leak
        closed = [np.zeros(np.count_nonzero(~is_open))] * (not is_open.all())
        return [answer.occupancy], [answer.duals, reduced_costs, *of_budgets, *closed, *of_limits]


def check_limits(problem: Problem) -> None:
    """Raise an `InfeasibleError` if a limit is below the least that any policy achieves."""
    unpaid = problem.mdp.with_rewards(np.zeros(problem.mdp.shape))
    if problem.method == "interior" and problem.budgets:
        # The interior point only fails, while column generation proves that budgets cannot be met.
        usable = unpaid.with_rewards(np.where(problem.usable, 0.0, -np.inf))
        alone = replace(OccupancyProgram(usable, None, ())._data, budgets=problem.budgets)
        with suppress(SolverError):
            solve_convex(alone, 1e-7)
    for limit in (limit for limit in problem.limits if not limit.wall):
        program = OccupancyProgram(unpaid, None, ())
        program._data = replace(program._data, caution=limit.caution)
        try:
            best = program._oracle(1e-7)
        except SolverError:
            continue
        if (least := best.caution) - best.error > limit.limit:
            raise InfeasibleError(
                f"no policy meets {limit.name}: the least that any achieves is {least:.6g}",
                (limit.name,),
                {limit.name: least - limit.limit},
            ) from None


def occupancy_program(
    mdp: MDP, caution: Caution | None = None, constraints: Iterable[Any] = ()
) -> OccupancyProgram:
    """Return the dual of the V-LP or, with a caution, the oracle.

    Its variable is the occupancy. Its duals are the values of the reward less each caution and
    budget at its price.

    Args:
        mdp: The model; its discount must be below 1.
        caution: c·ρ, which is subtracted from the return.
        constraints: What the policy must keep to: anything that `Program.subject_to` takes.

    Examples:
        >>> moves = [[[1, 0], [0, 1]]] * 2  # action k leads to state k
        >>> mdp = dc.MDP(moves, rewards=[0, 1], discount=0.9, start=[1, 0])
        >>> program = dc.occupancy_program(mdp)
        >>> program.solve().duals.round(3)  # the optimal values
        array([ 9., 10.])
    """
    return OccupancyProgram(mdp, caution, constraints)


def solve(
    mdp: MDP,
    caution: Caution | None = None,
    constraints: Iterable[Any] = (),
    solver: str = "auto",
    tolerance: float = 1e-6,
    *,
    time_limit: float | None = None,
    polish: bool = True,
    **options: Any,
) -> Solution:
    """Return the policy with the best return less `caution`, within the `constraints`.

    Short for `occupancy_program(mdp, caution, constraints).solve(solver, tolerance)`.

    Args:
        mdp: The model; its discount must be below 1.
        caution: c·ρ, which is subtracted from the return.
        constraints: What the policy must keep to: anything that `Program.subject_to` takes.
        solver: `"auto"`, `"structured"`, or the name of a CVXPY solver.
        tolerance: The largest gap and residual to accept, relative to the size of the values and
            the caution.
        time_limit: Seconds after which to give up.
        polish: If False, return the policy of a CVXPY solver's own variable, with its true gap.
        **options: For the CVXPY solver.

    Raises:
        SolverError: No answer could be certified, or the time ran out.
        InfeasibleError: No policy meets the barriers and constraints.

    Examples:
        >>> moves = [[[1, 0], [0, 1]]] * 2  # action k leads to state k
        >>> mdp = dc.MDP(moves, rewards=[0, 1], discount=0.9, start=[1, 0])
        >>> solution = dc.solve(mdp)
        >>> print(solution.actions, solution.values.round(3))
        [1 1] [ 9. 10.]
    """
    program = occupancy_program(mdp, caution, constraints)
    return program.solve(solver, tolerance, time_limit=time_limit, polish=polish, **options)
