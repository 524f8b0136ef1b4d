"""Dynamic programming for the entropic utility, with its certificate."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from dualcat.arrays import EPSILON, Array, frozen, largest
from dualcat.display import label_index
from dualcat.errors import ModelError
from dualcat.evaluation.accuracy import rounding
from dualcat.evaluation.utility import UtilityBackup, fading_betas, mixed_utility
from dualcat.kernels.bellman import first_best
from dualcat.model.mdp import MDP, paid_on_outcomes
from dualcat.model.tables import one_hot, under
from dualcat.progress import tick
from dualcat.solvers.criteria.discounted.policy_iteration import optimise
from dualcat.solvers.criteria.horizon import HorizonSolution
from dualcat.solvers.solution import Scale

if TYPE_CHECKING:
    import pandas as pd

MAX_EXPONENT = 700.0
MAX_VALUES = 250_000_000
"""The most steps times states; their values and actions take 3 GB."""
POLICY_SWEEPS = 12
"""How often a policy is swept between two improvements, each of which costs A such sweeps."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class EntropicSolution(HorizonSolution):
    """A policy's entropic utilities over a horizon. Its `objective` is the start's.

    Attributes:
        beta: β.
        values: `(horizon, S)`, first step first. Row t is the utility at βγᵗ of the return that
            remains, discounted to step t.
    """

    beta: float
    _headline = ("objective", "beta", "horizon", "gap", "residual", "solver")

    @property
    def horizon(self) -> int:
        """The number of steps."""
        return len(self.values)

    @cached_property
    def expected_return(self) -> float:
        """The mean of the return from the start distribution."""
        each_step = np.einsum("tsa,sa->t", self.occupancy, self.mdp.rewards)
        return float(self.mdp.discount ** np.arange(self.horizon) @ each_step)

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

    def _by_state(self, rows: int | None) -> pd.DataFrame:
        """Return each state's utility and likeliest action at the first step."""
        import pandas as pd

        first = one_hot(self._choices[0], self.mdp.n_actions)[:rows].argmax(axis=1)
        actions = label_index(self.mdp.actions, "action")[first]
        states = label_index(self.mdp.states[:rows], "state")
        return pd.DataFrame({"value": self.values[0, :rows], "action": actions}, index=states)

    def _own_duals(self) -> Array:
        """Return the flow `(horizon, S, A)` that each step and state's unit weight sends on."""
        scale = 1.0 if self.beta else self.mdp.discount
        flows, arriving = [], np.zeros(self.mdp.n_states)
        for policy, step in zip(
            self.policy, tilted(self.mdp, self.beta, self.horizon), strict=True
        ):
            flows.append((1 + scale * arriving)[:, None] * policy)
            arriving = flows[-1].ravel() @ step
        return frozen(np.stack(flows))


def exponents(mdp: MDP, beta: float, horizon: int) -> Array:
    """Return βγᵗr for each step and outcome."""
    found = beta * mdp.discount ** np.arange(horizon)[:, None] * paid_on_outcomes(mdp)
    if found.max() > MAX_EXPONENT:
        raise ModelError(
            f"the LP's coefficient exp(β·r) overflows at β·r = {found.max():g}; "
            "solve() with the default solver does not need it"
        )
    return found


def tilted(mdp: MDP, beta: float, horizon: int) -> list[sparse.csr_array]:
    """Return each step's `(S·A, S)` matrix of p·exp(βγᵗr)."""
    dynamics, shape = mdp.dynamics, mdp.transitions.shape
    weights = dynamics.probabilities * np.exp(exponents(mdp, beta, horizon))
    return [sparse.csr_array((w, (dynamics.pairs, dynamics.successors)), shape) for w in weights]


def induct(
    mdp: MDP,
    beta: float,
    horizon: int,
    followed: Array | None,
    optimising: bool,
    terminal: Array | float = 0.0,
) -> EntropicSolution:
    """Evaluate `followed`, `(horizon, S)` or `(horizon, S, A)`, or else the greedy policy.

    A utility is monotone and shifts with a constant, so the optimum exceeds the policy's value by
    at most the step's largest regret plus γ times the same bound one step later. `terminal` is
    the sure value `(S,)` of the state that the last step enters.
    """
    back_up, values = UtilityBackup(mdp), np.zeros((horizon + 1, mdp.n_states))
    values[-1] = terminal
    chosen = np.empty((horizon, mdp.n_states), np.int32) if followed is None else followed
    digits = 8 * (4 + mdp.dynamics.widest + mdp.n_actions) * EPSILON
    largest_reward = largest(back_up.paid)
    error = residual = noise = worst_noise = 0.0
    for step, step_beta in fading_betas(mdp, beta, horizon):
        taken = None if optimising else one_hot(chosen[step], mdp.n_actions) > 0
        q = frozen(back_up(values[step + 1], step_beta, taken))
        size = largest(values[step + 1])
        if followed is None:
            chosen[step] = first_best(q)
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
    scale = Scale(largest(values), 2 * worst_noise)
    proof = {"gap": error, "residual": residual, "_gap_scale": scale, "_residual_scale": scale}
    return EntropicSolution(mdp, kept, frozen(values[:-1]), beta=beta, **proof)  # type: ignore[arg-type]


def optimise_stationary(mdp: MDP, beta: float, tolerance: float = 1e-7) -> Array:
    """Return `(S,)` actions that are optimal for V = max_a U_β[r + γ·V(s′)], with β fixed.

    That backup is a γ-contraction, so modified policy iteration converges as it does for the mean.
    """
    back_up = UtilityBackup(mdp)
    values = optimise(mdp, mdp.restrict(mdp.rewards), relative=tolerance).values
    while True:
        q, size = frozen(back_up(values, beta)), largest(values)
        actions = first_best(q)
        improved = under(actions, q)
        error = float(np.ptp(improved - values)) / mdp.leak
        if error <= tolerance * size + 16 * rounding(mdp, size + largest(back_up.paid)):
            return frozen(actions)
        tick("utilities", error)
        values, taken = improved, one_hot(actions, mdp.n_actions) > 0
        for _ in range(POLICY_SWEEPS):
            values = under(actions, back_up(values, beta, taken))
