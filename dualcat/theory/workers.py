"""Running jobs in this process, on this machine's cores or on a Dask cluster."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

from dualcat.arguments import as_count
from dualcat.errors import ModelError

CONNECT_SECONDS = 10

Job = TypeVar("Job")
Mapper = Callable[[Callable[[Job], Any], Sequence[Job]], Iterator[Any]]


@contextmanager
def workers(jobs: int, scheduler: str | None) -> Iterator[Mapper[Any]]:
    """Yield a `map` that returns each result as it is ready, in any order."""
    if jobs != -1:
        as_count(jobs, "jobs, unless it is -1 for every core,")
    if scheduler is not None and jobs != 1:
        raise ModelError("give jobs or scheduler, not both: a cluster uses all its workers")
    if scheduler is None and jobs == 1:
        yield map
        return
    import joblib

    with ExitStack() as stack:
        if scheduler is None:
            stack.enter_context(joblib.parallel_config("loky", inner_max_num_threads=1))
        else:
            client = stack.enter_context(_connect(scheduler))
            stack.enter_context(joblib.parallel_config("dask", client=client))
        parallel = joblib.Parallel(
            jobs if scheduler is None else -1, batch_size=1, return_as="generator_unordered"
        )
        yield lambda function, todo: parallel(map(joblib.delayed(function), todo))


def _connect(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise ModelError("a scheduler needs Dask: pip install 'dualcat[cluster]'") from None
    if not isinstance(address, str) or not address.strip():
        # Without an address, Dask would start a cluster of its own.
        raise ModelError(f"scheduler must be an address such as tcp://host:8786, not {address!r}")
    try:
        return Client(address, timeout=CONNECT_SECONDS)
    except (OSError, ValueError) as error:
        raise ModelError(f"no Dask scheduler answers at {address!r}: {error}") from None
