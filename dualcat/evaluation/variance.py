"""The variance of a policy's discounted return."""

import itertools
from typing import Any

import numpy as np

from dualcat.arrays import Array, frozen
from dualcat.evaluation.chain.discounted import Chain
from dualcat.evaluation.evaluate import chain_of
from dualcat.evaluation.memory.controller import as_controller
from dualcat.evaluation.memory.run import Run
from dualcat.model.mdp import MDP, paid_on_outcomes
from dualcat.model.tables import as_policy, one_hot, under


def return_variance(mdp: MDP, policy: Any) -> Array:
    """Return the variance of the discounted return from each state, `(S,)`.

    Args:
        mdp: The model.
        policy: In any form that `evaluate` takes.

    Examples:
        >>> bet = dc.MDP([[[0.5, 0.5]], [[0, 1]]], [[[0, 2]], [[0, 0]]], discount=0, start=[1, 0])
        >>> dc.return_variance(bet, [0, 0]).round(3)
        array([1., 0.])
    """
    controller = as_controller(mdp, policy)
    if pursuit := (run := Run(mdp, controller)).pursuit:
        return frozen(pursuit.moments()[0][:, 1])
    model, fresh = run.model, controller.memory.from_start
    dynamics, paid = model.dynamics, paid_on_outcomes(model)
    values = variances = np.zeros(model.n_states)
    if controller.then is not None:
        then = one_hot(controller.then, mdp.n_actions)
        values = chain_of(model, then).values(under(then, model.rewards))
        variances = _variances(model, then, values)[0]
    # The law of total variance carries it back through the clock, and over the first draw.
    for table in controller.steps[::-1]:
        returns = paid + mdp.discount * values[dynamics.successors]
        values = under(table, dynamics.mean(returns))
        later = mdp.discount**2 * variances[dynamics.successors]
        variances = under(table, dynamics.mean((returns - values[dynamics.origins]) ** 2 + later))
    return fresh(variances + (values - np.tile(fresh(values), controller.memory.size)) ** 2)


def action_variance(mdp: MDP, policy: Any, values: Array | None = None) -> Array:
    """Return σ²(s, a), the variance of the return from each pair, `(S, A)`; 0 where forbidden.

    Args:
        mdp: The model.
        policy: `(S, A)` probabilities or `(S,)` action indices, followed after the first step.
        values: The policy's values, if they are already known.
    """
    return _variances(mdp, as_policy(mdp, policy), values)[1]


def covariances(mdp: MDP, policy: Array, paid: Array, values: Array) -> tuple[Array, Array]:
    """Return the covariances of K returns from each state `(S, K, K)` and pair `(S, A, K, K)`.

    Each is a value at the discount γ², of the reward E ξξᵀ with ξ the temporal difference.

    Args:
        mdp: The model, whose own rewards play no part.
        policy: Validated `(S, A)` probabilities.
        paid: What each outcome adds to each return, `(K, outcomes)`.
        values: The expected returns from each state, `(K, S)`.
    """
    dynamics, squared, count = mdp.dynamics, mdp.discount**2, len(paid)
    targets = paid + mdp.discount * values[:, dynamics.successors]
    q = np.array([dynamics.mean(target) for target in targets])
    surprises = targets - q.reshape(count, -1)[:, dynamics.pairs]
    advantages = q - np.einsum("sa,ksa->ks", policy, q)[:, :, None]
    chain = Chain(mdp.with_discount(squared), policy)
    of_states = np.empty((mdp.n_states, count, count))
    of_pairs = np.empty((*mdp.shape, count, count))
    for k, m in itertools.combinations_with_replacement(range(count), 2):
        first_step = dynamics.mean(surprises[k] * surprises[m])
        later = chain.values(under(policy, first_step + advantages[k] * advantages[m]))
        later = np.maximum(later, 0.0) if k == m else later
        of_states[:, k, m] = of_states[:, m, k] = later
        whole = first_step + squared * dynamics.mean(later[dynamics.successors])
        of_pairs[..., k, m] = of_pairs[..., m, k] = whole * mdp.allowed
    return of_states, of_pairs


def _variances(mdp: MDP, policy: Array, values: Array | None) -> tuple[Array, Array]:
    if values is None:
        values = chain_of(mdp, policy).values(under(policy, mdp.rewards))
    paid = paid_on_outcomes(mdp)
    of_states, of_pairs = covariances(mdp, policy, paid[None], values[None])
    return frozen(of_states[:, 0, 0]), frozen(of_pairs[..., 0, 0])
