"""Finding and reading a problem file, and the checks on its tables and keys."""

import difflib
import os
import tomllib
from collections.abc import Collection, Mapping
from importlib import resources
from pathlib import Path
from typing import Any

from dualcat.arguments import as_choice
from dualcat.errors import ModelError, located

MAX_BYTES = 32 * 2**20
"""The largest problem file; a larger model belongs in a CSV or .npz file."""

KINDS: dict[type, str] = {str: "text", list: "a list", dict: "a table"}
TomlTable = Mapping[str, Any]


def shipped_problems() -> dict[str, Path]:
    """Return the paths of the problem files that come with dualcat, by name."""
    folder = Path(str(resources.files("dualcat.problems")))
    return {path.stem: path for path in sorted(folder.glob("*.toml"))}


def find_problem(problem: str | os.PathLike[str]) -> Path:
    """Return the path of a problem file, or of the shipped problem with this name."""
    path, shipped = Path(problem), shipped_problems()
    if path.is_file():
        return path
    if str(problem) in shipped:
        return shipped[str(problem)]
    nearby = [str(found) for found in path.parent.glob("*.toml")]
    nearest = difflib.get_close_matches(str(problem), [*shipped, *nearby], 1, 0.8)
    raise ModelError(
        f"{str(problem)!r} is neither a file nor a shipped problem ({', '.join(shipped)})"
        + "".join(f"; did you mean {name!r}?" for name in nearest)
    )


def read_document(path: Path) -> dict[str, Any]:
    """Return the tables of a TOML file."""
    if path.suffix != ".toml" and _holds_model(path):
        raise ModelError(
            f"{path.name} is not a problem file; name it in one, as [model] file = {path.name!r}"
        )
    if path.stat().st_size > MAX_BYTES:
        raise ModelError(
            f"{path.name} is over the {MAX_BYTES >> 20} MiB that a problem file may hold; "
            "keep the model in a CSV or .npz file"
        )
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise ModelError(f"{path.name} is not UTF-8 text, as TOML must be; save it so") from None
    except (ValueError, RecursionError) as error:
        raise ModelError(f"{path.name} is not valid TOML: {error}") from None


def _holds_model(path: Path) -> bool:
    from dualcat.io.formats import FORMATS

    return path.suffix.lower() in FORMATS


def check_keys(table: object, valid: Collection[str], required: Collection[str] = ()) -> TomlTable:
    """Return `table` if it is a table with only valid keys and all the required ones."""
    if not isinstance(table, Mapping):
        raise ModelError(f"expected one table of keys, not {describe(table)}")
    for key in table:
        as_choice(key, valid, "key")
    for key in required:
        if key not in table:
            raise ModelError(f"the key {key!r} is missing")
    return table


def named_tables(
    tables: Any, kind: str, valid: Collection[str], required: Collection[str] = ()
) -> dict[str, dict[str, Any]]:
    """Return the checked tables of `[[kind]]` by name; one without a name goes by its number."""
    named = {}
    for number, table in enumerate(as_list(tables), 1):
        with located(f"[[{kind}]] {number}"):
            name = typed(check_keys(table, valid, required), "name", str, f"{kind} {number}")
            if name in named:
                raise ModelError(f"another {kind} is named {name!r}")
        named[name] = table
    return named


def named_tests(
    tables: Any, valid: Collection[str], required: Collection[str] = ()
) -> dict[str, dict[str, Any]]:
    """Return the `named_tables` of `[[test]]`, of which there must be one."""
    if not (tests := named_tables(tables, "test", valid, required)):
        raise ModelError("the list of tests is empty")
    return tests


def typed(table: TomlTable, key: str, kind: type, default: Any = None) -> Any:
    """Return the value of `key`, which must be a `kind`, or `default` if it is absent."""
    if key in table and not isinstance(table[key], kind):
        raise ModelError(f"{key} must be {KINDS[kind]}, not {describe(table[key])}")
    return table.get(key, default)


def as_list(value: Any) -> list[Any]:
    """Return a list as it is, and anything else as a list of one."""
    return value if isinstance(value, list) else [value]


def describe(value: object) -> str:
    """Return a value for a message, or only its kind if it may be long."""
    return KINDS[type(value)] if type(value) in (list, dict) else f"{value!r:.60}"
