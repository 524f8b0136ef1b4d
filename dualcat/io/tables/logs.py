"""The empirical model of logged transitions, and the policy that logged them."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dualcat.arrays import Array, frozen
from dualcat.display import Displayable, label_index
from dualcat.errors import ModelError
from dualcat.evaluation.evaluate import occupancy_of
from dualcat.io.tables.assembly import assemble, check_pairs, start_over
from dualcat.io.tables.episodes import Episodes
from dualcat.io.tables.header import DONE, TERMINATED, TRUNCATED
from dualcat.io.tables.numbering import Numbering
from dualcat.io.tables.sheet import Sheet
from dualcat.io.tables.spelling import near_misses, two_spellings
from dualcat.model.labels import TERMINAL, Axes, Labels
from dualcat.model.mdp import MDP
from dualcat.model.outcomes import Outcomes
from dualcat.model.signal import Signal
from dualcat.model.validation import checked_start


class Samples(NamedTuple):
    """Distinct outcomes, with their rewards' entries `(N, K)` and how often each was seen."""

    pairs: Array
    successors: Array
    rewards: Array
    ended: Array
    sizes: Array


@dataclass(frozen=True, eq=False, repr=False)
class Log(Displayable):
    """What a log shows of a model and of the policy that acted in it.

    Attributes:
        mdp: The empirical model, in which an action that was never tried is forbidden.
        counts: How many of the rows that the model rests on are of each pair, `(S, A)`.
        dead_ends: The states seen only at a cut-off. Nothing is known of them, so each earns the
            least reward for ever: the least that was logged, or 0 if that is less.
        dropped: How many rows were left out, since they only record an automatic reset.
    """

    mdp: MDP
    counts: Array
    dead_ends: tuple[Hashable, ...]
    dropped: int
    _reward_parts: Array

    def features(self) -> Signal:
        """Return each outcome's reward as features, one for each entry of a vector reward.

        `mdp.with_rewards(log.features() @ weights)` is a task, and a library takes them too.
        """
        return Signal(self._reward_parts, "outcome")

    @cached_property
    def forbidden(self) -> tuple[tuple[Hashable, Hashable], ...]:
        """The `(state, action)` labels of the pairs that were never tried, and so are forbidden."""
        states, actions = self.mdp.labels
        return tuple((states[s], actions[a]) for s, a in np.argwhere(~self.mdp.allowed).tolist())

    @cached_property
    def policy(self) -> Array:
        """The logging policy's frequencies, `(S, A)`; uniform in a state without rows."""
        weights = np.where(self.counts.any(axis=1, keepdims=True), self.counts, 1)
        return frozen(weights / weights.sum(axis=1, keepdims=True))

    @cached_property
    def occupancy(self) -> Array:
        """That policy's discounted occupancy in the model, `(S, A)`: a reference for `KL`."""
        return occupancy_of(self.mdp, self.policy)

    def summary(self) -> dict[str, object]:
        """Return the model's sizes, and how much the log leaves unknown."""
        return {
            **self.mdp.summary(),
            "rows": int(self.counts.sum()) + self.dropped,
            "dropped": self.dropped,
            "dead_ends": len(self.dead_ends),
            "forbidden": int((~self.mdp.allowed).sum()),
        }

    def to_frame(self, rows: int | None = None) -> pd.DataFrame:
        """Return each allowed pair's count, logging probability and mean reward."""
        states, actions = (index[:rows] for index in np.nonzero(self.mdp.allowed))
        return pd.DataFrame(
            {
                "state": label_index(self.mdp.states, "state")[states],
                "action": label_index(self.mdp.actions, "action")[actions],
                "count": self.counts[states, actions],
                "policy": self.policy[states, actions],
                "reward": self.mdp.rewards[states, actions],
            }
        )


def read_log(sheet: Sheet, discount: float, start: Any, autoreset: bool | None) -> Log:
    """Return the empirical model of a table of samples."""
    if autoreset is not None and not isinstance(autoreset, bool):
        raise ModelError(f"autoreset must be True or False, not {autoreset!r}")
    ended = _ended(sheet)
    states, (origins, successors) = _ids(sheet, "state", "next_state")
    actions, (chosen,) = _ids(sheet, "action")
    check_pairs(states, actions, len(sheet), sheet.source)
    pairs, rewards = origins * len(actions) + chosen, sheet.numbers("reward")
    if (infinite := np.isinf(rewards)).any():
        raise sheet.error(infinite.argmax(), "the reward is not finite")

    episodes = Episodes(sheet, origins, pairs, successors, ended)
    resets = episodes.resets(rewards, autoreset)
    firsts, kept = episodes.first_steps(resets), episodes.rows[~resets]
    origins, pairs, successors, rewards, ended = (
        column[kept] for column in (origins, pairs, successors, rewards, ended)
    )
    goes_on = np.zeros(len(states), dtype=bool)
    goes_on[successors[~ended]] = True
    goes_on[origins[(successors != origins) | (rewards != 0)]] = True
    states, successors = ends_apart(states, goes_on, successors, ended, sheet.source)
    samples = _distinct(pairs, successors, rewards, ended)
    has_rows, is_dead_end = _coverage(samples, (states, actions))
    if isinstance(start, str) and start == "uniform":
        start = has_rows / has_rows.sum()
    elif start is not None:
        start = checked_start(start_over(states, start), states)
    _check_typing(episodes, states, is_dead_end, firsts, start)
    if start is None:
        firsts |= episodes.unmarked_first_steps()
        start = np.bincount(episodes.origins[firsts], minlength=len(states)) / firsts.sum()
    return Log(**estimated(samples, (states, actions), discount, start), dropped=int(resets.sum()))


