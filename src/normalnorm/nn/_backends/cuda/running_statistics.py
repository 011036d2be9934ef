"""Update the running statistics on the GPU in one launch, where torch's operations take sixteen."""

import triton
import triton.language as tl

from .elementary import LARGEST

_TILE = tl.constexpr(1024)


@triton.jit
def track(
    statistics: tl.tensor,
    running: tl.tuple,
    counter: tl.tensor,
    momentum: tl.tensor,  # None for a cumulative average.
    largest_pool: tl.tensor,
    size: tl.tensor,
    unbiasing: tl.tensor,
    channels: tl.tensor,
) -> None:
    """Update the running statistics. One program does it all, as there is one counter."""
    tl.store(largest_pool, tl.maximum(tl.load(largest_pool), size))
    if counter is not None:
        found = tl.full((_TILE,), 0, tl.int32)
        for start in range(0, channels, _TILE):
            channel = start + tl.arange(0, _TILE)
            var = tl.load(statistics + channels + channel, channel < channels, other=0.0)
            found |= ((channel < channels) & (tl.abs(var) <= LARGEST)).to(tl.int32)
        count = tl.load(counter) + tl.max(found)
        tl.debug_barrier()  # Every thread has read the counter before one of them writes it.
        tl.store(counter, count)
    share = 1.0 / count.to(tl.float32) if momentum is None else momentum
    for start in range(0, channels, _TILE):
        channel = start + tl.arange(0, _TILE)
        usable = channel < channels
        mean = tl.load(statistics + channel, usable, other=0.0)
        var = tl.load(statistics + channels + channel, usable, other=0.0) * unbiasing
        lam = tl.load(statistics + 2 * channels + channel, usable, other=0.0)
        usable &= (tl.abs(mean) <= LARGEST) & (tl.abs(var) <= LARGEST) & (tl.abs(lam) <= LARGEST)
        _lerp(running[0] + channel, mean, share, usable)
        _lerp(running[1] + channel, var, share, usable)
        _lerp(running[2] + channel, lam, share, usable)


@triton.jit
def _lerp(address: tl.tensor, new: tl.tensor, share: tl.tensor, mask: tl.tensor) -> None:
    """Interpolate from the nearer end, so that a share of 0 or 1 gives that end exactly."""
    old = tl.load(address, mask, other=0.0)
    gap = new - old
    tl.store(address, tl.where(share < 0.5, old + share * gap, new - (1.0 - share) * gap), mask)
