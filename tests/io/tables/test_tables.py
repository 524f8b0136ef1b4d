import gzip
import sys
import zipfile

import numpy as np
import pandas as pd
import pytest
import zstandard
from hypothesis import given
from reference import optimal_values, seeds

import dualcat as dc
from dualcat.io.tables import compression, delimited
from dualcat.io.tables.delimited import SAMPLE_CHARACTERS

HEADER = "state,action,next_state,probability,reward\n"
ROWS = """\
bank,rest,bank,1,0.5
bank,swim,mid river,0.75,-1.25
bank,swim,bank,0.25,0
mid river,swim,sea,1,1250.5
"""
RIVER = HEADER + ROWS


@pytest.fixture
def load(tmp_path):
    def load(text, *, saved_as="utf-8", read=dc.load, **options):
        path = tmp_path / "table.csv"
        path.write_bytes(text.encode(saved_as))
        return read(path, discount=0.5, **options)

    return load


def assert_is_river(mdp):
    assert (mdp.states, mdp.actions) == (("bank", "mid river", "sea"), ("rest", "swim"))
    assert mdp.to_frame().values.tolist() == [
        ["bank", "rest", "bank", 1, 0.5],
        ["bank", "swim", "mid river", 0.75, -1.25],
        ["bank", "swim", "bank", 0.25, 0],
        ["mid river", "swim", "sea", 1, 1250.5],
        ["sea", "rest", "sea", 1, 0],
        ["sea", "swim", "sea", 1, 0],
    ]


def each_line(change, text=RIVER):
    return "".join(change(line) + "\n" for line in text.splitlines())


