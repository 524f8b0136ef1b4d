"""A policy in any form as a player of episodes: from observations to the environment's actions."""

from collections.abc import Callable
from numbers import Integral
from typing import Any

import gymnasium
import numpy as np
from scipy import sparse

from dualcat.domains.environment import TabularEnv
from dualcat.errors import ModelError
from dualcat.evaluation.memory.controller import Controller, as_controller
from dualcat.io.simulators.stepping import values_of
from dualcat.model.labels import TERMINAL, label_of
from dualcat.model.mdp import MDP
from dualcat.model.policies import held_policy
from dualcat.model.validation import SUM_TOLERANCE

Act = Callable[[Any, float | None], Any]
"""One episode. It takes an observation and the reward before it, which is None at the start."""
Player = Callable[[np.random.Generator], Act]


def as_player(env: gymnasium.Env, policy: Any, mdp: MDP | None) -> tuple[Player, int | None]:
    """Return what starts an episode of a policy, and the steps that it covers if they are few."""
    if callable(held := held_policy(policy)):
        return lambda rng: lambda seen, _: _chosen(held(seen), env.action_space, rng), None
    mdp = _model(env, policy) if mdp is None else mdp
    controller = as_controller(mdp, held)
    offered = values_of(env.action_space, "action")
    is_by_index = isinstance(core := env.unwrapped, TabularEnv) and core.mdp.labels == mdp.labels
    states, actions = (range(n) for n in mdp.shape) if is_by_index else mdp.labels
    if strays := [action for action in actions if action not in offered]:
        raise ModelError(
            f"the policy's model has the action {strays[0]!r}, unlike {env.spec or env}"
        )
    if isinstance(space := env.observation_space, gymnasium.spaces.Discrete):
        shown = values_of(space, "observation")
        # One state more than the environment has may be the model's end of the episode.
        if len(extra := [s for s in states if isinstance(s, Integral) and s not in shown]) > 1:
            raise ModelError(
                f"the policy's model has the state {extra[0]!r}, which is no observation of "
                f"{space}; pass the environment that it is a model of"
            )
    places = {state: place for place, state in enumerate(states)}

    def player(rng: np.random.Generator) -> Act:
        agent = controller.agent(rng)

        def act(observation: Any, reward: float | None) -> Any:
            if (state := places.get(label_of(observation))) is None:
                raise ModelError(
                    f"the observation {observation!r} is no state of the policy's model; if that "
                    "came from from_simulator, explore for longer"
                )
            return actions[agent(state, reward)]

        return act

    return player, len(controller.steps) if controller.then is None else None


def _model(env: gymnasium.Env, policy: Any) -> MDP:
    """Return the model that a result or the environment knows, or else one with the same labels."""
    for holder in (policy, getattr(policy, "library", None), env.unwrapped):
        if isinstance(mdp := getattr(holder, "mdp", None), MDP):
            return mdp
    if not isinstance(env.observation_space, gymnasium.spaces.Discrete):
        raise ModelError(
            f"a table does not say which of its rows is which observation of "
            f"{env.observation_space}; pass its model as mdp=, or pass a function or a solution"
        )
    states = (*values_of(env.observation_space, "observation"), TERMINAL)
    if isinstance(policy, Controller) and policy.shape[0] == len(states) - 1:
        states = states[:-1]
    actions = values_of(env.action_space, "action")
    staying = sparse.eye_array(len(states), format="csr")[
        np.arange(len(states)).repeat(len(actions))
    ]
    return MDP(staying, np.zeros(len(states)), 0.0, states=states, actions=actions)


def _chosen(answer: Any, space: Any, rng: np.random.Generator) -> Any:
    """Return a function's action, which is drawn if it gave probabilities."""
    if not isinstance(space, gymnasium.spaces.Discrete):
        return answer
    actions, given = values_of(space, "action"), np.asarray(answer)
    if given.dtype.kind in "biuf":
        if given.ndim == 0 and given.item() in actions:
            return int(given)
        is_row = given.shape == (len(actions),) and given.min() >= 0
        if is_row and abs(given.sum() - 1) <= SUM_TOLERANCE:
            return actions[rng.choice(len(actions), p=given / given.sum(dtype=float))]
    raise ModelError(
        f"the policy returned {answer!r}, which is neither an action of {space} nor "
        f"{len(actions)} probabilities"
    )
