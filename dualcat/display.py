"""How results show themselves in a terminal and in a notebook."""

from __future__ import annotations

import html
import math
import re
from abc import ABC, abstractmethod
from collections.abc import Container, Hashable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from dualcat.arrays import Array, Immutable

if TYPE_CHECKING:
    import pandas as pd

PREVIEW_ROWS = 10
PREVIEW_COLUMNS = 16
# Inside \text, LaTeX needs these escaped and MathJax would print the escape, so they stand outside.
_AS_MATHEMATICS = {
    **{character: "\\" + character for character in "&%$#_{}"},
    **{character: f"{{{character}}}" for character in "<>|"},
    "\\": r"{\backslash}",
    "^": r"{\wedge}",
    "~": r"{\sim}",
    "`": r"{\grave{\ }}",
    '"': r'\texttt{"}',
}


class Displayable(Immutable, ABC):
    """A result that shows its headline figures above the first rows of its table."""

    @abstractmethod
    def summary(self) -> dict[str, object]:
        """Return the headline figures by name."""

    @abstractmethod
    def to_frame(self, rows: int | None = None) -> pd.DataFrame:
        """Return the result as a table, or only its first `rows` rows."""

    def _preview(self, rows: int) -> pd.DataFrame:
        return self.to_frame(rows)

    def __repr__(self) -> str:
        figures = ", ".join(f"{name}={_text(value)}" for name, value in self.summary().items())
        return f"{type(self).__name__}({figures})"

    def _repr_html_(self) -> str:
        figures = " · ".join(
            f"{html.escape(name)} <b>{html.escape(_text(value))}</b>"
            for name, value in self.summary().items()
        )
        frame = self._preview(PREVIEW_ROWS + 1)
        table = frame.head(PREVIEW_ROWS).to_html(max_cols=PREVIEW_COLUMNS, float_format=_text)
        more = "<p>… <code>to_frame()</code> has every row.</p>" * (len(frame) > PREVIEW_ROWS)
        # The classes stop Jupyter from typesetting a label that holds dollar signs.
        return (
            '<div class="tex2jax_ignore mathjax_ignore">'
            f"<p><b>{type(self).__name__}</b>: {figures}</p>"
            f'<div style="white-space: nowrap">{table}</div>{more}</div>'
        )


def label_index(labels: Sequence[Hashable], name: str) -> pd.Index:
    """Return `labels` as a flat index, in which a tuple stays one label."""
    import pandas as pd

    return pd.Index(labels, name=name, tupleize_cols=False)


def unused_name(name: str, taken: Container[str], prime: str = "′") -> str:
    """Return a name, with as many primes as set it apart from those taken."""
    while name in taken:
        name += prime
    return name


def pair_frame(
    labels: Sequence[Sequence[Hashable]], shown: Array, columns: dict[str, Array], rows: int | None
) -> pd.DataFrame:
    """Return `(S, A)` tables as columns, with a row for each pair at which `shown` is not 0."""
    import pandas as pd

    states, actions = (index[:rows] for index in np.nonzero(shown))
    return pd.DataFrame(
        {
            "state": label_index(labels[0], "state")[states],
            "action": label_index(labels[1], "action")[actions],
            **{name: table[states, actions] for name, table in columns.items()},
        }
    )


def likeliest(policy: Array, actions: Sequence[Hashable]) -> dict[str, Any]:
    """Return each row's likeliest action and its probability, given actions or probabilities."""
    best = policy if policy.ndim == 1 else policy.argmax(axis=1)
    chances = np.ones(len(best)) if policy.ndim == 1 else policy[np.arange(len(best)), best]
    return {"action": label_index(actions, "action")[best], "probability": chances}


def math_text(text: object) -> str:
    """Return a user's text for mathematics mode, which LaTeX and browsers both print as typed."""
    line = "".join(letter if letter.isprintable() else " " for letter in str(text))
    # The second pattern keeps two hyphens from joining into a dash.
    pieces = re.split(f"([{re.escape(''.join(_AS_MATHEMATICS))}]|-(?=-))", line)
    return "".join(_AS_MATHEMATICS.get(piece, rf"\text{{{piece}}}") for piece in pieces if piece)


def math_number(number: float, digits: int = 6) -> str:
    """Return a number for mathematics mode."""
    if math.isinf(number):
        return "-" * bool(number < 0) + r"\infty"
    mantissa, _, exponent = f"{number:.{digits}g}".partition("e")
    if not exponent:
        return mantissa
    factor = {"1": "", "-1": "-"}.get(mantissa, rf"{mantissa} \cdot ")
    return f"{factor}10^{{{int(exponent)}}}"


def _text(value: object) -> str:
    return f"{value:.6g}" if isinstance(value, float) else str(value)
