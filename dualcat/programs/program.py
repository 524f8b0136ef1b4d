"""What all programs share: a CVXPY problem that is built only when it is looked at."""

from __future__ import annotations

import copy
import os
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, Self, TypeVar

import numpy as np

from dualcat.arguments import as_strict_share
from dualcat.arrays import Array, frozen
from dualcat.cautions.budget import Constraint
from dualcat.errors import InfeasibleError, ModelError, SolverError
from dualcat.model.mdp import MDP, check_model
from dualcat.progress import watched
from dualcat.solvers.inspection.limits import Standing
from dualcat.solvers.problem import reward_unit
from dualcat.solvers.solution import STRUCTURED, Shown, Solution

if TYPE_CHECKING:
    import cvxpy as cp

    from dualcat.solvers.conic.added import Added
    from dualcat.solvers.conic.answer import ConicAnswer
    from dualcat.solvers.conic.run import Attempt

PENALTY_CAP = 1e4
"""A solver first gets penalties of at most this many usual rewards."""

Answer = TypeVar("Answer", bound=Solution)


class Scaling(NamedTuple):
    """The units in which a program is posed.

    Attributes:
        rewards: The program's, divided by `unit`.
        unit: That of the objective.
        is_private: Whether it is the copy for a solver, and not the one that the user sees.
    """

    rewards: Array
    unit: float = 1.0
    is_private: bool = False


