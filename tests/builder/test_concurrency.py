"""Several callers of one build, folders that cannot be written, and clusters that grow."""

import errno
import os
import shutil
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers import SMALL, photo, photos, save

from occamix_cache import OcCaMixError, build_cache, open_dataset, verify_cache
from occamix_cache.builder import lock, mapper


def failing(code):
    def fail(*_):
        raise OSError(code, os.strerror(code))

    return fail


@pytest.fixture(params=[None, errno.ENOSYS, 524], ids=["locks", "ENOSYS", "ENOTSUPP"])
def file_system(request, monkeypatch):
    if request.param:
        monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", failing(request.param))
        monkeypatch.setattr(lock, "RENEW_EVERY", 0.2)


@pytest.mark.parametrize("overwrite", [False, True])
def test_of_several_ranks_one_builds(file_system, overwrite, tmp_path):
    images, path = photos(40), tmp_path / "c.h5"
    with ThreadPoolExecutor(3) as ranks:
        with lock.build_lock(path, pytest.fail):  # so that all three start before any ends
            calls = [
                ranks.submit(build_cache, images, path, overwrite=overwrite, **SMALL)
                for _ in range(3)
            ]
            with pytest.raises(OcCaMixError, match="Another build"):
                build_cache(images, path, wait=False, **SMALL)
            time.sleep(0.3)
        assert sorted(call.result().segmented for call in calls) == [0, 0, 40]
    assert os.listdir(tmp_path) == ["c.h5"]


KILLED = """
import os, socket, sys
from pathlib import Path
socket.gethostname = lambda: sys.argv[2]
from occamix_cache.builder import lock
lock.RENEW_EVERY, lock.LAPSES_AFTER = 0.05, 0.5
with lock._lease(Path(sys.argv[1]), print):
    os._exit(0)
"""


@pytest.mark.parametrize("machine", [socket.gethostname(), "another"], ids=["here", "elsewhere"])
def test_without_locks_a_killed_build_does_not_block_the_next(machine, tmp_path, monkeypatch):
    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", failing(errno.ENOSYS))
    monkeypatch.setattr(lock, "RENEW_EVERY", 0.05)
    monkeypatch.setattr(lock, "LAPSES_AFTER", 0.5)
    subprocess.run([sys.executable, "-c", KILLED, tmp_path / ".c.h5.lease", machine], check=True)
    assert os.listdir(tmp_path) == [".c.h5.lease"]
    assert build_cache(photos(1), tmp_path / "c.h5", wait=False, **SMALL).segmented == 1
    assert os.listdir(tmp_path) == ["c.h5"]


@pytest.mark.parametrize("workers", [1, 2])
def test_a_current_cache_needs_no_write_access(built, folder, workers, tmp_path, monkeypatch):
    """The failure is put in by hand, because permissions do not stop root."""
    moved = shutil.move(folder, tmp_path / "moved")
    monkeypatch.setattr(lock, "_file_lock", failing(errno.EROFS))
    before = tmp_path.stat().st_mtime_ns
    assert build_cache(open_dataset("folder", moved), built, workers=workers).up_to_date
    save(photo(50), moved / "class0/new.png")
    with pytest.raises(OcCaMixError, match="Cannot write in"):
        build_cache(open_dataset("folder", moved), built, workers=workers)
    assert tmp_path.stat().st_mtime_ns == before


def test_a_dask_cluster_that_grows_uses_every_worker(tmp_path, monkeypatch):
    """Its workers are threads of this process, so that the test can watch them."""
    from distributed import LocalCluster, get_worker

    names, begun, real = set(), threading.Event(), mapper.slic

    def watched_slic(*arguments, **options):
        names.add(get_worker().name)  # raises in the client
        begun.set()
        time.sleep(0.3 * (len(names) < 4))
        return real(*arguments, **options)

    monkeypatch.setattr(mapper, "slic", watched_slic)
    images, path = photos(100, (20, 20)), tmp_path / "c.h5"
    local = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": str(tmp_path)}
    with LocalCluster(
        n_workers=1, threads_per_worker=1, processes=False, protocol="tcp", **local
    ) as cluster:
        threading.Thread(target=lambda: begun.wait(60) and cluster.scale(4), daemon=True).start()
        build_cache(images, path, scheduler=cluster.scheduler_address, **SMALL)
    assert len(names) == 4
    assert verify_cache(path, images).covered == 100


def test_a_worker_that_loads_a_large_library_is_not_restarted(tmp_path, recwarn):
    parent, rows = os.getpid(), photos(8)

    class Heavy:
        def __len__(self):
            return len(rows)

        def __getitem__(self, index):
            if os.getpid() != parent and not hasattr(os, "ballast"):
                os.ballast = b"x" * 350_000_000
                time.sleep(1.1)
            return rows[index]

    assert build_cache(Heavy(), tmp_path / "a.h5", **SMALL | {"workers": 2}).segmented == 8
    assert not [warning for warning in recwarn if "worker stopped" in str(warning.message)]
