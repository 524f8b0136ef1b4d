"""What the answers under the horizon, total and average criteria share."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from dualcat.arrays import Array, frozen
from dualcat.display import Displayable, likeliest
from dualcat.model.mdp import MDP
from dualcat.model.tables import choosing

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CriterionSolution(Displayable):
    """A policy, what it earns, and the proof of how near that is to the optimum.

    Attributes:
        mdp: The model.
        gap: A proven bound on how far the optimum and the policy's true worth lie from `objective`
            and from each other. Under added constraints, which the policy meets only to 1e-6, it
            bounds the optimum from above alone, and is None if they allow no proof.
        residual: The same bound in the worst state, visited or not. Under added constraints, it
            bounds the error in `duals`.
        prices: For each added constraint, the objective gained per unit of its limit.
        solver: `"structured"`, or the name of the CVXPY solver that ran.
    """

    mdp: MDP
    gap: float | None
    residual: float
    prices: Array = field(default_factory=lambda: frozen(np.empty(0)))
    solver: str = "structured"
    _choices: Array
    """Action indices or, as floats with one more axis, probabilities."""
    _size: float
    """What the tolerance is relative to."""
    _floor: float
    """The part of the gap that rounding alone may cause."""
    _priced: CriterionSolution | None = None
    """Under added constraints, the optimum of the reward less those at their prices."""

    @property
    @abstractmethod
    def objective(self) -> float:
        """What the policy earns from the start distribution."""

    @property
    @abstractmethod
    def occupancy(self) -> Array:
        """The value of the program's variable under the policy."""

    @abstractmethod
    def _multipliers(self) -> Array:
        """Return the flow constraint's multipliers, if no constraint is added."""

    @cached_property
    def policy(self) -> Array:
        """Each action's probability in every state, visited or not."""
        return frozen(self._probabilities(self._choices))

    @property
    def actions(self) -> Array:
        """The index of the likeliest action: `policy` without its last axis, and much smaller."""
        return frozen(self._choices.argmax(axis=-1) if self._is_random else self._choices)

    @property
    def duals(self) -> Array:
        """The multipliers of the flow constraint: what a unit of mass is worth in each state."""
        return (self._priced or self)._multipliers()

    def allowance(self, tolerance: float) -> float:
        """Return the largest gap that meets a relative tolerance."""
        return tolerance * self._size + self._floor

    def summary(self) -> dict[str, object]:
        """Return the objective and its certificate."""
        gap = "not proved" if self.gap is None else self.gap
        figures = {"objective": self.objective, "gap": gap, "residual": self.residual}
        return {**figures, "solver": self.solver}

    @property
    def _is_random(self) -> bool:
        return self._choices.dtype.kind == "f"

    def _probabilities(self, choices: Array) -> Array:
        return choices if self._is_random else choosing(choices, self.mdp.n_actions)

    def _frame(self, columns: dict[str, Array], choices: Array, index: pd.Index) -> pd.DataFrame:
        """Return the first rows of `columns`, with each one's likeliest action and its chance."""
        import pandas as pd

        policy = self._probabilities(choices[: len(index)])
        shown = {name: column[: len(index)] for name, column in columns.items()}
        return pd.DataFrame(shown | likeliest(policy, self.mdp.actions), index)
