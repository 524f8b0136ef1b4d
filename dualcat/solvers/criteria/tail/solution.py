"""The answer to a program for tail risk."""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import Any, NoReturn, Self

from dualcat.cautions.caution import bind
from dualcat.errors import ModelError
from dualcat.evaluation.evaluate import Evaluation, evaluate_controller
from dualcat.evaluation.memory.controller import Controller
from dualcat.evaluation.memory.run import Run
from dualcat.solvers.solution import Scale, Solution


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class TailSolution(Solution):
    """A controller whose tail risk is proven to be near the best of any policy with any memory.

    The policy's own CVaR or EVaR, and the optimum, both lie between `objective` and `upper`. Only
    the model's start is optimised for, so `residual` is `gap`. The `values`, `q` and `occupancy`
    are those that `evaluate` gives.

    Attributes:
        level: The share of worst returns.
        horizon: The number of steps counted, or None for all.
    """

    level: float
    horizon: int | None
    _attained: float

    @classmethod
    def of(cls, run: Run, low: float, high: float, scale: Scale, **own: Any) -> Self:
        """Return the solution of a controller that attains `low`, where none exceeds `high`."""
        found = evaluate_controller(run.mdp, run.controller, bind(None, run.mdp), run)
        known = {field.name: getattr(found, field.name) for field in fields(Evaluation)}
        known["_controller"], gap = run.controller, abs(high - low)
        proof = {"gap": gap, "residual": gap, "_gap_scale": scale, "_residual_scale": scale}
        return cls(**known, **proof, _attained=low, **own)  # type: ignore[arg-type]

    @property
    def policy(self) -> Controller:
        """The controller."""
        return self._as_controller()

    @property
    def objective(self) -> float:
        """The CVaR or EVaR that the policy is proven to attain from the start."""
        return self._attained

    def _own_duals(self) -> NoReturn:
        raise ModelError(
            "tail risk has no multipliers over the model's own states; the constraints of the "
            "program's `problem` hold those of its linear program"
        )
