"""Time the layers beside torch's: ``python benchmarks/layers.py [--record PATH]``.

Every figure is a ratio within one run: see :func:`racing.race`. Layers are in training mode with
the noise on, on one thread, and a time covers the forward and the backward pass, unless a row says
otherwise. A *case* is a kind of layer and then its variations, such as "batch, channels last".
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from itertools import groupby
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

import torch
from racing import Call, evaluation_step, keep_freed_memory, ours, print_row, race, training_step
from recording import Row, describe_run, save
from torch import Tensor, nn

from normalnorm.training.models import VisionTransformer, resnet, small_cnn

Shape = tuple[int, ...]

IMAGES: list[Shape] = [(128, 64 * k, 32 // k, 32 // k) for k in (1, 2, 4, 8)]  # ResNet-18's.
TOKENS: list[Shape] = [(64, 197, 384), (8, 512, 768)]
KINDS: dict[str, tuple[Any, list[Shape]]] = {
    "batch": (nn.BatchNorm2d, IMAGES),
    "layer": (nn.LayerNorm, TOKENS),
    "group": (partial(nn.GroupNorm, 32), IMAGES),
    "instance": (partial(nn.InstanceNorm2d, affine=True), IMAGES),
    "table": (nn.BatchNorm1d, [(64, 128)]),
}
THREADED = ["batch", "batch, channels last", "layer", "group"]
OTHERS = ["group, channels last", "instance", "table"]
NOISE_ALONE = [f"{kind}, alpha 0" for kind in ("batch", "layer", "group")]
SIXTEEN_BITS = [f"{case}, {dtype}" for dtype in ("bfloat16", "float16") for case in THREADED[:3]]
EVALUATION: dict[str, tuple[str, list[Shape]]] = {
    "64 images": ("batch", [(64, *shape[1:]) for shape in IMAGES]),
    "one image": ("batch", [(1, *shape[1:]) for shape in IMAGES]),
    "one token": ("layer", [(1, 1, shape[2]) for shape in TOKENS]),
}
#: Each network, with its batch size and its layout.
NETWORKS: dict[str, tuple[Any, int, torch.memory_format]] = {
    "small CNN": (small_cnn, 64, torch.contiguous_format),
    "small CNN, channels last": (small_cnn, 64, torch.channels_last),
    "ResNet-18": (resnet, 16, torch.contiguous_format),
    "ResNet-18, channels last": (resnet, 16, torch.channels_last),
    "small ViT": (VisionTransformer, 32, torch.contiguous_format),
}
FIRST_CALL = """
import time, torch
from normalnorm.nn import BatchNormalNorm2d
layer, u = BatchNormalNorm2d(8), torch.rand(8, 8, 8, 8)
start = time.perf_counter()
layer(u).sum().backward()
print(time.perf_counter() - start)
"""


def shapes(case: str) -> list[Shape]:
    return KINDS[case.split(", ")[0]][1]


def make_case(
    case: str, shape: Shape, backend: str = "fused"
) -> tuple[nn.Module, nn.Module, Tensor]:
    """Torch's layer, ours, and skewed input. As under autocast, the parameters stay in float32."""
    kind, *variations = case.split(", ")
    u = torch.rand(shape).square_()
    if "channels last" in variations:
        u = u.contiguous(memory_format=torch.channels_last)
    for dtype in {"bfloat16", "float16"}.intersection(variations):
        u = u.to(getattr(torch, dtype))
    plain = KINDS[kind][0](shape[-1 if kind == "layer" else 1])
    return plain, ours(plain, backend=backend, alpha=float("alpha 0" not in variations)), u


def both_passes(layer: nn.Module, u: Tensor) -> Call:
    """The forward and the backward pass, with a gradient that does not share the input's memory."""
    leaf, gradient = u.detach().requires_grad_(), u.clone()
    return partial(_both_passes, layer, [leaf, *layer.parameters()], gradient)


def _both_passes(layer: nn.Module, leaves: list[Tensor], gradient: Tensor) -> None:
    torch.autograd.grad(layer(leaves[0]), leaves, gradient)


