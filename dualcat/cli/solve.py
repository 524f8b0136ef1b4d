"""Find the optimal values and policy of a model, with a certificate."""

from __future__ import annotations

import argparse
import json
import re
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any

import dualcat as dc
from dualcat.errors import ModelError

if TYPE_CHECKING:
    from dualcat.model.mdp import MDP

SHOWN_ROWS = 40
BOUNDS = ("gap", "residual")
TABLE_OPTIONS = ("renormalise", "log", "autoreset", "encoding", "decimal")
FLAGS = {
    "total_reward_program": "--criterion total",
    "average_reward_program": "--criterion average",
    "finite_horizon_program": "--horizon N",
}
"""What to type where an error advises a program."""


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments."""
    parser.add_argument(
        "model", metavar="MODEL", help="a table or log, an .npz archive, or a Gymnasium id"
    )
    parser.add_argument(
        "--discount", type=float, metavar="G", help="from 0 to 1; 1 alone asks for the total reward"
    )
    parser.add_argument(
        "--start",
        action="append",
        metavar="STATE",
        help="start here, in place of the model's own start; repeat it for equal chances",
    )
    criteria = parser.add_mutually_exclusive_group()
    criteria.add_argument(
        "--horizon", type=int, metavar="N", help="over N steps, undiscounted unless G is known"
    )
    criteria.add_argument(
        "--criterion",
        choices=("discounted", "total", "average"),
        help="the discounted reward (default), the total until absorption, or the average per step",
    )
    parser.add_argument(
        "--until",
        action="append",
        metavar="STATE",
        help="the total until this state, which must be reached; repeat it for several",
    )
    parser.add_argument(
        "--solver", default="auto", metavar="NAME", help="auto, structured, or a CVXPY solver"
    )
    parser.add_argument(
        "--tolerance", type=float, default=1e-6, metavar="T", help="the relative gap (1e-6)"
    )
    parser.add_argument("--json", action="store_true", help="print every state, as JSON")
    parser.add_argument_group("Gymnasium ids").add_argument(
        "--option",
        "-o",
        type=_keyword,
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="for gymnasium.make, such as map_name=8x8 or is_slippery=false; may be repeated",
    )
    tables = parser.add_argument_group("tables and logs (CSV, workbooks, Parquet)")
    tables.add_argument(
        "--renormalise", action="store_true", help="divide each pair's probabilities by their sum"
    )
    tables.add_argument(
        "--log", action="store_true", help="the rows are samples, though one column is probability"
    )
    tables.add_argument(
        "--autoreset",
        action=argparse.BooleanOptionalAction,
        help="whether a log's row after each episode is only the reset, where that is in doubt",
    )
    tables.add_argument("--encoding", metavar="NAME", help="if it is not UTF-8")
    tables.add_argument("--decimal", metavar="MARK", help="'.' or ',', where the file leaves doubt")


def run(args: argparse.Namespace) -> int:
    """Solve the model, and print the answer."""
    from dualcat.writing import strict_json

    mdp, facts = _read(args, _discount(args))
    criterion, solution = _solved(mdp, args)
    values = solution.gain if criterion == "average" else solution.values
    figures = {"criterion": criterion, **solution.summary()}
    if args.horizon is None:
        chosen = solution.policy.argmax(axis=1)
    else:
        values, chosen, figures["horizon"] = values[0], solution.actions[0], args.horizon
    for redundant in ("expected_return", "caution"):
        figures.pop(redundant, None)
    actions = [mdp.actions[action] for action in chosen.tolist()]
    if args.json:
        by_state = {"states": mdp.states, "values": values, "policy": actions}
        print(strict_json({**by_state, **figures, "model": facts}))
    else:
        print(_line(facts), _line(figures), "", _table(mdp, values, actions, criterion), sep="\n")
    return 0


def _solved(mdp: MDP, args: argparse.Namespace) -> tuple[str, Any]:
    """Return the criterion that the arguments ask for, and its solution."""
    program: Any
    try:
        if args.until:
            from dualcat.io.tables.cells import from_cell

            goal = mdp.mask(map(from_cell, args.until))
            criterion, program = "total", dc.total_reward_program(mdp, until=goal)
        elif args.horizon is not None:
            criterion, program = "finite horizon", dc.finite_horizon_program(mdp, args.horizon)
        elif args.criterion == "average":
            criterion, program = "average", dc.average_reward_program(mdp)
        elif mdp.discount == 1 and args.criterion != "discounted":
            criterion, program = "total", dc.total_reward_program(mdp)
        else:
            criterion, program = "discounted", dc.occupancy_program(mdp)
        return criterion, program.solve(args.solver, args.tolerance)
    except ModelError as error:
        raise ModelError(re.sub("|".join(FLAGS), lambda m: FLAGS[m[0]], str(error))) from None


def _keyword(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not equals or key in ("env", "discount", "start"):
        raise argparse.ArgumentTypeError(f"{text!r} is not an environment's KEY=VALUE")
    try:
        return key, json.loads(value.lower() if value in ("True", "False") else value)
    except ValueError:
        return key, value


def _discount(args: argparse.Namespace) -> float | None:
    """Return the discount to read the model with, or None for the file's own."""
    from dualcat.io.formats import format_of

    if args.until:
        if args.horizon is not None or args.criterion not in (None, "total"):
            raise ModelError("--until asks for the total reward; leave out the other criterion")
        args.criterion = "total"
    if args.criterion in ("total", "average"):
        if args.discount not in (None, 1):
            raise ModelError(f"--criterion {args.criterion} is undiscounted; leave out --discount")
        return 1.0
    if args.discount is not None or format_of(args.model).has_discount:
        return args.discount
    if args.horizon is None:
        raise ModelError(
            "say what to optimise: --discount G (such as 0.95), --horizon N, --criterion total or "
            "--criterion average"
        )
    return 1.0


