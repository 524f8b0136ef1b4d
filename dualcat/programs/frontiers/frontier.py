"""Every vertex of the trade-off between several rewards."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from typing import TYPE_CHECKING, Any

import numpy as np

from dualcat.arguments import as_choice, as_count, listed
from dualcat.arrays import Array, frozen, largest
from dualcat.cautions.bound import BoundCaution
from dualcat.display import Displayable
from dualcat.errors import ModelError, SolverError
from dualcat.evaluation.evaluate import chain_of, from_start
from dualcat.model.alignment import along
from dualcat.model.mdp import MDP, check_model
from dualcat.model.tables import choosing, under
from dualcat.programs.frontiers.envelope import Polytope
from dualcat.programs.frontiers.weighted import WeightedOptimum
from dualcat.progress import tick, watched
from dualcat.solvers.criteria.criterion import Criterion
from dualcat.solvers.criteria.discounted.criterion import Discounted
from dualcat.solvers.criteria.horizon import Horizon
from dualcat.solvers.criteria.undiscounted.average import AverageReward
from dualcat.solvers.criteria.undiscounted.total import TotalReward
from dualcat.solvers.solution import Solution

if TYPE_CHECKING:
    import pandas as pd


SLACK = 2e-11
"""Covers, as a share of the values, the rounding in the points and in the corners."""
DISTINCT = 1e-9
"""A point that never leads by about this share of the values lies within a face."""

Counting = Callable[[MDP], Criterion]


@dataclass(frozen=True, eq=False, repr=False)
class Frontier(Displayable):
    """The policies that are best for some positive weighting of k rewards, best first reward first.

    Whatever a policy can earn from the start, a mixture of these earns as much of every reward.

    Attributes:
        mdp: The model.
        names: The rewards' names.
        points: Each vertex's expected returns from the start, `(n, k)`.
        actions: Each vertex's deterministic policy as indices, `(n, S)` or `(n, horizon, S)`.
        weights: For each vertex, weights `(n, k)` that sum to 1, at which it alone is best.
        regions: For each vertex, the corners `(m, k)` of all the weights at which it is best.
        faces: The indices of the vertices that tie at each such corner: a face of the frontier.
        gap: `(k,)`. It is proved that no policy beats the vertices by more than w·`gap`, at any w.
    """

    mdp: MDP
    names: tuple[str, ...]
    points: Array
    actions: Array
    weights: Array
    regions: tuple[Array, ...]
    faces: tuple[Array, ...]
    gap: Array

    def __len__(self) -> int:
        return len(self.points)

    @cached_property
    def policies(self) -> Array:
        """`actions` as probabilities, with one more axis."""
        return frozen(choosing(self.actions, self.mdp.n_actions))

    def best(self, weights: Any) -> int:
        """Return the index of the vertex that is best for `weights` `(k,)`."""
        given = along(weights, "weights", reward=self.names)
        if given.shape != self.gap.shape or not (np.isfinite(given) & (given >= 0)).all():
            raise ModelError(f"weights must be {len(self.gap)} finite numbers, none negative")
        return int((self.points @ given).argmax())

    def summary(self) -> dict[str, object]:
        """Return the frontier's size and its largest gap."""
        return {"vertices": len(self), "rewards": len(self.names), "gap": largest(self.gap)}

    def to_frame(self, rows: int | None = None) -> pd.DataFrame:
        """Return each vertex's returns, and weights at which it is best."""
        import pandas as pd

        columns = [*self.names, *(f"weight of {name}" for name in self.names)]
        table = np.hstack([self.points, self.weights])[:rows]
        return pd.DataFrame(table, columns=columns).rename_axis("vertex")


