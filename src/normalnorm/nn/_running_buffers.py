"""The base class of batch and instance layers, which creates and loads their running statistics."""

from collections.abc import Callable, Mapping
from typing import Any, Self

import torch
from torch import Tensor
from torch.types import Device

from normalnorm import _old_pickles

from ._backends.running_statistics import Running
from ._base import NormalNorm, was_loaded
from .functional import Statistics

#: The buffers that we add to torch's, with the values at which they change nothing.
#: ``running_exponents`` is None unless the transform is ``"extended"``. ``largest_pool`` counts
#: the values in the largest pool of any training batch.
ADDED_BUFFERS = {"running_lambda": 1, "running_exponents": 1, "largest_pool": 0}


class RunningNormalNorm(NormalNorm):
    """A layer with one weight for each channel, and running statistics if it is asked for them.

    The buffers follow the layer's dtype as torch's do, except that a 16-bit layer keeps them in
    float32: float16 cannot hold the variance of a channel whose spread is 256, and in either type
    a small momentum's step is rounded away.
    """

    num_features: int
    momentum: float | None
    track_running_stats: bool
    running_mean: Any
    running_var: Any
    running_lambda: Any
    running_exponents: Any
    num_batches_tracked: Any
    _buffers: dict[str, Any]

    def _set_up(self, options: Mapping[str, Any], device: Device = None) -> None:
        mean, buffers = self.running_mean, self._buffers
        buffers.setdefault("running_lambda", None if mean is None else torch.ones_like(mean))
        buffers.setdefault("running_exponents", None)
        none = None if mean is None else torch.tensor(0, device=mean.device)
        buffers.setdefault("largest_pool", none)
        self._widen_statistics()
        super()._set_up(options, device)

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name == "transform":
            if value != "extended" or self.running_lambda is None:
                self.running_exponents = None
            elif self.running_exponents is None:
                self.running_exponents = self.running_lambda.new_ones(2, self.num_features)

    @property
    def eps(self) -> float:
        """The number that is added to the variance."""
        value = self._plain_eps
        return value if torch.compiler.is_compiling() else LayerEpsilon(value, self)

    @eps.setter
    def eps(self, value: float) -> None:
        self.__dict__["eps"] = value

    def reset_running_stats(self) -> None:
        """Forget every batch seen: mean 0, variance 1 and λ = 1. A frozen layer keeps them."""
        if self.track_running_stats and not self.frozen:
            super().reset_running_stats()  # type: ignore[misc]
            for name, buffer in self._added_buffers().items():
                buffer.fill_(ADDED_BUFFERS[name])

    def _added_buffers(self) -> dict[str, Tensor]:
        return {name: b for name in ADDED_BUFFERS if (b := self._buffers.get(name)) is not None}

    def _check_channels(self, input: Tensor) -> None:
        if input.size(1) == self.num_features:
            return
        if self.weight is not None or self.running_mean is not None:
            raise RuntimeError(
                f"expected {self.num_features} channels (num_features), "
                f"got input of size {input.shape}"
            )

    def _running(self) -> Statistics | None:
        """Return the running mean, variance and λ, or None if the layer keeps none."""
        buffers = self._buffers
        mean, var, lam = buffers["running_mean"], buffers["running_var"], buffers["running_lambda"]
        if mean is None or var is None or lam is None:
            return None
        if lam.shape != mean.shape:
            raise RuntimeError(
                f"running_mean has {len(mean)} channels and running_lambda has {len(lam)}. A tool "
                "that prunes channels does not know of running_lambda, so prune before convert"
            )
        return Statistics(mean, var, lam)

    def _to_update(self, counter: Tensor | None) -> Running | None:
        running = self._running() if self.training and self.track_running_stats else None
        if running is None:
            return None
        return Running(running, counter, self.momentum, self._buffers["largest_pool"])

    def _evaluates_with_running_statistics(self) -> bool:
        return self._running() is not None

    def _why_not_plain(self) -> str | None:
        fitted = {"power": "running_lambda", "extended": "running_exponents"}.get(self.transform)
        if fitted is None or not self._evaluates_with_running_statistics():
            return super()._why_not_plain()
        return f"{fitted} is not 1" if (self._buffers[fitted] != 1).any() else None

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        before = running_statistics(self)
        super()._apply(fn, *([] if recurse else [False]))  # A subclass may take fn alone.
        for name, new in running_statistics(self).items():
            if new.dtype.itemsize == 2:
                self._buffers[name] = before[name].to(new.device, torch.float32)
        return self

    def _widen_statistics(self) -> None:
        for name, statistic in running_statistics(self).items():
            if statistic.dtype.itemsize == 2:
                self._buffers[name] = statistic.float()

    def _load_from_state_dict(
        self, state_dict: dict[str, Any], prefix: str, local_metadata: dict[str, Any], *args: Any
    ) -> None:
        """Accept the checkpoints of torch's layer too, and of the paper's authors'."""
        _old_pickles.upgrade_state_dict(state_dict, prefix)
        if prefix + "running_lmbda" in state_dict:
            state_dict[prefix + "running_lambda"] = state_dict.pop(prefix + "running_lmbda")
            state_dict.pop(prefix + "running_norm", None)  # Only their noise has a use for it.
        super()._load_from_state_dict(state_dict, prefix, local_metadata, *args)

        # Only now, when the hooks have had their say in the keys, is it known what was missing.
        missing_keys = args[1]
        if prefix + "running_mean" in state_dict or prefix + "running_var" in state_dict:
            absent = [name for name in self._added_buffers() if prefix + name not in state_dict]
            self._initialize(absent)
            missing_keys[:] = [k for k in missing_keys if k not in [prefix + n for n in absent]]
        self._widen_statistics()  # assign=True takes the checkpoint's dtype.

    def _finish_loading_by_transformers(self) -> None:
        super()._finish_loading_by_transformers()
        self._initialize([name for name, b in self._added_buffers().items() if not was_loaded(b)])
        self._widen_statistics()

    def _initialize(self, names: list[str]) -> None:
        for name in names:
            old, mean = self._buffers[name], self.running_mean
            dtype = mean.dtype if old.is_floating_point() else old.dtype
            self._buffers[name] = mean.new_full(old.shape, ADDED_BUFFERS[name], dtype=dtype)


