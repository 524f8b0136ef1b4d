"""The one list of transfer methods, which comparisons and Reacher's controllers read."""

from collections.abc import Callable, Collection, Iterable
from functools import partial
from typing import Any

from dualcat.arguments import as_choice, as_count, as_non_negative, as_number
from dualcat.cautions.bound import BoundCaution
from dualcat.cautions.caution import Caution
from dualcat.errors import ModelError
from dualcat.transfer.cat import CAT_SCOPES, Transfer, cat, gpi
from dualcat.transfer.guarded.transfer import guarded_transfer
from dualcat.transfer.library import Library
from dualcat.transfer.rasf import rasf, variance_baseline

Method = Callable[[Library, Any, Caution | None], Transfer]
"""A function of the library, the task and the caution, whose result has a `policy`."""
OwnMethod = Callable[[Any, Any, Any], Any]
"""A user's method. It takes the same, and returns a policy in any form."""


def transfer_methods(
    beta: float = 0.0, baseline: float = 0.0, rounds: int = 1, constraints: Collection[Any] = ()
) -> dict[str, Method]:
    """Return every method by name, given RaSF's β, the baseline's weight and guarded's options."""
    beta, baseline = as_number(beta, "beta"), as_non_negative(baseline, "baseline")
    return {
        "gpi": lambda library, task, _: gpi(library, task),
        **{name: partial(cat, scope=scope) for name, scope in CAT_SCOPES.items()},
        "baseline": lambda library, task, _: variance_baseline(library, task, baseline),
        "rasf": lambda library, task, _: rasf(library, task, beta),
        "guarded": partial(
            guarded_transfer, rounds=as_count(rounds, "rounds", least=0), constraints=constraints
        ),
    }


METHODS = ("oracle", *transfer_methods())
"""The names in the order of a table's rows. The oracle is no transfer: it solves the task."""
NOMINAL = "nominal"
"""The row of the task's own optimum, where that is measured on another model."""


def default_methods(
    library: Library | None, caution: BoundCaution, beta: float | None
) -> list[str]:
    """Return the names of all methods, but for RaSF without a β and a CAT that would be dense."""
    if library is None:
        return []
    left_out = {"rasf"} if beta is None else set()
    if not all(term.suits(len(library)) for term in caution.scored):
        left_out |= {"cat_state", "cat_action"}
    return [name for name in METHODS if name not in left_out]


def chosen_methods(
    names: Iterable[str],
    beta: float | None,
    baseline: float,
    rounds: int,
    own: Collection[str] = (),
    constraints: Collection[Any] = (),
) -> dict[str, Method]:
    """Return our methods with these names, or this one name; the user's `own` are passed over."""
    methods = transfer_methods(0.0 if beta is None else beta, baseline, rounds, constraints)
    listed = names if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    wanted = [as_choice(name, (*METHODS, *own), "method") for name in listed]
    if "rasf" in wanted and beta is None:
        raise ModelError("the method 'rasf' needs beta")
    return {name: methods[name] for name in wanted if name in methods}
