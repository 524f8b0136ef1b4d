"""The evaluation of a policy."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

import numpy as np

from dualcat.arrays import TINY, Array, frozen, largest
from dualcat.cautions.bound import BoundCaution
from dualcat.cautions.caution import Caution, bind
from dualcat.cautions.terms import OccupancyError
from dualcat.display import Displayable, label_index, likeliest
from dualcat.errors import ModelError
from dualcat.evaluation.accuracy import size_of
from dualcat.evaluation.chain.discounted import EXACT, FINEST, Chain
from dualcat.evaluation.chain.total import TotalChain
from dualcat.evaluation.memory.controller import Agent, Controller, as_controller, probabilities
from dualcat.evaluation.memory.memory import Memory
from dualcat.evaluation.memory.run import Run
from dualcat.kernels.bellman import back_up
from dualcat.model.graph import reachable_states
from dualcat.model.mdp import MDP, check_discounted
from dualcat.model.tables import one_hot, policy_of, under

if TYPE_CHECKING:
    import pandas as pd

ROUGHEST = 1e-8
"""The largest ℓ₁ error in an occupancy that a caution is read from."""
MAX_SHARPENINGS = 6

Found = TypeVar("Found", bound="Evaluation")

FULL_PREVIEW = 10_000
"""Beyond this many states a display leaves out the occupancy, which it would have to solve for."""


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation(Displayable):
    """What a policy earns, and what it pays in caution.

    Attributes:
        mdp: The model.
        values: The plain expected return from each state, `(S,)`; for a controller, that of an
            episode which starts there.
        caution: c·ρ(d), its weight included; infinite outside the caution's domain.

    Examples:
        >>> moves = [[[1, 0], [0, 1]]] * 2  # action k leads to state k
        >>> mdp = dc.MDP(moves, rewards=[0, 1], discount=0.9, start=[1, 0])
        >>> evaluation = dc.evaluate(mdp, [1, 1])
        >>> print(round(evaluation.expected_return, 3), evaluation.occupancy.sum(axis=1).round(3))
        9.0 [0.1 0.9]
    """

    mdp: MDP
    _choices: Array
    """Action indices or, as floats with one more axis, probabilities; a controller's first."""
    values: Array
    caution: float = 0.0
    _q: Array | None = field(default=None, kw_only=True)
    _occupancy: Array | None = field(default=None, kw_only=True)
    _controller: Controller | None = field(default=None, kw_only=True)
    _headline: ClassVar[tuple[str, ...]] = ("objective", "expected_return", "caution")

    @cached_property
    def policy(self) -> Any:
        """`(S, A)` probabilities, defined in every state; a `Controller` if it has memory."""
        if self._controller:
            return self._controller.simplest()
        is_random = self._choices.dtype.kind == "f"
        return self._choices if is_random else frozen(self._probabilities(self._choices))

    @property
    def actions(self) -> Array:
        """The index of the likeliest action: `policy` without its last axis, and much smaller."""
        choices = np.asarray(self.policy) if self._controller else self._choices
        return frozen(choices.argmax(axis=-1) if choices.dtype.kind == "f" else choices)

    @property
    def typical(self) -> Array:
        """How often each action is taken in each state, `(S, A)`. It describes, and is not to run.

        A policy with memory acts differently on different visits, and this is their average. Run
        as a policy, it can break a `Chance` limit or lose a CVaR; run `policy` or `agent()`.
        """
        if not isinstance(self.policy, Controller):
            return self.policy
        return policy_of(self.occupancy.reshape(-1, *self.mdp.shape).sum(axis=0), self._choices)

    def agent(self, seed: Any = None) -> Agent:
        """Return a function that plays one episode: `act(state)`, and then `act(state, reward)`.

        States and actions are indices. `seed` is anything that `numpy.random.default_rng` takes.
        """
        return self._as_controller().agent(seed)

    def _as_controller(self) -> Controller:
        shape, choices = self.mdp.shape, self._choices
        if self._controller:
            return self._controller
        if choices.ndim - (choices.dtype.kind == "f") == 2:
            return Controller(shape, Memory(), choices, None)
        return Controller.stationary(shape, Memory(), choices)

    @cached_property
    def q(self) -> Array:
        """The plain expected return from each pair, `(S, A)`; `-inf` on forbidden actions."""
        return (
            action_values(self.mdp, self.mdp.rewards, self.values) if self._q is None else self._q
        )

    @cached_property
    def occupancy(self) -> Array:
        """The discounted share of time in each pair, `(S, A)`; it sums to 1.

        At a discount of 1, it is the expected visits before the policy comes to rest.
        """
        if self._occupancy is not None:
            return self._occupancy
        if self.mdp.discount == 1:
            return TotalChain(self.mdp, self.policy).visits()
        return occupancy_of(self.mdp, self.policy)

    @cached_property
    def expected_return(self) -> float:
        """The expected return from the start distribution."""
        return from_start(self.mdp, self.values)

    @property
    def objective(self) -> float:
        """J: the expected return less the caution."""
        return self.expected_return - self.caution

    def summary(self) -> dict[str, object]:
        """Return the headline figures."""
        return {name: getattr(self, name) for name in self._headline}

    def to_frame(self, rows: int | None = None) -> pd.DataFrame:
        """Return each state's figures, its likeliest action and that action's probability."""
        return self._frame(self._columns(), self._choices, rows)

    def _preview(self, rows: int) -> pd.DataFrame:
        count, choices = self.mdp.n_states, self._choices
        if count <= FULL_PREVIEW or self.values.shape[-1] != count:
            return self.to_frame(rows)
        # Over a horizon, the first rows are the first step's.
        first = choices if len(choices) == count else choices[0]
        return self._frame({"value": self.values.ravel()}, first, rows)

    def _frame(self, columns: dict[str, Array], choices: Array, rows: int | None) -> pd.DataFrame:
        import pandas as pd

        kept = {name: column[:rows] for name, column in columns.items()}
        states = label_index(self.mdp.states[:rows], "state")
        return pd.DataFrame(kept | likeliest(choices[:rows], self.mdp.actions), states)

    def _columns(self) -> dict[str, Array]:
        return {"value": self.values, "occupancy": self.occupancy.sum(axis=1)}

    def _probabilities(self, choices: Array) -> Array:
        return probabilities(choices, self.mdp.n_actions)


