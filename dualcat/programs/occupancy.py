"""The occupancy LP and, with a caution, the oracle (eq 16)."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from dualcat.arrays import Array
from dualcat.cautions.budget import Budget
from dualcat.cautions.caution import Caution, bind
from dualcat.evaluation.evaluate import action_values
from dualcat.model.mdp import MDP
from dualcat.programs.flow import FlowProgram
from dualcat.programs.program import Scaling
from dualcat.solvers.criteria.discounted.criterion import Discounted
from dualcat.solvers.solution import Solution

if TYPE_CHECKING:
    import cvxpy as cp

    from dualcat.solvers.conic.run import Attempt

SOLVERS_MARGIN = 1e-8
"""Gives a solver room within a budget that only just holds, as a share of its scale."""


class OccupancyProgram(FlowProgram[Solution]):
    """max ⟨d, r⟩/h − c·ρ(d) subject to the flow constraint, d ≥ 0, and the budgets.

    Its constraints are, in order: flow, d ≥ 0, the budgets, d = 0 on any pairs that may not be
    taken, and those added. Under `Variance`, `problem` is the convex program at one value of the
    parameter `mean`, and only `solve` is the oracle.
    """

    variable_name = "d"

    def __init__(self, mdp: MDP, caution: Caution | None, constraints: Any) -> None:
        super().__init__(Discounted(mdp), bind(caution, mdp))
        given = list(constraints) if isinstance(constraints, Iterable) else [constraints]
        if given and constraints is not None:
            self._adopt_variable(given)
            self._constrain(given, self)

    @cached_property
    def mean(self) -> cp.Parameter:
        """The m of `Variance`, which is min over m of E(r − m)². A solve sets it to the optimum."""
        import cvxpy as cp

        return cp.Parameter(name="m", value=0.0)

    def _formulate(self, variables: list[cp.Variable], scaling: Scaling) -> cp.Problem:
        import cvxpy as cp

        mdp, data, d = self.mdp, self._data, cp.vec(variables[0], order="C")
        # A solver gets the terms without a structured method together with the added constraints.
        left_out = data.conic_terms if scaling.is_private else []
        costs = [term.expression(d) for term in data.caution.summaries]
        costs += [term.expression(d) for term in data.separable if term not in left_out]
        if data.caution.envelope:
            costs.append(data.caution.envelope.expression_at(d, self.mean))
        objective = scaling.rewards.ravel() @ d / mdp.leak
        for cost in costs:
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
        return cp.Problem(cp.Maximize(objective), constraints)

    def _new_variables(self) -> list[cp.Variable]:
        import cvxpy as cp

        # CVXPY then rounds a solver's negative dust up to 0, where such a caution is finite.
        nonneg = any(term.needs_sign for term in self._data.caution.terms)
        return [cp.Variable(self.shape, name=self.variable_name, nonneg=nonneg)]

    def _adopt_variable(self, constraints: list[Any]) -> None:
        """Take as the variable the one of its shape that CVXPY constraints were written in."""
        written = [given for given in constraints if hasattr(given, "variables")]
        alike = {id(v): v for c in written for v in c.variables() if v.shape == self.shape}
        named = [v for v in alike.values() if v.name() == self.variable_name] or [*alike.values()]
        if len(named) == 1:
            self._variables = named

    def _take_budgets(self, budgets: list[Any]) -> None:
        bound: dict[str, Any] = {}
        for k, budget in enumerate(budgets):
            name = f"budget {k}" if budget.name in (None, "barrier", *bound) else str(budget.name)
            bound[name] = budget.bind(self.mdp, name)
        self._data = replace(self._data, budgets=tuple(bound.values()))

    def _scaling(self, attempt: Attempt, weight: float = 0.0, steps: float = 1.0) -> Scaling:
        return super()._scaling(attempt, self._data.caution.unit, 1 / self.mdp.leak)

    def _shown(self, answer: Solution) -> tuple[list[Array], list[Any]]:
        if envelope := self._data.caution.envelope:
            self.mean.value = envelope.best(answer.occupancy)
        values, duals = super()._shown(answer)
        if answer._shown.own:
            # The solver's budgets had their own scales, and no offsets.
            budgets, duals = self._data.budgets, list(duals)
            for place, budget in enumerate(budgets, 2):
                duals[place] = duals[place] / budget.scale
                duals[0] = duals[0] - duals[place] * budget.offset
        return values, duals

    def _budget_prices(self, answer: Solution) -> list[float]:
        pairs = zip(self.constraints, answer.prices, strict=True)
        return [price for given, price in pairs if isinstance(given, Budget)]

    def _values_to_show(self, answer: Solution) -> tuple[list[Array], list[Any]]:
        mdp, data, prices = self.mdp, self._data, self._budget_prices(answer)
        if self.added:
            # Only the solver knows the slope of the user's constraints.
            return [answer.occupancy], [answer.duals, None, *prices]
        costs = np.where(data.open_pairs, data.caution.gradient(answer.occupancy), 0.0)
        costs += sum(
            price * (b.costs + b.offset) for price, b in zip(prices, data.budgets, strict=True)
        )
        q = action_values(mdp, mdp.rewards - mdp.leak * costs, answer.duals)
        reduced_costs = np.where(data.open_pairs, answer.duals[:, None] - q, 0.0).clip(0) / mdp.leak
        closed = [np.zeros(np.count_nonzero(~data.open_pairs))] * (not data.open_pairs.all())
        return [answer.occupancy], [answer.duals, reduced_costs, *prices, *closed]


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
    """
    program = occupancy_program(mdp, caution, constraints)
    return program.solve(solver, tolerance, time_limit=time_limit, polish=polish, **options)
