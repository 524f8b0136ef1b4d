"""What the command's arguments ask of a model, and the answer."""

import argparse
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import dualcat as dc
from dualcat.arrays import Array
from dualcat.cli.solve.reading import Model
from dualcat.errors import InfeasibleError, ModelError
from dualcat.io.formats import format_of

FLAGS = {
    "total_reward_program": "--criterion total",
    "average_reward_program": "--criterion average",
    "finite_horizon_program": "--horizon N",
    "chance_program": "--reach",
    "mdp.with_start": "--start",
    "constants=": "--constants ",
    "with reward=": "with --reward",
    "split=True": "--reach or --until, without a horizon or a discount",
}
"""What to type where an error advises something in Python."""


class Answer(NamedTuple):
    """The figures of a solution, and each state's value and first action, `(S,)`."""

    figures: dict[str, object]
    values: Array
    actions: Array


@contextmanager
def with_flags() -> Iterator[None]:
    """Make the advice in an error that of the command line."""
    try:
        yield
    except (ModelError, InfeasibleError) as error:
        advice = re.sub("|".join(map(re.escape, FLAGS)), lambda m: FLAGS[m[0]], str(error))
        raise ModelError(advice) from None


def discount_of(args: argparse.Namespace) -> float | None:
    """Return the discount to read the model with, or None for the file's own."""
    if args.reach or args.avoid:
        if args.until or args.criterion or args.reward or args.discount not in (None, 1):
            raise ModelError(
                "--reach and --avoid ask for a chance, which has no discount, criterion or reward; "
                "for the total reward up to a goal, use --until alone"
            )
        return 1.0
    if args.until and (args.horizon is not None or args.criterion not in (None, "total")):
        raise ModelError("--until asks for the total reward; leave out the other criterion")
    if (criterion := "total" if args.until else args.criterion) in ("total", "average"):
        if args.discount not in (None, 1):
            raise ModelError(f"--criterion {criterion} is undiscounted; leave out --discount")
        return 1.0
    if args.discount is not None or format_of(args.model).has_discount:
        return args.discount
    if args.horizon is None:
        raise ModelError(
            "say what to optimise: --discount G (such as 0.95), --horizon N, --criterion total, "
            "--criterion average, --until GOAL or --reach GOAL"
        )
    return 1.0


def answered(model: Model, args: argparse.Namespace) -> Answer:
    """Solve the program that the arguments ask for."""
    criterion, program = _program(model, args)
    solution = program.solve(args.solver, args.tolerance)
    values = solution.gain if criterion == "average" else solution.values
    figures = {"criterion": criterion, **solution.summary()}
    for redundant in ("expected_return", "caution"):
        figures.pop(redundant, None)
    if args.horizon is None:
        actions = solution.policy.argmax(axis=1)
    else:
        values, actions, figures["horizon"] = values[0], solution.actions[0], args.horizon
    if args.minimise:
        figures["criterion"] = f"least {criterion}"
        if criterion != "chance":
            values, figures["objective"] = 0.0 - values, 0.0 - solution.objective
    if model.named and len(at_starts := values[model.mdp.start > 0]) > 1:
        # A model checker gives this range, where the objective is the mean.
        figures |= {"lowest_start": float(at_starts.min()), "highest_start": float(at_starts.max())}
    return Answer(figures, values, actions)


def _program(model: Model, args: argparse.Namespace) -> tuple[str, Any]:
    mdp = model.mdp
    if args.reach or args.avoid:
        reach, avoid = model.states(args.reach), model.states(args.avoid)
        # As in a model checker's "until", a goal counts even where it is also to be avoided.
        return "chance", dc.chance_program(
            mdp,
            reach=reach if args.reach else None,
            avoid=avoid & ~reach,
            horizon=args.horizon,
            minimise=args.minimise,
        )
    if args.minimise:
        mdp = mdp.with_rewards(replace(mdp.reward_signal, table=0.0 - mdp.reward_signal.table))
    if args.until:
        if not (goal := model.states(args.until)).any():
            raise ModelError("no state that the model can reach meets the condition of --until")
        return "total", dc.total_reward_program(mdp, until=goal)
    if args.horizon is not None:
        return "finite horizon", dc.finite_horizon_program(mdp, args.horizon)
    if args.criterion == "average":
        return "average", dc.average_reward_program(mdp)
    if mdp.discount == 1 and args.criterion != "discounted":
        return "total", dc.total_reward_program(mdp)
    return "discounted", dc.occupancy_program(mdp)
