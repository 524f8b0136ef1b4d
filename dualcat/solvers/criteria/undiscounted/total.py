"""The total reward: the limit of the discounted values as the discount tends to 1."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from dualcat.arrays import EPSILON, Array, frozen, largest
from dualcat.display import label_index
from dualcat.errors import ModelError, SolverError
from dualcat.evaluation.chain.long_run import Absorption
from dualcat.kernels.undiscounted import REST
from dualcat.model.mdp import MDP
from dualcat.model.tables import one_hot
from dualcat.solvers.criteria.criterion import CriterionSolution
from dualcat.solvers.criteria.undiscounted.average import AverageReward
from dualcat.solvers.criteria.undiscounted.components import Components, graph, moves, sure_pairs
from dualcat.solvers.criteria.undiscounted.gains import best_gains
from dualcat.solvers.criteria.undiscounted.stopping import ROUNDING, Stopping

if TYPE_CHECKING:
    import pandas as pd

BALANCED = 1e-12
"""A cycle whose mean is below this share of its rewards earns nothing, as 0.1 + 0.2 − 0.3."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class TotalSolution(CriterionSolution):
    """The answer for the total reward. Its `policy` is `(S, A)`.

    Attributes:
        values: The expected total from each state, `(S,)`; `-inf` where every policy may lose for
            ever, and there the policy loses most slowly. The `duals` are these too.
    """

    values: Array
    _moving: Array

    @property
    def objective(self) -> float:
        """The expected total from the start distribution."""
        return _from_start(self.mdp, self.values)

    @cached_property
    def occupancy(self) -> Array:
        """The expected visits to each pair before the policy comes to rest, `(S, A)`.

        States whose total is `-inf` are left out.
        """
        policy = self.policy * self._moving[:, None]
        visits = Absorption(graph(self.mdp.dynamics, policy), self._moving).visits(self.mdp.start)
        return frozen(visits.clip(0)[:, None] * policy)

    def _multipliers(self) -> Array:
        return self.values

    def to_frame(self, rows: int | None = None) -> pd.DataFrame:
        """Return each state's total and likeliest action."""
        index = label_index(self.mdp.states[:rows], "state")
        return self._frame({"value": self.values}, self._choices, index)


class TotalReward:
    """A model's total reward, reduced to a stopping problem.

    A finite total ends in a haven: an end component in which every pair pays h(s) − E h(s′), for
    a potential h that is 0 unless rewards of both signs cancel. Staying there pays h(s) less the
    long-run mean of h, which a policy makes as small as it can.

    Args:
        mdp: The model.
        terminal: What ending in each state adds, `(S,)`; constant over each end component.

    Attributes:
        usable: The pairs after which the total can be finite.
        payoffs: What staying in its haven pays from each state.

    Raises:
        ModelError: Some cycle earns reward.
    """

    def __init__(self, mdp: MDP, terminal: Array) -> None:
        self.mdp, dynamics = mdp, mdp.dynamics
        rewards = _without_dust(mdp)
        self.havens, self._potential, shaped = _havens(mdp, rewards)
        staying = np.broadcast_to(-self._potential[:, None], mdp.shape)
        self._stay = best_gains(dynamics, staying, self.havens)
        self.usable = sure_pairs(dynamics, mdp.allowed, self.havens)
        self.payoffs = self._potential + self._stay.middle + terminal
        self._rewards = np.where(self.usable, np.where(self.havens.pairs, 0.0, shaped), -np.inf)
        self._rests = self._stay.middle + terminal

    def solve(
        self, relative: float, guess: Array | None = None, costs: Array | None = None
    ) -> TotalSolution:
        """Return the optimum to about a `relative` error, starting from `(S,)` actions.

        `(S, A)` `costs` are charged until the policy rests; they price added constraints.
        """
        mdp, rewards = self.mdp, self._rewards if costs is None else self._rewards - costs
        if costs is not None and (rewards[~moves(mdp.dynamics) & ~self.havens.pairs] > 0).any():
            raise SolverError("at these prices, staying put earns without bound")
        stopping = Stopping(mdp.dynamics, rewards, self.havens, self._rests)
        route = stopping.solve(relative, guess, together=costs is None)
        is_finite = self.usable.any(axis=1)
        actions = np.where(route.actions == REST, self._stay.actions, route.actions)
        if not is_finite.all():
            actions = np.where(is_finite, actions, self._slowest_loss)
        values, shift = route.values + self._potential, largest(self._potential)
        doubt = largest(self._stay.upper - self._stay.lower) + 4 * BALANCED * shift
        widths, size = is_finite * (route.widths + doubt), largest(values[is_finite])
        return TotalSolution(
            mdp=mdp,
            values=frozen(np.where(is_finite, values, -np.inf)),
            gap=_from_start(mdp, widths),
            residual=largest(widths),
            _choices=frozen(actions),
            _moving=route.actions != REST,
            _size=size,
            _floor=ROUNDING * (size + shift),
        )

    @cached_property
    def _slowest_loss(self) -> Array:
        return AverageReward(self.mdp).solve(1e-6).actions