def evaluate(mdp: MDP, policy: Any, caution: Caution | None = None) -> Evaluation:
    """Return a policy's values, occupancy and objective, exact to about twelve digits.

    Args:
        mdp: The model. At a discount of 1 the values are totals, and infinite where the policy
            earns or loses for ever.
        policy: `(S, A)` probabilities, `(S,)` action indices, a function of the state, a
            `Controller`, or a result that has one as its `.policy`. A table `(T, S, A)` is
            evaluated over its T steps, which are weighted in the occupancy as their rewards are.
        caution: What to subtract from the return.

    Examples:
        >>> moves = [[[1, 0], [0, 1]]] * 2  # action k leads to state k
        >>> mdp = dc.MDP(moves, rewards=[0, 1], discount=0.9, start=[1, 0])
        >>> dc.evaluate(mdp, [1, 0]).values.round(3)  # it moves back and forth
        array([4.737, 5.263])
    """
    return evaluate_controller(mdp, as_controller(mdp, policy), bind(caution, mdp))


def evaluate_controller(
    mdp: MDP, controller: Controller, caution: BoundCaution, run: Run | None = None
) -> Evaluation:
    """Evaluate a validated controller, which may have no memory at all; `run` is its own."""
    if caution and mdp.discount == 1 and controller.then is not None:
        raise ModelError(
            "a caution reads shares of time, which an undiscounted total lacks; use a discount "
            "below 1, or a policy over a horizon"
        )

    def stationary(model: MDP, table: Array, caution: BoundCaution | None = None) -> Evaluation:
        table = frozen(one_hot(table, mdp.n_actions))
        if mdp.discount < 1:
            return evaluate_bound(model, table, caution)
        return Evaluation(model, table, TotalChain(model, table).values())

    run, discount = run or Run(mdp, controller), mdp.discount
    if pursuit := run.pursuit:
        moments, q = pursuit.moments()
        known: dict[str, Any] = {
            "_q": q,
            "_occupancy": pursuit.occupancy(),
            "_controller": controller,
        }
        found = Evaluation(mdp, controller.first_step, frozen(moments[:, 0]), **known)
    elif controller.then is None:
        ended = Evaluation(run.model, controller.at(0), np.zeros(run.model.n_states))
        found = _from_the_start(run, ended, shares_of(run), mdp.rewards, discount)
    elif run.clock or run.model is not mdp:
        found = follow(run, stationary, discount, 1 - discount or 1.0)
    else:
        return stationary(mdp, controller.then, caution)
    return replace(found, caution=caution.value(found.occupancy))


def shares_of(run: Run) -> Array:
    """Return the share of a finite run in each pair, with steps weighted as their rewards are."""
    weights = run.mdp.discount ** np.arange(run.clock)
    return run.folded(run.forward(weights / weights.sum())[0])


def follow(
    run: Run, evaluate_then: Callable[[MDP, Array], Found], discount: float, share: float
) -> Found:
    """Return the evaluation of a controller that goes on for ever.

    Args:
        run: The controller in its model.
        evaluate_then: Evaluates the table that follows the clock, in the product model.
        discount: The criterion's.
        share: The weight of the first step's visit. It is 0 if no one step counts, as on average.
    """
    visits, mass = run.forward(share * discount ** np.arange(run.clock))
    then = evaluate_then(run.from_mass(mass), run.controller.at(run.clock))
    occupancy = run.folded(visits + discount**run.clock * then.occupancy)
    return _from_the_start(run, then, occupancy, run.mdp.rewards * (share > 0), discount)


