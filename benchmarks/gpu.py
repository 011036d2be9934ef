"""Test and time the Triton kernels on a GPU: ``python benchmarks/gpu.py [--record PATH]``.

The tests run in several processes, since most of their time goes on compiling. Meanwhile this one
compiles the rivals, and it times them once the tests have ended. Tests that have not ended by the
deadline are stopped and counted as unfinished. The exit status is 0 only if all ended and passed.

Every time is under bfloat16 autocast, in training with the noise on, and covers the forward and the
backward pass. ``layers`` and ``steps`` include Python's share. ``graphs`` replays the same work as
CUDA graphs, which leaves only the GPU's.

``--rehearse`` needs no GPU. It runs a few tests, and tiny layers in Triton's interpreter, to check
this script. Its times mean nothing.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from statistics import geometric_mean

import torch
from gpu_cases import CASES, Case
from racing import Call, ours, print_row, race, training_step
from recording import Row, describe_run, save
from torch import Tensor, nn

from normalnorm.nn import NormalNorm
from normalnorm.nn._backends import cuda, fused_operator
from normalnorm.training.models import resnet

ROOT = Path(__file__).parents[1]
PYTEST = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider"]
OUTCOMES = ("PASSED", "SKIPPED", "FAILED", "ERROR")
TESTS = [
    "tests/nn/backends/cuda",
    "tests/nn/test_gpu.py",
    "tests/training/test_runs.py::test_a_run_on_a_gpu_resumes_to_the_same_bits",
]

#: The most time that ours should take, as a multiple of torch's.
TARGETS = {"layers": 1.5, "steps": 1.10}


class Tests:
    """The GPU's tests, shared among processes that run in the background."""

    def __init__(self, folder: Path, jobs: int, selection: str) -> None:
        command = [*PYTEST, "--collect-only", "-q", "-k", selection, *TESTS]
        listing = subprocess.check_output(command, cwd=ROOT, text=True)
        self.names = [line for line in listing.splitlines() if "::" in line]
        self.logs = [folder / f"{job}.log" for job in range(min(jobs, len(self.names)))]
        self.processes = []
        for job, log in enumerate(self.logs):
            command = [*PYTEST, "-v", "--tb=short", *self.names[job :: len(self.logs)]]
            environment = os.environ | {"OMP_NUM_THREADS": "1", "PYTHONUNBUFFERED": "1"}
            with log.open("w") as file:
                process = subprocess.Popen(command, cwd=ROOT, env=environment, stdout=file)
            self.processes.append(process)

    def finish(self, deadline: float) -> Row:
        """Wait until the deadline at most, print what went wrong, and count the outcomes."""
        outcomes = {}
        for process, log in zip(self.processes, self.logs, strict=True):
            try:
                process.wait(max(deadline - time.monotonic(), 0))
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()
            text = log.read_text()
            if process.returncode:
                print(text[text.rfind("%]") + 2 :])
            for line in text.splitlines():
                for outcome in OUTCOMES:
                    name, found, _ = line.partition(f" {outcome}")
                    if found and "::" in name:
                        outcomes[name.partition(" <- ")[0]] = outcome
        counts = Counter(outcomes.values())
        row: Row = {outcome.lower(): counts[outcome] for outcome in OUTCOMES}
        row["unfinished"] = len(self.names) - len(outcomes)
        return row | {"failures": [name for name in outcomes if outcomes[name] in OUTCOMES[2:]]}


class Autocast(nn.Module):
    """A model whose forward pass runs under bfloat16 autocast."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, u: Tensor) -> Tensor:
        with torch.autocast(u.device.type, torch.bfloat16, cache_enabled=False):
            return self.model(u)


def rivals(plain: nn.Module, with_compiler: bool, alpha: float = 1.0) -> dict[str, nn.Module]:
    """Torch's model and ours. In ``compiled``, each reference layer is compiled by itself."""
    models = {"torch": plain, "fused": ours(plain, backend="fused", alpha=alpha)}
    models["reference"] = ours(plain, backend="reference", alpha=alpha)
    if with_compiler:
        models["compiled"] = ours(plain, backend="reference", alpha=alpha)
        for layer in models["compiled"].modules():
            if isinstance(layer, NormalNorm):
                layer.compile(dynamic=False)
    return models


def both_passes(layer: nn.Module, u: Tensor) -> Call:
    leaf = u.detach().requires_grad_()
    gradient = torch.randn_like(layer(leaf))
    return lambda: torch.autograd.grad(layer(leaf), [leaf, *layer.parameters()], gradient)


