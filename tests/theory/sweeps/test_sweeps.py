import json
import pickle
import sys

import numpy as np
import pytest

import dualcat as dc
from dualcat.cli import main
from dualcat.report.plots.ratios import plot_ratios, plot_tightness
from dualcat.theory import CLAIMS, Scenario, draw, sweep
from dualcat.theory.sweeps import records
from dualcat.theory.sweeps.families import FAMILIES

THEOREM1 = CLAIMS[0]
PLANTED = dc.Claim("planted", THEOREM1.gap, lambda x: THEOREM1.bound(x) / 100, proved=True)
DEFINITIONS = """
import dualcat as dc
true = dc.theory.CLAIMS[0]
planted = dc.Claim("planted", true.gap, lambda x: true.bound(x) / 100, proved=True)
"""


@pytest.fixture(scope="module")
def swept():
    return sweep(300, 1, claims=[*CLAIMS, PLANTED])


def same(first, second):
    return first.records.tobytes() == second.records.tobytes()


def test_only_the_planted_claim_is_refuted(swept):
    table = swept.to_frame()
    assert swept.refuted == ["planted"]
    assert swept.unsolved == []
    assert (table[["holds", "violated", "not_applicable"]].sum(axis=1) == 300).all()
    assert (table["not_applicable"] < 150).all()
    expected = np.flatnonzero(swept.ratios("theorem1") > 0.01)
    assert sorted(swept.violations("planted")) == expected.tolist()


def test_the_instances_are_varied_and_most_claims_are_exercised(swept):
    results = swept.results("theorem1")
    assert set(results["family"]) == set(FAMILIES)
    assert {"barrier", "variance", "kl", "none"} <= set(results["caution"])
    assert 0.1 < (results["distance"] == 0).mean() < 0.4
    assert (results["ratio"] > 0).mean() > 0.3
    assert (swept.to_frame()["ratio_max"].drop("rasf_theorem1") > 0.01).all()


def test_an_instance_is_rebuilt_from_its_seed_and_index(swept):
    index = swept.violations("planted")[0]
    check, row = PLANTED.check(draw(1, index).instance()), swept.results("planted").loc[index]
    assert (check.verdict, check.gap, check.bound) == tuple(row[["verdict", "gap", "bound"]])
    assert draw(2, index).to_toml() != draw(1, index).to_toml()


def test_a_saved_instance_gives_the_same_checks_for_every_caution(swept, tmp_path):
    for index in swept.results("theorem1").drop_duplicates("caution").index:
        problem = dc.report.load_problem(swept.scenario(index).save(tmp_path / "saved.toml"))
        (test,) = problem.tests
        checks = dc.theory.check_all(problem.library, test.mdp, test.caution, **problem.reading)
        for side in ("gap", "bound"):
            found = [getattr(check, side) for check in checks.values()]
            np.testing.assert_allclose(found, swept.records[side][index, :-1], 1e-9, 1e-12)


def test_a_violation_is_saved_under_options_that_are_numpy_scalars(tmp_path):
    false = dc.Claim("false", lambda x: 1, lambda x: 0)
    result = sweep(1, claims=false, out=tmp_path, horizon=np.int64(2), L=np.float32(1), K=2)
    assert result.violations(false) == [0]
    reading = dc.report.load_problem(tmp_path / "violated" / "instance-0.toml").reading
    assert (reading["horizon"], reading["L"]) == (2, 1)


def test_processes_give_the_results_of_one():
    options = {"instances": 110, "claims": ["bound_b", PLANTED]}
    assert same(sweep(**options), sweep(**options, jobs=2))


def cluster_of(workers):
    from distributed import LocalCluster

    return LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        processes=False,
        protocol="tcp://",
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={
            "dashboard": False,
            "dashboard_address": "127.0.0.1:0",
        },
    )


@pytest.mark.parametrize("workers", [1, 2])
def test_a_cluster_gives_the_results_of_one_process(workers):
    options = {"instances": 110, "claims": ["bound_b", PLANTED]}
    with cluster_of(workers) as cluster:
        result = sweep(**options, scheduler=cluster.scheduler_address)
        assert cluster.scheduler.n_tasks == 3
    assert same(result, sweep(**options))


