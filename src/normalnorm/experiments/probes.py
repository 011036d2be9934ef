"""What the values look like inside a trained network's normalization layers."""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from normalnorm import newton_lambda, standardize
from normalnorm._columns import Array
from normalnorm.experiments.shapes import rounded
from normalnorm.nn import GroupNormalNorm, InstanceNormalNorm2d, LayerNormalNorm, NormalNorm
from normalnorm.normality import qq_r2
from normalnorm.training.loop import Trainer
from normalnorm.training.variants import SwappedNorm

_LAYERS = (
    NormalNorm,
    SwappedNorm,
    nn.BatchNorm1d,
    nn.BatchNorm2d,
    nn.LayerNorm,
    nn.GroupNorm,
    nn.InstanceNorm2d,
)


@dataclass(frozen=True)
class LayerProbe:
    """One layer's values in evaluation, with a column for each pool that is not constant.

    Attributes:
        name: The layer's name in the model.
        before: The standardized values :math:`h`.
        after: The values :math:`x` that the layer goes on to scale and shift. For torch's layers
            these are :math:`h` again.
    """

    name: str
    before: Array
    after: Array

    @property
    def r2_before(self) -> Array:
        """Each pool's Q–Q :math:`R^2` before the transform."""
        return qq_r2(self.before)

    @property
    def r2_after(self) -> Array:
        """Each pool's Q–Q :math:`R^2` after it."""
        return qq_r2(self.after)

    @property
    def lam(self) -> Array:
        r"""Each pool's :math:`\hat\lambda` from one full Newton step, whatever the layer takes."""
        return newton_lambda(standardize(self.before))


def probe_layers(model: nn.Module, images: Tensor) -> Iterator[LayerProbe]:
    """Run a model in evaluation, and yield a probe of each normalization layer as it was called.

    The model is left as it was. A layer with no pool of three values that differ is passed over.

    Example:
        >>> from normalnorm.nn import BatchNormalNorm1d
        >>> layer = BatchNormalNorm1d(1, track_running_stats=False)
        >>> skewed = -torch.linspace(0.001, 0.999, 500).log().view(-1, 1)
        >>> (probe,) = probe_layers(layer, skewed)
        >>> probe.r2_before.round(2), probe.r2_after.round(2)
        (array([0.82]), array([0.96]))
    """
    inner = {m.inner for m in model.modules() if isinstance(m, SwappedNorm)}
    names = {
        m: name for name, m in model.named_modules() if isinstance(m, _LAYERS) and m not in inner
    }
    modes = {module: module.training for module in model.modules()}
    calls: list[tuple[Any, Tensor]] = []
    hooks = [
        m.register_forward_pre_hook(lambda m, u: calls.append((m, u[0].clone()))) for m in names
    ]
    try:
        with torch.no_grad():
            model.eval()(images)
    finally:
        for hook in hooks:
            hook.remove()
        for module, mode in modes.items():
            module.training = mode
    for layer, u in calls:
        before, after = _around_the_transform(layer, u)
        varied = np.ptp(before, axis=0) > 0
        if len(before) >= 3 and varied.any():
            yield LayerProbe(names[layer], before[:, varied], after[:, varied])


def summarize(trainer: Trainer) -> dict[str, Any]:
    """Probe a trained network on its first 128 held-out images, for its record."""
    images = trainer.data.held_out.images[:128].to(trainer.device)
    return {
        probe.name: {
            "r2_before": rounded(probe.r2_before.mean()),
            "r2_after": rounded(probe.r2_after.mean()),
            "lambda_quartiles": rounded(np.quantile(probe.lam, [0.25, 0.5, 0.75])),
        }
        for probe in probe_layers(trainer.model, images)
    }


@torch.no_grad()
def _around_the_transform(layer: Any, u: Tensor) -> tuple[Array, Array]:
    """Ask a copy of the layer for x, and then, with its transform off, for h."""
    if isinstance(layer, SwappedNorm):
        h, x = _around_the_transform(layer.inner, u)
        if isinstance(layer.inner, NormalNorm):
            return h, x
        twin = deepcopy(layer).eval()
        return h, _pools(layer, twin.reshape(twin.inner(u).double()))
    twin = deepcopy(layer).eval()
    twin.weight = twin.bias = None
    after = _pools(layer, twin(u))
    if not isinstance(twin, NormalNorm):
        return after, after
    twin.alpha = 0.0
    if isinstance(running := getattr(twin, "running_lambda", None), Tensor):
        running.fill_(1)
    return _pools(layer, twin(u)), after


def _pools(layer: nn.Module, values: Tensor) -> Array:
    if isinstance(layer, nn.LayerNorm | LayerNormalNorm):
        rows = values.reshape(-1, int(np.prod(layer.normalized_shape)))
    elif isinstance(layer, nn.GroupNorm | GroupNormalNorm):
        rows = values.reshape(len(values) * layer.num_groups, -1)
    elif isinstance(layer, nn.InstanceNorm2d | InstanceNormalNorm2d):
        rows = values.flatten(0, 1).flatten(1)
    else:
        rows = values.transpose(0, 1).flatten(1)
    return rows.cpu().double().numpy().T
