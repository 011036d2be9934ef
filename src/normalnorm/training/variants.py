"""The batch layer with one step of Algorithm 1 swapped for another, as the studies need."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from normalnorm.nn import BatchNormalNorm2d
from normalnorm.nn import functional as F
from normalnorm.training.recipe import Recipe

_POOL = (0, 2, 3)
_MOMENTUM = 0.1  # As for the mean and the variance.
# A floor on each half's curvature. A Gaussian pool has 0.18, and a constant one 0.
_LEAST_CURVATURE = 1e-4


def psi_extended(h: Tensor, right: Tensor, left: Tensor) -> Tensor:
    """The transform of :func:`normalnorm.psi_extended`, with the gradients of ``F.psi``."""
    return F.psi(h, torch.where(h < 0, 2 - left, right))


def estimate_exponents(h: Tensor, pool: int | tuple[int, ...]) -> tuple[Tensor, Tensor]:
    """Take one safeguarded Newton step from (1, 1) for each standardized pool.

    The result (right, left) minimizes Newton's quadratic over the square in which both exponents
    lie between 0 and 2. There the transform maps onto the whole line and grows no faster than a
    square. A full step that ends inside is taken as it is. Gradients flow through all of it.

    Example:
        >>> u = torch.tensor([0.0, 1, 1, 2, 4, 15])
        >>> h = (u - u.mean()) / u.std(correction=0)
        >>> [round(exponent.item(), 3) for exponent in estimate_exponents(h, 0)]
        [0.0, 2.0]
    """

    def halves(values: Tensor) -> Tensor:
        return torch.stack([(values * half).mean(pool, keepdim=True) for half in (right, left)])

    left = (h < 0).to(h.dtype)
    right = 1 - left
    t = (right - left) * h
    ell = t.log1p()
    a = (1 + t) * ell - t  # ∂|x|/∂η at η = 1
    c = (1 + t) * ell.square() - 2 * a  # ∂²|x|/∂η²
    pull, drift = halves(t * a), halves(a)
    slope = pull - halves(ell)
    # These forms assume var(h) = 1. What ε leaves it short takes a flat pool's step to 0.
    shortfall = (1 - h.square().mean(pool, keepdim=True)).clamp(min=0)
    own = halves(a.square() + t * c) - drift.square() - 2 * pull.square() + shortfall
    own = own.clamp(min=_LEAST_CURVATURE)
    cross = drift[0] * drift[1] - 2 * pull[0] * pull[1]

    def best(half: int, other_move: Tensor) -> Tensor:
        return (-(slope[half] + cross * other_move) / own[half]).clamp(-1, 1)

    # Clip the full step's right half, then let each half answer the other: in two dimensions
    # that reaches the square's minimizer exactly.
    determinant = (own[0] * own[1] - cross.square()).clamp(min=_LEAST_CURVATURE**2)
    first = ((cross * slope[1] - own[1] * slope[0]) / determinant).clamp(-1, 1)
    move = best(0, best(1, first))
    return 1 + move, 1 + best(1, move)


class SwappedNorm(nn.Module):
    r"""A batch layer for images, with the transform and the noise that a recipe names.

    The transform ``log`` is :math:`s \log(1 + |h|)`, which fits nothing. The transform
    ``extended`` fits an exponent to each half with :func:`estimate_exponents`, and the recipe's
    ``alpha`` scales that move. The noise ``unscaled`` fixes :math:`m` at a Gaussian's
    :math:`\sqrt{2/\pi}`. Gaussian ``dropout`` is :math:`x(1 + \xi z)`, which for a rate of
    retention :math:`p` has :math:`\xi^2 = (1-p)/p`.

    Attributes:
        inner: Standardizes, keeps the running statistics, and applies the power transform if
            that is the one.
        running_exponents: With ``extended``, the running averages of the right and the left
            exponents, in two rows. They serve whenever ``inner``'s running statistics do.

    Example:
        >>> layer = SwappedNorm(4, Recipe(transform="log", noise="dropout"))
        >>> layer(torch.rand(8, 4, 2, 2)).shape
        torch.Size([8, 4, 2, 2])
    """

    running_exponents: Tensor

    def __init__(self, channels: int, recipe: Recipe) -> None:
        super().__init__()
        self.transform, self.noise, self.alpha = recipe.transform, recipe.noise, recipe.alpha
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
        self.inner = whole if self.transform == "power" else nn.BatchNorm2d(channels, affine=False)
        if self.transform == "extended":
            self.register_buffer("running_exponents", torch.ones(2, channels))
        self.weight = nn.Parameter(torch.ones(channels, 1, 1))
        self.bias = nn.Parameter(torch.zeros(channels, 1, 1))

    @property
    def squashes(self) -> bool:
        """Whether the transform is the fixed squashing."""
        return self.transform == "log"

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "squashes" in state:  # Version 0.1 pickled this flag, and had two transforms.
            state["transform"] = "log" if state.pop("squashes") else "power"
        super().__setstate__(state)

    def forward(self, u: Tensor) -> Tensor:
        """Standardize, transform, add noise in training, then scale and shift."""
        x = self.reshape(self.inner(u))
        return F.affine(self._noisy(x) if self.training else x, self.weight, self.bias)

    def reshape(self, h: Tensor) -> Tensor:
        """Apply to ``inner``'s output whatever transform it has not applied itself."""
        if self.transform != "extended":
            return F.signed_log(h) if self.squashes else h
        h = h.to(torch.promote_types(h.dtype, torch.float32))
        if not self.training and self.inner.running_mean is not None:
            return psi_extended(h, *self.running_exponents[..., None, None].unbind())
        exponents = 1 + self.alpha * (torch.stack(estimate_exponents(h, _POOL)) - 1)
        if self.training:
            old, new = self.running_exponents, exponents.detach().flatten(1)
            moved = old + _MOMENTUM * (new - old)
            old.copy_(torch.where(moved.isfinite(), moved, old))
        return psi_extended(h, *exponents.unbind())

    def _noisy(self, x: Tensor) -> Tensor:
        if self.noise == "scaled":
            return F.add_noise(x, _POOL, self.noise_factor)
        scale = x if self.noise == "dropout" else math.sqrt(2 / math.pi)
        # The CPU draws four times as fast into contiguous memory: view channels-last as such.
        axis = 1 if x.is_contiguous() else -1
        z = torch.randn_like(x.movedim(1, axis)).movedim(axis, 1)
        return x + self.noise_factor * scale * z
