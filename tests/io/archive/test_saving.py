import csv
import datetime
import io
import json
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from reference import random_mdp, random_policy, seeds
from scipy import sparse

import dualcat as dc
from dualcat.io.tables.cells import from_cell, to_cell, write_csv

ARCHIVES = Path(__file__).parent / "archives"
AWKWARD = ["=1+1", "+a", "-a", "@a", "\t=a", " a", "a ", "", "007", "7", 7, -7, 1.5, 2**80, "NA"]
AWKWARD += ["'a'", "'", '"', "a,b", "a\r\nb", "\0", "(0, 1)", (0, 1), (), ("=a", (1.0, None))]
AWKWARD += ["terminal", "Terminal", "é", "e\u0301", "a b", "a  b", "7 000", 7000, "\ud800"]
words = st.text() | st.text("=+-@'\"() ,.01e\t")
labels = st.recursive(
    st.integers() | st.floats(allow_nan=False, allow_infinity=False) | words,
    lambda inner: st.lists(inner, max_size=3).map(tuple),
    max_leaves=4,
)


@pytest.fixture(scope="module")
def round_trip(tmp_path_factory):
    directory = tmp_path_factory.mktemp("saved")

    def round_trip(saved, suffix="npz"):
        dc.save(directory / f"saved.{suffix}", saved)
        return dc.load(directory / f"saved.{suffix}", saved.discount if suffix == "csv" else None)

    return round_trip


def relabelled(mdp, states, actions):
    given = mdp.dynamics, mdp.reward_signal, mdp.discount, mdp.start
    return dc.MDP(*given, allowed=mdp.allowed, states=states, actions=actions)


def assert_same(loaded, mdp):
    for name in ("states", "actions"):
        assert repr(list(getattr(loaded, name))) == repr(list(getattr(mdp, name)))
    assert loaded.discount == mdp.discount
    np.testing.assert_array_equal(loaded.start, mdp.start)
    np.testing.assert_array_equal(loaded.allowed, mdp.allowed)
    assert loaded.to_frame().values.tolist() == mdp.to_frame().values.tolist()


@pytest.mark.parametrize("suffix", ["npz", "csv"])
@given(seeds, st.lists(labels, min_size=2, max_size=6, unique=True))
@example(0, AWKWARD)
@example(1, [3, 1, 2])
def test_a_model_comes_back_bit_for_bit(round_trip, suffix, seed, names):
    mdp = random_mdp(seed, len(names), len(names), outcome_rewards=seed % 2)
    mdp = relabelled(mdp, names, names[::-1])
    assert_same(round_trip(mdp, suffix), mdp)


@pytest.mark.parametrize("suffix", ["npz", "csv"])
def test_repeated_successors_the_terminal_state_and_an_unused_action_come_back(round_trip, suffix):
    cliff = dc.from_gymnasium("CliffWalking-v1", 0.9, is_slippery=True)
    assert_same(round_trip(cliff, suffix), cliff)
    idle = dc.MDP(np.ones((1, 3, 1)), [[-np.inf, 1, 2]], 0.9, actions=["never", "b", "a"])
    assert_same(round_trip(idle, suffix), idle)


@given(labels)
def test_a_cell_is_a_number_or_no_formula(label):
    cell = to_cell(label)
    assert repr(from_cell(cell)) == repr(label)
    assert isinstance(label, int | float) or cell.strip()[0] not in "=+-@"


def test_a_plain_model_makes_a_plain_table(tmp_path):
    dc.save(
        tmp_path / "m.csv", dc.MDP(np.ones((1, 1, 1)), [2], 0.9, states=["=A1"], actions=["go"])
    )
    assert (tmp_path / "m.csv").read_text().splitlines() == [
        "state,action,next_state,probability,reward",
        "'=A1',go,'=A1',1.0,2.0",
    ]


