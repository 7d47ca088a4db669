"""Images with more than 8 bits a pixel: which values are black and white."""

import math
from collections.abc import Iterable

import numpy as np
from PIL import Image

from hiertool.data.limit import pixel_limit

ValueRange = tuple[float, float]  # the values shown as black and as white
USUAL_WHITES = (1.0, 255.0, 65535.0)
OVERSHOOT = 1.25  # resampling and filters leave values somewhat above white
NO_DATA = (-9999, -32768)  # as maps and surveys mark a gap
OUTLIERS = 0.001  # the share of an image's pixels, at each end, that may be dead or hot


def is_deep(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def to_8_bits(image: Image.Image, value_range: ValueRange) -> Image.Image:
    """Pillow's own conversion clips 16-bit and floating-point images to white."""
    low, high = value_range
    values = np.nan_to_num(np.asarray(image, np.float32), nan=low).clip(low, high)
    return Image.fromarray(((values - low) * (255 / (high - low))).round().astype(np.uint8))


def own_range(mode: str, tiles: Iterable[Image.Image]) -> ValueRange:
    """For an image outside any set: from 0 to the first usual white that holds its values."""
    if mode.startswith("I;16"):
        return 0.0, USUAL_WHITES[-1]
    top = max(float(np.nan_to_num(np.asarray(tile, np.float32), posinf=0).max()) for tile in tiles)
    whites = USUAL_WHITES if mode == "F" else USUAL_WHITES[1:]
    return 0.0, next((white for white in whites if top <= white * OVERSHOOT), whites[-1])


def _ends(image: Image.Image) -> list[float]:
    if image.width * image.height > pixel_limit():
        return []
    try:
        small = image.resize([min(side, 512) for side in image.size], Image.Resampling.NEAREST)  # type: ignore[arg-type]
    except Exception:  # named later, when it is decoded
        return []
    values = np.asarray(small, np.float64)
    values = values[(np.abs(values) < 1e30) & ~np.isin(values, NO_DATA)]
    return np.quantile(values, [OUTLIERS, 1 - OUTLIERS]).tolist() if values.size else []


def shared_range(images: Iterable[Image.Image]) -> ValueRange | None:
    """One range for a set, so that a value is one grey in every image: a usual one, if the set fills most of it."""
    ends = [end for image in images for end in _ends(image)]
    if len(set(ends)) < 2:
        return None
    low, high = min(ends), max(ends)
    for white in USUAL_WHITES:
        if -0.05 * white <= low and high <= 1.05 * white and high - low >= white / 2:
            return 0.0, white
    step = 2.0 ** math.floor(math.log2((high - low) / 8))  # round numbers, which one more image seldom changes
    return math.floor(low / step) * step, math.ceil(high / step) * step
