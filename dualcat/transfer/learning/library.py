"""A library of learned successor features, which has no model."""

from collections.abc import Hashable, Iterable
from functools import cached_property
from typing import Any

import numpy as np

from dualcat.arguments import as_finite, as_floats, as_share
from dualcat.arrays import Array, frozen
from dualcat.errors import ModelError
from dualcat.model.alignment import aligned_actions, axes_of
from dualcat.model.labels import Axes, Labels, as_labels
from dualcat.model.mdp import MDP
from dualcat.model.tables import choosing
from dualcat.model.validation import (
    SUM_TOLERANCE,
    check_every_state_acts,
    checked_allowed,
    checked_start,
)
from dualcat.programs.successor import check_fits
from dualcat.transfer.basis import as_task_weights
from dualcat.transfer.family import as_names
from dualcat.transfer.library import Library


class LearnedLibrary(Library):
    """What `Library.learned` returns. Its tasks are weight vectors.

    Its tables are pools of blocks, and `_rows` gives the block of each source in each state.
    """

    discount: float | None
    start: Array | None
    _psi: Array
    _sigma: Array | None
    _rows: Array
    _allowed: Array
    _policies: Array | None
    _states: Labels

    def __init__(
        self,
        successor_features: Any,
        covariances: Any,
        rows: Any,
        policies: Any,
        discount: float | None,
        start: Any,
        allowed: Any,
        states: Iterable[Hashable] | None,
        names: Iterable[str] | None,
    ) -> None:
        psi = as_finite(successor_features, "successor_features")
        form, ndim = ("n, S, A, K", 4) if rows is None else ("B, A, K", 3)
        if psi.ndim != ndim or 0 in psi.shape:
            raise ModelError(f"successor_features has shape {psi.shape}, not ({form})")
        n_actions, size = psi.shape[-2:]
        sigma = None if covariances is None else as_finite(covariances, "covariances")
        if sigma is not None and sigma.shape != (wanted := (*psi.shape, size)):
            raise ModelError(f"covariances has shape {sigma.shape}, not ({form}, K) = {wanted}")
        if rows is None:
            rows = np.arange(psi.shape[0] * psi.shape[1]).reshape(psi.shape[:2])
        else:
            rows = _as_indices(rows, len(psi), "rows")
        shape = (*rows.shape, n_actions)
        labels = as_labels(states, shape[1], "states")
        axes = labels, range(n_actions)
        mask = checked_allowed(allowed, axes)
        check_every_state_acts(mask, labels)
        self.__dict__.update(
            mdp=None,
            features=None,
            names=as_names(names, len(rows)),
            residuals=frozen(np.full(len(rows), np.inf)),
            discount=None if discount is None else as_share(discount, "discount"),
            start=None if start is None else checked_start(start, labels),
            _basis=None,
            _sources=(),
            _psi=psi.reshape(-1, n_actions, size),
            _sigma=None if sigma is None else sigma.reshape(-1, n_actions, size, size),
            _rows=rows,
            _allowed=frozen(mask),
            _policies=None if policies is None else _as_policies(policies, shape, axes),
            _states=labels,
        )

    @property
    def arguments(self) -> dict[str, Any]:
        """What `Library.learned` needs to build this library again, with its tables pooled."""
        return {
            "successor_features": self._psi,
            "covariances": self._sigma,
            "rows": self._rows,
            "policies": self._policies,
            "discount": self.discount,
            "start": self.start,
            "allowed": self._allowed,
            "states": self._states,
            "names": self.names,
        }

    @property
    def allowed(self) -> Array:
        return self._allowed

    @property
    def labels(self) -> tuple[Labels, Labels]:
        return self._states, range(self._psi.shape[1])

    @cached_property
    def policies(self) -> Array:
        if (given := self._policies) is None:
            raise ModelError("the library was learned without its policies; pass policies=")
        return given if given.ndim == 3 else frozen(choosing(given, self._psi.shape[1]))

    @cached_property
    def successor_features(self) -> Array:
        return self._expanded(self._psi, "the successor features")

    @cached_property
    def covariances(self) -> Array | None:
        return None if self._sigma is None else self._expanded(self._sigma, "the covariances")

    def action_values(self, task: Any) -> Array:
        q = self.pair_sums(self._weights(task))
        q[:, ~self.allowed] = -np.inf
        return frozen(q)

    def pair_sums(self, weights: Array) -> Array:
        """Return ψ·w, `(n, S, A)`."""
        return np.tensordot(self._psi, weights, 1)[self._rows]

    def return_variances(self, task: Any, values: Array | None = None) -> Array:
        if self._sigma is None:
            raise ModelError("this needs the return's variance; pass covariances= to learned")
        weights = self._weights(task)
        variances = np.tensordot(self._sigma, np.outer(weights, weights), 2).clip(0)
        return frozen(variances[self._rows] * self.allowed)

    @property
    def n_features(self) -> int:
        return int(self._psi.shape[2])

    def _weights(self, task: Any) -> Array:
        if isinstance(task, MDP):
            raise ModelError("a learned library has no model, so a task must be a weight vector")
        return as_task_weights(task, range(self.n_features))

    def _expanded(self, pool: Array, name: str) -> Array:
        check_fits((*self._rows.shape, *pool.shape[1:]), name)
        return frozen(pool[self._rows])


def _as_indices(values: Any, count: int, name: str) -> Array:
    """Return an `(n, S)` table of indices below `count`."""
    table = as_floats(values, name)
    is_index = (table >= 0) & (table < count) & (table == np.floor(table))
    if table.ndim != 2 or not table.size or not is_index.all():
        raise ModelError(f"{name} must be an (n, S) array of indices from 0 to {count - 1}")
    return frozen(table.astype(np.intp))


def _as_policies(policies: Any, shape: tuple[int, ...], axes: Axes) -> Array:
    """Return learned policies as `shape` = `(n, S, A)` probabilities, or as `(n, S)` actions."""
    if isinstance(policies, list | tuple):
        policies = [aligned_actions(policy, axes) for policy in policies]
    elif axes_of(policies, "policies"):
        raise ModelError("policies must be a list, with a Series or DataFrame for each source")
    table = as_finite(policies, "policies")
    if table.shape == shape[:2]:
        return _as_indices(table, shape[2], "policies")
    if table.shape != shape or table.min() < 0 or np.abs(table.sum(2) - 1).max() > SUM_TOLERANCE:
        raise ModelError(
            f"policies must be (n, S, A) = {shape} probabilities or (n, S) action indices"
        )
    return table
