"""How results show themselves in a terminal and in a notebook."""

from __future__ import annotations

import html
from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any

from dualcat.arrays import Array, Immutable

if TYPE_CHECKING:
    import pandas as pd

PREVIEW_ROWS = 10
PREVIEW_COLUMNS = 16


class Displayable(Immutable, ABC):
    """A result that shows its headline figures above the first rows of its table."""

    @abstractmethod
    def summary(self) -> dict[str, object]:
        """Return the headline figures by name."""

    @abstractmethod
    def to_frame(self, rows: int | None = None) -> pd.DataFrame:
        """Return the result as a table, or only its first `rows` rows."""

    def __repr__(self) -> str:
        figures = ", ".join(f"{name}={_text(value)}" for name, value in self.summary().items())
        return f"{type(self).__name__}({figures})"

    def _repr_html_(self) -> str:
        figures = " · ".join(
            f"{html.escape(name)} <b>{html.escape(_text(value))}</b>"
            for name, value in self.summary().items()
        )
        frame = self.to_frame(PREVIEW_ROWS + 1)
        table = frame.head(PREVIEW_ROWS).to_html(max_cols=PREVIEW_COLUMNS, float_format=_text)
        more = "<p>… <code>to_frame()</code> has every row.</p>" * (len(frame) > PREVIEW_ROWS)
        # The classes stop Jupyter from typesetting a label that holds dollar signs.
        return (
            '<div class="tex2jax_ignore mathjax_ignore">'
            f"<p><b>{type(self).__name__}</b>: {figures}</p>{table}{more}</div>"
        )


def label_index(labels: Sequence[Hashable], name: str) -> pd.Index:
    """Return `labels` as a flat index, in which a tuple stays one label."""
    import pandas as pd

    return pd.Index(labels, name=name, tupleize_cols=False)


def likeliest(policy: Array, actions: Sequence[Hashable]) -> dict[str, Any]:
    """Return the columns of each row's likeliest action, by its label, and of its probability."""
    chosen = label_index(actions, "action")[policy.argmax(axis=1)]
    return {"action": chosen, "probability": policy.max(axis=1)}


def _text(value: object) -> str:
    return f"{value:.6g}" if isinstance(value, float) else str(value)
