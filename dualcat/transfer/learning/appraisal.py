"""CAT on a library of learned successor features, which has no model."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from dualcat.arrays import Array, frozen
from dualcat.cautions.caution import Caution, bind
from dualcat.errors import ModelError
from dualcat.kernels.transfer.greedy import choose, pool
from dualcat.model.mdp import MDP
from dualcat.transfer.appraisal import Appraisal, Scope, check_scope, no_penalties
from dualcat.transfer.learning.library import LearnedLibrary

_WEIGHTS = "without a model, a caution's tables must be weights on the features"


class LearnedAppraisal(Appraisal):
    """CAT's tables without a model, for a caution whose statistics are weights on the features."""

    library: LearnedLibrary

    def __init__(self, library: LearnedLibrary, task: Any, caution: Caution | None) -> None:
        self.library, self.evaluations = library, 0
        self.q, size = library.action_values(task), library.n_features
        # A caution's tables are per state, so it is bound to a model with a state per feature.
        self.carrier = MDP(sparse.eye_array(size), np.zeros(size), library.discount or 0.0)
        try:
            self.caution = bind(caution, self.carrier)
        except ModelError as error:
            raise ModelError(f"{_WEIGHTS}, of shape ({size},): {error}") from None
        if self.caution.scored:
            raise ModelError(f"{_WEIGHTS}; divergences, entropies and Variance need a model")

    def statistics(self, scope: Scope) -> Array:
        library, start = self.library, self.library.start
        if library.discount is None:
            raise ModelError("cat needs the discount; pass discount= to Library.learned")
        x = self.carrier.leak * self._pair_sums
        if check_scope(scope) == "action":
            return x
        x = np.einsum("knsa,nsa->kns", x, library.policies)[..., None]
        if scope == "state":
            return x
        if start is None:
            raise ModelError("the scope 'policy' needs the start; pass start= to Library.learned")
        return (start @ x)[..., None]

    def safest(self, scope: Scope) -> tuple[Array, Array]:
        return choose(*pool(self.safety(scope), no_penalties(self.library)))

    def safety(self, scope: Scope) -> Array:
        dangers = np.tensordot(self._dangers(scope), self._pair_sums, 1)
        return frozen(np.where(self.library.allowed, -dangers, -np.inf))

    @cached_property
    def _pair_sums(self) -> Array:
        return np.array([self.library.pair_sums(table[:, 0]) for table in self.caution.statistics])
