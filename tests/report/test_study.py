import json
import math
import pickle
import random
import shutil
import subprocess
import warnings

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import stats

import dualcat as dc
from dualcat.cli import main

# A module's functions would be sent by a name that the workers cannot import.
FAMILY = """
import numpy as np
import dualcat as dc

def prize(seed):
    return 1 + np.random.default_rng(seed).random()

def draw(seed):
    # One state. The first action pays the prize and is dangerous, and the second pays nothing.
    task = dc.MDP(np.ones((1, 2, 1)), [[prize(seed), 0]], 0.5)
    return {"library": None, "task": task, "caution": 0.1 * dc.Barrier([[1, 0]], 0.5)}

def taking(share):
    return lambda library, task, caution: [[share, 1 - share]]

def reckless(library, task, caution):
    return taking(1 if task.rewards[0, 0] > 1.3 else 0.4)(library, task, caution)

def dice(library, task, caution):
    return taking(0.4 * np.random.random())(library, task, caution)

def fussy(library, task, caution):
    return [1] if task.rewards[0, 0] != prize(2) else 1 / 0
"""
exec(FAMILY, OWN := {"__name__": "own"})
draw, prize, taking = OWN["draw"], OWN["prize"], OWN["taking"]
METHODS = {"low": taking(0.1), "mid": taking(0.2), "dice": OWN["dice"], "reckless": OWN["reckless"]}
PRIZES = np.array([prize(seed) for seed in range(12)])


@pytest.fixture(scope="module")
def found():
    return dc.study(draw, 12, transfers=METHODS)


def same(first, second):
    tables = (each.results.drop(columns="seconds") for each in (first, second))
    pd.testing.assert_frame_equal(*tables, check_exact=True)
    return True


def test_means_and_intervals_are_students(found):
    row = found.summary("expected_return").loc["mid"]
    expected = stats.ttest_1samp(0.4 * PRIZES, 0).confidence_interval()
    assert row.tolist() == pytest.approx([0.4 * PRIZES.mean(), *expected, 12, 0])
    assert found.results.index.names == ["seed", "method"]
    assert found.summary("goal")["n"].eq(0).all()


def test_paired_tests_are_scipys_with_holms_correction(found):
    returns = found.results["expected_return"].unstack()
    tests = {name: stats.ttest_rel(returns["mid"], returns[name]) for name in ("low", "dice")}
    table = found.paired("mid", "expected_return", ["low", "dice"])
    assert table["p_value"].tolist() == pytest.approx(
        [2 * tests["low"].pvalue, tests["dice"].pvalue], abs=0
    )
    expected = [0.2 * PRIZES.mean(), *tests["low"].confidence_interval()]
    assert table.loc["low", ["difference", "low", "high"]].tolist() == pytest.approx(expected)
    assert table.loc["low", ["wins", "losses"]].tolist() == [12, 0]
    assert found.paired("mid", "time_in_danger").loc["low", ["wins", "losses"]].tolist() == [0, 12]


def test_equal_methods_tie_and_a_constant_lead_gets_the_sign_test():
    own = {"a": taking(0.1), "b": taking(0.1), "c": taking(0.2)}
    table = dc.study(draw, 5, transfers=own).paired("a", "time_in_danger", ["b", "c"])
    assert table["p_value"].tolist() == pytest.approx([1, 2 * 2 * 0.5**5])


def test_a_breach_is_never_averaged_away(found):
    breaches = int((PRIZES > 1.3).sum())
    assert 6 < breaches < 12
    assert found.summary().loc["reckless"].tolist() == [math.inf] * 3 + [12, breaches]
    versus = found.paired("reckless", "gap", ["low"]).loc["low"]
    assert versus[["difference", "losses"]].tolist() == [math.inf, breaches]
    assert versus["p_value"] == pytest.approx(stats.binomtest(breaches, 12).pvalue)
    assert found.paired("reckless", "expected_return").loc["low", "losses"] == breaches
    # It has the highest return of all, and yet nothing of it is in bold.
    assert found.summary("expected_return")["mean"].idxmax() == "reckless"
    rows = {line.split(" & ")[0]: line for line in found.latex(["expected_return"]).splitlines()}
    assert "mathbf" not in rows["reckless"] + rows["oracle"] + rows["low"]
    assert f"{breaches} of 12" in rows["reckless"]
    assert (
        r"$\mathbf{"
        in found.latex(["expected_return"], ["low", "mid", "reckless"]).split("mid &")[1]
    )
    labels = found.plot(figure=Figure()).axes[0].get_yticklabels()
    assert labels[-1].get_text() == f"reckless\n{breaches} of 12 breach"


