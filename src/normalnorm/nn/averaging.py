"""Estimating the running statistics afresh, as stochastic weight averaging needs."""

from collections.abc import Iterable
from contextlib import ExitStack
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
    Layers that stay in evaluation, as ``frozen`` ones do, or do not track their statistics, keep
    the ones that they have. If the pass fails or is interrupted, so do all the others.

    Args:
        loader: Batches. Each is the model's input, or a list or tuple that begins with it.
        model: Any module.
        device: Where to move each input, if anywhere.
    """
    was_training = _checks.module(model).training
    with ExitStack() as afterwards, ExitStack() as on_failure:
        afterwards.callback(model.train, was_training)
        model.train()
        layers = [
            layer
            for layer in model.modules()
            if isinstance(layer, _BatchNorm | BatchNormalNorm)
            if layer.training and layer.track_running_stats
        ]
        if not layers:
            return
        batches = iter(loader)
        if (first := next(batches, None)) is None:
            raise ValueError("loader is empty, so there is nothing to estimate the statistics from")
        for layer in layers:
            afterwards.callback(setattr, layer, "momentum", layer.momentum)
            for buffer in layer.buffers(recurse=False):
                if not nn.parameter.is_lazy(buffer):
                    on_failure.callback(buffer.copy_, buffer.clone())
            layer.reset_running_stats()
            layer.momentum = None
        for batch in chain([first], batches):
            input = batch[0] if isinstance(batch, list | tuple) else batch
            model(input if device is None else input.to(device))
        on_failure.pop_all()
