import numpy as np

from dualcat.domains.reacher.episodes import Episodes
from dualcat.domains.reacher.geometry import Rectangle


def test_a_jump_over_a_thin_rectangle_is_a_failure():
    paths = np.array([[(0, 0), (0.04, 0)], [(0, 0), (0.019, 0)], [(0, 0), (0, 0)]])
    run = Episodes(paths, (0.1, 0), Rectangle(0.02, 0.021, -1, 1), 0.9)
    assert run.failed.tolist() == [True, False, False]


def test_a_segment_meets_a_rectangle_where_one_of_its_points_is_inside():
    # On whole numbers, a segment enters or leaves at a multiple of 1/60 of its length.
    ends, box = np.random.default_rng(0).integers(7, size=(3000, 2, 2)), Rectangle(2, 3, 1, 4)
    steps = np.arange(61)[:, None, None]
    points = ((60 - steps) * ends[:, 0] + steps * ends[:, 1]) / 60
    assert (box.meets(ends) == box.contains(points).any(axis=0)).all()
