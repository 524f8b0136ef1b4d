"""The distribution of a policy's return, on a categorical support."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from dualcat.arguments import as_count, as_floats, as_number
from dualcat.arrays import EPSILON, Array, frozen, largest
from dualcat.display import Displayable
from dualcat.errors import ModelError
from dualcat.evaluation.accuracy import size_of
from dualcat.evaluation.evaluate import chain_of
from dualcat.evaluation.memory.controller import as_controller
from dualcat.evaluation.memory.memory import Memory
from dualcat.evaluation.utility import UtilityBackup, mixed_utility
from dualcat.kernels.risk import back_up_masses, back_up_range
from dualcat.model.mdp import MDP, paid_on_outcomes
from dualcat.model.tables import one_hot, under
from dualcat.progress import tick, watched

if TYPE_CHECKING:
    import pandas as pd

MAX_MASSES = 200_000_000
"""The most states times atoms; two such tables take 3.2 GB."""
SETTLED = 1e-6
"""How near to its limit each tail's mass must come, as a share of that mass however small it is."""
LOOSE = 1e-3
"""How far a state's atoms may overshoot its possible returns, as a share of their range."""


@dataclass(frozen=True, eq=False, repr=False)
class ReturnDistribution(Displayable):
    """The distribution of the discounted return from the model's start, and from every state.

    Attributes:
        mdp: The model.
        ranges: Each state's first and last atom, `(S, 2)`; the others are evenly spaced.
        masses: Each state's probabilities, `(S, atoms)`.
        horizon: The number of steps counted, or None for all.
        excess_variance: A bound on the variance that projecting onto the atoms has added. It is
            None on a given `support`, where clipping can also move the mean and lower the variance.
    """

    mdp: MDP
    ranges: Array
    masses: Array
    horizon: int | None
    excess_variance: float | None
    _has_memory: bool = False

    @cached_property
    def atoms(self) -> Array:
        """The returns that the distribution from the start can take, in increasing order."""
        ranges = self.ranges[self.mdp.start > 0]
        return frozen(np.linspace(ranges.min(), ranges.max(), self.masses.shape[1]))

    @cached_property
    def probabilities(self) -> Array:
        """The probability of each of `atoms`."""
        starts, count = np.flatnonzero(self.mdp.start), len(self.atoms)
        below, share = _split(self._points(starts).ravel(), self.atoms[0], self.atoms[-1], count)
        masses = (self.mdp.start[starts, None] * self.masses[starts]).ravel()
        lower = np.bincount(below, masses * (1 - share), count)
        return frozen(lower + np.bincount(below + 1, masses * share, count))

    @property
    def mean(self) -> float:
        """The expected return, which the projection keeps."""
        return float(self.probabilities @ self.atoms)

    @property
    def variance(self) -> float:
        """The return's variance, too large by at most `excess_variance`."""
        return float(self.probabilities @ (self.atoms - self.mean) ** 2)

    def utility(self, beta: float) -> float:
        """Return the entropic utility; the projection lowers it for β < 0, and raises it above."""
        beta = as_number(beta, "beta")
        return float(mixed_utility(self.probabilities[None], self.atoms[None], beta)[0])

    def cvar(self, level: float) -> float:
        """Return the mean of the worst `level` share of returns, which the projection lowers."""
        if not 0 < as_number(level, "level") <= 1:
            raise ModelError(f"level is a share of the returns and must lie in (0, 1], not {level}")
        tail = np.diff(np.minimum(self.probabilities.cumsum(), level), prepend=0.0)
        return float(tail @ self.atoms / tail.sum())

    def starting_from(self, start: Any) -> ReturnDistribution:
        """Return the distribution from another `(S,)` start distribution, without solving again."""
        return replace(self, mdp=self.mdp.with_start(start))

    def action_utilities(self, beta: float) -> Array:
        """Return the entropic utility of taking each action and then following the policy.

        It is `(S, A)`, with `-inf` on forbidden actions: a source's score in risk-aware GPI.
        """
        beta = as_number(beta, "beta")
        if self.horizon is not None:
            raise ModelError("action utilities need the endless return; leave out horizon")
        if self._has_memory:
            raise ModelError("action utilities need a stationary policy, not a Controller")
        later = mixed_utility(self.masses, self._points(slice(None)), beta * self.mdp.discount)
        return frozen(UtilityBackup(self.mdp)(later, beta))

    def summary(self) -> dict[str, object]:
        """Return the mean, the variance and the mean of the worst 5%."""
        return {"mean": self.mean, "variance": self.variance, "cvar_5%": self.cvar(0.05)}

    def to_frame(self, rows: int | None = None) -> pd.DataFrame:
        """Return each atom with its probability."""
        import pandas as pd

        return pd.DataFrame({"return": self.atoms, "probability": self.probabilities})[:rows]

    def _points(self, states: Array | slice) -> Array:
        low, high = self.ranges[states].T
        return low[:, None] + np.outer(high - low, np.linspace(0, 1, self.masses.shape[1]))


