"""Decide which of our layers replaces each class of layer, and convert or revert one layer."""

import inspect
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import torch
from torch import nn
from torch.nn.modules.lazy import LazyModuleMixin
from torch.types import Device

from .. import _options
from .._base import NormalNorm
from .._running_buffers import ADDED_BUFFERS, RunningNormalNorm
from .._torch_private import BatchNormBase, InstanceNormBase, WrappedHook
from ..batchnorm import BatchNormalNorm, BatchNormalNorm1d, BatchNormalNorm2d, BatchNormalNorm3d
from ..groupnorm import GroupNormalNorm
from ..instancenorm import (
    InstanceNormalNorm,
    InstanceNormalNorm1d,
    InstanceNormalNorm2d,
    InstanceNormalNorm3d,
)
from ..layernorm import LayerNormalNorm, _insist_on_being_called
from ..rmsnorm import HandwrittenRMSNormalNorm, RMSNormalNorm, epsilon_of
from ..synchronized import SyncBatchNormalNorm
from .class_swap import ConvertedSubclass, class_of, combine, has_own_forward, set_class
from .torch_calls import names_used_by

COUNTERPARTS: dict[type, type[NormalNorm]] = {
    nn.BatchNorm1d: BatchNormalNorm1d,
    nn.BatchNorm2d: BatchNormalNorm2d,
    nn.BatchNorm3d: BatchNormalNorm3d,
    nn.SyncBatchNorm: SyncBatchNormalNorm,
    nn.InstanceNorm1d: InstanceNormalNorm1d,
    nn.InstanceNorm2d: InstanceNormalNorm2d,
    nn.InstanceNorm3d: InstanceNormalNorm3d,
    nn.LayerNorm: LayerNormalNorm,
    nn.GroupNorm: GroupNormalNorm,
    nn.RMSNorm: RMSNormalNorm,
}
#: A subclass may also start from one of torch's two bases, which leave the input's rank open.
_ANCESTORS = COUNTERPARTS | {BatchNormBase: BatchNormalNorm, InstanceNormBase: InstanceNormalNorm}
_PLAIN = {ours: plain for plain, ours in COUNTERPARTS.items()}


def counterpart(module: nn.Module) -> type[NormalNorm] | None:
    """Return our kind of layer that does a module's job, if there is one."""
    if ancestor := next((base for base in type(module).__mro__ if base in _ANCESTORS), None):
        return _ANCESTORS[ancestor]
    with suppress(Exception):  # Code that expects other input may raise anything.
        if _computes_rms_norm(module):
            return HandwrittenRMSNormalNorm
    return None


def why_not_converted(module: nn.Module) -> str | None:
    """Say why a module cannot be converted, if it cannot."""
    kind, original = counterpart(module), class_of(module)
    if kind is None:
        return "not a BatchNorm, InstanceNorm, LayerNorm, GroupNorm or RMSNorm, so no counterpart"
    if isinstance(module, LazyModuleMixin):
        return "lazy, so run one batch first"
    if has_own_forward(module):
        return "its forward is replaced on the instance"
    if taken := [name for name in _options.OPTIONS if hasattr(module, name)]:
        return f"the name {taken[0]} is taken"
    if original in COUNTERPARTS or kind._function in (None, *names_used_by(original, "forward")):
        return None
    return f"never calls torch.nn.functional.{kind._function}"


def convert_layer(
    layer: Any, options: Mapping[str, Any], device: Device = None, kind: Any = None
) -> NormalNorm:
    """Turn a plain layer into ours, in place. ``device`` serves a layer that has no tensors."""
    kind, original = kind or counterpart(layer), class_of(layer)
    set_class(layer, kind if original in COUNTERPARTS else combine(kind, original))
    layer._set_up(options, device)
    return layer


def why_not_reverted(layer: Any) -> str | None:
    """Say why torch's layer cannot take this one's place, if it cannot."""
    if not (isinstance(layer, ConvertedSubclass) or class_of(layer) in _PLAIN):
        return "torch has no such layer"
    if has_own_forward(layer):
        return "its forward is replaced on the instance"
    if reason := layer._why_not_plain():
        return reason
    if isinstance(layer, ConvertedSubclass) and layer.alpha != 0:
        return "alpha is not 0"  # Its own code may evaluate with the batch's statistics.
    running = layer._running() if isinstance(layer, RunningNormalNorm) else None
    if running and layer.weight is not None and layer.weight.dtype != running.mean.dtype:
        # Rounding the statistics must move h by no more than rounding moves any result.
        mean, var, _ = (v.to(layer.weight.dtype) for v in running)
        spread = (running.var + layer.eps).sqrt()
        moved = (mean - running.mean).abs() + ((var.float() + layer.eps).sqrt() - spread).abs()
        if not (moved <= 8 * torch.finfo(layer.weight.dtype).eps * spread).all():
            return f"{layer.weight.dtype} cannot hold the running statistics, so call float() first"
    return None


def revert_layer(layer: Any) -> nn.Module:
    """Turn one of our layers into the plain one, in place."""
    set_class(layer, getattr(layer, "_original", None) or _PLAIN[class_of(layer)])
    added = "_mode_when_thawed", "_noise_is_default", "_awaits_options", "_plain_eps"
    for name in (*_options.OPTIONS, _options.BUFFER, *ADDED_BUFFERS, *added):
        if hasattr(layer, name):
            delattr(layer, name)
    for key, hook in list(layer._forward_pre_hooks.items()):
        if hook is _insist_on_being_called:
            del layer._forward_pre_hooks[key]
    for name in ("running_mean", "running_var"):  # Torch wants them in the weight's dtype.
        if layer._buffers.get(name) is not None and layer.weight is not None:
            layer._buffers[name] = layer._buffers[name].to(layer.weight.dtype)
    return layer


def shallow_copy(layer: nn.Module) -> Any:
    """Return another layer with the same tensors, children and hooks."""
    new = object.__new__(type(layer))
    for name, value in vars(layer).items():
        vars(new)[name] = value.copy() if isinstance(value, dict | set) else value
    vars(new).pop("_compiled_call_impl", None)
    for key, hook in layer._load_state_dict_pre_hooks.items():
        if isinstance(hook, WrappedHook) and hook.with_module:
            new._load_state_dict_pre_hooks[key] = WrappedHook(hook.hook, new)
    return new


@torch.no_grad()
def _computes_rms_norm(module: Any) -> bool:
    """Try a module on a sample input, and say whether it computes RMSNorm times a gain."""
    eps, tensors = epsilon_of(module), [*module.parameters(), *module.buffers()]
    if not isinstance(eps, float) or module._modules or any(t.dim() != 1 for t in tensors):
        return False
    if len(inspect.signature(type(module).forward).parameters) != 2:
        return False  # A further argument, such as a gate, may change what it computes.
    size, trial = len(tensors[0]) if tensors else 8, shallow_copy(module)
    values = torch.arange(6 * size, device="cpu").float().sin().view(2, 3, size) + 0.5
    for table in (trial._parameters, trial._buffers):
        table.update({name: values[0, 0] for name, tensor in table.items() if tensor is not None})
    u = values * values.new_tensor([[1.0], [30.0], [eps**0.5]])  # The last row tests ε.
    gain = type(module).forward(trial, torch.ones_like(u)) * (1 + eps) ** 0.5
    expected = gain * nn.functional.rms_norm(u, [size], eps=eps)
    return torch.allclose(type(module).forward(trial, u), expected, rtol=1e-4, atol=1e-5)
