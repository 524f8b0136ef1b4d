"""The KL oracle, by Newton's method on the occupancy.

Each step linearises the divergence at the current policy's exact occupancy, and keeps only the new
policy. Staying feasible in this way needs far fewer steps than Newton's method on the dual.
"""

from dataclasses import dataclass

import numpy as np

from dualcat.arrays import EPSILON, Array, frozen, largest
from dualcat.cautions.terms import Separable
from dualcat.errors import SolverError
from dualcat.evaluation.accuracy import rounding, size_of
from dualcat.evaluation.evaluate import chain_of
from dualcat.kernels.bellman import back_up
from dualcat.kernels.sweeps import add_residual
from dualcat.model.mdp import MDP
from dualcat.model.tables import one_hot, under
from dualcat.progress import tick
from dualcat.solvers.criteria.discounted.policy_iteration import optimise
from dualcat.solvers.interior.dual import SoftDual, normalise, source_of
from dualcat.solvers.interior.normal_equations import NormalEquations

MAX_STEPS = 300
BOLD_STEPS = 8
"""Full steps are fastest, but can cycle; after this many, they grow ever more guarded."""


@dataclass(frozen=True, eq=False)
class Soft:
    """The optimal policy under KL, with its multipliers V. It reads like a `Greedy`."""

    dual: SoftDual
    policy: Array
    values: Array
    size: float

    @property
    def bound(self) -> float:
        """An upper bound on the optimum."""
        return self.dual.proven

    @property
    def error(self) -> float:
        """How far the policy is from optimal in its worst state."""
        return self.dual.error

    def regret(self, policy: Array) -> Array:
        """Return what one step of `policy` loses in each state."""
        return self.dual.regret(policy)


def soften(mdp: MDP, rewards: Array, term: Separable, accuracy: float, guess: Array | None) -> Soft:
    """Maximise the return less an entropic term whose support holds only visitable pairs."""
    # From the reference itself, Newton's method must do policy iteration's work as well.
    start = optimise(mdp, rewards, relative=1e-6).values if guess is None else guess
    dual = _newton(SoftDual(mdp, rewards, term, start), accuracy)
    policy, values = np.exp(dual.log_policy), dual.values
    if not dual.core.all():
        # No policy comes here, so the divergence is silent: act greedily.
        greedy = optimise(mdp, rewards, absolute=accuracy, guess=start)
        policy = np.where(dual.core[:, None], policy, one_hot(greedy.policy, mdp.n_actions))
        values = np.where(dual.core, values, greedy.values)
    size = size_of(values, under(policy, rewards), mdp.start, 1 / mdp.leak)
    return Soft(dual, frozen(policy), frozen(values), size)


def _newton(dual: SoftDual, accuracy: float) -> SoftDual:
    mdp, weight, support, core = dual.mdp, dual.term.weight, dual.term.support, dual.core
    source, equations = source_of(mdp, core), NormalEquations(mdp, core)
    log_policy, values, visits = dual.log_policy, dual.values, None
    # The mismatch is the largest log-ratio of the dual's occupancy to the policy's own.
    mismatch, least = 1.0, np.inf
    for steps in range(MAX_STEPS):
        policy = np.exp(log_policy)
        visits = _visits(mdp, policy, source, visits, 1e-3 * min(mismatch, 1.0) ** 2)
        log_visits = np.log(visits, out=np.zeros_like(visits), where=core)
        ratios = np.subtract(log_policy, dual.log_reference, out=np.zeros(mdp.shape), where=support)
        ratios += log_visits[:, None]
        q, _ = back_up(mdp.dynamics.rows, dual.rewards, mdp.discount, frozen(values))
        slopes = np.where(support, q - values[:, None] - weight * mdp.leak * (ratios + 1), 0.0)
        values = values + equations.fit(visits, policy, slopes, min(mismatch, 1e-3))
        dual = dual.at(values)
        mismatch = largest(dual.log_visits - log_visits)
        noise = rounding(mdp, largest(values[core]) + weight)
        if weight * mismatch <= max(accuracy + noise, 1e-3 * weight):
            # Within a thousand roundings, a step that gains nothing is the end.
            if dual.error <= accuracy + noise or least / 2 < dual.error < 1e3 * noise:
                return dual
            least = min(least, dual.error)
        tick("KL", weight * mismatch)
        log_policy = _guarded(log_policy, dual.log_policy, support, steps - BOLD_STEPS)
    raise SolverError(
        f"stopped at the cap of {MAX_STEPS} Newton steps, at a gap of {weight * mismatch:.2g}; "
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
