"""The batch layer with one step of Algorithm 1 swapped for another, as the studies need."""

import math

import torch
from torch import Tensor, nn

from normalnorm.nn import BatchNormalNorm2d
from normalnorm.nn import functional as F
from normalnorm.training.recipe import Recipe

_POOL = (0, 2, 3)


class SwappedNorm(nn.Module):
    r"""A batch layer for images, with the transform and the noise that a recipe names.

    The transform ``log`` is :math:`s \log(1 + |h|)`, which fits nothing. The noise ``unscaled``
    fixes :math:`m` at a Gaussian's :math:`\sqrt{2/\pi}`. Gaussian ``dropout`` is
    :math:`x(1 + \xi z)`, which for a rate of retention :math:`p` has :math:`\xi^2 = (1-p)/p`.

    Attributes:
        inner: Standardizes, keeps the running statistics, and applies the power transform if
            that is the one.

    Example:
        >>> layer = SwappedNorm(4, Recipe(transform="log", noise="dropout"))
        >>> layer(torch.rand(8, 4, 2, 2)).shape
        torch.Size([8, 4, 2, 2])
    """

    def __init__(self, channels: int, recipe: Recipe) -> None:
        super().__init__()
        self.squashes, self.noise = recipe.transform == "log", recipe.noise
        whole = BatchNormalNorm2d(
            channels,
            affine=False,
            alpha=recipe.alpha,
            newton_steps=recipe.newton_steps,
            backend=recipe.layer_backend,
        )
        factor = recipe.noise_factor
        self.noise_factor = whole.noise_factor if factor is None else factor
        whole.noise_factor = 0.0
        self.inner = nn.BatchNorm2d(channels, affine=False) if self.squashes else whole
        self.weight = nn.Parameter(torch.ones(channels, 1, 1))
        self.bias = nn.Parameter(torch.zeros(channels, 1, 1))

    def forward(self, u: Tensor) -> Tensor:
        """Standardize, transform, add noise in training, then scale and shift."""
        x = F.signed_log(self.inner(u)) if self.squashes else self.inner(u)
        return F.affine(self._noisy(x) if self.training else x, self.weight, self.bias)

    def _noisy(self, x: Tensor) -> Tensor:
        if self.noise == "scaled":
            return F.add_noise(x, _POOL, self.noise_factor)
        scale = x if self.noise == "dropout" else math.sqrt(2 / math.pi)
        return x + self.noise_factor * scale * torch.randn_like(x)