def test_a_breach_with_a_finite_gap_counts_as_infinite_too(found):
    # That is how a broken constraint shows: the row may even be ahead of the oracle.
    rows = found.results.replace({"gap": {math.inf: -1.0}})
    study = dc.report.Study(rows.assign(fuel=found.results["expected_return"]))
    assert study.summary().loc["reckless", "mean"] == math.inf
    assert study.paired("low").loc["reckless", "difference"] == -math.inf
    assert dc.report.summarise_layouts(rows).loc["reckless", "gap"] == math.inf
    assert study.summary("fuel").equals(found.summary("expected_return"))


def test_the_table_shows_the_mean_and_half_the_interval(found):
    margin = stats.t.ppf(0.975, 11) * stats.sem(0.4 * PRIZES)
    figures = f"{0.4 * PRIZES.mean():.3f} \\pm {margin:.3f}"
    assert rf"mid & $\mathbf{{{figures}}}$" in found.latex("expected_return", ["low", "mid"])


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_latex_compiles_whatever_the_names(tmp_path):
    own = {"a_b & 50% $x^2$": taking(1e-9), "[β]*": taking(1), "*1": taking(2e-9)}
    table = dc.study(draw, 3, transfers=own).latex(["gap", "expected_return", "seconds"], own, "#1")
    preamble = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    (tmp_path / "t.tex").write_text(preamble + table + r"\end{document}", encoding="utf-8")
    done = subprocess.run(
        ["pdflatex", "-halt-on-error", "t.tex"], cwd=tmp_path, capture_output=True
    )
    assert done.returncode == 0, done.stdout[-500:]


def test_one_seed_has_a_mean_and_no_interval():
    one = dc.study(draw, [7], transfers=METHODS)
    assert np.isnan(one.summary().loc["low", "low"])
    assert one.paired("low")["p_value"].isna().all()
    assert "±" not in one.text().split("\n\n")[0]


def test_results_depend_on_neither_the_workers_nor_the_order(found):
    before = random.getstate()
    assert same(dc.study(draw, 12, jobs=2, transfers=METHODS), pickle.loads(pickle.dumps(found)))
    backwards = dc.study(draw, [5, 3], transfers=METHODS)
    assert backwards.seeds == [5, 3]
    assert backwards.results.loc[3, "gap"].equals(found.results.loc[3, "gap"])
    assert random.getstate() == before


def test_a_cluster_gives_the_results_of_one_process(found):
    from distributed import LocalCluster

    local = {"protocol": "tcp://", "host": "127.0.0.1", "dashboard_address": None}
    quiet = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(
        n_workers=1, threads_per_worker=1, processes=False, scheduler_kwargs=quiet, **local
    ) as cluster:
        assert same(
            dc.study(draw, 12, scheduler=cluster.scheduler_address, transfers=METHODS), found
        )


@pytest.mark.parametrize("jobs", [1, 2])
def test_a_failing_method_is_named_with_its_seed_and_the_rest_are_kept(tmp_path, jobs):
    with pytest.raises(dc.MethodError, match="seed 2: method 'ours' raised ZeroDiv") as caught:
        dc.study(draw, 4, jobs, out=tmp_path, transfers={"ours": OWN["fussy"]})
    assert caught.value.study.seeds == [0, 1, 3]
    assert "in fussy" in caught.value.__notes__[0]
    assert {path.stem for path in tmp_path.glob("seeds/*/*.json")} == {"0", "1", "3"}


@pytest.fixture
def compared(monkeypatch):
    """The prizes of the tasks that are compared."""
    calls = []

    def counting(**arguments):
        calls.append(arguments["task"].rewards[0, 0])
        return dc.compare(**arguments)

    monkeypatch.setattr("dualcat.report.studies.running.compare", counting)
    monkeypatch.setattr(dc.report.Study, "write", lambda *_: None)
    return calls


def test_a_study_resumes_and_repairs_a_damaged_seed(found, tmp_path, compared):
    dc.study(draw, 9, out=tmp_path, transfers=METHODS)
    next(tmp_path.glob("seeds/*/4.json")).write_text("{")
    compared.clear()
    assert same(dc.study(draw, 12, out=tmp_path, transfers=METHODS), found)
    assert compared == PRIZES[[4, 9, 10, 11]].tolist()


def test_an_edited_method_is_run_again_and_overwrites_no_seed(tmp_path, compared):
    dc.study(draw, 2, out=tmp_path, transfers={"ours": taking(0.1)})
    with pytest.warns(UserWarning, match="every seed is run again"):
        edited = dc.study(draw, 2, out=tmp_path, transfers={"ours": taking(0.2)})
    assert edited.summary("time_in_danger").loc["ours", "mean"] == pytest.approx(0.2)
    dc.study(draw, 2, out=tmp_path, transfers={"ours": taking(0.1)})
    assert len(compared) == 4


