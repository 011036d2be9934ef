"""Which calls reach the kernels, and that every other call is right without them."""

import copy
import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch
from torch.autograd import forward_ad

from normalnorm.nn import BatchNormalNorm1d, BatchNormalNorm2d, GroupNormalNorm, LayerNormalNorm
from normalnorm.nn._backends.fused_operator import DRAWS, GRADIENTS, NORMALIZE, draws, flatten, run
from normalnorm.nn._backends.interface import Call
from normalnorm.nn._backends.reference import reference
from normalnorm.nn._backends.settings import Pooling, Settings, lay_out


def exact_twin(layer):
    return copy.deepcopy(layer).double()


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_every_variant_runs_on_the_kernels(family, operators_run, training, last, dtype):
    layer = family.ours(dtype=dtype, stretch_limit=3).train(training)
    u = lay_out(family.input(dtype), last).requires_grad_()
    assert operators_run(lambda: layer(u).sum().backward()) == ["normalize", "gradients"]


@pytest.mark.parametrize(
    "options",
    [
        {"backend": "reference"},
        {"newton_steps": 2},
        {"dtype": torch.float64},
        {"device": "meta"},
    ],
    ids=str,
)
def test_what_the_kernels_do_not_cover_goes_to_the_reference(family, operators_run, options):
    layer = family.ours(**options)
    u = family.input().to(layer.weight)
    assert operators_run(lambda: layer(u).sum().backward()) == []
    assert layer.weight.grad is not None


@pytest.mark.parametrize(
    ("options", "call", "reason"),
    [
        ({"newton_steps": 2}, lambda layer: layer, "one Newton step"),
        ({"dtype": torch.float64}, lambda layer: layer, "not torch.float64"),
        ({"device": "meta"}, lambda layer: layer, "no kernels for meta tensors"),
        ({}, torch.func.vmap, "torch.func"),
    ],
)
def test_insisting_on_the_kernels_gives_the_reason_why_they_cannot_run(options, call, reason):
    layer = LayerNormalNorm(4, backend="fused", **options)
    with pytest.raises(RuntimeError, match=f'backend="fused" cannot run this call: .*{reason}'):
        call(layer)(torch.rand(3, 4).to(layer.weight))


def test_kernels_that_are_not_automatic_run_only_when_asked_for(operators_run, monkeypatch):
    monkeypatch.setattr("normalnorm.nn._backends.cpu.AUTOMATIC", False)
    for backend, operators in ("auto", []), ("fused", ["normalize"]):
        layer = partial(LayerNormalNorm(4, backend=backend), torch.rand(3, 4))
        assert operators_run(layer) == operators


@pytest.mark.parametrize("training", [True, False])
def test_the_direct_call_and_the_operator_give_the_same(
    variant, scrambled, operators_run, training
):
    first, u, results = scrambled(variant.ours()).train(training), variant.input(), []

    def step(layer):
        torch.manual_seed(1)
        y = layer(u.requires_grad_())
        gradients = torch.autograd.grad(y.sin().sum(), [u, *layer.parameters()])
        results.append((y, gradients, layer.state_dict()))

    step(copy.deepcopy(first))
    assert operators_run(partial(step, first)) == ["normalize", "gradients"]
    torch.testing.assert_close(*results)


def test_tensors_whose_memory_does_not_hold_their_values(skewed):
    layer, u = LayerNormalNorm(5).eval(), skewed(3, 5).requires_grad_()
    layer(u).sgn().sum().backward()  # This gradient is a zero with no memory at all.
    assert not u.grad.any()
    assert torch.equal(layer(torch._neg_view(u)), layer(-u))


@pytest.mark.parametrize("momentum", [0.0, 0.1, 1.0, None])
def test_the_kernel_tracks_running_statistics_as_the_reference_does(skewed, momentum):
    layers = [BatchNormalNorm1d(21, momentum=momentum, backend=b) for b in ("fused", "reference")]
    batches = [skewed(9, 21) for _ in range(4)]
    batches[0][:] = batches[2][0, 3] = torch.nan
    batches[3][0, 20] = 1e30  # Its mean is finite, and its variance is not.
    for u in batches:
        for layer in layers:
            layer(u)
        torch.testing.assert_close(*(layer.state_dict() for layer in layers))


