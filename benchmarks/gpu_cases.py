"""The layers that the GPU's two benchmarks have in common: ResNet-18's and a small ViT's."""

from typing import NamedTuple

import torch
from recording import Row
from torch import Tensor, nn


class Case(NamedTuple):
    """A layer and its input, which is bfloat16, as it is after a convolution under autocast."""

    layer: str
    shape: tuple[int, ...]
    channels_last: bool = False
    alpha: float = 1.0

    def plain(self) -> nn.Module:
        """Torch's layer."""
        channels = self.shape[1]
        if self.layer == "layer":
            return nn.LayerNorm(self.shape[-1])
        if self.layer == "instance":
            return nn.InstanceNorm2d(channels, affine=True)
        return nn.GroupNorm(32, channels) if self.layer == "group" else nn.BatchNorm2d(channels)

    def input(self, device: str) -> Tensor:
        """Skewed values."""
        u = torch.rand(self.shape, device=device).square_().bfloat16()
        return u.contiguous(memory_format=torch.channels_last) if self.channels_last else u

    @property
    def computed_in(self) -> torch.dtype:
        """On a GPU, autocast gives LayerNorm and GroupNorm float32, and so it does ours."""
        return torch.float32 if self.layer in ("layer", "group") else torch.bfloat16

    def labels(self) -> Row:
        return self._asdict()


FIRST, SECOND, THIRD, FOURTH = ((128, 64 * k, 32 // k, 32 // k) for k in (1, 2, 4, 8))
CASES = [
    *(Case("batch", shape, True) for shape in (FIRST, SECOND, THIRD, FOURTH)),
    Case("batch", FIRST, True, alpha=0.0),
    Case("batch", FIRST),
    Case("batch", SECOND),
    Case("layer", (64, 197, 384)),
    Case("group", FIRST),
    Case("group", FIRST, True),
    Case("instance", FIRST),
]
