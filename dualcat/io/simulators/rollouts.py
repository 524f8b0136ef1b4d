"""A policy's returns in the real environment."""

from __future__ import annotations

import math
import os
import warnings
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from dualcat.arguments import as_count, as_share
from dualcat.arrays import Array, frozen
from dualcat.display import Displayable
from dualcat.evaluation.intervals import interval
from dualcat.io.simulators.players import Act, as_player
from dualcat.io.simulators.recording import Recorder, log_path
from dualcat.io.simulators.stepping import opened, reward_parts
from dualcat.model.mdp import MDP
from dualcat.progress import progress_bar

if TYPE_CHECKING:
    import pandas as pd

NEGLIGIBLE = 1e-9
"""Without a time limit, an episode is cut once the discount has shrunk its rewards to this."""
LONGEST = 100_000
NOTICEABLE = 0.01
"""Cutting off more than this share of the discounted time, unasked, gets a warning."""


@dataclass(frozen=True, eq=False, repr=False)
class Simulation(Displayable):
    """N episodes in an environment.

    Attributes:
        returns: Each episode's discounted return, `(N,)`. A vector reward counts as its sum.
        lengths: Each episode's number of steps, `(N,)`.
        was_cut: Whether a time limit ended each episode, `(N,)`. Its return then lacks whatever a
            model without that limit goes on to earn.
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
        """The number of episodes that a time limit cut."""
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

    The returns are those of the environment as given, so its time limit applies, though a model
    has none. It warns if that limit cuts off more than 1% of the discounted time.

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
        max_steps: Cuts an episode, beside the environment's own limit and a policy's horizon. By
            default it is where γᵗ falls below 1e-9, and at most 100,000.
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
    with opened(env) as world:
        player, horizon = as_player(world, policy, mdp)
        recorder = Recorder(world) if log else None
        limit = (
            _default_limit(discount, world)
            if max_steps is None
            else as_count(max_steps, "max_steps")
        )
        stepped = recorder or world
        for episode in progress_bar(range(count), "episodes"):
            rng = np.random.default_rng([seed, episode])
            start = stepped.reset(seed=int(rng.integers(2**31)))[0]
            records.append(
                _play(stepped, start, player(rng), discount, min(limit, horizon or limit))
            )
    returns, lengths, was_cut = (frozen(np.array(column)) for column in zip(*records, strict=True))
    is_unasked = was_cut & (lengths < min(max_steps or math.inf, horizon or math.inf))
    if (lost := np.mean(is_unasked * discount**lengths)) > NOTICEABLE:
        warnings.warn(
            f"a time limit cut {is_unasked.sum():,} of {count:,} episodes, and with them "
            f"{lost:.0%} of the discounted time, so the mean and its interval are not those of a "
            "model's return; for that, make the environment with a larger max_episode_steps. If "
            f"the cut is meant, pass max_steps={lengths[is_unasked].min()}",
            stacklevel=2,
        )
    frame = recorder.to_frame() if recorder else None
    if recorder and path:
        recorder.write(path)
    return Simulation(returns, lengths, was_cut, **interval(returns), log=frame)


def _default_limit(discount: float, env: Any) -> int:
    """Return the default limit on an episode's steps; the environment's own is never undercut."""
    fading = math.log(NEGLIGIBLE) / math.log(max(discount, NEGLIGIBLE)) if discount < 1 else LONGEST
    return getattr(env.spec, "max_episode_steps", None) or min(math.ceil(fading), LONGEST)


def _play(env: Any, seen: Any, act: Act, discount: float, limit: int) -> tuple[float, int, bool]:
    earned, paid = 0.0, None
    for step in range(limit):
        seen, reward, terminated, truncated, _ = env.step(act(seen, paid))
        paid = sum(reward_parts(reward))
        earned += discount**step * paid
        if terminated or truncated:
            break
    return earned, step + 1, not terminated