@pytest.mark.parametrize("channels", [2, 4, 8])
def test_a_few_channels_that_come_last_are_tracked_over_their_whole_pools(skewed, channels):
    layers = [BatchNormalNorm2d(channels, backend=b) for b in ("fused", "reference")]
    u = skewed(4, channels, 2, 3).contiguous(memory_format=torch.channels_last)
    u[1, 0, 0, 1] = torch.nan
    for layer in layers:
        assert layer(u).isnan().sum((0, 2, 3)).tolist() == [24] + [0] * (channels - 1)
    torch.testing.assert_close(*(layer.state_dict() for layer in layers))


def test_autograd_notices_that_running_statistics_have_moved(skewed):
    layer, scale = BatchNormalNorm1d(3), torch.ones(3, requires_grad=True)
    stale = (scale * layer.running_var).sum()
    layer(skewed(9, 3))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        stale.backward()


@pytest.mark.parametrize("route", ["export", "strict export", "trace"])
def test_exported_and_traced_models_hold_only_torch_s_operators(skewed, route):
    layer, u = BatchNormalNorm2d(4).eval(), skewed(3, 4, 5, 5)
    if route != "trace":
        model = torch.export.export(layer, (u,), strict=route == "strict export").module()
    elif not hasattr(torch.jit, "trace"):
        pytest.skip("this torch has no TorchScript")
    else:
        with pytest.warns((DeprecationWarning, torch.jit.TracerWarning)):
            model = torch.jit.trace(layer, u, check_trace=False)
    assert "log1p" in str(model.graph) and "ops.normalnorm" not in model.code
    torch.testing.assert_close(model(u), layer(u))


def test_forward_mode_gives_the_true_tangent(family, error):
    layer, u = family.ours(noise_factor=0).eval(), family.input()
    v, twin = torch.randn_like(u), exact_twin(layer)
    right = (twin(u.double() + 1e-6 * v.double()) - twin(u.double() - 1e-6 * v.double())) / 2e-6
    assert error(torch.func.jvp(layer, (u,), (v,))[1], right) < 1e-5
    with forward_ad.dual_level():
        tangent = forward_ad.unpack_dual(layer(forward_ad.make_dual(u, v))).tangent
    assert error(tangent, right) < 1e-5


def test_a_tangent_that_enters_only_in_the_backward_pass_is_kept(family, error):
    u = family.input().requires_grad_()
    y, v = family.ours()(u), torch.randn(u.shape)
    (right,) = torch.autograd.grad(y, u, v, retain_graph=True)
    with forward_ad.dual_level():
        (found,) = torch.autograd.grad(y, u, forward_ad.make_dual(torch.ones_like(y), v))
        assert error(forward_ad.unpack_dual(found).tangent, right) < 1e-5


def test_batched_gradients(family, error):
    layer, u = family.ours(noise_factor=0), family.input()
    found = torch.autograd.functional.jacobian(layer, u, vectorize=True)
    right = torch.autograd.functional.jacobian(exact_twin(layer), u.double(), vectorize=True)
    assert error(found, right) < 1e-5


@pytest.mark.parametrize(("groups", "last"), [(0, False), (0, True), (2, False)])
def test_double_backward_sees_the_same_noise(skewed, error, groups, last):
    arguments = lay_out(skewed(5, 6, 3, 7), last), torch.randn(6), torch.randn(6)
    seed, pooling = torch.tensor(5), Pooling("group", groups) if groups else Pooling("batch")
    call = Call(5, 6, 21, groups, last, noise_factor=0.7)
    z = draws(call, arguments[0], seed)

    def second_derivatives(layer, dtype):
        leaves = [argument.detach().to(dtype).requires_grad_() for argument in arguments]
        first = torch.autograd.grad(layer(*leaves)[0].sin().sum(), leaves, create_graph=True)
        return torch.autograd.grad(sum(g.square().sum() for g in first), leaves)

    right = second_derivatives(
        lambda u, w, b: reference(u, pooling, w, b, None, Settings(noise_factor=0.7), z),
        torch.float64,
    )
    for layer in (
        lambda *leaves: run(call, *leaves, None, seed),
        lambda *leaves: NORMALIZE(*leaves, None, seed, *flatten(call)),
    ):
        assert max(map(error, second_derivatives(layer, torch.float32), right)) < 2e-5


