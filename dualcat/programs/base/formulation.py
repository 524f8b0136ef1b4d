"""A program as its user sees it: a CVXPY problem that is built only when it is looked at."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, Self, TypeVar

import numpy as np

from dualcat.arrays import Array
from dualcat.cautions.budget import Constraint
from dualcat.display import unused_name
from dualcat.errors import ModelError
from dualcat.model.mdp import MDP, check_model
from dualcat.solvers.solution import Solution

if TYPE_CHECKING:
    import cvxpy as cp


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


class Formulation(ABC, Generic[Answer]):
    """A program's variables and constraints, which show its latest answer. `Program` solves it."""

    variable_name: str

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
            names[unused_name(name, names, "'")], counts[kind] = None, counts[kind] + 1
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

    def __repr__(self) -> str:
        added = f", {len(self.added)} added constraint(s)" * bool(self.added)
        return f"{type(self).__name__}({self.variable_name} of shape {self.shape}{added})"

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

    def _constrain(self, constraints: Iterable[Any], parent: Any) -> None:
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

    def _shown(self, answer: Answer) -> tuple[list[Array], list[Any]]:
        return answer._shown.own or self._values_to_show(answer)

    def _publish(self, answer: Answer) -> None:
        """Keep an answer, and put it into whichever CVXPY objects exist already."""
        self._latest = answer
        if "problem" in vars(self):
            self._show(self.problem)
        elif self.added:
            self.problem  # noqa: B018 (building it shows the answer in the user's constraints)
        elif "_variables" in vars(self):
            self._show_values(self._variables)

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


def _flattened(constraints: Iterable[Any], program: Formulation[Any]) -> Iterable[Any]:
    for given in constraints:
        if callable(given):
            given = given(program.variable)
        if isinstance(given, list | tuple):
            yield from _flattened(given, program)
        else:
            yield given