WITH_STATE = """
import gymnasium
import dualcat as dc

lake = dc.from_gymnasium(gymnasium.make("FrozenLake-v1"), 0.9)
library = dc.Library.from_tasks([lake])

class Agent:
    def __init__(self, path):
        self.path = path

    def __call__(self, library, task, caution):
        return lambda state: int(self.path.read_text()) + 0

def draw(seed):
    task = lake.with_rewards(lake.rewards * (1 + seed))
    return {"library": library, "task": task, "caution": dc.Barrier(lake.mask([5]), 0.5)}
"""


def test_a_study_with_shared_models_classes_and_files_resumes_until_they_change(tmp_path, compared):
    def run(names):
        own = {"ours": names["Agent"](tmp_path / "action")}
        return dc.study(names["draw"], 3, out=tmp_path, transfers=own)

    (tmp_path / "action").write_text("1")
    exec(WITH_STATE, names := {"__name__": "own"})
    with warnings.catch_warnings(action="error"):
        assert same(run(names), run(names))
    assert len(compared) == 3 + 1
    (tmp_path / "action").write_text("2")
    with pytest.raises(dc.ModelError, match="seed 0 no longer gives the numbers"):
        run(names)
    exec(WITH_STATE.replace("+ 0", "- 1"), names := {"__name__": "own"})
    with pytest.warns(UserWarning, match="run again"):
        run(names)


def test_the_files_hold_the_results(tmp_path):
    found = dc.study(draw, 2, out=tmp_path, transfers=METHODS)
    assert pd.read_csv(tmp_path / "results.csv")["gap"].tolist() == pytest.approx(
        found.results["gap"].tolist()
    )
    assert (tmp_path / "study.tex").read_text("utf-8") == found.latex()
    assert (tmp_path / "study.png").stat().st_size > 5000


def test_a_seeds_own_policies_join_the_shared_ones():
    def with_own(seed):
        return draw(seed) | {"policies": {"some": [1]} if seed else {}}

    counts = dc.study(with_own, 3, policies={"all": [1]}).summary()["n"]
    assert counts.to_dict() == {"oracle": 3, "all": 3, "some": 2}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"draw": None}, "draw must be a function"),
        ({"draw": lambda seed: 1 / 0}, "seed 0: draw raised ZeroDiv.*1 more seed.s. failed: 1"),
        ({"draw": lambda seed: (1, 2, 3)}, "must return a dict"),
        ({"draw": lambda seed: {"library": None}}, "no 'task'"),
        ({"draw": lambda seed: draw(seed) | {"gaol": 1}}, "goal"),
        ({"transfer": {}}, "transfers"),
        ({"caution": None}, "given both"),
        ({"seeds": [1, 1]}, "repeats"),
        ({"seeds": 0}, "seeds"),
        ({"seeds": 10**9}, "at most"),
    ],
)
def test_bad_input_is_refused(options, message):
    with pytest.raises(dc.ModelError, match=message):
        dc.study(**{"draw": draw, "seeds": 2} | options)


DEFINITIONS = """
import dualcat as dc
from dualcat import cat

def exact(library, task, caution):
    return dc.solve(task, caution)

def _helper(a, b, c): ...
def other_helper(x): ...

false = dc.Claim("false", lambda x: 2, lambda x: 1)
"""


def test_the_command_runs_the_users_methods_and_claims(tmp_path, capsys):
    def run(text):
        (tmp_path / "mine.py").write_text(text)
        status = main(["compare", "gridworld", "--json", "--define", str(tmp_path / "mine.py")])
        return status, capsys.readouterr()

    (task,) = json.loads(run(DEFINITIONS)[1].out)["tasks"]
    assert list(task["methods"])[-2:] == ["guarded", "exact"]
    assert (task["methods"]["exact"]["gap"], task["bounds"]["false"]["verdict"]) == (0, "violated")
    (task,) = json.loads(run(DEFINITIONS + "transfers = {'my cat': cat}")[1].out)["tasks"]
    assert list(task["methods"])[-2:] == ["guarded", "my cat"]
    for text, message in (("x = 1", "neither"), ("def f(a, b, c): ...", "method 'f' returned no")):
        status, printed = run(text)
        assert status == 2
        assert message in printed.err


def test_a_study_takes_constraints_and_controllers(tmp_path):
    def plain(seed):
        return draw(seed) | {"caution": None}

    # Half of the episodes may take the dangerous action, which needs a mixture.
    limit = dc.Chance([[1, 0]], 0.5)
    own = {
        "mixed": lambda library, task, caution: dc.solve(task, caution, [limit]),
        "greedy": taking(1),
    }
    study = dc.study(plain, 3, out=tmp_path, transfers=own, constraints=[limit])
    assert study.summary("expected_return").loc["mixed", "mean"] == pytest.approx(PRIZES[:3].mean())
    assert study.summary().loc["greedy", ["mean", "breaches"]].tolist() == [math.inf, 3]
    with warnings.catch_warnings(action="error"):
        assert same(dc.study(plain, 3, out=tmp_path, transfers=own, constraints=[limit]), study)


