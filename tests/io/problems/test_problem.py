import numpy as np
import pytest
from reference import occupancy_of, optimal_values

import dualcat as dc
from dualcat.cli import main
from dualcat.io.formats import FORMATS, Format
from dualcat.io.problems import document
from dualcat.io.problems.transfer import load_problem

RIVER = """state,action,next_state,probability,reward,fuel,accident
bank,walk,bridge,1,0,1,0
bank,swim,home,0.8,5,0,0
bank,swim,swept,0.2,0,0,1
bridge,walk,home,1,4,3,0
"""
CSV = '[model]\nfile = "data/river.csv"\ndiscount = 0.5\nstart = "bank"\n'
GRID = '[model]\ngrid = """\nS.G\n.x.\n"""\ndiscount = 0.9\nslip = 0\n'
SOURCE = "[[source]]\n"
LOG_HEADER = "state,action,reward,next_state,terminated"


@pytest.fixture
def read(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/river.csv").write_text(RIVER)

    def read(text):
        (tmp_path / "p.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_problem(tmp_path / "p.toml")

    return read


def at(mdp, table, state, action):
    return table[list(mdp.states).index(state), list(mdp.actions).index(action)]


@pytest.mark.parametrize(
    ("keys", "walking", "swimming"),
    [
        ("", 0.5 * 4, 0.8 * 5),
        ('column = "fuel"', 1 + 0.5 * 3, 0),
        ("column = { reward = 1, accident = -10 }", 2, 4 - 2),
        ("on_entry = { swept = -10, bridge = 1 }", 3, 4 - 2),
        ("per_step = -1", 2 - 1.5, 4 - 1),
        ("rewards = 0\non_entry = { home = 1 }", 0.5, 0.8),
    ],
)
def test_rewards_give_the_values_worked_out_by_hand(read, keys, walking, swimming):
    task = read(f"{CSV}{SOURCE}[[test]]\n{keys}").tests[0].mdp
    q = dc.solve(task).q
    assert at(task, q, "bank", "walk") == pytest.approx(walking)
    assert at(task, q, "bank", "swim") == pytest.approx(swimming)


def test_a_grids_cells_are_named_in_any_spelling_and_its_goal_takes_no_further_step(read):
    keys = 'cells = { G = 2 }\nper_step = -1\non_entry = { "0,1" = 0.25, "(0, 2)" = 4 }'
    test = read(f"{GRID}danger = [[1, 0]]\n{SOURCE}[[test]]\n{keys}").tests[0]
    assert dc.solve(test.mdp).expected_return == pytest.approx(-0.45 + 0.9 * 5)
    assert (test.danger == test.mdp.mask([(1, 0)])).all()
    assert (test.goal == test.mdp.mask([(0, 2)])).all()


def test_a_set_combines_pairs_and_a_column(read):
    danger = 'danger = { pairs = [["bridge", "walk"]], column = "accident" }\n'
    test = read(CSV + danger + SOURCE).tests[0]
    assert at(test.mdp, test.danger, "bank", "swim") == pytest.approx(0.2)
    assert at(test.mdp, test.danger, "bridge", "walk") == 1
    assert test.danger.sum() == pytest.approx(1.2)


def test_sources_are_neutral_given_cautious_or_risk_aware(read):
    sources = [
        "",
        'policy = { bank = "walk" }',
        'caution = { kind = "barrier", weight = 50, danger = ["swept"] }',
        "beta = -2",
    ]
    library = read(CSV + "".join(f"{SOURCE}{keys}\n" for keys in sources)).library
    swims = [at(library.mdp, policy, "bank", "swim") for policy in library.policies]
    assert swims == pytest.approx([1, 0, 0, 0], abs=1e-6)
    assert library.tasks is None


def test_an_inline_model_with_a_sum_of_cautions(read):
    problem = read("""
        [model]
        transitions = [[[1, 0], [0, 1]], [[1, 0], [0, 1]]]
        discount = 0.5
        start = { weights = [0.25, 0.75] }
        features = [[1.0], [2.0]]
        [[caution]]
        kind = "barrier"
        weight = 2
        delta = 0.9
        danger = { weights = [0, 0.5] }
        [[caution]]
        kind = "kl"
        expert = "stay"
        smoothing = 0.5
        [[caution]]
        kind = "variance"
        weight = 3
        [[source]]
        name = "stay"
        policy = [0, 1]
        rewards = [1, 0]
        [[test]]
        rewards = [[0, 1], [2, 0.30000000000000004]]
        [check]
        scope = "state"
    """)
    test, policy = problem.tests[0], np.full((2, 2), 0.5)
    d, r = occupancy_of(test.mdp, policy), np.array([[0, 1], [2, 0.1 + 0.2]])
    expert = occupancy_of(test.mdp, np.array([[0.75, 0.25], [0.25, 0.75]]))
    expected = -2 * np.log(0.9 - d[1].sum() / 2) + (d * np.log(d / expert)).sum()
    expected += 3 * ((d * r**2).sum() - (d * r).sum() ** 2)
    assert dc.evaluate(test.mdp, policy, test.caution).caution == pytest.approx(expected)
    assert (test.mdp.rewards == r).all()
    assert test.mdp.start.tolist() == [0.25, 0.75]
    assert problem.library.tasks[0].rewards.tolist() == [[1, 1], [0, 0]]
    assert problem.reading == {"scope": "state"}


def test_an_archive_holds_a_model_or_a_library(read, tmp_path):
    mdp = dc.domains.garnet(4, 2)
    dc.save(tmp_path / "m.npz", mdp)
    dc.save(tmp_path / "l.npz", dc.Library.from_tasks([mdp], names=["saved"]))
    for text in (f'[model]\nfile = "m.npz"\n{SOURCE}', '[model]\nfile = "l.npz"'):
        problem = read(text)
        found = dc.evaluate(problem.tests[0].mdp, problem.library.policies[0])
        np.testing.assert_allclose(found.values, optimal_values(mdp))
    assert problem.library.names == ("saved",)


def test_a_log_is_its_own_expert(read, tmp_path):
    rows = [LOG_HEADER, *["a,x,1,end,1"] * 3, "a,y,2,end,1"]
    (tmp_path / "log.csv").write_text("\n".join(rows))
    text = '[model]\nlog = "log.csv"\ndiscount = 0.5\n[caution]\nkind = "kl"\nexpert = "log"\n'
    test = read(f"{text}weight = 2\n{SOURCE}").tests[0]
    # Half of the occupancy is in the first state, so the policy is the log's times exp(reward).
    chance = at(test.mdp, dc.solve(test.mdp, test.caution).policy, "a", "y")
    assert chance == pytest.approx(np.e / (3 + np.e), abs=1e-3)


def test_a_logs_expert_begins_at_the_problems_start(read, tmp_path):
    rows = [LOG_HEADER, "a,x,1,b,0", "b,x,1,end,1"]
    (tmp_path / "log.csv").write_text("\n".join(rows))
    text = '[model]\nlog = "log.csv"\ndiscount = 0.5\nstart = { a = 0.25, b = 0.75 }\n'
    test = read(f'{text}[caution]\nkind = "kl"\nexpert = "log"\n{SOURCE}').tests[0]
    assert test.mdp.start.tolist() == [0.25, 0.75, 0]
    assert dc.evaluate(test.mdp, [0, 0, 0], test.caution).caution == pytest.approx(0, abs=1e-12)


def test_a_source_that_cannot_meet_its_caution_is_named(read):
    with pytest.raises(dc.InfeasibleError, match="source 'source 1': no policy meets"):
        read(f"{GRID}{SOURCE}caution = {{ kind = 'barrier', danger = 'S', delta = 0.01 }}")


def test_a_file_from_windows_reads_the_same(read):
    problem = read(b"\xef\xbb\xbf" + (GRID + SOURCE).replace("\n", "\r\n").encode())
    assert problem.layout.states.shape == (2, 3)


CLIFF = '[model]\ngymnasium = "CliffWalking-v1"\ndiscount = 0.9\n'
TAXI = CLIFF.replace("CliffWalking-v1", "Taxi-v4")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (GRID + "[[sources]]", "p.toml: unknown key 'sources'; did you mean 'source'"),
        (GRID + "dangr = 1\n" + SOURCE, r"\[model\]: unknown key 'dangr'; did you mean 'danger'"),
        (GRID + SOURCE + "Name = 'a'", r"\[\[source\]\] 1: .* did you mean 'name'"),
        (GRID + SOURCE + "[compare]\nhorizn = 1", "did you mean 'horizon'"),
        (GRID + SOURCE + "[caution]\nkind = 'barier'", "did you mean 'barrier'"),
        (GRID + SOURCE + "[caution]\nkind = 'variance'\ndelta = 1", "delta does not go with"),
        (GRID + SOURCE + "[caution]\nkind = 'kl'", "'expert' is missing"),
        (GRID + SOURCE + "[caution]\nkind = 'kl'\nexpert = 'source 2'", "did you mean 'source 1'"),
        (GRID + SOURCE + "[caution]\nkind = 'barrier'\nweight = '7'", "finite number, not '7'"),
        (GRID + SOURCE + "grid = 'SG'", "source 'source 1': the grid has shape"),
        (GRID + SOURCE + "column = 'a'", "transition table"),
        (GRID + SOURCE + "beta = -1\npolicy = 'up'", "only one of policy and beta"),
        (GRID + SOURCE + "policy = { '0,0' = 'up' }", r"state \(0, 1\) is given no action"),
        (GRID + 2 * (SOURCE + "name = 'a'\n"), "another source is named 'a'"),
        (GRID + "options = {}\n" + SOURCE, "options does not go with grid"),
        (GRID + "danger = [[5, 5]]\n" + SOURCE, r"no state is labelled \(5, 5\)"),
        (GRID + SOURCE + "on_entry = [1]", "source 1': on_entry must be a table, not a list"),
        (GRID + SOURCE + "[compare]\nhorizon = 1.5", "horizon must be a whole number, not 1.5"),
        (GRID + "layout = { rows = 2 }\n" + SOURCE, "layout: the key 'columns' is missing"),
        (CSV + "options.renormalise = 'false'\n" + SOURCE, "must be true or false, not 'false'"),
        ("title = 3\n" + GRID + SOURCE, "title must be text, not 3"),
        ("model = 3\n" + SOURCE, r"\[model\]: expected one table of keys, not 3"),
        (GRID, r"no \[\[source\]\]"),
        (CSV + SOURCE + "[caution]\nkind = 'barrier'", "a barrier needs danger"),
        (CSV + SOURCE + "column = 'feul'", "fuel"),
        (CSV + SOURCE + "policy = 'fly'", "no action is labelled 'fly'"),
        (CSV + "danger = { column = 'fuel' }\n" + SOURCE, r"\[0, 1\]"),
        (CSV + "options = { renormalize = true }\n" + SOURCE, "did you mean 'renormalise'"),
        (CSV.replace("data/", "") + SOURCE, "relative to the problem file"),
        (CSV.replace("discount = 0.5", "") + SOURCE, "'discount' is missing"),
        (CLIFF + "danger = [38, 39]\n" + SOURCE, "no episode enters state 38"),
        (CLIFF + SOURCE + "on_entry = { 47 = 1 }", "no episode enters state 47"),
        (TAXI + "goal = [0, 85, 410, 475]\n" + SOURCE, "no episode enters state 0.*'terminal'"),
        (TAXI + SOURCE + "on_entry = { 85 = 1 }", "no episode enters state 85"),
        (CLIFF + "layout = { rows = 2, columns = 2, moves = ['up'] }\n" + SOURCE, "48 states"),
        ("[model]\ndiscount = 0.9\n" + SOURCE, "give one of grid, gymnasium"),
        ("[model]\ndiscount = 0,9", "not valid TOML.*line 2"),
        ("title = 'é'".encode("utf-16"), "not UTF-8"),
    ],
)
def test_bad_input_names_the_place_and_the_cause(read, text, message):
    with pytest.raises(dc.ModelError, match=message):
        read(text)


