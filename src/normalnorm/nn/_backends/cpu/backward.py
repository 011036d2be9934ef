"""The backward kernel, which recomputes the forward pass from the input and its statistics.

Write g for the gradient of x = ψ(h; λ), p = g·∂ψ/∂h and q = n·∂λ/∂h, for a pool of n values. Then

    w = ∂loss/∂h = p + k·q,  with k = mean(g·∂ψ/∂λ),
    ∂loss/∂u = scale·(w − mean(w) − h·mean(h·w)).

Both means are linear in p and q, so one sweep finds h, p, q and five sums, and a second combines
them. :mod:`.layout` defines pools, tiles, blocks, sweeps and cells, and :mod:`.stages` the symbols.
"""

import math
from typing import NamedTuple

import numpy as np

from . import job as stat
from . import stages, tiles
from .job import Job
from .layout import BLOCK, LANES
from .noise import draw_block
from .scratch import BUFFER, Scratch, at, fill
from .stages import LARGEST, for_each_format, gather, pad, psi, saturate, scatter, take_logs
from .sums import accumulate, pool_mean
from .tiles import SCALE, Block, Tile, get, locate_vector, prefetch_at, put, spills, tile_at
from .vectors import simd
from .vectors.formats import write
from .vectors.memory import first_lanes, load, load_double, load_doubles, load_one, store
from .vectors.simd import for_each_flag, inlined, magnitude, never_inline, splat, where

#: The slots of the sums.
_G_DX_DLAM, _P, _HP, _Q, _HQ = range(5)

#: In a state: k, and the two means in the formula for ∂loss/∂u.
_K, _MEAN_W, _MEAN_HW = range(tiles.PER_KERNEL, tiles.PER_KERNEL + 3)


class _Pending(NamedTuple):
    """The range of parameter gradients still summed in float32, and how many terms they hold."""

    low: int
    high: int
    vectors: int


