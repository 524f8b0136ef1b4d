"""Terms: cautions and limits on one model, which is the only form that the other layers see.

They never ask which caution a term comes from, only for its structure. A `Summary` reads a few
statistics of the occupancy, a `Separable` term reads every pair or state, and an `Envelope`
is the least of a family of linear functions.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from dualcat.arrays import Array
from dualcat.cautions.pieces import Piece
from dualcat.errors import ModelError
from dualcat.model.mdp import MDP
from dualcat.model.tables import policy_matrix

if TYPE_CHECKING:
    import cvxpy as cp

MAX_DENSE = 2**24
"""The largest S²·A at which every start is scored: 2,048 states with four actions."""
CHEAP_DENSE = 2**20
"""The largest at which that is done without being asked for."""
STEEPNESS = 10.0
"""About how far a divergence moves for each unit of ℓ₁ change in the occupancy."""
MOST_LATENESS = 40.0
"""A cap on the logarithm in `OccupancyError.of`; a share of e⁻⁴⁰ is below a double's precision."""

DiscountedSums = Callable[[Array], Array]
"""Takes a reward `(S,)`, and returns a policy's values for it."""


class Constants(NamedTuple):
    """What the theory needs of a caution, its weight c included; each may be infinite.

    Attributes:
        lipschitz: c·L, with L the Lipschitz constant in ℓ₁.
        bound: c·K, with K ≥ |ρ|.
        spread: c·Δ, with Δ ≥ sup ρ − inf ρ.
    """

    lipschitz: float
    bound: float
    spread: float


UNBOUNDED = Constants(math.inf, math.inf, math.inf)


def weighted(constants: Constants, weight: float) -> Constants:
    """Return the constants of a caution times a weight."""
    return Constants(*(weight * constant for constant in constants))


class OccupancyError(NamedTuple):
    """How far a computed occupancy may be from the true one.

    Attributes:
        absolute: In ℓ₁, from the flow that does not balance.
        relative: As a share of each entry, from rounding.
    """

    absolute: float
    relative: float = 0.0

    def of(self, spent: float, top: float) -> float:
        """Bound the error in ⟨d, m⟩, given ⟨d, |m|⟩ and the largest |m|."""
        # Rounding builds up with each step, so late visits are the least accurate. A total far
        # below `top` may consist of late visits alone. Since the discount shrinks visits
        # geometrically, they are then about log(top / spent) times as late as usual.
        lateness = 1 + math.log(top / spent) if 0 < spent < top else 1.0
        return self.absolute * top + self.relative * spent * min(lateness, MOST_LATENESS)


class Term(ABC):
    """A weighted function c·ρ of the occupancy d.

    Attributes:
        weight: c; 0 for a hard limit.
        name: What messages call it.
        domain: What they call the occupancies on which it is finite.
        symbol: ρ(d) in LaTeX.
        needs_sign: Whether an entry of d just below 0, as solvers leave, can make it infinite.
    """

    weight: float
    name = "the caution"
    domain = "the caution's domain"
    symbol = r"\rho(d)"
    needs_sign = False

    @property
    def formula(self) -> str:
        """c·ρ(d) in LaTeX."""
        return self.symbol if self.weight == 1 else rf"{self.weight:g} \cdot {self.symbol}"

    @property
    def as_pieces(self) -> tuple[list[Piece], Array | None, float] | None:
        """The pieces, the costs and the constant that it adds up, if it has that form."""
        return None

    @property
    def unit(self) -> float:
        """Its size in the objective's units, of which a tolerance may take a share."""
        return self.weight

    @abstractmethod
    def value(self, occupancy: Array) -> float:
        """Return c·ρ(d); it is infinite outside the domain."""

    @abstractmethod
    def gradient(self, occupancy: Array) -> Array:
        """Return c·∇ρ(d), `(S, A)`, at an occupancy inside the domain."""

    @abstractmethod
    def doubt(self, occupancy: Array, error: OccupancyError) -> float:
        """Return how far this error can move `value`; infinite if it can leave the domain."""

    @abstractmethod
    def constants(self, low: Array, high: Array) -> Constants:
        """Return constants that are valid wherever any statistics lie between `low` and `high`."""

    def merged(self, other: Term) -> Self | None:
        """Return the one term that this and another add up to, if there is one."""
        return None

    def breach(self, occupancy: Array) -> str:
        """Say why `value` is infinite."""
        return "its statistics lie outside the caution's domain"

    def suits(self, n_policies: int) -> bool:
        """Return whether it is cheap to score this many policies from every state and pair."""
        return True


