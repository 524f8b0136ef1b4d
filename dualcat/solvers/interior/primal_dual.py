"""A primal-dual interior point, for terms that are sums over pairs, states or statistics.

The Hessian is a diagonal plus one block of ones for each state, so each step is one S × S system
with a fixed pattern. Limits and statistics border it with a few dense rows. The steps are
Mehrotra's predictor and corrector.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from dualcat.arrays import Array, largest
from dualcat.cautions.bound import BoundCaution
from dualcat.cautions.limit import MARGIN
from dualcat.cautions.pieces import Piece, RelativeEntropy, Square
from dualcat.errors import SolverError
from dualcat.progress import tick
from dualcat.solvers.certificate import Minorant, Proposal
from dualcat.solvers.criteria.discounted.policy_iteration import optimise
from dualcat.solvers.interior.normal_equations import InverseHessian, NormalEquations
from dualcat.solvers.interior.parts import ComplementaryPair, Group, Part
from dualcat.solvers.problem import Problem

if TYPE_CHECKING:
    from dualcat.solvers.columns.curves import Curves

MAX_STEPS = 120
MAX_PROPOSALS = 6
BOUNDARY = 0.99
"""How much of the way to 0 a step may go."""
CLOSER = 1e-3
"""With products and infeasibility at this share of the tolerance, a proposal is seldom refused."""
HOPELESS = 1e14
"""Products that grow by this factor mean that the limits cannot be met."""


class InteriorPoint:
    """Proposes ever better answers to a discounted problem all of whose terms have pieces."""

    def __init__(self, problem: Problem, tolerance: float, curves: Curves | None) -> None:
        self.problem, self.tolerance, mdp = problem, tolerance, problem.mdp
        self.is_open = problem.open_pairs
        self.equations = NormalEquations(mdp, np.asarray(self.is_open.any(axis=1)))
        plain = optimise(mdp, problem.priced(np.zeros(len(problem.statistics))), relative=1e-2)
        self.size = plain.size + problem.caution.unit or problem.unit
        self.duals = plain.values / mdp.leak * self.equations.core
        count = np.count_nonzero(self.is_open)
        self.product, d = self.size / count, self.is_open / count
        for piece in (p for term in problem.separable for p in term.pieces):
            if isinstance(piece.function, Square) and piece.on != "statistics":
                # A steep square allows only a small distance from its centre.
                near = np.abs(piece.reference) + np.sqrt(self.product / piece.weight)
                d = np.minimum(d, 1 / np.maximum(piece.spread(1 / near, d.shape), 1.0))
        shortfalls = np.maximum(plain.shortfalls[self.is_open], 0) / mdp.leak
        prices = self.product / d[self.is_open] + shortfalls
        self.flow = ComplementaryPair(self.product / prices, prices)
        self._take_terms(curves)

    @property
    def occupancy(self) -> Array:
        """The current d, `(S, A)`."""
        table = np.zeros(self.is_open.shape)
        table[self.is_open] = self.flow.amount
        return table

    def proposals(self) -> Iterator[Proposal]:
        """Step until the products are small, and from then on propose after each step."""
        count, made = sum(pair.amount.size for pair in self.pairs), 0
        for _ in range(MAX_STEPS):
            excess = sum(pair.excess() for pair in self.pairs)
            unmet = self._linearise()
            tick("interior point", excess)
            if not excess < HOPELESS * self.size:
                break
            # On a small model a step costs less than a refused proposal, so it goes further first.
            is_cheap = self.equations.is_small and unmet <= CLOSER * self.tolerance
            wanted = (CLOSER if is_cheap else 0.2) * self.tolerance * self.size
            if excess <= wanted and unmet <= self.tolerance * 10**made:
                yield from self._proposals()
                if (made := made + 1) == MAX_PROPOSALS:
                    return
            length = self._direction(0.0)
            reached = sum(pair.excess(min(length, 1.0)) for pair in self.pairs)
            # While the point is far from feasible, the products must not run ahead of it.
            centring = max(
                min(reached / excess, 1.0) ** 3, min(0.1, unmet * self.size / excess / 100)
            )
            length = min(BOUNDARY * self._direction(centring * excess / count), 1.0)
            self.duals = self.duals + length * self.dual_step
            for part in self.parts:
                part.prices = part.prices + length * part.price_step
            for pair in self.pairs:
                pair.advance(length)
            for summaries in self.summaries:
                summaries.advance(length)
        if not made:
            raise SolverError("the interior point did not converge; try solver='CLARABEL'")

    def _take_terms(self, curves: Curves | None) -> None:
        problem, caution = self.problem, self.problem.caution
        self.groups, self.summaries = [self._group(caution.without(caution.summaries))], []
        if curves and (caution.curves or any(limit.is_summary for limit in problem.limits)):
            from dualcat.solvers.interior.summaries import Summaries

            self.summaries.append(Summaries(curves, self.size, self.occupancy))
        for term, _ in caution.barriers:
            self.groups.append(
                self._limited(Group(term.statistics[0], term.limit), 1.0, term.weight)
            )
        for budget in problem.budgets:
            group = Group(budget.costs, budget.limit + MARGIN * budget.scale)
            self.groups.append(self._limited(group, budget.scale))
        for limit in problem.limits:
            if limit.wall:
                parts = [self._part(limit.wall, 1.0)]
                self.groups.append(Group(np.zeros(self.is_open.shape), parts=parts))
            elif not limit.is_summary:
                self.groups.append(self._group(limit.caution, limit.limit + MARGIN * limit.scale))
        self.parts = [part for group in self.groups for part in group.parts]
        self.pairs = [self.flow, *(pair for part in self.parts for _, _, pair in part.sides)]
        self.pairs += [group.slack for group in self.groups if group.slack]
        self.dense = [part for part in self.parts if part.piece.on == "statistics"]
        self.rows: Array = np.empty((0, 0))
        self.spans: dict[Part, slice] = {}

    def _group(self, caution: BoundCaution, limit: float | None = None) -> Group:
        group = Group(np.zeros(self.is_open.shape), limit or 0.0)
        pieces: list[Piece] = []
        for term in caution.terms:
            assert term.as_pieces
            own, costs, constant = term.as_pieces
            group.costs = group.costs + (0 if costs is None else costs)
            group.limit -= constant
            for piece, rest in (piece.within(self.is_open) for piece in own):
                pieces += [piece] if len(piece.weight) else []
                group.limit -= rest
        if limit is not None:
            paid = sum(float(piece.value(self.occupancy)) for piece in pieces)
            self._limited(group, caution.unit, multiplier=self.size / caution.unit, paid=paid)
        group.parts = [self._part(piece, group.multiplier) for piece in pieces]
        return group

    def _limited(
        self,
        group: Group,
        scale: float,
        held: float = 0.0,
        multiplier: float = 0.0,
        paid: float = 0.0,
    ) -> Group:
        product = held + self.product
        room = group.limit - paid - float(np.vdot(group.costs, self.occupancy))
        slack = product / multiplier if multiplier else scale / 10
        # The steps cannot open a slack that starts far below the room that a loose limit leaves.
        slack = max(slack, room) if room > scale else slack
        group.slack = ComplementaryPair(np.array([slack]), np.array([product / slack]), held)
        return group

    def _part(self, piece: Piece, multiplier: float) -> Part:
        return Part(piece, self.occupancy, multiplier, self.product)

    def _linearise(self) -> float:
        """Factorise the step's system, and return how far the point is from feasible."""
        mdp, d = self.problem.mdp, self.occupancy
        self.gradient = (
            -mdp.rewards / mdp.leak - self.equations.ahead(self.duals) + self.duals[:, None]
        )
        diagonal, curvatures = np.zeros(d.shape), np.zeros(len(d))
        diagonal[self.is_open] = self.flow.price / self.flow.amount
        for group in self.groups:
            self.gradient += group.multiplier * group.costs
            for part in group.parts:
                part.linearise(d, group.multiplier)
                self.gradient += part.piece.spread(part.prices, d.shape)
                _add(diagonal, curvatures, part.piece, part.stiffness)
        for summaries in self.summaries:
            self.gradient += np.tensordot(summaries.prices, summaries.tables, 1)
        weights = np.divide(1, diagonal, out=np.zeros(d.shape), where=self.is_open)
        self.inverse = InverseHessian(weights, curvatures)
        self._solver: Callable[[Array, float], Array] | None = None
        self.imbalance = mdp.leak * mdp.start - self.equations.balance(d, d.sum(axis=1))
        self.rooms = {
            group: group.limit - np.vdot(group.costs, d) - sum(part.value for part in group.parts)
            for group in self.groups
            if group.slack
        }
        slopes = float(np.abs(self.gradient[self.is_open] - self.flow.price) @ self.flow.amount)
        for group, room in self.rooms.items():
            assert group.slack
            slopes += group.multiplier * abs(room - group.slack.amount.item())
        slopes += self.size * sum(summaries.unmet(d) for summaries in self.summaries)
        return slopes / self.size + float(np.abs(self.imbalance).sum()) / mdp.leak

    def _solve(self, of_pairs: Array, of_states: Array, imbalance: Array | float) -> list[Array]:
        """Solve H·Δd + B·Δv = a table and Bᵀ·Δd = `imbalance`; return Δd, its totals and Δv."""
        assert self._solver
        right = self.equations.balance(*self.inverse.apply(of_pairs, of_states)) - imbalance
        step = self._solver(right, 1e-7)
        return [*self.inverse.apply(of_pairs + self.equations.ahead(step), of_states - step), step]

    def _border(self) -> None:
        """Solve for each dense row: the statistics' prices, and then the limits' multipliers."""
        shape = self.is_open.shape
        tables = [table for summaries in self.summaries for table in summaries.tables]
        ends = np.cumsum([len(tables)] + [len(part.x) for part in self.dense])
        tables += [table.reshape(shape) for part in self.dense for table in part.piece.places]
        rows = [(table, np.zeros(shape[0])) for table in tables]
        self.spans = {p: slice(*span) for p, span in zip(self.dense, pairwise(ends), strict=True)}
        softness = [np.zeros(ends[0]), *(1 / part.stiffness for part in self.dense)]
        corner = np.diag(np.concatenate([*softness, np.zeros(len(self.rooms))]))
        for row, group in enumerate(self.rooms, ends[-1]):
            assert group.slack
            rows.append((group.costs.copy(), np.zeros(shape[0])))
            corner[row, row] = group.slack.amount.item() / group.multiplier
            for part in group.parts:
                _add(*rows[-1], part.piece, part.slope)
                corner[row, row] += part.give
                if span := self.spans.get(part):
                    corner[row, span] = corner[span, row] = -part.slope / part.stiffness
                    corner[row, row] += part.slope**2 @ (1 / part.stiffness)
        self.rows = np.array([np.append(*row) for row in rows])
        self.answers = np.array([np.concatenate(self._solve(*row, 0.0), None) for row in rows])
        if rows:
            self.corner = corner + self.rows @ self.answers[:, : self.rows.shape[1]].T

    def _row_prices(self, step: Array, bounds: list[float]) -> Array:
        """Return the step in each dense row's price, given the step without any."""
        k, drift = len(self.rows) - len(bounds), self.rows @ step[: self.rows.shape[1]]
        scales = 1 / np.sqrt(np.abs(self.corner.diagonal()[k:, None]))
        right = scales * np.column_stack([drift[k:] - bounds, self.corner[k:, :k]])
        others = scales * np.linalg.lstsq(scales * self.corner[k:, k:] * scales.T, right, 1e-15)[0]
        left = np.column_stack([drift[:k], self.corner[:k, :k]]) - self.corner[:k, k:] @ others
        own = self.summaries[0].respond(left[:, 0], left[:, 1:]) if k else np.empty(0)
        return np.append(own, others[:, 0] - others[:, 1:] @ own)

    def _direction(self, target: float) -> float:
        """Work out the step toward products of `target`, and return its longest length."""
        if self._solver is None:
            self._solver = self.equations.solver(self.inverse)
            if self.dense or self.summaries or self.rooms:
                self._border()
        flow, shape = self.flow, self.is_open.shape
        of_pairs, of_states = -self.gradient, np.zeros(shape[0])
        wanted = flow.wanted(target)
        of_pairs[self.is_open] += flow.price * (1 + wanted / flow.amount)
        rises = {part: part.aim(target) for part in self.parts}
        for part in self.parts:
            if part.sides:
                _add(of_pairs, of_states, part.piece, -part.pull)
        bounds = [bound for part in self.dense for bound in -part.pull / part.stiffness]
        slacks = {group: group.slack.wanted(target) for group in self.rooms if group.slack}
        for group, room in self.rooms.items():
            own = sum(p.slope @ (p.pull / p.stiffness) for p in group.parts if p not in self.spans)
            rise = own + sum(rises[part] for part in group.parts)
            bounds.append(room - rise - (group.slack.amount + slacks[group]).item())  # type: ignore[union-attr]
        step, prices = self._solve(of_pairs, of_states, self.imbalance), np.empty(0)
        if len(self.rows):
            flat = np.concatenate(step, None)
            prices = self._row_prices(flat, bounds)
            step = np.split(flat - prices @ self.answers, [-2 * shape[0], -shape[0]])
        flow.amount_step, self.dual_step = step[0].reshape(shape)[self.is_open], step[2]
        flow.price_step = flow.price / flow.amount * (wanted - flow.amount_step)
        changes = dict(zip(self.rooms, prices[len(prices) - len(self.rooms) :], strict=True))
        for group in self.groups:
            change = changes.get(group, 0.0)
            if slack := group.slack:
                slack.price_step = np.array([change])
                slack.amount_step = slacks[group] - slack.amount / slack.price * change
            for part in group.parts:
                if part in self.spans:
                    part.follow(prices[self.spans[part]], change)
                else:
                    steps = step[1] if part.piece.on == "states" else step[0].ravel()
                    moved = steps[part.piece.places]
                    part.follow(part.stiffness * moved + part.pull + part.slope * change, change)
        return min(pair.longest() for pair in self.pairs)

    def _proposals(self) -> Iterator[Proposal]:
        problem, mdp, d = self.problem, self.problem.mdp, self.occupancy
        minorant, allowed = self._minorant(), self.tolerance * self.size
        rewards = mdp.restrict(mdp.rewards - mdp.leak * minorant.costs)
        # This completes the values, and the policy, in the states that d hardly visits.
        best = optimise(mdp, rewards, absolute=allowed / 10, guess=mdp.leak * self.duals)
        prices = minorant.costs, best.values, allowed
        for policy in problem.criterion.without_dust([d], best.policy, *prices):
            yield Proposal(policy, best.values, minorant, d.sum(axis=1))

    def _minorant(self) -> Minorant:
        """Return the linear function below every term and limit that the prices give."""
        problem, shape = self.problem, self.is_open.shape
        costs, offset, prices = np.zeros(shape), 0.0, []
        # An entropy's price can take up all that the advantages miss, at next to no cost.
        missing = np.where(self.is_open, -self.gradient, -np.inf)
        for group in self.groups:
            multiplier, held = group.multiplier, group.slack.held if group.slack else 0.0
            costs, offset = costs + multiplier * group.costs, offset + multiplier * group.limit
            offset += held * (math.log(held / multiplier) - 1) if held else 0.0
            is_conditional = any(part.piece.weight.min() < 0 for part in group.parts)
            conjugates: list[float] = []
            price: Array | float = multiplier
            for part in group.parts:
                piece, own = part.piece.times(multiplier), part.prices
                if piece.weight.min() < 0:
                    # With the pairs' entropy before it, this is linear along d and has no offset.
                    conjugates.pop()
                    costs = costs + piece.spread(own, shape)
                    continue
                if isinstance(piece.function, RelativeEntropy) and not is_conditional:
                    own = own + (extra := piece.highest(missing))
                    missing = missing - piece.spread(extra, shape)
                own = piece.feasible(own)
                costs = costs + piece.spread(own, shape)
                conjugates.append(piece.conjugate(own))
                # A wall has no multiplier of its own, but one for each of its entries.
                price = multiplier if group.slack else np.abs(own) / piece.weight
            offset += sum(conjugates)
            prices.append(price)
        prices = prices[1 + len(problem.caution.barriers) :]
        for summaries in self.summaries:
            slope, own_offset, of_limits = summaries.tangent
            costs, offset = costs + np.tensordot(slope, summaries.tables, 1), offset + own_offset
            places = [k for k, limit in enumerate(problem.limits) if limit.is_summary]
            for place, price in zip(places, of_limits, strict=True):
                prices.insert(len(problem.budgets) + place, price)
        leverage = abs(offset) + largest(costs * (self.occupancy > MARGIN))
        return Minorant(np.where(problem.usable, costs, np.inf), offset, prices, leverage)


def _add(of_pairs: Array, of_states: Array, piece: Piece, amounts: Array) -> None:
    """Add a piece's amounts to the pairs' table or the states'; statistics are not in either."""
    if piece.on != "statistics":
        (of_states if piece.on == "states" else of_pairs.ravel())[piece.places] += amounts
