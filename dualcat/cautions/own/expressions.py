"""Reading a user's CVXPY expressions without writing to them.

CVXPY keeps a value inside each variable, which threads would share, and tells variables apart by
numbers that start again in each process. So all work is done on copies with variables of our own.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import cvxpy as cp
from cvxpy.lin_ops.lin_utils import get_id

from dualcat.arrays import Array
from dualcat.errors import ModelError

_KNOWN = (cp.atoms.atom.Atom, cp.expressions.leaf.Leaf, cp.Constraint)


def variables_in(node: Any) -> Iterator[cp.Variable]:
    """Yield the variables of an expression or a constraint, with repeats."""
    if isinstance(node, cp.Variable):
        yield node
    elif not isinstance(node, _KNOWN):
        yield from node.variables()
    else:
        for argument in node.args:
            yield from variables_in(argument)


def is_atoms(node: Any) -> bool:
    """Return whether a tree holds no transform, such as a partial minimisation."""
    return isinstance(node, _KNOWN) and all(map(is_atoms, node.args))


def is_comparison(constraint: cp.Constraint, x: cp.Variable) -> bool:
    """Return whether a constraint is an equality or an inequality between atoms of x alone."""
    is_plain = isinstance(constraint, cp.constraints.Inequality | cp.constraints.Equality)
    return is_plain and is_atoms(constraint) and all(v is x for v in variables_in(constraint))


def attributes_of(variable: cp.Variable) -> dict[str, Any]:
    """Return the attributes that a variable was given, such as `nonneg`."""
    return {k: v for k, v in variable.attributes.items() if v is not None and v is not False}


def copies_of(variables: Iterable[cp.Variable]) -> dict[int, cp.Variable]:
    """Return a new variable with the same shape and attributes for each one's Python `id`."""
    return {id(v): cp.Variable(v.shape, **attributes_of(v)) for v in variables}


def substituted(node: Any, replacements: Mapping[int, cp.Expression]) -> Any:
    """Return a copy with some parts replaced, each by its Python `id`, and parameters fixed.

    A transform stays as it is, with the variables that it had.
    """
    if isinstance(node, cp.Parameter):
        if node.value is None:
            raise ModelError(f"the Parameter {node.name()} has no value")
        return cp.Constant(node.value)
    if id(node) in replacements or not isinstance(node, _KNOWN) or not node.args:
        return replacements.get(id(node), node)
    copy = node.copy([substituted(argument, replacements) for argument in node.args])
    if isinstance(copy, cp.Constraint):
        copy.id = get_id()
    return copy


def value_at(expression: cp.Expression, point: Array) -> Any:
    """Return the value of an expression in one variable."""
    if isinstance(expression, cp.Variable):
        return point
    if not expression.args:
        return expression.value
    return expression.numeric([value_at(argument, point) for argument in expression.args])
