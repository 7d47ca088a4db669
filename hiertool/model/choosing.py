"""Choosing how an encoder runs: in torch, or converted for ONNX Runtime, where that is faster and agrees."""

import os
import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache as once
from typing import TYPE_CHECKING

import numpy as np

from hiertool import cache
from hiertool.config.settings import Hardware, Precision
from hiertool.errors import InputError
from hiertool.model.runtime import Session, processor_kind

if TYPE_CHECKING:
    from hiertool.engine.device import Device
    from hiertool.model.encoder import Encoder

SAMPLE = 32  # images on which int8 is calibrated, timed and checked
CONVERTED_FROM_SIDE = 96  # a network for smaller images is quick as it is, and converting it takes seconds
MOST_ERROR = 0.3  # of int8's features, as a share of how much fp32's differ between images
BATCH_SIZE = 32
EXACT = Hardware(device="cpu", precision="fp32")
Sample = Callable[[], np.ndarray]


@dataclass(frozen=True)
class Runtime:
    precision: Precision
    key: str  # all about it that changes the outputs
    run: Callable[[np.ndarray], list[np.ndarray]]
    batch_size: int
    device: "Device | None" = None  # torch's, unless the encoder is converted
    suits_few_only: bool = False

    def __str__(self) -> str:
        return str(self.device or f"cpu in {self.precision}")

    @property
    def top_device(self) -> "Device":
        """Where torch works on these features. After a converted encoder that is in fp32, like a converted top."""
        from hiertool.engine.device import choose

        return self.device or choose(EXACT)

    def stored(self, output: np.ndarray) -> np.ndarray:
        """An output as the cache keeps it. After int8, half precision loses nothing more."""
        return output.astype(np.float16) if self.precision == "int8" and output.ndim > 2 else output


def precision_of(device: "Device") -> Precision:
    return "bf16" if device.dtype.itemsize == 2 else "fp32"


def _in_torch(encoder: "Encoder", hardware: Hardware) -> Runtime:
    from hiertool.engine import device as devices
    from hiertool.engine import inference
    from hiertool.model.extractor import Extractor

    device = devices.choose(hardware)
    extractor = once(lambda: Extractor(encoder.cut, device))  # never built if the cache has every image

    def run(pixels: np.ndarray) -> list[np.ndarray]:
        return inference.run(extractor(), [pixels], device)

    return Runtime(
        precision_of(device), str(device), run, inference.batch_size(device, encoder.preprocessing.size), device
    )


def _convert(encoder: "Encoder", sample: np.ndarray, precision: Precision) -> bytes:
    """Empty for an encoder that cannot be converted, so that the cache remembers that too."""
    import torch

    from hiertool.engine import device as devices
    from hiertool.model.extractor import Extractor
    from hiertool.model.onnx import NotConvertible, quantised, to_onnx

    outputs = [f"features{number}" for number in range(len(encoder.keys))]
    try:
        model = to_onnx(Extractor(encoder.cut, devices.choose(EXACT)), [torch.tensor(sample[:2])], ["images"], outputs)
        return (quantised(model, sample) if precision == "int8" else model).SerializeToString()
    except NotConvertible:
        return b""


def _conversion_key(encoder: "Encoder", precision: Precision) -> str:
    return cache.key("converted", encoder.keys, precision)


def _converted(encoder: "Encoder", sample: Sample, precision: Precision) -> Runtime | None:
    """The first images that it meets calibrate a conversion, and its own digest then keys what it computes."""
    model = cache.blob(_conversion_key(encoder, precision), lambda: b"=" + _convert(encoder, sample(), precision))[1:]
    if not model:
        return None
    session = once(lambda: Session(model))
    key = cache.key("runtime", np.frombuffer(model, np.uint8))
    return Runtime(precision, key, lambda pixels: session()(pixels), BATCH_SIZE, suits_few_only=precision != "int8")


def _seconds(runtime: Runtime, pixels: np.ndarray) -> float:
    times = []
    for _ in range(2):  # the first also warms up
        start = time.perf_counter()
        runtime.run(pixels)
        times.append(time.perf_counter() - start)
    return min(times)


def _race_key(encoder: "Encoder") -> str:
    """A GPU that is installed later changes the key, though torch is not asked."""
    gpu_signs = [bool(shutil.which("nvidia-smi")), *map(os.path.exists, ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg"))]
    machine = processor_kind(), gpu_signs, os.environ.get("CUDA_VISIBLE_DEVICES")
    return cache.key("race", encoder.keys, machine, encoder.hardware.device)


def _int8_is_faster(encoder: "Encoder", sample: Sample) -> bool:
    def race() -> bytes:
        usual = _in_torch(encoder, encoder.hardware)
        if not (usual.device and usual.device.is_cpu) or not (int8 := _converted(encoder, sample, "int8")):
            return b"torch"
        pixels = sample()[: usual.batch_size]
        return b"int8" if _seconds(int8, pixels) < _seconds(usual, pixels) else b"torch"

    return cache.blob(_race_key(encoder), race) == b"int8"


def relative_error(actual: np.ndarray, expected: np.ndarray) -> float:
    """Against the differences between images, since features that all images share decide nothing."""
    return float(np.linalg.norm(actual - expected) / (np.linalg.norm(expected - expected.mean(axis=0)) + 1e-12))


def _agrees(encoder: "Encoder", int8: Runtime, pixels: np.ndarray) -> bool:
    def check() -> bytes:
        pairs = zip(int8.run(pixels), _in_torch(encoder, EXACT).run(pixels))
        return b"yes" if all(relative_error(*pair) <= MOST_ERROR for pair in pairs) else b"no"

    return cache.blob(cache.key("agreement", int8.key, pixels), check) == b"yes"


def _int8_if_it_pays(encoder: "Encoder", sample: Sample) -> Runtime | None:
    is_proven = encoder.recorded == "int8"
    is_ready = cache.has(_race_key(encoder)) and cache.has(_conversion_key(encoder, "int8"))
    if not (is_proven and is_ready) and len(sample()) < SAMPLE:  # too few images to judge by
        return None
    if not _int8_is_faster(encoder, sample) or not (int8 := _converted(encoder, sample, "int8")):
        return None
    return int8 if is_proven or _agrees(encoder, int8, sample()) else None


def choose(encoder: "Encoder", sample: Sample, *, few: bool) -> Runtime:
    hardware, sample = encoder.hardware, once(sample)
    may_use_cpu = hardware.device in ("auto", "cpu")
    if hardware.precision == "int8":
        if not may_use_cpu:
            raise InputError(f"--precision int8 runs on a CPU, not on --device {hardware.device}. Drop one of them.")
        if int8 := _converted(encoder, sample, "int8"):
            return int8
        raise InputError("This backbone cannot be converted to int8. Drop --precision int8.")
    if hardware.precision == "auto" and may_use_cpu and encoder.preprocessing.size >= CONVERTED_FROM_SIDE:
        if int8 := _int8_if_it_pays(encoder, sample):
            return int8
        if few and (exact := _converted(encoder, sample, "fp32")):  # starting torch would take longer than the work
            return exact
    return _in_torch(encoder, hardware)
