import gzip
import tarfile
import tracemalloc
from fractions import Fraction

import numpy as np
import pytest
import umb
from hypothesis import given
from hypothesis import strategies as st

import dualcat as dc
from dualcat.io.tables import compression

PROBABILITIES = "branch-to-probability.bin"


@pytest.fixture
def load(tmp_path):
    def load(files, discount=1, **options):
        return dc.io.load_model(umb.write(tmp_path / "m.umb", files), discount, **options)

    return load


def with_system(files, **changes):
    files["index.json"]["transition-system"] |= changes
    return files


@pytest.mark.parametrize("packing", ["", "gz", "xz"])
def test_an_archive_gives_its_model_labels_and_rewards(tmp_path, packing):
    path = umb.write(tmp_path / "m.UMB", umb.bridge(), packing)
    model = dc.io.load_model(path, 0.5)
    assert (model.mdp.actions, model.mdp.discount) == (("dash", "walk", "[]"), 0.5)
    assert model.mdp.to_frame().to_numpy().tolist() == [
        [0, "dash", 2, 0.75, 0],
        [0, "dash", 3, 0.25, 0],
        [0, "walk", 1, 1, 0],
        [1, "walk", 1, 0.5, 0],
        [1, "walk", 2, 0.5, 0],
        [2, "[]", 2, 1, 0],
        [3, "[]", 3, 1, 0],
    ]
    sets = {name: np.flatnonzero(mask).tolist() for name, mask in model.sets.items()}
    assert sets == {"Far side": [2], "over": [2, 3], "init": [0], "deadlock": [3]}
    assert model.rewards["time"][:2].tolist() == [[1, 3, 0], [0, 1, 0]]
    assert model.rewards["prize"][:2].tolist() == [[5, 0, 0], [0, 0.5, 0]]
    assert list(tmp_path.iterdir()) == [path]


def test_a_branchs_reward_keeps_its_spread(load):
    # The dash pays 8 or -4 about a mean of 5.
    assert load(umb.bridge(), reward="prize").mdp.reward_variances[0, 0] == 0.75 * 9 + 0.25 * 81


def test_load_pays_the_only_reward_or_the_named_one_and_never_guesses(tmp_path):
    path = umb.write(tmp_path / "m.umb", umb.bridge())
    assert dc.load(path, discount=1, reward="time").rewards[0, 1] == 3
    assert dc.load(path, discount=1, reward="steps").rewards.sum() == 5
    with pytest.raises(dc.ModelError, match=r"name a reward.*'time', 'prize', 'steps'"):
        dc.load(path, discount=1)
    with pytest.raises(dc.ModelError, match="no reward 'cost'"):
        dc.load(path, discount=1, reward="cost")
    with pytest.raises(dc.ModelError, match="holds no discount"):
        dc.load(path)
    umb.write(path, umb.bridge(rewards={"steps": {"states": [7, 0, 0, 2]}}))
    assert dc.load(path, discount=1).rewards.max(axis=1).tolist() == [7, 0, 0, 2]


def test_a_chain_may_leave_out_what_the_format_implies(load):
    files = with_system(umb.contents([[[(1, 1)]], [[(0, 1)]]]), **{"#players": 0})
    del files["state-to-choices.bin"], files["choice-to-branches.bin"]
    model = load({f"./{name}": content for name, content in files.items()})
    assert model.mdp.transitions.toarray().tolist() == [[0, 1], [1, 0]]


@pytest.mark.parametrize(("initial", "start"), [((1, 3), [0, 0.5, 0, 0.5]), ((), [0.25] * 4)])
def test_initial_states_are_equally_likely(load, initial, start):
    assert load(umb.bridge(initial=initial)).mdp.start.tolist() == start


def test_choices_of_one_name_are_numbered_and_keep_their_names(load):
    model = load(umb.bridge(names=["go", "go", "é", ""]))
    assert model.mdp.actions == range(2)
    chosen = model.choices([1, 0, 0, 0]).to_dict("list")
    assert chosen == {"choice": [1, 0, 0, -1], "action": ["go", "é", "[]", "[]"]}


