"""The script that runs Storm. It imports nothing of dualcat's, so that it starts quickly.

Given a folder, a language and constants, it reads the folder's `source`, and writes `model.umb` and
`answer.json`, which holds either the definitions of constants and formulas, or an error.
"""

import json
import re
import sys
from pathlib import Path
from typing import Any

import stormpy


def build(source: Path, language: str, constants: str) -> tuple[Any, dict[str, str]]:
    """Return Storm's model, and the expressions for which constants and formulas stand."""
    if language == "drn":
        reading = stormpy.io.DirectEncodingParserOptions()
        reading.build_choice_labeling = True
        return stormpy.build_model_from_drn(source, options=reading), {}
    definitions = {}
    if language == "jani":
        program, _ = stormpy.parse_jani_model(source, property_filter=[])
    else:
        program = stormpy.parse_prism_program(source, prism_compatibility=True, simplify=False)
        code = re.sub("//.*", "", source.read_text("utf-8"))
        definitions = dict(re.findall(r"\bformula\s+(\w+)\s*=([^;]*);", code))
    if (kind := program.model_type.name) not in ("MDP", "DTMC"):
        raise ValueError(f"it holds a {kind}, but dualcat reads only MDPs and discrete-time chains")
    program, _ = stormpy.instantiate_constants(program, constants)
    if missing := [each.name for each in program.constants if not each.defined]:
        example = ",".join(f"{name}=..." for name in missing)
        raise ValueError(f"it leaves constants undefined; give them as constants={example!r}")
    definitions |= {each.name: str(each.definition) for each in program.constants}
    options = stormpy.BuilderOptions()
    options.set_build_all_labels()
    options.set_build_all_reward_models()
    options.set_build_state_valuations()
    options.set_build_choice_labels()
    # Otherwise a variable that leaves its range wraps round, and the model is silently wrong.
    options.set_add_out_of_bounds_state()
    model = stormpy.build_model(program, options=options)
    if model.labeling.contains_label("out_of_bounds"):
        raise ValueError("an update takes a variable out of its range; widen it, or add a guard")
    return model, definitions


def convert(folder: Path, language: str, constants: str) -> dict[str, Any]:
    """Write the model, and return the answer."""
    try:
        model, definitions = build(folder / "source", language, constants)
        options = stormpy.io.UmbExportOptions()
        options.compression = stormpy.io.CompressionMode.NO_COMPRESSION
        stormpy.io.export_to_umb(model, folder / "model.umb", options=options)
    except Exception as error:
        return {"error": re.sub(r"^\w+Exception: ", "Storm says: ", str(error).strip())}
    return {"definitions": definitions}


if __name__ == "__main__":
    answer = convert(Path(sys.argv[1]), *sys.argv[2:])
    Path(sys.argv[1], "answer.json").write_text(json.dumps(answer))
