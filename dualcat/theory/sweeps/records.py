"""What a sweep keeps of each instance, in memory and in the directory from which it resumes."""

from __future__ import annotations

import io
import json
import math
import os
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np

from dualcat.arrays import Array, largest
from dualcat.errors import InfeasibleError, ModelError, SolverError, located
from dualcat.theory.claims.claim import NOT_APPLICABLE, VERDICTS, Check, Claim
from dualcat.theory.scenario import check_in_order
from dualcat.theory.sweeps.drawing import Draw, drawn_instance, seeded
from dualcat.theory.sweeps.families import caution_name, draw, family_of
from dualcat.theory.sweeps.fingerprint import describe, fingerprint
from dualcat.writing import strict_json, whole_file, write_text

MAX_INSTANCES = 10**7
BATCH = 50
"""Instances in a worker's job and in a file: about half a second's work."""

SIDES = ("gap", "bound", "ratio")
FACTS = {
    "instance": "i8",
    "family": "U16",
    "caution": "U24",
    "states": "i4",
    "sources": "i4",
    "discount": "f8",
    "c": "f8",
    "distance": "f8",
    "solved": "?",
}


@dataclass(frozen=True, eq=False)
class Plan:
    """Everything that a sweep's results depend on, apart from how many there are."""

    seed: int
    claims: tuple[Claim, ...]
    reading: Mapping[str, Any]
    cautions: tuple[str, ...] | None = None
    carried: bool = False
    draw: Draw | None = None

    @property
    def dtype(self) -> np.dtype:
        """An instance's record: its facts, and then each claim's verdict and sides."""
        shape = (len(self.claims),)
        sides = [(side, "f8", shape) for side in SIDES]
        return np.dtype([*FACTS.items(), ("verdict", "i1", shape), *sides])

    def run(self, indices: range) -> Array:
        """Check the claims on these instances, and return their records."""
        return np.array([self._record(index) for index in indices], self.dtype)

    def settings(self) -> dict[str, object]:
        """Return the plan as JSON holds it."""
        claims = [[c.name, c.statement, c.proved, list(c.assumes)] for c in self.claims]
        settings = {"seed": self.seed, "reading": self.reading, "claims": claims}
        settings |= {"cautions": self.cautions, "family": "of your own" if self.draw else None}
        settings |= {"sources": "carried over" if self.carried else None}
        return json.loads(strict_json({"version": version("dualcat"), **settings}))

    @property
    def options(self) -> dict[str, Any]:
        """What fixes a scenario of the shipped family, beside the seed and its index."""
        return {"cautions": self.cautions, "carried": self.carried, **self.reading}

    def own_seed(self, index: int) -> int:
        """Return what the user's `draw` is given, so that no two sweeps share an instance."""
        return self.seed * MAX_INSTANCES + index

    def __reduce__(self) -> tuple[Any, ...]:
        # The user's draw may be a lambda, which only cloudpickle can store.
        fields = self.seed, self.claims, self.reading, self.cautions, self.carried
        return _unpickled_plan, (fields, cloudpickle.dumps(self.draw))

    def _record(self, index: int) -> tuple[object, ...]:
        facts, checks = self._own(index, self.draw) if self.draw else self._shipped(index)
        outcomes = [(VERDICTS.index(c.verdict), c.gap, c.bound, c.ratio) for c in checks]
        missing = len(self.claims) - len(outcomes)
        outcomes += [(VERDICTS.index(NOT_APPLICABLE), math.nan, math.nan, math.nan)] * missing
        return index, *facts, not missing, *zip(*outcomes, strict=True)

    def _shipped(self, index: int) -> tuple[tuple[object, ...], list[Check]]:
        scenario = draw(self.seed, index, **self.options)
        changes = scenario.expected_rewards[1:] - scenario.expected_rewards[0]
        facts = (
            family_of(index),
            caution_name(scenario.cautions),
            len(scenario.start),
            len(changes),
            scenario.discount,
            sum(scenario.cautions.values()),
            min(map(largest, changes)),
        )
        return facts, scenario.checks(self.claims)

    def _own(self, index: int, family: Draw) -> tuple[tuple[object, ...], list[Check]]:
        seed = self.own_seed(index)
        with seeded(seed):
            try:
                with located(f"seed {seed}"):
                    instance = drawn_instance(family, seed, self.reading)
            except SolverError:
                return ("own", "", 0, 0, math.nan, math.nan, math.nan), []
            try:
                checks = check_in_order(self.claims, lambda: instance, f"seed {seed}")
            except InfeasibleError as error:
                # The theory speaks of an oracle, and here there is none.
                checks = [Check(c, instance, NOT_APPLICABLE, str(error)) for c in self.claims]
        task, library = instance.task, instance.library
        parts = instance.caution.parts if instance.caution else ()
        kinds = sorted({type(part).__name__.lower() for _, part in parts})
        known = [own for own in library.known_tasks if own is not None]
        changes = [largest((own.rewards - task.rewards)[task.allowed]) for own in known]
        sizes = task.n_states, len(library), task.discount, instance.c
        return ("own", caution_name(kinds), *sizes, min(changes, default=math.nan)), checks


