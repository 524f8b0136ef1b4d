"""Which row of a log follows which, where its episodes begin, and which rows are only resets."""

from functools import cached_property

import numpy as np
import pandas as pd

from dualcat.arrays import Array
from dualcat.errors import ModelError
from dualcat.io.logs import traces
from dualcat.io.tables.header import DONE, EPISODE, STEP, TRUNCATED, WORKER
from dualcat.io.tables.sheet import Sheet

MOST_WORKERS = 1024
"""The most workers that are recognised as taking turns, without a column that names them."""

UNLIKELY = 1e-3
"""The likelihood ratio below which the states after cut-offs are not believed."""

OVERWRITTEN = (
    "truncated episodes seem to stop in the next one's first state, as where a reset has "
    "overwritten next_state; log info['final_obs'] there or leave those rows out, or pass "
    "autoreset=False (--no-autoreset) if these are the states that they really entered"
)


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
        episodes = groups_of(sheet, sheet.find(EPISODE), workers)
        self.rows = rows = _in_time(sheet, workers, episodes, origins, successors, flagged)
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
        if autoreset is False:
            return np.zeros_like(resets)

        # Nothing but a reset leaves a state that only the last steps of episodes enter.
        is_live = ~unpaid | self.opens | (self.origins == self.successors)
        live = np.append(self.origins[is_live], self.successors[~self.ended])
        stranded = np.isin(self.origins, self.successors[self.ended]) & ~np.isin(self.origins, live)
        possible = unpaid & np.isin(self.origins, self.successors[self.flagged])
        if autoreset:
            # Whole episodes may be shuffled too, which parts each from the reset that follows it.
            is_parted = (follows & ~self.linked).sum() > (follows & self.linked).sum()
            if self._is_out_of_order or is_parted:
                if (doubtful := possible & ~stranded).any():
                    raise self._disorder_error(doubtful)
                resets = stranded
            if not resets.any():
                self._check_cut_offs()
            return resets
        if self._is_out_of_order and stranded.any() and (possible & ~stranded).any():
            raise self._disorder_error(stranded)
        openings = self.origins[self.opens]
        leaves_start, enters_start = (
            np.isin(states[resets], openings) for states in (self.origins, self.successors)
        )
        is_regular = resets.any() and np.array_equal(resets, follows) and not self.jumps.any()
        if not stranded.any() and (not is_regular or leaves_start.all() > enters_start.all()):
            if possible.any() and self._may_hide_resets(rewards[self.rows] == 0):
                raise self._disorder_error(possible)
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

    def beginnings(self, resets: Array, is_needed: bool) -> Array | None:
        """Return which of the real steps begin an episode, marked or not; None if it is unknown."""
        is_numbered = bool(self.sheet.find(EPISODE))
        if not self._is_out_of_order:
            return (self.first_steps(resets) | (self.jumps & (not is_numbered)))[~resets]
        if is_needed:
            raise self.sheet.error(
                self.rows[self.jumps.argmax()],
                "the state is not the next_state of the row before, so rows may be interleaved or "
                "shuffled, and the episodes' first states are unknown; add a column 'worker', "
                "'episode' or 'truncated', or pass start= (--start)",
            )
        return np.diff(self.episodes[~resets], prepend=-1) != 0 if is_numbered else None

    @cached_property
    def _is_out_of_order(self) -> bool:
        """Whether the jumps are better explained by the rows' order than by unmarked cut-offs."""
        if not self.jumps.any():
            return False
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
        return bool(resumes.any() and not is_timed and len(np.unique(heads)) > 1)

    @cached_property
    def _runs_on_unseen(self) -> bool:
        """Whether rows out of order could be put so that each episode starts where one stopped."""
        stopped = self.successors[self.flagged]
        if not self._is_out_of_order or not stopped.size:
            return False
        return traces.shortfall(self.successors, self.origins) <= traces.loose_ends(stopped)

    def _may_hide_resets(self, unpaid: Array) -> bool:
        """Say whether the counts of rows show resets that do not follow their episodes."""
        stopped, leaving = self.successors[self.flagged], self.origins[unpaid & ~self.flagged]
        if self._runs_on_unseen and traces.shortfall(stopped, leaving) <= traces.loose_ends(
            stopped
        ):
            return True
        return traces.only_resets_are_unpaid(self.origins, stopped, unpaid, self.flagged)

    def _disorder_error(self, suspects: Array) -> ModelError:
        return self.sheet.error(
            self.rows[suspects.argmax()],
            "this row may be an automatic reset, but the rows seem shuffled or interleaved, so "
            "resets cannot be told from steps; give the rows in the order of time, with a column "
            "'worker' if there are several, or pass autoreset=False (--no-autoreset) if every row "
            "is a real step and no reset has overwritten a next_state",
        )

    @cached_property
    def _lingering(self) -> Array:
        """The mask of rows that were logged after an end, in a state that nothing leaves."""
        moving = self.origins[self.origins != self.successors]
        idle = self.after(self.ended) & self.linked & ~np.isin(self.origins, moving)
        idle &= self.episodes == np.roll(self.episodes, 1)
        return idle & ~np.isin(self.origins, self.origins[self.opens])

    def _check_cut_offs(self) -> None:
        """Refuse a log whose cut-off rows seem to hold the next episode's first state."""
        marked = self.flagged & ~self.ended
        cut = marked if self._is_out_of_order else np.roll(self.after(self.stops & ~self.ended), -1)
        if not cut.any():
            return
        is_linked = not self._is_out_of_order and self.linked[self.after(cut)].all()
        if not is_linked and not self._runs_on_unseen:
            # A part of a log, or one with its episodes shuffled, shows only in its frequencies.
            going = ~self.ended
            favoured = traces.favoured_by_cut_offs(
                self.pairs[going], self.successors[going], marked[going]
            )
            # No episode starts in a state that no row leaves, such as one out of bounds.
            if (
                odd := marked & np.isin(self.successors, np.intersect1d(favoured, self.origins))
            ).any():
                raise self.sheet.error(self.rows[odd.argmax()], OVERWRITTEN)
            return
        # Either the episodes run on from each other, and the other rows explain these states, or
        # the states are drawn afresh whatever the pair.
        moves = pd.DataFrame({"pair": self.pairs, "successor": self.successors})
        others = moves[~cut & ~self.ended].groupby("pair").value_counts(normalize=True)
        as_steps = others.reindex(pd.MultiIndex.from_frame(moves[cut]), fill_value=0).to_numpy()
        entered = self.successors[cut]
        as_starts = np.bincount(entered)[entered] / len(entered)
        # A reset would overwrite the ends too. If they are intact, one new outcome proves little.
        if cut.sum() == 1 and (self.after(self.ended) & ~self.linked).any():
            tries = np.bincount(self.pairs[~self.ended])[self.pairs[cut]]
            as_steps = np.maximum(as_steps, 1 / tries)
        if as_steps.min() == 0 or np.log(as_steps / as_starts).sum() < np.log(UNLIKELY):
            raise self.sheet.error(self.rows[cut][as_steps.argmin()], OVERWRITTEN)


