"""An image's identity: a hash of its file's bytes, whatever the file is called."""

import hashlib
import os
from collections.abc import Iterator, Sequence

import numpy as np

from hiertool import cache
from hiertool.console import progress
from hiertool.data.parallel import in_parallel
from hiertool.data.table import NO_ID

CHUNK = 1024
TINY_FILE = 8192  # bytes; such files cost only interpreter time, so more threads would only contend


def id_of(content: bytes) -> int:
    return int.from_bytes(hashlib.sha256(content).digest()[:8], "little")


def _read_id(path: str) -> int:
    try:
        with open(path, "rb", buffering=0) as file:
            return id_of(file.read())
    except (OSError, ValueError):
        return NO_ID


def _stamp(path: str) -> int:
    """A number that changes whenever the file may have. It saves reading the file again."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return NO_ID
    marks = os.path.abspath(path), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return id_of(ascii(marks).encode())


def threads_for(paths: Sequence[str]) -> int | None:
    """One thread for tiny files, else as many as there are cores."""
    sample = paths[:: max(1, len(paths) // 20)]
    return 1 if all(os.path.getsize(path) < TINY_FILE for path in sample if os.path.isfile(path)) else None


def content_ids(paths: Sequence[str]) -> np.ndarray:
    """uint64, with NO_ID for a file that cannot be read just now. Such a failure is never cached."""
    stamps = np.array([_stamp(path) for path in paths], np.uint64)
    present = np.flatnonzero(stamps != NO_ID)

    def produce(missing: np.ndarray) -> Iterator[tuple[np.ndarray, list[np.ndarray]]]:
        unread = [paths[row] for row in present[missing]]
        chunks = in_parallel(_read_id, unread, CHUNK, threads_for(unread))
        with progress("Reading files", len(unread)) as advance:
            for start, chunk in zip(range(0, len(unread), CHUNK), chunks):
                read = np.array(chunk, np.uint64)
                advance(len(read))
                yield missing[start : start + CHUNK][read != NO_ID], [read[read != NO_ID]]

    (entry,) = cache.rows([cache.key("ids")], stamps[present], produce)
    ids = np.full(len(paths), NO_ID, np.uint64)
    ids[present] = entry[:]
    return ids
