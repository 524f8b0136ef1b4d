"""The Unified Markov Binary format, which PRISM, Storm and the Modest Toolset write."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from dualcat.arrays import Array
from dualcat.errors import ModelError
from dualcat.io.checkers.explicit import Explicit
from dualcat.io.checkers.index import Annotation, Index, System, Variable, read_index
from dualcat.io.checkers.members import Members
from dualcat.model.dynamics import check_size

TARGETS, PROBABILITIES = "branch-to-target.bin", "branch-to-probability.bin"
ACTIONS, VALUATIONS = "actions/choices", "valuations/states/valuations.bin"


def read_umb(path: Path) -> Explicit:
    """Return what an archive holds."""
    members = Members(path)
    index = read_index(members["index.json"])
    system = index.transition_system
    assert system.branch_probability_type is not None
    check_size((max(system.states, system.choices), 1), system.branches)
    # These come first, so that no count in the index is believed until a file has borne it out.
    if system.branches:
        members.require(TARGETS)
    targets = members.indices(TARGETS, "<u8", system.branches, system.states)
    branches = members.offsets("choice-to-branches.bin", system.choices, system.branches)
    choices = members.offsets("state-to-choices.bin", system.states, system.choices)
    has_names = f"{ACTIONS}/string-mapping.bin" in members and system.actions > 0
    names = members.strings(ACTIONS, system.actions) if has_names else [""]
    return Explicit(
        choices,
        branches,
        targets,
        members.numbers(PROBABILITIES, system.branch_probability_type, system.branches),
        members.indices(f"{ACTIONS}/values.bin", "<u4", system.choices, len(names))
        if has_names
        else np.zeros(system.choices, np.int32),
        names,
        _labels(members, index),
        {
            name: _reward(members, f"annotations/rewards/{key}", reward, system)
            for name, (key, reward) in _by_name(index.annotations.rewards).items()
        },
        _variables(members, index),
        {},
    )


def _by_name(annotations: dict[str, Annotation]) -> dict[str, tuple[str, Annotation]]:
    named: dict[str, tuple[str, Annotation]] = {}
    for key, annotation in annotations.items():
        if (name := annotation.alias or key) in named:
            raise ModelError(f"two of its labels or reward models are named {name!r}")
        if annotation.probability_type is not None:
            raise ModelError(f"{name!r} takes random values; export it with one for each branch")
        named[name] = key, annotation
    return named


def _labels(members: Members, index: Index) -> dict[str, Array]:
    system = index.transition_system
    initial = members.flags("state-is-initial.bin", system.states)
    if (count := initial.sum()) != system.initial_states:
        raise ModelError(f"it marks {count} initial states, but counts {system.initial_states}")
    return {
        name: members.flags(f"annotations/aps/{key}/states/values.bin", system.states)
        for name, (key, _) in _by_name(index.annotations.aps).items()
    } | {"init": initial}


def _reward(members: Members, folder: str, reward: Annotation, system: System) -> dict[str, Array]:
    counts = {"states": system.states, "choices": system.choices, "branches": system.branches}
    if odd := set(reward.applies_to) - set(counts):
        raise ModelError(f"{folder} pays on {odd.pop()}, not on states, choices or branches")
    return {
        part: members.numbers(f"{folder}/{part}/values.bin", reward.type, counts[part])
        for part in reward.applies_to
    }


def _variables(members: Members, index: Index) -> dict[str, Callable[[], Array]]:
    """Return a decoder for each variable that is a boolean or an integer in every state."""
    valuation, count = index.valuations.states, index.transition_system.states
    if valuation is None or len(valuation.classes) != 1 or VALUATIONS not in members:
        return {}
    variables = valuation.classes[0].variables
    sizes = [each.is_optional + each.type.bits if each.type else each.padding for each in variables]
    uses = Counter(each.name for each in variables)
    width = -(-sum(sizes) // 8)
    records = members.array(VALUATIONS, "u1", count * width).reshape(count, width).copy()
    return {
        each.name: partial(_decoded, records, int(end) - size, size, each)
        for each, size, end in zip(variables, sizes, np.cumsum(sizes), strict=True)
        if each.type and each.type.type in ("bool", "int", "uint")
        if uses[each.name] == 1 and not each.is_optional
    }


def _decoded(records: Array, first: int, size: int, variable: Variable) -> Array:
    """Return the number in each record's `size` bits from `first` on."""
    assert variable.type is not None
    # NumPy's own integers would overflow.
    values = np.zeros(len(records), np.int64 if size < 63 else object)
    for byte in range(first // 8, (first + size + 7) // 8):
        column, shift = records[:, byte].astype(values.dtype), 8 * byte - first
        values |= column << shift if shift >= 0 else column >> -shift
    values &= (1 << size) - 1
    if variable.type.type == "bool":
        return values != 0
    if variable.type.type == "int":
        values -= (values >> (size - 1)) << size
    return (values + variable.offset).astype(np.int64)
