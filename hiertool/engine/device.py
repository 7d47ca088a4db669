"""The device and precision to work in."""

import os
from dataclasses import dataclass

import torch

from hiertool.config.settings import Hardware
from hiertool.engine.memory import keep_freed_memory
from hiertool.errors import InputError

CAPS_BELOW_BF16 = ("SSE41", "AVX", "AVX2", "AVX2_VNNI", "AVX2_VNNI_2", "AVX512_CORE", "AVX512_CORE_VNNI")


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
    """Whether bf16 is native. On a CPU, the caps that users can set on torch's and oneDNN's instructions count."""
    if where.type == "cuda":
        return bool(torch.version.hip) or torch.cuda.get_device_capability(where) >= (8, 0)
    if where.type != "cpu" or not torch.backends.mkldnn.is_available():
        return False
    cap = os.environ.get("ONEDNN_MAX_CPU_ISA", os.environ.get("DNNL_MAX_CPU_ISA", ""))
    if cap.upper() in CAPS_BELOW_BF16 or torch.backends.cpu.get_cpu_capability() != "AVX512":
        return False
    return torch.cpu._is_avx512_bf16_supported()


def usable_devices() -> list[str]:
    names = ["cpu"]
    if torch.cuda.is_available():
        names += [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    if torch.backends.mps.is_available():
        names.append("mps")
    return names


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
    bf16 = hardware.precision == "bf16" or (hardware.precision != "fp32" and _has_bf16(where))
    return Device(where, torch.bfloat16 if bf16 else torch.float32)
