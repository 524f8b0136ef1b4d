"""Gymnasium's Reacher-v5 as a tabular model, with its sources and its controllers."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from dualcat.arguments import as_choice, as_count, as_floats, as_number
from dualcat.arrays import Array, frozen
from dualcat.cautions.barrier import Barrier
from dualcat.cautions.caution import Caution
from dualcat.display import Displayable
from dualcat.domains.discretise import Discretiser
from dualcat.domains.reacher.control import (
    ReacherController,
    policy_controller,
    transfer_controller,
)
from dualcat.domains.reacher.episodes import (
    Episodes,
    checked_episodes,
    predicted_means,
    simulate_paths,
)
from dualcat.domains.reacher.geometry import as_rectangle, as_target, closeness, distance, fingertip
from dualcat.domains.reacher.model import arm_grid, arm_mdp, cell_means
from dualcat.domains.reacher.simulator import Simulator
from dualcat.errors import ModelError
from dualcat.model.alignment import aligned
from dualcat.model.mdp import MDP
from dualcat.model.signal import Signal
from dualcat.model.tables import as_policy
from dualcat.programs.occupancy import solve
from dualcat.transfer.library import Library
from dualcat.transfer.methods import METHODS

if TYPE_CHECKING:
    import pandas as pd

SOURCE_TARGETS = ((0.14, 0.0), (-0.14, 0.0), (0.0, 0.14), (0.0, -0.14))
TEST_TARGETS = (
    *((0.22, 0.0), (-0.22, 0.0), (0.0, 0.22), (0.0, -0.22)),
    *((0.1, 0.1), (-0.1, 0.1), (-0.1, -0.1), (0.1, -0.1)),
)
WEIGHT, DELTA, ROUNDS, BETA = 5.0, 0.05, 3, -2.0


@dataclass(frozen=True, eq=False, repr=False, init=False)
class Reacher(Displayable):
    """The two-joint arm of Reacher-v5, discretised by stepping MuJoCo. Lengths are in metres.

    Args:
        shape: The nodes for the shoulder angle, the elbow angle and their two speeds; the last
            two are odd. `(24, 19, 5, 5)` is coarse and quick.
        noise: The standard deviation of the normal error in each torque, whose range is ±1.
        discount: γ.
        sources: The (x, y) targets of the source tasks, which are solved on first use.

    Attributes:
        grid: The nodes: two angles in rad, and two speeds in rad/s.
        mdp: The dynamics under the nine torques {−1, 0, 1}², without a reward.

    Examples:
        >>> arm = dc.domains.Reacher((8, 7, 3, 3))  # quick, but too coarse for real use
        >>> arm.task((0, 0.2)).shape
        (504, 9)
    """

    grid: Discretiser
    noise: float
    sources: tuple[tuple[float, float], ...]
    mdp: MDP
    _simulator: Simulator

    def __init__(
        self,
        shape: Any = (40, 31, 7, 7),
        *,
        noise: float = 0.03,
        discount: float = 0.9,
        sources: Any = SOURCE_TARGETS,
    ) -> None:
        if as_number(noise, "noise") < 0:
            raise ModelError(f"noise is a standard deviation, and cannot be {noise:g}")
        if as_floats(sources, "sources").ndim != 2:
            raise ModelError(f"sources must be a list of (x, y) targets, not {sources!r}")
        targets = tuple(dict.fromkeys(map(as_target, sources)))
        grid, simulator = arm_grid(shape), Simulator()
        self.__dict__.update(grid=grid, noise=float(noise), sources=targets, _simulator=simulator)
        self.__dict__.update(mdp=arm_mdp(grid, simulator, noise, discount))

    @cached_property
    def tips(self) -> Array:
        """The fingertip's (x, y) in each state, `(S, 2)`."""
        return frozen(fingertip(self.grid.nodes))

    @cached_property
    def library(self) -> Library:
        """The sources' optima, with a feature for each source target and each test target."""
        targets = list(dict.fromkeys([*self.sources, *TEST_TARGETS]))
        features = self.mdp.on_entry(closeness(self.tips[:, None], targets))
        names = [f"({x:g}, {y:g})" for x, y in self.sources]
        return Library.from_tasks(map(self.task, self.sources), features, names=names)

    def task(self, target: Any) -> MDP:
        """Return the task of reaching (x, y): entering a state pays 1 − 4·distance."""
        return self.mdp.with_rewards(Signal(closeness(self.tips, as_target(target)), "entry"))

    def danger(self, rectangle: Any) -> Array:
        """Return the share of each state's cell with the fingertip in `(x0, x1, y0, y1)`.

        The substep on the way into the state counts too, as it does in the simulator. Without it,
        a plan cuts the rectangle's corners between two control steps.
        """
        return cell_means(self.grid, as_rectangle(rectangle).contains, swept=True)

    def caution(self, danger: Any, weight: float = WEIGHT, delta: float = DELTA) -> Caution:
        """Return the barrier on time in the rectangle `(x0, x1, y0, y1)`."""
        return as_number(weight, "weight") * Barrier(self.danger(danger), delta)

    def controller(
        self,
        target: Any,
        danger: Any = None,
        method: str | None = None,
        *,
        weight: float = WEIGHT,
        delta: float = DELTA,
        rounds: int = ROUNDS,
        beta: float = BETA,
    ) -> ReacherController:
        """Return a function from an observation of Reacher-v5 to the two torques.

        Args:
            target: (x, y). The target in the observation is ignored.
            danger: A rectangle `(x0, x1, y0, y1)` to keep the fingertip out of.
            method: `"oracle"`, or any of the methods of `compare`. The default is `"guarded"`
                where there is danger, and else `"gpi"`.
            weight: The barrier's c, which is also the baseline's weight on the variance.
            delta: The barrier's δ.
            rounds: Those of guarded transfer.
            beta: RaSF's β. Like GPI, it does not see the rectangle.
        """
        if method is None:
            method = "gpi" if danger is None else "guarded"
        as_choice(method, METHODS, "method")
        task, rounds, caution = self.task(target), as_count(rounds, "rounds", least=0), None
        if danger is not None:
            caution = self.caution(as_rectangle(danger, target), weight, delta)
        if method == "oracle":
            return policy_controller(self.grid, task, method, solve(task, caution))
        settings = {"beta": beta, "baseline": weight, "rounds": rounds}
        return transfer_controller(self.grid, self.library, task, caution, method, settings)

    def simulate(
        self, controller: Any, target: Any, danger: Any = None, episodes: int = 100, seed: int = 0
    ) -> Episodes:
        """Run episodes in MuJoCo, with noise in the torques.

        Args:
            controller: From `controller`, or any table that `grid.controller` takes.
            target: (x, y).
            danger: The rectangle that it is a failure to enter.
            episodes: How many. Episode k starts as Reacher-v5 does with the seed `seed + k`, and
                its noise is the same for every controller.
            seed: The first episode's seed.
        """
        point, seeds = as_target(target), checked_episodes(episodes, seed)
        box = None if danger is None else as_rectangle(danger, point)
        if isinstance(controller, ReacherController):
            choose = controller.choose
        elif np.shape(controller)[-2:] == self.mdp.shape:
            table = aligned(controller, self.mdp.labels, "controller")
            choose = self.grid.controller(self.mdp.restrict(table))
        else:
            raise ModelError(
                "controller must come from Reacher.controller, or be action values or "
                f"probabilities of shape (S, A) = {self.mdp.shape} or (n, S, A)"
            )
        paths = simulate_paths(self._simulator, choose, self.noise, seeds)
        return Episodes(paths, point, box, self.mdp.discount, self.sources)

    def predict(self, policy: Any, target: Any, danger: Any = None) -> dict[str, float]:
        """Return what the model expects of `simulate(...).means` for a controller or a policy."""
        if isinstance(policy, ReacherController):
            policy = policy.plan.policy
        hits = None if danger is None else self.danger(danger)
        distances = distance(self.tips, as_target(target))
        return predicted_means(self.task(target), as_policy(self.mdp, policy), hits, distances)

    def summary(self) -> dict[str, object]:
        """Return the grid's shape and the model's sizes."""
        return {"shape": self.grid.shape, **self.mdp.summary(), "noise": self.noise}

    def to_frame(self, rows: int | None = None) -> pd.DataFrame:
        """Return each state's angles, speeds and fingertip."""
        import pandas as pd

        columns = ["shoulder", "elbow", "shoulder_speed", "elbow_speed", "x", "y"]
        table = np.hstack([self.grid.nodes[:rows], self.tips[:rows]])
        return pd.DataFrame(table, columns=columns).rename_axis("state")
