"""Every result survives pickling and deep copying, and its arrays stay read-only."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import dualcat as dc

GRID = dc.domains.Grid("S.x\n..G")
CAUTION = dc.Barrier(GRID.danger, 0.5)
BOX = (0.14, 0.22, 0.07, 0.13)


def library():
    return dc.Library.from_tasks([GRID.mdp], GRID.features)


def learning():
    return dc.Learner(-1).on_model(GRID.mdp, GRID.features, [GRID.weights], 50)


def arm():
    return dc.domains.Reacher((8, 5, 3, 3))


RESULTS = {
    "grid": lambda: GRID,
    "rooms": lambda: dc.domains.FourRoom("S1xG"),
    "library": library,
    "large library": lambda: dc.Library.from_tasks([dc.domains.garnet(300, 2)]),
    "fit": lambda: library().fit(GRID.mdp),
    "cat": lambda: dc.cat(library(), GRID.mdp, CAUTION),
    "guarded": lambda: dc.guarded_transfer(library(), GRID.mdp, CAUTION),
    "frontier": lambda: dc.frontier(GRID.mdp, [GRID.mdp.rewards, GRID.danger]),
    "growth": lambda: dc.grow_library(library(), family=[GRID.weights, -GRID.weights]),
    "learning": learning,
    "learned": lambda: learning().library,
    "comparison": lambda: dc.compare(library(), GRID.mdp, CAUTION, goal=GRID.goal),
    "problem": lambda: dc.report.compare_problem("deterministic"),
    "study": lambda: dc.report.study_rooms(dc.domains.FourRoom("S1xG"), seeds=2, tasks=1, steps=9),
    "zones": lambda: dc.domains.DangerZones(arm()),
    "controller": lambda: arm().controller((0, 0.22), BOX, "cat", delta=2),
    "reacher": lambda: dc.report.compare_reacher(
        arm(), (0, 0.22), BOX, methods=[], delta=2, episodes=2
    ),
}


def arrays(value, path, seen):
    """Yield each array that public attributes lead to, with its path."""
    if isinstance(value, np.ndarray | sparse.csr_array):
        yield path, value.data if sparse.issparse(value) else value
    elif isinstance(value, tuple | list | dict):
        for key, part in value.items() if isinstance(value, dict) else enumerate(value):
            yield from arrays(part, f"{path}[{key}]", seen)
    elif type(value).__module__.startswith("dualcat") and id(value) not in seen:
        seen.add(id(value))
        for name, part in vars(value).items():
            if not name.startswith("_") and name != "choose":
                yield from arrays(part, f"{path}.{name}", seen)


@pytest.mark.parametrize("name", RESULTS)
def test_a_copy_is_whole_and_read_only(name):
    result = RESULTS[name]()
    # Showing a result fills its caches, which are pickled too.
    shown, frame = repr(result), result.to_frame() if hasattr(result, "to_frame") else None
    for twin in (pickle.loads(pickle.dumps(result, 4)), copy.deepcopy(result)):
        found = dict(arrays(twin, name, set()))
        assert found
        assert not [path for path, array in found.items() if array.flags.writeable]
        assert repr(twin) == shown
        if frame is not None:
            pd.testing.assert_frame_equal(twin.to_frame(), frame)
