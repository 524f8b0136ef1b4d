"""Dynamic programming for the entropic utility, with its certificate."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from dualcat.arrays import EPSILON, Array, frozen, largest
from dualcat.display import Displayable, label_index
from dualcat.evaluation.utility import UtilityBackup, fading_betas, mixed_utility
from dualcat.kernels.bellman import first_best
from dualcat.model.mdp import MDP
from dualcat.model.tables import choosing, one_hot, under
from dualcat.progress import tick
from dualcat.solvers.accuracy import rounding
from dualcat.solvers.criteria.discounted.policy_iteration import optimise

if TYPE_CHECKING:
    import pandas as pd

POLICY_SWEEPS = 12
"""How often a policy is swept between two improvements, each of which costs A such sweeps."""


@dataclass(frozen=True, eq=False, repr=False)
class EntropicSolution(Displayable):
    """A policy's entropic utilities, with the proof of how near they are to the optimum.

    Attributes:
        mdp: The model.
        beta: β.
        values: `(horizon, S)`, first step first. Row t is the utility at βγᵗ of the return that
            remains, discounted to step t.
        gap: A proven bound on the optimum less `objective`; None where an added constraint binds.
            Where the program fixes the policy, a bound on the error of rounding.
        residual: The same bound for the worst step and state.
        solver: `"structured"`, or the name of the CVXPY solver that ran.
    """

    mdp: MDP
    beta: float
    values: Array
    gap: float | None
    residual: float
    solver: str
    _followed: Array = field(kw_only=True)
    _noise: float = field(kw_only=True)

    @cached_property
    def policy(self) -> Array:
        """`(horizon, S, A)` probabilities."""
        if self._followed.ndim == 3:
            return self._followed
        return frozen(choosing(self._followed, self.mdp.n_actions))

    @cached_property
    def q(self) -> Array:
        """The utility of each first action, `(horizon, S, A)`; `-inf` where it is forbidden."""
        back_up, later = UtilityBackup(self.mdp), [*self.values[1:], np.zeros(self.mdp.n_states)]
        steps = fading_betas(self.mdp, self.beta, len(later))
        return frozen(np.stack([back_up(later[step], beta) for step, beta in steps][::-1]))

    @property
    def objective(self) -> float:
        """The utility of the return from the start, the draw of the first state included."""
        return float(mixed_utility(self.mdp.start[None], self.values[:1], self.beta)[0])

    def meets(self, tolerance: float) -> bool:
        """Return whether the residual is within `tolerance` of the largest value, or rounding."""
        return self.residual <= tolerance * largest(self.values) + 2 * self._noise

    def summary(self) -> dict[str, object]:
        """Return the objective and its certificate."""
        gap = "not proved" if self.gap is None else self.gap
        figures = {"objective": self.objective, "beta": self.beta, "horizon": len(self.values)}
        return {**figures, "gap": gap, "residual": self.residual, "solver": self.solver}

    def to_frame(self, rows: int | None = None) -> pd.DataFrame:
        """Return each state's utility and likeliest action at the first step."""
        import pandas as pd

        first = one_hot(self._followed[0], self.mdp.n_actions)[:rows].argmax(axis=1)
        actions = label_index(self.mdp.actions, "action")[first]
        states = label_index(self.mdp.states[:rows], "state")
        return pd.DataFrame({"value": self.values[0, :rows], "action": actions}, index=states)


def induct(
    mdp: MDP, beta: float, horizon: int, followed: Array | None, optimising: bool, solver: str
) -> EntropicSolution:
    """Evaluate `followed`, `(horizon, S)` or `(horizon, S, A)`, or else the greedy policy.

    A utility is monotone and shifts with a constant, so the optimum exceeds the policy's value by
    at most the step's largest regret plus γ times the same bound one step later.
    """
    back_up, values = UtilityBackup(mdp), np.zeros((horizon + 1, mdp.n_states))
    chosen = np.empty((horizon, mdp.n_states), np.int32) if followed is None else followed
    digits = 8 * (4 + mdp.dynamics.widest + mdp.n_actions) * EPSILON
    largest_reward = largest(back_up.paid)
    error = residual = noise = worst_noise = 0.0
    for step, step_beta in fading_betas(mdp, beta, horizon):
        taken = None if optimising else one_hot(chosen[step], mdp.n_actions) > 0
        q = frozen(back_up(values[step + 1], step_beta, taken))
        size = largest(values[step + 1])
        if followed is None:
            chosen[step] = first_best(q, 4 * EPSILON * size)
        is_mixed = chosen.ndim == 3
        values[step] = (
            mixed_utility(chosen[step], q, step_beta) if is_mixed else under(chosen[step], q)
        )
        regret = float((q - values[step, :, None]).max()) if optimising else 0.0
        rounded = digits * (largest_reward + size)
        error, noise = regret + rounded + mdp.discount * error, rounded + mdp.discount * noise
        residual, worst_noise = max(residual, error), max(worst_noise, noise)
        tick("utilities", residual)
    # `frozen` would spell out a stationary policy once for each step.
    kept = frozen(chosen) if chosen.flags.writeable else chosen
    return EntropicSolution(
        mdp, beta, frozen(values[:-1]), error, residual, solver, _followed=kept, _noise=worst_noise
    )


def optimise_stationary(mdp: MDP, beta: float, tolerance: float = 1e-7) -> Array:
    """Return `(S,)` actions that are optimal for V = max_a U_β[r + γ·V(s′)], with β fixed.

    That backup is a γ-contraction, so modified policy iteration converges as it does for the mean.
    """
    back_up = UtilityBackup(mdp)
    values = optimise(mdp, mdp.restrict(mdp.rewards), relative=tolerance).values
    while True:
        q, size = frozen(back_up(values, beta)), largest(values)
        actions = first_best(q, 4 * EPSILON * size)
        improved = under(actions, q)
        error = float(np.ptp(improved - values)) / mdp.leak
        if error <= tolerance * size + 16 * rounding(mdp, size + largest(back_up.paid)):
            return frozen(actions)
        tick("utilities", error)
        values, taken = improved, one_hot(actions, mdp.n_actions) > 0
        for _ in range(POLICY_SWEEPS):
            values = under(actions, back_up(values, beta, taken))