def test_a_reports_table_holds_no_formula(tmp_path):
    write_csv(tmp_path / "t.csv", pd.DataFrame({"=x": ["@a", "b"], "y": [-1.5, 2]}))
    rows = csv.reader((tmp_path / "t.csv").read_text().splitlines())
    assert list(rows) == [["'=x'", "y"], ["'@a'", "-1.5"], ["b", "2.0"]]


@pytest.mark.parametrize(
    ("name", "label", "message"),
    [
        ("m.csv", None, "CSV cannot hold the label None"),
        ("m.npz", datetime.date(2020, 1, 1), "cannot hold the label"),
        ("m.json", 0, "must end in"),
    ],
)
def test_what_cannot_be_saved_leaves_the_old_file(tmp_path, name, label, message):
    (tmp_path / name).write_text("old")
    with pytest.raises(dc.ModelError, match=message):
        dc.save(tmp_path / name, dc.MDP(np.ones((1, 1, 1)), [0], 0.9, states=[label]))
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


FEATURES = {
    "none": lambda mdp, rng: None,
    "state": lambda mdp, rng: rng.random((4, 2)),
    "sparse": lambda mdp, rng: sparse.eye_array(4),
    "pair": lambda mdp, rng: rng.random((4, 3, 2)),
    "entry": lambda mdp, rng: mdp.on_entry(sparse.eye_array(4)),
    "outcome": lambda mdp, rng: rng.random((4, 3, 4, 2)),
}


@pytest.mark.parametrize("form", FEATURES)
def test_a_library_comes_back(round_trip, form):
    mdp, rng = relabelled(random_mdp(3, 4, 3, 0.9), "abcd", "xyz"), np.random.default_rng(0)
    tasks = [mdp.with_rewards(rng.normal(size=shape)) for shape in [(4,), (4, 3, 4)]]
    tasks.append(relabelled(mdp, "ABCD", "xyz"))
    library = dc.Library.from_tasks(tasks, FEATURES[form](mdp, rng), names=["p", "=q", "r"])
    loaded = round_trip(library)
    assert loaded.names == library.names
    np.testing.assert_array_equal(loaded.policies, library.policies)
    assert loaded.residuals.max() < 1e-9
    for task, original in zip([loaded.mdp, *loaded.tasks], [library.mdp, *tasks], strict=True):
        assert_same(task, original)
    assert loaded.tasks[1].dynamics is loaded.mdp.dynamics
    np.testing.assert_allclose(loaded.action_values(mdp), library.action_values(mdp))
    if form == "none":
        assert loaded.features is None
    else:
        assert loaded.features.per == library.features.per
        assert type(loaded.features.table) is type(library.features.table)
        np.testing.assert_allclose(loaded.successor_features, library.successor_features)


def test_a_library_whose_tasks_are_partly_known(round_trip):
    mdp = random_mdp(1)
    library = dc.Library(mdp, [random_policy(mdp, 0)])
    assert round_trip(library).tasks is None
    unknown, known = round_trip(library.extended([mdp])).known_tasks
    assert unknown is None
    assert_same(known, mdp)
    with pytest.raises(dc.ModelError, match="CSV holds only an MDP"):
        dc.save("library.csv", library)


def test_a_learned_library_comes_back(round_trip):
    rng = np.random.default_rng(0)
    bare = dc.Library.learned(rng.random((2, 3, 2, 4)))
    full = dc.Library.learned(
        rng.random((4, 2, 5)),
        rng.random((4, 2, 5, 5)),
        rows=[[0, 1, 2], [0, 3, 3]],
        policies=[[0, 1, 1], [0, 0, 1]],
        discount=0.9,
        start=[0, 0.25, 0.75],
        allowed=[[1, 0], [1, 1], [1, 1]],
        states=[(0, 0), 7, "end"],
        names=["p", "q"],
    )
    for library in (bare, full):
        np.testing.assert_equal(round_trip(library).arguments, library.arguments)


