"""The device and precision to work in."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from hiertool import cache
from hiertool.config.settings import Hardware
from hiertool.errors import HiertoolError, InputError

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4  # from glibc's malloc.h


@dataclass(frozen=True)
class Device:
    where: torch.device
    dtype: torch.dtype

    def __str__(self) -> str:
        return f"{self.where.type} in {'bf16' if self.dtype == torch.bfloat16 else 'fp32'}"

    @property
    def is_cpu(self) -> bool:
        return self.where.type == "cpu"

    @property
    def is_cuda(self) -> bool:
        return self.where.type == "cuda"

    def autocast(self) -> torch.autocast:
        # Without its cache of cast weights, which a CUDA graph would capture stale.
        return torch.autocast(self.where.type, torch.bfloat16, self.dtype == torch.bfloat16, cache_enabled=False)

    def place(self, module: torch.nn.Module) -> None:
        module.to(self.where)
        for child in module.modules():
            if self.is_cpu and self.dtype == torch.bfloat16 and hasattr(child, "fused_attn"):
                child.fused_attn = False  # type: ignore[assignment]  # timm's plain attention is the faster there
        for parameter in module.parameters():
            if parameter.ndim == 4:
                parameter.data = parameter.data.to(memory_format=torch.channels_last)


def _has_bf16(where: torch.device) -> bool:
    if where.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return where.type == "cpu" and torch.backends.mkldnn.is_available() and torch.cpu._is_avx512_bf16_supported()


def _keep_freed_memory() -> None:
    """glibc hands each large tensor back to the kernel, and every step then pays to fault its pages in again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_MAX, 0)
        libc.mallopt(M_TRIM_THRESHOLD, 2**30)


def choose(hardware: Hardware) -> Device:
    cuda, mps = torch.cuda.device_count() if torch.cuda.is_available() else 0, torch.backends.mps.is_available()
    name = ("cuda" if cuda else "mps" if mps else "cpu") if hardware.device == "auto" else hardware.device
    if name == "cuda" and cuda:
        name = f"cuda:{os.environ.get('LOCAL_RANK', 0)}"
    present = ["cpu", *(f"cuda:{index}" for index in range(cuda)), *["mps"] * mps]
    if name not in present:
        raise InputError(f"This machine has no device '{name}'. Choose --device from: {', '.join(present)}.")
    where = torch.device(name)
    if where.type == "cuda":
        torch.cuda.set_device(where)
        torch.backends.cudnn.allow_tf32 = hardware.precision != "fp32"
    elif where.type == "cpu":
        _keep_freed_memory()
    bf16 = hardware.precision == "bf16" or (hardware.precision == "auto" and _has_bf16(where))
    return Device(where, torch.bfloat16 if bf16 else torch.float32)


def compile_module(module: torch.nn.Module) -> None:
    """In place, so that no key is renamed. Where compiling fails, the module runs as it is."""
    # Kernels are worth keeping for longer than /tmp does. Importing torch has already filled in its own default.
    if "torchinductor_" in os.environ.get("TORCHINDUCTOR_CACHE_DIR", "torchinductor_"):
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(cache.folder() / cache.COMPILED)
    module.compile(dynamic=False)
    torch._dynamo.config.suppress_errors = True


@contextmanager
def fixed_shapes() -> Iterator[None]:
    """Let cuDNN search for the fastest kernels, which pays only while every batch has one shape."""
    before, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, True
    try:
        yield
    finally:
        torch.backends.cudnn.benchmark = before


def is_out_of_memory(error: RuntimeError) -> bool:
    return any(sign in str(error) for sign in ("out of memory", "can't allocate memory"))


@contextmanager
def memory_advice(flags: str) -> Iterator[None]:
    """Turn running out of memory into a message that names what to change."""
    try:
        yield
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        raise HiertoolError(f"The device ran out of memory. Lower {flags}.") from None


def to_array(tensor: Tensor) -> np.ndarray:
    """NumPy has no bf16, so it travels as the same bits in int16."""
    tensor = tensor.detach().cpu()
    return (tensor.view(torch.int16) if tensor.dtype == torch.bfloat16 else tensor).numpy()


def to_tensor(array: np.ndarray) -> Tensor:
    tensor = torch.from_numpy(array if array.flags.writeable else np.array(array))
    return tensor.view(torch.bfloat16) if tensor.dtype == torch.int16 else tensor
