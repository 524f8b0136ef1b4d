"""A small transfer problem as plain numbers, which can be drawn, edited and saved."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import tomli_w

from dualcat.arrays import Array
from dualcat.cautions.barrier import Barrier
from dualcat.cautions.caution import Caution
from dualcat.cautions.divergences import KL
from dualcat.cautions.variance import Variance
from dualcat.errors import DualcatError, ModelError, SolverError
from dualcat.model.mdp import MDP
from dualcat.theory.claims.claim import Check, Claim
from dualcat.theory.claims.instance import Instance
from dualcat.theory.claims.reading import Reading
from dualcat.transfer.library import Library
from dualcat.writing import write_text


@dataclass(frozen=True, eq=False, repr=False)
class Scenario:
    """The dense arrays of one task and its sources. `instance()` solves them for the claims.

    Attributes:
        transitions: `(S, A, S)`.
        rewards: The task's and then each source's, `(1 + n, S, A)` or `(1 + n, S, A, S)`.
        discount: γ.
        start: `(S,)`.
        cautions: The weight c of each of `"barrier"`, `"variance"` and `"kl"` that is present.
        danger: The barrier's weights, `(S,)`.
        delta: The barrier's δ.
        expert: KL's reference occupancy, `(S, A)`.
        features: `(S, A, K)` or `(S, A, S, K)`.
        source_transitions: The sources' own dynamics, `(n, S, A, S)`, if they are not the task's.
        reading: How to read the theorem.
        title: Where the scenario came from.

    Examples:
        >>> path = dc.theory.draw(seed=0, index=3).save("scenario.toml")
        >>> len(dc.report.load_problem(path).tests)
        1
    """

    transitions: Array
    rewards: Array
    discount: float
    start: Array
    _: KW_ONLY
    cautions: Mapping[str, float] = field(default_factory=dict)
    danger: Array | None = None
    delta: float = 0.5
    expert: Array | None = None
    features: Array | None = None
    source_transitions: Array | None = None
    reading: Reading = field(default_factory=Reading)
    title: str = ""

    @property
    def caution(self) -> Caution | None:
        """The sum of the cautions."""
        parts = [weight * self._single(kind) for kind, weight in self.cautions.items()]
        return sum(parts[1:], parts[0]) if parts else None

    @property
    def expected_rewards(self) -> Array:
        """`rewards` as `(1 + n, S, A)`, each under its own task's dynamics."""
        if self.rewards.ndim == 3:
            return self.rewards
        own = self.source_transitions
        moves = self.transitions if own is None else np.array([self.transitions, *own])
        return (self.rewards * moves).sum(axis=3)

    def instance(self) -> Instance:
        """Solve the sources, and return the instance that claims are checked on."""
        task = MDP(self.transitions, self.rewards[0], self.discount, self.start)
        if self.source_transitions is None:
            sources, on = list(map(task.with_rewards, self.rewards[1:])), None
        else:
            tables = zip(self.source_transitions, self.rewards[1:], strict=True)
            sources, on = [MDP(*own, self.discount, self.start) for own in tables], task
        library = Library.from_tasks(sources, self.features, on=on)
        return Instance(library, task, self.caution, **self.reading.options)

    def checks(self, claims: Iterable[Claim]) -> list[Check]:
        """Check these claims in order, and stop early if a solve fails."""
        return check_in_order(claims, self.instance, self.title or self)

    def to_toml(self) -> str:
        """Return the text of a problem file, which holds every number exactly."""
        model: dict[str, Any] = {
            "discount": self.discount,
            "transitions": self.transitions.tolist(),
            "start": {"weights": self.start.tolist()},
        }
        if self.features is not None:
            model["features"] = self.features.tolist()
        if self.danger is not None:
            model["danger"] = {"weights": self.danger.tolist()}
        settings: dict[str, dict[str, Any]] = {"barrier": {"delta": self.delta}}
        if self.expert is not None:
            settings["kl"] = {"expert": self.expert.tolist()}
        task, *sources = ({"rewards": table} for table in self.rewards.tolist())
        if self.source_transitions is not None:
            for source, own in zip(sources, self.source_transitions.tolist(), strict=True):
                source["model"] = {"transitions": own}
        cautions = [
            {"kind": kind, "weight": weight, **settings.get(kind, {})}
            for kind, weight in self.cautions.items()
        ]
        document = {
            "title": self.title,
            "caution": cautions,
            "model": model,
            "source": [{"name": f"source {j}", **source} for j, source in enumerate(sources)],
            "test": task,
            "check": self.reading.options,
        }
        text = tomli_w.dumps({key: table for key, table in document.items() if table})
        # The writer gives each number a line; a table of the last two axes reads better on one.
        for row in (r"[-+.\de]+", r"\[[^\[\]\n]*\]"):
            text = re.sub(rf"\[\n((?: +{row},\n)+) *\]", _on_one_line, text)
        return text

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write a problem file that `dualcat compare` runs, and return its path."""
        return write_text(path, self.to_toml())

    def __repr__(self) -> str:
        n_tasks, n_states, n_actions = self.rewards.shape[:3]
        return (
            f"Scenario(states={n_states}, actions={n_actions}, sources={n_tasks - 1}, "
            f"discount={self.discount:g}, caution={self.caution!r})"
        )

    def _single(self, kind: str) -> Caution:
        if kind == "barrier":
            return Barrier(self.danger, self.delta)
        return KL(self.expert) if kind == "kl" else Variance()


def check_in_order(
    claims: Iterable[Claim], build: Callable[[], Instance], title: object
) -> list[Check]:
    """Check claims on the instance that `build` returns, and stop early if a solve fails."""
    checks = []
    with suppress(SolverError):
        instance = build()
        for claim in claims:
            try:
                checks.append(claim.check(instance))
            except DualcatError:
                raise
            except Exception as error:
                raise ModelError(f"claim {claim.name!r} raised {error!r} on {title}") from error
    return checks


def _on_one_line(array: re.Match[str]) -> str:
    line = f"[{' '.join(array[1].split()).removesuffix(',')}]"
    return array[0] if len(line) > 88 and "[" in array[1] else line
