"""Compute the addresses of the tiles and blocks that :mod:`.layout` defines, and their statistics.

In scratch a block is dense, with each row padded to whole vectors. Whatever belongs to a pool, such
as its mean, is held in a vector of its tile's *state*: each lane has the value of the pool that the
lane is in. So one piece of arithmetic serves a pool that fills many vectors, and sixteen channels
that share one. A state begins with the statistics that the forward pass returns, a *table* with a
column for each pool.
"""

import math
from typing import Any, NamedTuple

from ..interface import STATISTICS
from .job import FLOAT32, Job
from .layout import BLOCK, LANES
from .scratch import BUFFER, STATE, Scratch, at
from .vectors.formats import item_size
from .vectors.memory import load, load_integer, load_one, prefetch, store
from .vectors.simd import inlined, never_inline, splat

#: The rest of a state: the scale, four vectors of exponents, five that each kernel uses in its own
#: way, ten of sums, and one that holds the fields of the :class:`Tile`.
SCALE, EXPONENTS, PER_KERNEL, SUMS, _FIELDS = (STATISTICS + i for i in (0, 1, 5, 10, 20))


class Tile(NamedTuple):
    """The neighbouring pools of one sample that are read together, and where they lie."""

    state: int
    number: int
    offset: int  # Of the first value in the input, in bytes.
    cell: int  # Of the first weight, in its table.
    width: int  # Of a row, without padding.
    pool: int  # The first one's column in the table of statistics.
    prefetch_offsets: int  # Its part of what :func:`plan_prefetches` wrote.
    cached: int  # The address of its first block's first buffer.


class Section(NamedTuple):
    """The position of the block with a given number, relative to the start of any tile."""

    vectors: int
    offset: int
    cell: int
    column: int
    start: int
    cached: int
    ahead: int  # The offset of what to prefetch: the next block, or the next panel's first.


class Block(NamedTuple):
    """The addresses of one block: the part of a tile that a loop takes at once."""

    offsets: int  # The address that :func:`plan_offsets` wrote to.
    prefetch_offsets: int
    vectors: int
    offset: int  # Of the first value in the input, in bytes.
    cell: int
    left: int  # The values from there to the end of the row.
    start: int  # The number of vectors of the tile that come before.
    state: int
    cached: int  # The address of its first buffer.


@inlined
def spills(job: Job) -> bool:
    """Return whether sweeps keep intermediate values in the output, which must be float32."""
    return not job.layout.cached and job.format == FLOAT32 and job.alpha != 0


@inlined
def pool_size(job: Job) -> int:
    """Return the number of values that share their statistics."""
    return job.layout.rows * job.layout.length * job.layout.copies


@inlined
def worker_range(job: Job, worker: int, total: int) -> tuple[int, int]:
    """Return the start and the end of a worker's share of ``total`` items."""
    return total * worker // job.workers, total * (worker + 1) // job.workers


@inlined
def open_tile(job: Job, scratch: Scratch, number: int, place: int) -> Tile:
    """Locate the tile with this number, and store it at index ``place`` of the current panel."""
    layout, state = job.layout, at(scratch.states, place * STATE)
    sample = number if layout.tiles == 1 else number // layout.tiles
    pool, size = (number - sample * layout.tiles) * layout.tile_pools, layout.height * layout.span
    origin = sample * layout.rows * layout.pools * layout.length + pool * layout.pool_stride
    fields = at(state, _FIELDS)
    store(fields, 0, number)
    store(fields, 1, origin * item_size(job.format))
    store(fields, 2, pool * layout.cells_per_pool)
    store(fields, 3, min(layout.tile_pools, layout.pools - pool) * layout.length)
    store(fields, 4, sample * layout.pools + pool)
    store(fields, 5, scratch.prefetch_offsets + 8 * place * size)
    store(fields, 6, at(scratch.cached, layout.cached * place * layout.blocks * (size + 1)))
    return tile_at(scratch, place)


@inlined
def tile_at(scratch: Scratch, place: int) -> Tile:
    """Return the tile at index ``place`` of the current panel."""
    state = at(scratch.states, place * STATE)
    fields = at(state, _FIELDS)
    where = load_integer(fields, 0), load_integer(fields, 1), load_integer(fields, 2)
    pools = load_integer(fields, 3), load_integer(fields, 4)
    return Tile(state, *where, *pools, load_integer(fields, 5), load_integer(fields, 6))


@inlined
def locate_section(job: Job, number: int) -> Section:
    """Return the position, within any tile, of the block that has this number."""
    layout, item = job.layout, item_size(job.format)
    band = number if layout.pieces == 1 else number // layout.pieces
    row, vector = band * layout.height, (number - band * layout.pieces) * layout.span
    column = vector * LANES
    if number + 1 == layout.blocks:
        ahead = layout.cached * layout.panel_stride
    elif vector + layout.span >= layout.row_vectors:
        ahead = (row + layout.height) * layout.row_stride
    else:
        ahead = row * layout.row_stride + column + layout.span * LANES
    return Section(
        min(layout.height, layout.rows - row) * min(layout.span, layout.row_vectors - vector),
        (row * layout.row_stride + column) * item,
        row * layout.cells_per_row + column * layout.cells_per_column,
        column,
        row * layout.row_vectors + vector,
        at(0, layout.cached * number * (layout.height * layout.span + 1)),
        ahead * item,
    )


