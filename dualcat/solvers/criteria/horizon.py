"""A finite horizon, by backward induction."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from dualcat.arguments import as_count
from dualcat.arrays import EPSILON, Array, frozen, largest
from dualcat.cautions.bound import BoundCaution
from dualcat.display import label_index, likeliest
from dualcat.errors import ModelError
from dualcat.evaluation.accuracy import digits
from dualcat.evaluation.evaluate import action_values, from_start, shares_of
from dualcat.evaluation.memory.controller import Controller
from dualcat.evaluation.memory.memory import Memory
from dualcat.evaluation.memory.run import Run
from dualcat.kernels.horizon import steps_back
from dualcat.model.mdp import MDP
from dualcat.model.tables import policy_of
from dualcat.progress import tick
from dualcat.solvers.criteria.criterion import Criterion
from dualcat.solvers.solution import Scale, Solution

if TYPE_CHECKING:
    import pandas as pd

OUTCOMES_PER_TICK = 20_000_000
MAX_VALUES = 500_000_000
"""The most steps times states; their values and actions take 4.5 GB."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class HorizonSolution(Solution):
    """The answer over a finite horizon. Its `policy` is `(horizon, S, A)`, built on first use.

    Attributes:
        values: `(horizon, S)`, first step first: the expected return that remains, discounted to
            that step. The `duals` are γᵗ times these. For a controller, it is as if no flag had
            been raised before that step.
    """

    _terminal: Array | float = 0.0
    _rewards: Array | None = None
    _shares: Array | None = None
    # Whether the program paid or limited a caution, even if that came to 0.
    _has_caution: bool = False
    _headline: ClassVar[tuple[str, ...]] = ("objective", "gap", "residual", "solver")

    @cached_property
    def expected_return(self) -> float:
        """The expected return from the start distribution."""
        return from_start(self.mdp, self.values[0])

    @cached_property
    def q(self) -> Array:
        """The return that remains from each pair, `(horizon, S, A)`; `-inf` where forbidden."""
        run, mdp, steps = self._run, self.mdp, len(self.values)
        last = run.spread(np.zeros(mdp.n_states) + self._terminal)
        rewards = mdp.rewards if self._rewards is None else self._rewards
        later = run.back(last, rewards, mdp.discount, steps + 1)[1:]
        tables = map(run.spread, np.broadcast_to(rewards, (steps, *mdp.shape)))
        q = (action_values(run.model, *step) for step in zip(tables, later, strict=True))
        return frozen(np.stack([run.controller.memory.from_start(table) for table in q]))

    @cached_property
    def occupancy(self) -> Array:
        """The chance of each pair at each step, `(horizon, S, A)`; each step sums to 1."""
        if self._occupancy is not None:
            return self._occupancy
        self._run.add_each_step(1.0, chances := np.zeros((len(self.values), *self.mdp.shape)))
        return frozen(chances)

    @cached_property
    def shares(self) -> Array:
        """The share of time in each pair, `(S, A)`, with steps weighted as their rewards are."""
        return shares_of(self._run) if self._shares is None else self._shares

    @cached_property
    def _run(self) -> Run:
        return Run(self.mdp, self._as_controller())

    def _own_duals(self) -> Array:
        return frozen(self.mdp.discount ** np.arange(len(self.values))[:, None] * self.values)

    def _by_state(self, rows: int | None) -> pd.DataFrame:
        """Return the value and the likeliest action at each step and state."""
        import pandas as pd

        count = self.values.size if rows is None else min(rows, self.values.size)
        steps, states = np.divmod(np.arange(count), self.mdp.n_states)
        labels = label_index(self.mdp.states[:rows], "state")[states]
        index = pd.MultiIndex.from_arrays([steps, labels], names=["step", "state"])
        table = self._choices
        if self._controller:
            table = policy_of(self.occupancy, self._controller.steps[:, : self.mdp.n_states])
        choices = table.reshape(self.values.size, *table.shape[2:])
        chosen = likeliest(self._probabilities(choices[:count]), self.mdp.actions)
        return pd.DataFrame({"value": self.values.ravel()[:count], **chosen}, index)


