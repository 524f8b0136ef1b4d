"""The KL oracle, by Newton's method on the logarithm of the flow balance.

At the optimum d = d̄·exp((r + γPV − V)/τ − 1), with temperature τ = c·h, and V is fixed by the flow
constraint. Taking logarithms of both its sides weighs every state alike, however rarely visited.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from dualcat.arrays import Array, frozen, largest
from dualcat.cautions.kl import Divergence
from dualcat.errors import SolverError
from dualcat.kernels.balance import balance
from dualcat.kernels.bellman import back_up
from dualcat.model.mdp import MDP
from dualcat.model.tables import one_hot
from dualcat.progress import tick
from dualcat.solvers.accuracy import rounding
from dualcat.solvers.plain import optimise

MAX_STAGES = 300
MAX_STEPS = 40
DENSE_STATES = 100


class Tilt:
    """The occupancy d̄·exp((r + γPV − V)/τ − 1) at given multipliers V, and its flow balance.

    Attributes:
        imbalance: log(outflow / inflow) of each state.
        policy: Its policy, with zero rows where the reference has none.
    """

    def __init__(
        self, mdp: MDP, rewards: Array, log_reference: Array, weight: float, values: Array
    ) -> None:
        self.mdp, self.weight, self.values = mdp, weight, frozen(values)
        q, _ = back_up(mdp.dynamics.rows, rewards, mdp.discount, self.values)
        self.logits = (q - values[:, None]) / (weight * mdp.leak) + (log_reference - 1)
        self.imbalance, self.log_visits, self.policy, self.shares = balance(
            mdp.dynamics.rows, self.logits, mdp.discount, mdp.leak * mdp.start
        )
        self.merit = math.sqrt(self.imbalance @ self.imbalance / len(values))

    @cached_property
    def bound(self) -> float:
        """μ·V + c·log Σ d̄·exp(A/c), which no policy's objective exceeds, whatever V is."""
        top = self.logits.max()
        spread = top + math.log(np.exp(self.logits - top).sum()) + 1
        return float(self.mdp.start @ self.values + self.weight * spread)

    @property
    def error(self) -> float:
        """The soft Bellman residual over h, with each state's occupancy taken from its inflow."""
        return self.weight * largest(self.imbalance)

    def regret(self, policy: Array) -> Array:
        """Return what one step of `policy` loses in each state: τ times its divergence."""
        table = one_hot(policy, self.mdp.n_actions)
        counted = (table > 0) & self.policy.any(axis=1)[:, None]
        with np.errstate(divide="ignore", invalid="ignore"):
            ratios = np.log(table) - self.logits + self.log_visits[:, None]
            return self.weight * self.mdp.leak * np.where(counted, table * ratios, 0.0).sum(axis=1)


@dataclass(frozen=True, eq=False)
class Soft:
    """The optimal policy under a divergence, with its multipliers V."""

    tilt: Tilt
    policy: Array
    values: Array

    @property
    def bound(self) -> float:
        """An upper bound on the optimum."""
        return self.tilt.bound

    @property
    def error(self) -> float:
        """How far the policy is from optimal in its worst state."""
        return self.tilt.error

    def regret(self, policy: Array) -> Array:
        """Return what one step of `policy` loses in each state."""
        return self.tilt.regret(policy)


def log_of(reference: Array) -> Array:
    """Return the logarithm of a reference, with -inf off its support."""
    with np.errstate(divide="ignore"):
        return np.log(reference)


def soften(
    mdp: MDP, rewards: Array, divergence: Divergence, accuracy: float, guess: Array | None
) -> Soft:
    """Maximise the return less a divergence whose reference covers only visitable pairs."""
    newton = _Newton(mdp, rewards, divergence)
    tilt = newton.solve(accuracy, guess)
    policy, values = tilt.policy, tilt.values
    if not newton.core.all():
        # No policy comes here, so the divergence is silent: act greedily.
        greedy = optimise(mdp, rewards, absolute=accuracy)
        policy = np.where(newton.core[:, None], policy, one_hot(greedy.policy, mdp.n_actions))
        values = np.where(newton.core, values, greedy.values)
    return Soft(tilt, frozen(policy), frozen(values))


