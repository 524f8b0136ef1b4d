"""Names of states and actions that may be one name, spelt in two ways or mistyped."""

import re
import unicodedata
from collections.abc import Iterator

import numpy as np

from dualcat.arrays import Array
from dualcat.io.cells import visible
from dualcat.model.labels import Labels

FEWEST_LETTERS, MOST_LETTERS = 4, 60
"""One letter tells short names apart, as in "low" and "row", and nobody types very long ones."""

_SPACE = re.compile(r"(?<!\d) | (?!\d)")
_WORD_BREAK = re.compile(r"[\s_]+|(?<=\w)-(?=[^\W\d])|(?<=[a-z])(?=[A-Z])")
_NUMBERING = re.compile(r"0*(-?\d+|[<=>≤≥+]|(?<![^\W\d])(?:[a-z]|[ivx]+)(?![^\W\d]))")
"""What counts or compares things: the 12 of "room 12", the B of "roomB", the IV of "stage IV"."""


def two_spellings(labels: Labels) -> tuple[int, int] | None:
    """Return two words that differ only in capitals or spaces, the later one first."""
    seen: dict[str, int] = {}
    for index, label in enumerate(() if isinstance(labels, range) else labels):
        if isinstance(label, str) and (first := seen.setdefault(_plain(label), index)) != index:
            return index, first
    return None


def near_misses(labels: Labels, is_suspect: Array) -> Iterator[tuple[int, int]]:
    """Yield each suspect with each other label that is one slip of the keyboard away.

    A slip changes capitals or spaces, adds, drops or replaces a letter, or swaps two neighbours.
    Names that are numbered differently are never near misses.
    """
    suspects: dict[str, tuple[int, ...]] = {}
    clues: set[tuple[str, str]] = set()
    for suspect in np.flatnonzero(is_suspect).tolist():
        if isinstance(label := labels[suspect], str):
            clues.update(_clues(label))
            for pattern in _patterns(label):
                suspects[pattern] = (*suspects.get(pattern, ()), suspect)
    for other, label in enumerate(labels if suspects else ()):
        if not clues.isdisjoint(_clues(str(label))):
            found = {
                each for pattern in _patterns(str(label)) for each in suspects.get(pattern, ())
            }
            yield from ((suspect, other) for suspect in sorted(found - {other}))


def _plain(name: str) -> str:
    """Return a name without capitals, a final full stop, or spaces that part no two numbers."""
    return _SPACE.sub("", unicodedata.normalize("NFKC", visible(name)).casefold()).rstrip(".")


def _clues(name: str) -> Iterator[tuple[str, str]]:
    """Yield a few clues that are quick to compare, of which near misses always share one."""
    text = unicodedata.normalize("NFKC", name).casefold()
    digits, letters = re.sub(r"[^1-9]+", "", text), "".join(filter(str.isalpha, text))
    # A slip touches two letters at most, so of nine it spares the first four or the last four.
    if len(letters) >= 9:
        yield from ((digits, letters[:4]), (digits, letters[-4:]))
    if len(letters) <= 9:
        yield digits, ""


def _patterns(name: str) -> Iterator[str]:
    """Yield patterns, of which two names share one just if they are near misses."""
    yield _plain(name)
    words = _WORD_BREAK.sub(" ", visible(name)).casefold()
    numbering = str(_NUMBERING.findall(words))
    letters = _NUMBERING.sub("", words).replace(" ", "")
    yield numbering + letters
    if not FEWEST_LETTERS - 1 <= len(letters) <= MOST_LETTERS:
        return
    # A space stands for any one letter, and a tab for the next two in either order.
    for place in range(len(letters) + 1):
        before, after = numbering + letters[:place], letters[place:]
        yield f"{before} {after}"
        if after and len(letters) >= FEWEST_LETTERS:
            yield f"{before} {after[1:]}"
        if len(after) >= 2:
            yield f"{before}\t{min(after[:2], after[1::-1])}{after[2:]}"
