"""The empirical model of logged transitions, and the policy that logged them."""

from __future__ import annotations

import os
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse import csgraph

from dualcat.arrays import Array, frozen
from dualcat.display import Displayable, label_index
from dualcat.errors import ModelError
from dualcat.evaluation.evaluate import occupancy_of
from dualcat.io.assembly import assemble, check_pairs
from dualcat.io.delimited import ENCODING, read_sheet
from dualcat.io.sheet import Sheet
from dualcat.model.labels import TERMINAL, Labels
from dualcat.model.mdp import MDP
from dualcat.model.outcomes import Outcomes


@dataclass(frozen=True, eq=False, repr=False)
class Log(Displayable):
    """What a log shows of a model and of the policy that acted in it.

    Attributes:
        mdp: The empirical model, in which an action that was never tried is forbidden.
        counts: How many of the rows that the model rests on are of each pair, `(S, A)`.
        dead_ends: The states left out of the model, since all that the log shows from them ends
            at a cut-off.
        forbidden: The `(state, action)` labels of pairs that were tried, but led only to dead ends.
        dropped: How many rows were left out, since they enter a dead end.
    """

    mdp: MDP
    counts: Array
    dead_ends: tuple[Hashable, ...]
    forbidden: tuple[tuple[Hashable, Hashable], ...]
    dropped: int

    @cached_property
    def policy(self) -> Array:
        """The logging policy's frequencies, `(S, A)`; uniform once the episode has ended."""
        weights = np.where(self.counts.any(axis=1, keepdims=True), self.counts, 1)
        return frozen(weights / weights.sum(axis=1, keepdims=True))

    @cached_property
    def occupancy(self) -> Array:
        """That policy's discounted occupancy in the model, `(S, A)`: a reference for `KL`."""
        return occupancy_of(self.mdp, self.policy)

    def summary(self) -> dict[str, object]:
        """Return the model's sizes, and how much of the log it leaves out."""
        return {
            **self.mdp.summary(),
            "rows": int(self.counts.sum()) + self.dropped,
            "dropped": self.dropped,
            "dead_ends": len(self.dead_ends),
            "forbidden": len(self.forbidden),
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


def from_log(
    source: str | os.PathLike[str] | pd.DataFrame,
    discount: float,
    *,
    start: Any = None,
    encoding: str = ENCODING,
    decimal: str | None = None,
) -> Log:
    """Return the empirical model of logged transitions, with the logging policy's occupancy.

    Args:
        source: A CSV file or a DataFrame with the columns `state`, `action`, `reward`,
            `next_state` and `terminated`, and optionally `episode` or `truncated`. Each episode's
            rows are in the order of time.
        discount: γ.
        start: Probabilities by label; by default, the frequencies of the episodes' first states.
        encoding: The file's encoding.
        decimal: The decimal mark, for a table that leaves it in doubt.
    """
    return read_log(read_sheet(source, encoding, decimal), discount, start)


def read_log(sheet: Sheet, discount: float, start: Any) -> Log:
    """Return the empirical model of a table of samples."""
    if "terminated" not in sheet:
        raise ModelError(
            f"{sheet.source}: a log needs a column 'terminated', true where the episode came to "
            "its end and false elsewhere, also where a time limit cut it off"
        )
    states, (origins, successors) = sheet.ids("state", "next_state")
    actions, (chosen,) = sheet.ids("action")
    check_pairs(states, actions, len(sheet), sheet.source)
    rewards, ended = sheet.numbers("reward"), sheet.flags("terminated")
    if (infinite := np.isinf(rewards)).any():
        raise sheet.error(infinite.argmax(), "the reward is not finite")
    firsts = origins[_first_steps(sheet, origins, successors, ended)]

    # A state counts as an end only if nothing in the log goes on from it, or could have.
    goes_on = np.zeros(len(states), dtype=bool)
    goes_on[successors[~ended]] = True
    goes_on[origins[(successors != origins) | (rewards != 0)]] = True
    if (diverted := ended & goes_on[successors]).any():
        if TERMINAL not in states:
            states = (*states, TERMINAL)
        elif goes_on[states.index(TERMINAL)]:
            raise ModelError(f"{sheet.source}: episodes go on from {TERMINAL!r}; rename that state")
        successors = np.where(diverted, states.index(TERMINAL), successors)

    known = _with_a_future(len(states), origins, successors, successors[ended])
    if not known[firsts].any() and (start is None or not known.any()):
        raise ModelError(
            f"{sheet.source}: from the episodes' first states, no path ends or returns to a "
            "state, so no value is known; log more steps, or check the column 'terminated'"
        )
    kept, pairs, n_actions = known[successors], origins * len(actions) + chosen, len(actions)
    lost = np.unique(pairs[~kept])
    lost = lost[~np.isin(lost, pairs[kept])]
    renumbered = np.cumsum(known) - 1
    outcomes, counts = _frequencies(
        (renumbered[origins] * n_actions + chosen)[kept],
        renumbered[successors[kept]],
        rewards[kept],
        (int(known.sum()), n_actions),
    )
    if start is None:
        starts = np.bincount(firsts, minlength=len(states))[known]
        start = starts / starts.sum()
    labels: Labels = states if known.all() else tuple(compress(states, known))
    return Log(
        assemble(outcomes, labels, actions, discount, start),
        frozen(counts),
        dead_ends=tuple(compress(states, ~known)),
        forbidden=tuple((states[p // n_actions], actions[p % n_actions]) for p in lost.tolist()),
        dropped=int((~kept).sum()),
    )


def _first_steps(sheet: Sheet, origins: Array, successors: Array, ended: Array) -> Array:
    """Return the rows that begin an episode."""
    stops = ended | sheet.flags("truncated") if "truncated" in sheet else ended
    order = np.arange(len(sheet))
    if "episode" in sheet:
        _, (episodes,) = sheet.ids("episode")
        order = np.argsort(episodes, kind="stable")
        breaks = np.diff(episodes[order]) != 0
    else:
        breaks = successors[:-1] != origins[1:]
    return order[np.append(True, breaks | stops[order[:-1]])]


def _with_a_future(n_states: int, origins: Array, successors: Array, ends: Array) -> Array:
    """Return the mask of states from which logged steps reach one of `ends`, or a cycle."""
    backwards = sparse.csr_array(
        (np.ones(len(origins)), (successors, origins)), shape=(n_states, n_states)
    )
    _, component = csgraph.connected_components(backwards, connection="strong")
    lasting = (np.bincount(component)[component] > 1) | (backwards.diagonal() > 0)
    lasting[ends] = True
    if not lasting.any():
        return lasting
    steps = csgraph.dijkstra(backwards, indices=np.flatnonzero(lasting), min_only=True)
    return np.isfinite(steps)


def _frequencies(
    pairs: Array, successors: Array, rewards: Array, shape: tuple[int, int]
) -> tuple[Outcomes, Array]:
    """Return the distinct outcomes, and each pair's count. Rewards are kept apart, for risk."""
    samples = pd.DataFrame({"pair": pairs, "successor": successors, "reward": rewards})
    seen = samples.groupby(list(samples), as_index=False).size()
    counts = np.bincount(pairs, minlength=shape[0] * shape[1])
    pair, successor, reward, size = (seen[name].to_numpy() for name in seen)
    return Outcomes(pair, successor, size / counts[pair], reward), counts.reshape(shape)
