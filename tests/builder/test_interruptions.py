"""Real processes, really killed."""

import contextlib
import os
import re
import signal
import subprocess
import sys
import time

import psutil
import pytest
from helpers import COMMAND, command, make_folder, run

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="uses POSIX signals")

FACTORY = """
import os, time
from occamix_cache import open_dataset

class Slow:
    def __init__(self, root):
        self.photos = open_dataset("folder", root)
    def __len__(self):
        return len(self.photos)
    def __getitem__(self, index):
        time.sleep(0.02)
        return self.photos[index]
"""


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("interrupted")
    make_folder(home / "data", 64)
    (home / "slow.py").write_text(FACTORY)
    command(*arguments(home / "clean.h5", "--workers=1"), cwd=home)
    return home


def arguments(output, *more):
    return [
        "build",
        "--dataset",
        "slow:Slow",
        "--size",
        "48",
        "--workers",
        "2",
        "--output",
        str(output),
        *more,
    ]


def blocks(output):
    return len(list(output.parent.glob(f"{output.name}.parts/*/*.block")))


@contextlib.contextmanager
def midway(home, output, *more):
    """A running build that has just finished some more work."""
    before = blocks(output)
    build = subprocess.Popen(
        [COMMAND, *arguments(output, *more)],
        cwd=home,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        # Tests run as a shell's background job would pass on an ignored Ctrl-C.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    try:
        deadline = time.monotonic() + 120
        while blocks(output) < before + 4:
            assert build.poll() is None and time.monotonic() < deadline
            time.sleep(0.01)
        yield build
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(build.pid, signal.SIGKILL)
        build.communicate()


def check_resumes(home, output):
    assert not output.exists()
    assert (
        int(re.search(r"reused (\d+)", command(*arguments(output, "--workers=1"), cwd=home))[1])
        >= 4
    )
    assert output.read_bytes() == (home / "clean.h5").read_bytes()
    assert os.listdir(output.parent) == [output.name]


def workers_of(build):
    return [
        child
        for child in psutil.Process(build.pid).children()
        if "LokyProcess" in str(child.cmdline())
    ]


def test_kill_9_twice(home, tmp_path):
    for count in 2, 0:
        with midway(home, tmp_path / "c.h5", f"--workers={count or 1}") as build:
            workers = workers_of(build)
            build.kill()
            build.communicate(timeout=60)  # ends only once the orphaned workers have left too
            assert len(workers) == count
    check_resumes(home, tmp_path / "c.h5")


def test_ctrl_c(home, tmp_path):
    with midway(home, tmp_path / "c.h5") as build:
        os.killpg(build.pid, signal.SIGINT)
        errors = build.communicate(timeout=60)[1]
    assert build.returncode == 130
    assert "carries on" in errors and "Traceback" not in errors
    check_resumes(home, tmp_path / "c.h5")


def test_a_dead_worker(home, tmp_path):
    with midway(home, tmp_path / "c.h5") as build:
        workers_of(build)[0].kill()
        errors = build.communicate(timeout=60)[1]
    assert "worker process died" in errors and "Traceback" not in errors
    check_resumes(home, tmp_path / "c.h5")


def test_writes_that_fail_during_assembly(home, tmp_path):
    """A limit on file size makes HDF5's writes fail as a full disk or a quota does."""
    limited = "sh", "-c", 'ulimit -f 300; exec "$@"', "-", COMMAND
    assert "File too large" in run(
        *limited, *arguments(tmp_path / "c.h5", "--workers=1"), cwd=home, status=1
    )
    check_resumes(home, tmp_path / "c.h5")


def test_a_second_build_is_refused(home, tmp_path):
    with midway(home, tmp_path / "c.h5", "--workers=1") as build:
        os.killpg(build.pid, signal.SIGSTOP)
        assert "Another build" in command(*arguments(tmp_path / "c.h5"), cwd=home, status=1)
        os.killpg(build.pid, signal.SIGCONT)
        assert build.wait(120) == 0
    assert (tmp_path / "c.h5").read_bytes() == (home / "clean.h5").read_bytes()


def test_a_dask_cluster_that_loses_a_worker(home, tmp_path):
    from distributed import Client, LocalCluster

    local = {"host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=0, **local) as cluster, Client(cluster) as client:
        dask = sys.executable, "-m", "dask", "worker", cluster.scheduler_address
        options = "--nthreads=1", "--no-nanny", "--no-dashboard", "--host=127.0.0.1"
        environment = os.environ | {"PYTHONPATH": str(home)}
        workers = [subprocess.Popen([*dask, *options], env=environment) for _ in range(2)]
        try:
            client.wait_for_workers(2, timeout=120)
            with midway(home, tmp_path / "c.h5", "--scheduler", cluster.scheduler_address) as build:
                assert not workers_of(build)
                workers[0].kill()
                errors = build.communicate(timeout=180)[1]
                assert build.returncode == 0, errors
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()
    assert (tmp_path / "c.h5").read_bytes() == (home / "clean.h5").read_bytes()
