"""The KL oracle, by Newton's method on the occupancy.

Each step linearises the divergence at the current policy's exact occupancy, and keeps only the new
policy. Staying feasible in this way needs far fewer steps than Newton's method on the dual.
"""

from dataclasses import dataclass

import numpy as np

from dualcat.arrays import EPSILON, Array, frozen, largest
from dualcat.cautions.divergences import Divergence
from dualcat.errors import SolverError
from dualcat.evaluation.evaluate import chain_of
from dualcat.kernels.bellman import back_up
from dualcat.kernels.sweeps import add_residual
from dualcat.model.mdp import MDP
from dualcat.model.tables import one_hot
from dualcat.progress import tick
from dualcat.solvers.accuracy import rounding
from dualcat.solvers.criteria.discounted.policy_iteration import optimise
from dualcat.solvers.interior.dual import Tilt, log_of, normalise, source_of
from dualcat.solvers.interior.normal_equations import NormalEquations

MAX_STEPS = 300
BOLD_STEPS = 8
"""Full steps are fastest, but can cycle; after this many, they grow ever more guarded."""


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


def soften(
    mdp: MDP, rewards: Array, divergence: Divergence, accuracy: float, guess: Array | None
) -> Soft:
    """Maximise the return less a divergence whose reference covers only visitable pairs."""
    if guess is None:
        # From the reference itself, Newton's method must do policy iteration's work as well.
        guess = optimise(mdp, rewards, relative=1e-6).values
    tilt = _newton(mdp, rewards, divergence, accuracy, guess)
    policy, values = np.exp(tilt.log_policy), tilt.values
    if not tilt.core.all():
        # No policy comes here, so the divergence is silent: act greedily.
        greedy = optimise(mdp, rewards, absolute=accuracy)
        policy = np.where(tilt.core[:, None], policy, one_hot(greedy.policy, mdp.n_actions))
        values = np.where(tilt.core, values, greedy.values)
    return Soft(tilt, frozen(policy), frozen(values))


def _newton(
    mdp: MDP, rewards: Array, divergence: Divergence, accuracy: float, values: Array
) -> Tilt:
    weight, support = divergence.weight, divergence.reference > 0
    log_reference, temperature = log_of(divergence.reference), weight * mdp.leak
    core = np.asarray(support.any(axis=1))
    source, equations = source_of(mdp, core), NormalEquations(mdp, core)
    log_policy = Tilt(mdp, rewards, log_reference, weight, values).log_policy
    visits, surprise, least = None, 1.0, np.inf
    for steps in range(MAX_STEPS):
        policy = np.exp(log_policy)
        visits = _visits(mdp, policy, source, visits, 1e-3 * min(surprise, 1.0) ** 2)
        log_visits = np.log(visits, out=np.zeros_like(visits), where=core)
        ratios = np.subtract(log_policy, log_reference, out=np.zeros(mdp.shape), where=support)
        ratios += log_visits[:, None]
        q, _ = back_up(mdp.dynamics.rows, rewards, mdp.discount, frozen(values))
        slopes = np.where(support, q - values[:, None] - temperature * (ratios + 1), 0.0)
        values = values + equations.fit(visits, policy, slopes, min(surprise, 1e-3))
        tilt = Tilt(mdp, rewards, log_reference, weight, values)
        surprise = largest(tilt.log_visits - log_visits)
        noise = rounding(mdp, largest(values) + weight)
        if weight * surprise <= max(accuracy + noise, 1e-3 * weight):
            # Within a thousand roundings, a step that gains nothing is the end.
            if tilt.error <= accuracy + noise or least / 2 < tilt.error < 1e3 * noise:
                return tilt
            least = min(least, tilt.error)
        tick("KL", weight * surprise)
        log_policy = _guarded(log_policy, tilt.log_policy, support, steps - BOLD_STEPS)
    raise SolverError(
        f"stopped at the cap of {MAX_STEPS} Newton steps, at a gap of {weight * surprise:.2g}; "
        "try solver='CLARABEL'"
    )


def _guarded(old: Array, new: Array, support: Array, lateness: int) -> Array:
    """Return the next log-policy, in which a rare action may leap only so far."""
    if lateness <= 0:
        return new
    change = np.subtract(new, old, out=np.zeros(old.shape), where=support)
    change -= np.einsum("sa,sa->s", np.exp(old), change)[:, None]
    leap = np.minimum(change, -min(lateness / 2, 10 + lateness / 5) - old)
    change = np.where(change > 0, np.maximum(np.log1p(np.abs(change)), leap), change)
    return normalise(old + change * (1.0 if lateness < 60 else 0.5))[0]


def _visits(mdp: MDP, policy: Array, source: Array, guess: Array | None, relative: float) -> Array:
    """Return the occupancy of each state, each to about a `relative` error of its own."""
    chain = chain_of(mdp, policy)
    visits = np.maximum(chain.visits(source, guess, 1e-3 * relative), source)
    for _ in range(0 if chain.band is not None else 10):
        residual = source.copy()
        add_residual(chain.matrix, visits, residual)
        # What is left in the busy states would hide the residual of the quiet ones.
        residual[np.abs(residual) <= max(relative * mdp.leak, 100 * EPSILON) * visits] = 0.0
        if not residual.any():
            break
        visits = np.maximum(visits + chain.visits(residual, None, 1e-6), source)
    return visits * (source > 0)
