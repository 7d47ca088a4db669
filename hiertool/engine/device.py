"""The device and precision to work in. Choosing them changes nothing in the process, and holds no memory on a GPU."""

import os
import re
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Protocol

import torch

from hiertool.console import notice
from hiertool.errors import InputError

CAPS_BELOW_BF16 = ("SSE41", "AVX", "AVX2", "AVX2_VNNI", "AVX2_VNNI_2", "AVX512_CORE", "AVX512_CORE_VNNI")


class Hardware(Protocol):
    """Any settings that name a device and a precision."""

    @property
    def device(self) -> str: ...

    @property
    def precision(self) -> str: ...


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

    @property
    def is_mps(self) -> bool:
        return self.where.type == "mps"

    @property
    def has_graphs(self) -> bool:
        return self.is_cuda

    def autocast(self) -> torch.autocast:
        # Without its cache of cast weights, which a CUDA graph would capture stale.
        return torch.autocast(self.where.type, torch.bfloat16, self.dtype == torch.bfloat16, cache_enabled=False)

    def place(self, module: torch.nn.Module) -> None:
        module.to(self.where)
        for child in module.modules():
            if self.is_cpu and self.dtype == torch.bfloat16 and hasattr(child, "fused_attn"):
                child.fused_attn = False  # type: ignore[assignment]  # timm's plain attention is the faster there
        layout = torch.contiguous_format if self.is_mps else torch.channels_last  # workarounds.py says why
        for parameter in module.parameters():
            if parameter.ndim == 4:
                parameter.data = parameter.data.to(memory_format=layout)

    @contextmanager
    def active(self) -> Iterator[None]:
        """Within the block this is the current GPU, and fp32 means fp32: cuDNN would round it to TF32."""
        if not self.is_cuda:
            yield
            return
        cudnn = torch.backends.cudnn
        rounds = self.dtype == torch.float32 and cudnn.conv.fp32_precision != "ieee" and cudnn.allow_tf32  # type: ignore[attr-defined]
        if rounds:
            cudnn.allow_tf32 = False
        try:
            with torch.cuda.device(self.where):
                yield
        finally:
            if rounds:
                cudnn.allow_tf32 = True

    def keeping_random_state(self) -> AbstractContextManager[None]:
        """After the block, torch's random numbers go on as if it had not run."""
        if self.is_cuda or self.is_mps:
            return torch.random.fork_rng([self.where.index or 0], device_type=self.where.type)
        return torch.random.fork_rng([])

    def seed(self, seed: int) -> None:
        """Seed the host and this device. `torch.manual_seed` would seed every other GPU too."""
        torch.default_generator.manual_seed(seed)
        if self.is_cuda:
            torch.cuda.default_generators[self.where.index].manual_seed(seed)
        elif self.is_mps:
            torch.mps.manual_seed(seed)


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


def _has_kernels(index: int) -> bool:
    """Whether this build of torch can run on a GPU. It counts those that are too old or too new for it as well."""
    builds = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    with warnings.catch_warnings(action="ignore"):  # torch's own, of many lines
        card = torch.cuda.get_device_capability(index)
    for kind, major, minor in builds:
        # Machine code (sm) runs on later cards of its own generation, and portable code (compute) on all later ones.
        if (int(major), int(minor)) <= card and (kind == "compute" or int(major) == card[0]):
            return True
    return not builds  # AMD's builds name their cards in another way


def _counted_gpus() -> list[str]:
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    return [f"cuda:{index}" for index in range(count)]


def usable_devices() -> list[str]:
    """Their names, the best first."""
    names = [name for index, name in enumerate(_counted_gpus()) if _has_kernels(index)]
    if torch.backends.mps.is_available():
        names.append("mps")
    return [*names, "cpu"]


def _lacks_kernels(name: str) -> str:
    major, minor = torch.cuda.get_device_capability(name)
    card = f"{torch.cuda.get_device_name(name)} ({name}, sm_{major}{minor})"
    return f"torch {torch.__version__} cannot run on the {card}. pytorch.org lists builds for other GPUs"


def _device_name(wanted: str) -> str:
    if wanted == "cpu":
        return wanted
    usable, counted = usable_devices(), _counted_gpus()
    if wanted == "auto" and not usable[0].startswith("cuda"):
        if counted:
            notice(f"{_lacks_kernels(counted[0])}. Using the CPU")
        return usable[0]
    name = wanted
    if wanted in ("auto", "cuda") and counted:
        if "LOCAL_RANK" in os.environ:
            name = f"cuda:{os.environ['LOCAL_RANK']}"
        else:
            name = usable[0] if usable[0] in counted else counted[0]
    if name not in usable:
        cause = _lacks_kernels(name) if name in counted else f"This machine has no device '{name}'"
        raise InputError(f"{cause}. Choose --device from: {', '.join(usable)}.")
    return name


def choose(hardware: Hardware) -> Device:
    """torch has no int8 path, so that precision means the same here as `auto`."""
    where = torch.device(_device_name(hardware.device))
    bf16 = hardware.precision == "bf16" or (hardware.precision != "fp32" and _has_bf16(where))
    return Device(where, torch.bfloat16 if bf16 else torch.float32)
