"""Checking claims on many seeded instances."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from dualcat.arguments import as_count
from dualcat.arrays import Array, frozen
from dualcat.display import Displayable, label_index
from dualcat.errors import ModelError
from dualcat.progress import progress_bar
from dualcat.theory.claims.check import CARRIED_CLAIMS, Claims, as_claims, shipped_claims
from dualcat.theory.claims.claim import VERDICTS, VIOLATED, Claim
from dualcat.theory.claims.instance import Instance
from dualcat.theory.claims.reading import Reading
from dualcat.theory.scenario import Scenario
from dualcat.theory.sweeps import families
from dualcat.theory.sweeps.drawing import Draw, as_draw, drawn_instance, seeded
from dualcat.theory.sweeps.own_files import replace_own_files
from dualcat.theory.sweeps.records import BATCH, FACTS, MAX_INSTANCES, SIDES, Checkpoints, Plan
from dualcat.theory.sweeps.workers import workers
from dualcat.writing import strict_json, write_text

if TYPE_CHECKING:
    import pandas as pd

SAVED_PER_CLAIM = 100
QUANTILES = {"median": 0.5, "p90": 0.9, "p99": 0.99, "max": 1.0}


@dataclass(frozen=True, eq=False, repr=False)
class Sweep(Displayable):
    """The verdicts of some claims on seeded instances.

    Attributes:
        plan: The seed, the claims and the reading.
        records: One row for each instance; `results` gives one claim's as a table.

    Examples:
        >>> swept = dc.theory.sweep(10, claims=["lemma1"])
        >>> len(swept.results("lemma1")), len(swept.violations("lemma1"))
        (10, 0)
    """

    plan: Plan
    records: Array

    @property
    def names(self) -> list[str]:
        """The claims' names."""
        return [claim.name for claim in self.plan.claims]

    @property
    def refuted(self) -> list[str]:
        """The claims that are stated as proved under this reading, and yet were violated."""
        return [name for name, row in self._rows().items() if row["proved"] and row["violated"]]

    @property
    def unsolved(self) -> list[int]:
        """The instances on which a solve failed; the claims left unchecked are not applicable."""
        return self.records["instance"][~self.records["solved"]].tolist()

    def violations(self, claim: Claim | str) -> list[int]:
        """Return the instances that violate a claim, the largest gap/bound first."""
        place = self._place(claim)
        found = self.records[self.records["verdict"][:, place] == VERDICTS.index(VIOLATED)]
        return found["instance"][np.argsort(-found["ratio"][:, place], kind="stable")].tolist()

    def ratios(self, claim: Claim | str) -> Array:
        """Return a claim's gap/bound on each instance; NaN where it is not applicable."""
        return self.records["ratio"][:, self._place(claim)]

    def scenario(self, index: int) -> Scenario:
        """Rebuild one instance's numbers from the seed."""
        if self.plan.draw:
            raise ModelError("only the shipped family has scenarios; use instance(index)")
        return families.draw(self.plan.seed, index, **self.plan.options)

    def instance(self, index: int) -> Instance:
        """Rebuild one instance, on which any claim can be checked."""
        if not self.plan.draw:
            return self.scenario(index).instance()
        with seeded(seed := self.plan.own_seed(index)):
            return drawn_instance(self.plan.draw, seed, self.plan.reading)

    def results(self, claim: Claim | str) -> pd.DataFrame:
        """Return a claim's verdict and sides on each instance; `distance` is min ‖r − r_j‖∞."""
        import pandas as pd

        place, records = self._place(claim), self.records
        columns = {name: records[name] for name in FACTS}
        columns["verdict"] = np.array(VERDICTS)[records["verdict"][:, place]]
        columns |= {side: records[side][:, place] for side in SIDES}
        return pd.DataFrame(columns).set_index("instance")

    def summary(self) -> dict[str, object]:
        """Return the sweep's size, and how many proved claims it refuted."""
        sizes = {"instances": len(self.records), "seed": self.plan.seed}
        return {**sizes, "refuted": len(self.refuted), "unsolved": len(self.unsolved)}

    def to_frame(self, rows: int | None = None) -> pd.DataFrame:
        """Return each claim's counts, and the quantiles of gap/bound where it applies."""
        import pandas as pd

        return pd.DataFrame(list(self._rows().values()), label_index(self.names, "claim"))[:rows]

    def document(self) -> dict[str, object]:
        """Return what `dualcat verify --json` prints."""
        claims = {
            name: {**row, "violations": self.violations(name)[:SAVED_PER_CLAIM]}
            for name, row in self._rows().items()
        }
        lists = {"refuted": self.refuted, "unsolved": self.unsolved}
        return {
            **self.summary(),
            **lists,
            "reading": self.plan.reading,
            "carried": self.plan.carried,
            "claims": claims,
        }

    def write(self, directory: str | os.PathLike[str]) -> None:
        """Write `summary.json`, and each claim's hundred worst violations as problem files.

        An earlier sweep's problem files go, but none that you have added or edited. Instances
        of your own family are only listed, since `draw` rebuilds them.
        """
        names = [] if self.plan.draw else self.names
        worst = {index for name in names for index in self.violations(name)[:SAVED_PER_CLAIM]}
        problems = {f"instance-{index}.toml": self.scenario(index).to_toml() for index in worst}
        replace_own_files(Path(directory, "violated"), problems)
        write_text(Path(directory, "summary.json"), strict_json(self.document()))

    def _place(self, claim: Claim | str) -> int:
        name = claim.name if isinstance(claim, Claim) else claim
        if name not in self.names:
            raise ModelError(f"the sweep has no claim {name!r}, only {', '.join(self.names)}")
        return self.names.index(name)

    def _rows(self) -> dict[str, dict[str, Any]]:
        is_conventional, rows = Reading.of(**self.plan.reading).is_conventional, {}
        for place, claim in enumerate(self.plan.claims):
            counts = np.bincount(self.records["verdict"][:, place], minlength=len(VERDICTS))
            ratios = self.ratios(claim.name)
            known = ratios[~np.isnan(ratios)] if counts[:-1].any() else np.array([np.nan])
            # Interpolating would turn an infinite ratio into NaN.
            quantiles = np.quantile(known, list(QUANTILES.values()), method="nearest")
            rows[claim.name] = {
                "proved": claim.proved and is_conventional,
                **{v.replace(" ", "_"): int(n) for v, n in zip(VERDICTS, counts, strict=True)},
                **{f"ratio_{q}": float(x) for q, x in zip(QUANTILES, quantiles, strict=True)},
            }
        return rows


