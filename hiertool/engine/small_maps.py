"""Faster training of wide 3x3 convolutions on small maps, on a CPU in bf16.

There oneDNN's gradient for the filters takes up to five times as long as one matrix product over the patches.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from hiertool.engine.device import Device

FILTERS_PER_POSITION = 10  # with fewer, oneDNN is the faster


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, filters: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(x, filters)
        return functional.conv2d(x, filters, bias, padding=1)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, Tensor, Tensor | None]:
        (x, filters), (gradient,) = context.saved_tensors, gradients
        needs_x, _, needs_bias = context.needs_input_grad
        padded = functional.pad(x.permute(0, 2, 3, 1), (0, 0, 1, 1, 1, 1))
        patches = padded.unfold(1, 3, 1).unfold(2, 3, 1).permute(0, 1, 2, 4, 5, 3).flatten(3).flatten(0, 2)
        rows = gradient.permute(0, 2, 3, 1).flatten(0, 2)
        return (
            functional.conv_transpose2d(gradient, filters, padding=1) if needs_x else None,
            (rows.T @ patches).view(len(filters), 3, 3, -1).permute(0, 3, 1, 2),
            rows.sum(0) if needs_bias else None,
        )


def _forward(layer: nn.Conv2d, x: Tensor) -> Tensor:
    if layer.out_channels < FILTERS_PER_POSITION * x.shape[2] * x.shape[3]:
        return nn.Conv2d.forward(layer, x)
    bias = None if layer.bias is None else layer.bias.bfloat16()
    return _Convolution.apply(x.bfloat16(), layer.weight.bfloat16(), bias)


def _is_plain(layer: Any) -> bool:
    if type(layer) is not nn.Conv2d or not layer.weight.requires_grad:
        return False
    shape = layer.kernel_size, layer.stride, layer.padding, layer.dilation
    return shape == ((3, 3), (1, 1), (1, 1), (1, 1)) and layer.groups == 1 and layer.padding_mode == "zeros"


@contextmanager
def quick_gradients(module: nn.Module, device: Device) -> Iterator[None]:
    """The layers are as they were afterwards, so that folding and exporting see ordinary convolutions."""
    pays = device.is_cpu and device.dtype == torch.bfloat16
    layers: list[Any] = list(filter(_is_plain, module.modules())) if pays else []
    for layer in layers:
        layer.forward = partial(_forward, layer)
    try:
        yield
    finally:
        for layer in layers:
            del layer.forward
