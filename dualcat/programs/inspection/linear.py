"""A linear program as labelled rows and columns, read from its own CVXPY problem."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import cvxpy as cp
import numpy as np
from cvxpy.constraints import Equality, Inequality, NonNeg, NonPos, Zero
from scipy import sparse

from dualcat.arrays import Array
from dualcat.cautions.budget import Budget, Constraint
from dualcat.cautions.chance import Chance
from dualcat.cautions.limit import Limit
from dualcat.errors import ModelError
from dualcat.programs.inspection.labels import Label, labels_at, numbered, row_labels
from dualcat.programs.inspection.statements import Line, statement_of

if TYPE_CHECKING:
    from dualcat.programs.base.program import Program


class Name(NamedTuple):
    """A row or a column: the constraint or variable that it is part of, and its place there."""

    family: str
    label: Label


class Sides(NamedTuple):
    """A constraint as `left sense right`, with a constant on the right if either side is one."""

    left: cp.Expression
    sense: str
    right: cp.Expression

    @property
    def excess(self) -> cp.Expression:
        """What the constraint keeps at or below 0."""
        return self.right - self.left if self.sense == ">=" else self.left - self.right


def sides_of(constraint: cp.Constraint) -> Sides | None:
    """Return the two sides of an equality or inequality, and None for any other cone."""
    if isinstance(constraint, Inequality | Equality):
        (left, right), is_equal = constraint.args, isinstance(constraint, Equality)
        if left.is_constant():
            return Sides(right, "==" if is_equal else ">=", left)
        return Sides(left, "==" if is_equal else "<=", right)
    sense = {NonNeg: ">=", NonPos: "<=", Zero: "=="}.get(type(constraint))
    return Sides(constraint.args[0], sense, cp.Constant(0.0)) if sense else None


@dataclass(frozen=True, eq=False)
class LinearForm:
    """Optimise costs·x + constant subject to `matrix @ x senses limits` and lower ≤ x ≤ upper."""

    is_maximised: bool
    costs: Array
    constant: float
    matrix: sparse.csr_array
    senses: Array
    limits: Array
    lower: Array
    upper: Array
    rows: list[Name]
    columns: list[Name]


def linear_form(program: Program[Any]) -> LinearForm:
    """Return a program's rows and columns; a piecewise-linear part adds auxiliary ones."""
    statement = statement_of(program)
    if statement.why_not_linear:
        raise _not_linear(statement.why_not_linear)
    problem, variables = program.problem, program._variables
    variables = [
        *variables,
        *(v for v in problem.variables() if all(v is not w for w in variables)),
    ]
    sides = [found for found in map(sides_of, problem.constraints) if found]
    if len(sides) < len(problem.constraints):
        raise _not_linear("it has a conic constraint")
    sign = -1.0 if isinstance(problem.objective, cp.Maximize) else 1.0
    blocks = [(sign * problem.objective.expr, False), *((v, True) for v in variables)]
    blocks += [(side.excess, side.sense == "==") for side in sides]
    matrix, limits, is_equal, (top, *places) = _compiled(blocks)

    own = np.concatenate([matrix[place].indices for place in places[: len(variables)]])
    if len(np.unique(own)) != sum(variable.size for variable in variables):
        raise _not_linear("one of its variables is a structured matrix")
    auxiliary = np.setdiff1d(matrix.indices, own)
    matrix, columns = matrix[:, np.append(own, auxiliary)], []
    for k, variable in enumerate(variables):
        axes = statement.axes[k] if k < len(statement.axes) else None
        labels = labels_at(axes) if axes else numbered(variable.shape)
        namesakes = [other.id for other in variables if other.name() == variable.name()]
        number = (namesakes.index(variable.id),) * (len(namesakes) > 1)
        columns += [Name(variable.name(), (*number, *label)) for label in labels]
    columns += [Name("auxiliary", (k,)) for k in range(len(auxiliary))]

    lower, upper = np.full(len(columns), -np.inf), np.full(len(columns), np.inf)
    kept, senses, rows, families = [], [], [], [line for line in statement.lines if line.axes]
    named = list(zip(program.constraint_names, program.constraints, strict=True))
    added_names = [name for name, given in named if not isinstance(given, Constraint)]
    # A program poses its budgets, then its limits on cautions, and last of all those on chances.
    families += [
        Line("", name) for kind in (Budget, Limit) for name, c in named if isinstance(c, kind)
    ]
    last_names = [name for name, given in named if isinstance(given, Chance)] + added_names
    for k, (side, place) in enumerate(zip(sides, places[len(variables) :], strict=True)):
        block = matrix[place]
        if len(sides) - k <= len(last_names):
            name = last_names[k - len(sides)]
            labels = row_labels(side.excess, program.variable, statement.axes[0])
        elif k and _is_sign(side, block, limits[place]):
            lower[block.indices] = 0.0
            upper[block.indices] = 0.0 if side.sense == "==" else upper[block.indices]
            continue
        else:
            line = families.pop(0) if families else Line("", f"row {k}")
            name, labels = line.name, labels_at(line.axes, line.mask) if line.axes else []
            labels = labels if len(labels) == len(place) else numbered(place.shape)
        kept.append(place)
        senses += [side.sense] * len(place)
        rows += [Name(name, label) for label in labels]
    kept.append(rest := np.setdiff1d(np.arange(len(limits)), np.concatenate([top, *places])))
    senses += ["==" if is_equal[row] else "<=" for row in rest]
    rows += [Name("auxiliary", (k,)) for k in range(len(rest))]
    order, flips = np.concatenate(kept), np.where(np.array(senses) == ">=", -1.0, 1.0)
    return LinearForm(
        sign < 0,
        sign * matrix[top].toarray().ravel() + 0.0,
        -sign * limits[top].item() + 0.0,
        sparse.csr_array(sparse.diags_array(flips) @ matrix[order]).sorted_indices(),
        np.array(senses),
        flips * limits[order] + 0.0,
        lower,
        upper,
        rows,
        columns,
    )


