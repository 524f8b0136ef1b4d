"""The source policies that every transfer starts from."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from dualcat.arguments import listed
from dualcat.arrays import Array, densely, frozen
from dualcat.display import Displayable, label_index
from dualcat.errors import ModelError
from dualcat.evaluation.variance import action_variance, covariances
from dualcat.model.labels import Labels
from dualcat.model.likeness import check_alike
from dualcat.model.mdp import MDP, check_model
from dualcat.model.signal import Signal, as_features
from dualcat.model.tables import as_policy
from dualcat.programs.successor import check_fits, pair_successors
from dualcat.transfer.basis import Basis, Fit, as_task_weights, each_task
from dualcat.transfer.family import as_names, check_same_family, is_same_family
from dualcat.transfer.source import Source, backed_up

if TYPE_CHECKING:
    import pandas as pd


NO_MODEL = (
    "this needs a model, but the library was learned without one; use gpi, cat, rasf or "
    "variance_baseline, or build Library(mdp, policies, features)"
)


@dataclass(frozen=True, eq=False, repr=False, init=False)
class Library(Displayable):
    """Source policies on one model, ready to be evaluated in any task that shares it.

    With features, the sources' successor features and occupancies are worked out here, once.

    Args:
        mdp: The dynamics, discount, start and allowed actions. Its rewards play no part.
        policies: A list of policies, each `(S, A)` probabilities or `(S,)` action indices.
        features: `(S, K)` of the current state, dense or sparse, `(S, A, K)`, `(S, A, S, K)`, or
            from `mdp.on_entry`. They let a task be a weight vector `(K,)`.
        tasks: The task that each policy was made for, or None where unknown. Bounds need them.
        names: A name for each source.
        carry: Whether those tasks may have other dynamics than `mdp`; see `from_tasks`.

    Attributes:
        mdp: The model, or None if the library was learned.
        features: The features, or None.

    Examples:
        >>> mdp = dc.domains.garnet(5, 2)
        >>> library = dc.Library(mdp, [[0] * 5, [1] * 5], names=["first", "second"])
        >>> library.policies.shape
        (2, 5, 2)
    """

    mdp: MDP | None
    features: Signal | None
    names: tuple[str, ...]
    _basis: Basis | None
    _sources: tuple[Source, ...]

    def __init__(
        self,
        mdp: MDP,
        policies: Iterable[Any],
        features: Any = None,
        *,
        tasks: Iterable[Any] | None = None,
        names: Iterable[str] | None = None,
        carry: bool = False,
    ) -> None:
        self._set_model(mdp, features)
        given = listed(policies, "policies")
        known = [None] * len(given) if tasks is None else each_task(tasks, "tasks")
        known = [t if t is None else self._source_task(t, k, carry) for k, t in enumerate(known)]
        if len(known) != len(given):
            raise ModelError(f"there are {len(given)} policies, but {len(known)} tasks")
        sources = [
            Source(mdp, self._basis, _source_policy(mdp, policy, place), task)
            for place, (policy, task) in enumerate(zip(given, known, strict=True))
        ]
        self._set_sources(sources, as_names(names, len(given)))

    @staticmethod
    def from_tasks(
        tasks: Iterable[MDP],
        features: Any = None,
        *,
        names: Iterable[str] | None = None,
        on: MDP | None = None,
    ) -> Library:
        """Return the library of the tasks' risk-neutral optima.

        Of several optimal actions, a source takes the lowest.

        Args:
            tasks: MDPs that differ only in reward, unless `on` is given.
            features: As for `Library`.
            names: A name for each source.
            on: The model to carry the sources over to. Each is solved under its own dynamics, and
                then evaluated and used under these. All must have the same states, allowed actions
                and discount. The bounds then read `carried_tasks`.

        Examples:
            >>> dry, wet = (dc.domains.gridworld("S.G", slip=slip) for slip in (0, 0.3))
            >>> dc.Library.from_tasks([dry], on=wet).model is wet
            True
        """
        given, empty = listed(tasks, "tasks"), object.__new__(Library)
        empty._set_model(given[0] if on is None else on, features)
        empty._set_sources((), ())
        return empty.extended(given, names=names, carry=on is not None)

    @staticmethod
    def learned(
        successor_features: Any,
        covariances: Any = None,
        *,
        rows: Any = None,
        policies: Any = None,
        discount: float | None = None,
        start: Any = None,
        allowed: Any = None,
        states: Iterable[Hashable] | None = None,
        names: Iterable[str] | None = None,
    ) -> Library:
        """Return a library without a model, whose tasks are weight vectors.

        It serves `gpi`, `rasf`, `variance_baseline` and `cat`. For `cat`, a caution's tables are
        weights `(K,)` on the features too, as in `Barrier([0, 0, 1])`.

        Args:
            successor_features: `(n, S, A, K)`.
            covariances: Those of the discounted sums of features, `(n, S, A, K, K)`.
            rows: `(n, S)` indices, if sources share blocks. The tables are then pools `(B, A, K)`
                and `(B, A, K, K)`, which stand for `table[rows]` and are never expanded.
            policies: The sources' `(n, S, A)` probabilities or `(n, S)` actions, which `cat` needs
                in the scopes `"policy"` and `"state"`.
            discount: γ, which `cat` needs.
            start: The start distribution, which `cat` needs in the scope `"policy"`.
            allowed: A boolean `(S, A)` mask of the actions that a transfer may take.
            states: Labels for the states.
            names: A name for each source.
        """
        from dualcat.transfer.learning.library import LearnedLibrary

        tables = successor_features, covariances, rows, policies
        return LearnedLibrary(*tables, discount, start, allowed, states, names)

    def extended(
        self, tasks: Iterable[Any], *, names: Iterable[str] | None = None, carry: bool = False
    ) -> Library:
        """Return this library with the optima of more tasks, each an MDP or a weight vector.

        With `carry`, an MDP may have other dynamics than the library, as in `from_tasks(on=)`.
        """
        given = each_task(tasks, "tasks")
        added = [self._source_task(task, k, carry) for k, task in enumerate(given, len(self))]
        labels = as_names(names, len(added), self.names)
        sources = [Source.solved(self.model, self._basis, task) for task in added]
        library = object.__new__(Library)
        library.__dict__.update(mdp=self.mdp, features=self.features, _basis=self._basis)
        library._set_sources([*self._sources, *sources], labels)
        return library

    def __len__(self) -> int:
        return len(self.names)

    @property
    def model(self) -> MDP:
        """`mdp`, for the methods that cannot do without it."""
        if self.mdp is None:
            raise ModelError(NO_MODEL)
        return self.mdp

    @property
    def allowed(self) -> Array:
        """The `(S, A)` mask of the actions that a transfer may take."""
        return self.model.allowed

    @property
    def labels(self) -> tuple[Labels, Labels]:
        """The labels of the states and of the actions."""
        return self.model.labels

    @cached_property
    def policies(self) -> Array:
        """The sources' probabilities, `(n, S, A)`."""
        return frozen(np.array([source.policy for source in self._sources]))

    @property
    def compact_policies(self) -> list[Array]:
        """Each source as `(S,)` actions if it is deterministic, and else as probabilities."""
        return [source.compact for source in self._sources]

    @property
    def known_tasks(self) -> tuple[MDP | None, ...]:
        """The task that each source was made for, or None where that is unknown."""
        return tuple(source.task for source in self._sources) or (None,) * len(self)

    @cached_property
    def tasks(self) -> tuple[MDP, ...] | None:
        """`known_tasks`, or None unless all are known."""
        known = tuple(task for task in self.known_tasks if task is not None)
        return known if len(known) == len(self) else None

    @cached_property
    def carried_tasks(self) -> tuple[MDP, ...] | None:
        """`tasks` on the library's own dynamics P, with the rewards r_j + γ(P_j − P)V_j.

        Each source has the same action values there as in its own task, so the bounds hold with
        these rewards. A task that has the library's dynamics is its own carried task.
        """
        return self.tasks and tuple(source.carried for source in self._sources if source.carried)

    @property
    def is_carried(self) -> bool:
        """Whether some source's own task differs from the library's model in more than reward."""
        return any(task and not is_same_family(self.model, task) for task in self.known_tasks)

    @cached_property
    def residuals(self) -> Array:
        """The most that each source can lose in its own task, `(n,)`; inf if that is unknown."""
        return frozen(np.array([source.residual for source in self._sources]))

    @cached_property
    def occupancies(self) -> Array:
        """The sources' occupancies from the start, `(n, S, A)`."""
        if self.mdp is None:
            raise ModelError(NO_MODEL)
        return frozen(np.array([source.occupancy for source in self._sources]))

    @cached_property
    def successor_features(self) -> Array:
        """ψ, `(n, S, A, K)`; 0 on forbidden actions. Transfer itself never builds this table."""
        mdp, basis = self.model, self._needed_basis
        check_fits((len(self), *mdp.shape, basis.size), "the successor features")
        tables = [pair_successors(mdp, basis.on_pairs, s.successors) for s in self._sources]
        return frozen(np.array(tables))

    @cached_property
    def covariances(self) -> Array | None:
        """Σ, `(n, S, A, K, K)`, such that wᵀΣw is the return's variance; None without features."""
        mdp, basis = self.model, self._basis
        if basis is None:
            return None
        check_fits((len(self), *mdp.shape, basis.size, basis.size), "the covariances")
        paid = densely(basis.features.on_outcomes(mdp.dynamics)).T
        tables = [covariances(mdp, s.policy, paid, s.successors.T)[1] for s in self._sources]
        return frozen(np.array(tables))

    def task(self, task: Any) -> MDP:
        """Return a task, given as an MDP or as weights on the features, as a checked MDP."""
        if isinstance(task, MDP):
            check_same_family(self.model, task, "the task", "Library.from_tasks(sources, on=task)")
            return task
        return self.model.with_rewards(self._needed_basis.features @ self._weights(task))

    def fit(self, task: Any) -> Fit:
        """Return a task's least-squares weights on the features, and their largest error."""
        if isinstance(task, MDP):
            return self._needed_basis.fit(self.task(task))
        return Fit(frozen(self._weights(task).copy()), 0.0)

    def rewards(self, task: Any) -> Array:
        """Return a task's expected rewards, `(S, A)`, without building its outcomes' own."""
        if isinstance(task, MDP):
            return self.task(task).rewards
        return self._needed_basis.rewards(self._weights(task))

    def values(self, task: Any) -> Array:
        """Return each source's values in a task, `(n, S)`."""
        return self.sums(self.rewards(task), None if isinstance(task, MDP) else task)[0]

    def action_values(self, task: Any) -> Array:
        """Return each source's action values in a task, `(n, S, A)`; `-inf` where forbidden."""
        rewards = self.rewards(task)
        values, _ = self.sums(rewards, None if isinstance(task, MDP) else task)
        return backed_up(self.model, self.model.restrict(rewards), values)

    def return_variances(self, task: Any, values: Array | None = None) -> Array:
        """Return σ², `(n, S, A)`: the variance of each source's return, whose mean is `values`."""
        mdp = self.task(task)
        pairs = zip(self.policies, self.values(task) if values is None else values, strict=True)
        return frozen(np.array([action_variance(mdp, policy, own) for policy, own in pairs]))

    def sums(self, table: Array, weights: Any = None) -> tuple[Array, int]:
        """Return each source's discounted sums `(n, S)` of an `(S, A)` table, and their cost.

        The cost, in policy evaluations, is 0 if the features span the table, as `weights` do.
        """
        mdp, basis = self.model, self._basis
        checked = None if weights is None else (self._weights(weights), None)
        if basis and basis.is_narrow and (found := checked or basis.spanning(table)):
            spanning, first = found
            sums = np.array([source.successors @ spanning for source in self._sources])
            return sums if first is None else first + mdp.discount * sums, 0
        return np.array([source.values(table) for source in self._sources]), len(self)

    def summary(self) -> dict[str, object]:
        """Return the library's sizes."""
        n_states, n_actions = self.allowed.shape
        sizes = {"sources": len(self), "states": n_states, "actions": n_actions}
        return {**sizes, "features": self.n_features}

    def to_frame(self, rows: int | None = None) -> pd.DataFrame:
        """Return each source's return and residual in its own task, where that is known."""
        import pandas as pd

        returns = [source.own_return for source in self._sources] or np.nan
        columns = {"expected_return": returns, "residual": self.residuals}
        return pd.DataFrame(columns, label_index(self.names, "source")).iloc[:rows]

    @property
    def n_features(self) -> int:
        """K, or 0 without features."""
        return self._basis.size if self._basis else 0

    @property
    def _needed_basis(self) -> Basis:
        if self.mdp is None:
            raise ModelError(NO_MODEL)
        if self._basis is None:
            raise ModelError(
                "the library has no features, so a task must be an MDP; to use weights or "
                "successor features, build it with features="
            )
        return self._basis

    def _weights(self, task: Any) -> Array:
        return as_task_weights(task, self._needed_basis.features.labels)

    def _source_task(self, task: Any, place: int, carry: bool) -> MDP:
        if isinstance(task, MDP):
            if carry and not is_same_family(self.model, task):
                return check_alike(self.model, task, f"source {place}", "the library's model")
            check_same_family(self.model, task, f"source {place}", "on= or carry=True")
        return self.task(task)

    def _set_model(self, mdp: MDP, features: Any) -> None:
        check_model(mdp)
        signal = None if features is None else as_features(features, mdp.dynamics, mdp.labels)
        self.__dict__.update(mdp=mdp, features=signal, _basis=signal and Basis(mdp, signal))

    def _set_sources(self, sources: Sequence[Source], names: tuple[str, ...]) -> None:
        self.__dict__.update(_sources=tuple(sources), names=names)
        for source in sources:
            source.prepare()


def _source_policy(mdp: MDP, policy: Any, place: int) -> Array:
    try:
        return as_policy(mdp, policy)
    except ModelError as error:
        hint = "; policies is a list, so put a single one in brackets" * np.isscalar(policy)
        raise ModelError(f"source {place}: {error}{hint}") from None


def check_library(library: Library) -> Library:
    """Return `library`, if it is one."""
    if not isinstance(library, Library):
        raise ModelError(
            f"library must be a Library, not {type(library).__name__}; "
            "Library.from_tasks(tasks) makes one"
        )
    return library
