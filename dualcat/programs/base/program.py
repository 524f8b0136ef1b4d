"""How every program is solved: by the structured solver, or by CVXPY's and then certified."""

from __future__ import annotations

import os
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from dualcat.arguments import as_strict_share
from dualcat.arrays import Array, frozen
from dualcat.cautions.budget import Constraint
from dualcat.errors import InfeasibleError, ModelError, SolverError
from dualcat.programs.base.formulation import Answer, Formulation, Scaling
from dualcat.progress import watched
from dualcat.solvers.inspection.standing import Standing
from dualcat.solvers.problem import reward_unit
from dualcat.solvers.solution import STRUCTURED, Shown

if TYPE_CHECKING:
    from dualcat.solvers.conic.added import Added
    from dualcat.solvers.conic.answer import ConicAnswer
    from dualcat.solvers.conic.run import Attempt

PENALTY_CAP = 1e4
"""A solver first gets penalties of at most this many usual rewards."""


class Program(Formulation[Answer]):
    """A quantity of an MDP, posed as a convex program.

    Attributes:
        mdp: The model.
        constraints: Those that the user gave, in their order.

    Examples:
        >>> moves = [[[1, 0], [0, 1]]] * 2  # action k leads to state k
        >>> mdp = dc.MDP(moves, rewards=[0, 1], discount=0.9, start=[1, 0])
        >>> program = dc.occupancy_program(mdp)
        >>> round(program.subject_to(program.variable[1].sum() <= 0.5).solve().objective, 3)
        5.0
    """

    variable_in_reward_units = True
    _is_least = False
    _decided: Array | None = None

    @abstractmethod
    def _solve(self, tolerance: float) -> Answer:
        """Return the structured solver's certified answer."""

    @abstractmethod
    def _polish(
        self, answer: ConicAnswer, tolerance: float, is_wanted: bool
    ) -> tuple[Answer, Array]:
        """Check a solver's answer; return its solution, and the added constraints' multipliers."""

    def solve(
        self,
        solver: str = "auto",
        tolerance: float = 1e-6,
        *,
        time_limit: float | None = None,
        polish: bool = True,
        **options: Any,
    ) -> Answer:
        """Solve the program, and certify the answer.

        Args:
            solver: `"structured"`, the name of a CVXPY solver, or `"auto"`: structured if the
                terms and constraints allow it, and else Clarabel, or HiGHS should that fail.
            tolerance: The largest gap and residual to accept, relative to the size of the values
                and the caution.
            time_limit: Seconds after which to give up.
            polish: If False, return the policy of a CVXPY solver's own variable, with the gap that
                it really has, even above the tolerance.
            **options: For the CVXPY solver.

        Raises:
            SolverError: No answer could be certified, the time ran out, or the CVXPY solver's own
                answer is far from the certified one.
            InfeasibleError: No policy meets the barriers and constraints.
        """
        as_strict_share(tolerance, "tolerance")
        with watched(time_limit):
            answer = self._answer(str(solver), tolerance, polish, options)
        self._publish(answer := self._annotated(answer))
        return answer

    def latex(self, *, rows: bool = False) -> str:
        """Return the program as LaTeX for mathematics mode, which a notebook also typesets.

        It is one `aligned` environment, so a paper needs the package `amsmath`.

        Args:
            rows: Whether to write a small linear program out row by row, in the model's labels.
        """
        from dualcat.programs.inspection import formulas

        return formulas.row_by_row(self) if rows else formulas.in_symbols(self)

    def write(self, path: str | os.PathLike[str]) -> Path:
        """Save a linear program as `.lp` or `.mps`, with the model's labels on rows and columns.

        Raises:
            ModelError: The program is not linear, or the suffix is another.
        """
        from dualcat.programs.inspection.files import write

        return write(self, path)

    def _repr_latex_(self) -> str:
        from dualcat.programs.inspection.formulas import in_symbols

        return in_symbols(self)._repr_latex_()

    @property
    def _needs_cvxpy(self) -> bool:
        return bool(self.added)

    def _answer(
        self, solver: str, tolerance: float, polish: bool, options: dict[str, Any]
    ) -> Answer:
        """Return the first certified answer of the runs that `solver` stands for."""
        failures = []
        for attempt in self._attempts(solver, options):
            try:
                return self._attempt(attempt, tolerance, polish)
            except SolverError as error:
                failures.append(error)
        if failures:
            raise failures[0]
        return self._solve(tolerance)

    def _attempts(self, solver: str, options: dict[str, Any]) -> list[Attempt]:
        """Return the runs of CVXPY solvers to try in turn; none for the structured solver."""
        is_auto = solver.lower() == "auto"
        if solver.lower() == STRUCTURED or (is_auto and not self._needs_cvxpy):
            if self._needs_cvxpy:
                raise ModelError(
                    "the structured solver cannot use a CVXPY constraint or this caution; use "
                    "solver='auto', or state a linear limit as a Budget"
                )
            if options:
                raise ModelError(f"the structured solver takes no options, such as {min(options)}")
            return []
        from dualcat.solvers.conic.run import Attempt, installed_name

        name, closely = "CLARABEL" if is_auto else installed_name(solver), self._needs_cvxpy
        attempts = [
            Attempt(name, options, closely, True),
            Attempt(name, options, not closely, False),
        ]
        # In an LP, a vertex meets the constraints even in rarely visited states.
        return attempts + [Attempt("HIGHS", {}, True, False)] * (is_auto and not options)

    def _attempt(self, attempt: Attempt, tolerance: float, polish: bool) -> Answer:
        """Run a solver on a private, rescaled copy of the program, and certify what it finds."""
        from dualcat.solvers.conic.answer import check_feasible, run_copy

        variables, scaling, added = self._new_variables(), self._scaling(attempt), self._added()
        posed, unit = self._formulate(variables, scaling), scaling.unit
        variable_unit = unit if self.variable_in_reward_units else 1.0
        try:
            answer = run_copy(attempt, posed, variables, added, unit, variable_unit)
        except SolverError as error:
            self._prove_infeasible(added)
            if added and isinstance(error.__cause__, InfeasibleError):
                check_feasible(attempt, posed, variables[0], added, variable_unit)
            raise
        solution, y = self._polish(answer, tolerance, polish)
        duals, values = added.report(answer.found[0], answer.z, y) if added else ([], [])
        own = (answer.found, answer.duals) if solution.gap is None or not polish else None
        return replace(
            solution,
            prices=self._in_order(solution.prices, duals),
            solver=attempt.solver,
            raw=solution.raw or answer.raw,
            _shown=Shown(duals, values, own),
        )

    def _added(self) -> Added | None:
        from dualcat.solvers.conic.added import Added

        return Added(self.variable, self.added) if self.added else None

    def _prove_infeasible(self, added: Added | None) -> None:
        """Raise an `InfeasibleError` if the structured solver can show why a solver failed."""
        return

    def _scaling(self, attempt: Attempt, weight: float = 0.0, steps: float = 1.0) -> Scaling:
        """Return units in which the objective is near 1, beside a caution of this `weight`."""
        unit = reward_unit(self.mdp, weight)
        rewards = self._paid.clip(-PENALTY_CAP * unit if attempt.caps else -np.inf)
        return Scaling(rewards / (unit * steps), unit * steps, True)

    def _in_order(self, of_budgets: Array, of_added: list[Any]) -> Array:
        """Return one price for each constraint: a number, or an array if it has many rows."""
        sources = iter(of_added), iter(of_budgets)
        duals = [next(sources[isinstance(given, Constraint)]) for given in self.constraints]
        if all(not isinstance(dual, list) and np.size(dual) == 1 for dual in duals):
            return frozen(np.array([np.asarray(dual).item() for dual in duals]))
        return np.fromiter(duals, dtype=object)

    def _annotated(self, answer: Answer) -> Answer:
        """Return the answer with what its tables and derivatives need to know of the program."""
        if self._decided is not None:
            answer = replace(answer, _is_least=self._is_least, _decided=self._decided)
        standings = self._standings(answer, answer.prices)
        if not (standings or self._envelope):
            return answer
        return replace(answer, _standings=tuple(standings), _envelope=self._envelope)

    @property
    def _envelope(self) -> Any:
        """The caution's term that is not convex, if there is one."""
        return None

    def _measured(self, answer: Answer) -> Iterator[tuple[Any, float, Array | None]]:
        """Yield each constraint of our own on the model, what it measures, and a budget's costs."""
        yield from ()

    def _standings(self, answer: Answer, prices: Array, x: Array | None = None) -> list[Standing]:
        """Return how each constraint stands where the variable is `x`, by default its answer."""
        if not self.constraints:
            return []
        standings, own = [], self._measured(answer)
        for given, name, price in zip(self.constraints, self.constraint_names, prices, strict=True):
            if isinstance(given, Constraint):
                bound, value, costs = next(own)
                standings.append(Standing.of(bound, name, value, price, costs))
                continue
            from dualcat.programs.inspection.standings import standing_of

            x = self._shown(answer)[0][0] if x is None else x
            at = {self.variable.id: x, **dict(answer._shown.variables)}
            standings.append(standing_of(self, given, name, price, at))
        return standings