def test_a_huge_file_is_refused_unread(read, monkeypatch):
    monkeypatch.setattr(document, "MAX_BYTES", 10)
    with pytest.raises(dc.ModelError, match="keep the model in a CSV"):
        read(GRID)


REACHER = "[[test]]\ntarget = [0, 0.22]\ndanger = [0.14, 0.22, 0.07, 0.13]\n[reacher]\n"
WIDE = f"[model]\ndiscount = 0.9\ngrid = '{'.' * 10_000}'\n"
TOO_LARGE = {
    "horizon of [compare]": f"{GRID}{SOURCE}[compare]\nhorizon = {4 * 10**12}",
    "horizon of [check]": f"{GRID}{SOURCE}[check]\nbeta = -1\nhorizon = {4 * 10**9}",
    "utilities": f"{WIDE}{SOURCE}[check]\nbeta = -1\nhorizon = 10_000",
    "cells in the grid": f"[model]\ndiscount = 0.9\ngrid = '{'.' * 4_000_001}'\n{SOURCE}",
    "cells in desc": f"{CLIFF}options = {{ desc = {['F' * 1001] * 1000} }}\n{SOURCE}",
    "1,001 sources": GRID + 1001 * SOURCE,
    "10,001 tests": GRID + SOURCE + 10_001 * "[[test]]\n",
    "101 cautions": GRID + SOURCE + 101 * "[[source.caution]]\nkind = 'variance'\n",
    "all the sources and tests": WIDE + SOURCE + 6000 * "[[test]]\n",
    "Reacher's shape": f"{REACHER}shape = [400, 310, 15, 15]",
    "273,420,000 state-action": f"{REACHER}shape = [40, 31, 7, 7]\nsources = {[[0, 0.1]] * 499}",
    "200,000 episodes": f"{REACHER}shape = [8, 7, 3, 3]\n[compare]\nepisodes = 200_000",
}


