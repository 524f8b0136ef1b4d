"""The programs over a flow of visits to pairs, under any criterion."""

from __future__ import annotations

import copy
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np

from dualcat.arrays import Array
from dualcat.cautions.bound import BoundCaution
from dualcat.cautions.budget import BoundBudget, Budget, Constraint
from dualcat.cautions.chance import BoundChance, Chance
from dualcat.cautions.limit import Limit
from dualcat.cautions.terms import Separable, Summary, Term
from dualcat.display import unused_name
from dualcat.errors import ModelError, SolverError
from dualcat.model.mdp import MDP
from dualcat.programs.base.flagged_flow import FlaggedFlow
from dualcat.programs.base.program import Answer, Program, Scaling
from dualcat.solvers.certificate import as_prices
from dualcat.solvers.criteria.criterion import Criterion
from dualcat.solvers.criteria.memory.criterion import WithMemory
from dualcat.solvers.criteria.memory.variance import SearchWithMemory
from dualcat.solvers.problem import Problem
from dualcat.solvers.scalar_search import ConvexSolver, VarianceSearch
from dualcat.solvers.solution import Solution
from dualcat.solvers.structured import solve_convex

if TYPE_CHECKING:
    import cvxpy as cp

    from dualcat.solvers.conic.added import Added
    from dualcat.solvers.conic.answer import ConicAnswer
    from dualcat.solvers.conic.run import Attempt

SOLVERS_MARGIN = 1e-8
"""Gives a solver room within a budget that only just holds, as a share of its scale."""


class Cost(NamedTuple):
    """A convex function of a program's flat variable."""

    expression: Callable[[cp.Expression], cp.Expression]


