"""Our layers against torch's: the rivals, a network's two steps, and the clock."""

import copy
import time
from collections.abc import Callable
from typing import Any

import torch
from recording import Row
from torch import Tensor, nn

from normalnorm.nn import NormalNorm, convert

Call = Callable[[], object]


def ours(plain: nn.Module, **settings: Any) -> nn.Module:
    """A converted copy, with these settings on each of its layers."""
    model = convert(copy.deepcopy(plain))
    for module in model.modules():
        if isinstance(module, NormalNorm):
            for name, value in settings.items():
                setattr(module, name, value)
    return model


def training_step(model: nn.Module, images: Tensor) -> Call:
    """The loss on made-up labels, its gradient, and SGD's update."""
    optimizer = torch.optim.SGD(model.parameters(), 0.01, 0.9)
    labels = torch.randint(10, (len(images),))
    model.train()

    def step() -> None:
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()

    return step


def evaluation_step(model: nn.Module, images: Tensor) -> Call:
    """The forward pass alone, with the running statistics."""
    model.eval()
    return torch.no_grad()(lambda: model(images))


def race(calls: dict[str, Call], rounds: int) -> dict[str, float]:
    """The best seconds of each call, after one that is not counted. The calls take turns."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(1 + rounds):
        for name, call in calls.items():
            start = time.perf_counter()
            call()
            times[name].append(time.perf_counter() - start)
    return {name: min(seconds[1:]) for name, seconds in times.items()}


def print_row(row: Row) -> None:
    """Print the labels, then each figure with its ratio to torch's."""
    labels = [
        f"{k} {v}" if k == "threads" else str(v) for k, v in row.items() if type(v) is not float
    ]
    figures = []
    for name, value in row.items():
        if type(value) is float:
            compared = "torch" in row and name != "torch"
            ratio = f" (×{value / row['torch']:.2f})" if compared else ""
            figures.append(f"{name} {value:.3g}{ratio}")
    print(f"  {'  '.join(labels):52}", *(f"{figure:24}" for figure in figures), flush=True)