def test_double_backward_through_a_layer_used_twice(family, scrambled, error):
    layer, u = scrambled(family.ours(noise_factor=0)).eval(), family.input()

    def penalty_gradient(layer, u):
        (first,) = torch.autograd.grad(layer(layer(u)).sin().sum(), layer.weight, create_graph=True)
        return torch.autograd.grad(first.square().sum(), layer.weight)[0]

    assert error(penalty_gradient(layer, u), penalty_gradient(exact_twin(layer), u.double())) < 1e-4


@pytest.mark.parametrize(
    ("groups", "last", "fixed"), [(0, False, False), (2, True, False), (0, True, True)]
)
def test_opcheck(skewed, groups, last, fixed):
    leaves = [t.requires_grad_() for t in (skewed(3, 4, 5, 2), torch.randn(4), torch.randn(4))]
    given, seed = (torch.rand(3, 4), None) if fixed else (None, torch.tensor(3))
    call = flatten(Call(3, 4, 10, groups, last, fixed, noise_factor=0.0 if fixed else 0.4))
    arguments = *leaves, given, seed, *call
    torch.library.opcheck(NORMALIZE, arguments)
    y, statistics = NORMALIZE(*arguments)
    saved = [t.detach() for t in (y, *leaves, statistics)]
    torch.library.opcheck(GRADIENTS, (*saved, seed, *call))
    torch.library.opcheck(DRAWS, (saved[0], torch.tensor(3), *call))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({0: torch.ones(2, 4, dtype=torch.float64)}, "expected float32"),
        ({0: torch.ones(0, 4)}, "cannot pool"),
        ({1: torch.ones(3)}, "of 4 values"),
        ({5: [2, 4, 1, 3]}, "in 3 groups"),
        ({3: torch.ones(3, 4), 4: torch.tensor(1), 7: True}, "no noise"),
    ],
)
def test_the_operator_refuses_what_the_kernels_would_misread(change, message):
    tensors = torch.ones(2, 4), torch.ones(4), torch.ones(4), None, None
    arguments = *tensors, *flatten(Call(2, 4, 1, 0, False))
    with pytest.raises(RuntimeError, match=message):
        NORMALIZE(*(dict(enumerate(arguments)) | change).values())


@pytest.mark.skipif(shutil.which("g++") is None, reason="torch.compile needs a C++ compiler")
def test_a_compiled_layer_runs_the_kernels_with_fresh_noise(skewed, error):
    layer, u = BatchNormalNorm2d(6), lay_out(skewed(8, 6, 5, 5), True).requires_grad_()
    compiled = torch.compile(layer, fullgraph=True)
    with torch.profiler.profile() as profile:
        y = compiled(u)
        y.square().sum().backward()
    assert {"normalnorm::normalize", "normalnorm::gradients"} <= {e.name for e in profile.events()}
    assert y.stride() == u.stride() and not torch.equal(y, compiled(u))
    # With γ = 1 and β = 0, this holds only if the backward pass drew the forward's noise.
    assert error(layer.weight.grad, 2 * y.square().sum((0, 2, 3))) < 1e-5


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (BatchNormalNorm2d(16), (16, 16, 4, 4)),
        (LayerNormalNorm(256), (256, 256)),
        (GroupNormalNorm(2, 8), (8, 8, 8, 8)),
    ],
)
def test_little_more_than_the_input_is_saved_for_pools_of_256(layer, shape, dtype):
    u, saved = torch.randn(shape, dtype=dtype, requires_grad=True), []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t.nbytes), lambda _: None):
        layer(u)
    assert u.nbytes < sum(saved) < 1.1 * u.nbytes


def test_calls_from_several_threads_do_not_meet(skewed, set_threads):
    set_threads(2)
    layer = BatchNormalNorm2d(20, noise_factor=0, track_running_stats=False)
    inputs = [skewed(10 + i, 20, 9, 9).requires_grad_() for i in range(4)]

    def step(u):
        y = layer(u)
        return y, *torch.autograd.grad(y.square().sum(), [u, layer.weight])

    alone = [step(u) for u in inputs]
    with ThreadPoolExecutor(4) as pool:
        torch.testing.assert_close(list(pool.map(step, inputs * 10)), alone * 10)
