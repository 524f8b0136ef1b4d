"""Telling the cycles that earn from those that lose, and from those that do neither."""

from functools import partial

import numpy as np

from dualcat.arrays import Array, largest
from dualcat.errors import ModelError, SolverError
from dualcat.evaluation.accuracy import digits
from dualcat.evaluation.chain.total import BALANCED
from dualcat.model.graph import first_pairs
from dualcat.model.mdp import MDP
from dualcat.model.tables import one_hot
from dualcat.solvers.criteria.undiscounted.components import Blocks, Components
from dualcat.solvers.criteria.undiscounted.gains import best_gains
from dualcat.solvers.criteria.undiscounted.stiff import Effort, StiffPart, stiff_gain

FEW_OUTCOMES = 1_000
"""Cycles that seem to cancel are always checked in decimals if they have no more outcomes."""
SLIGHT = 1e-8
"""The share of the rewards by which a pair may be out of balance, since rounding adds up."""


class UnboundedError(ModelError):
    """Some cycle earns reward. `states` is the mask of the end components that hold such."""

    states: Array


def find_havens(
    mdp: MDP, blocks: Blocks, rewards: Array, permitted: Array
) -> tuple[Components, Array, Array]:
    """Return the end components that earn nothing, their potential h, and r + P·h − h.

    The last is exactly 0 on the components' own pairs.
    """
    dynamics, flat = mdp.dynamics, np.zeros(mdp.n_states)
    havens = Components(dynamics, permitted & (rewards >= 0), blocks)
    if (earning := havens.pairs & (rewards > 0)).any():
        raise _unbounded(mdp, earning, havens.touching(np.asarray(earning.any(axis=1))))
    if not (rewards > 0).any() or not (rewards < 0).any():
        return havens, flat, rewards
    origins, candidates = dynamics.origins, Components(dynamics, permitted, blocks)
    # Each pass drops the pairs that lose, and so judges the rest on their own, finer, scale.
    while (mixed := candidates.touching((candidates.pairs * rewards).max(axis=1) > 0)).any():
        gains = best_gains(dynamics, rewards * mixed[:, None], candidates)
        slack, potential = BALANCED * gains.scale, gains.potential
        if (earns := gains.lower > slack).any():
            taken = (one_hot(gains.actions, mdp.n_actions) > 0) & earns[:, None]
            raise _unbounded(mdp, Components(dynamics, taken).pairs * rewards, earns)
        if (unsure := gains.upper > 2 * slack).any():
            state = mdp.states[int(unsure.argmax())]
            raise SolverError(
                f"could not tell whether a cycle through state {state!r} earns reward; "
                "use a discount, or finite_horizon_program"
            )
        shaped = rewards + dynamics.mean(potential[dynamics.successors] - potential[origins])
        level = candidates.pairs & (shaped >= -2 * slack[:, None])
        if np.array_equal(level, candidates.pairs):
            sizes, errors = (
                candidates.highest(np.abs(x * level).max(axis=1)) for x in (rewards, shaped)
            )
            if dynamics.counts[(level & mixed[:, None]).ravel()].sum() > FEW_OUTCOMES:
                mixed &= errors + digits(mdp) * gains.scale > SLIGHT * sizes
            loses, taken = _check_in_decimals(mdp, rewards, candidates, mixed, gains.actions)
            if taken.any():
                earns = np.asarray(taken.any(axis=1))
                raise _unbounded(mdp, Components(dynamics, taken).pairs * rewards, earns)
            level &= ~loses
        if np.array_equal(level, candidates.pairs):
            return candidates, potential, np.where(level, 0.0, shaped)
        candidates = Components(dynamics, level)
    return havens, flat, rewards


def _check_in_decimals(
    mdp: MDP, rewards: Array, components: Components, states: Array, actions: Array
) -> tuple[Array, Array]:
    """Return the mask of the pairs that lose in the components of `states`, and that of earners.

    In doubles, the rounding of a huge potential hides a gain, and so does a long wait between
    rewards. `actions` is a policy that stays in the components.
    """
    first, effort = first_pairs(mdp.dynamics), Effort()
    loses, earns = np.zeros(mdp.shape, dtype=bool), np.zeros(mdp.shape, dtype=bool)
    for label in np.unique(components.labels[states]):
        members = np.flatnonzero(components.labels == label)
        part = StiffPart(first, mdp.dynamics.rows, members, components.pairs.ravel())
        paid = rewards.ravel()[part.choices]
        policy = np.searchsorted(part.choices, first[members] + actions[members])
        gain_of = partial(stiff_gain, part, effort=effort, needs_sign=True)
        policy, bias, low, high, shaped = gain_of(paid, policy)
        # A gain counts only if it is still there when every reward is moved a little against it.
        margin = BALANCED * np.abs(paid)
        if low > 0 and gain_of(paid - margin, policy)[2] > 0:
            earns.ravel()[part.choices[policy]] = True
        elif high < 0 and gain_of(paid + margin, policy)[3] < 0:
            loses.ravel()[part.choices] = True
        else:
            is_move = part.successors != part.origins
            moving = part.total(part.chances * is_move)
            slack = SLIGHT * (np.abs(paid) + largest(paid) * moving) + 2 * max(high, -low)
            loses.ravel()[part.choices] = is_losing = shaped < -slack
            # What counts as nothing in one step adds up over the wait for a very rare move.
            shares = part.chances / np.repeat(moving + (moving == 0), np.diff(part.offsets))
            has_rare_move = (is_move & (shares > 0) & (shares < BALANCED)).any()
            is_slow = (low > 0 or high < 0) and SLIGHT * largest(bias) > largest(paid)
            if (has_rare_move or is_slow) and not is_losing.any():
                raise SolverError(
                    f"the rewards on a cycle through state {mdp.states[members[0]]!r} nearly "
                    "cancel, and it mixes so slowly that their last digits decide the total; use "
                    "a discount, or finite_horizon_program"
                )
    return loses, earns


def _unbounded(mdp: MDP, earnings: Array, states: Array) -> UnboundedError:
    pair = int(earnings.argmax())
    error = UnboundedError(
        f"the total reward is unbounded: a policy can earn for ever on a cycle through "
        f"{mdp.name_pair(pair)}; use average_reward_program, finite_horizon_program or a discount"
    )
    error.states = states
    return error
