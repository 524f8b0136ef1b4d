"""Learning a library without a model, one task after another."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from dualcat.arguments import as_count, as_number, as_share, listed
from dualcat.arrays import Array, frozen
from dualcat.display import Displayable, label_index
from dualcat.errors import ModelError
from dualcat.kernels.transfer.temporal import Rates
from dualcat.model.alignment import aligned
from dualcat.model.mdp import MDP
from dualcat.model.tables import uniform_over
from dualcat.transfer.basis import each_task
from dualcat.transfer.learning.estimates import Estimates
from dualcat.transfer.learning.experience import GymnasiumWorld, ModelWorld
from dualcat.transfer.library import Library

if TYPE_CHECKING:
    import pandas as pd

FIRST_GUESS = 1e-6
"""A new task's weights start this near 0, at random, so that GPI tries some source's skill."""
WHOLE_LIBRARY = 10_000_000
"""Up to this many sources times pairs, a learned library covers the unvisited states too."""


@dataclass(frozen=True)
class Learner:
    """Q-learning on successor features, acting by risk-aware GPI over the tasks met so far.

    Each task adds a source, which starts as a copy of the one before. A step updates that source's
    ψ, Σ and reward weights, and also the ψ and Σ of an older source whose advice was best.

    Attributes:
        beta: The score is ψᵀw + (β/2)·wᵀΣw; 0 is risk-neutral SF Q-learning.
        transfer: False forgets everything between tasks, and learns the reward's own value in
            place of ψ: at β = 0, plain Q-learning.
        exploration: The chance of a uniformly random action.
        learning_rate: The step size for ψ.
        covariance_rate: The step size for Σ; 0 learns none, which needs β = 0.
        weight_rate: The share of a reward's error that a step removes from the weights' fit.
        decay: A source's n-th update of a pair takes steps n^decay times smaller. At 0 the
            estimates keep fluctuating; above 0.5 they can converge.

    Examples:
        >>> mdp = dc.domains.garnet(5, 2)
        >>> run = dc.Learner().on_model(mdp, np.eye(5), [[0, 0, 0, 0, 1]], steps=2000)
        >>> run.weights.round(1) + 0
        array([[0., 0., 0., 0., 1.]])
    """

    beta: float = 0.0
    _: KW_ONLY
    transfer: bool = True
    exploration: float = 0.15
    learning_rate: float = 0.5
    covariance_rate: float = 0.1
    weight_rate: float = 0.5
    decay: float = 0.0

    def __post_init__(self) -> None:
        for name in ("exploration", "learning_rate", "covariance_rate", "weight_rate", "decay"):
            as_share(getattr(self, name), name)
        if not (self.learning_rate and self.weight_rate):
            raise ModelError("learning_rate and weight_rate must be positive")
        if as_number(self.beta, "beta") and not self.covariance_rate:
            raise ModelError("a beta other than 0 needs Σ, so covariance_rate must be positive")

    def on_model(
        self,
        mdp: MDP,
        features: Any,
        tasks: Iterable[Any],
        steps: int,
        *,
        episode_steps: int = 200,
        seed: int = 0,
    ) -> Learning:
        """Learn from steps that a compiled loop samples from a model; the learner never reads it.

        Args:
            mdp: The dynamics, discount, start and allowed actions. Its rewards play no part.
            features: As for `Library`.
            tasks: Each task's true weights on the features, `(n, K)`.
            steps: The number of steps in each task.
            episode_steps: The length at which an episode is cut short, which is no termination.
            seed: Fixes the run.
        """
        world = ModelWorld(mdp, features, episode_steps)
        given = each_task(tasks, "tasks")
        for task in given:
            world.begin(task)
        return self._learn(world, given, steps, mdp.discount, seed)

    def on_environments(
        self, environments: Iterable[Any], steps: int, *, discount: float, seed: int = 0
    ) -> Learning:
        """Learn from one Gymnasium environment for each task.

        They share discrete spaces, report each step's features in `info["features"]`, and may mark
        the allowed actions in `info["action_mask"]`. A truncated episode is not a terminated one.

        Args:
            environments: The tasks; a generator lets each be built only when its turn comes.
            steps: The number of steps in each task.
            discount: γ.
            seed: Fixes the run, the environments' draws included.
        """
        if not isinstance(environments, Iterable):
            raise ModelError("environments must be a list, with one environment for each task")
        rest = iter(environments)
        head = listed(itertools.islice(rest, 1), "environments")
        world = GymnasiumWorld(head[0], as_count(seed, "seed", 0))
        return self._learn(world, itertools.chain(head, rest), steps, discount, seed)

    def _learn(
        self,
        world: ModelWorld | GymnasiumWorld,
        tasks: Iterable[Any],
        steps: int,
        discount: float,
        seed: int,
    ) -> Learning:
        steps, rates = as_count(steps, "steps"), self._rates(as_share(discount, "discount"))
        generator = np.random.default_rng(as_count(seed, "seed", 0))
        size = world.n_features if self.transfer else 1
        estimates, records = Estimates(world.allowed, size, rates), []
        for task in tasks:
            world.begin(task)
            if self.transfer:
                estimates.add_source(generator.uniform(-FIRST_GUESS, FIRST_GUESS, size))
            else:
                estimates = Estimates(world.allowed, size, rates)
                estimates.add_source(np.ones(1))
            batches, left = [], steps
            while left:
                count = estimates.reserve(left)
                batches.append(world.run(estimates, frozen(generator.random((count, 4)))))
                left -= count
            rewards, endings, totals = zip(*batches, strict=True)
            tally = _tally(np.concatenate(rewards), np.concatenate(endings), rates.discount)
            records.append((*tally, np.sum(totals, axis=0)))
        columns = (frozen(np.array(column)) for column in zip(*records, strict=True))
        return Learning(self, *columns, _estimates=estimates, _starts=world.starts)

    def _rates(self, discount: float) -> Rates:
        covariance = self.covariance_rate if self.transfer or self.beta else 0
        weight = self.weight_rate if self.transfer else 0
        constants = self.beta, self.exploration, self.learning_rate, covariance, weight, self.decay
        return Rates(discount, *map(float, constants))


@dataclass(frozen=True, eq=False, repr=False)
class Learning(Displayable):
    """What a learner earned in each of n tasks while it explored, and what it learned.

    Attributes:
        learner: The settings.
        returns: The mean discounted return of the episodes that ended, `(n,)`; NaN if none did.
        rewards: The undiscounted sum of all rewards, `(n,)`.
        episodes: The number of episodes that ended, by termination or truncation, `(n,)`.
        feature_totals: The sum of all steps' features, `(n, K)`: a count of failures, for one.

    Examples:
        >>> mdp = dc.domains.garnet(5, 2)
        >>> run = dc.Learner().on_model(mdp, np.eye(5), np.eye(5)[:2], steps=500)
        >>> dc.gpi(run.library, [1, 1, 0, 0, 0]).policy.shape
        (5, 2)
    """

    learner: Learner
    returns: Array
    rewards: Array
    episodes: Array
    feature_totals: Array
    _estimates: Estimates = field(kw_only=True)
    _starts: Array = field(kw_only=True)

    @property
    def weights(self) -> Array:
        """The reward weights learned for each source of `library`."""
        return frozen(self._estimates.memory.weights)

    @cached_property
    def states(self) -> Array:
        """The states that `library` covers: all, or in a large world only those visited."""
        allowed = self._estimates.memory.allowed
        is_small = len(self.weights) * allowed.size <= WHOLE_LIBRARY
        return frozen(np.arange(len(allowed))) if is_small else self._estimates.visited

    @cached_property
    def library(self) -> Library:
        """The sources, on `states`. Without transfer: the last task's Q, as one feature."""
        return self._estimates.library(self.states, self._starts)

    def on_all_states(self, policy: Any) -> Array:
        """Extend an `(len(states), A)` policy to `(S, A)`, acting uniformly where it is silent."""
        allowed = self._estimates.memory.allowed
        table = aligned(policy, (self.states.tolist(), range(allowed.shape[1])), "policy")
        if table.shape != (shape := (len(self.states), allowed.shape[1])):
            raise ModelError(f"policy has shape {table.shape}, not that of the library, {shape}")
        whole = uniform_over(allowed)
        whole[self.states] = table
        return frozen(whole)

    def summary(self) -> dict[str, object]:
        """Return the number of tasks, β, and the reward earned in all."""
        figures = {"tasks": len(self.rewards), "beta": self.learner.beta}
        return {**figures, "transfer": self.learner.transfer, "reward": float(self.rewards.sum())}

    def to_frame(self, rows: int | None = None) -> pd.DataFrame:
        """Return each task's return, reward, episodes and total of each feature."""
        import pandas as pd

        columns = {"return": self.returns, "reward": self.rewards, "episodes": self.episodes}
        columns |= {f"feature {k}": total for k, total in enumerate(self.feature_totals.T)}
        return pd.DataFrame(columns, label_index(range(len(self.rewards)), "task"))[:rows]


def _tally(rewards: Array, endings: Array, discount: float) -> tuple[float, float, int]:
    """Return the ended episodes' mean discounted return, the total reward, and their number."""
    bounds = np.append(0, np.flatnonzero(endings) + 1)
    ages = np.arange(bounds[-1]) - bounds[:-1].repeat(np.diff(bounds))
    earned, episodes = rewards[: bounds[-1]] @ discount**ages, len(bounds) - 1
    return earned / episodes if episodes else np.nan, rewards.sum(), episodes
