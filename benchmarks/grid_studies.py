"""The gridworld studies on seeded random layouts: the figures in docs/findings/gridworlds.md."""

import pandas as pd

import dualcat as dc
from dualcat.report import compare_layouts, compare_problem, load_problem, summarise_layouts
from dualcat.transfer.rasf import variance_baseline

BASELINE_WEIGHTS = (0.03, 0.1, 0.3, 0.5, 1, 2, 3, 7)
CAUTION_WEIGHTS = (0, 0.5, 1, 2, 4, 7, 15, 50)


def show(title, table):
    print(f"\n{title}\n{table.round(3).to_string()}", flush=True)


def baseline_by_weight(problem):
    """The baseline has a weight of its own, so a fair comparison must give it the best one."""
    tables = []
    for test in problem.tests:
        policies = {
            weight: variance_baseline(problem.library, test.mdp, weight).policy
            for weight in BASELINE_WEIGHTS
        }
        found = dc.compare(
            problem.library, test.mdp, test.caution, goal=test.goal, methods=[], policies=policies
        )
        tables.append(found.table.iloc[-len(policies) :])
    return pd.concat(tables).groupby("method", sort=False)[["gap", "failure", "goal"]].mean()


def sweep(problem):
    test = problem.tests[0]
    barrier = dc.Barrier(test.danger, 0.5)
    return dc.report.sweep_weight(
        problem.library,
        test.mdp,
        barrier,
        CAUTION_WEIGHTS,
        methods=["cat", "cat_action", "guarded"],
    )


def main():
    ten_tasks = load_problem("ten_tasks")
    show("Ten tasks: the baseline at each weight", baseline_by_weight(ten_tasks))
    show("Ten tasks", summarise_layouts(compare_problem(ten_tasks).to_frame()))
    for redraw, title in ((False, "the same sources"), (True, "random sources")):
        rows = compare_layouts("ten_tasks", 30, redraw_sources=redraw)
        show(f"300 random tasks, {title}", summarise_layouts(rows))
        layouts = dc.report.random_layouts("ten_tasks", 30, redraw_sources=redraw)
        by_weight = pd.concat(map(baseline_by_weight, layouts)).groupby("method", sort=False)
        show("The baseline on these, at each weight", by_weight.mean())
    show("Deterministic, 200 layouts", summarise_layouts(compare_layouts("deterministic", 200)))
    for name, rows in compare_layouts("three_cautions", 100).groupby("test", sort=False):
        show(f"Caution: {name}, 100 layouts", summarise_layouts(rows))
    columns = ["expected_return", "time_in_danger", "gap"]
    swept = pd.concat(map(sweep, dc.report.random_layouts("gridworld", 50)))
    means = swept[columns].groupby(["weight", "method"]).mean().unstack()
    methods = ["oracle", "cat", "cat_action", "guarded"]
    show("Sweep of c, 50 layouts", means.loc[:, (columns, methods)])


if __name__ == "__main__":
    main()