def return_distribution(
    mdp: MDP,
    policy: Any,
    atoms: int = 51,
    *,
    support: tuple[float, float] | None = None,
    horizon: int | None = None,
) -> ReturnDistribution:
    """Return the distribution of a policy's discounted return, by categorical dynamic programming.

    Each backup splits a return between its two nearest atoms. That keeps the mean, and adds at
    most Δ²/4 of variance a step for atoms Δ apart, so the result overstates every risk a little.

    Args:
        mdp: The model.
        policy: In any form that `evaluate` takes.
        atoms: The number of support points.
        support: The first and last atom of every state, as in C51; returns outside are clipped.
            By default each state's atoms span its own possible returns, and nothing is clipped.
        horizon: The number of steps to count, which allows a discount of 1; by default all.
    """
    controller = as_controller(mdp, policy)
    n_states, clock = controller.memory.size * mdp.n_states, len(controller.steps)
    if n_states * as_count(atoms, "atoms", 2) > MAX_MASSES:
        raise ModelError(
            f"{n_states:,} states with {atoms:,} atoms each exceed the limit of "
            f"{MAX_MASSES:,} masses; use fewer atoms"
        )
    fixed = None if support is None else frozen(np.tile(_as_support(support), (n_states, 1)))
    model, horizon = controller.memory.product(mdp), _checked(horizon, controller.then, clock)
    with watched():
        if horizon is None:
            then = frozen(one_hot(controller.at(clock), mdp.n_actions))
            later = _endless(model, then, atoms, fixed)
        else:
            ranges = frozen(np.zeros((n_states, 2)))
            later = ranges, _point_masses(ranges[:, 0], ranges, atoms), 0.0
        tables = map(controller.at, reversed(range(horizon or clock)))
        ranges, masses, excess = _stepped_back(model, tables, *later, fixed)
    if model is not mdp:
        ranges, masses = _from_the_start(controller.memory, ranges, masses)
        excess += _spacing(ranges, atoms) ** 2 / 4
    # Mixing the start states' distributions is one more projection.
    if mdp.n_states > 1:
        excess += (np.ptp(ranges) / (atoms - 1)) ** 2 / 4
    bound, has_memory = None if fixed is not None else excess, bool(clock) or model is not mdp
    return ReturnDistribution(mdp, ranges, masses, horizon, bound, has_memory)


def _checked(horizon: int | None, then: Array | None, clock: int) -> int | None:
    """Return the steps to count; a policy that ends has its own number."""
    horizon = None if horizon is None else as_count(horizon, "horizon")
    if then is None and horizon not in (None, clock):
        raise ModelError(f"the policy covers {clock} steps, but the horizon is {horizon}")
    return clock if then is None else horizon


def _stepped_back(
    mdp: MDP,
    tables: Iterable[Array],
    ranges: Array,
    masses: Array,
    excess: float,
    fixed: Array | None,
) -> tuple[Array, Array, float]:
    """Return the distributions before some steps, given last step first, from those after them."""
    paid = paid_on_outcomes(mdp)
    for table in tables:
        step = (mdp.dynamics.rows, paid, frozen(one_hot(table, mdp.n_actions)), mdp.discount)
        earlier = frozen(back_up_range(*step, ranges)) if fixed is None else fixed
        masses, ranges = frozen(back_up_masses(*step, ranges, masses, earlier)[0]), earlier
        excess = _spacing(ranges, masses.shape[1]) ** 2 / 4 + mdp.discount**2 * excess
    return ranges, masses, excess


