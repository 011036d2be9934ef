"""Finding a tile's values in memory, and moving between its lanes and its pools.

In scratch a block is dense, with each row padded to whole vectors. Whatever belongs to a pool, such
as its mean, is held in a vector of its tile's *state*: each lane has the value of the pool that the
lane is in. So one piece of arithmetic serves a pool that fills many vectors, and sixteen channels
that share one. A state begins with the rows of the table of statistics.
"""

import math
from typing import Any, NamedTuple

from .._kernels import STATISTICS
from .formats import item_size
from .job import FLOAT32, Job
from .layout import BLOCK, LANES
from .memory import load, load_integer, load_one, prefetch, store
from .scratch import BUFFER, STATE, Scratch, at
from .simd import inlined, keep_apart, splat

#: The rest of a state: the scale, four vectors of exponents, five that each kernel uses in its own
#: way, and the sums.
SCALE, EXPONENTS, OWN, SUMS = STATISTICS, STATISTICS + 1, STATISTICS + 5, STATISTICS + 10


class Tile(NamedTuple):
    """Neighbouring pools of one sample, read together."""

    number: int
    state: int
    place: int  # In its panel.
    origin: int  # Of the first value, in the input.
    cell: int  # Of the first weight, in its table.
    width: int  # Of a row, without padding.
    pool: int  # The first one's column in the table of statistics.


class Block(NamedTuple):
    """A stretch of a tile."""

    route: int  # The address that :func:`plan_route` wrote to.
    scouts: int  # And where :func:`plan_scouts` did, for this tile.
    vectors: int
    offset: int  # Of the first value in the input, in bytes.
    cell: int
    left: int  # The values from there to the end of the row.
    start: int  # The number of vectors of the tile that come before.
    state: int
    kept: int  # The address of its first buffer.


@inlined
def parks(job: Job) -> bool:
    """Whether a sweep leaves its work in the output for the next. Sixteen bits are too few."""
    return not job.layout.kept and job.format == FLOAT32 and job.alpha != 0


@inlined
def share(job: Job, worker: int, total: int) -> tuple[int, int]:
    """The first of a worker's part of ``total`` things, and the first of the next worker's."""
    return total * worker // job.workers, total * (worker + 1) // job.workers


@inlined
def locate(job: Job, scratch: Scratch, first: int, place: int) -> Tile:
    """The tile at this place in the panel that begins with tile number ``first``."""
    layout, number = job.layout, first + place
    sample = number if layout.tiles == 1 else number // layout.tiles
    pool = (number - sample * layout.tiles) * layout.across
    return Tile(
        number,
        at(scratch.states, place * STATE),
        place,
        sample * layout.rows * layout.pools * layout.length + pool * layout.pool_stride,
        pool * layout.cells_per_pool,
        min(layout.across, layout.pools - pool) * layout.length,
        sample * layout.pools + pool,
    )


@inlined
def block(job: Job, scratch: Scratch, tile: Tile, number: int) -> Block:
    """The block of a tile that has this number."""
    layout = job.layout
    band = number if layout.pieces == 1 else number // layout.pieces
    row, vector = band * layout.height, (number - band * layout.pieces) * layout.span
    column, size = vector * LANES, layout.height * layout.span
    return Block(
        scratch.route,
        scratch.scouts + 8 * tile.place * size,
        min(layout.height, layout.rows - row) * min(layout.span, layout.row_vectors - vector),
        (tile.origin + row * layout.row_stride + column) * item_size(job.format),
        tile.cell + row * layout.cells_per_row + column * layout.cells_per_column,
        tile.width - column,
        row * layout.row_vectors + vector,
        tile.state,
        at(scratch.kept, layout.kept * (tile.place * layout.blocks + number) * (size + 1)),
    )


@inlined
def following(job: Job, scratch: Scratch, tile: Tile, number: int) -> int:
    """The offset of what is worth prefetching: the tile's next block, or the next panel's first."""
    if number + 1 < job.layout.blocks:
        return block(job, scratch, tile, number + 1).offset
    return (tile.origin + job.layout.kept * job.layout.leap) * item_size(job.format)


@inlined
def plan_route(job: Job, route: int) -> None:
    """For each vector of a block, note its offset in bytes, its cell and its column."""
    layout = job.layout
    row = column = 0
    for vector in range(BUFFER):
        store(route, 3 * vector, (row * layout.row_stride + column) * item_size(job.format))
        store(route, 3 * vector + 1, row * layout.cells_per_row + column * layout.cells_per_column)
        store(route, 3 * vector + 2, column)
        column += LANES
        if column == layout.span * LANES:
            row, column = row + 1, 0


@inlined
def plan_scouts(job: Job, scouts: int) -> None:
    """For each vector of each tile's block, note the offset of what it is to prefetch.

    That is its like in the block that is wanted. But memory is much faster read in order, so
    tiles that interleave share out their wanted blocks by rows, and not by columns.
    """
    layout, width = job.layout, job.layout.across * job.layout.pool_stride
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
            store(scouts, place * size + vector, offset * item_size(job.format))
            column += LANES
            if column == layout.span * LANES:
                tile, column = tile + 1, 0
            if tile == together:
                row, tile = row + 1, 0


@inlined
def place(here: Block, vector: int) -> tuple[int, int, int]:
    """A vector's offset in the input, its cell, and the number of values left in its row."""
    return (
        here.offset + load_integer(here.route, 3 * vector),
        here.cell + load_integer(here.route, 3 * vector + 1),
        here.left - load_integer(here.route, 3 * vector + 2),
    )


@inlined
def fetch(wanted: int, here: Block, vector: int) -> None:
    """Start fetching a vector of the block that begins at the address ``wanted``, if not 0."""
    if wanted:
        prefetch(wanted + load_integer(here.scouts, vector), 0)


@inlined
def get(state: int, which: int) -> Any:
    """One vector of a tile's state."""
    return load(state, which * LANES)


@inlined
def put(state: int, which: int, value: Any) -> None:
    """Set one vector of a tile's state."""
    store(state, which * LANES, value)


@inlined
def save(job: Job, tile: Tile) -> None:
    """Copy each pool's statistics from the state into the table."""
    keep_apart()
    length, columns = job.layout.length, job.layout.samples * job.layout.pools
    column = job.statistics + 4 * tile.pool
    for lane in range(0, tile.width, length):
        for row in range(STATISTICS):
            store(column, row * columns, load_one(tile.state, row * LANES + lane))
        column += 4


@inlined
def recall(job: Job, tile: Tile) -> None:
    """The inverse of :func:`save`. Each pool fills its own lanes and spills into those after."""
    keep_apart()
    length, columns = job.layout.length, job.layout.samples * job.layout.pools
    for row in range(STATISTICS):
        column = job.statistics + 4 * (row * columns + tile.pool)
        for lane in range(0, tile.width, length):
            store(tile.state, row * LANES + lane, splat(load_one(column, 0)))
            column += 4


@inlined
def tabulate(job: Job, vector: int, default: float, table: int) -> None:
    """Make a table from a value for each channel, or from the default if ``vector`` is 0."""
    keep_apart()
    channels, repeat, cells = job.layout.channels, job.layout.repeat, job.layout.cells
    for cell in range(cells - 2 * LANES if vector else 0, cells, LANES):
        store(table, cell, splat(default))
    if vector and repeat == 1:
        for channel in range(channels):
            store(table, channel, load_one(vector, channel))
    elif vector:
        for channel in range(channels):
            for cell in range(channel * repeat, (channel + 1) * repeat, LANES):
                store(table, cell, splat(load_one(vector, channel)))
