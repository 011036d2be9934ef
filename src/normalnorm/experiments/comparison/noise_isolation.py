"""Keeps the layer's noise out of torch's generator, so that it alters no shuffling or dropout.

An arm is one version of the model that is compared, such as the plain one or one with noise.
"""

from collections.abc import Collection, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.graph import disable_saved_tensors_hooks
from torch.utils.hooks import RemovableHandle
from torch.utils.module_tracker import ModuleTracker

from normalnorm.experiments.comparison.code_hashes import short_hash
from normalnorm.experiments.comparison.training_loop_checks import (
    ATTACHED,
    Hooks,
    hookable_modules,
    tensors_in,
)
from normalnorm.nn._torch_private import untraced

_AUTOGRAD = ModuleTracker()


class NoiseIsolation(Hooks):
    """Seeds each training call of an arm's new layers, and puts torch's generators back after it.

    The seeds come from a count of the calls. But activation checkpointing repeats a call and
    rewinds only torch's generators, so a call that may be repeated draws its seed from torch. The
    same layer of every other arm then draws one too, to stay in step. Compiled code cannot set a
    seed, so there a noisy layer draws as usual, and its counterparts again draw once.

    Args:
        model: The arm's model.
        new: The names of the layers that this arm put into the plain model.
        replaced: The names of the layers that any arm put there.
        seed: The run's seed.
    """

    def __init__(
        self, model: nn.Module, new: Collection[str], replaced: Collection[str], seed: int
    ) -> None:
        self.layers = {n: m for n, m in hookable_modules(model).items() if n in replaced}
        self.new, self.seed, self.calls = new, seed, 0
        self.compiled = False
        self.saved: list[dict[torch.Generator, Tensor]] = []

    def register(self) -> Iterator[RemovableHandle]:
        for name, layer in self.layers.items():
            before, after = (partial(hook, name in self.new) for hook in (self.before, self.after))
            yield layer.register_forward_pre_hook(before, with_kwargs=True)
            yield layer.register_forward_hook(after, always_call=True)

    def before(self, is_new: bool, layer: nn.Module, args: Any, kwargs: Any) -> None:
        if torch.compiler.is_compiling() or not (self.active and layer.training):
            return
        self.calls += 1
        key = int(_draw("cpu")) if _may_be_repeated() else (self.seed, self.calls)
        if is_new:
            generators = [torch.default_generator]
            for device in {x.device for x in tensors_in((args, kwargs)) if x.is_cuda}:
                generators.append(torch.cuda.default_generators[device.index])
            self.saved.append({generator: generator.get_state() for generator in generators})
            for generator in generators:
                generator.manual_seed(int(short_hash(key), 16))

    def after(self, is_new: bool, layer: nn.Module, args: Any, output: Any) -> Any:
        if not (self.active and layer.training):
            return None
        if torch.compiler.is_compiling():
            _note_compiled(self.key)
            if isinstance(output, Tensor) and not getattr(layer, "noise_factor", 0):
                return output + (_draw(output.device) < 0)  # An unused draw would be removed.
        elif is_new and self.saved:
            for generator, state in self.saved.pop().items():
                generator.set_state(state)
        return None


def _draw(device: torch.device | str) -> Tensor:
    return torch.randint(2**62, (), device=device)


def _may_be_repeated() -> bool:
    """Say whether activation checkpointing may be running this forward pass, or repeating it."""
    try:
        with disable_saved_tensors_hooks(""):  # This raises within a non-reentrant checkpoint.
            return not torch.is_grad_enabled() or _AUTOGRAD.is_bw
    except RuntimeError:
        return True


@untraced
def _note_compiled(key: str) -> None:
    ATTACHED[key].compiled = True
