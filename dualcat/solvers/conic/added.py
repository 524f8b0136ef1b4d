"""The part of a program that only a CVXPY solver can take, compiled once for one solve."""

from collections.abc import Callable, Sequence
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine.add_expr import AddExpression

from dualcat.arrays import EPSILON, Array, largest
from dualcat.cautions.budget import PROHIBITIVE, BoundBudget
from dualcat.cautions.own.cones import ConeForm
from dualcat.cautions.own.expressions import (
    copies_of,
    is_atoms,
    is_comparison,
    substituted,
    variables_in,
)
from dualcat.cautions.own.written import MAX_BUDGETS
from dualcat.cautions.terms import Separable
from dualcat.errors import ModelError

NUDGE = 1e-3
"""How far visits are moved to see how much a constraint depends on them."""


class Added:
    """The user's CVXPY constraints, and any terms for which the structured solver has no method.

    Args:
        variable: The program's.
        constraints: On it, and on variables of their own.
        terms: Convex functions of it to minimise.
        limits: Each takes it, flat, and returns one more constraint.
        names: Those of the constraints, which `budgets` needs.

    Attributes:
        form: All of them together.
        variables: The constraints' own, each with the copy that `report` writes to.
    """

    def __init__(
        self,
        variable: cp.Variable,
        constraints: Sequence[cp.Constraint],
        terms: Sequence[Separable] = (),
        limits: Sequence[Callable[[cp.Expression], cp.Constraint]] = (),
        names: Sequence[str] = (),
    ) -> None:
        self._names = names
        own = {id(v): v for c in constraints for v in variables_in(c) if v is not variable}
        # A transform cannot be copied, so then the user's variables are used, and tied to ours.
        is_copied = all(map(is_atoms, constraints))
        copies = copies_of(own.values()) if is_copied else dict(own)
        self._tied = None if is_copied else variable
        self.variables = [(original, copies[key]) for key, original in own.items()]
        # A sign on the variable adds a row for each entry, so it is given only if it is needed.
        for nonneg in (False, variable.is_nonneg()):
            self._x = cp.Variable(variable.shape, nonneg=nonneg)
            self._constraints = [
                substituted(c, copies | {id(variable): self._x}) for c in constraints
            ]
            if all(constraint.is_dcp() for constraint in self._constraints):
                break
        cost, flat = cp.Variable() if terms else None, cp.vec(self._x, order="C")
        costs = [] if cost is None else [cost >= sum(term.expression(flat) for term in terms)]
        ties = [] if is_copied else [variable == self._x]
        self._limits = [limit(flat) for limit in limits]
        self.form = ConeForm(self._x, [*self._constraints, *self._limits, *costs, *ties], cost)

    def budgets(self, allowed: Array) -> list[BoundBudget] | None:
        """Return a budget for each row, and two for an equality; None unless few and linear."""
        form = self.form
        if self._limits or not form.is_linear or len(form.b) + form.n_equal > MAX_BUDGETS:
            return None
        # Given its own number as its multiplier, each row turns up in the constraint that owns it.
        marks = self.report(np.zeros(self._x.shape), np.empty(0), 1.0 + np.arange(len(form.b)))[0]
        owners = {round(abs(m)) - 1: k for k, own in enumerate(marks) for m in np.ravel(own)}
        rows = [(row, 1.0) for row in range(len(form.b))] + [
            (row, -1.0) for row in range(form.n_equal)
        ]
        tables = form.a.toarray().reshape(-1, *allowed.shape) * allowed
        return [
            BoundBudget.of(
                self._names[owners[row]],
                sign * tables[row],
                sign * form.b[row],
                allowed,
                is_row=True,
            )
            for row, sign in rows
        ]

    def multipliers_of(self, prices: Array) -> Array:
        """Return the rows' multipliers, given the prices of their `budgets`."""
        y = np.array(prices[: len(self.form.b)])
        y[: self.form.n_equal] -= prices[len(y) :]
        return y

    def report(self, x: Array, z: Array, y: Array) -> tuple[list[Any], list[tuple[int, Any]]]:
        """Return each constraint's multipliers, and the values of their own variables by id."""
        self.form.unpack(x.ravel(), z, y)
        values = [(original.id, copy.value) for original, copy in self.variables]
        return [constraint.dual_value for constraint in self._constraints], values

    def limit_prices(self, x: Array, z: Array, y: Array) -> list[float]:
        """Return the multipliers of the `limits`."""
        self.form.unpack(x.ravel(), z, y)
        return [np.asarray(limit.dual_value).item() for limit in self._limits]

    def is_met(self, x: Array, z: Array, size: float, tolerance: float) -> bool:
        """Return whether `x` meets every constraint, to a share of that constraint's own scale."""
        form, flat = self.form, x.ravel()
        rows = np.flatnonzero(np.diff(form.a_z.indptr)[: form.n_linear] == 0)
        matrix, bounds = form.a[rows], form.b[rows]
        excess, sizes = matrix @ flat - bounds, abs(matrix)
        excess = np.where(rows < form.n_equal, np.abs(excess), excess)
        # As for a budget, a prohibitive coefficient must not loosen its row for the others.
        least = 1 / (sizes.power(-1.0).max(axis=1).toarray().ravel() + 1e-200)
        spent = sizes @ np.abs(flat)
        scales = sizes.max(axis=1).toarray().ravel() * size
        scales = np.minimum(scales, PROHIBITIVE * (np.abs(bounds) + spent + least * size))
        if not (excess <= tolerance * scales + 8 * EPSILON * spent).all():
            return False
        form.unpack(flat, z, np.zeros(len(form.b)))
        return all(self._holds(c, x, tolerance) for c in self._constraints if not self._is_row(c))

    def _is_row(self, constraint: cp.Constraint) -> bool:
        return is_comparison(constraint, self._x) and constraint.expr.is_affine()

    def _holds(self, constraint: cp.Constraint, x: Array, tolerance: float) -> bool:
        """Judge a constraint by how far its terms move with x; no infinite scale can excuse it."""
        parts = [
            p for a in constraint.args for p in (a.args if isinstance(a, AddExpression) else [a])
        ]
        if self._tied is not None and not is_atoms(constraint):
            self._tied.save_value(np.array(x))
            size = max(_finite_size(side.value) for side in constraint.args)
            return bool(np.max(constraint.violation()) <= 100 * tolerance * max(size, 1.0))
        nudge = np.random.default_rng(0).dirichlet(np.ones(x.size)).reshape(x.shape) * (x != 0)
        with np.errstate(all="ignore"):
            self._x.save_value(x + NUDGE * np.abs(x).sum() * nudge)
            moved = [part.value for part in parts]
            self._x.save_value(np.array(x))
            here = [part.value for part in parts]
            steepness = max(_finite_size(a - b) for a, b in zip(moved, here, strict=True)) / NUDGE
            size = max(map(_finite_size, here))
            scale = steepness + (min(size, PROHIBITIVE * steepness) if steepness else size)
            # Atoms such as inv_pos give a finite, wrong value outside their domain.
            walls = [wall for argument in constraint.args for wall in argument.domain]
            is_inside = all(np.max(wall.violation()) <= 1e-3 * tolerance for wall in walls)
            allowed = tolerance * scale + 8 * EPSILON * size
            return is_inside and bool(np.max(constraint.violation()) <= allowed)


