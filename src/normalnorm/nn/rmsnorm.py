"""The counterpart of torch's RMSNorm, and of the RMSNorm classes that libraries write by hand."""

import math
from collections.abc import Sequence
from typing import Any, Unpack

import torch
from torch import Tensor, nn
from torch.types import Device

from . import functional as F
from ._backends.reference import working_dtype
from ._backends.settings import Pooling
from ._base import AffineOverride, check_dtype
from ._options import CHECKS, Options, non_negative
from .functional._transform import saturate
from .layernorm import TokenNormalNorm, checked_shape


class _Uncentred(TokenNormalNorm):
    """A mixin that runs Algorithm 1 around the values' mean, which it keeps as RMSNorm does."""

    _checks = CHECKS | {"eps": lambda name, eps: None if eps is None else non_negative(name, eps)}

    def _normalize_dense(
        self, input: Tensor, pooling: Pooling, override: AffineOverride | None
    ) -> Tensor:
        weight, _, given_eps = override or (self.weight, None, self._plain_eps)
        check_dtype(input, None)
        u, dims = input.to(working_dtype(input)), tuple(range(-pooling.size, 0))
        info = torch.finfo(u.dtype)
        eps = info.eps if given_eps is None else given_eps
        x = self._normalize(u, pooling, override=AffineOverride(None, None, eps))
        centred, mean = F.centre(u, dims)
        var = (centred.square().mean(dims, keepdim=True) + eps).clamp(min=info.tiny)
        scale = (var + mean.square()).rsqrt()
        y = torch.addcmul(mean * scale, var.sqrt() * scale, x)
        return saturate(y if weight is None else y * weight, input.dtype)


class RMSNormalNorm(_Uncentred, nn.RMSNorm):
    r"""Normality normalization in place of :class:`torch.nn.RMSNorm`.

    RMSNorm divides a pool of values, such as a token, by its root mean square :math:`r`, and leaves
    its mean in. The estimate of :math:`\lambda` needs a centred pool, so this layer writes the pool
    as :math:`u = \hat\mu + \hat\sigma h`, with :math:`h` standardized. It takes :math:`h` through
    steps 2 to 4 of Algorithm 1 to :math:`y`, and returns :math:`\gamma (\hat\mu + \hat\sigma y)/r`.
    So it changes the pool's shape around its mean, and keeps the offset that RMSNorm keeps. The
    paper has no such layer. The arguments are torch's, then the options of :class:`NormalNorm`.

    Example:
        >>> layer = RMSNormalNorm(6).eval()
        >>> layer(torch.tensor([0.0, 1, 1, 2, 4, 15])).detach()
        tensor([-0.6031, -0.1545, -0.1545,  0.1897,  0.6226,  1.1182])
    """

    _function = "rms_norm"

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: Device = None,
        dtype: torch.dtype | None = None,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(checked_shape(normalized_shape), eps, elementwise_affine, device, dtype)
        self._set_up(options, device)


class HandwrittenRMSNormalNorm(_Uncentred):
    """Our counterpart of a class that computes RMSNorm by hand, as those of Llama and T5 do.

    Such classes differ in their gain, which may be the weight plus one, and in their output's
    dtype. The class's own output for a row of ones gives both.
    """

    _original: Any

    def forward(self, *args: Tensor, **kwargs: Tensor) -> Tensor:
        (input,) = *args, *kwargs.values()
        size, eps = input.size(-1), epsilon_of(self)
        gain = self._original.forward(self, input.new_ones([1] * (input.dim() - 1) + [size]))
        override = AffineOverride(gain.flatten() * math.sqrt(1 + eps), None, eps)
        output = self._normalize_tokens(input.to(working_dtype(input)), [size], override)
        return output.to(gain.dtype)


def epsilon_of(layer: nn.Module) -> Any:
    """Return a handwritten layer's ε, or None if it has none under the usual names."""
    names = "eps", "variance_epsilon", "epsilon"
    return next((value for name in names if (value := getattr(layer, name, None))), None)
