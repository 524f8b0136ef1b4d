"""The linear system of each Newton step over the occupancy."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.linalg import lapack, solve_triangular

from dualcat.arrays import Array, frozen
from dualcat.errors import SolverError
from dualcat.kernels.bellman import back_up, inflow
from dualcat.kernels.normal import assemble, dissect
from dualcat.model.mdp import MDP
from dualcat.model.tables import outflow_matrix
from dualcat.solvers.interior.cholesky import Fronts

DENSE_STATES = 100
"""Up to this many states, the system is built and factorised densely."""

LEAST_LEAK = 5e-5
"""Below this 1 − γ, squaring the system's condition would leave too few digits."""
MAX_BAND = 250
"""A wider band is slower than a dissection."""
LEAF = 64
"""The dissection stops at parts of this many states."""

MAX_ENTRIES = 2**29
"""The most numbers, 4 GB of them, in the system or its factors."""
DAMPINGS = (4e-15, 1e-13, 1e-11, 1e-8)
"""Shares of the diagonal to add, in turn. They matter only where it is singular to rounding."""

Solve = Callable[[Array, float], Array]
"""Takes a right side, and the factor by which an iterative method must cut its residual."""


class InverseHessian:
    """The inverse of a diagonal 1/D over the pairs plus, within each state, k·11ᵀ.

    Attributes:
        weights: D, `(S, A)`, which is 0 on the pairs that stay at 0.
        totals: The inverse's sum over each state's block.
        is_diagonal: Whether every k is 0.
    """

    def __init__(self, weights: Array, curvatures: Array | None = None) -> None:
        self.weights, self._ones = frozen(weights), np.ones(weights.shape[1])
        self.totals = self._sums = sums = frozen(weights @ self._ones)
        self.is_diagonal = curvatures is None or not np.count_nonzero(curvatures)
        if not self.is_diagonal:
            self.totals = frozen(sums / np.maximum(1 + curvatures * sums, 1e-13))

    def apply(self, of_pairs: Array, of_states: Array) -> tuple[Array, Array]:
        """Multiply a table, given as a part per pair and one per state; also sum each state's.

        Where D is huge, only differences from that action's entry keep their digits.
        """
        if self.is_diagonal:
            product = self.weights * (of_pairs + of_states[:, None])
            return product, product @ self._ones
        leading = of_pairs.ravel()[self._leads]
        differences = of_pairs - leading[:, None]
        mean = np.einsum("sa,sa->s", self._shares, differences)
        totals = self.totals * (mean + leading + of_states)
        return self.weights * (differences - mean[:, None]) + self._shares * totals[:, None], totals

    @cached_property
    def _shares(self) -> Array:
        return self.weights / np.where(self._sums > 0, self._sums, 1.0)[:, None]

    @cached_property
    def _leads(self) -> Array:
        return self.weights.argmax(axis=1) + np.arange(0, self.weights.size, self.weights.shape[1])


def fills_in(mdp: MDP) -> bool:
    """Return whether a model is large, and so far from planar that its factors are nearly dense."""
    if mdp.n_states <= 1_000:
        return False
    dynamics = mdp.dynamics
    local = dynamics.gathered[1] if dynamics.gathered else dynamics
    is_hub = dynamics.widest**2 > 100 * dynamics.n_outcomes
    return bool(is_hub or local.typical_jump**2 > 9 * mdp.n_states)


