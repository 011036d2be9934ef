"""The base class of our layers, which holds their options, saves them, and calls Algorithm 1.

A *pool* is a set of values that are normalized together, such as one channel of a batch.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.fx import Proxy
from torch.types import Device

from normalnorm import _old_pickles

from . import _options, _variants
from ._backends import dispatch
from ._backends.running_statistics import Running
from ._backends.settings import Backend, Pooling, Settings
from ._options import BUFFER
from .functional import Statistics


class AffineOverride(NamedTuple):
    """The weight, bias and ε to use for one call, in place of the layer's own."""

    weight: Tensor | None
    bias: Tensor | None
    eps: float


class NormalNorm(nn.Module):
    r"""The base of every normality normalization layer; use it to find them in a model.

    Each layer is a subclass of its ``torch.nn`` counterpart. It takes that layer's arguments, and
    then these options by keyword. They are attributes too, which :func:`configure` changes between
    steps. With ``alpha=0`` and ``noise_factor=0`` a layer computes what its counterpart does.

    A state dict holds the options in the buffer ``normalnorm_options``. Loading it restores all
    but ``backend``, ``frozen``, and a ``noise_factor`` that you have set yourself.

    Attributes:
        noise_factor: :math:`\xi`, the scale of the noise that is added in training. The default
            is the paper's: 1.0 in place of LayerNorm or RMSNorm, and 0.4 otherwise.
        alpha: The fraction of the Newton step to take (Eq 6), 1 by default. At 0 the transform is
            the identity. A layer that evaluates with its running statistics uses
            ``running_lambda`` as it was accumulated, whatever ``alpha`` is by then.
        newton_steps: The number of Newton steps. The default is the paper's one step.
        backend: ``"auto"``, the default, uses the fused kernels where they apply. ``"fused"``
            insists on them, and raises an error that gives the reason where they do not.
            ``"reference"`` always uses plain torch operations.
        stretch_limit: Where the transform stops stretching: see :func:`.functional.psi`. The
            default, ``"auto"``, applies only when a layer evaluates with its running statistics.
            It is then :math:`\sqrt{n - 1}`, the largest :math:`|h|` that its largest training pool
            of :math:`n` values could hold. A number applies in training too. None sets no limit,
            as in the paper.
        transform: ``"power"``, the default, is the paper's. ``"extended"`` fits an exponent to
            each half, with :func:`.functional.estimate_exponents`. ``"log"`` is
            :func:`.functional.signed_log`, which fits nothing. You may also give an elementwise
            function of :math:`h`. For these last two, ``alpha`` mixes the result with :math:`h`.
        noise: ``"scaled"``, the default, is the paper's. ``"unscaled"`` fixes :math:`m` at a
            Gaussian's :math:`\sqrt{2/\pi}`, and ``"dropout"`` is :math:`x(1 + \xi z)`. You may
            also give a function of ``x`` and ``noise_factor`` that returns the noisy ``x``.

    Example:
        >>> from normalnorm.nn import BatchNormalNorm1d
        >>> model = nn.Sequential(nn.Linear(4, 8), BatchNormalNorm1d(8))
        >>> [name for name, layer in model.named_modules() if isinstance(layer, NormalNorm)]
        ['1']
    """

    noise_factor: float
    alpha: float
    newton_steps: int
    backend: Backend
    stretch_limit: Any
    transform: Any
    noise: Any
    weight: Any
    bias: Any

    #: The function in ``torch.nn.functional`` that this layer stands in for.
    _function: str | None = None
    _papers_noise_factor = 0.4
    _checks = _options.CHECKS
    _mode_when_thawed: bool | None = None
    #: A copy of ``eps``. In some layers that is a property, which torch 2.10 cannot compile.
    _plain_eps: Any
    _algorithm_1 = staticmethod(dispatch.normalize)

    def _set_up(self, options: Mapping[str, Any], device: Device = None) -> None:
        """Add the options and our buffers to torch's layer, be it newly built or converted."""
        tensors = (
            t for t in (*self._parameters.values(), *self._buffers.values()) if t is not None
        )
        device = next((tensor.device for tensor in tensors), device)
        self._plain_eps = vars(self).get("eps")
        self._set_default_noise(self._papers_noise_factor)
        self._set_options(_options.DEFAULTS | _options.checked(options))
        self.register_buffer(BUFFER, _options.to_tensor(self, device))
        self._awaits_options = self._buffers[BUFFER].is_meta  # type: ignore[union-attr]

    def _set_default_noise(self, noise_factor: float) -> None:
        self.noise_factor, self._noise_is_default = noise_factor, True

    def _set_options(self, options: Mapping[str, Any]) -> None:
        for name, value in options.items():
            setattr(self, name, value)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self._checks:
            value = self._checks[name](name, value)
            self._modules.pop(name, None)  # A user's function may be a module.
        super().__setattr__(name, value)
        if name == "eps":
            self._plain_eps = value
        if name == "noise_factor":
            self._noise_is_default = False
        if name in _options.SAVED and (record := self._buffers.get(BUFFER)) is not None:
            self._buffers[BUFFER] = _options.to_tensor(self, record.device)
        if name == "_is_hf_initialized" and vars(self).get("_awaits_options"):
            self._finish_loading_by_transformers()

    @property
    def frozen(self) -> bool:
        """Whether the layer stays in evaluation, whatever ``train()`` asks. False by default.

        A frozen layer adds no noise, and uses its running statistics without moving them. Its
        weight and bias still learn, unless their ``requires_grad`` is off.
        """
        return self._mode_when_thawed is not None

    @frozen.setter
    def frozen(self, frozen: bool) -> None:
        mode = self.training if self._mode_when_thawed is None else self._mode_when_thawed
        if frozen != self.frozen:
            self._mode_when_thawed = mode if frozen else None
            self.train(mode)

    def train(self, mode: bool = True) -> Self:
        """Set the mode, or for a frozen layer the mode that it will go back to."""
        if self.frozen:
            self._mode_when_thawed, mode = mode, False
        super().train(mode)
        return self

    def extra_repr(self) -> str:
        usual = {"transform": "power", "noise": "scaled", "frozen": False}
        options = {name: _options.to_json(getattr(self, name)) for name in _options.OPTIONS}
        shown = [f"{k}={v!r}" for k, v in options.items() if k not in usual or v != usual[k]]
        return ", ".join(filter(None, [super().extra_repr(), *shown]))

    # Computing

    def _normalize(
        self,
        input: Tensor,
        pooling: Pooling,
        fixed: Statistics | None = None,
        running: Running | None = None,
        override: AffineOverride | None = None,
        joined: Any = None,
    ) -> Tensor:
        """Run Algorithm 1 or its variant. ``joined`` holds pools that span several processes."""
        weight, bias, eps = override or self._affine()
        check_dtype(input, weight)
        run = self._algorithm_1 if joined is None else joined.normalize
        arguments = input, pooling, weight, bias, fixed, self._settings(eps, fixed), running
        if self.transform == "power" and self.noise == "scaled":
            return run(*arguments)
        return _variants.normalize(self, run, joined, *arguments)

    def _affine(self) -> tuple[Tensor | None, Tensor | None, float]:
        parameters, eps = self._parameters, self._plain_eps
        if "weight" in parameters and "bias" in parameters:  # This is quicker than the attributes.
            return parameters["weight"], parameters["bias"], eps
        return self.weight, self.bias, eps

    def _settings(self, eps: float, fixed: Statistics | None) -> Settings:
        noise_factor = self.noise_factor if self.training and fixed is None else 0.0
        limit, largest_pool = self.stretch_limit, None
        if limit == "auto":
            limit, largest_pool = None, None if fixed is None else self._buffers["largest_pool"]
        return Settings(
            eps, self.alpha, noise_factor, self.newton_steps, self.backend, limit, largest_pool
        )

    def _why_not_plain(self) -> str | None:
        """Say why torch's own layer would give other outputs in evaluation, or return None."""
        return "alpha is not 0" if self.alpha != 0 else None

    def _call_impl(self, *args: Any, **kwargs: Any) -> Any:
        # torch.fx traces into every module from outside torch.nn, and would fix the mode and the
        # options in the graph. Like torch's layers, ours is one node, which runs its own hooks.
        if isinstance(input := args[0] if args else next(iter(kwargs.values()), None), Proxy):
            return self._as_one_node(input, args, kwargs)
        return super()._call_impl(*args, **kwargs)

    def _as_one_node(self, input: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        path = input.tracer.path_of_module(self) or "_itself"
        return input.tracer.create_proxy("call_module", path, args, kwargs)

    @property
    def _itself(self) -> Self:
        """The attribute by which a ``torch.fx`` graph refers to a layer that is the whole model."""
        return self

    # Saving and loading

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        # The attributes are the truth: to_empty() or a copy of buffers may have changed this one.
        # They are real even when the weights are on the meta device, as offloaded ones are.
        buffer = destination[prefix + BUFFER]
        device = "cpu" if buffer.is_meta else buffer.device
        destination[prefix + BUFFER] = _options.to_tensor(self, device)

    def _load_from_state_dict(
        self, state_dict: dict[str, Any], prefix: str, local_metadata: dict[str, Any], *args: Any
    ) -> None:
        """Restore the layer's options from a state dict, unless it has none, as torch's has not."""
        key, errors, self._awaits_options = prefix + BUFFER, args[-1], False
        record = state_dict.get(key)
        if record is not None and not record.is_meta:
            try:
                self._restore_options(record)
            except (ValueError, TypeError) as error:
                errors.append(f"Cannot load the layer {prefix[:-1]!r}: {error}.")
        own = (tensor for name, tensor in state_dict.items() if name.startswith(prefix))
        state_dict[key] = _options.to_tensor(self, getattr(next(own, None), "device", "cpu"))
        super()._load_from_state_dict(state_dict, prefix, local_metadata, *args)

    def _restore_options(self, record: Tensor) -> None:
        options = _options.from_tensor(record, self)
        noise_factor = options.pop("noise_factor")
        if self._noise_is_default:
            self._set_default_noise(noise_factor)
        self._set_options(options)

    def _finish_loading_by_transformers(self) -> None:
        """Do what ``_load_from_state_dict`` would have done, which ``from_pretrained`` skips.

        That function marks the tensors that it has loaded, leaves the others uninitialized, and
        at last marks the layer.
        """
        record: Any = self._buffers[BUFFER]
        if was_loaded(record):
            self._awaits_options = False
            self._restore_options(record)

    def __setstate__(self, state: dict[str, Any]) -> None:
        if BUFFER in state["_buffers"]:
            super().__setstate__(state | {"_plain_eps": state.get("eps")})
        else:
            super().__setstate__(state := _old_pickles.upgrade_layer(state))
            self._set_up({name: state[name] for name in _options.OPTIONS if name in state})


def was_loaded(tensor: Tensor) -> bool:
    """Whether Hugging Face's ``from_pretrained`` filled a tensor from the checkpoint."""
    return getattr(tensor, "_is_hf_initialized", False)


def check_dtype(input: Tensor, weight: Tensor | None) -> None:
    """Refuse an input and a weight whose dtypes torch's layers would refuse together."""
    if not input.is_floating_point():
        cause = "normality normalization cannot be quantized: " if input.is_quantized else ""
        raise NotImplementedError(f"{cause}expected floating-point input (got {input.dtype})")
    if weight is None or weight.dtype == input.dtype:
        return
    mixed_precision = weight.dtype == torch.float32 and input.dtype.itemsize == 2
    if not (mixed_precision or autocasts_to_float32(input)):
        raise RuntimeError(
            f"mixed dtype: the input is {input.dtype} and the weight is {weight.dtype}"
        )


def autocasts_to_float32(input: Tensor) -> bool:
    """Whether torch's LayerNorm and GroupNorm would cast this input: autocast does, off the CPU."""
    if input.is_cpu:
        return False
    kind = input.device.type
    return kind != "meta" and input.dtype != torch.float64 and torch.is_autocast_enabled(kind)


def check_pool_size(values: int, shape: Sequence[int]) -> None:
    """Refuse to estimate a channel's statistics from one value, with torch's error message."""
    if values == 1:
        raise ValueError(
            f"Expected more than 1 value per channel when training, got input size {shape}"
        )