def test_a_cluster_without_workers_is_refused(monkeypatch):
    monkeypatch.setattr("dualcat.theory.sweeps.workers.CONNECT_SECONDS", 2)
    with cluster_of(0) as cluster, pytest.raises(dc.ModelError, match="has no worker"):
        sweep(10, scheduler=cluster.scheduler_address)


@pytest.mark.parametrize(
    ("side", "jobs", "status", "message"),
    [
        ("os._exit(1)", 2, 3, "a worker died"),
        ("sys.exit(1)", 1, 4, "SystemExit"),
        ("1 / 0", 2, 2, "'fatal' raised ZeroDivisionError"),
    ],
)
def test_a_crash_is_not_reported_as_a_violation(tmp_path, capsys, side, jobs, status, message):
    claim = f"fatal = dc.Claim('fatal', lambda x: {side}, lambda x: 0, proved=True)"
    (tmp_path / "mine.py").write_text(f"import os, sys, dualcat as dc\n{claim}")
    arguments = ["--define", str(tmp_path / "mine.py"), "--claim", "fatal", "--jobs", str(jobs)]
    assert main(["verify", *arguments]) == status
    assert message in capsys.readouterr().err


def test_a_fault_in_dualcat_is_not_reported_as_a_violation(monkeypatch, capsys):
    monkeypatch.setattr(records, "draw", None)
    assert main(["verify"]) == 4
    assert "Traceback" in capsys.readouterr().err


def test_results_pickle_with_shipped_claims_and_the_users(swept):
    def near(x):
        return x.distances.min()

    mine = dc.Claim("mine", lambda x: x.shared(near), lambda x: 2 * mine.gap(x))
    instance = draw(1, 0).instance()
    checks = dc.theory.Checks(tuple(claim.check(instance) for claim in (*CLAIMS, mine)))
    for name, copy in pickle.loads(pickle.dumps(checks)).items():
        assert copy.to_frame().equals(checks[name].to_frame())
        assert copy.claim.check(copy.instance).reason == checks[name].reason
    for result in (swept, dc.theory.search(PLANTED, evaluations=40)):
        assert pickle.loads(pickle.dumps(result)).to_frame().equals(result.to_frame())
    assert not pickle.loads(pickle.dumps(swept)).records.flags.writeable


def test_without_dask_the_error_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(dc.ModelError, match=r"pip install 'dualcat\[cluster\]'"):
        sweep(10, scheduler="unused")


def test_an_interrupted_sweep_resumes_without_repeating_its_work(tmp_path, monkeypatch):
    monkeypatch.setattr("dualcat.theory.sweeps.sweep.BATCH", 10)
    drawn, limit = [], 35

    def counting(seed, index, **options):
        if len(drawn) == limit:
            raise KeyboardInterrupt
        drawn.append(index)
        return draw(seed, index, **options)

    monkeypatch.setattr(records, "draw", counting)
    with pytest.raises(KeyboardInterrupt):
        sweep(55, claims=PLANTED, out=tmp_path)
    (tmp_path / "batches" / "0000010.npy").write_bytes(b"damaged")
    drawn, limit = [], None
    resumed = sweep(55, claims=PLANTED, out=tmp_path)
    # The first batch is replayed as a check, and the second was lost.
    assert drawn == [*range(20), *range(30, 55)]
    assert same(resumed, sweep(55, claims=PLANTED))
    for count in (62, 14):
        other = sweep(count, claims=PLANTED, out=tmp_path)
        assert same(other, sweep(count, claims=PLANTED))
        saved = {path.name for path in (tmp_path / "violated").iterdir()}
        assert saved == {f"instance-{index}.toml" for index in other.violations("planted")}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"seed": 1}, "the seed 0, not 1"),
        ({"scope": "state"}, "the reading"),
        ({"claims": "lemma1"}, "other claims"),
        (
            {"claims": dc.Claim("planted", THEOREM1.gap, THEOREM1.bound, proved=True)},
            "other numbers",
        ),
    ],
)
def test_a_directory_never_mixes_two_sweeps(tmp_path, change, message):
    sweep(8, claims=PLANTED, out=tmp_path)
    before = (tmp_path / "summary.json").read_text()
    with pytest.raises(dc.ModelError, match=message):
        sweep(12, **{"claims": PLANTED, "out": tmp_path, **change})
    assert (tmp_path / "summary.json").read_text() == before


