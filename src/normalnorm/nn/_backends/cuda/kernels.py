"""The GPU's entry points: each plans the launches for a call, and queues them.

Nothing here reads a value from the device, so the host never waits for it.
"""

import functools
import importlib
import os
import shutil
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from ..._torch_private import untraced
from ..interface import Call, Operands
from ..running_statistics import Running
from .launching import Launches
from .plan import COLUMNS, COMBINE, OUTPUT, SLOTS, SUMS, Plan, forward_sweeps, plan_for

#: Until their tests have passed on a real GPU, these kernels run only when they are asked for.
AUTOMATIC = False

#: The first and the last release of Triton that the kernels support. Its language still changes.
TRITON_VERSIONS = (3, 6), (3, 9)


@untraced
def missing(device: torch.device) -> str | None:
    return _missing(device)


@functools.cache
def _missing(device: torch.device) -> str | None:
    try:
        version = importlib.import_module("triton").__version__
    except ImportError:
        return "the kernels for CUDA need Triton, which is not installed"
    first, last = TRITON_VERSIONS
    if not first <= tuple(map(int, version.split(".")[:2])) <= last:
        return "the kernels need Triton {}.{} to {}.{}, and this is {}".format(
            *first, *last, version
        )
    if device.type != "cuda":  # The tests run the kernels in Triton's interpreter.
        return None
    if (capability := torch.cuda.get_device_capability(device)) < (8, 0):
        return "Triton needs compute capability 8.0, and this GPU has {}.{}".format(*capability)
    if not (os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")):
        return "Triton needs a C compiler: install gcc or clang, or set CC"
    return None


def normalize(call: Call, operands: Operands, fixed: Any, output: Tensor) -> None:
    input, weight, bias, statistics, seed = operands
    plan, eps, limit = plan_for(call), float(call.eps), _limit(call, statistics)
    if fixed is not None:
        tensors: tuple[Any, ...] = input, weight, bias, fixed, output, statistics
        arguments = *tensors, plan.sizes, eps, limit, plan.form
        _evaluation(plan).queue((*operands, *fixed, output, limit), arguments)
        return
    alpha = float(call.alpha) or None
    tensors = input, weight, bias, seed, output, statistics, _partials(plan, statistics)
    arguments = *tensors, plan.sizes, eps, alpha, float(call.noise_factor), limit, plan.form
    _forward(plan, alpha is None, seed is not None).queue((*operands, output, limit), arguments)


def gradients(call: Call, operands: Operands, gradient: Tensor, results: Any) -> None:
    input, weight, bias, statistics, seed = operands
    plan, limit = plan_for(call, backward=True), _limit(call, statistics)
    sweeps, adding, rows = _backward(plan, call.fixed, call.alpha == 0 and not call.fixed)
    row_sums = totals = results[1:]
    if rows:
        shape = rows, call.channels
        row_sums = statistics.new_empty(shape), statistics.new_empty(shape)
    read = gradient, input, weight, bias, seed, statistics
    written = _partials(plan, statistics), results[0], row_sums, totals
    sweeps.queue((*read, *results, limit), (*read, *written, rows, plan.sizes, limit))
    if adding:
        adding.queue(totals, (row_sums, totals, rows, call.channels))


def track(call: Call, statistics: Tensor, running: Running) -> None:
    buffers, counter, momentum, largest_pool = running
    if momentum is not None or counter is None:
        momentum = float(momentum or 0)
    launches = _tracking(call.samples * call.plane, call.channels, momentum is None)
    given = statistics, *buffers, counter, largest_pool
    launches.queue(given, (statistics, tuple(buffers), counter, momentum, largest_pool))


def draws(call: Call, seed: Tensor, output: Tensor) -> None:
    plan = plan_for(call._replace(fixed=True))
    launches = Launches("noise", "draw", plan.programs, plan.warps, [(plan.sizes, plan.form)])
    launches.queue((output, seed), (output, seed))


# A kernel is compiled for its tensors, and for the arguments of whichever of these four gives it.


@functools.lru_cache(maxsize=1024)
def _evaluation(plan: Plan) -> Launches:
    return Launches("forward", "evaluate", plan.programs, plan.warps)


@functools.lru_cache(maxsize=1024)
def _forward(plan: Plan, identity: bool, noisy: bool) -> Launches:
    sweeps = forward_sweeps(identity, noisy) if plan.parts > 1 else [OUTPUT]
    return Launches("forward", "forward", plan.programs, plan.warps, pairwise([0, *sweeps]))


@functools.lru_cache(maxsize=1024)
def _backward(plan: Plan, fixed: bool, identity: bool) -> tuple[Launches, Any, int | None]:
    """Return the sweeps, any launch that adds up the rows of partial sums, and the rows' number."""
    sweeps = [SUMS] if fixed else [SUMS, COMBINE] if plan.parts > 1 else [COMBINE]
    endings = [(plan.form, fixed, identity, *pair) for pair in pairwise([0, *sweeps])]
    rows, adding = plan.rows if plan.rows > 1 else None, None
    if rows and len(sweeps) == 1:
        channels = plan.form.groups * plan.form.width
        adding = Launches("backward", "add_rows", -(-channels // COLUMNS), 8)
    return Launches("backward", "backward", plan.programs, plan.warps, endings), adding, rows


@functools.lru_cache(maxsize=1024)
def _tracking(size: int, channels: int, cumulative: bool) -> Launches:
    return Launches("running_statistics", "track", 1, 4, [(size, size / (size - 1), channels)])


def _partials(plan: Plan, statistics: Tensor) -> Tensor | None:
    """Allocate the tensor in which programs that share a pool leave sums for the next launch."""
    return statistics.new_empty(plan.parts, SLOTS, statistics.size(1)) if plan.parts > 1 else None


def _limit(call: Call, statistics: Tensor) -> Tensor | None:
    """Return the stretch limit as a tensor on the device, or None."""
    limit = call.stretch_limit
    return limit if limit is None or isinstance(limit, Tensor) else statistics.new_full((), limit)
