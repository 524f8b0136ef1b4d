"""The user's own family of problems: a function from a seed to the arguments of `compare`."""

import random
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from difflib import get_close_matches
from typing import Any

import numpy as np

from dualcat.errors import DualcatError, ModelError
from dualcat.theory.claims.instance import Instance
from dualcat.theory.claims.reading import Reading

Draw = Callable[[int], Mapping[str, Any]]
NEEDED = ("library", "task", "caution")
JOINED = ("transfers", "policies")
"""The arguments that may have both entries of one seed and entries that all seeds share."""


def as_draw(draw: Draw) -> Draw:
    """Return `draw`, if it is a function."""
    if not callable(draw):
        raise ModelError(f"draw must be a function of a seed, not {type(draw).__name__}")
    return draw


def drawn(draw: Draw, seed: int, shared: Mapping[str, Any]) -> dict[str, Any]:
    """Return one seed's arguments, together with those that all seeds share."""
    try:
        own = draw(seed)
    except DualcatError:
        raise
    except Exception as error:
        raise ModelError(f"draw raised {error!r}") from error
    if not isinstance(own, Mapping):
        raise ModelError(
            f"draw must return a dict of {', '.join(NEEDED)} and any other arguments of compare, "
            f"not {type(own).__name__}"
        )
    arguments = {**own, **shared}
    if missing := [name for name in NEEDED if name not in arguments]:
        raise ModelError(f"draw returned no {missing[0]!r}; a library or a caution may be None")
    for name in sorted(own.keys() & shared.keys()):
        parts = own[name], shared[name]
        can_join = name in JOINED and all(isinstance(part, Mapping) for part in parts)
        if not can_join or parts[0].keys() & parts[1].keys():
            raise ModelError(f"{name!r} is given both by draw and as an option; drop one")
        arguments[name] = {**parts[0], **parts[1]}
    return arguments


def drawn_instance(draw: Draw, seed: int, reading: Mapping[str, Any]) -> Instance:
    """Return one seed's problem for the claims, which need few of `compare`'s arguments."""
    arguments = drawn(draw, seed, {})
    for name in map(str, arguments):
        # The other arguments of `compare` mean nothing here, but these change the problem.
        meant = get_close_matches(name.lower(), ("constraints", "reading", "evaluate_on"), 1)
        if meant not in ([], [name]):
            raise ModelError(f"draw returned {name!r}; did you mean {meant[0]!r}?")
    if arguments.get("evaluate_on") is not None:
        raise ModelError(
            "the claims do not cover evaluate_on; to check them under other dynamics, carry the "
            "sources over with Library.from_tasks(tasks, on=task)"
        )
    own = Reading.of(**(arguments.get("reading") or {}))
    if arguments.get("constraints") or not own.is_conventional:
        raise ModelError(
            "the claims cover no constraints, and a reading other than beta and horizon must be "
            "the whole sweep's; leave them out of what draw returns"
        )
    problem = (arguments[name] for name in NEEDED)
    return Instance(*problem, **{**own.options, **reading})


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed NumPy's and Python's global generators, so that code that uses them is repeatable."""
    numpy: Any = np.random
    before = numpy.get_state(), random.getstate()
    # The streams are not those that the user's code would get from the bare seed.
    streams = np.random.SeedSequence([seed, 3]).generate_state(2).tolist()
    numpy.seed(streams[0])
    random.seed(streams[1])
    try:
        yield
    finally:
        numpy.set_state(before[0])
        random.setstate(before[1])
