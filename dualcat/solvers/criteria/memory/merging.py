"""From a mixture of controllers to a policy with less memory and the same visits."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from dualcat.arrays import Array, frozen
from dualcat.errors import SolverError
from dualcat.evaluation.memory.controller import Controller, probabilities
from dualcat.evaluation.memory.run import Run
from dualcat.model.graph import reachable_states
from dualcat.model.mdp import MDP
from dualcat.model.tables import policy_of
from dualcat.solvers.criteria.memory.criterion import WithMemory


def merged(
    criterion: WithMemory, controllers: list[Controller], shares: Array
) -> Iterator[Array | Controller]:
    """Yield policies that may do as well as a mixture of `controllers`, the simplest first.

    The mixture itself comes last, and always does. But it meets an average limit only across
    episodes, and any one of them may break that limit for ever.
    """
    mixture, mdp = Controller.drawn_from(controllers, shares), criterion.mdp
    if criterion.base.horizon:
        if not criterion.fines.any() or all(_is_final(mdp, c.danger) for c in criterion.chances):
            yield _step_by_step(criterion, controllers, shares)
    elif mixture.memory.size > 1 and not (len(mixture.steps) and criterion.is_discounted):
        with suppress(SolverError):
            yield from _stationary(criterion, mixture)
    yield mixture


def _is_final(mdp: MDP, danger: Array) -> bool:
    """Return whether a danger is never left, so that the state itself shows the flag."""
    return (
        danger.ndim == 1
        and not (reachable_states(mdp.dynamics, mdp.allowed, danger) > danger).any()
    )


def _step_by_step(criterion: WithMemory, controllers: list[Controller], shares: Array) -> Array:
    """Return the `(T, S, A)` policy of each step's mixed visits."""
    mdp, main = criterion.mdp, controllers[int(shares.argmax())]
    if main.memory.size == len(controllers) == 1:
        return main.steps
    visits = np.zeros(criterion.shape)
    for controller, share in zip(controllers, shares, strict=True):
        Run(mdp, controller, criterion.model).add_each_step(share, visits)
    # This is `policy_of` in place, since the table is by far the largest thing in the solve.
    totals = visits @ np.ones(mdp.n_actions)
    steps, states = np.nonzero(totals == 0)
    visits[steps, states, main.steps[steps, states]] = totals[steps, states] = 1.0
    visits /= totals[..., None]
    return frozen(visits)


def _stationary(criterion: WithMemory, mixture: Controller) -> Iterator[Array | Controller]:
    """Yield the policies of the mixed flow after the clock: without the flags, and with them."""
    run, mdp, then = Run(criterion.mdp, mixture), criterion.mdp, mixture.at(len(mixture.steps))
    model = run.from_mass(run.forward(np.ones(run.clock))[1])
    table = probabilities(then, mdp.n_actions)
    reached = reachable_states(model.dynamics, table > 0, model.start > 0)[:, None]
    # Where the flow vanishes, follow the components that can be there, and else the likeliest.
    weighted = (
        table * np.repeat(mixture.memory.shares, len(table) // len(mixture.memory.shares))[:, None]
    )

    def read(flows: list[Array], n_states: int) -> Array:
        policy = np.zeros((n_states, mdp.n_actions))
        for flow in (weighted, *(flow * reached for flow in (weighted, *flows[::-1]))):
            policy = policy_of(flow.reshape(-1, *policy.shape).sum(axis=0), policy)
        return policy

    for flows in criterion.tail.flows(model, then):
        if not run.clock:
            yield read(flows, mdp.n_states)
        if criterion.chances and len(mixture.memory.shares) > 1:
            flagged = read(flows, criterion.model.n_states)
            if run.clock:
                yield replace(
                    mixture, then=frozen(np.tile(flagged, (len(mixture.memory.shares), 1)))
                )
            else:
                yield Controller.stationary(mdp.shape, criterion.memory, flagged)