@pytest.mark.parametrize("what", TOO_LARGE)
def test_a_size_past_its_limit_is_refused(tmp_path, capsys, what):
    (tmp_path / "p.toml").write_text(TOO_LARGE[what])
    assert main(["compare", str(tmp_path / "p.toml")]) == 2
    error = capsys.readouterr().err
    assert what in error
    assert "the limit is" in error


def test_a_shuffled_log_needs_only_a_start(read, tmp_path):
    rows = ["b,x,0,c,0", "a,x,0,b,0", "c,x,1,end,1", "a,x,0,b,0", "c,x,1,end,1", "b,x,0,c,0"]
    (tmp_path / "log.csv").write_text("\n".join([LOG_HEADER, *rows]))
    text = '[model]\nlog = "log.csv"\ndiscount = 0.5\n'
    with pytest.raises(dc.ModelError, match="shuffled"):
        read(text + SOURCE)
    assert dc.solve(read(f'{text}start = "a"\n{SOURCE}').tests[0].mdp).expected_return == 0.25


@pytest.mark.parametrize(("autoreset", "states"), [("true", 2), ("false", 3)])
def test_a_log_may_say_whether_it_holds_resets(read, tmp_path, autoreset, states):
    (tmp_path / "log.csv").write_text(f"{LOG_HEADER}\na,x,1,b,1\nb,x,0,a,0\na,x,1,b,1")
    text = f'[model]\nlog = "log.csv"\ndiscount = 0.5\noptions.autoreset = {autoreset}\n'
    assert read(text + SOURCE).tests[0].mdp.n_states == states


