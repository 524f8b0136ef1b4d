"""Reacher with discs in which a costly failure may strike: the setting of RaSF's study."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from dualcat.arguments import as_floats, as_number, as_positive, as_share
from dualcat.arrays import Array, Immutable, frozen
from dualcat.domains.reacher.arm import Reacher
from dualcat.domains.reacher.episodes import STEPS, Episodes
from dualcat.domains.reacher.geometry import as_target, closeness, distance
from dualcat.domains.reacher.model import cell_means
from dualcat.errors import ModelError
from dualcat.model.dynamics import Dynamics
from dualcat.model.mdp import MDP
from dualcat.model.signal import Signal

RING = frozen(0.17 * np.array([(np.cos(a), np.sin(a)) for a in np.radians(range(30, 360, 60))]))
"""Six discs that lie across the ways from the start to the other targets."""


@dataclass(frozen=True, eq=False)
class DangerZones(Immutable):
    """Each control step that ends with the fingertip in a disc fails by chance, at a cost.

    A failure changes only the reward, so its chance along a simulated path is known exactly.

    Attributes:
        arm: The arm.
        centres: The discs' (x, y), `(Z, 2)`; by default six, on a ring of radius 0.17.
        radius: Their radius in metres.
        probability: The chance of failure at each such step; overlapping discs do not add.
        cost: What a failure takes from the reward.

    Examples:
        >>> arm = dc.domains.Reacher((8, 7, 3, 3))  # quick, but too coarse for real use
        >>> dc.domains.DangerZones(arm, cost=5).task((0, 0.2)).shape
        (504, 9)
    """

    arm: Reacher
    centres: Any = field(default_factory=lambda: RING)
    radius: float = 0.06
    probability: float = 0.035
    cost: float = 3.0

    def __post_init__(self) -> None:
        centres = as_floats(self.centres, "centres")
        if centres.shape[1:] != (2,) or not centres.size or not np.isfinite(centres).all():
            raise ModelError(f"centres must be a list of finite (x, y), not {self.centres!r}")
        as_positive(self.radius, "radius")
        as_share(self.probability, "probability")
        as_number(self.cost, "cost")
        self.__dict__.update(centres=frozen(centres.copy()))

    def chances(self, tips: Array) -> Array:
        """Return the chance that a step fails if it ends with the fingertip at `(..., 2)`."""
        nearest = distance(tips[..., None, :], self.centres).min(axis=-1)
        return self.probability * (nearest <= self.radius)

    def task(self, target: Any) -> MDP:
        """Return the task of reaching (x, y); all tasks of these zones share their dynamics."""
        mdp, failed = self._model
        earned = closeness(self.arm.tips, as_target(target))[mdp.dynamics.successors]
        return mdp.with_rewards(Signal(earned - self.cost * failed, "outcome"))

    def failures(self, episodes: Episodes) -> Array:
        """Return the expected number of failures along each episode's path, `(N,)`."""
        return self.chances(episodes.entered).sum(axis=1)

    def returns(self, episodes: Episodes) -> Array:
        """Return each episode's discounted return, less its expected cost of failures, `(N,)`."""
        losses = self.cost * episodes.discount ** np.arange(STEPS)
        return episodes.returns - self.chances(episodes.entered) @ losses

    @cached_property
    def _model(self) -> tuple[MDP, Array]:
        """The arm with each outcome that enters a disc split in two, and which halves fail."""
        mdp, plain = self.arm.mdp, self.arm.mdp.dynamics
        chances = cell_means(self.arm.grid, self.chances)[plain.successors]
        halves = plain.probabilities[:, None] * np.stack([1 - chances, chances], axis=1)
        outcomes, failed = np.nonzero(halves)
        dynamics = Dynamics.build(
            mdp.shape,
            np.searchsorted(outcomes, plain.offsets),
            plain.successors[outcomes],
            halves[outcomes, failed],
        )
        nothing = np.zeros(mdp.n_states)
        split = MDP(
            dynamics, nothing, mdp.discount, mdp.start, allowed=mdp.allowed, actions=mdp.actions
        )
        return split, failed.astype(bool)