def test_a_tiny_probability_is_a_transition_and_zero_is_none(load):
    model = load(umb.contents([[[(0, 1.0), (1, 1e-300), (2, 0.0)]], [], []]))
    assert model.mdp.to_frame(3)[["next_state", "probability"]].to_numpy().tolist() == [
        [0, 1],
        [1, 1e-300],
        [1, 1],
    ]


def test_rounded_probabilities_are_renormalised_only_on_request(load):
    files = umb.contents([[[(0, 0.333)] * 3]])
    with pytest.raises(dc.ModelError, match=r"m.umb: state 0, action 0: .* sum to 0.999"):
        load(files)
    assert load(files, renormalise=True).mdp.dynamics.probabilities == pytest.approx([1 / 3] * 3)


def fractions(values, size):
    return b"".join(
        top.to_bytes(size // 16, "little", signed=True) + bottom.to_bytes(size // 16, "little")
        for top, bottom in values
    )


def exact(top, bottom, size):
    kind = {"type": "rational", "size": size}
    files = umb.contents([[[(0, 0), (0, 0)]]], rewards={"r": {"states": [0]}})
    files[PROBABILITIES] = fractions([(top, bottom), (bottom - top, bottom)], size)
    files["annotations/rewards/r/states/values.bin"] = fractions([(-7, 2)], size)
    files["index.json"]["annotations"]["rewards"]["r"]["type"] = kind
    return with_system(files, **{"branch-probability-type": kind})


@pytest.mark.parametrize(
    ("top", "bottom", "size"), [(1, 3, 128), (2**62 + 1, 2**63 + 5, 128), (10**99, 10**399, 4096)]
)
def test_fractions_become_the_nearest_doubles(load, top, bottom, size):
    mdp = load(exact(top, bottom, size)).mdp
    assert mdp.dynamics.probabilities[0] == float(Fraction(top, bottom))
    assert mdp.rewards.item() == -3.5


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (with_system(umb.bridge(), time="stochastic"), "continuous time"),
        (with_system(umb.bridge(), **{"#players": 2}), "game"),
        (with_system(umb.bridge(), **{"#observations": 2}), "POMDP"),
        (with_system(umb.bridge(), **{"branch-probability-type": None}), "without probabilities"),
        (
            with_system(umb.bridge(), **{"branch-probability-type": {"type": "double-interval"}}),
            "holds intervals",
        ),
        (with_system(umb.bridge(), **{"#states": 10**12}), "too many"),
        (with_system(umb.bridge(), **{"#states": 10**9}), "state-to-choices.bin has 40 bytes"),
        (with_system(umb.bridge(), **{"#states": "4"}), "index.json is damaged"),
        (with_system(umb.bridge(), **{"#initial-states": 2}), "marks 1 initial"),
        (umb.bridge() | {"index.json": {"format-version": 2}}, "version 2 of UMB"),
        (umb.bridge() | {"state-to-choices.bin": umb.words([0, 3, 2, 4, 4])}, "does not rise"),
        (umb.bridge() | {"branch-to-target.bin": umb.words([2**32] * 6)}, "only count to 3"),
        (umb.bridge() | {PROBABILITIES: umb.words([np.nan] * 6, "<f8")}, "NaN"),
        (umb.bridge(rewards={"r": {"states": [-np.inf] * 4}}), "'r' is infinite"),
        (umb.contents([[[]]]), "sum to 0"),
        (exact(1, 10**400, 4096), "beyond the range"),
        (exact(0, 0, 128), "denominator is 0"),
        ({"table.csv": b"a,b"}, "no index.json"),
    ],
)
def test_what_is_no_mdp_or_is_damaged_is_refused(load, files, message):
    with pytest.raises(dc.ModelError, match=rf"m\.umb: .*{message}"):
        load(files)


@pytest.mark.parametrize("packing", ["", "gz", "xz"])
def test_a_file_cut_anywhere_is_refused(tmp_path, packing):
    path = umb.write(tmp_path / "m.umb", umb.bridge(), packing)
    whole = path.read_bytes()
    # Every boundary between two members is a multiple of 512, and what follows the end is padding.
    end = len(whole) if packing else len(whole.rstrip(b"\0")) + 512
    for size in [*range(0, end, 64), end - 1]:
        path.write_bytes(whole[:size])
        with pytest.raises(dc.ModelError, match="truncated"):
            dc.io.load_model(path, 1)


