"""The parts of a UMB archive's `index.json` that dualcat reads."""

from typing import Annotated

import msgspec
from msgspec import Meta, Struct, field

from dualcat.errors import ModelError

VERSION = 1
DEFAULT_BITS = {"bool": 1, "rational": 128}
Count = Annotated[int, Meta(ge=0)]
Positive = Annotated[int, Meta(ge=1)]


class Type(Struct):
    """How a value is stored."""

    type: str
    size: Positive | None = None

    @property
    def bits(self) -> int:
        """The size of one value."""
        return self.size or DEFAULT_BITS.get(self.type, 64)


class System(Struct, rename="kebab"):
    """The kind of model, and its sizes."""

    time: str
    players: Count = field(name="#players")
    states: Positive = field(name="#states")
    initial_states: Count = field(name="#initial-states")
    choices: Count = field(name="#choices")
    branches: Count = field(name="#branches")
    actions: Count = field(name="#choice-actions", default=0)
    observations: Count = field(name="#observations", default=0)
    branch_probability_type: Type | None = None


class Annotation(Struct, rename="kebab"):
    """A label or a reward model. Its alias, if it has one, is the name that users know."""

    applies_to: list[str]
    type: Type
    alias: str | None = None
    probability_type: Type | None = None


class Annotations(Struct):
    """The reward models and the labels (atomic propositions), by the names of their folders."""

    rewards: dict[str, Annotation] = field(default_factory=dict)
    aps: dict[str, Annotation] = field(default_factory=dict)


class Variable(Struct, rename="kebab"):
    """A stretch of a state's bits: a variable, or padding."""

    name: str = ""
    type: Type | None = None
    padding: Count = 0
    is_optional: bool = False
    offset: int = 0


class Record(Struct):
    """The variables of one class of states, from the lowest bit up."""

    variables: list[Variable]


class Valuation(Struct):
    """The classes of states, of which nearly every model has one."""

    classes: list[Record]


class Valuations(Struct):
    """The variables that describe the states."""

    states: Valuation | None = None


class Version(Struct, rename="kebab"):
    """The one field that every version of the format has."""

    format_version: int


class Index(Struct, rename="kebab"):
    """The table of contents."""

    transition_system: System
    annotations: Annotations = field(default_factory=Annotations)
    valuations: Valuations = field(default_factory=Valuations)


def read_index(text: memoryview) -> Index:
    """Return the index, if it is that of an MDP or a Markov chain."""
    try:
        if (version := msgspec.json.decode(text, type=Version).format_version) != VERSION:
            raise ModelError(
                f"it is in version {version} of UMB, and dualcat reads version {VERSION}; "
                "export it again, or upgrade dualcat"
            )
        index = msgspec.json.decode(text, type=Index)
    except msgspec.DecodeError as error:
        raise ModelError(f"its index.json is damaged: {error}") from None
    system = index.transition_system
    others = {
        "a model in continuous time (a CTMC or a Markov automaton)": system.time != "discrete",
        "a game of several players": system.players > 1,
        "a partially observable model (a POMDP)": system.observations > 0,
        "a transition system without probabilities": system.branch_probability_type is None,
    }
    if kind := next((kind for kind, applies in others.items() if applies), None):
        raise ModelError(f"it holds {kind}, but dualcat reads only MDPs and discrete-time chains")
    return index
