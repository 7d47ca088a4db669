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
from hiertool.console import notice
from hiertool.errors import InputError
from hiertool.model import converted
from hiertool.model.converted import EXACT, Conversion
from hiertool.model.runtime import Session, processor_kind, thread_count

if TYPE_CHECKING:
    from hiertool.engine.device import Device
    from hiertool.model.encoder import Encoder

SAMPLE = 32  # images on which int8 is calibrated and checked
INT8_FROM_SIDE = 96  # a network for smaller images is quick as it is, and trying int8 takes seconds
# Of int8's features, as a share of how much fp32's differ between images. On fine-grained classes 0.1 to 0.15 costs
# about a tenth of a point of accuracy, and 0.23 nearly a whole one. A sample's figure strays by about 0.015.
MOST_ERROR = 0.17
RACES, RACED_IMAGES = 4, 4
HEAD_START = 1.1  # int8 wins a close race, since later commands then need not load torch
IMAGES_PER_THREAD = 4  # in a batch, so that few threads stand idle at its end
Sample = Callable[[], np.ndarray]


@dataclass(frozen=True)
class Runtime:
    precision: Precision
    key: str  # all about it that changes the outputs
    run: Callable[[np.ndarray], list[np.ndarray]]
    batch_size: int
    device: "Device | None" = None  # torch's, unless the encoder is converted
    suits_few_only: bool = False  # chosen for a quick answer to a few images, not for many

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


def _converted(conversion: Conversion, precision: Precision, *, few: bool = False) -> Runtime:
    session = once(lambda: Session(conversion.model, few=few))
    size = max(SAMPLE, IMAGES_PER_THREAD * thread_count())
    return Runtime(precision, conversion.key, lambda pixels: session()(pixels), size, suits_few_only=few)


def _seconds(runtime: Runtime, pixels: np.ndarray) -> float:
    times = []
    for _ in range(2):  # the first also warms up
        start = time.perf_counter()
        runtime.run(pixels)
        times.append(time.perf_counter() - start)
    return min(times)


def _wins(int8: Runtime, usual: Runtime, pixels: np.ndarray) -> bool:
    """The verdict is kept, and another program may hold the cores for a moment. So a lost race is run again."""
    own, other = [], []
    for _ in range(RACES):
        own.append(_seconds(int8, pixels))
        other.append(_seconds(usual, pixels))
        if min(own) < HEAD_START * min(other):
            return True
    return False


def _int8_is_faster(encoder: "Encoder", sample: Sample, conversion: Callable[[], Conversion | None]) -> bool:
    def race() -> bytes:
        usual = _in_torch(encoder, encoder.hardware)
        if not (usual.device and usual.device.is_cpu) or not (int8 := conversion()):
            return b"torch"
        pixels = np.resize(sample(), (max(RACED_IMAGES, thread_count()), *sample().shape[1:]))
        return b"int8" if _wins(_converted(int8, "int8"), usual, pixels) else b"torch"

    # A GPU that is installed later changes the key, though torch is not asked.
    gpu_signs = [bool(shutil.which("nvidia-smi")), *map(os.path.exists, ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg"))]
    machine = processor_kind(), gpu_signs, os.environ.get("CUDA_VISIBLE_DEVICES")
    return cache.blob(cache.key("race", encoder.keys, machine, encoder.hardware.device), race) == b"int8"


def relative_error(actual: np.ndarray, expected: np.ndarray) -> float:
    """Against the differences between images, since features that all images share decide nothing."""
    return float(np.linalg.norm(actual - expected) / (np.linalg.norm(expected - expected.mean(axis=0)) + 1e-12))


def _checked_int8(encoder: "Encoder", pixels: np.ndarray) -> tuple[Conversion | None, bool]:
    """A conversion, and whether it agrees with fp32. Half of the pixels calibrate it, and the others check it."""
    calibrating, checking = pixels[::2], pixels[1::2]

    def features(runtime: Runtime) -> list[np.ndarray]:
        return encoder.cut.pooled(runtime.run(checking), runtime.top_device)

    expected = once(lambda: features(_in_torch(encoder, EXACT)))

    def agrees(conversion: Conversion) -> bool:
        def check() -> bytes:
            pairs = zip(features(_converted(conversion, "int8")), expected())
            return str(max(relative_error(*pair) for pair in pairs)).encode()

        return float(cache.blob(cache.key("error", conversion.key, checking), check)) <= MOST_ERROR

    conversion = converted.in_int8(encoder, calibrating, shared=True)
    if conversion and conversion.is_calibrated and not agrees(conversion):
        conversion = converted.in_int8(encoder, calibrating, shared=False)
    if conversion and agrees(conversion):
        converted.remember(encoder, conversion)
        return conversion, True
    return conversion, False


def _int8_if_it_pays(encoder: "Encoder", sample: Sample) -> Conversion | None:
    if known := converted.remembered(encoder):
        return known if _int8_is_faster(encoder, sample, lambda: known) else None
    if len(sample()) < SAMPLE:  # too few images to judge by
        return None
    if not _int8_is_faster(encoder, sample, lambda: converted.in_int8(encoder, sample()[::2], shared=True)):
        return None
    conversion, agrees = _checked_int8(encoder, sample())
    return conversion if agrees else None


def _int8_as_asked(encoder: "Encoder", sample: Sample) -> Conversion:
    conversion = converted.remembered(encoder)
    if not conversion and len(sample()) < SAMPLE:
        conversion = converted.in_int8(encoder, sample(), shared=False)
    elif not conversion:
        conversion, agrees = _checked_int8(encoder, sample())
        if conversion and not agrees:
            notice(
                "On these images int8 strays further from fp32 than --precision auto allows, which may cost accuracy"
            )
    if not conversion:
        raise InputError("This backbone cannot be converted to int8. Drop --precision int8.")
    return conversion


def choose(encoder: "Encoder", pixels: Sample, *, few: bool) -> Runtime:
    @once
    def sample() -> np.ndarray:
        found = pixels()
        return found[:: max(1, len(found) // SAMPLE)][:SAMPLE]

    hardware = encoder.hardware
    may_use_cpu = hardware.device in ("auto", "cpu")
    if hardware.precision == "int8":
        if not may_use_cpu:
            raise InputError(f"--precision int8 runs on a CPU, not on --device {hardware.device}. Drop one of them.")
        return _converted(_int8_as_asked(encoder, sample), "int8", few=few)
    if hardware.precision == "auto" and may_use_cpu:
        if encoder.preprocessing.size >= INT8_FROM_SIDE and (int8 := _int8_if_it_pays(encoder, sample)):
            return _converted(int8, "int8", few=few)
        if few and (exact := converted.in_fp32(encoder, sample())):  # starting torch would take longer than the work
            return _converted(exact, "fp32", few=True)
    return _in_torch(encoder, hardware)
