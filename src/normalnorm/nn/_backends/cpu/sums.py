"""Sum the values that are normalized together, a *pool*, accurately however many they are.

In the terms of :mod:`.layout`, a loop sums a block in float32, lane by lane, and adds that to one
of a tile's five float64 accumulators, or *slots*. At the end the lanes of each pool are added in
pairs.
"""

from typing import Any

from .job import Job
from .layout import LANES
from .scratch import at
from .tiles import SUMS, Block, Tile, pool_size
from .vectors import simd
from .vectors.memory import load_doubles, store
from .vectors.simd import inlined, never_inline, splat, where


@inlined
def accumulate(here: Block, slot: int, sums: Any) -> None:
    """Add a block's sums to one of its tile's accumulators, which the first block resets."""
    slots, total = at(here.state, SUMS), simd.widen(sums)
    if here.start:
        total += load_doubles(slots, slot * LANES)
    store(slots, slot * LANES, total)


@inlined
def pool_mean(job: Job, tile: Tile, slot: int) -> Any:
    """Return in each SIMD lane the mean of its pool, from the sums in one accumulator."""
    sums = simd.to_float(load_doubles(at(tile.state, SUMS), slot * LANES))
    return pool_sum(job, tile, sums) * (1.0 / pool_size(job))


@inlined
def pool_sum(job: Job, tile: Tile, sums: Any) -> Any:
    """Add up the lanes of each pool, and return the total in every one of them."""
    if tile.width == job.layout.length:
        return splat(simd.lane_sum(sums))
    if job.layout.copies > 1:
        return _sum_copies(sums, job.layout.channels)
    return sums if job.layout.length == 1 else _sum_each(sums, tile.width, job.layout.length)


@inlined
def _sum_copies(sums: Any, channels: int) -> Any:
    never_inline()
    for channel in range(channels):
        is_copy = (simd.lane_numbers() & (channels - 1)) ^ channel < 1
        sums = where(is_copy, splat(simd.lane_sum(where(is_copy, sums, splat(0.0)))), sums)
    return sums


@inlined
def _sum_each(sums: Any, width: int, length: int) -> Any:
    never_inline()
    totals = zero = splat(0.0)
    for first in range(0, width, length):
        later, beyond = simd.lane_numbers() >= first, simd.lane_numbers() >= first + length
        total = simd.lane_sum(where(later, where(beyond, zero, sums), zero))
        totals = where(later, splat(total), totals)
    return totals
