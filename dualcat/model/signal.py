"""Rewards and features, in whichever form they were given."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from scipy import sparse

from dualcat.arguments import as_floats, as_sparse
from dualcat.arrays import Array, Immutable, freeze, frozen
from dualcat.errors import ModelError
from dualcat.model.alignment import (
    aligned,
    aligned_rows,
    aligned_transitions,
    along,
    axes_of,
    has_pairs,
)
from dualcat.model.dynamics import Dynamics
from dualcat.model.labels import Axes, Labels

Per = Literal["state", "pair", "entry", "outcome"]


@dataclass(frozen=True, eq=False)
class Signal(Immutable):
    """A reward `(N,)`, or features `(N, K)`, dense or sparse, kept in their smallest form.

    Attributes:
        table: One row for each of whatever `per` names.
        per: `"state"` (the current one), `"pair"` (row `s·A + a`), `"entry"` (the state entered)
            or `"outcome"` (in the order of `mdp.dynamics`).
        names: The features' labels, if they came as a DataFrame.

    Examples:
        >>> mdp = dc.MDP([[[0, 1]], [[0, 1]]], rewards=[0, 0], discount=0.9)
        >>> arrival = mdp.on_entry([0, 5])  # a signal that pays on entering state 1
        >>> mdp.with_rewards(arrival).rewards.ravel()
        array([5., 5.])
    """

    table: Any
    per: Per
    names: Labels | None = None

    @property
    def labels(self) -> Labels:
        """The features' labels, which are their indices unless they have `names`."""
        return self.names or range(self.table.shape[1])

    def __matmul__(self, weights: Array) -> Signal:
        """Return the reward that these features pay under `weights`."""
        return Signal(self.table @ along(weights, "weights", feature=self.labels), self.per)

    def on_outcomes(self, dynamics: Dynamics) -> Any:
        """Return the table with one row for each outcome."""
        match self.per:
            case "state":
                return self.table[dynamics.origins]
            case "pair":
                return self.table[dynamics.pairs]
            case "entry":
                return self.table[dynamics.successors]
        return self.table

    def on_pairs(self, dynamics: Dynamics) -> Any:
        """Return the expected table with one row for each pair; a sparse one stays sparse."""
        match self.per:
            case "state":
                return self.table[np.arange(dynamics.n_states).repeat(dynamics.n_actions)]
            case "pair":
                return self.table
            case "entry":
                return dynamics.matrix @ self.table
        outcomes = np.arange(dynamics.n_outcomes)
        return sparse.csr_array((dynamics.probabilities, outcomes, dynamics.offsets)) @ self.table


def plain_rewards(rewards: Any, labels: Axes, allowed: Any = True) -> Any:
    """Return rewards in any form with their labels resolved, or their sparse indices checked."""
    if sparse.issparse(rewards):
        return as_sparse(rewards, "rewards")
    if isinstance(rewards, Signal):
        return Signal(_rows(rewards.table, rewards.per, labels, "rewards", allowed), rewards.per)
    axes, (n_states, n_actions) = axes_of(rewards, "rewards"), map(len, labels)
    if len(axes) == 2 and (
        has_pairs(axes[0], labels[0])
        or rewards.shape == (n_states * n_actions, n_states) != (n_states, n_actions)
    ):
        return aligned_transitions(rewards, labels, "rewards", allowed)
    return aligned(rewards, labels, "rewards", allowed)


def as_rewards(rewards: Any, dynamics: Dynamics) -> Signal:
    """Read `plain_rewards` that are `(S,)`, `(S, A)`, or shaped like the transitions."""
    n_states, n_actions = dynamics.shape
    stacked = (n_states * n_actions, n_states)
    if isinstance(rewards, Signal):
        return _checked(rewards, dynamics, 1)
    if sparse.issparse(rewards) and rewards.shape in (stacked, (*dynamics.shape, n_states)):
        matrix = sparse.csr_array(rewards.reshape(stacked))
        return Signal(matrix[dynamics.pairs, dynamics.successors], "outcome")
    is_small = sparse.issparse(rewards) and rewards.shape in (dynamics.shape, (n_states,))
    table = rewards.toarray() if is_small else rewards
    if table.shape == (n_states,):
        return Signal(table, "state")
    if table.shape == dynamics.shape:
        return Signal(table.ravel(), "pair")
    if table.shape in (stacked, (*dynamics.shape, n_states)):
        return Signal(table.reshape(stacked)[dynamics.pairs, dynamics.successors], "outcome")
    message = (
        f"rewards has shape {table.shape}, but must be (S,) = ({n_states},), "
        f"(S, A) = {dynamics.shape}, or shaped like the transitions"
    )
    if table.shape in ((n_actions, n_states), (n_actions, n_states, n_states)):
        message += "; it looks as if the action comes first, so swap the first two axes"
    raise ModelError(message)


