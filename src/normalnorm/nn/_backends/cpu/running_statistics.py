"""The kernels for running statistics: evaluating with them, and updating them.

With the statistics given nothing is summed, so evaluation goes through memory in order, a block at
a time, and looks up each value's mean, scale and λ by channel, as it does the weight.
"""

import math

import numpy as np

from ..interface import STATISTICS
from . import job as stat
from . import stages
from .job import FLOAT32, Job
from .layout import LANES
from .scratch import Scratch
from .stages import LARGEST, for_each_format, psi, saturate, take_logs
from .tiles import (
    Block,
    expand_channels,
    locate_block,
    locate_section,
    locate_vector,
    open_tile,
    pool_size,
    prefetch_at,
    worker_range,
)
from .vectors.formats import read
from .vectors.memory import load, load_integer, load_one, load_pair, store
from .vectors.simd import any_lane, at_least, for_each_flag, inlined, magnitude, splat

#: How many bytes ahead of the arithmetic the input and the output are fetched.
_AHEAD = 4096

#: With λ this near 1 and |h| under this, |ηℓ| is under 74, and ψ needs no guards.
_SAFE_LAM, _SAFE_H = 7, 1e4


@inlined
def evaluate(job: Job, scratch: Scratch, worker: int) -> None:
    """Compute one thread's share of the output from the given mean, variance and λ."""
    layout, table, zero = job.layout, 4 * job.layout.cells, splat(0.0)
    means, scales, lams = scratch.tables, scratch.tables + table, scratch.tables + 2 * table
    for channel in range(0, layout.channels, LANES):
        var = read(FLOAT32, job.var + 4 * channel, layout.channels - channel)
        store(lams, channel, stages.scale_for(var, job.eps))
    identity = safe = True
    for channel in range(layout.channels):
        identity &= load_one(job.lam, channel) == 1
        safe &= abs(load_one(job.lam, channel) - 1) < _SAFE_LAM
    expand_channels(job, lams, 1.0, scales)
    expand_channels(job, job.lam, 1.0, lams)
    expand_channels(job, job.mean, 0.0, means)
    expand_channels(job, job.weight, 1.0, scratch.weights)
    expand_channels(job, job.bias, 0.0, scratch.biases)
    if worker == 0:
        _copy_statistics(job)
    first, end = worker_range(job, worker, layout.samples * layout.blocks)
    for position in range(first, end):
        sample = position // layout.blocks
        tile = open_tile(job, scratch, sample, 0)
        here = locate_block(scratch, tile, locate_section(job, position - sample * layout.blocks))
        hs, xs, ahead = scratch.hs, scratch.hs, here.offset + _AHEAD
        far, limited = _standardize_given(job.format, here, job, scratch, (means, scales, lams))
        guarded = far or not safe
        if guarded:
            for j in range(here.vectors):
                store(hs, j * LANES, saturate(load(hs, j * LANES)))
        if not identity:
            xs = scratch.values
            store(hs, here.vectors * LANES, zero)
            store(scratch.gradients, here.vectors * LANES, zero)
            take_logs(guarded, here, hs, zero, splat(1.0), hs, xs, job.input + ahead)
            _apply_psi(guarded, here, xs, scratch.gradients, job.output + ahead)
            if limited:
                stages.limit_stretch(job, scratch, here, hs, scratch.gradients, LANES, xs)
        stages.write_output(job.format, here, job, scratch, xs, scratch.zeros, zero)


@inlined
def _copy_statistics(job: Job) -> None:
    """Copy the given statistics into the table that the backward pass reads."""
    channels, table = job.layout.channels, job.statistics
    for i in range(STATISTICS * channels):
        store(table, i, np.float32(0))
    for channel in range(channels):
        store(table, stat.MEAN * channels + channel, load_one(job.mean, channel))
        store(table, stat.VAR * channels + channel, load_one(job.var, channel))
        store(table, stat.LAM * channels + channel, load_one(job.lam, channel))
        store(table, stat.GUARDED * channels + channel, np.float32(1))


@for_each_format
def _standardize_given(
    format: int, whole: bool, here: Block, job: Job, scratch: Scratch, tables: tuple[int, ...]
) -> tuple[bool, bool]:
    """Write each value's h and λ. Return whether any h may overflow, or pass the stretch limit.

    An infinite u gives NaN, unlike an overflow.
    """
    (means, scales, lams), peak = tables, splat(0.0)
    for j in range(here.vectors):
        offset, cell, left = locate_vector(here, j)
        u = read(format, job.input + offset, LANES if whole else left)
        h = (u - load(means, cell)) * load(scales, cell) + u * 0.0
        peak = at_least(peak, magnitude(h))
        store(scratch.hs, j * LANES, h)
        store(scratch.gradients, j * LANES, load(lams, cell))
    return any_lane(peak > _SAFE_H), any_lane(peak > splat(job.stretch_limit))


@for_each_flag
def _apply_psi(guarded: bool, here: Block, values: int, each_lam: int, upcoming: int) -> None:
    """Turn a block's signed logarithms into the Yeo–Johnson transform ψ."""
    for j in range(0, here.vectors, 2):
        prefetch_at(upcoming, here, j)
        prefetch_at(upcoming, here, j + 1)
        signed_log = load_pair(values, j * LANES)
        signed_eta = stages.signed_exponent(load_pair(each_lam, j * LANES), signed_log)
        x = psi(signed_log, signed_eta, 1.0 / signed_eta, guarded)[0]
        store(values, j * LANES, saturate(x) if guarded else x)


@inlined
def track(job: Job, scratch: Scratch, worker: int) -> None:
    """Count the batch, and move each finite channel's running statistics toward the batch's."""
    channels, size, table = job.layout.channels, pool_size(job), job.statistics
    weight = 0.0 if math.isnan(job.momentum) else job.momentum
    if job.counter:
        counts = False
        for channel in range(channels):
            counts |= math.isfinite(load_one(table, stat.VAR * channels + channel))
        store(job.counter, 0, load_integer(job.counter, 0) + counts)
        if math.isnan(job.momentum):
            weight = 1 / load_integer(job.counter, 0)
    for channel in range(channels):
        mean = load_one(table, stat.MEAN * channels + channel)
        var = load_one(table, stat.VAR * channels + channel) * (size / (size - 1))
        lam = load_one(table, stat.LAM * channels + channel)
        if math.isfinite(mean) and var <= LARGEST and math.isfinite(lam):
            _lerp(job.mean, channel, mean, weight)
            _lerp(job.var, channel, var, weight)
            _lerp(job.lam, channel, lam, weight)


@inlined
def _lerp(vector: int, channel: int, new: float, weight: float) -> None:
    store(vector, channel, np.float32((1 - weight) * load_one(vector, channel) + weight * new))
