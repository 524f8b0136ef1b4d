"""The best average reward within each end component."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from dualcat.arrays import EPSILON, Array, frozen
from dualcat.errors import SolverError
from dualcat.evaluation.chain.resolvent import Resolvent
from dualcat.kernels.undiscounted import best_advantages
from dualcat.model.dynamics import Dynamics
from dualcat.model.graph import first_pairs
from dualcat.model.tables import one_hot, under
from dualcat.progress import tick
from dualcat.solvers.criteria.undiscounted.components import Components, graph
from dualcat.solvers.criteria.undiscounted.stiff import LOOSEST, Effort, StiffPart, stiff_gain

MAX_ROUNDS = 300
SWEEPS = 25
DAMPING = 0.8
"""A full step would circle for ever on a periodic chain."""


@dataclass(frozen=True, eq=False)
class Gains:
    """Bounds on each state's best gain within its component; 0 outside the components.

    For any h, no policy gains more than max(T·h − h) over a component, and the greedy one gains at
    least the minimum.

    Attributes:
        actions: The greedy policy, which stays in each component and gains at least `lower`.
        potential: The h of the proof.
        scale: The size of the terms in that proof, by which its rounding goes.
    """

    lower: Array
    upper: Array
    actions: Array
    potential: Array
    scale: Array

    @property
    def middle(self) -> Array:
        """The best estimate of the gain."""
        return (self.lower + self.upper) / 2


def best_gains(
    dynamics: Dynamics,
    rewards: Array,
    components: Components,
    relative: float = 0.0,
    absolute: Array | float = 0.0,
) -> Gains:
    """Enclose each component's gain to a `relative` or an `absolute` error, or to rounding.

    Sweeps of relative value iteration serve while they converge quickly. Otherwise a step of policy
    iteration follows, with a slight discount: a policy on the way may have several recurrent
    classes, or take 10¹⁰⁰ steps to cross between two wells. The discount pulls toward an anchor,
    which moves only once its policy has settled or the bounds have narrowed. Moving it at every
    step could diverge.
    """
    rewards = frozen(np.where(components.pairs, rewards, -np.inf))
    inside, digits = components.states, (4 + dynamics.widest) * EPSILON

    def bounds(potential: Array) -> tuple[Gains, Array, float]:
        best, actions = best_advantages(dynamics.rows, rewards, frozen(potential))
        best[~inside] = 0.0
        scale = components.highest(np.abs(under(actions, rewards)) + 2 * np.abs(potential))
        lower, upper = -components.highest(-best), components.highest(best)
        excess = upper - lower - 2 * digits * scale - relative * np.abs(upper) - absolute
        gains = Gains(lower - digits * scale, upper + digits * scale, actions, potential, scale)
        return gains, best, float(excess.max())

    gains, rises, error = bounds(np.zeros(dynamics.n_states))
    leak, evaluated_last = 1e-2, np.empty(0)
    anchor, least, level = gains.potential, error, gains.upper
    # News of a better well may have to cross every state, and a round carries it only so far.
    for _ in range(MAX_ROUNDS + dynamics.n_states // SWEEPS):
        if error <= 0:
            break
        tick("gains", error)
        potential, before, level = gains.potential, error, np.minimum(level, gains.upper)
        for _ in range(SWEEPS):
            best = best_advantages(dynamics.rows, rewards, frozen(potential))[0]
            pull = leak * (anchor - potential)
            potential = potential + DAMPING * np.where(inside, best - level + pull, 0.0)
        gains, rises, error = bounds(potential - components.highest(potential))
        if error > before / 4:
            if np.array_equal(gains.actions, evaluated_last):
                leak, anchor = max(leak / 30, 1e-14), gains.potential
            elif leak > 1e-8:
                # The first policies have many wells, and a larger leak keeps them quick to solve.
                leak /= 10
            evaluated_last, pull = gains.actions, leak * (anchor - gains.potential)
            step = graph(dynamics, one_hot(gains.actions, dynamics.n_actions) * components.pairs)
            potential = gains.potential + Resolvent(step, leak)(rises - level + pull)
            gains, rises, error = bounds(potential - components.highest(potential))
        if error < least:
            anchor, least = gains.potential, error
    return gains


def sharpened(dynamics: Dynamics, rewards: Array, components: Components, rough: Gains) -> Gains:
    """Solve again for what `rough` leaves, whose digits no offset or outlying reward takes up.

    Adding P·h − h to the rewards changes no gain. It is rounded most where h is huge, which a good
    policy seldom visits, so the estimate sharpens though the bounds cannot.
    """
    h, level = rough.potential, rough.middle
    shaped = rewards - level[:, None] + dynamics.mean(h[dynamics.successors] - h[dynamics.origins])
    # Cycles that tie now differ by their rounding, which is slow to resolve and gains nothing.
    sizes = np.where(components.pairs & (rewards != 0), np.abs(rewards), np.inf).min(axis=1)
    digits, least = (4 + dynamics.widest) * EPSILON, -components.highest(-sizes)
    rest = best_gains(dynamics, shaped, components, 0.0, digits * (np.abs(level) + least))
    doubt = digits * rough.scale
    lower, upper = level + rest.lower - doubt, level + rest.upper + doubt
    return Gains(lower, upper, rest.actions, h + rest.potential, rough.scale)


def with_more_digits(
    dynamics: Dynamics, rewards: Array, components: Components, rough: Gains
) -> Gains:
    """Solve again each stiff component, in which the rounding of the bias hides the gain."""
    sizes = components.highest(np.abs(under(rough.actions, rewards)))
    allowed = LOOSEST * np.abs(rough.middle) + 1e-12 * sizes
    is_loose = components.states & ~(rough.upper - rough.lower <= allowed)
    if not is_loose.any():
        return rough
    lower, upper = rough.lower.copy(), rough.upper.copy()
    actions, potential, effort = rough.actions.copy(), rough.potential.copy(), Effort()
    first, kept = first_pairs(dynamics), components.pairs.ravel()
    # If the work runs out, the bounds stand as they are, and the certificate judges them.
    with suppress(SolverError):
        for label in np.unique(components.labels[is_loose]):
            states = np.flatnonzero(components.labels == label)
            part = StiffPart(first, dynamics.rows, states, kept)
            policy = np.searchsorted(part.choices, first[states] + actions[states])
            policy, potential[states], lower[states], upper[states], _ = stiff_gain(
                part, rewards.ravel()[part.choices], policy, effort
            )
            actions[states] = part.choices[policy] - first[states]
    return Gains(lower, upper, actions, potential, rough.scale)
