"""The torch operator that runs the fused kernels, with their checks, outputs and autograd.

The operator is functional: the seed is an argument, and running statistics are the layer's
business. Its arguments are those of :class:`.interface.Call`, but α, the noise factor and the
stretch limit come as ``strengths``, a CPU tensor: as plain numbers, each change would make
``torch.compile`` start again.

A trip through torch's dispatcher and back into Python costs more than a small layer's arithmetic,
so a call that nothing is tracing or watching goes straight to the code behind the operator.
``torch.library.custom_op`` is not used, since its first call spends a second on imports.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from .._torch_private import needs_dispatcher
from ..functional import Statistics
from . import cpu, cuda
from .interface import STATISTICS, Call, Kernels, Operands
from .reference import gradients_by_autograd, has_tangent, reference
from .running_statistics import Running, update
from .settings import Pooling, Settings, lay_out

#: The kernels for each type of device.
DEVICES: dict[str, Kernels] = {"cpu": cpu, "cuda": cuda}

DTYPES = (torch.float32, torch.float16, torch.bfloat16)
PLAIN = (Tensor, nn.Parameter)


def kernels_for(tensor: Tensor) -> Any:
    """Return the kernels for a tensor's device, or None."""
    return DEVICES.get("cpu" if tensor.is_cpu else tensor.device.type)  # The first is quicker.


def run(
    call: Call,
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    fixed: Statistics | None,
    seed: Tensor | None,
) -> tuple[Tensor, Tensor]:
    """Run the kernels, and return a differentiable output and each pool's statistics."""
    if needs_dispatcher(input):
        stacked = None if fixed is None else torch.stack(fixed).detach()
        return NORMALIZE(input, weight, bias, stacked, seed, *flatten(call))
    if torch.is_grad_enabled():
        return _Direct.apply(input, weight, bias, fixed, seed, call)
    return _forward(call, input, weight, bias, fixed, seed)


def track(call: Call, statistics: Tensor, running: Running) -> None:
    """Update running statistics from a call's own, in one launch if they are dense float32."""
    buffers, counter, _, largest_pool = running
    counts = [largest_pool] if counter is None else [largest_pool, counter]
    if (
        not (call.groups or needs_dispatcher(statistics))
        and _are_dense(buffers, torch.float32, call.channels, device := statistics.device)
        and _are_dense(counts, torch.int64, 1, device)
    ):
        kernels_for(statistics).track(call, statistics, running)
        torch.autograd.graph.increment_version(buffers)
    else:
        size = call.samples * call.channels * call.plane // _count_pools(call)
        update(running, Statistics(*statistics[:3]), size)


def _are_dense(tensors: Any, dtype: torch.dtype, size: int, device: torch.device) -> bool:
    for v in tensors:
        if type(v) is not Tensor or v.dtype is not dtype or v.numel() != size:
            return False
        if v.device != device or not v.is_contiguous():
            return False
    return True


def flatten(call: Call) -> tuple[Any, ...]:
    """Turn a :class:`.interface.Call` into the plain arguments that an operator can take."""
    # The compiler keeps a number variable through arithmetic, but not through torch.tensor.
    one, other, last = torch.eye(3, dtype=torch.float64, device="cpu")
    limit: Any = -1.0 if call.stretch_limit is None else call.stretch_limit
    if isinstance(limit, Tensor):  # The compiler does not read the layer's buffer.
        limit = limit.nan_to_num(posinf=-1.0).cpu()
    strengths = one * call.alpha + other * call.noise_factor + last * limit
    return list(call[:4]), call.channels_last, call.fixed, call.eps, strengths


def _unflatten(sizes: Sequence[int], *options: Any) -> Call:
    *first, strengths = options
    alpha, noise_factor, limit = strengths.tolist()
    return Call._make((*sizes, *first, alpha, noise_factor, None if limit < 0 else limit))


def _forward(
    call: Call, input: Tensor, weight: Tensor | None, bias: Tensor | None, fixed: Any, seed: Any
) -> tuple[Tensor, Tensor]:
    if call.fixed != (fixed is not None) or (call.fixed and (call.groups or seed is not None)):
        raise RuntimeError("fixed statistics are those of channels, and go with no noise")
    input, output = _checked_input(call, input), _empty_output(call.channels_last, input)
    statistics, kernels = _empty_statistics(call, input), kernels_for(input)
    if fixed is not None:
        mean, var, lam = fixed
        fixed = _checked_vector(call, mean), _checked_vector(call, var), _checked_vector(call, lam)
    weight, bias = _checked_vector(call, weight), _checked_vector(call, bias)
    kernels.normalize(call, Operands(input, weight, bias, statistics, seed), fixed, output)
    return output, statistics