def barred_pairs(rewards: Any, dynamics: Dynamics) -> Array:
    """Return the pairs without outcomes that per-transition `rewards` forbid with `-inf`."""
    empty = dynamics.counts == 0
    if isinstance(rewards, Signal) or not empty.any():
        return np.zeros(dynamics.shape, dtype=bool)
    marked = (rewards.reshape(len(empty), -1) == -np.inf).sum(axis=1)
    return (empty & (np.asarray(marked).ravel() > 0)).reshape(dynamics.shape)


def as_features(features: Any, dynamics: Dynamics, labels: Axes | None = None) -> Signal:
    """Read a copy of features `(S, K)`, `(S, A, K)`, `(S, A, S, K)`, or of a `Signal`.

    The rows of a DataFrame are matched with `labels`, which are the indices unless given.
    """
    labels = labels or (range(dynamics.n_states), range(dynamics.n_actions))
    per, names, given = None, None, features
    if isinstance(features, Signal):
        per, names, given = features.per, features.names, features.table
    if len(axes := axes_of(given, "features")) == 2:
        names = tuple(axes[1].tolist())
    if sparse.issparse(given):
        if given.ndim != 2:
            raise ModelError(f"sparse features must be (S, K) or (S·A, K), not {given.shape}")
        table = sparse.csr_array(as_sparse(given, "features"))
        freeze(table)
    else:
        table = frozen(_rows(given, per, labels, "features").copy())
    leading = table.shape[:-1]
    if per is None:
        if leading == (dynamics.n_states,):
            per = "state"
        elif leading in (dynamics.shape, (len(dynamics.counts),)):
            table, per = table.reshape(len(dynamics.counts), -1), "pair"
        elif leading == (*dynamics.shape, dynamics.n_states):
            by_pair = table.reshape(len(dynamics.counts), dynamics.n_states, -1)
            table, per = frozen(by_pair[dynamics.pairs, dynamics.successors]), "outcome"
        else:
            raise ModelError(
                f"features has shape {table.shape}, but must be (S, K), (S, A, K) or (S, A, S, K) "
                f"with (S, A) = {dynamics.shape}, or come from mdp.on_entry"
            )
    if table.shape[-1] == 0:
        raise ModelError("features has no columns")
    if not np.isfinite(table.data if sparse.issparse(table) else table).all():
        raise ModelError("features must be finite, but hold NaN or an infinity")
    return _checked(Signal(table, per, names), dynamics, 2)


def _rows(table: Any, per: Per | None, labels: Axes, name: str, needed: Any = True) -> Array:
    """Return a table's rows in the model's order; outcomes have no labels to go by."""
    return as_floats(table, name) if per == "outcome" else aligned_rows(table, labels, name, needed)


def _checked(signal: Signal, dynamics: Dynamics, ndim: int) -> Signal:
    rows = {
        "state": dynamics.n_states,
        "entry": dynamics.n_states,
        "pair": len(dynamics.counts),
        "outcome": dynamics.n_outcomes,
    }
    if signal.per not in rows:
        raise ModelError(f"per must be one of {', '.join(rows)}, not {signal.per!r}")
    if signal.table.ndim != ndim or signal.table.shape[0] != rows[signal.per]:
        wanted = f"({rows[signal.per]},{' K' * (ndim == 2)})"
        raise ModelError(
            f"a table per {signal.per} must have shape {wanted}, not {signal.table.shape}"
        )
    return signal