class FlowProgram(Program[Answer]):
    """A maximisation over visits, whose multipliers are the values.

    Its limits are, in order: the budgets, those on cautions, no time where a caution forbids it,
    and for any chances the constraints of `FlaggedFlow`, with the chances' own limits last.
    """

    variable_name = "x"
    variable_in_reward_units = False

    def __init__(self, criterion: Criterion, caution: BoundCaution | None = None) -> None:
        super().__init__(criterion.mdp)
        if caution and not criterion.mixes:
            criterion = WithMemory(criterion)
        self._data = Problem(criterion, caution or BoundCaution(criterion.mdp.shape))

    @property
    def shape(self) -> tuple[int, ...]:
        return self._data.criterion.shape

    @cached_property
    def mean(self) -> cp.Parameter:
        """The m of `Variance`, which is min over m of E(r − m)². A solve sets it to the optimum."""
        import cvxpy as cp

        return cp.Parameter(name="m", value=0.0)

    @property
    def _base(self) -> Criterion:
        criterion = self._data.criterion
        return criterion.base if isinstance(criterion, WithMemory) else criterion

    @property
    def _paid(self) -> Array:
        return self._base.rewards

    @property
    def _has_memory(self) -> bool:
        return isinstance(self._data.criterion, WithMemory)

    @property
    def _flagged_flow(self) -> FlaggedFlow | None:
        criterion = self._data.criterion
        if not (isinstance(criterion, WithMemory) and criterion.chances):
            return None
        return FlaggedFlow(criterion, self._data.usable)

    @property
    def _needs_cvxpy(self) -> bool:
        return bool(self.added) or self._data.method == "conic"

    def _constrain_at_first(self, constraints: Any) -> None:
        if given := as_constraints(constraints):
            self._constrain(given, self)

    def _criterion_under(self, constraints: list[Any]) -> Criterion:
        """Return the criterion that goes with these constraints of our own."""
        return self._base

    def _bound_budget(self, budget: Budget, name: str) -> BoundBudget:
        return budget.bind(self.mdp, name)

    def _take_budgets(self, budgets: list[Any]) -> None:
        criterion, data = self._criterion_under(budgets), self._data
        bound: dict[str, BoundBudget] = {}
        named = list(zip(budgets, self._keywords(own=True), strict=True))
        for k, (given, name) in enumerate(pair for pair in named if not isinstance(pair[0], Limit)):
            is_chance = isinstance(given, Chance)
            own = str(given.name or "chance") if is_chance or given.name else ""
            if own in ("", "barrier", *bound):
                own = f"{'chance' if is_chance else 'budget'} {k}"
            name = unused_name(name or own, bound, "'")
            bound[name] = (
                given.bind(self.mdp, name) if is_chance else self._bound_budget(given, name)
            )
        limits = tuple(
            c.bind(self.mdp, name or repr(c)) for c, name in named if isinstance(c, Limit)
        )
        chances = [budget for budget in bound.values() if isinstance(budget, BoundChance)]
        if chances or ((budgets or data.caution) and not criterion.mixes):
            criterion = WithMemory(criterion, chances)
        self._data = Problem(criterion, data.caution, tuple(bound.values()), limits)

    def _in_order(self, of_budgets: Array, of_added: list[Any]) -> Array:
        # The engine lists the prices of budgets and chances first, and then the other limits'.
        sources = iter(of_budgets), iter(of_budgets[len(self._data.budgets) :])
        own = [c for c in self.constraints if isinstance(c, Constraint)]
        prices = [next(sources[isinstance(constraint, Limit)]) for constraint in own]
        return super()._in_order(as_prices(prices), of_added)

    def _shares(self, x: cp.Expression) -> cp.Expression:
        """Return the flat shares of time that go with the flat variable."""
        return x

    def _costs(self, left_out: Collection[Term] = ()) -> list[Callable[[cp.Expression], Any]]:
        """Return the caution's parts, each as a function of the flat shares of time."""
        data = self._data
        terms: list[Summary | Separable] = [*data.caution.summaries, *data.separable]
        costs: list[Any] = [term.expression for term in terms if term not in left_out]
        if envelope := data.caution.envelope:
            costs.append(lambda shares: envelope.costs_at(self.mean) @ shares)
        return costs

    def _terms(self, margin: float = 0.0) -> tuple[list[Cost], list[Callable[..., cp.Constraint]]]:
        """Return the caution's parts and the limits but for chances, for the flat variable."""
        data = self._data

        def within(budget: BoundBudget, shares: cp.Expression) -> cp.Constraint:
            limit = budget.limit + budget.offset + margin * budget.scale
            return (budget.costs.ravel() + budget.offset) @ shares <= limit

        limits: list[Any] = [
            partial(within, b) for b in data.budgets if not isinstance(b, BoundChance)
        ]
        limits += [partial(limit.constraint, pairs=data.open_pairs) for limit in data.limits]
        if (closed := self.mdp.allowed & ~data.open_pairs).any():
            limits.append(lambda shares: closed.ravel() @ shares <= 0)

        def of_variable(function: Callable[[cp.Expression], Any]) -> Callable[..., Any]:
            return lambda x: function(self._shares(x))

        return [Cost(of_variable(cost)) for cost in self._costs()], list(map(of_variable, limits))

    def _limited(
        self, objective: Any, constraints: list[Any], variables: list[Any], scaling: Scaling
    ) -> cp.Problem:
        """Return the program of a plain objective and its constraints, under caution and limits."""
        import cvxpy as cp

        x, own = cp.vec(variables[0], order="C"), list(variables)
        # Where a solver's prices must prove the answer, it gets every term with the added part.
        if not (scaling.is_private and self._needs_cvxpy):
            costs, limits = self._terms(SOLVERS_MARGIN * scaling.is_private)
            for cost in (cost.expression(x) for cost in costs):
                objective -= cost / scaling.unit if scaling.is_private else cost
            constraints = [*constraints, *(limit(x) for limit in limits)]
        if flow := self._flagged_flow:
            others, ties = flow.pose(own)
            constraints = [*constraints, *ties]
            if scaling.is_private:
                # The solver's policy will be read from these too.
                variables += others
        return cp.Problem(cp.Maximize(objective), constraints)

    def _prices(self, answer: Solution, kind: type[Constraint]) -> list[Any]:
        """Return the prices of the constraints of one kind."""
        pairs = zip(self.constraints, answer.prices, strict=True)
        return [price for given, price in pairs if isinstance(given, kind)]

    def _limited_duals(self, answer: Solution, count: int) -> list[Any]:
        """Return the multipliers that are known of the `count` plain constraints and the limits."""
        budgets, limits, chances = (self._prices(answer, kind) for kind in (Budget, Limit, Chance))
        # With a chance, the values depend on the step and the flags too.
        known = [None if chances else np.where(np.isfinite(answer.duals), answer.duals, 0).ravel()]
        known += [*[None] * (count - 1), *budgets, *limits]
        if chances and "problem" in vars(self):
            known += [None] * (len(self.problem.constraints) - len(self.added) - len(known))
            known[-len(chances) :] = chances
        return known

    @property
    def _envelope(self) -> Any:
        return self._data.caution.envelope

    def _measured(self, answer: Answer) -> Iterator[tuple[Any, float, Array | None]]:
        data = self._data
        criterion, budgets, limits = data.criterion, iter(data.budgets), iter(data.limits)
        shares, chances = criterion.shares(answer), iter(criterion.chances_of(answer))
        for given in self.constraints:
            if isinstance(given, Budget):
                budget, costs = next(budgets), given._costs(self.mdp)
                yield budget, float(np.vdot(shares, costs)), budget.costs
            elif isinstance(given, Limit):
                yield (limit := next(limits)), limit.caution.value(shares), None
            elif isinstance(given, Constraint):
                yield next(budgets), next(chances), None

    def _shown(self, answer: Answer) -> tuple[list[Array], list[Any]]:
        if envelope := self._envelope:
            self.mean.value = envelope.best(self._data.criterion.shares(answer))
        if not self._has_memory:
            return super()._shown(answer)
        values, duals = self._values_to_show(answer)
        return (answer._shown.own[0] if answer._shown.own else values)[: len(values)], duals

    def _searched(
        self, problem: Problem, tolerance: float, solve: ConvexSolver, last: Any = None
    ) -> Answer:
        search = SearchWithMemory if self._has_memory else VarianceSearch
        return cast(Answer, search.solve_any(problem, tolerance, solve, last))

    def _solve(self, tolerance: float) -> Answer:
        found = self._searched(self._data, tolerance, solve_convex)
        return (
            replace(found, prices=self._in_order(found.prices, [])) if self._data.limits else found
        )

    def _attempt(self, attempt: Attempt, tolerance: float, polish: bool) -> Answer:
        def solve(polish: bool, problem: Problem, tolerance: float, _: Array | None) -> Solution:
            convex = copy.copy(self)
            convex._data, convex.mdp = problem, problem.mdp
            return Program._attempt(convex, attempt, tolerance, polish)

        last = None if polish else partial(solve, False)
        return self._searched(self._data, tolerance, partial(solve, True), last)

    def _added(self) -> Added | None:
        from dualcat.solvers.conic.added import Added

        if not self._needs_cvxpy:
            return None
        costs, limits = self._terms()
        return Added(self.variable, self.added, cast(Any, costs), limits, self._added_names)

    def _polish(
        self, answer: ConicAnswer, tolerance: float, is_wanted: bool
    ) -> tuple[Answer, Array]:
        from dualcat.programs.base.polishing import MemoryPolisher
        from dualcat.solvers.conic.polish import Polisher

        polisher = Polisher(self._data, answer, tolerance)
        if self._has_memory:
            polisher = MemoryPolisher(self._data, answer, tolerance, self._flagged_flow)
        best, given, y = polisher.polished(is_wanted)
        answer.check(self._optimum(best), best._residual_scale.size)
        return cast(Answer, given), y

    def _optimum(self, best: Solution) -> float:
        """Return what a solver should find."""
        return best.objective

    def _prove_infeasible(self, added: Added | None) -> None:
        problem = self._data
        if not (problem.criterion.mixes or self._has_memory):
            return
        rows = added.budgets(self.mdp.allowed) if added and problem.criterion.mixes else None
        caution = problem.caution.without(problem.caution.scored if problem.conic_terms else ())
        budgets = (*problem.budgets, *(rows or ()))
        with suppress(SolverError):
            solve_convex(replace(problem, caution=caution, budgets=budgets, limits=()), 1e-2)