class Summary(Term):
    """A convex function of k statistics x = ⟨d, m⟩.

    Attributes:
        statistics: The tables m, `(k, S, A)`.
        is_increasing: Whether it never falls as a statistic rises.
    """

    statistics: Array
    is_increasing = False

    @abstractmethod
    def at(self, x: Array) -> Array:
        """Return c·ρ for statistics `(k, ...)`; it is infinite outside the domain."""

    @abstractmethod
    def slope(self, x: Array) -> Array:
        """Return a subgradient of `at` for statistics `(k,)`, or NaN where there is none."""

    @abstractmethod
    def atoms(self, x: cp.Expression) -> cp.Expression:
        """Return `at` in CVXPY atoms."""

    @abstractmethod
    def walls(self, x: Array) -> list[tuple[Array, float]]:
        """Return the limits a·x ≤ b of the domain that this x reaches or breaks, as (a, b)."""

    @property
    def danger(self) -> Array:
        """How much each statistic counts as danger while no policy has left the domain."""
        return np.zeros(len(self.statistics))

    @cached_property
    def ranges(self) -> tuple[Array, Array]:
        """The least and the largest entry of each table."""
        return self.statistics.min(axis=(1, 2)), self.statistics.max(axis=(1, 2))

    def measure(self, occupancy: Array) -> Array:
        """Return the statistics of an occupancy, `(k,)`."""
        return self.statistics.reshape(-1, occupancy.size) @ occupancy.ravel()

    def value(self, occupancy: Array) -> float:
        return float(self.at(self.measure(occupancy)))

    def gradient(self, occupancy: Array) -> Array:
        return np.tensordot(self.slope(self.measure(occupancy)), self.statistics, 1)

    def expression(self, occupancy: cp.Expression) -> cp.Expression:
        """Return c·ρ(d) in CVXPY atoms, for a flat occupancy `(S·A,)`."""
        return self.atoms(self.statistics.reshape(-1, occupancy.size) @ occupancy)

    def doubt(self, occupancy: Array, error: OccupancyError) -> float:
        (low, high), x = self.ranges, self.measure(occupancy)
        magnitudes = np.abs(self.statistics[:, occupancy > 0])
        spent = magnitudes @ occupancy[occupancy > 0]
        # Every x within the error lies in the convex hull of these points, so a convex function
        # is no larger there than at one of them.
        reach = len(x) * np.diag(list(map(error.of, spent, magnitudes.max(axis=1))))
        paid = self.at(np.vstack([x, x + reach, x - reach]).clip(low, high).T)
        return float(np.ptp(paid)) if np.isfinite(paid).any() else 0.0


class LinearLimit(Summary):
    """A limit on one statistic: a logarithmic barrier if it has a weight, and else a hard one."""

    limit: float
    is_increasing = True

    def walls(self, x: Array) -> list[tuple[Array, float]]:
        return [(np.ones(1), self.limit)] if x[0] >= self.limit else []


class Scored(Term):
    """A term that is no function of a few statistics, so that CAT scores each start by itself.

    Attributes:
        solves: The policy evaluations that `from_each_start` costs.
    """

    solves: int

    @abstractmethod
    def from_each_start(self, policy: Array, sums: DiscountedSums, of_pairs: bool) -> Array:
        """Return c·ρ of the occupancy that starts in each state `(S, 1)`, or with each pair."""


