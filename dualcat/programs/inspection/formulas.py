"""A program as LaTeX: in symbols, or row by row in the model's labels."""

from __future__ import annotations

import math
import re
from typing import TYPE_CHECKING, Any

import numpy as np

from dualcat.arrays import Array
from dualcat.cautions.budget import Budget
from dualcat.display import math_number, math_text
from dualcat.errors import ModelError
from dualcat.programs.finite_horizon import FiniteHorizonProgram
from dualcat.programs.inspection.statements import statement_of

if TYPE_CHECKING:
    import cvxpy as cp

    from dualcat.programs.base.program import Program
    from dualcat.programs.inspection.linear import Name

MAX_LINES = 120
"""The most lines of a program that is written out: about three pages."""
MAX_LISTED = 12
"""The most constraints of the user's that a program in symbols lists."""
WIDTH = 70
"""About how many characters of a sum fit on a line."""
SENSES = {"<=": r"\le", ">=": r"\ge", "==": "="}
SYMBOLS = {"psi": r"\psi", "auxiliary": "z", "λ": r"\lambda"}


class Latex(str):
    """LaTeX for mathematics mode, which a notebook typesets and `print` shows as source."""

    _shown: str

    @classmethod
    def of(cls, formula: str) -> Latex:
        """Return a formula with its users' text spelt for pdfLaTeX, which a browser needs not."""
        from dualcat.latex import latex_text

        def spelt(found: re.Match[str]) -> str:
            return found[0] if found[0].isascii() else rf"\text{{{latex_text(found[1])}}}"

        made = cls(re.sub(r"\\text\{([^{}\\]*)\}", spelt, formula))
        made._shown = formula
        return made

    def _repr_latex_(self) -> str:
        return f"$$\n{self._shown}\n$$"


def in_symbols(program: Program[Any]) -> Latex:
    """Return the objective and each family of constraints, without building the CVXPY problem."""
    statement, mdp = statement_of(program), program.mdp
    lines = [(line.formula, _note(line.name, line.over)) for line in statement.lines]
    given = list(zip(program.constraints, program.constraint_names, strict=True))
    for place, (constraint, name) in enumerate(given[:MAX_LISTED]):
        lines.append((_given(constraint, place, program), math_text(name)))
    if len(given) > MAX_LISTED:
        lines.append((r"\vdots", math_text(f"and {len(given) - MAX_LISTED} more")))
    numbers = {"|S|": mdp.n_states, "|A|": mdp.n_actions} | statement.numbers
    sizes = r",\ ".join(f"{symbol} = {math_number(size, 12)}" for symbol, size in numbers.items())
    goal, objective = statement.objective.split(" ", 1)
    heading = rf"& {math_text(statement.title + ':')} \quad {sizes} \\[1ex]"
    return _aligned([heading], goal, [objective], lines)


