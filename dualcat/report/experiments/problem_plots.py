"""Figures that show all of a problem's tasks at once."""

from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.figure import FigureBase

from dualcat.errors import ModelError
from dualcat.evaluation.evaluate import evaluate
from dualcat.io.problems.transfer import TransferProblem
from dualcat.report.experiments.problem import ProblemReport
from dualcat.report.plots.comparison import draw_row, policy_panels
from dualcat.report.plots.policy import add_key, plot_policy
from dualcat.report.plots.style import literal


def plot_sources(problem: TransferProblem, *, figure: FigureBase | None = None) -> list[Axes]:
    """Draw each source's policy in its own task.

    Examples:
        >>> axes = dc.report.plot_sources(dc.report.load_problem("gridworld"))
    """
    if not problem.sources:
        raise ModelError("the problem's library is a saved one, which holds no danger or goal")
    panels = policy_panels(len(problem.sources), problem.layout, figure)
    for source, policy, ax in zip(problem.sources, problem.library.policies, panels, strict=True):
        found = evaluate(source.mdp, policy)
        plot_policy(found, source.danger, source.goal, layout=problem.layout, ax=ax)
        ax.set_title(literal(source.name), size=10)
    add_key(panels)
    return panels


def plot_tests(
    report: ProblemReport, methods: Sequence[str], *, figure: FigureBase | None = None
) -> list[Axes]:
    """Draw the policies of `methods` side by side in each test task, where they go.

    Examples:
        >>> axes = dc.report.plot_tests(dc.report.compare_problem("gridworld"), ["gpi", "cat"])
    """
    shown = [(test, method) for test in report.comparisons for method in methods]
    layout, across = report.problem.layout, len(methods) * (2 if len(methods) < 3 else 1)
    panels = policy_panels(len(shown), layout, figure, across)
    for (test, method), ax in zip(shown, panels, strict=True):
        draw_row(report.comparisons[test], method, f"{test}: {method}", layout, ax, faint=False)
    add_key(panels)
    return panels
