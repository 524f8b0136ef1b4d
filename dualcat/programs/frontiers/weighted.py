"""The optimum as a function of the weights on several rewards, which is convex."""

from collections.abc import Callable

import numpy as np

from dualcat.arguments import as_strict_share
from dualcat.arrays import Array
from dualcat.model.mdp import MDP
from dualcat.programs.frontiers.envelope import SAME_CORNER
from dualcat.progress import watched
from dualcat.solvers.criteria.criterion import Criterion
from dualcat.solvers.criteria.discounted.criterion import Discounted
from dualcat.solvers.solution import Solution


class WeightedOptimum:
    """Solves one weighting after another, each from the last one's values.

    Args:
        mdp: The dynamics, discount, start and allowed actions.
        rewards: Gives the `(S, A)` rewards of a weight vector.
        tolerance: That of each solve.
        criterion: Takes a task, and says how its rewards are counted.
    """

    def __init__(
        self,
        mdp: MDP,
        rewards: Callable[[Array], Array],
        tolerance: float,
        criterion: Callable[[MDP], Criterion] = Discounted,
    ) -> None:
        as_strict_share(tolerance, "tolerance")
        self._mdp, self._rewards, self._tolerance = mdp, rewards, tolerance
        self._criterion = criterion
        self._guess: Array | None = None
        self._known: dict[tuple[float, ...], tuple[float, float]] = {}

    def solve(self, weights: Array) -> Solution:
        """Return the certified optimum at `weights`."""
        task = self._mdp.with_rewards(self._rewards(weights))
        # A watch of its own keeps a quick solve's progress from overwriting the search's.
        with watched():
            found = self._criterion(task).best(self._tolerance / 8, self._guess)
        self._guess = found.values
        self._known[_key(weights)] = found.expected_return, found.error
        return found

    def knows(self, weights: Array) -> bool:
        """Return whether `weights` have been solved."""
        return _key(weights) in self._known

    def at(self, weights: Array) -> tuple[float, float]:
        """Return the optimal return at `weights`, and its gap."""
        if not self.knows(weights):
            self.solve(weights)
        return self._known[_key(weights)]


def _key(weights: Array) -> tuple[float, ...]:
    mantissas, exponents = np.frexp(weights)
    return tuple(np.ldexp(mantissas.round(SAME_CORNER + 1), exponents).tolist())
