"""The view from a mixture: policies that may improve it, and a bound on all policies."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.special import softmax

from dualcat.arrays import EPSILON, Array, frozen, largest
from dualcat.evaluation.chain.discounted import Chain
from dualcat.evaluation.evaluate import chain_of
from dualcat.kernels.bellman import back_up, first_best
from dualcat.kernels.in_place import sweep
from dualcat.model.mdp import MDP
from dualcat.model.tables import under
from dualcat.solvers.accuracy import rounding
from dualcat.solvers.columns.pool import policy_of
from dualcat.solvers.criteria.discounted.inexact import PADDED_WIDTH
from dualcat.solvers.interior.dual import Tilt, log_of
from dualcat.transfer.appraisal import Appraisal
from dualcat.transfer.guarded.candidates import Blend, Mixer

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
    mdp, divergence = mixer.problem.mdp, mixer.problem.divergence
    if divergence:
        rewards, values = _priced(appraisal, mixer, blend.slopes)
        proposals, ceiling = _soft_steps(mixer, blend, rewards, filler, 0.1 ** min(number, 9))
        ceiling = min(ceiling, _look_ahead(mdp, rewards, values, sweeps)[1])
    else:
        policy = mixer.policy(blend.shares, filler)
        improve = partial(_greedy_step, appraisal, mixer, policy, chain_of(mdp, policy), sweeps)
        actions, ceiling = improve(blend.slopes)
        proposals = [actions]
    if mixer.variance:
        # c·variance is linear in the moments but for −c·x², with x the mean reward. Between the
        # mixture's mean and either end of x's range, c·x² lies below its chord.
        weight, mean = mixer.variance.weight, float(blend.moments[0])
        ends = _range_of_means(appraisal, mixer, blend, sweeps)
        ceiling += weight * (largest(ends - mean) ** 2 - mean**2)
        if not divergence:
            chords = [improve(mixer.slopes(blend.prices, (mean + end) / 2)) for end in ends]
            tops = [top - weight * mean * end for (_, top), end in zip(chords, ends, strict=True)]
            ceiling = min(ceiling, max(tops))
    return Outlook(proposals, ceiling + blend.offset + 4 * EPSILON * abs(blend.offset))


def _priced(appraisal: Appraisal, mixer: Mixer, slopes: Array) -> tuple[Array, Array]:
    """Return r̃ at these slopes, and the best of the sources' values for it."""
    costs, problem = mixer.problem.mdp.leak * slopes, mixer.problem
    rewards = problem.mdp.rewards - np.tensordot(costs, mixer.caution.statistics, 1)
    values = (appraisal.values - np.tensordot(costs, appraisal.sums, 1)).max(axis=0)
    return problem.priced(np.empty(0), rewards), values


def _greedy_step(
    appraisal: Appraisal, mixer: Mixer, policy: Array, chain: Chain, sweeps: int, slopes: Array
) -> tuple[Array, float]:
    """Look ahead from the best of the sources' values and the `policy`'s, for r̃ at `slopes`."""
    rewards, values = _priced(appraisal, mixer, slopes)
    own = chain.values(under(policy, rewards), values, ROUGH)
    mixer.evaluations += 1
    return _look_ahead(mixer.problem.mdp, rewards, np.maximum(values, own), sweeps)


def _look_ahead(mdp: MDP, rewards: Array, values: Array, sweeps: int) -> tuple[Array, float]:
    """Return the greedy actions after a few backups, and a bound on the optimal return."""
    previous = np.array(values)
    for k in range(1, sweeps):
        # Reading long rows backward defeats the processor's prefetching.
        backward = k % 2 == 0 and mdp.dynamics.widest <= PADDED_WIDTH
        sweep(mdp.dynamics.rows, rewards, mdp.discount, previous, backward)
    q, values = back_up(mdp.dynamics.rows, rewards, mdp.discount, frozen(previous))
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
    mixer.evaluations += 1
    q, _ = back_up(mdp.dynamics.rows, frozen(tangent), mdp.discount, values)
    proposals = [softmax(log_of(policy) + step * q / temperature, axis=1) for step in SOFT_STEPS]
    bound = Tilt(mdp, rewards, log_of(divergence.reference), divergence.weight, values).bound
    return proposals, bound + rounding(mdp, largest(values) + divergence.weight)


def _range_of_means(appraisal: Appraisal, mixer: Mixer, blend: Blend, sweeps: int) -> Array:
    """Return the range of the optimum's mean reward, about the variance's own centre.

    Its return is at most the risk-neutral one, and at least the mixture's J plus the least caution.
    """
    problem, mdp = mixer.problem, mixer.problem.mdp
    least_caution = np.minimum(*(blend.prices * end for end in problem.ranges)).sum() - blend.offset
    rewards = frozen(mdp.restrict(mdp.rewards))
    _, neutral = _look_ahead(mdp, rewards, appraisal.values.max(axis=0), sweeps)
    returns = np.array([blend.objective + least_caution, neutral])
    means = mixer.variance.statistics[0][mdp.allowed]
    centre = mdp.rewards[mdp.allowed][0] - means[0]
    return np.clip(mdp.leak * returns - centre, means.min(), means.max())
