"""A linear program as an `.lp` or `.mps` file, which HiGHS writes."""

from __future__ import annotations

import errno
import os
import re
import unicodedata
from collections import Counter
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import highspy
import numpy as np

from dualcat.errors import ModelError
from dualcat.programs.inspection.linear import LinearForm, Name, linear_form
from dualcat.writing import whole_file

if TYPE_CHECKING:
    from dualcat.programs.base.program import Program

ENDINGS = {".lp": b"end", ".mps": b"ENDATA"}
"""The last word of a whole file in each format."""
LONGEST_WORD = 40
"""Keeps a name of a few words within the 255 characters that the LP format allows."""
SMALLEST, LARGEST = 1e-12, 1e15
"""HiGHS drops a coefficient of at most the first, and refuses one of at least the second."""
NEGLIGIBLE = 1e-9
"""A coefficient of this share of its row's largest is below every solver's tolerance."""
# The LP format would read a name that starts so as a number or as one of its own words.
_MISREAD = re.compile(
    r"[\d.]|e[\de]|inf|nan|(e|st|s\.t\.|such|subject|bounds?|free|end|gen(erals?)?|bin(ary|aries)?"
    r"|integers?|semis?|sos|(min|max)(imi[sz]e|imum)?|obj|rhs|ranges|name|rows|columns)$",
    re.IGNORECASE,
)


def write(program: Program[Any], path: str | os.PathLike[str]) -> Path:
    """Write a whole file, in the format that its suffix names."""
    if (suffix := Path(path).suffix) not in ENDINGS:
        raise ModelError(f"cannot write {os.fspath(path)!r}: the name must end in .lp or .mps")
    form, highs = linear_form(program), highspy.Highs()
    _check_range(form)
    highs.setOptionValue("output_flag", False)
    highs.setOptionValue("small_matrix_value", SMALLEST)
    if highs.passModel(_model(form)) == highspy.HighsStatus.kError:
        raise ModelError("HiGHS cannot hold this program; rescale its rewards or constraints")
    with whole_file(path) as draft:
        status = highs.writeModel(str(draft))
        if status == highspy.HighsStatus.kError or _is_cut_short(draft, ENDINGS[suffix]):
            raise OSError(errno.EIO, "HiGHS could not write the whole file")
    return Path(path)


def _is_cut_short(draft: Path, ending: bytes) -> bool:
    """HiGHS does not notice a full disk."""
    if not draft.is_file():
        return False
    with draft.open("rb") as file:
        file.seek(max(draft.stat().st_size - 16, 0))
        return file.read().split()[-1:] != [ending]


def _check_range(form: LinearForm) -> None:
    """Refuse numbers that HiGHS would silently change."""
    sizes = abs(form.matrix).tocoo()
    tops = sizes.max(axis=1).toarray().ravel()[sizes.row]
    is_lost = (sizes.data <= SMALLEST) & (sizes.data > NEGLIGIBLE * tops)
    if (wrong := is_lost | (sizes.data >= LARGEST)).any():
        raise ModelError(
            f"{form.rows[sizes.row[wrong.argmax()]].family} has a coefficient of "
            f"{sizes.data[wrong.argmax()]:.3g}, and a file holds those between {SMALLEST:g} and "
            f"{LARGEST:g}; rescale it"
        )
    top = np.abs([form.constant, *form.costs, *form.limits[np.isfinite(form.limits)]]).max()
    if not top < 1e20:
        raise ModelError(
            f"the objective or a limit holds {top:.3g}, and a file reads 1e20 as infinite; "
            "rescale it, or forbid the action"
        )


def _model(form: LinearForm) -> highspy.HighsLp:
    model, matrix = highspy.HighsLp(), form.matrix.tocsc()
    model.num_row_, model.num_col_ = matrix.shape
    model.sense_ = highspy.ObjSense.kMaximize if form.is_maximised else highspy.ObjSense.kMinimize
    model.col_cost_, model.offset_ = form.costs, form.constant
    model.col_lower_, model.col_upper_ = form.lower, form.upper
    model.row_lower_ = np.where(form.senses == "<=", -np.inf, form.limits)
    model.row_upper_ = np.where(form.senses == ">=", np.inf, form.limits)
    columns = model.a_matrix_
    columns.start_, columns.index_, columns.value_ = matrix.indptr, matrix.indices, matrix.data
    model.row_names_, model.col_names_ = _safe(form.rows), _safe(form.columns)
    return model


def _spelt(greek: re.Match[str]) -> str:
    return unicodedata.name(greek[0]).split()[-1].lower().replace("lamda", "lambda")


def _safe(names: list[Name]) -> list[str]:
    """Return distinct names such as `d(new,run)`, in characters that both formats allow."""

    @cache
    def word(text: str) -> str:
        if text.isascii() and text.isalnum():
            return text[:LONGEST_WORD]
        plain = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", text))
        plain = re.sub("[α-ω]", _spelt, plain)
        signed = re.sub(r"(?<!\w)-(?=\d)", "~", plain)
        return re.sub("[^A-Za-z0-9_.~]+", "_", signed).strip("_")[:LONGEST_WORD] or "_"

    @cache
    def head(family: str) -> str:
        return "_" * bool(_MISREAD.match(word(family))) + word(family)

    texts = [
        f"{head(family)}({','.join(map(word, map(str, label)))})" if label else head(family)
        for family, label in names
    ]
    counts = Counter(texts)
    return [text if counts[text] == 1 else f"{text}#{k}" for k, text in enumerate(texts)]
