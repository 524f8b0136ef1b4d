"""The best worst-case policy, by policy iteration for nature.

Nature picks a model, the agent's best response to it is solved for, and nature picks again at those
values. The values fall to the game's (Hoffman and Karp), whereas alternating the two players'
greedy steps can cycle.

At any values V, the model that is worst for V has the same Bellman residual as the robust operator.
That operator is a monotone γ-contraction, so the plain bounds on that model are the certificate.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, NoReturn

import numpy as np

from dualcat.arrays import EPSILON, Array, frozen, largest
from dualcat.errors import ModelError
from dualcat.evaluation.accuracy import FAINT, digits, rounding, size_of
from dualcat.evaluation.evaluate import chain_of
from dualcat.kernels.bellman import first_best
from dualcat.model.mdp import MDP
from dualcat.model.tables import under
from dualcat.model.uncertainty.nature import Nature
from dualcat.progress import tick
from dualcat.solvers.criteria.discounted.bellman import BellmanBound
from dualcat.solvers.criteria.discounted.criterion import FLOOR
from dualcat.solvers.criteria.discounted.policy_iteration import MAX_ITERATIONS, optimise
from dualcat.solvers.solution import Scale, Solution, unmet

FORCING = 0.03
"""Each response is solved to this share of the error that is left, since nature will move again."""
NOISY = 1e3
"""An error within this many roundings may no longer show progress, so the values are watched."""
MAX_NOISY_ROUNDS = 100


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class RobustSolution(Solution):
    """A policy's worst case. Its `values`, `q` and `occupancy` are those in `worst_case`.

    `objective` is within `gap` of the policy's worst-case return and, unless the policy was given,
    of the best that any policy can guarantee.
    """

    _weights: Array

    @property
    def worst_case(self) -> MDP:
        """The model that nature picks. Unless the policy was given, it is also optimal there."""
        return self.mdp

    @property
    def gradient(self) -> NoReturn:
        """Refused, since nature's model moves with the one that was given."""
        raise ModelError(_MOVING)

    def stable_range(self, direction: Any) -> NoReturn:
        """Refuse, since nature's model moves with the rewards."""
        raise ModelError(_MOVING)


_MOVING = (
    "nature's model moves with the rewards and the transitions, so a robust solution has no "
    "gradient or stable range; to hold it still, use dualcat.solve(solution.worst_case)"
)


def solve_robust(nature: Nature, tolerance: float, policy: Array | None = None) -> RobustSolution:
    """Return the certified robust optimum, or the worst case of an `(S, A)` policy."""
    mdp = nature.mdp
    guess = _respond(mdp, policy, None, FORCING, 0.0)
    values = _iterate(nature, policy, guess, tolerance)
    solution = certify(nature, values, policy)
    if not solution.meets(tolerance):
        raise unmet(solution, tolerance, "use a discount further from 1")
    return solution


def certify(nature: Nature, values: Array, policy: Array | None) -> RobustSolution:
    """Return the given policy, or else the greedy one, with what any `values` prove about it."""
    weights, values = nature.weights(values), frozen(values)
    worst = nature.model(weights, in_full=True)
    bound, chosen, error, size, cancelled = _proof(worst, values, policy)
    gap = error
    if size < bound.top:
        # Nature may keep to this model, so an upper bound in it is one for the game too.
        if policy is None:
            above = bound.above_at_start(size)
        else:
            above = BellmanBound(worst, -worst.rewards, -values).below_at_start(policy, size)
        gap = min(error, above + _shortfall(nature, values, chosen, size) + cancelled)
    floor = FLOOR * (bound.noise + cancelled + _least_error(nature))
    return RobustSolution(
        worst,
        frozen(chosen),
        values,
        gap=gap,
        residual=error,
        _q=frozen(bound.q),
        _duals=values,
        _gap_scale=Scale(size, floor),
        _residual_scale=Scale(bound.top, floor),
        _weights=weights,
    )


class _Proof(NamedTuple):
    """What some values prove about a policy, in the model that is worst for them.

    Attributes:
        error: How far apart the values, the policy's worst case and the optimum may be.
        size: What that error is judged against.
        cancelled: Its part that is due to rewards of both signs, which leave their rounding behind.
    """

    bound: BellmanBound
    policy: Array
    error: float
    size: float
    cancelled: float


