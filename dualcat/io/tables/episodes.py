"""Which row of a log follows which, where its episodes begin, and which rows are only resets."""

from functools import cached_property

import numpy as np
import pandas as pd

from dualcat.arrays import Array
from dualcat.io.tables.header import DONE, EPISODE, TRUNCATED, WORKER
from dualcat.io.tables.sheet import Sheet

MOST_WORKERS = 1024
"""The most workers that are recognised as taking turns, without a column that names them."""

UNLIKELY = 1e-3
"""The likelihood ratio below which the states after cut-offs are not believed."""


class Episodes:
    """A log's rows in the order of time, worker by worker. Every array is in that order.

    Attributes:
        rows: Each row's place in the sheet.
        episodes: Each row's episode by the log's own column, or without one its worker.
        ended: The mask of rows on which an episode terminated.
        flagged: The mask of rows that are terminated or truncated.
        opens: The mask of each worker's first row.
        stops: The mask of rows that the log marks as the last of an episode.
        linked: The mask of rows that start in the state which the row before them entered.
        jumps: The mask of rows that do not, though nothing marks the row before as a last one.
    """

    def __init__(
        self, sheet: Sheet, origins: Array, pairs: Array, successors: Array, ended: Array
    ) -> None:
        self.sheet, self.cut_column = sheet, sheet.find(TRUNCATED) or sheet.find(DONE)
        flagged = ended | sheet.flags(self.cut_column[0]) if self.cut_column else ended
        workers = _workers(sheet, origins, successors, flagged)
        episodes = _groups(sheet, sheet.find(EPISODE), workers)
        self.rows = rows = np.lexsort((episodes, workers))
        self.origins, self.pairs, self.successors = origins[rows], pairs[rows], successors[rows]
        self.ended, self.flagged, self.episodes = ended[rows], flagged[rows], episodes[rows]
        self.opens = np.diff(workers[rows], prepend=-1) != 0
        self.stops = self.flagged | (np.diff(self.episodes, append=-1) != 0)
        self.stops &= self.flagged | ~np.roll(self.opens, -1)
        self.linked = ~self.opens & (self.origins == np.roll(self.successors, 1))
        self.jumps = ~self.opens & ~self.linked & ~self.after(self.stops)

    def after(self, mask: Array) -> Array:
        """Return the mask of rows that follow one of these, in the same worker."""
        return np.roll(mask, 1) & ~self.opens

    def first_steps(self, resets: Array) -> Array:
        """Return the mask of rows that the log marks as the first of an episode."""
        return (self.opens | self.after(self.stops | resets)) & ~resets & ~self._lingering

    def resets(self, rewards: Array, autoreset: bool | None) -> Array:
        """Return the mask of rows that an environment spent on resetting itself.

        Such a row follows an episode's last, starts where that one stopped, and pays nothing.
        """
        # A loop may count the reset as part of the episode before it.
        trailing = self.after(self.flagged) & self.linked & self.stops & ~self.flagged
        follows = self.after(self.stops & ~trailing) & ~self._lingering
        unpaid = (rewards[self.rows] == 0) & ~self.flagged
        resets = follows & self.linked & unpaid
        if autoreset is not None:
            return resets & autoreset

        # Nothing but a reset leaves a state that only the last steps of episodes enter.
        is_live = ~unpaid | self.opens | (self.origins == self.successors)
        live = np.append(self.origins[is_live], self.successors[~self.ended])
        stranded = np.isin(self.origins, self.successors[self.ended]) & ~np.isin(self.origins, live)
        openings = self.origins[self.opens]
        leaves_start, enters_start = (
            np.isin(states[resets], openings) for states in (self.origins, self.successors)
        )
        is_regular = resets.any() and np.array_equal(resets, follows) and not self.jumps.any()
        if not stranded.any() and (not is_regular or leaves_start.all() > enters_start.all()):
            self._check_cut_offs()
            return np.zeros_like(resets)
        is_clear = enters_start.all() > leaves_start.all() or (
            enters_start.any() and np.array_equal(stranded, self.after(self.ended))
        )
        if is_regular and is_clear and self.cut_column:
            return resets
        missing = "" if self.cut_column else ", if a column 'truncated' marks any cut-offs,"
        raise self.sheet.error(
            self.rows[(stranded if stranded.any() else resets).argmax()],
            "this row starts where an episode stopped and pays 0, as an automatic reset does; "
            f"pass autoreset=True (--autoreset){missing} to leave such rows out, or "
            "autoreset=False (--no-autoreset) if they are real steps",
        )

    def unmarked_first_steps(self) -> Array:
        """Return the mask of jumps that begin an episode, unless the rows seem out of order."""
        if not self.jumps.any():
            return self.jumps
        begins = np.flatnonzero(self.opens | self.jumps | self.after(self.stops))
        lasts = np.append(begins[1:], len(self.rows)) - 1
        heads, tails, lengths = self.origins[begins], self.successors[lasts], lasts + 1 - begins
        # A run of rows that starts where another of its episode was left may be the rest of it.
        episodes, width = self.episodes[begins], max(heads.max(), tails.max()) + 1
        resumes = np.isin(
            episodes * width + heads, (episodes * width + tails)[~self.flagged[lasts]]
        )
        resumes &= np.isin(episodes, self.episodes[self.jumps])
        resumes &= self.opens[begins] | (begins >= self.jumps.argmax())
        # A time limit cuts runs of one length, but so do workers that take turns in blocks.
        is_timed = (lengths[np.roll(self.jumps[begins], -1)] == lengths.max()).all()
        is_timed &= lengths.max() > 1 and _turns(heads, tails, self.stops[lasts]) == 1
        if resumes.any() and not is_timed and len(np.unique(heads)) > 1:
            raise self.sheet.error(
                self.rows[self.jumps.argmax()],
                "the state is not the next_state of the row before, so rows may be interleaved or "
                "shuffled, and the episodes' first states are unknown; add a column 'worker', "
                "'episode' or 'truncated', or pass start= (--start)",
            )
        return self.jumps & (not self.sheet.find(EPISODE))

    @cached_property
    def _lingering(self) -> Array:
        """The mask of rows that were logged after an end, in a state that nothing leaves."""
        moving = self.origins[self.origins != self.successors]
        idle = self.after(self.ended) & self.linked & ~np.isin(self.origins, moving)
        return idle & ~np.isin(self.origins, self.origins[self.opens])

    def _check_cut_offs(self) -> None:
        """Refuse a log whose cut-off rows seem to hold the next episode's first state."""
        cut = np.roll(self.after(self.stops & ~self.ended), -1)
        if not cut.any() or not self.linked[self.after(cut)].all():
            return
        # Either the episodes run on from each other, and the other rows explain these states, or
        # the states are drawn afresh whatever the pair.
        moves = pd.DataFrame({"pair": self.pairs, "successor": self.successors})
        others = moves[~cut & ~self.ended].groupby("pair").value_counts(normalize=True)
        as_steps = others.reindex(pd.MultiIndex.from_frame(moves[cut]), fill_value=0).to_numpy()
        entered = self.successors[cut]
        as_starts = np.bincount(entered)[entered] / len(entered)
        if as_steps.min() == 0 or np.log(as_steps / as_starts).sum() < np.log(UNLIKELY):
            raise self.sheet.error(
                self.rows[cut][as_steps.argmin()],
                "every truncated episode stops in the next one's first state, as where a reset "
                "has overwritten next_state; log info['final_obs'] there or leave those rows out, "
                "or pass autoreset=False (--no-autoreset) if the episodes do run on",
            )


