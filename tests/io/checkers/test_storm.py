import json
from importlib.util import find_spec

import pytest

import dualcat as dc
from dualcat.io.checkers import storm

needs_storm = pytest.mark.skipif(not find_spec("stormpy"), reason="stormpy is not installed")

LADDER = """mdp
// formula top = false;
const int N;
const bool careful;
const double p = 1/N;
formula top = x=N;
module ladder
  x: [0..N];
  [climb] !top -> p: (x'=x+1) + 1-p: true;
  [leap] x=0 & !careful -> (x'=N);
endmodule
label "Top" = top;
rewards "time" !top: 1; [leap] true: 20; endrewards
"""
DRN = """@type: MDP
@parameters

@reward_models
fuel
@nr_states
2
@nr_choices
3
@model
state 0 [1] init
\taction 0 [2]
\t\t0 : 1
\t\t1 : 1e-300
\taction 1 [0]
\t\t0 : 2/3
\t\t1 : 1/3
state 1 [0] goal
\taction 0 [0]
\t\t1 : 1
"""


def jani(step):
    def to(chance, value):
        assignments = [{"ref": "x", "value": value}]
        return {"location": "l", "probability": {"exp": chance}, "assignments": assignments}

    bounded = {"kind": "bounded", "base": "int", "lower-bound": 0, "upper-bound": "N"}
    edge = {
        "location": "l",
        "guard": {"exp": {"op": "=", "left": "x", "right": 0}},
        "destinations": [to(0.25, {"op": "+", "left": "x", "right": step}), to(0.75, "N")],
    }
    shown = [{"ref": "lost", "value": {"op": "=", "left": "x", "right": "N"}}]
    automaton = {
        "name": "a",
        "locations": [{"name": "l", "transient-values": shown}],
        "initial-locations": ["l"],
        "edges": [edge],
    }
    return json.dumps(
        {
            "jani-version": 1,
            "name": "toss",
            "type": "dtmc",
            "constants": [{"name": "N", "type": "int"}, {"name": "K", "type": "int", "value": 1}],
            "variables": [
                {"name": "x", "type": bounded, "initial-value": 0},
                {"name": "lost", "type": "bool", "initial-value": False, "transient": True},
            ],
            "automata": [automaton],
            "system": {"elements": [{"automaton": "a"}]},
        }
    )


@pytest.fixture
def load(tmp_path):
    def load(name, text, constants=None):
        (tmp_path / name).write_bytes(text.encode())
        return dc.io.load_model(tmp_path / name, 1, constants=constants)

    return load


@needs_storm
def test_a_prism_file_from_windows_is_built_in_silence(load, capfd):
    text = "\ufeff" + LADDER.replace("\n", "\r\n").replace("  ", "\xa0")
    model = load("ladder.nm", text, {"N": 4, "careful": False})
    assert model.where("top & p=0.25").tolist() == model.sets["Top"].tolist()
    assert sorted(model.to_frame()["x"]) == [0, 1, 2, 3, 4]
    costs = model.mdp.with_rewards(-model.rewards["time"])
    best = dc.total_reward_program(costs, until=model.sets["Top"]).solve()
    # Four rungs take four tries each, which beats the leap's 21.
    assert best.objective == pytest.approx(-16)
    assert model.mdp.actions[best.policy[0].argmax()] == "climb"
    assert capfd.readouterr() == ("", "")


@needs_storm
def test_a_jani_file_has_labels_variables_and_constants(load):
    model = load("toss.jani", jani(1), "N=2")
    assert model.where("x=N").tolist() == model.sets["lost"].tolist()
    chance = dc.chance_program(model.mdp, reach=model.where("x=K")).solve()
    assert chance.objective == pytest.approx(0.25)


@needs_storm
def test_a_drn_file_keeps_fractions_and_tiny_probabilities(load):
    mdp = load("m.drn", DRN.replace("\n", " \n")).mdp
    assert mdp.actions == range(2)
    assert mdp.dynamics.probabilities == pytest.approx([1, 1e-300, 2 / 3, 1 / 3, 1], 1e-15, 0)
    assert mdp.rewards[0].tolist() == [3, 1]


@needs_storm
def test_a_drn_file_may_list_a_chance_of_zero_and_omit_its_count_of_choices(load):
    text = DRN.replace("1e-300", "0").replace("@nr_choices\n3\n", "")
    assert load("m.drn", text).mdp.dynamics.successors.tolist() == [0, 0, 1, 1]


@needs_storm
def test_a_name_that_is_both_a_label_and_another_condition_is_refused(load):
    text = LADDER + 'label "top" = x=1; label "x" = x=0;'
    model = load("m.prism", text, "N=2,careful=true")
    with pytest.raises(dc.ModelError, match="top names both a label and"):
        model.where("top")
    found = [model.where(condition).argmax() for condition in ("x", '"top"', "(top)")]
    assert found == [0, 1, 2]


@needs_storm
@pytest.mark.parametrize(
    ("name", "text", "constants", "message"),
    [
        ("m.prism", LADDER, "N=2", "undefined; give them with constants='careful=...'"),
        ("m.prism", LADDER, "N=2,careful=true,M=1", "unknown undefined constant 'M'"),
        ("m.pm", LADDER[:150], None, "truncated"),
        ("m.sm", LADDER.replace("mdp", "ctmc"), None, "holds a CTMC"),
        ("m.prism", LADDER.replace("] !top", "] true"), "N=3,careful=true", "out of its range"),
        ("m.jani", jani(4), "N=2", "out of its range"),
        ("m.drn", DRN[:-40], None, "truncated"),
        ("m.drn", DRN.replace("states\n2", "states\n3"), None, "announces 3 states, but lists 2"),
    ],
    ids=["missing", "unknown", "cut", "ctmc", "range", "jani range", "cut drn", "short drn"],
)
def test_a_faulty_file_is_explained(load, name, text, constants, message):
    with pytest.raises(dc.ModelError, match=f"{name}: .*{message}"):
        load(name, text, constants)


@needs_storm
def test_a_counter_without_a_bound_stops_at_the_limit(tmp_path, monkeypatch):
    from dualcat.io.checkers import storm_script

    monkeypatch.setattr(storm_script, "MAX_STATES", 100)
    (tmp_path / "source").write_text("dtmc module m x: int init 0; [] true -> (x'=x+1); endmodule")
    assert "limit of 100 states" in storm_script.convert(tmp_path, "prism", "")["error"]


def test_without_storm_the_error_names_the_extra(load, monkeypatch):
    monkeypatch.setattr(storm, "find_spec", lambda name: None)
    with pytest.raises(dc.ModelError, match=r"pip install 'dualcat\[storm\]'"):
        load("m.prism", LADDER)


def test_a_built_model_takes_no_constants(load):
    with pytest.raises(dc.ModelError, match="takes no constants"):
        load("m.drn", DRN, "N=2")


@needs_storm
def test_a_constant_that_is_the_remainder_of_a_negative_number(load):
    text = """dtmc const int N; const int before = mod(N - 5, 3); const bool odd = mod(-N, 2) = 1;
    module ring x: [0..2]; [] true -> (x'=mod(x + 1, 3)); endmodule"""
    model = load("ring.pm", text, "N=3")
    assert model.to_frame()["x"][model.where("x=before & odd")].tolist() == [1]
