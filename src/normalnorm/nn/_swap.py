"""Replacing layers inside a model, with nothing about them lost."""

import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from types import MethodType
from typing import Any

import torch
from torch import nn
from torch.nn.modules.module import _WrappedHook

from . import _checks, _subclass
from ._base import NormalNorm
from ._running import STATISTICS
from .layernorm import _insist_on_being_called


def plan(
    model: nn.Module, replace: Callable[[nn.Module], nn.Module | None]
) -> dict[nn.Module, nn.Module]:
    """Map each module that has a replacement to it, and change nothing yet."""
    return {old: new for old in model.modules() if (new := replace(old)) is not None}


def swap(model: nn.Module, replacements: Mapping[nn.Module, nn.Module]) -> nn.Module:
    """Put each replacement in every place where its original is registered, with its hooks."""
    for old, new in replacements.items():
        _hand_over_hooks(old, new)
    for parent in [*model.modules(), *replacements.values()]:
        for name, child in parent._modules.items():  # named_children() lists a shared child once
            if child is not None and child in replacements:
                parent._modules[name] = replacements[child]
    return replacements.get(model, model)


def succeed(
    old: Any, kind: Any, *shape: Any, original: type[nn.Module] | None = None, **settings: Any
) -> NormalNorm:
    """Build a ``kind`` of layer around the very tensors and attributes of ``old``.

    It behaves as ``original`` does, if that subclass of torch's layer is given.
    """
    new = kind(*shape, eps=old.eps, device="meta", **settings)
    if original is not None:
        attributes, new = vars(new), _subclass.blank(kind, original)
        vars(new).update(attributes)
    _inherit(old, new)
    if "running_mean" in new._buffers:
        mean = old.running_mean
        new._buffers.setdefault("running_lambda", None if mean is None else torch.ones_like(mean))
        new._widen_statistics()
    return new


def restore(old: NormalNorm, kind: type[nn.Module]) -> nn.Module:
    """Build torch's ``kind`` of layer around the tensors and attributes of one of ours."""
    new = object.__new__(kind)
    nn.Module.__init__(new)
    _inherit(old, new)
    for name in (*_checks.OPTIONS, "_mode_when_thawed"):
        vars(new).pop(name, None)
    new._buffers.pop("running_lambda", None)
    for name in STATISTICS:  # Torch wants them in the weight's dtype.
        if (buffer := new._buffers.get(name)) is not None and old.weight is not None:
            new._buffers[name] = buffer.to(old.weight.dtype)
    return new


def listing(layers: Iterable[tuple[str, nn.Module]]) -> str:
    """Name layers class by class, in few enough words for a message."""
    names = defaultdict(list)
    for name, layer in layers:
        names[type(layer).__name__].append(name or "the model itself")
    more = {kind: f" and {len(n) - 2} more" if len(n) > 2 else "" for kind, n in names.items()}
    return "; ".join(f"{kind} ({', '.join(n[:2])}{more[kind]})" for kind, n in names.items())


def _inherit(old: nn.Module, new: nn.Module) -> None:
    vars(new).update({k: v for k, v in vars(old).items() if k not in _MODULE_INTERNALS})
    for name in ("_parameters", "_buffers", "_modules", "_non_persistent_buffers_set"):
        vars(new)[name] = vars(old)[name].copy()
    new.training, new._is_full_backward_hook = old.training, old._is_full_backward_hook


def _hand_over_hooks(old: nn.Module, new: nn.Module) -> None:
    """Give ``new`` the same dictionaries, so that the handles that were given out still work."""
    for name in _HOOKS:
        hooks = vars(old).get(name, {})
        if all(hook is _insist_on_being_called for hook in hooks.values()):
            continue
        for key, hook in list(hooks.items()):
            if hook is _insist_on_being_called:
                del hooks[key]
            else:
                hooks[key] = _redirect(hook, old, new)
        hooks.update(vars(new)[name])
        vars(new)[name] = hooks


def _redirect(hook: Any, old: nn.Module, new: nn.Module) -> Any:
    """Point a hook that refers to the old layer at the new one."""
    if isinstance(hook, _WrappedHook):
        hook.hook = _redirect(hook.hook, old, new)
        if hook.with_module and hook.module() is old:
            hook.module = weakref.ref(new)
    elif isinstance(hook, MethodType) and hook.__self__ is old:
        return MethodType(hook.__func__, new)
    return hook


_MODULE_INTERNALS = {*vars(nn.Module()), "_compiled_call_impl"}
_HOOKS = [name for name in _MODULE_INTERNALS if "_hooks" in name]
