"""Finding the structure in a user's CVXPY function of the occupancy.

Its nonlinear atoms read affine maps of d. If those have few independent rows, it is a function of a
few statistics. If each atom is a sum over single pairs or states, it is a sum of pieces. Anything
else is left to a CVXPY solver.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine.add_expr import AddExpression
from cvxpy.atoms.affine.binary_operators import DivExpression, MulExpression
from cvxpy.atoms.affine.sum import Sum
from cvxpy.atoms.affine.unary_operators import NegExpression
from scipy import linalg, sparse

from dualcat.arrays import Array, densely
from dualcat.cautions.own.cones import ConeForm
from dualcat.cautions.own.expressions import substituted, variables_in
from dualcat.cautions.pieces import Function, Kink, Piece, RelativeEntropy, Square

MAX_STATISTICS = 64
"""The most independent rows that count as a few statistics."""

MAX_ROWS = 256
"""The most affine rows that are searched for a few independent ones."""

Affine = tuple[sparse.csr_array, Array]


class Unstructured(Exception):
    """The expression does not have the form that was looked for."""


class AffineMaps:
    """Reads affine expressions in d as matrices. That is slow, so each is compiled only once."""

    def __init__(self, d: cp.Variable) -> None:
        self.d = d
        # Holding each expression keeps Python from giving its id to another.
        self._known: dict[int, tuple[cp.Expression, Affine]] = {}

    def of(self, nodes: list[cp.Expression]) -> list[Affine]:
        """Return M and b for each expression, such that it is M·d + b in NumPy's order."""
        if new := [node for node in nodes if id(node) not in self._known]:
            for node, found in zip(new, self._compiled(new), strict=True):
                self._known[id(node)] = node, found
        return [self._known[id(node)][1] for node in nodes]

    def _compiled(self, nodes: list[cp.Expression]) -> list[Affine]:
        d = self.d
        if all(node is d for node in nodes):
            return [(sparse.eye_array(d.size, format="csr"), np.zeros(d.size))] * len(nodes)
        x = cp.Variable(d.shape)
        rows = [cp.vec(substituted(node, {id(d): x}), order="C") == 0 for node in nodes]
        form, ends = ConeForm(x, rows), np.cumsum([0] + [node.size for node in nodes])
        if len(form.b) != ends[-1]:
            raise Unstructured
        return [(form.a[first:last], -form.b[first:last]) for first, last in pairwise(ends)]


def as_statistics(expression: cp.Expression, affine: AffineMaps) -> tuple[Array, Any]:
    """Return a few tables `(k, S·A)`, and the function of their statistics that this is."""
    nodes = list({id(node): node for node in _affine_parts(expression, affine.d)}.values())
    if not nodes or sum(node.size for node in nodes) > MAX_ROWS:
        raise Unstructured
    maps = affine.of(nodes)
    rows = np.vstack([densely(matrix) for matrix, _ in maps])
    lengths = np.linalg.norm(rows, axis=1)
    units = rows / np.where(lengths > 0, lengths, 1.0)[:, None]
    # The rows of a symmetric matrix repeat. Only exact repeats are dropped, so nothing is rounded.
    is_repeat = np.triu(np.abs(units @ units.T) > 1 - 1e-9, 1)
    firsts = np.where(is_repeat.any(axis=0), is_repeat.argmax(axis=0), np.arange(len(rows)))
    factors = np.einsum("ij,ij->i", rows, units[firsts]) / np.where(lengths > 0, lengths[firsts], 1)
    misses = linalg.norm(rows - factors[:, None] * rows[firsts], axis=1) > 1e-14 * lengths
    firsts[misses], factors[misses] = np.flatnonzero(misses), 1.0
    kept, places = np.unique(firsts, return_inverse=True)
    if len(kept) > MAX_STATISTICS:
        raise Unstructured
    choice, ends = np.eye(len(kept))[places] * factors[:, None], np.cumsum([n.size for n in nodes])

    def function(x: cp.Expression) -> cp.Expression:
        parts = zip(nodes, np.split(choice, ends[:-1]), maps, strict=True)
        new = {id(n): cp.reshape(m @ x + b, n.shape, order="C") for n, m, (_, b) in parts}
        return substituted(expression, new)

    return rows[kept], function


def as_pieces(expression: cp.Expression, affine: AffineMaps) -> tuple[list[Piece], Array, float]:
    """Return the pieces, the flat costs and the constant that a scalar expression adds up."""
    d = affine.d
    if any(variable is not d for variable in variables_in(expression)):
        raise Unstructured
    addends = list(_addends(expression, np.ones(expression.shape)))
    maps = affine.of([node for _, _, node, _ in addends])
    pieces, costs, constant = [], np.zeros(d.size), 0.0
    for (function, weight, _, reference), (matrix, offset) in zip(addends, maps, strict=True):
        weight, reference = weight.ravel(), np.broadcast_to(reference, weight.size)
        if function is None:
            costs, constant = costs + weight @ matrix, constant + float(weight @ offset)
            continue
        is_used = (weight != 0) & (np.diff(matrix.indptr) > 0)
        is_fixed = (weight != 0) & ~is_used
        constant += float(weight[is_fixed] @ function.value(offset[is_fixed], reference[is_fixed]))
        if is_used.any():
            parts = matrix[np.flatnonzero(is_used)], offset[is_used], weight[is_used]
            pieces.append(_piece(function, *parts, reference[is_used], d.shape))
    return pieces, costs, constant


