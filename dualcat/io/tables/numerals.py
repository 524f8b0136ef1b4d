"""Numbers as people and spreadsheets write them: 0,5 and 1,234.5 and 70% and 1/3."""

import re
from collections.abc import Iterable

MARKS = (".", ",")
TRUTHS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}

_TIDY = str.maketrans({"−": "-", "’": "'", "\xa0": " ", "\u202f": " ", "\u2009": " "})
_FRACTION = re.compile(r"([+-]?\d+) ?/ ?([1-9]\d*)")
_NUMBERS = {
    mark: re.compile(
        rf"(?P<sign>[+-]?)(?=[{mark}]?\d)"
        rf"(?P<whole>\d*|[1-9]\d{{0,2}}(?P<gap>[{other} '])\d{{3}}(?:(?P=gap)\d{{3}})*)"
        rf"(?:[{mark}](?P<part>\d*))?(?:(?P<power>e[+-]?\d+)| ?(?P<percent>%))?"
    )
    for mark, other in (MARKS, MARKS[::-1])
}


def read_number(cell: str, mark: str) -> float | None:
    """Return the number in a cell whose decimal mark is `mark`, or None if it holds none."""
    text = cell.strip().lower().translate(_TIDY)
    if found := _NUMBERS[mark].fullmatch(text):
        whole = found["whole"].replace(found["gap"] or " ", "")
        power = "e-2" if found["percent"] else found["power"] or ""
        return float(f"{found['sign']}{whole}.{found['part'] or 0}{power}")
    if found := _FRACTION.fullmatch(text):
        return float(found[1]) / float(found[2])
    return float(text) if text.lstrip("+") in ("inf", "-inf", "infinity", "-infinity") else None


def evident_mark(cells: Iterable[str]) -> str | None:
    """Return the decimal mark of the first cell that is a number under only one of the two."""
    for cell in cells:
        possible = [mark for mark in MARKS if read_number(cell, mark) is not None]
        if len(possible) == 1:
            return possible[0]
    return None