def _compiled(
    blocks: list[tuple[cp.Expression, bool]],
) -> tuple[sparse.csr_array, Array, Array, list[Array]]:
    """Return A and b with A·x ≤ b, which rows are equalities, and the rows of each block's entries.

    Each block is an expression that is 0 or at most 0. CVXPY reorders rows and columns as it likes,
    so every entry gets a marker variable of its own, whose column then shows where it went.
    """
    ends = np.cumsum([expression.size for expression, _ in blocks])
    markers, constraints = cp.Variable(ends[-1]), []
    for (expression, is_equal), end in zip(blocks, ends, strict=True):
        marked = cp.vec(expression, order="C") + markers[end - expression.size : end]
        constraints.append(marked == 0 if is_equal else marked <= 0)
    problem = cp.Problem(cp.Minimize(0), constraints)
    data = problem.get_problem_data(cp.CLARABEL, ignore_dpp=True, canon_backend="SCIPY")[0]
    matrix, limits, cones = sparse.csc_array(data["A"]), data["b"], data["dims"]
    if cones.zero + cones.nonneg < len(limits):
        raise _not_linear("its caution or one of its constraints is curved")
    matrix.eliminate_zeros()
    first = data["param_prob"].var_id_to_col[markers.id]
    marks = matrix[:, first : first + markers.size]
    # CVXPY may also have negated an equality.
    signs = np.ones(len(limits))
    signs[marks.indices] = marks.data
    others = np.r_[:first, first + markers.size : matrix.shape[1]]
    return (
        sparse.csr_array(sparse.diags_array(signs) @ matrix[:, others]),
        signs * limits,
        np.arange(len(limits)) < cones.zero,
        np.split(marks.indices, ends[:-1]),
    )


def _is_sign(side: Sides, block: sparse.csr_array, limits: Array) -> bool:
    """Return whether a constraint only says that some entries are 0, or are at least 0."""
    node = side.left
    while isinstance(node, cp.reshape | cp.atoms.affine.index.special_index):
        node = node.args[0]
    is_single = (np.diff(block.indptr) == 1).all()
    return isinstance(node, cp.Variable) and side.sense != "<=" and is_single and not limits.any()


def _not_linear(reason: str) -> ModelError:
    return ModelError(
        f"this needs a linear program, but {reason}; latex() shows any program in symbols, and "
        "program.problem is its CVXPY form"
    )