def race_layers(case: str, u: Tensor, calls: dict[str, Call], rounds: int, **labels: Any) -> Row:
    """A row in nanoseconds a value. Small input gets more rounds, which cost little."""
    row = race(calls, rounds if u.numel() > 10**5 else 5 * rounds)
    row |= {name: 1e9 * row[name] / u.numel() for name in calls}
    return {"case": case, "shape": tuple(u.shape), **labels, **row}


def time_layers(rounds: int) -> Iterator[Row]:
    """Nanoseconds a value, beside torch's layer on the same input."""
    for threads, cases in (1, THREADED + OTHERS + NOISE_ALONE + SIXTEEN_BITS), (2, THREADED):
        torch.set_num_threads(threads)
        for case in cases:
            for shape in shapes(case):
                plain, fused, u = make_case(case, shape)
                calls = {"torch": both_passes(plain, u), "fused": both_passes(fused, u)}
                yield race_layers(case, u, calls, rounds, threads=threads)


def time_formats(rounds: int) -> Iterator[Row]:
    """Nanoseconds a value in 16 bits, beside our own layer on contiguous float32."""
    for case in SIXTEEN_BITS:
        for shape in shapes(case):
            _, fused, u = make_case(case, shape)
            wide = u.float().contiguous()
            calls = {"float32": both_passes(fused, wide), "fused": both_passes(fused, u)}
            yield race_layers(case, u, calls, rounds)


@torch.no_grad()
def time_evaluation(rounds: int) -> Iterator[Row]:
    """Nanoseconds a value, for the forward pass in evaluation."""
    for case, (kind, sizes) in EVALUATION.items():
        for shape in sizes:
            plain, fused, u = make_case(kind, shape)
            calls = {"torch": evaluation_step(plain, u), "fused": evaluation_step(fused, u)}
            yield race_layers(case, u, calls, rounds)


def time_steps(rounds: int) -> Iterator[Row]:
    """Seconds for a step of a whole network on 32 × 32 images."""
    for name, (build, batch, layout) in NETWORKS.items():
        images = torch.randn(batch, 3, 32, 32).contiguous(memory_format=layout)
        plain = build().to(memory_format=layout)
        models = {"torch": plain, "fused": ours(plain, backend="fused")}
        for step, make in ("training", training_step), ("evaluation", evaluation_step):
            calls = {rival: make(model, images) for rival, model in models.items()}
            with torch.set_grad_enabled(step == "training"):
                row = race(calls, 5 * rounds if build is small_cnn else rounds)
            yield {"network": name, "batch": batch, "step": step} | row


