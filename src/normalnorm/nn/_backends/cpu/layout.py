"""Describe where a layer's input lies in memory, and cut it into pieces that fit the caches.

A *pool* is the values that share their statistics, such as a channel. A *sample* holds some pools,
and a pool is some *rows* of adjacent values:

======================== ======= ===== ===== ======
(N, C, S), G groups      samples pools rows  length
======================== ======= ===== ===== ======
batch                    1       C     N     S
batch, channels last     1       C     N·S   1
group                    N       G     C/G   S
group, small planes      N       G     1     S·C/G
group, channels last     N       G     S     C/G
======================== ======= ===== ===== ======

N is the batch size, C the channels, and S the positions in a channel, such as height × width. An
instance layer has G = C, and a layer norm has G = 1 and S = 1.

A *tile* is a single pool or, if rows are short, as many neighbouring pools as fit in a vector. It
is cut into *blocks*: a few whole rows, or a piece of one. A *panel* is the tiles that go through
the algorithm together, in *sweeps*: the first block of each tile, then the second of each, and so
on. Where tiles interleave, as channels do when they are last, a sweep thus reads memory in order.
A panel that fits in the cache stays *cached* between sweeps, and is narrowed if that lets it fit.
For a larger one a sweep starts again from the input, or from what an earlier sweep has *spilled*
into a float32 output.

Two, four or eight channels that come last would leave a vector partly empty. So a batch layer takes
several positions as one row, in which each channel has that many *copies*, and adds up their sums.
"""

import math
from typing import NamedTuple

#: The number of float32 values in a vector.
LANES = 16

#: The most vectors that go through a stage together, in the first-level cache. Sums run in float32
#: over one block, and in float64 from there on.
BLOCK = 64

#: The most vectors in a tile that stays cached, and in a panel that keeps its full width.
_CACHED = 16384

#: The most tiles in a panel, and in a narrow one, whose rows fill a cache line even in 16 bits.
_PANEL, _NARROW = 32, 2

#: Small tiles share a panel of this many vectors, so that their waits for a square root overlap.
_SHARED = 64

#: In a group, planes smaller than this are joined into one row if they would leave lanes empty.
_SMALL_PLANE = 256


class Layout(NamedTuple):
    """The counts and strides, in elements, by which the kernels walk one shape of tensor.

    The kernels read weight and bias from *tables*, in which each value stands ``repeat`` times, so
    that the weights of any vector of the input are a vector too. A *cell* is a place in a table.
    """

    samples: int
    pools: int
    rows: int
    length: int
    pool_stride: int
    row_stride: int
    repeat: int
    cells_per_pool: int
    cells_per_row: int
    cells_per_column: int
    channels: int
    cells: int  # In a table, which is padded so that a vector may start at any cell.
    tile_pools: int  # The number of pools side by side in a tile.
    tiles: int  # In one sample.
    row_vectors: int  # With the last one padded.
    pieces: int  # That a row is cut into.
    span: int  # The vectors in one piece.
    height: int  # The rows in a block.
    blocks: int  # In one tile.
    panel: int
    panel_stride: int  # From a value to the matching one in the next panel.
    cached: int
    copies: int


def describe(samples: int, channels: int, plane: int, groups: int, channels_last: bool) -> Layout:
    """Return the layout of a tensor that is normalized in ``groups``, or over the batch if 0."""
    n, c, s = samples, channels, plane
    if groups == 0 and c == 1:
        return _one_pool_per_tile(c, 1, 1, 1, n * s, n * s, n * s, 0)
    if groups == 0 and channels_last and LANES % c == 0 and n * s * c % LANES == 0:
        filled = _adjacent_pools(LANES, 1, LANES, n * s * c // LANES, 1, 1)
        return filled._replace(channels=c, copies=LANES // c)
    if groups == 0 and channels_last:
        return _adjacent_pools(c, 1, c, n * s, 1, 1)
    if groups == 0 and 2 * s <= LANES:
        return _adjacent_pools(c, 1, c, n, s, s)
    if groups == 0:
        return _one_pool_per_tile(c, 1, c, n, s, s, c * s, 0)
    width = c // groups
    if channels_last:
        return _adjacent_pools(c, n, groups, s, width, 1)
    if s < _SMALL_PLANE and s % LANES:
        return _adjacent_pools(c, n, groups, 1, width * s, s)
    return _one_pool_per_tile(c, n, groups, width, s, width * s, s, LANES)


def in_order(samples: int, channels: int, plane: int, channels_last: bool) -> Layout:
    """Return a layout whose blocks follow one another in memory, for work that needs no pools."""
    if channels_last or plane == 1:
        return describe(1, channels, samples * plane, 1, True)._replace(cached=False)
    return describe(samples, channels, plane, 1, False)._replace(cached=False)


def _one_pool_per_tile(channels: int, *rows: int) -> Layout:
    """Lay out pools whose rows have one weight each. The next row's is ``step`` cells further."""
    samples, pools, count, length, pool_stride, row_stride, step = rows
    cells = LANES, max(LANES, count * step), step, 0
    return _divide(channels, 1, samples, pools, count, length, pool_stride, row_stride, *cells)


def _adjacent_pools(
    channels: int, samples: int, pools: int, rows: int, length: int, repeat: int
) -> Layout:
    """Lay out pools whose rows lie side by side, with a weight stored for each value of a row."""
    strides, cells = (length, pools * length), (repeat, length, 0, 1)
    return _divide(
        channels, max(1, LANES // length), samples, pools, rows, length, *strides, *cells
    )


def _divide(channels: int, tile_pools: int, *shape: int) -> Layout:
    """Divide pools into tiles, blocks and panels. ``shape`` is the layout's first fields."""
    _, pools, rows, length, pool_stride, _, repeat, _, _, adjacent = shape
    tiles, row_vectors = math.ceil(pools / tile_pools), math.ceil(length / LANES)
    pieces, vectors = math.ceil(row_vectors / BLOCK), rows * row_vectors
    interleaved = adjacent and rows > 1
    panel = min(_PANEL, tiles if interleaved else max(1, _SHARED // vectors))
    if vectors <= _CACHED < panel * vectors:
        panel = _NARROW
    span = math.ceil(row_vectors / pieces)
    # A wide panel takes fewer rows at a time, so that they and those to come stay in the cache.
    height = min(rows, max(1, (BLOCK // 2 if interleaved and panel >= 4 else BLOCK) // row_vectors))
    whole_sample = interleaved and panel == tiles
    panel_stride = pools * rows * length if whole_sample else panel * tile_pools * pool_stride
    cells = (channels * repeat // LANES + 2) * LANES
    blocks = math.ceil(rows / height) * pieces
    cuts = tile_pools, tiles, row_vectors, pieces, span, height, blocks, panel, panel_stride
    return Layout._make((*shape, channels, cells, *cuts, vectors <= _CACHED, 1))
