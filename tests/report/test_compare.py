import json

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from reference import dense, occupancy_of, random_mdp, random_policy, seeds, values_of

import dualcat as dc
from dualcat.latex import latex_text
from dualcat.report.tables import formatted, percentage
from dualcat.writing import strict_json

CAUTIONS = {
    "none": lambda mdp, danger: None,
    "barrier": lambda mdp, danger: 2 * dc.Barrier(danger, 1.1),
    "variance": lambda mdp, danger: dc.Variance(),
    "kl": lambda mdp, danger: dc.KL(occupancy_of(mdp, random_policy(mdp, 0)).clip(0)),
    "own": lambda mdp, danger: dc.Caution([danger], lambda x: cp.square(x[0])),
    "sum": lambda mdp, danger: dc.Barrier(danger, 1.1) + 0.5 * dc.Variance(),
}


def unsafe_instance(name="home"):
    """The only source never enters the danger, yet CAT goes there and stays."""
    source = dc.MDP([np.eye(2), np.eye(2)], [[1, 0], [0, -1]], 0.9, [1, 0], states=["$a^$", "b"])
    library = dc.Library.from_tasks([source], names=[name])
    return library, source.with_rewards([[0, 1], [0, 1]]), dc.Barrier([0, 1], 0.5)


def chance_of_hitting(mdp, policy, target, horizon):
    step = np.einsum("sa,sat->st", policy, dense(mdp)) * ~target
    return 1 - (mdp.start * ~target) @ np.linalg.matrix_power(step, horizon).sum(axis=1)


@pytest.mark.parametrize("kind", CAUTIONS)
@settings(max_examples=5)
@given(seed=seeds)
def test_every_row_equals_dense_algebra_and_none_beats_the_oracle(kind, seed):
    mdp = random_mdp(seed, discount=0.9, outcome_rewards=True)
    danger, goal = np.eye(mdp.n_states, dtype=bool)[[-1, 0]]
    library = dc.Library(mdp, [random_policy(mdp, seed + k) for k in range(2)])
    report = dc.compare(library, mdp, CAUTIONS[kind](mdp, danger), danger, goal, 3, beta=-1)
    assert {"oracle", "gpi", "cat", "cat_action", "rasf", "guarded"} < set(report.table.index)
    for name, row in report.table.iterrows():
        policy = report.evaluations[name].policy
        expected = {
            "expected_return": mdp.start @ values_of(mdp, policy),
            "time_in_danger": occupancy_of(mdp, policy)[danger].sum(),
            "failure": chance_of_hitting(mdp, policy, danger, 3),
            "goal": chance_of_hitting(mdp, policy, goal, 3),
            "gap": report.oracle.objective - row["expected_return"] + row["caution"],
        }
        assert row[list(expected)].to_dict() == pytest.approx(expected, abs=1e-4)
        assert row["gap"] >= 0
    assert report.checks["theorem1"].verdict == "not applicable"
    assert json.loads(strict_json(report.document()))["methods"]["oracle"]["gap"] == 0
    assert "guarded" in report.text()


def test_each_row_is_its_own_method():
    problem = dc.report.load_problem("gridworld")
    library, task, caution = problem.library, problem.tests[0].mdp, problem.tests[0].caution
    report = dc.compare(library, task, caution, beta=-1, rounds=0, baseline=3)
    expected = {
        "gpi": dc.gpi(library, task),
        "cat": dc.cat(library, task, caution),
        "cat_state": dc.cat(library, task, caution, "state"),
        "cat_action": dc.cat(library, task, caution, "action"),
        "baseline": dc.rasf(library, task, -6),
        "rasf": dc.rasf(library, task, -1),
        "guarded": dc.guarded_transfer(library, task, caution, rounds=0),
    }
    for name, transfer in expected.items():
        np.testing.assert_allclose(report.evaluations[name].policy, transfer.policy, err_msg=name)


def test_a_breach_is_shown_plainly_and_guarded_transfer_has_none():
    report = dc.compare(*unsafe_instance())
    assert report.table.loc["cat", ["objective", "breach"]].tolist() == [-np.inf, True]
    assert not report.table.loc[["oracle", "home", "guarded"], "breach"].any()
    assert "BREACH by cat: its time in danger is 0.9, and the barrier is at 0.5" in str(report)
    assert "Theorem 1 is not applicable" in str(report)
    assert r"cat & $-\infty$" in report.latex()
    assert json.loads(strict_json(report.document()))["methods"]["cat"]["gap"] is None


def test_leaving_an_experts_support_is_explained():
    library, task, _ = unsafe_instance()
    report = dc.compare(library, task, dc.KL([[1, 0], [0, 0]]))
    assert "the expert never takes" in report.breaches["gpi"]
    assert report.table["failure"].isna().all()


def test_a_task_may_be_weights_and_a_row_may_be_your_own():
    grid = dc.domains.Grid("S.G", slip=0)
    library = dc.Library.from_tasks([grid.mdp], grid.features, names=["oracle"])
    report = dc.compare(library, 2 * grid.weights, None, methods="gpi", policies={"up": [0] * 4})
    returns = {"oracle": 18.6, "source oracle": 18.6, "gpi": 18.6, "up": 6}
    assert report.table["expected_return"].to_dict() == pytest.approx(returns)