def frontier(
    mdp: MDP,
    rewards: Iterable[Any],
    *,
    names: Iterable[str] | None = None,
    criterion: str | None = None,
    horizon: int | None = None,
    tolerance: float = 1e-9,
    max_solves: int = 20_000,
    time_limit: float | None = None,
) -> Frontier:
    """Return every vertex of the trade-off between two or more rewards, all to be maximised.

    The optimum is convex in the weights, so the vertices found so far fall furthest short of it at
    a corner of their envelope. Each corner is solved, until none yields a new vertex.

    Args:
        mdp: The model; its own rewards count only if they are listed.
        rewards: From 2 to 8 rewards, each in any form that `MDP` takes. Negate a cost.
        names: A name for each reward.
        criterion: `"discounted"`, `"total"` or `"average"`. By default it is the first, or at a
            discount of 1 the second, under which a policy must end where no reward is paid.
        horizon: The number of steps to count instead, discounted by `mdp.discount`.
        tolerance: The gap to accept, relative to each reward's largest values. A large model can
            have millions of vertices, and 1e-3 keeps those that a plot shows.
        max_solves: Give up as soon as the corners, one solve each, are set to outnumber this.
        time_limit: Seconds after which to give up.

    Raises:
        SolverError: A limit was met. For `max_solves`, it names a tolerance to try.

    Examples:
        >>> moves = [[[1, 0], [0, 1]]] * 2  # action k leads to state k
        >>> mdp = dc.MDP(moves, rewards=[0, 1], discount=0.9, start=[1, 0])
        >>> trade = dc.frontier(mdp, [[1, 0], [0, 1]], names=["time in 0", "time in 1"])
        >>> sorted(trade.points.round(3).tolist())
        [[1.0, 9.0], [10.0, 0.0]]
    """
    mdp, tables = _read(mdp, rewards)
    labels, counting = _as_names(names, len(tables)), _counting(mdp, tables, criterion, horizon)
    simplex, max_solves = Polytope(np.eye(len(tables))), as_count(max_solves, "max_solves")
    with watched(time_limit):
        optimum = WeightedOptimum(
            mdp, lambda weights: np.tensordot(weights, tables, 1), tolerance, counting
        )
        actions = [_compact(optimum.solve(alone)) for alone in np.eye(len(tables))]
        returns, units = _measure(mdp, counting, tables, actions)
        while True:
            scaled, points = tables / units[:, None, None], returns / units
            points, gap = _search(
                mdp, counting, scaled, simplex, points, actions, tolerance, max_solves
            )
            # One reward's own optimum may pay another's huge penalty needlessly, and so set a
            # scale on which the true vertices are too close to tell apart.
            is_top = points >= points.max(axis=0) - tolerance / 8
            thriftiest = np.where(is_top, points.sum(axis=1, keepdims=True), -np.inf).argmax(axis=0)
            extremes = [actions[place] for place in thriftiest]
            returns, finer = _measure(mdp, counting, tables, extremes)
            if (finer > units / 1e3).all():
                break
            actions, units = extremes, np.minimum(units, finer)
    kept = simplex.vertices(points, min(tolerance, DISTINCT) / 8)
    kept = kept[np.lexsort(-points[kept].T[::-1])]
    corners = simplex.corners(points[kept])
    dropped = np.delete(points, kept, axis=0)
    gap += max([0.0, *((corners.weights @ point - corners.heights).max() for point in dropped)])
    regions = corners.regions(len(kept))

    def in_user_units(weights: Array) -> Array:
        weights = weights.clip(0) / units
        return frozen(weights / weights.sum(axis=1, keepdims=True))

    return Frontier(
        mdp,
        labels,
        frozen(points[kept] * units),
        frozen(np.array([actions[place] for place in kept])),
        in_user_units(np.array([region.mean(axis=0) for region in regions])),
        tuple(map(in_user_units, regions)),
        tuple(map(frozen, corners.tied)),
        frozen(gap * units),
    )


def _read(mdp: MDP, rewards: Iterable[Any]) -> tuple[MDP, Array]:
    """Return the model without the actions that any reward forbids, and the tables `(k, S, A)`."""
    check_model(mdp)
    given = listed(rewards, "rewards")
    if len(given) < 2:
        raise ModelError("a frontier needs a list of two or more rewards; for one, use solve")
    tasks = [mdp.with_rewards(reward) for reward in given]
    allowed = reduce(np.logical_and, (task.allowed for task in tasks))
    if not np.array_equal(allowed, mdp.allowed):
        mdp = mdp.with_rewards(np.where(allowed, mdp.rewards, -np.inf))
    return mdp, np.array([task.rewards * allowed for task in tasks])


def _as_names(names: Iterable[str] | None, count: int) -> tuple[str, ...]:
    if names is None:
        return tuple(f"reward {place}" for place in range(count))
    labels = tuple(map(str, listed(names, "names")))
    if len(labels) != count or len(set(labels)) != count:
        raise ModelError(f"names must be {count} different words, one for each reward")
    return labels


