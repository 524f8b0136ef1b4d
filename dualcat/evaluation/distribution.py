"""The distribution of a policy's return, and the risks that are read from it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from dualcat.arguments import as_count, as_floats, as_number, as_strict_share
from dualcat.arrays import Array, frozen
from dualcat.display import Displayable
from dualcat.errors import ModelError
from dualcat.evaluation.categorical import Categorical, categorical, projected
from dualcat.evaluation.memory.controller import as_controller
from dualcat.evaluation.memory.run import Run
from dualcat.evaluation.tail import TOLERANCE, Bounded, ControlledReturn, Particles, as_level
from dualcat.evaluation.utility import UtilityBackup, evar_of, mixed_utility
from dualcat.model.mdp import MDP, check_discounted
from dualcat.progress import watched

if TYPE_CHECKING:
    import pandas as pd

MAX_MASSES = 200_000_000
"""The most states times atoms; two such tables take 3.2 GB."""


class _Request:
    """What was asked for. Its table is worked out on first use, and serves every start."""

    def __init__(self, run: Run, atoms: int, support: Array | None, horizon: int | None) -> None:
        self.run, self.atoms, self.support, self.horizon = run, atoms, support, horizon

    @cached_property
    def table(self) -> Categorical:
        if self.run.pursuit:
            raise ModelError(
                "this policy remembers a target, which makes a table for every state too large; "
                "use starting_from(start) for the distribution from another state"
            )
        with watched():
            return categorical(self.run, self.atoms, self.support, self.horizon)


@dataclass(frozen=True, eq=False, repr=False)
class ReturnDistribution(Displayable):
    """The distribution of the discounted return from the model's start, and from every state.

    The mean, variance, utility, CVaR and EVaR are those of the true return, and each is worked out
    when it is asked for. On a given `support`, they are those of its `atoms` instead.

    Attributes:
        mdp: The model.
        horizon: The number of steps counted, or None for all.
    """

    mdp: MDP
    horizon: int | None
    _request: _Request
    _tail: ControlledReturn

    @property
    def ranges(self) -> Array:
        """Each state's first and last atom, `(S, 2)`; the others are evenly spaced."""
        return self._request.table.ranges

    @property
    def masses(self) -> Array:
        """Each state's probabilities, `(S, atoms)`."""
        return self._request.table.masses

    @property
    def excess_variance(self) -> float | None:
        """A bound on how far the variance of `probabilities` over `atoms` exceeds the true one.

        It is None on a given `support`, where clipping can also move the mean.
        """
        if self._is_clipped:
            return None
        if self._request.run.pursuit:
            return float(self.atoms[1] - self.atoms[0]) ** 2 / 4
        return self._request.table.excess

    @cached_property
    def atoms(self) -> Array:
        """The returns that the distribution from the start can take, in increasing order."""
        points = self._from_start[0]
        return frozen(np.linspace(points.min(), points.max(), self._request.atoms))

    @cached_property
    def probabilities(self) -> Array:
        """The probability of each of `atoms`."""
        return projected(*self._from_start, self.atoms)

    @property
    def mean(self) -> float:
        """The expected return."""
        return self._parts.mean

    @property
    def variance(self) -> float:
        """The return's variance."""
        return self._parts.variance

    def utility(self, beta: float) -> float:
        """Return the entropic utility log E[exp(βX)] / β."""
        beta = as_number(beta, "beta")
        if self._is_clipped:
            return float(mixed_utility(self.probabilities[None], self.atoms[None], beta)[0])
        return self._tail.utility(beta)

    def cvar(self, level: float, tolerance: float = TOLERANCE) -> float:
        """Return the mean of the worst `level` share of returns; `cvar_bounds` has its bounds."""
        return self._cvar(level, tolerance).value

    def cvar_bounds(self, level: float, tolerance: float = TOLERANCE) -> tuple[float, float]:
        """Return proven lower and upper bounds on the CVaR.

        They are apart by at most `tolerance` times the CVaR's distance from the mean, but for
        rounding. On a small model they are much closer.
        """
        return self._cvar(level, tolerance)[1:]

    def evar(self, level: float) -> float:
        """Return the entropic value at risk, the largest U_β − log(level)/β over β < 0."""
        with watched():
            return evar_of(self.utility, as_level(level), self.mean, self.variance)

    def starting_from(self, start: Any) -> ReturnDistribution:
        """Return the distribution from another `(S,)` start distribution; the table is shared."""
        mdp = self.mdp.with_start(start)
        return replace(self, mdp=mdp, _tail=self._tail.within(mdp))

    def action_utilities(self, beta: float) -> Array:
        """Return the entropic utility of taking each action and then following the policy.

        It is `(S, A)`, with `-inf` on forbidden actions: a source's score in risk-aware GPI. It is
        read from the atoms, which lower it for β < 0.
        """
        beta, run = as_number(beta, "beta"), self._request.run
        if self.horizon is not None:
            raise ModelError("action utilities need the endless return; leave out horizon")
        if run.clock or run.controller.memory.size > 1:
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

    @property
    def _is_clipped(self) -> bool:
        return self._request.support is not None

    @property
    def _parts(self) -> Particles:
        if self._is_clipped:
            return Particles(self.probabilities, self.atoms, 0 * self.atoms)
        return self._tail.whole

    @cached_property
    def _from_start(self) -> tuple[Array, Array]:
        """Some returns, and their chances from the start."""
        if self._request.run.pursuit:
            found = self._tail.spread_over(self._request.atoms)
            return found.means, found.masses
        starts = np.flatnonzero(self.mdp.start)
        masses = self.mdp.start[starts, None] * self.masses[starts]
        return self._points(starts).ravel(), masses.ravel()

    def _cvar(self, level: float, tolerance: float) -> Bounded:
        level, tolerance = as_level(level), as_strict_share(tolerance, "tolerance")
        with watched():
            return (
                self._parts.cvar(level) if self._is_clipped else self._tail.cvar(level, tolerance)
            )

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
    """Return the distribution of a policy's discounted return, with its CVaR and other risks.

    The picture of it, `probabilities` over `atoms`, comes from categorical dynamic programming.
    Each backup splits a return between its two nearest atoms. That keeps the mean, and adds at
    most Δ²/4 of variance a step for atoms Δ apart. The risks do not depend on the atoms.

    Args:
        mdp: The model.
        policy: In any form that `evaluate` takes.
        atoms: The number of support points.
        support: The first and last atom of every state, as in C51; returns outside are clipped,
            and every figure is read from these atoms. By default each state's atoms span its own
            possible returns, and nothing is clipped.
        horizon: The number of steps to count, which allows a discount of 1; by default all.

    Examples:
        >>> import dualcat as dc
        >>> bits = dc.MDP.from_outcomes(  # The return is uniform between 0 and 2.
        ...     [0, 0], [0, 0], [0.5, 0.5], [0, 1], shape=(1, 1), discount=0.5)
        >>> round(dc.return_distribution(bits, [0]).cvar(0.1), 4)
        0.1
    """
    run = Run(mdp, controller := as_controller(mdp, policy))
    n_states = mdp.n_states * (1 if run.pursuit else controller.memory.size)
    if n_states * as_count(atoms, "atoms", 2) > MAX_MASSES:
        raise ModelError(
            f"{n_states:,} states with {atoms:,} atoms each exceed the limit of "
            f"{MAX_MASSES:,} masses; use fewer atoms"
        )
    ends = None if support is None else _as_support(support).copy()
    if run.pursuit and ends is not None:
        raise ModelError("a policy that remembers a target takes no support; leave it out")
    if (horizon := _checked(horizon, controller.then, run.clock)) is None:
        check_discounted(mdp, "give a horizon")
    return ReturnDistribution(
        mdp, horizon, _Request(run, atoms, ends, horizon), ControlledReturn(run, horizon)
    )


def _checked(horizon: int | None, then: Array | None, clock: int) -> int | None:
    """Return the steps to count; a policy that ends has its own number."""
    horizon = None if horizon is None else as_count(horizon, "horizon")
    if then is None and horizon not in (None, clock):
        raise ModelError(f"the policy covers {clock} steps, but the horizon is {horizon}")
    return clock if then is None else horizon


def _as_support(support: Any) -> Array:
    ends = as_floats(support, "support")
    if ends.shape != (2,) or not np.isfinite(ends).all() or ends[0] >= ends[1]:
        raise ModelError(f"support must be two finite numbers (low, high), not {support!r}")
    return ends
