"""One line from a model with torch's normalization layers to a model with ours."""

import re
import warnings
from collections import defaultdict
from typing import Any

from torch import nn

from . import _checks, _swap
from ._base import NormalNorm
from ._spec import Backend
from .batchnorm import BatchNormalNorm1d, BatchNormalNorm2d, BatchNormalNorm3d
from .groupnorm import GroupNormalNorm
from .instancenorm import InstanceNormalNorm1d, InstanceNormalNorm2d, InstanceNormalNorm3d
from .layernorm import LayerNormalNorm
from .synchronized import SyncBatchNormalNorm

#: For each of torch's layers: ours, and the attributes that give its positional arguments.
_COUNTERPARTS: dict[type[nn.Module], tuple[type[NormalNorm], tuple[str, ...]]] = {
    nn.BatchNorm1d: (BatchNormalNorm1d, ("num_features",)),
    nn.BatchNorm2d: (BatchNormalNorm2d, ("num_features",)),
    nn.BatchNorm3d: (BatchNormalNorm3d, ("num_features",)),
    nn.SyncBatchNorm: (SyncBatchNormalNorm, ("num_features",)),
    nn.InstanceNorm1d: (InstanceNormalNorm1d, ("num_features",)),
    nn.InstanceNorm2d: (InstanceNormalNorm2d, ("num_features",)),
    nn.InstanceNorm3d: (InstanceNormalNorm3d, ("num_features",)),
    nn.LayerNorm: (LayerNormalNorm, ("normalized_shape",)),
    nn.GroupNorm: (GroupNormalNorm, ("num_groups", "num_channels")),
}


def convert(
    model: nn.Module,
    noise_factor: float | None = None,
    *,
    alpha: float = 1.0,
    newton_steps: int = 1,
    backend: Backend = "auto",
    stretch_limit: float | None = None,
) -> nn.Module:
    """Replace a model's BatchNorm, InstanceNorm, LayerNorm and GroupNorm layers, in place.

    Each new layer holds the old one's own parameters and statistics, so device, dtype, freezing
    and ties are kept, and an optimizer that was made earlier still trains it. It keeps the mode
    and the hooks too, and a layer that is used in two places is still one layer.

    A converted layer with running statistics starts at λ = 1, so a pretrained BatchNorm model
    gives the same outputs in evaluation until it is trained. LayerNorm and GroupNorm estimate λ
    from each input, so **their outputs change at once**. To start from the pretrained function,
    convert with ``alpha=0, noise_factor=0`` and raise those attributes as training goes on.

    Args:
        model: Any module. If it is itself a normalization layer, its replacement is returned.
        noise_factor: For every new layer. None gives each its own default.
        alpha: For every new layer: see :class:`NormalNorm`.
        newton_steps: Likewise.
        backend: Likewise.
        stretch_limit: Likewise.

    Warns:
        UserWarning: Names the normalization layers that are left. Only torch's exact types are
            replaced, since a subclass may behave differently, and RMSNorm has no counterpart.

    Example:
        >>> model = convert(nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8)))
        >>> type(model[1]).__name__
        'BatchNormalNorm2d'
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, got {type(model).__name__}")
    settings: dict[str, Any] = {
        "alpha": alpha,
        "newton_steps": newton_steps,
        "backend": backend,
        "stretch_limit": stretch_limit,
    }
    if noise_factor is not None:
        settings["noise_factor"] = noise_factor
    for name, value in settings.items():
        _checks.SETTINGS[name](name, value)

    def replace(old: nn.Module) -> nn.Module | None:
        # A forward that was patched on the instance would go on calling the old layer.
        if type(old) not in _COUNTERPARTS or "forward" in vars(old):
            return None
        kind, arguments = _COUNTERPARTS[type(old)]
        return _swap.succeed(old, kind, *(getattr(old, name) for name in arguments), **settings)

    replacements = _swap.plan(model, replace)
    left = defaultdict(list)
    for name, module in model.named_modules():
        if module not in replacements and _normalizes(module):
            left[type(module).__name__].append(name or "the model itself")
    if left:
        named = "; ".join(f"{kind} ({', '.join(names)})" for kind, names in left.items())
        warnings.warn(
            f"convert replaces only torch's own BatchNorm, InstanceNorm, LayerNorm and GroupNorm. "
            f"It left these as they are: {named}",
            stacklevel=2,
        )
    return _swap.swap(model, replacements)


def _normalizes(module: nn.Module) -> bool:
    """Whether this is another kind of normalization layer, by its ancestry or else by its name."""
    if isinstance(module, NormalNorm) or type(module).__module__.startswith("torch.nn.utils"):
        return False  # The second kind, such as weight_norm, normalizes weights.
    if isinstance(module, tuple(_COUNTERPARTS)):
        return True
    is_leaf = next(module.children(), None) is None
    return is_leaf and any(
        re.search("Norm(?!al)|Normalization", c.__name__) for c in type(module).__mro__
    )
