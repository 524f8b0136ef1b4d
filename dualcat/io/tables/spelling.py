"""Names of states and actions that may be one name, spelt in two ways or mistyped."""

import re
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dualcat.arrays import Array
from dualcat.io.tables.cells import visible
from dualcat.model.labels import Labels

FEWEST_LETTERS, MOST_LETTERS = 4, 60
"""Names outside these lengths are not searched for typing errors. Short ones often differ by one
letter on purpose, as "low" and "row" do, and nobody types very long ones.
"""

HASH_BASE = 1_000_003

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
    suspects = [s for s in np.flatnonzero(is_suspect).tolist() if isinstance(labels[s], str)]
    if not suspects:
        return
    # Near misses have the same digits, which rules out most numbered names at little cost.
    digits = {_digits(str(labels[suspect])) for suspect in suspects}
    rivals = [index for index, label in enumerate(labels) if _digits(str(label)) in digits]
    names = [_Name.of(str(labels[index])) for index in rivals]
    owners, hashes = _deletion_hashes(names)
    order = np.argsort(hashes)
    owners, hashes = owners[order], hashes[order]
    # Only the names that share a hash with another name need to be compared.
    shared = np.unique(hashes[1:][(hashes[1:] == hashes[:-1]) & (owners[1:] != owners[:-1])])
    groups: dict[int, list[set[int]]] = {}
    for first, last in zip(
        hashes.searchsorted(shared), hashes.searchsorted(shared, "right"), strict=True
    ):
        for member in (group := set(owners[first:last].tolist())):
            groups.setdefault(member, []).append(group)
    doubted = set(np.searchsorted(rivals, suspects).tolist())
    for other in sorted(groups):
        for one in sorted(set().union(*groups[other]) & doubted - {other}):
            if names[one].is_near(names[other]):
                yield rivals[one], rivals[other]


class _Name(NamedTuple):
    """A name in its `_plain` form, and split into its numbering and its other letters."""

    plain: str
    numbering: tuple[str, ...]
    letters: str

    @classmethod
    def of(cls, name: str) -> "_Name":
        parts = _NUMBERING.split(_WORD_BREAK.sub(" ", visible(name)).casefold())
        return cls(_plain(name), tuple(parts[1::2]), "".join(parts[::2]).replace(" ", ""))

    def is_near(self, other: "_Name") -> bool:
        if self.plain == other.plain or self[1:] == other[1:]:
            return True
        short, long = sorted((self.letters, other.letters), key=len)
        if (
            self.numbering != other.numbering
            or not FEWEST_LETTERS - 1 <= len(short) <= MOST_LETTERS
        ):
            return False
        same = next((k for k, letter in enumerate(short) if letter != long[k]), len(short))
        one, two = short[same:], long[same:]
        is_replaced = one[1:] == two[1:] and len(short) >= FEWEST_LETTERS
        return one == two[1:] or is_replaced or one == two[1::-1] + two[2:]


def _deletion_hashes(names: list[_Name]) -> tuple[Array, Array]:
    """Hash each name whole and less each one of its letters; return the owners and the hashes.

    Near misses always share a hash. It is a polynomial in the letters, modulo 2⁶⁴, so running
    sums give every deletion at once.
    """
    # Deleting the added space leaves the whole name.
    words = [name.letters[: MOST_LETTERS + 1] + " " for name in names]
    lengths = np.array([len(word) for word in words])
    owners, firsts = np.arange(len(names)).repeat(lengths), lengths.cumsum() - lengths
    codes = np.frombuffer("".join(words).encode("utf-32-le"), np.uint32).astype(np.int64) - ord(" ")
    powers = np.full(MOST_LETTERS + 3, HASH_BASE).cumprod()
    places = np.arange(len(codes)) - firsts[owners]
    # A letter before the deleted one keeps its place, and one after it moves down by one.
    kept, moved = (np.append(0, (codes * powers[places + k]).cumsum()) for k in (1, 0))
    hashes = kept[:-1] - moved[1:] + (moved[firsts + lengths] - kept[firsts])[owners]
    hashes += np.array([hash(name.numbering) for name in names])[owners]
    plain = [hash(name.plain) for name in names]
    return np.append(owners, range(len(names))), np.append(hashes, plain)


def _digits(name: str) -> str:
    return re.sub(r"[^1-9]+", "", unicodedata.normalize("NFKC", name))


def _plain(name: str) -> str:
    """Return a name without capitals, a final full stop, or spaces other than between digits."""
    return _SPACE.sub("", unicodedata.normalize("NFKC", visible(name)).casefold()).rstrip(".")
