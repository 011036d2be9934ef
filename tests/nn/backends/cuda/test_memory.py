"""What the kernels read and write, as the interpreter sees it."""

from functools import partial

import pytest
import torch

from normalnorm.nn._backends import fused_operator
from normalnorm.nn._backends.cuda import launching, plan
from normalnorm.nn._backends.interface import Call

from ..cpu.test_agreement import assert_agree, run_both
from .conftest import carry
from .test_plans import TINY

triton = pytest.importorskip("triton")
tl = triton.language

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="needs the interpreter")


@pytest.mark.parametrize(
    ("call", "kind"),
    [
        (Call(2, 8, 4, 1, False, noise_factor=0.4), "held"),
        (Call(8, 1, 8, 0, False, noise_factor=0.4), "looped"),
        (Call(16, 1, 8, 0, False, noise_factor=0.4), "split"),
        (Call(16, 1, 8, 0, False, alpha=0, noise_factor=0.4), "split"),
        (Call(16, 1, 8, 0, False), "split"),
        (Call(16, 1, 16, 0, False, fixed=True), "split"),
    ],
)
def test_the_passes_that_are_reported_are_those_that_are_made(memory, monkeypatch, call, kind):
    monkeypatch.setattr(plan, "BUDGET", TINY)
    u, g = torch.rand(call[:3], requires_grad=True), torch.rand(call[:3])
    seed = torch.tensor(1) if call.noise_factor else None
    fixed = torch.ones(3, 1).unbind() if call.fixed else None
    y, _ = fused_operator.run(
        call, u, torch.ones(call.channels, requires_grad=True), None, fixed, seed
    )
    assert plan.plan_for(call).kind == kind
    # A first sweep reads its first tile twice, and the second time finds it in the cache.
    assert memory.passes(u, y) == plan.passes(call)
    memory.clear()
    (by_u,) = torch.autograd.grad(y, u, g)
    assert memory.passes(u, g, by_u) == plan.passes(call, backward=True)


def test_a_launch_can_be_carried_to_other_memory_and_back(monkeypatch, skewed):
    monkeypatch.setattr(launching, "launch", partial(carry, launching.launch, "cpu"))
    assert_agree(*run_both("cpu", skewed(3, 6, 4, 5), 2, True))


@triton.jit
def last_tile(result, program, sizes, FORM: tl.constexpr, locate: tl.constexpr, tile: tl.constexpr):
    offset, mask, _ = tile(locate(program, 0, sizes, FORM), sizes.span - 1, sizes, FORM)
    tl.store(result, tl.max(tl.where(mask, offset, 0)))


@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize(("channels", "groups"), [(64, 0), (64, 32), (1, 0)])
def test_offsets_reach_the_end_of_a_tensor_of_billions(monkeypatch, channels, groups, last):
    from normalnorm.nn._backends.cuda import tiles

    monkeypatch.setattr(plan, "BUDGET", plan.Budget())
    found, result = plan.plan_for(Call(2**19, channels, 2**14, groups, last)), torch.tensor(0)
    arguments = found.programs - 1, found.sizes, found.form, tiles.locate, tiles.tile
    launching.launch(result.device, 1, 1, last_tile, result, *arguments)
    assert result == 2**33 * channels - 1
