"""Running `compare` on every seed of a family."""

import inspect
import os
import traceback
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from dualcat.arguments import as_choice, as_count, listed
from dualcat.errors import DualcatError, ModelError
from dualcat.progress import progress_bar
from dualcat.report.compare import compare
from dualcat.report.studies.results import Study
from dualcat.report.studies.saved import NOTES, SavedSeeds
from dualcat.theory.sweeps.drawing import Draw, as_draw, drawn, seeded
from dualcat.theory.sweeps.fingerprint import describe
from dualcat.theory.sweeps.workers import workers

MAX_SEEDS = 10**6
SEEDS_NAMED = 10


def study(
    draw: Draw,
    seeds: int | Iterable[int] = 30,
    jobs: int = 1,
    scheduler: str | None = None,
    out: str | os.PathLike[str] | None = None,
    *,
    progress: bool = True,
    **options: Any,
) -> Study:
    """Run `compare` on each seed's task. The results do not depend on who computes them.

    Args:
        draw: Takes a seed, and returns `compare`'s arguments as a dict: `library`, `task`,
            `caution` and any others.
        seeds: How many, from 0, or the seeds themselves.
        jobs: The number of processes, or -1 for one on each core.
        scheduler: The address of a Dask scheduler, whose workers must have dualcat installed.
        out: A directory for the finished seeds, from which the same study resumes, and for the
            files of `Study.write`.
        progress: Whether to show a bar in a terminal or a notebook.
        **options: Arguments of `compare` that all seeds share, such as `transfers`.

    Raises:
        MethodError: If a method raises or returns no valid policy. As with any other error on a
            seed, the remaining seeds are run first, and the error's `study` holds all that
            finished, or is None.

    Examples:
        >>> def draw(seed):
        ...     task = dc.domains.garnet(5, 2, seed=seed)
        ...     return {"library": None, "task": task, "caution": None}
        >>> study = dc.study(draw, seeds=3, policies={"first": [0] * 5})
        >>> round(study.summary("gap").loc["first", "mean"].item(), 2)
        3.65
    """
    _check_names(options)
    if options.get("claims"):
        raise ModelError("a study checks no claims; use dualcat.theory.sweep(draw=..., claims=...)")
    wanted, job = _as_seeds(seeds), _Job(as_draw(draw), options)
    errors: dict[int, DualcatError] = {}
    with workers(jobs, scheduler) as run:
        saved = None if out is None else SavedSeeds(out, (draw, options))
        job = replace(job, notes_inputs=saved is not None and not saved.is_complete)
        tables = saved.finished(wanted, job.table, job.inputs) if saved else {}
        with progress_bar(len(wanted), "seeds", progress, len(tables)) as bar:
            for seed, found in run(job.attempt, [seed for seed in wanted if seed not in tables]):
                if isinstance(found, DualcatError):
                    errors[seed] = found
                else:
                    tables[seed] = found
                    if saved:
                        saved.save(seed, found)
                bar.update()
    if errors:
        finished = _stacked(tables, wanted) if tables else None
        raise _first_error(errors, wanted, finished)
    result = _stacked(tables, wanted)
    if out is not None:
        result.write(out)
    return result


@dataclass(frozen=True)
class _Job:
    """What a worker needs to run any seed."""

    draw: Draw
    options: Mapping[str, Any]
    notes_inputs: bool = False

    def inputs(self, seed: int) -> str | None:
        with seeded(seed):
            return self._digest(drawn(self.draw, seed, self.options))

    def _digest(self, arguments: Mapping[str, Any]) -> str | None:
        own = {name: x for name, x in arguments.items() if x is not self.options.get(name)}
        return describe(own)[0] if self.notes_inputs else None

    def table(self, seed: int) -> pd.DataFrame:
        with seeded(seed):
            arguments = drawn(self.draw, seed, self.options)
            _check_names(arguments)
            inputs = self._digest(arguments)
            try:
                found = compare(**arguments)
            except DualcatError:
                raise
            except Exception as error:
                # The user's own caution or constraints may raise anything.
                raise ModelError(f"the comparison raised {error!r}") from error
        found.table.attrs.update(inputs=inputs, chances=found._chances)
        return found.table

    def attempt(self, seed: int) -> tuple[int, pd.DataFrame | DualcatError]:
        try:
            return seed, self.table(seed)
        except DualcatError as error:
            if error.__cause__:
                # A note survives the way back from a worker, which a cause does not.
                error.add_note("".join(traceback.format_exception(error.__cause__)))
            # The frames would keep every failed seed's model in memory.
            error.__cause__ = error.__context__ = None
            return seed, error.with_traceback(None)


def _check_names(arguments: Iterable[str]) -> None:
    for name in arguments:
        as_choice(name, _ARGUMENTS, "argument of compare")


_ARGUMENTS = tuple(inspect.signature(compare).parameters)


def _as_seeds(seeds: int | Iterable[int]) -> list[int]:
    if not isinstance(seeds, Iterable):
        if as_count(seeds, "seeds") > MAX_SEEDS:
            raise ModelError(f"a study holds at most {MAX_SEEDS:,} seeds, not {seeds:,}")
        return list(range(seeds))
    wanted = [as_count(seed, "a seed", 0) for seed in listed(seeds, "seeds")]
    if len(set(wanted)) < len(wanted):
        raise ModelError("seeds repeats a seed, which would make the intervals too narrow")
    return wanted


def _stacked(tables: Mapping[int, pd.DataFrame], seeds: Iterable[int]) -> Study:
    ordered = {seed: tables[seed] for seed in seeds if seed in tables}
    results = pd.concat(ordered, names=["seed"])
    results.attrs = {
        note: tuple(dict.fromkeys(name for table in ordered.values() for name in table.attrs[note]))
        for note in NOTES
    }
    return Study(results)


def _first_error(
    errors: Mapping[int, DualcatError], seeds: Iterable[int], finished: Study | None
) -> DualcatError:
    first, *others = [seed for seed in seeds if seed in errors]
    error, notes = errors[first], []
    if others:
        named = ", ".join(map(str, others[:SEEDS_NAMED])) + ", …" * (len(others) > SEEDS_NAMED)
        notes.append(f"{len(others):,} more seed(s) failed: {named}")
    if finished:
        notes.append(f"The {len(finished.seeds):,} that finished are in this error's .study")
    error.args = (". ".join([f"seed {first}: {error}", *notes]),)
    vars(error)["study"] = finished
    return error
