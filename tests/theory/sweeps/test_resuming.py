"""What a sweep reuses from its directory, and what it leaves alone there."""

import os
import subprocess
import sys
import warnings
from types import ModuleType

import pytest

import dualcat as dc
from dualcat.theory import draw, sweep
from dualcat.theory.sweeps import records
from dualcat.theory.sweeps.fingerprint import fingerprint

FALSE = dc.Claim("false", lambda x: 1, lambda x: 0)

# Each defines `limit()`, which returns whatever is put in place of N.
WAYS = {
    "literal": "def limit(): return N",
    "constant": "K = N\ndef limit(): return K",
    "closure": "def make(k): return lambda: k\nlimit = make(N)",
    "default": "def limit(k=N): return k",
    "keyword": "def limit(*, k=N): return k",
    "helper": "def f(n): return f(n - 1) if n else N\ndef limit(): return f(2)",
    "inner": "K = N\ndef limit(): return sum(K for _ in [0])",
    "array": "import numpy as np\nK = np.zeros(5000)\nK[2500] = N\ndef limit(): return K.sum()",
    "table": "K = {'a': [lambda: N]}\ndef limit(): return K['a'][0]()",
    "set": "def limit(): return len({'a', 'b', 'c'} & {'a', 'b' * N})",
    "partial": "from functools import partial\nlimit = partial(abs, N)",
    "attribute": "def limit(): return limit.k\nlimit.k = N",
    "module": "helpers.K = N\ndef limit(): return helpers.K",
    "wrapped": "import functools, math\n@functools.wraps(math.exp)\ndef limit(): return N",
}
UNFOLLOWED = {
    "file": "def limit(): return float(open('k').read())",
    "numpy's file": "import numpy as np\ndef limit(): return np.loadtxt('k')",
    "renamed": "from numpy import load as get\ndef limit(): return get('k')",
    "path": "from pathlib import Path\nK = Path('k')\ndef limit(): return len(K.read_text())",
    "environment": "import os\ndef limit(): return len(os.environ['K'])",
    "import": "def limit():\n    import mine\n    return mine.K",
    "lookup": "def limit(): return globals()['K']",
    "class": "class Limit:\n    def __call__(self): return 1\nlimit = Limit()",
    "cache": "from functools import cache\n@cache\ndef limit(): return 1",
}
CLAIM = "\nimport dualcat as dc\nclaim = dc.Claim('mine', lambda x: 0, lambda x: limit())"


def fingerprint_of(source):
    names = {"__name__": "mine", "helpers": ModuleType("helpers")}
    exec(source + CLAIM, names)
    return fingerprint((names["claim"],))


@pytest.mark.parametrize("source", WAYS.values(), ids=WAYS)
def test_the_fingerprint_follows_an_edit_but_not_a_comment(source):
    first, second = (source.replace("N", number) for number in "12")
    assert fingerprint_of(first) == fingerprint_of("# A comment.\n" + first)
    assert fingerprint_of(first) != fingerprint_of(second)


@pytest.mark.parametrize("source", UNFOLLOWED.values(), ids=UNFOLLOWED)
def test_what_could_change_unseen_has_no_fingerprint(source):
    assert fingerprint_of(source) is None


def test_the_fingerprint_is_the_same_in_every_process():
    script = (
        f"{WAYS['set'].replace('N', '1')}{CLAIM}\n"
        "from dualcat.theory.sweeps.fingerprint import fingerprint\n"
        "print(len(found := fingerprint((claim, *dc.theory.CLAIMS))), found)"
    )
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", script], env=os.environ | {"PYTHONHASHSEED": seed}
        )
        for seed in "12"
    )
    assert first == second


@pytest.mark.parametrize("through", ["closure", "file"])
def test_an_edit_that_spares_the_first_batch_is_not_mixed_in(tmp_path, monkeypatch, through):
    monkeypatch.setattr("dualcat.theory.sweeps.sweep.BATCH", 2)
    late, file = draw(0, 5).instance().task.rewards.sum(), tmp_path / "limit.txt"

    def claim(number):
        file.write_text(str(number))
        limit = (lambda: number) if through == "closure" else (lambda: float(file.read_text()))
        return dc.Claim(
            "mine", lambda x: 1, lambda x: limit() if x.task.rewards.sum() == late else 2
        )

    assert sweep(6, claims=claim(2), out=tmp_path).violations("mine") == []
    # A shorter sweep leaves the old claim's last batch on disk.
    with pytest.warns(UserWarning, match="checked again"):
        sweep(4, claims=claim(0), out=tmp_path)
    with pytest.warns(UserWarning, match="checked again"):
        assert sweep(6, claims=claim(0), out=tmp_path).violations("mine") == [5]


def test_the_shipped_claims_resume(tmp_path, monkeypatch):
    monkeypatch.setattr("dualcat.theory.sweeps.sweep.BATCH", 1)
    sweep(3, out=tmp_path)
    drawn = []
    monkeypatch.setattr(
        records, "draw", lambda *given, **rest: drawn.append(given[1]) or draw(*given, **rest)
    )
    sweep(4, out=tmp_path)
    assert drawn == [0, 3]


def test_only_files_that_the_sweep_wrote_are_replaced_or_removed(tmp_path):
    folder = tmp_path / "violated"
    sweep(4, claims=FALSE, out=tmp_path)
    copied = (folder / "instance-0.toml").read_text()
    mine = {
        "instance-1.toml": "# Edited, and still violated.",
        "instance-3.toml": "# Edited, and beyond the shorter sweep.",
        "instance-0-edited.toml": "",
        "instance-77.toml": copied,
    }
    for name, text in mine.items():
        (folder / name).write_text(text)
    with pytest.warns(UserWarning, match="instance-1.toml is kept"):
        sweep(2, claims=FALSE, out=tmp_path)
    found = {path.name: path.read_text() for path in folder.iterdir()}
    assert found == mine | {"instance-0.toml": copied}


def test_another_sweep_replaces_the_files_of_the_last(tmp_path):
    sweep(2, claims=FALSE).write(tmp_path)
    with warnings.catch_warnings(action="error", category=UserWarning):
        sweep(1, seed=9, claims=FALSE).write(tmp_path)
    (only,) = (tmp_path / "violated").iterdir()
    assert only.read_text("utf-8") == draw(9, 0).to_toml()