class Separable(Scored):
    """A convex function of the whole occupancy, which is usually a sum over pairs or states.

    Attributes:
        support: The `(S, A)` mask of the pairs on which d may be positive.
        pieces: What it adds up, beside `costs` and `constant`; none if it does not separate.
        is_entropic: Whether its best response is a softmax.
        is_conditional: Whether it is the entropy of the policy, and not of the occupancy.
    """

    mdp: MDP
    support: Array
    pieces: list[Piece] = []  # noqa: RUF012
    costs: Array | None = None
    constant = 0.0
    is_entropic = is_conditional = False
    needs_sign, solves = True, 1

    @abstractmethod
    def values(self, occupancies: Array) -> Array:
        """Return c·ρ for occupancies `(..., S, A)` that keep to the support."""

    @abstractmethod
    def expression(self, occupancy: cp.Expression) -> cp.Expression:
        """Return c·ρ(d) in CVXPY atoms, for a flat occupancy that keeps to the support."""

    @property
    def reference(self) -> Array:
        """A distribution that is positive on the support, and at which the term is finite."""
        return self.support / np.count_nonzero(self.support)

    @property
    def as_pieces(self) -> tuple[list[Piece], Array | None, float] | None:
        return (self.pieces, self.costs, self.constant) if self.pieces else None

    def conjugate(self, advantages: Array) -> float:
        """Return an upper bound on ⟨d, advantages⟩ − c·ρ(d) over all d that sum to 1."""
        return math.inf

    @property
    def has_closed_conjugate(self) -> bool:
        """Whether it has `conjugate_atoms`."""
        return False

    def conjugate_atoms(
        self, advantages: cp.Expression, pairs: Array, unit: float, is_explicit: bool
    ) -> tuple[Any, list[cp.Constraint]]:
        """Return its conjugate over d ≥ 0 in `unit`s, and the constraints under which that holds.

        `advantages` belong to the flat `pairs`. If `is_explicit`, they enter only the first
        constraint, as a bound on a variable of prices.
        """
        raise ModelError(f"{self.name} has no conjugate in closed form")

    def within(self, pairs: Array) -> Self:
        """Return the same term for occupancies that are 0 outside this mask."""
        return self

    def value(self, occupancy: Array) -> float:
        return math.inf if np.vdot(occupancy, ~self.support) else float(self.values(occupancy))

    def doubt(self, occupancy: Array, error: OccupancyError) -> float:
        return STEEPNESS * self.weight * (error.absolute + error.relative)

    def constants(self, low: Array, high: Array) -> Constants:
        return UNBOUNDED

    def breach(self, occupancy: Array) -> str:
        if not (strays := occupancy * ~self.support).any():
            return "it lies outside the caution's domain"
        return f"the expert never takes {self.mdp.name_pair(int(strays.argmax()))}"

    def suits(self, n_policies: int) -> bool:
        return self.mdp.n_states * self.support.size <= CHEAP_DENSE

    def from_each_start(self, policy: Array, sums: DiscountedSums, of_pairs: bool) -> Array:
        mdp, on = self.mdp, self.support
        if mdp.n_states * policy.size > MAX_DENSE:
            raise ModelError(
                f"{self.name} in the scopes 'state' and 'action' needs S²·A = "
                f"{mdp.n_states * policy.size:,} numbers, and the limit is {MAX_DENSE:,}; "
                "use scope='policy' or guarded_transfer"
            )
        step = mdp.discount * policy_matrix(policy) @ mdp.transitions
        visits = mdp.leak * np.linalg.inv(np.eye(mdp.n_states) - step.toarray()).clip(0)
        # Whether a start leaves the support is read from the graph, since rounding blurs a zero.
        strays: Array = np.asarray(((policy > 0) & ~on).any(axis=1))
        while (added := (step @ strays > 0) & ~strays).any():
            strays |= added
        if of_pairs:
            visits = mdp.discount * (mdp.transitions @ visits)
            strays = ~on.ravel() | (mdp.discount * (mdp.transitions @ strays) > 0)
        paid, starts = np.full(len(strays), np.inf), np.flatnonzero(~strays)
        for some in np.array_split(starts, 1 + len(starts) * policy.size // CHEAP_DENSE):
            occupancies = visits[some, :, None] * (policy * on)
            if of_pairs:
                occupancies.reshape(-1, policy.size)[np.arange(len(some)), some] += mdp.leak
            paid[some] = self.values(occupancies) if len(some) else 0.0
        return paid.reshape(mdp.n_states, -1)


class Envelope(Scored):
    """The least, over a number m, of the linear functions ⟨d, costs(m)⟩; so it is concave.

    For each d, ⟨d, costs(m)⟩ exceeds that least value by c·(m − best(d))². `best(d)` is the mean
    reward per step, so the optimum's m lies between the least and the largest reward.
    """

    @abstractmethod
    def costs(self, parameter: float) -> Array:
        """Return the `(S, A)` table of the linear function at m, its weight included."""

    @abstractmethod
    def best(self, occupancy: Array) -> float:
        """Return the m at which the linear function is least."""

    @abstractmethod
    def costs_at(self, parameter: cp.Parameter) -> cp.Expression:
        """Return the flat `costs` for a CVXPY parameter m."""

    @property
    def unit(self) -> float:
        # The weight is per squared reward, so it says nothing about the objective's size.
        return 0.0

    def value(self, occupancy: Array) -> float:
        return float(np.vdot(occupancy, self.gradient(occupancy)))

    def gradient(self, occupancy: Array) -> Array:
        return self.costs(self.best(occupancy))

    def doubt(self, occupancy: Array, error: OccupancyError) -> float:
        costs = self.gradient(occupancy) * (occupancy > 0)
        return error.of(float(np.vdot(occupancy, costs)), float(costs.max()))