def estimated(samples: Samples, labels: Axes, discount: float, start: Array) -> dict[str, Any]:
    """Return the fields of the `Log` that these samples make."""
    (states, actions), order = labels, samples.pairs.argsort(kind="stable")
    pairs, successors, paid, _, sizes = (column[order] for column in samples)
    counts = np.bincount(pairs, sizes, len(states) * len(actions)).astype(int)
    has_rows, is_dead_end = _coverage(samples, labels)
    idle = is_dead_end[:, None] * paid.min(axis=0).clip(max=0) + 0.0
    outcomes = Outcomes(pairs, successors, sizes / counts[pairs], paid.sum(axis=1))
    mdp = assemble(outcomes, states, actions, discount, start, idle_rewards=idle.sum(axis=1))
    # The model keeps the outcomes in the order of their pairs, with the idle states' in between.
    parts = idle[mdp.dynamics.origins]
    parts[has_rows[mdp.dynamics.origins]] = paid
    return {
        "mdp": mdp,
        "counts": frozen(counts.reshape(mdp.shape)),
        "dead_ends": tuple(compress(states, is_dead_end)),
        "_reward_parts": frozen(parts),
    }


def _coverage(samples: Samples, labels: Axes) -> tuple[Array, Array]:
    """Return the masks of the states that have rows, and of those that neither have nor end."""
    n_states, n_actions = map(len, labels)
    has_rows = np.bincount(samples.pairs // n_actions, minlength=n_states) > 0
    is_end = np.bincount(samples.successors[samples.ended], minlength=n_states) > 0
    return has_rows, ~has_rows & ~is_end


def _ended(sheet: Sheet) -> Array:
    """Return the mask of rows on which an episode came to its end, and was not merely cut off."""
    if terminated := sheet.find(TERMINATED):
        return sheet.flags(terminated[0])
    if (done := sheet.find(DONE)) and (truncated := sheet.find(TRUNCATED)):
        return sheet.flags(done[0]) & ~sheet.flags(truncated[0])
    raise ModelError(
        f"{sheet.source}: a log needs a column 'terminated', true where the episode came to its "
        "end and false elsewhere, also where a time limit cut it off; 'done' serves only beside "
        "'truncated'"
    )


def _ids(sheet: Sheet, *names: str) -> Numbering:
    """Return labels and indices, unless one label's rows may be split between two spellings."""
    labels, columns = sheet.ids(*names)
    if twins := two_spellings(labels):
        raise sheet.twins_error(names[0], labels, columns, twins)
    return labels, columns


def ends_apart(
    states: Labels, goes_on: Array, successors: Array, ended: Array, source: str
) -> tuple[Labels, Array]:
    """Send to `"terminal"` the episodes that end in a state from which others go on, or could."""
    if not (diverted := ended & goes_on[successors]).any():
        return states, successors
    if TERMINAL not in states:
        states = (*states, TERMINAL)
    elif goes_on[states.index(TERMINAL)]:
        raise ModelError(f"{source}: episodes go on from {TERMINAL!r}; rename that state")
    return states, np.where(diverted, states.index(TERMINAL), successors)


def _check_typing(
    episodes: Episodes, states: Labels, is_dead_end: Array, firsts: Array, start: Array | None
) -> None:
    """Refuse a near miss of another state, which episodes enter or leave without explanation."""
    from_nowhere = np.ones(len(states), dtype=bool) if start is None else start == 0
    from_nowhere[episodes.successors] = from_nowhere[episodes.origins[firsts]] = False
    is_suspect = is_dead_end | from_nowhere
    is_suspect[episodes.successors[episodes.stops]] = False
    for suspect, other in near_misses(states, is_suspect):
        if (found := (episodes.origins == suspect) | (episodes.successors == suspect)).any():
            raise episodes.sheet.error(
                episodes.rows[found.argmax()],
                f"{states[suspect]!r} may be a misspelt {states[other]!r}; write them alike or, if "
                "it is another state, mark where episodes are cut off in a column 'truncated'",
            )


def _distinct(pairs: Array, successors: Array, rewards: Array, ended: Array) -> Samples:
    """Count the rows of each outcome. Rewards are kept apart, for risk."""
    rows = pd.DataFrame({"pair": pairs, "successor": successors, "reward": rewards, "ended": ended})
    seen = rows.groupby(list(rows)[:3], as_index=False)["ended"].agg(["any", "size"])
    pair, successor, reward, ends, size = (seen[name].to_numpy() for name in seen)
    return Samples(pair, successor, reward[:, None], ends, size)
