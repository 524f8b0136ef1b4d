"""A finite horizon, by backward induction."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from dualcat.arrays import EPSILON, Array, frozen, largest
from dualcat.display import label_index
from dualcat.errors import ModelError
from dualcat.evaluation.evaluate import action_values
from dualcat.kernels.bellman import inflow
from dualcat.kernels.horizon import steps_back
from dualcat.model.mdp import MDP
from dualcat.model.tables import under
from dualcat.progress import tick
from dualcat.solvers.criteria.criterion import CriterionSolution

if TYPE_CHECKING:
    import pandas as pd

OUTCOMES_PER_TICK = 20_000_000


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


def induct(mdp: MDP, rewards: Array, terminal: Array, horizon: int) -> HorizonSolution:
    """Return the optimum for `rewards`, which are `(S, A)` or `(horizon, S, A)`."""
    values, sizes = _ending_with(terminal, horizon)
    actions = np.empty((horizon, mdp.n_states), np.min_scalar_type(mdp.n_actions))
    tables = np.broadcast_to(mdp.restrict(rewards), (horizon, *mdp.shape))
    stride = 1 if rewards.ndim == 3 else 1 + OUTCOMES_PER_TICK // mdp.dynamics.n_outcomes
    for end in range(horizon, 0, -stride):
        steps = slice(first := max(end - stride, 0), end)
        table, window = frozen(tables[first]), values[first : end + 1]
        steps_back(mdp.dynamics.rows, table, mdp.discount, window, actions[steps], sizes[steps])
        tick("values", float(sizes[first]) * first / horizon)
    return _with_rounding(mdp, values, actions, sizes)


def follow(mdp: MDP, policy: Array, terminal: Array) -> HorizonSolution:
    """Return the evaluation of a `(horizon, S, A)` policy."""
    values, sizes = _ending_with(terminal, len(policy))
    for step in reversed(range(len(policy))):
        q = action_values(mdp, mdp.rewards, values[step + 1])
        values[step], sizes[step] = under(policy[step], q), under(policy[step], np.abs(q)).max()
    return _with_rounding(mdp, values, policy, sizes)


def _ending_with(terminal: Array, horizon: int) -> tuple[Array, Array]:
    """Return room for each step's values and their size, with one more row for the end."""
    values, sizes = np.empty((horizon + 1, len(terminal))), np.empty(horizon + 1)
    values[-1], sizes[-1] = terminal, largest(terminal)
    return values, sizes


def _with_rounding(mdp: MDP, values: Array, choices: Array, sizes: Array) -> HorizonSolution:
    """Induction is exact, but each step rounds the values that it reads and writes."""
    if not np.isfinite(sizes).all():
        raise ModelError("the values overflow; scale the rewards down")
    digits = (4 + mdp.dynamics.widest + mdp.n_actions) * EPSILON
    steps = min(len(choices), 1 / (1 - mdp.discount) if mdp.discount < 1 else np.inf)
    error = 4 * digits * steps * largest(sizes)
    return HorizonSolution(
        mdp=mdp,
        values=frozen(values[:-1]),
        gap=error,
        residual=error,
        _choices=frozen(choices),
        _size=largest(sizes),
        _floor=error,
    )