@inlined
def locate_block(scratch: Scratch, tile: Tile, part: Section) -> Block:
    """Return the addresses of the block that lies at the section ``part`` of a tile."""
    where = tile.offset + part.offset, tile.cell + part.cell, tile.width - part.column, part.start
    return Block(
        scratch.offsets,
        tile.prefetch_offsets,
        part.vectors,
        *where,
        tile.state,
        tile.cached + part.cached,
    )


@inlined
def plan_offsets(job: Job, offsets: int) -> None:
    """Write each vector's byte offset, weight index and column, relative to its block."""
    layout = job.layout
    row = column = 0
    for vector in range(BUFFER):
        store(offsets, 3 * vector, (row * layout.row_stride + column) * item_size(job.format))
        store(
            offsets, 3 * vector + 1, row * layout.cells_per_row + column * layout.cells_per_column
        )
        store(offsets, 3 * vector + 2, column)
        column += LANES
        if column == layout.span * LANES:
            row, column = row + 1, 0


@inlined
def plan_prefetches(job: Job, prefetch_offsets: int) -> None:
    """Write, for each vector of each tile's block, the offset that it is to prefetch.

    That is the matching vector of the next block. But memory is much faster read in order, so
    tiles that interleave share out their next blocks by rows, and not by columns.
    """
    layout, width = job.layout, job.layout.tile_pools * job.layout.pool_stride
    size, each = layout.height * layout.span, math.ceil(layout.samples * layout.tiles / job.workers)
    together = min(layout.panel, each) if layout.rows > 1 and layout.cells_per_column else 1
    row = tile = column = 0
    for place in range(layout.panel):
        if together == 1:
            row = 0
        for vector in range(size + (BUFFER - BLOCK) * (place == layout.panel - 1)):
            offset = row * layout.row_stride + column
            if together > 1:
                offset += (tile - place) * width
            store(prefetch_offsets, place * size + vector, offset * item_size(job.format))
            column += LANES
            if column == layout.span * LANES:
                tile, column = tile + 1, 0
            if tile == together:
                row, tile = row + 1, 0


@inlined
def locate_vector(here: Block, vector: int) -> tuple[int, int, int]:
    """Return a vector's offset in the input, its weight index, and the values left in its row."""
    return (
        here.offset + load_integer(here.offsets, 3 * vector),
        here.cell + load_integer(here.offsets, 3 * vector + 1),
        here.left - load_integer(here.offsets, 3 * vector + 2),
    )


@inlined
def prefetch_at(upcoming: int, here: Block, vector: int) -> None:
    """Prefetch a vector of the block at the address ``upcoming``, unless that is 0."""
    if upcoming:
        prefetch(upcoming + load_integer(here.prefetch_offsets, vector), 0)


@inlined
def get(state: int, which: int) -> Any:
    """Load one vector of a tile's state."""
    return load(state, which * LANES)


@inlined
def put(state: int, which: int, value: Any) -> None:
    """Store one vector of a tile's state."""
    store(state, which * LANES, value)


@inlined
def store_statistics(job: Job, tile: Tile) -> None:
    """Copy each pool's statistics from a tile's state into the tensor of statistics."""
    never_inline()
    layout, column = job.layout, job.statistics + 4 * tile.pool
    columns = layout.channels if layout.copies > 1 else layout.samples * layout.pools
    for lane in range(0, layout.channels if layout.copies > 1 else tile.width, layout.length):
        for row in range(STATISTICS):
            store(column, row * columns, load_one(tile.state, row * LANES + lane))
        column += 4


@inlined
def load_statistics(job: Job, tile: Tile) -> None:
    """Copy each pool's statistics from the tensor of statistics into a tile's state."""
    never_inline()
    layout = job.layout
    columns = layout.channels if layout.copies > 1 else layout.samples * layout.pools
    for row in range(STATISTICS):
        pool = 0
        for lane in range(0, tile.width, layout.length):
            value = load_one(job.statistics, row * columns + tile.pool + pool)
            store(tile.state, row * LANES + lane, splat(value))
            pool = pool + 1 if pool + 1 < columns else 0


@inlined
def expand_channels(job: Job, vector: int, default: float, table: int) -> None:
    """Repeat each channel's parameter to fill ``table``, or the default if ``vector`` is null."""
    never_inline()
    channels, repeat, cells = job.layout.channels, job.layout.repeat, job.layout.cells
    for cell in range(cells - 2 * LANES if vector else 0, cells, LANES):
        store(table, cell, splat(default))
    if vector and repeat == 1:
        for copy in range(job.layout.copies):
            for channel in range(channels):
                store(table, copy * channels + channel, load_one(vector, channel))
    elif vector:
        for channel in range(channels):
            for cell in range(channel * repeat, (channel + 1) * repeat, LANES):
                store(table, cell, splat(load_one(vector, channel)))
