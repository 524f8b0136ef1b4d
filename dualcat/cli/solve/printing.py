"""An answer as text or as JSON."""

from typing import Any

from dualcat.arrays import Array
from dualcat.cli.solve.questions import Answer
from dualcat.cli.solve.reading import Model
from dualcat.io.checkers.layout import UNNAMED
from dualcat.io.tables.cells import inert
from dualcat.model.labels import Labels
from dualcat.writing import strict_json

SHOWN_ROWS = 40
BOUNDS = ("gap", "residual")


def printed(model: Model, answer: Answer, as_json: bool) -> str:
    """Return the model's facts, the solution's figures, and the states' values and actions."""
    mdp, figures, values = model.mdp, answer.figures, answer.values
    if model.named is None:
        columns = {"policy": [mdp.actions[action] for action in answer.actions.tolist()]}
    else:
        chosen, values = model.named.choices(answer.actions), values[model.named.in_file]
        columns = {"policy": chosen["choice"].tolist(), "action_names": chosen["action"].tolist()}
    states = mdp.states[: len(values)]
    if as_json:
        by_state = {"states": states, "values": values, **columns}
        return strict_json({**by_state, **figures, "model": model.facts})
    shown = len(values) if len(values) <= SHOWN_ROWS else SHOWN_ROWS // 4
    actions = columns["policy"][:shown]
    if names := columns.get("action_names"):
        actions = list(map(_choice, actions, names))
    name = "gain" if str(figures["criterion"]).endswith("average") else "value"
    return "\n".join(
        [_line(model.facts), _line(figures), "", _table(states, name, values, actions)]
    )


def _choice(number: int, name: str) -> str:
    return "none" if number < 0 else str(number) if name == UNNAMED else f"{number} ({name})"


def _line(figures: dict[str, object]) -> str:
    return ", ".join(
        f"{name.replace('_', ' ')} "
        + (f"{value:.{2 if name in BOUNDS else 9}g}" if isinstance(value, float) else str(value))
        for name, value in figures.items()
    )


def _table(states: Labels, name: str, values: Array, actions: list[Any]) -> str:
    """Return the value of each state that has an action here, and the range if there are more."""
    rows = [("state", name, "action")] + [
        (str(inert(states[state])), f"{values[state] + 0.0:.7g}", str(inert(action)))
        for state, action in enumerate(actions)
    ]
    left, right = (max(len(row[column]) for row in rows) for column in (0, 1))
    lines = [f"{state:<{left}}  {value:>{right}}  {action}" for state, value, action in rows]
    if more := len(values) - len(actions):
        least, most = (
            f"{values[state]:.7g} (state {states[state]!r})"
            for state in (int(values.argmin()), int(values.argmax()))
        )
        lines.append(f"and {more:,} more states, which --json lists")
        lines.append(f"{name}s run from {least} to {most}")
    return "\n".join(lines)
