"""Small copies of images to put in a page. They are encoded anew, so they hold no place, date or other metadata."""

import base64
import io
import math
from collections.abc import Sequence
from itertools import chain

from PIL import Image

from hiertool.console import progress
from hiertool.data.decode import ValueRange, view
from hiertool.data.parallel import in_parallel

LARGEST_SIDE = 1280
PIXELS_PER_CHARACTER = 9  # about what WebP at this quality gives for a photo, in base64
QUALITY = 60
TINY_SIDE = 96  # an image up to this size is enlarged on the screen, where every flaw would show


def thumbnail(path: str, length: int, value_range: ValueRange | None = None) -> str | None:
    """The whole picture as WebP in base64, as large as fits in `length` characters. None if it cannot be read."""
    side = min(LARGEST_SIDE, math.isqrt(length * PIXELS_PER_CHARACTER))
    image = view(path, side, value_range)
    if isinstance(image, str):
        return None
    while True:
        image.thumbnail((side, side), Image.Resampling.BICUBIC)
        buffer = io.BytesIO()
        image.save(buffer, "WEBP", quality=95 if max(image.size) <= TINY_SIDE else QUALITY, method=2)
        text = base64.b64encode(buffer.getvalue()).decode()
        if len(text) <= length or side <= 16:
            return text
        side = int(0.9 * max(image.size) * math.sqrt(length / len(text)))


def thumbnails(requests: Sequence[tuple[str, int]], value_range: ValueRange | None = None) -> list[str | None]:
    """A thumbnail for each path and length."""
    texts = []
    with progress("Making the page's pictures", len(requests)) as advance:
        for text in chain.from_iterable(in_parallel(lambda request: thumbnail(*request, value_range), requests, 8)):
            texts.append(text)
            advance(1)
    return texts
