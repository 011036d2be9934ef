"""Installations that differ from this one, each in a process of its own."""

import multiprocessing
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import normalnorm
from normalnorm.nn import BatchNormalNorm2d

# Each line of output says whether a kernel came from the cache. This one is quick to compile.
RELOAD = """
import os, pathlib, torch
from normalnorm.nn._fused import launch, noise
from normalnorm.nn._operator import Call, draws

def load():
    launch._compiled.cache_clear()
    assert 0.9 < draws(Call(1, 1, 9999, 0, False), torch.empty(9999), torch.tensor(0)).std() < 1.1
    print("cached" if launch._compiled("draw").cache_hits else "compiled")

load(), load()
source = pathlib.Path(noise.__file__)
assert source.is_relative_to(os.environ["PYTHONPATH"])
source.write_bytes(source.read_bytes() + b"# edited")
load()
os.environ["XDG_CACHE_HOME"] = str(source / "no folder can be made here")
load()
"""


def python(code, **environment):
    command = [sys.executable, "-c", code]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def test_a_new_process_runs_cached_kernels_without_loading_the_compiler():
    code = """
import sys, torch
from normalnorm.nn import BatchNormalNorm1d
torch.manual_seed(0)
layer = BatchNormalNorm1d(1)
layer(torch.rand(9, 1)).sum().backward()
layer.eval()(torch.rand(9, 1))
result = layer.weight.grad.item()
"""
    here = {}
    exec(code, here)
    there = python(code + "print(result, 'numba.np.linalg' in sys.modules)")
    assert there == [str(here["result"]), "False"]


def test_without_numba_the_layers_use_the_reference():
    code = """
import sys
sys.modules["numba"] = None
import torch
from normalnorm.nn import BatchNormalNorm1d
u = torch.tensor([[0.0], [1], [1], [2], [4], [15]], requires_grad=True)
y = BatchNormalNorm1d(1, eps=0, noise_factor=0)(u)
y[0].backward()
print(f"{y[0].item():.4f}", bool(u.grad.any()))
"""
    assert python(code) == ["-1.4971", "True"]


@pytest.mark.skipif(sys.platform != "linux", reason="the user's cache folder is set the Linux way")
def test_a_read_only_install_caches_for_the_user_if_it_can_and_notices_an_edit(tmp_path):
    package = tmp_path / "normalnorm"
    shutil.copytree(Path(normalnorm.__file__).parent, package, ignore=lambda *_: ["__pycache__"])
    (package / "nn/_fused/__pycache__").touch()  # Permissions would not stop root. A file does.
    cache = str(tmp_path / "cache")
    loads = python(RELOAD, PYTHONPATH=str(tmp_path), XDG_CACHE_HOME=cache, NUMBA_CACHE_DIR="")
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
