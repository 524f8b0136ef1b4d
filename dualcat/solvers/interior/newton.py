"""The KL oracle, by Newton's method on the occupancy.

Each step linearises the divergence at the current policy's exact occupancy, and keeps only the new
policy. Staying feasible in this way needs far fewer steps than Newton's method on the dual.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dualcat.arrays import EPSILON, Array, frozen, largest
from dualcat.cautions.terms import Separable
from dualcat.errors import SolverError
from dualcat.evaluation.accuracy import rounding, size_of
from dualcat.evaluation.evaluate import chain_of
from dualcat.kernels.chain.sweeps import add_residual
from dualcat.model.mdp import MDP
from dualcat.model.tables import one_hot, under
from dualcat.progress import tick
from dualcat.solvers.criteria.discounted.policy_iteration import optimise
from dualcat.solvers.interior.dual import SoftDual, normalise
from dualcat.solvers.interior.normal_equations import NormalEquations
from dualcat.solvers.interior.soft_iteration import iterate_softly

MAX_STEPS = 300
BOLD_STEPS = 8
"""Full steps are fastest, but can cycle; after this many, they grow ever more guarded."""


@dataclass(frozen=True, eq=False)
class Soft:
    """The optimal policy under KL, with its multipliers V. It reads like a `Greedy`."""

    dual: SoftDual
    policy: Array
    values: Array

    @cached_property
    def size(self) -> float:
        """What the error is judged against."""
        mdp = self.dual.mdp
        return size_of(self.values, under(self.policy, self.dual.rewards), mdp.start, 1 / mdp.leak)

    @cached_property
    def bound(self) -> float:
        """An upper bound on the optimum."""
        return self.dual.proven

    @cached_property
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
    method = iterate_softly if term.is_conditional else _newton
    dual = method(SoftDual(mdp, rewards, term, start), accuracy)
    policy, values = np.exp(dual.log_policy), dual.values
    if not dual.core.all():
        # No policy comes here, so the divergence is silent: act greedily.
        greedy = optimise(mdp, rewards, absolute=accuracy, guess=start)
        policy = np.where(dual.core[:, None], policy, one_hot(greedy.policy, mdp.n_actions))
        values = np.where(dual.core, values, greedy.values)
    return Soft(dual, frozen(policy), frozen(values))


def _newton(dual: SoftDual, accuracy: float) -> SoftDual:
    mdp, weight, support, core = dual.mdp, dual.term.weight, dual.term.support, dual.core
    source, equations = dual.source, NormalEquations(mdp, core)
    log_policy, values, visits = dual.log_policy, dual.values, None
    # The mismatch is the largest log-ratio of the dual's occupancy to the policy's own.
    mismatch, least = 1.0, np.inf
    for steps in range(MAX_STEPS):
        policy = np.exp(log_policy)
        visits = _visits(mdp, policy, source, visits, 1e-3 * min(mismatch, 1.0) ** 2)
        log_visits = np.log(visits, out=np.zeros_like(visits), where=core)
        ratios = np.subtract(log_policy, dual.log_reference, out=np.zeros(mdp.shape), where=support)
        ratios += log_visits[:, None]
        slopes = np.where(support, dual.advantages - weight * mdp.leak * (ratios + 1), 0.0)
        values = values + equations.fit(visits[:, None] * policy, slopes, min(mismatch, 1e-3))
        dual.move_to(values)
        mismatch = largest(dual.log_visits - log_visits)
        noise = rounding(mdp, largest(values[core]) + weight)
        if weight * mismatch <= max(accuracy + noise, 1e-3 * weight):
            # Within a thousand roundings, a step that gains nothing is the end.
            if (error := dual.error) <= accuracy + noise or least / 2 < error < 1e3 * noise:
                return dual
            least = min(least, error)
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
