"""The traces that automatic resets leave in a log, whatever the order of its rows."""

import numpy as np
import pandas as pd

from dualcat.arrays import Array

FALSE_ALARM = 1e-4
"""The most probability with which a sound log is taken to have overwritten successors."""

FEWEST_STOPS = 10
"""With fewer episodes than this, counts that nearly match may well do so by chance."""


def shortfall(needed: Array, present: Array) -> int:
    """Return how many of the `needed` states are left over when each takes one of `present`."""
    counts = np.bincount(needed)
    return int((counts - np.bincount(present, minlength=len(counts))[: len(counts)]).clip(0).sum())


def loose_ends(stopped: Array) -> float:
    """Return how many unmatched states are still far fewer than independent episodes leave.

    Where episodes run on from each other, only each worker's last state is entered and not left.
    Where n of them start afresh and stop in k states, chance alone leaves about √(nk) / 2.
    """
    distinct = len(np.unique(stopped))
    by_chance = (distinct - 1) * np.sqrt(len(stopped) / distinct)
    return float(max(by_chance / 8, len(stopped) >= FEWEST_STOPS))


def only_resets_are_unpaid(origins: Array, stopped: Array, unpaid: Array, stops: Array) -> bool:
    """Say whether about one row an episode pays 0, never its last, and leaves a stopping state."""
    leaving = np.isin(origins[unpaid], stopped).sum()
    is_one_each = FEWEST_STOPS <= len(stopped) <= 2 * leaving and unpaid.sum() <= 1.5 * len(stopped)
    return bool(is_one_each and not (unpaid & stops).any())


def favoured_by_cut_offs(pairs: Array, successors: Array, cut: Array) -> Array:
    """Return the states that cut-off rows enter far more often than their pairs' other rows do.

    A time limit takes no notice of the successor, so each count is a sum of hypergeometric
    variables, whose tail Bernstein's inequality bounds.
    """
    moves = pd.DataFrame({"pair": pairs, "successor": successors, "cut": cut})
    seen = moves.groupby(["pair", "successor"], as_index=False)["cut"].agg(["size", "sum"])
    pair, successor, size, cuts = (seen[name].to_numpy() for name in seen)
    share, draws = size / np.bincount(pairs)[pair], np.bincount(pairs, cut)[pair]
    excess = np.bincount(successor, cuts - draws * share)
    variance = np.bincount(successor, draws * share * (1 - share))
    level = np.log(len(excess) / FALSE_ALARM)
    return np.flatnonzero(excess > level / 3 + np.sqrt(level**2 / 9 + 2 * level * variance))
