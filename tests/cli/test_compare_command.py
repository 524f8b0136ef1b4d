import json

import pandas as pd
import pytest

import dualcat as dc
from dualcat.cli import main

RISKY = """
[model]
transitions = [[[1, 0], [0, 1]], [[0, 1], [0, 1]]]
discount = 0.9
start = 0
danger = [1]
[caution]
kind = "barrier"
[[source]]
name = "=1+1"
rewards = [1, 0]
[[test]]
name = "../away"
rewards = [0, 1]
"""


def test_on_the_gridworld_cat_avoids_the_block_that_gpi_crosses(capsys):
    assert main(["compare", "gridworld", "--json"]) == 0
    (task,) = json.loads(capsys.readouterr().out)["tasks"]
    assert task["methods"]["cat"]["failure"] == pytest.approx(0.08, abs=0.005)
    assert task["methods"]["gpi"]["failure"] == pytest.approx(0.99, abs=0.005)
    assert task["theorem1"]["verdict"] == "holds"
    assert task["theorem1"]["gap"] == pytest.approx(0.69, abs=0.005)
    assert task["theorem1"]["bound"] == pytest.approx(68, abs=0.5)


def test_the_report_draws_the_routes(capsys):
    main(["compare", "gridworld"])
    report = capsys.readouterr().out
    assert "S > > X X > > . G" in report
    assert max(map(len, report.splitlines())) <= 100


def test_on_frozenlake_the_barrier_changes_the_oracle():
    report = dc.report.compare_problem("frozenlake")
    test, (found,) = report.problem.tests[0], report.comparisons.values()
    neutral = dc.reach_probability(test.mdp, dc.solve(test.mdp).policy, test.danger, 200)
    assert found.table.loc["oracle", "failure"] < neutral / 2


def test_out_writes_tables_and_figures(tmp_path, capsys):
    (tmp_path / "risky.toml").write_text(RISKY)
    assert main(["compare", str(tmp_path / "risky.toml"), "--out", str(tmp_path / "out")]) == 0
    written = {path.name: path for path in (tmp_path / "out").iterdir()}
    assert written["comparison.txt"].read_text("utf-8") == capsys.readouterr().out
    table = pd.read_csv(written["comparison.csv"], index_col="method")
    assert table.loc["'=1+1'", "expected_return"] == 0
    assert table.loc["gpi", ["expected_return", "breach"]].tolist() == [pytest.approx(9), True]
    assert "theorem1" in set(pd.read_csv(written["bounds.csv"])["claim"])
    assert r"\bottomrule" in written["comparison.tex"].read_text()
    for name in ("methods", "policies", "bounds"):
        assert written[f"{name}.png"].read_bytes().startswith(b"\x89PNG")


def test_the_list_names_the_shipped_problems(capsys):
    assert main(["compare", "--list"]) == 0
    assert "\ngridworld " in capsys.readouterr().out


@pytest.mark.parametrize(
    ("text", "arguments", "message"),
    [
        ("", ["gridwrld"], "did you mean 'gridworld'"),
        ("", ["gridworld", "--out", "p.toml/out"], "--out needs a directory"),
        (RISKY + "[check]\nscop = 1", ["p.toml"], "did you mean 'scope'"),
        (RISKY + "[compare]\nhorizon = 0", ["p.toml"], "horizon must be"),
        (RISKY.replace("start = 0", "start = 1"), ["p.toml"], "test '../away'"),
    ],
)
def test_bad_input_is_one_line_and_status_2(
    tmp_path, monkeypatch, capsys, text, arguments, message
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "p.toml").write_text(text)
    assert main(["compare", *arguments]) == 2
    out, error = capsys.readouterr()
    assert (out, error.count("\n")) == ("", 1)
    assert message in error


def test_a_route_is_marked_only_where_it_takes_a_dangerous_pair(tmp_path):
    pairs = '{ pairs = [[[0, 1], "left"], [[0, 2], "right"]] }'
    text = f'[model]\ngrid = "S...G"\ndiscount = 0.9\nslip = 0\ndanger = {pairs}\n[[source]]'
    (tmp_path / "p.toml").write_text(text)
    assert "S > X > G" in dc.report.compare_problem(tmp_path / "p.toml").text()