def test_archives_of_version_1_still_open():
    mdp = dc.load(ARCHIVES / "mdp-1.npz")
    assert (mdp.discount, mdp.start.tolist()) == (0.5, [1, 0])
    assert mdp.to_frame().values.tolist() == [
        [(0, "a"), "stay", (0, "a"), 0.5, 1],
        [(0, "a"), "stay", (0, "a"), 0.5, 3],
        [(0, "a"), "go", 2**70, 1, 5],
        [2**70, "stay", 2**70, 1, 0],
    ]
    library = dc.load(ARCHIVES / "library-1.npz")
    assert library.names == ("leave", "linger")
    assert library.tasks[1].rewards.tolist() == [[1, 1], [0, 0]]
    np.testing.assert_allclose(library.successor_features[:, 0, 0, 0], [1.5, 2], atol=1e-12)
    learned = dc.load(ARCHIVES / "learned-1.npz")
    assert learned.action_values([1, 10]).tolist() == [[[10, 32], [54, 76]]]


def test_an_archives_discount_and_start_can_be_replaced():
    mdp = dc.load(ARCHIVES / "mdp-1.npz", discount=0.9, start={2**70: 1})
    assert (mdp.discount, mdp.start.tolist()) == (0.9, [0, 1])
    with pytest.raises(dc.ModelError, match="cannot be replaced"):
        dc.load(ARCHIVES / "library-1.npz", discount=0.9)


def test_a_cut_or_flipped_archive_is_refused_or_unharmed(tmp_path):
    whole, path = (ARCHIVES / "mdp-1.npz").read_bytes(), tmp_path / "m.npz"
    original, refusals = dc.load(ARCHIVES / "mdp-1.npz"), []
    for place in range(0, len(whole), 29):
        path.write_bytes(whole[:place])
        with pytest.raises(dc.ModelError, match="truncated"):
            dc.load(path)
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 0x41]) + whole[place + 1 :])
        try:
            assert_same(dc.load(path), original)
        except dc.ModelError as error:
            refusals.append(str(error))
    # Only a flip in ZIP's spare fields, such as a date, is harmless.
    assert len(refusals) > len(whole) / 29 / 2
    assert all(path.name in message for message in refusals)


def header_with(**changes):
    with np.load(ARCHIVES / "mdp-1.npz") as members:
        header = json.loads(members["header"].tobytes()) | changes
    return np.frombuffer(json.dumps(header).encode(), np.uint8)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"header": header_with(version=2)}, "version 2, is newer"),
        ({"header": header_with(mdp={})}, "damaged"),
        ({"header": None}, "dualcat.save did not write this"),
        ({"mdp.successors": np.int32([0, 0, 2, 1])}, "do not fit"),
        ({"mdp.offsets": np.int32([0, 9, 3, 4, 4])}, "do not fit"),
        ({"mdp.probabilities": [0.5, 0.4, 1, 1]}, r"sum to 0\.9"),
        ({"mdp.start": np.array([1, None])}, "allow_pickle"),
    ],
)
def test_an_altered_archive_is_refused(tmp_path, changes, message):
    with np.load(ARCHIVES / "mdp-1.npz") as members:
        kept = {name: array for name, array in {**members, **changes}.items() if array is not None}
    np.savez(tmp_path / "m.npz", **kept)
    with pytest.raises(dc.ModelError, match=message):
        dc.load(tmp_path / "m.npz")


def test_an_archive_that_claims_a_huge_size_is_refused(tmp_path, monkeypatch):
    member = io.BytesIO()
    claim = {"descr": "|u1", "fortran_order": False, "shape": (10**14,)}
    np.lib.format.write_array_header_1_0(member, claim)
    with zipfile.ZipFile(tmp_path / "m.npz", "w") as members:
        members.writestr("header.npy", member.getvalue())
    with pytest.raises(dc.ModelError, match="damaged"):
        dc.load(tmp_path / "m.npz")
    monkeypatch.setattr("dualcat.io.archive.container.BYTES_ALWAYS_UNPACKED", 1000)
    np.savez_compressed(tmp_path / "m.npz", header=np.zeros(10**6, np.uint8))
    with pytest.raises(dc.ModelError, match="would unpack to"):
        dc.load(tmp_path / "m.npz")
