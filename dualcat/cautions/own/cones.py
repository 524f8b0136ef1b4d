"""Any convex constraints on x, as CVXPY compiles them: b − A·x − B·z lies in a cone K.

For y in the dual cone with Bᵀy = c, every such point has c·z ≤ b·y − (Aᵀy)·x. That needs no
gradient, so it covers kinks, variables z of their own, and semidefinite cones.
"""

from __future__ import annotations

import math
import warnings
from collections.abc import Sequence
from functools import cached_property
from types import SimpleNamespace
from typing import Any

import clarabel
import cvxpy as cp
import numpy as np
from scipy import sparse
from scipy.sparse import csgraph
from scipy.sparse.linalg import lsmr

from dualcat.arrays import TINY, Array, largest
from dualcat.cautions.own.cone_kinds import cones_of
from dualcat.errors import ModelError

CLOSELY = 1e-11
"""The relative accuracy asked of Clarabel, and of the multipliers that prove a bound."""

RESCALINGS = 3
"""How often multipliers are corrected toward Bᵀy = c."""

SMALL = 50_000
"""A form with at most this many entries is held densely."""

FAINT = 1e-3
"""A variable that acts only through coefficients below this is measured in larger units."""

REACH = 10.0
"""What y misses of Bᵀy = c is charged as if each z could be this many times the one found."""


