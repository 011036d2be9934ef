"""Time ResNet-18 on a CUDA GPU, before and after ``convert``, at batch 128.

``seconds`` is a step's wall time, and ``busy`` the part of it in which the GPU runs a kernel; the
rest is spent waiting for Python. ``bytes`` is the most memory that a step adds while it runs.
"""

import argparse
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch
from racing import Call, evaluation_step, ours, print_row, race, training_step
from recording import Row, describe_run, save
from torch.profiler import ProfilerActivity, profile

from normalnorm.training.build import with_compiled_layers
from normalnorm.training.models import resnet

STEPS = 10


def several(step: Call) -> None:
    for _ in range(STEPS):
        step()
    torch.cuda.synchronize()


def busy(step: Call) -> float:
    with profile(activities=[ProfilerActivity.CUDA]) as trace:
        several(step)
    return sum(event.self_device_time_total for event in trace.key_averages()) / 1e6 / STEPS


def added_bytes(step: Call) -> float:
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    step()
    return float(torch.cuda.max_memory_allocated() - before)


def cases() -> Iterator[tuple[str, dict[str, Call]]]:
    """Each kind of step, and its rivals."""
    images = torch.randn(128, 3, 32, 32, device="cuda")
    for name, mixed in ("training", False), ("training, mixed precision", True):
        plain = resnet().cuda()
        if mixed:
            plain.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        models = {
            "torch": plain,
            "reference": ours(plain),
            "compiled": with_compiled_layers(ours(plain, backend="reference")),
            "noise alone": ours(plain, alpha=0.0),
        }
        yield name, {k: training_step(model, images, mixed=mixed) for k, model in models.items()}
    plain = resnet().cuda()
    models = {"torch": plain, "reference": ours(plain)}
    yield "evaluation", {k: evaluation_step(model, images) for k, model in models.items()}


def measure() -> Iterator[Row]:
    # Once the profiler has run, it slows every later launch of a kernel. So it goes last.
    finished = []
    for name, steps in cases():
        times = race({rival: partial(several, step) for rival, step in steps.items()}, 3)
        yield {"step": name, "measure": "seconds"} | {k: t / STEPS for k, t in times.items()}
        yield {"step": name, "measure": "bytes"} | {k: added_bytes(s) for k, s in steps.items()}
        finished.append((name, steps))
    for name, steps in finished:
        yield {"step": name, "measure": "busy"} | {k: busy(step) for k, step in steps.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--record", type=Path, help="also write the results to this JSON file")
    path = parser.parse_args().record
    if not torch.cuda.is_available():
        print("No CUDA GPU was found, so none was timed.")
        return
    record: Row = describe_run("gpu", "triton") | {"steps": []}
    record["hardware"]["gpu"] = torch.cuda.get_device_name()
    torch.manual_seed(0)
    for row in measure():
        print_row(row)
        record["steps"].append(row)
    if path:
        save(record, path)


if __name__ == "__main__":
    main()