def _from_the_start(
    run: Run, then: Found, occupancy: Array, rewards: Array, discount: float
) -> Found:
    """Return the evaluation of the whole run, given that of what follows its clock."""
    values, fresh = run.back(then.values, rewards, discount), run.controller.memory.from_start
    q = action_values(run.model.with_discount(discount), run.spread(rewards), values[1])
    return replace(
        then,
        mdp=run.mdp,
        _choices=run.controller.first_step,
        values=fresh(values[0]),
        _q=fresh(q),
        _occupancy=occupancy,
        _controller=run.controller,
    )


def from_start(mdp: MDP, per_state: Array) -> float:
    """Average over the start, without reading the states that it leaves out."""
    terms = np.where(mdp.start > 0, per_state, 0.0)
    terms *= mdp.start
    # NumPy sums pairwise. A dot product's rounding grows with the states, and can exceed a gap.
    return float(terms.sum())


def evaluate_bound(
    mdp: MDP,
    policy: Array,
    caution: BoundCaution | None = None,
    *,
    tolerance: float = EXACT,
    guess: Array | None = None,
    visits: Array | None = None,
    closely: float | None = None,
) -> Evaluation:
    """Evaluate a validated `(S, A)` policy.

    Args:
        mdp: The model.
        policy: `(S, A)` probabilities.
        caution: What to subtract from the return.
        tolerance: The relative error allowed in the values, and about that in the caution.
        guess: At the values.
        visits: A guess at the occupancy of each state.
        closely: An ℓ₁ error to work out the occupancy to, even without a caution.
    """
    chain, paid = chain_of(mdp, policy), under(policy, mdp.rewards)
    values = chain.values(paid, guess, tolerance)
    if not caution and closely is None:
        return Evaluation(mdp, frozen(policy), values)
    closely = min(max(tolerance / 20, FINEST), closely or ROUGHEST)
    for _ in range(MAX_SHARPENINGS):
        occupancy = occupancy_of(mdp, policy, chain, guess=visits, tolerance=closely)
        cost = caution.value(occupancy) if caution else 0.0
        if not caution or chain.band is not None:
            break
        # Near a barrier, or beside a huge reward, a small error in the occupancy goes a long way.
        size = size_of(values, paid, mdp.start, 1 / mdp.leak) + caution.unit
        allowed = max(tolerance, 100 * EXACT) * (size + (abs(cost) if cost < math.inf else 0))
        if (doubt := caution.doubt(occupancy, OccupancyError(closely))) <= allowed or not allowed:
            break
        closely *= allowed / doubt / 4 if doubt < math.inf else 1e-4
        visits = occupancy.sum(axis=1)
    return Evaluation(mdp, frozen(policy), values, cost, _occupancy=occupancy)


def value_error(evaluation: Evaluation) -> float:
    """Bound the error in an evaluation's values by their Bellman residual."""
    return largest(under(evaluation.policy, evaluation.q) - evaluation.values) / evaluation.mdp.leak


def chain_of(mdp: MDP, policy: Array) -> Chain:
    """Return the chain of `(S,)` actions or `(S, A)` probabilities, at the model's discount."""
    check_discounted(mdp)
    return Chain(mdp, policy)


def action_values(mdp: MDP, rewards: Array, values: Array) -> Array:
    """Return r + γ·P·V, `(S, A)`, with `-inf` on forbidden actions."""
    q, _ = back_up(mdp.dynamics.rows, frozen(mdp.restrict(rewards)), mdp.discount, frozen(values))
    return frozen(q)


def occupancy_of(
    mdp: MDP,
    policy: Array,
    chain: Chain | None = None,
    *,
    guess: Array | None = None,
    tolerance: float = EXACT,
) -> Array:
    """Return the occupancy of a validated `(S, A)` policy; `guess` is at its `(S,)` marginal.

    It is positive exactly where the policy can go, since KL tells a zero from any other number.
    """
    visits = (chain or chain_of(mdp, policy)).visits(mdp.leak * mdp.start, guess, tolerance)
    taken = policy > 0
    possible = taken & visitable_states(mdp, taken)[:, None]
    return frozen(np.maximum(visits[:, None] * policy, TINY) * possible)


def visitable_states(mdp: MDP, taken: Array) -> Array:
    """Return the states that have positive occupancy under a policy that takes these pairs."""
    return reachable_states(mdp.dynamics, taken & (mdp.discount > 0), mdp.start > 0)
