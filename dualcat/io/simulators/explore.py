"""The model of an environment that has no table, from trying its actions."""

import warnings
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass
from itertools import compress
from typing import Any

import gymnasium
import numpy as np

from dualcat.arguments import as_count, as_share
from dualcat.errors import ModelError
from dualcat.io.logs.evidence import Evidence, Samples, Setting, ends_apart
from dualcat.io.logs.log import Log, model_of
from dualcat.io.simulators.explorer import Explorer
from dualcat.io.simulators.stepping import opened, values_of
from dualcat.model.labels import Labels

RESETS_PER_SAMPLE = 100
"""A random start is one distribution over many states, so it gets more samples than a pair."""
GROWTH = 4


@dataclass(frozen=True, eq=False, repr=False)
class Exploration(Log):
    """The `Log` of `from_simulator`, which also says what the exploration missed.

    Attributes:
        steps: The steps and resets that it took.
        is_capped: Whether `max_steps` stopped it early.
        undersampled: The `(state, action)` labels of the pairs with fewer tries than `samples`.
        unseen: The observations of a `Discrete` space that never came. They are states of the
            model, so that its indices are the environment's, but nothing leads to them.

    Examples:
        >>> import gymnasium
        >>> env = gymnasium.make("FrozenLake-v1", desc=["SFG"], is_slippery=False)
        >>> dc.from_simulator(env, discount=0.9, samples=1).is_capped
        False
    """

    steps: int
    is_capped: bool
    undersampled: tuple[tuple[Hashable, Hashable], ...]
    unseen: tuple[Hashable, ...]

    def summary(self) -> dict[str, object]:
        """Return the model's sizes, and how much was missed."""
        missed = {"undersampled": len(self.undersampled), "unseen": len(self.unseen)}
        return {**super().summary(), **missed, "capped": self.is_capped}


def from_simulator(
    env: Any,
    discount: float,
    samples: int = 100,
    seed: int = 0,
    *,
    max_steps: int = 1_000_000,
    max_states: int = 100_000,
) -> Exploration:
    """Estimate the model of a Gymnasium environment by trying every action in every state it finds.

    Only `reset` and `step` are used. An observation must be the whole state, and becomes its label:
    a number, or a tuple for an array. A time limit is no part of the model. It warns if any pair
    gets fewer tries than were asked for.

    Args:
        env: An environment or a registered id, with `Discrete` actions.
        discount: γ.
        samples: The least number of tries of each pair; 1 is exact if nothing is random. A chance p
            then has a standard error of at most √(p(1 − p)/samples).
        seed: Fixes the environment's draws.
        max_steps: The cap on steps and resets together, at which the model so far is returned.
        max_states: An environment with more observations is refused.

    Returns:
        A `Log`. If the reward is a vector, `features()` holds it, and `mdp` pays its sum.

    Examples:
        >>> import gymnasium
        >>> env = gymnasium.make("FrozenLake-v1", desc=["SFG"], is_slippery=False)
        >>> round(dc.solve(dc.from_simulator(env, discount=0.9, samples=1).mdp).objective, 3)
        0.9
    """
    discount, samples = as_share(discount, "discount"), as_count(samples, "samples")
    caps = as_count(max_steps, "max_steps", 10), as_count(max_states, "max_states")
    with opened(env) as world:
        actions, space = values_of(world.action_space, "action"), world.observation_space
        walk = Explorer(world, actions, as_count(seed, "seed", 0), *caps)
        walk.sample_starts(max(RESETS_PER_SAMPLE, samples))
        if len(walk.starts) > 1:
            walk.sample_starts(RESETS_PER_SAMPLE * samples)
        # Raising the quota by stages spreads the steps evenly, wherever the cap falls.
        for stage in range(samples.bit_length()):
            if GROWTH**stage < samples:
                walk.try_each(GROWTH**stage)
        walk.try_each(samples)
    log = _exploration(
        walk, _states(walk, space, max_states), actions, discount, samples, max_steps
    )
    if log.undersampled:
        cause = f"max_steps = {max_steps:,} ran out" if log.is_capped else "they are hard to reach"
        warnings.warn(
            f"{len(log.undersampled):,} pair(s) have fewer than {samples:,} tries, since {cause}; "
            "see .undersampled, .untried and .dead_ends",
            stacklevel=2,
        )
    return log


def _states(walk: Explorer, space: Any, most: int) -> Labels:
    """Return the labels in an order that does not depend on the walk, where they have one."""
    labels: set[Any] = set(walk.places)
    if isinstance(space, gymnasium.spaces.Discrete) and space.n <= most:
        labels.update(values_of(space, "observation"))
    with suppress(TypeError):
        return sorted(labels)
    return list(walk.places)


def _exploration(
    walk: Explorer, states: Labels, actions: range, discount: float, samples: int, max_steps: int
) -> Exploration:
    place_of = {label: place for place, label in enumerate(states)}
    places, met = np.array([place_of[label] for label in walk.places]), list(walk.places)
    *columns, paid = zip(*walk.outcomes, strict=True)
    if len(set(map(len, paid))) > 1:
        raise ModelError("the environment's reward must have the same length on every step")
    origins, chosen, successors, ended = map(np.array, columns)
    origins, successors, rewards = places[origins], places[successors], np.array(paid)
    is_unseen = np.bincount(places, minlength=len(states)) == 0
    unseen = tuple(compress(states, is_unseen))
    goes_on = np.isin(np.arange(len(states)), places[list(walk.tries)])
    states, successors = ends_apart(states, goes_on, successors, ended, "the environment")
    starts = np.bincount(places[list(walk.starts)], list(walk.starts.values()), len(states))
    sizes = np.array(list(walk.outcomes.values()))
    pairs = origins * len(actions) + chosen
    order = pairs.argsort(kind="stable")
    seen = Samples(*(column[order] for column in (pairs, successors, rewards, ended, sizes)))
    # Each entry of a vector reward is at its least where nothing is known.
    least, most = rewards.min(axis=0, initial=0).sum(), rewards.sum(axis=1).max(initial=0)
    setting = Setting((states, actions), discount, (float(least), float(most)))
    evidence = Evidence(setting, seen, starts / starts.sum(), int(starts.sum()))
    short = [(s, a) for s, row in walk.tries.items() for a, n in enumerate(row) if n < samples]
    return Exploration(
        model_of(evidence),
        0,
        evidence,
        None,
        steps=walk.steps,
        is_capped=bool(short) and walk.steps >= max_steps,
        undersampled=tuple((met[state], actions[action]) for state, action in short),
        unseen=unseen,
    )
