import numpy as np
import pandas as pd
import pytest

import dualcat as dc
from dualcat.report import compare_layouts, compare_problem, load_problem, random_layouts


def test_on_ten_tasks_cat_has_a_smaller_mean_gap_than_the_baseline():
    report = compare_problem("ten_tasks")
    assert len(report.comparisons) == 10
    gaps = report.means["gap"]
    assert gaps["guarded"] < gaps["cat"] < gaps["baseline"] < gaps["gpi"]
    assert "Mean of the 10 tests" in report.text()
    assert report.latex().count(r"\begin{tabular}") == 11
    assert r"{central block} \\" in report.latex()


def test_without_slip_the_returns_variance_sees_no_risk():
    (found,) = compare_problem("deterministic").comparisons.values()
    for name in ("baseline", "rasf"):
        assert (found.evaluations[name].policy == found.evaluations["gpi"].policy).all()
    assert found.table.loc[["gpi", "cat"], "failure"].tolist() == [1, 0]
    # Round the block, the goal is the fourteenth cell entered.
    detour = 0.3 * (1 - 0.9**13) / 0.1 + 10 * 0.9**13
    assert found.table.loc["cat", "expected_return"] == pytest.approx(detour)


def test_one_library_serves_every_caution():
    failures = compare_problem("three_cautions").to_frame()["failure"].xs("cat", level="method")
    assert failures["neutral"] > 0.9
    assert (failures[["barrier", "variance", "kl"]] < 0.1).all()


def test_along_the_oracles_curve_return_is_traded_for_safety():
    problem = load_problem("frozenlake")
    test = problem.tests[0]
    sweep = dc.report.sweep_weight(
        problem.library, test.mdp, test.caution, [4, 0, 1], methods="cat"
    )
    oracle = sweep.xs("oracle", level="method")
    assert oracle.index.tolist() == [0, 1, 4]
    assert oracle.loc[0, "expected_return"] == pytest.approx(dc.solve(test.mdp).expected_return)
    assert (oracle[["expected_return", "time_in_danger"]].diff().dropna() < 0).all(axis=None)
    assert len(oracle.dropna(subset="time_in_danger")) == 3
    curve = dc.report.plot_sweep(sweep).lines[0]
    np.testing.assert_array_equal(curve.get_xdata(), oracle["time_in_danger"])


def test_random_layouts_are_seeded_rectangles():
    def blocks(seed):
        problems = random_layouts("three_cautions", 4, seed)
        return np.array([[p.layout.image(t.danger) for t in p.tests] for p in problems])

    drawn = blocks(0)
    assert (drawn == blocks(0)).all()
    assert (drawn != blocks(1)).any()
    assert (drawn == drawn[:, :1]).all()
    for block in drawn[:, 0]:
        sides = np.ptp(np.argwhere(block), axis=0) + 1
        assert sides.max() <= 5
        assert block.sum() == sides.prod()


def test_the_sources_may_keep_their_layouts():
    (found,) = random_layouts("gridworld", 1, redraw_sources=False)
    assert (found.library.policies == load_problem("gridworld").library.policies).all()
    with pytest.raises(dc.ModelError, match="a grid"):
        compare_layouts("frozenlake", 1)


def test_a_summary_counts_wins_and_losses():
    rows = pd.DataFrame(
        {
            "gap": [1, 2, 1, np.inf, 1, 4],
            "failure": [0.5, 0.1, 0.5, 0.9, 0.5, 0.45],
            "goal": [1, 0, 1, 1, 1, 1],
            "breach": [False, False, False, True, False, False],
        },
        pd.MultiIndex.from_product([range(3), ["gpi", "cat"]], names=["layout", "method"]),
    )
    cat = dc.report.summarise_layouts(rows).loc["cat"]
    assert cat.tolist() == pytest.approx([np.inf, np.nan, 1.45 / 3, 2 / 3, 1, 1, 1, 1], nan_ok=True)
