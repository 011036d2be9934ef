"""The counterparts of torch's InstanceNorm layers."""

import math
import warnings
from typing import Unpack

import torch
from torch import Tensor, nn
from torch.types import Device

from ._backends.running_statistics import Running
from ._backends.settings import Pooling
from ._base import AffineOverride, was_loaded
from ._options import Options, count
from ._running_buffers import RunningNormalNorm
from ._torch_private import InstanceNormBase


class InstanceNormalNorm(RunningNormalNorm, InstanceNormBase):
    """The base of the layers that normalize each channel of each sample on its own."""

    _function = "instance_norm"

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        device: Device = None,
        dtype: torch.dtype | None = None,
        *,
        bias: bool = True,
        **options: Unpack[Options],
    ) -> None:
        channels = count("num_features", num_features)
        super().__init__(channels, eps, 0.1, affine, track_running_stats, device, dtype)
        self.momentum = momentum  # Torch's annotation does not allow None, though its code does.
        self.bias = self.bias if bias else None  # Torch 2.10 has no such argument.
        self._set_up(options, device)

    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        batched = input.dim() != self._get_no_batch_dim()
        channel_dim = 1 if batched else 0
        if input.size(channel_dim) != self.num_features:
            message = (
                f"expected input's size at dim={channel_dim} to match num_features "
                f"({self.num_features}), but got: {input.size(channel_dim)}."
            )
            if self.affine:
                raise ValueError(message)
            warnings.warn(message, stacklevel=2)
        # torch's instance layers give a contiguous output, whatever the input's format.
        input = input.contiguous()
        return self._forward(input) if batched else self._forward(input[None])[0]

    def _forward(self, input: Tensor) -> Tensor:
        self._check_channels(input)
        if not self.training and self._evaluates_with_running_statistics():
            return self._normalize(input, Pooling("batch"), self._running())
        # As in torch, batches are not counted, and momentum=None holds the statistics still.
        return self._normalize_instances(input, self._to_update(counter=None))

    def _normalize_instances(
        self, input: Tensor, running: Running | None, override: AffineOverride | None = None
    ) -> Tensor:
        if math.prod(input.shape[2:]) == 1:
            raise ValueError(
                f"Expected more than 1 spatial element when training, got input size {input.shape}"
            )
        return self._normalize(input, Pooling("group", input.size(1)), None, running, override)

    def _evaluates_with_running_statistics(self) -> bool:
        return self.track_running_stats and self._running() is not None

    def _finish_loading_by_transformers(self) -> None:
        if not any(map(was_loaded, (*self.parameters(), *self.buffers()))):
            self.reset_parameters()  # transformers initializes the other kinds of layer itself.
        super()._finish_loading_by_transformers()


class InstanceNormalNorm1d(InstanceNormalNorm, nn.InstanceNorm1d):
    """Normality normalization in place of :class:`torch.nn.InstanceNorm1d`: (N, C, L) or (C, L).

    See :class:`InstanceNormalNorm2d`.
    """


class InstanceNormalNorm2d(InstanceNormalNorm, nn.InstanceNorm2d):
    r"""Normality normalization in place of :class:`torch.nn.InstanceNorm2d`.

    The input is (N, C, H, W) or (C, H, W). Each channel of each sample gets its own
    :math:`\hat\lambda`, in evaluation too, unless ``track_running_stats`` is set. The arguments
    are torch's, then the options of :class:`NormalNorm`.

    Example:
        >>> InstanceNormalNorm2d(3)(torch.rand(2, 3, 8, 8)).shape
        torch.Size([2, 3, 8, 8])
    """


class InstanceNormalNorm3d(InstanceNormalNorm, nn.InstanceNorm3d):
    """Normality normalization in place of :class:`torch.nn.InstanceNorm3d`.

    The input is (N, C, D, H, W) or (C, D, H, W). See :class:`InstanceNormalNorm2d`.
    """