def _from_start(mdp: MDP, per_state: Array) -> float:
    """Average over the start, without reading the states that it leaves out."""
    return float(mdp.start @ np.where(mdp.start > 0, per_state, 0.0))


def _without_dust(mdp: MDP) -> Array:
    """Return the mean rewards, with 0 for a fair bet whose outcomes cancel but for rounding."""
    if mdp.outcome_rewards is None:
        return mdp.rewards
    dust = (2 + mdp.dynamics.widest) * EPSILON * mdp.dynamics.mean(np.abs(mdp.outcome_rewards))
    return np.where(np.abs(mdp.rewards) <= dust, 0.0, mdp.rewards)


def _havens(mdp: MDP, rewards: Array) -> tuple[Components, Array, Array]:
    """Return the end components that earn nothing, their potential h, and r + P·h − h."""
    dynamics, flat = mdp.dynamics, np.zeros(mdp.n_states)
    havens = Components(dynamics, mdp.allowed & (rewards >= 0))
    if (earning := havens.pairs & (rewards > 0)).any():
        raise _unbounded(mdp, int(earning.argmax()))
    if not (rewards > 0).any() or not (rewards < 0).any():
        return havens, flat, rewards
    origins, candidates = dynamics.origins, Components(dynamics, mdp.allowed)
    # Each pass drops the pairs that lose, and so judges the rest on their own, finer, scale.
    while (mixed := candidates.touching((candidates.pairs * rewards).max(axis=1) > 0)).any():
        gains = best_gains(dynamics, rewards * mixed[:, None], candidates)
        slack, potential = BALANCED * gains.scale, gains.potential
        if (earns := gains.lower > slack).any():
            taken = (one_hot(gains.actions, mdp.n_actions) > 0) & earns[:, None]
            raise _unbounded(mdp, int((Components(dynamics, taken).pairs * rewards).argmax()))
        if (unsure := gains.upper > 2 * slack).any():
            state = mdp.states[int(unsure.argmax())]
            raise SolverError(
                f"could not tell whether a cycle through state {state!r} earns reward; "
                "use a discount, or finite_horizon_program"
            )
        shaped = rewards + dynamics.mean(potential[dynamics.successors] - potential[origins])
        level = candidates.pairs & (shaped >= -2 * slack[:, None])
        if np.array_equal(level, candidates.pairs):
            return candidates, potential, shaped
        candidates = Components(dynamics, level)
    return havens, flat, rewards


def _unbounded(mdp: MDP, pair: int) -> ModelError:
    return ModelError(
        f"the total reward is unbounded: a policy can earn for ever on a cycle through "
        f"{mdp.name_pair(pair)}; use average_reward_program, finite_horizon_program or a discount"
    )
