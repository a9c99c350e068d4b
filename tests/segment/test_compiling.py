"""The kernel as compiled for other processors, and the cache of compiled code."""

import errno
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers import REPOSITORY, run
from llvmlite.binding import get_host_cpu_features
from numba import types

from occamix_cache import jit
from occamix_cache.segment.simd import HAS_AVX512

CHECK = """
import numpy as np
from occamix_cache import open_dataset, slic
for photo, _ in open_dataset("sample"):
    image = np.asarray(photo.resize((120, 90)))
    assert (slic(image, [20, 300]) == slic(image, [20, 300], backend="skimage")).mean() > 0.999
"""


def test_processes_compile_once_between_them_for_avx2(tmp_path):
    features = "+avx2,+fma" if get_host_cpu_features().get("avx2") else ""
    environment = {
        "NUMBA_CPU_NAME": "generic",
        "NUMBA_CPU_FEATURES": features,
        "NUMBA_CACHE_DIR": str(tmp_path),
    }
    with ThreadPoolExecutor() as pool:
        outputs = pool.map(lambda _: run(sys.executable, "-c", CHECK, **environment), range(2))
    assert "".join(outputs).count("Compiling") == 1


def test_the_plainest_processor_with_nowhere_to_cache_its_code(tmp_path):
    shutil.copytree(
        REPOSITORY / "occamix_cache", tmp_path / "occamix_cache", ignore=lambda *_: ["__pycache__"]
    )
    # A file in each folder's place stops even root from writing there.
    (tmp_path / "occamix_cache/segment/__pycache__").touch()
    (home := tmp_path / "home").touch()
    nowhere = {"HOME": str(home), "XDG_CACHE_HOME": str(home), "NUMBA_CACHE_DIR": ""}
    chip = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    assert "Compiling" in run(sys.executable, "-c", CHECK, cwd=tmp_path, **nowhere, **chip)
    assert not list(tmp_path.rglob("*.nbi"))


@pytest.mark.skipif(HAS_AVX512, reason="every other test runs that form here")
def test_the_avx512_form_of_the_kernel_on_any_processor(tmp_path):
    wide = "from occamix_cache.segment import simd; simd.HAS_AVX512 = True"
    check = "from occamix_cache.segment import assign; assert assign._COLOURS_IN_REGISTERS"
    assert "Compiling" in run(
        sys.executable, "-c", f"{wide}{CHECK}{check}", NUMBA_CACHE_DIR=str(tmp_path)
    )


def test_compiles_where_files_cannot_be_locked(monkeypatch, tmp_path):
    tried = []

    def refuse(*arguments, **options):
        tried.append(True)
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(jit.FileLock, "acquire", refuse)
    monkeypatch.setattr(jit.numba.config, "CACHE_DIR", str(tmp_path))
    assert jit.entry_point(lambda x: x + 1, [(types.int64,)], "a sum")(2) == 3
    assert tried


def test_damaged_or_unwritable_compiled_code_is_compiled_again(monkeypatch, tmp_path):
    def add_one(x):
        return x + 1

    def load():
        dispatcher = jit.entry_point(add_one, [(types.int64,)], "a sum")
        assert dispatcher(2) == 3
        return bool(dispatcher.stats.cache_hits)

    monkeypatch.setattr(jit.numba.config, "CACHE_DIR", str(tmp_path))
    assert [load(), load()] == [False, True]
    for pattern in "*.nbc", "*.nbi":
        next(tmp_path.rglob(pattern)).write_bytes(b"")
        assert [load(), load()] == [False, True]
    (path := next(tmp_path.rglob("*.nbc"))).unlink()
    path.mkdir()  # which not even root can write over
    assert not load()


def test_numba_disable_jit_does_not_stop_the_kernel():
    run(sys.executable, "-c", CHECK, NUMBA_DISABLE_JIT="1")
