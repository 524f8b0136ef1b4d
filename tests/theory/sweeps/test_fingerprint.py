import sys

import pytest

from dualcat.theory.sweeps.fingerprint import describe

HOLDERS = """
import collections, dataclasses, functools, types

def method(): return PRICE
def plain(): ...

Pair = collections.namedtuple("Pair", "first")

@dataclasses.dataclass(slots=True)
class Slotted:
    price: int = 0

@dataclasses.dataclass(slots=True)
class SlottedAgent:
    def __call__(self): return PRICE

class Private:
    _price = PRICE

class Hidden:
    @property
    def _price(self): return PRICE

class Config(dict): ...

class Decorator:
    def __init__(self, function, price):
        functools.update_wrapper(self, function)
        self.price = price
"""


@pytest.mark.parametrize(
    "held",
    [
        "collections.OrderedDict(ours=method)",
        "types.SimpleNamespace(ours=method)",
        "types.SimpleNamespace(schedule=lambda: 0, price=PRICE)",
        "Pair(method)",
        "Slotted(PRICE)",
        "SlottedAgent()",
        "Private()",
        "Hidden()",
        "Config(price=PRICE)",
        "Decorator(plain, PRICE)",
    ],
)
def test_an_edit_is_seen_whatever_holds_it(held):
    def digest(price):
        exec(f"{HOLDERS}\nheld = {held}".replace("PRICE", price), names := {"__name__": "own"})
        return describe(names["held"])[0]

    assert digest("1") == digest("1") != digest("2")


def test_an_edit_is_seen_in_a_module_that_a_function_imports(tmp_path, monkeypatch):
    def digest(price):
        (tmp_path / "own_prices.py").write_text(f"price = {price}")
        exec("def method():\n    import own_prices", names := {"__name__": "own"})
        found = describe(names["method"])[0]
        sys.modules.pop("own_prices", None)
        return found

    monkeypatch.syspath_prepend(tmp_path)
    assert digest(1) == digest(1) != digest(20)
