"""Planning on one model and measuring on another."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from reference import dense, occupancy_of, optimal_values, random_mdp, seeds, values_of

import dualcat as dc
from dualcat.domains import Grid

TEXT = "S...G\n.xxx."


def rival(mdp, seed, **changes):
    """The same states and actions, with other dynamics, rewards and start."""
    other = random_mdp(seed, *mdp.shape, outcome_rewards=True)
    rewards = np.random.default_rng(seed).normal(size=mdp.shape)
    given = {"discount": mdp.discount, "start": other.start, "allowed": mdp.allowed, **changes}
    return dc.MDP(dense(other), rewards, **given)


@settings(max_examples=8)
@given(seed=seeds)
def test_methods_see_only_the_task_and_rows_only_the_true_model(seed):
    task = random_mdp(seed, discount=0.9)
    true, danger = rival(task, seed + 1, allowed=None), np.arange(task.n_states) == 1
    library, caution = (
        dc.Library.from_tasks([task.with_rewards(1.0 * danger)]),
        dc.Barrier(danger, 2),
    )
    own = {"ours": lambda library, task, caution: dc.solve(task)}
    report = dc.compare(library, task, caution, evaluate_on=true, transfers=own)
    planned = dc.compare(library, task, caution, transfers=own).evaluations
    planned = {name.replace("oracle", "nominal"): found for name, found in planned.items()}
    assert set(report.table.index) == {"oracle", *planned}
    for name, found in planned.items():
        np.testing.assert_allclose(report.evaluations[name].policy, found.policy, atol=1e-9)
        earned = true.start @ values_of(true, found.policy)
        objective = earned + np.log(2 - occupancy_of(true, found.policy)[danger].sum())
        row = report.table.loc[name]
        assert [row["expected_return"], row["objective"]] == pytest.approx([earned, objective])
        assert row["gap"] == pytest.approx(report.oracle.objective - objective, abs=1e-4)
        assert row["gap"] >= 0
    assert set(report.bounds["verdict"]) == {"not applicable"}
    plain = dc.compare(None, task, None, evaluate_on=true).table
    assert plain.loc["oracle", "objective"] == pytest.approx(true.start @ optimal_values(true))


def test_a_limit_that_holds_in_the_plan_is_reported_broken_in_the_truth():
    dry, wet = (Grid(f".....\n{TEXT}", slip=slip, rewards={".": 0}) for slip in (0.02, 0.2))
    limit = dc.Chance(dry.danger, 0.05, horizon=6)
    report = dc.compare(None, dry.mdp, None, constraints=[limit], evaluate_on=wet.mdp)
    policy = report.evaluations["nominal"].policy
    assert dc.reach_probability(dry.mdp, policy, dry.danger, 6) <= 0.05
    assert report.table.loc["nominal", "failure"] > 0.05 + 1e-3
    assert list(report.breaches) == ["nominal"]


def test_the_task_itself_as_the_true_model_changes_nothing():
    arguments = dc.report.load_problem("gridworld").arguments() | {"methods": ["cat"]}
    plain, same = dc.compare(**arguments), dc.compare(**arguments, evaluate_on=arguments["task"])
    pd.testing.assert_frame_equal(*(each.table.drop(columns="seconds") for each in (plain, same)))
    assert same.checks["theorem1"].verdict == "holds"


def test_a_study_measures_each_seed_on_its_own_true_model():
    task = Grid(TEXT, slip=0).mdp

    def draw(seed):
        true = Grid(TEXT, slip=0.1 * (1 + seed)).mdp
        return {"library": None, "task": task, "caution": None, "evaluate_on": true}

    results, policy = dc.study(draw, 2, progress=False).results, dc.solve(task).policy
    for seed in range(2):
        expected = task.start @ values_of(draw(seed)["evaluate_on"], policy)
        assert results.loc[(seed, "nominal"), "objective"] == pytest.approx(expected)
    with pytest.raises(dc.ModelError, match="do not cover evaluate_on"):
        dc.theory.sweep(1, draw=draw, progress=False)


@pytest.mark.parametrize(
    ("true", "message"),
    [
        (Grid("S...G\n.xxx."), "must be an MDP, not Grid"),
        (Grid("S..G").mdp, r"has \(S, A\) = \(5, 4\)"),
        (Grid("S...G#\n#xxx..").mdp, r"has \(1, 1\) as its state 5, but the task has \(1, 0\)"),
        (Grid(TEXT, discount=0.5).mdp, "has the discount 0.5"),
        (Grid(TEXT).mdp.with_rewards(np.where(np.eye(11, 4), -np.inf, 0)), "forbids state"),
    ],
)
def test_a_true_model_on_other_states_is_refused(true, message):
    with pytest.raises(dc.ModelError, match=f"evaluate_on {message}"):
        dc.compare(None, Grid(TEXT).mdp, None, evaluate_on=true)


def test_the_shipped_problem_changes_the_slip_for_sources_and_for_measuring():
    problem = dc.report.load_problem("changed_slip")
    known, misjudged = problem.arguments(), problem.arguments("misjudged slip")
    models = [*problem.library.tasks, known["task"], misjudged["task"], misjudged["evaluate_on"]]
    intended = [dense(mdp)[10, 0].max() for mdp in models]
    assert intended == pytest.approx([1, 0.95, 0.85, 0.85, 0.6])
    report = dc.report.compare_problem(problem, methods=["cat"])
    assert "with carried rewards" in " ".join(report.text().split())
    assert report.comparisons["known slip"].checks["theorem1"].verdict == "holds"
    assert "nominal" in report.comparisons["misjudged slip"].table.index
    assert "nominal" not in report.means.index
    for test, message in (("misjudged", "did you mean"), (2, "from 0 to 1")):
        with pytest.raises(dc.ModelError, match=message):
            problem.arguments(test)


def test_a_problem_file_plans_on_a_log_and_measures_on_a_table(tmp_path):
    header = "state,action,next_state,reward"
    (tmp_path / "log.csv").write_text(f"{header},terminated\na,go,b,1,0\nb,go,a,0,0\n")
    rows = "a,go,a,0,0.5\na,go,b,1,0.5\nb,go,a,0,1"
    (tmp_path / "true.csv").write_text(f"{header},probability\n{rows}\n")
    text = '[model]\nlog = "log.csv"\ndiscount = 0.5\nstart = "a"\n[[source]]\n[test]\n'
    (tmp_path / "p.toml").write_text(text + 'evaluate_on = { file = "true.csv" }')
    table = dc.compare(**dc.report.load_problem(tmp_path / "p.toml").arguments()).table
    # V = ½(½V) + ½(1 + ¼V).
    assert table["objective"].tolist() == pytest.approx([0.8] * len(table))
    (tmp_path / "p.toml").write_text(text + "evaluate_on = { slip = 0.2 }")
    with pytest.raises(dc.ModelError, match="evaluate_on: slip does not go with log"):
        dc.report.load_problem(tmp_path / "p.toml")