def _unpickled_plan(fields: tuple[Any, ...], family: bytes) -> Plan:
    return Plan(*fields, draw=cloudpickle.loads(family))  # type: ignore[misc]


class Checkpoints:
    """A directory with one plan's finished batches. It refuses to take another plan's."""

    def __init__(self, directory: str | os.PathLike[str], plan: Plan) -> None:
        self.directory, self.plan = Path(directory), plan
        self._folder, path = self.directory / "batches", self.directory / "settings.json"
        self._fingerprint, settings = fingerprint(plan.claims), plan.settings()
        if plan.draw and self._fingerprint:
            # What the digest of a family may miss, such as a file, is left to the repeated batch.
            self._fingerprint = (family := describe(plan.draw)[0]) and self._fingerprint + family
        if not path.exists() and not self._folder.exists():
            write_text(path, strict_json(settings))
            return
        try:
            saved = dict(json.loads(path.read_text(encoding="utf-8")))
        except (FileNotFoundError, ValueError, TypeError):
            raise self._refusal("whose settings.json is missing or damaged") from None
        for key, value in settings.items():
            if saved.get(key) != value:
                differs = f"the {key} {saved.get(key)}, not {value}"
                raise self._refusal(f"with {'other claims' if key == 'claims' else differs}")

    def finished(self, batches: list[range]) -> dict[int, Array]:
        """Return the records of those batches that are done, by their first instance.

        A batch counts only if it has the claims' present fingerprint. One is also run again, so
        that the work of claims that plainly differ is refused and not overwritten.
        """
        found = {batch: self._load(batch) for batch in batches}
        batch, (sample, _) = max(found.items(), key=lambda item: len(item[1][0]))
        if not _agree(sample, self.plan.run(batch[: len(sample)])):
            raise self._refusal("whose claims gave other numbers than they do now")
        if any(len(records) and not is_current for records, is_current in found.values()):
            warnings.warn(
                f"the claims or dualcat may have changed since {self.directory} was written, so "
                "its instances are checked again",
                stacklevel=3,
            )
        return {
            batch.start: records
            for batch, (records, is_current) in found.items()
            if is_current and len(records) == len(batch)
        }

    def save(self, records: Array) -> None:
        """Keep one batch: its records, and after them the fingerprint."""
        # Writing straight to a file, NumPy would not say why a write failed.
        np.save(content := io.BytesIO(), records)
        with whole_file(self._path(int(records["instance"][0]))) as draft:
            draft.write_bytes(content.getvalue() + (self._fingerprint or "").encode())

    def _path(self, first: int) -> Path:
        return self._folder / f"{first:07}.npy"

    def _load(self, batch: range) -> tuple[Array, bool]:
        """Return what can be read of a batch, and whether the present claims computed it."""
        try:
            with self._path(batch.start).open("rb") as file:
                records, saved = np.load(file)[: len(batch)], file.read().decode()
            if records.dtype == self.plan.dtype and records["instance"][0] == batch.start:
                return records, saved == self._fingerprint
        except (FileNotFoundError, ValueError, EOFError, IndexError):
            pass
        return np.empty(0, self.plan.dtype), False

    def _refusal(self, fault: str) -> ModelError:
        return ModelError(
            f"{self.directory} holds a sweep {fault}; resume it as it was started, or choose "
            "another directory"
        )


def _agree(old: Array, new: Array) -> bool:
    """Compare two runs, allowing for another machine's rounding."""
    return np.array_equal(old["verdict"], new["verdict"]) and all(
        np.allclose(old[name], new[name], rtol=1e-6, atol=1e-6, equal_nan=True)
        for name in ("c", "distance", *SIDES)
    )
