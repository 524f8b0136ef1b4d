"""The total reward: the limit of the discounted values as the discount tends to 1."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dualcat.arrays import Array, frozen, largest
from dualcat.errors import ModelError, SolverError
from dualcat.evaluation.chain.long_run import Absorption
from dualcat.evaluation.chain.total import BALANCED, without_dust
from dualcat.evaluation.evaluate import action_values
from dualcat.kernels.undiscounted import REST
from dualcat.model.mdp import MDP
from dualcat.model.tables import one_hot
from dualcat.solvers.criteria.undiscounted.average import AverageReward
from dualcat.solvers.criteria.undiscounted.components import Components, graph, moves, sure_pairs
from dualcat.solvers.criteria.undiscounted.criterion import Undiscounted
from dualcat.solvers.criteria.undiscounted.gains import best_gains
from dualcat.solvers.criteria.undiscounted.stopping import Stopping
from dualcat.solvers.solution import Solution


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class TotalSolution(Solution):
    """The answer for the total reward. Its `policy` is `(S, A)`.

    Attributes:
        values: The expected total from each state, `(S,)`; `-inf` where every policy may lose for
            ever, and there the policy loses most slowly. The `duals` are these too.
    """

    _moving: Array
    _headline = ("objective", "gap", "residual", "solver")

    @cached_property
    def q(self) -> Array:
        """The expected total from each pair, `(S, A)`; `-inf` on forbidden actions."""
        return action_values(self.mdp.with_discount(1), self.mdp.rewards, self.values)

    @cached_property
    def occupancy(self) -> Array:
        """The expected visits to each pair before the policy comes to rest, `(S, A)`.

        States whose total is `-inf` are left out.
        """
        policy = self.policy * self._moving[:, None]
        visits = Absorption(graph(self.mdp.dynamics, policy), self._moving).visits(self.mdp.start)
        return frozen(visits.clip(0)[:, None] * policy)

    def _own_duals(self) -> Array:
        return self.values

    def _columns(self) -> dict[str, Array]:
        return {"value": self.values}


class TotalReward(Undiscounted):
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
        super().__init__(mdp)
        self.terminal, dynamics = terminal, mdp.dynamics
        rewards = without_dust(mdp)
        self.havens, self._potential, shaped = _havens(mdp, rewards)
        staying = np.broadcast_to(-self._potential[:, None], mdp.shape)
        self._stay = best_gains(dynamics, staying, self.havens)
        self.usable = sure_pairs(dynamics, mdp.allowed, self.havens)
        self.payoffs = self._potential + self._stay.middle + terminal
        self._rewards = np.where(self.usable, np.where(self.havens.pairs, 0.0, shaped), -np.inf)
        self._rests = self._stay.middle + terminal

    def on(self, mdp: MDP) -> TotalReward:
        return TotalReward(mdp, self.terminal)

    def respond(self, relative: float, guess: Array | None, costs: Array | None) -> TotalSolution:
        """Return the optimum; `costs` are charged only until the policy rests."""
        mdp, rewards = self.mdp, self._rewards if costs is None else self._rewards - costs
        if costs is not None and (rewards[~moves(mdp.dynamics) & ~self.havens.pairs] > 0).any():
            raise SolverError("at these prices, staying put earns without bound")
        stopping = Stopping(mdp.dynamics, rewards, self.havens, self._rests)
        route = stopping.solve(relative, together=costs is None)
        is_finite = self.usable.any(axis=1)
        actions = np.where(route.actions == REST, self._stay.actions, route.actions)
        if not is_finite.all():
            actions = np.where(is_finite, actions, self._slowest_loss)
        values, shift = route.values + self._potential, largest(self._potential)
        doubt = largest(self._stay.upper - self._stay.lower) + 4 * BALANCED * shift
        proof = self.proof(actions, values * is_finite, is_finite * (route.widths + doubt), shift)
        totals = frozen(np.where(is_finite, values, -np.inf))
        return TotalSolution(mdp, frozen(actions), totals, _moving=route.actions != REST, **proof)

    @cached_property
    def _slowest_loss(self) -> Array:
        return AverageReward(self.mdp).respond(1e-6, None, None).actions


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
