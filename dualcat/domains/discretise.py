"""From a system with a box-shaped state space to a sparse MDP, and from its tables back."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable, Sequence, Sized
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import sparse

from dualcat.arguments import as_count, as_floats
from dualcat.arrays import Array, Immutable, frozen
from dualcat.domains.axis import Axis, combinations
from dualcat.errors import ModelError
from dualcat.kernels.transfer.greedy import OWN_TIE
from dualcat.model.alignment import along, axes_of, is_default
from dualcat.model.dynamics import check_size
from dualcat.model.labels import TERMINAL
from dualcat.model.mdp import MDP

Step = Callable[[Array, Any], tuple[Any, ...]]


@dataclass(frozen=True, eq=False, init=False)
class Discretiser(Immutable):
    """A regular grid whose nodes, numbered with the last axis fastest, are an MDP's states.

    Args:
        axes: One `Axis` for each of the D coordinates.

    Examples:
        >>> grid = dc.domains.Discretiser([dc.domains.Axis(0, 1, 5)])
        >>> def step(x, push):  # there is a wall at each end
        ...     return (x + push).clip(0, 1), x[:, 0]
        >>> mdp = grid.mdp(step, actions=[-0.1, 0.1], discount=0.9)
        >>> print(grid.controller(dc.solve(mdp).q)([0.4]))  # the index of the push to the right
        1
    """

    axes: tuple[Axis, ...]

    def __init__(self, axes: Iterable[Axis]) -> None:
        kept = tuple(axes) if isinstance(axes, Iterable) else ()
        if not kept or not all(isinstance(axis, Axis) for axis in kept):
            raise ModelError("axes must be a list of Axis(low, high, size), one per coordinate")
        self.__dict__.update(axes=kept)
        check_size((self.n_states, 1), self.n_states * (len(kept) + 1))

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of nodes on each axis."""
        return tuple(axis.size for axis in self.axes)

    @property
    def n_states(self) -> int:
        """S, the number of nodes."""
        return math.prod(self.shape)

    @cached_property
    def nodes(self) -> Array:
        """The coordinates of every node, `(S, D)`."""
        return frozen(combinations(*(axis.nodes for axis in self.axes)))

    def mdp(
        self,
        step: Step,
        actions: Sequence[Hashable],
        discount: float,
        start: Any = None,
        *,
        clip: bool = False,
    ) -> MDP:
        """Step every node under every action, and spread the results over the nodes around them.

        Args:
            step: Takes states `(S, D)` and one action, and returns `(next_states, rewards)` or
                `(next_states, rewards, terminated)`. A random system gives `next_states` as
                `(S, M, D)`: M equally likely outcomes. The other two are a number, `(S,)` or
                `(S, M)`. A reward of `-inf` forbids the action.
            actions: What `step` is given; they are also the actions' labels.
            discount: γ.
            start: A point `(D,)`, or equally likely points `(M, D)`; by default, any node.
            clip: Whether a next state beyond an axis is moved back to its end. That gives the model
                a wall, which a planner will exploit, so by default such a step is refused. A start
                beyond an axis always is.
        """
        if not isinstance(actions, Sized):
            raise ModelError(f"actions must be a list, such as [0, 1, 2], not {actions!r}")
        shape = self.n_states, as_count(len(actions), "the number of actions")
        check_size(shape, math.prod(shape) * (len(self.axes) + 1))
        by_action = [self._outcomes(step, actions, index, clip) for index in range(len(actions))]
        *columns, terminated = map(np.concatenate, zip(*by_action, strict=True))
        return MDP.from_outcomes(
            *columns,
            shape=shape,
            discount=discount,
            start=None if start is None else self.distribution(start),
            terminated=terminated,
            actions=actions,
        )

    def spread(self, points: Any, *, clip: bool = False) -> sparse.csr_array:
        """Return `(N, S)` distributions, each with the mean of its M points `(N, M, D)`.

        A point beyond an axis is refused, unless `clip` moves it back to the end.
        """
        checked = self._checked(points, "points")
        if not clip and (beyond := self._first_beyond(checked)):
            raise ModelError(
                f"the point at {beyond[0]} is {beyond[1]}; widen the axis, or pass clip=True to "
                "move it back to the end"
            )
        nodes, weights = self._simplex(checked)
        if nodes.ndim != 3:
            raise ModelError(f"points has shape {np.shape(points)}, but must be (N, M, D)")
        width = nodes[0].size
        matrix = sparse.csr_array(
            (weights.ravel() / weights.shape[1], nodes.ravel(), np.arange(len(nodes) + 1) * width),
            shape=(len(nodes), self.n_states),
        )
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
        return matrix

    def distribution(self, points: Any) -> Array:
        """Return the `(S,)` distribution for a point `(D,)`, or equally likely points `(M, D)`."""
        batch = self._checked(points, "start").reshape(1, -1, len(self.axes))
        if beyond := self._first_beyond(batch):
            raise ModelError(f"the start is {beyond[1]}; widen the axis")
        return self.spread(batch).toarray()[0]

    def interpolate(self, table: Any, points: Any) -> Array:
        """Return a table `(S, ...)` at points `(..., D)`, multilinearly.

        The row of a terminal state, which `mdp` appends where episodes end, is ignored.
        """
        rows = self._rows(table)
        nodes, weights = self._corners(self._checked(points, "a state"))
        weights = weights.reshape(weights.shape + (1,) * (rows.ndim - 1))
        return (np.where(weights > 0, rows[nodes], 0.0) * weights).sum(axis=nodes.ndim - 1)

    def nearest(self, points: Any) -> Array:
        """Return the state nearest to each of the points `(..., D)`."""
        below, rises, shares = self._cells(self._checked(points, "a state"))
        return below + (rises * (shares > 0.5)).sum(axis=-1)

    def controller(self, table: Any) -> Callable[[Any], Any]:
        """Return a function from states `(..., D)` to the index of the best action there.

        Args:
            table: `(S, A)` action values or probabilities. Of several sources' `(n, S, A)`, each
                is interpolated and the best decides, which is GPI. An action that is `-inf` at
                the nearest node is not taken.
        """
        if not all(map(is_default, axes_of(table, "table")[1:])):
            raise ModelError(
                "a controller returns the index of a column, so pass the table's .to_numpy(), "
                "with its rows and columns in the model's order"
            )
        tables = self._by_node(table)
        if tables.ndim not in (2, 3) or not np.isfinite(tables.max(axis=-1)).all():
            raise ModelError("a controller needs an (S, A) table whose rows have finite maxima")
        rows = self._rows(tables.reshape(-1, *tables.shape[-2:]).swapaxes(0, 1))
        return partial(self._act, rows > -np.inf, floored(rows))

    def _act(self, allowed: Array, scores: Array, states: Any) -> Any:
        blended = self.interpolate(scores, states)
        return lowest_best(np.where(allowed[self.nearest(states)], blended, -np.inf).max(-2))

    def _outcomes(
        self, step: Step, actions: Sequence[Hashable], index: int, clip: bool
    ) -> list[Array]:
        name, n = f"step's result for action {actions[index]!r}", self.n_states
        result = step(self.nodes.copy(), actions[index])
        if not isinstance(result, tuple) or len(result) not in (2, 3):
            raise ModelError(f"{name} must be a tuple (next_states, rewards[, terminated])")
        reached = self._checked(result[0], name)
        if reached.ndim not in (2, 3) or len(reached) != n:
            raise ModelError(f"{name} has shape {reached.shape}, not (S, D) or (S, M, D), S = {n}")
        reached = reached.reshape(n, -1, len(self.axes))
        nodes, weights = self._simplex(reached)

        def per_outcome(values: Any, what: str) -> Array:
            table = as_floats(values, what)
            if table.shape not in ((), (n,), nodes.shape[:2]):
                raise ModelError(f"{name}: {what} has shape {table.shape}, not (S,) or (S, M)")
            return np.broadcast_to(table[(..., *[None] * (3 - table.ndim))], nodes.shape)

        rewards = per_outcome(result[1], "rewards")
        terminated = per_outcome(result[2] if len(result) == 3 else False, "terminated")
        is_allowed = (rewards[..., 0] != -np.inf).all(axis=1, keepdims=True)
        goes_on = is_allowed & (terminated[..., 0] == 0)
        if not clip and (beyond := self._first_beyond(reached, goes_on)):
            raise ModelError(
                f"action {actions[index]!r} takes the state {self.nodes[beyond[0][0]].tolist()} to "
                f"{beyond[1]}; forbid such actions with a reward of -inf, or end the episode "
                "there. Or pass clip=True to stop the state at the end, as a wall would, which a "
                "planner may exploit"
            )
        pairs = np.repeat(np.arange(n) * len(actions) + index, nodes[0].size)
        columns = pairs, nodes, weights / nodes.shape[1], rewards, terminated
        return [column.ravel() for column in columns]

    def _first_beyond(self, points: Array, counted: Any = True) -> tuple[list[int], str] | None:
        """Return the index of a counted point `(..., D)` beyond an axis, and where it lies."""
        for k, axis in enumerate(self.axes):
            if (beyond := axis.is_beyond(points[..., k]) & counted).any():
                index = np.argwhere(beyond)[0].tolist()
                ends = f"{axis.low:g} to {axis.high:g}"
                return index, f"{points[(*index, k)]:g} on axis {k}, which runs from {ends}"
        return None

    def _checked(self, points: Any, name: str) -> Array:
        array = as_floats(points, name)
        if array.shape[-1:] != (len(self.axes),) or not array.size:
            raise ModelError(
                f"{name} has shape {array.shape}, but the grid has {len(self.axes)} coordinates"
            )
        if not np.isfinite(array).all():
            raise ModelError(f"{name} must be finite, but holds NaN or an infinity")
        return array

    def _by_node(self, table: Any) -> Array:
        """Return a table as floats, with the rows of a Series or DataFrame in the nodes' order."""
        axes, nodes = axes_of(table, "table"), range(self.n_states)
        has_terminal = axes and len(axes[0]) > len(nodes)
        return along(table, "table", state=(*nodes, TERMINAL) if has_terminal else nodes)

    def _rows(self, table: Any) -> Array:
        rows = self._by_node(table)
        if rows.shape[:1] not in ((self.n_states,), (self.n_states + 1,)):
            raise ModelError(f"the table must have a row for each of the {self.n_states} states")
        return rows

    def _cells(self, points: Array) -> tuple[Array, Array, Array]:
        """Return each point's lowest corner and, by axis, the step up in number and its share."""
        located = (axis.locate(points[..., k]) for k, axis in enumerate(self.axes))
        below, above, shares = (np.stack(part, axis=-1) for part in zip(*located, strict=True))
        strides = self.n_states // np.cumprod(self.shape)
        return np.asarray(below @ strides), (above - below) * strides, shares

    def _simplex(self, points: Array) -> tuple[Array, Array]:
        """Return the D + 1 corners of Kuhn's simplex round each point, and their weights."""
        below, rises, shares = self._cells(points)
        order = np.argsort(-shares, axis=-1, kind="stable")
        path = np.concatenate([below[..., None], np.take_along_axis(rises, order, -1)], axis=-1)
        falling = np.take_along_axis(shares, order, -1)
        return path.cumsum(axis=-1), -np.diff(falling, axis=-1, prepend=1.0, append=0.0)

    def _corners(self, points: Array) -> tuple[Array, Array]:
        """Return the 2^D corners of the cell round each point, and their weights."""
        below, rises, shares = self._cells(points)
        raised = combinations(*[np.arange(2)] * len(self.axes))
        weights = np.where(raised, shares[..., None, :], 1 - shares[..., None, :]).prod(axis=-1)
        return below[..., None] + rises @ raised.T, weights


def lowest_best(scores: Array) -> Any:
    """Return the lowest index along the last axis whose score is the best, up to rounding."""
    best = scores.max(axis=-1, keepdims=True)
    return (scores >= best - OWN_TIE * np.abs(best)).argmax(axis=-1)


def floored(scores: Array) -> Array:
    """Replace `-inf` by the worst finite score along the last axis, so that it can be blended."""
    allowed = scores > -np.inf
    return np.where(allowed, scores, scores.min(-1, where=allowed, initial=np.inf, keepdims=True))
