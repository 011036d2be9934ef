"""Time the layers beside torch's: ``python benchmarks/layers.py [--record PATH]``.

Every figure is a ratio within one run. Rivals take turns, so that a busy spell slows them alike,
and each is given its best time. Layers are in training mode with the noise on, and a
time covers the forward and the backward pass, unless a table says otherwise.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import torch
from racing import Call, evaluation_step, ours, print_row, race, training_step
from recording import Row, describe_run, save
from torch import Tensor, nn

from normalnorm.training.models import resnet

THREADS = (1, 2)
RESNET_SHAPES: list[tuple[int, ...]] = [(128, 64 * k, 32 // k, 32 // k) for k in (1, 2, 4, 8)]
SHAPES: dict[str, list[tuple[int, ...]]] = {
    "batch": RESNET_SHAPES,
    "layer": [(64, 197, 384)],
    "group": RESNET_SHAPES,
    "batch, channels last": RESNET_SHAPES,
}
FIRST_CALL = """
import time, torch
from normalnorm.nn import BatchNormalNorm2d
layer, u = BatchNormalNorm2d(8), torch.rand(8, 8, 8, 8)
start = time.perf_counter()
layer(u).sum().backward()
print(time.perf_counter() - start)
"""


def make_case(kind: str, shape: tuple[int, ...]) -> tuple[nn.Module, Tensor]:
    """Torch's layer, and skewed input for it."""
    u = torch.rand(shape).square_()
    if kind.endswith("channels last"):
        u = u.contiguous(memory_format=torch.channels_last)
    if kind == "layer":
        return nn.LayerNorm(shape[-1]), u
    return (nn.GroupNorm(32, shape[1]) if kind == "group" else nn.BatchNorm2d(shape[1])), u


def both_passes(layer: nn.Module, u: Tensor) -> Call:
    """The forward and the backward pass, with a gradient that does not share the input's memory."""
    leaf, gradient = u.detach().requires_grad_(), u.clone()
    return lambda: torch.autograd.grad(layer(leaf), [leaf, *layer.parameters()], gradient)


def per_value(seconds: dict[str, float], u: Tensor) -> Row:
    return {name: 1e9 * value / u.numel() for name, value in seconds.items()}


def time_layers(quick: bool) -> Iterator[Row]:
    """Nanoseconds a value, for each back end."""
    for kind, shapes in SHAPES.items():
        for shape in shapes:
            plain, u = make_case(kind, shape)
            close = {"torch": both_passes(plain, u), "fused": both_passes(ours(plain), u)}
            slow = {}
            if not quick and kind != "batch, channels last":
                torch.compiler.reset()
                options: Row = {"cpp.dynamic_threads": True}
                compiled: Any = torch.compile(ours(plain, backend="reference"), options=options)
                slow["reference"] = both_passes(ours(plain, backend="reference"), u)
                slow["compiled"] = both_passes(compiled, u)
            for threads in THREADS:
                torch.set_num_threads(threads)
                seconds = race(close, 5 if quick else 15) | race(slow, 1)
                yield {"layer": kind, "shape": shape, "threads": threads} | per_value(seconds, u)


def time_steps(quick: bool) -> Iterator[Row]:
    """Seconds for ResNet-18 on a batch of 128."""
    images, plain = torch.randn(128, 3, 32, 32), resnet()
    models = {"torch": plain, "fused": ours(plain)}
    for name, make, rounds in ("training", training_step, 5), ("evaluation", evaluation_step, 7):
        steps = {rival: make(model, images) for rival, model in models.items()}
        yield {"step": name} | race(steps, 1 if quick else rounds)


def time_large_batches(quick: bool) -> Iterator[Row]:
    """Nanoseconds a value, at batch 128 and at ten times that."""
    for _, *rest in RESNET_SHAPES:
        for batch, rounds in (128, 9), (1280, 3):
            plain, u = make_case("batch", (batch, *rest))
            calls = {"torch": both_passes(plain, u), "fused": both_passes(ours(plain), u)}
            yield {"shape": tuple(u.shape)} | per_value(race(calls, 1 if quick else rounds), u)


