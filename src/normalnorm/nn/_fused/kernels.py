"""The CPU's side of :class:`.._kernels.Kernels`.

All working memory belongs to one call, so calls from several threads share nothing.
"""

import importlib.util
import os

import torch
from torch import Tensor

from .._kernels import Call
from .._tracking import Running, update
from .._transform import saturate
from ..functional import Statistics
from .job import LAM, SCALE, VAR, Job
from .layout import LANES, Layout, describe

AUTOMATIC = True

#: With fewer values than this for each thread, another thread costs more than it saves.
_GRAIN = 8192

_HAS_NUMBA = (
    importlib.util.find_spec("numba") is not None
    and os.environ.get("NUMBA_DISABLE_JIT", "0") == "0"
)


def missing() -> str | None:
    return None if _HAS_NUMBA else "Numba is not installed, or is disabled"


def declines(call: Call) -> str | None:
    return None if call.stretch_limit is None else "the CPU's kernels have no stretch_limit"


def normalize(
    call: Call,
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    fixed: tuple[Tensor, Tensor, Tensor] | None,
    seed: Tensor | None,
    output: Tensor,
    statistics: Tensor,
) -> None:
    layout = describe(call[:3], call.groups, call.channels_last)
    rows, wide = statistics.new_zeros(statistics.T.shape), output.float()
    table = _table(weight, 1, call, layout)
    if fixed is not None:
        rows[:, : LAM + 1] = torch.stack(fixed).T.detach()
        rows[:, SCALE] = (rows[:, VAR] + call.eps).clamp(min=torch.finfo().tiny).rsqrt()
    _run(
        "forward" if fixed is None else "evaluate",
        layout,
        seed,
        input=input.float(),
        output=wide,
        weight=table,
        cells=len(table),
        bias=_table(bias, 0, call, layout),
        statistics=rows,
        fixed=call.fixed,
        eps=call.eps,
        alpha=call.alpha,
        noise_factor=call.noise_factor,
    )
    statistics.copy_(rows.T)
    if wide is not output:
        output.copy_(saturate(wide, output.dtype))


def gradients(
    call: Call,
    gradient: Tensor,
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    statistics: Tensor,
    seed: Tensor | None,
    by_input: Tensor,
    by_weight: Tensor,
    by_bias: Tensor,
) -> None:
    layout = describe(call[:3], call.groups, call.channels_last)
    wide, table = by_input.float(), _table(weight, 1, call, layout)
    sums = input.new_zeros(_workers(layout), 2, len(table), dtype=torch.float64)
    _run(
        "backward",
        layout,
        seed,
        workers=len(sums),
        input=input.float(),
        output=wide,
        weight=table,
        cells=len(table),
        bias=_table(bias, 0, call, layout),
        statistics=statistics.T.contiguous(),
        fixed=call.fixed,
        noise_factor=call.noise_factor,
        gradient=gradient.float(),
        sums=sums,
    )
    by_input.copy_(wide)
    by_weight[:], by_bias[:] = _by_channel(sums, call, layout).sum((0, 3))


def track(call: Call, statistics: Tensor, running: Running) -> None:
    update(running, Statistics(*statistics[:3]), call.samples * call.plane)


def draws(call: Call, seed: Tensor, output: Tensor) -> None:
    _run("draw", describe(call[:3], call.groups, call.channels_last), seed, output=output)


def _table(values: Tensor | None, default: int, call: Call, layout: Layout) -> Tensor:
    """Repeat each value as the layout asks, and pad so that a vector may start at any cell."""
    table = torch.zeros((call.channels * layout.repeat // LANES + 2) * LANES, dtype=torch.float32)
    _by_channel(table, call, layout)[:] = default if values is None else values.detach().view(-1, 1)
    return table


def _by_channel(tables: Tensor, call: Call, layout: Layout) -> Tensor:
    """View tables without their padding, with a dimension for the repeats."""
    shape, strides = (call.channels, layout.repeat), (layout.repeat, 1)
    return tables.as_strided((*tables.shape[:-1], *shape), (*tables.stride()[:-1], *strides))


def _workers(layout: Layout) -> int:
    tiles = layout.samples * layout.tiles
    return max(1, min(torch.get_num_threads(), tiles, tiles * layout.vectors * LANES // _GRAIN))


def _run(
    kernel: str, layout: Layout, seed: Tensor | None, workers: int = 0, **fields: Tensor | float
) -> None:
    """Run a kernel on a job. ``fields`` keeps the job's tensors alive until it has finished."""
    from .launch import launch  # This imports Numba.

    if seed is not None:
        fields.update(noisy=1, seed=int(seed))
    numbers: dict = {k: v.data_ptr() if isinstance(v, Tensor) else v for k, v in fields.items()}
    launch(kernel, Job(layout, workers or _workers(layout), **numbers))