def test_the_command_keeps_what_a_method_prints_out_of_its_json(tmp_path, capsys):
    talking = "print('loaded')\ndef ours(library, task, caution):\n    print('fitting')\n"
    (tmp_path / "mine.py").write_text(talking + "    return library.policies[0]")
    main(["compare", "gridworld", "--json", "--define", str(tmp_path / "mine.py")])
    printed = capsys.readouterr()
    assert "ours" in json.loads(printed.out)["tasks"][0]["methods"]
    assert "fitting" in printed.err


def test_any_error_on_one_seed_keeps_the_others():
    def family(seed):
        return draw(seed) | {"constraints": lambda mdp: [dc.Budget([[1, 0]], 1 / seed)]}

    with pytest.raises(dc.ModelError, match=r"seed 0: .*ZeroDivisionError") as caught:
        dc.study(family, 3)
    assert caught.value.study.seeds == [1, 2]


def test_claims_are_refused_and_not_left_unchecked():
    with pytest.raises(dc.ModelError, match=r"sweep\(draw"):
        dc.study(draw, 2, claims=[dc.Claim("false", lambda x: 2, lambda x: 1)])


def test_a_constraint_in_small_units_is_no_tie():
    def family(seed):
        return draw(seed) | {"constraints": [dc.Budget([[1e-7 * prize(seed), 0]], 1e-6)]}

    study = dc.study(family, 12, transfers={"low": taking(0.1), "mid": taking(0.2)})
    row = study.paired("low", study.results.columns[-1], ["mid"]).loc["mid"]
    assert row["wins"] == 12
    assert row["p_value"] == pytest.approx(stats.ttest_1samp(PRIZES, 0).pvalue, 1e-6, abs=0)


def test_rounding_error_does_not_decide_the_best_gap():
    own = {"exact": taking(1), "rounded": taking(1 - 1e-13)}
    study = dc.study(lambda seed: draw(seed) | {"caution": None}, 3, transfers=own)
    assert study.latex("gap").count(r"\mathbf") == 2


def test_small_chances_fill_their_panel():
    study = dc.study(draw, 2, horizon=1, transfers={"ours": taking(0.002)})
    (panel,) = study.plot("failure", ["ours"], figure=Figure()).axes
    assert 0.002 < panel.get_xlim()[1] < 0.003


FROM_FILES = """
import numpy as np
import dualcat as dc

def draw(seed):
    task = dc.MDP(np.ones((1, 1, 1)), [float(np.loadtxt(folder / f"{seed}.txt"))], 0.5)
    return {"library": None, "task": task, "caution": None}
"""


def test_a_seed_whose_own_file_has_changed_is_run_again(tmp_path):
    exec(FROM_FILES, names := {"__name__": "own", "folder": tmp_path})
    for paid in ([1, 2, 3], [1, 2, 7]):
        for seed, reward in enumerate(paid):
            (tmp_path / f"{seed}.txt").write_text(str(reward))
        found = dc.study(names["draw"], 3, out=tmp_path / "study")
        assert found.results["expected_return"].tolist() == pytest.approx(2 * np.array(paid))


def test_the_interval_of_a_chance_stops_at_zero_and_one(tmp_path):
    def family(seed):
        # The bold action is dangerous, and the goal too. One seed in four takes it.
        task = dc.MDP(np.ones((1, 2, 1)), [[1, 0]], 0.5)
        bold = [[1, 0]]
        rules = {"rare": [int(seed > 0)], "usual": [int(seed == 0)]}
        limits = [dc.Chance(bold, 1, name="risk")]
        given = {"danger": bold, "goal": bold, "policies": rules, "constraints": limits}
        return {"library": None, "task": task, "caution": None, **given}

    margin = stats.t.ppf(0.975, 3) * 0.25
    for _ in ("computed", "resumed"):
        study = dc.study(family, 4, out=tmp_path)
        for column in ("failure", "goal", "time_in_danger", "risk <= 1"):
            ends = study.summary(column, ["rare", "usual"])[["low", "high"]].to_numpy()
            np.testing.assert_allclose(ends, [[0, 1], [0, 1]])
    assert study.summary("expected_return").loc["rare", "low"] == pytest.approx(0.5 - 2 * margin)
    difference = study.paired("rare", "failure").loc["usual", ["difference", "low", "high"]]
    assert difference.tolist() == pytest.approx([-0.5, -1, 1])
    assert "25 [0, 100]" in study.text("failure")
    assert r"25\ [0, 100]" in study.latex("failure")
