"""Transition tables: a row for each outcome of each pair."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from dualcat.arrays import Array, frozen
from dualcat.display import Displayable
from dualcat.errors import ModelError
from dualcat.io.tables.assembly import assemble, check_pairs
from dualcat.io.tables.cells import to_cell
from dualcat.io.tables.numbering import Numbering, label_order
from dualcat.io.tables.sheet import Sheet
from dualcat.io.tables.spelling import near_misses
from dualcat.model.labels import Labels, name_pair
from dualcat.model.mdp import MDP
from dualcat.model.outcomes import Outcomes
from dualcat.model.signal import Signal
from dualcat.model.validation import SUM_TOLERANCE

START = "start_probability"
MISSING = ("na", "n/a", "#n/a", "nan", "<na>", "null", "#ref!", "#value!", "#div/0!")
"""What spreadsheets and libraries write in place of a missing value."""
ROUNDING = 0.05
"""Probabilities that miss a sum of 1 by no more than this were probably rounded."""


@dataclass(frozen=True, eq=False, repr=False)
class Table(Displayable):
    """A model, and the further columns of the table that it came from.

    Attributes:
        mdp: The model.

    Examples:
        >>> import pandas as pd
        >>> columns = ["state", "action", "next_state", "probability", "reward", "fuel"]
        >>> rows = pd.DataFrame([("a", "go", "a", 1, 5, 2)], columns=columns)
        >>> table = dc.io.load_table(rows, discount=0.9)
        >>> table.mdp.with_rewards(table.column("fuel")).rewards.tolist()
        [[2.0]]
    """

    mdp: MDP
    _sheet: Sheet
    _outcomes: Outcomes

    def column(self, name: str) -> Signal:
        """Return a column as a number per outcome, which `mdp.with_rewards` takes."""
        values = self._sheet.numbers(name, truths=True)
        pairs, _, probabilities, _ = self._outcomes
        rows = np.flatnonzero(probabilities)
        rows = rows[np.argsort(pairs[rows], kind="stable")]
        # The other outcomes are those of the absorbing states, which have no rows.
        is_listed = np.zeros(self.mdp.allowed.size, dtype=bool)
        is_listed[pairs] = True
        table = np.zeros(self.mdp.dynamics.n_outcomes)
        table[is_listed.repeat(self.mdp.dynamics.counts)] = values[rows]
        return Signal(frozen(table), "outcome")

    def cost(self, name: str) -> Array:
        """Return a column's mean for each pair, `(S, A)`, as budgets and barriers take it."""
        paid, dynamics = self.column(name).table, self.mdp.dynamics
        # Rounding must not lift the mean of a column of ones above 1.
        return frozen(dynamics.mean(paid).clip(min(paid.min(), 0), max(paid.max(), 0)))

    def features(self, *names: str) -> Signal:
        """Return some columns side by side, as a library takes them."""
        return Signal(np.column_stack([self.column(name).table for name in names]), "outcome")

    def summary(self) -> dict[str, object]:
        """Return the model's sizes, and how many states lack rows, as a mistyped one would."""
        has_rows = np.zeros(self.mdp.n_states, dtype=bool)
        has_rows[self._outcomes.pairs // self.mdp.n_actions] = True
        return {**self.mdp.summary(), "states_without_rows": int((~has_rows).sum())}

    def to_frame(self, rows: int | None = None) -> pd.DataFrame:
        """Return the transitions as they were understood."""
        return self.mdp.to_frame(rows)


def read_table(sheet: Sheet, discount: float, start: Any, renormalise: bool) -> Table:
    """Return the model in a transition table."""
    if is_log(sheet):
        raise ModelError(
            f"{sheet.source} has no probability column; if it is a log, use dualcat.from_log"
        )
    states, (origins, successors) = _ids(sheet, "state", "next_state")
    actions, (chosen,) = _ids(sheet, "action")
    check_pairs(states, actions, len(sheet), sheet.source)
    _check_single_model(sheet)
    outcomes = Outcomes(
        origins * len(actions) + chosen,
        successors,
        sheet.numbers("probability"),
        sheet.numbers("reward"),
    )
    if outcomes.rewards.max() == np.inf:
        raise sheet.error(outcomes.rewards.argmax(), "the reward is +inf")
    terminated = sheet.flags(sheet.endings[0]) if sheet.endings else None
    if not isinstance(states, range):
        _check_endings(sheet, states, origins, successors, terminated)
    outcomes = _summing_to_one(sheet, outcomes, states, actions, renormalise)
    if start is None and START in sheet:
        start = _per_label(sheet, START, origins, states, absent=0.0)
    mdp = assemble(outcomes, states, actions, discount, start, terminated)
    for suspect, other in () if "state_order" in sheet else _mistyped_states(mdp):
        if start is None or mdp.start[suspect] == 0:
            raise sheet.error(
                np.argmax(origins == suspect),
                f"no row enters {states[suspect]!r}, and its actions are ones that "
                f"{states[other]!r} lacks; write them alike or, if it is another state, start "
                "there or add a column state_order",
            )
    return Table(mdp, sheet, outcomes)


def is_log(sheet: Sheet) -> bool:
    """Say whether the rows are samples rather than a model."""
    return "probability" not in sheet and bool(sheet.endings)


def table_of(mdp: MDP) -> pd.DataFrame:
    """Return the cells from which `read_table` makes this model again, but for its discount."""
    numbered = MDP(mdp.dynamics, mdp.reward_signal, mdp.discount, allowed=mdp.allowed)
    frame = numbered.to_frame()
    if (unused := np.flatnonzero(~mdp.allowed.any(axis=0))).size:
        barred = dict(zip(frame, (0, unused, 0, 1.0, -np.inf), strict=True))
        frame = pd.concat([frame, pd.DataFrame(barred)], ignore_index=True)
    if not np.array_equal(mdp.start, numbered.start):
        frame[START] = mdp.start[frame["state"]]
    if any(_mistyped_states(mdp)):
        frame["state_order"] = frame["state"]
    for names, labels in ((["state", "next_state"], mdp.states), (["action"], mdp.actions)):
        listed, seen = np.fromiter(labels, object, len(labels)), frame[names[0]].unique()
        if not np.array_equal(seen[label_order(listed[seen])], np.arange(len(labels))):
            frame[f"{names[0]}_order"] = frame[names[0]]
        cells = np.array([to_cell(label) for label in labels], dtype=object)
        for name in names:
            frame[name] = cells[frame[name]]
    # Printing a float is slow, and a model repeats few of them.
    for name in frame.select_dtypes(float):
        codes, distinct = pd.factorize(frame[name])
        frame[name] = np.array(list(map(repr, distinct.tolist())), dtype=object)[codes]
    return frame


def _ids(sheet: Sheet, *names: str) -> Numbering:
    """Return labels and indices, in the order of a column such as `state_order` if there is one."""
    labels, columns = sheet.ids(*names)
    if (name := f"{names[0]}_order") not in sheet:
        return labels, columns
    order = np.argsort(_per_label(sheet, name, columns[0], labels, absent=np.inf), kind="stable")
    rank = np.argsort(order)
    return tuple(labels[index] for index in order), [rank[column] for column in columns]


def _per_label(sheet: Sheet, name: str, owners: Array, labels: Labels, absent: float) -> Array:
    """Return a column that repeats one number on all the rows of a state or an action."""
    values, table = sheet.numbers(name), np.full(len(labels), absent)
    table[owners] = values
    if (differs := table[owners] != values).any():
        row = differs.argmax()
        raise sheet.error(
            row,
            f"{name} is {values[row]:g}, but {table[owners[row]]:g} on another row of "
            f"{labels[owners[row]]!r}; repeat one number on them all",
        )
    return table


def _check_single_model(sheet: Sheet) -> None:
    if "idoutcome" in sheet:
        models, (model,) = sheet.ids("idoutcome")
        if len(models) > 1:
            raise sheet.error(
                np.argmax(model != model[0]),
                f"idoutcome changes, so the table holds {len(models)} alternative models; "
                "keep the rows of one",
            )


def _check_endings(
    sheet: Sheet, states: Labels, origins: Array, successors: Array, terminated: Array | None
) -> None:
    """Refuse a state that seems to lack rows only because it is mistyped or missing."""
    is_idle = np.zeros(len(states), dtype=bool)
    is_idle[successors if terminated is None else successors[~terminated]] = True
    is_idle[origins] = False
    gaps = [s for s in np.flatnonzero(is_idle).tolist() if str(states[s]).casefold() in MISSING]
    if gaps and sum(isinstance(label, str) for label in states) == len(gaps) < len(states):
        raise sheet.error(
            np.argmax(successors == gaps[0]),
            f"next_state is {states[gaps[0]]!r} among numbers; fill it in or, if that is a state, "
            "give it a row",
        )
    for idle, other in near_misses(states, is_idle):
        raise sheet.error(
            np.argmax(successors == idle),
            f"next_state {states[idle]!r} has no rows, and may be a misspelt {states[other]!r}; "
            "write them alike or, if it is an ending, mark the rows that enter it in a column "
            "'terminated', or give it a row that stays there",
        )


def _mistyped_states(mdp: MDP) -> Iterator[tuple[int, int]]:
    """Yield each state that may be a mistyped row of another state, with that other."""
    if isinstance(mdp.states, range):
        return
    dynamics = mdp.dynamics
    is_suspect = np.ones(mdp.n_states, dtype=bool)
    is_suspect[dynamics.successors[mdp.allowed.ravel()[dynamics.pairs]]] = False
    for suspect, other in near_misses(mdp.states, is_suspect):
        if not (mdp.allowed[suspect] & mdp.allowed[other]).any():
            yield suspect, other


def _summing_to_one(
    sheet: Sheet, outcomes: Outcomes, states: Labels, actions: Labels, renormalise: bool
) -> Outcomes:
    """Return the outcomes, renormalised if asked, or name a pair whose sum is not 1."""
    pairs, _, probabilities, rewards = outcomes
    if probabilities.min() < 0 or probabilities.max() == np.inf:
        row = np.argmax((probabilities < 0) | (probabilities == np.inf))
        raise sheet.error(row, f"the probability is {probabilities[row]:g}, not from 0 to 1")
    sums = np.bincount(pairs, probabilities)
    if renormalise:
        probabilities = probabilities / np.where(sums > 0, sums, 1.0)[pairs]
    is_faulty = sums == 0 if renormalise else np.abs(sums - 1) > SUM_TOLERANCE
    # A pair without rows, or one that a reward of -inf forbids, need not sum to 1.
    if probabilities.min() > 0 and not (is_faulty & (sums > 0)).any():
        return outcomes._replace(probabilities=probabilities)
    is_faulty[pairs[(rewards == -np.inf) & ((probabilities > 0) | (sums == 0)[pairs])]] = False
    if (faulty := is_faulty[pairs]).any():
        pair = pairs[row := faulty.argmax()]
        raise sheet.error(
            row,
            f"{name_pair(states, actions, pair)}: probabilities sum to {sums[pair]:.9g}, not 1; "
            f"{_advice(sums[pair])}",
        )
    return outcomes._replace(probabilities=probabilities)


def _advice(total: float) -> str:
    if total == 0:
        return "to forbid the action, leave out its rows"
    if abs(total - 1) <= ROUNDING:
        return "if they are rounded, pass renormalise=True (--renormalise)"
    return (
        "look for a row that is missing, repeated or misspelt or, if they are counts or weights, "
        "pass renormalise=True (--renormalise)"
    )
