"""Successor features (eq 11): a Q-LP for each feature."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from dualcat.arrays import Array, densely, frozen, largest
from dualcat.display import label_index
from dualcat.errors import ModelError, SolverError
from dualcat.evaluation.accuracy import rounding
from dualcat.evaluation.chain.discounted import Chain
from dualcat.evaluation.evaluate import chain_of
from dualcat.model.mdp import MDP, check_discounted
from dualcat.model.signal import as_features
from dualcat.model.tables import as_policy, policy_matrix
from dualcat.programs.base.derived import DerivedProgram
from dualcat.programs.base.program import Scaling
from dualcat.solvers.solution import Scale, Solution

if TYPE_CHECKING:
    import cvxpy as cp
    import pandas as pd

    from dualcat.solvers.conic.run import Attempt

MAX_ENTRIES = 2**28
"""The most numbers, 2 GB of them, that one dense table of successor features may hold."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SuccessorFeatures(Solution):
    """A policy's expected discounted sums of features. Its `duals` are the occupancy.

    Attributes:
        values: From each state, `(S, K)`.
        residual: A proven bound on the error in any entry.
    """

    @property
    def psi(self) -> Array:
        """From each pair, `(S, A, K)`; 0 on forbidden actions. `psi @ w` is Q for φ·w."""
        return self.q

    @property
    def expected_features(self) -> Array:
        """The sums from the start distribution, `(K,)`."""
        return self.mdp.start @ self.values

    @cached_property
    def expected_return(self) -> float:
        """The program's optimum: the total of `expected_features`."""
        return float(self.expected_features.sum())

    def summary(self) -> dict[str, object]:
        """Return the number of features and the certificate."""
        return {"features": self.psi.shape[2], "residual": self.residual, "solver": self.solver}

    def _by_state(self, rows: int | None) -> pd.DataFrame:
        """Return each state's successor features, with a column for each feature."""
        import pandas as pd

        index = label_index(self.mdp.states[:rows], "state")
        return pd.DataFrame(self.values[:rows], index).rename_axis(columns="feature")


class SuccessorProgram(DerivedProgram[SuccessorFeatures]):
    """min Σₖ μ·π·ψₖ subject to (ψ − φ − γ·P·π·ψ)/h ≥ 0, with row `s·A + a` of ψ for each pair."""

    variable_name = "psi"

    def __init__(self, mdp: MDP, policy: Any, features: Any) -> None:
        super().__init__(mdp)
        check_discounted(mdp)
        self.policy = as_policy(mdp, policy)
        signal = as_features(features, mdp.dynamics, mdp.labels)
        check_fits((*mdp.shape, signal.table.shape[1]), "the successor features")
        self._feature_labels = signal.labels
        self._features = densely(signal.on_pairs(mdp.dynamics)) * mdp.allowed.reshape(-1, 1)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._features.shape

    @property
    def _paid(self) -> Array:
        return self._features

    def _formulate(self, variables: list[cp.Variable], scaling: Scaling) -> cp.Problem:
        import cvxpy as cp

        mdp, allowed, (variable,) = self.mdp, self.mdp.allowed.ravel(), variables
        values = policy_matrix(self.policy) @ variable
        surplus = variable - scaling.rewards - mdp.discount * (mdp.transitions @ values)
        constraints = [surplus[allowed] / mdp.leak >= 0]
        if not allowed.all():
            constraints.append(variable[~allowed] == 0)
        return cp.Problem(cp.Minimize(cp.sum(mdp.start @ values)), constraints)

    def _scaling(self, attempt: Attempt, weight: float = 0.0, steps: float = 1.0) -> Scaling:
        unit = largest(self._features) or 1.0
        return Scaling(self._features / unit, unit, True)

    def _solve(self, tolerance: float) -> SuccessorFeatures:
        """Solve the tight constraints, since an LP pins ψ only where the policy goes."""
        mdp, policy = self.mdp, self.policy
        values = state_successors(chain_of(mdp, policy), policy, self._features)
        psi = pair_successors(mdp, self._features, values)
        mismatches = np.abs(np.einsum("sa,sak->sk", policy, psi) - values).max(axis=0) / mdp.leak
        sizes = np.abs(values).max(axis=0)
        noise = rounding(mdp, 1.0) * (sizes + np.abs(self._features).max(axis=0))
        if (unmet := mismatches > tolerance * sizes + 3 * noise).any():
            raise SolverError(
                f"no certified answer: feature {unmet.argmax()} has an error of "
                f"{mismatches[unmet.argmax()]:.2g}; loosen the tolerance"
            )
        errors = mismatches + noise
        scale = Scale(float(sizes.sum()), 4 * float(noise.sum()))
        proof = {"_gap_scale": scale, "_residual_scale": scale, "_q": psi}
        gap, residual = float(errors.sum()), float(errors.max())
        return SuccessorFeatures(mdp, policy, values, gap=gap, residual=residual, **proof)  # type: ignore[arg-type]

    def _values_to_show(self, answer: SuccessorFeatures) -> tuple[list[Array], list[Any]]:
        allowed, count = self.mdp.allowed, self.shape[1]
        bellman = np.repeat(answer.occupancy[allowed][:, None], count, axis=1)
        pinned = [] if allowed.all() else [np.zeros((np.count_nonzero(~allowed), count))]
        return [answer.psi.reshape(self.shape)], [bellman, *pinned]


def successor_program(mdp: MDP, policy: Any, features: Any) -> SuccessorProgram:
    """Return a Q-LP for each feature: the variable is ψ, `(S·A, K)`, the duals the occupancy.

    Args:
        mdp: The model.
        policy: `(S, A)` probabilities or `(S,)` action indices.
        features: `(S, K)` of the current state, dense or sparse, `(S, A, K)`, `(S, A, S, K)`, or
            from `mdp.on_entry`.

    Examples:
        >>> moves = [[[1, 0], [0, 1]]] * 2  # action k leads to state k
        >>> mdp = dc.MDP(moves, rewards=[0, 1], discount=0.9, start=[1, 0])
        >>> psi = dc.successor_program(mdp, [1, 1], features=np.eye(2)).solve().psi
        >>> psi[0, 1].round(3)  # the discounted visits to each state
        array([1., 9.])
    """
    return SuccessorProgram(mdp, policy, features)


def state_successors(chain: Chain, policy: Array, features: Any) -> Array:
    """Return the successor features of each state, `(S, K)`, for features `(S·A, K)`."""
    return frozen(chain.values(densely(policy_matrix(policy) @ features)))


def pair_successors(mdp: MDP, features: Any, values: Array) -> Array:
    """Return ψ = φ + γ·P·ψ(s′), `(S, A, K)`, from features `(S·A, K)` and the states' own ψ."""
    psi = densely(features) + mdp.discount * (mdp.transitions @ values)
    return frozen(psi.reshape(*mdp.shape, -1) * mdp.allowed[..., None])


def check_fits(shape: tuple[int, ...], name: str) -> None:
    """Refuse a dense table of more than `MAX_ENTRIES` numbers."""
    if np.prod(shape, dtype=float) > MAX_ENTRIES:
        raise ModelError(
            f"{name} would fill a dense table of shape {shape}, and the limit is "
            f"{MAX_ENTRIES:,} numbers; a Library transfers with such features without that table"
        )
