"""The limit on an image's pixels."""

import warnings

from PIL import Image

MAX_PIXELS = 250_000_000


def pixel_limit() -> int:
    """Pillow has a limit too, for the whole process: it refuses twice its own setting."""
    return min(MAX_PIXELS, 2 * (Image.MAX_IMAGE_PIXELS or MAX_PIXELS))


def lift_pillows_limit() -> None:
    """For the command alone. A program that imports hiertool keeps its own."""
    Image.MAX_IMAGE_PIXELS = MAX_PIXELS
    warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # `decode` refuses those itself
    warnings.filterwarnings("ignore", category=UserWarning, module="PIL")  # faulty metadata, which costs no picture
