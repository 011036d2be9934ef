"""Choose how a call is divided among Triton's programs (thread blocks). This needs no Triton.

The input has N samples, C channels in G groups, and S positions in a channel, such as height ×
width. A *pool*, the values that are normalized together, is ``width`` channels at some positions:

======== ===== ========= =========
layer    pools width     positions
======== ===== ========= =========
batch    C     1         N·S
group    N·G   C/G       S
instance N·C   1         S
token    N     C         1
======== ===== ========= =========

A program works on one *tile* at a time, a block of positions × pools × channels, and a *sweep*
takes it over all its tiles. Each step of Algorithm 1 needs a sum that the step before has finished,
so each is a sweep of its own, in one of three ways:

- *Held.* The pools fit in one tile, which is read once and stays in registers.
- *Looped.* A program still has whole pools, and reads them again for each sweep.
- *Split.* There are too few pools to fill the GPU, so each is cut into *parts*. A sweep is then a
  launch, which leaves a sum for each part, and the next launch begins by adding those up.

No sum uses an atomic operation, and a plan depends on the shape alone, so results repeat exactly.
"""

import functools
from dataclasses import dataclass
from typing import NamedTuple

from ..interface import STATISTICS, Call

#: The forward sweeps, in order: they find the mean and the variance, λ, the mean of ψ, the scale of
#: the noise, and the output. The backward ones find the sums, and then the input's gradient.
MOMENTS, NEWTON, CENTRE, DEVIATION, OUTPUT = range(1, 6)
SUMS, COMBINE = range(1, 3)

#: How many sums a part can leave for later launches.
SLOTS = 10

#: How many channels a program takes when it adds up the parameters' gradients.
COLUMNS = 16


class Budget(NamedTuple):
    """The limits on tile sizes and programs. They suit an H100's 132 multiprocessors, untimed."""

    tile: int = 4096  # The most values in a tile.
    least: int = 1024  # Small pools share a tile until it has this many.
    run: int = 16  # Adjacent values to read together: in 16 bits, a 32-byte sector of memory.
    enough: int = 128  # With this many programs, pools are not split.
    programs: int = 528  # How many to make when there is a choice.
    short: int = 32768  # A program that has no more values than this is not worth more launches.
    parts: int = 64  # Each part reads the sums of all, so more are made only to have enough.
    narrow: int = 2**30  # With fewer values than this, offsets have 32 bits.


BUDGET = Budget()


@dataclass(frozen=True)
class Form:
    """The compile-time constants of a kernel. Only its powers of two depend on the batch size."""

    groups: int  # The pools of one sample, or all of a batch layer's.
    width: int
    adjacent: bool  # Whether a position's channels lie side by side.
    folded: bool  # Whether the positions are those of several samples' planes.
    tile_positions: int
    tile_pools: int
    tile_channels: int
    channel_parts: int
    held: bool
    turns: bool  # Whether a program goes on to the same channels of other samples.
    wide: bool


class Sizes(NamedTuple):
    """The sizes that a kernel receives at run time."""

    samples: int
    positions: int
    plane: int
    span: int  # The tiles in one part.
    position_parts: int
    at_once: int  # The samples that the programs cover in one turn.


@dataclass(frozen=True, eq=False)  # Every call hashes a plan, and an identity is quick to hash.
class Plan:
    """A kernel's compile-time constants and run-time sizes, and the programs that run it."""

    form: Form
    sizes: Sizes
    programs: int
    warps: int
    parts: int  # That each pool is cut into.

    @property
    def kind(self) -> str:
        return "split" if self.parts > 1 else "held" if self.form.held else "looped"

    @property
    def rows(self) -> int:
        """The number of partial sums of each parameter's gradient that the programs write."""
        if self.form.groups == 1:  # A tile's pools have the same weights, and add up their sums.
            return self.programs // self.form.channel_parts
        return self.sizes.position_parts * self.sizes.at_once


def plan_for(call: Call, backward: bool = False) -> Plan:
    """Return the plan of a call's forward or backward pass."""
    samples, channels, plane, groups, last, fixed = call[:6]
    return _plan(samples, channels, plane, groups, last, fixed, backward, BUDGET)