class _Newton:
    def __init__(self, mdp: MDP, rewards: Array, divergence: Divergence) -> None:
        self.mdp, self.rewards, self.weight = mdp, rewards, divergence.weight
        self.log_reference = log_of(divergence.reference)
        self.core = divergence.reference.any(axis=1)
        dynamics = mdp.dynamics
        n_pairs = len(dynamics.counts)
        self.entry_pairs = np.append(np.arange(n_pairs), dynamics.pairs)
        self.entry_states = np.append(np.arange(n_pairs) // mdp.n_actions, dynamics.successors)
        self.drop = self._matrix(np.ones(n_pairs), mdp.discount * dynamics.probabilities)
        self.count = 0

    def solve(self, accuracy: float, guess: Array | None) -> Tilt:
        """Lower the weight in stages, each of which starts Newton's method near its answer."""
        mdp = self.mdp
        if guess is not None and (tilt := self._converge(self.weight, guess, accuracy, 10)):
            return tilt
        best = self.rewards.max(axis=1)[self.core]
        weight = max(
            self.weight,
            float(np.ptp(self.rewards[self.log_reference > -np.inf].clip(best.min()))) / mdp.leak,
        )
        values = np.full(mdp.n_states, best.mean() / mdp.leak) - weight
        solved, slope, ratio = None, 0.0, 8.0
        for _ in range(MAX_STAGES):
            is_last = weight == self.weight
            tilt = self._converge(
                weight,
                values,
                accuracy if is_last else 0.1 * weight,
                MAX_STEPS if solved else 5 * MAX_STEPS,
            )
            if tilt and is_last:
                return tilt
            if tilt:
                if solved:
                    slope = (tilt.values - solved.values) / (tilt.weight - solved.weight)
                solved = tilt
            elif solved:
                ratio = math.sqrt(solved.weight / weight)
            else:
                break
            weight = max(self.weight, solved.weight / ratio)
            values = solved.values + slope * (weight - solved.weight)
        raise SolverError(f"Newton's method stalled at a KL weight of {weight:.3g}; try CLARABEL")

    def _converge(self, weight: float, values: Array, accuracy: float, steps: int) -> Tilt | None:
        tilt = self._tilt(weight, values)
        for _ in range(steps):
            if tilt.error <= accuracy + rounding(self.mdp, largest(tilt.values) + weight):
                return tilt
            tick("KL", tilt.error)
            step = self._step(tilt)
            for halvings in range(20):
                length = 0.5**halvings
                trial = self._tilt(weight, tilt.values + length * step)
                if trial.merit < (1 - 1e-4 * length) * tilt.merit:
                    break
            else:
                return tilt if tilt.error <= 1e-9 * (largest(tilt.values) + weight) else None
            tilt = trial
        return None

    def _tilt(self, weight: float, values: Array) -> Tilt:
        return Tilt(self.mdp, self.rewards, self.log_reference, weight, values)

    def _matrix(self, own: Array, entered: Array) -> Any:
        """Return the `(S·A, S)` matrix with `own` at each pair's state, less `entered`."""
        data, shape = np.append(own, -entered), (own.size, self.mdp.n_states)
        if self.mdp.n_states <= DENSE_STATES:
            places = self.entry_pairs * shape[1] + self.entry_states
            return np.bincount(places, data, shape[0] * shape[1]).reshape(shape)
        return sparse.csr_array((data, (self.entry_pairs, self.entry_states)), shape)

    def _step(self, tilt: Tilt) -> Array:
        self.count += 1
        jacobian = self._matrix(tilt.policy, tilt.shares).T @ self.drop
        right = tilt.weight * self.mdp.leak * tilt.imbalance
        if self.mdp.n_states <= DENSE_STATES:
            return np.linalg.solve(jacobian + np.diag(~self.core), right)
        return linalg.splu(sparse.csc_array(jacobian + sparse.diags_array(1.0 * ~self.core))).solve(
            right
        )
