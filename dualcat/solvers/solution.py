"""The answer to a program, under any criterion."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from dualcat.arguments import as_choice, as_count
from dualcat.arrays import Array, Immutable, frozen
from dualcat.cautions.terms import Envelope
from dualcat.errors import SolverError
from dualcat.evaluation.evaluate import Evaluation
from dualcat.solvers.inspection.standing import Standing

if TYPE_CHECKING:
    import pandas as pd

    from dualcat.solvers.inspection.sensitivity import Gradient

STRUCTURED = "structured"
NO_PRICES = frozen(np.empty(0))


class Scale(NamedTuple):
    """What an error is judged against.

    Attributes:
        size: What the tolerance is relative to.
        floor: The error that rounding alone may cause.
    """

    size: float
    floor: float

    def allowance(self, tolerance: float) -> float:
        """Return the largest error that meets a tolerance; none does if the scale is not finite."""
        allowed = tolerance * self.size + self.floor
        return allowed if math.isfinite(allowed) else -math.inf


@dataclass(frozen=True, eq=False)
class Raw(Immutable):
    """A CVXPY solver's own answer, in the program's units and before any polishing.

    Attributes:
        objective: The optimum that it found.
        variable: The value that it gave the program's variable.
        status: CVXPY's word for how it ended.
        seconds: The time that it took, with CVXPY's compiling.
    """

    objective: float
    variable: Array
    status: str
    seconds: float


class Shown(NamedTuple):
    """What a program displays after a CVXPY solver has run, beside what the policy gives.

    Attributes:
        added: The multipliers of the added constraints.
        variables: The values of their own variables, by id.
        own: The values of the program's variables and its constraints' multipliers, if they are
            the solver's and not the policy's.
    """

    added: Sequence[Any] = ()
    variables: Sequence[tuple[int, Any]] = ()
    own: tuple[list[Array], list[Any]] | None = None


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Solution(Evaluation):
    """A policy's evaluation, with the proof of how near it is to the program's optimum.

    Attributes:
        gap: A proven bound on the optimum less `objective`. It is None only where an added
            constraint has moved a variable such as V away from every policy's.
        residual: A bound on how far the policy is from optimal in its worst state, visited or
            not, for the reward less each caution and constraint at its price. Where the program
            fixes the policy, a bound on the error in its values; where the policy may have memory,
            on that in the priced values.
        prices: For each constraint, what the objective improves per unit that it is loosened.
        solver: `"structured"`, or the name of the CVXPY solver that ran.
        raw: That solver's own answer; None from the structured solver.

    Examples:
        >>> moves = [[[1, 0], [0, 1]]] * 2  # action k leads to state k
        >>> mdp = dc.MDP(moves, rewards=[0, 1], discount=0.9, start=[1, 0])
        >>> solution = dc.solve(mdp)
        >>> print(round(solution.objective, 3), solution.actions, solution.gap < 1e-6)
        9.0 [1 1] True
    """

    gap: float | None
    residual: float
    prices: Array = field(default_factory=lambda: NO_PRICES)
    solver: str = STRUCTURED
    raw: Raw | None = None
    _duals: Array | None = None
    # The priced reward is the reward less these (S, A) costs per unit of occupancy.
    _costs: Array | None = None
    _shown: Shown = field(default_factory=Shown)
    _standings: tuple[Standing, ...] = ()
    _envelope: Envelope | None = None
    _is_least: bool = False
    # If the objective is a chance of success, the states in which an episode is decided.
    _decided: Array | None = None
    _gap_scale: Scale
    _residual_scale: Scale

    _headline = (*Evaluation._headline, "gap", "residual", "solver")

    @property
    def duals(self) -> Array:
        """The multipliers of the program's main constraint, with the sign of its dual's variable.

        They are the occupancy for the Q-LP and the V-LP, the action values for the dual Q-LP, and
        for a program over visits the values of the priced reward.
        """
        return self._own_duals() if self._duals is None else self._duals

    @property
    def error(self) -> float:
        """`gap`, or infinity if there is none."""
        return math.inf if self.gap is None else self.gap

    @property
    def upper(self) -> float:
        """A proven bound on the optimum."""
        return self.objective + self.error

    def meets(self, tolerance: float, in_every_state: bool = True) -> bool:
        """Return whether the gap, and unless told otherwise the residual, meet a tolerance."""
        is_close = not in_every_state or self.residual <= self._residual_scale.allowance(tolerance)
        return is_close and self.error <= self._gap_scale.allowance(tolerance)

    def summary(self) -> dict[str, object]:
        """Return the objective and its certificate."""
        return super().summary() | ({"gap": "not proved"} if self.gap is None else {})

    @cached_property
    def gradient(self) -> Gradient:
        """The objective's derivatives in the rewards, transitions, start and discount."""
        from dualcat.solvers.inspection.sensitivity import gradient_of

        return gradient_of(self)

    def stable_range(self, direction: Any) -> tuple[float, float]:
        """Return the least and the largest t for which the policy is optimal under r + t·direction.

        Optimal means in every state, visited or not. The prices of budgets move with t. Where a
        caution has a kink at the answer, the true range may be wider.

        Args:
            direction: In any form that rewards take, such as `(S,)` or `(S, A)`.
        """
        from dualcat.solvers.inspection.sensitivity import stable_range

        return stable_range(self, direction)

    def to_frame(self, rows: int | None = None, *, by: str = "state") -> pd.DataFrame:
        """Return the answer as a table, whose `attrs["units"]` gives the columns' units.

        Args:
            rows: How many of the first rows to keep; all by default.
            by: `"state"`: the value, the occupancy, the likeliest action and, where a caution or a
                constraint makes it differ from the value, the flow constraint's `dual`.
                `"pair"`: for each allowed pair the policy, occupancy, q, `slack` V − r̃ − γPV in
                the rewards' units, `reduced_cost` (the multiplier of d ≥ 0) and whether it `binds`.
                No table holds a `Controller`, so it gets each action's `frequency` and no `policy`.
                `"constraint"`: for each row of your constraints its value, limit, slack and price.
        """
        from dualcat.solvers.inspection import tables

        rows = None if rows is None else as_count(rows, "rows", 0)
        if as_choice(by, ("state", "pair", "constraint"), "table") != "state":
            return (tables.by_pair if by == "pair" else tables.by_constraint)(self, rows)
        frame = self._by_state(rows)
        frame.attrs["units"] = tables.state_units(self, frame.columns)
        return frame

    def _by_state(self, rows: int | None) -> pd.DataFrame:
        return self._frame(self._columns(), self._choices, rows)

    def _columns(self) -> dict[str, Array]:
        return super()._columns() | ({} if self._costs is None else {"dual": self._state_prices})

    @property
    def _state_prices(self) -> Array:
        """The values of the priced reward, whichever program of a dual pair was solved."""
        if (priced := getattr(self, "priced_values", None)) is not None:
            return priced
        is_of_flow = self._duals is not None and self._duals.shape == self.values.shape
        return self.duals if is_of_flow else self.values

    def _own_duals(self) -> Array:
        return self.occupancy


def unmet(solution: Solution, tolerance: float, advice: str = "try another solver") -> SolverError:
    """Return the error for an answer that misses the tolerance."""
    allowed = solution._gap_scale.allowance(tolerance)
    return SolverError(
        f"no certified answer within the cap on iterations: the gap is {solution.gap:.2g} and the "
        f"residual {solution.residual:.2g}, where {allowed:.2g} is allowed; loosen the "
        f"tolerance or {advice}"
    )
