"""Images by content: their fingerprints, and their decoded pixels in the cache."""

import hashlib
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from hiertool import old_cache as cache
from hiertool.console import notice, progress
from hiertool.data.decode import PixelFormat, decode
from hiertool.data.parallel import in_parallel
from hiertool.runs import Images, Preprocessing

CHUNK = 64
TINY_FILE = 8192  # bytes; such files cost only interpreter time, so more threads would only contend
NAMED_AT_MOST = 20


def _stamp(path: str) -> tuple[int, int, int]:
    try:
        status = os.stat(path)
    except OSError:
        return 0, 0, 0
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _fingerprint(path: str) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            return hashlib.sha256(file.read()).digest()[:8]
    except OSError:  # named later, when it is decoded
        return hashlib.sha256(os.fsencode(path)).digest()[:8]


def _threads(paths: list[str]) -> int | None:
    return 1 if all(_stamp(path)[0] < TINY_FILE for path in paths[:: max(1, len(paths) // 20)]) else None


def fingerprints(paths: list[str]) -> np.ndarray:
    """A hash of each file's bytes. The files are read again only when one has changed."""

    def produce() -> Iterator[cache.Arrays]:
        with progress("Reading files", len(paths)) as advance:
            for digests in in_parallel(_fingerprint, paths, 16 * CHUNK, _threads(paths)):
                advance(len(digests))
                yield {"fingerprints": np.frombuffer(b"".join(digests), "<u8")}

    if not paths:
        return np.empty(0, np.uint64)
    stamps = np.array([_stamp(path) for path in paths])
    return np.array(cache.fetch(cache.key("files", "\0".join(paths), stamps), produce)["fingerprints"])


def refreshed(images: Images) -> Images:
    """With the fingerprints that the files have now."""
    return replace(images, fingerprints=fingerprints(images.paths))


@dataclass(frozen=True)
class Decoded:
    """The readable ones among some images, and their pixels, uint8 (images, size, size, channels)."""

    images: Images
    pixels: np.ndarray

    @classmethod
    def of(cls, images: Images, preprocessing: Preprocessing) -> "Decoded":
        return load(images, preprocessing.decode_size, preprocessing.channels)

    @cached_property
    def key(self) -> str:
        return cache.key("images", self.images.fingerprints)


def load(images: Images, size: int, channels: int) -> Decoded:
    """Decode the images, or find them in the cache. Those that cannot be read are named."""
    read = partial(decode, format=PixelFormat(size, channels))
    paths, shape = images.paths, (-1, size, size, channels)

    def produce() -> Iterator[cache.Arrays]:
        with progress("Decoding images", len(paths)) as advance:
            for results in in_parallel(read, paths, CHUNK, _threads(paths)):
                advance(len(results))
                pixels = np.array([result for result in results if not isinstance(result, str)], np.uint8)
                yield {"pixels": pixels.reshape(shape), "readable": np.array([not isinstance(r, str) for r in results])}

    if not paths:
        return Decoded(images, np.empty((0, *shape[1:]), np.uint8))
    name = cache.key("pixels", images.fingerprints, size, channels)
    for _ in range(2):
        entry = cache.fetch(name, produce)
        unreadable = [paths[row] for row in np.flatnonzero(~entry["readable"])]
        reasons = [result if isinstance(result := read(path), str) else None for path in unreadable]
        if all(reasons):
            break
        cache.drop(name)  # a failure that has passed, such as a network drive's, must not be kept
    for path, reason in zip(unreadable[:NAMED_AT_MOST], reasons):
        notice(f"Left out {path}: {reason or 'reading it fails now and then'}")
    if len(unreadable) > NAMED_AT_MOST:
        notice(f"Left out {len(unreadable) - NAMED_AT_MOST} more unreadable files; `hiertool data check` lists them")
    return Decoded(images[np.array(entry["readable"])], entry["pixels"])
