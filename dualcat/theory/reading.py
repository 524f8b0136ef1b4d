"""The choices that the paper leaves open."""

import difflib
from dataclasses import dataclass, fields
from typing import Any

from dualcat.arrays import as_count, as_number
from dualcat.errors import ModelError
from dualcat.transfer.appraisal import SCOPES, Scope

CHOICES = {
    "scope": SCOPES,
    "scale": ("matched", "printed"),
    "fill": ("optimal", "uniform"),
}


@dataclass(frozen=True)
class Reading:
    """One way to read Theorem 1. The defaults are our conventions, under which it is proved.

    Attributes:
        scope: Where the occupancy in ρ(d) starts, both in CAT and in Q̃: `"policy"` (the start
            distribution), `"state"` or `"action"`.
        scale: `"matched"` weighs the oracle's caution as eq 3 does; `"printed"` takes eq 16 as
            printed, where it is 1/(1 − γ) times stronger.
        fill: The oracle's policy in states that it never visits: `"optimal"` for the priced
            reward, or `"uniform"`.
        source_caution: Above 0, each source is solved again under this multiple of the caution.
        L: Your own Lipschitz constant of ρ, without the weight c. It is taken on trust.
        K: Your own bound on |ρ|; give it with `L`.
        beta: The risk parameter of the RaSF claims, which are not checked without it.
        horizon: Their number of steps.
    """

    scope: Scope = "policy"
    scale: str = "matched"
    fill: str = "optimal"
    source_caution: float = 0.0
    L: float | None = None
    K: float | None = None
    beta: float | None = None
    horizon: int | None = None

    def __post_init__(self) -> None:
        for name, choices in CHOICES.items():
            if (value := getattr(self, name)) not in choices:
                raise ModelError(f"{name} must be {' or '.join(map(repr, choices))}, not {value!r}")
        if (self.L is None) != (self.K is None):
            raise ModelError("give both L and K, or neither")
        for name in ("source_caution", *(("L", "K") if self.L is not None else ())):
            if (value := as_number(getattr(self, name), name)) < 0:
                raise ModelError(f"{name} must not be negative, but is {value:g}")
            # A problem file cannot hold a NumPy scalar.
            self.__dict__[name] = value
        if self.beta is not None:
            self.__dict__["beta"] = as_number(self.beta, "beta")
        if self.horizon is not None:
            self.__dict__["horizon"] = as_count(self.horizon, "horizon")

    @classmethod
    def of(cls, **options: Any) -> "Reading":
        """Return the reading with these options; a misspelt one is refused with the nearest."""
        names = [field.name for field in fields(cls)]
        for unknown in options.keys() - set(names):
            nearest = difflib.get_close_matches(unknown, names, 1)
            advice = f"did you mean {nearest[0]!r}?" if nearest else f"use {', '.join(names)}"
            raise ModelError(f"the check has no option {unknown!r}; {advice}")
        return cls(**options)

    @property
    def options(self) -> dict[str, Any]:
        """The options that differ from the defaults."""
        return {
            f.name: value for f in fields(self) if (value := getattr(self, f.name)) != f.default
        }

    @property
    def is_conventional(self) -> bool:
        """Whether this is the reading that our proofs cover."""
        return self.options.keys() <= {"beta", "horizon"}
