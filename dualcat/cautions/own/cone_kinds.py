"""Second-order, semidefinite, exponential and power cones, and their duals."""

import math
from collections.abc import Iterator
from typing import Any

import clarabel
import cvxpy as cp
import numpy as np

from dualcat.arrays import TINY, Array


class Cones:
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


def cones_of(dims: Any, first: int) -> Iterator[Cones]:
    """Yield the cones that follow the linear rows, in the order in which SCS takes them."""
    sizes = {"soc": dims.soc, "psd": [n * (n + 1) // 2 for n in dims.psd]}
    for kind, listed in (sizes | {"exp": [3] * dims.exp, "power": [3] * len(dims.p3d)}).items():
        starts = first + np.cumsum([0, *listed])
        for size in sorted(set(listed)):
            rows = starts[:-1][np.equal(listed, size), None] + np.arange(size)
            yield Cones(kind, rows, dims.p3d)
        first = int(starts[-1])
