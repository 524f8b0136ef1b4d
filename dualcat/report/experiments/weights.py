"""How return is traded for safety as a caution's weight grows."""

from collections.abc import Iterable
from typing import Any

import pandas as pd

from dualcat.arguments import as_number
from dualcat.cautions.caution import Caution
from dualcat.errors import ModelError
from dualcat.report.compare import compare
from dualcat.transfer.library import Library


def sweep_weight(
    library: Library | None, task: Any, caution: Caution, weights: Iterable[float], **options: Any
) -> pd.DataFrame:
    """Return the table of `compare` under each of `weights` times `caution`.

    The rows are indexed by weight and method. `options` are those of `compare`; each method in
    its `transfers` is fitted afresh for each weight.

    Examples:
        >>> problem = dc.report.load_problem("gridworld")
        >>> sweep = dc.report.sweep_weight(**problem.arguments(), weights=[0, 20])
        >>> sweep.xs("oracle", level="method")["expected_return"].round(2).tolist()
        [4.44, 4.43]
    """
    factors = sorted({as_number(weight, "a weight") for weight in weights})
    if not factors or not isinstance(caution, Caution):
        raise ModelError("a sweep needs a caution and at least one weight")
    tables: dict[float, pd.DataFrame] = {}
    for factor in reversed(factors):
        found = compare(library, task, factor * caution, **options)
        # A weight of 0 leaves no barrier to say what the danger is.
        tables[factor], options = found.table, options | {"danger": found.danger}
    return pd.concat(tables, keys=factors, names=["weight"])
