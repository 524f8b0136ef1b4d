"""The empirical model of logged transitions, and the policy that logged them."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import Any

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
from dualcat.model.labels import TERMINAL, Labels
from dualcat.model.mdp import MDP
from dualcat.model.outcomes import Outcomes
from dualcat.model.validation import checked_start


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
    states, successors = _ends_apart(sheet, states, origins, successors, rewards, ended)
    outcomes, counts = _frequencies(pairs, successors, rewards, (len(states), len(actions)))
    has_rows = counts.any(axis=1)
    is_end = np.bincount(successors[ended], minlength=len(states)) > 0
    is_dead_end = ~has_rows & ~is_end
    if isinstance(start, str) and start == "uniform":
        start = has_rows / has_rows.sum()
    elif start is not None:
        start = checked_start(start_over(states, start), states)
    _check_typing(episodes, states, is_dead_end, firsts, start)
    if start is None:
        firsts |= episodes.unmarked_first_steps()
        start = np.bincount(episodes.origins[firsts], minlength=len(states)) / firsts.sum()
    idle_rewards = np.where(is_dead_end, min(rewards.min(), 0.0), 0.0)
    return Log(
        assemble(outcomes, states, actions, discount, start, idle_rewards=idle_rewards),
        frozen(counts),
        dead_ends=tuple(compress(states, is_dead_end)),
        dropped=int(resets.sum()),
    )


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


def _ends_apart(
    sheet: Sheet, states: Labels, origins: Array, successors: Array, rewards: Array, ended: Array
) -> tuple[Labels, Array]:
    """Send to `"terminal"` the episodes that end in a state from which others go on, or could."""
    goes_on = np.zeros(len(states), dtype=bool)
    goes_on[successors[~ended]] = True
    goes_on[origins[(successors != origins) | (rewards != 0)]] = True
    if not (diverted := ended & goes_on[successors]).any():
        return states, successors
    if TERMINAL not in states:
        states = (*states, TERMINAL)
    elif goes_on[states.index(TERMINAL)]:
        raise ModelError(f"{sheet.source}: episodes go on from {TERMINAL!r}; rename that state")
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


def _frequencies(
    pairs: Array, successors: Array, rewards: Array, shape: tuple[int, int]
) -> tuple[Outcomes, Array]:
    """Return the distinct outcomes, and each pair's count. Rewards are kept apart, for risk."""
    samples = pd.DataFrame({"pair": pairs, "successor": successors, "reward": rewards})
    seen = samples.groupby(list(samples), as_index=False).size()
    counts = np.bincount(pairs, minlength=shape[0] * shape[1])
    pair, successor, reward, size = (seen[name].to_numpy() for name in seen)
    return Outcomes(pair, successor, size / counts[pair], reward), counts.reshape(shape)
