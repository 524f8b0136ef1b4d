"""Features as a basis for rewards: what a weight vector pays, and which weights pay a reward."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from dualcat.arguments import listed
from dualcat.arrays import Array, Immutable, densely, frozen, largest
from dualcat.errors import ModelError
from dualcat.model.alignment import along
from dualcat.model.labels import Labels
from dualcat.model.mdp import MDP
from dualcat.model.signal import Signal
from dualcat.transfer.family import same_outcomes

FEW_FEATURES = 64
DENSE_FEATURES = 512
"""Up to this many, a K×K matrix is cheap to hold and to invert."""
SPANNED = 1e-12
"""Features span a table if they fit each entry to this relative error."""


class Fit(NamedTuple):
    """A reward as weights on features.

    Attributes:
        weights: The least-squares weights, `(K,)`.
        residual: The largest error that they leave in any reward.
    """

    weights: Array
    residual: float

    def __reduce__(self) -> tuple[Any, ...]:
        return _frozen_fit, tuple(self)


def _frozen_fit(weights: Array, residual: float) -> Fit:
    return Fit(frozen(weights), residual)


class LeastSquares:
    """Fits many targets to one dense or sparse matrix, whose rows have these importances."""

    def __init__(self, matrix: Any, importances: Array) -> None:
        self.matrix, self.importances = matrix, importances
        norms = np.sqrt(importances @ (matrix * matrix))
        self.scales = np.divide(1, norms, out=np.zeros_like(norms), where=norms > 0)
        self.inverse = None
        if len(norms) <= DENSE_FEATURES:
            gram = matrix.T @ (matrix * importances[:, None])
            scaling = np.outer(self.scales, self.scales)
            unit = densely(gram) * scaling
            self.inverse = np.linalg.pinv(unit, 1e-14, hermitian=True) * scaling

    def solve(self, target: Array) -> Array:
        """Return the weights of least error."""
        weights = self._step(target)
        # The normal equations lose digits, which a second pass wins back.
        return frozen(weights + self._step(target - self.matrix @ weights))

    def _step(self, target: Array) -> Array:
        if self.inverse is not None:
            return self.inverse @ (self.matrix.T @ (self.importances * target))
        from scipy.sparse.linalg import LinearOperator, lsmr

        roots = np.sqrt(self.importances)
        scaled = LinearOperator(
            self.matrix.shape,
            lambda x: roots * (self.matrix @ (self.scales * x)),
            lambda y: self.scales * (self.matrix.T @ (roots * y)),
            dtype=float,
        )
        return self.scales * lsmr(scaled, roots * target, atol=1e-12, btol=1e-12)[0]


class Basis(Immutable):
    """Features on a model."""

    def __init__(self, mdp: MDP, features: Signal) -> None:
        self.mdp, self.features, self.size = mdp, features, features.table.shape[1]

    @property
    def is_narrow(self) -> bool:
        """Whether an `(S, K)` table for each source is affordable, and quicker than a solve."""
        return self.size <= FEW_FEATURES or max(self.size, self.mdp.n_states) <= DENSE_FEATURES

    @cached_property
    def on_pairs(self) -> Any:
        """The expected features of each pair, `(S·A, K)`; sparse ones stay sparse."""
        return self.features.on_pairs(self.mdp.dynamics)

    def rewards(self, weights: Array) -> Array:
        """Return the expected reward `(S, A)` that the weights pay."""
        if self.features.per == "outcome":
            flat = self.on_pairs @ weights
        else:
            flat = (self.features @ weights).on_pairs(self.mdp.dynamics)
        return flat.reshape(self.mdp.shape) * self.mdp.allowed

    def fit(self, task: MDP) -> Fit:
        """Fit each outcome's reward if it and the features depend on it, and else each pair's."""
        dynamics, paid = self.mdp.dynamics, task.outcome_rewards
        is_per_pair = self.features.per in ("state", "pair")
        if paid is None or is_per_pair or not same_outcomes(dynamics, task.dynamics):
            weights = self._by_pair.solve(task.rewards.ravel())
            return Fit(weights, largest(self.rewards(weights) - task.rewards))
        chances = dynamics.probabilities * self.mdp.allowed.ravel()[dynamics.pairs]
        if self.features.per == "entry":
            masses = np.bincount(dynamics.successors, chances, dynamics.n_states)
            totals = np.bincount(dynamics.successors, chances * paid, dynamics.n_states)
            means = totals / np.where(masses > 0, masses, 1.0)
            weights = LeastSquares(self.features.table, masses).solve(means)
        else:
            weights = LeastSquares(self.features.table, chances).solve(paid)
        errors = (self.features @ weights).on_outcomes(dynamics) - paid
        return Fit(weights, largest(errors[chances > 0]))

    def spanning(self, table: Array) -> tuple[Array, Array | None] | None:
        """Return weights that pay an `(S, A)` table to rounding, or None if there are none.

        If the table depends on the current state and the features on the state entered, the
        weights pay it for every step but the first. The first step's `(S,)` table is then returned
        beside the weights; otherwise None is.
        """
        own = table.ravel()[self._first_pairs]
        is_of_states = self.features.per in ("state", "entry")
        if is_of_states and np.array_equal(own[:, None] * self.mdp.allowed, table):
            weights = self._by_state.solve(own)
            if not self._matches(self.features.table @ weights, own):
                return None
            return weights, own if self.features.per == "entry" else None
        weights = self._by_pair.solve(table.ravel())
        return (weights, None) if self._matches(self.rewards(weights), table) else None

    @cached_property
    def _first_pairs(self) -> Array:
        """The first allowed pair of each state."""
        return np.arange(self.mdp.n_states) * self.mdp.n_actions + self.mdp.allowed.argmax(axis=1)

    @cached_property
    def _by_pair(self) -> LeastSquares:
        return LeastSquares(self.on_pairs, self.mdp.allowed.ravel().astype(float))

    @cached_property
    def _by_state(self) -> LeastSquares:
        return LeastSquares(self.features.table, np.ones(self.mdp.n_states))

    @staticmethod
    def _matches(fitted: Array, table: Array) -> bool:
        """Compare each entry relative to its own size, lest a huge one hide the others' errors."""
        sizes = np.abs(table).ravel()
        sample = sizes[sizes > 0]
        sample = np.sort(sample[:: len(sample) // 1000 + 1])
        typical = sample[len(sample) // 4] if len(sample) else 0.0
        return bool((np.abs(fitted - table).ravel() <= SPANNED * (sizes + typical)).all())


def as_task_weights(task: Any, names: Labels) -> Array:
    """Return a task that was given as a weight for each of the features with these `names`."""
    weights, size = along(task, "a task that is not an MDP", feature=names), len(names)
    if weights.shape != (size,):
        raise ModelError(
            f"the task's weights have shape {weights.shape}, but the library has {size} "
            f"features, so they must have shape ({size},)"
        )
    if not np.isfinite(weights).all():
        place = int(np.isfinite(weights).argmin())
        raise ModelError(f"the task's weights must be finite, but weight {place} is not")
    return weights


def each_task(tasks: Any, name: str) -> list[Any]:
    """Return a list of at least one task; a DataFrame holds one in each row."""
    # Iterating over a DataFrame would give the names of its columns.
    rows = (row for _, row in tasks.iterrows()) if hasattr(tasks, "iterrows") else tasks
    return listed(rows, name)
