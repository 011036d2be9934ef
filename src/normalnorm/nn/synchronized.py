"""The counterpart of torch's SyncBatchNorm, which normalizes over the batches of all processes."""

import warnings
from collections.abc import Sequence
from typing import Any, Unpack

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.modules.lazy import LazyModuleMixin
from torch.types import Device

from ._backends.dispatch import draw_seed
from ._backends.reference import reference, working_dtype
from ._backends.running_statistics import Running, count_batch, track
from ._backends.settings import Pooling, Settings
from ._base import AffineOverride, check_pool_size
from ._options import Options
from ._torch_private import BatchNormBase
from .batchnorm import (
    CHANNELS,
    BatchNormalNorm,
    BatchNormalNorm1d,
    BatchNormalNorm2d,
    BatchNormalNorm3d,
    values_per_channel,
)
from .conversion import class_swap
from .conversion.find_layers import listing
from .functional._reductions import pool_maxima


# DistributedDataParallel would refuse a subclass of nn.SyncBatchNorm on the CPU.
class SyncBatchNormalNorm(BatchNormalNorm, nn.BatchNorm2d):
    """Normality normalization in place of :class:`torch.nn.SyncBatchNorm`, for (N, C, ...).

    In training, a channel's statistics span every process of ``process_group``. Outputs, input
    gradients and running statistics are those of one process on the joined batch, and the
    processes' weight gradients add up to that one's. Batches may differ in size, or be empty.
    Processes draw different noise even when they share a seed. Unlike torch's layer, it runs on the
    CPU too.

    Synchronized steps use plain torch operations. In evaluation, or with one process, this is
    :class:`BatchNormalNorm2d` for input of any rank.

    Example:
        >>> from normalnorm.nn import convert
        >>> model = convert(nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8)))
        >>> type(SyncBatchNormalNorm.convert_sync_batchnorm(model)[1]).__name__
        'SyncBatchNormalNorm'
    """

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        process_group: Any | None = None,
        device: Device = None,
        dtype: torch.dtype | None = None,
        *,
        bias: bool = True,
        **options: Unpack[Options],
    ) -> None:
        torchs = num_features, eps, momentum, affine, track_running_stats, device, dtype
        super().__init__(*torchs, bias=bias, **options)
        self.process_group = process_group

    def _normalize_batch(
        self, input: Tensor, running: Running | None, override: AffineOverride | None = None
    ) -> Tensor:
        distributed = self.training and dist.is_available() and dist.is_initialized()
        if not distributed or dist.get_world_size(self.process_group) == 1:
            return super()._normalize_batch(input, running, override)
        if self.backend == "fused":
            raise RuntimeError('backend="fused" cannot run this call: no kernel synchronizes')
        joined = _JoinedChannels(input, self.process_group)
        if values_per_channel(input) <= 1:  # Otherwise the total need not be read off the device.
            check_pool_size(int(joined.size), input.shape)
        return self._normalize(input, CHANNELS, None, running, override, joined)

    @classmethod
    def convert_sync_batchnorm(
        cls, module: nn.Module, process_group: Any | None = None
    ) -> nn.Module:
        """Synchronize a model's batch layers in place, keeping all that each of them holds.

        Ours become this layer, and plain ones become torch's. Torch's method of the same name
        does the same, except that it drops whatever a plain subclass adds.

        Warns:
            UserWarning: Names the batch layers that are left, since they would lose what their
                class adds.
        """
        left = []
        for name, layer in module.named_modules():
            if isinstance(layer, BatchNormBase) and not synchronize(layer, process_group):
                left.append((name, layer))
        if left:
            warnings.warn(
                f"convert_sync_batchnorm left these unsynchronized: {listing(left)}. "
                "For a subclass of torch's layer, call convert first.",
                stacklevel=2,
            )
        return module

    def _check_input_dim(self, input: Tensor) -> None:
        if input.dim() < 2:
            raise ValueError(f"expected at least 2D input (got {input.dim()}D input)")
        if input.size(1) == 0:
            raise ValueError("SyncBatchNormalNorm number of input channels should be non-zero")