def count_saved(quick: bool) -> Iterator[Row]:
    """The memory that is saved for the backward pass, as a multiple of the input's."""

    def saved(layer: nn.Module, u: Tensor) -> float:
        storages = {}

        def pack(tensor: Tensor) -> Tensor:
            storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
            return tensor.detach()

        with torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor):
            layer(u.requires_grad_())
        return sum(storages.values()) / u.nbytes

    for kind in ("batch", "layer", "group"):
        plain, u = make_case(kind, SHAPES[kind][-1])  # The smallest pools, which are the worst.
        layers = {
            "torch": plain,
            "fused": ours(plain),
            "reference": ours(plain, backend="reference"),
        }
        yield {"layer": kind, "shape": tuple(u.shape)} | {k: saved(m, u) for k, m in layers.items()}


def time_passes(quick: bool) -> Iterator[Row]:
    """Nanoseconds a value on one thread, for each pass alone.

    ``traffic`` is an elementwise operation that reads and writes as many tensors as the pass must.
    """
    torch.set_num_threads(1)
    for kind in SHAPES:
        plain, u = make_case(kind, SHAPES[kind][0 if kind == "layer" else 1])
        leaf, gradient = u.detach().requires_grad_(), u.clone()
        layers = {"torch": plain, "noise off": ours(plain, noise_factor=0.0), "fused": ours(plain)}
        forward: Row = {"traffic": u.neg}
        backward: Row = {"traffic": partial(u.add, gradient)}
        for name, layer in layers.items():
            forward[name] = partial(layer, leaf)
            arguments = layer(leaf), [leaf, *layer.parameters()], gradient
            backward[name] = partial(torch.autograd.grad, *arguments, retain_graph=True)
        for name, calls in ("forward", forward), ("backward", backward):
            seconds = race(calls, 5 if quick else 15)
            yield {"layer": kind, "shape": tuple(u.shape), "pass": name} | per_value(seconds, u)


def time_calls(quick: bool) -> Iterator[Row]:
    """Seconds for a tiny input: in a new process, and once warm."""

    def first_call(**environment: str) -> float:
        command = [sys.executable, "-c", FIRST_CALL]
        return float(subprocess.check_output(command, env=os.environ | environment))

    plain, u = make_case("batch", (8, 8, 8, 8))
    calls = {"torch": both_passes(plain, u), "fused": both_passes(ours(plain), u)}
    yield {"call": "later"} | race(calls, 200)
    yield {"call": "first, cached", "fused": min(first_call() for _ in range(1 if quick else 3))}
    if not quick:
        with tempfile.TemporaryDirectory() as empty:
            yield {"call": "first, compiling", "fused": first_call(NUMBA_CACHE_DIR=empty)}


TABLES = {
    "layers": time_layers,
    "steps": time_steps,
    "large_batches": time_large_batches,
    "saved": count_saved,
    "passes": time_passes,
    "calls": time_calls,
}


def print_means(rows: list[Row]) -> None:
    print("  Geometric means of fused ÷ torch:")
    for kind in SHAPES:
        for threads in THREADS:
            chosen = [row for row in rows if (row["layer"], row["threads"]) == (kind, threads)]
            ratio = geometric_mean(row["fused"] / row["torch"] for row in chosen)
            print(f"    {kind}, threads {threads}: {ratio:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description="Time the layers beside torch's.")
    parser.add_argument("--record", type=Path, help="also write the results to this JSON file")
    parser.add_argument("--quick", action="store_true", help="fewer rounds, and no reference")
    parser.add_argument("--only", nargs="+", choices=TABLES, help="measure only these tables")
    arguments = parser.parse_args()
    if arguments.record and (arguments.quick or arguments.only):
        parser.error("a record needs the whole benchmark: leave out --quick and --only")

    record: Row = describe_run("layers", "numba") | {"threads": THREADS[-1]}
    print(*(f"{name}: {value}" for name, value in record.items()), sep="\n")
    for name in arguments.only or TABLES:
        torch.manual_seed(0)
        torch.set_num_threads(THREADS[-1])
        print(f"\n{name}: {str(TABLES[name].__doc__).splitlines()[0]}")
        record[name] = []
        for row in TABLES[name](arguments.quick):
            print_row(row)
            record[name].append(row)
        if name == "layers":
            print_means(record[name])
    if arguments.record:
        save(record, arguments.record)


if __name__ == "__main__":
    main()
