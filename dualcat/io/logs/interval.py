"""An interval for a policy's true return, from samples of its model.

The plain bootstrap of episodes is too narrow wherever data are few: it never draws an outcome that
was not logged, and it doubles the estimate's bias. So this interval adds up four allowances.

1. Coverage. From its first pair with fewer than two samples, which show no spread, the policy earns
   the least or the most that a step can pay.
2. Sampling. The log is reweighted at random (the Bayesian bootstrap), once by steps and once by
   episodes, and the wider result counts. Steps suffice in an MDP, even within one long episode.
   Episodes also show what persists in one of them.
3. Bias. The reweighted models are off from the empirical one about as that is from the truth.
4. Outcomes too rare to have been logged. One more sample, as bad or as good as can be, joins the
   pair where it matters most. For one coin this gives about Clopper and Pearson's interval.
"""

import math
from collections.abc import Callable

import numpy as np
from scipy import sparse

from dualcat.arrays import Array
from dualcat.evaluation.memory.controller import Controller
from dualcat.io.logs.evidence import Evidence, spanned
from dualcat.io.logs.excursions import Excursion
from dualcat.io.logs.steps import Steps

FEWEST_DRAWS = 100
DRAWS_IN_TAIL = 2.5
"""How many reweighted models should lie beyond each end, at any confidence."""
EXTRAS_PER_DRAW = 20
"""The added sample's weight costs nothing to draw, so each model is tried with this many."""
BIASES = 3
"""Few samples a pair show only about half of the bias, so we allow for this many times as much."""
MANY = 100
"""Beyond this many samples, plain weights lose under 1% of the spread, and are faster to draw."""

Weights = Callable[[np.random.Generator], tuple[Array, Array]]
"""Draws a weight for each sample, and one for each state as a start."""


def interval(
    evidence: Evidence,
    steps: Steps | None,
    controller: Controller,
    confidence: float,
    rng: np.random.Generator,
) -> tuple[float, float]:
    """Return the two ends, each of which should fail in at most half of 1 − `confidence`."""
    mdp, tail = evidence.widest, (1 - confidence) / 2
    excursion = Excursion(mdp, controller, (evidence.counts < 2) & ~evidence.is_end[:, None])
    count = max(FEWEST_DRAWS, round(DRAWS_IN_TAIL / tail))
    ways = [_by_steps(evidence)]
    if steps is not None and steps.begins is not None and len(steps.bounds) > 2:
        ways.append(_by_episodes(evidence, steps))
    empirical = np.array(excursion.earnings(mdp.dynamics.probabilities, mdp.start))
    reweighted = [_earnings(excursion, evidence, way, count, rng) for way in ways]
    size = count * EXTRAS_PER_DRAW
    levels = (rng.permutation(size).reshape(-1, count) + 0.5) / size

    def lower_end(sign: int, worst: float) -> float:
        """Return that for the rewards times `sign`, of which `worst` is the least."""
        harm, samples = _weakest_spot(excursion, evidence, sign, worst, tail)
        losses, ends = harm * (1 - levels ** (1 / samples)), []
        for earnings in reweighted:
            returns = earnings @ [sign, worst]
            bias = returns.mean() - empirical @ [sign, worst]
            ends.append(np.quantile(returns - losses, tail) - (1 + BIASES) * max(bias, 0))
        return float(max(min(ends), worst * excursion.duration))

    # An episode may end where none was seen to, and then pays 0.
    least, most = spanned(np.array(evidence.setting.reward_range))
    return lower_end(1, least), -lower_end(-1, -most) + 0.0


def _earnings(
    excursion: Excursion, evidence: Evidence, weights: Weights, count: int, rng: np.random.Generator
) -> Array:
    """Return `Excursion.earnings` in `count` reweighted models, `(count, 2)`."""
    dynamics, earned = excursion.mdp.dynamics, np.empty((count, 2))
    sampled = np.flatnonzero(evidence.counts.ravel()[dynamics.pairs])
    masses = np.ones(dynamics.n_outcomes)
    for row in earned:
        masses[sampled], starts = weights(rng)
        start = starts / starts.sum() if evidence.n_starts else evidence.start
        row[:] = excursion.earnings(masses, start)
    return earned


def _concentration(count: Array | int) -> Array:
    """Return the mean weight of each of `count` samples, at which their variance is unbiased."""
    return np.where(count > MANY, 1.0, np.maximum(count - 2, 0.5) / np.maximum(count, 1))


def _by_steps(evidence: Evidence) -> Weights:
    samples, n_starts = evidence.samples, evidence.n_starts
    shapes = samples.sizes * _concentration(evidence.counts).ravel()[samples.pairs]
    starts = evidence.start * n_starts * _concentration(n_starts)
    return lambda rng: (rng.standard_gamma(shapes), rng.standard_gamma(starts))


def _by_episodes(evidence: Evidence, steps: Steps) -> Weights:
    count, (n_states, n_actions) = len(steps.bounds) - 1, evidence.counts.shape
    places = steps.outcomes.astype(np.int32), steps.bounds.astype(np.int32)
    holds = sparse.csc_array((np.ones(len(steps.outcomes)), *places))
    firsts = steps.pairs[steps.bounds[:-1]] // n_actions

    def weights(rng: np.random.Generator) -> tuple[Array, Array]:
        drawn = rng.standard_gamma(_concentration(count), count)
        return holds @ drawn, np.bincount(firsts, drawn, n_states)

    return weights


def _weakest_spot(
    excursion: Excursion, evidence: Evidence, sign: int, worst: float, tail: float
) -> tuple[float, int]:
    """Find the pair, or the start, at which an outcome that was never seen would cost most.

    Returns the loss per unit of that outcome's chance, and the number of samples that lack it.
    """
    mdp, values = excursion.mdp, sign * excursion.values(sign * worst)
    # Unless all the states are known, there may be one that pays the worst for ever.
    floor = worst * excursion.duration if evidence.setting.allowed is None else values.min()
    best = values.max(axis=0)
    q = sign * mdp.rewards + mdp.discount * mdp.dynamics.mean(best[mdp.dynamics.successors])
    visits = excursion.visits(excursion.empirical)[0] * ~evidence.is_end[:, None]
    at_start = (mdp.start @ best - floor) * (evidence.n_starts > 0)
    harms = np.append(visits * (q - worst - mdp.discount * floor), at_start).clip(0)
    samples = np.append(evidence.counts, evidence.n_starts).clip(1)
    spot = np.argmax(harms * -np.expm1(math.log(tail) / samples))
    return float(harms[spot]), int(samples[spot])
