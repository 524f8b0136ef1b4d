"""What an answer owes its user, measured by the reference."""

from decimal import Decimal

import numpy as np
import pytest
from soundness.exact import DUST, decimals

import dualcat as dc

# The share of what a state feels by which an answer may be off.
TOLERANCE = Decimal("1e-6")
# The share of a sum's magnitude that doubles may lose for each step that counts.
ROUNDING = Decimal("1e-14")
# The share of an offset that a solve may leave unresolved.
OFFSET = Decimal("1e-12")
# What a proven gap may leave out: the last few bits of the number that it is added to.
ULPS = Decimal(2) ** -49


def at_most(what, amount, bound):
    assert amount <= bound + DUST, f"{what}: {float(amount):.6g} exceeds {float(bound):.6g}"


def close(what, got, expected, slack):
    """Compare floats with decimals. A NaN is close to nothing, and an infinity only to itself."""
    assert not np.isnan(got).any(), f"{what}: NaN"
    assert np.shape(got) == np.shape(expected), f"{what}: shape {np.shape(got)}"
    for x, y, room in np.broadcast(
        decimals(got), np.asarray(expected, object), np.asarray(slack, object)
    ):
        right = x == y or abs(x - y) <= room + DUST
        assert right, f"{what}: {float(x)!r} is not {float(y)!r} ± {float(room):.3g}"


def close_by_state(what, draw, got, expected, slack):
    """Compare a padded table, where its states are known, with a small one."""
    for s in range(len(expected)):
        copies = got[draw.known[draw.origin[draw.known] == s]]
        for extreme in copies.min(0), copies.max(0):
            close(what, extreme, expected[s], slack[s])


def answer(call, excuse=None):
    """Return `call()`. A refusal fails the test, or skips it if it was excused in advance."""
    try:
        return call()
    except dc.SolverError as error:
        if not excuse or isinstance(error, dc.InfeasibleError):
            raise
    return pytest.skip(f"refused, as it may be: {excuse}")


def magnitudes(draw):
    """Return the size `(S, A)` of each pair's reward."""
    return draw.model.expect(abs(draw.model.payments))


def felt(draw):
    """Return the same without the shared offset, which no decision depends on."""
    return draw.model.expect(abs(draw.model.payments - Decimal(draw.offset)))


def leeway(draw, steps):
    """Return the error `(S, A)` that a visit to each pair may add, where `steps` steps count."""
    shared = OFFSET * abs(Decimal(draw.offset))
    return TOLERANCE * felt(draw) + ROUNDING * steps * magnitudes(draw) + shared


def certified(solution, optimum, achieved, magnitude):
    """The gap holds both the optimum and the returned policy's true objective."""
    assert solution.gap is not None, f"gap: {solution.gap}"
    assert 0 <= solution.gap < np.inf, f"gap: {solution.gap}"
    room = Decimal(solution.gap) + ULPS * magnitude
    at_most("optimum beyond the gap", optimum - Decimal(solution.objective), room)
    close("objective beyond the gap", solution.objective, achieved, room)


def accurate(solution, optimum, achieved, slack):
    """Whatever the gap says, the policy is nearly optimal and its objective is nearly true."""
    at_most("policy's loss", optimum - achieved, slack)
    close("objective", solution.objective, achieved, slack)


def evaluated(draw, result, policy, alike=True):
    """The discounted fields of `result` are those of the small `policy`."""
    model = draw.model
    d, room = model.occupancy(policy), model.values(policy, leeway(draw, 1 / model.leak))
    from_start = model.start @ room
    close("expected return", result.expected_return, model.worth(d), from_start)
    occupancy = draw.total(result.occupancy)
    close("occupancy", occupancy, d, TOLERANCE + ROUNDING / model.leak)
    close("occupancy's worth", float(model.worth(decimals(occupancy))), model.worth(d), from_start)
    assert (occupancy[d == 0] == 0).all(), "support"
    assert (occupancy[d > 1e-100] > 0).all(), "support"
    if alike:
        values = model.values(policy, model.rewards)
        close_by_state("values", draw, result.values, values, room + from_start)
        q = model.rewards + model.discount * model.expect(values)
        room = leeway(draw, 1 / model.leak) + model.expect(room) + from_start
        close_by_state("q", draw, result.q, np.where(draw.allowed, q, Decimal("-inf")), room)