def _workers(sheet: Sheet, origins: Array, successors: Array, stops: Array) -> Array:
    """Number the worker of each row, in the way that leaves the fewest rows unexplained."""

    def jumps(workers: Array) -> int:
        rows = np.argsort(workers, kind="stable")
        goes_on = (np.diff(workers[rows]) == 0) & ~stops[rows[:-1]]
        return int((goes_on & (successors[rows[:-1]] != origins[rows[1:]])).sum())

    in_turns = np.arange(len(sheet)) % _turns(origins, successors, stops)
    if not (names := sheet.find(WORKER)):
        return in_turns
    # A column such as "run" may be a measurement instead.
    return min(_groups(sheet, names, np.zeros_like(in_turns)), in_turns, key=jumps)


def _turns(origins: Array, successors: Array, stops: Array) -> int:
    """Return the least k for which each row goes on k rows later, or 1 if there is none."""
    going = np.flatnonzero(~stops)
    for k in range(1, min(len(origins) // 3, MOST_WORKERS) + 1):
        rows = going[: going.searchsorted(len(origins) - k)]
        # The first rows rule out most k at little cost.
        if all((origins[part + k] == successors[part]).all() for part in (rows[:100], rows)):
            return k if len(rows) > k else 1
    return 1


def _groups(sheet: Sheet, names: list[str], groups: Array) -> Array:
    """Split numbered groups of rows by these columns, and number the parts as they appear."""
    for name in names:
        labels, (column,) = sheet.ids(name)
        groups = pd.factorize(groups * len(labels) + column)[0]
    return groups
