"""The best chance of reaching one set of states while avoiding another."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from dualcat.arrays import frozen
from dualcat.errors import ModelError
from dualcat.model.mdp import MDP, check_model
from dualcat.model.sets import as_mask, stopped_at
from dualcat.programs.base.flow import FlowProgram
from dualcat.programs.base.program import Scaling
from dualcat.programs.finite_horizon import FiniteHorizonProgram
from dualcat.programs.total_reward import TotalRewardProgram

if TYPE_CHECKING:
    import cvxpy as cp


class _Least(FlowProgram[Any]):
    """A minimisation, solved as the maximisation of its negative."""

    _is_least = True

    def solve(self, *arguments: Any, **options: Any) -> Any:
        """Solve the program as `Program.solve` does; the objective and values are the least."""
        found = super().solve(*arguments, **options)
        signed = {"values": found.values, "_duals": found.duals}
        signed |= {"_terminal": found._terminal} if hasattr(found, "_terminal") else {}
        if found._q is not None:
            signed["_q"] = np.where(np.isfinite(found._q), found._q, np.inf)
        raw = found.raw and replace(found.raw, objective=0.0 - found.raw.objective)
        return replace(found, raw=raw, **{name: frozen(0.0 - x) for name, x in signed.items()})

    def _limited(
        self, objective: Any, constraints: list[Any], variables: list[Any], scaling: Scaling
    ) -> cp.Problem:
        import cvxpy as cp

        posed = super()._limited(objective, constraints, variables, scaling)
        if scaling.is_private:
            return posed
        return cp.Problem(cp.Minimize(-posed.objective.expr), posed.constraints)


class LeastChanceProgram(_Least, TotalRewardProgram):
    """The least chance of ever succeeding: the total-reward program in which success pays −1."""


class LeastHorizonChanceProgram(_Least, FiniteHorizonProgram):
    """The least chance of succeeding in time: the horizon's program in which success pays −1."""


def chance_program(
    mdp: MDP,
    *,
    reach: Any = None,
    avoid: Any = None,
    horizon: int | None = None,
    minimise: bool = False,
) -> TotalRewardProgram | FiniteHorizonProgram:
    """Return the program whose values are the best chance of success; rewards play no part.

    Success is entering `reach` before `avoid` or, without `reach`, never entering `avoid`. The
    start counts as entered. The program's `mdp` is the model in which both sets are absorbing.

    Args:
        mdp: The model.
        reach: A boolean `(S,)` mask, such as `mdp.mask(labels)`.
        avoid: Another, which shares no state with it.
        horizon: The number of steps allowed; without it there is no limit.
        minimise: Whether to find the least chance instead.

    Examples:
        >>> coin = dc.MDP([[[0.5, 0.5]], [[0, 1]]], rewards=[0, 0], discount=1, start=[1, 0])
        >>> round(dc.chance_program(coin, reach=coin.mask([1]), horizon=2).solve().objective, 3)
        0.75
    """
    check_model(mdp)
    if reach is None and avoid is None:
        raise ModelError("give the states to reach, those to avoid, or both")
    goal, danger = as_mask(mdp, reach, "reach"), as_mask(mdp, avoid, "avoid")
    if (both := goal & danger).any():
        raise ModelError(f"state {mdp.states[int(both.argmax())]!r} is in both reach and avoid")
    if reach is None and mdp.dead_ends is not None:
        # Nothing is known of what follows a log's dead end, so it cannot count as safe.
        danger |= mdp.dead_ends
    unpaid = mdp._sibling(rewards=frozen(np.zeros(mdp.shape)), outcome_rewards=None, discount=1.0)
    stopped = stopped_at(unpaid, goal | danger)
    success = (~danger if reach is None else goal).astype(float)
    paid = frozen(0.0 - success if minimise else success)
    program: TotalRewardProgram | FiniteHorizonProgram
    if horizon is None:
        program = (LeastChanceProgram if minimise else TotalRewardProgram)(stopped, paid)
    else:
        kind = LeastHorizonChanceProgram if minimise else FiniteHorizonProgram
        program = kind(stopped, horizon, paid)
    program._decided = frozen(goal | danger)
    return program