def _gradients(
    call: Call, gradient: Tensor, input: Tensor, weight: Any, bias: Any, table: Tensor, seed: Any
) -> tuple[Tensor, Tensor, Tensor]:
    if (gradient.dtype, table.dtype) != (input.dtype, torch.float32):
        raise RuntimeError("expected a gradient of the input's dtype, and float32 statistics")
    if table.shape != (STATISTICS, _count_pools(call)):
        raise RuntimeError(
            f"expected statistics of {_count_pools(call)} pools, got size {table.shape}"
        )
    results = _empty_gradients(call.channels_last, call.channels, input)
    weight, bias = _checked_vector(call, weight), _checked_vector(call, bias)
    operands = Operands(_checked_input(call, input), weight, bias, table.contiguous(), seed)
    kernels_for(input).gradients(call, operands, _checked_input(call, gradient), results)
    return results


def draws(call: Call, input: Tensor, seed: Tensor) -> Tensor:
    """Return the standard normal draws that a call makes from this seed, in float32."""
    output = _checked_input(call, _empty_output(call.channels_last, input, torch.float32))
    kernels_for(input).draws(call, seed, output)
    return output


def _checked_input(call: Call, tensor: Tensor) -> Tensor:
    """Make a tensor dense. Kernels get bare addresses, so refuse what they could misread."""
    samples, channels, plane, groups = call[:4]
    if tensor.dtype not in DTYPES:
        raise RuntimeError(f"expected float32, float16 or bfloat16, got {tensor.dtype}")
    size = tensor.numel()
    if min(samples, channels, plane, groups + 1) < 1 or size != samples * channels * plane:
        raise RuntimeError(f"cannot pool a tensor of size {tensor.shape} as {call[:3]}")
    if groups and channels % groups:
        raise RuntimeError(f"cannot pool {channels} channels in {groups} groups")
    is_dense = call.channels_last and tensor.is_contiguous(memory_format=torch.channels_last)
    return tensor if is_dense else lay_out(tensor, call.channels_last)


def _checked_vector(call: Call, vector: Tensor | None) -> Tensor | None:
    if vector is None:
        return None
    if vector.dtype not in DTYPES or vector.numel() != call.channels:
        raise RuntimeError(
            f"expected parameters and statistics of {call.channels} values in 32 or 16 bits, "
            f"got {vector.dtype} of size {tuple(vector.shape)}"
        )
    return vector.contiguous()


def _count_pools(call: Call) -> int:
    return call.samples * call.groups if call.groups else call.channels


