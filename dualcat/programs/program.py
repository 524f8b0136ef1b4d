"""What all programs share: a CVXPY problem that is built only when it is looked at."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar

import numpy as np

from dualcat.arguments import as_strict_share
from dualcat.arrays import Array, largest
from dualcat.errors import InfeasibleError, ModelError, SolverError
from dualcat.model.mdp import MDP, check_model
from dualcat.progress import watched
from dualcat.solvers.accuracy import reward_unit

if TYPE_CHECKING:
    import cvxpy as cp

STRUCTURED = "structured"
PENALTY_CAP = 1e4

Answer = TypeVar("Answer")


class Program(ABC, Generic[Answer]):
    """A quantity of an MDP, posed as a convex program.

    Attributes:
        mdp: The model.
        added: The constraints that `subject_to` added.
    """

    variable_name: str
    variable_in_reward_units = True

    def __init__(self, mdp: MDP) -> None:
        check_model(mdp)
        self.mdp = mdp
        self.added: tuple[cp.Constraint, ...] = ()
        self._latest: Answer | None = None
        self._conic_answer: tuple[Array, list[Any]] | None = None

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]:
        """The variable's shape."""

    @property
    def _paid(self) -> Array:
        """The table that `problem` is posed for."""
        return self.mdp.rewards

    @abstractmethod
    def _formulate(self, variable: cp.Variable, rewards: Array) -> cp.Problem:
        """Pose the program for `_paid` or a rescaling of it, its main constraint first."""

    @abstractmethod
    def _solve(self, solver: str, tolerance: float) -> Answer:
        """Return a certified answer, starting from the solver's own unless that is structured."""

    @abstractmethod
    def _values_to_show(self, answer: Answer) -> tuple[Array, list[Any]]:
        """Return the variable's value and the constraints' multipliers, in their order."""

    @cached_property
    def variable(self) -> cp.Variable:
        """The CVXPY variable. After a solve, its `value` is the answer."""
        import cvxpy as cp

        variable = cp.Variable(self.shape, name=self.variable_name)
        if self._latest is not None:
            variable.save_value(np.array(self._shown(self._latest)[0]))
        return variable

    @cached_property
    def problem(self) -> cp.Problem:
        """The CVXPY problem, in the user's units. After a solve, it holds the multipliers."""
        import cvxpy as cp

        posed = self._formulate(self.variable, self._paid)
        problem = cp.Problem(posed.objective, [*posed.constraints, *self.added])
        self._show(problem)
        return problem

    def subject_to(self, *constraints: cp.Constraint) -> Self:
        """Return a new program over the same variable, with these CVXPY constraints added."""
        import cvxpy as cp

        for constraint in constraints:
            if not isinstance(constraint, cp.Constraint):
                raise ModelError(f"subject_to takes CVXPY constraints, not {constraint!r}")
            if not constraint.is_dcp():
                raise ModelError(f"the constraint {constraint} is not convex by CVXPY's rules")
            if any(
                v.attributes["boolean"] or v.attributes["integer"] for v in constraint.variables()
            ):
                raise ModelError(f"the constraint {constraint} is not convex: it has integers")
        known = {self.variable.id} | {v.id for old in self.added for v in old.variables()}
        if constraints and not known & {v.id for new in constraints for v in new.variables()}:
            raise ModelError("the constraints do not involve this program's variable")
        program = copy.copy(self)
        program.__dict__.pop("problem", None)
        program.added, program._latest = (*self.added, *constraints), None
        return program

    def solve(
        self, solver: str = "auto", tolerance: float = 1e-6, *, time_limit: float | None = None
    ) -> Answer:
        """Solve the program, and certify the answer.

        Args:
            solver: `"structured"`, the name of a CVXPY solver, or `"auto"`: structured, unless
                `subject_to` added a constraint, and then Clarabel, or HiGHS should that fail.
            tolerance: The largest gap and residual to accept, relative to the largest value plus
                the caution's weights.
            time_limit: Seconds after which to give up.

        Raises:
            SolverError: No answer could be certified, or the time ran out.
            InfeasibleError: No policy meets the barriers and constraints.
        """
        as_strict_share(tolerance, "tolerance")
        name = self._choose(str(solver))
        with watched(time_limit):
            try:
                self._latest = answer = self._solve(name, tolerance)
            except SolverError as error:
                if name == STRUCTURED or name == str(solver).upper():
                    raise
                # In an LP, a vertex meets the constraints even in rarely visited states.
                try:
                    self._latest = answer = self._solve("HIGHS", tolerance)
                except SolverError:
                    raise error from None
        if "problem" in self.__dict__:
            self._show(self.problem)
        elif "variable" in self.__dict__:
            self.variable.save_value(np.array(self._shown(answer)[0]))
        return answer

    def __repr__(self) -> str:
        added = f", {len(self.added)} added constraint(s)" * bool(self.added)
        return f"{type(self).__name__}({self.variable_name} of shape {self.shape}{added})"

    def _choose(self, solver: str) -> str:
        if solver.lower() == "auto":
            return "CLARABEL" if self.added else STRUCTURED
        if solver.lower() != STRUCTURED:
            from dualcat.solvers.conic.run import installed_name

            return installed_name(solver)
        if self.added:
            raise ModelError(
                "the structured solver cannot use a CVXPY constraint; use solver='auto', or "
                "state a linear limit as a Budget"
            )
        return STRUCTURED

    def _shown(self, answer: Answer) -> tuple[Array, list[Any]]:
        return self._conic_answer or self._values_to_show(answer)

    def _added_bind(self, exact: Array, found: Array, duals: list[Any]) -> bool:
        """Return whether the `exact` answer without the added constraints breaks one of them.

        If so, the variable belongs to no policy, and from now on shows what the solver `found`.
        """
        self.variable.save_value(np.array(exact))
        are_met = all(np.max(c.violation()) <= 1e-9 * largest(exact) for c in self.added)
        self._conic_answer = None if are_met else (found, duals)
        return not are_met

    def _show(self, problem: cp.Problem) -> None:
        if self._latest is not None:
            from dualcat.solvers.conic.run import show

            value, duals = self._shown(self._latest)
            show(problem, self.variable, np.array(value), duals)

    def _scaled(self, mdp: MDP, weight: float = 0.0) -> tuple[float, Array]:
        """Return a unit, and rewards in it that a conic solver can work with.

        `weight` is that of any caution. Huge penalties are capped where the answer will
        be polished and certified against the true rewards.
        """
        unit = reward_unit(mdp, weight)
        rewards = mdp.rewards / unit
        return unit, rewards if self.added else np.maximum(rewards, -PENALTY_CAP)

    def _run(
        self, posed: cp.Problem, solver: str, *links: cp.Constraint, closely: bool = True
    ) -> bool:
        """Solve a program that has a solution, unless the added constraints leave it none.

        Returns whether the solver claims full accuracy.
        """
        import cvxpy as cp

        from dualcat.solvers.conic.run import run

        problem = cp.Problem(posed.objective, [*posed.constraints, *self.added, *links])
        try:
            return run(problem, solver, closely)
        except InfeasibleError as error:
            if self.added:
                raise
            raise SolverError(f"{solver} wrongly reports no solution; try solver='auto'") from error

    def _run_conic(self, solver: str, unit: float, rewards: Array) -> tuple[Array, list[Any]]:
        """Solve for `rewards` in `unit`s; return the variable and multipliers in the user's."""
        import cvxpy as cp

        variable_unit, dual_unit = (unit, 1.0) if self.variable_in_reward_units else (1.0, unit)
        scaled = cp.Variable(self.shape)
        posed = self._formulate(scaled, rewards)
        link = [self.variable == variable_unit * scaled] if self.added else []
        self._run(posed, solver, *link)
        duals = [dual_unit * np.asarray(c.dual_value) for c in posed.constraints]
        return variable_unit * scaled.value, duals + added_duals(self.added, unit)


def added_duals(constraints: tuple[cp.Constraint, ...], unit: float) -> list[Any]:
    """Return the multipliers of the user's constraints, for an objective that was in `unit`s."""
    return [
        [unit * part for part in dual] if isinstance(dual, list) else unit * np.asarray(dual)
        for dual in (constraint.dual_value for constraint in constraints)
    ]


def as_prices(duals: list[Any]) -> Array:
    """Return one price for each constraint: a number, or an array for a constraint of many rows."""
    if all(isinstance(dual, np.ndarray | float) and np.size(dual) == 1 for dual in duals):
        return np.array([np.asarray(dual).item() for dual in duals])
    prices = np.empty(len(duals), dtype=object)
    for place, dual in enumerate(duals):
        prices[place] = dual
    return prices