def as_constraints(constraints: Any) -> list[Any]:
    """Return one constraint, several or None as a list."""
    if isinstance(constraints, Iterable):
        return list(constraints)
    return [] if constraints is None else [constraints]


def as_limits(constraints: Any) -> list[Constraint]:
    """Return constraints as a list, and refuse any that only a CVXPY solver could keep to."""
    for given in (listed := as_constraints(constraints)):
        if not isinstance(given, Constraint):
            raise ModelError(
                "a constraint here must be a Budget, a Chance or caution <= limit, not "
                f"{type(given).__name__}"
            )
    return listed


def only_on(variable: cp.Variable, pairs: Array) -> list[cp.Constraint]:
    """Return the constraints that visits are not negative, and are 0 outside the mask `pairs`."""
    import cvxpy as cp

    closed = np.flatnonzero(~np.broadcast_to(pairs, variable.shape))
    flat = cp.vec(variable, order="C")
    return [flat >= 0, *([flat[closed] == 0] if len(closed) else [])]


def sign_duals(advantages: Array, pairs: Array) -> list[Array]:
    """Return the multipliers of `only_on`, given what a visit to each pair would add."""
    closed = ~np.broadcast_to(pairs, advantages.shape)
    shortfalls = np.where(closed, 0.0, -advantages).clip(0).ravel()
    return [shortfalls, *([advantages[closed]] if closed.any() else [])]


def rise(mdp: MDP, values: Array) -> Array:
    """Return P·V − V, `(S, A)`."""
    return (mdp.transitions @ values).reshape(mdp.shape) - values[:, None]