def check_constraints(
    constraints: Sequence[Any], variables: Sequence[cp.Variable], earlier: Sequence[cp.Constraint]
) -> None:
    """Refuse anything but convex constraints on the first of a program's variables."""
    for constraint in constraints:
        if not isinstance(constraint, cp.Constraint):
            raise ModelError(f"a constraint must be a Budget or a CVXPY one, not {constraint!r}")
        if not constraint.is_dcp():
            raise ModelError(f"the constraint {constraint} is not convex by CVXPY's rules")
        for variable in variables_in(constraint):
            if variable.attributes["boolean"] or variable.attributes["integer"]:
                raise ModelError(f"the constraint {constraint} is not convex: it has integers")
            if any(variable is other for other in variables[1:]):
                raise ModelError(f"only the program's own variable can be limited, not {variable}")
    known = {id(variables[0])} | {id(v) for old in earlier for v in variables_in(old)}
    loose = [(c, {id(v) for v in variables_in(c)}) for c in constraints]
    while tied := [own for _, own in loose if own & known]:
        loose, known = [pair for pair in loose if not pair[1] & known], known.union(*tied)
    for constraint, _ in loose:
        raise ModelError(
            f"the constraint {constraint} does not involve this program's variable, even through "
            "the others; it may be written in another program's"
        )


def _finite_size(values: Any) -> float:
    values = np.asarray(values.data if hasattr(values, "toarray") else values)
    return largest(values[np.isfinite(values)])