class ConeForm:
    """The cone form of some constraints, and of a cost that is one of their other variables.

    Args:
        x: The variable to which the form refers, flat and in NumPy's order.
        constraints: On `x` and any others, which the form may write to.
        cost: One of those others, to be minimised; or None.
    """

    def __init__(
        self, x: cp.Variable, constraints: Sequence[cp.Constraint], cost: cp.Variable | None = None
    ) -> None:
        # The first rows only show which columns CVXPY has given to x.
        marker = cp.vec(x, order="C") == 0
        self._problem = cp.Problem(cp.Minimize(0 if cost is None else cost), [marker, *constraints])
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                data, self._chain, self._inverse = self._problem.get_problem_data(cp.SCS)
        except ValueError as error:
            raise ModelError(f"a constraint cannot be compiled: {error}") from error
        matrix, dims, n = sparse.csr_array(data["A"]), data["dims"], x.size
        matrix.eliminate_zeros()
        if np.isnan(data["b"]).any() or not np.isfinite(matrix.data).all():
            raise ModelError("a constraint holds NaN, or an infinite coefficient")
        self._own = matrix[:n].indices
        self._others = np.setdiff1d(np.arange(matrix.shape[1]), self._own)
        # A bound of infinity says nothing.
        self._kept = np.flatnonzero((np.arange(len(data["b"])) >= n) & (data["b"] != np.inf))
        self._n_rows, matrix = len(data["b"]), matrix[self._kept]
        self.a, self.b = matrix[:, self._own], data["b"][self._kept]
        self.a_z, self.c_z = matrix[:, self._others], data["c"][self._others]
        if not np.isfinite(self.b).all():
            raise ModelError("a constraint has an infinite bound that nothing can meet")
        self.n_equal = dims.zero - n
        self.n_linear = int(np.searchsorted(self._kept, dims.zero + dims.nonneg))
        self.cones = list(cones_of(dims, self.n_linear))
        self._row_units, self._z_units = rows, units = self._units()
        self.a_z = sparse.csr_array(sparse.diags_array(rows) @ self.a_z @ sparse.diags_array(units))
        self.b, self.c_z = rows * self.b, units * self.c_z

    @property
    def is_linear(self) -> bool:
        """Whether it is only rows on x."""
        return not self.cones and not len(self.c_z)

    def minorant(self, y: Array, z: Array) -> tuple[Array, float, Array]:
        """Return g and b such that the cost is at least g·x − b wherever the constraints hold.

        Any y will do: it is first moved into the dual cone, and is returned as well.
        """
        y = np.array(y)
        y[self.n_equal : self.n_linear] = y[self.n_equal : self.n_linear].clip(0)
        for cone in self.cones:
            y[cone.rows] = cone.into_dual(y[cone.rows])
        reach = REACH * (np.abs(z) + np.abs(z).sum() / max(len(z), 1) + 1)
        on_x, other = self._tables[0], y
        for _ in range(RESCALINGS):
            if (charge := self._miss(y) @ reach) <= CLOSELY * abs(self.b @ y):
                break
            other = self._rescaled(other)
            disturbance = largest((other - y) @ on_x) + abs(self.b @ (other - y))
            y = other if disturbance < charge - self._miss(other) @ reach else y
        return y @ on_x, float(self.b @ y + self._miss(y) @ reach), y

    def unpack(self, x: Array, z: Array, y: Array) -> None:
        """Give the constraints' own variables these values, and them these multipliers."""
        point, duals = np.empty(len(x) + len(z)), np.zeros(self._n_rows)
        z, y = self._z_units * z, self._row_units * y
        point[self._own], point[self._others], duals[self._kept] = x, z, y
        info = {"status_val": 1, "pobj": 0.0, "iter": 0, "solve_time": 0.0, "setup_time": 0.0}
        with np.errstate(all="ignore"):
            found = {"x": point, "y": duals, "info": info}
            self._problem.unpack_results(found, self._chain, self._inverse)

    def solve(
        self,
        gains: Array,
        x: Any,
        rows: Any,
        bounds: Array,
        n_equal: int,
        slack: Any = None,
        n_squared: int = 0,
    ) -> Any:
        """Maximise gains·(v, z) by Clarabel, with x = `x`·v and the cones, and rows·v ≤ bounds.

        The first `n_equal` rows are equalities. `slack` is a table that v adds to the cones' rows.
        Half the square of each of v's first `n_squared` entries is subtracted from the gain.
        The result has `x` = (v, z), and multipliers `z`: the rows' and then the form's.
        """
        order, cones = self._for_clarabel
        on_x, on_z = self._tables
        own = on_x @ x if slack is None else on_x @ x - slack
        above = np.hstack([rows, np.zeros((len(rows), on_z.shape[1]))])
        if sparse.issparse(on_z):
            matrix = sparse.vstack(
                [above, sparse.hstack([sparse.csr_array(own[order]), on_z[order]])], "csc"
            )
        else:
            matrix = sparse.csc_array(np.vstack([above, np.hstack([own, on_z])[order]]))
        first = [clarabel.ZeroConeT(n_equal), clarabel.NonnegativeConeT(len(bounds) - n_equal)]
        settings = clarabel.DefaultSettings()
        settings.verbose, settings.max_threads = False, 1
        settings.tol_gap_abs = settings.tol_gap_rel = settings.tol_feas = CLOSELY
        ends = np.arange(len(gains) + 1).clip(0, n_squared)
        entries = np.ones(n_squared), np.arange(n_squared), ends
        squares = sparse.csc_array(entries, (len(gains),) * 2)
        problem = squares, -gains, matrix, np.append(bounds, self.b[order])
        # Its usual regularisation steadies it, but costs the prices digits beside a light term.
        for settings.static_regularization_constant in (1e-12, 1e-8):
            found = clarabel.DefaultSolver(*problem, first + cones, settings).solve()
            if str(found.status) == "Solved":
                break
        duals = np.array(found.z)
        duals[len(bounds) + order] = duals[len(bounds) :].copy()
        return SimpleNamespace(x=np.array(found.x), z=duals, status=str(found.status))

    def at(self, x: Array) -> tuple[float, Array]:
        """Return the least cost at one x and its slope; infinity and NaN if there is none."""
        found = self.solve(np.append(0.0, -self.c_z), x[:, None], np.ones((1, 1)), np.ones(1), 1)
        if "Dual" in found.status:
            raise ModelError("a caution's function has no least value over its own variables")
        if "Solved" not in found.status:
            return math.inf, np.full(len(x), np.nan)
        least = float(self.c_z @ found.x[1:])
        slope, offset, _ = self.minorant(found.z[1:], found.x[1:])
        is_tangent = least - slope @ x + offset <= 1e-7 * (1 + abs(least))
        return least, slope if is_tangent else np.full(len(x), np.nan)

    def dual(self, unit: float) -> tuple[cp.Expression, cp.Expression, list[cp.Constraint]]:
        """Return `minorant`'s g and b in `unit`s for a CVXPY variable y, and y's constraints."""
        y = cp.Variable(len(self.b), name="y")
        signed = np.arange(self.n_equal, self.n_linear)
        constraints = [y[signed] >= 0] if len(signed) else []
        constraints += [self.a_z.T @ y + self.c_z / unit == 0] if len(self.c_z) else []
        for cone in self.cones:
            constraints += cone.holds(cone.to_primal(y[cone.rows]))
        return self.a.T @ y, self.b @ y, constraints

    @cached_property
    def centre(self) -> Array:
        """A point well inside every cone but that of the equalities."""
        point = 1.0 * (np.arange(len(self.b)) >= self.n_equal)
        for cone in self.cones:
            point[cone.rows] = cone.centre()
        return point

    @cached_property
    def _tables(self) -> tuple[Any, Any]:
        """A and B; dense if small, since a sparse operation then costs more than Clarabel does."""
        is_small = len(self.b) * (self.a.shape[1] + len(self.c_z)) <= SMALL
        return (self.a.toarray(), self.a_z.toarray()) if is_small else (self.a, self.a_z)

    @cached_property
    def _for_clarabel(self) -> tuple[Array, list[Any]]:
        """The order in which Clarabel takes the rows, and its cones."""
        order = [np.arange(self.n_linear)] + [cone.clarabel_rows().ravel() for cone in self.cones]
        cones = [
            clarabel.ZeroConeT(self.n_equal),
            clarabel.NonnegativeConeT(self.n_linear - self.n_equal),
        ]
        return np.concatenate(order), cones + [c for cone in self.cones for c in cone.clarabel()]

    def _units(self) -> tuple[Array, Array]:
        """Return a factor for each row, and a unit for each z in which a change of 1 matters.

        A solver overlooks a variable that must be huge to matter, and so would `REACH`. A z acts
        on x or on the cost through a chain of rows and other variables, and each faint coefficient
        on the way weakens that. Its unit undoes the weakening of its strongest chain, which is a
        shortest path in logarithms. The rows of a cone share a factor, which keeps them in it.
        """
        entries, n_rows, n_z = self.a_z.tocoo(), len(self.b), len(self.c_z)
        sizes = np.abs(entries.data)
        if not (sizes < FAINT).any():
            return np.ones(n_rows), np.ones(n_z)
        rows, columns = self._owners[entries.row], n_rows + entries.col
        # SciPy would add up the edges from one cone to one z, so only the strongest is kept.
        order = np.argsort(-sizes)
        kept = order[np.unique((rows * (n_rows + n_z) + columns)[order], return_index=True)[1]]
        rows, columns, sizes = rows[kept], columns[kept], sizes[kept]
        lengths = np.append(np.where(sizes < FAINT, -np.log(sizes), 0.0), np.zeros(len(kept)))
        edges = np.array([np.append(rows, columns), np.append(columns, rows)], np.int32)
        graph = sparse.csr_array((lengths, tuple(edges)), (n_rows + n_z,) * 2)
        on_x = self._owners[np.diff(self.a.indptr) > 0]
        sources = np.unique(np.append(on_x, n_rows + np.flatnonzero(self.c_z)))
        distances = csgraph.dijkstra(graph, indices=sources, min_only=True)
        units = np.exp(np.nan_to_num(distances, posinf=0.0).clip(max=-math.log(TINY) / 2))
        return 1 / units[self._owners], units[n_rows:]

    @cached_property
    def _owners(self) -> Array:
        """For each row, the first row of its cone; a linear row is a cone by itself."""
        owners = np.arange(len(self.b))
        for cone in self.cones:
            owners[cone.rows] = cone.rows[:, :1]
        return owners

    def _miss(self, y: Array) -> Array:
        return np.abs(self.c_z + y @ self._tables[1])

    def _rescaled(self, y: Array) -> Array:
        """Scale each cone's part of y, which keeps it in the dual cone, to miss less."""
        owners = self._owners
        spread = sparse.csr_array((y, owners, np.arange(len(y) + 1)), (len(y),) * 2)
        effect, miss = (spread.T @ self._tables[1]).T, self.c_z + y @ self._tables[1]
        rows = 1 / np.maximum(abs(effect).sum(axis=1), math.sqrt(TINY))
        effect, miss = rows[:, None] * effect, rows * miss
        if sparse.issparse(effect):
            change = lsmr(effect.tocsr(), -miss, atol=1e-14, btol=1e-14, maxiter=200)[0]
        else:
            change = np.linalg.lstsq(effect, -miss, 1e-14)[0]
        return y * (1 + change).clip(0)[owners]
