"""From a model checker's file to a `NamedModel`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dualcat.arguments import as_share
from dualcat.errors import ModelError
from dualcat.io.checkers.model import NamedModel
from dualcat.io.checkers.storm import read_with_storm
from dualcat.io.checkers.umb import read_umb

LANGUAGES = {
    ".umb": "umb",
    ".umb.gz": "umb",
    ".umb.xz": "umb",
    ".prism": "prism",
    ".pm": "prism",
    ".nm": "prism",
    ".sm": "prism",
    ".jani": "jani",
    ".drn": "drn",
}
OPTIONS = ("constants", "reward", "renormalise", "split")


def read_model(
    language: str,
    path: Path,
    discount: float | None,
    start: Any = None,
    *,
    constants: str | Mapping[str, Any] | None = None,
    **options: Any,
) -> NamedModel:
    """Return the model in a file; `load_model` explains the arguments."""
    if discount is None:
        raise ModelError(f"{path} holds no discount; pass one, such as discount=1")
    if as_share(discount, "discount") < 1 and options.get("split"):
        raise ModelError("split adds steps, which a discount would count; it needs discount=1")
    if isinstance(constants, Mapping):
        constants = ",".join(f"{name}={str(value).lower()}" for name, value in constants.items())
    if not isinstance(constants, str | None):
        raise ModelError(f"constants must be text such as 'N=20,p=0.5' or a dict, not {constants}")
    if constants and language in ("umb", "drn"):
        raise ModelError(f"{path} holds a model that is already built, and takes no constants")
    try:
        if language == "umb":
            return NamedModel(read_umb(path), discount, start=start, **options)
        source = read_with_storm(path, language, constants or "")
        return NamedModel(source, discount, start=start, **options)
    except ModelError as error:
        named = str(error).startswith(str(path))
        raise ModelError(str(error) if named else f"{path}: {error}") from None
