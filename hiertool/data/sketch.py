"""What is kept of an image to find its near copies: a sketch for the cache, and a shorter signature for a run."""

import math
from datetime import datetime
from functools import cache
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image

from hiertool.data.decode import ValueRange, view

SKETCH_VERSION = 1
SIDE = 32
NO_TIME = 0
SKETCH = np.dtype(
    [
        ("grey", np.uint8, (SIDE, SIDE)),
        ("colours", np.uint8, (4, 4, 3)),
        ("time", "<i8"),  # of capture, in seconds
        ("side", np.uint8),  # of a square with as many pixels, up to SIDE
    ]
)
SKETCH_BYTES = SKETCH.itemsize

WAVES = 91  # the slowest cosine waves of the grey picture: as much as a blur of 10 by 10 cells holds
SIGNATURE = np.dtype(
    [("waves", np.int8, WAVES), ("contrast", np.uint8), ("colour", np.uint8, 3), ("side", np.uint8)],
)
BLUR_SIDE = 16
CONTRAST_STEPS = 16  # for each doubling
BATCH = 4096


def _capture_time(image: Image.Image) -> int:
    if "exif" not in image.info:
        return NO_TIME
    try:
        text = image.getexif().get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal]
        return int((datetime.strptime(text[:19], "%Y:%m:%d %H:%M:%S") - datetime.min).total_seconds())
    except Exception:  # absent, or damaged in one of many ways; the picture is still good
        return NO_TIME


def sketch(file: BinaryIO, value_range: ValueRange | None = None) -> np.ndarray | str:
    """SKETCH_BYTES of uint8, or the reason why the image cannot be read."""
    image = view(file, 2 * SIDE, value_range)
    if isinstance(image, str):
        return image
    small = image.resize((SIDE, SIDE), Image.Resampling.BICUBIC, reducing_gap=3)
    grey, colours = small.convert("L"), small.reduce(SIDE // 4).convert("RGB")
    time = _capture_time(image).to_bytes(8, "little")
    side = min(SIDE, math.isqrt(image.width * image.height))
    return np.frombuffer(grey.tobytes() + colours.tobytes() + time + bytes([side]), np.uint8)


def fields(rows: np.ndarray, layout: np.dtype) -> np.ndarray:
    """Sketches or signatures, uint8 (n, bytes), as n records with named fields."""
    return np.ascontiguousarray(rows).reshape(-1).view(layout)


@cache
def _waves(side: int) -> tuple[np.ndarray, np.ndarray]:
    """The slowest cosine waves after the constant one, as (WAVES, side * side), and their frequencies."""
    down, across = np.divmod(np.arange(BLUR_SIDE**2), BLUR_SIDE)
    slowest = np.argsort(down**2 + across**2, kind="stable")[1 : WAVES + 1]
    down, across = down[slowest], across[slowest]
    cosines = np.cos(np.pi * np.arange(BLUR_SIDE)[:, None] * (np.arange(side) + 0.5) / side)
    cosines[1:] *= np.sqrt(2)
    waves = (cosines[down, :, None] * cosines[across, None, :]).reshape(WAVES, -1)
    return waves.astype(np.float32), np.hypot(down, across).astype(np.float32)


def signatures(sketches: np.ndarray) -> np.ndarray:
    """uint8 (n, 96), never all zero. It holds no pixels, and no detail finer than a tenth of the side."""
    records = fields(sketches, SKETCH)
    result = np.zeros(len(records), SIGNATURE)
    waves, frequencies = _waves(SIDE)
    waves = waves.T * frequencies / SIDE**2  # fast waves are faint in photos, and are raised to fill a byte too
    toward_centre = np.outer([1, 3, 3, 1], [1, 3, 3, 1]).reshape(-1) / 64
    for start in range(0, len(records), BATCH):
        batch, out = records[start : start + BATCH], result[start : start + BATCH]
        strengths = batch["grey"].reshape(len(batch), -1).astype(np.float32) @ waves
        contrast = np.ceil(np.log2(np.abs(strengths).max(1).clip(1)) * CONTRAST_STEPS)
        out["waves"] = np.rint(strengths * 127 / 2 ** (contrast[:, None] / CONTRAST_STEPS))
        out["contrast"], out["side"] = contrast, batch["side"]
        out["colour"] = np.rint(toward_centre @ batch["colours"].reshape(len(batch), -1, 3))
    return result.view(np.uint8).reshape(len(records), SIGNATURE.itemsize)


def amplitudes(records: np.ndarray) -> np.ndarray:
    """float32 (n, WAVES), of SIGNATURE records. The distance between two is a typical difference in grey levels."""
    scales = np.exp2(records["contrast"].astype(np.float32) / CONTRAST_STEPS) / 127
    return records["waves"] * scales[:, None] / _waves(BLUR_SIDE)[1]


def blurs(records: np.ndarray) -> np.ndarray:
    """float32 (n, BLUR_SIDE, BLUR_SIDE): the light and shade that SIGNATURE records describe, around 0."""
    return (amplitudes(records) @ _waves(BLUR_SIDE)[0]).reshape(-1, BLUR_SIDE, BLUR_SIDE)
