"""The checks of the shipped claims on one problem."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from dualcat.cautions.caution import Caution
from dualcat.display import Displayable, label_index
from dualcat.errors import ModelError
from dualcat.solvers.solution import Solution
from dualcat.theory.claims import carried, paper, rasf, tighter
from dualcat.theory.claims.claim import COLUMNS, VERDICTS, Check, Claim
from dualcat.theory.claims.instance import Instance
from dualcat.transfer.library import Library

if TYPE_CHECKING:
    import pandas as pd

CLAIMS: tuple[Claim, ...] = (*paper.CLAIMS, *tighter.CLAIMS, *rasf.CLAIMS)
"""The shipped claims about any library."""
CARRIED_CLAIMS: tuple[Claim, ...] = carried.CLAIMS
"""Those that join them where sources are carried over from other dynamics."""

Claims = Claim | str | Iterable[Claim | str]


@dataclass(frozen=True, eq=False, repr=False)
class Checks(Displayable, Mapping[str, Check]):
    """The checks of several claims on one instance, by the claims' names.

    Examples:
        >>> problem = dc.report.load_problem("gridworld")
        >>> checks = problem.apply(dc.theory.check_all)
        >>> checks["bound_b"].verdict
        'holds'
    """

    checks: tuple[Check, ...]

    def __getitem__(self, name: str) -> Check:
        return {check.name: check for check in self.checks}[name]

    def __iter__(self) -> Iterator[str]:
        return (check.name for check in self.checks)

    def __len__(self) -> int:
        return len(self.checks)

    def summary(self) -> dict[str, object]:
        """Return the number of claims with each verdict."""
        counts = Counter(check.verdict for check in self.checks)
        return {verdict.replace(" ", "_"): counts[verdict] for verdict in VERDICTS}

    def to_frame(self, rows: int | None = None) -> pd.DataFrame:
        """Return each claim's verdict, its two sides, gap/bound and the reason."""
        import pandas as pd

        columns = {name: [getattr(check, name) for check in self.checks] for name in COLUMNS}
        return pd.DataFrame(columns, label_index(list(self), "claim"))[:rows]


def check_theorem1(
    library: Library,
    task: Any,
    caution: Caution | None,
    scope: str = "policy",
    *,
    oracle: Solution | None = None,
    **reading: Any,
) -> Check:
    """Compare the two sides of Theorem 1: |Q̃° − Q̃^CAT| ≤ min 2‖r − r_j‖∞/h + (4L + K)c.

    Args:
        library: The sources, with their tasks.
        task: An MDP, or weights on the library's features.
        caution: c·ρ.
        scope: Where the occupancy in ρ(d) starts: `"policy"`, `"state"` or `"action"`.
        oracle: `solve(task, caution)`, if you have it already.
        **reading: `scale="printed"`, `fill="uniform"`, `source_caution=`, or your own `L=` and
            `K=`; see `theory.Reading`.

    Returns:
        The gap, the bound and the verdict, which is never "holds" against an infinite bound.

    Examples:
        >>> problem = dc.report.load_problem("gridworld")
        >>> test = problem.tests[0]
        >>> dc.check_theorem1(problem.library, test.mdp, test.caution).verdict
        'holds'
    """
    return paper.THEOREM1.check(Instance(library, task, caution, scope, oracle=oracle, **reading))


def check_all(
    library: Library,
    task: Any,
    caution: Caution | None,
    scope: str = "policy",
    *,
    oracle: Solution | None = None,
    claims: Claims | None = None,
    **reading: Any,
) -> Checks:
    """Check every shipped claim, or these `claims`; the rest is as in `check_theorem1`.

    Examples:
        >>> problem = dc.report.load_problem("gridworld")
        >>> test = problem.tests[0]
        >>> checks = dc.theory.check_all(problem.library, test.mdp, None, claims=["lemma1"])
        >>> checks.to_frame()["verdict"].to_dict()
        {'lemma1': 'holds'}
    """
    instance = Instance(library, task, caution, scope, oracle=oracle, **reading)
    claims = shipped_claims(library.is_carried) if claims is None else claims
    return Checks(tuple(claim.check(instance) for claim in as_claims(claims)))


def shipped_claims(is_carried: bool) -> tuple[Claim, ...]:
    """Return the claims to check by default, with or without sources from other dynamics."""
    return CLAIMS + CARRIED_CLAIMS * is_carried


def as_claims(
    claims: Claims, known: Iterable[Claim] = CLAIMS + CARRIED_CLAIMS
) -> tuple[Claim, ...]:
    """Return one or more claims, each given as a `Claim` or as the name of a `known` one."""
    named = {claim.name: claim for claim in known}
    is_one = isinstance(claims, str) or not isinstance(claims, Iterable)
    found: dict[str, Claim] = {}
    for given in [claims] if is_one else claims:  # type: ignore[union-attr]
        claim = named.get(given) if isinstance(given, str) else given
        if not isinstance(claim, Claim):
            raise ModelError(f"{given!r} is neither a Claim nor one of {', '.join(named)}")
        if found.setdefault(claim.name, claim) is not claim:
            raise ModelError(f"two claims are named {claim.name!r}; rename one")
    if not found:
        raise ModelError("claims is empty, but must hold at least one")
    return tuple(found.values())
