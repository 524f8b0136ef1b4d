"""A log's rows, kept so that they can be counted again by episode or for another column."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from dualcat.arguments import as_floats
from dualcat.arrays import Array, Immutable, frozen
from dualcat.errors import ModelError
from dualcat.io.logs.evidence import Evidence, Samples, Setting, spanned
from dualcat.io.tables.sheet import Sheet


@dataclass(frozen=True, eq=False)
class Steps(Immutable):
    """The real steps of a log. Each array but `start` has one entry for each.

    Attributes:
        rows: Each step's place in the sheet.
        begins: The mask of steps that begin an episode, or None if their order does not show them.
        start: The distribution that the user gave in place of the first states' frequencies.
    """

    sheet: Sheet
    rows: Array
    pairs: Array
    successors: Array
    rewards: Array
    ended: Array
    begins: Array | None
    start: Array | None

    @cached_property
    def outcomes(self) -> Array:
        """Each step's place among the samples. Rewards are kept apart, for risk."""
        keys = pd.DataFrame({"pair": self.pairs, "next": self.successors, "reward": self.rewards})
        return frozen(keys.groupby(list(keys)).ngroup().to_numpy())

    @cached_property
    def bounds(self) -> Array:
        """Where each episode's steps begin, and where the last one's end."""
        assert self.begins is not None
        return frozen(np.flatnonzero(np.append(self.begins, True)))

    def evidence(self, setting: Setting) -> Evidence:
        """Count the steps of each outcome, and the episodes that start in each state."""
        sizes, (n_states, n_actions) = np.bincount(self.outcomes), map(len, setting.labels)
        one = np.empty(len(sizes), dtype=np.intp)
        one[self.outcomes] = np.arange(len(self.rows))
        ended = np.bincount(self.outcomes[self.ended], minlength=len(sizes)) > 0
        seen = Samples(self.pairs[one], self.successors[one], self.rewards[one, None], ended, sizes)
        if self.start is not None:
            return Evidence(setting, seen, self.start, 0)
        firsts = self.pairs[self.bounds[:-1]] // n_actions
        start = np.bincount(firsts, minlength=n_states) / len(firsts)
        return Evidence(setting, seen, start, len(firsts))

    def of_episodes(self, chosen: Array) -> Steps:
        """Return the steps of these episodes, which may repeat."""
        firsts, lengths = self.bounds[chosen], np.diff(self.bounds)[chosen]
        kept = np.arange(lengths.sum()) + np.repeat(firsts + lengths - lengths.cumsum(), lengths)
        names = ("rows", "pairs", "successors", "rewards", "ended", "begins")
        return replace(self, **{name: getattr(self, name)[kept] for name in names})

    def column(self, name: str) -> Array:
        """Return one of the sheet's columns as a finite number for each step."""
        values = self.sheet.numbers(name, truths=True)[self.rows]
        if (infinite := np.isinf(values)).any():
            raise self.sheet.error(self.rows[infinite.argmax()], f"{name} is not finite")
        return values

    def reward_range(self, given: object) -> tuple[float, float]:
        """Return the range that the user gave, checked, or the one that spans the rewards and 0."""
        if given is None:
            return spanned(self.rewards)
        ends = as_floats(given, "reward_range")
        if ends.shape != (2,) or not np.isfinite(ends).all() or ends[0] > ends[1]:
            raise ModelError(f"reward_range must be finite numbers (least, most), not {given!r}")
        least, most = ends.tolist()
        if (strays := (self.rewards < least) | (self.rewards > most)).any():
            raise self.sheet.error(
                self.rows[strays.argmax()],
                f"the reward {self.rewards[strays.argmax()].item()!r} lies outside reward_range = "
                f"({least!r}, {most!r}); widen it",
            )
        # Every step after an episode's end pays 0.
        return spanned(ends) if self.ended.any() else (least, most)
