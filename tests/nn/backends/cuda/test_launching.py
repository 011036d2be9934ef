"""What the host does to launch the kernels. None of them runs here."""

import itertools
from unittest import mock

import pytest
import torch

import normalnorm.nn as nnn
from normalnorm.nn._backends import cuda, fused_operator
from normalnorm.nn._backends.cuda import kernels, launching, plan


@pytest.fixture(autouse=True)
def _forget_the_launches(monkeypatch):
    monkeypatch.setattr(plan, "BUDGET", plan.Budget())
    yield
    for remembered in kernels._evaluation, kernels._forward, kernels._backward, kernels._tracking:
        remembered.cache_clear()


def compiled_for(value):
    """Triton compiles for a tensor's dtype and alignment, and for any other value but a float's."""
    if isinstance(value, torch.Tensor):
        return value.dtype, value.data_ptr() % 16
    if isinstance(value, tuple):
        return [compiled_for(item) for item in value]
    return float if isinstance(value, float) else value


def test_a_compiled_kernel_is_used_again_only_for_what_it_was_compiled_for(monkeypatch):
    searches, repeats = [], []

    def launch(device, programs, warps, kernel, *first):
        searches.append(kernel)
        wanted = compiled_for(first)
        return lambda *again: repeats.append(compiled_for(again) == wanted)

    def use_every_variant():
        options = [{}, {"alpha": 0}, {"alpha": 0.5}, {"noise_factor": 0}, {"stretch_limit": 3}]
        options += [{"momentum": None}, {"affine": False}, {"bias": False}]
        options += [{"dtype": torch.bfloat16}]
        shapes, dtypes = [(4, 3, 5), (5, 3, 5), (4, 3, 2**14)], [torch.float32, torch.bfloat16]
        for option, shape, dtype, offset in itertools.product(options, shapes, dtypes, (0, 1, 2)):
            dtype = option.get("dtype", dtype)
            batch = nnn.BatchNormalNorm1d(3, backend="fused", **option)
            if offset == 2:
                batch.running_var = torch.ones(4)[1:]
            memory = torch.empty(torch.Size(shape).numel() + 1, dtype=dtype)
            early, late = memory[:-1].view(shape), memory[1:].view(shape)
            u, gradient = [(early, early), (late, early), (early, late)][offset]
            for training in True, False:
                batch.train(training)(u.detach().requires_grad_()).backward(gradient)

    monkeypatch.setattr(launching, "launch", launch)
    use_every_variant()
    assert {kernel.__name__ for kernel in searches} >= {"forward", "evaluate", "add_rows", "track"}
    searches.clear()
    use_every_variant()
    assert not searches and repeats and all(repeats)


def test_indexing_a_compiled_kernel_still_gives_a_function_that_launches_it(monkeypatch):
    triton, kernel = pytest.importorskip("triton"), mock.MagicMock()
    monkeypatch.setattr(triton.runtime.driver, "_active", mock.MagicMock())
    triton.compiler.CompiledKernel.__getitem__(kernel, (5, 1, 1))("first", "last")
    passed = kernel.run.call_args.args
    assert passed[:3] == (5, 1, 1) and passed[-2:] == ("first", "last")


def test_in_training_torch_launches_nothing_but_the_seed(monkeypatch):
    """The recorded launch counts take this for granted."""
    monkeypatch.setitem(fused_operator.DEVICES, "meta", cuda)
    monkeypatch.setattr(launching, "launch", lambda *_: None)
    layer = nnn.BatchNormalNorm2d(8, backend="fused", device="meta")
    u = torch.empty(128, 8, 32, 32, device="meta", requires_grad=True)
    with torch.autograd.profiler.profile() as profile:
        torch.autograd.grad(layer(u), [u, *layer.parameters()], u)
    names = {event.name for event in profile.function_events if event.name.startswith("aten::")}
    allocations = {name for name in names if "empty" in name or "as_strided" in name}
    assert names - allocations - {"aten::random_"} == {"aten::randint"}
