"""The cautions in a problem file."""

from collections.abc import Callable, Mapping
from typing import Any

from dualcat.arguments import as_choice, as_number, as_share
from dualcat.arrays import Array
from dualcat.cautions.barrier import Barrier
from dualcat.cautions.caution import Caution
from dualcat.cautions.divergences import NegativeEntropy
from dualcat.cautions.variance import Variance
from dualcat.domains.grid import Grid
from dualcat.errors import ModelError, located
from dualcat.evaluation.evaluate import occupancy_of
from dualcat.io.problems.document import as_list
from dualcat.io.problems.model import FileModel
from dualcat.io.problems.schema import (
    CAUTIONS,
    DIVERGENCES,
    BarrierKeys,
    DivergenceKeys,
    EntropyKeys,
    at_most_one,
    given,
    parse_by_kind,
)
from dualcat.model.tables import as_table, uniform_over

LOG = "log"

PolicyOf = Callable[[Any], Array]


def read_caution(
    tables: Any, model: FileModel, grid: Grid | None, danger: Array | None, policy_of: PolicyOf
) -> Caution | None:
    """Return the sum of the cautions in one table or a list of them; an empty list is None.

    Args:
        tables: The tables.
        model: The problem's model.
        grid: The task's drawing.
        danger: The task's danger, for a barrier that names none.
        policy_of: Returns the policy of a source's name, or of a table written like a source.
    """
    total: Caution | None = None
    for table in as_list(tables):
        with located("caution"):
            match keys := parse_by_kind(table, CAUTIONS):
                case BarrierKeys():
                    own = model.danger(keys.danger, grid, danger, "barrier")
                    single: Caution = Barrier(own, keys.delta)
                case DivergenceKeys():
                    single = DIVERGENCES[keys.kind](_reference(keys, model, policy_of))
                case EntropyKeys():
                    single = NegativeEntropy(keys.of)
                case _:
                    single = Variance()
            part = as_number(keys.weight, "weight") * single
            part.bind(model.mdp)
            total = part if total is None else total + part
    return total


def _reference(keys: DivergenceKeys, model: FileModel, policy_of: PolicyOf) -> Array:
    """Return a divergence's reference: an occupancy of the pairs, or of the states alone."""
    if (key := at_most_one(given(keys, "expert", "reference"))) is None:
        raise ModelError("'expert' is missing; it may also be called 'reference'")
    mdp, value, smoothing = model.mdp, getattr(keys, key), as_share(keys.smoothing, "smoothing")
    of = None if keys.of is None else as_choice(keys.of, ("pairs", "states"), "of")
    if isinstance(value, str | Mapping):
        with located(key):
            policy = model.logged if value == LOG and model.logged is not None else policy_of(value)
        table = occupancy_of(mdp, (1 - smoothing) * policy + smoothing * uniform_over(mdp.allowed))
    elif smoothing:
        raise ModelError("smoothing needs an expert that is a policy, not an occupancy")
    else:
        table = as_table(value, key)
    if of == "pairs" and table.ndim == 1:
        raise ModelError(f'{key} has one number for each state, so of must be "states"')
    return table.sum(axis=1) if of == "states" and table.shape == mdp.shape else table
