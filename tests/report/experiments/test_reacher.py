import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import tomli_w
from scipy import stats

import dualcat as dc
from dualcat.cli import main
from dualcat.domains.reacher.zones import DangerZones
from dualcat.io.problems.document import find_problem, read_document
from dualcat.report.experiments.reacher_notes import findings
from dualcat.report.experiments.reacher_rasf import beta_bands, sweep_beta
from dualcat.report.experiments.reacher_report import ReacherReport, run_study
from dualcat.report.plots.reacher import plot_beta_bands, plot_fingertips
from dualcat.transfer.methods import METHODS

SMALL = [24, 19, 5, 5]


@pytest.fixture
def problem():
    document = read_document(find_problem("reacher"))
    document["reacher"]["shape"] = SMALL
    document["compare"].update(episodes=20, beta=-2, deltas=[1e-12, 5])
    document["test"] = [document["test"][1] | {"name": "=$x^$"}]
    return document


def test_the_command_reports_the_simulator_beside_the_model(problem, tmp_path, capsys):
    (tmp_path / "arm.toml").write_text(tomli_w.dumps(problem))
    assert main(["compare", str(tmp_path / "arm.toml"), "--json", "--out", str(tmp_path)]) == 0
    document = json.loads(capsys.readouterr().out)
    (task,) = document["tasks"]
    methods = task["methods"]
    assert list(methods) == ["oracle", "gpi", "cat", "cat_state", "cat_action", "guarded", "rasf"]
    assert methods["gpi"]["failure_low"] > methods["guarded"]["failure_high"]
    assert methods["oracle"]["gap"] == 0
    assert -1e-4 < methods["guarded"]["gap"] <= methods["cat_action"]["gap"]
    assert task["theorem1"]["verdict"] in ("holds", "not applicable")
    assert len(document["sources"]) == 4
    for source in document["sources"].values():
        assert source["distance"] < 0.02
        assert source["return"] == pytest.approx(source["model_return"], abs=0.5)
    table = pd.read_csv(tmp_path / "comparison.csv", index_col="method")
    assert table.loc["gpi", "failure"] == methods["gpi"]["failure"]
    assert not table.loc["gpi", "task"].startswith("=")
    assert f"{methods['gpi']['failure']:.1%}" in (tmp_path / "comparison.txt").read_text()
    assert r"{=\$x\textasciicircum{}\$: " in (tmp_path / "comparison.tex").read_text()
    assert (tmp_path / "test-1.png").read_bytes().startswith(b"\x89PNG")
    text = " ".join((tmp_path / "comparison.txt").read_text("utf-8").split())
    for words in ("γ = 0.9, c = 5 and δ = 0.05", "δ is our assumption", "neural networks"):
        assert words in text
    assert all(f"{name}: " in text for name in methods)
    strict, usual, loose = (row["failure"] for row in task["by_delta"])
    assert (strict, usual) == ({}, {name: row["failure"] for name, row in methods.items()})
    assert loose["gpi"] == usual["gpi"]
    assert loose["cat_state"] > usual["cat_state"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"reacher": {"nois": 0.1}}, r"\[reacher\].*did you mean 'noise'"),
        ({"caution": {"kind": "kl"}}, "use barrier"),
        ({"compare": {"methods": ["gaurded"]}}, "did you mean 'guarded'"),
        ({"compare": {"episodes": 0}}, "episodes must be"),
        ({"test": []}, "empty"),
        ({"test": [{"target": [0, 0.2]}]}, "'danger' is missing"),
        ({"test": [{"target": [0, 0.2], "danger": [-1, 0.1, 0, 1]}]}, "1: .*covers the target"),
    ],
)
def test_a_bad_problem_is_named(problem, change, message):
    with pytest.raises(dc.ModelError, match=message):
        run_study(problem | change)