def synchronize(layer: Any, process_group: Any | None) -> bool:
    """Turn a batch layer into a synchronized one, and return whether that was possible."""
    kind = class_swap.class_of(layer)
    if issubclass(kind, nn.SyncBatchNorm | SyncBatchNormalNorm):
        return True
    if class_swap.has_own_forward(layer):
        return False
    if issubclass(kind, class_swap.ConvertedSubclass):
        class_swap.set_class(layer, class_swap.combine(SyncBatchNormalNorm, kind._original))
    elif kind in (BatchNormalNorm1d, BatchNormalNorm2d, BatchNormalNorm3d):
        class_swap.set_class(layer, SyncBatchNormalNorm)
    elif _adds_nothing(layer):
        class_swap.set_class(layer, nn.SyncBatchNorm)
    else:
        return False
    layer.process_group = process_group
    return True


class _JoinedChannels:
    """Computes each channel's means and maxima over the batches of all processes."""

    def __init__(self, input: Tensor, group: Any | None) -> None:
        self.group = group
        self.dims = (0, *range(2, input.dim()))
        own_size = torch.tensor(values_per_channel(input), device=input.device)
        self.size = _SumOverProcesses.apply(own_size, group)

    def normalize(
        self,
        input: Tensor,
        pooling: Pooling,
        weight: Tensor | None,
        bias: Tensor | None,
        fixed: None,
        settings: Settings,
        running: Running | None,
    ) -> Tensor:
        """Do what :func:`.dispatch.normalize` does, with statistics over all processes."""
        z = self.randn_like(input) if settings.noise_factor else None
        output, batch = reference(input, pooling, weight, bias, fixed, settings, z, pool=self)
        if running is not None:
            momentum = count_batch(running.counter, batch, running.momentum)
            track(running, batch, self.size, momentum)
        return output

    def randn_like(self, x: Tensor) -> Tensor:
        """Return standard normal draws that follow torch's seed, and differ between processes."""
        generator = torch.Generator(x.device).manual_seed(int(draw_seed("cpu")) + dist.get_rank())
        return torch.empty_like(x, dtype=working_dtype(x)).normal_(generator=generator)

    def means(self, *tensors: Tensor) -> Sequence[Tensor]:
        sums = torch.stack([tensor.sum(self.dims, keepdim=True) for tensor in tensors])
        return (_SumOverProcesses.apply(sums, self.group) / self.size).unbind()

    def maxima(self, *tensors: Tensor) -> Sequence[Tensor]:
        # Each process fills its own row, so the sum gathers them, gradients and all. An empty
        # batch offers 0, which is no more than the largest value of a centred pool.
        own = torch.stack(list(pool_maxima(self.dims, *tensors)))
        rows = [torch.zeros_like(own)] * dist.get_world_size(self.group)
        rows[dist.get_rank(self.group)] = own
        return _SumOverProcesses.apply(torch.stack(rows), self.group).amax(0).unbind()


class _SumOverProcesses(torch.autograd.Function):
    """A differentiable sum over processes, whose gradient is a sum over processes too."""

    @staticmethod
    def forward(ctx: Any, tensor: Tensor, group: Any | None) -> Tensor:
        ctx.group = group
        total = tensor.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(total, group=group)
        return total

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return _SumOverProcesses.apply(gradient, ctx.group), None


def _adds_nothing(layer: nn.Module) -> bool:
    """Whether torch's own class could take a layer's place with no behaviour lost."""
    bases = (base for base in type(layer).__mro__ if not base.__module__.startswith("torch.nn."))
    added = {name for base in bases for name in vars(base) if not name.startswith("__")}
    return not (
        added - {"_check_input_dim"} or layer._modules or isinstance(layer, LazyModuleMixin)
    )
