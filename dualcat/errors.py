"""The errors that dualcat raises."""

from collections.abc import Mapping


class DualcatError(Exception):
    """The base of every error that dualcat raises."""


class ModelError(DualcatError, ValueError):
    """The input is wrong; the message names the place and the cause."""


class MethodError(ModelError):
    """A method of the user's raised, or returned no valid policy; the message names it."""


class SolverError(DualcatError):
    """No answer could be certified to the tolerance."""


class InfeasibleError(DualcatError):
    """No policy meets the barriers and constraints.

    Attributes:
        conflict: The names of limits that cannot all be met.
        loosening: By name, how far to raise limits so that some policy meets them all.
    """

    def __init__(
        self,
        message: str,
        conflict: tuple[str, ...] = (),
        loosening: Mapping[str, float] | None = None,
    ) -> None:
        super().__init__(message)
        self.conflict = conflict
        self.loosening = dict(loosening or {})
