import numpy as np
import pytest
import umb

import dualcat as dc

VALUES = {
    "x": [0, 1, 2, 30],
    "on": [True, False, True, False],
    "low": [-3, 0, 4, -1],
    "signed": [-1000, 999, -1, 0],
    "wide": [-(2**40), 0, 2**52, -1],
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    layout = [
        {"name": "x", "type": {"type": "uint", "size": 5}},
        {"name": "on", "type": {"type": "bool"}},
        {"name": "maybe", "type": {"type": "uint", "size": 2}, "is-optional": True},
        {"name": "low", "type": {"type": "uint", "size": 3}, "offset": -3},
        {"padding": 2},
        {"name": "signed", "type": {"type": "int", "size": 11}},
        {"name": "wide", "type": {"type": "int"}},
        {"padding": 7},
    ]
    records = [
        x | on << 5 | 7 << 6 | low + 3 << 9 | signed % 2**11 << 14 | wide % 2**64 << 25
        for x, on, low, signed, wide in zip(*VALUES.values(), strict=True)
    ]
    files = umb.bridge(labels={"Far side": [2], "over": [2, 3], "on": [3]})
    files["valuations/states/valuations.bin"] = b"".join(r.to_bytes(12, "little") for r in records)
    files["index.json"]["valuations"] = {"states": {"classes": [{"variables": layout}]}}
    return dc.io.load_model(umb.write(tmp_path_factory.mktemp("umb") / "m.umb", files), 1)


def test_variables_are_read_from_their_bits(model):
    assert model.to_frame().to_dict("list") == VALUES


@pytest.mark.parametrize(
    ("condition", "states"),
    [
        ("Far side", [2]),
        ('"over"&!"Far side"', [3]),
        ("over & x=2", [2]),
        ('"on" | x=1', [1, 3]),
        ("on | x=1", [0, 1, 2]),
        ("x=0 | x=1 & low=4", [0]),
        ("!x=1 & !over", [0]),
        ("x - 1 - 1 = 0", [2]),
        ("1 + x*2 >= 5", [2, 3]),
        ("x/4 = .5", [2]),
        ("-low > 0", [0, 3]),
        ("on => over", [1, 2, 3]),
        ("on <=> over", [1, 2]),
        ("on != over", [0, 3]),
        ("(x=0 ? 5 : 2/x) > 1.5e0", [0, 1]),
        ("min(x, 2, 3) = max(low - 2, 2)", [2, 3]),
        ("mod(low, 3) = 2 | floor(x/2) = ceil(0.1)", [2, 3]),
        ("pow(x, 2) = 2^x & log(8, 2) = round(2.5)", [2]),
        ("true", [0, 1, 2, 3]),
    ],
)
def test_a_condition_means_what_it_does_in_prism(model, condition, states):
    assert np.flatnonzero(model.where(condition)).tolist() == states


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        ("goal", "goal is unknown; the labels are 'Far side'.*variables 'x'"),
        ("x", "number where a condition"),
        ("x & on", "number where a condition"),
        ("0 < x < 2", "condition where a number"),
        ("x == 1", "has '=' where a name or a number"),
        ("(x=1", "ends where '\\)'"),
        ("x=1 and on", "has 'and' where an operator"),
        ("floor(x, x) = 1", "wrong number of arguments"),
        ("", "ends where a name"),
        pytest.param("(" * 2000, "nested too deeply", id="deep"),
    ],
)
def test_a_faulty_condition_is_explained(model, condition, message):
    with pytest.raises(dc.ModelError, match=message):
        model.where(condition)