def row_by_row(program: Program[Any]) -> Latex:
    """Return every row of a small linear program, with its numbers."""
    from dualcat.programs.inspection.linear import linear_form

    _check_small(max(math.prod(program.shape) // 4, program.mdp.n_states))
    form, lines = linear_form(program), []
    _check_small(len(form.rows) + form.matrix.nnz // 10)
    names = [_column(name) for name in form.columns]
    widths = [8 + sum(len(str(part)) + 1 for part in name.label) for name in form.columns]
    for row, (family, label) in enumerate(form.rows):
        entries = form.matrix[[row]]
        *earlier, last = _sum(entries.data, entries.indices, names, widths)
        last += f" {SENSES[form.senses[row]]} {math_number(form.limits[row])}"
        lines += [*((part, "") for part in earlier), (last, math_text(family) + _place(label))]
    is_zero = form.upper == 0
    for sense, mask in ((r"\ge", (form.lower == 0) & ~is_zero), ("=", is_zero)):
        listed = _listed(mask, form.columns, names)
        for first in range(0, len(listed), 4):
            lines.append((r",\ ".join(listed[first : first + 4]) + f" {sense} 0", ""))
    used = np.flatnonzero(form.costs)
    objective = _sum(form.costs[used], used, names, widths)
    if form.constant:
        objective[-1] += f" {'+-'[bool(form.constant < 0)]} {math_number(abs(form.constant))}"
    return _aligned([], r"\max" if form.is_maximised else r"\min", objective, lines)


def _aligned(
    top: list[str], goal: str, objective: list[str], lines: list[tuple[str, str]]
) -> Latex:
    rows = [rf"{goal} \quad & {objective[0]}", *(f"& {part}" for part in objective[1:])]
    for place, (formula, note) in enumerate(lines):
        head = r"\text{s.t.} \quad " * (place == 0)
        rows.append(f"{head}& {formula}" + f" && {note}" * bool(note))
    body = " \\\\\n".join(rows)
    return Latex.of("\n".join([r"\begin{aligned}", *top, body, r"\end{aligned}"]))


def _note(name: str, over: str) -> str:
    parts = [math_text(name)] * bool(name) + [rf"\forall\, {over}"] * bool(over)
    return r"\ \ ".join(parts)


def _given(constraint: Any, place: int, program: Program[Any]) -> str:
    """Return a constraint of the user's in symbols."""
    x = SYMBOLS.get(program.variable_name, program.variable_name)
    if any(constraint is added for added in program.added):
        return _added(constraint, place, x)
    if isinstance(program, FiniteHorizonProgram):
        constraint = program._capped(constraint)
    if not isinstance(constraint, Budget):
        return str(constraint.bind(program.mdp, "").formula)
    x = r"\textstyle\sum_t \gamma^t x_t" if len(program.shape) == 3 else x
    count = sum(isinstance(earlier, Budget) for earlier in program.constraints[:place])
    return rf"\langle {x}, \mathrm{{cost}}_{{{count}}} \rangle \le {math_number(constraint.limit)}"


def _added(constraint: cp.Constraint, place: int, x: str) -> str:
    """Return a CVXPY constraint's kind, its number of rows and, if it has just one, its limit."""
    from dualcat.programs.inspection.linear import sides_of

    left, right = f"g_{{{place}}}({x})", f"b_{{{place}}}"
    if (sides := sides_of(constraint)) is None:
        return rf"{left} \in {math_text(type(constraint).__name__ + ' cone')}"
    count = sides.excess.size
    if sides.left.is_affine() and len(constraint.variables()) == 1:
        left = rf"A_{{{place}}}\, {x}" if count > 1 else rf"\langle {x}, a_{{{place}}} \rangle"
    if not sides.right.is_constant():
        left, right = f"g_{{{place}}}({x})", "0"
    elif sides.right.size == 1 and sides.right.value is not None:
        right = math_number(np.asarray(sides.right.value, dtype=float).item())
    rows = rf" \quad ({math_number(count)} \text{{ rows}})" * (count > 1)
    return f"{left} {SENSES[sides.sense]} {right}{rows}"


def _sum(coefficients: Array, columns: Array, names: list[str], widths: list[int]) -> list[str]:
    """Return a weighted sum of columns, broken into lines."""
    lines, used = [""], 0
    for coefficient, column in zip(coefficients, columns, strict=True):
        if used and used + widths[column] > WIDTH:
            lines, used = [*lines, r"\quad {}"], 0
        size = math_number(abs(coefficient))
        sign = " - " if coefficient < 0 else " + " * bool(lines[-1])
        lines[-1] += sign + rf"{size}\, " * (size != "1") + names[column]
        used += widths[column]
    return [line.strip() or "0" for line in lines]


def _listed(mask: Array, columns: list[Name], names: list[str]) -> list[str]:
    """Return the columns in a mask, with a variable's symbol for all of its entries."""
    partial = {name.family for name, is_in in zip(columns, mask, strict=True) if not is_in}
    listed = (
        names[k] if columns[k].family in partial else _symbol(columns[k].family)
        for k in np.flatnonzero(mask)
    )
    return list(dict.fromkeys(listed))


def _symbol(name: str) -> str:
    return SYMBOLS.get(name, name if re.fullmatch("[A-Za-z]", name) else math_text(name))


def _column(name: Name) -> str:
    return _symbol(name.family) + _place(name.label)


def _place(label: tuple[Any, ...]) -> str:
    return f"({', '.join(math_text(part) for part in label)})" * bool(label)


def _check_small(lines: int) -> None:
    if lines > MAX_LINES:
        raise ModelError(
            f"written out, this program would take over {MAX_LINES} lines; use latex() for its "
            "symbols, or write('model.lp') for its rows"
        )