class Program(ABC, Generic[Answer]):
    """A quantity of an MDP, posed as a convex program.

    Attributes:
        mdp: The model.
        constraints: Those that the user gave, in their order.
    """

    variable_name: str
    variable_in_reward_units = True
    _is_least = False
    _decided: Array | None = None

    def __init__(self, mdp: MDP) -> None:
        check_model(mdp)
        self.mdp = mdp
        self.constraints: tuple[Constraint | cp.Constraint, ...] = ()
        self._given_names: dict[int, str] = {}
        self._latest: Answer | None = None

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]:
        """The variable's shape."""

    @abstractmethod
    def _formulate(self, variables: list[cp.Variable], scaling: Scaling) -> cp.Problem:
        """Pose the program without the added constraints, its main constraint first."""

    @abstractmethod
    def _solve(self, tolerance: float) -> Answer:
        """Return the structured solver's certified answer."""

    @abstractmethod
    def _polish(
        self, answer: ConicAnswer, tolerance: float, is_wanted: bool
    ) -> tuple[Answer, Array]:
        """Check a solver's answer; return its solution, and the added constraints' multipliers."""

    @abstractmethod
    def _values_to_show(self, answer: Answer) -> tuple[list[Array], list[Any]]:
        """Return the variables' values and the multipliers of the program's own constraints."""

    @property
    def added(self) -> tuple[cp.Constraint, ...]:
        """The CVXPY constraints among `constraints`."""
        return tuple(given for given in self.constraints if not isinstance(given, Constraint))

    @property
    def constraint_names(self) -> tuple[str, ...]:
        """What displays, tables and files call each of the `constraints`."""
        names: dict[str, None] = {}
        counts: Counter[str] = Counter()
        for place, given in enumerate(self.constraints):
            is_own = isinstance(given, Constraint)
            name = self._given_names.get(place) or getattr(given, "name" if is_own else "label", "")
            kind = type(given).__name__.lower() if is_own else "constraint"
            usual = f"{kind} {counts[kind]}"
            name = str(name) if name and str(name) not in names else usual
            while name in names:
                name += "'"
            names[name], counts[kind] = None, counts[kind] + 1
        return tuple(names)

    @property
    def variable(self) -> cp.Variable:
        """The CVXPY variable. After a solve, its `value` is the answer."""
        return self._variables[0]

    @cached_property
    def problem(self) -> cp.Problem:
        """The CVXPY problem, in the user's units. After a solve, it holds the multipliers."""
        import cvxpy as cp

        posed = self._formulate(self._variables, Scaling(self._paid))
        problem = cp.Problem(posed.objective, [*posed.constraints, *self.added])
        self._show(problem)
        return problem

    def subject_to(self, /, *constraints: Any, **named: Any) -> Self:
        """Return a new program over the same variable, with these constraints added.

        Each is a `Budget`, a CVXPY constraint, a function that takes the variable and returns
        constraints, or a list of such. A keyword names it, as in `subject_to(wear=d[3] <= 0.1)`.
        """
        program = copy.copy(self)
        program._latest = None
        program._given_names, given = dict(self._given_names), list(_flattened(constraints, self))
        for name, constraint in named.items():
            parts = list(_flattened([constraint], self))
            for k, part in enumerate(parts):
                place = len(self.constraints) + len(given)
                program._given_names[place] = name if len(parts) == 1 else f"{name} {k}"
                given.append(part)
        program._constrain(given, self)
        return program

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
        self._latest = answer = self._annotated(answer)
        if "problem" in vars(self):
            self._show(self.problem)
        elif self.added:
            self.problem  # noqa: B018 (building it shows the answer in the user's constraints)
        elif "_variables" in vars(self):
            self._show_values(self._variables)
        return answer

    def __repr__(self) -> str:
        added = f", {len(self.added)} added constraint(s)" * bool(self.added)
        return f"{type(self).__name__}({self.variable_name} of shape {self.shape}{added})"

    def _repr_latex_(self) -> str:
        from dualcat.programs.inspection.formulas import in_symbols

        return in_symbols(self)._repr_latex_()

    def __getstate__(self) -> dict[str, Any]:
        state = {name: value for name, value in vars(self).items() if name != "problem"}
        if "_variables" in state:
            from cvxpy.lin_ops.lin_utils import get_id

            state["_next_id"] = get_id()
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        if next_id := state.pop("_next_id", 0):
            from cvxpy.lin_ops.lin_utils import ID_COUNTER

            # CVXPY numbers its objects afresh in each process, and would give these ids out again.
            ID_COUNTER.count = max(ID_COUNTER.count, next_id)
        vars(self).update(state)

    @property
    def _paid(self) -> Array:
        """The table that `problem` is posed for."""
        return self.mdp.rewards

    @property
    def _needs_cvxpy(self) -> bool:
        return bool(self.added)

    def _keywords(self, *, own: bool) -> list[str]:
        """Return the name from `subject_to`, or "", of each constraint of ours, or of CVXPY's."""
        names = self.constraint_names
        return [
            names[place] if place in self._given_names else ""
            for place, given in enumerate(self.constraints)
            if isinstance(given, Constraint) == own
        ]

    @property
    def _added_names(self) -> list[str]:
        """What messages call each of the `added` constraints."""
        return [name or f"constraint {k}" for k, name in enumerate(self._keywords(own=False))]

    @cached_property
    def _variables(self) -> list[cp.Variable]:
        variables = self._new_variables()
        if self._latest is not None:
            self._show_values(variables)
        return variables

    def _new_variables(self) -> list[cp.Variable]:
        """Return the variable, and then any others that the formulation needs."""
        import cvxpy as cp

        return [cp.Variable(self.shape, name=self.variable_name)]

    def _constrain(self, constraints: Iterable[Any], parent: Program[Any]) -> None:
        """Add constraints to this new program, which shares its `parent`'s variables."""
        given = list(_flattened(constraints, parent))
        if added := [constraint for constraint in given if not isinstance(constraint, Constraint)]:
            from dualcat.solvers.conic.added import check_constraints

            check_constraints(added, parent._variables, self.added)
        if "_variables" in vars(parent):
            self._variables = parent._variables
        self.constraints = (*self.constraints, *given)
        self._take_budgets(
            [budget for budget in self.constraints if isinstance(budget, Constraint)]
        )

    def _take_budgets(self, budgets: list[Any]) -> None:
        if budgets:
            raise ModelError(
                "this program takes only CVXPY constraints; others limit the occupancy program"
            )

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

    def _shown(self, answer: Answer) -> tuple[list[Array], list[Any]]:
        return answer._shown.own or self._values_to_show(answer)

    def _show_values(self, variables: list[cp.Variable]) -> None:
        assert self._latest is not None
        for variable, value in zip(variables, self._shown(self._latest)[0], strict=True):
            variable.save_value(np.array(value))

    def _show(self, problem: cp.Problem) -> None:
        if (answer := self._latest) is not None:
            from dualcat.solvers.conic.run import show

            values, duals = self._shown(answer)
            own = {v.id: np.array(x) for v, x in zip(self._variables, values, strict=True)}
            unknown = [None] * (len(problem.constraints) - len(self.added) - len(duals))
            show(
                problem,
                own | dict(answer._shown.variables),
                [*duals, *unknown, *answer._shown.added],
            )


def _flattened(constraints: Iterable[Any], program: Program[Any]) -> Iterable[Any]:
    for given in constraints:
        if callable(given):
            given = given(program.variable)
        if isinstance(given, list | tuple):
            yield from _flattened(given, program)
        else:
            yield given
