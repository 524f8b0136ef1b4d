import numpy as np
import pytest
from scipy import stats

import dualcat as dc
from dualcat.report import plot_learning, plot_tradeoff, study_rooms


@pytest.fixture(scope="module")
def study():
    rooms = dc.domains.FourRoom(
        "...#..G .1x2... .x..... #3.#.1# .....x. ...3x2. S..#...".replace(" ", "\n")
    )
    return study_rooms(rooms, seeds=4, tasks=24, steps=4_000)


def test_only_risk_aware_gpi_finds_the_right_policy_among_the_traps():
    problem = dc.report.load_problem("rasf_traps")
    library, task = problem.library, problem.tests[0].mdp

    def utility(policy=None):
        return dc.entropic_program(task, -0.1, 100, policy).solve().objective

    for scores in ("mean_variance", "entropic", "categorical"):
        assert utility() - utility(dc.rasf(library, task, -0.1, scores).policy) < 0.01
    assert utility() - max(map(utility, library.policies)) > 0.05
    assert utility() - utility(dc.gpi(library, task).policy) > 5


def test_risk_aware_transfer_can_fail_where_gpi_does_not():
    (comparison,) = dc.report.compare_problem("risk_aware_sources").comparisons.values()
    assert comparison.table.failure["rasf"] > 0.8 > 0.15 > comparison.table.failure["gpi"]


def test_transfer_earns_more_and_caution_fails_less(study):
    table = study.to_frame()
    assert study.optimum.mean() > table["return"]["SF"] > table["return"]["Q-learning"]
    assert table.failures["RaSF, β = -2"] < table.failures["SF"]


def test_the_intervals_are_students(study):
    means = study.results["SF"]["failures"].mean(axis=1)
    low, high = stats.ttest_1samp(means, 0).confidence_interval()
    row = study.to_frame().loc["SF"]
    assert [row.failures, row["failures ±"]] == pytest.approx([(low + high) / 2, (high - low) / 2])


def test_the_plots_show_the_table(study):
    table = study.to_frame()
    ends = [line.get_ydata()[-1] for line in plot_learning(study).lines]
    assert ends == pytest.approx([*table["return"], study.optimum.mean()])
    points = [bars.lines[0].get_xydata()[0] for bars in plot_tradeoff(study).containers]
    assert np.array(points, float) == pytest.approx(table[["failures", "return"]].to_numpy())


def test_bad_input(study):
    with pytest.raises(dc.ModelError, match="seeds"):
        study_rooms(seeds=1)
    with pytest.raises(dc.ModelError, match="must name each Learner"):
        study_rooms(dc.domains.FourRoom("SG"), [-2])
    with pytest.raises(dc.ModelError, match=r"unknown measure .*; use return, reward"):
        plot_learning(study, "regret")
