"""Off-policy evaluation: what a log says of a policy's return."""

from __future__ import annotations

import math
import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from dualcat.arguments import as_count, as_strict_share
from dualcat.arrays import Array, frozen
from dualcat.display import Displayable, pair_frame
from dualcat.errors import ModelError
from dualcat.evaluation.evaluate import occupancy_of
from dualcat.evaluation.memory.controller import as_controller
from dualcat.io.logs.evidence import Evidence
from dualcat.io.logs.excursions import Excursion
from dualcat.io.logs.interval import interval
from dualcat.io.logs.steps import Steps
from dualcat.model.labels import TERMINAL
from dualcat.model.mdp import MDP

MOST_CONFIDENCE = 0.9999
"""The number of reweighted models grows as 1/(1 − confidence), and is 50,000 here."""
MOST_OUTCOMES = 20_000_000
"""The most in the product of a log's model and a policy's memory, which then takes about 2 GB."""


@dataclass(frozen=True, eq=False, repr=False)
class Estimate(Displayable):
    """What a log says of a policy's expected return. `Log` has an example.

    Attributes:
        value: The return in the empirical model, with the least reward for ever from the policy's
            first untried pair on.
        low: The lower end of an interval for the true return.
        high: The upper end.
        uncovered: The share of the policy's discounted time from its first untried pair on.
        confidence: The interval's.

    Examples:
        >>> import gymnasium
        >>> env = gymnasium.make("FrozenLake-v1", desc=["SFG"], is_slippery=False)
        >>> log = dc.from_simulator(env, discount=0.9, samples=20)
        >>> found = log.estimate(dc.solve(log.mdp))
        >>> print(round(found.value, 3), found.low <= 0.9 <= found.high)
        0.9 True
    """

    value: float
    low: float
    high: float
    uncovered: float
    confidence: float
    _occupancy: Array
    _evidence: Evidence
    _logging_policy: Array

    @cached_property
    def ratios(self) -> Array:
        """The policy's occupancy over `log.occupancy`, `(S, A)`; 0 where the log has none."""
        ours, logged = self._occupancy, occupancy_of(self._evidence.widest, self._logging_policy)
        return frozen(np.divide(ours, logged, out=np.zeros(logged.shape), where=logged > 0))

    def summary(self) -> dict[str, object]:
        """Return the value, its interval and the uncovered share."""
        names = ("value", "low", "high", "uncovered", "confidence")
        return {name: getattr(self, name) for name in names}

    def to_frame(self, rows: int | None = None) -> pd.DataFrame:
        """Return the pairs that the policy takes, with their counts in the log and their shares."""
        columns = {"count": self._evidence.counts, "occupancy": self._occupancy}
        return pair_frame(self._evidence.setting.labels, self._occupancy, columns, rows)


def estimate(
    evidence: Evidence,
    steps: Steps | None,
    logging_policy: Array,
    policy: Any,
    confidence: float,
    seed: int,
) -> Estimate:
    """Do the work of `Log.estimate`."""
    if (confidence := as_strict_share(confidence, "confidence")) > MOST_CONFIDENCE:
        raise ModelError(f"confidence must be at most {MOST_CONFIDENCE}, not {confidence!r}")
    mdp, rng = evidence.widest, np.random.default_rng(as_count(seed, "seed", 0))
    _check_labels(mdp, policy)
    controller = as_controller(mdp, policy)
    if mdp.discount == 1 and controller.then is not None:
        raise ModelError(
            "no log can bound an undiscounted return without a horizon; use a discount below 1, "
            "or a policy (T, S, A) over T steps"
        )
    size, outcomes = controller.memory.size, mdp.dynamics.n_outcomes
    if size > 1 and size * outcomes > MOST_OUTCOMES:
        raise ModelError(
            f"the policy's {size:,} memories and the log's {outcomes:,} distinct outcomes make "
            f"more than {MOST_OUTCOMES:,} together, the limit; round the rewards, or use a policy "
            "with less memory, as a looser tolerance gives"
        )
    excursion = Excursion(mdp, controller, evidence.is_unknown)
    occupancy = excursion.occupancy()
    if any(evidence.setting.reward_range):
        low, high = interval(evidence, steps, controller, confidence, rng)
    else:
        low, high = -math.inf, math.inf
        warnings.warn(
            "every logged reward is 0, so nothing bounds those that were missed, and the interval "
            "is infinite; pass reward_range= to from_log",
            stacklevel=3,
        )
    value = excursion.duration * float(np.vdot(occupancy, mdp.rewards))
    uncovered = min(float(occupancy[evidence.is_unknown].sum()), 1.0)
    ends = min(low, value), max(high, value)
    return Estimate(value, *ends, uncovered, confidence, occupancy, evidence, logging_policy)


def _check_labels(mdp: MDP, policy: Any) -> None:
    """Refuse a result whose table would be read by position, although its labels differ."""
    if not isinstance(own := getattr(getattr(policy, "library", policy), "mdp", None), MDP):
        return
    states = [[state for state in each.states if state != TERMINAL] for each in (own, mdp)]
    if states[0] != states[1] or list(own.actions) != list(mdp.actions):
        raise ModelError(
            "the policy's model has other states or actions than the log's, or another order; "
            "load the log with from_log(..., like=that model)"
        )
