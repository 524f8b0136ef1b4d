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

MAX_STATES = 50_000_000
"""A counter without a bound would otherwise be explored until the memory ran out."""


class Refusal(Exception):
    """A fault that Storm would pass over, or explain less well."""


def parse(source: Path, language: str, constants: str) -> tuple[Any, dict[str, str]]:
    """Return Storm's program, and the expressions for which constants and formulas stand."""
    text = source.read_text("utf-8")
    if language == "jani":
        program, _ = stormpy.parse_jani_model(source, property_filter=[])
    else:
        program = stormpy.parse_prism_program(source, prism_compatibility=True, simplify=False)
    if (kind := program.model_type.name) not in ("MDP", "DTMC"):
        raise Refusal(f"it holds a {kind}, but dualcat reads only MDPs and discrete-time chains")
    program, _ = stormpy.instantiate_constants(program, constants)
    if missing := [each.name for each in program.constants if not each.defined]:
        example = ",".join(f"{name}=..." for name in missing)
        raise Refusal(f"it leaves constants undefined; give them with constants={example!r}")
    # Storm shows neither PRISM's formulas nor the values of JANI's constants.
    if language == "prism":
        formulas = re.findall(r"\bformula\s+(\w+)\s*=([^;]*);", re.sub("//.*", "", text))
        values = {each.name: value_of(each) for each in program.constants}
        return program, dict(formulas) | values
    values = {each["name"]: each.get("value") for each in json.loads(text).get("constants", [])}
    plain = {name: json.dumps(x) for name, x in values.items() if isinstance(x, int | float)}
    return program, plain | dict(re.findall(r"(\w+)\s*=([^,]*)", constants))


def value_of(constant: Any) -> str:
    """Return an expression for a constant's value."""
    # Storm's text is exact, but the `%` in it treats a negative number unlike that of a condition.
    if "%" not in (text := str(constant.definition)):
        return text
    if constant.type.is_boolean:
        return json.dumps(constant.definition.evaluate_as_bool())
    return repr(constant.definition.evaluate_as_double())


def build(program: Any) -> Any:
    """Return the states that a program can reach, with all its labels, rewards and variables."""
    options = stormpy.BuilderOptions()
    options.set_build_all_labels()
    options.set_build_all_reward_models()
    options.set_build_state_valuations()
    options.set_build_choice_labels()
    # Otherwise a variable that leaves its range wraps round, and the model is silently wrong.
    options.set_add_out_of_bounds_state()
    limits = stormpy.developer.ExplicitModelBuilderOptions[float]()
    limits.exploration_state_limit = MAX_STATES
    builder = stormpy.developer.make_explicit_model_builder[float]
    description = stormpy.io.SymbolicModelDescription(program)
    model = builder(description, options, exploration_options=limits).build()
    if model.nr_states >= MAX_STATES:
        raise Refusal(f"it reaches the limit of {MAX_STATES:,} states; choose smaller constants")
    return model


def read_drn(source: Path) -> Any:
    """Return the model that a DRN file lists."""
    text = source.read_text("utf-8")
    # Storm would keep a branch of probability 0, and then export an archive that does not add up.
    source.write_text(re.sub(r"(?m)^[ \t]*\d+ *: *0(\.0*)?\n", "", text), "utf-8")
    reading = stormpy.io.DirectEncodingParserOptions()
    reading.build_choice_labeling = "@nr_choices" in text
    model = stormpy.build_model_from_drn(source, options=reading)
    if (listed := len(re.findall(r"(?m)^[ \t]*state \d", text))) != model.nr_states:
        raise Refusal(f"it is truncated: it announces {model.nr_states} states, but lists {listed}")
    return model


def convert(folder: Path, language: str, constants: str) -> dict[str, Any]:
    """Write the model, and return the answer."""
    definitions: dict[str, str] = {}
    try:
        if language == "drn":
            model = read_drn(folder / "source")
        else:
            program, definitions = parse(folder / "source", language, constants)
            model = build(program)
        options = stormpy.io.UmbExportOptions()
        options.compression = stormpy.io.CompressionMode.NO_COMPRESSION
        stormpy.io.export_to_umb(model, folder / "model.umb", options=options)
    except Refusal as refusal:
        return {"error": str(refusal)}
    except Exception as error:
        said = re.sub(r"^\w+Exception: |^\[json\S+ ", "", str(error).strip())
        if language == "drn" or re.search("[Pp]ars(e|ing) error", said):
            return {"error": f"it is truncated, damaged or of another kind. Storm says: {said}"}
        return {"error": f"Storm says: {said}"}
    return {"definitions": definitions}


if __name__ == "__main__":
    answer = convert(Path(sys.argv[1]), *sys.argv[2:])
    Path(sys.argv[1], "answer.json").write_text(json.dumps(answer))
