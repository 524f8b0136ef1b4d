"""Check the bounds on seeded random MDPs, or search for a counterexample to one."""

from __future__ import annotations

import argparse
import math
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import dualcat as dc
from dualcat.cli import REFUTED, UNSOLVED
from dualcat.errors import ModelError
from dualcat.report.definitions import claims_in, definitions

if TYPE_CHECKING:
    from dualcat.theory.claims.claim import Claim
    from dualcat.theory.counterexamples.search import Find
    from dualcat.theory.sweeps.sweep import Sweep

SWEEP_OPTIONS = ("instances", "jobs", "scheduler", "cautions", "draw")
SEARCH_OPTIONS = ("evaluations", "time_limit")
READING_OPTIONS = ("scope", "scale", "fill", "source_caution", "L", "K")


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments."""
    parser.epilog = (
        "The exit status is 1 if a claim that is stated as proved is violated, and otherwise 3 if "
        "a solve failed on any instance or a worker died."
    )
    parser.add_argument("--instances", type=int, metavar="N", help="how many to check (1000)")
    parser.add_argument("--seed", type=int, default=0, metavar="K", help="fixes them all (0)")
    parser.add_argument(
        "--cautions", nargs="+", metavar="NAME", help="only these: barrier, variance, kl or none"
    )
    parser.add_argument(
        "--draw", metavar="NAME", help="sweep your own family: this function in --define's file"
    )
    parser.add_argument(
        "--carried", action="store_true", help="give the sources dynamics of their own"
    )
    parser.add_argument("--jobs", type=int, metavar="J", help="processes (1); -1 uses every core")
    parser.add_argument("--scheduler", metavar="ADDRESS", help="run on this Dask cluster")
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="save plots and violations here, and resume from it"
    )
    parser.add_argument("--json", action="store_true", help="print JSON in place of the table")

    claims = parser.add_argument_group("claims")
    claims.add_argument("--list", action="store_true", help="list the claims, and stop")
    claims.add_argument(
        "--claim", action="append", metavar="NAME", help="check only this one; may be repeated"
    )
    claims.add_argument(
        "--define", type=Path, metavar="FILE.py", help="run this Python file, and add its Claims"
    )

    search = parser.add_argument_group("search")
    search.add_argument("--search", metavar="NAME", help="maximise this claim's gap/bound")
    search.add_argument("--evaluations", type=int, metavar="N", help="scenarios to try (25000)")
    search.add_argument("--time-limit", type=float, metavar="SECONDS", help="stop sooner")

    reading = parser.add_argument_group("other readings of the theorem, which no proof covers")
    reading.add_argument("--scope", help="where CAT's occupancies start: policy, state or action")
    reading.add_argument("--scale", help="the oracle's caution: matched to eq 3, or printed")
    reading.add_argument("--fill", help="the oracle in unvisited states: optimal or uniform")
    reading.add_argument(
        "--source-caution", type=float, metavar="M", help="solve the sources with M times it"
    )
    reading.add_argument("--L", type=float, help="your own Lipschitz constant")
    reading.add_argument("--K", type=float, help="your own bound on the caution")


def run(args: argparse.Namespace) -> int:
    """Sweep or search, and print the verdicts."""
    from dualcat.theory.claims.check import as_claims, shipped_claims

    if args.search and (misplaced := _given(args, (*SWEEP_OPTIONS, "claim"))):
        raise ModelError(f"--{min(misplaced)} is for a sweep, not for --search")
    if not args.search and (misplaced := _given(args, SEARCH_OPTIONS)):
        raise ModelError(f"--{min(misplaced).replace('_', '-')} needs --search")
    if args.out:
        args.out.mkdir(parents=True, exist_ok=True)
    defined = definitions(args.define) if args.define else {}
    if args.draw:
        if not callable(defined.get(args.draw)):
            raise ModelError(f"--draw needs --define, with a file that has a function {args.draw}")
        args.draw = defined[args.draw]
    elif args.define and not claims_in(defined):
        raise ModelError(f"{args.define} defines no claim; assign a dualcat.Claim to a name in it")
    known = as_claims([*shipped_claims(True), *claims_in(defined)])
    usual = known if args.list else [*shipped_claims(args.carried), *claims_in(defined)]
    claims = as_claims(args.search or args.claim or usual, known)
    if args.list:
        width = max(len(claim.name) for claim in claims)
        print(*(f"{claim.name:<{width}}  {claim.statement}" for claim in claims), sep="\n")
        return 0
    return _search(args, claims[0]) if args.search else _sweep(args, claims)


def _given(args: argparse.Namespace, names: tuple[str, ...]) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(args, name)) is not None}


def _sweep(args: argparse.Namespace, claims: tuple[Claim, ...]) -> int:
    from dualcat.writing import strict_json

    options = _given(args, (*SWEEP_OPTIONS, *READING_OPTIONS, "carried"))
    result = dc.theory.sweep(seed=args.seed, claims=claims, out=args.out, **options)
    print(strict_json(result.document()) if args.json else _table(result, args.out), flush=True)
    if args.out:
        from dualcat.report.plots.ratios import save_ratio_plots

        save_ratio_plots(result, args.out)
        print(f"Wrote the summary and figures to {args.out}", file=sys.stderr)
    return REFUTED if result.refuted else UNSOLVED if result.unsolved else 0


def _table(result: Sweep, out: Path | None) -> str:
    from dualcat.report.tables import paragraphs, text_table

    frame, plan = result.to_frame(), result.plan
    cells = frame.map(lambda cell: "" if math.isnan(cell) else f"{cell:.3g}")
    for count in ("holds", "violated", "not_applicable"):
        cells[count] = frame[count].map("{:,}".format)
    cells["proved"] = frame["proved"].map({True: "yes", False: "no"})
    cells.columns = [name.removeprefix("ratio_").replace("_", " ") for name in cells]
    reading = ", ".join(f"{name} {value}" for name, value in plan.reading.items())
    title = f"{len(result.records):,} instances, seed {plan.seed}, {reading or 'our conventions'}."
    title += " The sources have dynamics of their own." * (plan.carried and not plan.draw)
    notes = ["The last four columns are gap/bound, over the instances where the claim applies."]
    for name in frame.index[frame["violated"] > 0]:
        index = result.violations(name)[0]
        place = out / "violated" / f"instance-{index}.toml" if out else f"instance {index}"
        place = f"seed {plan.own_seed(index)}" if plan.draw else place
        notes.append(f"{name} is violated most by {place}")
    if frame["violated"].any() and not (out or plan.draw):
        notes.append("--out DIR saves the violated instances as problems for dualcat compare.")
    if unsolved := result.unsolved:
        notes.append(
            f"A solve failed on {len(unsolved):,} instance(s), first {unsolved[0]}; the claims "
            "left unchecked there count as not applicable."
        )
    if result.refuted:
        notes.append(f"REFUTED, though stated as proved: {', '.join(result.refuted)}.")
    elif frame["proved"].any():
        notes.append("No claim that is stated as proved was violated.")
    return "\n\n".join([title, text_table(cells), paragraphs(notes)])


def _search(args: argparse.Namespace, claim: Claim) -> int:
    from dualcat.writing import strict_json

    find = dc.theory.search(
        claim, args.seed, **_given(args, (*SEARCH_OPTIONS, *READING_OPTIONS, "carried"))
    )
    if args.json:
        extras = {"proved": find.check.proved, "problem": find.scenario.to_toml()}
        print(strict_json({**find.summary(), **extras}))
    else:
        print(_story(find))
    if args.out:
        path = find.save(args.out / f"{claim.name}-seed-{args.seed}.toml")
        print(f"Wrote {path}, which dualcat compare runs", file=sys.stderr)
    return REFUTED if find.violated and find.check.proved else 0


def _story(find: Find) -> str:
    check, tried = find.check, f"{find.evaluations:,} scenarios"
    if find.violated:
        # As comments, so that the whole output is a problem file.
        headline = f"# {check.name} is violated: {check.reason}. Found in {tried}, then shrunk."
        return f"{headline}\n\n{find.scenario.to_toml()}".rstrip()
    if math.isnan(check.ratio):
        return f"{check.name} was applicable to none of {tried}; on the first, {check.reason}."
    return (
        f"No violation of {check.name} in {tried}.\n"
        f"The largest gap/bound is {check.ratio:.4g}: {check.reason}."
    )
