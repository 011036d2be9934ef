"""The forward kernel, which runs Algorithm 1 with one pass over the data for each set of sums.

A block's buffer holds in turn the shifted input, s·ℓ and ψ. So where a panel is cached, memory is
crossed once and each logarithm and exponential is taken once. :mod:`.layout` defines pools, tiles,
blocks, panels and sweeps, and :mod:`.stages` the symbols.
"""

import math
from typing import Any

from ...functional._newton import CURVATURE_FLOOR
from . import job as stat
from . import stages, tiles
from .job import Job
from .layout import LANES
from .noise import draw_block
from .scratch import Scratch, at, fill
from .stages import LARGEST, gather, pad, psi, saturate, scatter, take_logs
from .sums import accumulate, pool_mean, pool_sum
from .tiles import SCALE, Block, Section, Tile, get, prefetch_at, put, spills, tile_at
from .vectors import simd
from .vectors.formats import item_size, read
from .vectors.memory import load, load_one, load_pair, store
from .vectors.simd import (
    at_least,
    doubled,
    for_each_flag,
    inlined,
    magnitude,
    never_inline,
    splat,
    where,
)

#: The sweeps. With α = 0 there is no Newton step and ψ's mean is 0, and with no noise neither that
#: mean nor the deviation from it is needed.
_NOTHING, _MOMENTS, _NEWTON, _MEAN, _DEVIATION, _OUTPUT = range(6)

#: In a state: h = (u − SHIFT − OFFSET)·SCALE, and CENTRE is the mean of ψ.
_SHIFT, _OFFSET, _CENTRE = range(tiles.PER_KERNEL, tiles.PER_KERNEL + 3)


@inlined
def forward(job: Job, scratch: Scratch, worker: int) -> None:
    """Compute one thread's share of the output and of the pools' statistics."""
    layout = job.layout
    tiles.expand_channels(job, job.weight, 1.0, scratch.weights)
    tiles.expand_channels(job, job.bias, 0.0, scratch.biases)
    # A standardized pool of n values has |h| < √n. With λ this near 1, |ηℓ| stays under 44.
    safe_range = 44 / math.log1p(math.sqrt(tiles.pool_size(job))) - 1
    first, end = tiles.worker_range(job, worker, layout.samples * layout.tiles)
    while first < end:
        count = min(layout.panel, end - first)
        for i in range(count):
            _start_tile(job, tiles.open_tile(job, scratch, first + i, i))
        sweep, done, may_repeat = _MOMENTS, _NOTHING, True
        while sweep <= _OUTPUT:
            for number in range(layout.blocks):
                part = tiles.locate_section(job, number)
                for i in range(count):
                    _process_block(job, scratch, tile_at(scratch, i), part, sweep, done)
            repeat = False
            for i in range(count):
                repeat |= _finish_sweep(job, tile_at(scratch, i), sweep, safe_range, may_repeat)
            may_repeat = False
            if not repeat:
                done = sweep if layout.cached or (spills(job) and sweep >= _MEAN) else _NOTHING
                sweep = _next_sweep(job, sweep)
        first += count


@inlined
def draw(job: Job, scratch: Scratch, worker: int) -> None:
    """Write the standard normal draws that :func:`forward` makes from the same seed."""
    first, end = tiles.worker_range(job, worker, job.layout.samples * job.layout.tiles)
    for position in range(first, end):
        tile = tiles.open_tile(job, scratch, position, 0)
        for number in range(job.layout.blocks):
            here = tiles.locate_block(scratch, tile, tiles.locate_section(job, number))
            scatter(job.format, here, draw_block(job, scratch, tile, here, 0, 0), job.output)


@inlined
def _next_sweep(job: Job, sweep: int) -> int:
    if sweep == _MOMENTS and job.alpha == 0:
        return _DEVIATION if job.noisy else _OUTPUT
    return _OUTPUT if sweep == _NEWTON and not job.noisy else sweep + 1