class NormalEquations:
    """Solves Bᵀ·H⁻¹·B·V = b, where (B·V)(s, a) = V(s) − γ·E V(s′). V is 0 outside the `core`.

    Small, banded and planar models are factorised. On others the factors would fill in, so they
    get a Krylov method for as long as that converges sooner than a dense factorisation would.
    """

    def __init__(self, mdp: MDP, core: Array) -> None:
        self.mdp, self.core, self.iterates = mdp, core, fills_in(mdp)
        self.is_small = mdp.n_states <= DENSE_STATES

    def ahead(self, values: Array) -> Array:
        """Return γ·P·V, `(S, A)`."""
        if self.is_small:
            return (self._moves @ values).reshape(self.mdp.shape)
        return back_up(self.mdp.dynamics.rows, self._unpaid, self.mdp.discount, frozen(values))[0]

    def balance(self, flow: Array, totals: Array) -> Array:
        """Return Bᵀ·flow, given each state's total of the flow."""
        if self.is_small:
            return totals - flow.ravel() @ self._moves
        return totals - self.mdp.discount * inflow(self.mdp.dynamics.rows, frozen(flow))

    def fit(self, weights: Array, target: Array, factor: float) -> Array:
        """Return the V that minimises Σ weights·(target − B·V)²."""
        if self.is_small and self.mdp.leak < LEAST_LEAK:
            n, heaviest = self.mdp.n_states, np.argsort(-weights.ravel())
            rows = np.sqrt(weights).reshape(-1, 1) * np.column_stack(
                [self._dense_rows, target.ravel()]
            )
            # Sorted from the heaviest, rows keep their own digits in a QR factorisation.
            rows = np.vstack([rows[heaviest], np.eye(n, n + 1)[~self.core]])
            upper = np.asarray(np.linalg.qr(rows, "r"))[:n]
            return solve_triangular(upper[:, :-1], upper[:, -1], check_finite=False)
        flow = weights * target
        return self.solver(InverseHessian(weights))(self.balance(flow, flow.sum(axis=1)), factor)

    def solver(self, inverse: InverseHessian) -> Solve:
        """Return the solver for one H."""
        if self.is_small and inverse.is_diagonal:
            rows = np.sqrt(inverse.weights).reshape(-1, 1) * self._dense_rows
            return self._densely(rows.T @ rows)
        if self.is_small:
            rows = self._dense_rows.reshape(*self.mdp.shape, -1)
            differences = rows - self._dense_rows[inverse._leads][:, None]
            mean = np.einsum("sa,sat->st", inverse._shares, differences)
            centred = (differences - mean[:, None]).reshape(self._dense_rows.shape)
            mean += self._dense_rows[inverse._leads]
            spread = (centred.T * inverse.weights.ravel()) @ centred
            return self._densely(spread + (mean.T * inverse.totals) @ mean)
        factors: list[Solve] = []
        self._products_left = max(self.mdp.n_states**3 / (150 * self.mdp.dynamics.n_outcomes), 500)

        def solve(right: Array, factor: float) -> Array:
            if self.iterates and (found := self._iterate(inverse, right, factor)) is not None:
                return found
            self.iterates = False
            factors[:] = factors or [self._factorise(inverse)]
            return factors[0](right * self.core, factor)

        return solve

    def _densely(self, system: Array) -> Solve:
        diagonal = system.diagonal() + ~self.core
        for damping in DAMPINGS:
            system.flat[:: len(system) + 1] = diagonal * (1 + damping)
            factor, failed = lapack.dpotrf(system.T, lower=True, clean=False)
            if not failed:
                return lambda right, _: lapack.dpotrs(factor, right * self.core, lower=True)[0]
        raise _singular()

    def _iterate(self, inverse: InverseHessian, right: Array, factor: float) -> Array | None:
        from scipy.sparse import linalg

        def times(values: Array) -> Array:
            self._products_left -= 1
            return self.balance(*inverse.apply(-self.ahead(values), values)) / diagonal

        # Rows are scaled, so that the residual weighs a rarely visited state like any other.
        entering = inverse.weights.ravel() @ self._squares
        diagonal = inverse.totals + self.mdp.discount**2 * entering + ~self.core
        system = linalg.LinearOperator((len(right),) * 2, times, dtype=float)
        unit = np.linalg.norm(right / diagonal) or 1.0
        scaled = right / diagonal / unit
        steps = int(np.clip(self._products_left / 2, 1, 5_000))
        found, _ = linalg.bicgstab(system, scaled, rtol=max(factor, 1e-10), maxiter=steps)
        is_solved = np.linalg.norm(scaled - system @ found) < max(100 * factor, 1e-4)
        return unit * found if is_solved else None

    def _factorise(self, inverse: InverseHessian) -> Solve:
        mdp, (order, near, upper, fronts) = self.mdp, self._structure
        entries, diagonal = np.zeros(upper.nnz), upper.indptr[:-1]
        pattern = upper.indptr, upper.indices, entries
        assemble(mdp.dynamics.rows, mdp.discount, inverse.weights, inverse.totals, near, pattern)
        undamped = entries[diagonal] + ~self.core[order]
        for damping in DAMPINGS:
            entries[diagonal] = undamped * (1 + damping)
            if fronts and (factors := fronts.factorise(entries)):
                return lambda right, _: fronts.solve(factors, right[order])[near[2]]
            if not fronts:
                rows = np.repeat(np.arange(mdp.n_states), np.diff(upper.indptr))
                band = np.zeros((int((upper.indices - rows).max()) + 1, mdp.n_states), order="F")
                band[upper.indices - rows, rows] = entries
                band, failed = lapack.dpbtrf(band, lower=True, overwrite_ab=True)
                if not failed:
                    return lambda right, _: lapack.dpbtrs(band, right[order], lower=True)[0][
                        near[2]
                    ]
        raise _singular()

    @cached_property
    def _structure(
        self,
    ) -> tuple[Array, tuple[Array, Array, Array], sparse.csr_array, Fronts | None]:
        """An order of elimination, what each state touches, the pattern, and its fronts if wide."""
        from scipy.sparse.csgraph import reverse_cuthill_mckee

        mdp = self.mdp
        near = outflow_matrix(mdp) @ mdp.transitions + sparse.eye_array(mdp.n_states)
        near = sparse.csr_array(near, dtype=bool)
        _check_size(float(np.square(np.diff(near.indptr), dtype=float).sum()) / 8)
        pattern = sparse.csr_array(near.T @ near)
        order, begins = reverse_cuthill_mckee(pattern, symmetric_mode=True), None
        place = np.argsort(order)
        width = int((np.repeat(place, np.diff(pattern.indptr)) - place[pattern.indices]).max())
        if width > MAX_BAND or width * mdp.n_states > MAX_ENTRIES / 16:
            order, begins = _dissection(pattern)
        near, upper = near[:, order], sparse.triu(pattern[order][:, order], format="csr")
        near.sort_indices()
        upper.sort_indices()
        fronts = None if begins is None else Fronts(upper, begins)
        _check_size(fronts.entries if fronts else 0)
        return order, (near.indptr, near.indices, np.argsort(order)), upper, fronts

    @cached_property
    def _moves(self) -> Array:
        """γ·P, dense."""
        mdp, dynamics = self.mdp, self.mdp.dynamics
        places, size = dynamics.pairs * mdp.n_states + dynamics.successors, mdp.rewards.size
        entered = np.bincount(places, dynamics.probabilities, size * mdp.n_states)
        return mdp.discount * entered.reshape(size, -1)

    @cached_property
    def _dense_rows(self) -> Array:
        """B, dense."""
        own = np.eye(self.mdp.n_states).repeat(self.mdp.n_actions, axis=0)
        return (own - self._moves) * self.core

    @cached_property
    def _squares(self) -> sparse.csr_array:
        return self.mdp.transitions.power(2)

    @cached_property
    def _unpaid(self) -> Array:
        return frozen(np.zeros(self.mdp.shape))


def _dissection(pattern: sparse.csr_array) -> tuple[Array, Array]:
    """Return `dissect`'s answer with the hubs last, since one of them can join every two halves."""
    degrees = np.diff(pattern.indptr)
    least = max(1.2 * np.median(degrees), np.sort(degrees)[-1 - int(3 * len(degrees) ** 0.5)])
    hubs, rest = np.flatnonzero(degrees > least), np.flatnonzero(degrees <= least)
    inner = pattern[rest][:, rest] if len(hubs) else pattern
    order, begins = dissect(inner.indptr, inner.indices, LEAF)
    return np.append(rest[order], hubs), np.append(begins, np.arange(len(hubs)) == 0)


def _check_size(entries: float) -> None:
    if entries > MAX_ENTRIES:
        raise SolverError("the Newton step's factors would not fit in memory; try solver='SCS'")


def _singular() -> SolverError:
    return SolverError("the Newton step is singular to rounding; lower the discount")
