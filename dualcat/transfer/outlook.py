"""The view from a mixture: policies that may improve it, and a bound on all policies."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from dualcat.arrays import EPSILON, Array, frozen, largest
from dualcat.evaluation.evaluate import chain_of
from dualcat.kernels.bellman import back_up, first_best
from dualcat.model.mdp import MDP
from dualcat.model.tables import under
from dualcat.solvers.accuracy import rounding
from dualcat.solvers.pool import policy_of
from dualcat.solvers.tilt import Tilt, log_of
from dualcat.transfer.appraisal import Appraisal
from dualcat.transfer.mixing import Blend, Mixer

ROUGH = 1e-4
"""The accuracy of values that only propose a policy; the bound holds for any values."""
SOFT_STEPS = (1.0, 0.3)
"""Lengths of the softmax step, in units of 1/(c·h); the mixture then chooses between them."""


@dataclass(frozen=True, eq=False)
class Outlook:
    """What the caution's tangent at one mixture shows.

    Attributes:
        proposals: Policies for the next mixture. The first is also the one for unvisited states.
        ceiling: A proven bound on every policy's objective.
    """

    proposals: list[Array]
    ceiling: float


def survey(
    appraisal: Appraisal, mixer: Mixer, blend: Blend, filler: Array, sweeps: int, number: int
) -> Outlook:
    """Improve on the sources and the mixture for r̃, the reward less the caution's tangent.

    `filler` is the mixture's policy in the states that it does not visit, `sweeps` the
    Bellman backups to spend, and `number` that of the round, from 1.
    """
    problem, mdp = mixer.problem, mixer.problem.mdp
    costs = mdp.leak * blend.slopes
    rewards = mdp.rewards - np.tensordot(costs, mixer.caution.statistics, 1)
    rewards = frozen(np.where(problem.usable, rewards, -np.inf))
    values = (appraisal.values - np.tensordot(costs, appraisal.sums, 1)).max(axis=0)
    mixer.evaluations += 1
    if problem.divergence:
        proposals, ceiling = _soft_steps(mixer, blend, rewards, filler, 0.1 ** min(number, 9))
        ceiling = min(ceiling, _look_ahead(mdp, rewards, values, sweeps)[1])
    else:
        policy = policy_of(mixer.occupancy(blend.shares), filler)
        own = chain_of(mdp, policy).values(under(policy, rewards), values, ROUGH)
        actions, ceiling = _look_ahead(mdp, rewards, np.maximum(values, own), sweeps)
        proposals = [actions]
    ceiling += blend.offset + 4 * EPSILON * abs(blend.offset)
    if mixer.variance:
        ceiling += _variance_allowance(appraisal, mixer, blend, sweeps)
    return Outlook(proposals, ceiling)


def _look_ahead(mdp: MDP, rewards: Array, values: Array, sweeps: int) -> tuple[Array, float]:
    """Return the greedy actions after a few backups, and a bound on the optimal return."""
    for _ in range(sweeps):
        previous = frozen(values)
        q, values = back_up(mdp.dynamics.rows, rewards, mdp.discount, previous)
    size = largest(values) + largest(previous)
    rise = mdp.discount * float((values - previous).max()) / mdp.leak
    return first_best(q, EPSILON * size), float(mdp.start @ values) + rise + rounding(mdp, size)


def _soft_steps(
    mixer: Mixer, blend: Blend, rewards: Array, filler: Array, smoothing: float
) -> tuple[list[Array], float]:
    """Return softmax steps from the mixture's policy, since under KL a greedy one overshoots."""
    mdp, divergence = mixer.problem.mdp, mixer.problem.divergence
    assert divergence
    support, temperature = divergence.reference > 0, divergence.weight * mdp.leak
    # A little of the expert keeps the tangent finite on pairs that the mixture never takes.
    occupancy = mixer.occupancy(blend.shares) + smoothing * divergence.reference
    policy = policy_of(occupancy, filler)
    tangent = rewards - mdp.leak * np.where(support, divergence.gradient(occupancy), 0.0)
    values = chain_of(mdp, policy).values(under(policy, tangent), None, ROUGH)
    q, _ = back_up(mdp.dynamics.rows, frozen(tangent), mdp.discount, values)
    proposals = []
    for step in SOFT_STEPS:
        logits = log_of(policy) + step * q / temperature
        weights = np.exp(logits - logits.max(axis=1, keepdims=True))
        proposals.append(weights / weights.sum(axis=1, keepdims=True))
    bound = Tilt(mdp, rewards, log_of(divergence.reference), divergence.weight, values).bound
    return proposals, bound + rounding(mdp, largest(values) + divergence.weight)


def _variance_allowance(appraisal: Appraisal, mixer: Mixer, blend: Blend, sweeps: int) -> float:
    """Return what the optimum can gain over the bound for r̃, because the variance is concave.

    With m the mixture's mean reward and x a policy's, c·variance is the tangent's slope times the
    moments, plus c·m², less c·(x − m)². The optimum's x is hemmed in, since its return is at most
    the risk-neutral one, and at least the mixture's J plus the least caution.
    """
    problem, mdp, mean = mixer.problem, mixer.problem.mdp, float(blend.moments[0])
    least_caution = np.minimum(*(blend.prices * end for end in problem.ranges)).sum() - blend.offset
    rewards = frozen(mdp.restrict(mdp.rewards))
    _, neutral = _look_ahead(mdp, rewards, appraisal.values.max(axis=0), sweeps)
    returns = np.array([blend.objective + least_caution, neutral])
    means = mixer.variance.statistics[0][mdp.allowed]
    centre = mdp.rewards[mdp.allowed][0] - means[0]
    reach = largest(np.clip(mdp.leak * returns - centre, means.min(), means.max()) - mean)
    return mixer.variance.weight * (reach**2 - mean**2)
