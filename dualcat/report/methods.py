"""The transfer methods that a comparison can run, and what running one costs."""

import sys
import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, TypeVar

from numba.core.event import install_timer

from dualcat.arguments import as_choice, as_count, as_non_negative, as_number
from dualcat.cautions.caution import Caution, bind
from dualcat.errors import ModelError
from dualcat.model.mdp import MDP
from dualcat.transfer.cat import CAT_SCOPES, Transfer, cat, gpi, variance_baseline
from dualcat.transfer.guarded.transfer import guarded_transfer
from dualcat.transfer.library import Library
from dualcat.transfer.rasf import rasf

MAX_REPEATED_OUTCOMES = 20_000

Result = TypeVar("Result")


def chosen_methods(
    library: Library,
    task: Any,
    caution: Caution | None,
    names: Iterable[str] | None = None,
    *,
    beta: float | None = None,
    baseline: float | None = None,
    rounds: int = 1,
) -> dict[str, Callable[[], Transfer]]:
    """Return a call for each method in `names`, or by default for each that applies."""
    mdp = library.task(task)
    bound = bind(caution, mdp)
    weight = bound.weight if baseline is None else as_non_negative(baseline, "baseline")
    methods: dict[str, Callable[[], Transfer]] = {
        "gpi": partial(gpi, library, task),
        **{name: partial(cat, library, task, caution, scope) for name, scope in CAT_SCOPES.items()},
        "baseline": partial(variance_baseline, library, task, weight),
        "rasf": partial(rasf, library, task, 0.0 if beta is None else as_number(beta, "beta")),
        "guarded": partial(guarded_transfer, library, task, caution, as_count(rounds, "rounds", 0)),
    }
    if names is None:
        left_out = set() if beta is not None else {"rasf"}
        if not all(term.suits(len(library)) for term in bound.scored):
            left_out |= {"cat_state", "cat_action"}
        return {name: call for name, call in methods.items() if name not in left_out}
    listed = names if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    wanted = [as_choice(name, [*methods, "oracle"], "method") for name in listed]
    if "rasf" in wanted and beta is None:
        raise ModelError("the method 'rasf' needs beta")
    return {name: methods[name] for name in wanted if name != "oracle"}


def timed(call: Callable[[], Result], mdp: MDP) -> tuple[Result, float]:
    """Return a call's result and its seconds, without what only a process's first call pays.

    On a small model that would be nearly all of the time, so there such a call is repeated.
    """
    compiling: list[float] = []
    modules, started = len(sys.modules), time.perf_counter()
    with install_timer("numba:compiler_lock", compiling.append):
        result = call()
    seconds = time.perf_counter() - started - sum(compiling)
    was_first = compiling or len(sys.modules) > modules
    if was_first and mdp.dynamics.n_outcomes <= MAX_REPEATED_OUTCOMES:
        started = time.perf_counter()
        call()
        seconds = time.perf_counter() - started
    return result, seconds
