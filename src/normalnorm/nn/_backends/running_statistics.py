"""Update a layer's running statistics and its batch counter, in plain torch operations."""

from typing import NamedTuple

import torch
from torch import Tensor

from ..functional import Statistics


class Running(NamedTuple):
    """The buffers that a training call updates. With no counter or momentum, they do not move."""

    statistics: Statistics
    counter: Tensor | None
    momentum: float | None
    largest_pool: Tensor


def update(running: Running, pools: Statistics, size: int) -> None:
    """Count a batch and update the running statistics, averaging any per-sample ones first."""
    channels = len(running.statistics.mean)
    if len(pools.mean) != channels:
        pools = Statistics(*(v.reshape(-1, channels).mean(0) for v in pools))
    track(running, pools, size, count_batch(running.counter, pools, running.momentum))


def count_batch(
    counter: Tensor | None, batch: Statistics, momentum: float | None
) -> float | Tensor:
    """Count a batch, unless no channel of it is finite, and return the momentum to use for it."""
    if counter is None:
        return momentum or 0.0
    counter.add_(batch.var.isfinite().any())
    if momentum is None:
        return 1 / counter.to(batch.var.dtype)
    return momentum


def note_pool_size(largest: Tensor, size: int | Tensor) -> None:
    """Keep the size of the largest pool that training has seen."""
    # On the CPU, reading the buffer takes less time than writing it at every step.
    can_read = not torch.compiler.is_compiling() and type(largest) is Tensor and largest.is_cpu
    if not can_read or largest.item() < size:
        largest.clamp_(min=size)


def track(
    running: Running, batch: Statistics, size: int | Tensor, momentum: float | Tensor
) -> None:
    """Move the running statistics toward a batch's, each of which came from ``size`` values.

    A channel whose statistics are not finite keeps the ones that it had.
    """
    note_pool_size(running.largest_pool, size)
    unbiased = (batch.mean, batch.var * size / (size - 1), batch.lam)
    usable = torch.stack(unbiased).isfinite().all(0)
    for buffer, new in zip(running.statistics, unbiased, strict=True):
        buffer.copy_(torch.where(usable, buffer.to(new.dtype).lerp(new, momentum), buffer))
