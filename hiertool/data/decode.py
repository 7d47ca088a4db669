"""Decoding an image to what a viewer shows."""

import io
import traceback
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from PIL import Image

from hiertool.data import depth
from hiertool.data.depth import ValueRange
from hiertool.data.limit import pixel_limit
from hiertool.data.metadata import orientation, without_metadata
from hiertool.files import PathLike

SURVEYED, SURVEYED_DEEP = 200, 1000
LARGE = 50_000_000  # pixels; a larger image is shrunk in tiles, so that it is never held twice
TILE = 2048
Source = PathLike | BinaryIO | Image.Image | np.ndarray


class PixelFormat(NamedTuple):
    size: int
    channels: int
    value_range: ValueRange | None = None  # for 16-bit and float images; without it, each goes by its own type
    pad: bool = False  # keep the aspect, and fill the square with the border's colour


class Survey(NamedTuple):
    side: int  # that most images fit in
    grey: bool
    value_range: ValueRange | None  # None where all have 8 bits
    aspect: float = 1.0  # the median of the long side over the short one


@lru_cache(maxsize=16)
def _to_srgb(profile: bytes, mode: str) -> Any:
    """The transform for a colour profile, or None if it is sRGB already, or faulty."""
    from PIL import ImageCms

    try:
        own = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if "srgb" in ImageCms.getProfileDescription(own).casefold():
            return None
        flags = ImageCms.Flags.NOCACHE  # so that threads can share it
        return ImageCms.buildTransform(own, ImageCms.createProfile("sRGB"), mode, "RGB", flags=flags)
    except (ImageCms.PyCMSError, OSError, TypeError):
        return None


def _coloured(image: Image.Image, value_range: ValueRange | None) -> Image.Image:
    """8 bits of sRGB or grey, on white."""
    profile = image.info.get("icc_profile")
    if value_range and depth.is_deep(image):
        image = depth.to_8_bits(image, value_range)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    if image.mode not in ("L", "RGB", "CMYK"):
        image = image.convert("RGB")
    if isinstance(profile, bytes) and image.mode != "L" and (transform := _to_srgb(profile, image.mode)):
        return transform.apply(image)
    return image.convert("RGB") if image.mode == "CMYK" else image


def _tiles(image: Image.Image, side: int) -> Iterator[tuple[int, int, Image.Image]]:
    for top in range(0, image.height, side):
        for left in range(0, image.width, side):
            yield left, top, image.crop((left, top, min(left + side, image.width), min(top + side, image.height)))


def _shrunk(image: Image.Image, value_range: ValueRange | None) -> Image.Image:
    """`_coloured`, at a quarter of each side."""
    small = Image.new("L" if Image.getmodebase(image.mode) == "L" else "RGB", [-(-side // 4) for side in image.size])  # type: ignore[arg-type]
    for left, top, tile in _tiles(image, TILE):
        small.paste(_coloured(tile, value_range).reduce(4), (left // 4, top // 4))
    return small


def viewed(image: Image.Image, value_range: ValueRange | None = None) -> Image.Image:
    """An open image as a viewer shows it: RGB or L, upright, on white. It may be `image` itself; a huge one shrinks."""
    image.load()  # a TIFF turns itself upright as it loads
    turn = orientation(image)
    if depth.is_deep(image) and not value_range:
        value_range = depth.own_range(image.mode, (tile for _, _, tile in _tiles(image, TILE)))
    image = _shrunk(image, value_range) if image.width * image.height > LARGE else _coloured(image, value_range)
    return image if turn is None else image.transpose(turn)


def _identified(file: BinaryIO) -> Image.Image:
    """HEIC is opened apart, because registering its reader would change Pillow for the whole program."""
    try:
        return Image.open(file)
    except Image.UnidentifiedImageError:
        import pillow_heif

        file.seek(0)
        if not pillow_heif.is_supported(file):
            raise
        return pillow_heif.HeifImageFile(file)


def _loaded(file: BinaryIO, side: int | None) -> Image.Image:
    image = _identified(file)
    if image.width * image.height > pixel_limit():
        raise Image.DecompressionBombError
    if image.format in ("JPEG", "MPO"):  # in one call, so that the thread seldom waits for the interpreter
        image.decodermaxblock = max(2**16, image.width * image.height)  # type: ignore[attr-defined]
        if side:
            image.draft(None, (side, side))
    image.load()
    return image


@contextmanager
def opened(source: PathLike | BinaryIO, side: int | None = None) -> Iterator[Image.Image]:
    """A file's image, loaded, within the pixel limit. A JPEG is decoded no larger than it takes to cover `side`."""
    with ExitStack() as stack:
        file: Any = source if hasattr(source, "read") else stack.enter_context(open(source, "rb"))
        try:
            image = _loaded(file, side)
        except (Image.DecompressionBombError, MemoryError):
            raise
        except Exception as error:  # Pillow gives up on a whole picture for one faulty tag
            if not (stripped := without_metadata(file)):
                raise
            traceback.clear_frames(error.__traceback__)  # which hold the first attempt's pixels
            image = _loaded(io.BytesIO(stripped.content), side)
            image.info["exif"] = stripped.exif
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
        return "it is empty, or not an image in a format that hiertool reads"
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


def _sample(paths: Sequence[str], count: int) -> Iterator[Image.Image]:
    """An even sample of sorted files, opened but not loaded."""
    for path in paths[:: max(1, len(paths) // count)]:
        try:
            with open(path, "rb") as file:
                yield _identified(file)
        except Exception:  # named later, when it is decoded
            continue


def survey(paths: Sequence[str]) -> Survey:
    """What a set's images are like. It reads only headers, unless some have more than 8 bits."""
    paths = sorted(paths)
    headers = [(image.size, image.mode, depth.is_deep(image)) for image in _sample(paths, SURVEYED)]
    short, long = np.sort([size for size, _, _ in headers] or [(1, 1)], axis=1).T
    side, aspect = int(np.quantile(long, 0.9)), float(np.median(long / short.clip(min=1)))
    grey = all(Image.getmodebase(mode) == "L" for _, mode, _ in headers)
    if not any(is_deep for _, _, is_deep in headers):
        return Survey(side, grey, None, aspect)
    return Survey(side, grey, depth.shared_range(filter(depth.is_deep, _sample(paths, SURVEYED_DEEP))), aspect)
