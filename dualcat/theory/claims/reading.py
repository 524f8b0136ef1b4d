"""The choices that the paper leaves open."""

from dataclasses import dataclass, fields
from typing import Any

from dualcat.arguments import as_choice, as_count, as_non_negative, as_number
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

    Examples:
        >>> dc.theory.Reading().is_conventional, dc.theory.Reading(fill="uniform").is_conventional
        (True, False)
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
            as_choice(getattr(self, name), choices, name)
        if (self.L is None) != (self.K is None):
            raise ModelError("give both L and K, or neither")
        for name in ("source_caution", *(("L", "K") if self.L is not None else ())):
            # A problem file cannot hold a NumPy scalar.
            self.__dict__[name] = as_non_negative(getattr(self, name), name)
        if self.beta is not None:
            self.__dict__["beta"] = as_number(self.beta, "beta")
        if self.horizon is not None:
            self.__dict__["horizon"] = as_count(self.horizon, "horizon")

    @classmethod
    def of(cls, **options: Any) -> "Reading":
        """Return the reading with these options; a misspelt one is refused with the nearest."""
        for option in options:
            as_choice(option, [field.name for field in fields(cls)], "option of the check")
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
