"""Decoding an image to what a viewer shows."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import BinaryIO, NamedTuple

import numpy as np
from PIL import Image, ImageOps

from hiertool.data.limit import pixel_limit
from hiertool.files import PathLike

SURVEYED = 200
Source = PathLike | BinaryIO | Image.Image | np.ndarray
ValueRange = tuple[float, float]  # the values shown as black and as white


class PixelFormat(NamedTuple):
    size: int
    channels: int
    value_range: ValueRange | None = None  # for 16-bit and float images; without it, each goes by its own type
    pad: bool = False  # keep the aspect, and fill the square with the border's colour


class Survey(NamedTuple):
    side: int  # that most images fit in
    grey: bool
    value_range: ValueRange | None  # None where all have 8 bits


def _is_deep(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def _to_8_bits(image: Image.Image, value_range: ValueRange | None) -> Image.Image:
    """Pillow's own conversion clips 16-bit and floating-point images to white."""
    values = np.asarray(image, np.float32)
    top = np.nanmax(values)
    white = 65535 if image.mode.startswith("I;16") or top > 255 else 1 if image.mode == "F" and top <= 1 else 255
    low, high = value_range or (0, white)
    return Image.fromarray((np.nan_to_num(values - low) * (255 / (high - low))).round().clip(0, 255).astype(np.uint8))


def viewed(image: Image.Image, value_range: ValueRange | None = None) -> Image.Image:
    """An open image as a viewer shows it: RGB or L, upright, on white. It may be `image` itself."""
    if image.getexif().get(0x0112, 1) != 1:
        image = ImageOps.exif_transpose(image)
    if _is_deep(image):
        image = _to_8_bits(image, value_range)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode in ("L", "RGB") else image.convert("RGB")


@contextmanager
def opened(source: PathLike | BinaryIO, side: int | None = None) -> Iterator[Image.Image]:
    """A file's image, loaded, within the pixel limit. A JPEG is decoded no larger than it takes to cover `side`."""
    with Image.open(source) as image:
        if image.width * image.height > pixel_limit():
            raise Image.DecompressionBombError
        if image.format in ("JPEG", "MPO"):  # in one call, so that the thread seldom waits for the interpreter
            image.decodermaxblock = max(2**16, image.width * image.height)
        if side:
            image.draft(None, (side, side))
        image.load()
        yield image


def _from_array(array: np.ndarray) -> Image.Image:
    if array.dtype.kind == "f" and array.size and 0 <= array.min() <= array.max() <= 1:
        array = (array * 255).round().astype(np.uint8)
    if array.dtype != np.uint8 or array.ndim < 2 or array.shape[2:] not in ((), (1,), (3,), (4,)):
        raise ValueError(
            f"an array must be (height, width[, channels]), uint8 or 0 to 1, not {array.dtype} {array.shape}"
        )
    return Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array)


def view(source: Source, side: int | None = None, value_range: ValueRange | None = None) -> Image.Image | str:
    """`opened` and `viewed` in one: the picture in its own aspect, or the reason why it cannot be read."""
    try:
        if isinstance(source, np.ndarray | Image.Image):
            return viewed(_from_array(source) if isinstance(source, np.ndarray) else source, value_range)
        with opened(source, side) as image:
            return viewed(image, value_range)
    except Image.DecompressionBombError:
        return f"it has more than {pixel_limit():,} pixels, which is the limit; shrink it"
    except Image.UnidentifiedImageError:
        return "it is empty, or not an image in a format that Pillow reads"
    except Exception as error:  # Pillow's decoders raise many kinds
        return getattr(error, "strerror", None) or str(error) or type(error).__name__


def _padded(image: Image.Image, size: int) -> Image.Image:
    width, height = (max(1, round(side * size / max(image.size))) for side in image.size)
    image = image.resize((width, height), Image.Resampling.BICUBIC)
    pixels = np.atleast_3d(np.asarray(image))
    border = np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]])
    square = Image.new(image.mode, (size, size), tuple(np.median(border, axis=0).astype(int).tolist()))
    square.paste(image, ((size - width) // 2, (size - height) // 2))
    return square


def squared(image: Image.Image, format: PixelFormat) -> np.ndarray:
    """A viewed image as uint8 (size, size, channels)."""
    size = format.size
    if format.channels == 1 and image.mode != "L":
        image = image.convert("L")
    if image.size != (size, size):
        image = _padded(image, size) if format.pad else image.resize((size, size), Image.Resampling.BICUBIC)
    if format.channels == 3 and image.mode != "RGB":
        image = image.convert("RGB")
    return np.asarray(image).reshape(size, size, format.channels)


def decode(source: Source, format: PixelFormat) -> np.ndarray | str:
    """The whole image as uint8 (size, size, channels), or the reason why it cannot be read."""
    image = view(source, format.size, format.value_range)
    return image if isinstance(image, str) else squared(image, format)


def survey(paths: Sequence[str]) -> Survey:
    """What a set's images are like, from an even sample."""
    sides, grey, ends = [], True, []
    for path in sorted(paths)[:: max(1, len(paths) // SURVEYED)]:
        try:
            with Image.open(path) as image:
                sides.append(max(image.size))
                grey &= Image.getmodebase(image.mode) == "L"
                if _is_deep(image):
                    ends += np.nanquantile(np.asarray(image), [0.001, 0.999]).tolist()
        except Exception:  # named later, when it is decoded
            continue
    value_range = (min(ends), max(ends)) if len(set(ends)) > 1 else None
    return Survey(int(np.quantile(sides or [1], 0.9)), grey, value_range)