def _empty_output(channels_last: bool, input: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    form = torch.contiguous_format
    if channels_last:
        form = torch.channels_last if input.dim() == 4 else torch.channels_last_3d
    return torch.empty_like(input, dtype=dtype, memory_format=form)


def _empty_statistics(call: Call, input: Tensor) -> Tensor:
    return torch.empty(STATISTICS, _count_pools(call), dtype=torch.float32, device=input.device)


def _empty_gradients(channels_last: bool, channels: int, input: Tensor) -> tuple[Any, Any, Any]:
    grad_weight = torch.empty(channels, dtype=torch.float32, device=input.device)
    return _empty_output(channels_last, input), grad_weight, torch.empty_like(grad_weight)


def _backward(ctx: Any, gradient: Tensor | None, _: Any) -> tuple[Tensor | None, ...]:
    """Return the gradients, for the operator, which saved ``strengths``, or for ``_Direct``."""
    results: list[Tensor | None] = [None] * len(ctx.needs_input_grad)
    if gradient is None:
        return tuple(results)
    input, weight, bias, statistics, seed, *strengths = ctx.saved_tensors
    # The noise matters only to the weight's gradient, and to which float16 outputs saturated.
    noisy = ctx.needs_input_grad[1] or input.dtype == torch.float16
    saved = input, weight, bias, statistics, seed if noisy else None
    if torch.is_grad_enabled() or has_tangent(gradient):
        call = _unflatten(*_operator_arguments(ctx.call, strengths))
        found = _differentiable_gradients(call, gradient, (input, weight, bias), statistics, seed)
    elif strengths or needs_dispatcher(gradient):
        found = GRADIENTS(gradient, *saved, *_operator_arguments(ctx.call, strengths))
    else:
        found = _gradients(ctx.call, gradient, *saved)
    for i, leaf in enumerate((input, weight, bias)):
        if ctx.needs_input_grad[i]:
            results[i] = found[i] if found[i].dim() == leaf.dim() else found[i].view(leaf.shape)
    return tuple(results)


def _operator_arguments(call: Call, strengths: list[Tensor]) -> tuple[Any, ...]:
    if not strengths:
        return flatten(call)
    return list(call[:4]), call.channels_last, call.fixed, call.eps, *strengths


def _differentiable_gradients(
    call: Call, gradient: Tensor, leaves: tuple[Any, ...], statistics: Tensor, seed: Tensor | None
) -> Any:
    """Return gradients that can be differentiated again, by rerunning the call under autograd."""
    pooling = Pooling("group", call.groups) if call.groups else Pooling("batch")
    fixed = Statistics(*statistics[:3]) if call.fixed else None
    settings = Settings(call.eps, call.alpha, call.noise_factor, stretch_limit=call.stretch_limit)
    z = None if seed is None else DRAWS(leaves[0].detach(), seed, *flatten(call))

    def rerun(input: Tensor, weight: Any, bias: Any) -> Tensor:
        return reference(input.reshape(call[:3]), pooling, weight, bias, fixed, settings, z)[0]

    return gradients_by_autograd(rerun, leaves, gradient)


def _save(ctx: Any, call: Call, inputs: Sequence[Any], statistics: Tensor, *rest: Any) -> None:
    ctx.call = call
    ctx.set_materialize_grads(False)
    ctx.mark_non_differentiable(statistics)
    ctx.save_for_backward(*inputs, statistics, *rest)


class _Direct(torch.autograd.Function):
    """Runs the kernels under autograd without going through torch's dispatcher."""

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> tuple[Tensor, Tensor]:
        input, weight, bias, fixed, seed, call = arguments
        output, statistics = _forward(call, input, weight, bias, fixed, seed)
        _save(ctx, call, (input, weight, bias), statistics, seed)
        return output, statistics

    backward = staticmethod(_backward)


_LIBRARY = torch.library.Library("normalnorm", "DEF")
# A CUDA graph would freeze the strengths, which are read on the host, so the compiler has to leave
# these operators out of its graphs.
_TAGS = [torch.Tag.pt2_compliant_tag, torch.Tag.cudagraph_unsafe]
_CALL = "SymInt[] sizes, bool channels_last, bool is_fixed, float eps, Tensor strengths"


def _define(name: str, tensors: str, results: str, implementation: Any, allocate: Any) -> Any:
    """Register an operator. ``implementation`` and ``allocate`` take a call, then the tensors."""
    count = tensors.count(",") + 1

    def real(*arguments: Any) -> Any:
        return implementation(_unflatten(*arguments[count:]), *arguments[:count])

    def fake(*arguments: Any) -> Any:
        return allocate(_without_strengths(*arguments[count:]), *arguments[:count])

    _LIBRARY.define(f"{name}({tensors}, {_CALL}) -> {results}", tags=_TAGS)
    _LIBRARY.impl(name, real, "CompositeExplicitAutograd")
    torch.library.register_fake(f"normalnorm::{name}", fake, lib=_LIBRARY)
    return getattr(torch.ops.normalnorm, name).default


def _without_strengths(sizes: Sequence[int], *options: Any) -> Call:
    channels_last, fixed, eps, _ = options
    return Call._make((*sizes, channels_last, fixed, eps, 0.0, 0.0, None))


NORMALIZE = _define(
    "normalize",
    "Tensor input, Tensor? weight, Tensor? bias, Tensor? fixed, Tensor? seed",
    "(Tensor, Tensor)",
    _forward,
    lambda call, u, *_: (_empty_output(call.channels_last, u), _empty_statistics(call, u)),
)
GRADIENTS = _define(
    "gradients",
    "Tensor gradient, Tensor input, Tensor? weight, Tensor? bias, Tensor statistics, Tensor? seed",
    "(Tensor, Tensor, Tensor)",
    _gradients,
    lambda call, _, u, *__: _empty_gradients(call.channels_last, call.channels, u),
)
DRAWS = _define(
    "draws",
    "Tensor input, Tensor seed",
    "Tensor",
    draws,
    lambda call, u, _: _empty_output(call.channels_last, u, torch.float32),
)


def _setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    _save(ctx, _without_strengths(*inputs[5:]), inputs[:3], output[1], inputs[4], inputs[-1])


torch.library.register_autograd(NORMALIZE, _backward, setup_context=_setup_context, lib=_LIBRARY)
