"""The discounted return, whose visits are the occupancy."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from dualcat.arrays import Array, frozen, largest
from dualcat.cautions.bound import BoundCaution
from dualcat.cautions.terms import OccupancyError, Separable
from dualcat.evaluation.accuracy import OUTLYING, occupancy_error, rounding, size_of
from dualcat.evaluation.evaluate import evaluate_bound
from dualcat.model.mdp import MDP, check_discounted
from dualcat.model.tables import one_hot, policy_of, under
from dualcat.solvers.criteria.criterion import DUST, Bound, Criterion, aim
from dualcat.solvers.criteria.discounted.bellman import BellmanBound
from dualcat.solvers.criteria.discounted.policy_iteration import optimise
from dualcat.solvers.interior.dual import SoftDual
from dualcat.solvers.solution import Scale, Solution

FLOOR = 8
"""How many times a bound's own rounding may be left in the gap, since tied actions share it."""


class Discounted(Criterion):
    """⟨d, r⟩/h, for the occupancy d and h = 1 − γ."""

    mixes = True

    def __init__(self, mdp: MDP) -> None:
        super().__init__(mdp)
        check_discounted(mdp)

    def priced(self, costs: Array | None) -> Array:
        """Return r̃ = r − h·costs, with `-inf` on what is forbidden or infinitely costly."""
        mdp = self.mdp
        return frozen(
            mdp.restrict(mdp.rewards if costs is None else mdp.rewards - mdp.leak * costs)
        )

    def respond(self, relative: float, guess: Array | None, costs: Array | None) -> Solution:
        greedy = optimise(self.mdp, rewards := self.priced(costs), relative=relative, guess=guess)
        bound, policy, size = (
            BellmanBound(self.mdp, rewards, greedy.values),
            greedy.policy,
            greedy.size,
        )
        residual = gap = bound.above + bound.below(policy)
        if size < bound.top:
            slack = relative * size
            gap = bound.above_at_start(size, slack) + bound.below_at_start(policy, size, slack)
        return Solution(
            self.mdp,
            policy,
            greedy.values,
            gap=gap,
            residual=residual,
            _q=frozen(bound.q),
            _duals=greedy.values,
            _gap_scale=Scale(size, FLOOR * bound.noise),
            _residual_scale=Scale(bound.top, FLOOR * bound.noise),
        )

    def evaluate(
        self, policy: Array, caution: BoundCaution, tolerance: float, **hints: Any
    ) -> Solution:
        mdp, table = self.mdp, one_hot(policy, self.mdp.n_actions)
        found = evaluate_bound(mdp, table, caution, tolerance=aim(mdp, tolerance) / 5, **hints)
        bound = BellmanBound(mdp, self.priced(None), found.values)
        size = size_of(found.values, under(policy, mdp.rewards), mdp.start, 1 / mdp.leak)
        noise = bound.noise
        if policy.ndim == 2:
            # Rewards of both signs may cancel within a state, and leave their rounding behind.
            noise += rounding(mdp, largest(under(policy, np.abs(mdp.rewards))))
        error = largest(under(policy, bound.q) - found.values) / mdp.leak + noise
        return Solution(
            mdp,
            found.policy,
            found.values,
            found.caution,
            gap=error if size == bound.top else bound.below_at_start(policy, size),
            residual=error,
            _q=frozen(bound.q),
            _occupancy=found._occupancy,
            _gap_scale=Scale(size, FLOOR * noise),
            _residual_scale=Scale(bound.top, FLOOR * noise),
        )

    def bound(
        self, costs: Array, values: Array, policy: Array, soft: Separable | None, tolerance: float
    ) -> Bound:
        mdp, rewards = self.mdp, self.priced(costs)
        if soft:
            dual, noise = SoftDual(mdp, rewards, soft, values), rounding(mdp, largest(values))
            loss = dual.error + float(dual.regret(policy).max()) / mdp.leak
            return Bound(dual.proven, loss + noise, dual.values, noise)
        bound = BellmanBound(mdp, rewards, values)
        if (size := bound.top) > OUTLYING * abs(bound.at_start):
            size = size_of(values, under(policy, rewards), mdp.start, 1 / mdp.leak)
        upper = bound.at_start + bound.above_at_start(size)
        return Bound(upper, bound.above + bound.below(policy), bound.values, bound.noise)

    def error_in(self, visits: Array) -> OccupancyError:
        return occupancy_error(self.mdp, visits)

    def without_dust(
        self, found: Sequence[Array], fallback: Array, costs: Array, values: Array, allowed: float
    ) -> Iterator[Array]:
        bound, occupancy = BellmanBound(self.mdp, self.priced(costs), values), found[0].clip(0)
        shortfalls, threshold = bound.best[:, None] - bound.q, 0.1 * allowed * self.mdp.leak
        yield (policy := policy_of(occupancy * (shortfalls <= threshold), fallback))
        # Leaving out only as many as each state needs to disturbs the flow less.
        for factor in (10, 1e2, 1e3, 1e4, 1e6, 1e9):
            kept = policy_of(occupancy * (shortfalls <= factor * threshold), policy)
            policy = np.where((under(kept, shortfalls) <= 5 * threshold)[:, None], kept, policy)
        yield policy
        yield self.policy_of([occupancy * (shortfalls < np.inf)], fallback, DUST)
