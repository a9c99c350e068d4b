"""Run a job in this process, on this machine's cores, or on a Dask cluster."""

import contextlib
import multiprocessing
import os
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, wait
from concurrent.futures.process import BrokenProcessPool
from itertools import islice, pairwise
from pathlib import Path

import numpy as np
from joblib.externals.loky import ProcessPoolExecutor, process_executor

from ..errors import OcCaMixError
from ..options import option
from ..readers.base import Photos
from ..segment import slic
from ..store.format import MASKS, SLIC
from .transfer import run_saved, save_job, unload
from .worker import Done, Job

Runner = Callable[[Job], Iterator[Done]]  # yields the job's ranges as they finish

_TASK_PIXELS = 60e6  # of maps: about a second of work
_IMAGE_OVERHEAD = 20e3  # reading one image costs at least as much as this many
_SLOWER_THAN_SLIC = 100  # about, for other segmenters and for networks
_TASKS_PER_WORKER = 32  # so that workers finish together
_LEAST_CLUSTER = 16  # workers to plan for, as more may join
_WAIT_FOR_A_WORKER = 3600  # seconds
_THREAD_LIMITS = "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"
_CARRY_ON = "Finished work is kept, and the same build carries on."


def open_pool(
    workers: int, scheduler: str | None, *, load_kernel: bool, threads: int
) -> contextlib.AbstractContextManager[Runner]:
    """Local workers start at once, with `load_kernel` if they will need it, and end on exit."""
    if scheduler is not None:
        return _cluster(scheduler)
    if workers == 1 or multiprocessing.current_process().daemon:  # a daemon can have no children
        return contextlib.nullcontext(_run_here)
    return _processes(workers, load_kernel, threads)


def _tasks(job: Job, workers: int) -> list[range]:
    settings, dataset = job.mapper.settings, job.mapper.samples.dataset
    if isinstance(dataset, Photos):
        starts = [start for start in dataset.blocks if start < job.count]
        if len(starts) >= workers > 1:  # each compressed shard is unpacked by one worker
            return [range(*ends) for ends in pairwise([*starts, job.count])]
    per_image = settings.size**2 * len(settings.q_values) + _IMAGE_OVERHEAD
    if settings.segmenter not in (SLIC, MASKS) or settings.attention:
        per_image *= _SLOWER_THAN_SLIC
    step = max(1, int(min(_TASK_PIXELS / per_image, job.count / workers / _TASKS_PER_WORKER)))
    return [range(start, min(start + step, job.count)) for start in range(0, job.count, step)]


def _run_here(job: Job) -> Iterator[Done]:
    return map(job.run, _tasks(job, 1))


@contextlib.contextmanager
def _processes(workers: int, load_kernel: bool, threads: int) -> Iterator[Runner]:
    with contextlib.ExitStack() as scratch:
        executor = ProcessPoolExecutor(
            workers,
            initializer=_start_worker,
            initargs=(os.getpid(), load_kernel),
            env={name: os.environ.get(name, str(threads)) for name in _THREAD_LIMITS},
        )

        sent: set[Future[Done]] = set()  # no more than the executor's queue holds

        def run(job: Job) -> Iterator[Done]:
            folder = job.folder or Path(scratch.enter_context(tempfile.TemporaryDirectory()))
            path = save_job(job, folder)
            tasks = iter(_tasks(job, workers))
            while True:
                more = islice(tasks, 2 * workers - len(sent))
                sent.update(executor.submit(run_saved, path, task) for task in more)
                if not sent:
                    break
                finished = wait(sent, return_when=FIRST_COMPLETED).done
                sent.difference_update(finished)
                yield from (future.result() for future in finished)
            executor.shutdown()

        first = executor.submit(os.getpid)  # starts the processes
        try:
            yield run
        except BrokenProcessPool as error:
            raise OcCaMixError(
                f"A worker process died; if memory ran out, use fewer with {option('workers')}. "
                + _CARRY_ON
            ) from error
        finally:
            # loky prints a traceback if it is killed before it has queued every task.
            while not all(future.running() or future.done() for future in [first, *sent]):
                time.sleep(0.01)
            executor.shutdown(kill_workers=True)


@contextlib.contextmanager
def _cluster(scheduler: str) -> Iterator[Runner]:
    try:
        import distributed
    except ImportError as error:
        raise OcCaMixError(
            f"{option('scheduler')} needs Dask, which is not installed. "
            "Run: pip install 'dask[distributed]'"
        ) from error
    try:
        client = distributed.Client(scheduler, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise OcCaMixError(
            f"Expected a Dask scheduler at {scheduler}, but could not connect: {error}. "
            "Start one with `dask scheduler` and give the address that it prints."
        ) from error

    def run(job: Job) -> Iterator[Done]:
        assert job.folder is not None
        try:
            client.wait_for_workers(1, _WAIT_FOR_A_WORKER)
        except TimeoutError as error:
            raise OcCaMixError(
                f"No worker joined {scheduler} within an hour. "
                f"Start some with `dask worker {scheduler}`."
            ) from error
        path = save_job(job, job.folder)
        tasks = _tasks(job, max(_LEAST_CLUSTER, sum(client.nthreads().values())))
        # All are submitted now, and the scheduler shares them among whichever workers it has.
        futures = client.map(run_saved, [path] * len(tasks), tasks, pure=False)
        try:
            for future in distributed.as_completed(futures, loop=client.loop):
                yield future.result()
        except (CancelledError, distributed.comm.CommClosedError) as error:
            raise OcCaMixError(f"The scheduler at {scheduler} has gone. {_CARRY_ON}") from error
        except distributed.KilledWorker as error:
            raise OcCaMixError(
                f"Several workers died on the same images; give them more memory. {_CARRY_ON}"
            ) from error
        client.run(unload, on_error="ignore")

    with client:
        yield run


def _start_worker(parent: int, load_kernel: bool) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C
    threading.Thread(target=_exit_with, args=[parent], daemon=True).start()
    # loky would take a dataset's import of torch for a leak, and restart the worker with a warning.
    process_executor._MAX_MEMORY_LEAK_SIZE = sys.maxsize
    if load_kernel:
        slic(np.zeros((8, 8, 3), np.uint8), [1])


def _exit_with(parent: int) -> None:
    if sys.platform == "win32":  # where an orphan keeps its parent's id
        import _winapi

        with contextlib.suppress(OSError):  # it has gone already
            handle = _winapi.OpenProcess(_winapi.SYNCHRONIZE, False, parent)
            _winapi.WaitForSingleObject(handle, _winapi.INFINITE)
    else:
        while os.getppid() == parent:
            time.sleep(0.5)
    os._exit(1)
