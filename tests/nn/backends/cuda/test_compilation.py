"""Every kernel compiles for three generations of GPU, none of which need be here."""

import importlib
import json
import re
from functools import partial
from pathlib import Path

import pytest
import torch

import normalnorm.nn as nnn
from normalnorm.nn._backends import fused_operator
from normalnorm.nn._backends.cuda import launching, plan
from normalnorm.nn._backends.interface import Call
from normalnorm.recorded import RECORDED

# Between them, these take every branch that the compiler decides. Each target has a split layer,
# which has a kernel for each sweep, and one that is held or looped, which has all sweeps in one.
LAYERS = {
    89: [
        (nnn.BatchNormalNorm1d(8, alpha=0, momentum=None), (2**16, 8, 2**12), torch.bfloat16),
        (nnn.LayerNormalNorm(96, noise_factor=0, bias=False), (8192, 96), torch.float16),
    ],
    80: [
        (nnn.BatchNormalNorm1d(24, stretch_limit=3), (2**16, 24), torch.float16),
        (nnn.GroupNormalNorm(32, 64, affine=False, alpha=0), (8, 64, 4096), torch.float32),
    ],
    90: [
        (nnn.BatchNormalNorm1d(64), (2**17, 64), torch.bfloat16),
        (nnn.LayerNormalNorm(384), (12608, 384), torch.float32),
    ],
}
SHARED_MEMORY = {80: 99 * 1024, 89: 99 * 1024, 90: 227 * 1024}  # The least in each generation.


@pytest.fixture
def compiler(monkeypatch):
    monkeypatch.setattr(plan, "BUDGET", plan.Budget())
    monkeypatch.syspath_prepend(Path(__file__).parents[4] / "benchmarks")
    return importlib.import_module("gpu_kernels")


def use(layer, u):
    layer.train()(u).backward(u)
    if isinstance(layer, nnn.BatchNormalNorm1d):
        layer.eval()(u).backward(u)


@pytest.mark.parametrize("target", LAYERS)
def test_every_kernel_compiles(compiler, target):
    launches = []
    for layer, shape, dtype in LAYERS[target]:
        layer.to("meta").backend = "fused"
        u = torch.empty(shape, dtype=dtype, device="meta", requires_grad=True)
        launches += compiler.compile_launches(partial(use, layer, u), target)
    seed, call = torch.tensor(0, device="meta"), Call(*shape[:2], u[0, 0].numel(), 1, False)
    launches += compiler.compile_launches(lambda: fused_operator.draws(call, u, seed), target)

    names = {"forward", "evaluate", "backward", "add_rows", "track", "draw"}
    assert {kernel.name for kernel in launches} == names
    for kernel in launches:
        assert f".target sm_{target}" in kernel.ptx
        assert not re.search(r"\b(atom|red)\.", kernel.ptx)
        assert kernel.shared <= SHARED_MEMORY[target]
        assert kernel.stack == 0 or target != 90


def test_the_record_has_the_plans_that_the_layers_make_now(compiler, monkeypatch):
    def count_launches(function, target):
        found = []
        with monkeypatch.context() as patch:
            patch.setitem(fused_operator.DEVICES, "meta", compiler.cuda)
            patch.setattr(launching, "launch", lambda _, n, *rest: found.append(n))
            function()
        return [compiler.Compiled("", programs, 0, 0, 0, "") for programs in found]

    monkeypatch.setattr(compiler, "compile_launches", count_launches)
    now = [row for case in compiler.CASES for row in compiler.report(case)]
    recorded = json.loads((RECORDED / "gpu-kernels.json").read_text())["kernels"]
    for key in ("plan", "programs", "launches", "passes"):
        assert [row[key] for row in now] == [row[key] for row in recorded], key


def test_make_gpu_runs_every_file_that_looks_for_a_gpu(compiler):
    root, script = Path(__file__).parents[4], importlib.import_module("gpu")
    chosen = [root / name.partition("::")[0] for name in script.TESTS]
    sources = {path: path.read_text("utf-8") for path in (root / "tests").rglob("*.py")}
    looking = [path for path, source in sources.items() if "cuda.is_available" in source]
    assert all(path.exists() for path in chosen)
    assert all(any(path.is_relative_to(place) for place in chosen) for path in looking)
