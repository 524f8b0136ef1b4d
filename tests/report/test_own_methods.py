import pickle

import numpy as np
import pytest

import dualcat as dc

# One state. The first action pays 1 and is dangerous, and the second pays nothing.
BANDIT = dc.MDP(np.ones((1, 2, 1)), [[1, 0]], 0.5)
LIBRARY = dc.Library(BANDIT, [[0], [1]])
BARRIER = dc.Barrier([[1, 0]], 0.5)


def test_a_method_is_called_once_with_what_was_given_and_timed():
    calls = []

    def coin(*given):
        calls.append(given)
        return lambda state: [0.25, 0.75]

    own = {"coin": coin, "again": dc.cat}
    table = dc.compare(LIBRARY, BANDIT, BARRIER, methods=["cat", "coin"], transfers=own).table
    assert calls == [(LIBRARY, BANDIT, BARRIER)]
    assert list(table.index[-3:]) == ["cat", "coin", "again"]
    assert table.loc["coin", "objective"] == pytest.approx(0.5 + np.log(0.25))
    assert table.loc["coin", "seconds"] > 0
    assert (
        table.drop(columns="seconds").loc["again"].equals(table.drop(columns="seconds").loc["cat"])
    )


def test_a_sweep_refits_a_method_for_each_weight():
    own = {"exact": lambda library, task, caution: dc.solve(task, caution)}
    sweep = dc.report.sweep_weight(None, BANDIT, BARRIER, [0.2, 0.6], transfers=own)
    # 2p + c·log(0.5 − p) is greatest at p = 0.5 − c/2.
    shares = sweep.xs("exact", level="method")["time_in_danger"]
    assert shares.tolist() == pytest.approx([0.4, 0.2], abs=1e-3)


def test_one_agent_is_scored_without_a_library():
    report = pickle.loads(pickle.dumps(dc.compare(None, BANDIT, None, policies={"idle": [1]})))
    assert report.table["gap"].to_dict() == {"oracle": 0, "idle": 2}
    assert set(report.bounds["verdict"]) == {"not applicable"}
    assert "Theorem 1 is not applicable: there is no library" in report.text()
    assert report.document()["theorem1"]["verdict"] == "not applicable"
    assert "idle" in report.latex()
    assert report.checks["theorem1"].to_frame()["constants"].item() == "none"


def test_own_claims_are_checked_beside_the_shipped_ones():
    claim = dc.theory.Claim("mine", lambda x: 2, lambda x: 1)
    assert "mine is VIOLATED" in dc.compare(LIBRARY, BANDIT, None, claims=[claim]).text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"transfers": {"ours": lambda *_: 1 / 0}}, "method 'ours' raised ZeroDivisionError"),
        ({"transfers": {"ours": lambda *_: None}}, "'ours' returned no valid policy: .* None"),
        ({"transfers": {"ours": lambda *_: [[0.5, 0.4]]}}, "'ours' returned no valid .* 0.9"),
        ({"transfers": {"ours": [0]}}, "goes in policies="),
        ({"transfers": [dc.cat]}, "transfers must map"),
        ({"transfers": {"cat": dc.cat}}, "named 'cat'"),
        ({"transfers": {"a": dc.cat}, "policies": {"a": [0]}}, "named 'a'"),
        ({"methods": ["cat"]}, "'cat' needs a library"),
        ({"task": [1.0]}, "must be an MDP"),
    ],
)
def test_a_bad_method_is_named(options, message):
    with pytest.raises(dc.ModelError, match=message):
        dc.compare(**{"library": None, "task": BANDIT, "caution": None} | options)


THREE_ARMS = dc.MDP(np.ones((1, 3, 1)), [[1, 1, 0]], 0.5)


def test_limits_that_print_alike_are_each_checked():
    limits = [dc.Barrier([danger], 0.5) <= 2 for danger in ([1, 0, 0], [0, 1, 0])]
    arms = {"first": [0], "second": [1], "third": [2]}
    found = dc.compare(None, THREE_ARMS, None, policies=arms, constraints=limits)
    assert list(found.breaches) == ["first", "second"]
    assert found.table["breach"].tolist() == [False, True, True, False]
    assert found.table.loc["first"].iloc[-2:].tolist() == pytest.approx([np.inf, np.log(2)])


def test_a_method_that_edits_the_weights_changes_no_other_row():
    def editing(library, weights, caution):
        weights[0] -= 5
        return dc.gpi(library, weights)

    tasks = [THREE_ARMS.with_rewards([row]) for row in np.eye(3)]
    library, weights = dc.Library.from_tasks(tasks, np.eye(3)[None]), np.array([2.0, 1, 0])
    own = {"editing": editing, "next": lambda library, task, caution: dc.gpi(library, task)}
    table = dc.compare(library, weights, None, methods=[], transfers=own).table
    assert table.loc[list(own), "expected_return"].tolist() == pytest.approx([2, 4])
    assert weights.tolist() == [2, 1, 0]


def test_an_invalid_policy_is_named_by_its_row():
    with pytest.raises(dc.ModelError, match=r"policy 'typo': .*action 5"):
        dc.compare(None, THREE_ARMS, None, policies={"good": [0], "typo": [5]})
    with pytest.raises(dc.MethodError, match=r"'brief' returned no valid.*ends after 2 steps"):
        dc.compare(None, THREE_ARMS, None, transfers={"brief": lambda *_: np.ones((2, 1, 3)) / 3})