def test_a_danger_may_be_out_of_reach_but_a_goal_may_not(read):
    text = "[model]\ntransitions = [[[1, 0]], [[1, 0]]]\ndiscount = 0.5\nstart = 0\n"
    barrier = "[caution]\nkind = 'barrier'\ndanger = { states = [1] }\n"
    assert read(f"{text}danger = [1]\n{SOURCE}{barrier}").tests[0].danger.tolist() == [0, 1]
    with pytest.raises(dc.ModelError, match="goal: no episode enters state 1"):
        read(f"{text}goal = [1]\n{SOURCE}")


def test_a_source_breaks_ties_alike_whatever_the_other_sources_are(read):
    # A square has many ties, which the solver's errors would break in their own way.
    drawing = "\n".join(["......G", *["......."] * 5, "S......"])
    text = f'[model]\ngrid = """\n{drawing}\n"""\ndiscount = 0.99\n'
    alone, beside = (read(text + SOURCE + more).library for more in ("", f"{SOURCE}beta = -0.5"))
    np.testing.assert_array_equal(beside.policies[0], alone.policies[0])


def test_one_line_adds_a_format_to_load_the_command_and_problem_files(read, tmp_path, monkeypatch):
    def read_number(path, discount, start):
        return dc.MDP(np.ones((1, 1, 1)), [float(path.read_text())], discount)

    monkeypatch.setitem(FORMATS, ".number", Format(read_number, is_table=False))
    (path := tmp_path / "m.number").write_text("3")
    assert dc.solve(dc.load(path, 0.5)).expected_return == pytest.approx(6)
    assert main(["solve", str(path), "--discount", "0.5"]) == 0
    assert read(f'[model]\nfile = "m.number"\ndiscount = 0.5\n{SOURCE}').tests[0].mdp.rewards == 3


def test_a_function_gets_what_it_takes_of_a_problem(tmp_path):
    (path := tmp_path / "limited.toml").write_text("""
        model = { transitions = [[[1], [1]]], rewards = [[1, 0]], discount = 0.5 }
        source = [{ name = "greedy" }]
        constraint = [{ kind = "budget", cost = [[1, 0]], limit = 0.25 }]
        check = { scope = "state" }
    """)
    problem = dc.report.load_problem(path)
    assert problem.apply(dc.gpi).actions.tolist() == [0]
    assert problem.apply(dc.guarded_transfer).objective == pytest.approx(0.5)
    assert problem.apply(dc.guarded_transfer, constraints=()).objective == pytest.approx(2)
    assert problem.apply(dc.check_theorem1).instance.reading.scope == "state"
    assert problem.apply(dc.solve).objective == pytest.approx(0.5)
    with pytest.raises(dc.ModelError, match=r"'sources'.*by name, any of library, caution, task"):
        problem.apply(lambda sources, task, caution: None)
