"""Running jobs in this process, on this machine's cores or on a Dask cluster."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, CancelledError
from contextlib import AbstractContextManager, contextmanager
from typing import Any, TypeVar

from dualcat.arguments import as_count
from dualcat.errors import ModelError, SolverError

CONNECT_SECONDS = 10
LOST = (
    "a worker died or was lost before it finished, perhaps for lack of memory; a sweep with an "
    "output directory resumes where it stopped"
)

Job = TypeVar("Job")
Mapper = Callable[[Callable[[Job], Any], Sequence[Job]], Iterator[Any]]


def workers(jobs: int, scheduler: str | None) -> AbstractContextManager[Mapper[Any]]:
    """Return a context with a `map` that gives each result as it is ready, in any order."""
    if jobs != -1:
        as_count(jobs, "jobs, unless it is -1 for every core,")
    if scheduler is None:
        return _here() if jobs == 1 else _processes(jobs)
    if jobs != 1:
        raise ModelError("give jobs or scheduler, not both: a cluster uses all its workers")
    return _cluster(scheduler)


@contextmanager
def _here() -> Iterator[Mapper[Any]]:
    from threadpoolctl import threadpool_limits

    # A worker has one thread, and more would round long sums differently.
    with threadpool_limits(1, "blas"):
        yield map


@contextmanager
def _processes(jobs: int) -> Iterator[Mapper[Any]]:
    import joblib

    with joblib.parallel_config("loky", inner_max_num_threads=1):
        parallel = joblib.Parallel(jobs, batch_size=1, return_as="generator_unordered")
        try:
            yield lambda function, todo: parallel(map(joblib.delayed(function), todo))
        except BrokenExecutor as error:
            raise SolverError(LOST) from error


@contextmanager
def _cluster(address: str) -> Iterator[Mapper[Any]]:
    # Dask is called directly, since joblib keeps the jobs on the client if there is one worker.
    try:
        from distributed import Client, KilledWorker, as_completed
    except ImportError:
        raise ModelError("a scheduler needs Dask: pip install 'dualcat[cluster]'") from None
    if not isinstance(address, str) or not address.strip():
        # Without an address, Dask would start a cluster of its own.
        raise ModelError(f"scheduler must be an address such as tcp://host:8786, not {address!r}")
    try:
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ModelError(f"no Dask scheduler answers at {address!r}: {error}") from None

    def run(function: Callable[[Job], Any], todo: Sequence[Job]) -> Iterator[Any]:
        # The jobs go first, since an adaptive cluster starts workers only when it has some.
        futures = as_completed(client.map(function, todo, pure=False), loop=client.loop)
        try:
            client.wait_for_workers(1, timeout=CONNECT_SECONDS)
        except TimeoutError:
            raise ModelError(f"the Dask scheduler at {address!r} has no worker") from None
        return (future.result() for future in futures)

    with client:
        try:
            yield run
        except (KilledWorker, CancelledError) as error:
            raise SolverError(LOST) from error
