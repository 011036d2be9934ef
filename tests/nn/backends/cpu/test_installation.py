"""Installations that differ from this one, each in a process of its own."""

import multiprocessing
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numba
import pytest
import torch
from numba.core.compiler_lock import global_compiler_lock

import normalnorm
from normalnorm.nn import BatchNormalNorm2d
from normalnorm.nn._backends.cpu.numba_private import HELPER_OPTIONS

# Each line of output says whether a kernel came from the cache. This one is quick to compile.
LOAD = """
import gc, os, pathlib, torch
from normalnorm.nn._backends.cpu import launch, noise
from normalnorm.nn._backends.fused_operator import Call, draws

def load():
    launch._compiled.cache_clear()
    assert 0.9 < draws(Call(1, 1, 9999, 0, False), torch.empty(9999), torch.tensor(0)).std() < 1.1
    assert gc.isenabled()
    print("cached" if launch._compiled("draw").cache_hits else "compiled")
"""

EDIT = """
load(), load()
source = pathlib.Path(noise.__file__)
assert source.is_relative_to(os.environ["PYTHONPATH"])
source.write_bytes(source.read_bytes() + b"# edited")
load()
os.environ["XDG_CACHE_HOME"] = str(source / "no folder can be made here")
load()
"""

DAMAGE = """
import resource

limits = resource.getrlimit(resource.RLIMIT_FSIZE)
resource.setrlimit(resource.RLIMIT_FSIZE, (2000, limits[1]))  # The disk fills up in mid-file.
load()
resource.setrlimit(resource.RLIMIT_FSIZE, limits)
load(), load()

def zero_some_code(data):
    start = data.index(b"\\x7fELF") + 64
    return data[:start] + bytes(4096) + data[start + 4096 :]

for suffix, damage in [
    ("nbc", lambda data: data[: len(data) // 2]),
    ("nbi", lambda data: b""),
    ("nbc", zero_some_code),
    ("sha256", lambda data: b"\\xff"),
]:
    (path,) = pathlib.Path(os.environ["NUMBA_CACHE_DIR"]).rglob("*." + suffix)
    path.write_bytes(damage(path.read_bytes()))
    load(), load()
"""

WITHOUT_KERNELS = """
import warnings, torch
from normalnorm.nn import BatchNormalNorm1d
u = torch.tensor([[0.0], [1], [1], [2], [4], [15]], requires_grad=True)
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    for _ in range(2):
        y = BatchNormalNorm1d(1, eps=0, noise_factor=0)(u)
y[0].backward()
print(f"{y[0].item():.4f}", bool(u.grad.any()), len(caught), *(w.message for w in caught))
try:
    BatchNormalNorm1d(1, backend="fused")(u)
except RuntimeError as error:
    print("REFUSED", error)
"""


def python(code, stream="stdout", **environment):
    command = [sys.executable, "-c", code]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return getattr(done, stream).split()


def test_a_new_process_runs_cached_kernels_with_the_same_result():
    code = """
import torch
from normalnorm.nn import BatchNormalNorm1d
torch.manual_seed(0)
layer = BatchNormalNorm1d(1)
layer(torch.rand(9, 1)).sum().backward()
layer.eval()(torch.rand(9, 1))
result = layer.weight.grad.item()
"""
    here = {}
    exec(code, here)
    code += """
from normalnorm.nn._backends.cpu.launch import _compiled
print(result, *(_compiled(k).cache_hits for k in ("forward", "backward", "evaluate", "track")))
"""
    assert python(code) == [str(here["result"]), "1", "1", "1", "1"]


def test_one_line_says_that_kernels_are_compiling_and_none_that_they_are_cached(tmp_path):
    code = LOAD + "load(); launch._compiled('track')"
    cold, warm = (python(code, "stderr", NUMBA_CACHE_DIR=str(tmp_path)) for _ in range(2))
    assert cold.count("compiling") == 1 and not warm


@pytest.mark.parametrize("is_helper", [False, True])
def test_numba_can_still_leave_a_helper_unoptimized_and_without_machine_code(is_helper):
    options = HELPER_OPTIONS if is_helper else {"no_cfunc_wrapper": False}
    (result,) = numba.njit("int64(int64)", **options)(lambda n: n + n).overloads.values()
    with global_compiler_lock:
        address = result.library.get_pointer_to_function(result.fndesc.mangled_name)
    code = result.library.get_llvm_str()
    assert ("@cfunc." in code) != is_helper
    assert ("shl" in code) != is_helper  # The optimizer turns the sum into a shift.
    assert bool(address) != is_helper


def test_without_numba_the_layers_use_the_reference():
    said = " ".join(python("import sys; sys.modules['numba'] = None" + WITHOUT_KERNELS))
    assert said.startswith("-1.4971 True 0 REFUSED") and "Numba is not installed" in said


def test_a_numba_that_does_not_import_gives_one_warning_and_the_reference(tmp_path):
    (tmp_path / "numba.py").write_text("raise ImportError('Numba needs NumPy 2.2 or less')")
    code = f"import sys; sys.path.insert(0, {str(tmp_path)!r})" + WITHOUT_KERNELS
    warned, refused = " ".join(python(code)).split("REFUSED")
    assert warned.startswith("-1.4971 True 1 ")
    assert "needs NumPy 2.2" in warned and "needs NumPy 2.2" in refused


@pytest.mark.skipif(sys.platform != "linux", reason="the damage is done to Linux's machine code")
def test_a_full_disk_is_survived_and_a_damaged_cache_is_mended(tmp_path):
    loads = python(LOAD + DAMAGE, NUMBA_CACHE_DIR=str(tmp_path), PYTHONDONTWRITEBYTECODE="1")
    assert loads == ["compiled"] + ["compiled", "cached"] * 5


@pytest.mark.skipif(sys.platform != "linux", reason="the user's cache folder is set the Linux way")
def test_a_read_only_install_caches_for_the_user_if_it_can_and_notices_an_edit(tmp_path):
    package = tmp_path / "normalnorm"
    shutil.copytree(Path(normalnorm.__file__).parent, package, ignore=lambda *_: ["__pycache__"])
    # Permissions would not stop root from writing a cache there. A file does.
    (package / "nn/_backends/cpu/__pycache__").touch()
    cache = str(tmp_path / "cache")
    loads = python(LOAD + EDIT, PYTHONPATH=str(tmp_path), XDG_CACHE_HOME=cache, NUMBA_CACHE_DIR="")
    assert loads == ["compiled", "cached", "compiled", "compiled"]
    assert len(list((tmp_path / "cache").rglob("*.nbi"))) == 2


@pytest.mark.skipif(sys.platform != "linux", reason="forking is safe on Linux only")
def test_a_forked_worker_can_run_the_kernels(skewed, set_threads):
    set_threads(2)
    layer, u = BatchNormalNorm2d(8, noise_factor=0), skewed(16, 8, 16, 16)
    expected = layer(u)

    def worker():
        torch.set_num_threads(1)  # As a DataLoader's workers do: OpenMP does not survive a fork.
        sys.exit(not torch.equal(layer(u), expected))

    child = multiprocessing.get_context("fork").Process(target=worker, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0
