import importlib
from importlib.util import find_spec

import matplotlib
import pytest
from hypothesis import HealthCheck, settings
from matplotlib import pyplot

matplotlib.use("Agg")

# No deadline: the first call of a kernel compiles it.
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=30,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    """Skip the cases that take ECOS as a parameter, where it has no wheel and is not installed."""
    parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
    words = [each for each in parameters if isinstance(each, str)]
    if "ECOS" in words and not find_spec("ecos"):
        pytest.skip("ECOS is not installed")


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    pyplot.close("all")


def pytest_configure(config):
    # QuantEcon fills its Numba cache on import. Two workers doing so at once can corrupt it.
    if getattr(config.option, "numprocesses", None):
        importlib.import_module("quantecon")