def time_backends(rounds: int) -> Iterator[Row]:
    """Nanoseconds a value for each back end. ``compiled`` is the reference under torch.compile."""
    for case, shape in ("batch", IMAGES[2]), ("layer", TOKENS[1]):
        plain, fused, u = make_case(case, shape)
        compiled: Any = torch.compile(ours(plain, backend="reference"), dynamic=False)
        layers = {"torch": plain, "fused": fused, "compiled": compiled}
        layers["reference"] = ours(plain, backend="reference")
        calls = {name: both_passes(layer, u) for name, layer in layers.items()}
        yield race_layers(case, u, calls, max(2, rounds // 2))


def time_without_kernels(rounds: int) -> Iterator[Row]:
    """Nanoseconds a value with ``backend="reference"``, and what it saves ÷ the input."""
    for case in "batch", "layer", "group", *NOISE_ALONE:
        for shape in shapes(case):
            plain, layer, u = make_case(case, shape, "reference")
            calls = {"torch": both_passes(plain, u), "reference": both_passes(layer, u)}
            yield race_layers(case, u, calls, max(2, rounds // 2)) | {"saved": saved(layer, u)}


def time_large_batches(rounds: int) -> Iterator[Row]:
    """Nanoseconds a value, at ten times the batch size."""
    for _, *rest in IMAGES:
        plain, fused, u = make_case("batch", (1280, *rest))
        calls = {"torch": both_passes(plain, u), "fused": both_passes(fused, u)}
        yield race_layers("batch", u, calls, max(2, rounds // 2))


def saved(layer: nn.Module, u: Tensor) -> float:
    """Return the memory saved for the backward pass, as a multiple of the input's."""
    storages = {}

    def pack(tensor: Tensor) -> Tensor:
        storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor):
        layer(u.requires_grad_())
    return sum(storages.values()) / u.nbytes


def count_saved(rounds: int) -> Iterator[Row]:
    """The memory saved for the backward pass with pools of 256, as a multiple of the input's."""
    for kind, shape in ("batch", (16, 512, 4, 4)), ("layer", (8, 197, 256)), ("group", IMAGES[3]):
        for case in kind, f"{kind}, bfloat16":
            plain, fused, u = make_case(case, shape)
            layers = {"torch": plain, "fused": fused}
            yield {"case": case, "shape": shape} | {k: saved(m, u) for k, m in layers.items()}


def time_passes(rounds: int) -> Iterator[Row]:
    """Nanoseconds a value, for each pass alone.

    ``traffic`` is an elementwise operation that reads and writes as many tensors as the pass must.
    """
    for case in THREADED:
        plain, fused, u = make_case(case, shapes(case)[0 if case == "layer" else 1])
        leaf, gradient = u.detach().requires_grad_(), u.clone()
        layers = {"torch": plain, "noise off": ours(plain, noise_factor=0.0), "fused": fused}
        forward: Row = {"traffic": u.neg}
        backward: Row = {"traffic": partial(u.add, gradient)}
        for name, layer in layers.items():
            forward[name] = partial(layer, leaf)
            arguments = layer(leaf), [leaf, *layer.parameters()], gradient
            backward[name] = partial(torch.autograd.grad, *arguments, retain_graph=True)
        for name, calls in ("forward", forward), ("backward", backward):
            yield race_layers(case, u, calls, rounds, **{"pass": name})


def time_calls(rounds: int) -> Iterator[Row]:
    """Seconds for the first call of a new process, with an empty cache and then with that cache."""
    with tempfile.TemporaryDirectory() as cache:
        command, environment = [sys.executable, "-c", FIRST_CALL], {"NUMBA_CACHE_DIR": cache}
        first, *later = (
            float(subprocess.check_output(command, env=os.environ | environment)) for _ in range(4)
        )
    yield {"call": "first, compiling", "fused": first}
    yield {"call": "first, cached", "fused": median(later)}


TABLES = {
    "layers": time_layers,
    "formats": time_formats,
    "evaluation": time_evaluation,
    "steps": time_steps,
    "backends": time_backends,
    "without_kernels": time_without_kernels,
    "large_batches": time_large_batches,
    "saved": count_saved,
    "passes": time_passes,
    "calls": time_calls,
}


def print_means(rows: list[Row]) -> None:
    print("  Geometric means of the median ratios:")
    for (case, threads), chosen in groupby(rows, lambda row: (row["case"], row.get("threads", 1))):
        ratio = geometric_mean(row["ratios"]["fused"][1] for row in chosen)
        print(f"    {case}, threads {threads}: {ratio:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description="Time the layers beside torch's.")
    parser.add_argument("--record", type=Path, help="also write the results to this JSON file")
    parser.add_argument("--quick", action="store_true", help="three rounds in place of eleven")
    parser.add_argument("--only", nargs="+", choices=TABLES, help="measure only these tables")
    arguments = parser.parse_args()
    if arguments.record and (arguments.quick or arguments.only):
        parser.error("a record needs the whole benchmark: leave out --quick and --only")

    record: Row = describe_run("layers", "numba") | {"version": 2}
    record["rounds"] = 3 if arguments.quick else 11
    record["freed_memory_kept"] = keep_freed_memory()
    print(*(f"{name}: {value}" for name, value in record.items()), sep="\n")
    for name in arguments.only or TABLES:
        torch.manual_seed(0)
        torch.set_num_threads(1)
        print(f"\n{name}: {str(TABLES[name].__doc__).splitlines()[0]}")
        record[name] = []
        for row in TABLES[name](record["rounds"]):
            print_row(row)
            record[name].append(row)
        if name in ("layers", "formats", "evaluation"):
            print_means(record[name])
    if arguments.record:
        save(record, arguments.record)


if __name__ == "__main__":
    main()
