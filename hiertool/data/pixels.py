"""What is decoded from each image and kept in the cache by its content: a sketch, and the pixels for a network."""

import io
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import BinaryIO

import numpy as np
import PIL

from hiertool import cache
from hiertool.console import progress
from hiertool.data.decode import PixelFormat, ValueRange, decode
from hiertool.data.identity import id_of, threads_for
from hiertool.data.parallel import in_parallel
from hiertool.data.sketch import SKETCH_VERSION, sketch
from hiertool.data.table import NO_ID, ImageTable
from hiertool.errors import HiertoolError

CHUNK = 64
Decoder = Callable[[BinaryIO], np.ndarray | str]


def _decoded(decoder: Decoder, file: tuple[str, int]) -> np.ndarray | str:
    """The result is cached under the file's id, so it must come from the very bytes that have that id."""
    path, expected = file
    try:
        content = Path(path).read_bytes()
    except (OSError, ValueError) as error:
        return getattr(error, "strerror", None) or str(error)
    if id_of(content) != expected:
        return "reading it fails now and then" if expected == NO_ID else "it changed while it was being read"
    return decoder(io.BytesIO(content))


def _cached(title: str, key: str, images: ImageTable, decoder: Decoder) -> tuple[cache.Rows, dict[int, str]]:
    """A row for each image, and by id the reason for each that has none. Failures are tried again every time."""
    id_to_reason: dict[int, str] = {}

    def produce(missing: np.ndarray) -> Iterator[tuple[np.ndarray, list[np.ndarray]]]:
        paths, ids = images[missing].paths, images.ids[missing].tolist()
        chunks = in_parallel(partial(_decoded, decoder), zip(paths, ids), CHUNK, threads_for(paths))
        with progress(title, len(paths)) as advance:
            for start, results in zip(range(0, len(paths), CHUNK), chunks):
                advance(len(results))
                good = {place: result for place, result in enumerate(results, start) if not isinstance(result, str)}
                id_to_reason.update(
                    (ids[place], why) for place, why in enumerate(results, start) if isinstance(why, str)
                )
                if good:
                    yield missing[list(good)], [np.stack(list(good.values()))]

    return cache.rows([key], images.ids, produce)[0], id_to_reason


def sketches(images: ImageTable, value_range: ValueRange | None) -> tuple[cache.Rows, dict[int, str]]:
    """Each image's sketch, and by row the reason for each that cannot be read."""
    decoder = partial(sketch, value_range=value_range)
    key = cache.key("sketches", SKETCH_VERSION, value_range, PIL.__version__)
    rows, id_to_reason = _cached("Looking at the images", key, images, decoder)
    row_to_reason = {}
    for row in np.flatnonzero(~rows.found).tolist():
        (path,), number = images[row : row + 1].paths, int(images.ids[row])
        # Files that could not be opened share one id, so each is asked for its own reason.
        row_to_reason[row] = str(_decoded(decoder, (path, number))) if number == NO_ID else id_to_reason[number]
    return rows, row_to_reason


def pixels(images: ImageTable, format: PixelFormat) -> cache.Rows:
    """uint8 (images, size, size, channels), for images that are known to be readable."""
    key = cache.key("pixels", format, PIL.__version__)
    rows, id_to_reason = _cached("Decoding images", key, images, partial(decode, format=format))
    if id_to_reason:
        failed = images[~rows.found]
        raise HiertoolError(
            f"Cannot read {failed.paths[0]}: {id_to_reason[int(failed.ids[0])]}. Run the command again."
        )
    return rows
