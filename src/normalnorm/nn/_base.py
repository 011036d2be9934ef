"""What every layer shares: its settings, its weight and bias, and the call to the back end."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.types import Device

from . import _backend, _checks
from ._spec import Backend, Pooling, Settings
from ._tracking import Running
from .functional import Statistics


class NormalNorm(nn.Module):
    r"""The base of every normality normalization layer; use it to find them in a model.

    Each layer takes its ``torch.nn`` counterpart's arguments, then the five below by keyword.
    They are attributes too, which may be changed between steps. With ``alpha=0`` and
    ``noise_factor=0`` a layer is its counterpart.

    Attributes:
        noise_factor: :math:`\xi`, the scale of the noise that is added in training.
        alpha: The fraction of the Newton step to take (Eq 6). At 0 the transform is the identity.
            A layer that evaluates with its running statistics uses ``running_lambda`` as it was
            accumulated, whatever ``alpha`` is by then.
        newton_steps: The number of Newton steps. The paper takes one.
        backend: ``"auto"`` uses the fused kernels where they apply. ``"fused"`` insists on them,
            and raises an error that gives the reason where they do not. ``"reference"`` always
            uses plain torch operations.
        stretch_limit: Where the transform stops stretching: see :func:`.functional.psi`. None, as
            in the paper, sets no limit. At 3, rare inputs no longer blow up in evaluation.

    Example:
        >>> from normalnorm.nn import BatchNormalNorm1d
        >>> model = nn.Sequential(nn.Linear(4, 8), BatchNormalNorm1d(8))
        >>> for layer in model.modules():
        ...     if isinstance(layer, NormalNorm):
        ...         layer.alpha = 0.5
    """

    weight: nn.Parameter | None
    bias: nn.Parameter | None
    stretch_limit: float | None = None  # for pickles that have no such attribute

    def __init__(
        self,
        eps: float,
        noise_factor: float,
        alpha: float,
        newton_steps: int,
        backend: Backend,
        stretch_limit: float | None = None,
    ) -> None:
        super().__init__()
        self.eps = eps
        self.noise_factor = noise_factor
        self.alpha = alpha
        self.newton_steps = newton_steps
        self.backend = backend
        self.stretch_limit = stretch_limit

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _checks.SETTINGS:
            value = _checks.SETTINGS[name](name, value)
        super().__setattr__(name, value)

    def reset_parameters(self) -> None:
        """Set the weight to 1 and the bias to 0."""
        if self.weight is not None:
            nn.init.ones_(self.weight)
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def extra_repr(self) -> str:
        limit = "" if self.stretch_limit is None else f", stretch_limit={self.stretch_limit}"
        return (
            f"bias={self.bias is not None}, noise_factor={self.noise_factor}, alpha={self.alpha}, "
            f"newton_steps={self.newton_steps}, backend={self.backend!r}{limit}"
        )

    def _register_affine(
        self,
        shape: tuple[int, ...],
        affine: bool,
        bias: bool,
        device: Device,
        dtype: torch.dtype | None,
    ) -> None:
        for name, wanted, value in (("weight", affine, 1.0), ("bias", affine and bias, 0.0)):
            initial = torch.full(shape, value, device=device, dtype=dtype)
            self.register_parameter(name, nn.Parameter(initial) if wanted else None)

    def _settings(self) -> Settings:
        noise_factor = self.noise_factor if self.training else 0.0
        return Settings(
            self.eps, self.alpha, noise_factor, self.newton_steps, self.backend, self.stretch_limit
        )

    def _normalize(
        self,
        input: Tensor,
        pooling: Pooling,
        fixed: Statistics | None = None,
        running: Running | None = None,
    ) -> Tensor:
        self._check_dtype(input)
        settings = self._settings()
        return _backend.normalize(input, pooling, self.weight, self.bias, fixed, settings, running)

    def _check_dtype(self, input: Tensor) -> None:
        if not input.is_floating_point():
            raise NotImplementedError(f"expected floating-point input (got {input.dtype})")
        weight = self.weight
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
    """Refuse to estimate a channel's statistics from one value, in torch's words."""
    if values == 1:
        raise ValueError(
            f"Expected more than 1 value per channel when training, got input size {shape}"
        )