def running_statistics(layer: NormalNorm) -> dict[str, Tensor]:
    """Return the buffers in which a layer keeps its running statistics, by name."""
    names = "running_mean", "running_var", "running_whitening", *ADDED_BUFFERS
    return {name: buffer for name in names if (buffer := layer._buffers.get(name)) is not None}


class LayerEpsilon(float):
    """The value of ``layer.eps``: a float that remembers its layer.

    A tool that takes a batch layer for torch's would drop the transform, and every such tool reads
    ``eps``. One that folds the layer into a convolution adds it to the running variance, which is
    refused here. One that builds another layer passes it on, and :mod:`.conversion.library_hooks`
    sees it.
    """

    layer: RunningNormalNorm

    def __new__(cls, value: float, layer: RunningNormalNorm) -> Self:
        self = super().__new__(cls, value)
        self.layer = layer
        return self

    def __reduce__(self) -> Any:
        return float, (float(self),)

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        def plain(value: Any) -> Any:
            if isinstance(value, cls) and (reason := value.layer._why_not_plain()):
                raise RuntimeError(
                    f"This {type(value.layer).__name__} cannot be folded or quantized as a "
                    f"BatchNorm, because its {reason} and normalnorm's transform would be lost. "
                    "To compute with its eps for another purpose, use float(layer.eps)."
                )
            return float(value) if isinstance(value, cls) else value

        return func(*map(plain, args), **{key: plain(v) for key, v in (kwargs or {}).items()})