def as_wall(matrix: sparse.csr_array, bounds: Array, shape: Any, is_equality: bool) -> Piece:
    """Return the piece that holds each row of M·d to at most its bound, or to it."""
    on, places, scales = _rows(matrix, shape)
    if is_equality or len(set(np.sign(scales))) > 1:
        raise Unstructured
    wall = Kink(0.0, math.inf) if scales[0] > 0 else Kink(-math.inf, 0.0)
    return Piece(wall, on, places, np.abs(scales), bounds / scales)


def _piece(
    function: Function,
    matrix: sparse.csr_array,
    offset: Array,
    weight: Array,
    reference: Array,
    shape: Any,
) -> Piece:
    """Rewrite Σ w·f(a·x + offset, b) in x itself."""
    on, places, a = _rows(matrix, shape)
    if isinstance(function, RelativeEntropy):
        if offset.any() or a.min() <= 0 or reference.min() < 0 or on == "statistics":
            raise Unstructured
        return Piece(function, on, places, weight * a, reference / a)
    centres = (reference - offset) / a
    if isinstance(function, Square):
        return Piece(function, on, places, weight * a**2, centres)
    if a.min() < 0 and sum(function.slopes):
        if a.max() > 0:
            raise Unstructured
        function = Kink(-function.slopes[1], -function.slopes[0])
    return Piece(function, on, places, weight * np.abs(a), centres)


def _rows(matrix: sparse.csr_array, shape: Any) -> tuple[Any, Array, Array]:
    """Return whether rows are multiples of pairs, states or statistics; which; and the factors."""
    counts, first = np.diff(matrix.indptr), matrix.indptr[:-1]
    if counts.min() > 0:
        matrix.sort_indices()
        places, scales, width = matrix.indices[first], matrix.data[first], shape[1]
        is_distinct = len(np.unique(places)) == len(places)
        if is_distinct and (counts == 1).all():
            return "pairs", places, scales
        if is_distinct and (counts == width).all() and not (places % width).any():
            is_whole = (matrix.indices[first + width - 1] == places + width - 1).all()
            if is_whole and (matrix.data == np.repeat(scales, width)).all():
                return "states", places // width, scales
    if matrix.shape[0] > MAX_ROWS:
        raise Unstructured
    return "statistics", matrix.toarray(), np.ones(matrix.shape[0])


def _affine_parts(node: cp.Expression, d: cp.Variable) -> Iterator[cp.Expression]:
    """Yield the largest parts of an expression that are affine in d alone."""
    found = {id(variable) for variable in variables_in(node)}
    if found == {id(d)} and node.is_affine():
        yield node
    elif id(d) in found:
        for argument in node.args:
            yield from _affine_parts(argument, d)


def _addends(node: Any, weight: Array) -> Iterator[tuple[Function | None, Array, Any, Any]]:
    """Yield f, w, x and b such that Σ weight·node is the total of the Σ w·f(x, b); None is x."""
    weight, first, kind = np.broadcast_to(weight, node.shape), node.args[:1], type(node).__name__
    if node.is_affine():
        yield None, weight, node, 0.0
    elif isinstance(node, AddExpression) and all(a.shape == node.shape for a in node.args):
        for argument in node.args:
            yield from _addends(argument, weight)
    elif isinstance(node, NegExpression):
        yield from _addends(first[0], -weight)
    elif isinstance(node, Sum) and node.size == 1:
        yield from _addends(first[0], weight.item())
    elif isinstance(node, DivExpression):
        yield from _addends(first[0], weight / node.args[1].value)
    elif isinstance(node, MulExpression):
        factor, other = node.args if first[0].is_constant() else node.args[::-1]
        is_entrywise = isinstance(node, cp.multiply) and other.shape == node.shape
        if not (is_entrywise or (node.size == 1 and factor.shape == other.shape)):
            raise Unstructured
        yield from _addends(other, weight * densely(factor.value))
    elif not first[0].is_affine():
        raise Unstructured
    elif kind == "entr":
        yield RelativeEntropy(), -weight, first[0], 1.0
    elif kind == "rel_entr" and node.args[1].is_constant() and first[0].shape == node.shape:
        yield (
            RelativeEntropy(),
            weight,
            first[0],
            np.broadcast_to(node.args[1].value, node.shape).ravel(),
        )
    elif kind == "quad_over_lin" and node.size == 1 and node.args[1].is_constant():
        yield Square(), np.full(first[0].shape, weight.item() / node.args[1].value), first[0], 0.0
    elif kind.lower().startswith("power") and node.p.value == 2:
        yield Square(), weight, first[0], 0.0
    elif kind == "abs" or (kind == "norm1" and node.size == 1):
        yield Kink(-1.0, 1.0), np.broadcast_to(weight, first[0].shape), first[0], 0.0
    elif kind == "maximum" and len(node.args) == 2 and node.args[1].is_zero():
        if first[0].shape != node.shape:
            raise Unstructured
        yield Kink(0.0, 1.0), weight, first[0], 0.0
    else:
        raise Unstructured
