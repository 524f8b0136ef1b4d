"""Cheap pricing: a few Bellman sweeps from the sources' values, in place of a full solve."""

from __future__ import annotations

import numpy as np
from scipy.special import softmax

from dualcat.arrays import EPSILON, Array, frozen
from dualcat.cautions.terms import Envelope
from dualcat.evaluation.accuracy import size_of
from dualcat.evaluation.evaluate import chain_of
from dualcat.kernels.bellman import back_up, first_best
from dualcat.kernels.transfer.in_place import sweep
from dualcat.model.tables import policy_of, under
from dualcat.solvers.columns.pool import Mixture
from dualcat.solvers.criteria.discounted.bellman import BellmanBound
from dualcat.solvers.criteria.discounted.criterion import Discounted
from dualcat.solvers.criteria.discounted.inexact import PADDED_WIDTH
from dualcat.solvers.interior.dual import conjugate_bound, log_of
from dualcat.solvers.problem import Problem
from dualcat.solvers.scalar_search import peak_between
from dualcat.transfer.appraisal import Appraisal
from dualcat.transfer.guarded.candidates import Candidates
from dualcat.transfer.guarded.separable import least_values, tangent_near

ROUGH = 1e-4
"""The accuracy of values that only propose a policy; the bound holds for any values."""
SOFT_STEPS = (1.0, 0.3)
"""Lengths of the softmax step, in units of 1/(c·h); the mixture then chooses between them."""


class Lookahead(Candidates):
    """Column generation that improves on the sources and the mixture, for the priced reward r̃.

    Attributes:
        sweeps: The Bellman backups to spend on the next pricing.
        proposals: Policies for the next mixture. The first also acts where a mixture never goes.
        number: That of the latest round, from 1.
    """

    stage = "guarded transfer"

    def __init__(self, appraisal: Appraisal) -> None:
        mdp, caution = appraisal.task, appraisal.caution
        best = appraisal.values.max(axis=0)
        size = size_of(best, mdp.restrict(mdp.rewards).max(axis=1), mdp.start, 1 / mdp.leak)
        problem = Problem(Discounted(mdp), caution)
        super().__init__(problem, size + caution.unit or problem.unit)
        self.appraisal, self.sweeps, self.number = appraisal, 1, 0
        self.proposals: list[Array] = []

    def extend(self, mixture: Mixture) -> None:
        for proposal in self.proposals:
            self.add(f"round {self.number}", proposal)

    def price(self, mixture: Mixture) -> float:
        problem, mdp, appraisal = self.problem, self.problem.mdp, self.appraisal
        prices, offset = mixture.limits.minorant(mixture.multipliers)
        self.number += 1
        rewards, policy = problem.priced(prices), self._policy(mixture)
        values = appraisal.values - np.tensordot(mdp.leak * prices, appraisal.sums, 1)
        if (envelope := problem.caution.envelope) is None:
            self.proposals, upper = self._improve(policy, rewards, values.max(axis=0))
            return upper + offset + 4 * EPSILON * abs(offset)

        # The optimum's m is its mean reward. Chords bound the values of m on either side of ours.
        middle = envelope.best(self.occupancy(mixture))
        values = values - appraisal.sums_of(mdp.leak * envelope.costs(middle))
        charged = rewards - mdp.leak * envelope.costs(middle)
        self.proposals, upper = self._improve(policy, charged, values.max(axis=0))
        peaks = []
        for end in self._range_of(envelope, mixture, prices, offset):
            charged = rewards - mdp.leak * envelope.costs(end)
            ends = sorted([(middle, upper), (end, self._improve(policy, charged, None)[1])])
            peaks.append(peak_between(*ends[0], *ends[1], envelope.weight)[0])
        return max(peaks) + offset + 4 * EPSILON * abs(offset)

    def _policy(self, mixture: Mixture) -> Array:
        """Return the mixture's policy, as `(S,)` actions if it can be."""
        main, fallback = mixture.columns[mixture.shares.argmax()], self.proposals[0]
        if self.problem.separable:
            # A little of the reference keeps the tangent finite on pairs that it never takes.
            reference = self.problem.separable[0].reference * self.problem.open_pairs
            self._tangent_at = self.occupancy(mixture) + 0.1 ** min(self.number, 9) * reference
            return policy_of(self._tangent_at, fallback)
        if np.count_nonzero(mixture.shares) == main.policy.ndim == fallback.ndim == 1:
            return np.where(main.visits > 0, main.policy, fallback)
        return policy_of(self.occupancy(mixture), fallback)

    def _improve(
        self, policy: Array, rewards: Array, values: Array | None
    ) -> tuple[list[Array], float]:
        """Return better policies than this one for `rewards`, and a bound on the optimum."""
        mdp, terms = self.problem.mdp, self.problem.separable
        self.evaluations += 1
        if not terms:
            own = chain_of(mdp, policy).values(under(policy, rewards), values, ROUGH)
            actions, upper = self._look_ahead(
                rewards, own if values is None else np.maximum(values, own)
            )
            return [actions], upper
        # Under a divergence a greedy step overshoots, so take softmax steps along its tangent.
        at, slopes = tangent_near(self.problem, self._tangent_at)
        tangent = frozen(rewards - mdp.leak * np.where(self.problem.open_pairs, slopes, 0.0))
        own = chain_of(mdp, policy).values(under(policy, tangent), None, ROUGH)
        q = back_up(mdp.dynamics.rows, tangent, mdp.discount, own)[0] / mdp.leak
        weight = sum(term.weight for term in terms)
        proposals = [softmax(log_of(policy) + step * q / weight, axis=1) for step in SOFT_STEPS]
        least = least_values(self.problem)
        upper = conjugate_bound(mdp, rewards, terms[0], own) - sum(least[1:])
        if values is not None:
            upper = min(upper, self._look_ahead(rewards, values)[1] - sum(least))
        # Each term also lies above its tangent.
        is_open = self.problem.open_pairs
        offset = slopes[is_open] @ at[is_open] - sum(term.value(at) for term in terms)
        upper = min(upper, self._look_ahead(tangent, own)[1] + offset + 1e-9 * abs(offset))
        return proposals, upper

    def _look_ahead(self, rewards: Array, values: Array) -> tuple[Array, float]:
        """Return the greedy actions after a few backups, and a bound on the optimal return."""
        mdp, rewards, values = self.problem.mdp, frozen(rewards), np.array(values)
        for k in range(1, self.sweeps):
            # Reading long rows backward defeats the processor's prefetching.
            backward = k % 2 == 0 and mdp.dynamics.widest <= PADDED_WIDTH
            sweep(mdp.dynamics.rows, rewards, mdp.discount, values, backward)
        bound = BellmanBound(mdp, rewards, values)
        return first_best(frozen(bound.q)), bound.after_a_step

    def _range_of(
        self, envelope: Envelope, mixture: Mixture, prices: Array, offset: float
    ) -> list[float]:
        """Return the range of the optimum's mean reward.

        Its return is at most the risk-neutral one, and at least the mixture's J plus the least
        caution.
        """
        problem, mdp = self.problem, self.problem.mdp
        least = np.minimum(*(prices * end for end in problem.ranges)).sum() - offset
        least += sum(least_values(problem))
        neutral = self._look_ahead(mdp.restrict(mdp.rewards), self.appraisal.values.max(axis=0))[1]
        means = mdp.rewards[mdp.allowed]
        return np.clip(
            mdp.leak * np.array([mixture.value + least, neutral]), means.min(), means.max()
        ).tolist()