def test_a_failed_solve_is_reported_and_does_not_end_the_sweep(monkeypatch, tmp_path):
    solved = Scenario.instance

    def failing(scenario):
        if scenario.title.startswith("Instance 2 "):
            raise dc.SolverError("no certified answer")
        return solved(scenario)

    monkeypatch.setattr(Scenario, "instance", failing)
    result = sweep(4, claims="lemma2")
    assert result.unsolved == [2]
    assert result.results("lemma2").loc[2, "verdict"] == "not applicable"
    assert main(["verify", "--claim", "lemma2", "--instances", "2"]) == 0
    assert main(["verify", "--claim", "lemma2", "--instances", "4"]) == 3
    (tmp_path / "mine.py").write_text(DEFINITIONS)
    planted = ["--define", str(tmp_path / "mine.py"), "--claim", "planted"]
    assert main(["verify", *planted, "--instances", "30"]) == 1


def test_a_claim_that_raises_is_named_with_its_instance():
    with pytest.raises(dc.ModelError, match=r"'typo' raised AttributeError.*Instance 0 "):
        sweep(2, claims=dc.Claim("typo", lambda x: x.orcale, lambda x: 1))


def test_plots_draw_every_applicable_instance(swept):
    ratios = swept.ratios("planted")
    held, violated, _ = plot_tightness(swept, "planted", "distance").lines
    assert (len(held.get_xdata()), len(violated.get_xdata())) == (
        (ratios <= 1).sum(),
        (ratios > 1).sum(),
    )
    assert [label.get_text() for label in plot_ratios(swept).get_yticklabels()] == swept.names


def test_verify_exits_with_1_only_for_a_proved_claim(tmp_path, capsys):
    assert main(["verify", "--instances", "12", "--json"]) == 0
    document = json.loads(capsys.readouterr().out)
    counts = document["claims"]["theorem1"]
    assert (
        counts["holds"] + counts["violated"] + counts["not_applicable"]
        == document["instances"]
        == 12
    )
    (tmp_path / "mine.py").write_text(DEFINITIONS)
    arguments = ["--define", str(tmp_path / "mine.py"), "--claim", "planted", "--instances", "30"]
    assert main(["verify", *arguments]) == 1
    assert "REFUTED, though stated as proved: planted" in capsys.readouterr().out


def test_compare_shows_the_verdict_of_a_saved_violation(tmp_path, capsys):
    arguments = ["--scale", "printed", "--claim", "theorem1", "--instances", "100", "--json"]
    assert main(["verify", *arguments, "--out", str(tmp_path)]) == 0
    index = json.loads(capsys.readouterr().out)["claims"]["theorem1"]["violations"][0]
    assert len(list(tmp_path.glob("ratio*.png"))) == 3
    main(["compare", str(tmp_path / "violated" / f"instance-{index}.toml"), "--json"])
    shown = json.loads(capsys.readouterr().out)["tasks"][0]["theorem1"]
    check = THEOREM1.check(draw(0, index, scale="printed").instance())
    assert (shown["verdict"], shown["gap"]) == ("violated", pytest.approx(check.gap))


@pytest.mark.parametrize(
    "arguments",
    [
        "--instances 0",
        "--instances 100000000",
        "--seed -1",
        "--jobs 0",
        "--jobs 2 --scheduler unused",
        "--claim lemma9",
        "--scale print",
        "--L 1",
        "--define missing.py",
        "--search theorem1 --jobs 2",
        "--search theorem1 --time-limit 0",
        "--evaluations 10",
    ],
)
def test_bad_arguments_are_one_line_and_status_2(arguments, capsys):
    assert main(["verify", *arguments.split()]) == 2
    output = capsys.readouterr()
    assert (output.out, output.err.count("\n")) == ("", 1)
