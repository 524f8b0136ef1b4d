"""PRISM, JANI and DRN files, which Storm turns into UMB in a process of its own.

Storm prints to standard output, cannot be interrupted, and may crash on a damaged file. A process
of its own keeps all that from the user's, and gives Storm's memory back when it ends.
"""

import json
import subprocess
import sys
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from dualcat.errors import ModelError
from dualcat.io.checkers.explicit import Explicit
from dualcat.io.checkers.umb import read_umb

SCRIPT = Path(__file__).with_name("storm_script.py")
OUT_OF_BOUNDS = "_OutOfBoundsBit"
"""The variable by which Storm marks the state that an update beyond a range leads to."""


def read_with_storm(path: Path, language: str, constants: str = "") -> Explicit:
    """Return the model that a file in `"prism"`, `"jani"` or `"drn"` describes."""
    # A model is in ASCII but for its comments, so their encoding does not matter.
    lines = path.read_text("utf-8-sig", errors="replace").split("\n")
    # Storm trips over spaces that an editor does not show.
    text = "\n".join(line.rstrip() for line in lines).replace("\N{NO-BREAK SPACE}", " ")
    if find_spec("stormpy") is None:
        raise ModelError(
            "Storm is needed to build it; run: pip install 'dualcat[storm]', or export the model "
            "as .umb, which needs nothing more"
        )
    with TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "source").write_text(text, "utf-8")
        command = [sys.executable, "-P", str(SCRIPT), name, language, constants]
        run = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if run.returncode:
            raise ModelError(
                "Storm crashed on it, so it is damaged or too large for the memory "
                f"(status {run.returncode}). {run.stderr.strip()[-300:]}".strip()
            )
        answer = json.loads((folder / "answer.json").read_text())
        if "error" in answer:
            raise ModelError(answer["error"].replace(str(folder / "source"), path.name))
        model = read_umb(folder / "model.umb")
    variables = dict(model.variables)
    if OUT_OF_BOUNDS in variables and variables.pop(OUT_OF_BOUNDS)().any():
        raise ModelError("an update takes a variable out of its range; widen it, or add a guard")
    # A DRN file numbers the choices that have no names.
    names = ["" if language == "drn" and name.isdigit() else name for name in model.action_names]
    return replace(
        model, action_names=names, variables=variables, definitions=answer["definitions"]
    )
