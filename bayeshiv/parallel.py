"""Independent jobs on this machine's cores or a Dask cluster, with the same results anywhere."""

import multiprocessing
import threading
import time
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from contextvars import ContextVar
from functools import cache
from numbers import Integral
from typing import Any, Protocol, runtime_checkable

import numpy as np

from bayeshiv.errors import DataError


@runtime_checkable
class Cluster(Protocol):
    """A `dask.distributed.Client`, known without importing Dask."""

    def submit(self, func: Any, *args: Any, **options: Any) -> Any: ...

    def cancel(self, futures: Any) -> Any: ...


type Seed = int | np.random.SeedSequence | None
type Progress = Callable[[int, int], None]
type _Finished[Result] = Generator[tuple[int, Result]]
# Not a `type` statement, since analysis files are checked against it with isinstance.
Workers = int | Cluster | None

# About what a new process takes to import the package and load its compiled code.
STARTING_SECONDS = 3.0

_in_job = ContextVar("in_job", default=False)
_cores_of_job: ContextVar[int | None] = ContextVar("cores_of_job", default=None)
# A Dask worker may have several threads, but PyTensor and the warning filters are not safe in them.
_one_at_a_time = threading.Lock()


def spawn(seed: Seed, count: int) -> list[np.random.SeedSequence]:
    """One independent seed a job. Job i's seed depends on `seed` and i alone.

    >>> spawn(1, 2)[1].spawn_key == spawn(1, 5)[1].spawn_key
    True
    """
    root = seed if isinstance(seed, np.random.SeedSequence) else np.random.SeedSequence(seed)
    # SeedSequence.spawn counts its calls, so a seed that is used twice would give other children.
    return [
        np.random.SeedSequence(root.entropy, spawn_key=(*root.spawn_key, index))
        for index in range(count)
    ]


def check_workers(workers: Workers) -> None:
    counted = isinstance(workers, Integral) and not isinstance(workers, bool) and workers >= 1
    if not (counted or workers is None or isinstance(workers, Cluster)):
        raise DataError(
            "workers must be a whole number of at least 1, a dask.distributed.Client, or None for "
            f"this machine's cores, not {workers!r}."
        )


def threads(wanted: int) -> int:
    """How many threads to start for `wanted` chains: in a worker, no more than its cores."""
    return min(wanted, _cores_of_job.get() or wanted)


def as_completed[Job, Result](
    function: Callable[[Job], Result],
    jobs: Iterable[Job],
    *,
    workers: Workers = None,
    progress: Progress | None = None,
) -> Iterator[tuple[int, Result]]:
    """Yield each job's position and result as it finishes.

    `workers` is a number of processes, of which 1 is this one, or a Dask client. With None, jobs
    run here until their pace shows that a process for each core would save time. A job's own jobs
    stay in its process. `progress` is called with the number of jobs done and their total.

    A job that draws random numbers carries its own seed. An exception in one, or Ctrl-C, is raised
    here and cancels the rest.
    """
    check_workers(workers)
    numbered = list(enumerate(jobs))
    if _in_job.get() or not numbered:
        finished = _in_processes(function, numbered, 1)
    elif isinstance(workers, Cluster):
        finished = _on_cluster(function, numbered, workers)
    elif workers is None:
        finished = _where_faster(function, numbered)
    else:
        finished = _in_processes(function, numbered, int(workers))
    with closing(finished):
        for done, result in enumerate(finished, start=1):
            if progress is not None:
                progress(done, len(numbered))
            yield result


def in_order[Job, Result](
    function: Callable[[Job], Result],
    jobs: Iterable[Job],
    *,
    workers: Workers = None,
    progress: Progress | None = None,
) -> list[Result]:
    """Every job's result, in the order of the jobs. The options are those of `as_completed`.

    >>> in_order(abs, [-2, 1])
    [2, 1]
    """
    results = dict(as_completed(function, jobs, workers=workers, progress=progress))
    return [results[position] for position in range(len(results))]


@cache
def _libraries() -> Any:
    import scipy.linalg  # noqa: F401  It has a BLAS of its own, which must be loaded to be found.
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def _call[Job, Result](
    function: Callable[[Job], Result], position: int, job: Job, cores: int | None = None
) -> tuple[int, Result]:
    inside, share = _in_job.set(True), _cores_of_job.set(cores or _cores_of_job.get())
    try:
        # How BLAS rounds a sum depends on its threads, and a chain magnifies the last digit.
        with _libraries().limit(limits=1):
            return position, function(job)
    finally:
        _in_job.reset(inside)
        _cores_of_job.reset(share)


def _cores() -> int:
    import joblib  # Slow to import, and most calls do not need it.

    return joblib.cpu_count()


def _where_faster[Job, Result](
    function: Callable[[Job], Result], numbered: Sequence[tuple[int, Job]]
) -> _Finished[Result]:
    # In a process of the user's own pool or cluster, the other cores are taken.
    alone = multiprocessing.parent_process() is None
    _libraries()
    began, began_cpu = time.perf_counter(), time.process_time()
    for done, job in enumerate(numbered, start=1):
        yield _call(function, *job)
        elapsed, left = time.perf_counter() - began, len(numbered) - done
        if alone and (ahead := elapsed / done * left) > STARTING_SECONDS:
            # Jobs whose chains already keep several cores busy have less to gain.
            busy = max((time.process_time() - began_cpu) / elapsed, 1)
            if ahead * (1 - 1 / min(left, _cores() / busy)) > STARTING_SECONDS:
                yield from _in_processes(function, numbered[done:], _cores())
                return


def _died(remedy: str) -> RuntimeError:
    return RuntimeError(f"A worker process died, most likely for lack of memory. {remedy}")


def _in_processes[Job, Result](
    function: Callable[[Job], Result], numbered: Sequence[tuple[int, Job]], count: int
) -> _Finished[Result]:
    if (count := min(count, len(numbered))) < 2:
        yield from (_call(function, *job) for job in numbered)
        return
    from concurrent.futures import BrokenExecutor

    import joblib

    # Loky does not import the user's script again, so that needs no `__main__` guard. Without
    # max_nbytes large arrays would arrive read-only, which is another type to compiled code.
    pool = joblib.Parallel(count, "loky", return_as="generator_unordered", max_nbytes=None)
    share = max(_cores() // count, 1)
    results = pool(joblib.delayed(_call)(function, *job, share) for job in numbered)
    try:
        # `yield from` would close the results before their warning could be silenced.
        for result in results:  # noqa: UP028
            yield result
    except BrokenExecutor as error:
        raise _died("Ask for fewer workers.") from error
    finally:
        # Joblib warns that it has cancelled the jobs which were left.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            results.close()


def _call_on_cluster[Job, Result](
    function: Callable[[Job], Result], position: int, job: Job
) -> tuple[int, Result]:
    from distributed import get_worker

    with _one_at_a_time:
        return _call(function, position, job, get_worker().state.nthreads)


def _on_cluster[Job, Result](
    function: Callable[[Job], Result], numbered: Sequence[tuple[int, Job]], client: Any
) -> _Finished[Result]:
    """Joblib's Dask backend scatters the arguments, which are then lost with a worker."""
    import distributed

    # As a task's result, the function and its data are sent once, and made again if they are lost.
    shared = client.submit(lambda: function, pure=False)
    futures = [client.submit(_call_on_cluster, shared, *job, pure=False) for job in numbered]
    try:
        for future in distributed.as_completed(futures, loop=client.loop):
            yield future.result()
            future.release()
    except distributed.KilledWorker as error:
        raise _died("So did each that took over its job. Give the workers more.") from error
    finally:
        client.cancel([shared, *futures])
