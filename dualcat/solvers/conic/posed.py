"""A compiled cone form, put back into a CVXPY problem so that its multipliers can be read."""

from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from dualcat.arrays import Array
from dualcat.cautions.own.cones import ConeForm


class Posed:
    """A cone form within one CVXPY problem, whose answer it then reads.

    Args:
        form: The constraints.
        x: The flat variable, in `unit`s.
        slack: How far to loosen them all.

    Attributes:
        constraints: To add to the problem.
        cost: To add to what it minimises.
    """

    def __init__(self, form: ConeForm, x: cp.Expression, unit: float, slack: Any = 0.0) -> None:
        self._z = cp.Variable(len(form.c_z)) if len(form.c_z) else None
        self.cost = 0.0 if self._z is None else form.c_z @ self._z
        # A solver meets each row in absolute terms, so linear ones get coefficients near 1.
        entries = abs(sparse.hstack([unit * form.a, form.a_z], format="csr"))
        logs = sparse.csr_array(
            (np.log(entries.data), entries.indices, entries.indptr), entries.shape
        )
        self._scales = np.exp(-logs.sum(axis=1) / np.diff(entries.indptr).clip(1))
        self._scales[form.n_linear :] = 1.0
        scaled = sparse.diags_array(self._scales)
        room = self._scales * form.b - (unit * scaled @ form.a) @ x
        room = room if self._z is None else room - (scaled @ form.a_z) @ self._z
        equal, linear, rest = np.split(np.arange(len(form.b)), [form.n_equal, form.n_linear])
        self._links, self.constraints = [], []
        if len(equal):
            is_elastic = isinstance(slack, cp.Expression)
            self._links.append(cp.abs(room[equal]) <= slack if is_elastic else -room[equal] == 0)
        if len(linear):
            self._links.append(-room[linear] <= slack)
        if len(rest):
            # The multipliers of one link are easier to read than those of each kind of cone.
            inside = cp.Variable(len(rest))
            for cone in form.cones:
                self.constraints += cone.holds(inside[cone.rows - form.n_linear])
            self._links.append(inside - room[rest] - slack * form.centre[rest] == 0)
        self.constraints += self._links

    @property
    def z(self) -> Array:
        """The solver's value for the form's other variables."""
        return np.empty(0) if self._z is None else self._z.value

    @property
    def y(self) -> Array:
        """The solver's multipliers of the form's rows."""
        duals = [np.ravel(link.dual_value) for link in self._links]
        return self._scales * np.concatenate([np.empty(0), *duals])
