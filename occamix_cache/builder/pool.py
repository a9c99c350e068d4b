"""Spread a job over this machine's cores, or over a Dask cluster."""

import atexit
import contextlib
import gc
import os
import signal
import threading
import time
from collections.abc import Iterator
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from typing import Any

import joblib
import numpy as np

from ..errors import OcCaMixError
from .worker import Done, Job, run_saved

_TASK_PIXELS = 60e6  # of maps: about a second of work
_IMAGE_OVERHEAD = 20e3  # reading one image costs at least as much as this many
_TASKS_PER_WORKER = 32  # so that workers finish together


def run(job: Job, count: int, workers: int, scheduler: str | None) -> Iterator[Done]:
    """Do the first `count` images, yielding ranges as they finish."""
    with _backend(scheduler) as cluster_size:
        workers = cluster_size or min(workers, count)
        per_image = job.settings.size**2 * len(job.settings.q_values) + _IMAGE_OVERHEAD
        step = max(1, int(min(_TASK_PIXELS / per_image, count / workers / _TASKS_PER_WORKER)))
        tasks = (range(start, min(start + step, count)) for start in range(0, count, step))
        if workers == 1 and not scheduler:
            yield from map(job.run, tasks)
            return
        path = job.save()
        # The path is new each time, so joblib starts fresh workers, in today's directory.
        local = {"initializer": _start_worker, "initargs": (os.getpid(), path)}
        options: dict[str, Any] = {"n_jobs": -1} if scheduler else {"n_jobs": workers, **local}
        parallel = joblib.Parallel(return_as="generator_unordered", batch_size=1, **options)
        try:
            yield from parallel(joblib.delayed(run_saved)(path, indices) for indices in tasks)
        except BrokenProcessPool as error:
            raise OcCaMixError(
                "A worker process died; if memory ran out, use fewer --workers. "
                "Finished work is kept, and the same command carries on."
            ) from error
        path.unlink()


@contextlib.contextmanager
def _backend(scheduler: str | None) -> Iterator[int | None]:
    """Make the cluster joblib's backend, and give its number of threads; None without one."""
    if scheduler is None:
        yield None
        return
    try:
        from distributed import Client, KilledWorker
    except ImportError as error:
        raise OcCaMixError(
            "--scheduler needs Dask, which is not installed. Run: pip install 'dask[distributed]'"
        ) from error
    try:
        client = Client(scheduler, timeout=10)
    except (OSError, ValueError) as error:
        raise OcCaMixError(
            f"Expected a Dask scheduler at {scheduler}, but could not connect: {error}. "
            "Start one with `dask scheduler` and give the address that it prints."
        ) from error
    with client, joblib.parallel_config(backend="dask", wait_for_workers_timeout=3600):
        try:
            yield max(1, sum(client.nthreads().values()))
        except KilledWorker as error:
            raise OcCaMixError(
                "Several workers died on the same images; give them more memory. "
                "Finished work is kept, and the same command carries on."
            ) from error


def _start_worker(parent: int, job: Path) -> None:
    """Leave Ctrl-C to the parent, and do not outlive it."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # Once glibc has freed a large block it keeps smaller ones, and need not fault in each image's.
    np.empty(30 << 20, np.uint8)
    # Collecting among Numba's many objects would take much of a worker's start and exit.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
