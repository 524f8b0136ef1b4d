"""Gymnasium's Reacher-v5 as a tabular model."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from dualcat.arrays import Array, as_number
from dualcat.domains.arm_geometry import as_rectangle, as_target, closeness, fingertip
from dualcat.domains.arm_model import arm_grid, arm_mdp, cell_means
from dualcat.domains.arm_simulator import Simulator
from dualcat.domains.discretise import Discretiser
from dualcat.errors import ModelError
from dualcat.model.mdp import MDP
from dualcat.model.signal import Signal


@dataclass(frozen=True, eq=False, init=False)
class Reacher:
    """The two-joint arm, discretised by stepping MuJoCo."""

    grid: Discretiser
    noise: float
    mdp: MDP
    simulator: Simulator

    def __init__(
        self, shape: Any = (40, 31, 7, 7), *, noise: float = 0.03, discount: float = 0.9
    ) -> None:
        if as_number(noise, "noise") < 0:
            raise ModelError(f"noise is a standard deviation, and cannot be {noise:g}")
        grid, simulator = arm_grid(shape), Simulator()
        mdp = arm_mdp(grid, simulator, noise, discount)
        self.__dict__.update(grid=grid, noise=float(noise), mdp=mdp, simulator=simulator)

    @cached_property
    def tips(self) -> Array:
        """The fingertip's (x, y) in each state, `(S, 2)`."""
        return fingertip(self.grid.nodes)

    def task(self, target: Any) -> MDP:
        """Return the task of reaching (x, y): entering a state pays 1 − 4·distance."""
        return self.mdp.with_rewards(Signal(closeness(self.tips, as_target(target)), "entry"))

    def danger(self, rectangle: Any) -> Array:
        """Return the share of each state's cell with the fingertip in `(x0, x1, y0, y1)`."""
        return cell_means(self.grid, as_rectangle(rectangle).contains)
