"""The CPU's entry points: each turns a call into a :class:`.job.Job` and launches a kernel.

All working memory belongs to one call, so calls from several threads share nothing.
"""

import functools
import importlib.util
import math
import os
import warnings
from typing import Any

import torch
from torch import Tensor

from ..._torch_private import untraced
from ..interface import Call, Operands
from ..running_statistics import Running, note_pool_size
from .job import BFLOAT16, FLOAT16, FLOAT32, Job
from .layout import Layout, describe, in_order

AUTOMATIC = True

_Plan = tuple[Layout, int]

#: With fewer values than this for each thread, another thread costs more than it saves.
_GRAIN = 8192

_FORMATS = {torch.float32: FLOAT32, torch.float16: FLOAT16, torch.bfloat16: BFLOAT16}
_LARGEST = {dtype: torch.finfo(dtype).max for dtype in _FORMATS}


@untraced
def missing(device: torch.device) -> str | None:
    return _load()[1]


@functools.cache
def _load() -> tuple[Any, str | None]:
    """Return the function that launches kernels, or else the reason why it cannot be imported."""
    if importlib.util.find_spec("numba") is None:
        return None, "Numba is not installed; it comes with normalnorm[fast]"
    if os.environ.get("NUMBA_DISABLE_JIT", "0") != "0":
        return None, "NUMBA_DISABLE_JIT is set"
    try:
        from .launch import launch
    except Exception as error:  # A mismatch with NumPy or LLVM may raise anything.
        reason = f"Numba is installed, but importing the kernels failed with {error!r}"
        warnings.warn(f"{reason}. The layers fall back on the slow reference path.", stacklevel=1)
        return None, reason
    return launch, None


def normalize(call: Call, operands: Operands, fixed: Any, output: Tensor) -> None:
    plan = _plan(call[:5], torch.get_num_threads(), call.fixed)
    if fixed is None:
        _run("forward", plan, call, operands, output)
    else:
        mean, var, lam = map(_as_float32, fixed)
        addresses = {"mean": mean.data_ptr(), "var": var.data_ptr(), "lam": lam.data_ptr()}
        _run("evaluate", plan, call, operands, output, **addresses)


def gradients(call: Call, operands: Operands, gradient: Tensor, results: Any) -> None:
    grad_input, grad_weight, grad_bias = results
    _, workers = plan = _plan(call[:5], torch.get_num_threads())
    parts = results[1:] if workers == 1 else grad_bias.new_empty(2, workers, call.channels)
    addresses = {"grad_weight": parts[0].data_ptr(), "grad_bias": parts[1].data_ptr()}
    _run("backward", plan, call, operands, grad_input, gradient=gradient.data_ptr(), **addresses)
    if workers > 1:
        torch.sum(parts[0], 0, out=grad_weight)
        torch.sum(parts[1], 0, out=grad_bias)


def track(call: Call, statistics: Tensor, running: Running) -> None:
    (mean, var, lam), counter, momentum, largest_pool = running
    note_pool_size(largest_pool, call.samples * call.plane)
    job = Job(
        _plan(call[:5], 1)[0],
        workers=1,
        statistics=statistics.data_ptr(),
        mean=mean.data_ptr(),
        var=var.data_ptr(),
        lam=lam.data_ptr(),
        counter=0 if counter is None else counter.data_ptr(),
        momentum=math.nan if momentum is None else momentum,
    )
    _launch("track", job)


def draws(call: Call, seed: Tensor, output: Tensor) -> None:
    plan = _plan(call[:5], torch.get_num_threads())
    _launch("draw", Job(*plan, output=output.data_ptr(), noisy=1, seed=int(seed)))


@functools.lru_cache(maxsize=1024)
def _plan(shape: Any, threads: int, in_memory_order: bool = False) -> _Plan:
    """Return the memory layout of a call, and the number of threads that will share its work."""
    samples, channels, plane, _, channels_last = shape
    if in_memory_order:
        layout = in_order(samples, channels, plane, channels_last)
    else:
        layout = describe(*shape)
    tasks = layout.samples * (layout.blocks if in_memory_order else layout.tiles)
    return layout, max(1, min(threads, tasks, samples * channels * plane // _GRAIN))


def _as_float32(vector: Any) -> Any:
    return vector if vector is None or vector.dtype == torch.float32 else vector.float()


def _run(
    kernel: str, plan: _Plan, call: Call, operands: Operands, output: Tensor, **addresses: Any
) -> None:
    input, weight, bias, statistics, seed = operands
    weight, bias = _as_float32(weight), _as_float32(bias)
    job = Job(
        *plan,
        _FORMATS[input.dtype],
        _LARGEST[input.dtype],
        input.data_ptr(),
        output.data_ptr(),
        statistics.data_ptr(),
        0 if weight is None else weight.data_ptr(),
        0 if bias is None else bias.data_ptr(),
        seed is not None,
        0 if seed is None else int(seed),
        call.eps,
        call.alpha,
        call.noise_factor,
        math.inf if call.stretch_limit is None else min(call.stretch_limit, 1e38),
        call.fixed,
        **addresses,
    )
    _launch(kernel, job)


def _launch(kernel: str, job: Job) -> None:
    launch, reason = _load()
    if launch is None:
        raise RuntimeError(f"the fused kernels cannot run: {reason}")
    launch(kernel, job)
