"""The linear systems of the Markov chain that a policy induces."""

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from dualcat.arrays import Array, frozen
from dualcat.model.dynamics import Dynamics
from dualcat.model.tables import one_hot

EXACT = 1e-12


class Chain:
    """Solves x = b + γ·P·x, and its transpose, for the transition matrix P of one policy.

    Args:
        dynamics: The model's outcomes.
        policy: `(S,)` actions or `(S, A)` probabilities, already validated.
        discount: γ < 1.
    """

    def __init__(self, dynamics: Dynamics, policy: Array, discount: float) -> None:
        n = dynamics.n_states
        table = one_hot(policy, dynamics.n_actions).ravel()
        pairs = np.flatnonzero(table)
        step = sparse.csr_array(
            (table[pairs], (pairs // dynamics.n_actions, pairs)), (n, len(table))
        )
        self.system = sparse.eye_array(n, format="csr") - discount * (step @ dynamics.matrix)
        self.factors = linalg.splu(self.system.tocsc()) if n < 3000 else None

    def values(self, rewards: Array, guess: Array | None = None, tolerance: float = EXACT) -> Array:
        """Return the discounted sums of rewards `(S,)` or `(S, K)`, to a relative tolerance."""
        if self.factors:
            return frozen(self.factors.solve(rewards))
        if rewards.ndim == 2:
            return frozen(np.stack([self.values(b, None, tolerance) for b in rewards.T], axis=1))
        return frozen(_iterate(self.system, rewards, guess))

    def visits(self, start: Array, guess: Array | None = None, tolerance: float = EXACT) -> Array:
        """Return the discounted visits to each state from `start`, to a relative ℓ₁ tolerance."""
        if self.factors:
            return frozen(self.factors.solve(start, "T"))
        return frozen(_iterate(self.system.T, start, guess))


def _iterate(system: sparse.csr_array, right: Array, guess: Array | None) -> Array:
    x, failed = linalg.gmres(system, right, guess, rtol=1e-13, restart=20, maxiter=100)
    return linalg.spsolve(system.tocsc(), right) if failed else x
