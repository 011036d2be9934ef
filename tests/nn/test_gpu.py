"""The layers on a GPU, against the same layers in float64 on the CPU."""

import copy

import pytest
import torch
from torch.testing import assert_close

import normalnorm.nn as nnn

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


def train_then_evaluate(layer, u):
    u = u.detach().requires_grad_()
    y = layer.train()(u)
    weights = torch.linspace(-1, 2, y.numel()).view(y.shape).to(y)
    gradients = torch.autograd.grad(y, [u, *layer.parameters()], weights)
    return y, gradients, layer.state_dict(), layer.eval()(u)


@pytest.mark.parametrize("steps", [1, 2])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-10), (torch.float32, 2e-4)])
def test_outputs_gradients_and_statistics_agree(kind, scrambled, steps, dtype, tolerance):
    exact = scrambled(kind.ours(noise_factor=0, newton_steps=steps)).double()
    layer, u = copy.deepcopy(exact).to("cuda", dtype), kind.input(torch.float64)
    assert_close(
        train_then_evaluate(layer, u.to("cuda", dtype)),
        train_then_evaluate(exact, u),
        rtol=tolerance,
        atol=tolerance,
        check_device=False,
        check_dtype=False,
    )


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_autocast_gives_the_dtype_of_torchs_layer(family, dtype):
    layer, plain, u = family.ours(noise_factor=0), family.plain().cuda(), family.input(dtype)
    expected = copy.deepcopy(layer).double()(u.double())
    with torch.autocast("cuda", dtype):
        y = layer.cuda()(u.cuda())
        assert y.dtype == plain(u.cuda()).dtype
    assert_close(y.cpu().double(), expected, rtol=0.01, atol=0.01)


def test_compiled_in_bfloat16_it_has_the_right_gradient_and_fresh_noise_of_the_right_size():
    u = (0.7 * torch.randn(128, 64, 32, 32, device="cuda")).exp().bfloat16()
    u = u.contiguous(memory_format=torch.channels_last).requires_grad_()
    wide, gradient = u.detach().double().requires_grad_(), torch.randn_like(u)
    x = nnn.BatchNormalNorm2d(64, noise_factor=0).to(wide)(wide)
    layer = torch.compile(nnn.BatchNormalNorm2d(64, backend="reference").cuda(), dynamic=False)
    with torch.autocast("cuda", torch.bfloat16):
        first, second = layer(u), layer(u)
    (expected,) = torch.autograd.grad(x, wide, gradient.double())
    assert (torch.autograd.grad(first, u, gradient)[0] - expected).norm() < 0.01 * expected.norm()
    pool = (0, 2, 3)
    size = 0.4 * (x - x.mean(pool, keepdim=True)).abs().mean(pool)
    assert_close((first - x).std(pool), size, rtol=0.02, atol=0)
    assert_close((first - second).double().std(pool), 2**0.5 * size, rtol=0.02, atol=0)