def sweep(
    instances: int = 1000,
    seed: int = 0,
    *,
    claims: Claims | None = None,
    draw: Draw | None = None,
    cautions: families.Cautions = None,
    carried: bool = False,
    jobs: int = 1,
    scheduler: str | None = None,
    out: str | os.PathLike[str] | None = None,
    progress: bool = True,
    **reading: Any,
) -> Sweep:
    """Check claims on random instances. The results do not depend on who computes them.

    Args:
        instances: How many. A longer sweep begins with a shorter one's instances.
        seed: Fixes every instance.
        claims: `Claim`s, or the names of shipped ones; all the shipped ones by default.
        draw: Your own family in place of ours, as for `study`: it takes a seed, and returns a dict
            with `library`, `task` and `caution`. Instance k is `draw(seed * 10**7 + k)`.
        cautions: Limits our family to some of `"barrier"`, `"variance"`, `"kl"`, `"none"`,
            `"barrier + variance"` and `"barrier + kl"`.
        carried: Whether the sources have dynamics of their own, and are carried over. It adds
            `CARRIED_CLAIMS` to the default, and naming one of those turns it on.
        jobs: The number of processes, or -1 for one on each core.
        scheduler: The address of a Dask scheduler, whose workers must have dualcat installed.
        out: A directory for the summary, the violated instances and the finished batches. A sweep
            with the same seed, claims and reading resumes from it; any other is refused.
        progress: Whether to show a bar in a terminal or a notebook.
        **reading: As for `check_theorem1`.

    Examples:
        >>> dc.theory.sweep(10, claims=["theorem1"]).to_frame()["violated"].to_dict()
        {'theorem1': 0}
    """
    if as_count(instances, "instances") > MAX_INSTANCES:
        raise ModelError(f"a sweep holds at most {MAX_INSTANCES:,} instances; use several seeds")
    if draw is not None and cautions is not None:
        raise ModelError("cautions is for the shipped family; let draw return the one you want")
    claims = as_claims(shipped_claims(bool(carried)) if claims is None else claims)
    plan = Plan(
        as_count(seed, "seed", 0),
        claims,
        Reading.of(**reading).options,
        families.as_cautions(cautions),
        bool(carried) or any(claim in CARRIED_CLAIMS for claim in claims),
        None if draw is None else as_draw(draw),
    )
    batches = [range(first, min(first + BATCH, instances)) for first in range(0, instances, BATCH)]
    with workers(jobs, scheduler) as run:
        checkpoints = None if out is None else Checkpoints(out, plan)
        done = checkpoints.finished(batches) if checkpoints else {}
        with progress_bar(instances, "instances", progress, sum(map(len, done.values()))) as bar:
            for records in run(plan.run, [batch for batch in batches if batch.start not in done]):
                if checkpoints:
                    checkpoints.save(records)
                done[int(records["instance"][0])] = records
                bar.update(len(records))
    result = Sweep(plan, frozen(np.concatenate([done[batch.start] for batch in batches])))
    if out is not None:
        result.write(out)
    return result