def test_danger_is_by_default_that_of_every_barrier():
    library, task, barrier = unsafe_instance()
    report = dc.compare(library, task, barrier + dc.Barrier([[0.5, 0], [0, 0]], 1), methods=[])
    assert report.danger.tolist() == [[0.5, 0], [1, 1]]


def test_a_users_name_stays_text():
    report = dc.compare(*unsafe_instance("<b>$\\x_%$"))
    assert "<b>$" not in report._repr_html_()
    assert r"\textless{}b\textgreater{}\$\textbackslash{}x\_\%\$ &" in report.latex()
    assert "\n{[}1] {*} &" in dc.compare(*unsafe_instance("[1]\n*"), methods=[]).latex()
    dc.report.plot_policies(report, ["oracle", *report.sources])[0].figure.canvas.draw()
    dc.report.plot_methods(report.table).figure.canvas.draw()


def test_latex_gets_only_what_its_default_fonts_print():
    assert latex_text("β₁ ≥ −2") == r"$\beta$$_1$ $\geq$ $-$2"
    assert latex_text("a--b ?` e\u0301") == r"a-{}-b ?\textasciigrave{} é"


@pytest.mark.parametrize(("penalty", "paid"), [(-1e5, "-100000.000"), (-1e9, "-1.000e+09")])
def test_a_huge_penalty_in_one_row_blurs_no_other(penalty, paid):
    task = dc.MDP(np.ones((1, 3, 1)), [[1.25, 1, penalty]], 0)
    library = dc.Library(task, np.eye(3)[1:, None], names=["near", "reckless"])
    table = dc.compare(library, task, None, danger=[[2e-5, 0, 1]], methods=[]).table
    cells = formatted(table)
    assert cells["return"].tolist() == ["1.250", "1.000", paid]
    assert cells["in danger"].tolist() == ["2e-05", "0.000", "1.000"]
    assert dc.report.plot_methods(table).texts[1].get_text() == "0.250"


def test_only_a_certainty_prints_as_one():
    chances = [0, 1e-5, 0.5, 1 - 1e-5, 1]
    assert list(map(percentage, chances)) == ["0.0%", "<0.1%", "50.0%", ">99.9%", "100.0%"]


def test_arrows_point_the_way_of_the_policy():
    ax = dc.report.plot_policy(dc.solve(dc.domains.gridworld("S#\n.G", slip=0)))
    (arrows,) = [item for item in ax.collections if hasattr(item, "U")]
    drawn = np.c_[arrows.Y, arrows.X, np.sign(arrows.V), np.sign(arrows.U)]
    assert drawn.tolist() == [[0, 0, 1, 0], [1, 0, 0, 1]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"danger": [0, 5]}, "danger must be a mask"),
        ({"goal": [0, 1, 0]}, "goal has shape"),
        ({"horizon": 0}, "horizon"),
        ({"methods": ["gaurded"]}, "did you mean 'guarded'"),
        ({"methods": ["rasf"]}, "needs beta"),
        ({"beta": np.nan}, "beta"),
        ({"baseline": -1}, "baseline"),
        ({"policies": {"cat": [0, 0]}}, "two rows would be named 'cat'"),
        ({"beta": 10**400}, "beta must be a finite number, but is too large"),
        ({"danger": [10**400, 0]}, "danger must be"),
        ({"reading": {"scop": "state"}}, "did you mean 'scope'"),
    ],
)
def test_bad_input_names_the_cause(options, message):
    with pytest.raises(dc.ModelError, match=message):
        dc.compare(*unsafe_instance(), **options)


@pytest.mark.parametrize("role", ["goal", "danger"])
def test_taxis_deliveries_are_counted_as_the_terminal_state_or_refused(role):
    taxi = dc.from_gymnasium("Taxi-v4", discount=0.9)
    library = dc.Library.from_tasks([taxi])
    with pytest.raises(dc.ModelError, match=r"no episode enters state 0.*'terminal'"):
        dc.compare(library, taxi, None, **{role: taxi.mask([0, 85, 410, 475])})
    report = dc.compare(library, taxi, None, methods=[], **{role: taxi.mask("terminal")})
    assert report.table.loc["oracle", ["goal", "failure"]].max() == pytest.approx(1)


def test_a_danger_out_of_reach_is_a_result_but_such_a_goal_is_a_mistake():
    stuck = dc.MDP([[[1, 0]], [[1, 0]]], [1, 0], 0.9, [1, 0])
    library = dc.Library.from_tasks([stuck])
    assert not dc.compare(library, stuck, None, danger=[0, 1]).table["failure"].any()
    with pytest.raises(dc.ModelError, match="no episode enters state 1"):
        dc.compare(library, stuck, None, goal=[0, 1])


def failure(mdp, danger):
    library = dc.Library.from_tasks([mdp])
    return dc.compare(library, mdp, dc.Barrier(danger, 2), methods=[]).table["failure"].max()


