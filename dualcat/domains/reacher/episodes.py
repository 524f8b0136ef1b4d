"""Episodes of Reacher in the simulator, and what the model predicts of them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from dualcat.arguments import as_count
from dualcat.arrays import Array, frozen
from dualcat.display import Displayable
from dualcat.domains.reacher.geometry import Rectangle, closeness, distance, fingertip
from dualcat.domains.reacher.model import TORQUES
from dualcat.domains.reacher.simulator import Simulator
from dualcat.errors import ModelError
from dualcat.evaluation.reach import reach_probability
from dualcat.kernels.bellman import inflow
from dualcat.model.mdp import MDP

if TYPE_CHECKING:
    import pandas as pd

STEPS = 50
"""The length of an episode of Reacher-v5, in control steps of 0.02 s."""
MAX_EPISODES = 100_000


@dataclass(frozen=True, eq=False, repr=False)
class Episodes(Displayable):
    """N episodes in the simulator. A failure does not end one.

    Attributes:
        paths: The fingertip's (x, y) at the start and after each physics substep, `(N, 101, 2)`.
        target: Where it was sent.
        danger: The rectangle that it should have kept out of, if any.
        discount: γ, for the returns.
        sources: The targets of the arm's source tasks.

    Examples:
        >>> arm = dc.domains.Reacher((8, 7, 3, 3))  # quick, but too coarse for real use
        >>> target, danger = (0, 0.2), (0.1, 0.2, 0.08, 0.12)
        >>> episodes = arm.simulate(arm.controller(target), target, danger, episodes=2)
        >>> episodes.final_distances.shape
        (2,)
    """

    paths: Array
    target: tuple[float, float]
    danger: Rectangle | None
    discount: float
    sources: tuple[tuple[float, float], ...] = ()

    @property
    def entered(self) -> Array:
        """The fingertip after each control step, `(N, 50, 2)`."""
        substeps = self.paths.shape[1] // STEPS
        return self.paths[:, substeps::substeps]

    @cached_property
    def failed(self) -> Array:
        """Whether the fingertip touched the rectangle, at a substep or between two, `(N,)`."""
        if self.danger is None:
            return frozen(np.zeros(len(self.paths), dtype=bool))
        return frozen(np.asarray(self.danger.meets(self.paths)))

    @property
    def final_distances(self) -> Array:
        """How far from the target each episode ends, in metres, `(N,)`."""
        return distance(self.paths[:, -1], self.target)

    @property
    def returns(self) -> Array:
        """The discounted sum of 1 − 4·distance, `(N,)`."""
        return closeness(self.entered, self.target) @ self.discount ** np.arange(STEPS)

    @property
    def failure_interval(self) -> tuple[float, float]:
        """The exact (Clopper–Pearson) 95% interval for the chance of failure."""
        from scipy.stats import binomtest

        low, high = binomtest(int(self.failed.sum()), len(self.failed)).proportion_ci()
        return float(low), float(high)

    @property
    def means(self) -> dict[str, float]:
        """The share of episodes that failed, and the mean final distance and return."""
        return {
            "failure": float(self.failed.mean()),
            "distance": float(self.final_distances.mean()),
            "return": float(self.returns.mean()),
        }

    def summary(self) -> dict[str, object]:
        """Return the number of episodes and their means."""
        return {"episodes": len(self.paths), **self.means}

    def to_frame(self, rows: int | None = None) -> pd.DataFrame:
        """Return a row for each episode."""
        import pandas as pd

        columns = {"failed": self.failed, "distance": self.final_distances, "return": self.returns}
        return pd.DataFrame(columns).rename_axis("episode")[:rows]


def checked_episodes(episodes: int, seed: int) -> range:
    """Return the episodes' own seeds."""
    if (count := as_count(episodes, "episodes")) > MAX_EPISODES:
        raise ModelError(f"{episodes:,} episodes are too many: the limit is {MAX_EPISODES:,}")
    first = as_count(seed, "seed", least=0)
    return range(first, first + count)


def torque_noise(seed: int) -> Array:
    """Return one episode's standard normal errors in the torques, `(50, 2)`."""
    # Gymnasium draws the start from the bare seed, and the noise must be independent of it.
    return np.random.default_rng([seed, 1]).standard_normal((STEPS, 2))


def simulate_paths(
    simulator: Simulator, choose: Callable[[Array], Array], noise: float, seeds: range
) -> Array:
    """Return the fingertip's paths when `choose` maps states to action indices."""
    errors = noise * np.array([torque_noise(seed) for seed in seeds])
    visited = [np.array([[simulator.reset(seed)] for seed in seeds])]
    for step in range(STEPS):
        states = visited[-1][:, -1]
        visited.append(simulator.step(states, TORQUES[choose(states)] + errors[:, step]))
    return frozen(fingertip(np.concatenate(visited, axis=1)))


def predicted_means(
    task: MDP, policy: Array, danger: Array | None, distances: Array
) -> dict[str, float]:
    """Return the model's counterpart of `Episodes.means`, over the same 50 steps."""
    mass, earned = task.start, 0.0
    for step in range(STEPS):
        taken = frozen(mass[:, None] * policy)
        earned += task.discount**step * float(np.vdot(taken, task.rewards))
        mass = inflow(task.dynamics.rows, taken)
    return {
        "failure": 0.0 if danger is None else reach_probability(task, policy, danger, STEPS),
        "distance": float(mass @ distances),
        "return": earned,
    }
