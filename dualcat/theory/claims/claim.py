"""A bound as an object that can be checked."""

from __future__ import annotations

import io
import math
import pickle
from collections.abc import Callable, Hashable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

import cloudpickle
import numpy as np

from dualcat.arrays import EPSILON, Array
from dualcat.display import Displayable, label_index
from dualcat.errors import ModelError
from dualcat.theory.claims.instance import NEARLY, Instance
from dualcat.theory.claims.policies import NotApplicable

if TYPE_CHECKING:
    import pandas as pd

HOLDS, VIOLATED, NOT_APPLICABLE = VERDICTS = ("holds", "violated", "not applicable")
COLUMNS = ("verdict", "gap", "bound", "ratio", "proved", "reason")

Quantity = Callable[[Instance], Any]


def _default_slack(instance: Instance) -> float:
    return instance.slack


@dataclass(frozen=True, eq=False, repr=False)
class Claim:
    """The claim that `gap` ≤ `bound` on every instance that meets its assumptions.

    Each side is a function of an `Instance`, and returns a number or an array. Arrays broadcast,
    and the claim is made of every entry: use `(S, A)` for pairs, `(S, 1)` for states, and a
    leading axis for the sources kept. Forbidden pairs are left out.

    Attributes:
        name: Letters, digits, `_` and `-`; it names rows and files.
        gap: The left side.
        bound: The right side.
        assumes: Maps each assumption, in words that follow "assumes that", to its test; an
            array must be true throughout.
        statement: The claim in one line.
        proved: Whether it is stated as proved under our conventions, so that a violation there is
            a fault.
        slack: How far numerical error alone may put the gap above the bound. The default suits
            sides that are sums of a few values, or those over 1 − γ; give one for other units.

    Examples:
        >>> problem = dc.report.load_problem("gridworld")
        >>> near = dc.Claim("near", lambda x: x.oracle.objective - x.cat.objective, lambda x: 0.1)
        >>> near.check(problem.apply(dc.theory.Instance)).verdict
        'holds'
    """

    name: str
    gap: Quantity
    bound: Quantity
    _: KW_ONLY
    assumes: Mapping[str, Quantity] = field(default_factory=dict)
    statement: str = ""
    proved: bool = False
    slack: Quantity = field(default=_default_slack)

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name.replace("-", "_").isidentifier():
            raise ModelError(f"a claim's name must be one word such as my_bound, not {self.name!r}")
        if not isinstance(self.assumes, Mapping):
            raise ModelError(f"claim {self.name!r}: assumes must map each assumption to its test")
        if not all(map(callable, (self.gap, self.bound, self.slack, *self.assumes.values()))):
            raise ModelError(
                f"claim {self.name!r}: gap, bound, slack and each assumption must be a function "
                "of the instance"
            )

    def check(self, instance: Instance) -> Check:
        """Compare the two sides on one instance, at the entry that comes nearest to a violation."""
        # Forbidden pairs hold infinities, whose differences are masked afterwards.
        with np.errstate(invalid="ignore"):
            try:
                for assumption, test in self.assumes.items():
                    if not np.all(test(instance)):
                        raise NotApplicable(f"assumes that {assumption}, which is not so here")
                return self._compare(instance)
            except NotApplicable as obstacle:
                return Check(self, instance, NOT_APPLICABLE, str(obstacle))

    def __repr__(self) -> str:
        return f"Claim({self.name!r}{f': {self.statement}' if self.statement else ''})"

    def __reduce__(self) -> tuple[Any, ...]:
        # Most sides are lambdas, which only cloudpickle can store.
        _ClaimPickler(stored := io.BytesIO()).dump(self)
        return pickle.loads, (stored.getvalue(),)

    def _compare(self, instance: Instance) -> Check:
        bounds, gaps = self._side("bound", instance), self._side("gap", instance)
        slack = float(self._side("slack", instance).max())
        if slack < 0:
            raise ModelError(f"claim {self.name!r}: slack must not be negative, but is {slack:g}")
        gap, bound, place = self._worst(instance, gaps, bounds, slack)
        if math.isnan(gap) or math.isnan(bound):
            verdict, reason = NOT_APPLICABLE, "a side is not a number"
        elif bound == math.inf:
            verdict, reason = NOT_APPLICABLE, instance.why_unbounded()
        elif not math.isfinite(slack):
            verdict, reason = NOT_APPLICABLE, "the numerical error has no finite bound"
        else:
            slack += 8 * EPSILON * abs(bound) if math.isfinite(bound) else 0.0
            verdict = VIOLATED if gap - slack > bound else HOLDS
            relation = "exceeds" if verdict == VIOLATED else "is within"
            reason = f"the gap {gap:.4g} {relation} the bound {bound:.4g}"
            if verdict == HOLDS and gap > bound:
                reason += f", up to an error of {slack:.1g}"
                if gap - bound > NEARLY * abs(bound) + instance.resolution:
                    verdict = NOT_APPLICABLE
                    reason = (
                        f"the gap {gap:.4g} exceeds the bound {bound:.4g}, but by less than the "
                        f"numerical error {slack:.2g}"
                    )
            is_guessed = self.slack is _default_slack and not self.proved
            if verdict == VIOLATED and is_guessed and gap - slack / instance.leak < bound:
                verdict = NOT_APPLICABLE
                reason += (
                    " by what rounding may cause if a side divides a value by 1 − γ; to decide, "
                    "give the claim a slack"
                )
        return Check(self, instance, verdict, reason, gap, bound, slack, place)

    def _side(self, side: str, instance: Instance) -> Array:
        values = np.asarray(getattr(self, side)(instance))
        if values.dtype.kind not in "fiub" or not values.size:
            raise ModelError(f"claim {self.name!r}: {side} must return numbers, not {values!r}")
        return values.astype(float, copy=False)

    def _worst(
        self, instance: Instance, gaps: Array, bounds: Array, slack: float
    ) -> tuple[float, float, tuple[int | None, ...]]:
        """Return the two sides at the worst entry, and its index on each axis longer than 1."""
        if bounds.size == 1:
            scores = gaps
        else:
            try:
                gaps, bounds = np.broadcast_arrays(gaps, bounds)
            except ValueError:
                raise ModelError(
                    f"claim {self.name!r}: a gap of shape {gaps.shape} does not broadcast with a "
                    f"bound of shape {bounds.shape}; write a number per source as x[:, None, None]"
                ) from None
            scores = _scores(gaps - slack, bounds)
        if scores.shape[-2:] == instance.task.shape:
            scores = instance.task.restrict(scores)
            if scores.max() == -np.inf:
                scores = np.broadcast_to(instance.task.allowed, scores.shape)
        place = np.unravel_index(scores.argmax(), scores.shape)
        bound = bounds.item() if bounds.size == 1 else float(bounds[place])
        lengths = (len(instance.kept) if scores.ndim == 3 else 0, *instance.task.shape)
        known = [
            int(index) if scores.ndim in (2, 3) and size == length else None
            for index, size, length in zip(
                place[::-1], scores.shape[::-1], lengths[::-1], strict=False
            )
        ]
        return float(gaps[place]), bound, (*[None] * (3 - len(known)), *known[::-1])


