"""The cautions in a problem file."""

from collections.abc import Callable, Mapping
from typing import Any

from dualcat.arguments import as_choice, as_number, as_share
from dualcat.arrays import Array
from dualcat.cautions.barrier import Barrier
from dualcat.cautions.caution import Caution
from dualcat.cautions.divergences import Divergence
from dualcat.cautions.variance import Variance
from dualcat.domains.grid import Grid
from dualcat.errors import ModelError
from dualcat.evaluation.evaluate import occupancy_of
from dualcat.io.problems.document import TomlTable, as_list, check_keys, located
from dualcat.io.problems.model import FileModel
from dualcat.model.tables import uniform_over

DIVERGENCES = {kind.__name__.lower(): kind for kind in Divergence.__subclasses__()}
KEYS_BY_KIND = {"barrier": ("delta", "danger"), "variance": ()}
KEYS_BY_KIND |= dict.fromkeys(DIVERGENCES, ("expert", "smoothing"))
LOG = "log"

PolicyOf = Callable[[Any], Array]


def read_caution(
    given: Any, model: FileModel, grid: Grid | None, danger: Array | None, policy_of: PolicyOf
) -> Caution | None:
    """Return the sum of the cautions in one table or a list of them; an empty list is None.

    Args:
        given: The tables.
        model: The problem's model.
        grid: The task's drawing.
        danger: The task's danger, for a barrier that names none.
        policy_of: Returns the policy of a source's name, or of a table written like a source.
    """
    total: Caution | None = None
    every_key = ["kind", "weight", *(key for keys in KEYS_BY_KIND.values() for key in keys)]
    for table in as_list(given):
        with located("caution"):
            kind = as_choice(check_keys(table, every_key, ["kind"])["kind"], KEYS_BY_KIND, "kind")
            for key in set(table) - {"kind", "weight", *KEYS_BY_KIND[kind]}:
                raise ModelError(f"{key} does not go with the kind {kind!r}")
            if kind == "barrier":
                own = (
                    model.weights(table["danger"], grid, "danger") if "danger" in table else danger
                )
                if own is None:
                    raise ModelError("a barrier needs danger, here or in [model]")
                single: Caution = Barrier(own, table.get("delta", 0.5))
            elif kind in DIVERGENCES:
                single = DIVERGENCES[kind](_expert(table, model, policy_of))
            else:
                single = Variance()
            part = as_number(table.get("weight", 1), "weight") * single
            part.bind(model.mdp)
            total = part if total is None else total + part
    return total


def _expert(table: TomlTable, model: FileModel, policy_of: PolicyOf) -> Any:
    mdp, given = model.mdp, check_keys(table, table, ["expert"])["expert"]
    smoothing = as_share(table.get("smoothing", 0), "smoothing")
    if not isinstance(given, str | Mapping):
        if smoothing:
            raise ModelError("smoothing needs an expert that is a policy, not an occupancy")
        return given
    with located("expert"):
        policy = model.logged if given == LOG and model.logged is not None else policy_of(given)
    return occupancy_of(mdp, (1 - smoothing) * policy + smoothing * uniform_over(mdp.allowed))
