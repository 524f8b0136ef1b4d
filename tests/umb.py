"""UMB archives for the tests, written from the format's specification."""

import io
import json
import tarfile
from itertools import accumulate

import numpy as np

DOUBLE = {"type": "double"}


def words(values, dtype="<u8"):
    return np.array(list(values), dtype).tobytes()


def bits(members, count):
    return sum(1 << member for member in members).to_bytes(8 * -(-count // 64), "little")


def boundaries(groups):
    return words(accumulate(map(len, groups), initial=0))


def contents(states, initial=(0,), labels=None, rewards=None, names=None):
    """The index and files of a model, given as each state's choices of (target, probability)."""
    choices = [choice for state in states for choice in state]
    branches = [branch for choice in choices for branch in choice]
    known = list(dict.fromkeys(names or ()))
    index = {
        "format-version": 1,
        "format-revision": 0,
        "transition-system": {
            "time": "discrete",
            "#players": 1,
            "#states": len(states),
            "#initial-states": len(initial),
            "#choices": len(choices),
            "#choice-actions": len(known),
            "#branches": len(branches),
            "#branch-actions": 0,
            "#observations": 0,
            "branch-probability-type": DOUBLE,
        },
        "annotations": {"aps": {}, "rewards": {}},
    }
    files = {
        "index.json": index,
        "state-to-choices.bin": boundaries(states),
        "state-is-initial.bin": bits(initial, len(states)),
        "choice-to-branches.bin": boundaries(choices),
        "branch-to-target.bin": words(target for target, _ in branches),
        "branch-to-probability.bin": words((chance for _, chance in branches), "<f8"),
    }
    if names:
        files["actions/choices/values.bin"] = words(map(known.index, names), "<u4")
        files["actions/choices/string-mapping.bin"] = boundaries(map(str.encode, known))
        files["actions/choices/strings.bin"] = "".join(known).encode()
    for k, (name, members) in enumerate((labels or {}).items()):
        entry = {"alias": name, "applies-to": ["states"], "type": {"type": "bool"}}
        index["annotations"]["aps"][f"l{k}"] = entry
        files[f"annotations/aps/l{k}/states/values.bin"] = bits(members, len(states))
    for name, parts in (rewards or {}).items():
        index["annotations"]["rewards"][name] = {"applies-to": list(parts), "type": DOUBLE}
        for part, values in parts.items():
            files[f"annotations/rewards/{name}/{part}/values.bin"] = words(values, "<f8")
    return files


def write(path, files, compression=""):
    with tarfile.open(path, f"w:{compression}", format=tarfile.USTAR_FORMAT) as archive:
        for name, content in files.items():
            data = json.dumps(content).encode() if isinstance(content, dict) else content
            entry = tarfile.TarInfo(name)
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    return path


def bridge(**changes):
    """From state 0, a dash wins (2) or falls (3), and a walk goes by state 1, and may stall."""
    states = [[[(2, 0.75), (3, 0.25)], [(1, 1.0)]], [[(1, 0.5), (2, 0.5)]], [[(2, 1.0)]], []]
    given = {
        "labels": {"Far side": [2], "over": [2, 3]},
        "rewards": {
            "time": {"states": [1, 1, 0, 0], "choices": [0, 2, 0, 0]},
            "prize": {"branches": [8, -4, 0, 0, 1, 0]},
        },
        "names": ["dash", "walk", "walk", ""],
    }
    return contents(states, **given | changes)
