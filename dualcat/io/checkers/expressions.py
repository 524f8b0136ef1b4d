"""Sets of states, written as expressions of the PRISM language."""

import operator
import re
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from dualcat.errors import ModelError

TOKEN = re.compile(r'"[^"]*"|\d*\.?\d+(?:[eE][-+]?\d+)?|\w+|<=>|=>|[<>!]=|\S')
NOT, NEGATIVE = 5, 10
LOGIC: dict[str, tuple[int, Callable[..., Any]]] = {
    "=>": (1, operator.le),
    "<=>": (2, operator.eq),
    "|": (3, operator.or_),
    "&": (4, operator.and_),
}
OPERATORS = LOGIC | {
    "=": (6, operator.eq),
    "!=": (6, operator.ne),
    "<": (7, operator.lt),
    "<=": (7, operator.le),
    ">": (7, operator.gt),
    ">=": (7, operator.ge),
    "+": (8, operator.add),
    "-": (8, operator.sub),
    "*": (9, operator.mul),
    "/": (9, operator.truediv),
    "%": (9, operator.mod),
    "^": (10, operator.pow),
}
"""How tightly each operator binds, and what it does."""
FUNCTIONS: dict[str, Any] = {
    "min": lambda *values: reduce(np.minimum, values),
    "max": lambda *values: reduce(np.maximum, values),
    "floor": lambda value: np.floor(value),
    "ceil": lambda value: np.ceil(value),
    "round": lambda value: np.floor(value + 0.5),
    "log": lambda value, base: np.log2(value) / np.log2(base),
    "pow": lambda base, power: base**power,
    "mod": lambda value, divisor: value % divisor,
}


def evaluate(text: str, look_up: Callable[[str], Any]) -> Any:
    """Return an expression's value; `look_up` gives that of a name, or of a label in quotes."""
    parser = _Parser(text, look_up)
    # A division by zero may lie on the side of a condition that is not taken.
    with np.errstate(all="ignore"):
        value = parser.conditional()
    parser.expect("")
    return value


def as_condition(value: Any) -> Any:
    """Refuse a number where true or false is needed."""
    if value.dtype != bool:
        raise ModelError("it has a number where a condition is needed, such as x=1")
    return value


def _as_number(value: Any) -> Any:
    if value.dtype == bool:
        raise ModelError("it has a condition where a number is needed; join conditions with & or |")
    return value


class _Parser:
    """Precedence climbing, which computes each value for all states as it goes."""

    def __init__(self, text: str, look_up: Callable[[str], Any]) -> None:
        self.tokens, self.look_up = ["", *reversed(TOKEN.findall(text))], look_up

    def accept(self, token: str) -> bool:
        if found := self.tokens[-1] == token:
            self.tokens.pop()
        return found

    def expect(self, token: str) -> None:
        if not self.accept(token):
            raise self.misplaced(repr(token) if token else "an operator, such as & or |,")

    def misplaced(self, wanted: str) -> ModelError:
        found = f"has {self.tokens[-1]!r}" if self.tokens[-1] else "ends"
        return ModelError(f"it {found} where {wanted} is needed")

    def conditional(self) -> Any:
        value = self.binary(0)
        if not self.accept("?"):
            return value
        chosen = self.conditional()
        self.expect(":")
        return np.where(as_condition(value), chosen, self.conditional())

    def binary(self, above: int) -> Any:
        left = self.operand()
        while (symbol := self.tokens[-1]) in OPERATORS and OPERATORS[symbol][0] > above:
            level, apply = OPERATORS[self.tokens.pop()]
            right = self.binary(level - (symbol == "=>"))
            is_logic = symbol in LOGIC or (symbol in ("=", "!=") and left.dtype == bool)
            checked = as_condition if is_logic else _as_number
            left = apply(checked(left), checked(right))
        return left

    def operand(self) -> Any:
        if self.accept("!"):
            return ~as_condition(self.binary(NOT))
        if self.accept("-"):
            return -_as_number(self.binary(NEGATIVE))
        if self.accept("("):
            value = self.conditional()
            self.expect(")")
            return value
        if not re.match(r'\.?\w|".*"', self.tokens[-1]):
            raise self.misplaced("a name or a number")
        token = self.tokens.pop()
        if token in FUNCTIONS and self.accept("("):
            return self.call(token)
        if token in ("true", "false"):
            return np.bool_(token == "true")
        return np.float64(token) if re.match(r"\.?[0-9]", token) else self.look_up(token)

    def call(self, name: str) -> Any:
        arguments = [self.conditional()]
        while self.accept(","):
            arguments.append(self.conditional())
        self.expect(")")
        try:
            return FUNCTIONS[name](*map(_as_number, arguments))
        except TypeError:
            raise ModelError(f"it gives {name} the wrong number of arguments") from None
