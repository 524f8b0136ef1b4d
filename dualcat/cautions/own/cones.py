"""Any convex constraints on x, as CVXPY compiles them: b − A·x − B·z lies in a cone K.

For y in the dual cone with Bᵀy = c, every such point has c·z ≤ b·y − (Aᵀy)·x. That needs no
gradient, so it covers kinks, variables z of their own, and semidefinite cones.
"""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterator, Sequence
from functools import cached_property
from types import SimpleNamespace
from typing import Any

import clarabel
import cvxpy as cp
import numpy as np
from scipy import sparse
from scipy.sparse.linalg import lsmr

from dualcat.arrays import TINY, Array, largest
from dualcat.errors import ModelError

CLOSELY = 1e-11
RESCALINGS = 3
SMALL = 50_000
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
        self.cones = list(_cones(dims, self.n_linear))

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
        problem = (
            sparse.csc_array(
                (
                    np.ones(n_squared),
                    np.arange(n_squared),
                    np.arange(len(gains) + 1).clip(0, n_squared),
                ),
                (len(gains),) * 2,
            ),
            -gains,
            matrix,
            np.append(bounds, self.b[order]),
        )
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
        least, (slope, offset, _) = (
            float(self.c_z @ found.x[1:]),
            self.minorant(found.z[1:], found.x[1:]),
        )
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

    def _miss(self, y: Array) -> Array:
        return np.abs(self.c_z + y @ self._tables[1])

    def _rescaled(self, y: Array) -> Array:
        """Scale each cone's part of y, which keeps it in the dual cone, to miss less."""
        owners = np.arange(len(y))
        for cone in self.cones:
            owners[cone.rows] = cone.rows[:, :1]
        spread = sparse.csr_array((y, owners, np.arange(len(y) + 1)), (len(y),) * 2)
        effect, miss = (spread.T @ self._tables[1]).T, self.c_z + y @ self._tables[1]
        rows = 1 / np.maximum(abs(effect).sum(axis=1), math.sqrt(TINY))
        effect, miss = rows[:, None] * effect, rows * miss
        if sparse.issparse(effect):
            change = lsmr(effect.tocsr(), -miss, atol=1e-14, btol=1e-14, maxiter=200)[0]
        else:
            change = np.linalg.lstsq(effect, -miss, 1e-14)[0]
        return y * (1 + change).clip(0)[owners]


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


class _Cones:
    """Cones of one kind and size; `rows` has one row of indices for each."""

    def __init__(self, kind: str, rows: Array, powers: Any = None) -> None:
        self.kind, self.rows, self.powers = kind, rows, np.asarray(powers)
        self.side = math.isqrt(2 * rows.shape[1])
        # A symmetric matrix is listed by its triangle, with √2 off the diagonal.
        self.triangle = np.triu_indices(self.side)
        self.stretch = np.where(np.equal(*self.triangle), 1.0, math.sqrt(2))

    def holds(self, s: cp.Expression) -> list[cp.Constraint]:
        match self.kind:
            case "soc":
                return [cp.SOC(s[:, 0], s[:, 1:], axis=1)]
            case "exp":
                return [cp.ExpCone(s[:, 0], s[:, 1], s[:, 2])]
            case "power":
                return [cp.PowCone3D(s[:, 0], s[:, 1], s[:, 2], self.powers)]
        matrices = [cp.Variable((self.side, self.side), PSD=True) for _ in self.rows]
        return [cp.multiply(self.stretch, m[self.triangle]) == s[k] for k, m in enumerate(matrices)]

    def to_primal(self, y: cp.Expression) -> cp.Expression:
        """Return what lies in these cones exactly when `y` lies in their duals."""
        if self.kind == "exp":
            return cp.vstack([-y[:, 1], -y[:, 0], math.e * y[:, 2]]).T
        if self.kind == "power":
            return cp.vstack([y[:, 0] / self.powers, y[:, 1] / (1 - self.powers), y[:, 2]]).T
        return y

    def clarabel_rows(self) -> Array:
        """Return `rows` in Clarabel's order, which lists a triangle by columns."""
        return self.rows[:, np.lexsort(self.triangle)] if self.kind == "psd" else self.rows

    def clarabel(self) -> list[Any]:
        """Return the cones as Clarabel's."""
        match self.kind:
            case "soc":
                return [clarabel.SecondOrderConeT(self.rows.shape[1])] * len(self.rows)
            case "exp":
                return [clarabel.ExponentialConeT()] * len(self.rows)
            case "power":
                return [clarabel.PowerConeT(power) for power in self.powers]
        return [clarabel.PSDTriangleConeT(self.side)] * len(self.rows)

    def centre(self) -> Array:
        """Return a point well inside each cone."""
        if self.kind == "psd":
            return 1.0 * np.equal(*self.triangle)
        points = {"exp": [-1.0, 1.0, 1.0], "power": [1.0, 1.0, 0.0]}
        return np.array(points.get(self.kind, np.arange(self.rows.shape[1]) == 0))

    def into_dual(self, y: Array) -> Array:
        """Return a point of each dual cone, which is near `y` if that nearly is one."""
        if self.kind == "soc":
            y[:, 0] = np.maximum(y[:, 0], np.linalg.norm(y[:, 1:], axis=1))
        elif self.kind == "psd":
            matrices = np.zeros((len(y), self.side, self.side))
            matrices[:, *self.triangle] = y / self.stretch
            y += self.centre() * -np.linalg.eigvalsh(matrices, "U")[:, :1].clip(max=0)
        elif self.kind == "power":
            y[:, :2], a = y[:, :2].clip(0), self.powers
            most = (y[:, 0] / a) ** a * (y[:, 1] / (1 - a)) ** (1 - a)
            y[:, 2] = y[:, 2].clip(-most, most)
        else:
            # The dual cone is −u·exp(v/u − 1) ≤ w with u < 0; raise whichever needs less.
            u, v, w = y[:, 0].clip(max=-TINY), y[:, 1], y[:, 2].clip(TINY)
            with np.errstate(over="ignore"):
                least_v, least_w = u * (1 + np.log(w) - np.log(-u)), -u * np.exp(v / u - 1)
            by_v = least_v - v < least_w - w
            v, w = np.where(by_v, np.maximum(v, least_v), v), np.where(by_v, w, least_w.clip(w))
            y = np.column_stack([u, v, w])
        return y


def _cones(dims: Any, first: int) -> Iterator[_Cones]:
    """Yield the cones that follow the linear rows, in the order in which SCS takes them."""
    sizes = {"soc": dims.soc, "psd": [n * (n + 1) // 2 for n in dims.psd]}
    for kind, listed in (sizes | {"exp": [3] * dims.exp, "power": [3] * len(dims.p3d)}).items():
        starts = first + np.cumsum([0, *listed])
        for size in sorted(set(listed)):
            rows = starts[:-1][np.equal(listed, size), None] + np.arange(size)
            yield _Cones(kind, rows, dims.p3d)
        first = int(starts[-1])
