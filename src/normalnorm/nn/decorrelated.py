"""The batch layer with whitening in place of standardizing."""

import contextlib
from typing import Any, Unpack

import torch
from torch import Tensor, nn
from torch.types import Device

from . import functional as F
from ._backends.reference import working_dtype
from ._backends.running_statistics import Running, count_batch, track
from ._backends.settings import Pooling, Settings, is_channels_last, lay_out
from ._base import was_loaded
from ._options import Options, count
from .batchnorm import BatchNormalNorm
from .functional._transform import saturate

_LARGEST_DEFAULT_GROUP = 16
_POOL = (0, 3)  # of the input viewed as (sample, group, channel in the group, position)


class DecorrelatedBatchNormalNorm2d(BatchNormalNorm, nn.BatchNorm2d):
    r"""The decorrelated variant of the paper's Table 3, for (N, C, H, W).

    Step 1 becomes ZCA whitening within groups of adjacent channels (Huang et al. 2018):
    :math:`h = (\hat\Sigma + \epsilon I)^{-1/2} (u - \hat\mu)`. The other steps treat each channel
    as :class:`BatchNormalNorm2d` does. With ``alpha=0, noise_factor=0`` this is plain decorrelated
    batch normalization. It has no fused kernel.

    Evaluation uses ``running_mean``, ``running_lambda`` and ``running_whitening``, the running
    average of the whitening matrices. ``running_var`` is kept as torch keeps it, but not used. A
    plain BatchNorm checkpoint loads, with a diagonal whitening matrix.

    Args:
        group_size: The number of channels that are whitened together, which must divide
            ``num_features``. By default, the largest such number up to 16. The other arguments are
            those of :class:`BatchNormalNorm2d`.

    Example:
        >>> layer = DecorrelatedBatchNormalNorm2d(8, group_size=4)
        >>> layer(torch.rand(16, 8, 4, 4)).shape, layer.running_whitening.shape
        (torch.Size([16, 8, 4, 4]), torch.Size([2, 4, 4]))
    """

    running_whitening: Any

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
        group_size: int | None = None,
        bias: bool = True,
        **options: Unpack[Options],
    ) -> None:
        torchs = num_features, eps, momentum, affine, track_running_stats, device, dtype
        super().__init__(*torchs, bias=bias, **options)
        if group_size is None:
            group_size = max(
                k for k in range(1, _LARGEST_DEFAULT_GROUP + 1) if num_features % k == 0
            )
        self.group_size = count("group_size", group_size)
        if num_features % group_size != 0:
            raise ValueError(
                f"num_features ({num_features}) must be divisible by group_size ({group_size})"
            )
        identity = None if self.running_var is None else self._diagonal(self.running_var)
        self.register_buffer("running_whitening", identity)

    def _algorithm_1(
        self,
        input: Tensor,
        pooling: Pooling,
        weight: Tensor | None,
        bias: Tensor | None,
        fixed: F.Statistics | None,
        settings: Settings,
        running: Running | None = None,
    ) -> Tensor:
        if settings.backend == "fused":
            raise RuntimeError('backend="fused" cannot run this call: whitening has no kernel')
        groups = (input.size(1) // self.group_size, self.group_size)
        u = input.to(working_dtype(input)).flatten(2).unflatten(1, groups)
        with _full_precision(u):
            if fixed is None:
                h, lam = self._whiten_batch(u, settings, running)
            else:
                h, lam = self._whiten_as_in_training(u, fixed)
        y = F.add_noise(F.psi(h, lam, settings.limit()), _POOL, settings.noise_factor)
        weight, bias = (p if p is None else p.view(*groups, 1) for p in (weight, bias))
        output = saturate(F.affine(y, weight, bias), input.dtype).reshape(input.shape)
        return lay_out(output, is_channels_last(input, pooling))

    def _whiten_as_in_training(self, u: Tensor, fixed: F.Statistics) -> tuple[Tensor, Tensor]:
        """Return h and λ from the running statistics."""
        mean, _, lam = (v.to(u.dtype).view(*u.shape[1:3], 1) for v in fixed)
        # Scaled down first, huge values cannot overflow within the sum and cancel to NaN.
        scale = u.detach().abs().amax(2, keepdim=True).clamp(min=1)
        whitening = self.running_whitening.to(u.dtype, copy=True)
        return saturate(whitening @ ((u - mean) / scale) * scale), lam

    def _whiten_batch(
        self, u: Tensor, settings: Settings, running: Running | None
    ) -> tuple[Tensor, Tensor]:
        """Return h and λ from the batch's own statistics: steps 1 and 2."""
        size = u.size(0) * u.size(3)
        centred, mean = F.centre(u, _POOL)
        covariance = torch.einsum("ngip,ngjp->gij", centred, centred) / max(size, 1)
        whitening = F.whitening_matrix(covariance, settings.eps)
        h = torch.einsum("gij,ngjp->ngip", whitening, centred)
        lam = F.estimate_lambda(h, _POOL, alpha=settings.alpha, steps=settings.newton_steps)
        if running is not None and size > 0:
            var = covariance.diagonal(dim1=1, dim2=2)
            batch = F.Statistics(*(v.detach().flatten() for v in (mean, var, lam)))
            momentum = count_batch(running.counter, batch, running.momentum)
            track(running, batch, size, momentum)
            old = self.running_whitening
            new = old.to(u.dtype).lerp(whitening.detach(), momentum)
            old.copy_(torch.where(new.isfinite().all((1, 2), keepdim=True), new, old))
        return h, lam

    def reset_running_stats(self) -> None:
        """Forget every batch seen: mean 0, λ = 1 and the identity for a whitening matrix."""
        super().reset_running_stats()
        resets = self.track_running_stats and not self.frozen
        if resets and self._buffers.get("running_whitening") is not None:
            self.running_whitening.copy_(self._diagonal(self.running_var))

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, group_size={self.group_size}"

    def _diagonal(self, scales: Tensor) -> Tensor:
        return scales.reshape(-1, self.group_size).diag_embed()

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        var = state_dict.get(prefix + "running_var")
        if self.running_var is not None and var is not None and var.shape == self.running_var.shape:
            plain = self._diagonal((var + float(self.eps)).rsqrt())
            state_dict.setdefault(prefix + "running_whitening", plain)
        super()._load_from_state_dict(state_dict, prefix, *args)

    def _finish_loading_by_transformers(self) -> None:
        super()._finish_loading_by_transformers()
        if self.running_whitening is not None and not was_loaded(self.running_whitening):
            self.running_whitening = self._diagonal((self.running_var + float(self.eps)).rsqrt())

    def _why_not_plain(self) -> str:
        return "whitening mixes channels"


def _full_precision(u: Tensor) -> contextlib.AbstractContextManager[Any]:
    """Keep autocast from running the matrix products in 16 bits."""
    return contextlib.nullcontext() if u.is_meta else torch.autocast(u.device.type, enabled=False)