def _read(args: argparse.Namespace, discount: Any) -> tuple[MDP, dict[str, object]]:
    """Return the model, and the figures that show how it was understood."""
    from dualcat.io.formats import format_of
    from dualcat.io.tables.cells import from_cell

    starts = Counter(map(from_cell, args.start or ()))
    start = {state: count / starts.total() for state, count in starts.items()} or None
    path = Path(args.model)
    is_file = path.is_file() or bool(path.suffix)
    is_table = is_file and format_of(path).is_table
    if args.option and is_file:
        raise ModelError(f"--option is for Gymnasium ids, but {path} is a file")
    if not is_table and (given := [name for name in TABLE_OPTIONS if getattr(args, name)]):
        raise ModelError(f"--{given[0]} is for tables and logs, which {path} is not")
    if is_table:
        return _read_table(args, discount, start)
    if is_file:
        mdp = dc.load(path, discount, start=start)
    else:
        mdp = dc.from_gymnasium(args.model, discount, start=start, **dict(args.option))
    if not isinstance(mdp, dc.MDP):
        raise ModelError(f"{path} holds a library, not a model")
    return mdp, mdp.summary()


def _read_table(
    args: argparse.Namespace, discount: float, start: Any
) -> tuple[MDP, dict[str, object]]:
    from dualcat.io.formats import read_sheet
    from dualcat.io.tables.delimited import ENCODING
    from dualcat.io.tables.logs import read_log
    from dualcat.io.tables.transitions import is_log, read_table

    sheet = read_sheet(args.model, args.encoding or ENCODING, args.decimal)
    if args.log or is_log(sheet):
        log = read_log(sheet, discount, start, args.autoreset)
        return log.mdp, log.summary()
    table = read_table(sheet, discount, start, args.renormalise)
    return table.mdp, table.summary()


def _line(figures: dict[str, object]) -> str:
    return ", ".join(
        f"{name.replace('_', ' ')} "
        + (f"{value:.{2 if name in BOUNDS else 9}g}" if isinstance(value, float) else str(value))
        for name, value in figures.items()
    )


def _table(mdp: MDP, values: Any, actions: list[Any], criterion: str) -> str:
    """Return each state's value and action, or for a large model the first few and the range."""
    from dualcat.io.tables.cells import inert

    name = "gain" if criterion == "average" else "value"
    shown = mdp.n_states if mdp.n_states <= SHOWN_ROWS else SHOWN_ROWS // 4
    rows = [("state", name, "action")] + [
        (str(inert(mdp.states[state])), f"{values[state] + 0.0:.7g}", str(inert(actions[state])))
        for state in range(shown)
    ]
    left, right = (max(len(row[column]) for row in rows) for column in (0, 1))
    lines = [f"{state:<{left}}  {value:>{right}}  {action}" for state, value, action in rows]
    if shown < mdp.n_states:
        least, most = (
            f"{values[state]:.7g} (state {mdp.states[state]!r})"
            for state in (values.argmin(), values.argmax())
        )
        lines.append(f"and {mdp.n_states - shown:,} more states, which --json lists")
        lines.append(f"{name}s run from {least} to {most}")
    return "\n".join(lines)
