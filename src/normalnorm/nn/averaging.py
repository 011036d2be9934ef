"""Estimating the running statistics afresh, as stochastic weight averaging needs."""

from collections.abc import Iterable
from itertools import chain
from typing import Any

import torch
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.types import Device

from . import _checks
from .batchnorm import BatchNormalNorm


@torch.no_grad()
def update_bn(loader: Iterable[Any], model: nn.Module, device: Device = None) -> None:
    """Do what :func:`torch.optim.swa_utils.update_bn` does, for torch's batch layers and ours.

    Their running statistics, λ among them, become the average over one pass in training mode.
    Layers that are ``frozen``, or do not track their statistics, keep the ones that they have.

    Args:
        loader: Batches. Each is the model's input, or a list or tuple that begins with it.
        model: Any module.
        device: Where to move each input, if anywhere.
    """
    momenta = {
        layer: layer.momentum
        for layer in _checks.module(model).modules()
        if isinstance(layer, _BatchNorm)
        or (isinstance(layer, BatchNormalNorm) and not layer.frozen)
        if layer.track_running_stats
    }
    if not momenta:
        return
    batches = iter(loader)
    if (first := next(batches, None)) is None:
        raise ValueError("loader is empty, so there is nothing to estimate the statistics from")
    was_training = model.training
    try:
        for layer in momenta:
            layer.reset_running_stats()
            layer.momentum = None
        model.train()
        for batch in chain([first], batches):
            input = batch[0] if isinstance(batch, list | tuple) else batch
            model(input if device is None else input.to(device))
    finally:
        for layer, momentum in momenta.items():
            layer.momentum = momentum
        model.train(was_training)
