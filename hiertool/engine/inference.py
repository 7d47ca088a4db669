"""Running a trained module fast: BatchNorm folded away, weights in the device's precision, batches of a good size."""

import copy
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights

from hiertool.engine.arrays import to_array, to_tensor
from hiertool.engine.device import Device
from hiertool.engine.feed import Feed
from hiertool.engine.memory import is_out_of_memory, memory_advice
from hiertool.engine.processes import Processes

Forward = Callable[..., Sequence[Tensor]]
CPU_BATCH_PIXELS = 16 * 224 * 224  # larger batches fall out of the processor's cache
GPU_BATCH_PIXELS = 256 * 224 * 224


def batch_size(device: Device, side: int) -> int:
    return min(1024, max(1, (CPU_BATCH_PIXELS if device.is_cpu else GPU_BATCH_PIXELS) // side**2))


def _norm_pairs(module: nn.Module, example: Tensor) -> tuple[list[tuple[nn.Conv2d, str]], Tensor]:
    """Each convolution that feeds a BatchNorm directly, with that norm's path; and the module's output."""
    outputs: list[tuple[nn.Conv2d, Tensor]] = []
    pairs: list[tuple[nn.Conv2d, str]] = []
    child_to_path = {child: path for path, child in module.named_modules()}

    def record(child: nn.Module, inputs: Any, output: Tensor) -> None:
        if type(child) is nn.Conv2d:
            outputs.append((child, output))
        elif isinstance(child, nn.BatchNorm2d) and child.track_running_stats:
            pairs.extend((convolution, child_to_path[child]) for convolution, made in outputs if made is inputs[0])

    hooks = [child.register_forward_hook(record) for child in child_to_path]
    expected = module(example.clone())
    for hook in hooks:
        hook.remove()
    return pairs, expected


def _folded(module: nn.Module, example: Tensor) -> nn.Module:
    result = copy.deepcopy(module)
    if not any(isinstance(child, nn.BatchNorm2d) for child in module.modules()):
        return result
    pairs, expected = _norm_pairs(result, example)
    for convolution, path in pairs:
        norm: Any = result.get_submodule(path)
        if isinstance(norm, nn.BatchNorm2d):
            statistics: Any = norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
            convolution.weight, convolution.bias = fuse_conv_bn_weights(
                convolution.weight, convolution.bias, *statistics
            )
            result.set_submodule(path, getattr(norm, "act", nn.Identity()))  # timm's norms carry their activation
    # A convolution's output may have had a second use, which folding would change.
    agrees = (result(example.clone()) - expected).abs().max() <= 5e-3 * expected.abs().max()  # room for TF32
    return result if agrees else copy.deepcopy(module)


class _InFullPrecision(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.float()).to(x.dtype)


@torch.no_grad()
def optimised(module: nn.Module, input_shape: tuple[int, ...], device: Device) -> nn.Module:
    """A copy of `module` for inference alone. It takes and gives tensors of `device.dtype`."""
    device.place(module.eval())
    example = torch.randn(1, *input_shape, generator=torch.Generator().manual_seed(0)).to(device.where)
    with device.active():
        result = _folded(module, example).requires_grad_(False)
    device.place(result)
    if device.dtype == torch.float32:
        return result
    for child in result.modules():
        if not isinstance(child, nn.modules.batchnorm._BatchNorm):  # its statistics need their precision
            child._apply(lambda t: t.to(device.dtype) if t.is_floating_point() else t, recurse=False)
    try:
        result(example.to(device.dtype))
    except RuntimeError:  # an operation with no bf16 form, such as local response normalisation on a CPU
        return _InFullPrecision(copy.deepcopy(module))
    return result


def _in_halves_if_need_be(forward: Forward, tensors: list[Tensor]) -> list[np.ndarray]:
    try:
        return [to_array(output) for output in forward(*tensors)]
    except RuntimeError as error:
        if len(tensors[0]) == 1 or not is_out_of_memory(error):
            raise
    halves = zip(*(tensor.chunk(2) for tensor in tensors))
    outputs = [_in_halves_if_need_be(forward, list(half)) for half in halves]
    return [np.concatenate(parts) for parts in zip(*outputs)]


def run(forward: Forward, batch: Sequence[np.ndarray | Tensor], device: Device) -> list[np.ndarray]:
    with torch.inference_mode(), device.active(), memory_advice("Close other programs, or use --device cpu."):
        tensors = [(part if isinstance(part, Tensor) else to_tensor(part)).to(device.where) for part in batch]
        return _in_halves_if_need_be(forward, tensors)


def stream(forward: Forward, feed: Feed, size: int, order: np.ndarray | None = None) -> Iterator[list[np.ndarray]]:
    """The outputs of `forward` for each batch of the feed."""
    for batch in feed.batches(np.arange(len(feed)) if order is None else order, size):
        yield run(forward, batch, feed.device)


def collect(forward: Forward, feed: Feed, size: int, processes: Processes) -> list[np.ndarray]:
    """The outputs for the whole feed, in order. Each row is run once, in one of the processes."""
    own = np.array_split(np.arange(len(feed)), processes.count)[processes.index]
    chunks = [chunk for share in processes.gather(list(stream(forward, feed, size, own))) for chunk in share]
    return [np.concatenate(parts) for parts in zip(*chunks)]