def test_an_archive_past_the_size_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(compression, "BYTES_ALWAYS_ALLOWED", 10**6)
    (path := tmp_path / "m.umb").write_bytes(gzip.compress(bytes(3 * 10**6)))
    with pytest.raises(dc.ModelError, match="unpacks to over 1,000,000 bytes"):
        dc.io.load_model(path, 1)


def test_a_link_is_not_followed(tmp_path):
    path, link = umb.write(tmp_path / "m.umb", umb.bridge()), tarfile.TarInfo(PROBABILITIES)
    link.type, link.linkname = tarfile.SYMTYPE, "elsewhere"
    with tarfile.open(path, "a") as archive:
        archive.addfile(link)
    with pytest.raises(dc.ModelError, match="not a plain file"):
        dc.io.load_model(path, 1)


def hub(width):
    """State 0 may go to any of the next states, which all lead to the last; one way is cheapest."""
    states = [[[(k + 1, 1)] for k in range(width)], *[[[(width + 1, 1)]]] * width, []]
    costs = [-2 - abs(k - 4321) for k in range(width)] + [-1] * width
    rewards = {"r": {"choices": costs, "states": [-10] + [0] * (width + 1)}}
    return umb.contents(states, labels={"end": [width + 1]}, rewards=rewards)


def test_a_hub_is_refused_or_split_and_never_fills_the_memory(load):
    files = hub(5000)
    tracemalloc.start()
    with pytest.raises(dc.ModelError, match=r"state 0 has 5,000 choices.*split=True"):
        load(files)
    model = load(files, split=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10**7
    solution = dc.total_reward_program(model.mdp, until=model.sets["end"]).solve()
    assert solution.objective == pytest.approx(-13)
    assert model.choices(solution.policy.argmax(axis=1))["choice"][0] == 4321
    steps = dc.total_reward_program(model.paying("steps"), until=model.sets["end"])
    assert steps.solve().objective == pytest.approx(2)
    with pytest.raises(dc.ModelError, match="needs discount=1"):
        load(files, 0.9, split=True)


@given(st.data())
def test_every_choice_keeps_its_branches_and_rewards(tmp_path_factory, data):
    count = data.draw(st.integers(1, 4))
    targets = st.lists(st.integers(0, count - 1), min_size=1, max_size=3)
    choice = targets.map(lambda found: [(target, 1 / len(found)) for target in found])
    states = data.draw(st.lists(st.lists(choice, max_size=3), min_size=count, max_size=count))
    choices = [(s, k, each) for s, state in enumerate(states) for k, each in enumerate(state)]
    names = [data.draw(st.sampled_from(["", "a", "b"])) for _ in choices]
    n_branches = sum(len(each) for *_, each in choices)
    parts = {
        "states": 1e4 * np.arange(count),
        "choices": 100 * np.arange(len(choices)),
        "branches": np.arange(n_branches),
    }
    files = umb.contents(states, names=names, rewards={"r": parts})
    mdp = dc.load(umb.write(tmp_path_factory.getbasetemp() / "drawn.umb", files), 1)
    rows, branch = [], iter(range(n_branches))
    for c, (s, k, each) in enumerate(choices):
        action = k if isinstance(mdp.actions, range) else names[c] or "[]"
        rows += [[s, action, t, p, 1e4 * s + 100 * c + next(branch)] for t, p in each]
    rest = 0 if isinstance(mdp.actions, range) else "[]"
    rows += [[s, rest, s, 1, 1e4 * s] for s, state in enumerate(states) if not state]
    assert sorted(mdp.to_frame().to_numpy(object).tolist()) == sorted(rows)


def test_a_problem_file_names_a_models_labels_and_rewards(tmp_path):
    umb.write(tmp_path / "m.umb", umb.bridge())
    (path := tmp_path / "p.toml").write_text(
        '[model]\nfile = "m.umb"\ndiscount = 0.5\noptions = { reward = "prize" }\n'
        'danger = "over & !\\"Far side\\""\n[[source]]\ncolumn = { time = -1 }\n'
    )
    given = dc.report.load_problem(path).arguments()
    assert np.flatnonzero(given["danger"]).tolist() == [3]
    assert given["task"].rewards[0].tolist() == [5, 0, 0]
    assert given["library"].tasks[0].rewards[0].tolist() == [-1, -3, 0]
