"""The kernel cache: invalidation by source changes, and recovery from corrupt or unwritable cache files."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from support import write_file


def write_subroutine(value):
    source = f"from targi.kernels.jit import jit_subroutine\n@jit_subroutine\ndef get_value(): return {value}\n"
    write_file(source, "callee.py")


def write_kernel(definition):
    imports = "from callee import get_value\nfrom targi.kernels.jit import jit_kernel\n"
    write_file(f"{imports}@jit_kernel\n{definition}\n", "caller.py")


def run_kernel(**environment):
    """Call the kernel in a new process, and return its result and its number of cache hits."""
    code = "from caller import kernel; print(kernel(), len(kernel.stats.cache_hits))"
    command = [sys.executable, "-Bc", code]
    process = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    assert not process.stderr
    return tuple(map(int, process.stdout.split()))


@pytest.fixture(autouse=True)
def write_modules(use_temporary_working_directory, monkeypatch):
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    write_kernel("def kernel(): return get_value()")
    write_subroutine(1)


def test_change_to_a_subroutine_invalidates_the_cache():
    assert run_kernel() == (1, 0)
    assert run_kernel() == (1, 1)
    write_subroutine(2)
    assert run_kernel() == (2, 0)


@pytest.mark.parametrize("extension", ["nbi", "nbc"])
def test_truncated_cache_file_is_replaced(extension):
    run_kernel()
    (path,) = Path().rglob(f"*.{extension}")
    path.write_bytes(path.read_bytes()[:40])
    assert run_kernel() == (1, 0)
    assert run_kernel() == (1, 1)


def test_code_for_other_argument_types_is_not_loaded():
    """Two processes that compile concurrently can each write to the data file that the other's index names."""
    write_kernel("def kernel(x=3): return x * 2")
    subprocess.run([sys.executable, "-Bc", "from caller import kernel; kernel(), kernel(0.25)"], check=True)
    default_overload, float_overload = sorted(Path().rglob("*.nbc"))
    default_overload.write_bytes(float_overload.read_bytes())
    assert run_kernel() == (6, 0)
    assert run_kernel() == (6, 1)


def test_kernel_runs_without_a_writable_cache_directory():
    for name in ("__pycache__", "home"):
        write_file("", name)  # a file, so that even root cannot create a directory there
    assert run_kernel(HOME="home", XDG_CACHE_HOME="home") == (1, 0)
