"""An encoder converted for ONNX Runtime, and kept in the cache so that a later command needs no torch."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Literal

import numpy as np

from hiertool import cache
from hiertool.config.settings import Hardware
from hiertool.model.runtime import ONE_AT_A_TIME, Session

if TYPE_CHECKING:
    from hiertool.model.encoder import Encoder

VERSION = 1  # raise it when the same encoder would come to be converted in another way
EXACT = Hardware(device="cpu", precision="fp32")
TOLERANCE = 1e-3  # of the largest feature
PATTERN_BLOCKS = (4, 12, 36)  # along a side
REFUSED = b"-"  # stands for a model that cannot be converted, so that the cache remembers that too


@dataclass(frozen=True)
class Conversion:
    name: str  # of its entry in the cache
    model: bytes

    @cached_property
    def key(self) -> str:
        """Of its content, since the images that calibrated it are part of what it computes."""
        return cache.key("runtime", np.frombuffer(self.model, np.uint8))

    @property
    def is_calibrated(self) -> bool:
        """For int8: whether other images would have given another conversion."""
        return ONE_AT_A_TIME.encode() not in self.model


def _convert(encoder: "Encoder", precision: Literal["fp32", "int8"], pixels: np.ndarray) -> bytes:
    import torch

    from hiertool.engine import device as devices
    from hiertool.engine import inference
    from hiertool.model.extractor import Extractor
    from hiertool.model.onnx import NotConvertible, quantised, to_onnx

    device, outputs = devices.choose(EXACT), [f"features{number}" for number in range(len(encoder.keys))]
    extractor = Extractor(encoder.cut, device)
    try:
        model = to_onnx(extractor, [torch.tensor(pixels[:2])], ["images"], outputs)
        content = (quantised(model, pixels) if precision == "int8" else model).SerializeToString()
    except NotConvertible:
        return REFUSED

    # Tracing records one path through a model's code, so the result is tried on other pixels, and on only one image.
    trial = 255 - pixels[:1]
    try:
        found = Session(content)(trial)
    except Exception:  # ONNX Runtime's errors share no base class
        return REFUSED
    if precision == "fp32":
        pairs = zip(found, inference.run(extractor, [trial], device))
        if not all(np.abs(actual - wanted).max() <= TOLERANCE * np.abs(wanted).max() for actual, wanted in pairs):
            return REFUSED
    return content


def _with_patterns(pixels: np.ndarray) -> np.ndarray:
    """A few pictures of coloured blocks widen the ranges, in case the first images are all dark, or all flat."""
    rng, side = np.random.default_rng(0), pixels.shape[1]
    patterns = []
    for blocks in PATTERN_BLOCKS:
        colours = rng.integers(48, 208, (blocks, blocks, pixels.shape[3]), np.uint8)
        places = np.arange(side) * blocks // side
        patterns.append(colours[places][:, places])
    return np.concatenate([pixels, patterns])


def _entry(name: str, produce: Callable[[], bytes]) -> Conversion | None:
    model = cache.blob(name, produce)
    return None if model == REFUSED else Conversion(name, model)


def in_fp32(encoder: "Encoder", pixels: np.ndarray) -> Conversion | None:
    return _entry(cache.key("converted", VERSION, encoder.keys, "fp32"), lambda: _convert(encoder, "fp32", pixels))


def in_int8(encoder: "Encoder", pixels: np.ndarray, *, shared: bool) -> Conversion | None:
    """Calibrated on `pixels`; or, if `shared`, on those that came first, so that a changed set keeps its features."""
    name = cache.key("converted", VERSION, encoder.keys, "int8", None if shared else pixels)
    return _entry(name, lambda: _convert(encoder, "int8", _with_patterns(pixels)))


def _choice_key(encoder: "Encoder") -> str:
    return cache.key("choice", VERSION, encoder.keys, encoder.images_key)


def remember(encoder: "Encoder", conversion: Conversion) -> None:
    """Note that a conversion agrees with fp32 on the images of the encoder's run."""
    if encoder.images_key:
        cache.blob(_choice_key(encoder), f"{conversion.name} {conversion.key}".encode)


def remembered(encoder: "Encoder") -> Conversion | None:
    def gone() -> bytes:
        raise FileNotFoundError

    try:
        name, key = cache.blob(_choice_key(encoder), gone).decode().split()
        conversion = Conversion(name, cache.blob(name, gone))
    except FileNotFoundError:
        return None
    return conversion if conversion.key == key else None
