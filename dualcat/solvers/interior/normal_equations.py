"""The linear system of each Newton step for KL."""

from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.linalg import lapack, solve_triangular

from dualcat.arrays import Array
from dualcat.errors import SolverError
from dualcat.model.mdp import MDP

DENSE_STATES = 100
LEAST_LEAK = 5e-5
"""Below this 1 − γ, squaring the system's condition would leave too few digits."""
MAX_BAND_ENTRIES = 20_000_000


class NormalEquations:
    """Finds the V that minimises Σ d·(target − B·V)², where (B·V)(s, a) = V(s) − γ·E V(s′).

    Small, banded and planar models are factorised; on others the factors would fill in, so they
    get a Krylov method. V is 0 outside the `core`.
    """

    def __init__(self, mdp: MDP, core: Array) -> None:
        self.mdp, self.core = mdp, core
        dynamics = mdp.dynamics
        if mdp.n_states <= DENSE_STATES:
            places, size = dynamics.pairs * mdp.n_states + dynamics.successors, mdp.rewards.size
            entered = np.bincount(places, dynamics.probabilities, size * mdp.n_states)
            own = np.eye(mdp.n_states).repeat(mdp.n_actions, axis=0)
            self.drop = (own - mdp.discount * entered.reshape(size, -1)) * core
        else:
            self.drop = sparse.csr_array(
                mdp.leak * mdp.flow_matrix.T @ sparse.diags_array(1.0 * core)
            )
            self.rise = sparse.csr_array(self.drop.T)
            local = dynamics.gathered[1] if dynamics.gathered else dynamics
            self.iterates = mdp.n_states > 1_000 and local.typical_jump**2 > 9 * mdp.n_states

    def fit(self, visits: Array, policy: Array, target: Array, factor: float) -> Array:
        """Fit an `(S, A)` target under d = visits·policy; iteration gains at least `factor`."""
        weights = (visits[:, None] * policy).ravel()
        if self.mdp.n_states <= DENSE_STATES and self.mdp.leak < LEAST_LEAK:
            rows = np.sqrt(weights)[:, None] * np.column_stack([self.drop, target.ravel()])
            # Sorted from the heaviest, rows keep their own digits in a QR factorisation.
            rows = np.vstack([rows[np.argsort(-weights)], np.eye(len(visits) + 1)[:-1][~self.core]])
            upper = np.asarray(np.linalg.qr(rows, "r"))[: len(visits)]
            return solve_triangular(upper[:, :-1], upper[:, -1], check_finite=False)
        if self.mdp.n_states <= DENSE_STATES:
            weighted = self.drop.T * weights
            system = weighted @ self.drop
            # Nothing is lost by damping a direction in which the system is singular to rounding.
            system.flat[:: len(system) + 1] = system.diagonal() * (1 + 4e-15) + ~self.core
            *_, found, failed = lapack.dposv(system, weighted @ target.ravel())
            if failed:
                raise SolverError("the KL program is singular to rounding; lower the discount")
            return found
        right = self.rise @ (weights * target.ravel())
        if self.iterates and (found := self._iterate(weights, right, factor)) is not None:
            return found
        self.iterates = False
        return self._factorise(weights, right)

    def _iterate(self, weights: Array, right: Array, factor: float) -> Array | None:
        from scipy.sparse import linalg

        # Rows are scaled, so that the residual weighs a rarely visited state like any other.
        diagonal = self._squares @ weights + ~self.core
        system = linalg.LinearOperator(
            (len(right),) * 2,
            lambda x: self.rise @ (weights * (self.drop @ x)) / diagonal,
            dtype=float,
        )
        unit = np.linalg.norm(right / diagonal) or 1.0
        scaled = right / diagonal / unit
        found, _ = linalg.bicgstab(system, scaled, rtol=max(factor, 1e-8), maxiter=5_000)
        return unit * found if np.linalg.norm(scaled - system @ found) < 0.1 else None

    def _factorise(self, weights: Array, right: Array) -> Array:
        from scipy.sparse import linalg

        weighted = self.rise.copy()
        weighted.data *= weights[weighted.indices]
        system = weighted @ self.drop
        system = system + sparse.diags_array(4e-15 * system.diagonal() + ~self.core)
        order, place, width = self._band
        if (width + 1) * len(right) <= MAX_BAND_ENTRIES:
            entries = system.tocoo()
            rows, columns = place[entries.row], place[entries.col]
            band, lower = np.zeros((width + 1, len(right)), order="F"), rows >= columns
            band[(rows - columns)[lower], columns[lower]] = entries.data[lower]
            _, found, failed = lapack.dpbsv(band, right[order], lower=True, overwrite_ab=True)
            if not failed:
                return found[place]
        options = {"permc_spec": "MMD_AT_PLUS_A", "diag_pivot_thresh": 0.0}
        return linalg.splu(system.T, options={"SymmetricMode": True}, **options).solve(right)

    @cached_property
    def _squares(self) -> sparse.csr_array:
        return self.rise.power(2)

    @cached_property
    def _band(self) -> tuple[Array, Array, int]:
        """An order that keeps the system narrow, each state's place in it, and the bandwidth."""
        from scipy.sparse.csgraph import reverse_cuthill_mckee

        pattern = abs(self.rise) @ abs(self.drop)
        order = reverse_cuthill_mckee(pattern, symmetric_mode=True)
        place, entries = np.argsort(order), pattern.tocoo()
        return order, place, int(np.abs(place[entries.row] - place[entries.col]).max())