def _in_time(
    sheet: Sheet, workers: Array, episodes: Array, origins: Array, successors: Array, stops: Array
) -> Array:
    """Return the order of time: the sheet's own, unless its numbers of episodes and steps mend it.

    They do if they leave no jump within an episode, and more rows start where the last one ended.
    That puts each reset behind its own episode again, where it can be recognised.
    """

    def breaks(rows: Array) -> Array:
        return successors[rows[:-1]] != origins[rows[1:]]

    given = np.lexsort((episodes, workers))
    counters = [sheet.frame[sheet.names.index(name)] for name in sheet.find(STEP)[:1]]
    keys = [counter.to_numpy() for counter in counters if counter.dtype.kind in "iuf"]
    keys += [sheet.ids(name)[1][0] for name in sheet.find(EPISODE)]
    if not keys or not (before := breaks(given).sum()):
        return given
    rows = np.lexsort((*keys, workers))
    goes_on = ~stops[rows[:-1]] & (np.diff(episodes[rows]) == 0)
    is_mended = (after := breaks(rows)).sum() < before and not (after & goes_on).any()
    return rows if is_mended else given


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
    return min(groups_of(sheet, names, np.zeros_like(in_turns)), in_turns, key=jumps)


def _turns(origins: Array, successors: Array, stops: Array) -> int:
    """Return the least k for which each row goes on k rows later, or 1 if there is none."""
    going = np.flatnonzero(~stops)
    for k in range(1, min(len(origins) // 3, MOST_WORKERS) + 1):
        rows = going[: going.searchsorted(len(origins) - k)]
        # The first rows rule out most k at little cost.
        if all((origins[part + k] == successors[part]).all() for part in (rows[:100], rows)):
            return k if len(rows) > k else 1
    return 1


def groups_of(sheet: Sheet, names: list[str], groups: Array) -> Array:
    """Split numbered groups of rows by these columns, and number the parts as they appear."""
    for name in names:
        labels, (column,) = sheet.ids(name)
        groups = pd.factorize(groups * len(labels) + column)[0]
    return groups
