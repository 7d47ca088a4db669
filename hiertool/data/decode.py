"""Decoding one image to what a viewer shows, and many in parallel."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

import numpy as np
from PIL import Image, ImageOps

from hiertool.data.limit import pixel_limit
from hiertool.files import PathLike

ITEMS_AHEAD = 256
Source = PathLike | Image.Image | np.ndarray
Item = TypeVar("Item")
Result = TypeVar("Result")


def _to_8_bits(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips 16-bit and floating-point images to white."""
    values = np.asarray(image, np.float32)
    top = np.nanmax(values)
    white = 65535 if image.mode.startswith("I;16") or top > 255 else 1 if image.mode == "F" and top <= 1 else 255
    return Image.fromarray((np.nan_to_num(values) * (255 / white)).round().clip(0, 255).astype(np.uint8))


def _pixels(image: Image.Image, size: int, channels: int) -> np.ndarray:
    if image.getexif().get(0x0112, 1) != 1:
        image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):
        image = _to_8_bits(image)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    mode = "L" if channels == 1 else "RGB"
    image = image if image.mode == mode else image.convert(mode)
    if image.size != (size, size):
        image = image.resize((size, size), Image.Resampling.BICUBIC)
    return np.asarray(image).reshape(size, size, channels)


def _from_array(array: np.ndarray) -> Image.Image:
    if array.dtype.kind == "f" and array.size and 0 <= array.min() <= array.max() <= 1:
        array = (array * 255).round().astype(np.uint8)
    if array.dtype != np.uint8 or array.ndim < 2 or array.shape[2:] not in ((), (1,), (3,), (4,)):
        raise ValueError(
            f"an array must be (height, width[, channels]), uint8 or 0 to 1, not {array.dtype} {array.shape}"
        )
    return Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array)


def decode(source: Source, size: int, channels: int) -> np.ndarray | str:
    """The whole image as uint8 (size, size, channels), or the reason why it cannot be read."""
    try:
        if isinstance(source, np.ndarray | Image.Image):
            return _pixels(_from_array(source) if isinstance(source, np.ndarray) else source, size, channels)
        with Image.open(source) as image:
            if image.width * image.height > pixel_limit():
                raise Image.DecompressionBombError
            if image.format in ("JPEG", "MPO"):  # in one call, so that the thread seldom waits for the interpreter
                image.decodermaxblock = max(2**16, image.width * image.height)
            image.draft(None, (size, size))  # a JPEG is decoded at as little as 1/8 of its side
            return _pixels(image, size, channels)
    except Image.DecompressionBombError:
        return f"it has more than {pixel_limit():,} pixels, which is the limit; shrink it"
    except Image.UnidentifiedImageError:
        return "it is empty, or not an image in a format that Pillow reads"
    except Exception as error:  # Pillow's decoders raise many kinds
        return getattr(error, "strerror", None) or str(error) or type(error).__name__


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_parallel(
    work: Callable[[Item], Result], items: Iterable[Item], chunk: int, threads: int | None = None
) -> Iterator[list[Result]]:
    """Results in order, `chunk` at a time, from threads that start at once and stay a bounded way ahead."""
    threads = threads or min(cores(), 16)
    pool, remaining = ThreadPoolExecutor(threads), iter(items)
    ahead: deque[Future[list[Result]]] = deque()

    def fill() -> None:
        while len(ahead) < max(2 * threads, ITEMS_AHEAD // chunk) and (batch := list(islice(remaining, chunk))):
            ahead.append(pool.submit(list, map(work, batch)))

    def results() -> Iterator[list[Result]]:
        try:
            while ahead:
                yield ahead.popleft().result()
                fill()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    fill()
    return results()


def survey(paths: list[str]) -> tuple[int, bool]:
    """From an even sample: the side that most images fit in, and whether all are grey."""
    sides, grey = [], True
    for path in paths[:: max(1, len(paths) // 200)]:
        try:
            with Image.open(path) as image:
                sides.append(max(image.size))
                grey &= Image.getmodebase(image.mode) == "L"
        except Exception:  # named later, when it is decoded
            continue
    return int(np.quantile(sides or [1], 0.9)), grey