def _proof(worst: MDP, values: Array, policy: Array | None) -> _Proof:
    bound, sizes = BellmanBound(worst, worst.restrict(worst.rewards), values), np.abs(worst.rewards)
    if worst.outcome_rewards is not None:
        sizes = worst.dynamics.mean(np.abs(worst.outcome_rewards))
    if policy is None:
        policy, above = first_best(frozen(bound.q)), bound.above
        paid = largest(sizes[bound.q + digits(worst) * sizes >= bound.best[:, None]])
    else:
        above = max(float((under(policy, bound.q) - values).max()), 0.0) / worst.leak + bound.noise
        paid = largest(under(policy, sizes))
    size = size_of(values, under(policy, worst.rewards), worst.start, 1 / worst.leak)
    cancelled = 2 * rounding(worst, max(paid - 2 * bound.top, 0.0))
    return _Proof(bound, policy, above + bound.below(policy) + cancelled, size, cancelled)


def _iterate(nature: Nature, policy: Array | None, values: Array, tolerance: float) -> Array:
    """Return the game's values, to a relative tolerance or to rounding."""
    aim, least, noisy_rounds = np.inf, _least_error(nature), 0
    for _ in range(MAX_ITERATIONS):
        model = nature.model(nature.weights(values))
        bound, _, error, size, cancelled = _proof(model, values, policy)
        if error <= (allowed := tolerance * size / 2 + least):
            break
        tick("worst-case values", error)
        was_exact, noise = not aim, bound.noise + cancelled
        # Rough responses can cycle, so each is closer than the last.
        aim = min(aim / 2, max(FORCING * min(error, size), allowed / 10))
        if (is_noisy := error <= NOISY * noise) or aim <= noise:
            aim, noisy_rounds = 0.0, noisy_rounds + is_noisy
        previous, values = values, _respond(model, policy, values, 0.0, max(aim, least / 10))
        # From one exact response to the next, the values fall until they are the game's.
        fall = (previous - values - rounding(model, np.abs(values))).max() if was_exact else np.inf
        if fall <= model.leak * allowed or noisy_rounds > MAX_NOISY_ROUNDS:
            break
    return values


def _least_error(nature: Nature) -> float:
    """Return an error too small to matter, since nature can bring every value down to 0."""
    sizes = np.abs(nature.mdp.rewards if nature.outcome_rewards is None else nature.paid)
    return rounding(nature.mdp, FAINT * sizes.min(where=sizes > 0, initial=largest(sizes)))


def _respond(
    model: MDP, policy: Array | None, guess: Array | None, relative: float, absolute: float
) -> Array:
    """Return the values in one model, of the given policy or else of the best."""
    if policy is None:
        rewards = model.restrict(model.rewards)
        return optimise(model, rewards, relative=relative, absolute=absolute, guess=guess).values
    if guess is not None:
        relative += absolute / (largest(guess) or np.inf)
    return chain_of(model, policy).values(under(policy, model.rewards), guess, relative)


def _shortfall(nature: Nature, values: Array, policy: Array, size: float) -> float:
    """Bound how far a policy's worst case may lie below `values` at the start.

    An outlying value's rounding hardly reaches the start. What does is the worst case of the
    advantages r + γ·V(s′) − V(s), which is a game with far smaller values.
    """
    mdp, (firsts, successors, _) = nature.mdp, nature.options
    pairs = np.repeat(nature.pairs, np.diff(firsts))
    paid = mdp.rewards.ravel()[pairs] if nature.outcome_rewards is None else nature.outcome_rewards
    terms = np.stack([paid, mdp.discount * values[successors], -values[pairs // mdp.n_actions]])
    doubts = (4 + np.bincount(pairs)[pairs]) * EPSILON * np.abs(terms).sum(axis=0)
    # The last term gives the game a size, below which its solver need not go.
    game = replace(nature, outcome_rewards=terms.sum(axis=0) - doubts - digits(mdp) * size)
    lacking = _iterate(game, policy, np.zeros(mdp.n_states), FORCING)
    rest = _proof(game.model(game.weights(lacking)), lacking, policy)
    own = rounding(mdp, float(mdp.start @ np.abs(values)))
    return max(rest.error - rest.bound.at_start, 0.0) + own