def _counting(mdp: MDP, tables: Array, criterion: str | None, horizon: int | None) -> Counting:
    """Return the function that gives a task its criterion."""
    nothing = frozen(np.zeros(mdp.n_states))
    if horizon is not None:
        if criterion is not None:
            raise ModelError("give a criterion or a horizon, not both")
        return partial(Horizon, horizon=horizon, terminal=nothing)
    usual = "total" if mdp.discount == 1 else "discounted"
    kind = as_choice(criterion or usual, ("discounted", "total", "average"), "criterion")
    if kind != "total":
        return Discounted if kind == "discounted" else AverageReward
    # A reward of weight 0 must stay finite too.
    total = partial(TotalReward, terminal=nothing, free=np.abs(tables).max(axis=0) == 0)
    is_finite = total(mdp.with_rewards(tables[0])).usable.any(axis=1)
    if (lost := (mdp.start > 0) & ~is_finite).any():
        raise ModelError(
            f"from state {mdp.states[int(lost.argmax())]!r} every policy may go on collecting one "
            "of the rewards for ever; make them 0 where episodes end, or pass criterion='average' "
            "or a horizon"
        )
    return total


def _compact(best: Solution) -> Array:
    return best.actions.astype(np.min_scalar_type(best.mdp.n_actions))


def _measure(
    mdp: MDP, counting: Counting, tables: Array, policies: list[Array]
) -> tuple[Array, Array]:
    """Return the policies' returns `(n, k)`, and the size of each reward's values under them."""
    if counting is Discounted:
        # One chain then serves every reward.
        paid = [np.column_stack([under(policy, table) for table in tables]) for policy in policies]
        values = np.array(
            [chain_of(mdp, p).values(r).T for p, r in zip(policies, paid, strict=True)]
        )
    else:
        criteria, none = [counting(mdp.with_rewards(t)) for t in tables], BoundCaution(mdp.shape)
        found = [[c.evaluate(policy, none, 0.0).values for c in criteria] for policy in policies]
        values = np.array([[v.reshape(-1, mdp.n_states)[0] for v in row] for row in found])
    returns = np.array([[from_start(mdp, v) for v in row] for row in values])
    units = np.abs(values).max(axis=(0, 2), where=np.isfinite(values), initial=0.0)
    typical = np.array([np.median(np.abs(t[t != 0])) if t.any() else 1.0 for t in tables])
    # A reward that these policies never collect has only its table to be measured by.
    units = np.where(units > 1e-12 * typical, units, typical)
    return returns, units


def _search(
    mdp: MDP,
    counting: Counting,
    tables: Array,
    simplex: Polytope,
    points: Array,
    actions: list[Array],
    tolerance: float,
    max_solves: int,
) -> tuple[Array, float]:
    """Add points, and append their `actions`, until every corner is solved; return the gap too."""
    flat, reached = tables.reshape(len(tables), -1), 0.0
    optimum = WeightedOptimum(
        mdp, lambda weights: (weights @ flat).reshape(mdp.shape), tolerance, counting
    )
    criterion = counting(mdp.with_rewards(tables[0]))
    # The rest of the tolerance is for the solves' own gaps.
    least_gain = 0.75 * tolerance
    while True:
        corners, found, worst = simplex.corners(points), np.empty((0, len(tables))), 0.0
        for weights, height in zip(corners.weights, corners.heights, strict=True):
            # A point of this round that passes above a corner has already removed it.
            if optimum.knows(weights) or (found @ weights > height + least_gain / 8).any():
                continue
            # Each corner will need a solve. Foreseeing them spares Qhull, which cannot be stopped.
            if len(corners.weights) * (1 + len(found) / len(points)) > max_solves:
                raise _too_many(len(points) + len(found), max_solves, worst or reached, tolerance)
            best = optimum.solve(weights)
            worst = max(worst, best.expected_return - height)
            tick(f"the frontier ({len(points) + len(found):,} vertices)", max(worst, reached))
            if best.expected_return > height + least_gain:
                point = flat @ criterion.shares(best).ravel() * criterion.duration
                if point @ weights > height + least_gain / 2:
                    found = np.vstack([found, point])
                    actions.append(_compact(best))
        if not len(found):
            ceilings = [sum(optimum.at(weights)) for weights in corners.weights]
            return points, max(float((ceilings - corners.heights).max()), 0.0) + SLACK
        points, reached = np.vstack([points, found]), worst


def _too_many(vertices: int, max_solves: int, shortfall: float, tolerance: float) -> SolverError:
    looser = min(2 * max(shortfall, tolerance), 0.9) if shortfall else 0.1
    return SolverError(
        f"the frontier has over {vertices:,} vertices, and needs more than {max_solves:,} solves; "
        f"try tolerance={looser:.1g} to keep the main ones, or raise max_solves"
    )