theorem = partial(Claim, proved=True)
"""Returns a claim that is stated as proved."""


class _ClaimPickler(cloudpickle.Pickler):
    """Stores claims field by field, so that a side may refer to its own claim."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Claim):
            return object.__new__, (type(value),), vars(value)
        return super().reducer_override(value)


def _scores(excess: Array, bounds: Array) -> Array:
    """Rank entries by gap/bound; one with an infinite bound comes last, and a NaN first."""
    with np.errstate(divide="ignore", over="ignore"):
        scores = excess / bounds
    if not (bounds.min() > 0 and bounds.max() < np.inf):
        lowest = np.finfo(float).min
        scores = np.where(bounds <= 0, np.where(excess > bounds, np.inf, lowest), scores)
        scores = np.where(np.isnan(excess), np.nan, np.where(bounds == np.inf, -np.inf, scores))
    return scores


@dataclass(frozen=True, eq=False, repr=False)
class Check(Displayable):
    """A claim's verdict on one instance.

    Attributes:
        instance: What it was checked on; None where there was nothing to check, as without a
            library.
        verdict: `"holds"`, `"violated"` or `"not applicable"`.
        reason: Why, in words.
        gap: The left side at the worst entry; NaN where an assumption fails.
        bound: The right side there.
        slack: What numerical error may have added to the gap. A violation must exceed it.

    Examples:
        >>> problem = dc.report.load_problem("gridworld")
        >>> check = problem.apply(dc.check_theorem1)
        >>> print(check.verdict, round(check.gap, 2), round(check.bound, 1))
        holds 0.69 67.7
    """

    claim: Claim
    instance: Instance | None
    verdict: str
    reason: str
    gap: float = math.nan
    bound: float = math.nan
    slack: float = math.nan
    _place: tuple[int | None, ...] = (None, None, None)

    @property
    def name(self) -> str:
        """The claim's name."""
        return self.claim.name

    @property
    def proved(self) -> bool:
        """Whether the claim is stated as proved under this instance's reading."""
        return self.claim.proved and (
            self.instance is None or self.instance.reading.is_conventional
        )

    @property
    def ratio(self) -> float:
        """(gap − slack) / bound, and at least 0: above 1 exactly where the claim is violated."""
        if self.verdict == NOT_APPLICABLE:
            return math.nan
        if self.bound <= 0:
            return math.inf if self.verdict == VIOLATED else 0.0
        return max(self.gap - self.slack, 0.0) / self.bound

    @property
    def source(self) -> Hashable | None:
        """The name of the worst source, if the claim is made of each."""
        index, on = self._place[-3], self.instance
        return None if index is None or on is None else on.library.names[on.kept[index]]

    @property
    def state(self) -> Hashable | None:
        """The label of the worst state, if the claim is made of each."""
        index, on = self._place[-2], self.instance
        return None if index is None or on is None else on.task.states[index]

    @property
    def action(self) -> Hashable | None:
        """The label of the worst action, if the claim is made of each."""
        index, on = self._place[-1], self.instance
        return None if index is None or on is None else on.task.actions[index]

    @property
    def L(self) -> float:
        """The caution's Lipschitz constant in ℓ₁, without its weight c."""
        return math.nan if (on := self.instance) is None else on.constants.lipschitz / (on.c or 1.0)

    @property
    def K(self) -> float:
        """The bound on |ρ|, without its weight c."""
        return math.nan if (on := self.instance) is None else on.constants.bound / (on.c or 1.0)

    @property
    def constants(self) -> str:
        """Where L and K are valid.

        `"global"`: on every policy. `"local"`: on the oracle, CAT and the sources kept, which is
        all that the proofs need. `"given"`: wherever the user who gave them says.
        """
        return "none" if self.instance is None else self.instance.validity

    def summary(self) -> dict[str, object]:
        """Return the claim's name, its verdict and its two sides."""
        return {"claim": self.name, **{name: getattr(self, name) for name in COLUMNS[:4]}}

    def to_frame(self, rows: int | None = None) -> pd.DataFrame:
        """Return one row, with the constants and the worst place."""
        import pandas as pd

        names = (*COLUMNS, "slack", "L", "K", "constants", "source", "state", "action")
        row = {name: [getattr(self, name)] for name in names}
        return pd.DataFrame(row, index=label_index([self.name], "claim"))[:rows]