GERMAN = RIVER.replace(",", ";").replace(".", ",")
FORMS = {
    "clean": RIVER,
    "byte-order mark": "\ufeff" + RIVER,
    "CRLF": RIVER.replace("\n", "\r\n"),
    "CR": RIVER.replace("\n", "\r"),
    "no last newline": RIVER.strip(),
    "semicolons": RIVER.replace(",", ";"),
    "decimal commas": GERMAN,
    "thousands points": GERMAN.replace("1250", "1.250"),
    "thousands commas": RIVER.replace("1250.5", '"1,250.5"'),
    "thousands spaces": GERMAN.replace("1250", "1\u202f250"),
    "quoted decimal commas": each_line(lambda line: '"' + line.replace(";", '","') + '"', GERMAN),
    "tabs": RIVER.replace(",", "\t"),
    "spaces": RIVER.replace("mid river", '"mid river"').replace(",", "   "),
    "padding": RIVER.replace(",", " , "),
    "capitals": "State, ACTION ,Next State,Probability,Reward\n" + ROWS,
    "CRAAM": '"idstatefrom","idaction","idstateto","probability","reward"\n' + ROWS,
    "columns reversed": each_line(lambda line: ",".join(line.split(",")[::-1])),
    "empty rows": RIVER.replace("\n", "\n\n,,,,\n  \n"),
    "title": 'The "river; a state, action and reward model\n,,,,\nsep=,\n' + RIVER,
    "trailing commas": each_line(lambda line: line + ",,"),
    "an index": "," + HEADER + each_line(lambda line: "7," + line, ROWS),
    "notes": HEADER.replace("\n", ",note\n") + ROWS.replace("0.5\n", '0.5,"two\nlines"\n'),
    "one idoutcome": "idoutcome," + HEADER + each_line(lambda line: "0," + line, ROWS),
    "percent and fraction": RIVER.replace("0.75", "75%").replace("0.25", "1/4").replace("-", "−"),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_reads_as_the_clean_one(load, form):
    assert_is_river(load(FORMS[form]))


def test_the_river_has_its_closed_form_values(load):
    bank = 0.75 * (-1.25 + 0.5 * 1250.5) / (1 - 0.5 * 0.25)
    np.testing.assert_allclose(dc.solve(load(RIVER)).values, [bank, 1250.5, 0], atol=1e-9)


def test_an_accent_is_the_same_however_it_is_encoded(load):
    assert load(HEADER + "caf\xe9,x,cafe\u0301,1,0\n").states == ("café",)


def test_another_encoding_must_be_named(load):
    with pytest.raises(dc.ModelError, match="encoding="):
        load(RIVER, saved_as="utf-16")
    assert_is_river(load(RIVER, saved_as="utf-16", encoding="utf-16"))


def test_ids_from_one_with_ragged_actions_and_repeated_rows(load):
    mdp = load(HEADER + "2,2,1,0.7,0\n1,1,2,0.7,1\n2,1,3,1,0\n1,1,2,0.3,5\n2,2,1,0.3,0\n")
    assert (mdp.states, mdp.actions) == ((1, 2, 3), (1, 2))
    assert mdp.allowed.tolist() == [[True, False], [True, True], [True, True]]
    assert mdp.transitions[0, 1] == 1
    assert mdp.rewards[0, 0] == pytest.approx(2.2)
    assert mdp.reward_variances[0, 0] == pytest.approx(0.7 * 0.3 * 4**2)


@pytest.mark.parametrize(
    ("cells", "labels"),
    [
        ("NA|null|None|True|nan", ("NA", "null", "None", "True", "nan")),
        ("007|08|1e3|1.50", ("007", "08", "1e3", "1.50")),
        ("10|9|-1|2.5", (-1, 2.5, 9, 10)),
        ("end|1000000000000|0", (0, 10**12, "end")),
        ("123456789012|123456789013|223456789012", (123456789012, 123456789013, 223456789012)),
        ("abcdefgh1|abcdefgh2|bbcdefgh1", ("abcdefgh1", "abcdefgh2", "bbcdefgh1")),
        (f"{2**70 + 1}|{2**70}", (2**70, 2**70 + 1)),
        ('"(0, 1)"|(a)|\'tis|été', ((0, 1), "(a)", "'tis", "été")),
        ("'7'|7", (7, "7")),
    ],
)
def test_ids_come_back_as_typed(load, cells, labels):
    mdp = load(HEADER + "".join(f"{cell},go,{cell},1,0\n" for cell in cells.split("|")))
    assert repr(mdp.states) == repr(labels)


@pytest.mark.parametrize("label", [123456789, 10**20, "a rather long name for a state", "007"])
def test_an_id_unlike_those_at_the_top_is_read_whole(load, label):
    count = SAMPLE_CHARACTERS // 10
    rows = "".join(f"{n},0,{n},1,0\n" for n in range(100, count))
    assert load(f"{HEADER}{rows}{label},0,100,1,0\n").states[-1] == label


@pytest.mark.parametrize("label", [2**53 - 1, -1, 2.5, "end"])
def test_a_large_file_keeps_an_id_unlike_those_at_the_top(load, label):
    # pandas parses a long file in parts, each of which finds its own types.
    rows = "".join(f"{n % 7},0,{n % 5},0,0\n" for n in range(delimited.LARGE_BYTES // 10))
    ends = "".join(f"{n},0,{label},1,{n}\n" for n in range(7))
    mdp = load(f"{HEADER}\n{rows}{ends}7,0,0,1,1/2\n\n")
    assert set(mdp.states) == {*range(8), label}
    assert repr(mdp.states[1]) in ("0", "1")
    assert mdp.rewards.sum() == 21.5


@pytest.mark.parametrize("gap", ["", "\n"])
@pytest.mark.parametrize("label", [2**53 + 1, 2**63, "007", "-07", "+7", "-0", "1e3", "7.50", 7.0])
def test_a_large_file_reads_a_late_id_as_a_small_one_does(load, label, gap):
    rows = "1,0,1,0,0\n" * (delimited.LARGE_BYTES // 10)
    assert repr(load(f"{HEADER}{rows}{gap}1,0,{label},1,0\n").states) == repr((1, label))


def test_a_large_file_of_words_keeps_a_long_run_of_padded_ids(load):
    rows = "a,0,a,0,0\n" * SAMPLE_CHARACTERS + "a,0,007,0,0\n" * 400_000
    assert load(f"{HEADER}{rows}a,0,007,1,0\n").states == ("a", "007")


def test_a_large_file_refuses_two_spellings_of_an_id(load):
    rows = "7,0,7,0,0\n" * (delimited.LARGE_BYTES // 10)
    with pytest.raises(dc.ModelError, match="'007' may or may not be 7 "):
        load(f'{HEADER}{rows}7,0,"007",1,0\n', saved_as="utf-16", encoding="utf-16")


def test_a_large_file_keeps_its_leading_zeros(load):
    rows = "007,0,08,0,0\n" * (delimited.LARGE_BYTES // 10)
    assert load(f"{HEADER}{rows}007,0,08,1,0\n").states == ("007", "08")


def river_frame():
    rows = [row.split(",") for row in ROWS.splitlines()]
    frame = pd.DataFrame(rows, columns=HEADER.strip().split(","))
    return frame.astype({"probability": float, "reward": float})


PACKED = ["csv.gz", "CSV.GZ", "zip", "csv.bz2", "csv.xz", "csv.zst", "tar", "tar.gz"]
WRITERS = dict.fromkeys(PACKED, "to_csv") | {"xlsx": "to_excel"}


@pytest.mark.parametrize("suffix", [*WRITERS, "parquet"])
def test_a_table_in_any_format_and_a_damaged_one(tmp_path, suffix):
    write, path = WRITERS.get(suffix, "to_parquet"), tmp_path / f"river.{suffix}"
    getattr(river_frame(), write)(path)
    assert_is_river(dc.load(path, 0.5))
    path.write_bytes(path.read_bytes()[:60])
    with pytest.raises(dc.ModelError, match=r"river.*(cannot be read|is empty)"):
        dc.load(path, 0.5)


def test_a_zip_file_must_hold_one_table(tmp_path):
    with zipfile.ZipFile(tmp_path / "river.zip", "w") as packed:
        for name in ("data/", "data/river.csv", "__MACOSX/data/._river.csv"):
            packed.writestr(name, RIVER * name.endswith("/river.csv"))
    assert_is_river(dc.load(tmp_path / "river.zip", 0.5))
    with zipfile.ZipFile(tmp_path / "river.zip", "a") as packed:
        packed.writestr("other.csv", RIVER)
    with pytest.raises(dc.ModelError, match="holds 2 files"):
        dc.load(tmp_path / "river.zip", 0.5)


def test_a_zst_file_without_its_end_is_refused(tmp_path):
    packer = zstandard.ZstdCompressor().compressobj()
    block = packer.compress(RIVER.encode()) + packer.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK)
    (tmp_path / "river.zst").write_bytes(block)
    with pytest.raises(dc.ModelError, match="cut short"):
        dc.load(tmp_path / "river.zst", 0.5)


@pytest.mark.parametrize(
    ("suffix", "package"), [("zst", "zstandard"), ("xlsx", "openpyxl"), ("xls", "xlrd")]
)
def test_a_missing_package_is_named(tmp_path, monkeypatch, suffix, package):
    path = tmp_path / f"river.{suffix}"
    with zipfile.ZipFile(path, "w") as book:
        book.writestr("xl/workbook.xml", "")
    if suffix == "xls":
        path.write_bytes(bytes.fromhex("d0cf11e0a1b11ae1"))
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(dc.ModelError, match=f"pip install .*{package}"):
        dc.load(path, 0.5)


def test_a_file_that_unpacks_without_end_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(compression, "BYTES_ALWAYS_ALLOWED", 10_000)
    (tmp_path / "river.gz").write_bytes(gzip.compress(RIVER.encode() + b"\n" * 10**6))
    with pytest.raises(dc.ModelError, match="unpacks to over"):
        dc.load(tmp_path / "river.gz", 0.5)


def test_a_workbook_as_a_person_keeps_it(tmp_path):
    def load(**sheets):
        with pd.ExcelWriter(tmp_path / "book.xlsx") as book:
            pd.DataFrame([["The state of the river"]]).to_excel(book, sheet_name="Notes")
            for title, frame in sheets.items():
                frame.to_excel(book, sheet_name=title, startrow=2, startcol=1, index=False)
        return dc.load(tmp_path / "book.xlsx", 0.5)

    river = river_frame()
    assert_is_river(load(Model=river.assign(probability=[1, "75%", "0,25", 1])))
    labelled = river.assign(state=[7, "7", 7, "(0, 1)"], next_state=["NA", "(0, 1)", 7, "008"])
    assert load(Model=labelled).states == (7, (0, 1), "NA", "008")
    with pytest.raises(dc.ModelError, match="sheet 'Model', row 6: the cell for reward is empty"):
        load(Model=river.assign(reward=[0, 0, None, 0]))
    with pytest.raises(dc.ModelError, match="'Old' and 'New' both hold a table"):
        load(Old=river, New=river)


@given(seeds)
def test_floats_are_read_to_the_last_bit(tmp_path_factory, seed):
    rng = np.random.default_rng(seed)
    rewards = rng.normal(size=50) * 10.0 ** rng.integers(-30, 30, size=50)
    text = HEADER + "".join(f"{n},0,0,1,{reward!r}\n" for n, reward in enumerate(rewards.tolist()))
    path = tmp_path_factory.mktemp("floats") / "table.csv"
    path.write_text(text if seed % 2 else text.replace(",", ";").replace(".", ","))
    assert dc.load(path, 0.5).rewards.ravel().tolist() == rewards.tolist()


def test_a_lone_separator_of_thousands_needs_the_decimal_mark(load):
    for cell, point, comma in [("1.234", 1.234, 1234), ("1,234", 1234, 1.234)]:
        text = HEADER.replace(",", ";") + f"a;x;a;1;{cell}\n"
        with pytest.raises(dc.ModelError, match=r"line 2: .* may be .*decimal="):
            load(text)
        assert load(text, decimal=".").rewards[0, 0] == point
        assert load(text, decimal=",").rewards[0, 0] == comma
    assert load(HEADER + "a,x,a,1,1.234\n").rewards[0, 0] == 1.234


def test_a_mistyped_label_is_not_blamed_on_rounding_and_is_counted(load):
    with pytest.raises(dc.ModelError, match=r"sum to 0\.75, not 1; look for a row that is missing"):
        load(RIVER.replace("bank,swim,bank", "bank,swin,bank"))
    for text, count in ((RIVER, 1), (RIVER.replace("swim,bank", "swim,shore"), 2)):
        assert load(text, read=dc.io.load_table).summary()["states_without_rows"] == count


def two_states(first, second, **columns):
    moves = {"state": [first], "action": "go", "next_state": [second]}
    return pd.DataFrame(moves | {"probability": 1, "reward": 1} | columns)


@pytest.mark.parametrize(
    "names",
    [
        "rapids|rapdis", "rapids|rapid", "rapids|rappids", "rapids|rapods", "bank|bnk", "sea|sae",
        "a|A", "mid river|mid_river", "room 12|Room12", "room 12|rom 12", "room 12|room 012",
        "s_1|s1", "room B|rooom B", "café|cafe",
    ],
)  # fmt: skip
def test_a_near_miss_is_an_ending_only_if_the_table_says_so(names):
    name, slip = names.split("|")
    with pytest.raises(dc.ModelError, match=f"row 0: next_state '{slip}' .* misspelt '{name}'"):
        dc.load(two_states(name, slip), 0.5)
    with_row = pd.concat([two_states(name, slip), two_states(slip, slip, reward=0)])
    for frame in (two_states(name, slip, terminated=True), with_row):
        assert dc.solve(dc.load(frame, 0.5)).values.tolist() == [1, 0]


@pytest.mark.parametrize(
    "names",
    [
        "room 12|room 13", "room 1|room 12", "room 12|room 21", "room|room 1", "level-1|level1",
        "room A|room B", "stateA|stateB", "stage II|stage III", "x1y12|x11y2", "1 11|11 1",
        "stock>0|stock=0", "a|b", "s1|t1", "low|row", "active|inactive",
    ],
)  # fmt: skip
def test_numbered_and_short_names_are_no_near_misses(names):
    assert dc.load(two_states(*names.split("|")), 0.5).states == tuple(names.split("|"))


@given(seeds)
def test_any_one_slip_is_noticed(seed):
    rng = np.random.default_rng(seed)
    name = "".join(rng.permutation(list("abcdefghjklm"))[: rng.integers(4, 12)])
    at = rng.integers(len(name) - 1)
    slip = name[:at] + ["", "z", "z" + name[at], name[at + 1] + name[at]][seed % 4]
    slip += name[at + 1 + (seed % 4 == 3) :]
    with pytest.raises(dc.ModelError, match=f"'{slip} 7' has no rows"):
        dc.load(two_states(f"{name} 7", f"{slip} 7"), 0.5)
    assert dc.load(two_states(f"{name} 7", f"{slip} 8"), 0.5).n_states == 2


def test_a_mistyped_state_does_not_take_an_action_away(load, tmp_path):
    text = RIVER.replace("bank,rest", "bnak,rest")
    for start in (None, {"bank": 1}):
        with pytest.raises(dc.ModelError, match=r"line 2: no row enters 'bnak'.* 'bank' lacks"):
            load(text, start=start)
    meant = load(text, start={"bnak": 1}).with_start([0, 1, 0, 0])
    dc.save(tmp_path / "meant.csv", meant)
    assert dc.load(tmp_path / "meant.csv", 0.5).states == ("bnak", "bank", "mid river", "sea")


def test_rounded_probabilities_are_renormalised_only_on_request(load):
    text = HEADER + "a,x,a,0.333,0\na,x,b,0.333,0\na,x,c,0.333,3\n"
    with pytest.raises(dc.ModelError, match=r"line 2: state 'a', action 'x'.*0\.999.*renormalise="):
        load(text)
    assert load(text, renormalise=True).rewards[0, 0] == pytest.approx(1)


FAULTS = [
    (RIVER + "sea,swim,sea,1,\n", "line 6: the cell for reward is empty"),
    ("Title\n\n" + RIVER + "\n,swim,sea,1,0\n", "line 9: the cell for state is empty"),
    (FORMS["notes"] + "sea,swim\n", "line 8: the cell for next_state is empty"),
    (RIVER + "sea,swim,sea,1,NaN\n", "line 6: reward is 'NaN', which is not a number"),
    (RIVER + "sea,swim,sea,1,1_0\n", "line 6: reward is '1_0'"),
    (RIVER + "sea,swim,sea,1,inf\n", r"line 6: the reward is \+inf"),
    (HEADER + "a,x,a,True,1\n", "line 2: probability is 'True'"),
    (RIVER + "sea,swim,sea,1,2,5\n", "line 6: the row has more cells"),
    (HEADER + "a,x,a,1,2,5\n", "line 2: the row has more cells"),
    (GERMAN + "sea;swim;sea;1;2.5\n", "line 6: .*decimal mark is ','"),
    (RIVER + "sea,swim,sea,-1,0\n", "line 6: the probability is -1"),
    (RIVER + "sea,swim,sea,0,0\n", "line 6: .* sum to 0, not 1"),
    (RIVER + ROWS, "line 2: .* sum to 2, not 1"),
    (RIVER + 'sea,"swim,sea,1,0\n', "line 6: a quotation mark"),
    (RIVER.replace("swim,bank", "swim,Bank"), "line 4: next_state 'Bank' has no rows"),
    (HEADER + "a,x,swept,1,0\na,y,swpet,1,0\n", "'swpet' has no rows.* 'swept'"),
    (RIVER.replace("\nmid river", "\nmid\xa0river"), "line 3: .* may or may not be .* line 5"),
    (HEADER + "1,x,1.0,1,0\n", "1.0 may or may not be 1 "),
    (HEADER + "7,x,007,1,0\n", "'007' may or may not be 7 "),
    (HEADER + '1000,x,"1,000",1,0\n', "may or may not be 1000 "),
    (HEADER + "1,x,2,1,0\n2,x,NA,1,0\n", "line 3: next_state is 'NA' among numbers"),
    (HEADER.replace("\n", ",Reward\n") + ROWS, "columns 5 .* and 6 .* both stand for 'reward'"),
    (HEADER.replace("\n", ",idstateto\n") + ROWS, "both stand for 'next_state'"),
    (RIVER.replace("reward", "rewards"), "no column is named 'reward'.* is it 'rewards'"),
    (ROWS, "no column is named 'state'; the header has 'bank'"),
    ("idoutcome," + HEADER + "0,a,x,a,1,0\n1,a,x,a,1,2\n", "line 3: .*2 alternative models"),
    ("state,action,reward,next_state,terminated\na,x,1,b,true\n", "from_log"),
    (HEADER, "no rows"),
    ("\n \n", "is empty"),
    (HEADER + "".join(f"{n},{n},0,1,0\n" for n in range(5000)), "20,000,000 pairs"),
]


@pytest.mark.parametrize(("text", "message"), FAULTS, ids=[message for _, message in FAULTS])
def test_a_fault_is_named_with_its_line(load, text, message):
    with pytest.raises(dc.ModelError, match=message):
        load(text)


def test_surplus_cells_far_down_are_noticed(load):
    rows = "a,x,a,0,0\n" * (SAMPLE_CHARACTERS // 5)
    for tail in ("5", "5,6"):
        with pytest.raises(dc.ModelError, match=f"line {rows.count('a,x') + 3}: .*more cells"):
            load(f"Title\n{HEADER}{rows}a,x,a,1,2,{tail}\n")


def test_further_columns_follow_their_rows(load):
    table = load(
        "state,action,next_state,probability,reward,Fuel Cost,wet,note\n"
        "3,x,2,1,0,7,no,fine\n1,x,3,0.25,0,8,TRUE,\n1,x,1,0,0,99,no,\n1,x,2,0.75,0,4,no,\n",
        read=dc.io.load_table,
    )
    assert table.mdp.with_rewards(table.column("fuel_cost")).rewards.ravel().tolist() == [5, 0, 7]
    assert table.cost("wet").ravel().tolist() == [0.25, 0, 0]
    assert table.features("Fuel Cost", "wet").table.tolist() == [[8, 1], [4, 0], [0, 0], [7, 0]]
    with pytest.raises(dc.ModelError, match="line 3: the cell for note is empty"):
        table.column("note")
    with pytest.raises(dc.ModelError, match="is it 'wet'"):
        table.column("wett")


@pytest.mark.parametrize(
    "name",
    [
        "terminated",
        "done",
        "terminals",
        "Dones",
        "is_terminal",
        "isDone",
        "episode end",
        "ends_episode",
        "terminates_episode",
        "done_flag",
        "end of episode",
    ],
)
def test_a_table_may_end_episodes(load, name):
    table = load(HEADER.replace("\n", f",{name}\na,x,a,1,3,true\n"), read=dc.io.load_table)
    assert table.mdp.states == ("a", "terminal")
    assert dc.solve(table.mdp).values[0] == pytest.approx(3)
    assert table.column("reward").table.tolist() == [3, 0]


def test_the_start_is_given_by_label_or_by_a_column(load):
    assert load(RIVER, start={"mid river": 1}).start.tolist() == [0, 1, 0]
    assert load(RIVER, start=pd.Series({"sea": 0.25, "bank": 0.75})).start.tolist() == [
        0.75,
        0,
        0.25,
    ]
    with pytest.raises(dc.ModelError, match="repeats state 'sea'"):
        load(RIVER, start=pd.Series([0, 1], ["sea", "sea"]))
    text = HEADER.replace("\n", ",start_probability\na,x,b,1,0,0.25\nb,x,c,1,0,0.75\n")
    assert load(text).start.tolist() == [0.25, 0.75, 0]
    with pytest.raises(dc.ModelError, match=r"line 2: start_probability is 0\.25, but 0\.5"):
        load(text + "a,y,a,1,0,0.5\n")
    with pytest.raises(dc.ModelError, match="'shore'"):
        load(RIVER, start={"shore": 1})


@given(seeds)
def test_a_shuffled_frame_gives_the_model_that_it_lists(seed):
    rng = np.random.default_rng(seed)
    transitions, rewards = rng.dirichlet(np.ones(3), (3, 2)), rng.normal(size=(3, 2, 3))
    ids = np.sort(rng.choice([5, 40, 10**12][seed % 3], 3, replace=False))
    rows = [
        (ids[s], a, ids[t], transitions[s, a, t], rewards[s, a, t])
        for s, a, t in np.ndindex(3, 2, 3)
    ]
    frame = pd.DataFrame(rows, columns=HEADER.strip().split(",")).sample(frac=1, random_state=seed)
    mdp = dc.load(frame, 0.9)
    assert list(mdp.states) == ids.tolist()
    np.testing.assert_allclose(
        optimal_values(mdp), optimal_values(dc.MDP(transitions, rewards, 0.9))
    )


def test_frames_of_every_kind():
    frame = pd.DataFrame([row.split(",") for row in ROWS.splitlines()], columns=HEADER.split(","))
    assert_is_river(dc.load(frame, 0.5))
    assert_is_river(dc.load(frame.astype("category"), 0.5))
    assert_is_river(dc.load(frame.set_index(["state", "action"]), 0.5))
    assert_is_river(dc.load(dc.load(frame, 0.5).to_frame().convert_dtypes(), 0.5))
    cells = frame.assign(state=[(0, 0)] * 3 + [(0, 1)], next_state=[(0, 0), (0, 1), (0, 0), "end"])
    assert dc.load(cells, 0.5).states == ((0, 0), (0, 1), "end")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"next_state": ["2", "1"]}, "'2' may or may not be 2 "),
        ({"next_state": [2, None]}, "row q: the cell for next_state is empty"),
        ({"reward": [np.nan, 0]}, "row p: the cell for reward is empty"),
        ({"state": [[1], [2]]}, "numbers, words or tuples"),
    ],
)
def test_a_frames_fault_is_named_with_its_row(change, message):
    columns = {"state": [1, 2], "action": 0, "next_state": [2, 1], "probability": 1, "reward": 0}
    with pytest.raises(dc.ModelError, match=message):
        dc.load(pd.DataFrame(columns | change, index=["p", "q"]), 0.5)


def test_a_table_needs_a_discount(tmp_path):
    with pytest.raises(dc.ModelError, match="discount="):
        dc.load(tmp_path / "table.csv")


@pytest.mark.parametrize("name", ["not_done", "nextIsTerminal", "last step", "TERM"])
def test_an_unknown_column_that_may_end_episodes_is_refused(load, name):
    header = HEADER.replace("\n", f",{name}")
    with pytest.raises(dc.ModelError, match=f"{name!r}.*name it 'terminated'"):
        load(f"{header}\na,x,a,1,3,1\n")
    assert load(f"{header},terminated\na,x,a,1,3,1,false\n").states == ("a",)
    assert load(f"{header}\na,x,a,1,3,2.5\n").states == ("a",)


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("gap", ["\n", ",,,,\n", "\n\n \n"])
def test_a_large_file_with_empty_rows_keeps_its_ids_and_line_numbers(load, gap, newline):
    rows = HEADER + "1,0,1,0,0\n" * (delimited.LARGE_BYTES // 10) + gap
    mdp = load(f"{rows}1,0,2,1,0\n{gap}3,05,1,1,0\n".replace("\n", newline))
    assert repr((mdp.states, mdp.actions)) == repr(((1, 2, 3), (0, "05")))
    line = rows.count("\n") + 1
    with pytest.raises(dc.ModelError, match=f"line {line}: the cell for action is empty"):
        load(f"{rows}1,,2,1,0\n".replace("\n", newline))
