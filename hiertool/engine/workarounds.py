"""Keeping training away from kernels that crash or give wrong gradients. Neither detour changes a result."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

from torch import Tensor, nn

from hiertool.engine.device import Device

VECTOR_WIDTH = 16  # floats in a processor's widest register
MPS_SENSITIVE = nn.Conv2d, nn.modules.batchnorm._BatchNorm, nn.MaxPool2d, nn.AvgPool2d, nn.AdaptiveAvgPool2d


def _is_narrow_and_strided(layer: nn.Conv2d) -> bool:
    """oneDNN's gradient for such filters writes past its buffer, given channels-last input (its issue 6035)."""
    is_pointwise = layer.kernel_size == (1, 1) and layer.padding in ((0, 0), "valid")
    return is_pointwise and layer.stride != (1, 1) and layer.in_channels // layer.groups < VECTOR_WIDTH


def _subsampled(stride: tuple[int, ...], layer: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    return inputs[0][:, :, :: stride[0], :: stride[1]]


def _contiguous(layer: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    """On MPS, channels-last input breaks the gradients of BatchNorm and pooling (torch's issues 175189 and 175190)."""
    return (inputs[0].contiguous(), *inputs[1:])


@contextmanager
def safe_gradients(module: nn.Module, device: Device) -> Iterator[None]:
    """The layers are as they were afterwards, so that folding and exporting see ordinary ones."""
    with ExitStack() as undo:
        for layer in module.modules():
            if device.is_mps and isinstance(layer, MPS_SENSITIVE):
                undo.enter_context(layer.register_forward_pre_hook(_contiguous))
            elif device.is_cpu and isinstance(layer, nn.Conv2d) and _is_narrow_and_strided(layer):
                undo.enter_context(layer.register_forward_pre_hook(partial(_subsampled, layer.stride)))
                undo.callback(setattr, layer, "stride", layer.stride)
                layer.stride = (1, 1)
        yield
