"""Hooks that check a user's training loop: its train and eval modes, and its order of data.

Two runs are paired if they met the same batches and the same random numbers.
"""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from normalnorm.experiments.comparison.code_hashes import hash_array, short_hash
from normalnorm.nn._torch_private import untraced
from normalnorm.nn.conversion.find_layers import our_layers

#: The hooks that are attached, by their keys. Torch 2.10 cannot pass an object to a function that
#: it leaves untraced, so such a function looks its hooks up here.
ATTACHED: dict[str, Any] = {}


class Hooks:
    """A set of hooks that act during one run. Copies of the model share it; pickles do not."""

    active = False

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __getstate__(self) -> None:
        return None

    @contextmanager
    def attached(self) -> Iterator[Self]:
        """Keep the hooks on the model within this block."""
        with ExitStack() as undo:
            self.active, self.key = True, str(id(self))
            ATTACHED[self.key] = self
            undo.callback(ATTACHED.pop, self.key)
            undo.callback(setattr, self, "active", False)
            for handle in self.register():
                undo.enter_context(handle)
            yield self

    def register(self) -> Iterator[RemovableHandle]:
        """Register each hook, and yield its handle."""
        raise NotImplementedError


def hookable_modules(model: nn.Module) -> dict[str, nn.Module]:
    """Return a model's modules by name, without those in TorchScript, which takes no hooks."""
    return {n: m for n, m in model.named_modules() if not isinstance(m, torch.jit.ScriptModule)}


class ModeCheck(Hooks):
    """Checks that a model's converted layers were trained, and then scored with their noise off."""

    def __init__(self, model: nn.Module) -> None:
        self.model, self.layers = model, our_layers(model)
        self.given_in_evaluation = {n for n, m in self.layers.items() if not m.training}
        self.trained: set[str] = set()
        self.evaluated: set[str] = set()
        #: The layers whose last call was in training, with no backward pass since.
        self.awaiting_gradient: set[str] = set()

    def register(self) -> Iterator[RemovableHandle]:
        for name, layer in self.layers.items():
            yield layer.register_forward_pre_hook(partial(self.on_call, name))
        for parameter in self.model.parameters() if self.layers else ():
            if parameter.requires_grad and not nn.parameter.is_lazy(parameter):
                yield parameter.register_hook(self.on_gradient)

    def on_call(self, name: str, layer: nn.Module, args: Any) -> None:
        if not self.active:
            return
        _note_mode(self.key, name, layer.training)
        if torch.compiler.is_compiling():
            return
        if layer.training:
            self.awaiting_gradient.add(name)
        else:
            self.awaiting_gradient.discard(name)

    def on_gradient(self, gradient: Tensor) -> None:
        self.awaiting_gradient.clear()

    def check(self, arm: str) -> None:
        """Raise a ``ValueError`` if the layers never trained, or were scored with noise on."""
        remaining = set(our_layers(self.model).values())  # train may have reverted some.
        layers = {name: layer for name, layer in self.layers.items() if layer in remaining}
        for name, layer in layers.items():
            # A part that train froze, or whose weights are fixed, is in evaluation on purpose.
            overlooked = name in self.given_in_evaluation & self.evaluated and _learns(layer)
            if name not in self.trained and not layer.frozen and (overlooked or not self.trained):
                raise ValueError(
                    f"In the arm {arm!r}, the layer {name!r} never ran in training mode, so the "
                    "score says nothing about it. In train, call model.train(), and train the "
                    "model that is passed in."
                )
        for name, layer in layers.items():
            # A layer that only training uses, as in an auxiliary head, need not be evaluated.
            is_excused = self.evaluated and not layer.training
            never_evaluated = name in self.trained - self.evaluated and not is_excused
            if (never_evaluated or name in self.awaiting_gradient) and layer.noise_factor:
                raise ValueError(
                    f"In the arm {arm!r}, the score was taken with the noise on: the layer "
                    f"{name!r} last ran in training mode. In train, call model.eval(), and then "
                    "score that model on validation data."
                )


@untraced
def _note_mode(key: str, name: str, training: bool) -> None:
    """Record that a layer ran in a mode. For a compiled layer this happens as it is compiled."""
    (ATTACHED[key].trained if training else ATTACHED[key].evaluated).add(name)


def _learns(layer: nn.Module) -> bool:
    return any(parameter.requires_grad for parameter in layer.parameters())


class PairingLog(Hooks):
    """Hashes the batch and torch's generator at training steps 1, 2, 4, 8 and so on.

    A step is a call of the first module that the loop calls in training, which need not be the
    whole model. Compiled code shows no steps.
    """

    def __init__(self, model: nn.Module) -> None:
        self.handles: dict[nn.Module, RemovableHandle] = {}
        self.model, self.steps = model, 0
        self.hashes: list[str] = []

    def register(self) -> Iterator[RemovableHandle]:
        for module in hookable_modules(self.model).values():
            self.handles[module] = module.register_forward_pre_hook(self.on_call, with_kwargs=True)
        yield from self.handles.values()

    def on_call(self, module: nn.Module, args: Any, kwargs: Any) -> None:
        if torch.compiler.is_compiling() or not (self.active and module.training):
            return
        if not self.steps:
            self.model = module
            for other in self.handles.keys() - {module}:
                self.handles[other].remove()
        if module is self.model:
            self.steps += 1
            if self.steps.bit_count() == 1:
                self.hashes.append(_hash(*tensors_in((args, kwargs))))

    def result(self) -> list[str]:
        """Return the steps' hashes or, if no step was seen, a hash of the generator's state."""
        return self.hashes or [_hash()]


def are_paired(ours: list[str] | None, theirs: list[str] | None) -> bool:
    """Say whether two runs' hashes agree for as long as both lasted.

    Stored runs that have none are taken to be paired with each other, and with no other.
    """
    if ours is None or theirs is None:
        return ours is theirs
    return all(a == b for a, b in zip(ours, theirs, strict=False))


def _hash(*batch: Tensor) -> str:
    return short_hash([hash_array(tensor, 10_000) for tensor in (torch.get_rng_state(), *batch)])


def tensors_in(value: Any) -> Iterator[Tensor]:
    """Yield the tensors within nested lists, tuples and dicts."""
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple | Mapping):
        for part in value.values() if isinstance(value, Mapping) else value:
            yield from tensors_in(part)
