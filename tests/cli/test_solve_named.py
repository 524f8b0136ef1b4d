import json
import shlex

import pytest
import umb

from dualcat.cli import main


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    umb.write("m.umb", umb.bridge())
    umb.write("two.umb", umb.bridge(initial=(0, 1)))
    rare = [[[(1, 1.234567e-200), (2, 1.0)]], [], []]
    umb.write("rare.umb", umb.contents(rare, labels={"hit": [1]}))
    (tmp_path / "t.csv").write_text(
        "state,action,next_state,probability,reward\na,x,b,0.4,1\na,x,c,0.6,1\na,y,c,1,3\n"
    )


def run(arguments):
    return main(["solve", *shlex.split(arguments)])


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("m.umb --reach 'Far side'", {"objective": 1, "criterion": "chance"}),
        ("m.umb --reach 'Far side' --min", {"objective": 0.75, "criterion": "least chance"}),
        ("m.umb --reach 'over & !deadlock' --horizon 2 --min", {"objective": 0.5}),
        ("m.umb --reach 2 --avoid 1 --avoid over", {"objective": 0.75}),
        ("m.umb --avoid deadlock --min", {"objective": 0.75}),
        ("m.umb --until over --reward time", {"objective": 5, "values": [5, 2, 0, 0]}),
        ("m.umb --until over --reward time --min", {"objective": 1, "values": [1, 2, 0, 0]}),
        ("m.umb --until over --reward steps", {"objective": 3, "policy": [1, 0, 0, -1]}),
        ("m.umb --until over --reward time --start '!init & !over'", {"objective": 2}),
        ("m.umb --discount 0.5 --reward prize --min", {"objective": 1 / 3}),
        ("m.umb --criterion average --reward steps --min", {"objective": 1}),
        ("two.umb --until over --reward time", {"lowest_start": 2, "highest_start": 5}),
        ("t.csv --reach b", {"objective": 0.4 / 3 + 1 / 3}),
        ("t.csv --criterion total --start a --min", {"objective": 1}),
    ],
)
def test_goals_and_rewards_go_by_name(arguments, expected, capsys):
    assert run(f"{arguments} --json") == 0
    found = json.loads(capsys.readouterr().out)
    for key, value in expected.items():
        assert found[key] == pytest.approx(value), key


def test_the_table_names_the_choices(capsys):
    assert run("m.umb --until over --reward time") == 0
    rows = [line.split() for line in capsys.readouterr().out.splitlines()[-4:]]
    assert [row[2:] for row in rows] == [["1", "(walk)"], ["0", "(walk)"], ["0"], ["none"]]


def test_a_small_chance_is_printed_with_its_own_digits(capsys):
    assert run("rare.umb --reach hit") == 0
    assert "objective 1.234567e-200," in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("m.umb --until over", "name a reward with --reward; the model has 'time', 'prize'"),
        ("m.umb --reach goal", "goal is unknown; the labels are 'Far side'"),
        ("m.umb --reach over --reward time", "use --until"),
        ("m.umb --until false --reward time", "no state that the model can reach"),
        ("m.umb --until deadlock --reward time", "see --reach for the best chance"),
        ("t.csv --discount 0.5 --constants N=2", "--constants is for model checkers' files"),
    ],
)
def test_a_faulty_question_is_explained(arguments, message, capsys):
    assert run(arguments) == 2
    assert message in capsys.readouterr().err
