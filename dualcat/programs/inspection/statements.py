"""What each program says, in symbols, and what its rows and columns are called."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import singledispatch
from typing import Any, NamedTuple

from dualcat.arrays import Array
from dualcat.cautions.budget import Budget
from dualcat.model.labels import Labels
from dualcat.programs.average_reward import AverageRewardProgram
from dualcat.programs.base.flow import FlowProgram
from dualcat.programs.base.program import Program
from dualcat.programs.entropic import EntropicProgram
from dualcat.programs.finite_horizon import FiniteHorizonProgram
from dualcat.programs.occupancy import OccupancyProgram
from dualcat.programs.policy import DualQProgram, QProgram
from dualcat.programs.robust import RobustProgram
from dualcat.programs.successor import SuccessorProgram
from dualcat.programs.tail import CVaRProgram, TailProgram
from dualcat.programs.total_reward import TotalRewardProgram
from dualcat.programs.value import ValueProgram

PER_STEP = r"\frac{1}{1-\gamma}"
EARNED = r"\sum_{s,a} %s(s,a)\, r(s,a)"
INFLOW = r"\sum_{s',a'} P(s \mid s',a')\, %s(s',a')"
AHEAD = r"\gamma \sum_{s',a'} P(s' \mid s,a)\, \pi(a' \mid s')\, %s(s',a')"
FIRST_STEP = r"\sum_{s,a} \mu(s)\, \pi(a \mid s)\, %s(s,a)"


class Line(NamedTuple):
    """A family of constraints.

    Attributes:
        formula: In LaTeX.
        name: In plain text; empty for the variable's signs.
        over: The indices that it holds for, in LaTeX.
        axes: Their labels.
        mask: Which of those have a row.
    """

    formula: str
    name: str = ""
    over: str = ""
    axes: Sequence[Labels] = ()
    mask: Array | bool = True


@dataclass(frozen=True)
class Statement:
    """A program without the user's constraints.

    Attributes:
        title: Its name.
        objective: In LaTeX, from `\\max` or `\\min` on.
        lines: Its constraints, those with axes in the order of `problem.constraints`.
        axes: The labels along each variable.
        numbers: Its sizes and parameters beside S and A, by their symbols.
        why_not_linear: Why it is no linear program, even if its CVXPY problem is one.
    """

    title: str
    objective: str
    lines: Sequence[Line]
    axes: Sequence[Sequence[Labels]]
    numbers: dict[str, float]
    why_not_linear: str = ""


@singledispatch
def statement_of(program: Program[Any]) -> Statement:
    """Return what a program says; one that is not listed here gets only its outline."""
    x = program.variable_name
    axes = [[range(size) for size in program.shape]]
    return Statement(type(program).__name__, rf"\mathrm{{opt}}_{{{x}}} f({x})", [], axes, {})


@statement_of.register
def _(program: ValueProgram) -> Statement:
    mdp, primal, ahead = program.mdp, program.primal, r"\gamma \sum_{s'} P(s' \mid s,a)\, V(s')"
    axes, numbers = [[mdp.states]], {r"\gamma": mdp.discount}
    if program._is_plain:
        bellman = _per_step("V(s) - r(s,a) - " + ahead) + r" \ge 0"
        lines = [Line(bellman, "bellman", "s,a", mdp.labels, mdp.allowed)]
        return Statement("V-LP", r"\min_{V} \sum_s \mu(s)\, V(s)", lines, axes, numbers)
    objective, *rest = program.formula_lines
    lines = [Line(formula) for formula in rest]
    if program._split()[0] is None:
        lines[0] = Line(rest[0], "bellman", "s,a", mdp.labels, primal._data.open_pairs)
    lines.append(Line("A(s,a) = " + _per_step(f"r(s,a) + {ahead} - V(s)"), "advantage", "s,a"))
    budgets = iter(range(len(primal.constraints)))
    for given, name in zip(primal.constraints, primal.constraint_names, strict=True):
        price = rf"\lambda_{{{next(budgets)}}} \ge 0" if isinstance(given, Budget) else "y"
        lines.append(Line(price, f"price of {name}"))
    reason = statement_of(primal).why_not_linear
    return Statement("Program in V", rf"\min {objective}", lines, axes, numbers, reason)


@statement_of.register
def _(program: QProgram) -> Statement:
    mdp, bellman = program.mdp, _per_step("Q(s,a) - r(s,a) - " + AHEAD % "Q") + r" \ge 0"
    return Statement(
        "Q-LP",
        r"\min_{Q} " + FIRST_STEP % "Q",
        [Line(bellman, "bellman", "s,a", mdp.labels, mdp.allowed), *_forbidden(program, "Q")],
        [mdp.labels],
        {r"\gamma": mdp.discount},
    )


@statement_of.register
def _(program: DualQProgram) -> Statement:
    mdp, balance = program.mdp, r"d(s,a) - \gamma\, \pi(a \mid s) " + INFLOW % "d"
    flow = _per_step(balance) + r" = \mu(s)\, \pi(a \mid s)"
    return Statement(
        "Dual Q-LP",
        rf"\max_{{d}} {PER_STEP} " + EARNED % "d",
        [Line(flow, "flow", "s,a", mdp.labels, mdp.allowed), *_forbidden(program, "d")],
        [mdp.labels],
        {r"\gamma": mdp.discount},
    )


@statement_of.register
def _(program: RobustProgram) -> Statement:
    mdp, inflow = program.mdp, r"\sum_{s',a',k} P(s \mid s',a',k)\, x(s',a',k)"
    flow = r"\mu(s) = " + _per_step(r"d(s) - \gamma " + inflow)
    return Statement(
        "Nature's LP against the policy",
        rf"\min_{{d,x}} {PER_STEP} \sum_{{s,a,k}} x(s,a,k)\, r(s,a,k)",
        [
            Line(flow, "flow", "s", [mdp.states]),
            Line(r"\sum_k x(s,a,k) = d(s,a) = \pi(a \mid s)\, d(s)", "policy", "s,a", [()]),
            Line(program.uncertainty.formula, "uncertainty", "s,a", [()]),
            Line(r"x(s,a,k) \ge 0", over="s,a,k"),
        ],
        [[mdp.states]],
        {r"\gamma": mdp.discount},
    )


@statement_of.register
def _(program: SuccessorProgram) -> Statement:
    mdp, axes = program.mdp, (*program.mdp.labels, program._feature_labels)
    bellman = _per_step(r"\psi_k(s,a) - \phi_k(s,a) - " + AHEAD % r"\psi_k") + r" \ge 0"
    rows = Line(bellman, "bellman", "s,a,k", axes, mdp.allowed[..., None])
    return Statement(
        "Successor features",
        r"\min_{\psi} \sum_k " + FIRST_STEP % r"\psi_k",
        [rows, *_forbidden(program, r"\psi_k")],
        [axes],
        {"K": program.shape[1], r"\gamma": mdp.discount},
    )


@statement_of.register
def _(program: OccupancyProgram) -> Statement:
    mdp, flow = program.mdp, _per_step(r"\sum_a d(s,a) - \gamma " + INFLOW % "d") + r" = \mu(s)"
    return _over_visits(
        program,
        "Occupancy",
        rf"\max_{{d}} {PER_STEP} " + EARNED % "d",
        [
            Line(flow, "flow", "s", [mdp.states]),
            Line(r"d(s,a) \ge 0", over="s,a"),
            *_forbidden(program, "d"),
        ],
        [mdp.labels],
        {r"\gamma": mdp.discount},
    )


@statement_of.register
def _(program: FiniteHorizonProgram) -> Statement:
    mdp, steps = program.mdp, range(program.horizon)
    ending = r" + \gamma^T \sum_{s,a,s'} x_{T-1}(s,a)\, P(s' \mid s,a)\, V_T(s')"
    earned = (EARNED % "x_t").replace(" r(", " r_t(" if program._paid.ndim == 3 else " r(")
    flow = r"\sum_a x_t(s,a) = \begin{cases} \mu(s) & t = 0 \\ %s & t > 0 \end{cases}"
    objective = r"\sum_{t<T} \gamma^t " + earned + ending * bool(program.terminal.any())
    if program._decided is not None:
        objective = r"\sum_{s,a,s'} x_{T-1}(s,a)\, P(s' \mid s,a)\, \mathrm{success}(s')"
    return _over_visits(
        program,
        "Finite-horizon",
        r"\max_{x} " + objective,
        [
            Line(flow % (INFLOW % "x_{t-1}"), "flow", "t,s", [steps, mdp.states]),
            Line(r"x_t(s,a) \ge 0", over="t,s,a"),
            *_forbidden(program, "x_t"),
        ],
        [(steps, *mdp.labels)],
        {"T": program.horizon, r"\gamma": mdp.discount},
        shares=r"\sum_t \gamma^t x_t(s,a) \big/ \sum_t \gamma^t",
    )


@statement_of.register
def _(program: TotalRewardProgram) -> Statement:
    mdp, flow = program.mdp, r"\sum_a x(s,a) - " + INFLOW % "x" + r" + y(s) = \mu(s)"
    objective = EARNED % "x" + r" + \sum_s y(s)\, \mathrm{payoff}(s)"
    if program._decided is not None:
        objective = r"\sum_s y(s)\, \mathrm{success}(s)"
    restless = "where no policy can come to rest"
    if program._ends is not None:
        restless = "outside the goal, which is absorbing and pays nothing"
    return _over_visits(
        program,
        "Total-reward",
        r"\max_{x,y} " + objective,
        [
            Line(flow, "flow", "s", [mdp.states]),
            Line(r"x(s,a) \ge 0, \quad y(s) \ge 0", over="s,a"),
            Line(rf"y(s) = 0 \text{{ {restless}}}"),
            *_forbidden(program, "x"),
        ],
        [mdp.labels, [mdp.states]],
        {},
    )


@statement_of.register
def _(program: AverageRewardProgram) -> Statement:
    mdp, flow = program.mdp, r"\sum_a x(s,a) + \sum_a y(s,a) - " + INFLOW % "y" + r" = \mu(s)"
    return _over_visits(
        program,
        "Average-reward",
        r"\max_{x,y} " + EARNED % "x",
        [
            Line(flow, "flow", "s", [mdp.states]),
            Line(r"\sum_a x(s,a) = " + INFLOW % "x", "balance", "s", [mdp.states]),
            Line(r"x(s,a) \ge 0, \quad y(s,a) \ge 0", over="s,a"),
            *_forbidden(program, "x(s,a) = y"),
        ],
        [mdp.labels, mdp.labels],
        {},
        shares="x(s,a)",
    )


@statement_of.register
def _(program: EntropicProgram) -> Statement:
    mdp, x, steps = program.mdp, program.variable_name, range(program.horizon)
    goal, sense = (r"\max", r"\le") if program.beta < 0 else (r"\min", r"\ge")
    backup = r"e^{\beta \gamma^t r}\, Z_{t+1}(s')" if program.beta else r"r + \gamma V_{t+1}(s')"
    given = "s,a" if program.policy is None else r"s,\ a \sim \pi_t"
    formula = rf"{x}_t(s) {sense} \mathrm{{E}}\bigl[{backup} \bigm| {given}\bigr]"
    bellman = Line(formula, "bellman", "t,s", [steps, mdp.states])
    if program.policy is None:
        bellman = Line(formula, "bellman", "t,s,a", [steps, *mdp.labels], mdp.allowed)
    return Statement(
        "Entropic-utility LP",
        rf"{goal}_{{{x}}} \sum_{{t<T}} \sum_s {x}_t(s)",
        [bellman, Line(f"{x}_T(s) = {int(bool(program.beta))}", over="s")],
        [[steps, mdp.states]],
        {"T": program.horizon, r"\beta": program.beta, r"\gamma": mdp.discount},
    )


@statement_of.register
def _(program: TailProgram) -> Statement:
    title, objective = (
        "EVaR",
        r"\max_{\beta<0,\pi} \frac{1}{\beta} \log \frac{\mathrm{E}_\pi e^{\beta X}}{\alpha}",
    )
    if isinstance(program, CVaRProgram):
        title, objective = "CVaR", r"\max_{z,\pi} z - \frac{1}{\alpha}\, \mathrm{E}_\pi (z - X)^+"
    steps, end = ({"T": program.horizon}, "t<T") if program.horizon else ({}, "t")
    numbers = {**steps, r"\alpha": program.level, r"\gamma": program.mdp.discount}
    return Statement(
        title, objective, [Line(rf"X = \sum_{{{end}}} \gamma^t r_t", "return")], [], numbers
    )


def _over_visits(
    program: FlowProgram[Any],
    title: str,
    objective: str,
    lines: list[Line],
    *rest: Any,
    shares: str = "",
) -> Statement:
    """Return the statement of a program over visits, less its caution."""
    caution = program._data.caution
    objective += "".join(f" - {term.formula}" for term in caution.terms)
    reason = f"{caution.envelope.name} is not linear" if caution.envelope else ""
    if shares and (caution or program._data.limits):
        lines = [*lines, Line(f"d(s,a) = {shares}", "share of time", "s,a")]
    if program._decided is not None:
        lines = [*lines, Line(r"P(s \mid s,a) = 1 \text{ in the states to reach or avoid}")]
    if program._is_least:
        objective = objective.replace(r"\max", r"\min", 1)
    title += " program" if caution else " LP"
    return Statement(title, objective, lines, *rest, why_not_linear=reason)  # type: ignore[misc]


def _per_step(formula: str) -> str:
    return rf"{PER_STEP} \Bigl( {formula} \Bigr)"


def _forbidden(program: Program[Any], symbol: str) -> list[Line]:
    line = Line(symbol + r"(s,a) = 0 \text{ where } a \text{ is forbidden}")
    return [] if program.mdp.allowed.all() else [line]
