"""The counterparts of torch's BatchNorm layers."""

import math
from typing import Unpack

import torch
from torch import Tensor, nn
from torch.types import Device

from ._backends.running_statistics import Running
from ._backends.settings import Pooling
from ._base import AffineOverride, check_pool_size
from ._options import Options, count
from ._running_buffers import RunningNormalNorm
from ._torch_private import BatchNormBase

CHANNELS = Pooling("batch")


class BatchNormalNorm(RunningNormalNorm, BatchNormBase):
    """The base of the layers that normalize each channel over the whole batch."""

    _function = "batch_norm"

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: Device = None,
        dtype: torch.dtype | None = None,
        *,
        bias: bool = True,
        **options: Unpack[Options],
    ) -> None:
        channels = count("num_features", num_features)
        super().__init__(channels, eps, momentum, affine, track_running_stats, device, dtype)
        self.bias = self.bias if bias else None  # Torch 2.10 has no such argument.
        self._set_up(options, device)

    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        self._check_channels(input)
        fixed = None if self.training else self._running()
        if fixed is not None:
            return self._normalize(input, CHANNELS, fixed)
        return self._normalize_batch(input, self._to_update(self._buffers["num_batches_tracked"]))

    def _normalize_batch(
        self, input: Tensor, running: Running | None, override: AffineOverride | None = None
    ) -> Tensor:
        check_pool_size(values_per_channel(input), input.shape)
        return self._normalize(input, CHANNELS, None, running, override)


class BatchNormalNorm1d(BatchNormalNorm, nn.BatchNorm1d):
    """Normality normalization in place of :class:`torch.nn.BatchNorm1d`: (N, C) or (N, C, L).

    See :class:`BatchNormalNorm2d`.

    Example:
        >>> layer = BatchNormalNorm1d(1, noise_factor=0)
        >>> layer(torch.tensor([[0.0], [1], [1], [2], [4], [15]])).detach().flatten()
        tensor([-1.4971, -0.9377, -0.9377, -0.5084,  0.0313,  0.6494])
        >>> layer.running_lambda
        tensor([0.7886])
    """


class BatchNormalNorm2d(BatchNormalNorm, nn.BatchNorm2d):
    r"""Normality normalization in place of :class:`torch.nn.BatchNorm2d`, for (N, C, H, W).

    In training, each channel is standardized over the batch, passed through the power transform
    with its own :math:`\hat\lambda`, given noise, then scaled and shifted. In evaluation the
    buffers ``running_mean``, ``running_var`` and ``running_lambda`` take the place of the batch's
    statistics, and there is no noise. The buffer ``largest_pool`` gives the default
    ``stretch_limit``.

    The arguments are torch's, then the options of :class:`NormalNorm`. A checkpoint of torch's
    layer loads, with ``running_lambda`` at 1, and so does one of the paper's authors' layer. Unlike
    torch's layer, this one accepts ``eps=0``, leaves a channel's running statistics alone when that
    channel holds a NaN or an infinity, and keeps them in float32 when the layer has 16 bits.

    Example:
        >>> layer = BatchNormalNorm2d(16)
        >>> layer(torch.rand(8, 16, 4, 4)).shape
        torch.Size([8, 16, 4, 4])
    """


class BatchNormalNorm3d(BatchNormalNorm, nn.BatchNorm3d):
    """Normality normalization in place of :class:`torch.nn.BatchNorm3d`, for (N, C, D, H, W).

    See :class:`BatchNormalNorm2d`.
    """


def values_per_channel(input: Tensor) -> int:
    """Return how many values each channel has in the whole batch."""
    return input.size(0) * math.prod(input.shape[2:])


class FrozenBatchNormalNorm(RunningNormalNorm):
    """Our counterpart of timm's frozen layers, which may have a dropout and an activation."""

    def forward(self, input: Tensor) -> Tensor:
        output = self._normalize(input, CHANNELS, self._running())
        return self.act(self.drop(output)) if hasattr(self, "act") else output  # type: ignore[operator]
