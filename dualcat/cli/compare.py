"""Measure transfer methods against the oracle on a problem, and check the bounds."""

from __future__ import annotations

import argparse
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dualcat.errors import ModelError
from dualcat.report.definitions import claims_in, definitions, methods_in

if TYPE_CHECKING:
    from dualcat.report.publishing import Report


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments."""
    what = parser.add_mutually_exclusive_group(required=True)
    what.add_argument(
        "problem", nargs="?", metavar="PROBLEM", help="a TOML file, or a shipped problem's name"
    )
    what.add_argument("--list", action="store_true", help="list the shipped problems")
    parser.add_argument("--out", metavar="DIR", type=Path, help="write CSV, LaTeX and figures here")
    parser.add_argument(
        "--define",
        type=Path,
        metavar="FILE.py",
        help="run this Python file, and add its Claims and functions of (library, task, caution)",
    )
    parser.add_argument(
        "--cvar",
        type=float,
        metavar="LEVEL",
        help="add the mean of this share of worst returns, such as 0.1, and the best policy for it",
    )
    parser.add_argument("--json", action="store_true", help="print JSON in place of the report")


def run(options: argparse.Namespace) -> int:
    """Print the report, and write its files."""
    from dualcat.io.problems.document import find_problem, read_document, shipped_problems
    from dualcat.writing import strict_json

    if options.list:
        shipped = shipped_problems()
        for name, path in shipped.items():
            print(name.ljust(max(map(len, shipped)) + 1), read_document(path).get("title", ""))
        print(f"\nTo write your own, copy one from {path.parent}")
        return 0
    path = find_problem(options.problem)
    document = read_document(path)
    if options.out and any(place.is_file() for place in (options.out, *options.out.parents)):
        raise ModelError(f"--out needs a directory, but {options.out} is or lies in a file")
    # What the user's code prints must not end up inside the report or its JSON.
    with redirect_stdout(sys.stderr):
        report = _report(document, path, options.define, options.cvar)
        text = strict_json(report.document()) if options.json else report.text()
    print(text, flush=True)
    if options.out:
        with redirect_stdout(sys.stderr):
            report.write(options.out)
        print(f"Wrote tables and figures to {options.out}", file=sys.stderr)
    return 0


def _report(
    document: dict[str, Any], path: Path, define: Path | None, cvar: float | None
) -> Report:
    defined = definitions(define) if define else {}
    own = {"transfers": methods_in(defined), "claims": claims_in(defined)}
    if define and not any(own.values()):
        raise ModelError(
            f"{define} defines neither a function of (library, task, caution) nor a dualcat.Claim"
        )
    if "reacher" in document:
        if cvar is not None:
            raise ModelError("Reacher is measured in its simulator, so it takes no --cvar")
        from dualcat.io.problems.limits import check_sizes
        from dualcat.report.experiments.reacher_report import run_study

        check_sizes(document)
        return run_study(document, **own)
    from dualcat.io.problems.transfer import read_problem
    from dualcat.report.experiments.problem import compare_problem

    level = {} if cvar is None else {"cvar": cvar}
    return compare_problem(read_problem(document, path), **level, **own)
