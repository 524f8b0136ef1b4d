"""The constraints in a problem file."""

from typing import Any

from dualcat.arguments import as_number
from dualcat.arrays import Array
from dualcat.cautions.budget import Budget, Constraint
from dualcat.cautions.chance import Chance
from dualcat.domains.grid import Grid
from dualcat.errors import ModelError, located
from dualcat.io.problems.cautions import PolicyOf, read_caution
from dualcat.io.problems.document import as_list
from dualcat.io.problems.model import FileModel
from dualcat.io.problems.schema import (
    CONSTRAINTS,
    BudgetKeys,
    ChanceKeys,
    LimitKeys,
    at_most_one,
    given,
    parse_by_kind,
)


def read_constraints(
    tables: Any, model: FileModel, grid: Grid | None, danger: Array | None, policy_of: PolicyOf
) -> tuple[Constraint, ...]:
    """Return the constraints in one table or a list of them; the rest is as for `read_caution`."""

    constraints: list[Any] = []
    for table in as_list(tables):
        with located("constraint"):
            keys = parse_by_kind(table, CONSTRAINTS)
            limit = as_number(keys.limit, "limit")
            match keys:
                case ChanceKeys():
                    own = model.danger(keys.danger, grid, danger, "chance")
                    constraints.append(Chance(own, limit, keys.horizon, keys.name))
                case BudgetKeys():
                    at_most_one(given(keys, "danger", "cost", "column"))
                    if keys.column is not None:
                        cost = model.stacked_columns([keys.column]).on_pairs(model.mdp.dynamics)
                        cost = cost.reshape(model.mdp.shape)
                    elif (cost := keys.cost) is None:
                        cost = model.danger(keys.danger, grid, danger, "budget")
                    constraints.append(Budget(cost, limit, keys.name))
                case LimitKeys():
                    if not (caution := read_caution(keys.caution, model, grid, danger, policy_of)):
                        raise ModelError("there is no caution to limit")
                    constraints.append(caution <= limit)
            constraints[-1].bind(model.mdp, keys.kind)
    return tuple(constraints)