def forward_sweeps(identity: bool, noisy: bool) -> list[int]:
    """List the forward sweeps that a call needs, which are fewer with α = 0 or with no noise."""
    if identity:
        return [MOMENTS, DEVIATION, OUTPUT] if noisy else [MOMENTS, OUTPUT]
    return [MOMENTS, NEWTON, CENTRE, DEVIATION, OUTPUT] if noisy else [MOMENTS, NEWTON, OUTPUT]


def passes(call: Call, backward: bool = False) -> int:
    """Count the times that a tensor of the input's size is read or written."""
    sweeps = COMBINE if backward else len(forward_sweeps(call.alpha == 0, call.noise_factor != 0))
    if call.fixed or plan_for(call, backward).kind == "held":
        sweeps = 1
    return sweeps * (2 if backward else 1) + 1


@functools.lru_cache(maxsize=1024)
def _plan(
    samples: int,
    channels: int,
    plane: int,
    groups: int,
    last: bool,
    fixed: bool,
    backward: bool,
    budget: Budget,
) -> Plan:
    values, adjacent = samples * channels * plane, last or plane == 1
    folded, positions = groups == 0 and not adjacent, plane
    if groups == 0:
        samples, groups, positions = 1, channels, samples * plane
    width, pools = channels // groups, samples * groups

    # First the values that lie together in memory, then as much of a pool as there is room for.
    least_positions = (
        1 if adjacent else min(_next_power_of_2(positions), 4 * budget.run, budget.tile)
    )
    tile_channels = min(_next_power_of_2(width), budget.tile // least_positions)
    tile_pools = _next_power_of_2(min(_ceil_div(budget.run, width), groups)) if adjacent else 1
    # A thread that has several pools keeps the statistics of each. Half as many threads then have
    # twice the registers.
    most = budget.tile // 2 if tile_pools > 1 else budget.tile
    tile_positions = min(_next_power_of_2(positions), max(most // (tile_pools * tile_channels), 1))
    one_pool = tile_positions * tile_channels
    tile_pools = max(tile_pools, min(budget.least // one_pool, _next_power_of_2(pools)))

    steps, channel_parts = _ceil_div(positions, tile_positions), _ceil_div(width, tile_channels)
    programs = _ceil_div(pools, tile_pools) * channel_parts
    position_parts = 1
    if fixed:  # The parts need not wait for each other, so they cost nothing.
        position_parts = _ceil_div(budget.programs, programs)
    elif programs < budget.enough and steps * one_pool * tile_pools > budget.short:
        most_parts = max(budget.parts, budget.enough // programs)
        position_parts = min(budget.programs // programs, most_parts)
    span = _ceil_div(steps, position_parts)
    position_parts = _ceil_div(steps, span)

    # With few positions, a partial sum for each sample and channel would rival the input in size.
    # So a program takes turns at several samples, and keeps its channels' sums in registers.
    turns = _ceil_div(programs, budget.programs) if backward and positions < 256 else 1
    at_once = _ceil_div(samples, turns)
    parts = position_parts * channel_parts
    tile = tile_positions, tile_pools, tile_channels
    wide = max(values, STATISTICS * pools, SLOTS * pools * parts) >= budget.narrow
    # With no running sums to keep, a thread has room for more values, and threads meet less often.
    per_thread = 16 if span == 1 and not backward and programs >= budget.programs else 8
    return Plan(
        Form(groups, width, adjacent, folded, *tile, channel_parts, span == 1, turns > 1, wide),
        Sizes(samples, positions, plane, span, position_parts, at_once),
        programs=_ceil_div(at_once * groups, tile_pools) * parts,
        warps=min(max(one_pool * tile_pools // (32 * per_thread), 1), 16),
        parts=parts,
    )


def _next_power_of_2(count: int) -> int:
    """Return the least power of two that is at least ``count``."""
    return 1 << (count - 1).bit_length()


def _ceil_div(count: int, among: int) -> int:
    return -(-count // among)