class Horizon(Criterion):
    """The return over a number of steps, plus the `terminal` value of the state entered last.

    Args:
        mdp: The model.
        horizon: The number of steps.
        terminal: `(S,)`.
        rewards: `(horizon, S, A)`, if they are not the model's.
    """

    horizon: int

    def __init__(
        self, mdp: MDP, horizon: int, terminal: Array, rewards: Array | None = None
    ) -> None:
        super().__init__(mdp)
        self.horizon, self.terminal = checked_horizon(mdp, horizon, MAX_VALUES), terminal
        self._rewards = mdp.rewards if rewards is None else rewards

    @property
    def shape(self) -> tuple[int, ...]:
        return self.horizon, *self.mdp.shape

    @property
    def rewards(self) -> Array:
        return self._rewards

    @property
    def discounts(self) -> Array:
        """γᵗ, shaped to multiply the visits."""
        return self.mdp.discount ** np.arange(self.horizon)[:, None, None]

    @cached_property
    def duration(self) -> float:
        return float(self.discounts.sum())

    def shares(self, found: Solution) -> Array:
        assert isinstance(found, HorizonSolution)
        return found.shares

    def unpaid(self) -> Horizon:
        return Horizon(self.mdp, self.horizon, 0 * self.terminal, np.zeros(self.mdp.shape))

    def charged(self, costs: Array) -> Horizon:
        return Horizon(self.mdp, self.horizon, self.terminal, self.rewards - costs / self.duration)

    def respond(self, relative: float, guess: Array | None, costs: Array | None) -> HorizonSolution:
        """Return the optimum; `costs` are those of the shares `(S, A)`, or of the visits."""
        if costs is None or costs.ndim == 2:
            return self._induct(self.rewards if costs is None else self.charged(costs).rewards)
        # These costs are not discounted, so the discount moves into the rewards.
        terminal = self.mdp.discount**self.horizon * self.terminal
        undiscounted = Horizon(self.mdp.with_discount(1), self.horizon, terminal)
        return undiscounted._induct(self.discounts * self.rewards - costs)

    def evaluate(
        self, policy: Any, caution: BoundCaution, tolerance: float, **hints: Any
    ) -> HorizonSolution:
        mdp = self.mdp
        if not isinstance(policy, Controller):
            policy = Controller(mdp.shape, Memory(), frozen(policy), None)
        run, steps = Run(mdp, policy), policy.steps
        values = run.back(run.spread(self.terminal), self.rewards, mdp.discount, self.horizon + 1)
        # Rewards of both signs may cancel within a state, and leave their rounding behind.
        mixed = (
            largest(self.rewards * (steps > 0).any(axis=0)[: mdp.n_states])
            if steps.ndim == 3
            else 0
        )
        sizes = np.array([largest(values), mixed])
        if run.model is mdp:
            found = self._with_rounding(values, steps, sizes, self.rewards)
            return replace(found, _shares=shares_of(run))
        found = self._with_rounding(
            policy.memory.from_start(values, 1), policy.first_step, sizes, self.rewards
        )
        return replace(found, _controller=policy, _shares=shares_of(run))

    def _induct(self, rewards: Array) -> HorizonSolution:
        """Return the optimum for `rewards`, which are `(S, A)` or `(horizon, S, A)`."""
        mdp, horizon = self.mdp, self.horizon
        values, sizes = np.empty((horizon + 1, mdp.n_states)), np.empty(horizon + 1)
        values[-1], sizes[-1] = self.terminal, largest(self.terminal)
        actions = np.empty((horizon, mdp.n_states), np.min_scalar_type(mdp.n_actions))
        tables = np.broadcast_to(mdp.restrict(rewards), self.shape)
        stride = 1 if rewards.ndim == 3 else 1 + OUTCOMES_PER_TICK // mdp.dynamics.n_outcomes
        for end in range(horizon, 0, -stride):
            steps = slice(first := max(end - stride, 0), end)
            table, window = frozen(tables[first]), values[first : end + 1]
            steps_back(mdp.dynamics.rows, table, mdp.discount, window, actions[steps], sizes[steps])
            tick("values", float(sizes[first]) * first / horizon)
        return self._with_rounding(values, actions, sizes, rewards)

    def _with_rounding(
        self, values: Array, choices: Array, sizes: Array, rewards: Array
    ) -> HorizonSolution:
        """Induction is exact, but each step rounds the values that it reads and writes."""
        mdp, size = self.mdp, largest(sizes)
        if not size < np.inf:
            raise ModelError("the values overflow; scale the rewards down")
        steps = min(self.horizon, 1 / (1 - mdp.discount) if mdp.discount < 1 else np.inf)
        error = 4 * (digits(mdp) + mdp.n_actions * EPSILON) * steps * size
        return HorizonSolution(
            mdp,
            frozen(choices),
            frozen(values[:-1]),
            gap=error,
            residual=error,
            _terminal=self.terminal,
            _rewards=rewards,
            _gap_scale=Scale(size, error),
            _residual_scale=Scale(size, error),
        )


def checked_horizon(mdp: MDP, horizon: int, most: int) -> int:
    """Return the horizon, unless it would take more than `most` values."""
    if as_count(horizon, "horizon") * mdp.n_states > most:
        raise ModelError(
            f"{horizon:,} steps of {mdp.n_states:,} states exceed the limit of {most:,} values; "
            "shorten the horizon"
        )
    return int(horizon)
