"""Every answer on an awkward model is right by the reference, or its refusal was foreseen."""

import pytest
from soundness.kinds import KINDS, check


# Forty-eight seeds take each kind through every padding once.
@pytest.mark.parametrize("seed", range(48))
@pytest.mark.parametrize("kind", KINDS)
def test_an_awkward_model(kind, seed):
    check(kind, seed)