@inlined
def _start_tile(job: Job, tile: Tile) -> None:
    """Reset a tile's state, and guess its mean from the first vectors of a few rows."""
    layout = job.layout
    fill(tile.state, _CENTRE + 1, 0.0)
    put(tile.state, stat.LAM, splat(1.0))
    count, step = (layout.rows, 1) if layout.rows < 8 else (8, (layout.rows - 1) // 7)
    total, part = splat(0.0), 1.0 / (count * layout.copies * min(layout.length, LANES))
    for i in range(count):
        offset = tile.offset + i * step * layout.row_stride * item_size(job.format)
        total += read(job.format, job.input + offset, tile.width) * part
    put(tile.state, _SHIFT, pool_sum(job, tile, total))


@inlined
def _process_block(
    job: Job, scratch: Scratch, tile: Tile, part: Section, sweep: int, done: int
) -> None:
    """Do one sweep's work on a block. Its buffer still holds the result of the sweep ``done``."""
    here, state = tiles.locate_block(scratch, tile, part), tile.state
    values, limited = here.cached, job.stretch_limit < math.inf
    hs = here.cached + scratch.cached_size if limited else scratch.hs
    input = job.input + tile.offset + part.ahead
    output = job.output + tile.offset + part.ahead if sweep == _OUTPUT or spills(job) else 0
    if done == _NOTHING:
        gather(job.format, here, job.input, get(state, _SHIFT), values)
    elif job.layout.cached:
        input = job.input + here.offset + job.layout.panel_stride * item_size(job.format)
        output = job.output + here.offset
    else:
        gather(job.format, here, job.output, splat(0.0), values)
    if sweep == _MOMENTS:
        pad(job, here, values, splat(0.0))
        _moments(here, values, 0 if job.layout.cached else input)
        return
    if done < _NEWTON:
        offset = get(state, _OFFSET)
        pad(job, here, values, offset)
        if job.alpha == 0:
            stages.standardize(here, values, offset, 0 if sweep == _OUTPUT or done else input)
        else:
            take_logs(False, here, values, offset, get(state, SCALE), hs, values, input)
    if sweep == _NEWTON:
        _newton_sums(here, hs, values)
        return
    if done < _MEAN and job.alpha != 0:
        total = _apply_psi(load_one(state, stat.GUARDED * LANES) > 0, here, values, output)
        if limited:
            total = stages.limit_stretch(job, scratch, here, hs, at(state, stat.LAM), 0, values)
        if sweep == _MEAN:
            accumulate(here, 0, total)
            if spills(job):
                scatter(job.format, here, values, job.output)
    if sweep == _DEVIATION:
        pad(job, here, values, get(state, _CENTRE))
        _deviations(here, values, output if spills(job) else 0)
    elif sweep == _OUTPUT:
        if job.alpha != 0:  # The other stages have fetched all but what was spilled.
            input, output = 0, output if spills(job) else 0
        draws = draw_block(job, scratch, tile, here, input, output)
        if stages.write_output(
            job.format, here, job, scratch, values, draws, get(state, stat.NOISE)
        ):
            put(state, stat.GUARDED, splat(1.0))


@inlined
def _finish_sweep(job: Job, tile: Tile, sweep: int, safe_range: float, may_repeat: bool) -> bool:
    """Turn a sweep's sums into statistics. Return whether the sweep must be made again."""
    if sweep == _OUTPUT:
        tiles.store_statistics(job, tile)
        return False
    state, first = tile.state, pool_mean(job, tile, 0)
    if sweep == _MOMENTS:
        return _set_moments(job, state, first, pool_mean(job, tile, 1), may_repeat)
    if sweep == _NEWTON:
        _set_lambda(job, tile, first, safe_range)
    elif sweep == _MEAN:
        put(state, _CENTRE, first)
    else:  # The scale of the noise is m = mean |x − x̄|.
        put(state, stat.NOISE, first * job.noise_factor)
    return False


@inlined
def _moments(here: Block, values: int, upcoming: int) -> None:
    """Accumulate a block's sums of d = u − shift and of d²."""
    total = square = doubled(splat(0.0))
    for j in range(0, here.vectors, 2):
        prefetch_at(upcoming, here, j)
        prefetch_at(upcoming, here, j + 1)
        d = load_pair(values, j * LANES)
        total += d
        square += d * d
    accumulate(here, 0, simd.add_halves(total))
    accumulate(here, 1, simd.add_halves(square))


@inlined
def _set_moments(job: Job, state: int, offset: Any, square: Any, may_repeat: bool) -> bool:
    """Set a tile's mean and variance, or ask for another sweep if the guessed mean was 2σ out."""
    shift = get(state, _SHIFT)
    mean, var = shift + offset, at_least(square - simd.at_most(offset * offset, LARGEST), 0.0)
    if may_repeat and simd.any_lane(offset * offset > 4.0 * var):
        put(state, _SHIFT, mean)
        return True
    put(state, _OFFSET, offset)
    put(state, stat.MEAN, mean)
    put(state, stat.MEAN_LOW, (shift - mean) + offset)
    put(state, stat.VAR, var)
    stages.set_scale(job, state)
    return False


@inlined
def _newton_sums(here: Block, hs: int, logs: int) -> None:
    """Accumulate the Newton step's sums: h·a, s·ℓ, a and h·b + a², with a and b of Eqs 18, 21."""
    never_inline()
    ha = jacobian = sum_a = hb = square = splat(0.0)
    for j in range(here.vectors):
        h, signed_log = load(hs, j * LANES), load(logs, j * LANES)
        t, ell = magnitude(h), magnitude(signed_log)
        a = (t * ell + ell) - t
        ha += h * a
        jacobian += signed_log
        sum_a += a
        hb += t * ((a + t) * ell - 2.0 * a)
        square += a * a
    accumulate(here, 0, ha)
    accumulate(here, 1, jacobian)
    accumulate(here, 2, sum_a)
    accumulate(here, 3, hb + square)


@inlined
def _set_lambda(job: Job, tile: Tile, ha: Any, safe_range: float) -> None:
    """Take the Newton step, and store λ with its derivatives by the means that it came from."""
    state, jacobian = tile.state, pool_mean(job, tile, 1)
    mean_a, second = pool_mean(job, tile, 2), pool_mean(job, tile, 3)
    slope, curvature = ha - jacobian, second - 2.0 * ha * ha - mean_a * mean_a
    inverse = 1.0 / at_least(curvature, CURVATURE_FLOOR)
    d_jacobian = inverse * job.alpha
    d_second = where(curvature < CURVATURE_FLOOR, splat(0.0), d_jacobian * slope * inverse)
    lam = 1.0 - d_jacobian * slope
    put(state, stat.LAM, lam)
    put(
        state, stat.GUARDED, splat(1.0 if simd.any_lane(magnitude(lam - 1.0) > safe_range) else 0.0)
    )
    put(state, stat.MEAN_A, mean_a)
    put(state, stat.D_HA, -4.0 * ha * d_second - d_jacobian)
    put(state, stat.D_JACOBIAN, d_jacobian)
    put(state, stat.D_SECOND, d_second)
    stages.set_exponents(state)


@for_each_flag
def _apply_psi(guarded: bool, here: Block, values: int, upcoming: int) -> Any:
    """Turn a block's signed logarithms into ψ, and return their sum."""
    right, left, inv_right, inv_left = stages.exponents(here.state)
    total = splat(0.0)
    for j in range(0, here.vectors, 2):
        prefetch_at(upcoming, here, j)
        prefetch_at(upcoming, here, j + 1)
        signed_log = load_pair(values, j * LANES)
        negative = simd.to_bits(signed_log) < 0
        signed_eta = where(negative, doubled(left), doubled(right))
        x = psi(
            signed_log, signed_eta, where(negative, doubled(inv_left), doubled(inv_right)), guarded
        )[0]
        if guarded:
            x = saturate(x)
        store(values, j * LANES, x)
        total += simd.add_halves(x)
    return total


@inlined
def _deviations(here: Block, xs: int, upcoming: int) -> None:
    """Accumulate a block's sum of |x − x̄|, which scales the noise."""
    centre, total = doubled(get(here.state, _CENTRE)), splat(0.0)
    for j in range(0, here.vectors, 2):
        prefetch_at(upcoming, here, j)
        prefetch_at(upcoming, here, j + 1)
        total += simd.add_halves(magnitude(load_pair(xs, j * LANES) - centre))
    accumulate(here, 0, total)
