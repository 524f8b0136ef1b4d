"""A policy's returns in the real environment."""

from __future__ import annotations

import math
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import gymnasium
import numpy as np

from dualcat.arguments import as_count, as_share
from dualcat.arrays import Array, frozen
from dualcat.display import Displayable
from dualcat.errors import ModelError
from dualcat.evaluation.intervals import interval
from dualcat.io.simulators.players import Act, as_player
from dualcat.io.simulators.recording import Recorder, log_path
from dualcat.io.simulators.stepping import opened, reward_parts
from dualcat.model.mdp import MDP
from dualcat.progress import progress_bar

if TYPE_CHECKING:
    import pandas as pd

NEGLIGIBLE = 1e-9
"""By default, an episode is cut once the discount has shrunk its rewards to this."""
LONGEST = 100_000
NOTICEABLE = 1e-4
"""Cutting off more than this share of the discounted time, unasked, is refused."""


@dataclass(frozen=True, eq=False, repr=False)
class Simulation(Displayable):
    """N episodes in an environment.

    Attributes:
        returns: Each episode's discounted return, `(N,)`. A vector reward counts as its sum.
        lengths: Each episode's number of steps, `(N,)`.
        was_cut: Whether each episode was cut off before its end, `(N,)`.
        mean: The mean return.
        low: The lower end of Student's 95% interval for it; NaN for one episode.
        high: The upper end.
        log: If it was asked for, a row for each step, as `from_log` reads them.

    Examples:
        >>> import gymnasium
        >>> env = gymnasium.make("FrozenLake-v1", desc=["SFG"], is_slippery=False)
        >>> run = dc.simulate(env, dc.solve(dc.from_gymnasium(env, 0.9)), episodes=3, discount=0.9)
        >>> print(run.lengths, run.truncated)
        [2 2 2] 0
    """

    returns: Array
    lengths: Array
    was_cut: Array
    mean: float
    low: float
    high: float
    log: pd.DataFrame | None = None

    @property
    def truncated(self) -> int:
        """The number of episodes that were cut off."""
        return int(self.was_cut.sum())

    def summary(self) -> dict[str, object]:
        """Return the number of episodes, the mean with its interval, and how many were cut."""
        figures = {name: getattr(self, name) for name in ("mean", "low", "high", "truncated")}
        return {"episodes": len(self.returns), **figures}

    def to_frame(self, rows: int | None = None) -> pd.DataFrame:
        """Return a row for each episode."""
        import pandas as pd

        columns = {"return": self.returns, "length": self.lengths, "truncated": self.was_cut}
        return pd.DataFrame(columns).rename_axis("episode")[:rows]


def simulate(
    env: Any,
    policy: Any,
    episodes: int,
    discount: float,
    seed: int = 0,
    *,
    mdp: MDP | None = None,
    max_steps: int | None = None,
    log: bool | str | os.PathLike[str] = False,
) -> Simulation:
    """Run a policy in a Gymnasium environment, and return the episodes' discounted returns.

    The mean estimates the return in a model, which has no time limit. So Gymnasium's `TimeLimit` is
    lifted for the run, and if anything else cuts episodes short unasked, a `ModelError` says so.

    Args:
        env: An environment or a registered id.
        policy: A table, a time-dependent table, a `Controller`, or a result with a `.policy`. Or a
            function, which is given each observation as the environment returns it, and returns an
            action or `(A,)` probabilities; then the spaces may be any.
        episodes: How many. A longer run begins with a shorter one's episodes.
        discount: γ, in [0, 1].
        seed: Fixes the environment's draws and a table's. With one seed, every policy meets the
            same starts.
        mdp: The model whose labels say which row of a table is which observation. A result knows
            its own, and `Discrete` observations need none.
        max_steps: Cuts an episode, as a policy's horizon also does. By default it is where γᵗ
            falls below 1e-9, and at most 100,000.
        log: Whether to keep every step in the result's `log`. A path to a `.csv` file also writes
            them there.

    Examples:
        >>> import gymnasium
        >>> env = gymnasium.make("FrozenLake-v1", desc=["SFG"], is_slippery=False)
        >>> best = dc.solve(dc.from_gymnasium(env, discount=0.9))
        >>> round(dc.simulate(env, best, episodes=5, discount=0.9).mean, 3)
        0.9
    """
    path = log_path(log)
    count, discount = as_count(episodes, "episodes"), as_share(discount, "discount")
    seed, records = as_count(seed, "seed", 0), []
    asked = math.inf if max_steps is None else as_count(max_steps, "max_steps")
    with opened(env) as world, _without_time_limit(world):
        player, horizon = as_player(world, policy, mdp)
        recorder = Recorder(world) if log else None
        asked, stepped, lost = min(asked, horizon or math.inf), recorder or world, 0.0
        limit = _default_limit(discount) if asked == math.inf else int(asked)
        for episode in progress_bar(range(count), "episodes"):
            rng = np.random.default_rng([seed, episode])
            start = stepped.reset(seed=int(rng.integers(2**31)))[0]
            earned, length, is_cut = _play(stepped, start, player(rng), discount, limit)
            records.append((earned, length, is_cut))
            lost += (is_cut and length < asked) * discount**length / count
            if lost > NOTICEABLE:
                raise ModelError(
                    f"episode {episode} was cut off after {length:,} steps, while its rewards "
                    "still counted, so the mean would not be a model's return; pass "
                    + (
                        "max_steps to say how many steps should count"
                        if length == limit
                        else f"max_steps={length} or fewer, or remove the environment's own limit"
                    )
                )
    returns, lengths, was_cut = (frozen(np.array(column)) for column in zip(*records, strict=True))
    frame = recorder.to_frame() if recorder else None
    if recorder and path:
        recorder.write(path)
    return Simulation(returns, lengths, was_cut, **interval(returns), log=frame)


@contextmanager
def _without_time_limit(env: gymnasium.Env) -> Iterator[None]:
    """Lift the limit of each `TimeLimit` wrapper, and put it back afterwards."""
    limits: list[tuple[Any, int]] = []
    while isinstance(env, gymnasium.Wrapper):
        if isinstance(env, gymnasium.wrappers.TimeLimit):
            limits.append((env, env._max_episode_steps))
            env._max_episode_steps = sys.maxsize
        env = env.env
    try:
        yield
    finally:
        for wrapper, limit in limits:
            wrapper._max_episode_steps = limit


def _default_limit(discount: float) -> int:
    fading = math.log(NEGLIGIBLE) / math.log(max(discount, NEGLIGIBLE)) if discount < 1 else LONGEST
    return min(math.ceil(fading), LONGEST)


def _play(env: Any, seen: Any, act: Act, discount: float, limit: int) -> tuple[float, int, bool]:
    earned, paid = 0.0, None
    for step in range(limit):
        seen, reward, terminated, truncated, _ = env.step(act(seen, paid))
        paid = sum(reward_parts(reward))
        earned += discount**step * paid
        if terminated or truncated:
            break
    return earned, step + 1, not terminated
