"""The names of a table's columns, and where a CSV file has them."""

import csv
import difflib
import re
from collections.abc import Hashable, Sequence
from itertools import pairwise
from typing import NamedTuple

from dualcat.errors import ModelError

IDS = ("state", "action", "next_state")
ALIASES = {"idstatefrom": "state", "idaction": "action", "idstateto": "nextstate"}
SEPARATORS = ",;\t| "
MAX_TITLE_LINES = 100

# These match the `key_of` each usual name for a column.
_FLAG = "(is|has|was)?(episode|ep)?(is|has)?({})s?((of|the)?(episode|ep))?(flag)?"
TERMINATED = re.compile(_FLAG.format("terminat(e|ed|ion|ing)|terminal|absorbing"))
TRUNCATED = re.compile(_FLAG.format("(timelimit)?(truncat(e|ed|ion)|trunc|timed?out)"))
DONE = re.compile(_FLAG.format("done|end|ended|ending|finish(ed|es)|gameover"))
_NUMBER = "(s|id|idx|index|no|num|number|name)?"
EPISODE = re.compile(f"(episode|ep|trajectory|traj|rollout){_NUMBER}")
STEP = re.compile(f"t|(global|episode)?(time)?step{_NUMBER}")
WORKER = re.compile(f"(env|environment|worker|actor|process|thread|rank|run|seed){_NUMBER}")

# These match a word in a name that only hints at an end, or at a cut-off.
END_HINT = re.compile(
    r"term|termina.*|absorb.*|(not)?dones?|end(s|ed|ing)?|finish.*|final|last|eoe"
)
CUT_HINT = re.compile(r"trunc.*|timed?outs?|timelimit|cutoff")


class Header(NamedTuple):
    """A file's header, with the number of lines up to and including it."""

    names: list[str]
    separator: str
    lines: int


def key_of(name: Hashable) -> str:
    """Return a column's name without capitals, spaces or punctuation, and CRAAM's as ours."""
    key = "".join(filter(str.isalnum, str(name).casefold()))
    return ALIASES.get(key, key)


def hints_at(hint: re.Pattern[str], name: str) -> bool:
    """Say whether a word of a name such as `next_isTerminal`, or two run together, fit a hint."""
    words = [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]
    return any(map(hint.fullmatch, [*words, *map("".join, pairwise(words))]))


def known_names(names: Sequence[str]) -> int:
    """Return how many of a table's or a log's own columns a row names."""
    expected = set(map(key_of, (*IDS, "probability", "reward", "terminated")))
    return len(expected.intersection(map(key_of, names)))


def find_header(lines: Sequence[str]) -> Header:
    """Return the line, and the separator, that give the most of the expected names."""

    def merit(header: Header) -> tuple[int, int]:
        known = known_names(header.names)
        return known, 0 if known else header.separator != " " and len(header.names)

    candidates = (
        Header([name.strip() for name in names], separator, number)
        for number, line in enumerate(lines[:MAX_TITLE_LINES], 1)
        for separator in SEPARATORS
        for names in csv.reader([line], delimiter=separator, skipinitialspace=True)
    )
    return max(candidates, key=merit)


def position_of(name: str, names: Sequence[str], source: str) -> int:
    """Return the position of the one column that has this name."""
    found = [place for place, other in enumerate(names) if key_of(other) == key_of(name)]
    exact = [place for place in found if names[place] == name]
    # Punctuation alone tells "cost+" from "cost-", but nothing tells "reward" from "Reward".
    if len(exact) == 1 and not name.replace("_", "").isalnum():
        return exact[0]
    if len(found) > 1:
        twins = " and ".join(f"{place + 1} ({names[place]!r})" for place in found)
        raise ModelError(f"{source}: columns {twins} both stand for {name!r}; rename one")
    if not found:
        others = [other for other in names if key_of(other) not in map(key_of, IDS)]
        near = difflib.get_close_matches(name, others, n=1)
        listed = ", ".join(repr(other[:40]) for other in names[:12])
        hint = f"; is it {near[0]!r}?" if near else ""
        raise ModelError(f"{source}: no column is named {name!r}; the header has {listed}{hint}")
    return found[0]
