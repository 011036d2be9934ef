"""The functions that each device's kernels must provide, and their arguments."""

from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from .running_statistics import Running

#: The table of statistics is float32, with this many rows and a column for each pool. The first
#: three rows are the mean, the biased variance and λ, and a device uses the others as it likes.
#: Beside the input and the parameters, only this table and the seed reach the backward pass.
STATISTICS = 10


class Call(NamedTuple):
    """The sizes and scalars of one call, as Python numbers, so reading them waits for no device.

    Whatever its shape, the input lies densely in memory as (samples, channels, plane), or with
    ``channels_last`` as (samples, plane, channels). A pool, the values normalized together, is a
    channel if ``groups`` is 0, and otherwise one of a sample's groups of channels. A token is a
    sample with one group and a plane of 1. ``fixed`` says that the statistics are given, in which
    case there is no noise.
    """

    samples: int
    channels: int
    plane: int
    groups: int
    channels_last: bool
    fixed: bool = False
    eps: float = 1e-5
    alpha: float = 1.0
    noise_factor: float = 0.0
    stretch_limit: Any = None  # A number, or off the CPU a 0-dim tensor that the kernel reads.


class Operands(NamedTuple):
    """The tensors that both passes use. The forward pass writes ``statistics``."""

    input: Tensor
    weight: Tensor | None
    bias: Tensor | None
    statistics: Tensor
    seed: Tensor | None


class Kernels(Protocol):
    """A module that runs Algorithm 1 on one type of device. Importing it must be cheap.

    The operator has checked every tensor and made it dense, and none is empty. The input, the
    output and their gradients share a layout and a dtype: float32, float16 or bfloat16. The weight
    and the bias have ``channels`` values and the given statistics are vectors, each in any of those
    dtypes. The seed is an int64 on the input's device, and without one there is no noise.
    """

    #: Whether ``backend="auto"`` chooses these kernels. ``"fused"`` always does.
    AUTOMATIC: bool

    def missing(self, device: torch.device) -> str | None:
        """Return the reason why these kernels cannot run on this device, or None."""

    def normalize(self, call: Call, operands: Operands, fixed: Any, output: Tensor) -> None:
        """Write the output and the statistics. ``fixed`` is None, or the mean, variance and λ."""

    def gradients(self, call: Call, operands: Operands, gradient: Tensor, results: Any) -> None:
        """Write the gradients of the input, the weight and the bias, the last two in float32."""

    def track(self, call: Call, statistics: Tensor, running: Running) -> None:
        """Update running statistics as :func:`.running_statistics.update` does, for a batch layer.

        The running statistics are dense float32 vectors and the two counts are int64, all on the
        table's device. Other updates, and those that are being traced, do not come here.
        """

    def draws(self, call: Call, seed: Tensor, output: Tensor) -> None:
        """Write, as float32, the standard normal draws that :meth:`normalize` makes."""
