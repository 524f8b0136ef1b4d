"""The tables of a problem file: their keys, types and defaults, which msgspec checks.

A key of type `Any` has several forms, or goes to a constructor that checks it.
"""

import re
from collections.abc import Collection, Mapping
from typing import Any, Literal, TypeVar

import msgspec

from dualcat.arguments import as_choice
from dualcat.cautions.divergences import Divergence
from dualcat.domains.grid import GOAL
from dualcat.errors import ModelError
from dualcat.io.problems.document import check_keys, describe

# As in Python, true and false stand for 1 and 0, and the other way round.
Number = float | bool
Flag = bool | Literal[0, 1]
WORDS: dict[Any, str] = {
    Number: "a finite number",
    Flag: "true or false",
    int: "a whole number",
    str: "text",
    list: "a list",
    dict: "a table",
}


class Keys(msgspec.Struct, forbid_unknown_fields=True):
    """A table. TOML has no null, so None means that a key was left out."""


class ProblemKeys(Keys):
    model: Any
    title: str = ""
    caution: Any = []
    constraint: Any = []
    source: Any = []
    test: Any = {}
    compare: Any = {}
    check: dict = {}


class CompareKeys(Keys):
    horizon: int | None = None
    methods: Any = None
    beta: Any = None
    baseline: Any = None
    rounds: int | None = None
    cvar: Any = None
    cvar_oracle: bool | None = None


class ModelKeys(Keys, kw_only=True):
    discount: Any = None
    start: Any = None
    danger: Any = None
    goal: Any = None
    features: Any = None
    layout: Any = None


class GridKeys(ModelKeys):
    grid: Any
    slip: Number = 0.1
    cells: dict | None = None
    ends: str = GOAL


class GymnasiumKeys(ModelKeys):
    gymnasium: str
    options: dict = {}


class FileKeys(ModelKeys):
    file: str
    options: dict = {}


class LogKeys(ModelKeys):
    log: str
    options: dict = {}


class ArrayKeys(ModelKeys):
    transitions: list
    rewards: Any = 0
    allowed: Any = None
    states: list | None = None
    actions: list | None = None


class ChangeKeys(Keys):
    """What a source's `model` or a test's `evaluate_on` may change in `[model]`."""

    slip: Any = None
    transitions: Any = None
    options: Any = None
    file: Any = None
    log: Any = None
    start: Any = None


class TextOptions(Keys):
    encoding: str | None = None
    decimal: str | None = None


class TableOptions(TextOptions):
    renormalise: Flag = False


class LogOptions(TextOptions):
    autoreset: Flag | None = None


class LayoutKeys(Keys):
    rows: int
    columns: int
    moves: list


class SetKeys(Keys):
    states: Any = []
    pairs: list | None = None
    weights: Any = None
    column: Any = None


class TaskKeys(Keys):
    name: str | None = None
    grid: Any = None
    cells: dict | None = None
    column: Any = None
    rewards: Any = None
    on_entry: dict | None = None
    per_step: Number | None = None
    danger: Any = None
    caution: Any = None


class SourceKeys(TaskKeys):
    policy: Any = None
    beta: Number | None = None
    model: dict | None = None


class TestKeys(TaskKeys):
    goal: Any = None
    constraint: Any = None
    evaluate_on: dict | None = None


class CautionKeys(Keys, kw_only=True):
    kind: str
    weight: Number = 1.0


class BarrierKeys(CautionKeys):
    delta: Number = 0.5
    danger: Any = None


class DivergenceKeys(CautionKeys):
    expert: Any = None
    reference: Any = None
    smoothing: Number = 0.0
    of: str | None = None


class EntropyKeys(CautionKeys):
    of: str = "pairs"


class ConstraintKeys(Keys, kw_only=True):
    kind: str
    limit: Number


class ChanceKeys(ConstraintKeys):
    danger: Any = None
    horizon: int | None = None
    name: str | None = None


class BudgetKeys(ConstraintKeys):
    danger: Any = None
    cost: list | None = None
    column: str | None = None
    name: str | None = None


class LimitKeys(ConstraintKeys):
    caution: Any


CONSTRAINTS: dict[str, type[ConstraintKeys]] = {
    "chance": ChanceKeys,
    "budget": BudgetKeys,
    "caution": LimitKeys,
}
MODELS: dict[str, type[ModelKeys]] = {
    "grid": GridKeys,
    "gymnasium": GymnasiumKeys,
    "file": FileKeys,
    "log": LogKeys,
    "transitions": ArrayKeys,
}
# A divergence's kind is its class's name in snake case, as chi_squared is for ChiSquared.
DIVERGENCES = {
    re.sub("(?<=[a-z])(?=[A-Z])", "_", kind.__name__).lower(): kind
    for kind in Divergence.__subclasses__()
}
CAUTIONS: dict[str, type[CautionKeys]] = {"barrier": BarrierKeys, "variance": CautionKeys}
CAUTIONS |= dict.fromkeys(DIVERGENCES, DivergenceKeys) | {"negative_entropy": EntropyKeys}

Parsed = TypeVar("Parsed", bound=Keys)


def parse(table: Any, schema: type[Parsed]) -> Parsed:
    """Return a table as a `schema`, or say what is wrong with it in TOML's words."""
    try:
        return msgspec.convert(table, schema)
    except msgspec.ValidationError as error:
        fields = {field.name: field for field in msgspec.structs.fields(schema)}
        check_keys(table, fields, [key for key, field in fields.items() if field.required])
        # The keys are right, so the fault is the type of the one that the message ends with.
        key = re.findall(r"`\$\.(\w+)", str(error))[-1]
        wanted = next(WORDS[kind] for kind in WORDS if fields[key].type in (kind, kind | None))
        raise ModelError(f"{key} must be {wanted}, not {describe(table[key])}") from None


def parse_model(table: Any) -> ModelKeys:
    """Return `[model]`, whose kind is the one key of `MODELS` that it has."""
    kind = at_most_one([key for key in MODELS if key in check_keys(table, _every_key(MODELS))])
    if kind is None:
        raise ModelError(f"give one of {', '.join(MODELS)}")
    return _parse_kind(table, MODELS[kind], kind)


def parse_by_kind(table: Any, schemas: Mapping[str, type[Parsed]]) -> Parsed:
    """Return a caution's or a constraint's table, as the schema that its `kind` names."""
    kind = as_choice(check_keys(table, _every_key(schemas), ["kind"])["kind"], schemas, "kind")
    return _parse_kind(table, schemas[kind], f"the kind {kind!r}")


def given(table: Keys, *keys: str) -> list[str]:
    """Return those of these keys that the file gives."""
    return [key for key in keys if getattr(table, key) is not None]


def at_most_one(keys: list[str]) -> str | None:
    """Return the one alternative that was given, if any."""
    if len(keys) > 1:
        raise ModelError(f"give only one of {' and '.join(keys)}")
    return keys[0] if keys else None


def _every_key(schemas: Mapping[str, type[Keys]]) -> Collection[str]:
    return dict.fromkeys(key for schema in schemas.values() for key in schema.__struct_fields__)


def _parse_kind(table: Any, schema: type[Parsed], kind: str) -> Parsed:
    if misplaced := [key for key in table if key not in schema.__struct_fields__]:
        raise ModelError(f"{misplaced[0]} does not go with {kind}")
    return parse(table, schema)
