import json

import pytest
from histories import cvar, every_policy, played

import dualcat as dc
from dualcat.cli import main
from dualcat.io.problems.document import find_problem


def two_bets(prize=4):
    """Twice, take 1 or toss a coin for 0 or the prize."""
    pairs, successors = [0, 1, 1, 2, 3, 3, 4, 5], [1, 1, 1, 2, 2, 2, 2, 2]
    columns = pairs, successors, [1, 0.5, 0.5] * 2 + [1, 1], [1, 0, prize] * 2 + [0, 0]
    return dc.MDP.from_outcomes(*columns, shape=(3, 2), discount=0.9, start=[1, 0, 0])


def arguments(seed):
    policies = {"safe": [0, 0, 0], "bold": [1, 1, 0]}
    return {"library": None, "task": two_bets(4 + seed), "caution": None, "policies": policies}


def test_every_row_gets_its_cvar_and_the_oracle_a_row():
    given = arguments(0) | {"caution": dc.Variance(), "danger": [0, 1, 0]}
    found, mdp = dc.compare(**given, cvar=0.7), given["task"]
    best = max(cvar(*each, 0.7) for each in every_policy(mdp, 2))
    expected = {"safe": 1.9, "bold": (0.25 * 3.6 + 0.2 * 4) / 0.7, "cvar_oracle": best}
    assert found.table.cvar[list(expected)].to_dict() == pytest.approx(expected)
    assert found.table.cvar_gap["safe"] == pytest.approx(best - 1.9)
    chances, returns = played(mdp, found.cvar_oracle.policy, 2)
    row = found.table.loc["cvar_oracle"]
    assert row.expected_return == pytest.approx(chances @ returns)
    assert row.objective == pytest.approx(
        dc.evaluate(mdp, found.cvar_oracle, dc.Variance()).objective
    )
    assert "worst 70%" in " ".join(found.text().split())
    assert "CVaR gap" in found.latex()


def test_the_oracle_can_be_left_out_and_the_level_is_checked():
    table = dc.compare(**arguments(0), cvar=0.25, cvar_oracle=False).table
    assert table.cvar.to_dict() == pytest.approx({"oracle": 0, "safe": 1.9, "bold": 0}, abs=1e-9)
    with pytest.raises(dc.ModelError, match="level"):
        dc.compare(**arguments(0), cvar=10)


def test_a_study_knows_that_more_cvar_is_better():
    study = dc.study(arguments, 3, cvar=0.25)
    assert study.paired("safe", "cvar").loc["bold", "wins"] == 3
    assert study.summary("cvar_gap").loc["bold", "mean"] == pytest.approx(1.9)
    assert "CVaR" in study.text()


def test_the_command_takes_a_level(capsys):
    assert main(["compare", "rasf_traps", "--cvar", "0.5", "--json"]) == 0
    task = json.loads(capsys.readouterr().out)["tasks"][0]
    assert max(row["cvar"] for row in task["methods"].values()) <= task["cvar"]["upper"]
    assert task["methods"]["cvar_oracle"]["cvar_gap"] < 0.05


@pytest.mark.parametrize(("flags", "level"), [([], 1), (["--cvar", "0.5"], 0.5)])
def test_a_problem_file_sets_the_level_unless_the_command_does(flags, level, tmp_path, capsys):
    text = find_problem("deterministic").read_text()
    text = text.replace("[compare]", "[compare]\ncvar = 1\ncvar_oracle = false")
    (path := tmp_path / "own.toml").write_text(text)
    assert main(["compare", str(path), "--json", *flags]) == 0
    task = json.loads(capsys.readouterr().out)["tasks"][0]
    assert task["cvar"]["level"] == level
    assert "cvar_oracle" not in task["methods"]
    for row in task["methods"].values():
        assert row["cvar"] <= row["expected_return"] + 1e-9
