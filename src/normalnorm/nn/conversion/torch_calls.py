"""Intercept calls of torch's normalization functions, such as ``batch_norm``.

Whatever a subclass of torch's layer adds, it nearly always makes one such call. A converted
subclass has that call computed by Algorithm 1, and ``diagnose`` measures it.
"""

import inspect
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from .._backends.running_statistics import Running
from .._backends.settings import Pooling
from .._base import AffineOverride

#: The names of each function's arguments, in order.
_ARGUMENTS: dict[Any, str] = {
    functional.batch_norm: "running_mean running_var weight bias training momentum eps",
    functional.instance_norm: "running_mean running_var weight bias use_input_stats momentum eps",
    functional.layer_norm: "normalized_shape weight bias eps",
    functional.group_norm: "num_groups weight bias eps",
    functional.rms_norm: "normalized_shape weight eps",
    torch.batch_norm: "weight bias running_mean running_var training momentum eps",
    torch.instance_norm: "weight bias running_mean running_var use_input_stats momentum eps",
    torch.layer_norm: "normalized_shape weight bias eps",
    torch.group_norm: "num_groups weight bias eps",
    torch.rms_norm: "normalized_shape weight eps",
}
_NAMES = {function.__name__ for function in _ARGUMENTS}
#: Each function's name and arguments. An exported model calls the operators in ``aten``.
_FUNCTIONS = {f: (f.__name__, ["input", *names.split()]) for f, names in _ARGUMENTS.items()}
_FUNCTIONS |= {getattr(torch.ops.aten, n).default: _FUNCTIONS[getattr(torch, n)] for n in _NAMES}


class Interceptor(TorchFunctionMode):
    """While this is active, torch's normalization functions go to :meth:`on_normalization`."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func not in _FUNCTIONS:
            return self.on_other_call(func, args, kwargs)
        name, names = _FUNCTIONS[func]
        arguments = {**dict(zip(names, args, strict=False)), **kwargs}
        output = self.on_normalization(NormalizationCall(name, arguments, func, args, kwargs))
        return func(*args, **kwargs) if output is None else output

    def on_normalization(self, call: "NormalizationCall") -> Tensor | None:
        """Return the call's output, or None to have torch compute it."""
        return None

    def on_other_call(self, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Run any other function of torch's."""
        return func(*args, **kwargs)


class NormalizationCall(NamedTuple):
    """One call of a function such as ``batch_norm``, with its ``arguments`` by name."""

    name: str
    arguments: dict[str, Any]
    func: Callable[..., Tensor]
    args: Sequence[Any]
    kwargs: dict[str, Any]

    def without_affine(self) -> Tensor:
        """Have torch compute the call with no weight and no bias."""
        affine, names = ("weight", "bias"), _FUNCTIONS[self.func][1]
        positions = [i for i, name in enumerate(names) if name in affine]
        args = [None if i in positions else value for i, value in enumerate(self.args)]
        return self.func(*args, **{k: None if k in affine else v for k, v in self.kwargs.items()})


class LayerInterceptor(Interceptor):
    """Redirects calls of torch's normalization function to one of our layers."""

    def __init__(self, layer: Any) -> None:
        super().__init__()
        self.layer, self.intercepted = layer, False
        self.wants_gradients = torch.is_grad_enabled()

    def on_normalization(self, call: NormalizationCall) -> Tensor | None:
        if call.name != self.layer._function:
            return None
        given = call.arguments
        if self.wants_gradients and not torch.is_grad_enabled() and given["input"].requires_grad:
            refuse_bypass(
                self.layer,
                "normalizes with autograd switched off, as in a reentrant checkpoint, so its "
                "gradients would be those of torch's layer",
            )
        output = _compute(self.layer, call.name, given)
        self.intercepted = self.intercepted or output is not None
        return output


def refuse_bypass(layer: Any, what_it_does: str) -> None:
    """Raise an error for a pass that misses the transform or the noise, unless both are off."""
    if layer.alpha != 0 or layer.noise_factor != 0:
        name = layer._original.__name__
        raise RuntimeError(f"{name} {what_it_does}. Leave it out with convert(skip=[{name}])")


def _compute(layer: Any, function: str, given: dict[str, Any]) -> Tensor | None:
    """Return the layer's output for a call, or None if the call has to be left to torch."""
    input = given["input"]
    eps: Any = given.get("eps", None if function == "rms_norm" else 1e-5)
    override = AffineOverride(given.get("weight"), given.get("bias"), eps and float(eps))
    shape = tuple(given["normalized_shape"] if "normalized_shape" in given else input.shape[1:2])
    for name in ("weight", "bias", "running_mean"):
        if (tensor := given.get(name)) is not None and tensor.shape != shape:
            raise RuntimeError(
                f"the input needs a {name} of shape {list(shape)}, but got {list(tensor.shape)}"
            )
    if "normalized_shape" in given:
        return layer._normalize_tokens(input, shape, override)
    if function == "group_norm":
        return layer._normalize_groups(input, given["num_groups"], override)

    mean, momentum = given.get("running_mean"), given.get("momentum", 0.1)
    if momentum is None:
        raise TypeError(f"{function}() needs a number for its momentum, not None")
    if not _keeps_statistics_as_torch_does(layer, mean, given.get("running_var")):
        return None
    own = None if mean is None else layer._running()
    by_instance = function == "instance_norm"
    input = input.contiguous() if by_instance else input
    if not given.get("use_input_stats" if by_instance else "training", by_instance):
        return (
            None if own is None else layer._normalize(input, Pooling("batch"), own, None, override)
        )
    # The subclass has counted the batch, and worked out its weight.
    running = None if own is None else Running(own, None, momentum, layer.largest_pool)
    normalize = layer._normalize_instances if by_instance else layer._normalize_batch
    return normalize(input, running, override)


def _keeps_statistics_as_torch_does(layer: Any, mean: Tensor | None, var: Tensor | None) -> bool:
    """Whether ``running_lambda`` can be updated along with this call's running statistics."""
    # A subclass that tracks them by hand would evaluate with λ = 1. One that never uses them looks
    # the same in training, and must not gain in evaluation a transform that it was trained without.
    if mean is None:
        return not (layer.track_running_stats and layer._running() is not None)
    return mean is layer.running_mean and var is layer.running_var


@cache
def names_used_by(kind: type, method: str) -> frozenset[str]:
    """Return the names that a method mentions, itself or through any code that it names.

    Reading the code has no side effect and needs no input. It cannot tell which branch will run,
    so a converted layer also checks each of its forward passes.
    """
    pending, seen, used = [inspect.getattr_static(kind, method)], set(), set()
    while pending:
        found = pending.pop()
        found = found.__func__ if isinstance(found, staticmethod | classmethod) else found
        if not isinstance(found, FunctionType) or found in seen:
            continue
        seen.add(found)
        if found.__module__ == functional.__name__:
            used.add(found.__name__)
            continue
        used |= (names := _names(found.__code__))
        scopes = [found.__globals__, *(vars(base) for base in kind.__mro__)]
        modules = [found.__globals__.get(name) for name in names]
        scopes += [vars(module) for module in modules if isinstance(module, ModuleType)]
        pending += [scope.get(name) for scope in scopes for name in names]
        for cell in found.__closure__ or ():  # such as the function that a decorator wraps
            with suppress(ValueError):  # A cell may be empty.
                pending.append(cell.cell_contents)
    return frozenset(used)


def _names(code: CodeType) -> set[str]:
    inner = (_names(constant) for constant in code.co_consts if isinstance(constant, CodeType))
    return set(code.co_names).union(*inner)
