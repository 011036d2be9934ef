"""Compile the Triton kernels, with no GPU: ``python benchmarks/gpu_kernels.py [--record PATH]``.

Each layer runs on tensors that have no memory, and every launch that it makes is compiled for two
generations of GPU, just as it would be there. Nothing is executed, and nothing is timed.
"""

import argparse
import re
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple
from unittest import mock

import torch
import triton
from gpu_cases import CASES, Case
from recording import Row, describe_run, save
from triton.backends.compiler import GPUTarget

from normalnorm.nn import convert
from normalnorm.nn._backends import cuda, fused_operator
from normalnorm.nn._backends.cuda import launching, plan

#: Ampere (A100) and Hopper (H100).
TARGETS = (80, 90)

#: Each tensor once: the input and the output, or the input and the two gradients.
LEAST_PASSES = {"forward": 2, "backward": 3, "evaluation": 2}


class Compiled(NamedTuple):
    """One launch. ``stack`` is the bytes that a thread spills, and ``shared`` a program's bytes."""

    name: str
    programs: int
    registers: int
    stack: int
    shared: int
    ptx: str


def compile_launches(function: Callable[[], object], target: int) -> list[Compiled]:
    """Call a function on meta tensors, and compile each kernel that it would have launched."""
    found = []

    def launch(_: torch.device, programs: int, warps: int, kernel: Any, *arguments: Any) -> None:
        built = kernel.warmup(*arguments, grid=(programs,), num_warps=warps)
        with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
            Path(file.name).write_bytes(built.asm["cubin"])
            command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", file.name]
            usage = subprocess.check_output(command, text=True)
        registers, stack = map(int, re.findall(r"REG:(\d+) STACK:(\d+)", usage)[0])
        sizes = registers, stack, built.metadata.shared
        found.append(Compiled(kernel.__name__, programs, *sizes, built.asm["ptx"]))

    driver = SimpleNamespace(
        get_current_device=lambda: f"sm_{target}",
        get_current_stream=lambda _: None,
        get_current_target=lambda: GPUTarget("cuda", target, 32),
    )
    with (
        mock.patch.object(triton.runtime.driver, "_active", driver),
        mock.patch.object(launching, "launch", launch),
        mock.patch.dict(fused_operator.DEVICES, meta=cuda),
    ):
        function()
    return found


def compile_layer(
    layer: torch.nn.Module, u: torch.Tensor, target: int
) -> dict[str, list[Compiled]]:
    """The launches of a layer's forward and backward pass, and of its evaluation."""
    outputs = []
    return {
        "forward": compile_launches(lambda: outputs.append(layer.train()(u)), target),
        "backward": compile_launches(partial(outputs[0].backward, torch.empty_like(u)), target),
        "evaluation": compile_launches(partial(layer.eval(), u), target),
    }


def report(case: Case) -> Iterator[Row]:
    """A row for each pass of a layer. Registers and bytes are the most that any launch takes."""
    layer = convert(case.plain(), backend="fused", alpha=case.alpha).to("meta")
    u = case.input("meta").to(case.computed_in).requires_grad_()
    with mock.patch.object(cuda, "normalize", wraps=cuda.normalize) as watch:
        compiled = {target: compile_layer(layer, u, target) for target in TARGETS}
    training, evaluation = (arguments.args[0] for arguments in watch.call_args_list[:2])
    for name, launches in compiled[TARGETS[-1]].items():
        call, backward = evaluation if name == "evaluation" else training, name == "backward"
        row = case.labels() | {"dtype": str(u.dtype).removeprefix("torch."), "pass": name}
        row |= {
            "plan": "one sweep" if call.fixed else plan.plan_for(call, backward).kind,
            "programs": launches[0].programs,
            "launches": len(launches) + (name == "forward"),  # Torch draws the seed.
            "passes": plan.passes(call, backward),
            "least_passes": LEAST_PASSES[name],
        }
        for field in ("registers", "stack", "shared"):
            row[field] = [max(getattr(k, field) for k in compiled[t][name]) for t in TARGETS]
        yield row


def main() -> None:
    parser = argparse.ArgumentParser(description="Compile the Triton kernels, with no GPU.")
    parser.add_argument("--record", type=Path, help="also write the results to this JSON file")
    arguments = parser.parse_args()

    record: Row = describe_run("gpu-kernels", "triton")
    record |= {"targets": TARGETS, "kernels": []}
    del record["hardware"]  # No figure here depends on it.
    for case in CASES:
        for row in report(case):
            print(*(f"{name} {value}" for name, value in row.items()), sep=", ", flush=True)
            record["kernels"].append(row)
    if arguments.record:
        save(record, arguments.record)


if __name__ == "__main__":
    main()
