"""Launch Triton's kernels, and remember what it compiled so that the next launch is quick."""

import importlib
from collections.abc import Iterable
from typing import Any

import torch


class Launches:
    """A kernel's launches, one for each of ``endings``, which are its last arguments.

    Triton compiles a kernel for its tensors' dtypes and alignments, and for the value of every
    other argument but a float. Only the tensors are looked at here, so the caller keeps one
    instance for each set of those values.
    """

    def __init__(
        self, module: str, name: str, programs: int, warps: int, endings: Iterable[Any] = ((),)
    ) -> None:
        self.kernel = getattr(importlib.import_module(f".{module}", __package__), name)
        self.grid, self.endings = (programs, warps), list(endings)
        self.compiled: dict[Any, list[Any]] = {}

    def queue(self, given: tuple[Any, ...], arguments: tuple[Any, ...]) -> None:
        """Launch on the current stream.

        ``given`` repeats the arguments that are tensors or absent ones. It may leave out a tensor
        that the caller has just allocated, whose dtype and alignment never differ.
        """
        device = given[0].device
        key = device, *[t if t is None else (t.dtype, t.data_ptr() % 16) for t in given]
        with torch.accelerator.device_index(device.index):
            if (compiled := self.compiled.get(key)) is not None:
                for again, ending in compiled:
                    again(*arguments, *ending)
                return
            found = [launch(device, *self.grid, self.kernel, *arguments, *e) for e in self.endings]
        if all(found):
            self.compiled[key] = list(zip(found, self.endings, strict=True))


def launch(device: torch.device, programs: int, warps: int, kernel: Any, *arguments: Any) -> Any:
    """Compile a kernel if need be, launch it, and return a function that launches it again.

    That function is the one undocumented part of Triton that the package uses. The documented way
    searches for the compiled kernel at every launch, which is most of a launch's cost.
    """
    compiled = kernel[programs,](*arguments, num_warps=warps)
    return None if compiled is None else compiled[programs, 1, 1]  # An interpreter compiles none.
