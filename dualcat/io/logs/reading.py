"""From a sheet of logged transitions to a `Log`."""

from typing import Any

import numpy as np
import pandas as pd

from dualcat.arrays import Array
from dualcat.errors import ModelError
from dualcat.io.logs.episodes import Episodes
from dualcat.io.logs.evidence import Setting, ends_apart
from dualcat.io.logs.log import Log, model_of
from dualcat.io.logs.steps import Steps
from dualcat.io.tables.assembly import check_pairs, start_over
from dualcat.io.tables.header import DONE, TERMINATED, TRUNCATED
from dualcat.io.tables.numbering import Numbering
from dualcat.io.tables.sheet import Sheet
from dualcat.io.tables.spelling import near_misses, two_spellings
from dualcat.model.endings import absorbing_states
from dualcat.model.labels import TERMINAL, Labels
from dualcat.model.mdp import MDP
from dualcat.model.validation import checked_start


def read_log(
    sheet: Sheet,
    discount: float,
    start: Any,
    autoreset: bool | None,
    like: MDP | None = None,
    reward_range: Any = None,
) -> Log:
    """Return the empirical model of a table of samples."""
    if autoreset is not None and not isinstance(autoreset, bool):
        raise ModelError(f"autoreset must be True or False, not {autoreset!r}")
    if like is not None and not isinstance(like, MDP):
        raise ModelError(f"like must be an MDP, such as a log's .mdp, not {type(like).__name__}")
    ended = _ended(sheet)
    states, (origins, successors) = _ids(sheet, like, "state", "next_state")
    actions, (chosen,) = _ids(sheet, like, "action")
    if like is None:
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
    if like is not None:
        goes_on |= False if like.diverted is None else like.diverted
        _check_fit(sheet, like, kept, pairs, np.where(ended & goes_on[successors], successors, -1))
    states, successors = ends_apart(states, goes_on, successors, ended, sheet.source)

    has_rows = np.bincount(origins, minlength=len(states)) > 0
    if isinstance(start, str) and start == "uniform":
        start = has_rows / has_rows.sum()
    elif start is not None:
        start = checked_start(start_over(states, start), states)
    if like is None:
        is_end = np.bincount(successors[ended], minlength=len(states)) > 0
        _check_typing(episodes, states, ~has_rows & ~is_end, firsts, start)
    begins = episodes.beginnings(resets, is_needed=start is None)
    steps = Steps(sheet, kept, pairs, successors, rewards, ended, begins, start)
    known = () if like is None else (like.allowed, like.diverted)
    setting = Setting((states, actions), discount, steps.reward_range(reward_range), *known)
    evidence = steps.evidence(setting)
    return Log(model_of(evidence), int(resets.sum()), evidence, steps)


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


def _ids(sheet: Sheet, like: MDP | None, *names: str) -> Numbering:
    """Return the labels of the states or of the actions, and some columns as indices into them."""
    labels, columns = sheet.ids(*names)
    if like is None:
        # One label's rows may be split between two spellings.
        if twins := two_spellings(labels):
            raise sheet.twins_error(names[0], labels, columns, twins)
        return labels, columns
    known = like.states if names[0] == "state" else like.actions
    place_of = {label: place for place, label in enumerate(known)}
    if names[0] == "state" and TERMINAL in labels and TERMINAL not in place_of:
        # If the model has only one end, that is where "terminal" is.
        ends = np.flatnonzero(absorbing_states(like))
        place_of[TERMINAL] = int(ends[0]) if len(ends) == 1 else -1
    places = np.array([place_of.get(label, -1) for label in labels])
    if (places < 0).any():
        # CSV loses the difference between 7 and "7", so the text decides where that is safe.
        texts = pd.Index([str(label) for label in known])
        if texts.is_unique and pd.to_numeric(texts, errors="coerce").dropna().is_unique:
            places = np.where(places < 0, texts.get_indexer(pd.Index(map(str, labels))), places)
    if (strays := places[np.column_stack(columns)] < 0).any():
        row, column = np.argwhere(strays)[0]
        label = labels[columns[column][row]]
        hint = "; log the state in which the episode ended" * (label == TERMINAL)
        raise sheet.error(
            row,
            f"{names[column]} is {label!r}, but like has no such {names[0]}; its labels begin "
            f"{', '.join(map(repr, known[:3]))}{hint}",
        )
    return known, [places[column] for column in columns]


def _check_fit(sheet: Sheet, like: MDP, rows: Array, pairs: Array, diverted: Array) -> None:
    """Refuse a step that `like` cannot hold. `diverted` is a live state that it ends in, or -1."""
    if (barred := ~like.allowed.ravel()[pairs]).any():
        pair = like.name_pair(pairs[barred.argmax()])
        raise sheet.error(rows[barred.argmax()], f"{pair} is logged, but like forbids it")
    if (ends := diverted >= 0).any() and TERMINAL not in like.states:
        raise sheet.error(
            rows[ends.argmax()],
            f"the episode ends in {like.states[diverted[ends.argmax()]]!r}, from which others go "
            f"on, and like has no state {TERMINAL!r} to send it to; log the state that it really "
            "entered or, if a time limit cut it off, mark it as truncated",
        )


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