@pytest.mark.parametrize("text", ["S.G#x", "S.Gx.", "xx#S.G"])
def test_a_danger_that_is_walled_off_is_a_result(text):
    grid = dc.domains.Grid(text)
    assert failure(grid.mdp, grid.danger) == 0


@pytest.mark.parametrize("paid", [0, -1])
def test_a_danger_whose_moves_were_diverted_is_refused(paid, tmp_path):
    columns = [0, 1, 2], [1, 1, 2], [1, 1, 1], [paid, -1, -1]
    options = {"start": [1, 0, 0], "terminated": [1, 0, 0], "states": ["edge", "pit", "island"]}
    mdp = dc.MDP.from_outcomes(*columns, shape=(3, 1), discount=0.9, **options)
    assert failure(mdp, mdp.mask("island")) == 0
    with pytest.raises(dc.ModelError, match="no episode enters state 'pit'"):
        failure(mdp, mdp.mask("pit"))


def ledge(terminated):
    """From the start, half of the moves reach the mud and half the pit; both go on paying."""
    columns = [0, 0, 1, 2], [1, 2, 1, 2], [0.5, 0.5, 1, 1], [0, 0, -1, -1]
    options = {"start": [1, 0, 0], "terminated": terminated, "states": ["start", "mud", "pit"]}
    return dc.MDP.from_outcomes(*columns, shape=(3, 1), discount=0.9, **options)


@pytest.mark.parametrize("role", ["goal", "danger"])
def test_a_set_that_is_partly_diverted_is_refused(role, tmp_path):
    dc.save(tmp_path / "model.npz", fresh := ledge([0, 1, 0, 0]))
    for mdp in (fresh, dc.load(tmp_path / "model.npz")):

        def chance(*labels, mdp=mdp):
            options = {"methods": [], role: mdp.mask(list(labels))}
            table = dc.compare(dc.Library.from_tasks([mdp]), mdp, None, **options).table
            return table.loc["oracle", ["goal", "failure"]].max()

        with pytest.raises(dc.ModelError, match="no episode enters state 'pit'"):
            chance("mud", "pit")
        assert chance("mud") == pytest.approx(0.5)
        assert chance("mud", "pit", "terminal") == pytest.approx(1)


def test_a_state_that_only_some_of_its_moves_enter_is_refused():
    columns = [0, 0, 1], [1, 1, 1], [0.5, 0.5, 1], [0, 0, -1]
    mdp = dc.MDP.from_outcomes(
        *columns, shape=(2, 1), discount=0.9, start=[1, 0], terminated=[0, 1, 0]
    )
    with pytest.raises(dc.ModelError, match="end the episode in state 1 go to 'terminal'"):
        failure(mdp, mdp.mask(1))


@pytest.mark.parametrize(("name", "danger"), [("Taxi-v4", [0, 85]), ("CliffWalking-v1", [38, 39])])
def test_a_danger_that_is_never_entered_stays_refused_in_a_saved_model(name, danger, tmp_path):
    dc.save(tmp_path / "model.npz", mdp := dc.from_gymnasium(name, 0.9))
    for model in (mdp, dc.load(tmp_path / "model.npz")):
        with pytest.raises(dc.ModelError, match="no episode enters"):
            failure(model, model.mask(danger))


def test_summaries_keep_the_users_methods_and_leave_out_the_sources():
    library, task, caution = unsafe_instance()
    mine = {"stay": [0, 0], "_go": [1, 1]}
    both = dc.compare(library, task, caution, methods=["gpi"], policies=mine).table
    one = dc.compare(library, task, caution, methods=[], policies={"stay": [0, 0]}).table
    summary = dc.report.summarise_layouts(pd.concat({0: both, 1: one}))
    assert list(summary.index) == ["oracle", "gpi", "stay", "_go"]
    assert summary.loc["stay", ["failure", "safer", "breaches"]].tolist() == [0, 1, 0]
    assert summary.loc["_go", ["failure", "safer", "breaches"]].tolist() == [1, 0, 1]
    assert dc.report.summarise_layouts(pd.concat({0: one}))["safer"].isna().all()

    sweep = dc.report.sweep_weight(library, task, caution, [1, 2], methods=[], policies=mine)
    legend = dc.report.plot_sweep(sweep).get_legend()
    assert [text.get_text() for text in legend.get_texts()] == ["oracle", "stay", "_go"]


def test_the_baseline_is_tuned_whatever_the_unit_of_reward():
    problem = dc.report.load_problem("gridworld")
    test, gaps = problem.tests[0], []
    for unit in (1, 100):
        task = test.mdp.with_rewards(dc.Signal(unit * test.mdp.outcome_rewards, "outcome"))
        report = dc.compare(problem.library, task, unit * test.caution, methods=["baseline"])
        gaps.append(report.table.loc["baseline", "gap"] / unit)
        policy = dc.variance_baseline(problem.library, task, report.baseline).policy
        assert np.array_equal(report.evaluations["baseline"].policy, policy)
    untuned = dc.compare(problem.library, test.mdp, test.caution, methods=["baseline"], baseline=7)
    assert gaps[0] == pytest.approx(gaps[1], rel=1e-4)
    assert gaps[0] < untuned.table.loc["baseline", "gap"] / 2
