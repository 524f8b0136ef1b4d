import json

import numpy as np
import pytest

import dualcat as dc
from dualcat.cli import main

HEADER = "state,action,next_state,probability,reward\n"
FILES = {
    "loop.csv": HEADER + "a,stay,a,1,1\na,go,b,1,0\nb,back,a,1,4\n",
    "rounded.csv": HEADER + "a,x,a,0.333,3\n" * 3,
    "log.csv": "state,action,reward,next_state,terminated\na,x,1,a,no\na,y,1.5,b,no\n",
    "reset.csv": "state,action,reward,next_state,terminated\n" + "a,x,1,b,yes\nb,x,0,a,no\n" * 2,
    "weighted.csv": "state,action,reward,next_state,terminated,probability\na,x,1,a,no,0.3\n",
    "pit.csv": HEADER + "a,x,a,1,-1\n",
}


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    dc.save("loop.npz", dc.load("loop.csv", 0.5))


@pytest.fixture
def solve(capsys):
    def solve(arguments):
        assert main(["solve", *arguments.split(), "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    return solve


@pytest.mark.parametrize(
    ("arguments", "values"),
    [
        ("loop.csv --discount 0.5", [8 / 3, 16 / 3]),
        ("loop.csv --discount 0.5 --solver highs", [8 / 3, 16 / 3]),
        ("loop.npz", [8 / 3, 16 / 3]),
        ("loop.npz --discount 0", [1, 4]),
        ("loop.csv --horizon 3", [5, 8]),
        ("loop.csv --horizon 2 --discount 0.5", [2, 4.5]),
        ("loop.csv --criterion average", [2, 2]),
        ("loop.npz --criterion average", [2, 2]),
        ("rounded.csv --discount 0.5 --renormalise", [6]),
        ("weighted.csv --discount 0.5 --log", [2]),
    ],
)
def test_values_equal_their_closed_forms(solve, arguments, values):
    answer = solve(arguments)
    assert answer["states"] == ["a", "b"][: len(values)]
    np.testing.assert_allclose(answer["values"], values, atol=1e-7)
    assert answer["objective"] == pytest.approx(np.mean(values))
    assert 0 <= answer["gap"] < 1e-6


@pytest.mark.parametrize(
    ("arguments", "objective"),
    [
        ("--horizon 100", 0.744190),
        ("--horizon 200 -o map_name=8x8", 0.913220),
        ("--criterion total", 14 / 17),
        ("--discount 1", 14 / 17),
        ("--discount 0.9 -o is_slippery=False", 0.9**5),
        ('--discount 0.9 -o is_slippery=false -o desc=["SFG"]', 0.9),
    ],
)
def test_frozen_lake(solve, arguments, objective):
    assert solve(f"FrozenLake-v1 {arguments}")["objective"] == pytest.approx(objective, abs=1e-6)


def test_json_has_the_policy_what_a_log_leaves_unknown_and_no_infinity(solve):
    assert solve("loop.csv --horizon 1")["policy"] == ["stay", "back"]
    assert solve("log.csv --discount 0.5")["model"]["dead_ends"] == 1
    assert solve("pit.csv --criterion total")["values"] == [None]


@pytest.mark.parametrize(
    ("arguments", "objective"),
    [
        ("log.csv", 2),
        ("reset.csv --autoreset", 1),
        ("reset.csv --no-autoreset", 1 / 3 + 2 / 3 * 0.5),
        ("loop.csv --start b", 16 / 3),
        ("loop.npz --start a --start a --start b", 32 / 9),
        ("FrozenLake-v1 -o is_slippery=false --start 14", 1),
    ],
)
def test_the_start_and_a_logs_resets(solve, arguments, objective):
    assert solve(f"{arguments} --discount 0.5")["objective"] == pytest.approx(objective)


def test_a_small_model_is_listed_and_a_large_one_summarised(capsys):
    main(["solve", "loop.npz"])
    rows = [line.split() for line in capsys.readouterr().out.splitlines()[-2:]]
    assert rows == [["a", "2.666667", "go"], ["b", "5.333333", "back"]]
    main(["solve", "Taxi-v4", "--discount", "0.99"])
    text = capsys.readouterr().out
    assert len(text.splitlines()) < 20
    assert "objective 6.327" in text
    assert "491 more states" in text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("loop.csv", "--discount G"),
        ("loop.csv --discount 1", "--criterion average"),
        ("loop.csv --discount 1 --criterion discounted", "--criterion total"),
        ("loop.csv --discount 0.9 --criterion total", "leave out --discount"),
        ("loop.csv --discount 2", "[0, 1]"),
        ("loop.csv --horizon 0", "horizon"),
        ("loop.csv --discount 0.9 --solver simplex", "simplex"),
        ("loop.csv --discount 0.9 -o size=3", "Gymnasium ids"),
        ("loop.csv --discount 0.9 --encoding runes", "runes"),
        ("loop.npz --renormalise", "tables and logs"),
        ("rounded.csv --discount 0.9", "--renormalise"),
        ("reset.csv --discount 0.9", "--autoreset"),
        ("loop.csv --discount 0.9 --start c", "no state is labelled 'c'"),
        ("absent.csv --discount 0.9", "absent.csv"),
        ("Taxi-v1 --discount 0.9", "Taxi-v4"),
    ],
)
def test_bad_input_is_one_line_that_says_what_to_type(capsys, arguments, message):
    assert main(["solve", *arguments.split()]) == 2
    out, error = capsys.readouterr()
    assert (out, error.count("\n")) == ("", 1)
    assert message in error


def test_until_gives_the_least_cost_to_a_goal(tmp_path, capsys):
    rows = ["shore,ferry,shore,0.5,-3", "shore,ferry,port,0.5,-3", "shore,wait,shore,1,0"]
    lines = ["state,action,next_state,probability,reward", *rows, "port,wait,port,1,0"]
    (path := tmp_path / "ferry.csv").write_text("\n".join(lines))
    assert main(["solve", str(path), "--until", "port", "--start", "shore", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["objective"] == pytest.approx(-6)
