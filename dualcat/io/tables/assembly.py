"""From rows of outcomes to a model: what transition tables and logs share."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from dualcat.arguments import as_number
from dualcat.arrays import Array
from dualcat.errors import ModelError
from dualcat.model.alignment import axes_of, is_default, places
from dualcat.model.dynamics import most_pairs
from dualcat.model.labels import Labels
from dualcat.model.mdp import MDP
from dualcat.model.outcomes import Outcomes


def check_pairs(states: Labels, actions: Labels, rows: int, source: str) -> None:
    """Refuse a table whose `(S, A)` arrays would dwarf it."""
    if len(states) * len(actions) > (limit := most_pairs(rows)):
        raise ModelError(
            f"{source}: {len(states):,} states and {len(actions):,} actions make more than "
            f"{limit:,} pairs, the limit for {rows:,} rows; let states share the names of their "
            "actions, such as 0, 1, 2"
        )


def assemble(
    outcomes: Outcomes,
    states: Labels,
    actions: Labels,
    discount: float,
    start: Any,
    terminated: Array | None = None,
) -> MDP:
    """Return the model of these outcomes, in which a state without any is absorbing.

    It pays nothing. `start` may also map labels to probabilities.
    """
    n_actions = len(actions)
    is_listed = np.zeros(len(states) * n_actions, dtype=bool)
    is_listed[outcomes.pairs] = True
    is_idle = ~is_listed.reshape(-1, n_actions).any(axis=1)
    if is_idle.any():
        pairs = np.flatnonzero(is_idle.repeat(n_actions))
        loops = Outcomes(pairs, pairs // n_actions, np.ones(len(pairs)), np.zeros(len(pairs)))
        outcomes = Outcomes(*map(np.append, outcomes, loops))
        terminated = None if terminated is None else np.pad(terminated, (0, len(pairs)))
    mdp = MDP.from_outcomes(
        *outcomes,
        shape=(len(states), n_actions),
        discount=discount,
        start=start_over(states, start),
        terminated=terminated,
        states=states,
        actions=actions,
    )
    return _in_smallest_form(mdp)


def start_over(states: Labels, start: Any) -> Any:
    """Return probabilities by label as `(S,)`, with 0 for the rest; other starts pass through."""
    axes = axes_of(start, "start")
    if not isinstance(start, Mapping) and (len(axes) != 1 or is_default(axes[0])):
        return start
    given = list(start.keys())
    if len(set(given)) < len(given):
        raise ModelError(f"start repeats state {Counter(given).most_common(1)[0][0]!r}")
    weights = np.zeros(len(states))
    weights[places(given, states, "state", "start")] = [
        as_number(weight, f"the start probability of {label!r}") for label, weight in start.items()
    ]
    return weights


def _in_smallest_form(mdp: MDP) -> MDP:
    """Keep rewards per pair where no outcome changes them, so that no mean rounds them."""
    paid, dynamics = mdp.reward_signal.table, mdp.dynamics
    firsts = paid.take(dynamics.offsets[:-1], mode="clip")
    if np.array_equal(firsts.repeat(dynamics.counts), paid):
        return mdp.with_rewards(firsts.reshape(mdp.shape))
    return mdp
