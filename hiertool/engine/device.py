"""The device and precision to work in."""

import os
from dataclasses import dataclass

import torch

from hiertool.config.settings import Hardware
from hiertool.engine.memory import keep_freed_memory
from hiertool.errors import InputError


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
        keep_freed_memory()
    bf16 = hardware.precision == "bf16" or (hardware.precision == "auto" and _has_bf16(where))
    return Device(where, torch.bfloat16 if bf16 else torch.float32)
