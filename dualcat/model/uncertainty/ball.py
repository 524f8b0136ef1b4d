"""The distributions near the model's own."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dualcat.arguments import as_floats, as_non_negative
from dualcat.arrays import frozen
from dualcat.errors import ModelError
from dualcat.model.mdp import MDP
from dualcat.model.tables import as_table, on_pairs
from dualcat.model.uncertainty.nature import Nature, Uncertainty


@dataclass(frozen=True, eq=False, repr=False)
class L1Ball(Uncertainty):
    """For each pair, the distributions p over its own outcomes with Σ|p − p̄| ≤ radius.

    So nature moves at most radius/2 of probability, and what the model calls impossible stays so.
    Each outcome keeps its reward, and two that enter one state with different rewards are two.

    Args:
        radius: A number, `(S,)` or `(S, A)`. From 2 on, the worst outcome is certain.

    Examples:
        >>> toss = [0, 0], [0, 0], [0.5, 0.5], [0, 1]
        >>> coin = dc.MDP.from_outcomes(*toss, shape=(1, 1), discount=0)
        >>> dc.robust_program(coin, dc.L1Ball(0.5)).solve().objective
        0.25
    """

    radius: Any
    formula = r"\sum_k \bigl| x(s,a,k) - \bar p(k \mid s,a)\, d(s,a) \bigr| \le \epsilon\, d(s,a)"

    def __post_init__(self) -> None:
        if as_floats(self.radius, "radius").ndim == 0:
            radius: Any = as_non_negative(self.radius, "radius")
        elif ((radius := as_table(self.radius, "radius")) < 0).any():
            raise ModelError(f"radius must not be negative, but holds {float(radius.min()):g}")
        self.__dict__.update(radius=radius)

    def bind(self, mdp: MDP) -> Nature:
        """Return nature's options, which are the outcomes themselves."""
        dynamics, count = mdp.dynamics, mdp.dynamics.n_outcomes
        radius = on_pairs(mdp, self.radius, "radius") if np.ndim(self.radius) else self.radius
        options = np.arange(count + 1, dtype=np.int32), dynamics.successors, np.ones(count)
        movable = frozen((np.minimum(radius / 2, 1) * mdp.allowed).ravel())
        centre = dynamics.probabilities
        return Nature(
            mdp, dynamics.offsets, options, mdp.outcome_rewards, centre, centre, movable, True
        )

    def __repr__(self) -> str:
        shape = np.shape(self.radius)
        return f"L1Ball({f'a table of shape {shape}' if shape else f'{self.radius:g}'})"
