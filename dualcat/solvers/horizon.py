"""A finite horizon, by backward induction."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from dualcat.arrays import EPSILON, Array, frozen, largest
from dualcat.display import label_index
from dualcat.errors import ModelError
from dualcat.evaluation.evaluate import action_values
from dualcat.kernels.bellman import inflow
from dualcat.kernels.horizon import step_back
from dualcat.model.mdp import MDP
from dualcat.model.tables import under
from dualcat.progress import tick
from dualcat.solvers.criterion import CriterionSolution

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class HorizonSolution(CriterionSolution):
    """The answer over a finite horizon. Its `policy` is `(horizon, S, A)`, built on first use.

    Attributes:
        values: `(horizon, S)`, first step first: the expected return that remains, discounted to
            that step. The `duals` are γᵗ times these.
    """

    values: Array

    @property
    def objective(self) -> float:
        """The expected return from the start distribution."""
        return float(self.mdp.start @ self.values[0])

    @cached_property
    def occupancy(self) -> Array:
        """The chance of each pair at each step, `(horizon, S, A)`; each step sums to 1."""
        mdp, mass = self.mdp, self.mdp.start
        chances = np.empty((len(self.values), *mdp.shape))
        for step, choices in enumerate(self._choices):
            chances[step] = mass[:, None] * self._probabilities(choices)
            mass = inflow(mdp.dynamics.rows, frozen(chances[step]))
        return frozen(chances)

    def _multipliers(self) -> Array:
        return frozen(self.mdp.discount ** np.arange(len(self.values))[:, None] * self.values)

    def to_frame(self, rows: int | None = None) -> pd.DataFrame:
        """Return the value and the likeliest action at each step and state."""
        import pandas as pd

        count = self.values.size if rows is None else min(rows, self.values.size)
        steps, states = np.divmod(np.arange(count), self.mdp.n_states)
        labels = label_index(self.mdp.states[:rows], "state")[states]
        index = pd.MultiIndex.from_arrays([steps, labels], names=["step", "state"])
        choices = self._choices.reshape(self.values.size, *self._choices.shape[2:])
        return self._frame({"value": self.values.ravel()}, choices, index)


def induct(
    mdp: MDP, rewards: Array, terminal: Array, horizon: int, followed: Array | None = None
) -> HorizonSolution:
    """Return the optimum, or the evaluation of the `(horizon, S, A)` policy `followed`.

    `rewards` is `(S, A)` or `(horizon, S, A)`. Induction is exact, so the gap is its rounding: each
    step adds a few units in the last place of the values that it reads and writes.
    """
    values = np.empty((horizon, mdp.n_states))
    actions = np.empty(values.shape, np.min_scalar_type(mdp.n_actions))
    tables = np.broadcast_to(mdp.restrict(rewards), (horizon, *mdp.shape))
    digits = (4 + mdp.dynamics.widest + mdp.n_actions * (followed is not None)) * EPSILON
    later, later_size = frozen(terminal), largest(terminal)
    error = residual = top = 0.0
    for step in reversed(range(horizon)):
        table, now = tables[step], values[step]
        if followed is None:
            size = step_back(mdp.dynamics.rows, table, mdp.discount, later, now, actions[step])
        else:
            q = action_values(mdp, table, later)
            now[:], size = under(followed[step], q), largest(under(followed[step], np.abs(q)))
        if not math.isfinite(size):
            raise ModelError("the values overflow; scale the rewards down")
        error = digits * (size + later_size) + mdp.discount * error
        later, later_size, residual, top = frozen(now), size, max(residual, error), max(top, size)
        tick("values", residual)
    return HorizonSolution(
        mdp=mdp,
        values=frozen(values),
        gap=2 * error,
        residual=2 * residual,
        _choices=frozen(actions if followed is None else followed),
        _size=top,
        _floor=2 * residual,
    )