@pytest.mark.parametrize(
    "options", [{}, {"scores": "categorical"}, {"risk_aware_sources": True}], ids=str
)
def test_risk_aversion_leaves_a_zone_round_the_target(options):
    arm = dc.domains.Reacher((16, 13, 5, 5), sources=[(0.14, 0), (0, 0.14)])
    zones = DangerZones(arm, [(0, 0.14)])
    sweep = sweep_beta(zones, [0, -4], targets=[(0, 0.14)], episodes=10, **options)
    bands = beta_bands(sweep)
    assert bands.loc[-4, "change"] + bands.loc[-4, "change_margin"] < 0
    assert bands.loc[-4, "distance"] > bands.loc[0, "distance"]


def test_the_models_columns_are_those_of_compare_for_every_method():
    arm, target, box = dc.domains.Reacher((16, 13, 5, 5)), (0, 0.22), (0.14, 0.22, 0.07, 0.13)
    found = dc.report.compare_reacher(arm, target, box, methods=METHODS, beta=-1, episodes=2)
    task, caution = arm.task(target), arm.caution(box)
    table = dc.compare(arm.library, task, caution, horizon=50, beta=-1, rounds=3).table
    np.testing.assert_allclose(
        found.to_frame()[["objective", "model_failure"]],
        table.loc[list(METHODS), ["objective", "failure"]],
    )
    for method, run in found.episodes.items():
        act = arm.controller(target, box, method, beta=-1)
        np.testing.assert_array_equal(arm.simulate(act, target, box, 2).paths, run.paths)
    baseline = arm.controller(target, box, "baseline").choose(arm.grid.nodes)
    assert (baseline == dc.variance_baseline(arm.library, task, 5).actions).mean() > 0.999


def test_own_methods_run_in_the_simulator_and_a_wrong_model_is_flagged():
    arm, target, box = dc.domains.Reacher((16, 13, 5, 5)), (0, 0.22), (0.14, 0.22, 0.07, 0.13)
    own = {
        "transfers": {"exact": lambda library, task, caution: dc.solve(task, caution)},
        "claims": [dc.Claim("false", lambda x: 2, lambda x: 1)],
    }
    found = dc.report.compare_reacher(arm, target, box, methods=[], episodes=3, **own)
    assert found.figures["exact"] == pytest.approx(found.figures["oracle"])
    assert "false on the model: violated" in findings(found)[-1]
    rare = replace(found, by_delta={1.0: {"oracle": 0.004, "exact": 0.996}, 2.0: {}})
    text = " ".join(ReacherReport("", found.to_frame(), {"task": rare}).text().split())
    assert "oracle 0.4% infeasible exact 99.6% infeasible" in text
    assert "exact: your own method. The arm takes" in text
    sampled = {"failure": 0.61, "failure_low": 0.51, "failure_high": 0.71}
    rows = {
        name: sampled | {"model_failure": x} for name, x in (("a", 0.24), ("b", 0.5), ("c", 0.9))
    }
    assert replace(found, figures=rows).disagreements == ["a", "c"]
    assert (
        "a: 24% of episodes fail in the model, and 61%" in findings(replace(found, figures=rows))[0]
    )
    (line,) = (x for x in plot_fingertips(found.episodes).lines if "source" in x.get_label())
    np.testing.assert_array_equal(line.get_xydata(), arm.sources)


def test_a_sweep_without_zones_is_refused():
    with pytest.raises(dc.ModelError, match="DangerZones"):
        sweep_beta(None, [0, -2])


def test_bands_are_students_intervals_over_the_unit():
    samples = np.random.default_rng(0).random((2, 6, 3))
    index = pd.MultiIndex.from_product([[0, -1], range(6), range(3)], names=["beta", "run", "x"])
    sweep = pd.DataFrame(dict.fromkeys(["failures", "distance", "return"], samples.ravel()), index)
    bands = beta_bands(sweep.reset_index(), "run")
    neutral, averse = samples.mean(axis=2)
    for name, test in (
        ("failures", stats.ttest_1samp(averse, 0)),
        ("change", stats.ttest_rel(averse, neutral)),
    ):
        mean, margin = bands.loc[-1, [name, f"{name}_margin"]]
        assert (mean - margin, mean + margin) == pytest.approx(test.confidence_interval())
    (line,) = plot_beta_bands({"one": bands}).lines
    np.testing.assert_allclose(line.get_ydata(), [neutral.mean(), averse.mean()])