def layer_races(cases: list[Case], device: str) -> Iterator[tuple[Row, dict[str, Call]]]:
    for case in cases:
        # Compiling is slow, so it is left out for the layouts that a GPU is not best at.
        with_compiler = case.channels_last or case.layer == "layer"
        models = rivals(case.plain().to(device), with_compiler, case.alpha)
        u = case.input(device)
        yield case.labels(), warm({name: both_passes(Autocast(m), u) for name, m in models.items()})


def step_race(network: str, plain: nn.Module, images: Tensor) -> tuple[Row, dict[str, Call]]:
    last = torch.channels_last
    models = rivals(plain.to(images.device, memory_format=last), True)  # type: ignore[call-overload]
    images = images.contiguous(memory_format=last)
    steps = {name: training_step(Autocast(model), images) for name, model in models.items()}
    return {"network": network, "channels_last": True, "batch": len(images)}, warm(steps)


def warm(calls: dict[str, Call]) -> dict[str, Call]:
    """Make each call once, which compiles whatever it needs."""
    for call in calls.values():
        call()
    return calls


def graphed(call: Call) -> Call:
    """Capture a call's launches, after running it once away from the default stream."""
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        call()
    with torch.cuda.graph(graph, stream=stream):
        call()
    return graph.replay


def main() -> None:
    parser = argparse.ArgumentParser(description="Test and time the Triton kernels on a GPU.")
    parser.add_argument("--record", type=Path, help="also write the results to this JSON file")
    parser.add_argument("--deadline", type=float, default=390, help="for the tests, in seconds")
    parser.add_argument("--rehearse", action="store_true", help="check this script, with no GPU")
    arguments = parser.parse_args()
    if arguments.rehearse == torch.cuda.is_available():
        parser.error("this needs a CUDA GPU. --rehearse is for a machine that has none")

    start, record = time.monotonic(), describe_run("gpu", "triton")
    jobs = min(max((os.cpu_count() or 1) - 2, 2), 14)
    selection = "they_run_only or cuda_graph" if arguments.rehearse else ""
    with tempfile.TemporaryDirectory() as folder:
        tests = Tests(Path(folder), jobs, selection)
        try:
            os.environ["TRITON_INTERPRET"] = str(int(arguments.rehearse))  # Before the next line.
            torch._dynamo.config.recompile_limit = 64  # All layers of a kind share one function.
            races = prepare_rehearsal() if arguments.rehearse else prepare()
        finally:
            record["tests"] = tests.finish(start + arguments.deadline)
            print("tests:", record["tests"], flush=True)

    record["hardware"]["gpu"] = None if arguments.rehearse else torch.cuda.get_device_name()
    record["versions"]["cuda"] = torch.version.cuda
    rounds, wait = (
        (2, torch.cpu.synchronize) if arguments.rehearse else (21, torch.cuda.synchronize)
    )
    for name in ("layers", "steps") if arguments.rehearse else ("layers", "steps", "graphs"):
        print(f"\n{name}: seconds")
        record[name] = []
        for labels, calls in races.get(name) or races["layers"] + races["steps"]:
            if name == "graphs":
                calls = {rival: graphed(calls[rival]) for rival in ("torch", "fused")}
            record[name].append(labels | race(calls, rounds, wait))
            print_row(record[name][-1])
        if name in TARGETS:
            ratios = [row["ratios"]["fused"][1] for row in record[name] if row.get("alpha") != 0]
            print(f"  fused ÷ torch: {geometric_mean(ratios):.2f}, for a target of {TARGETS[name]}")
        record["seconds"] = round(time.monotonic() - start)
        if arguments.record:
            save(record, arguments.record)
    sys.exit(bool(record["tests"]["failures"] or record["tests"]["unfinished"]))


def prepare() -> dict[str, list[tuple[Row, dict[str, Call]]]]:
    step = step_race("ResNet-18", resnet(), torch.randn(128, 3, 32, 32, device="cuda"))
    return {"layers": list(layer_races(CASES, "cuda")), "steps": [step]}


def prepare_rehearsal() -> dict[str, list[tuple[Row, dict[str, Call]]]]:
    fused_operator.DEVICES["cpu"] = cuda
    cases = [Case("batch", (2, 4, 3, 3), True), Case("group", (1, 32, 2, 2), alpha=0.0)]
    network = nn.Sequential(nn.Conv2d(3, 4, 1), nn.BatchNorm2d(4), nn.Flatten(), nn.Linear(36, 10))
    step = step_race("one layer", network, torch.randn(2, 3, 3, 3))
    return {"layers": list(layer_races(cases, "cpu")), "steps": [step]}


if __name__ == "__main__":
    main()
