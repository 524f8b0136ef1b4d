"""The errors that dualcat raises."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager


class DualcatError(Exception):
    """The base of every error that dualcat raises.

    Examples:
        >>> try:
        ...     dc.MDP([[[1]]], rewards=[0], discount=2)
        ... except dc.DualcatError as error:
        ...     print(type(error).__name__)
        ModelError
    """


class ModelError(DualcatError, ValueError):
    """The input is wrong; the message names the place and the cause.

    Examples:
        >>> dc.MDP([[[0.9]]], rewards=[0], discount=0.5)
        Traceback (most recent call last):
        dualcat.errors.ModelError: state 0, action 0: probabilities sum to 0.9, not 1
    """


class MethodError(ModelError):
    """A method of the user's raised, or returned no valid policy; the message names it.

    Examples:
        >>> problem = dc.report.load_problem("gridworld")
        >>> try:
        ...     dc.compare(**problem.arguments(), transfers={"mine": lambda *given: 1 / 0})
        ... except dc.MethodError as error:
        ...     print("mine" in str(error))
        True
    """


class SolverError(DualcatError):
    """No answer could be certified to the tolerance.

    Examples:
        >>> try:
        ...     dc.solve(dc.domains.garnet(50, 4), solver="CLARABEL", max_iter=1)
        ... except dc.SolverError:
        ...     print("one iteration is not enough")
        one iteration is not enough
    """


class InfeasibleError(DualcatError):
    """No policy meets the barriers and constraints.

    Attributes:
        conflict: The names of limits that cannot all be met.
        loosening: By name, how far to raise limits so that some policy meets them all.

    Examples:
        >>> mdp = dc.domains.garnet(5, 2)
        >>> try:
        ...     dc.solve(mdp, constraints=[dc.Budget(np.ones(5), 0.75, "time")])
        ... except dc.InfeasibleError as error:
        ...     print(error.conflict, round(error.loosening["time"], 3))
        ('time',) 0.25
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


@contextmanager
def located(place: str) -> Iterator[None]:
    """Begin the message of any of dualcat's errors in the block with `place`."""
    try:
        yield
    except DualcatError as error:
        error.args = (f"{place}: {error}",)
        raise
