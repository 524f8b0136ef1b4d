"""What running and exploring an environment share: opening it, and reading what it returns."""

import math
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import gymnasium

from dualcat.arguments import as_floats
from dualcat.errors import ModelError
from dualcat.io.gymnasium import made


@contextmanager
def opened(env: Any) -> Iterator[gymnasium.Env]:
    """Yield an environment, or make one from its id and close it afterwards."""
    if isinstance(env, str):
        # Gymnasium's checker would warn of a vector reward.
        with closing(made(env, {"disable_env_checker": True})) as own:
            yield own
    elif isinstance(env, gymnasium.Env):
        yield env
    else:
        raise ModelError(
            f"env must be one Gymnasium environment or its id, not {type(env).__name__}; "
            "dualcat.domains.TabularEnv(mdp) makes one from a model"
        )


def reward_parts(reward: Any) -> tuple[float, ...]:
    """Return a step's reward, a number or a vector, as finite numbers."""
    is_plain = isinstance(reward, int | float)
    parts = (float(reward),) if is_plain else tuple(as_floats(reward, "a reward").ravel().tolist())
    if not parts or not all(map(math.isfinite, parts)):
        raise ModelError(f"the environment paid {reward!r}, but a reward must be finite")
    return parts


def values_of(space: Any, name: str) -> range:
    """Return the whole numbers in a `Discrete` space."""
    if not isinstance(space, gymnasium.spaces.Discrete):
        raise ModelError(f"the {name} space must be Discrete, not {space}")
    return range(int(space.start), int(space.start + space.n))