def _from_the_start(memory: Memory, ranges: Array, masses: Array) -> tuple[Array, Array]:
    """Mix each state's distributions over the memories with which an episode can start there."""
    n_states, atoms = len(ranges) // memory.size, masses.shape[1]
    states, mixed = np.arange(n_states), np.zeros(n_states * atoms)
    branches = [(chance, first * n_states + states) for chance, first in memory.first(states)]
    ends = np.hstack([ranges[rows] for _, rows in branches])
    low, high = ends.min(axis=1, keepdims=True), ends.max(axis=1, keepdims=True)
    for chance, rows in branches:
        points = np.linspace(ranges[rows, 0], ranges[rows, 1], atoms, axis=1)
        below, share = _split(points, low, high, atoms)
        below, mass = below + atoms * states[:, None], np.reshape(chance, (-1, 1)) * masses[rows]
        np.add.at(mixed, below, mass * (1 - share))
        np.add.at(mixed, below + 1, mass * share)
    return frozen(np.hstack([low, high])), frozen(mixed.reshape(n_states, atoms))


def _endless(
    mdp: MDP, policy: Array, atoms: int, fixed: Array | None
) -> tuple[Array, Array, float]:
    values = chain_of(mdp, policy).values(under(policy, mdp.rewards))
    step = (mdp.dynamics.rows, paid_on_outcomes(mdp), policy, mdp.discount)
    ranges = _possible_returns(mdp, step, values) if fixed is None else fixed
    # Starting at the true means leaves only the spread to converge.
    masses = _point_masses(values, ranges, atoms)
    # After this many steps, the discount has shrunk any error below rounding.
    for _ in range(math.ceil(-math.log(EPSILON) / mdp.leak)):
        masses, moved = back_up_masses(*step, ranges, masses, ranges)
        masses = frozen(masses)
        if moved <= SETTLED * mdp.leak + atoms * EPSILON:
            break
        tick("distribution", moved / mdp.leak)
    return ranges, masses, _spacing(ranges, atoms) ** 2 / 4 / (1 - mdp.discount**2)


def _possible_returns(mdp: MDP, step: tuple[Any, Array, Array, float], values: Array) -> Array:
    """Return `(S, 2)` bounds that no backup leaves: they start wide, and each backup keeps that."""
    _, paid, policy, _ = step
    ranges = frozen(np.tile([paid.min() / mdp.leak, paid.max() / mdp.leak], (mdp.n_states, 1)))
    size = size_of(values, under(policy, mdp.rewards), mdp.start, 1 / mdp.leak)
    size = size or np.abs(paid).min(where=paid != 0, initial=largest(paid))
    while True:
        wider, ranges = ranges, frozen(back_up_range(*step, ranges))
        (low, high), (rise, fall) = ranges.T, np.abs(wider - ranges).T
        noise = 8 * EPSILON * (np.maximum(-low, high) + size)
        if (rise + fall <= LOOSE * mdp.leak * (high - low) + noise).all():
            # The range of a sure return would go on shrinking for ever.
            is_sure = high - low <= 2 * noise / mdp.leak
            return frozen(np.where(is_sure[:, None], values[:, None], ranges))
        tick("support", largest(rise + fall) / mdp.leak)


def _spacing(ranges: Array, atoms: int) -> float:
    return largest(ranges[:, 1] - ranges[:, 0]) / (atoms - 1)


def _split(points: Array, low: Any, high: Any, atoms: int) -> tuple[Array, Array]:
    """Return the atom below each point, and the share that goes to the next."""
    places = ((points - low) / np.where(high > low, high - low, np.inf)).clip(0, 1) * (atoms - 1)
    below = np.minimum(places.astype(np.intp), atoms - 2)
    return below, places - below


def _point_masses(points: Array, ranges: Array, atoms: int) -> Array:
    below, share = _split(points, ranges[:, 0], ranges[:, 1], atoms)
    masses, states = np.zeros((len(points), atoms)), np.arange(len(points))
    masses[states, below], masses[states, below + 1] = 1 - share, share
    return frozen(masses)


def _as_support(support: Any) -> Array:
    ends = as_floats(support, "support")
    if ends.shape != (2,) or not np.isfinite(ends).all() or ends[0] >= ends[1]:
        raise ModelError(f"support must be two finite numbers (low, high), not {support!r}")
    return ends