@inlined
def backward(job: Job, scratch: Scratch, worker: int) -> None:
    """Compute one thread's share of the gradients of the input, the weight and the bias.

    The last two are summed in float32, and moved into float64 totals before they lose accuracy.
    """
    layout = job.layout
    tiles.expand_channels(job, job.weight, 1.0, scratch.weights)
    tiles.expand_channels(job, job.bias, 0.0, scratch.biases)
    fill(scratch.tables, 6 * layout.cells // LANES, 0.0)
    fill(scratch.slopes, BUFFER, 1.0)  # Where ψ is the identity, these two stay as they are.
    fill(scratch.dx_dlam, BUFFER, 0.0)
    pending = _Pending(layout.cells, 0, 0)
    first, end = tiles.worker_range(job, worker, layout.samples * layout.tiles)
    while first < end:
        count = min(layout.panel, end - first)
        for i in range(count):
            _start_tile(job, tiles.open_tile(job, scratch, first + i, i))
        for sweep in range(1 if job.fixed else 2):
            if sweep == 1:
                for i in range(count):
                    _finish_sweep(job, tile_at(scratch, i))
            for number in range(layout.blocks):
                part = tiles.locate_section(job, number)
                for i in range(count):
                    tile = tile_at(scratch, i)
                    here = tiles.locate_block(scratch, tile, part)
                    if sweep == 0 or not layout.cached:
                        ahead = tile.offset + part.ahead
                        _differentiate(job, scratch, tile, here, ahead, sweep == 0)
                    if sweep == 0:
                        pending = _flush_if_due(job, scratch, pending, here)
                    if sweep == 1 or job.fixed:
                        _combine(job.format, here, job, scratch)
        first += count
    _flush(job, scratch, pending)
    sums, results = scratch.tables + 8 * layout.cells, 4 * layout.channels * worker
    _sum_by_channel(job, sums, job.grad_weight + results)
    _sum_by_channel(job, sums + 8 * layout.cells, job.grad_bias + results)


@inlined
def _is_identity(job: Job) -> bool:
    return job.alpha == 0 and not job.fixed


@inlined
def _start_tile(job: Job, tile: Tile) -> None:
    """Load the statistics that the forward pass saved for a tile's pools."""
    tiles.load_statistics(job, tile)
    stages.set_scale(job, tile.state)
    if not _is_identity(job):
        stages.set_exponents(tile.state)
    fill(at(tile.state, _K), 3, 0.0)


@inlined
def _finish_sweep(job: Job, tile: Tile) -> None:
    """Turn the first sweep's sums into k and the two means that the second subtracts."""
    state = tile.state
    mean_w, mean_hw = pool_mean(job, tile, _P), pool_mean(job, tile, _HP)
    if not _is_identity(job):
        k = pool_mean(job, tile, _G_DX_DLAM)
        mean_w, mean_hw = (
            mean_w + k * pool_mean(job, tile, _Q),
            mean_hw + k * pool_mean(job, tile, _HQ),
        )
        put(state, _K, k)
    put(state, _MEAN_W, mean_w)
    put(state, _MEAN_HW, mean_hw)


@inlined
def _differentiate(
    job: Job, scratch: Scratch, tile: Tile, here: Block, ahead: int, first_sweep: bool
) -> None:
    """Compute a block's h, p and q. The first sweep also sums them and the parameter gradients."""
    state, zero, fixed = here.state, splat(0.0), job.fixed != 0
    hs, ps, qs = (
        here.cached,
        here.cached + scratch.cached_size,
        here.cached + 2 * scratch.cached_size,
    )
    mean, mean_low = get(state, stat.MEAN), get(state, stat.MEAN_LOW)
    guarded, xs = load_one(state, stat.GUARDED * LANES) > 0, scratch.values
    input, gradient, output = job.input + ahead, job.gradient + ahead, job.output + here.offset
    if not job.layout.cached:
        output = job.output + ahead if fixed or spills(job) or not first_sweep else 0
    spilled = spills(job) and not first_sweep
    gather(job.format, here, job.input, zero if fixed else mean, hs)
    if fixed:  # An infinite u gives NaN, unlike an overflow.
        for j in range(here.vectors):
            u = load(hs, j * LANES)
            store(hs, j * LANES, u - mean + u * 0.0)
    pad(job, here, hs, mean_low)
    if _is_identity(job):
        xs = hs
        stages.standardize(here, hs, mean_low, output)
    else:
        take_logs(fixed, here, hs, mean_low, get(state, SCALE), hs, scratch.logs, input)
        if not spilled:
            _differentiate_psi(guarded, here, scratch, gradient)
        exponentials = scratch.zeros if spilled else scratch.slopes
        _differentiate_lambda(here, scratch, hs, exponentials, qs, output)
        if spilled:
            gather(job.format, here, job.output, zero, ps)
            return
        if job.stretch_limit < math.inf:
            stages.limit_stretch(job, scratch, here, hs, at(state, stat.LAM), 0, xs)
        input = gradient = 0
    draws = scratch.zeros
    if first_sweep or guarded:
        draws = draw_block(job, scratch, tile, here, input, gradient)
    gather(job.format, here, job.gradient, zero, scratch.gradients)
    if guarded:
        _stop_at_saturation(job, scratch, here, hs, xs, draws)
    if first_sweep:
        one_cell = locate_vector(here, here.vectors - 1)[1] == here.cell
        _sum_gradients(one_cell, here, scratch, job.layout.cells, hs, xs, draws, ps)
        if spills(job) and not fixed:
            scatter(job.format, here, ps, job.output)
    else:
        for j in range(here.vectors):
            g = load(scratch.gradients, j * LANES) * load(
                scratch.weights, locate_vector(here, j)[1]
            )
            store(ps, j * LANES, g * load(scratch.slopes, j * LANES))


@for_each_flag
def _differentiate_psi(guarded: bool, here: Block, scratch: Scratch, upcoming: int) -> None:
    """Compute a block's ψ, exp(ηℓ) and ∂ψ/∂λ from its signed logarithms."""
    right, left, inv_right, inv_left = stages.exponents(here.state)
    for j in range(here.vectors):
        prefetch_at(upcoming, here, j)
        signed_log = load(scratch.logs, j * LANES)
        negative = simd.to_bits(signed_log) < 0
        signed_eta, reciprocal = where(negative, left, right), where(negative, inv_left, inv_right)
        x, exponential, dx_dlam = psi(signed_log, signed_eta, reciprocal, guarded)
        store(scratch.values, j * LANES, x)
        store(scratch.slopes, j * LANES, exponential)
        store(scratch.dx_dlam, j * LANES, dx_dlam)


@inlined
def _differentiate_lambda(
    here: Block, scratch: Scratch, hs: int, exponentials: int, qs: int, upcoming: int
) -> None:
    """Write q, and accumulate the sums of q and h·q. Also turn exp(ηℓ) into ψ's slope.

    Standardizing cancels any constant in q, so it is shifted to be 0 in the padding, where h = 0.
    """
    never_inline()
    mean_a, d_ha = get(here.state, stat.MEAN_A), get(here.state, stat.D_HA)
    d_jacobian, d_second = get(here.state, stat.D_JACOBIAN), get(here.state, stat.D_SECOND)
    sum_q = sum_hq = splat(0.0)
    for j in range(here.vectors):
        prefetch_at(upcoming, here, j)
        h, signed_log = load(hs, j * LANES), load(scratch.logs, j * LANES)
        t, ell = magnitude(h), magnitude(signed_log)
        u = 1.0 + t
        jacobian_slope = 1.0 / u  # Each slope is the derivative by h of the named term.
        ha_slope = t * ell + (u * ell - t)
        half_second_slope = (ha_slope - mean_a + 0.5 * ell) * signed_log - (u * signed_log - h)
        q = d_jacobian * jacobian_slope - d_jacobian
        q = d_ha * ha_slope + (2.0 * d_second * half_second_slope + q)
        store(qs, j * LANES, q)
        store(scratch.slopes, j * LANES, load(exponentials, j * LANES) * jacobian_slope)
        sum_q += q
        sum_hq += h * q
    accumulate(here, _Q, sum_q)
    accumulate(here, _HQ, sum_hq)


@inlined
def _stop_at_saturation(
    job: Job, scratch: Scratch, here: Block, hs: int, xs: int, draws: int
) -> None:
    """Zero the gradient wherever h, ψ or the output was clamped to the finite range."""
    never_inline()
    noise, largest, zero = get(here.state, stat.NOISE), job.largest, splat(0.0)
    for j in range(here.vectors):
        cell, i = locate_vector(here, j)[1], j * LANES
        x, gs, slopes, dx_dlam = load(xs, i), scratch.gradients, scratch.slopes, scratch.dx_dlam
        y = saturate(x) + noise * load(draws, i)
        y = y * load(scratch.weights, cell) + load(scratch.biases, cell)
        slope = where(magnitude(load(hs, i)) >= LARGEST, zero, load(slopes, i))
        store(gs, i, where(magnitude(y) > largest, zero, load(gs, i)))
        store(dx_dlam, i, where(magnitude(x) > LARGEST, zero, load(dx_dlam, i)))
        store(slopes, i, where(magnitude(x) > LARGEST, zero, slope))
        store(xs, i, saturate(x))


@for_each_flag
def _sum_gradients(
    one_cell: bool, here: Block, scratch: Scratch, cells: int, hs: int, xs: int, draws: int, ps: int
) -> None:
    """Add to the parameters' gradients, write p, and accumulate the sums of g·∂ψ/∂λ, p and h·p.

    ``one_cell`` is for a block with a single weight, where each addition to it in memory would wait
    for the one before.
    """
    noise, parts = get(here.state, stat.NOISE), scratch.tables
    sum_k = sum_p = sum_hp = sum_gy = sum_g = splat(0.0)
    weight = load(scratch.weights, here.cell)
    for j in range(here.vectors):
        (_, cell, left), i = locate_vector(here, j), j * LANES
        g, y = load(scratch.gradients, i), load(xs, i) + noise * load(draws, i)
        if one_cell:
            sum_gy += g * y
            sum_g += g
        else:
            store(parts, cell, load(parts, cell) + g * first_lanes(y, left))
            store(parts, cells + cell, load(parts, cells + cell) + g)
            weight = load(scratch.weights, cell)
        g *= weight
        p = g * load(scratch.slopes, i)
        store(ps, i, p)
        sum_k += g * load(scratch.dx_dlam, i)
        sum_p += p
        sum_hp += load(hs, i) * p
    if one_cell:
        store(parts, here.cell, load(parts, here.cell) + first_lanes(sum_gy, here.left))
        store(parts, cells + here.cell, load(parts, cells + here.cell) + sum_g)
    accumulate(here, _G_DX_DLAM, sum_k)
    accumulate(here, _P, sum_p)
    accumulate(here, _HP, sum_hp)


@for_each_format
def _combine(format: int, whole: bool, here: Block, job: Job, scratch: Scratch) -> None:
    """Write a block of the input's gradient, from its h, p and q and the pool's means."""
    state, ps = here.state, here.cached + scratch.cached_size
    hs = scratch.zeros if job.fixed else here.cached
    qs = scratch.zeros if job.fixed or job.alpha == 0 else ps + scratch.cached_size
    k, mean_w, mean_hw, scale = (
        get(state, _K),
        get(state, _MEAN_W),
        get(state, _MEAN_HW),
        get(state, SCALE),
    )
    for j in range(here.vectors):
        (offset, _, left), i = locate_vector(here, j), j * LANES
        grad_h = load(ps, i) + (k * load(qs, i) - (load(hs, i) * mean_hw + mean_w))
        write(format, job.output + offset, LANES if whole else left, grad_h * scale)


@inlined
def _flush_if_due(job: Job, scratch: Scratch, pending: _Pending, here: Block) -> _Pending:
    """Count a block's additions, and flush the float32 sums before they lose accuracy."""
    low, high = (
        min(pending.low, here.cell),
        max(pending.high, locate_vector(here, here.vectors - 1)[1]),
    )
    pending = _Pending(low, high, pending.vectors + here.vectors)
    if pending.vectors * LANES < BLOCK * (high - low + LANES):
        return pending
    _flush(job, scratch, pending)
    return _Pending(job.layout.cells, 0, 0)


@inlined
def _flush(job: Job, scratch: Scratch, pending: _Pending) -> None:
    """Move the float32 partial sums, for weight and bias, into the float64 ones."""
    never_inline()
    parts, cells = scratch.tables, job.layout.cells
    sums, low = parts + 8 * cells, pending.low // LANES * LANES
    for table in (0, cells):
        for cell in range(table + low, table + pending.high + LANES, LANES):
            store(sums, cell, load_doubles(sums, cell) + simd.widen(load(parts, cell)))
            store(parts, cell, splat(0.0))


@inlined
def _sum_by_channel(job: Job, sums: int, vector: int) -> None:
    """Add up the partial gradients of each channel's weight or bias, and write them as float32."""
    never_inline()
    channels, repeat, copies = job.layout.channels, job.layout.repeat, job.layout.copies
    step = channels if copies > 1 else 1
    for channel in range(channels):
        total = 0.0
        for i in range(repeat * copies):
            total += load_double(sums, channel * repeat + i * step)
        store(vector, channel, np.float32(total))
