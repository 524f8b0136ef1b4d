"""Find the optimal values and policy of a model, with a certificate."""

import argparse
import json
from typing import Any


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments."""
    parser.add_argument(
        "model",
        metavar="MODEL",
        help="a table or log, an .npz archive, a model checker's file, or a Gymnasium id",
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
        "--reach",
        action="append",
        metavar="STATE",
        help="the chance of reaching this state, ever or within the horizon; may be repeated",
    )
    parser.add_argument(
        "--avoid",
        action="append",
        metavar="STATE",
        help="the chance of not entering this state, or not before the goal; may be repeated",
    )
    direction = parser.add_mutually_exclusive_group()
    direction.add_argument(
        "--minimise", "--minimize", "--min", action="store_true", help="the least, not the most"
    )
    direction.add_argument(
        "--maximise", "--maximize", "--max", action="store_true", help="the default"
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
    checkers = parser.add_argument_group(
        "model checkers' files (UMB, PRISM, JANI, DRN)",
        "A STATE may be a label, or a condition such as 'x=3 & !done'.",
    )
    checkers.add_argument(
        "--constants",
        action="append",
        metavar="N=20,p=0.5",
        help="values for the constants that the file leaves open; may be repeated",
    )
    checkers.add_argument(
        "--reward", metavar="NAME", help="one of the file's rewards, or steps, for 1 in each step"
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
    from dualcat.cli.solve.printing import printed
    from dualcat.cli.solve.questions import answered, discount_of, with_flags
    from dualcat.cli.solve.reading import read

    with with_flags():
        model = read(args, discount_of(args))
        print(printed(model, answered(model, args), args.json))
    return 0


def _keyword(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not equals or key in ("env", "discount", "start"):
        raise argparse.ArgumentTypeError(f"{text!r} is not an environment's KEY=VALUE")
    try:
        return key, json.loads(value.lower() if value in ("True", "False") else value)
    except ValueError:
        return key, value
